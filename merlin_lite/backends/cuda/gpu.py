"""One GPU, as the loader's threads use it: a stream, memory and compiled kernels."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from typing import Any, NamedTuple

import cupy
import numpy as np
import numpy.typing as npt
import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from merlin_lite._errors import DeviceError
from merlin_lite.backends.cuda.pinned import as_pinned_tensor, pinned
from merlin_lite.backends.layout import Array, Batched
from merlin_lite.plan.spans import running_total

# Arrays that share an allocation start at multiples of this, as kernels move 16-byte words.
_ALIGNMENT = 256
# Copies go through pinned memory in steps of this size, as torch never gives any back.
_STAGING_BYTES = 8 << 20
# A copy of this size delays the kernels behind it less than a wait for another stream would.
_SMALL_BYTES = 256 << 10

_Placed = Sequence[tuple[int, npt.NDArray[np.uint8]]]

_gpus: dict[int, "Gpu"] = {}
_gpus_lock = threading.Lock()


class Buffer(NamedTuple):
    """Memory that torch owns, and CuPy's view of it."""

    tensor: torch.Tensor
    array: Array


@contextmanager
def working_on(ordinal: int) -> Iterator["Gpu"]:
    """Make the GPU and its loading stream current. Only for threads that the library owns."""
    _select_device(ordinal)
    with cupy.cuda.Device(ordinal):
        with _gpus_lock:
            if ordinal not in _gpus:
                _gpus[ordinal] = Gpu(ordinal)
        gpu = _gpus[ordinal]
        gpu.cupy_stream.use()
        torch.cuda.set_stream(gpu.stream)
        yield gpu


def kernel_source() -> str:
    folder = resources.files(__package__)
    return "".join(folder.joinpath(name).read_text() for name in ("kernels.cu", "conversions.cu"))


def _select_device(ordinal: int) -> None:
    # For good: a thread starts on GPU 0, and returning there would create a context on it.
    torch.cuda.set_device(ordinal)  # first, as only torch explains a failure after a fork
    cupy.cuda.Device(ordinal).use()


