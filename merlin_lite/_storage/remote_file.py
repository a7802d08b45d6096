"""An object in a store, as a file."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from merlin_lite._parallel.clock import reading
from merlin_lite._parallel.threads import Result
from merlin_lite._storage.files import File, FileChanged, FileStream
from merlin_lite._storage.remote_read_ahead import ReadAhead
from merlin_lite._storage.remote_requests import concurrently

# What a driver says of an object: its "type" and "size", and more that varies.
Details: TypeAlias = Mapping[str, Any]

# One connection is slower than the network, so more than this is fetched in several.
_MOST_PER_REQUEST = 4 << 20
# About what arrives in the time that another request would take to start.
_WIDEST_GAP = 1 << 20
# How many unwanted bytes may be fetched to save requests, as a share of the wanted ones.
_MOST_WASTE = 0.25
# What drivers call the things that tell one version of an object from the next, best first.
_MARKS = (
    *("generation", "ETag", "etag", "blob_id"),
    *("mtime", "LastModified", "Last-Modified", "last_modified", "modify", "created"),
)


class _Requests(Protocol):
    def request(self, attempt: Callable[[], Result], /) -> Result: ...
    def describe(self, name: str, /) -> Details: ...
    def fetch(self, name: str, start: int, stop: int, /) -> tuple[bytes, Details | None]: ...


class RemoteFile(File):
    def __init__(self, tree: _Requests, name: str, details: Details) -> None:
        if details.get("size") is None:
            raise OSError("the server does not tell its size; download it, and open the copy")
        self._tree, self.name = tree, name
        self.size, self._marks = int(details["size"]), _marks(details)
        self.stamp = ascii([name, self.size, self._marks]) if self._marks else None

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[pa.Buffer]:
        runs = coalesce(ranges)
        starts = [start for start, _ in runs]
        buffers = [pa.allocate_buffer(stop - start) for start, stop in runs]
        requests = [
            (start + at, memoryview(buffer).cast("B")[at : at + _MOST_PER_REQUEST])
            for start, buffer in zip(starts, buffers, strict=True)
            for at in range(0, buffer.size, _MOST_PER_REQUEST)
        ]
        fills = [partial(self._fill, start, target) for start, target in requests]
        with reading():
            checked = concurrently(self._tree.request, fills)
            # Afterwards: an object that is the same now was the same during every request.
            if not all(checked):
                self._tree.request(lambda: self._check(self._tree.describe(self.name)))

        def cut(start: int, stop: int) -> pa.Buffer:
            run = bisect_right(starts, start) - 1
            return buffers[run].slice(start - starts[run], stop - start)

        return [cut(start, stop) if stop > start else pa.py_buffer(b"") for start, stop in ranges]

    def open_ranges(self, ranges: Sequence[tuple[int, int]], share: float) -> FileStream:
        return ReadAhead(self, ranges, share).open()

    def _fill(self, start: int, target: memoryview) -> bool:
        """Returns whether the response itself showed that the object is unchanged."""
        data, details = self._tree.fetch(self.name, start, start + len(target))
        if len(data) != len(target):
            self._check(self._tree.describe(self.name))
            if len(data) > len(target):
                raise ValueError("the server ignores byte ranges, so download the file instead")
            raise ConnectionError(f"only {len(data):,} of {len(target):,} bytes arrived")
        target[:] = data
        return details is not None and self._check(details)

    def _check(self, details: Details) -> bool:
        """Raises if the object has changed. Returns whether there was a mark to tell by."""
        marks = _marks(details)
        # Listings and descriptions do not offer the same marks.
        best = next((key for key in marks if key in self._marks), None)
        resized = details.get("size", self.size) != self.size
        if resized or (best and marks[best] != self._marks[best]):
            raise FileChanged
        return best is not None


def coalesce(ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sorted, disjoint runs that cover `ranges`, with the narrowest gaps between them closed."""
    runs: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(runs[-1][1], stop)
        elif stop > start:
            runs.append((start, stop))
    if not runs:
        return []
    spare = _MOST_WASTE * sum(stop - start for start, stop in runs)
    gaps = [(before[1], after[0]) for before, after in pairwise(runs)]
    edges = [runs[0][0], runs[-1][1]]
    for start, stop in sorted(gaps, key=lambda gap: gap[1] - gap[0]):
        if stop - start <= min(spare, _WIDEST_GAP):
            spare -= stop - start
        else:
            edges += start, stop
    edges.sort()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _marks(details: Details) -> dict[str, str]:
    """Spelled alike, whether they come from a listing or from a description."""
    values = {key: details[key] for key in _MARKS if details.get(key)}
    return {
        key: str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
        for key, value in values.items()
    }
