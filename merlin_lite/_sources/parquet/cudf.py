"""Which columns cuDF can decode, and having it do so for many row groups at once."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf, is_bytes, stored_dtype
from merlin_lite._columns.encoders import Hash
from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.excerpt import Branch, ColumnChunk, assemble
from merlin_lite._sources.parquet.footer import leaf_key
from merlin_lite._sources.parquet.page_decoder.headers import verify_pages
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite._sources.source import blaming
from merlin_lite.backends.layout import Column
from merlin_lite.plan.spans import running_total

if TYPE_CHECKING:
    from merlin_lite.backends.cuda.conversions import Request

# Not LZ4: pyarrow gives one name to the codec that cuDF reads and to the one that it does not.
_CODECS = {"UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP", "BROTLI"}
_MOST_VALUES = 2**31 - 1


class Stored(NamedTuple):
    """How a column is stored. One file can hold the row groups that agree on it."""

    branch: Branch
    type: pa.DataType  # of its leaf


def decode_with_cudf(
    groups: Sequence[RowGroup], fields: Sequence[Field]
) -> list[list[Column | None]]:
    """Each row group's columns, from one call for all those that are stored alike.

    The host has to decode a field that gets no column. That is also how a bad value is reported.
    """
    wanted = list(filter(_can_convert, fields))
    alike: dict[tuple[Stored | None, ...], list[int]] = {}
    for place, group in enumerate(groups):
        alike.setdefault(tuple(_stored_in(group, own.leaf) for own in wanted), []).append(place)
    found: list[dict[Field, Column | None]] = [{} for _ in groups]
    for ways, places in alike.items():
        if served := {field: way for field, way in zip(wanted, ways, strict=True) if way}:
            decoded = _decode([groups[place] for place in places], served)
            for place, columns in zip(places, decoded, strict=True):
                found[place] = dict(zip(served, columns, strict=True))
    return [list(map(columns.get, fields)) for columns in found]


def stored_as(groups: Sequence[RowGroup], leaf: Leaf) -> Stored | None:
    """None unless cuDF can read the leaf in all these row groups together."""
    way, *others = {_stored_in(group, leaf) for group in groups}
    if way is None or others or sum(_entries(own, leaf.column) for own in groups) > _MOST_VALUES:
        return None
    return way


def excerpt(groups: Sequence[RowGroup], columns: dict[str, Stored]) -> npt.NDArray[np.uint8]:
    """A file with just these columns. Their counts and checksums have been verified."""
    branches = [stored.branch for stored in columns.values()]
    return assemble(branches, [(group.rows, _chunks(group, list(columns))) for group in groups])


def place_of(*groups: RowGroup) -> str:
    first, last = (f"row group {own.index} of {own.file.name}" for own in (groups[0], groups[-1]))
    return first if len(groups) == 1 else f"{first} to {last}"


def _decode(groups: Sequence[RowGroup], served: dict[Field, Stored]) -> list[list[Column | None]]:
    from merlin_lite.backends.cuda.conversions import Part
    from merlin_lite.backends.cuda.cudf_decoder import read_parquet

    columns = {field.leaf.column: stored for field, stored in served.items()}
    places = {name: place for place, name in enumerate(columns)}
    requests = [_request(field, places[field.leaf.column], way) for field, way in served.items()]
    edges = running_total([group.rows for group in groups]).tolist()
    entries = [[_entries(group, name) for name in columns] for group in groups]
    parts = list(map(Part, map(range, edges, edges[1:]), entries))
    if np.sum(entries, 0).max() <= _MOST_VALUES:
        with blaming(place_of(*groups)) if len(groups) == 1 else suppress(OSError):
            return read_parquet(excerpt(groups, columns), requests, parts)
    # They are too much for one call, or it has yet to be found which of them is damaged.
    half = len(groups) // 2
    return _decode(groups[:half], served) + _decode(groups[half:], served)


def _request(field: Field, column: int, stored: Stored) -> "Request":
    from merlin_lite.backends.cuda.conversions import Request

    largest_id = field.encoder._largest_id if isinstance(field.encoder, Hash) else 0
    dtypes: list[np.dtype[Any]] = [field.stored, *field.via, field.layout.dtype]
    decoded, depth = stored_dtype(stored.type), field.layout.depth
    return Request(column, decoded, depth, largest_id, field.null_value, dtypes, field.domain)


def _chunks(group: RowGroup, columns: Sequence[str]) -> list[ColumnChunk]:
    with blaming(place_of(group)):
        leaves = [leaf for name in columns for leaf in group.schema.chunks[name]]
        described, stored = group.footer.row_group(group.index), group.stored(leaves)
        fetched, chunks = stored.fetch(padding=0), []
        for leaf, (start, stop) in zip(leaves, stored.ranges(), strict=True):
            verify_pages(data := fetched.between(start, stop))
            description = group.cached.excerpts.description(group.index, leaf)
            first_data_page = described.column(leaf).data_page_offset - start
            chunks.append(ColumnChunk(description, data, first_data_page))
        return chunks


def _entries(group: RowGroup, column: str) -> int:
    (leaf,) = group.schema.chunks[column]
    return int(group.footer.row_group(group.index).column(leaf).num_values)


def _can_convert(field: Field) -> bool:
    """Whether this is numbers, bools or hashed keys, or ragged lists of them."""
    is_hashed = isinstance(field.encoder, Hash)
    return (
        (is_hashed or (field.encoder is None and _is_number(field.leaf.type)))
        and set(field.leaf.lengths) <= {None}
        and (field.domain is None or field.domain[1] >= 0)
    )


def _stored_in(group: RowGroup, leaf: Leaf) -> Stored | None:
    index = group.schema.chunk_of.get(leaf_key(leaf))
    # cuDF reads a dot in a name as a step into a struct.
    if index is None or "." in leaf.name:
        return None
    kind = group.schema.leaves[index].type
    with blaming(place_of(group)):
        chunk = group.footer.row_group(group.index).column(index)
    is_readable = (
        (_is_number(kind) or (is_bytes(kind) and chunk.physical_type == "BYTE_ARRAY"))
        and chunk.compression in _CODECS
        # In one call, a miscounted row group would shift the rows of the next.
        and group.rows <= chunk.num_values <= (_MOST_VALUES if leaf.lengths else group.rows)
        and group.rows <= _MOST_VALUES
        and not _has_bit_packed_levels(group, index, chunk.encodings)
        and not _is_legacy_nested_list(len(leaf.lengths), chunk.path_in_schema)
    )
    return Stored(group.cached.excerpts.branch(index), kind) if is_readable else None


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64())


def _is_legacy_nested_list(depth: int, path: str) -> bool:
    # Each list has two steps in a modern path. cuDF 26.6 loses a level where they have one.
    return depth > 1 and path.count(".") != 2 * depth


def _has_bit_packed_levels(group: RowGroup, index: int, encodings: Sequence[str]) -> bool:
    # parquet-mr lists BIT_PACKED for the levels that a column does not have.
    if "BIT_PACKED" not in encodings:
        return False
    column = group.schema.physical.column(index)
    has_levels = column.max_definition_level > 0
    return bool(column.max_repetition_level > 0 or (has_levels and "RLE" not in encodings))
