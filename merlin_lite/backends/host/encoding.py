"""The encoders' kernels for numbers and nulls. An empty validity bitmap means no nulls."""

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite.backends.host.hashing import Bytes
from merlin_lite.backends.host.jit import inline, lean_kernel
from merlin_lite.plan.spans import Integers

Floats: TypeAlias = npt.NDArray[np.float64]

# Most numbers that need a logarithm are small counts.
_LOGS = np.array([math.log1p(n) for n in range(4096)])


def read_only(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """Numba would otherwise compile each kernel for every mix of writable arguments."""
    view = array.view()
    view.flags.writeable = False
    return view


def validity(array: pa.Array) -> tuple[Bytes, int]:
    """An array's bitmap, and its first bit there."""
    bitmap = array.buffers()[0] if array.null_count else b""
    return read_only(np.frombuffer(bitmap, np.uint8)), array.offset


def stored_numbers(array: pa.Array, dtype: Any) -> npt.NDArray[Any]:
    """An array's buffer, with whatever lies under its nulls."""
    start = array.offset * np.dtype(dtype).itemsize if len(array) else 0
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), start)


@inline
def _is_valid(bitmap: Bytes, bit: int) -> bool:
    return not len(bitmap) or bool(bitmap[np.uint64(bit) >> np.uint64(3)] >> (bit & 7) & 1)


@inline
def _mask(bitmap: Bytes, bit: int) -> int:
    """All ones for a value, and 0 for a null. Nulls come too randomly for a branch."""
    return -int(np.int64(_is_valid(bitmap, bit)))


@lean_kernel
def fill_nulls(words: Integers, bitmap: Bytes, first_bit: int, fill: int) -> None:
    for i in range(len(words) if len(bitmap) else 0):
        words[i] = (words[i] ^ fill) & _mask(bitmap, first_bit + i) ^ fill


@lean_kernel
def take_ids(
    out: Integers, ids: Integers, indices: npt.NDArray[Any], bitmap: Bytes, first_bit: int
) -> bool:
    """A null takes the last id. Returns whether all other indices lie before that."""
    last, fit = np.uint64(len(ids) - 1), True
    for i in range(len(out)):
        mask = np.uint64(_mask(bitmap, first_bit + i))
        index = np.uint64(np.int64(indices[i])) | ~mask
        fit &= (index < last) | (mask == 0)
        out[i] = ids[min(index, last)]
    return fit


@lean_kernel
def count_indices(
    counts: Integers, indices: npt.NDArray[Any], bitmap: Bytes, first_bit: int
) -> None:
    """Nulls, and indices beyond the others, are counted last."""
    last = np.uint64(len(counts) - 1)
    for i in range(len(indices)):
        index = np.uint64(np.int64(indices[i])) | ~np.uint64(_mask(bitmap, first_bit + i))
        counts[min(index, last)] += 1


@lean_kernel
def take_logs(numbers: Floats) -> None:
    """Replace each `x` by `sign(x) * log1p(|x|)`."""
    for i in range(len(numbers)):
        number = numbers[i]
        size = abs(number)
        if size >= len(_LOGS) or size - np.floor(size) > 0:
            log = math.log1p(size)
        else:
            # A NaN reads the first entry, and stays what it is.
            log = _LOGS[np.uint64(size if size > 0 else 0.0)] + (size - size)
        numbers[i] = math.copysign(log, number)


@lean_kernel
def standardize(out: npt.NDArray[np.float32], numbers: Floats, mean: float, std: float) -> bool:
    """NaN becomes 0. Returns whether all results are finite."""
    overflows = False
    for i in range(len(out)):
        result = np.float32((numbers[i] - mean) / std)
        overflows |= abs(result) == np.inf
        out[i] = result if result == result else np.float32(0)
    return not overflows


@lean_kernel
def moments(numbers: Floats) -> tuple[int, float, float]:
    """Of all but NaN: the count, the mean, and the sum of squares around it."""
    # Sums around one of the values leave a constant exact, and large ones their small differences.
    count, origin, total, squares = 0, 0.0, 0.0, 0.0
    for number in numbers:
        if number == number:
            origin = number
            break
    for number in numbers:
        count += number == number
        total += number - origin if number == number else 0.0
    mean = origin + total / max(count, 1)
    for number in numbers:
        squares += (number - mean) * (number - mean) if number == number else 0.0
    return count, mean, squares
