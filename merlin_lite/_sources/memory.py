"""A table in host memory as a source. It is one piece, but any rows can be taken from it."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._columns.arrow_types import Leaf, is_bytes, is_list, plain
from merlin_lite._columns.fields import Field
from merlin_lite._columns.pandas_index import index_columns
from merlin_lite._columns.retype import one_array
from merlin_lite._columns.row_sizes import excess, profile, slices
from merlin_lite._sources.reader import chunk_rows, columns_of, flatten_rows
from merlin_lite._sources.reading import Chunk, Chunks, Reader, ReadOptions, Submit
from merlin_lite._sources.source import Source
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers, Spans, running_total

# A fingerprint covers this many evenly spaced spans of rows.
_SAMPLES, _SAMPLE_ROWS = 64, 1024
# Per chunk, so that a few wide columns still keep all threads busy.
_MOST_ROWS_TAKEN = 131_072


class MemorySource(Source):
    def __init__(self, table: pa.Table, origin: bytes = b"") -> None:
        """`origin` tells the table from others that a sample of its rows might not."""
        self.table, self._origin = table, origin
        self.schema = self.table.schema
        self.piece_rows = np.array([len(table)], dtype=np.int64)
        self._batches = table.to_batches()
        self._batch_edges = running_total([len(batch) for batch in self._batches])

    def __reduce__(self) -> tuple[type, tuple[pa.Table, bytes]]:
        return MemorySource, (self.table, self._origin)

    def changed(self, table: pa.Table, how: bytes) -> "MemorySource":
        """A view's table, and what a sample of its rows might not show of `how` it was made."""
        return MemorySource(table, hashlib.blake2b(self._origin + how).digest())

    def take(self, rows: Spans, columns: Sequence[str]) -> pa.Table:
        # Slicing the table itself would walk all of its chunks each time.
        rows, numbers = rows.split(self._batch_edges)
        chosen = {i: self._batches[i].select(columns) for i in set(numbers.tolist())}
        starts = (rows.starts - self._batch_edges[numbers]).tolist()
        cuts = zip(numbers.tolist(), starts, rows.lengths.tolist(), strict=True)
        return pa.Table.from_batches([chosen[i].slice(start, size) for i, start, size in cuts])

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        return slices(self.table.select(columns), batch_rows)

    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        return _MemoryReader(self, fields, backend, options)

    def value_counts(self, leaf: Leaf) -> Integers:
        chunks = self.table.column(leaf.column).chunks
        return np.array([sum(count_values(chunk, leaf) for chunk in chunks)], dtype=np.int64)

    def text_bytes(self, leaf: Leaf) -> int:
        column = self.table.column(leaf.column)
        try:
            return int(column.nbytes)
        except pa.ArrowTypeError:  # older versions cannot measure views
            return int(column.get_total_buffer_size())

    def excess(self, column: str) -> int:
        return excess(list(map(profile, self.table.column(column).chunks)))

    def has_nulls(self, leaf: Leaf) -> bool:
        return not leaf.lengths and self.table.column(leaf.column).null_count > 0

    def describe(self, piece: int) -> str:
        return "the frame"

    def fingerprint(self) -> str:
        # Stored checkpoints have fingerprints of the columns without the index.
        table = self.table.drop_columns(index_columns(self.schema))
        rows = len(self.table)
        stride = max(_SAMPLE_ROWS, math.ceil(rows / _SAMPLES))
        digest = hashlib.blake2b(ascii([rows, table.column_names]).encode(), digest_size=16)
        digest.update(self._origin)
        for start in range(0, rows, stride):
            for column in table.slice(start, _SAMPLE_ROWS).columns:
                for block in content_bytes(one_array(column)):
                    digest.update(block)
        return digest.hexdigest()


@dataclass(frozen=True)
class _MemoryReader:
    """Its chunks hold just the rows that were asked for."""

    source: MemorySource
    fields: Sequence[Field]
    backend: Backend
    options: ReadOptions

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        options = self.options
        step = min(int(chunk_rows(self.source, options)[0]), _MOST_ROWS_TAKEN)
        edges = [*range(0, spans.total, step), spans.total]
        if options.density:
            edges = np.union1d(edges, options.density.cuts(spans, options.chunk_bytes)).tolist()
        chunks = [spans.cut(start, stop) for start, stop in pairwise(edges)]
        tasks = [
            [submit(partial(self._decode, rows, self.fields[group]), ()) for rows in chunks]
            for group in options.groups
        ]
        return Spans(np.arange(len(chunks)) << ROW_BITS, np.diff(edges)), tasks

    def _decode(self, rows: Spans, fields: Sequence[Field]) -> Chunk:
        table = self.source.take(rows, columns_of(fields))
        return self.backend.adopt(flatten_rows(self.source, 0, rows, table, fields))


def count_values(array: pa.Array, leaf: Leaf) -> int:
    """How many values `leaf` has in `array`, which is its column."""
    path = iter(leaf.path)
    for _ in leaf.lengths:
        while pa.types.is_struct((array := plain(array)).type):
            array = pc.struct_field(array, [array.type.get_field_index(next(path))])
        array = array.flatten()
    return len(array)


def content_bytes(array: pa.Array) -> Iterator[bytes]:
    """Bytes that follow from an array's values, and not from how it lies in memory."""
    array = plain(array)
    yield np.packbits(array.is_null().to_numpy(zero_copy_only=False)).tobytes()
    kind = array.type
    if pa.types.is_struct(kind):
        for child in array.flatten():
            yield from content_bytes(child)
    elif is_list(kind):
        yield from content_bytes(pc.list_value_length(array).cast(pa.int64()))
        yield from content_bytes(array.flatten())
    elif is_bytes(kind):
        values = array.cast(pa.large_binary()).drop_null()
        yield from content_bytes(pc.binary_length(values))
        if len(values):
            _, offsets, text = values.buffers()
            edges = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
            yield text[int(edges[0]) : int(edges[-1])].to_pybytes()
    elif pa.types.is_boolean(kind):
        yield from content_bytes(array.cast(pa.uint8()))
    elif not pa.types.is_nested(kind) and len(values := array.drop_null()):
        width = kind.byte_width
        yield values.buffers()[1].slice(values.offset * width, len(values) * width).to_pybytes()
