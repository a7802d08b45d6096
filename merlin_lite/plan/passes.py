"""A position in training, and a rank's pass from there to the end of the epoch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from merlin_lite.plan.global_steps import GlobalSchedule
from merlin_lite.plan.loads import Load
from merlin_lite.plan.order import Order
from merlin_lite.plan.schedule import Batches, Leg, Schedule
from merlin_lite.plan.shuffle import Shuffle
from merlin_lite.plan.spans import Spans

# A reader gains nothing from leaving out fewer rows than a page has, or from shorter runs.
_LEAST_GAP_ROWS, _LEAST_RUN_ROWS = 20_000, 4096


class World(NamedTuple):
    rank: int = 0
    size: int = 1
    told_by: str = ""  # what it was inferred from


class Format1(NamedTuple):
    """What a checkpoint of format 1 has left, in its own terms."""

    ranges: list[list[int]]
    order: list[int | None] | None


@dataclass(frozen=True)
class Remaining:
    """The rest of an epoch, told by what was taken: that stays short on any number of ranks."""

    legs: tuple[Leg, ...] = ()
    format_1: Format1 | None = None

    def after(self, leg: Leg) -> "Remaining":
        for last in self.legs[-1:]:
            if last.world == leg.world and last.larger == last.smaller:
                both = Leg(leg.world, last.larger + leg.larger, last.smaller + leg.smaller)
                return replace(self, legs=(*self.legs[:-1], both))
        return replace(self, legs=(*self.legs, leg))

    def positions(self, order: Order) -> Spans:
        if self.format_1 and not order.shuffle:
            left = Spans.from_ranges(self.format_1.ranges)
        else:
            left = order.positions(self.legs[0].world if self.legs else 1)
        for leg in self.legs:
            left = leg.remaining(left)
        return left


@dataclass(frozen=True, eq=False)
class Position:
    epoch: int
    # Both are None at the start of an epoch.
    remaining: Remaining | None = None
    shuffle: Shuffle | None = None


class Work(NamedTuple):
    """Loads of any size, the batches that they make, and which of those to deliver."""

    loads: Iterator[Load]
    batches: Batches
    every: int = 1


@dataclass(eq=False)
class PassPlan:
    start: Position
    order: Order
    schedule: Schedule | GlobalSchedule
    rank: int
    batches: Batches

    @property
    def lanes(self) -> int:
        """How many this rank reads at a time."""
        if isinstance(self.schedule, GlobalSchedule):
            return self.schedule.lanes_per_rank
        shuffle = self.order.shuffle
        return shuffle.lanes // (shuffle.world or 1) if shuffle else 1

    @property
    def window(self) -> int:
        """The rows that have to be decoded together."""
        shuffle, rows = self.order.shuffle, max(sweep.rows for sweep in self.order.sweeps)
        if shuffle is None:
            return 1
        share = -(-rows * self.lanes // shuffle.lanes)
        return max(1, min(self.lanes * shuffle.window, share))

    def work(self, step: int, every: int = 1) -> Work:
        """For `step`, and every so many steps after it."""
        schedule, batches = self.schedule, self.batches.after(step)
        if isinstance(schedule, GlobalSchedule):
            return Work(self.order.of_steps(schedule, self.rank, step), batches, every)
        share, size = schedule.share(self.rank, step), batches.size
        if self.order.shuffle or size < _LEAST_RUN_ROWS or size * (every - 1) < _LEAST_GAP_ROWS:
            return Work(self.order.of_share(share), batches, every)
        own, rows = batches.every(every)
        return Work(self.order.of_share(share.at(rows)), own)

    def has_batches_of(self, other: "PassPlan") -> bool:
        """Whether both are whole epochs of one loader that would deliver the same."""
        return (
            self.start.remaining is None
            and other.start.remaining is None
            and (self.start.epoch, self.order.shuffle) == (other.start.epoch, other.order.shuffle)
            and (self.rank, self.schedule.world) == (other.rank, other.schedule.world)
        )

    def position_after(self, steps: int) -> Position:
        """Where all ranks stand after this many steps."""
        if steps >= len(self.batches):
            return Position(self.start.epoch + 1)
        return self._after(self.schedule.leg(steps)) if steps else self.start

    def position_at_end(self) -> Position:
        """Still in this epoch, with nothing left."""
        return self._after(Leg(1, self.schedule.rows, self.schedule.rows))

    def _after(self, leg: Leg) -> Position:
        remaining = self.start.remaining or Remaining()
        return Position(self.start.epoch, remaining.after(leg), self.order.shuffle)
