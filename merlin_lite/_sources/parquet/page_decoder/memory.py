"""Buffers for the kernels."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite._sources.parquet.page_decoder.words import SLACK, Record, Region
from merlin_lite.backends.host.memory import empty, location
from merlin_lite.plan.spans import Integers

Bytes: TypeAlias = npt.NDArray[np.uint8]
Allocate: TypeAlias = Callable[[int, npt.DTypeLike], npt.NDArray[Any]]

# A buffer this large is worth freeing without its neighbours.
_LARGE_BYTES = 768 << 10


def carve(sizes: Integers, allocate: Allocate = empty) -> tuple[Bytes, Integers]:
    """A block and where each buffer starts in it. Each allocation would let go of the GIL."""
    rounded = sizes + 63 & -64
    stops = rounded.cumsum()
    return allocate(int(stops[-1]), np.uint8), stops - rounded


def place(
    regions: Record, where: Any, sizes: Integers, allocate: Allocate = empty
) -> tuple[Bytes, list[int]]:
    """Point `regions[where]` at new buffers, as `carve` makes them."""
    block, starts = carve(sizes, allocate)
    regions["address"][where], regions["size"][where] = starts + location(block), sizes
    return block, starts.tolist()


def place_apart(regions: Record, numbers: Integers, sizes: Integers) -> list[tuple[Bytes, int]]:
    """As `place`, but each large buffer has its own block. Returns each one's block and start."""
    is_large = sizes >= _LARGE_BYTES
    found, small = dict[int, tuple[Bytes, int]](), (~is_large).nonzero()[0]
    if len(small):
        block, starts = place(regions, numbers[small], sizes[small])
        found.update(zip(small.tolist(), zip(repeat(block), starts), strict=True))
    for i in is_large.nonzero()[0].tolist():
        block = buffer(int(sizes[i]))
        found[i], regions[numbers[i]] = (block, 0), (location(block), len(block))
    return [found[i] for i in range(len(numbers))]


def buffer(size: int, allocate: Allocate = empty) -> Bytes:
    return allocate(size, np.uint8)


def padded(*parts: Any) -> Bytes:
    """Some bytes end to end, with slack after them."""
    arrays = [np.frombuffer(part, np.uint8) for part in (*parts, bytes(SLACK))]
    return np.concatenate(arrays, out=buffer(sum(map(len, arrays))))


def taken(records: Record, which: Any = slice(None)) -> Record:
    """`records[which].copy()`, which NumPy would do field by field."""
    words = records.view(np.int64).reshape(-1, records.itemsize // 8)[which].copy()
    return np.ndarray(len(words), records.dtype, words)


def region_of(array: npt.NDArray[Any]) -> Region:
    return array.ctypes.data, array.nbytes


def bytes_in(blocks: Iterable[Bytes]) -> int:
    """Each counts once, and in full for as long as any buffer in it is used."""
    return sum({id(block): len(block) for block in blocks}.values())
