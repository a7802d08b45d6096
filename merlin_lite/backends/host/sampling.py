"""Keyed random choices on the host: stretches of lists, and ids. See `backends/sampling.py`."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import torch

from merlin_lite.backends.host.intrinsics import high_product, load_int64
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.backends.host.memory import addresses, empty
from merlin_lite.backends.host.permute import mix64
from merlin_lite.backends.layout import Array, Batched, Column, Crop
from merlin_lite.backends.sampling import TRIES, IdWeights
from merlin_lite.plan.keys import GOLDEN
from merlin_lite.plan.spans import Integers

# A set so empty that a probe nearly always ends at once, as the processor predicts.
_SLOTS_PER_ID, _LEAST_SLOTS = 16, 128
_NO_NUMBERS = np.empty(0, np.int64)


def crop(offsets: Integers, part: Crop, numbers: Integers | None, key: int) -> Batched:
    out = empty(2 * len(offsets) - 1)
    _crop(out, offsets, *part, _NO_NUMBERS if numbers is None else numbers, np.uint64(key))
    return _batched(out, [0, len(out)])


def draw(
    weights: IdWeights, count: int, avoid: Sequence[Column], numbers: Integers, key: int
) -> tuple[Batched, int | None]:
    out, sets = empty(len(numbers) * count).reshape(-1, count), _Sets(avoid)
    first, stop, edges, guide = weights
    if edges is None:
        edges, guide = _NO_NUMBERS, np.empty(0, np.int32)
    table = first, stop, edges, guide, weights.guide_shift
    stuck = _draw(out, *table, sets.values, sets.offsets, sets.slots, numbers, np.uint64(key))
    return _batched(out, [0, len(out)]), None if stuck < 0 else int(numbers[stuck])


def contains(lists: Sequence[Column], ids: Integers, cuts: list[int]) -> Batched:
    out, sets = empty(cuts[-1] * ids.shape[1], np.bool_).reshape(cuts[-1], -1), _Sets(lists)
    _contains(out, ids, np.array(cuts), sets.values, sets.offsets, sets.slots)
    return _batched(out, cuts)


def _batched(array: Array, cuts: list[int]) -> Batched:
    return Batched(torch.from_numpy(array), array, cuts)


class _Sets:
    """The addresses of list columns, and room to make a hash set of any one row's ids."""

    def __init__(self, lists: Sequence[Column]) -> None:
        self._alive = [column.values.astype(np.int64, copy=False) for column in lists]
        self.values = addresses(self._alive)
        self.offsets = addresses(column.offsets[0] for column in lists)
        longest = sum(int(np.diff(column.offsets[0]).max()) for column in lists)
        self.slots = empty(max(2 * _SLOTS_PER_ID * longest, _LEAST_SLOTS))


@inline
def _word(state: np.uint64, index: int) -> np.uint64:
    return mix64(state + np.uint64(index + 1) * GOLDEN)


@lean_kernel
def _crop(
    out: Integers,
    offsets: Integers,
    limit: int,
    drop_first: int,
    drop_last: int,
    numbers: Integers,
    key: np.uint64,
) -> None:
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        spare = max(0, stop - start - limit)
        start += high_product(spare + 1, _word(key, numbers[row])) if len(numbers) else spare
        stop = min(stop, start + limit)
        out[2 * row] = start = min(start + drop_first, stop)
        out[2 * row + 1] = max(start, stop - drop_last)
    out[-1] = offsets[-1]


@inline
def _home(slots: Integers, id_: int) -> np.uint64:
    return (np.uint64(id_) * GOLDEN >> np.uint64(32)) & np.uint64(len(slots) - 1)


@inline
def _slot(slots: Integers, id_: int) -> np.uint64:
    """Where an id is in a set whose size is a power of two, or else an empty place, holding 0."""
    slot = _home(slots, id_)
    while slots[slot] and slots[slot] != id_:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@lean_kernel
