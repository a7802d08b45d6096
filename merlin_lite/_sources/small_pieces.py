"""Reading many small pieces as one chunk, since Python's cost per chunk would outweigh them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._columns.fields import Field
from merlin_lite._columns.flatten import flatten
from merlin_lite._errors import DataError
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.cursor import Cursor
from merlin_lite._sources.domains import first_stray
from merlin_lite._sources.reader import columns_of, flatten_rows
from merlin_lite._sources.reading import Chunk, Chunks, Reader, ReadOptions, Submit
from merlin_lite._sources.source import Source
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers, Spans, running_total

# Some columns of some ascending pieces, end to end.
ReadPieces: TypeAlias = Callable[[Integers, Sequence[str]], pa.Table]

SMALL_ROWS = 2048
# Fewer small pieces than this are not worth the trouble, and more would make a task long.
MANY_PIECES = 128
_MOST_BYTES = 4 << 20
# So that this many threads may each decode a chunk, with the three copies that it takes.
_SHARES = 3 * 32


def with_small_pieces_joined(
    reader: Reader, joining: "Joining", fields: Sequence[Field], options: ReadOptions
) -> Reader:
    """`reader`, which is left only the larger pieces if there are many small ones."""
    size = max(1, min(options.decoder_bytes // _SHARES, _MOST_BYTES))
    rows = joining.source.piece_rows
    is_small = (rows > 0) & (rows <= SMALL_ROWS) & (4 * options.piece_bytes <= size)
    if is_small.sum() < MANY_PIECES:
        return reader
    weights = np.maximum(options.piece_bytes / size, 1 / MANY_PIECES)
    return _Reader(reader, joining, [fields[group] for group in options.groups], is_small, weights)


class Joining:
    """Runs on the pool."""

    def __init__(self, source: Source, read: ReadPieces, backend: Backend) -> None:
        self.source, self._read, self._backend = source, read, backend
        self.edges = running_total(source.piece_rows)

    def decode(self, rows: Spans, pieces: Integers, fields: Sequence[Field]) -> Chunk:
        """The spans ascend, and each lies in its one of `pieces`."""
        try:
            table = self._table(rows, pieces, columns_of(fields))
            columns = [flatten(table.column(field.leaf.column), field) for field in fields]
        except DataError:
            self._blame(rows, pieces, fields)
            raise
        if any(map(first_stray, columns, fields)):
            self._blame(rows, pieces, fields)
        return self._backend.adopt(columns)

    def _table(self, rows: Spans, pieces: Integers, columns: Sequence[str]) -> pa.Table:
        pieces = np.unique(pieces)
        whole = Spans(self.edges[pieces], self.source.piece_rows[pieces])
        table, places = self._read(pieces, columns), whole.find(rows)
        if places is None or len(table) != whole.total:
            raise self.source.miscounted(int(pieces[0]), "another number")
        return pa.concat_tables(table[start:stop] for start, stop in places.sorted())

    def _blame(self, rows: Spans, pieces: Integers, fields: Sequence[Field]) -> None:
        """Goes piece by piece, for the error that names the place."""
        source = self.source
        for (start, stop), piece in zip(rows, pieces.tolist(), strict=True):
            own = range(start - self.edges[piece], stop - self.edges[piece])
            cursor = Cursor(source, piece, source.scan(piece, columns_of(fields), SMALL_ROWS))
            flatten_rows(source, piece, own, cursor.read(own.start, own.stop), fields)


@dataclass(frozen=True)
class _Reader:
    others: Reader
    joining: Joining
    groups: Sequence[Sequence[Field]]
    is_small: npt.NDArray[np.bool_]
    weights: npt.NDArray[np.float64]  # how much of a chunk each piece fills

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        rows = spans.sorted()
        cut, pieces = rows.split(self.joining.edges)
        small = self.is_small[pieces]
        large = Spans(cut.starts[~small], cut.lengths[~small]).sorted()
        addresses, tasks = Spans([], []), [list[Task[Chunk]]() for _ in self.groups]
        if large.total:
            addresses, tasks = self.others.read(large, submit)

        starts, lengths, pieces = cut.starts[small], cut.lengths[small], pieces[small]
        filled = (self.weights[pieces].cumsum() - self.weights[pieces]).astype(np.int64)
        edges = [*np.flatnonzero(np.diff(filled, prepend=-1)).tolist(), len(pieces)]
        chunks = [(Spans(starts[a:b], lengths[a:b]), pieces[a:b]) for a, b in pairwise(edges)]
        numbers = len(tasks[0]) + np.arange(len(chunks))
        for fields, own in zip(self.groups, tasks, strict=True):
            own += [submit(partial(self.joining.decode, *chunk, fields), ()) for chunk in chunks]

        # The rows and their addresses, both in the order of the chunks.
        joined = Spans(starts, lengths).sorted()
        own_addresses = Spans(numbers << ROW_BITS, [chunk.total for chunk, _ in chunks])
        return _addresses_of(spans, [large, joined], [addresses, own_addresses]), tasks


def _addresses_of(spans: Spans, rows: Sequence[Spans], addresses: Sequence[Spans]) -> Spans:
    """`rows` hold all values of `spans` once, and the `addresses` are theirs."""
    held = Spans.chain(rows)
    order = np.argsort(held.starts)
    firsts = held.starts[order]
    spans, cells = spans.split(np.append(firsts, held.stops.max()))
    places = held.edges[order[cells]] + spans.starts - firsts[cells]
    return Spans.chain(addresses).at(Spans(places, spans.lengths))
