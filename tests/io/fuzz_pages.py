"""Decodes rows of damaged column chunks: `python -m tests.io.fuzz_pages CASES [SEED]`.

Each buffer ends at a page that may not be touched. With NUMBA_BOUNDSCHECK=1, every access is
checked too. A crash, a hang or a large allocation ends the process.
"""

import ctypes
import faulthandler
import functools
import mmap
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite import Dataset
from merlin_lite._sources.parquet.page_decoder import conversions, memory, requests, results
from merlin_lite._sources.parquet.page_decoder.cursor import PageCursor
from merlin_lite._sources.parquet.page_decoder.headers import ABSENT, DICTIONARY, first_header
from merlin_lite._sources.parquet.page_decoder.open_group import OpenGroup
from merlin_lite._sources.parquet.page_decoder.plan import Plan
from merlin_lite._storage.files import File
from tests.io.random_pages import KINDS, random_column, random_conversions, random_options

MOST_BYTES, SECONDS, CASES_PER_FILE = 4 << 20, 100, 200
_STRIDE, _MOST_BUFFERS = MOST_BYTES + mmap.PAGESIZE, 4096
_ONE_PAGE = {"use_dictionary": False, "data_page_version": "1.0"}
_taken = []


@functools.cache
def _arena():
    whole = np.frombuffer(mmap.mmap(-1, _STRIDE * _MOST_BUFFERS + mmap.PAGESIZE), np.uint8)
    for guard in range(0, len(whole), _STRIDE):
        address = ctypes.c_void_p(whole.ctypes.data + guard)
        assert not ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0)
    return whole


def _guarded_start(size):
    assert size <= MOST_BYTES, f"an allocation of {size:,} bytes"
    _taken.append(size)
    assert len(_taken) <= _MOST_BUFFERS, "requests without end"
    return len(_taken) * _STRIDE - size


def guarded(size, _allocate=None):
    return _arena()[_guarded_start(size) :][:size]


def guarded_block(sizes, _allocate=None):
    return _arena(), np.array(list(map(_guarded_start, sizes.tolist())))


class Damaged(File):
    name = "the file"

    def __init__(self, data):
        self.data, self.size = data, len(data)

    def read_ranges(self, ranges):
        assert all(0 <= start <= stop <= self.size for start, stop in ranges)
        copies = [guarded(stop - start) for start, stop in ranges]
        for copy, (start, stop) in zip(copies, ranges, strict=True):
            copy[:] = self.data[start:stop]
        return list(map(pa.py_buffer, copies))


def _long_lists(rng):
    items = rng.integers(0, 2 ** rng.choice([4, 20, 62]), 80_000)
    return pa.ListArray.from_arrays(np.arange(41) * 2000, pa.array(items, mask=items == 1))


