"""The running machinery of a pass: threads that keep slabs ready."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import torch

from merlin_lite._errors import DataError
from merlin_lite._parallel.finalizing import on_drop
from merlin_lite._parallel.task_pool import Pool, Task
from merlin_lite._pipeline.budgets import fitted_loads
from merlin_lite._pipeline.cache import Cache, rows_to_cache
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.decoding import Decoding
from merlin_lite._pipeline.mixing import mix
from merlin_lite._pipeline.resources import PassResources, Supply
from merlin_lite._pipeline.settings import Settings
from merlin_lite._pipeline.setup import choose_setup, group_fields
from merlin_lite._pipeline.slabs import MemorySlots, SlabMaker, SlabQueue, free_slots
from merlin_lite._pipeline.stats import Meter
from merlin_lite._pipeline.views import array_batches, host_batches, view_batches
from merlin_lite._sources.memory import MemorySource
from merlin_lite._transforms.nodes import Tables
from merlin_lite.backends.devices import open_backend, settle_device
from merlin_lite.backends.protocol import Handover
from merlin_lite.plan.budget import SLABS_QUEUED, Budget
from merlin_lite.plan.loads import InOrder, Load, Shuffled
from merlin_lite.plan.passes import PassPlan, Work
from merlin_lite.plan.slabs import plan_steps
from merlin_lite.plan.spans import Spans

RawBatch: TypeAlias = tuple[Sequence[Any], Handover | None]
_Supplying: TypeAlias = Callable[[Load, Task[None]], Supply]


@dataclass
class Retained:
    """What a loader keeps from one pass to the next. A copy starts empty."""

    meter: Meter = field(default_factory=Meter)
    # At most one, under where it lies and, if its rows depend on that, its epoch.
    caches: dict[object, Cache] = field(default_factory=dict)
    tables: dict[torch.device, Tables] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Retained, ()


class Feed:
    """Holds no reference to whoever iterates, so that dropping them ends the threads.

    As its pass ends it can make a head start on the next, and then serve that one too.
    """

    def __init__(
        self,
        contents: Contents,
        settings: Settings,
        retained: Retained,
        pass_: PassPlan,
        threads: int,
    ) -> None:
        self._pass, self._retained, self._settings = pass_, retained, settings
        self._fit = partial(fitted_loads, contents=contents, settings=settings)
        self._device = settle_device(settings.device)
        setup = self._setup = choose_setup(contents, settings, pass_, self._device, threads)
        as_tensors = host_batches if self._device.type == "cpu" else view_batches
        self._cut = array_batches if settings.as_arrays else as_tensors
        budget = setup.decoding
        backend = open_backend(
            self._device,
            trim=budget.trim,
            release=not budget.overlap,
            room=setup.scratch_bytes,
            reused=setup.reused_bytes,
        )
        self.pool = Pool(setup.threads)
        self._closer = on_drop(self.pool.close)
        tables = retained.tables.setdefault(self._device, Tables())
        self._resources = PassResources(contents, backend, self.pool, retained.meter, tables)
        self._slots = free_slots(self._setup.delivery)
        self._head_start: tuple[PassPlan, SlabQueue] | None = None

    @property
    def has_head_start(self) -> bool:
        return self._head_start is not None and not self.pool.closed

    def is_ready_for(self, pass_: PassPlan) -> bool:
        return (
            self._head_start is not None
            and self._head_start[0].has_batches_of(pass_)
            # What went wrong ahead of time may have been mended since.
            and not (self.pool.closed or self.pool.has_failed)
            and self._device == settle_device(self._settings.device)
        )

    def batches(self, step: int, every: int, likely_next: PassPlan | None) -> Iterator[RawBatch]:
        """That of `step` and of every so many after it, in the first pass or in the one that has
        a head start."""
        if self._head_start is None:
            work = self._pass.work(step, every)
            queue = self._queue(self._pass, work, self._setup.delivery, self._slots)
        else:
            (self._pass, queue), self._head_start = self._head_start, None
            work = self._pass.work(step)
        try:
            for batch in islice(self._run(queue, likely_next), 0, None, work.every):
                yield batch
                step += every
        except DataError:
            del queue
            self._head_start = None
            yield from islice(self._up_to_fault(step), 0, None, every)
            raise

    def _queue(self, pass_: PassPlan, work: Work, budget: Budget, slots: MemorySlots) -> SlabQueue:
        resources, mixes = self._resources, self._setup.mixes
        supply = self._cached(pass_) if self._setup.is_cached else self._decoded()

        def supplier(load: Load, room: Task[None]) -> list[Supply]:
            if mixes and isinstance(load, Shuffled):
                return mix(resources, load, supply(load, room), room)
            return [supply(load, room)]

        steps = plan_steps(self._fit(work.loads, budget), work.batches)
        recipe, keys = resources.contents.recipe, (self._settings.seed, pass_.start.epoch)
        maker = SlabMaker(resources, supplier, recipe, slots, *keys, self._setup.gather_edges)
        return SlabQueue(self.pool, maker, steps)

    def _run(self, queue: SlabQueue, likely_next: PassPlan | None) -> Iterator[RawBatch]:
        meter, waiting_since = self._retained.meter, time.perf_counter()
        while under_way := queue.fill():
            if likely_next and queue.is_in_last_load:
                self._run_ahead(likely_next, SLABS_QUEUED - under_way)
            slab = queue.take()
            meter.wait_seconds += time.perf_counter() - waiting_since
            for tensors in self._cut(slab.columns):
                yield tensors, slab.handover
            waiting_since = time.perf_counter()
            del slab

    def _run_ahead(self, pass_: PassPlan, slabs: int) -> None:
        # Between epochs, people may change a frame or an embedding table in place.
        source, is_cached = self._resources.contents.source, self._setup.is_cached
        if self._resources.tables.are_borrowed or (
            isinstance(source, MemorySource) and not is_cached
        ):
            return
        if is_cached and source.changes_with_epoch:
            return
        if self._head_start is None:
            queue = self._queue(pass_, pass_.work(0), self._setup.delivery, self._slots)
            self._head_start = pass_, queue
            queue.start_loading()
        self._head_start[1].fill(slabs)

    def _up_to_fault(self, step: int) -> Iterator[RawBatch]:
        """The good batches of a load that failed, found by going through it in small steps."""
        size = self._pass.batches.size
        if self._setup.is_cached or self._setup.decoding.load_rows <= max(size, self._pass.window):
            return
        budget = replace(self._setup.decoding, load_rows=size, slab_rows=size, tight=None)
        queue = self._queue(self._pass, self._pass.work(step), budget, free_slots(budget))
        # One more, for the rows that were carried into it.
        yield from islice(self._run(queue, None), self._setup.decoding.load_rows // size + 1)

    def _decoded(self) -> _Supplying:
        return Decoding(self._resources, self._setup, self._settings).supply

    def _cached(self, pass_: PassPlan) -> _Supplying:
        contents, retained, rows = self._resources.contents, self._retained, rows_to_cache(pass_)
        key = self._device, contents.source.changes_with_epoch and pass_.start.epoch
        if key not in retained.caches or not retained.caches[key].holds(rows):
            retained.caches.clear()
            retained.meter.cache_bytes = 0
            started = time.perf_counter()
            retained.caches[key] = self._fill(pass_, rows)
            retained.meter.wait_seconds += time.perf_counter() - started
            retained.meter.cache_bytes = retained.caches[key].nbytes
        groups = group_fields(contents, 1, self._setup.mixes)
        return partial(retained.caches[key].supply, groups)

    def _fill(self, pass_: PassPlan, rows: Spans) -> Cache:
        whole, supply = InOrder(rows, pass_.order.sweeps[0]), self._decoded()
        loads = [load for load, _ in self._fit([whole], self._setup.decoding)]
        return Cache.fill(self._resources, lambda *both: [supply(*both)], rows, loads)
