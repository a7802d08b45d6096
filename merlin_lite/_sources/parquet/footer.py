"""Reading footers, and keeping the little that planning needs from them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._columns.arrow_types import Leaf, is_bytes, leaves
from merlin_lite._columns.limits import check_width
from merlin_lite._columns.pandas_index import RangeIndex, described_index, file_columns
from merlin_lite._errors import DataError
from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.declared import declarations, declared_columns, declared_keys
from merlin_lite._sources.parquet.excerpt import MAGIC as MAGIC
from merlin_lite._sources.parquet.footer_checks import (
    CHECKED,
    CHUNK,
    PhysicalTypes,
    check_footer,
    chunks_around,
    parquet_schema,
)
from merlin_lite._sources.parquet.statistics import misordered_bounds
from merlin_lite._sources.parquet.thrift import path
from merlin_lite._sources.unknown_types import arrow_schema_in, refuse_unknown_type
from merlin_lite._storage.files import File
from merlin_lite.plan.spans import Integers

_TRAILER = 8
_USUAL_FOOTER = 16_384
# Rows in another order can have the very same footer, so a file's digest covers these bytes
# before it too. Checkpoints depend on this number.
_SAMPLED_BYTES = 4096

# The numbers are those of parquet.thrift.
_SCHEMA, _NOTES, _COLUMN_ORDERS, _NULL_COUNT = path(2), path(5), path(7), path(*CHUNK, 12, 3)

LeafKey: TypeAlias = tuple[str, tuple[str, ...]]
# Gives a file's fields, those inside others too, the names that a table has for them.
Rename: TypeAlias = Callable[[pa.Schema], pa.Schema] | None


def leaf_key(leaf: Leaf) -> LeafKey:
    return leaf.column, leaf.path


class FileSchema:
    """A file's columns, and where their leaves are among its column chunks."""

    def __init__(self, schema: pa.Schema, physical: PhysicalTypes, rename: Rename) -> None:
        stored, schema = schema, rename(schema) if rename else schema
        self._renamed = {} if schema == stored else dict(zip(stored.names, schema, strict=True))
        self.int96_unit = "us" if rename else "ns"  # a table's own unit reaches the year 9999
        self.physical, self.legacy_timestamps = physical, physical.chunks_of("INT96")
        self.leaves = [leaf for field in schema for leaf in leaves(field)]
        self.chunk_of = {leaf_key(leaf): chunk for chunk, leaf in enumerate(self.leaves)}
        self.chunks: dict[str, list[int]] = {}
        for chunk, leaf in enumerate(self.leaves):
            self.chunks.setdefault(leaf.column, []).append(chunk)
        self.in_lists = self._chunks_where(lambda leaf: bool(leaf.lengths))
        self.of_text = self._chunks_where(lambda leaf: is_bytes(leaf.type))
        self.all_null = self._chunks_where(lambda leaf: pa.types.is_null(leaf.type))
        index = described_index(schema)
        self.range_index = RangeIndex.of(schema, index)
        self.arrow = file_columns(declared_columns(schema), index)
        self.held = {(leaf.column, *leaf.path) for field in self.arrow for leaf in leaves(field)}
        self.names = frozenset(self.arrow.names)
        self.keys = declared_keys(schema)

    def named(self, table: pa.Table) -> pa.Table:
        """What Arrow has read from the file, under these names."""
        if not self._renamed:
            return table
        fields = [self._renamed[name] for name in table.column_names]
        columns = [
            pa.chunked_array([chunk.view(field.type) for chunk in column.chunks], field.type)
            for column, field in zip(table.columns, fields, strict=True)
        ]
        return pa.table(columns, [field.name for field in fields])

    def _chunks_where(self, test: Callable[[Leaf], bool]) -> dict[LeafKey, int]:
        return {leaf_key(leaf): chunk for chunk, leaf in enumerate(self.leaves) if test(leaf)}


@dataclass(frozen=True)
class Summary:
    """What is kept of a footer. Whole footers would grow with the dataset."""

    file: File
    digest: bytes
    schema: FileSchema
    rows: Integers  # by row group
    value_counts: dict[LeafKey, Integers]  # by row group, for leaves inside lists
    text_bytes: dict[LeafKey, Integers]  # by row group, for strings and binary
    with_nulls: frozenset[LeafKey]
    misordered: frozenset[int]  # the chunks whose bounds are not to be believed


def read_footer(file: File) -> tuple[pq.FileMetaData, pa.Buffer, bytes]:
    """The footer, its bytes, and a digest that tells the file from others."""
    stored, sampled = footer_bytes(file)
    return (
        parse_footer(stored, file.name),
        stored,
        hashlib.blake2b(sampled, digest_size=16).digest(),
    )


