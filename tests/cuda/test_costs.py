"""What batches and windows cost in launches, allocations, syncs and copies."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import Dataset, EmbeddingOperator, Hash, Loader, Padding, Stack, Truncate
from merlin_lite.dataloader.loader_base import LoaderBase
from tests.simulator import Counts, simulate
from tests.support import read_columns

DECODERS = pytest.mark.parametrize("decoder", ["arrow", "cudf"])
ROWS = 600
TRANSFORMS = {
    "none": [],
    "stack": [Stack("both", ["x0", "x1"])],
    "pad": [Padding(3)],
    "truncate": [Truncate(1)],
    "embed": [EmbeddingOperator(np.ones((4, 2), np.float32), "y0")],
}


@pytest.fixture(autouse=True)
def no_head_start(monkeypatch):
    """Work done ahead for the next epoch would blur what one costs."""
    monkeypatch.setattr("merlin_lite._epochs.progress.Progress.likely_after", lambda *_: None)


def write(folder, copies=2, rows=ROWS):
    """So many scalar columns and as many lists, in row groups of `ROWS`."""
    columns = {f"x{i}": range(rows) for i in range(copies)}
    columns |= {f"y{i}": [[1, 2]] * rows for i in range(copies)}
    pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=ROWS)
    return folder


def cost(folder, decoder="arrow", batch_size=300, kind=Loader, **options):
    """Of the second epoch on the loader's threads, and the most bytes held beside the cache."""
    with simulate(gpus=1) as machine, pytest.MonkeyPatch.context() as patch:
        # Uploads as of real windows. How often a gather waits for the loop depends on timing.
        patch.setattr("merlin_lite.backends.cuda.gpu._SMALL_BYTES", 0)
        patch.setattr("merlin_lite.backends.cuda.handover.Pace.wait", lambda _: None)
        dataset = Dataset(folder, device=0, decoder=decoder)
        loader = kind(dataset, batch_size, shuffle=True, **options)
        assert sum(1 for _ in loader) == len(loader)
        before = machine.counts - machine.counts_on()
        cache, machine.peak_bytes[0] = machine.live_bytes[0], 0
        assert sum(1 for _ in loader) == len(loader)
        own = machine.counts_on()
        assert own == (Counts() if kind is LoaderBase else own._replace(syncs=0, copies=0))
        return machine.counts - own - before, machine.peak_bytes[0] - cache


