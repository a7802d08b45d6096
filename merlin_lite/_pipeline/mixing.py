"""The first level of a large shuffle on the host: permuting each lane while it is in cache.

A slab that took its rows straight from a large window would miss the cache for every value of a
narrow column. Once the lanes are permuted, it only has to interleave them, from front to back.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from merlin_lite._columns.fields import Field
from merlin_lite._parallel.task_pool import Task
from merlin_lite._pipeline.resources import PassResources, Supply
from merlin_lite._pipeline.stats import Metered
from merlin_lite.backends.host.narrow_columns import WIDTHS
from merlin_lite.backends.layout import Column, Picks, Take
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.loads import Shuffled
from merlin_lite.plan.spans import Spans

# Short lanes are mixed several to a task.
TASK_ROWS = 1 << 18


def is_narrow(field: Field) -> bool:
    return not field.layout.depth and field.layout.item_bytes in WIDTHS


def mix(resources: PassResources, load: Shuffled, supply: Supply, room: Task[None]) -> list[Supply]:
    """The groups of narrow fields with their windows permuted, and the others as they are."""
    fields, edges = resources.contents.fields, load.lane_edges
    narrow = [group for group in supply.groups if all(map(is_narrow, fields[group]))]
    if not narrow:
        return [supply]
    bundles = [*range(0, len(edges) - 1, max(1, TASK_ROWS // int(edges[1]))), len(edges) - 1]
    parts = []
    for first, stop in pairwise(bundles):
        if edges[stop] > edges[first]:
            used, addresses = renumbered(supply.addresses.cut(edges[first], edges[stop]))
            pick = partial(resources.backend.pick, addresses, load.mixing(first, stop))
            parts.append((used, addresses.total, resources.submit("mix", pick, [room])))

    rest = Supply(supply.addresses, [], [])
    sizes = [rows for _, rows, _ in parts]
    mixed = Supply(Spans(np.arange(len(parts)) << ROW_BITS, sizes), narrow, [], is_mixed=True)
    for group, chunks in zip(supply.groups, supply.chunks, strict=True):
        if group not in narrow:
            rest.groups.append(group)
            rest.chunks.append(chunks)
            continue
        mixed.chunks.append([])
        for used, rows, picks in parts:
            own = [chunks[chunk] for chunk in used]
            work = partial(_permuted, resources, fields[group], own, picks, rows)
            mixed.chunks[-1].append(resources.submit("mix", work, [picks, *own]))
    return [mixed, rest] if rest.groups else [mixed]


def renumbered(addresses: Spans) -> tuple[list[int], Spans]:
    """The chunks that are used, and the addresses among those alone."""
    chunks, rows = np.divmod(addresses.starts, 1 << ROW_BITS)
    used, numbers = np.unique(chunks, return_inverse=True)
    return used.tolist(), Spans((numbers << ROW_BITS) + rows, addresses.lengths)


def _permuted(
    resources: PassResources,
    fields: Sequence[Field],
    chunks: list[Task[list[Column]]],
    picks: Task[list[Picks]],
    rows: int,
) -> list[Column]:
    by_field = zip(fields, *(chunk.result for chunk in chunks), strict=True)
    takes = [Take(own, field.layout, picks.result[0], [0, rows]) for field, *own in by_field]
    columns = [gathered.column for gathered in resources.backend.take(takes)]
    return Metered(columns, sum(column.nbytes for column in columns), resources.meter)
