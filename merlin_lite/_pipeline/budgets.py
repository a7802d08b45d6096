"""A pass's budget, and its loads cut to fit that where they hold a stretch of long rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from merlin_lite._errors import CheckpointError
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.long_rows import LongRows
from merlin_lite._pipeline.settings import Settings
from merlin_lite._sources.memory import MemorySource
from merlin_lite.plan.budget import (
    MIB,
    MOST_GPU_SLAB_ROWS,
    USUAL_ROWS,
    Budget,
    Weights,
    fit_budget,
    least_limit,
    left_for_rows,
    too_small,
    widened,
)
from merlin_lite.plan.loads import InOrder, Load
from merlin_lite.plan.passes import PassPlan

AnyLoad = TypeVar("AnyLoad", InOrder, Load)


def pass_budget(
    contents: Contents, settings: Settings, pass_: PassPlan, is_cached: bool, threads: int = 1
) -> Budget:
    """A cache is filled in loads of any size, so no window has to be decoded whole."""
    share, limit = max(1, -(-contents.rows // pass_.schedule.world)), settings.memory_limit
    held, lanes = (1, 1) if is_cached else (pass_.window, pass_.lanes)
    size = min(pass_.batches.size, share)
    even = contents.weights, contents.gathered_weights
    if not (long_rows := contents.long_rows(limit)):
        needed = least_limit(*even, held, size)
        _check_saved_window(pass_, limit, needed, held)
        room = left_for_rows(limit, len(contents.fields), needed)
        return fit_budget(*even, room, held, size, lanes, threads)

    weights = contents.weights.uneven(long_rows.decoded, lanes, 1)
    gathered = contents.gathered_weights.uneven(long_rows.gathered, pass_.lanes, pass_.window)
    # A frame's rows in order are not copied.
    is_view = pass_.order.shuffle is None and isinstance(contents.source, MemorySource)
    needed = least_limit(
        contents.weights if is_cached or is_view else weights, gathered, held, size
    )
    _check_saved_window(pass_, limit, needed, held)
    if needed > limit:
        raise ValueError(
            f"Some rows in {contents.source.describe(long_rows.heaviest)} are far longer than "
            f"the rest, and lie close together. {too_small(limit, needed, held, size)}"
        )
    # With no room to spare, long rows would be decoded one by one.
    work = held, 1 if is_cached else size
    room = max(limit, least_limit(weights, gathered, *work) + limit // 4)
    tight = fit_budget(weights, gathered, room, *work, lanes, threads)
    # The slabs of usual loads are still alive when the long rows come.
    usual = fit_budget(*even, max(limit // 2, least_limit(*even, held, size)), held, size)
    return replace(
        tight,
        load_rows=max(usual.load_rows, tight.load_rows),
        slab_rows=max(usual.slab_rows, tight.slab_rows),
        tight=tight,
    )


def _check_saved_window(pass_: PassPlan, limit: int, needed: int, window: int) -> None:
    """The usual advice, to lower `shuffle_window`, would not help."""
    if pass_.start.shuffle and needed > limit and window > pass_.batches.size:
        raise CheckpointError(
            f"Epoch {pass_.start.epoch} was saved with a shuffle window of {window:,} rows, which "
            f"it must keep, and memory_limit is only {limit / MIB:,.2f} MiB. Finish it with "
            f'memory_limit="{-(-needed // MIB)}MiB" or more, or give its remaining rows up with '
            f"set_epoch({pass_.start.epoch + 1})."
        )


def cached_budget(
    budget: Budget, contents: Contents, settings: Settings, pass_: PassPlan, on_host: bool
) -> Budget:
    """Once a cache is full, nothing is decoded and slabs can be larger."""
    limit, size = settings.memory_limit, pass_.batches.size

    def widen(narrow: Budget, weights: Weights, limit: int) -> Budget:
        if on_host:
            # A quarter is left for the threads' scratch. More than usual would gain nothing.
            return widened(narrow, weights, limit * 3 // 4, 0, size, USUAL_ROWS + size)
        levels = sum(field.layout.depth for field in contents.fields)
        return widened(narrow, weights, limit, levels, size, MOST_GPU_SLAB_ROWS)

    if not (budget.tight and (long_rows := contents.long_rows(limit))):
        return widen(budget, contents.gathered_weights, limit)
    uneven = contents.gathered_weights.uneven(long_rows.gathered, pass_.lanes, pass_.window)
    usual = widen(budget, contents.gathered_weights, limit // 2)
    return replace(usual, tight=widen(budget.tight, uneven, limit))


def fitted_loads(
    loads: Iterable[AnyLoad], budget: Budget, contents: Contents, settings: Settings
) -> Iterator[tuple[AnyLoad, int]]:
    """Loads that fit, each with the most rows for a slab of it."""
    tight, long_rows = budget.tight, contents.long_rows(settings.memory_limit)

    def is_heavy(load: Load, long_rows: LongRows) -> bool:
        if load.sweep.select:  # its rows are not counted as the densities' are
            return True
        ways = (
            (long_rows.decoded, contents.weights),
            (long_rows.gathered, contents.gathered_weights),
        )
        excess = max(
            real.total(load.rows) - even.on_average(budget.load_rows) for real, even in ways
        )
        return excess > settings.memory_limit // 16

    for load in (part for whole in loads for part in whole.split(budget.load_rows)):
        if tight and long_rows and is_heavy(load, long_rows):
            slab_rows = max(tight.slab_rows, settings.batch_size)
            yield from ((few, slab_rows) for few in load.split(tight.load_rows))
        else:
            yield load, budget.slab_rows
