"""Host memory that a GPU copies from without the CPU's help."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from merlin_lite.backends.host.memory import empty

# A smaller array is staged with others sooner than a copy of its own is queued.
_LEAST_BYTES = 64 << 10
# torch rounds a block up to a power of two, and never gives it back.
_MOST_BYTES = 32 << 20


class _Block:
    """The base of the arrays that lie in a pinned tensor."""

    def __init__(self, size: int) -> None:
        self.tensor = pinned([size], torch.uint8)
        self.__array_interface__ = self.tensor.numpy().__array_interface__


def pinned(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    # The device is named because the application may have made a GPU the default.
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def upload_buffer(count: int, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """For values that are made to be uploaded: pinned, if its size makes that worthwhile."""
    size = count * np.dtype(dtype).itemsize
    if not _LEAST_BYTES <= size <= _MOST_BYTES:
        return empty(count, dtype)
    return np.asarray(_Block(size)).view(dtype)


def as_pinned_tensor(data: npt.NDArray[np.uint8]) -> torch.Tensor | None:
    """The same bytes, if they lie in an `upload_buffer` and are worth a copy of their own."""
    owner: object = data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not isinstance(owner, _Block) or len(data) < _LEAST_BYTES:
        return None
    start = data.ctypes.data - owner.tensor.data_ptr()
    return owner.tensor[start : start + len(data)]
