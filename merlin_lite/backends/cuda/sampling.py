"""Keyed random choices on a GPU: stretches of lists, and ids. See `backends/sampling.py`."""

from collections.abc import Sequence

import numpy as np

from merlin_lite.backends.cuda.gpu import Gpu
from merlin_lite.backends.cuda.launch import Launch
from merlin_lite.backends.layout import Array, Batched, Column, Crop
from merlin_lite.backends.sampling import TRIES, IdWeights

_NONE_STUCK = 2**63 - 1


def crop(gpu: Gpu, offsets: Array, part: Crop, numbers: Array | None, key: int) -> Batched:
    rows = len(offsets) - 1
    out, launch = gpu.empty(2 * rows + 1), Launch(gpu, "crop_lists")
    launch.add(rows, out.array, offsets, rows, *part, 0 if numbers is None else numbers, key)
    launch.run()
    return Batched(*out, [0, 2 * rows + 1])


def draw(
    gpu: Gpu, weights: IdWeights, count: int, avoid: Sequence[Column], numbers: Array, key: int
) -> tuple[Batched, int | None]:
    rows, stuck = len(numbers), gpu.empty(1)
    gpu.fill(stuck, np.array([_NONE_STUCK]))
    out, launch = gpu.empty((rows, count)), Launch(gpu, "draw_ids")
    launch.add(
        rows * count,
        *(out.array, stuck.array, rows, count, numbers, key, TRIES, *_sets(gpu, avoid, rows)),
        *(0 if field is None else field for field in weights),
        weights.guide_shift,
    )
    launch.run()
    number = int(gpu.download(stuck)[0]) if avoid else _NONE_STUCK
    return Batched(*out, [0, rows]), None if number == _NONE_STUCK else number


def contains(gpu: Gpu, lists: Sequence[Column], ids: Array, cuts: list[int]) -> Batched:
    rows, (batches, count) = cuts[-1], ids.shape
    out, launch = gpu.empty((rows, count), np.bool_), Launch(gpu, "find_in_sets")
    launch.add(rows * count, out.array, ids, count, cuts, batches, *_sets(gpu, lists, rows))
    launch.run()
    return Batched(*out, cuts)


def _sets(gpu: Gpu, lists: Sequence[Column], rows: int) -> tuple[Array, Array]:
    """A hash set of each row's ids: the slots of all, and where each row's start."""
    values = [column.values for column in lists]
    slots, starts = gpu.empty(2 * sum(own.size for own in values) + rows), gpu.empty(rows + 1)
    launch = Launch(gpu, "fill_sets")
    launch.add(
        rows,
        *(slots.array, starts.array, rows, len(lists), values),
        [column.offsets[0] for column in lists],
        [own.dtype.itemsize for own in values],
        [int(own.dtype.kind == "i") for own in values],
    )
    launch.run()
    return slots.array, starts.array
