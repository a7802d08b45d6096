"""Reading any rows of a piece that can only be scanned from its start."""

from collections.abc import Hashable, Iterator

import pyarrow as pa

from merlin_lite._sources.source import Source


class Cursor:
    """Moves forward through the tables of one piece, and checks that they add up to its rows."""

    def __init__(
        self, source: Source, piece: int, tables: Iterator[pa.Table], nbytes: int = 0
    ) -> None:
        """`nbytes` is about what `tables` holds while it is paused."""
        self._source, self._piece, self._tables, self._nbytes = source, piece, tables, nbytes
        self._seen = 0
        self._rest: list[pa.Table] = []  # the rows that were seen but not yet asked for

    def held(self) -> dict[Hashable, int]:
        return {self: self._nbytes}

    def read(self, start: int, stop: int) -> pa.Table:
        """At least one row, and none before the end of the last read."""
        source, piece = self._source, self._piece
        held, self._rest = self._rest if start < self._seen else [], []
        while self._seen < stop:
            if (table := next(self._tables, None)) is None:
                raise source.miscounted(piece, f"only {self._seen:,}")
            self._seen += len(table)
            if start < self._seen:
                held.append(table)
        if stop == source.piece_rows[piece] and (self._seen > stop or any(map(len, self._tables))):
            raise source.miscounted(piece, "more")
        if self._seen > stop:
            self._rest = [held[-1].slice(len(held[-1]) - (self._seen - stop))]
        table = held[0] if len(held) == 1 else pa.concat_tables(held)
        if len(table) == stop - start:
            return table
        return table.slice(len(table) - (self._seen - start), stop - start)
