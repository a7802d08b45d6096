"""Which of a table's rows are kept. A *position* counts the kept rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite.plan.spans import Integers, running_total

Mask: TypeAlias = npt.NDArray[np.bool_]

# A count is kept for each block, so that no search goes through more bits than these.
_BLOCK_BITS = 512
_ONES = np.array([byte.bit_count() for byte in range(256)], np.uint8)


class Selection(Protocol):
    """Never changes, pickles, and is asked by many threads at once."""

    def count_before(self, rows: Integers) -> Integers:
        """How many kept rows lie before each of these, which may be the end of the table."""

    def rows_at(self, positions: Integers) -> Integers:
        """The row at each of these positions, which all exist."""

    def rows_in(self, start: int, stop: int) -> Integers:
        """The kept rows of `range(start, stop)`, ascending, in an array of the caller's own."""


class Kept(NamedTuple):
    """The rows that one piece keeps. It needs `bits` only if they are some but not all."""

    rows: int
    bits: bytes = b""

    @classmethod
    def of(cls, mask: Mask) -> Self:
        rows = int(np.count_nonzero(mask))
        return cls(rows, np.packbits(mask).tobytes() if 0 < rows < len(mask) else b"")

    def mask(self, piece_rows: int) -> Mask:
        if not self.bits:
            return np.full(piece_rows, self.rows > 0)
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=piece_rows).view(np.bool_)


class BitSelection:
    """A bit for each row of the pieces that are thinned, and nothing for the others."""

    def __init__(self, piece_rows: Integers, kept: Sequence[Kept]) -> None:
        self._edges = running_total(piece_rows)
        self._kept_edges = running_total([own.rows for own in kept])
        size = _BLOCK_BITS // 8
        blocks = [-(-len(own.bits) // size) for own in kept]
        # The end of the table lies in an empty piece.
        self._first_block = running_total([*blocks, 0])
        padded = (own.bits.ljust(n * size, b"\0") for own, n in zip(kept, blocks, strict=True))
        self._blocks = np.frombuffer(b"".join(padded), np.uint8).reshape(-1, size)
        self._block_edges = running_total(_ONES[self._blocks].sum(axis=1, dtype=np.int64))

    def count_before(self, rows: Integers) -> Integers:
        pieces = self._edges.searchsorted(rows, side="right") - 1
        within = rows - self._edges[pieces]
        thinned, first = self._thinned(pieces)
        block, bit = np.divmod(first * _BLOCK_BITS + within[thinned], _BLOCK_BITS)
        earlier = np.unpackbits(self._blocks[block], axis=1) & (
            np.arange(_BLOCK_BITS) < bit[:, None]
        )
        ones = earlier.sum(axis=1, dtype=np.int64)
        within[thinned] = self._block_edges[block] - self._block_edges[first] + ones
        most = self._kept_edges.take(pieces + 1, mode="clip")  # which settles empty pieces
        return np.asarray(np.minimum(self._kept_edges[pieces] + within, most))

    def rows_at(self, positions: Integers) -> Integers:
        pieces = self._kept_edges.searchsorted(positions, side="right") - 1
        within = positions - self._kept_edges[pieces]
        thinned, first = self._thinned(pieces)
        ones = self._block_edges[first] + within[thinned]
        block = self._block_edges.searchsorted(ones, side="right") - 1
        running = np.unpackbits(self._blocks[block], axis=1).cumsum(axis=1, dtype=np.int16)
        bit = (running <= (ones - self._block_edges[block])[:, None]).sum(axis=1)
        within[thinned] = (block - first) * _BLOCK_BITS + bit
        return np.asarray(self._edges[pieces] + within)

    def rows_in(self, start: int, stop: int) -> Integers:
        first = int(self._edges.searchsorted(start, side="right")) - 1
        pieces = range(first, int(self._edges.searchsorted(stop)))
        found = [self._in_piece(piece, start, stop) for piece in pieces]
        return found[0] if len(found) == 1 else np.concatenate([np.empty(0, np.int64), *found])

    def gaps_in(self, start: int, count: int) -> Integers:
        """Which of so many rows are not kept, counted from `start`. They lie in a thinned piece."""
        piece = int(self._edges.searchsorted(start, side="right")) - 1
        byte, bit = divmod(start - int(self._edges[piece]), 8)
        bits = self._blocks[self._first_block[piece] :].reshape(-1)[byte:][: count // 8 + 2]
        return np.flatnonzero(np.unpackbits(~bits, count=bit + count)[bit:].view(np.bool_))

    def _thinned(self, pieces: Integers) -> tuple[Mask, Integers]:
        """Which of the pieces have bits, and the first block of each of those."""
        first = self._first_block[pieces]
        thinned = self._first_block[pieces + 1] > first
        return thinned, first[thinned]

    def _in_piece(self, piece: int, start: int, stop: int) -> Integers:
        origin, end = self._edges[piece : piece + 2].tolist()
        start, stop = max(start, origin), min(stop, end)
        bits = self._blocks[slice(*self._first_block[piece : piece + 2])].reshape(-1)
        if not len(bits):
            is_whole = self._kept_edges[piece + 1] > self._kept_edges[piece]
            return np.arange(start, stop if is_whole else start)
        byte, bit = divmod(start - origin, 8)
        mask = np.unpackbits(bits[byte:], count=bit + stop - start)[bit:]
        rows = np.flatnonzero(mask.view(np.bool_))
        rows += start
        return rows


@dataclass(frozen=True)
class Composed:
    """The rows that `second` keeps of those that `first` keeps."""

    first: Selection
    second: Selection

    def count_before(self, rows: Integers) -> Integers:
        return self.second.count_before(self.first.count_before(rows))

    def rows_at(self, positions: Integers) -> Integers:
        return self.first.rows_at(self.second.rows_at(positions))

    def rows_in(self, start: int, stop: int) -> Integers:
        rows = self.first.rows_in(start, stop)
        before = int(self.first.count_before(np.array([start]))[0])
        return rows[self.second.rows_in(before, before + len(rows)) - before]
