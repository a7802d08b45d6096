"""Reading many runs of rows side by side, as a shuffle's lanes do."""

import weakref

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from merlin_lite import Dataset
from merlin_lite._parallel.task_pool import Pool
from merlin_lite._sources.files import FileSource
from merlin_lite._sources.reading import ReadOptions
from merlin_lite.backends.host.backend import HostBackend
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Spans

pytestmark = pytest.mark.usefixtures("counted_by_arrow")

ROWS = 40_000
TABLE = pa.table({"a": np.arange(ROWS), "b": -np.arange(ROWS)})


class Runs:
    def __init__(self, path, decoder="arrow", chunk_bytes=1 << 20, cursor_bytes=1 << 30):
        data = Dataset(path)._data
        source, groups = data.source, [slice(0, 1), slice(1, 2)]
        sizes = source.piece_rows * 16
        options = ReadOptions(groups, chunk_bytes, sizes, decoder, False, cursor_bytes=cursor_bytes)
        self.reader = source.reader(data.fields(["a", "b"], ()), HostBackend(), options)
        self.pool = Pool(3)

    def read(self, starts, length):
        """Checks the rows, and returns the tasks."""
        spans = Spans(starts, np.full(len(starts), length))
        addresses, tasks = self.reader.read(spans, lambda *job: self.pool.submit(*job, 0))
        for sign, own in zip((1, -1), tasks, strict=True):
            chunks = [self.pool.wait(task)[0].values for task in own]
            found = [chunks[a >> ROW_BITS][a % (1 << ROW_BITS) :][: b - a] for a, b in addresses]
            expected = [sign * np.arange(*span) for span in spans]
            assert np.array_equal(np.concatenate(found), np.concatenate(expected))
        self.pool.rest()
        return tasks

    def sweep(self, lanes, length):
        for step in range(0, ROWS // lanes, length):
            self.read(np.arange(lanes)[::-1] * (ROWS // lanes) + step, length)


@pytest.fixture
def scanned(monkeypatch):
    rows = []

    def scan(*arguments, original=FileSource.scan):
        for table in original(*arguments):
            rows.append(len(table))
            yield table

    monkeypatch.setattr(FileSource, "scan", scan)
    return rows


def written(folder, kind, group=ROWS):
    path = folder / f"a.{kind}"
    if kind == "csv":
        pyarrow.csv.write_csv(TABLE, path)
    elif kind == "arrow":
        with pa.ipc.new_file(path, TABLE.schema) as writer:
            writer.write_table(TABLE, group)
    else:
        pq.write_table(TABLE, path, group, data_page_size=4000)
    return path


@pytest.mark.parametrize(
    ("kind", "group"), [("csv", ROWS), ("arrow", 5000), ("parquet", 5000), ("parquet", ROWS)]
)
def test_each_row_is_decoded_once(tmp_path, scanned, kind, group):
    Runs(written(tmp_path, kind, group)).sweep(8, 500)
    assert sum(scanned) == 2 * ROWS  # by each group


def test_without_room_neighbours_share_one_scan(tmp_path, scanned):
    runs = Runs(written(tmp_path, "parquet"), chunk_bytes=16_000, cursor_bytes=0)
    runs.sweep(8, 1000)
    assert sum(scanned) <= 2 * ROWS * 5  # a scan for each read at most


def test_a_lone_run_keeps_its_cursor_whatever_the_limit(tmp_path, scanned):
    Runs(written(tmp_path, "parquet"), chunk_bytes=16_000, cursor_bytes=0).sweep(1, 2500)
    assert sum(scanned) == 2 * ROWS


@pytest.mark.parametrize("decoder", ["arrow", "auto"])
def test_chunks_hold_just_their_rows_and_are_not_kept(tmp_path, decoder):
    runs = Runs(written(tmp_path, "parquet", 10_000), decoder, chunk_bytes=16 * 300)
    tasks = runs.read([9_900, 25_000], 500)
    assert [len(task.result[0].values) for task in tasks[0]] == [100, 300, 100, 300, 200]
    alive = [weakref.ref(task) for own in tasks for task in own]
    runs.pool.close()
    del tasks
    assert not any(task() for task in alive)


def test_cursors_keep_to_their_limit(tmp_path):
    def held(limit):
        runs = Runs(written(tmp_path, "parquet", 5000), "pages", cursor_bytes=limit)
        before = pa.total_allocated_bytes()
        runs.read(np.arange(8) * 5000, 100)
        runs.pool.close()
        return pa.total_allocated_bytes() - before

    one = held(0)  # a single run keeps its cursors whatever the limit
    assert one < held(200_000) <= 200_000 + one < held(1 << 30) / 2


def test_a_short_run_does_not_keep_the_rows_that_were_scanned_with_it(tmp_path):
    runs, before = Runs(written(tmp_path, "parquet")), pa.total_allocated_bytes()
    tasks = runs.read([100], 10)
    runs.pool.close()
    del runs
    assert len(tasks[0][0].result[0].values) == 10
    assert pa.total_allocated_bytes() - before < 1000


@pytest.mark.parametrize("decoder", ["arrow", "auto"])
@pytest.mark.parametrize("seed", range(4))
def test_any_runs_in_any_room(tmp_path, decoder, seed):
    rng = np.random.default_rng(seed)
    path = written(tmp_path, "parquet", [3000, ROWS][seed % 2])
    runs = Runs(path, decoder, 30_000, [100_000, 0, 1 << 30, 700_000][seed])
    starts = rng.integers(0, ROWS, 6)
    for length in rng.integers(1, 2500, 10):
        starts = np.where(rng.random(6) < 0.2, rng.integers(0, ROWS, 6), starts) % (ROWS - length)
        runs.read(starts, length)
        starts += length