def _fill_set(room: Integers, values: Integers, offsets: Integers, row: int) -> int:
    """Make a set of a row's positive ids at the start of `room`, and return its size."""
    items, size = 0, _LEAST_SLOTS
    for own in offsets:
        items += load_int64(own + 8 * row + 8) - load_int64(own + 8 * row)
    while size < _SLOTS_PER_ID * items:
        size *= 2
    slots = room[:size]
    for slot in range(size):
        slots[slot] = 0
    for column in range(len(offsets)):
        own = offsets[column] + 8 * row
        for item in range(load_int64(own), load_int64(own + 8)):
            id_ = load_int64(values[column] + 8 * item)
            if id_ > 0:
                slots[_slot(slots, id_)] = id_
    return size


@lean_kernel
def _contains(
    out: npt.NDArray[np.bool_],
    ids: Integers,
    cuts: Integers,
    values: Integers,
    offsets: Integers,
    room: Integers,
) -> None:
    for batch in range(len(cuts) - 1):
        for row in range(cuts[batch], cuts[batch + 1]):
            slots = room[: _fill_set(room, values, offsets, row)]
            for j in range(ids.shape[1]):
                out[row, j] = slots[_slot(slots, ids[batch, j])] != 0


@lean_kernel
def _weight_before(id_: int, first: int, edges: Integers, slots: Integers) -> int:
    """That of the ids below this one, leaving out those in the set."""
    weight = edges[id_] if len(edges) else id_ - first
    for other in slots:
        if first <= other < id_:
            weight -= edges[other + 1] - edges[other] if len(edges) else 1
    return int(weight)


@inline
def _id_at(point: int, edges: Integers, guide: npt.NDArray[np.int32], shift: int) -> int:
    place = np.uint64(point >> shift)
    low, high = np.int64(guide[place]), np.int64(guide[place + np.uint64(1)])
    # One step with no branch to mispredict, which nearly always ends the search.
    is_later = edges[np.uint64(low + 1)] <= point
    low, high = low + is_later, low + is_later * (high - low)
    while low < high:
        middle = (low + high + 1) >> 1
        low, high = (middle, high) if edges[np.uint64(middle)] <= point else (low, middle - 1)
    return int(low)


@lean_kernel
def _draw(
    out: Integers,
    first: int,
    stop: int,
    edges: Integers,
    guide: npt.NDArray[np.int32],
    shift: int,
    values: Integers,
    offsets: Integers,
    room: Integers,
    numbers: Integers,
    key: np.uint64,
) -> int:
    """Returns the first row that leaves nothing to draw, or -1."""
    total = edges[stop] if len(edges) else stop - first
    for row in range(len(out)):
        state, ids = _word(key, numbers[row]), out[row]
        slots = room[: _fill_set(room, values, offsets, row)]
        # All first tries in loops of their own, which vectorise, or overlap their cache misses.
        for j in range(len(ids)):
            ids[j] = high_product(total, _word(state, j)) + (0 if len(edges) else first)
        for j in range(len(ids) if len(edges) else 0):
            ids[j] = _id_at(ids[j], edges, guide, shift)
        for j in range(len(ids)):
            if not slots[_home(slots, ids[j])]:
                continue
            tries = 1
            while slots[_slot(slots, ids[j])]:
                word = _word(state, tries << 32 | j)
                if tries < TRIES:
                    point = high_product(total, word)
                    ids[j] = _id_at(point, edges, guide, shift) if len(edges) else first + point
                    tries += 1
                    continue
                free = _weight_before(stop, first, edges, slots)
                if not free:
                    return row
                point, low, high = high_product(free, word), first, stop - 1
                while low < high:
                    middle = (low + high + 1) >> 1
                    is_early = _weight_before(middle, first, edges, slots) <= point
                    low, high = (middle, high) if is_early else (low, middle - 1)
                ids[j] = low
    return -1
