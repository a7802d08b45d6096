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

# Enough work to be worth a task, and little enough to be in cache when it is gathered.
_TASK_BYTES = 8 * MIB
_LEAST_GROUP_LIMIT = 32


@dataclass(frozen=True)
class Setup:
    is_cached: bool
    mixes: bool  # whether lanes are permuted before slabs are gathered from them
    use_cudf: bool
    decode_groups: list[slice]  # the fields of each decoding task
    threads: int
    decoding: Budget
    delivery: Budget
    scratch_bytes: int  # for each thread


def is_cached(settings: Settings, pass_: PassPlan) -> bool:
    """The rest of an epoch that was saved without a cache is read without one."""
    shuffle = pass_.order.shuffle
    return settings.cache and not (shuffle and (shuffle.moves or pass_.order.sweeps[0].select))


def choose_setup(
    contents: Contents, settings: Settings, pass_: PassPlan, device: torch.device, threads: int
) -> Setup:
    cached = is_cached(settings, pass_)
    budget = pass_budget(contents, settings, pass_, cached)
    delivery = budget = replace(budget, slab_rows=max(budget.slab_rows, settings.batch_size))

    use_cudf = uses_cudf(settings.decoder, device, has_work=contents.source.decodes_on_gpu)

    row_bytes = int(contents.piece_bytes.sum()) / max(1, contents.rows)
    size = budget.chunk_bytes
    if not contents.long_rows(settings.memory_limit):
        size = min(size, int(row_bytes * budget.load_rows))
    if cached:
        delivery = cached_budget(budget, contents, settings, pass_, device.type == "cpu")
    mixes = device.type == "cpu" and pass_.window > 1.5 * delivery.slab_rows and not budget.tight
    groups = [slice(0, len(contents.fields))]
    if not (use_cudf or contents.source.row_major):
        lane_bytes = int(row_bytes * budget.load_rows) // (1 if cached else pass_.lanes)
        groups = group_fields(
            contents, size if budget.tight else min(size, lane_bytes), threads, mixes
        )
    share = _largest_share(contents, groups)
    threads = min(threads, budget.decoders(int(size * share)))

    # A thread that is gathering has no use for its share of the decoders' memory.
    scratch = budget.decoder_bytes // threads
    if cached:
        scratch = min(scratch, settings.memory_limit // 8 // threads)
        held = contents.weights.bytes_of(pass_.window, 2) + pass_.window * SLOT_BYTES
        slabs = slab_bytes(contents.gathered_weights, delivery.slab_rows)
        mixes = mixes and held + slabs + threads * scratch <= settings.memory_limit
        delivery = replace(delivery, overlap=True)
    else:
        left = (budget.decoder_bytes - pass_.window * SLOT_BYTES) // threads
        task_rows = min(pass_.window, max(TASK_ROWS, pass_.window // pass_.lanes))
        if mixes := mixes and task_rows * (row_bytes * share + SLOT_BYTES) <= left:
            scratch = left - int(task_rows * row_bytes * share)
    return Setup(cached, mixes, use_cudf, groups, threads, budget, delivery, scratch)


def group_fields(contents: Contents, size: int, threads: int, mixes: bool) -> list[slice]:
    """Runs of fields that make one task each, where a chunk of all takes `size` bytes."""
    # The leaves of a struct stay together, as each task would decode all of it.
    runs = [(name, list(run)) for name, run in groupby(contents.fields, lambda f: f.leaf.column)]
    count = max(1, min(size // _TASK_BYTES, max(_LEAST_GROUP_LIMIT, 2 * threads)))
    # A task holds a page and a dictionary of each of its columns, however few its rows.
    count = max(count, -(-len(runs) // MANY_COLUMNS))
    sizes = np.array([contents.column_bytes[name] for name, _ in runs], dtype=np.float64) + 1
    group = ((sizes.cumsum() - sizes / 2) * count / sizes.sum()).astype(int)
    if mixes:
        group = 2 * group + [all(map(is_narrow, fields)) for _, fields in runs]
    first_fields = running_total([len(fields) for _, fields in runs])
    edges = first_fields[[0, *(np.flatnonzero(np.diff(group)) + 1), len(runs)]].tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _largest_share(contents: Contents, groups: Sequence[slice]) -> float:
    """The part of all bytes that the largest group decodes."""
    columns = ({field.leaf.column for field in contents.fields[group]} for group in groups)
    largest = max(sum(contents.column_bytes[name] for name in names) for names in columns)
    return largest / max(1, sum(contents.column_bytes.values()))
