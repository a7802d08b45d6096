"""Files as ranges of bytes. Nothing is memory-mapped: truncating a mapped file kills the reader."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from merlin_lite._parallel.clock import reading


class FileChanged(OSError):
    def __init__(self) -> None:
        super().__init__("it has been changed or replaced since it was opened")


class File(ABC):
    """A file as it was when it was found. Reading raises `FileChanged` if it no longer is."""

    name: str  # safe to show
    size: int
    # Equal in two processes only if they see the same bytes. None where nothing tells.
    stamp: str | None = None

    @abstractmethod
    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[pa.Buffer]:
        """The bytes of each `(start, stop)`, all of them."""

    def read(self, start: int, stop: int) -> pa.Buffer:
        return self.read_ranges([(start, stop)])[0]

    def open(self) -> "FileStream":
        return FileStream(self)

    def open_ranges(self, ranges: Sequence[tuple[int, int]], share: float) -> "FileStream":
        """For a reader that works through `ranges` side by side, a `share` of each at a time."""
        return self.open()


class Folder:
    """What is at a path that is not a file."""


Entry: TypeAlias = File | Folder


class LocalFile(File):
    def __init__(self, path: str) -> None:
        self.name = self.path = path
        status = os.stat(path)
        self.size, self._modified = status.st_size, status.st_mtime_ns
        # Hosts may each have a file of their own at one path.
        self.stamp = ascii([path, self.size, self._modified, status.st_ctime_ns, status.st_ino])

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[pa.Buffer]:
        with reading(), open(self.path, "rb", buffering=0) as file:
            buffers = [_read_range(file, start, stop) for start, stop in ranges]
            self.check_unchanged(file.fileno())
        return buffers

    def check_unchanged(self, descriptor: int | None = None) -> None:
        status = os.stat(self.path if descriptor is None else descriptor)
        if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
            raise FileChanged


def _read_range(file: io.FileIO, start: int, stop: int) -> pa.Buffer:
    buffer = pa.allocate_buffer(stop - start)
    unfilled = memoryview(buffer)
    file.seek(start)
    while unfilled.nbytes:
        count = file.readinto(unfilled)
        if not count:
            raise FileChanged
        unfilled = unfilled[count:]
    return buffer


class FileStream(io.RawIOBase):
    """A file object for readers that fetch their own bytes. It holds no handle."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read_buffer(self, count: int) -> pa.Buffer:
        """What Arrow calls in place of `read`, to spare a copy."""
        start = min(self._position, self._file.size)
        self._position = min(start + count, self._file.size)
        return self._file.read(start, self._position)

    def readinto(self, target: Any) -> int:
        target = memoryview(target).cast("B")
        data = self.read_buffer(target.nbytes)
        target[: data.size] = memoryview(data).cast("B")
        return int(data.size)
