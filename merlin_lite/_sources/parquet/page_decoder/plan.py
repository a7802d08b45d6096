"""Which columns the page decoder serves, and the records that they start from."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import is_bytes, is_list, unwrapped
from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.footer import FileSchema, leaf_key
from merlin_lite._sources.parquet.page_counts import PADDING
from merlin_lite._sources.parquet.page_decoder import codecs, state
from merlin_lite._sources.parquet.page_decoder.conversions import null_word
from merlin_lite._sources.parquet.page_decoder.hashes import buckets
from merlin_lite._sources.parquet.page_decoder.memory import taken
from merlin_lite._sources.parquet.page_decoder.words import Record
from merlin_lite._sources.parquet.row_group import RowGroup

_WIDTHS = {"BOOLEAN": 0, "BYTE_ARRAY": 0, "FLOAT": 4, "INT32": 4, "DOUBLE": 8, "INT64": 8}
_IS_SERVED = np.array(codecs.SERVED)
# Beside its value, the most that an entry takes in a page: two levels, each in a run of its own.
_LEVEL_BYTES = 8
# For a page's own fields, and the last runs, which writers pad.
_PAGE_BYTES = 4096


class _Shape(NamedTuple):
    """The first fields of `state.COLUMN`."""

    top: int
    is_list: bool
    has_null_items: bool
    is_bool: bool
    width: int
    shift: int
    converts: bool
    buckets: int
    is_narrow: bool


class Plan:
    """For some fields, in all files that have the schema of a row group's."""

    def __init__(self, group: RowGroup, fields: Sequence[Field]) -> None:
        shapes = [_shape(group.schema, field) for field in fields]
        self.places = np.flatnonzero([not isinstance(shape, str) for shape in shapes])
        self.fields = [fields[place] for place in self.places.tolist()]
        self.leaves = np.array([group.schema.chunk_of[leaf_key(f.leaf)] for f in self.fields], int)
        self.columns = np.zeros(len(self.fields), state.COLUMN)
        self._lock = threading.Lock()  # for `columns`
        self._numbers = {field: number for number, field in enumerate(self.fields)}
        self._fills: dict[Field, int | None] = {}
        self.columns["waiting_at"] = -1
        if self.fields:
            self.columns[list(_Shape._fields)] = [tuple(shapes[place]) for place in self.places]

    def fill(self, field: Field) -> int | None:
        """What stands in for a null, once one has been met. Later row groups start with it."""
        with self._lock:
            if field not in self._fills:
                self._fills[field] = fill = null_word(field)
                record = self.columns[self._numbers[field]]
                record["fill"], record["has_fill"] = fill or 0, fill is not None
            return self._fills[field]

    def start(self, group: RowGroup, rows: int) -> tuple[Record, Any]:
        """The records for a row group, and which of them are served there."""
        with self._lock:
            columns = taken(self.columns)
        chunks = group.cached.chunks.table[group.index][self.leaves]
        first, size, entries = chunks["first"], chunks["size"], chunks["entries"]
        end = first + chunks["stored"]
        is_outside = (first < 0) | (end < first) | (end > group.file.size)
        is_short = np.where(columns["is_list"], entries < rows, entries != rows)
        # Arrow has its own words for these.
        is_served = ~(is_outside | is_short | _is_old(group)) & (size > 0)
        is_served &= _IS_SERVED[chunks["codec"]] & (chunks["delta"] == 0)
        columns["first"] = columns["at"] = first
        columns["entries"] = columns["left"] = entries
        columns["codec"], columns["data"], columns["rows"] = chunks["codec"], chunks["data"], rows
        columns["end"], columns["limit"] = end, np.minimum(end + PADDING, group.file.size)
        most = _PAGE_BYTES + size + entries * (columns["width"] + _LEVEL_BYTES)
        columns["most"] = np.minimum(most, 2**31 - 1)
        return columns, is_served


def why_not(group: RowGroup, field: Field) -> str | None:
    """Why Arrow decodes a field of this row group, if it does."""
    if isinstance(shape := _shape(group.schema, field), str):
        return shape
    chunk = group.cached.chunks.table[group.index, group.schema.chunk_of[leaf_key(field.leaf)]]
    if not codecs.SERVED[chunk["codec"]]:
        return f"compressed with {codecs.NAMES[chunk['codec']]}"
    # Early DuckDB left sizes out.
    if chunk["size"] <= 0 or _is_old(group):
        return "by an old writer"
    return "delta-encoded" if chunk["delta"] else None


def may_serve(field: Field) -> bool:
    """Going by the dataset's schema alone."""
    leaf, types = field.leaf, pa.types
    is_time = types.is_temporal(leaf.type) and not types.is_interval(leaf.type)
    is_number = types.is_integer(leaf.type) or leaf.type in (pa.bool_(), pa.float32(), pa.float64())
    return not leaf.path and len(leaf.lengths) < 2 and (is_number or is_time or is_bytes(leaf.type))


def _is_old(group: RowGroup) -> bool:
    """pyarrow before 3 denied compressing its v2 pages."""
    return group.cached.chunks.writer.startswith(b"parquet-cpp version")


def _shape(schema: FileSchema, field: Field) -> _Shape | str:
    """How a field's pages are decoded, or else why they are not."""
    leaf, index = field.leaf, schema.chunk_of.get(leaf_key(field.leaf))
    if index is None or leaf.column not in schema.names:
        return "not stored in the file"
    if leaf.path or len(leaf.lengths) > 1:
        return "in a struct or in nested lists"
    own, column = schema.leaves[index], schema.physical.column(index)
    is_alike = own.type == leaf.type or (is_bytes(own.type) and is_bytes(leaf.type))
    if not is_alike or len(own.lengths) != len(leaf.lengths):
        return "stored in another type"

    outer = schema.arrow.field(leaf.column)
    in_list = is_list(unwrapped(outer.type))
    has_null_items = in_list and unwrapped(outer.type).field(0).nullable
    top, width = outer.nullable + in_list + has_null_items, _WIDTHS.get(column.physical_type)
    if (
        width is None
        or not may_serve(field)
        or (width and 8 * width != max(32, own.type.bit_width))
        or (column.max_repetition_level, column.max_definition_level) != (in_list, top)
    ):
        return f"{own.type}, stored as {column.physical_type}"
    dtype = field.layout.dtype
    is_as_stored = dtype == field.stored and dtype.itemsize == width
    converts = bool(field.encoder or field.time_type or field.via or not is_as_stored)
    is_bool, shift = column.physical_type == "BOOLEAN", dtype.itemsize.bit_length() - 1
    ids = buckets(field)
    is_narrow = shift == 3 and 0 < ids < 2**32
    return _Shape(top, in_list, has_null_items, is_bool, width, shift, converts, ids, is_narrow)