@DECODERS
@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("transforms", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_batch_costs_the_loaders_threads_nothing(tmp_path, decoder, cache, transforms):
    options = {"cache": cache, "transforms": transforms}
    few, _ = cost(write(tmp_path), decoder, 300, **options)
    many, _ = cost(tmp_path, decoder, 100, **options)
    assert many == few
    assert few.launches


@pytest.mark.parametrize("copies", [1, 21])
def test_a_batch_costs_its_taker_a_launch_per_dtype_and_its_tensors(tmp_path, copies):
    with simulate(gpus=1) as machine:
        list(Loader(Dataset(write(tmp_path, copies), device=0, dtypes={"x0": "float32"}), 300))
        assert machine.counts_on() == Counts(launches=2 * 2, allocations=2 * 3 * copies)


def test_a_batch_of_arrays_costs_nothing_at_all(tmp_path):
    assert cost(write(tmp_path), batch_size=2, kind=LoaderBase)[0] == cost(tmp_path)[0]


@DECODERS
def test_only_a_windows_allocations_grow_with_its_columns(tmp_path, decoder):
    (narrow, _), (wide, _) = (cost(write(tmp_path, copies), decoder) for copies in (1, 21))
    assert wide._replace(allocations=0) == narrow._replace(allocations=0)
    assert narrow.launches <= 7
    assert narrow.syncs <= 2 + (decoder == "cudf")
    assert narrow.allocations <= 30
    # One for each tensor. cuDF makes its own, which are then copied into torch's memory.
    assert wide.allocations - narrow.allocations == 20 * 3 * (3 if decoder == "cudf" else 1)


@DECODERS
def test_every_window_costs_the_same(tmp_path, decoder):
    # The limit leaves room for one window at a time.
    options = {"shuffle_window": ROWS, "lanes": 1, "memory_limit": "640KiB"}
    four, _ = cost(write(tmp_path, rows=4 * ROWS), decoder, **options)
    eight, _ = cost(write(tmp_path, rows=8 * ROWS), decoder, **options)
    assert eight - four == four


def beside_decoding(folder, decoder, batch_size, transforms):
    """Launches and waits, less a wait for each upload, and a launch and two for each cuDF call."""
    with simulate(gpus=1) as machine, pytest.MonkeyPatch.context() as patch:
        from merlin_lite.backends.cuda.backend import CudaBackend

        patch.setattr("merlin_lite.plan.budget._LEAST_LOAD_ROWS", 1)
        patch.setattr("merlin_lite.backends.cuda.gpu._SMALL_BYTES", 0)
        patch.setattr("merlin_lite.backends.cuda.handover.Pace.wait", lambda _: None)
        dataset = Dataset(folder, device=0, decoder=decoder)
        options = {"shuffle_window": ROWS, "lanes": 4, "transforms": TRANSFORMS[transforms]}
        loader, uploads, adopt = (
            Loader(dataset, batch_size, shuffle=True, **options),
            [],
            CudaBackend.adopt,
        )
        list(loader)
        patch.setattr(CudaBackend, "adopt", lambda *a: uploads.append(None) or adopt(*a))
        machine.parquet_reads.clear()
        before = machine.counts - machine.counts_on()
        list(loader)
        counts, calls = machine.counts - machine.counts_on() - before, len(machine.parquet_reads)
    assert bool(calls) == (decoder == "cudf") != bool(uploads)
    return counts.launches - calls, counts.syncs - len(uploads) - 2 * calls


@pytest.mark.parametrize(
    ("decoder", "transforms", "launches"),
    [
        ("arrow", "none", 6),
        ("cudf", "none", 6),
        ("arrow", "truncate", 6),
        ("arrow", "stack", 7),
        ("arrow", "embed", 9),
    ],
)
@pytest.mark.parametrize("batch_size", [300, 280], ids=["divides", "leaves rows over"])
def test_what_a_window_costs(tmp_path, batch_size, decoder, transforms, launches):
    """Launches and waits, whatever the number of batches. docs/devices.md gives the usual."""
    write(tmp_path, rows=3 * ROWS)
    assert beside_decoding(tmp_path, decoder, batch_size, transforms) == (3 * launches, 3)


@pytest.mark.parametrize("row_groups", [1, 6])
def test_a_raw_log_costs_cudf_one_call_and_what_plain_columns_would(tmp_path, row_groups):
    rows = row_groups * ROWS
    columns = {"count": [3, None], "site": ["68fd1e64", None], "user": [7, 8], "seen": [[1], []]}
    table = pa.table({name: values * (rows // 2) for name, values in columns.items()})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=ROWS, write_statistics=False)
    options = {
        "fill_null": 0,
        "dtypes": {"count": "float32"},
        "encode": {"site": Hash(100), "user": Hash(100)},
    }
    with simulate(gpus=1) as machine, pytest.MonkeyPatch.context() as patch:
        patch.setattr("merlin_lite.backends.cuda.handover.Pace.wait", lambda _: None)
        dataset = Dataset(tmp_path, device=0, **options)
        dataset.schema["seen"] = dataset.schema["seen"].with_properties({"domain": {"max": 1}})
        list(Loader(dataset, 300, shuffle=True, shuffle_window=rows))
        assert [read[:2] for read in machine.parquet_reads] == [(list(columns), rows)]
        counts = machine.counts - machine.counts_on()
        assert (counts.launches, counts.syncs) == (7, 3)


def test_lanes_have_cudf_decode_each_row_group_about_once(tmp_path, monkeypatch):
    """Twice only where a lane starts within one, and comes round to its other end."""
    monkeypatch.setattr("merlin_lite.plan.budget._LEAST_LOAD_ROWS", 1)
    pq.write_table(pa.table({"x": range(96 * 50)}), tmp_path / "a.parquet", row_group_size=50)
    with simulate(gpus=1) as machine:
        monkeypatch.delattr("merlin_lite.backends.cuda.backend.CudaBackend.adopt")
        loader = Loader(Dataset(tmp_path, device=0), 320, shuffle=True, shuffle_window=320)
        assert sorted(read_columns(loader)["x"]) == list(range(96 * 50))
        assert len(machine.parquet_reads) <= len(loader)
        assert sum(read.rows for read in machine.parquet_reads) <= (96 + 16) * 50


def test_rows_left_over_stay_ragged_though_all_lists_are_padded(tmp_path):
    write(tmp_path, rows=2 * ROWS)
    assert beside_decoding(tmp_path, "arrow", 300, "pad") == (3 + 3, 0)
    assert beside_decoding(tmp_path, "arrow", 280, "pad") == (7 + 3, 1)


@pytest.mark.parametrize(("decoder", "staged"), [("pages", 1), ("arrow", 4)])
def test_the_page_decoder_writes_where_the_gpu_copies_from(tmp_path, monkeypatch, decoder, staged):
    """Only the narrow column is too small to be worth a copy of its own."""
    ids = np.arange(20_000)
    lists = pa.ListArray.from_arrays(np.append(ids, len(ids)), -ids)
    table = pa.table({"narrow": ids.astype(np.int8), "ids": ids, "lists": lists})
    pq.write_table(table, tmp_path / "a.parquet")
    with simulate(gpus=1, cudf=False) as machine:
        from merlin_lite.backends.cuda import gpu

        arrays, copy = [], gpu._copy_step
        monkeypatch.setattr(gpu, "_copy_step", lambda *a: arrays.append(len(a[1])) or copy(*a))
        loader = Loader(Dataset(tmp_path, device=0, decoder=decoder), len(ids))
        assert read_columns(loader) == table.to_pydict()
        assert arrays == [staged]
        assert (machine.counts - machine.counts_on()).syncs == 2
        loader.stop()
        assert not machine.live_bytes["pinned"]


def test_a_long_column_starts_no_idle_blocks_for_the_short_ones():
    long = pa.ListArray.from_arrays([0, 200_000], np.zeros(200_000, np.int8))

    def blocks(short):
        with simulate(gpus=1) as machine:
            table = pa.table({"long": long} | {f"y{i}": [[1]] for i in range(short)})
            list(Loader(Dataset(table, device=0), 1))
            return machine.blocks["copy_lists"]

    alone = blocks(0)
    assert alone > 50
    assert blocks(20) == alone + 20


def test_a_cached_epoch_takes_as_many_windows_at_once_as_the_limit_allows(tmp_path, monkeypatch):
    monkeypatch.setattr("merlin_lite.plan.budget._LEAST_LOAD_ROWS", 1)
    write(tmp_path, rows=16 * ROWS)
    options = {"cache": True, "shuffle_window": ROWS}
    (roomy, _), (tight, peak) = (cost(tmp_path, memory_limit=n, **options) for n in (2**30, 2**20))
    assert roomy == cost(write(tmp_path), **options)[0]
    assert roomy.launches < tight.launches < 16 * roomy.launches
    assert peak <= 2**20
