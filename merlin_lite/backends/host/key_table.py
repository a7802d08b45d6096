"""An open-addressed table of keys, laid out as in `hashing.py`, for counting and looking up.

A slot holds a key's 32-bit *tag* above 1 + its position, or 0. The tag also says where to start
looking, and spares comparing nearly all other keys. Large tables are bound by cache misses, so each
loop fetches for the keys ahead: first the slot, then the offset that it leads to, then the bytes.
"""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.hashing import Bytes, key_span, word_at
from merlin_lite.backends.host.intrinsics import copy_bytes, prefetch
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.plan.spans import Integers

Tags: TypeAlias = npt.NDArray[np.uint32]
Slots: TypeAlias = npt.NDArray[np.uint64]

_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)
_MIX, _SPREAD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_AHEAD = 12
# Fewer slots than this stay in cache.
_LARGE = 1 << 15


@lean_kernel
def tag_keys(tags: Tags, data: Bytes, offsets: Integers) -> None:
    for i in range(len(tags)):
        start, length = key_span(offsets, i)
        state = np.uint64(length) * _SPREAD
        for at in range(0, length, 8):
            state = (state ^ word_at(data, start + at, length - at)) * _MIX
            state ^= state >> _HALF
        tags[i] = state * _SPREAD >> _HALF


@lean_kernel
def leading_words(words: Slots, data: Bytes, offsets: Integers) -> None:
    """Each key's first eight bytes."""
    for i in range(len(words)):
        start, length = key_span(offsets, i)
        words[i] = word_at(data, start, length)


@inline
def _home(slots: Slots, tag: np.uint32) -> int:
    return int(np.int64(np.uint64(tag) * np.uint64(len(slots)) >> _HALF))


@inline
def _next(slots: Slots, slot: int) -> int:
    return slot + 1 if slot + 1 < len(slots) else 0


@inline
def _position(entry: np.uint64) -> int:
    return int(np.int64(entry & _LOW) - 1)


@inline
def _entry(tag: np.uint32, position: int) -> np.uint64:
    return np.uint64(tag) << _HALF | np.uint64(position + 1)


@inline
def _fetch_ahead(slots: Slots, known: Bytes, known_offsets: Integers, tags: Tags, i: int) -> int:
    """Returns the likely position of a key that comes soon."""
    if len(slots) < _LARGE or i + 3 * _AHEAD >= len(tags):
        return 0
    prefetch(np.int64(slots.ctypes.data) + 8 * _home(slots, tags[i + 3 * _AHEAD]))
    later = max(0, _position(slots[_home(slots, tags[i + 2 * _AHEAD])]))
    prefetch(np.int64(known_offsets.ctypes.data) + 8 * later)
    soon = max(0, _position(slots[_home(slots, tags[i + _AHEAD])]))
    start = known_offsets[soon] if len(known_offsets) else 8 * soon
    prefetch(np.int64(known.ctypes.data) + start)
    return soon


@inline
def _slot_of(
    slots: Slots,
    known: Bytes,
    known_offsets: Integers,
    tag: np.uint32,
    data: Bytes,
    start: int,
    length: int,
) -> int:
    """The slot that holds a key, or else the empty one where it belongs."""
    slot = _home(slots, tag)
    while slots[slot] != 0:
        entry = slots[slot]
        if entry >> _HALF == tag:
            other, other_length = key_span(known_offsets, _position(entry))
            at, same = 0, other_length == length
            while same and at < length:
                rest = length - at
                same = word_at(known, other + at, rest) == word_at(data, start + at, rest)
                at += 8
            if same:
                break
        slot = _next(slots, slot)
    return slot


@lean_kernel
def place(slots: Slots, tags: Tags) -> None:
    """Enter keys into empty slots. There must be more slots than keys."""
    for i in range(len(tags)):
        if i + _AHEAD < len(tags):
            prefetch(np.int64(slots.ctypes.data) + 8 * _home(slots, tags[i + _AHEAD]))
        slot = _home(slots, tags[i])
        while slots[slot]:
            slot = _next(slots, slot)
        slots[slot] = _entry(tags[i], i)


@lean_kernel
def find(
    ids: Integers,
    slots: Slots,
    known: Bytes,
    known_offsets: Integers,
    tags: Tags,
    data: Bytes,
    offsets: Integers,
    first: int,
    missing: int,
) -> None:
    """`first` + each key's position among the known ones, or `missing`."""
    for i in range(len(ids)):
        _fetch_ahead(slots, known, known_offsets, tags, i)
        start, length = key_span(offsets, i)
        entry = slots[_slot_of(slots, known, known_offsets, tags[i], data, start, length)]
        ids[i] = first + _position(entry) if entry else missing


@lean_kernel
def count(
    counts: Integers,
    slots: Slots,
    known: Bytes,
    known_offsets: Integers,
    size: int,
    tags: Tags,
    data: Bytes,
    offsets: Integers,
    weights: Integers,
    begin: int,
) -> tuple[int, int]:
    """Add up the keys from `begin` on, each once if there are no weights, and append new ones.

    Stops where `counts` or `known` is full. Returns how far it got, and the keys now known.
    """
    for i in range(begin, len(tags)):
        soon = _fetch_ahead(slots, known, known_offsets, tags, i)
        prefetch(np.int64(counts.ctypes.data) + 8 * soon)
        weight = weights[i] if len(weights) else 1
        if not weight:
            continue
        start, length = key_span(offsets, i)
        slot = _slot_of(slots, known, known_offsets, tags[i], data, start, length)
        if slots[slot]:
            counts[_position(slots[slot])] += weight
            continue
        end = known_offsets[size] if len(known_offsets) else 8 * size
        if size == len(counts) or end + length > len(known):
            return i, size
        target, source = np.int64(known.ctypes.data) + end, np.int64(data.ctypes.data) + start
        copy_bytes(target, source, length)
        if len(known_offsets):
            known_offsets[size + 1] = end + length
        slots[slot], counts[size] = _entry(tags[i], size), weight
        size += 1
    return len(tags), size
