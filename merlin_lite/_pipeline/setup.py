"""How a pass will be served: from a cache or not, by which decoder, in how much memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
import torch

from merlin_lite._pipeline.budgets import cached_budget, pass_budget
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.mixing import TASK_ROWS, is_narrow
from merlin_lite._pipeline.settings import Settings
from merlin_lite.backends.devices import uses_cudf
from merlin_lite.plan.budget import MANY_COLUMNS, MIB, SLOT_BYTES, Budget, slab_bytes
from merlin_lite.plan.passes import PassPlan
from merlin_lite.plan.spans import running_total

# Enough work to be worth a task.
_TASK_BYTES = 8 * MIB
_LEAST_GROUP_LIMIT = 32
# So many tasks to a slab leave no thread idle for long.
_GATHERS_PER_THREAD = 4


@dataclass(frozen=True)
class Setup:
    is_cached: bool
    mixes: bool  # whether lanes are permuted before slabs are gathered from them
    use_cudf: bool
    decode_groups: list[slice]  # the fields of each decoding task
    gather_edges: list[int]  # the fields at which a group's gather is cut into tasks
    threads: int
    decoding: Budget
    delivery: Budget
    scratch_bytes: int  # for each thread
    reused_bytes: int  # of buffers that are kept for the next load or slab


def is_cached(settings: Settings, pass_: PassPlan) -> bool:
    """The rest of an epoch that was saved without a cache is read without one."""
    shuffle = pass_.order.shuffle
    return settings.cache and not (shuffle and (shuffle.moves or pass_.order.sweeps[0].select))


def choose_setup(
    contents: Contents, settings: Settings, pass_: PassPlan, device: torch.device, threads: int
) -> Setup:
    cached, on_host, limit = is_cached(settings, pass_), device.type == "cpu", settings.memory_limit
    use_cudf = uses_cudf(settings.decoder, device, has_work=contents.source.decodes_on_gpu)
    budget = pass_budget(contents, settings, pass_, cached, threads)
    delivery = budget = replace(budget, slab_rows=max(budget.slab_rows, settings.batch_size))
    if cached:
        delivery = replace(cached_budget(budget, contents, settings, pass_, on_host), overlap=True)
    mixes = on_host and pass_.window > 1.5 * delivery.slab_rows and not budget.tight

    chunk_bytes, load_bytes = budget.chunk_bytes, int(_row_bytes(contents) * budget.load_rows)
    if not contents.long_rows(limit):
        chunk_bytes = min(chunk_bytes, load_bytes)
    groups = [slice(0, len(contents.fields))]
    if not (use_cudf or contents.source.row_major):
        lane_bytes = chunk_bytes if budget.tight or cached else load_bytes // pass_.lanes
        count = min(chunk_bytes, lane_bytes) // _TASK_BYTES
        groups = group_fields(contents, min(count, max(_LEAST_GROUP_LIMIT, 2 * threads)), mixes)
    share = _largest_share(contents, groups)
    threads = min(threads, budget.decoders(int(chunk_bytes * share)))

    # A thread that is gathering has no use for its share of the decoders' memory.
    scratch = budget.decoder_bytes // threads
    if cached:
        scratch = min(scratch, limit // 8 // threads)
        mixes = mixes and _held_by_mixing(contents, pass_, delivery) + threads * scratch <= limit
    elif mixes and (left := _scratch_beside_mixing(contents, pass_, budget, share, threads)):
        scratch = left
    else:
        mixes = False
    edges = _gather_edges(contents, delivery.slab_rows, threads)
    reused = _reused_bytes(budget, limit)
    return Setup(cached, mixes, use_cudf, groups, edges, threads, budget, delivery, scratch, reused)


def group_fields(contents: Contents, count: int, mixes: bool) -> list[slice]:
    """About so many runs of fields, with equal bytes. Those that are mixed have their own."""
    # The leaves of a struct stay together, as each task would decode all of it.
    runs = [(name, list(run)) for name, run in groupby(contents.fields, lambda f: f.leaf.column)]
    # A task holds a page and a dictionary of each of its columns, however few its rows.
    count = max(count, -(-len(runs) // MANY_COLUMNS))
    sizes = np.array([contents.column_bytes[name] for name, _ in runs], dtype=np.float64) + 1
    group = ((sizes.cumsum() - sizes / 2) * count / sizes.sum()).astype(int)
    if mixes:
        group = 2 * group + [all(map(is_narrow, fields)) for _, fields in runs]
    first_fields = running_total([len(fields) for _, fields in runs])
    edges = first_fields[[0, *(np.flatnonzero(np.diff(group)) + 1), len(runs)]].tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _gather_edges(contents: Contents, slab_rows: int, threads: int) -> list[int]:
    count = min(contents.weights.bytes_of(slab_rows) // _TASK_BYTES, _GATHERS_PER_THREAD * threads)
    starts = [group.start for group in group_fields(contents, count, mixes=False)]
    # Narrow columns are shuffled in pairs.
    return sorted({start + start % 2 * is_narrow(contents.fields[start]) for start in starts})


def _row_bytes(contents: Contents) -> float:
    return int(contents.piece_bytes.sum()) / max(1, contents.rows)


def _largest_share(contents: Contents, groups: Sequence[slice]) -> float:
    """The part of all bytes that the largest group decodes."""
    columns = ({field.leaf.column for field in contents.fields[group]} for group in groups)
    largest = max(sum(contents.column_bytes[name] for name in names) for names in columns)
    return largest / max(1, sum(contents.column_bytes.values()))


def _held_by_mixing(contents: Contents, pass_: PassPlan, delivery: Budget) -> int:
    """Beside a cache: two mixed windows, and the slabs."""
    windows = contents.weights.bytes_of(pass_.window, 2) + pass_.window * SLOT_BYTES
    return windows + slab_bytes(contents.gathered_weights, delivery.slab_rows)


def _scratch_beside_mixing(
    contents: Contents, pass_: PassPlan, budget: Budget, share: float, threads: int
) -> int:
    """What a thread has left while it holds a lane both decoded and mixed: 0 if too little."""
    rows = min(pass_.window, max(TASK_ROWS, pass_.window // pass_.lanes))
    room = (budget.decoder_bytes - pass_.window * SLOT_BYTES) // threads
    left = room - int(rows * _row_bytes(contents) * share)
    return left if left >= rows * SLOT_BYTES else 0


def _reused_bytes(budget: Budget, limit: int) -> int:
    """Not where memory is short, as blocks are rounded up and lie idle."""
    return 0 if budget.trim or budget.tight or not budget.overlap else limit * 7 // 8