class Gpu:
    """Lives as long as the process. All loaders on a GPU share its one stream, because torch
    caches freed memory per stream and a stream for each would strand it."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device = torch.device("cuda", ordinal)
        self.cupy_stream = cupy.cuda.Stream(non_blocking=True)
        self.stream = torch.cuda.ExternalStream(self.cupy_stream.ptr, device=self.device)
        self._side_streams: list[Any] = []
        self._module = cupy.RawModule(code=kernel_source(), options=("--std=c++17",))
        self._kernels: dict[str, Any] = {}
        self._kernels_lock = threading.Lock()

    def kernel(self, name: str) -> Any:
        with self._kernels_lock:
            if name not in self._kernels:
                self._kernels[name] = self._compile(name)
            return self._kernels[name]

    @contextmanager
    def side_stream(self) -> Iterator[Any]:
        """A CuPy stream that no other thread is using. It is never destroyed."""
        try:
            stream = self._side_streams.pop()
        except IndexError:
            stream = cupy.cuda.Stream(non_blocking=True)
        try:
            yield stream
        finally:
            self._side_streams.append(stream)

    def empty(self, shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.int64) -> Buffer:
        """Allocate from torch, whose `record_stream` protects only memory that it owns."""
        tensor = torch.empty(shape, dtype=_torch_dtype(np.dtype(dtype)), device=self.device)
        # As a bare capsule: the protocol would spend far longer on ordering two streams that
        # here are the same one.
        return Buffer(tensor, cupy.from_dlpack(to_dlpack(tensor)))

    def addresses(self, arrays: Sequence[Array]) -> list[int]:
        """The pointers to give a kernel. CuPy itself would reach across devices without a word."""
        pointers = [array.data for array in arrays]
        for pointer in pointers:
            if pointer.device_id != self.ordinal:
                raise DeviceError(
                    f"A buffer on GPU {pointer.device_id} was about to be used on GPU "
                    f"{self.ordinal}. This is a bug in merlin_lite; please report it."
                )
        return [pointer.ptr for pointer in pointers]

    def fill(self, target: Buffer, values: npt.NDArray[Any]) -> None:
        """Queue a copy of a few values."""
        # torch does not reuse a pinned block until the copies queued from it have finished.
        staging = pinned(values.shape, target.tensor.dtype)
        staging.numpy()[:] = values
        target.tensor.copy_(staging, non_blocking=True)

    def upload(self, arrays: Sequence[npt.NDArray[Any]]) -> list[Array]:
        """Copy host arrays over, into one allocation."""
        data = [array.reshape(-1).view(np.uint8) for array in arrays]
        direct = list(map(as_pinned_tensor, data))
        # Those that have to be staged come first.
        order = sorted(range(len(data)), key=lambda i: direct[i] is not None)
        edges = running_total([-(-len(data[i]) // _ALIGNMENT) * _ALIGNMENT for i in order]).tolist()
        starts = dict(zip(order, edges, strict=False))
        target = self.empty(max(_ALIGNMENT, edges[-1]), np.uint8)
        staged = [(starts[i], data[i]) for i in order if direct[i] is None]
        ready = [(starts[i], own) for i, own in enumerate(direct) if own is not None]
        if edges[-1] <= _SMALL_BYTES and not ready:
            _copy_step(target.tensor, staged, 0)
        else:
            self._copy_beside_kernels(target.tensor, staged, edges[len(staged)], ready)
        return [
            target.array[starts[i] : starts[i] + own.nbytes].view(own.dtype).reshape(own.shape)
            for i, own in enumerate(arrays)
        ]

    def download(self, source: Buffer | Batched) -> npt.NDArray[Any]:
        """Wait, on this thread alone, for the contents."""
        out, tensor = np.empty(source.array.size, source.array.dtype), source.tensor.view(-1)
        step = _STAGING_BYTES // out.itemsize
        staging = pinned([min(step, len(out))], tensor.dtype)
        for start in range(0, len(out), step):
            staged = staging[: len(out) - start]
            staged.copy_(tensor[start : start + step], non_blocking=True)
            _finish(self.stream)
            out[start : start + step] = staged.numpy()
        return out.reshape(source.array.shape)

    def _copy_beside_kernels(
        self,
        target: torch.Tensor,
        staged: _Placed,
        staged_bytes: int,
        ready: Sequence[tuple[int, torch.Tensor]],
    ) -> None:
        with self.side_stream() as side:
            stream = torch.cuda.ExternalStream(side.ptr, device=self.device)
            stream.wait_stream(self.stream)  # whose kernels may still be reading this memory
            with torch.cuda.stream(stream):
                for start, source in ready:
                    target[start : start + len(source)].copy_(source, non_blocking=True)
                # Each wait frees pinned memory for reuse.
                for start in range(0, staged_bytes, _STAGING_BYTES):
                    _copy_step(target[:staged_bytes][start : start + _STAGING_BYTES], staged, start)
                    _finish(stream)
                if not staged_bytes:
                    _finish(stream)
            self.stream.wait_stream(stream)

    def _compile(self, name: str) -> Any:
        try:
            return self._module.get_function(name)
        except (cupy.cuda.compiler.CompileException, OSError, RuntimeError) as error:
            major = (torch.version.cuda or "13").partition(".")[0]
            raise DeviceError(
                f"CuPy could not compile the loader's kernels for GPU {self.ordinal}: {error}\n"
                f'It needs NVRTC and the CUDA headers (`pip install "cupy-cuda{major}x[ctk]"`), '
                "and a cache folder that it can write (CUPY_CACHE_DIR)."
            ) from error


def _copy_step(target: torch.Tensor, placed: _Placed, start: int) -> None:
    """Queue a copy of the bytes from `start` on, of arrays that each begin at their own place."""
    staging = pinned(target.shape, torch.uint8)
    staged, stop = staging.numpy(), start + len(target)
    for place, data in placed:
        low, high = max(start, place), min(stop, place + len(data))
        if low < high:
            staged[low - start : high - start] = data[low - place : high - place]
    target.copy_(staging, non_blocking=True)


def _finish(stream: torch.cuda.Stream) -> None:
    # A blocking event sleeps; the default would spin on a core that a decoder needs.
    done = torch.cuda.Event(blocking=True)
    done.record(stream)
    done.synchronize()


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)  # slow, as NumPy spells it out
    return found
