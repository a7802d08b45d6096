"""From a loader's position and settings to its next pass."""

import logging
import warnings

from merlin_lite._arguments import whole_number
from merlin_lite._epochs.accelerate import refuse_if_called_by_accelerate
from merlin_lite._epochs.format_1 import sweeps_left
from merlin_lite._epochs.passes import Pass
from merlin_lite._epochs.position import PositionOwner
from merlin_lite._epochs.roll_call import (
    Facts,
    RollCall,
    group_connection,
)
from merlin_lite._epochs.workers import WorkerShare
from merlin_lite._epochs.world import PROCESS_GROUP, environment_world, process_group_world
from merlin_lite._errors import CheckpointError
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.settings import Settings
from merlin_lite._pipeline.shuffling import after_format_1, choose_shuffle, window_rows
from merlin_lite.plan.global_steps import GlobalSchedule
from merlin_lite.plan.order import Order
from merlin_lite.plan.passes import Position, World
from merlin_lite.plan.schedule import Schedule
from merlin_lite.plan.shuffle import Shuffle
from merlin_lite.plan.spans import Spans
from merlin_lite.plan.sweeps import plan_sweeps

_log = logging.getLogger("merlin_lite")

# From a warning here to the user's loop, through the iterator.
_LOOP = 7


class Progress:
    def __init__(self, contents: Contents, settings: Settings) -> None:
        self._contents, self._settings = contents, settings
        self.owner = PositionOwner()
        self._drawn_seed: tuple[int, int] | None = None
        self._is_told_epochs = self._has_logged = False

    @property
    def start(self) -> Position:
        return self.owner.read().start

    @property
    def followed(self) -> Pass | None:
        return self.owner.read().followed

    def world(self) -> World:
        # A spawned worker has no process group of its own.
        inherited = self.owner.parent.world if WorkerShare.current().in_worker else None
        return self._settings.world or process_group_world() or inherited or environment_world()

    def window(self) -> int:
        return window_rows(self._contents, self._settings, self.world().size)

    def whole_epoch(self, world: World) -> Pass:
        """A pass with the sizes of any that is not resumed."""
        return self._plan(Position(0), world, seed=0)

    def steps(self) -> int:
        """This rank's, in a whole epoch."""
        return len(self.whole_epoch(self.world()).batches)

    def set_epoch(self, epoch: int) -> None:
        refuse_if_called_by_accelerate()
        self._is_told_epochs = True
        self.owner.set_epoch(epoch)

    def position(self, consumed: int | None) -> Position:
        """Where training stands, after the batches delivered or the first `consumed` of them."""
        if self.owner.start_of_workers() or WorkerShare.current().in_worker:
            return self._position_with_workers(consumed)
        start, pass_ = self.owner.read()
        delivered = pass_.delivered if pass_ else 0
        if consumed is not None and consumed > delivered:
            raise CheckpointError(
                f"consumed={consumed}, but this pass has delivered only {delivered} batches. "
                "Count from the start of the pass, which after a resume is not the epoch's."
            )
        return pass_.position_after(delivered if consumed is None else consumed) if pass_ else start

    def delivering(self) -> Pass | None:
        """The pass that the latest batch came from, here or in workers, if it can be known."""
        if (start := self.owner.start_of_workers()) is None:
            return self.followed
        is_unknown = self._settings.shuffle and self._settings.seed_fn
        return None if is_unknown else self._plan(start, self.world())

    def begin(self, share: WorkerShare) -> Pass:
        settings, world = self._settings, self.world()
        if settings.shuffle and settings.seed_fn and share.stride > 1:
            raise ValueError(
                "Each DataLoader worker would call seed_fn for itself, and rows could come twice. "
                "Pass seed= instead, or num_workers=0: the Loader has its own threads."
            )
        pass_ = self._plan(self.owner.begin(share, settings.shuffle), world)
        self._refuse_losing_rows(pass_)
        if share.in_worker:
            pass_.look += self.owner.parent.prefetch * share.stride
        if not share.first:
            self._announce(pass_, world)
            if world.size > 1 and world.told_by == PROCESS_GROUP:
                self._call_roll(pass_, share)
        return pass_

    def upcoming(self) -> Pass:
        """The pass that would begin now."""
        return self._plan(self.start, self.world())

    def facts(self, pass_: Pass) -> Facts:
        """All that the ranks must agree on for a pass to give each row once."""
        contents, settings, shuffle = self._contents, self._settings, pass_.order.shuffle
        window = shuffle and shuffle.window * shuffle.lanes // (shuffle.world or 1)
        return {
            "files": f"{contents.rows:,} rows with fingerprint {contents.fingerprint}",
            "shuffle": settings.shuffle,
            "seed": shuffle and shuffle.seed,
            "shuffle_window, or the memory_limit that it follows from": window,
            "lanes": shuffle and f"{shuffle.lanes}{'' if shuffle.world else ', fixed'}",
            "sweeps": shuffle and shuffle.sweeps,
            "cache": bool(shuffle and shuffle.world and not shuffle.moves),
            "epoch": pass_.start.epoch if shuffle or contents.source.changes_with_epoch else None,
            "rows left in the epoch": pass_.schedule.rows,
            "batch_size": pass_.schedule.batch_size,
            "drop_last": settings.drop_last,
            "even_steps": settings.even_steps,
            "global_size": pass_.schedule.world,
        }

    def likely_after(self, pass_: Pass, share: WorkerShare) -> Pass | None:
        """The next epoch, if the loop seems to run several and its order is known already."""
        settings, start = self._settings, pass_.start
        if (
            share.in_worker
            or start.remaining is not None
            or (settings.shuffle and settings.seed_fn)
        ):
            return None
        if not (self._is_told_epochs or start.epoch):
            return None
        likely = self._plan(Position(start.epoch + 1), World(pass_.rank, pass_.schedule.world))
        return likely if likely.batches == pass_.batches else None

    def _plan(self, start: Position, world: World, seed: int | None = None) -> Pass:
        order = self._order(start, world, seed)
        left = start.remaining.positions(order) if start.remaining else order.positions(world.size)
        schedule = self._schedule(left, order.shuffle, world.size)
        if schedule.surplus and start.remaining is None:
            cause = "" if schedule.rows < world.size else " with batch_size=1"
            raise ValueError(
                f"{schedule.rows:,} rows cannot give {world.size} ranks equal numbers of "
                f"steps{cause}, and unequal ones hang DDP. Pass drop_last=True to leave the odd "
                "rows out, or even_steps=False if your loop copes with unequal steps."
            )
        return Pass(start, order, schedule, world.rank, schedule.batches(world.rank))

    def _order(self, start: Position, world: World, seed: int | None) -> Order:
        contents, settings, epoch = self._contents, self._settings, start.epoch
        piece_rows = contents.source.piece_rows
        if not settings.shuffle:
            return Order(
                plan_sweeps(contents.rows, 1, contents.repeats, 0, epoch), None, piece_rows
            )
        old = start.remaining and start.remaining.format_1
        if (shuffle := start.shuffle) is None:
            settings = after_format_1(contents, settings, world.size) if old else settings
            seed = self._seed(epoch) if seed is None else seed
            shuffle = choose_shuffle(contents, settings, seed, world.size)
        if old:
            sweeps = sweeps_left(old, contents.source, epoch, contents.repeats)
        else:
            sweeps = plan_sweeps(
                contents.rows, shuffle.sweeps, contents.repeats, shuffle.seed, epoch
            )
        return Order(sweeps, shuffle, piece_rows)

    def _schedule(
        self, left: Spans, shuffle: Shuffle | None, world: int
    ) -> Schedule | GlobalSchedule:
        settings, size = self._settings, self._settings.batch_size
        if settings.is_global and size < world:
            raise ValueError(
                f"global_batch_size={size} has no row for some of the {world} ranks. Raise it."
            )
        rules = settings.drop_last, settings.even_steps
        if shuffle is None or shuffle.world is not None:
            return Schedule(left, world, settings.rank_batch_size(world), *rules)
        positions = next((range(*span) for span in left), range(0))
        size *= 1 if settings.is_global else world
        return GlobalSchedule(positions, shuffle.lanes, world, size, *rules)

    def _seed(self, epoch: int) -> int:
        seed_fn = self._settings.seed_fn
        if seed_fn is None:
            return self._settings.seed
        # Once per epoch, so that a second look on one rank does not draw another.
        if self._drawn_seed is None or self._drawn_seed[0] != epoch:
            self._drawn_seed = epoch, whole_number("What seed_fn returns", seed_fn())
        return self._drawn_seed[1]

    def _refuse_losing_rows(self, pass_: Pass) -> None:
        schedule, epoch = pass_.schedule, pass_.start.epoch
        rows, world = schedule.rows, schedule.world
        if schedule.surplus:
            raise CheckpointError(
                f"The {rows:,} rows left in epoch {epoch} cannot give {world} ranks equal numbers "
                "of steps. Finish it on as many ranks as saved it, or pass drop_last=True, or "
                f"give those rows up with set_epoch({epoch + 1})."
            )
        if rows and pass_.start.remaining is None and not len(schedule.batches(0)):
            raise ValueError(
                f"This epoch has no batches: {rows:,} rows are too few for {world} rank(s) with "
                f"batch_size={pass_.batches.size:,} and drop_last=True. Lower batch_size, or "
                "pass drop_last=False."
            )

    def _call_roll(self, pass_: Pass, share: WorkerShare) -> None:
        address, schedule, last = self.owner.parent.store, pass_.schedule, self.followed
        connection = (address and address.connection()) if share.in_worker else group_connection()
        is_uneven = len(schedule.batches(0)) != len(schedule.batches(schedule.world - 1))
        may_drift = is_uneven and pass_.start.epoch > 0
        pass_.roll_call = RollCall(
            connection or None, pass_.rank, schedule.world, self.facts(pass_), may_drift
        )
        pass_.roll_call.sign()
        if last and last.roll_call:
            last.roll_call.compare()  # it may have been left too soon to do so itself

    def _announce(self, pass_: Pass, world: World) -> None:
        if world.told_by and world.size > 1 and not world.rank and not self._has_logged:
            self._has_logged = True
            _log.warning(
                "merlin_lite: sharding rows over %d ranks, as %s gives. "
                "Pass global_size=1 to read everything on each rank.",
                *(world.size, world.told_by),
            )
        if not pass_.order.rows:
            warnings.warn("This epoch has no batches: the dataset has no rows.", stacklevel=_LOOP)

    def _position_with_workers(self, consumed: int | None) -> Position:
        pass_ = None if WorkerShare.current().in_worker else self.delivering()
        if consumed is None or pass_ is None:
            raise CheckpointError(
                "Batches are being made in DataLoader workers, so the loader cannot know how many "
                "the loop has received. Iterate over it directly, which is faster too, or count "
                "the batches and call state_dict(consumed=n), with no seed_fn."
            )
        return pass_.position_after(consumed)
