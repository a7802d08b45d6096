"""The permutation within windows. `kernels.cu` computes the same one; neither may change.

It is a Feistel network over the smallest power of two that holds the window, applied again to
any result that falls outside the window.
"""

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.jit import helper, inline, lean_kernel
from merlin_lite.plan.gather import (
    FIRST,
    FIRST_SLOT,
    INTO,
    ORIGIN,
    SLOTS,
    STEP,
    WANTED,
    WINDOW,
    Lanes,
)
from merlin_lite.plan.keys import GOLDEN
from merlin_lite.plan.spans import Integers

_ROUND_PAIRS = 4
# Narrower halves make a visibly biased network.
_LEAST_BITS = 8
# Rows permuted at a time: few enough to stay in the first-level cache.
_TILE = 1024


@inline
def mix64(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline
def _scramble(half: np.uint32, key: np.uint32) -> np.uint32:
    # Numba widens all arithmetic to 64 bits; each cast brings it back.
    state = np.uint32(np.uint32(half ^ key) * np.uint32(0x85EBCA6B))
    state = np.uint32(np.uint32(state ^ (state >> np.uint32(15))) * np.uint32(0xC2B2AE35))
    return np.uint32(state ^ (state >> np.uint32(16)))


@helper
def _encipher(
    values: Integers, count: int, bits: int, key: np.uint64, halves: npt.NDArray[np.uint32]
) -> None:
    """Run `values[:count]` through the network, one round at a time so that it vectorises."""
    low_bits = bits // 2
    low_mask, high_mask = np.uint32((1 << low_bits) - 1), np.uint32((1 << (bits - low_bits)) - 1)
    high, low = halves[0], halves[1]
    for i in range(count):
        high[i], low[i] = values[i] >> low_bits, values[i] & low_mask
    for pair in range(_ROUND_PAIRS):
        keys = mix64(key + np.uint64(pair + 1) * GOLDEN)
        high_key, low_key = np.uint32(keys >> np.uint64(32)), np.uint32(keys)
        for i in range(count):
            upper = np.uint32(np.uint32(high[i] + _scramble(low[i], high_key)) & high_mask)
            high[i], low[i] = upper, np.uint32(low[i] + _scramble(upper, low_key)) & low_mask
    for i in range(count):
        values[i] = np.int64(high[i]) << low_bits | np.int64(low[i])


def permute(
    out: Integers, first: int, total: int, window: int, origin: int, key: np.uint64
) -> None:
    """Write the slots of positions `first:first + len(out)`, of `total` in windows of `window`."""
    permute_lanes(out, Lanes(0, total, first, len(out), 0, 1, window, origin).table(), key)


def permute_lanes(out: Integers, lanes: Integers, key: np.uint64) -> None:
    """Write the slots that a table of `Lanes` wants."""
    values, owners = np.empty((2, _TILE), np.int64)
    _permute(out, lanes, key, values, owners, np.empty((2, _TILE), np.uint32))


@lean_kernel
def _permute(
    out: Integers,
    lanes: Integers,
    key: np.uint64,
    values: Integers,
    owners: Integers,
    halves: npt.NDArray[np.uint32],
) -> None:
    for number in range(len(lanes)):
        lane = lanes[number]
        first_slot, window, step = lane[FIRST_SLOT], lane[WINDOW], lane[STEP]
        position, stop, into = lane[FIRST], lane[FIRST] + lane[WANTED], lane[INTO]
        if window == 1:
            for i in range(stop - position):
                out[np.uint64(into + i * step)] = first_slot + position + i
            continue
        while position < stop:
            start = position - position % window
            size = min(window, lane[SLOTS] - start)
            window_key = mix64(key + np.uint64(lane[ORIGIN] + start) * GOLDEN)
            bits = _LEAST_BITS
            while 1 << bits < size:
                bits += 1

            tile = min(_TILE, min(stop, start + size) - position)
            for i in range(tile):
                values[i], owners[i] = position - start + i, into + i * step
            outside = tile
            while outside:
                _encipher(values, outside, bits, window_key, halves)
                count, outside = outside, 0
                for i in range(count):
                    value, owner = values[i], owners[i]
                    out[np.uint64(owner)] = first_slot + start + value
                    values[np.uint64(outside)], owners[np.uint64(outside)] = value, owner
                    outside += value >= size
            position, into = position + tile, into + tile * step


def slots_to_addresses(slots: Integers, starts: Integers, edges: Integers) -> None:
    """Replace each slot by the value that stands there in the spans `starts`, `edges`."""
    # A table of the span at every so many slots leaves a short search that rarely branches.
    total = int(edges[-1])
    shift = (total // (32 * len(starts) + 1024)).bit_length()
    first_span = edges.searchsorted(np.arange(0, total, 1 << shift), side="right") - 1
    _slots_to_addresses(slots, starts, edges, first_span.astype(np.int32), shift)


@lean_kernel
def _slots_to_addresses(
    slots: Integers,
    starts: Integers,
    edges: Integers,
    first_span: npt.NDArray[np.int32],
    shift: int,
) -> None:
    for i in range(len(slots)):
        slot = slots[i]
        found = np.uint32(first_span[np.uint64(slot >> shift)])
        while edges[np.uint32(found + 1)] <= slot:
            found = np.uint32(found + 1)
        slots[i] = starts[found] + slot - edges[found]
