"""An open-addressed table of keys, laid out as in `hashing.py`, for counting and looking up.

A slot holds a key's 32-bit *tag* above 1 + its position, or 0. The tag also says where to start
looking, and spares comparing nearly all other keys. Large tables are bound by cache misses, so a
first loop guesses each key's position by its tag alone, and the second can fetch what lies ahead.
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
_AHEAD = 16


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
def _fetch_slot(slots: Slots, tags: Tags, i: int) -> None:
    tag = tags[min(i + _AHEAD, len(tags) - 1)]
    prefetch(np.int64(slots.ctypes.data) + 8 * _home(slots, tag))


@inline
def _fetch_key(known: Bytes, known_offsets: Integers, guesses: Integers, i: int) -> int:
    """Returns the guess for a key that comes soon."""
    soon, later = guesses[min(i + _AHEAD, len(guesses) - 1)], min(i + 2 * _AHEAD, len(guesses) - 1)
    prefetch(np.int64(known_offsets.ctypes.data) + 8 * guesses[later])
    start = known_offsets[max(soon, 0)] if len(known_offsets) else 8 * soon
    prefetch(np.int64(known.ctypes.data) + start)
    return int(soon)


@inline
def _is_at(
    known: Bytes, known_offsets: Integers, position: int, data: Bytes, start: int, length: int
) -> bool:
    other, other_length = key_span(known_offsets, position)
    at, same = 0, other_length == length
    while same and at < length:
        same = word_at(known, other + at, length - at) == word_at(data, start + at, length - at)
        at += 8
    return same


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
        position, is_alike = _position(slots[slot]), slots[slot] >> _HALF == tag
        if is_alike and _is_at(known, known_offsets, position, data, start, length):
            break
        slot = _next(slots, slot)
    return slot


@lean_kernel
def place(slots: Slots, tags: Tags) -> None:
    """Enter keys into empty slots. There must be more slots than keys."""
    for i in range(len(tags)):
        _fetch_slot(slots, tags, i)
        slot = _home(slots, tags[i])
        while slots[slot]:
            slot = _next(slots, slot)
        slots[slot] = _entry(tags[i], i)


@lean_kernel
def guess(positions: Integers, slots: Slots, tags: Tags) -> None:
    """The position of the first known key with each tag, or -1."""
    for i in range(len(tags)):
        _fetch_slot(slots, tags, i)
        slot = _home(slots, tags[i])
        while slots[slot] != 0 and slots[slot] >> _HALF != tags[i]:
            slot = _next(slots, slot)
        positions[i] = _position(slots[slot])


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
    """Replace each guess by `first` + the key's position among the known ones, or by `missing`."""
    for i in range(len(ids)):
        _fetch_key(known, known_offsets, ids, i)
        position, (start, length) = ids[i], key_span(offsets, i)
        if position >= 0 and not _is_at(known, known_offsets, position, data, start, length):
            slot = _slot_of(slots, known, known_offsets, tags[i], data, start, length)
            position = _position(slots[slot])
        ids[i] = first + position if position >= 0 else missing


@lean_kernel
def count(
    counts: Integers,
    slots: Slots,
    known: Bytes,
    known_offsets: Integers,
    size: int,
    guesses: Integers,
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
        _fetch_slot(slots, tags, i)
        prefetch(np.int64(counts.ctypes.data) + 8 * _fetch_key(known, known_offsets, guesses, i))
        weight = weights[i] if len(weights) else 1
        if not weight:
            continue
        start, length = key_span(offsets, i)
        if guesses[i] >= 0 and _is_at(known, known_offsets, guesses[i], data, start, length):
            counts[guesses[i]] += weight
            continue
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