class Sample:
    """A valid file of one column."""

    def __init__(self, rng, path):
        name = str(rng.choice(list(KINDS)))
        field, array = random_column(rng, name, int(rng.choice([3, 40, 600])))
        options = random_options(rng, pa.schema([field]))
        if rng.random() < 0.04:  # a page so large that a window slides along it
            name, array, options = "int64", _long_lists(rng), _ONE_PAGE
            if rng.random() < 0.5:  # or that it is read in several parts
                array = array.values[:20_000]
            field = pa.field(name, array.type)
        table = pa.Table.from_arrays([array], schema=pa.schema([field]))
        if len(array) > 100 and options.get("write_batch_size", 100) < 100:
            options["write_batch_size"] = 50  # or hundreds of pages would slow each case
        pq.write_table(table, path, **options)
        data = Dataset(path, **random_conversions(rng, [name]))._data
        self.group, self.rows = data.source.row_group(0), len(table)
        self.plan = Plan(self.group, data.fields([name], ()))
        self.data = np.frombuffer(path.read_bytes(), np.uint8)
        self.chunk = self.group.cached.chunks.table[0, 0].copy()

        at, stop = self.group.byte_ranges(name)[0]
        self.stop = max(stop, self.chunk["index"] + self.chunk["index_size"])
        self.bodies, self.is_checked = [], np.zeros(len(self.data), bool)
        while at < stop:
            length, header = first_header(self.data[at:stop])
            self.bodies.append(at + length)
            at += length + header["stored"]
            # A dictionary that no page needs is not read.
            is_read = header["kind"] != DICTIONARY or header["count"]
            self.is_checked[self.bodies[-1] : at] = is_read and header["checksum"] != ABSENT

    def damaged(self, rng):
        """A copy with a few bytes changed, mostly where headers and levels are."""
        data = self.data.copy()
        for _ in range(rng.integers(1, 4)):
            near = max(4, self.bodies[rng.integers(len(self.bodies))] + rng.integers(-40, 24))
            place = near if rng.random() < 0.6 else rng.integers(4, self.stop)
            new = data[place] ^ 1 << int(rng.integers(8)), 0, 255, rng.integers(256)
            data[place : place + (5 if rng.random() < 0.1 else 1)] = new[rng.integers(4)]
        return data

    def opened(self, rng, data):
        """With a footer that may lie."""
        chunks, rows = self.group.cached.chunks, self.rows
        chunks.table[0, 0] = self.chunk
        chunks.marks.clear()
        chunks.confirmed[:] = False
        if rng.random() < 0.06:
            lie = int(rng.choice([-9, -1, 1, 1000]))
            chunks.table[rng.choice(["entries", "entries", "stored", "first", "data"])] += lie
            rows = max(1, rows + lie * int(rng.integers(2)))
        return OpenGroup(replace(self.group, file=Damaged(data)), rows, self.plan, [False])


def read(rng, group, descriptor, whole):
    """Whether all was served: by one cursor, or by two that skip and go on."""
    for _ in range(1 if whole else 2):
        reader = PageCursor(group, None, int(rng.choice([8, MOST_BYTES // 2])))
        edges = [0, group.rows] if whole else np.unique(rng.integers(0, group.rows + 1, 4)).tolist()
        for i, rows in enumerate(map(range, edges, edges[1:])):
            if i == 1 and rng.random() < 0.3:
                continue
            job = requests.Job(group.fetcher, descriptor, 0, len(rows), group.rows)
            (column,) = reader.read(rows, job)
            if column is None:
                return False
            (offsets,) = column.offsets or [np.arange(len(rows) + 1)]
            assert (len(offsets), offsets[0], offsets[-1]) == (len(rows) + 1, 0, len(column.values))
            assert np.diff(offsets).min() >= 0
    return True


def fuzz(cases, rng, path):
    outcomes = Counter()
    while outcomes.total() < cases:
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        sample = Sample(rng, path)
        with tempfile.TemporaryFile(buffering=0) as file:
            for _ in range(CASES_PER_FILE):
                _taken.clear()
                data, (is_local, whole) = sample.damaged(rng), rng.random(2) < [0.7, 0.4]
                file.seek(0)
                file.write(data)
                group = sample.opened(rng, data)
                try:
                    served = group.fields and read(
                        rng, group, file.fileno() if is_local else -1, whole
                    )
                except OSError:
                    outcomes["refused"] += 1
                    continue
                outcomes["decoded" if served else "left to Arrow"] += 1
                changed = np.flatnonzero(data != sample.data)
                if (
                    served
                    and whole
                    and len(changed)
                    and sample.chunk == sample.group.cached.chunks.table[0, 0]
                ):
                    assert not sample.is_checked[changed].all(), "a checksum was passed over"
    faulthandler.cancel_dump_traceback_later()
    return outcomes


if __name__ == "__main__":
    faulthandler.enable()
    for module in conversions, memory, requests, results:
        module.buffer = guarded
    memory.carve = guarded_block
    with tempfile.TemporaryDirectory() as folder:
        seeded = np.random.default_rng(int(sys.argv[2]) if sys.argv[2:] else 0)
        found = fuzz(int(sys.argv[1]), seeded, Path(folder, "a.parquet"))
    print(f"{found.total():,} cases: {dict(found)}")
