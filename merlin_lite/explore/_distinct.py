"""Counting distinct values by adaptive sampling (Flajolet, 1990).

A sample keeps the distinct hashes that begin with `level` zero bits, at the lowest level at which
they fit. It follows from the set of values alone, however they were split up or ordered.
"""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._columns.keys import Keys
from merlin_lite.backends.host.hashing import Bytes
from merlin_lite.backends.host.jit import inline, kernel
from merlin_lite.plan.spans import Integers

Words: TypeAlias = npt.NDArray[np.uint64]

EXACT_UP_TO = 1 << 14
_SLOTS = 4 * EXACT_UP_TO


class Distinct:
    def __init__(self) -> None:
        self._hashes: Words = np.empty(0, np.uint64)
        self._level = 0

    @property
    def count(self) -> int:
        return len(self._hashes) << self._level

    @property
    def is_exact(self) -> bool:
        return not self._level

    def add_numbers(self, numbers: npt.NDArray[Any]) -> None:
        if numbers.dtype.kind == "f":
            words = np.add(numbers, 0.0, dtype=np.float64).view(np.uint64)  # -0.0 becomes 0.0
        else:
            words = numbers.astype(np.uint64)
        self._include(_mixed(words))

    def add_strings(self, strings: pa.Array) -> None:
        self._include(_mixed(_digests(*Keys.of(strings)[1:])))

    def merge(self, other: "Distinct") -> None:
        self._level = max(self._level, other._level)
        self._include(other._hashes.copy())  # from a worker, it may be read-only

    def _include(self, hashes: Words) -> None:
        self._hashes, self._level = _sample(self._hashes, hashes, self._level)


@inline
def _mix(word: np.uint64) -> np.uint64:
    """SplitMix64, which is a bijection."""
    word += np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@kernel
def _mixed(words: Words) -> Words:
    for i in range(len(words)):
        words[i] = _mix(words[i])
    return words


@kernel
def _digests(data: Bytes, offsets: Integers) -> Words:
    """64 bits for each string. `Hash` has 32, which a billion strings would crowd."""
    digests = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(digests)):
        start, stop = offsets[i], offsets[i + 1]
        digest = np.uint64(stop - start)
        for block in range(start, stop, 8):
            word = np.uint64(0)
            for byte in range(block, min(block + 8, stop)):
                word = word << np.uint64(8) | np.uint64(data[byte])
            digest = _mix(digest) ^ word
        digests[i] = digest
    return digests


@inline
def _is_new(table: Words, key: np.uint64) -> bool:
    """Put a key that is not 0 into an open-addressed table."""
    slot = np.int64(key >> np.uint64(1)) & (_SLOTS - 1)
    while table[slot] != key:
        if not table[slot]:
            table[slot] = key
            return True
        slot = (slot + 1) & (_SLOTS - 1)
    return False


@kernel
def _sample(known: Words, hashes: Words, level: int) -> tuple[Words, int]:
    table, kept = np.zeros(_SLOTS, np.uint64), np.empty(EXACT_UP_TO + 1, np.uint64)
    count, limit = 0, ~np.uint64(0) >> np.uint64(level)
    for batch in (known, hashes):
        for value in batch:
            if value > limit or not _is_new(table, value | np.uint64(1)):
                continue
            kept[count] = value
            count += 1
            while count > EXACT_UP_TO:
                level, limit = level + 1, limit >> np.uint64(1)
                table[:] = 0
                count = 0
                for old in kept:
                    if old <= limit and _is_new(table, old | np.uint64(1)):
                        kept[count] = old
                        count += 1
    return kept[:count].copy(), level
