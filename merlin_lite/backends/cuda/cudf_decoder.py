"""Decodes Parquet on the GPU, through pylibcudf."""

import functools
import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
import numpy.typing as npt
import pylibcudf as plc
import rmm
import torch

from merlin_lite.backends.cuda.backend import out_of_memory
from merlin_lite.backends.cuda.conversions import Part, Request, import_columns
from merlin_lite.backends.cuda.gpu import Gpu, working_on
from merlin_lite.backends.layout import Column

# What the pool may keep between reads. Beyond this it returns memory, so that the model can
# have it.
_POOL_RESERVE = 1 << 30
# A second pool would replace the first beneath a thread that is decoding with it.
_pool_lock = threading.Lock()


class _Lent(io.BytesIO):
    """Shows pylibcudf an array. Filling `bytes` or a true `BytesIO` would hold the GIL."""

    def __init__(self, data: npt.NDArray[np.uint8]) -> None:
        self._data = data

    def getbuffer(self) -> memoryview:
        return self._data.data


def read_parquet(
    data: npt.NDArray[np.uint8], requests: Sequence[Request], parts: Sequence[Part]
) -> list[list[Column | None]]:
    """Decode a file on the current GPU, and give its parts as `import_columns` does.

    cuDF's buffers are freed here, on a thread whose current GPU is theirs.
    """
    try:
        # libcudf waits for its stream several times in each read. On the loader's stream, reads
        # would queue behind each other and hold up the gathers.
        with working_on(cupy.cuda.Device().id) as gpu, gpu.side_stream() as stream:
            options = reader_options(data)
            return import_columns(gpu, _decode(gpu, stream, options), requests, parts)
    except Exception as error:
        # Its traceback would carry cuDF's buffers to the consumer's thread, where freeing them
        # creates a context on that thread's GPU.
        error.__traceback__ = None
        raise


def reader_options(data: npt.NDArray[np.uint8]) -> plc.io.parquet.ParquetReaderOptions:
    """They point into `data`, and do not keep it alive.

    Bytes are copied on the read's own stream. A path would be read through KvikIO, whose streams
    take turns with the default stream, and so with training.
    """
    source = plc.io.SourceInfo([_Lent(data)])  # type: ignore[arg-type]  # not in the stub
    return plc.io.parquet.ParquetReaderOptions.builder(source).build()


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise OSError(
            f'cuDF failed ({error}); decoder="arrow" will show if the file is at fault'
        ) from error


def _decode(
    gpu: Gpu, stream: Any, options: plc.io.parquet.ParquetReaderOptions
) -> Sequence[plc.Column]:
    """The columns, ready for work on the loader's stream."""
    try:
        with explaining_failures():
            with _pool_lock:
                pool = _pool(gpu)
            try:
                table = plc.io.parquet.read_parquet(options, stream=stream, mr=pool)
            except MemoryError:
                # In training, most free memory lies in torch's cache, out of RMM's reach.
                torch.cuda.empty_cache()
                table = plc.io.parquet.read_parquet(options, stream=stream, mr=pool)
    except MemoryError as error:
        raise out_of_memory(gpu.ordinal, "decode") from error
    gpu.cupy_stream.wait_event(stream.record(cupy.cuda.Event(disable_timing=True)))
    return table.columns


@functools.cache
def _pool(gpu: Gpu) -> rmm.mr.DeviceMemoryResource:
    """The device's memory resource, made a pool unless the application has chosen one.

    libcudf takes its temporaries from that resource whatever it is passed, and RMM's default
    stalls the whole GPU on every free.
    """
    resource = rmm.mr.get_current_device_resource()
    if type(resource) is rmm.mr.CudaMemoryResource:
        resource = rmm.mr.CudaAsyncMemoryResource(release_threshold=_POOL_RESERVE)
        rmm.mr.set_current_device_resource(resource)
    return resource
