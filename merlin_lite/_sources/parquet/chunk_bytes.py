"""The bytes of some column chunks, for a decoder that trusts their page headers."""

import io
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from merlin_lite._sources.parquet.chunks import ColumnChunks
from merlin_lite._sources.parquet.footer import FileSchema
from merlin_lite._sources.parquet.page_counts import (
    MISCOUNTED,
    PADDING,
    pass_pages,
    pass_stored_pages,
)
from merlin_lite._storage.files import File, FileStream, LocalFile
from merlin_lite._storage.remote_file import coalesce


class Fetched(io.RawIOBase):
    """A file of which some ranges were read at once. Arrow asks it for each column chunk."""

    def __init__(self, file: File, ranges: Sequence[tuple[int, int]]) -> None:
        # A remote file joins ranges itself, and joining twice would waste more.
        runs = coalesce(ranges) if isinstance(file, LocalFile) else sorted(ranges)
        self.starts = [0, *(start for start, _ in runs)]
        self.runs = [memoryview(run) for run in (b"", *file.read_ranges(runs))]
        self._size, self._position = file.size, 0

    def between(self, start: int, stop: int) -> memoryview:
        run = bisect_right(self.starts, start) - 1
        return self.runs[run][start - self.starts[run] : stop - self.starts[run]]

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        self._position += size
        return self.between(self._position - size, self._position)


class ChunkBytes:
    """Of these leaves in consecutive row groups. Wrong counts are an OSError."""

    def __init__(
        self, file: File, schema: FileSchema, known: ColumnChunks, groups: slice, leaves: list[int]
    ) -> None:
        self._file, self._schema, self._leaves = file, schema, leaves
        self._chunks = known.table[groups].take(leaves, 1).ravel()
        self._confirmed = known.confirmed[groups]

    def ranges(self, padding: int = 0) -> list[tuple[int, int]]:
        starts, sizes, end = self._chunks["first"], self._chunks["stored"], self._file.size
        if (is_outside := (starts < 0) | (sizes < 0) | (sizes > end - starts)).any():
            name = self._column(is_outside.argmax())
            raise OSError(f"its footer places column {name!r} outside the file")
        stops = np.minimum(starts + sizes + padding, end)
        return list(zip(starts.tolist(), stops.tolist(), strict=True))

    def fetch(self, padding: int = PADDING) -> Fetched:
        fetched = Fetched(self._file, self.ranges(padding))
        self._confirm(fetched)
        return fetched

    def stream(self, share: float) -> FileStream:
        """For a reader that takes a `share` of each chunk at a time."""
        stream = self._file.open_ranges(self.ranges(), share)
        self._confirm(None)
        return stream

    def _confirm(self, fetched: Fetched | None) -> None:
        places = np.flatnonzero(~self._confirmed.take(self._leaves, 1))
        if not len(places):
            return
        places = places[self._chunks["first"][places].argsort()]
        chunks = self._chunks.take(places)
        if fetched is None:
            pass_stored_pages(chunks, self._file)
        else:
            pass_pages(chunks, fetched.starts, fetched.runs)
        if len(wrong := chunks["entries"].nonzero()[0]):
            reason = "a page header is damaged" if chunks["stored"][wrong[0]] > 0 else MISCOUNTED
            raise OSError(f"in column {self._column(places[wrong[0]])!r}, {reason}")
        self._confirmed[:, self._leaves] = True

    def _column(self, place: np.integer[Any]) -> str:
        return self._schema.leaves[self._leaves[place % len(self._leaves)]].name
