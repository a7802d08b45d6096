"""`Hash`'s kernels.

Key `i` is the bytes `data[offsets[i]:offsets[i + 1]]`. Integers have no offsets, and eight bytes.
"""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.intrinsics import load_int64
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.plan.spans import Integers

Bytes: TypeAlias = npt.NDArray[np.uint8]

# Bits for the types that hold an integer.
SIGNED, UNSIGNED = 1, 2
# No digit has any of these.
LETTER_BITS = 0x4040404040404040
_MINUS, _ZERO = b"-0"
_TEN, _HALF, _SIGN_BIT, _MOST = map(np.uint64, (10, 32, 2**63, 2**64 - 1))


@inline
def key_span(offsets: Integers, i: int) -> tuple[int, int]:
    """Where a key starts, and its length."""
    if len(offsets):
        return offsets[i], offsets[i + 1] - offsets[i]
    return 8 * i, 8


@inline
def word_at(data: Bytes, start: int, length: int) -> np.uint64:
    """The first eight of some bytes, or all of them, as a little-endian number."""
    if start + 8 <= len(data):
        word = np.uint64(load_int64(np.int64(data.ctypes.data) + start))
        return word if length >= 8 else word & np.uint64((1 << 8 * length) - 1)
    word = np.uint64(0)
    for byte in range(length):
        word |= np.uint64(data[np.uint64(start + byte)]) << np.uint64(8 * byte)
    return word


@inline
def _spelled(data: Bytes, start: int, length: int) -> tuple[np.uint64, int]:
    """The integer that prints as these bytes, and the types that hold it: none if there is none."""
    negative = length > 1 and data[start] == _MINUS
    first, stop = start + negative, start + length
    value = np.uint64(0)
    if not 0 < length <= 20 or (data[first] == _ZERO and length > 1):
        return value, 0
    for at in range(first, stop):
        digit = np.uint64(data[np.uint64(at)]) - np.uint64(_ZERO)
        if digit >= _TEN or (at - first == 19 and value > (_MOST - digit) // _TEN):
            return value, 0
        value = value * _TEN + digit
    if negative:
        return np.uint64(0) - value, SIGNED if value <= _SIGN_BIT else 0
    return value, SIGNED | UNSIGNED if value < _SIGN_BIT else UNSIGNED


@lean_kernel
def parse_integers(words: Integers, types: Bytes, data: Bytes, offsets: Integers) -> None:
    for i in range(len(words)):
        word, types[i] = _spelled(data, offsets[i], offsets[i + 1] - offsets[i])
        words[i] = np.int64(word)


@inline
def _rotate(word: np.uint32, bits: int) -> np.uint32:
    return np.uint32(word << np.uint32(bits) | word >> np.uint32(32 - bits))


@inline
def _stir(word: np.uint32) -> np.uint32:
    return np.uint32(_rotate(np.uint32(word * np.uint32(0xCC9E2D51)), 15) * np.uint32(0x1B873593))


@inline
def _absorb(state: np.uint32, block: np.uint32) -> np.uint32:
    state = _rotate(np.uint32(state ^ _stir(block)), 13)
    return np.uint32(state * np.uint32(5) + np.uint32(0xE6546B64))


@inline
def _finish(state: np.uint32, length: int) -> np.uint32:
    state = np.uint32(state ^ np.uint32(length))
    state = np.uint32((state ^ state >> np.uint32(16)) * np.uint32(0x85EBCA6B))
    state = np.uint32((state ^ state >> np.uint32(13)) * np.uint32(0xC2B2AE35))
    return np.uint32(state ^ state >> np.uint32(16))


@inline
def _murmur3(data: Bytes, start: int, length: int) -> np.uint32:
    """MurmurHash3 (x86, 32 bits, seed 0)."""
    state, stop = np.uint32(0), start + length
    while start + 8 <= stop:
        word, start = word_at(data, start, 8), start + 8
        state = _absorb(_absorb(state, np.uint32(word)), np.uint32(word >> _HALF))
    if start < stop:
        tail = word_at(data, start, stop - start)
        if length & 4:
            state, tail = _absorb(state, np.uint32(tail)), tail >> _HALF
        state = np.uint32(state ^ _stir(np.uint32(tail)))
    return _finish(state, length)


@inline
def hash_halves(low: np.uint32, high: np.uint32) -> np.uint32:
    """Of eight bytes."""
    return _finish(_absorb(_absorb(np.uint32(0), low), high), 8)


@inline
def hash_text(data: Bytes, start: int, length: int) -> np.uint32:
    """Text that spells an integer gets that integer's."""
    # This rules out most hexadecimal ids at once. Digit by digit, each would cost a wrong branch.
    if not word_at(data, start, length) & np.uint64(LETTER_BITS):
        word, types = _spelled(data, start, length)
        if types:
            return hash_halves(np.uint32(word), np.uint32(word >> _HALF))
    return _murmur3(data, start, length)


@inline
def bucket(hashed: np.uint32, count: int, inverse: int) -> int:
    """`hashed % count`, given `(2**32 - 1) // count`. The quotient is at most one too low."""
    rest = int(np.int64(hashed) - np.int64(np.uint64(hashed) * np.uint64(inverse) >> _HALF) * count)
    return rest - count if rest >= count else rest


@lean_kernel
def hash_keys(ids: Integers, data: Bytes, offsets: Integers, first: int, count: int) -> None:
    """Give each key one of `count` ids."""
    inverse = (2**32 - 1) // count
    for i in range(len(ids)):
        start, length = key_span(offsets, i)
        if len(offsets):
            hashed = hash_text(data, start, length)
        else:
            word = word_at(data, start, 8)
            hashed = hash_halves(np.uint32(word), np.uint32(word >> _HALF))
        ids[i] = first + bucket(hashed, count, inverse)
