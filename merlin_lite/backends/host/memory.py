"""Host arrays, and the addresses by which kernels know them."""

import ctypes
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch

from merlin_lite.backends.host.blocks import LEAST_BLOCK_BYTES, recycling
from merlin_lite.backends.layout import Batched, Gathered, Layout
from merlin_lite.plan.spans import Integers

# Arrow lets go of the GIL to allocate, which is dear for thousands of short columns.
_SMALL_BYTES = 4096


def empty(count: int, dtype: npt.DTypeLike = np.int64) -> npt.NDArray[Any]:
    size = int(count) * np.dtype(dtype).itemsize
    if size <= _SMALL_BYTES:
        return np.empty(int(count), dtype)
    if size >= LEAST_BLOCK_BYTES and (blocks := recycling.get()):
        return blocks.lend(size).view(dtype)
    # Arrow's pool reuses pages for a moment; fresh ones cost as much as filling them.
    return np.frombuffer(pa.allocate_buffer(size), dtype)


def empty_values(layout: Layout, count: int) -> npt.NDArray[Any]:
    shape = (count, *layout.item_shape)
    return empty(math.prod(shape), layout.dtype).reshape(shape)


def copied(array: npt.NDArray[Any], dtype: npt.DTypeLike | None = None) -> npt.NDArray[Any]:
    copy = empty(array.size, dtype or array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def location(array: npt.NDArray[Any]) -> int:
    """Its address. This is six times as quick as `array.ctypes.data`."""
    return int(pa.py_buffer(array).address)


def addresses(arrays: Iterable[npt.NDArray[Any]]) -> Integers:
    return np.array(list(map(location, arrays)), dtype=np.int64)


def gathered(
    values: npt.NDArray[Any], cuts: list[int], *levels: tuple[Integers, list[int]]
) -> Gathered:
    first, *rest = (Batched(torch.from_numpy(a), a, own) for a, own in [(values, cuts), *levels])
    return Gathered(first, rest)


def trim_heap() -> None:
    """Give the system what malloc holds unused, where that is glibc's."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
