"""Randomness from counters. Saved checkpoints point into these orders, so they never change."""

import hashlib

import numpy as np
import numpy.typing as npt

from merlin_lite.plan.spans import Integers

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_key(purpose: str, *numbers: int) -> int:
    """A 64-bit key, unrelated to that of any other purpose or numbers."""
    text = " ".join([purpose, *map(str, numbers)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def random_words(key: int, counters: Integers) -> npt.NDArray[np.uint64]:
    """The SplitMix64 sequence of `key` at these places. It has no ties."""
    state = (counters + 1).astype(np.uint64) * GOLDEN + np.uint64(key)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> np.uint64(31)))


def random_below(bound: int, key: int, counters: Integers) -> Integers:
    return np.asarray((random_words(key, counters) >> np.uint64(1)).view(np.int64) % bound)


def spread_below(bounds: Integers, key: int) -> Integers:
    """A keyed part of each bound. Any few in succession are spread evenly from none to all."""
    parts = (np.arange(len(bounds), dtype=np.uint64) * GOLDEN + np.uint64(key)) >> np.uint64(40)
    return np.asarray(parts.view(np.int64) * bounds >> 24)
