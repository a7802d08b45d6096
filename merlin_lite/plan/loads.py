"""What a rank delivers from rows that are held decoded together: which to read, and in what order.

A rank's whole share starts as one load for each sweep, and is then split to fit in memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from merlin_lite.plan.gather import GatherPlan, Lanes
from merlin_lite.plan.global_steps import GlobalSchedule
from merlin_lite.plan.shuffle import Deal
from merlin_lite.plan.spans import Integers, Spans, running_total
from merlin_lite.plan.sweeps import Sweep


@dataclass(frozen=True)
class InOrder:
    rows: Spans
    sweep: Sweep
    whole: Spans | None = None  # the rows that it was split from
    key = 0

    @property
    def count(self) -> int:
        return self.rows.total

    @property
    def ends(self) -> Integers:
        """The rows at which the rank's reading of the sweep stops."""
        return (self.whole or self.rows).stops[-1:]

    def split(self, rows: int) -> Iterator[Self]:
        whole = self.whole or self.rows
        for first in range(0, self.count, rows):
            yield replace(self, rows=self.rows.cut(first, first + rows), whole=whole)

    def lanes(self, wanted: range) -> Lanes:
        return Lanes(0, self.count, wanted.start, len(wanted), 0)


@dataclass(frozen=True)
class Shuffled(ABC):
    """Whole windows of some lanes. A *round* is the positions of one window of every lane."""

    deal: Deal
    positions: range  # of the sweep's

    @property
    @abstractmethod
    def count(self) -> int:
        """How many rows it delivers."""

    @property
    @abstractmethod
    def own_lanes(self) -> Integers: ...

    @abstractmethod
    def lanes(self, wanted: range) -> Lanes:
        """How to get some of the `count` rows out of `rows`."""

    @abstractmethod
    def _most_lanes(self) -> int: ...

    @property
    def sweep(self) -> Sweep:
        return self.deal.sweep

    @property
    def key(self) -> int:
        return self.deal.key

    @cached_property
    def rows(self) -> Spans:
        """To read, lane after lane. They count the sweep's rows only."""
        return self.deal.rows.at(Spans(self._origins, np.diff(self.lane_edges)))

    @cached_property
    def lane_edges(self) -> Integers:
        """Where each lane's are among `rows`."""
        sizes, read = self.deal.sizes[self.own_lanes], self._read
        return running_total(np.clip(sizes, read.start, read.stop) - read.start)

    @property
    def stretches(self) -> Spans:
        """All that its lanes read in the sweep."""
        return Spans(self.deal.stretch_starts[self.own_lanes], self.deal.sizes[self.own_lanes])

    @property
    def ends(self) -> Integers:
        return self.stretches.sorted().stops

    def split(self, rows: int) -> Iterator[Self]:
        """As many rounds at a time as have up to `rows` rows to read, and at least one."""
        deal, own = self.deal, self.positions
        size = deal.window * deal.lanes * max(1, rows // (deal.window * self._most_lanes()))
        for start in range(self._read.start * deal.lanes, own.stop, size):
            part = between(own, start, start + size)
            if part and (load := replace(self, positions=part)).count:
                yield load

    def mixing(self, first: int, stop: int) -> GatherPlan:
        """Permutes all windows of these lanes, given their rows alone."""
        edges = self.lane_edges[first : stop + 1] - self.lane_edges[first]
        starts, sizes, origins = edges[:-1], np.diff(edges), self._origins[first:stop]
        lanes = Lanes(starts, sizes, 0, sizes, starts, 1, self.deal.window, origins)
        return GatherPlan(lanes.table(), [0, int(edges[-1])], self.key)

    @cached_property
    def _read(self) -> range:
        """Which of each lane's rows."""
        window, size = self.deal.window, self.deal.window * self.deal.lanes
        return range(self.positions[0] // size * window, (self.positions[-1] // size + 1) * window)

    @cached_property
    def _origins(self) -> Integers:
        return self.deal.edges[self.own_lanes] + self._read.start

    def _wanting(
        self, lane: Integers, first: Integers, wanted: Integers, into: Integers, step: int
    ) -> Lanes:
        starts, stops = self.lane_edges[lane], self.lane_edges[lane + 1]
        window, origins = self.deal.window, self._origins[lane]
        return Lanes(starts, stops - starts, first, wanted, into, step, window, origins)


@dataclass(frozen=True)
class OwnLanes(Shuffled):
    """All `positions`. Their step divides the lanes, so they come round to the same few."""

    @property
    def count(self) -> int:
        return len(self.positions)

    @cached_property
    def own_lanes(self) -> Integers:
        step = self.positions.step
        return np.arange(self.positions.start % step, self.deal.lanes, step)

    def lanes(self, wanted: range) -> Lanes:
        own, count = self.positions[wanted.start : wanted.stop], self._most_lanes()
        turn = np.arange(min(count, len(own)))
        row, lane = np.divmod(own.start + turn * own.step, self.deal.lanes)
        each = -((turn - len(own)) // count)
        return self._wanting(lane // own.step, row - self._read.start, each, turn, count)

    def _most_lanes(self) -> int:
        return len(self.own_lanes)


@dataclass(frozen=True)
class SharedLanes(Shuffled):
    """A rank's part of `positions`, where ranks share lanes."""

    schedule: GlobalSchedule
    rank: int
    origin: int  # the sweep's first position in the schedule

    @property
    def count(self) -> int:
        return int(self._survey[0][-1])

    @property
    def own_lanes(self) -> Integers:
        return self._survey[1]

    def lanes(self, wanted: range) -> Lanes:
        edges = self._survey[0]
        low = edges.searchsorted(wanted.start, side="right") - 1
        blocks = self._blocks[low : edges.searchsorted(wanted.stop)]
        runs = Spans.chain(list(map(self._places, blocks)))
        runs = runs.cut(wanted.start - edges[low], wanted.stop - edges[low])
        lane, first = np.divmod(runs.starts, len(self._read))
        return self._wanting(
            self.own_lanes.searchsorted(lane), first, runs.lengths, runs.edges[:-1], 1
        )

    @cached_property
    def _blocks(self) -> list[range]:
        return self.schedule.blocks(
            self.origin + self.positions.start, self.origin + self.positions.stop
        )

    @cached_property
    def _survey(self) -> tuple[Integers, Integers]:
        """Where each block's rows are among those delivered, and the lanes that they come from."""
        counts, is_used = [], np.zeros(self.deal.lanes, np.bool_)
        for block in self._blocks:
            firsts, lengths = self.schedule.runs(self.rank, block)
            counts.append(lengths.sum())
            is_used[(firsts - self.origin) % self.deal.lanes] = True
        return running_total(counts), np.flatnonzero(is_used)

    def _places(self, block: range) -> Spans:
        """As `lane * len(_read) + row`. A step's earlier rounds come first, as loads end there."""
        firsts, lengths = self.schedule.runs(self.rank, block)
        row, lane = np.divmod(firsts - self.origin, self.deal.lanes)
        read, window = self._read, self.deal.window
        runs = Spans(row - read.start, lengths)
        cut, rounds = runs.split(np.arange(0, len(read) + 1, window))
        lane = lane[runs.edges.searchsorted(cut.edges[:-1], side="right") - 1]
        order = np.argsort(rounds, kind="stable")
        return Spans((lane * len(read) + cut.starts)[order], cut.lengths[order])

    def _most_lanes(self) -> int:
        return self.schedule.lanes_per_rank


Load = InOrder | Shuffled


def between(positions: range, start: int, stop: int) -> range:
    """Those that are at least `start` and less than `stop`."""
    first, step = positions.start, positions.step
    return positions[len(range(first, start, step)) : len(range(first, stop, step))]
