"""Which rows a shuffled checkpoint of format 1 has left. Stored states depend on every detail.

Its order lined up the pieces, or small blocks of a frame, in a shuffled *deal*, of which each rank
had a consecutive share. A cached share was shuffled again in blocks. Then came the windows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.source import Source
from merlin_lite.backends.host.permute import permute
from merlin_lite.plan.keys import derive_key, random_words
from merlin_lite.plan.passes import Format1
from merlin_lite.plan.schedule import share_edges
from merlin_lite.plan.selection import BitSelection, Kept
from merlin_lite.plan.spans import Integers, Spans, running_total
from merlin_lite.plan.sweeps import Sweep


def sweeps_left(saved: Format1, source: Source, epoch: int, repeats: int) -> list[Sweep]:
    """One for each of the epoch's passes over the data."""
    rows, sweeps = int(source.piece_rows.sum()), []
    left, passes = Spans.from_ranges(saved.ranges).split(rows * np.arange(repeats + 1))
    settings: Any = saved.order
    for repeat in range(repeats):
        own = Spans(left.starts[passes == repeat] - repeat * rows, left.lengths[passes == repeat])
        order = _Order(source, rows, epoch * repeats + repeat, *settings)
        sweeps.append(Sweep(own.total, order.epoch, 0, repeat, partial(_selection, order, own)))
    return sweeps


@dataclass(frozen=True)
class _Order:
    source: Source
    rows: int
    epoch: int
    seed: int
    window: int
    world: int
    share_seed: int | None

    def rows_at(self, positions: Spans) -> Iterator[Spans]:
        deal, size, edges = self._deal(), self.window, share_edges(self.rows, self.world)
        positions, shares = positions.split(edges)
        for (start, stop), share in zip(positions, shares.tolist(), strict=True):
            low, high = edges[share : share + 2].tolist()
            places = Spans.between(low, high)
            if self.share_seed is not None:
                blocks = _blocks(low, high, min(size, high - low))
                places = _shuffled(blocks, derive_key("blocks", self.seed, self.epoch, low))
            # Whole windows need no permuting.
            first = min(stop, start + (low - start) % size)
            last = max(first, stop - (stop - low) % size)
            head, tail = self._slots(start, first, low, high), self._slots(last, stop, low, high)
            yield deal.at(
                places.at(Spans.chain([head, Spans.between(first - low, last - low), tail]))
            )

    def _slots(self, start: int, stop: int, low: int, high: int) -> Spans:
        slots, key = np.empty(stop - start, np.int64), derive_key("rows", self.seed, self.epoch)
        permute(slots, start - low, high - low, self.window, low, np.uint64(key))
        return Spans(slots, np.ones_like(slots))

    def _deal(self) -> Spans:
        key = derive_key("deal", self.seed, self.epoch)
        if self.share_seed is not None:
            key = derive_key("cached deal", self.share_seed)
        rows, pieces = self.rows, self.source.piece_rows
        units = Spans(running_total(pieces)[:-1], pieces)
        if isinstance(self.source, MemorySource):
            units = _blocks(0, rows, min(self.window, rows // self.world))
        deal = _shuffled(units, key)
        if self.world == 1 and (len(units.starts) > 1 or rows <= self.window):
            return deal
        turn = derive_key("turn", key) % rows
        return deal.at(Spans([turn, 0], [rows - turn, turn]))


def _selection(order: _Order, positions: Spans) -> BitSelection:
    piece_rows = order.source.piece_rows
    edges, kept = running_total(piece_rows), [Kept(0)] * len(piece_rows)
    for rows in order.rows_at(positions):
        rows, pieces = rows.sorted().split(edges)
        for a, b in pairwise([*np.unique(pieces, return_index=True)[1], len(pieces)]):
            piece = pieces[a]
            own = Spans(rows.starts[a:b] - edges[piece], rows.lengths[a:b])
            kept[piece] = _with_rows(kept[piece], own, int(piece_rows[piece]))
    return BitSelection(piece_rows, kept)


def _with_rows(kept: Kept, more: Spans, rows: int) -> Kept:
    if kept.rows + more.total == rows:
        return Kept(rows)
    marks = np.zeros(rows + 1, np.int8)
    marks[more.starts], marks[more.stops] = 1, -1
    before = np.unpackbits(np.frombuffer(kept.bits.ljust(-(-rows // 8), b"\0"), np.uint8))
    return Kept.of(marks[:-1].cumsum(dtype=np.int8) + before[:rows] > 0)


def _blocks(start: int, stop: int, window: int) -> Spans:
    size = max(1, window // 256, (stop - start) >> 20)
    starts = np.arange(start, stop, size)
    return Spans(starts, np.minimum(size, stop - starts))


def _shuffled(units: Spans, key: int) -> Spans:
    order: Integers = np.argsort(random_words(key, np.arange(len(units.starts))))
    return Spans(units.starts[order], units.lengths[order])