def footer_bytes(file: File) -> tuple[pa.Buffer, pa.Buffer]:
    """The footer alone, and with the bytes before it that a digest covers."""
    tail = file.read(max(0, file.size - _USUAL_FOOTER), file.size)
    trailer = tail[-_TRAILER:].to_pybytes()
    length = int.from_bytes(trailer[:4], "little") + _TRAILER
    if trailer[4:] == b"PARE":
        raise OSError("it is encrypted, which is not supported")
    if trailer[4:] != MAGIC or length > file.size:
        raise OSError("it does not end with a Parquet footer, so it is cut short or not Parquet")
    sampled = min(length + _SAMPLED_BYTES, file.size)
    tail = tail[-sampled:] if sampled <= tail.size else file.read(file.size - sampled, file.size)
    return tail[-length:], tail


def parse_footer(stored: pa.Buffer, name: str) -> pq.FileMetaData:
    reader = pq.ParquetReader()
    try:
        reader.open(pa.BufferReader(stored), pre_buffer=False)
    except pa.ArrowNotImplementedError:
        refuse_unknown_type(arrow_schema_in(stored), name)
        raise
    return reader.metadata


def summarise(file: File, schemas: dict[bytes, FileSchema], rename: Rename = None) -> Summary:
    """Read a footer. `schemas` collects the distinct ones, so that files share them."""
    try:
        footer, stored, digest = read_footer(file)
        check_width(footer.num_columns, file.name)
        wanted = [*CHECKED, _SCHEMA, _NOTES, _COLUMN_ORDERS, _NULL_COUNT]
        chunks = footer.num_row_groups * footer.num_columns
        found = thrift.find(memoryview(stored), wanted, chunks)
        schema = _shared_schema(footer, stored, found, schemas, rename)
        check_footer(footer, found, schema.physical, file.size)
        groups = [footer.row_group(i) for i in range(footer.num_row_groups)]
        rows = np.array([group.num_rows for group in groups], dtype=np.int64)
        if np.any(rows < 0) or any(group.num_columns != len(schema.leaves) for group in groups):
            raise OSError("its footer contradicts itself")
        counts = {
            key: np.array([group.column(i).num_values for group in groups], np.int64)
            for key, i in schema.in_lists.items()
        }
        text = {
            key: np.array([_text_bytes(group.column(i)) for group in groups], np.int64)
            for key, i in schema.of_text.items()
        }
        with_nulls = _leaves_with_nulls(schema, found) if rows.any() else frozenset()
        has_orders = found.numbers[found.paths == _COLUMN_ORDERS].any()
        misordered = frozenset() if has_orders else misordered_bounds(footer, schema.leaves)
    except DataError:
        raise
    except (OSError, ValueError, RecursionError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read {file.name} as Parquet: {error}. Restore the file or its permissions, "
            "or leave it out by naming the others with a glob or a list."
        ) from error
    return Summary(file, digest, schema, rows, counts, text, with_nulls, misordered)


def _shared_schema(
    footer: pq.FileMetaData,
    stored: pa.Buffer,
    found: thrift.Found,
    known: dict[bytes, FileSchema],
    rename: Rename,
) -> FileSchema:
    """Most files spell their schema alike, and the rest mostly differ in notes of no concern."""

    def digest_of(part: int) -> bytes:
        digest, own = hashlib.blake2b(digest_size=16), found.paths == part
        for start, stop in zip(found.starts[own], found.stops[own], strict=True):
            digest.update(stored[start:stop])
        return digest.digest()

    elements = digest_of(_SCHEMA)
    if (spelling := elements + digest_of(_NOTES)) not in known:
        arrow = parquet_schema(footer).to_arrow_schema()
        notes = repr([described_index(arrow), *declarations(arrow)]).encode()
        meaning = hashlib.blake2b(elements + bytes(arrow.remove_metadata().serialize()) + notes)
        if (key := meaning.digest()) not in known:
            arrow = _with_microseconds(footer, stored) if rename else arrow
            known.setdefault(key, FileSchema(arrow, PhysicalTypes.of(footer), rename))
        known[spelling] = known[key]
    return known[spelling]


def _with_microseconds(footer: pq.FileMetaData, stored: pa.Buffer) -> pa.Schema:
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(stored), metadata=footer, coerce_int96_timestamp_unit="us")
    return reader.schema_arrow


def _text_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """A dictionary stores each value once, so the bounds stand in for their usual length."""
    statistics, usual = chunk.statistics, 0
    if statistics is not None and statistics.has_min_max and chunk.physical_type == "BYTE_ARRAY":
        usual = (len(statistics.min_raw) + len(statistics.max_raw)) // 2
    return int(max(0, chunk.total_uncompressed_size, chunk.num_values * usual))


def _leaves_with_nulls(schema: FileSchema, found: thrift.Found) -> frozenset[LeafKey]:
    counted = (found.paths == _NULL_COUNT) & (found.numbers > 0)
    chunks = set(chunks_around(found, len(schema.leaves))[counted].tolist())
    keys = frozenset([*schema.all_null, *(leaf_key(schema.leaves[chunk]) for chunk in chunks)])
    # Inside lists, statistics count an empty list as a null too.
    return keys.difference(schema.in_lists)
