"""Adding up the counts in page headers, before Arrow or cuDF goes by them.

No checksum covers them. A wrong one shifts all later rows of its column, or cuts a list short, and
shows only in the chunk's total. Here a chunk is a copy of its record in `ColumnChunks.table`, and
passing a page takes that page off its `first`, `stored` and `entries`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.chunks import ColumnChunks
from merlin_lite._sources.parquet.thrift import path, walk
from merlin_lite._storage.files import File, LocalFile
from merlin_lite.backends.host.jit import lean_kernel
from merlin_lite.plan.spans import Integers

# Early parquet-mr left a page header out of a chunk's size, and Arrow reads this far beyond.
PADDING = 100
MISCOUNTED = "its pages do not hold the rows that its footer says"

# The numbers are those of parquet.thrift.
_KIND, _STORED, _COUNT, _COUNT_V2 = path(1), path(3), path(5, 1), path(8, 1)
_WANTED, _DATA, _DATA_V2 = np.array([_KIND, _STORED, _COUNT, _COUNT_V2]), 0, 3
_USUAL_HEADER, _LONGEST_HEADER = 1 << 10, 1 << 24
# Skipping so many bytes is worth another read.
_LOCAL_GAP, _REMOTE_GAP = 16 << 10, 512 << 10


def confirm_file(
    content: pa.Buffer, footer: pq.FileMetaData, groups: slice, leaves: Sequence[int]
) -> None:
    """Raise OSError unless these chunks of a whole file have the counts that its footer says."""
    stored = content[-8 - int.from_bytes(content[-8:-4], "little") :]
    table = ColumnChunks(stored, footer.num_row_groups, footer.num_columns).table
    chunks = table[groups].take(leaves, 1).ravel()
    pass_pages(chunks, [0], [content])
    if np.count_nonzero(chunks["entries"]):
        raise OSError(MISCOUNTED)


def pass_pages(chunks: Any, starts: Sequence[int], runs: Sequence[Any]) -> None:
    """As far as their headers lie in these runs of bytes. Both are in the order of the file."""
    edges = [0, *chunks["first"].searchsorted(starts[1:]).tolist(), len(chunks)]
    scratch = thrift.new_scratch(len(_WANTED))
    for start, run, first, stop in zip(starts, runs, edges, edges[1:], strict=False):
        data = np.frombuffer(memoryview(run).toreadonly(), np.uint8)
        _pass_pages(chunks[first:stop], data, start, _WANTED, *scratch)


def pass_stored_pages(chunks: Any, file: File) -> None:
    """Read only the headers of large pages, and small pages many at a time."""
    gap = _LOCAL_GAP if isinstance(file, LocalFile) else _REMOTE_GAP
    limits = np.minimum(chunks["first"] + chunks["stored"] + PADDING, file.size)
    sizes, going = np.full(len(chunks), _USUAL_HEADER), chunks["stored"] > 0
    while going.any():
        some, starts = chunks[going], chunks["first"][going]
        stops, size = np.minimum(starts + sizes[going], limits[going]), sizes[going]
        ranges = list(zip(starts.tolist(), stops.tolist(), strict=True))
        pass_pages(some, starts.tolist(), file.read_ranges(ranges))
        is_stuck = some["first"] == starts
        more = np.where(is_stuck, 32 * size, np.minimum(32 * size, 2 * gap))
        chunks[going] = some
        sizes[going] = np.where(some["first"] - stops >= gap, _USUAL_HEADER, more)
        is_hopeless = is_stuck & ((stops == limits[going]) | (size >= _LONGEST_HEADER))
        going[going] = (some["stored"] > 0) & ~is_hopeless


@lean_kernel
def _pass_pages(
    chunks: Any, data: Any, start: int, wanted: Integers, stack: Any, found: Any
) -> None:
    for chunk in chunks:
        while chunk.stored > 0:
            body, fields = walk(data, chunk.first - start, wanted, stack, found)
            kind, size, count = -1, -1, 0
            for value in found:
                if fields <= 0:
                    break
                fields -= 1
                if value.path == _KIND:
                    kind = value.number
                elif value.path == _STORED:
                    size = value.number
                elif kind == (_DATA if value.path == _COUNT else _DATA_V2):
                    count = value.number
            if size < 0:  # damage, a writer's padding, or the end of `data`
                break
            size += start + body - chunk.first
            chunk.first += size
            chunk.stored -= size
            chunk.entries -= count
