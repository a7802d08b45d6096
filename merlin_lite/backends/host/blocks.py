"""Large buffers that one pass uses again and again.

Arrow's allocator soon gives freed pages back to the system, which then has to clear and map them
anew. That costs more than filling them.
"""

import threading
import weakref
from collections import OrderedDict, defaultdict
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

LEAST_BLOCK_BYTES = 1 << 16
# The leading bits of a block's size, so that rounding up adds less than an eighth.
_SIZE_BITS = 4

# To the array that was lent, which every view and tensor of it keeps alive.
_Loan: TypeAlias = weakref.ref[npt.NDArray[np.uint8]]


class Blocks:
    """Keeps the blocks that it lent last, up to `limit` bytes, and lends them again once free."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._kept: OrderedDict[int, tuple[_Loan, pa.Buffer]] = OrderedDict()  # by the loan's id
        self._returned: defaultdict[int, list[_Loan]] = defaultdict(list)  # by size
        self._kept_bytes = self._most_lent = 0

    def lend(self, wanted: int) -> npt.NDArray[np.uint8]:
        unit = 1 << wanted.bit_length() - _SIZE_BITS
        size = wanted + -wanted % unit
        if size > self._limit:
            return np.frombuffer(pa.allocate_buffer(wanted), np.uint8)
        with self._lock:
            # Requests that lie around the edge of a size would otherwise need blocks of both.
            returned = self._returned[size] or self._returned[size + unit]
            # The last to come back may still be in cache.
            entry = self._kept.pop(id(returned.pop()), None) if returned else None
            buffer = entry[1] if entry else self._allocate(size)
            array = np.frombuffer(buffer, np.uint8, wanted)
            # The callback runs no Python: see finalizing.py.
            loan = weakref.ref(array, self._returned[buffer.size].append)
            self._kept[id(loan)] = loan, buffer
            return array

    def _allocate(self, size: int) -> pa.Buffer:
        self._kept_bytes += size
        free = sum(own * len(loans) for own, loans in self._returned.items())
        self._most_lent = max(self._most_lent, self._kept_bytes - free)
        # Sizes that are no longer asked for must not pile up.
        while self._kept and self._kept_bytes > min(self._limit, self._most_lent * 3 // 2):
            self._forget(*self._kept.popitem(last=False)[1])
        return pa.allocate_buffer(size)

    def _forget(self, loan: _Loan, buffer: pa.Buffer) -> None:
        self._kept_bytes -= buffer.size
        with suppress(ValueError):
            self._returned[buffer.size].remove(loan)


# Where `memory.empty` gets large buffers from, on this thread.
recycling: ContextVar[Blocks | None] = ContextVar("recycling", default=None)
