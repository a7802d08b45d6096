"""Reading fields from a source in chunks of bounded size."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import leaves, stored_dtype
from merlin_lite._columns.fields import Field
from merlin_lite._columns.flatten import flatten
from merlin_lite._errors import DataError
from merlin_lite._sources.cursor import Cursor
from merlin_lite._sources.domains import first_stray, needs_scan
from merlin_lite._sources.kept import Memo
from merlin_lite._sources.piece_reader import PieceReader, QueueWhole
from merlin_lite._sources.reading import Chunk, Reader, ReadOptions
from merlin_lite._sources.source import Source
from merlin_lite.backends.host.memory import copied
from merlin_lite.backends.layout import Column, TightColumn
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.spans import Integers, Spans

# Decodes some fields of a whole piece on the host, and brings them to the back end.
OnHost: TypeAlias = Callable[[int, Sequence[Field]], Chunk]
# Arrow's cost per call would outweigh fewer rows.
_LEAST_STEP = 8192


def decoded_bytes(source: Source, field: Field) -> Integers:
    """What a field takes in each piece, once decoded. The default window depends on this."""
    layout, rows = field.layout, source.piece_rows
    if not layout.depth:
        return rows * layout.item_bytes
    values = source.value_counts(field.leaf)
    # Inner lists are not counted anywhere, but there are rarely more of them than values.
    offsets = rows + (layout.depth - 1) * (values // max(1, math.prod(layout.item_shape)))
    return np.asarray(values * layout.dtype.itemsize + offsets * 8, dtype=np.int64)


def stored_bytes(source: Source, column: str) -> Integers:
    """What a column takes in each piece as Arrow decodes it: whole, and before any conversion."""
    total = np.zeros_like(source.piece_rows)
    for leaf in leaves(source.schema.field(column)):
        dtype = stored_dtype(leaf.type)
        values = source.value_counts(leaf) if leaf.lengths else source.piece_rows
        total += values * (8 if dtype is None else dtype.itemsize)
        total += source.text_bytes(leaf) if dtype is None else 0
    return total


class ScannedSource(Source):
    """One whose pieces Arrow can only read from their start."""

    # The most that a paused `scan` holds for each column, beside its last table.
    scan_bytes = math.inf

    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        decode = _ChunkDecoder(self, len(columns_of(fields)), backend, options)
        whole = self.whole_decoder(backend, options, decode.whole)
        seeks = self.seeks(fields, options)
        return PieceReader(self.piece_rows, fields, options, decode, whole, seeks)

    def seeks(self, fields: Sequence[Field], options: ReadOptions) -> bool:
        """Whether `decoder` is likely to serve all these fields, from any row."""
        return False

    def whole_decoder(self, backend: Backend, options: ReadOptions, on_host: OnHost) -> QueueWhole:
        """It is given all the pieces that one read decodes whole: with cuDF, all that fit."""
        return lambda pieces, fields, submit: [
            submit(partial(on_host, piece, fields), ()) for piece in pieces
        ]


class _ChunkDecoder:
    """Runs on the pool. Arrow reads what the source's own decoder leaves."""

    def __init__(
        self, source: ScannedSource, columns: int, backend: Backend, options: ReadOptions
    ) -> None:
        self._source, self._backend, self._options = source, backend, options
        self._decoder, self._columns = source.decoder(backend, options), columns
        self._chunk_rows = chunk_rows(source, options)

    def whole(self, piece: int, fields: Sequence[Field]) -> Chunk:
        rows = range(self._source.piece_rows[piece])
        return self(piece, rows, fields, Memo(), len(rows))

    def __call__(
        self, piece: int, rows: range, fields: Sequence[Field], memo: Memo, step: int = 0
    ) -> Chunk:
        served = self._decoder(piece, rows, fields, memo)
        scanned: Chunk = []
        if rest := [field for field, column in zip(fields, served, strict=True) if not column]:
            columns = tuple(columns_of(rest))
            if columns not in memo:
                step = step or min(int(self._chunk_rows[piece]), max(len(rows), _LEAST_STEP))
                memo[columns] = self._cursor(piece, list(columns), step)
            table = memo[columns].read(rows.start, rows.stop)
            flat = flatten_rows(self._source, piece, rows, table, rest)
            # A short run would keep all the rows that were scanned with it.
            if 2 * sum(column.nbytes for column in flat) < table.get_total_buffer_size():
                flat = [TightColumn(copied(values), offsets) for values, offsets in flat]
            scanned = self._backend.adopt(flat)
        others = iter(scanned)
        return [column or next(others) for column in served]

    def _cursor(self, piece: int, columns: Sequence[str], step: int) -> Cursor:
        source, options = self._source, self._options
        if piece in options.uneven:
            tables = source.trickle(piece, columns, options.chunk_bytes // 4)
        else:
            tables = source.scan(piece, columns, step)
        each = options.piece_bytes[piece] / self._columns
        held = min(each, source.scan_bytes + each * step / source.piece_rows[piece])
        return Cursor(source, piece, tables, int(held * len(columns)))


def chunk_rows(source: Source, options: ReadOptions) -> Integers:
    return options.chunk_rows(source.piece_rows)


def columns_of(fields: Sequence[Field]) -> list[str]:
    return list(dict.fromkeys(field.leaf.column for field in fields))


def flatten_rows(
    source: Source, piece: int, rows: Spans | range, table: pa.Table, fields: Sequence[Field]
) -> list[Column]:
    """The fields on the host, with their ids checked. `table` holds these `rows` of the piece."""
    try:
        columns = [flatten(table.column(field.leaf.column), field) for field in fields]
    except DataError as error:
        raise DataError(f"In {source.describe(piece)}: {error}") from error.__cause__
    for field, column in zip(fields, columns, strict=True):
        if needs_scan(field, source, piece) and (stray := first_stray(column, field)):
            at, problem = stray
            row = rows[at] if isinstance(rows, range) else int(rows.cut(at, at + 1).starts[0])
            raise DataError(f"In {source.describe_row(piece, row)}: {problem}")
    return columns
