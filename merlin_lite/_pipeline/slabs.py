"""Slabs, which are runs of whole batches: the tasks that carry out a plan for them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice, pairwise, starmap
from typing import NamedTuple, TypeAlias, cast

from merlin_lite._parallel.task_pool import Pool, Task
from merlin_lite._pipeline.recipe import Recipe
from merlin_lite._pipeline.resources import PassResources, Supply
from merlin_lite._pipeline.row_numbers import row_numbers
from merlin_lite._pipeline.stats import Meter, Metered
from merlin_lite._transforms.nodes import SlabContext
from merlin_lite.backends.layout import Array, Column, Gathered, Picks
from merlin_lite.backends.protocol import Handover
from merlin_lite.plan.budget import SLABS_QUEUED, Budget
from merlin_lite.plan.gather import ROW_BITS, GatherPlan
from merlin_lite.plan.loads import Load
from merlin_lite.plan.slabs import Step
from merlin_lite.plan.spans import Spans

Supplier: TypeAlias = Callable[[Load, Task[None]], list[Supply]]
# Tasks that end when the memory of a load is free again, for as many loads as may be held.
MemorySlots: TypeAlias = deque[Task[None]]
_Decoded: TypeAlias = list[list[Task[list[Column]]]]  # by group of fields, then by chunk
# One task for each group of fields. Its result is their columns, for each plan that it was given.
_Gathers: TypeAlias = list[Task[list[list[Gathered]]]]


class Slab(NamedTuple):
    columns: list[Gathered]
    handover: Handover | None


class SlabQueue:
    """Slabs in the making, in order."""

    def __init__(self, pool: Pool, maker: "SlabMaker", steps: Iterable[Step]) -> None:
        self._pool, self._steps = pool, iter(steps)
        self._maker: SlabMaker | None = maker
        self._queued: deque[Task[Slab]] = deque()
        self.is_in_last_load = False

    def __iter__(self) -> Iterator[Slab]:
        while self.fill():
            yield self.take()

    def fill(self, length: int = SLABS_QUEUED) -> int:
        """Queue work until so many slabs are under way, and return how many are."""
        while self._maker and len(self._queued) < length:
            if (step := next(self._steps, None)) is None:
                self._maker = None  # and with it, all that its reader keeps
                break
            self._queued.extend(filter(None, [self._maker.submit(step)]))
            self.is_in_last_load = step.next_load is None
        return len(self._queued)

    def start_loading(self) -> None:
        """Before any slab is asked for."""
        if self._maker and (step := next(self._steps, None)):
            self._steps = chain([step], self._steps)
            self._maker.look_ahead(step.load)

    def take(self) -> Slab:
        return self._pool.wait(self._queued.popleft())


def free_slots(budget: Budget) -> MemorySlots:
    return deque([Task.finished(None)] * (1 + budget.overlap))


@dataclass
class SlabMaker:
    """Turns steps into tasks. It holds on to no slab, and to a load only until its last step."""

    _resources: PassResources
    _supplier: Supplier
    _recipe: Recipe
    _slots: MemorySlots
    _seed: int = 0
    _epoch: int = 0
    _task_edges: Sequence[int] = ()  # the fields at which a group's gather is cut into tasks
    _carry: _Gathers = field(default_factory=list)
    _ahead: tuple[Task[None], list[Supply]] | None = None

    def submit(self, step: Step) -> Task[Slab] | None:
        resources = self._resources
        if step.load is not None:
            (self._done, self._supplies), self._ahead = self._ahead or self._start(step.load), None
            self.look_ahead(step.next_load)

        slab = [(self._recipe, step.slab)] if step.slab else []
        carry = [(resources.contents.plain, step.carry)] if step.carry else []
        if slab and carry and resources.backend.gathers_together:
            (both,) = tasks = self._gather(step.carried, slab + carry)
            # In a task of its own, or the carry would keep the slab alive.
            self._carry = [resources.submit("gather", lambda: both.result[1:], tasks)]
        else:
            # Apart, so that the next load need not wait for this slab.
            tasks, self._carry = self._gather(step.carried, slab), self._gather(step.carried, carry)

        sealed = self._seal(tasks, step.slab.cuts, step.origins) if step.slab else None
        self._done = resources.barrier([self._done, *tasks, *self._carry])
        if step.ends_load:
            self._slots.append(self._done)
            del self._supplies  # so that each chunk is freed as soon as it has been gathered
        return sealed

    def look_ahead(self, load: Load | None) -> None:
        """A load is queued with the one before it, and so is decoded while that is delivered."""
        if load is not None and self._slots:
            self._ahead = self._start(load)

    def _start(self, load: Load) -> tuple[Task[None], list[Supply]]:
        room = self._slots.popleft()
        return room, self._supplier(load, room)

    def _gather(self, carried: int, work: list[tuple[Recipe, GatherPlan]]) -> _Gathers:
        if not work:
            return []
        resources = self._resources
        backend, meter = resources.backend, resources.meter

        def gather(
            fields: slice, own: _Decoded, first: int, picks: Task[list[Picks]], carry: _Gathers
        ) -> list[list[Gathered]]:
            wanted = slice(fields.start - first, fields.stop - first)
            chunks = [
                [column for task in tasks for column in task.result[wanted]]
                for tasks in zip(*own, strict=True)
            ]
            chunks += [[gathered.column for gathered in task.result[0]] for task in carry]
            takes = [
                recipe.takes(fields, chunks, rows, plan.cuts)
                for (recipe, plan), rows in zip(work, picks.result, strict=True)
            ]
            columns = iter(backend.take(list(chain(*takes))))
            return [_metered(list(islice(columns, len(some))), meter) for some in takes]

        jobs = []
        for addresses, groups, decoded, is_mixed in self._supplies:
            # The carry is the chunk after the load's.
            addresses = Spans.chain([addresses, Spans([len(decoded[0]) << ROW_BITS], [carried])])
            plans = (plan.once_mixed() if is_mixed else plan for _, plan in work)
            picks = resources.submit("gather", partial(backend.pick, addresses, *plans))
            if backend.gathers_together:
                jobs.append((slice(0, groups[-1].stop), decoded, 0, picks))
            else:
                jobs += [
                    (fields, [chunks], group.start, picks)
                    for group, chunks in zip(groups, decoded, strict=True)
                    for fields in _cut(group, self._task_edges)
                ]
        tasks = []
        for number, (fields, own, first, picks) in enumerate(
            sorted(jobs, key=lambda job: job[0].start)
        ):
            carry = self._carry[number : number + 1]
            job = partial(gather, fields, own, first, picks, carry)
            tasks.append(resources.submit("gather", job, [picks, *carry, *chain(*own)]))
        return tasks

    def _seal(
        self, tasks: _Gathers, cuts: list[int], origins: Sequence[tuple[Load, range]]
    ) -> Task[Slab]:
        resources, recipe, keys = self._resources, self._recipe, (self._seed, self._epoch)
        backend, meter, tables = resources.backend, resources.meter, resources.tables

        def numbers(fixed: bool) -> Array:
            found = row_numbers(origins, 0 if fixed else resources.contents.rows)
            return backend.adopt([Column(found)])[0].values

        def seal() -> Slab:
            taken = [column for task in tasks for column in task.result[0]]
            columns = recipe.finish(
                SlabContext(backend, cuts, tables, *keys, cache(numbers)), taken
            )
            for task in tasks:
                cast(Metered[Gathered], task.result[0]).release()
            return Slab(_metered(columns, meter), backend.hand_over(columns))

        return resources.submit("gather", seal, tasks)


def _cut(group: slice, edges: Sequence[int]) -> Iterator[slice]:
    inside = (edge for edge in edges if group.start < edge < group.stop)
    return starmap(slice, pairwise([group.start, *inside, group.stop]))


def _metered(columns: list[Gathered], meter: Meter) -> list[Gathered]:
    return Metered(columns, sum(gathered.column.nbytes for gathered in columns), meter)
