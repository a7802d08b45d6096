import gc
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merlin_lite import Dataset, DeviceError, Hash, Loader
from merlin_lite._sources import reader
from merlin_lite.backends.host.backend import HostBackend
from merlin_lite.backends.host.picks import Picks
from merlin_lite.backends.layout import Column, Layout, Take
from merlin_lite.plan.budget import MIB, SLABS_ALIVE, Weights, fit_budget
from tests.forked import in_fresh_process
from tests.simulator import simulate

pytestmark = pytest.mark.usefixtures("counted_by_arrow")

ROWS, WIDTH = 60_000, 50  # 24 MB decoded
LIMIT = 4 * MIB


@pytest.fixture(scope="module", params=[2_000, ROWS], ids=["small groups", "one large group"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "a.parquet"
    items = pa.ListArray.from_arrays(np.arange(ROWS + 1) * WIDTH, np.arange(ROWS).repeat(WIDTH))
    table = pa.table({"id": np.arange(ROWS), "items": items})
    pq.write_table(
        table,
        path,
        row_group_size=request.param,
        data_page_size=32_768,
        use_dictionary=False,
        compression="none",
    )
    return path


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("window", [1_000, 6_000])
def test_the_host_holds_no_more_than_the_limit(path, shuffle, window):
    dataset = Dataset(path, device="cpu")
    loader = Loader(dataset, 100, shuffle, shuffle_window=window, memory_limit=LIMIT, threads=8)
    before, most, total = pa.total_allocated_bytes(), 0, 0
    gc.disable()
    try:
        for step, (features, _) in enumerate(loader):
            if step % 40 == 0:
                time.sleep(0.01)  # lets the threads get as far ahead as they may
            most = max(most, pa.total_allocated_bytes() - before)
            assert features["items__values"][::WIDTH].equal(features["id"])
            total += int(features["id"].sum())
    finally:
        gc.enable()
    assert total == ROWS * (ROWS - 1) // 2
    assert LIMIT / 16 < most <= LIMIT
    assert LIMIT / 16 < loader.stats()["peak_bytes"] <= LIMIT


@pytest.mark.parametrize("decoder", ["arrow", "cudf"])
def test_the_gpu_holds_no_more_than_the_limit(path, decoder):
    with simulate(gpus=1) as machine:
        dataset = Dataset(path, device=0, decoder=decoder)
        loader = Loader(
            dataset, 200, True, None, None, 4, 1, shuffle_window=3_000, memory_limit=LIMIT
        )
        assert sum(len(features["id"]) for features, _ in loader) == ROWS // 4
        assert LIMIT / 16 < machine.peak_bytes[0] + machine.peak_bytes["pinned"] <= LIMIT


def test_a_limit_too_small_for_the_window_says_what_would_do(path):
    dataset = Dataset(path, device="cpu")
    with pytest.raises(ValueError, match=r'window of 20,000 rows.*"9MiB".*lower shuffle_window'):
        Loader(dataset, 100, True, shuffle_window=20_000, memory_limit=LIMIT)
    next(Loader(dataset, 100, True, shuffle_window=20_000, memory_limit="9MiB"))
    with pytest.raises(ValueError, match="window of 60,000 rows"):
        next(Loader(dataset, 100, True, shuffle_window="all", memory_limit=LIMIT))


def test_a_cache_lies_outside_the_limit(path):
    options = {"shuffle_window": "all", "memory_limit": LIMIT, "cache": True}
    loader = Loader(Dataset(path, device="cpu"), 100, True, **options)
    assert sum(len(features["id"]) for features, _ in loader) == ROWS
    assert loader.stats()["cache_bytes"] > 5 * LIMIT
    assert loader.stats()["peak_bytes"] <= LIMIT


@given(st.integers(1, 10**5), st.integers(1, 10**6), st.integers(1, 10**4), st.integers(20, 36))
def test_a_budget_fits_its_limit_or_is_refused(row_bytes, window, batch_size, limit_bits):
    rows = np.full(100, 10**6)
    weights = Weights(rows, rows * row_bytes)
    try:
        budget = fit_budget(weights, weights, 2**limit_bits, window, batch_size)
    except ValueError:
        assert (window + 16 * batch_size) * (row_bytes + 24) + 32_768 > 2**limit_bits
        return
    assert budget.load_rows >= max(window, batch_size)
    assert budget.slab_rows >= batch_size
    held = ((1 + budget.overlap) * budget.load_rows + SLABS_ALIVE * budget.slab_rows) * row_bytes
    assert held + 5 * budget.chunk_bytes <= 2**limit_bits


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["arrow", "cudf"])
@pytest.mark.parametrize("memory", [1_000, 1_000_000, 1_500_000, 3_000_000])
def test_running_out_of_gpu_memory_names_the_setting(path, decoder, memory):
    with simulate(gpus=2, memory=memory) as machine:
        loader = Loader(Dataset(path, device=1, decoder=decoder), 100, True, shuffle_window=6_000)
        with pytest.raises(DeviceError, match=r"GPU 1 ran out of memory.*Lower memory_limit"):
            next(loader)
        gc.collect()
        assert machine.contexts == {1}


def test_lists_beyond_two_billion_items_in_a_window_do_not_wrap():
    row = 2**24
    chunk = Column(np.repeat(np.arange(3, dtype=np.int8), row), (np.arange(4) * row,))
    picks = np.arange(130) % 3
    layout = Layout(np.dtype(np.int8), depth=1)
    (gathered,) = HostBackend().take([Take([chunk], layout, Picks(picks), [0, 129, 130])])
    values, offsets = gathered.outputs
    assert values.cuts == [0, 129 * row, 130 * row]
    assert offsets.tensor[128:].tolist() == [2**31, 2**31 + row, 0, row]
    assert values.tensor[row - 1 :: row].tolist() == picks.tolist()


@pytest.mark.parametrize("kind", ["strings", "repeated strings", "struct"])
def test_what_is_decoded_only_to_be_dropped_counts_too(tmp_path, monkeypatch, kind):
    rows, options = 20_000, {"encode": {"a": Hash(9)}}
    values = [f"{i % 5 if 'repeated' in kind else i:01000}" for i in range(rows)]
    if kind == "struct":
        names, options = [f"f{i}" for i in range(8)], {"columns": "a.f0"}
        leaf = pa.FixedSizeListArray.from_arrays(np.zeros(rows * 16), 16)
        values = pa.StructArray.from_arrays([np.arange(rows), *[leaf] * 7], names)
    pq.write_table(pa.table({"a": values}), tmp_path / "a.parquet")

    sizes, flatten = [], reader.flatten
    monkeypatch.setattr(reader, "flatten", lambda *a: sizes.append(a[0].nbytes) or flatten(*a))
    list(
        Loader(
            Dataset(tmp_path, device="cpu", decoder="arrow", **options), 1000, memory_limit=LIMIT
        )
    )
    assert sum(sizes) > 4 * LIMIT
    assert max(sizes) < LIMIT / 4


def peak_of_an_epoch(path):
    options = {"shuffle_window": 2**19, "memory_limit": "30MiB", "threads": 8}
    for _ in Loader(Dataset(path, device="cpu"), 8192, shuffle=True, **options):
        pass
    return pa.default_memory_pool().max_memory()


@pytest.mark.slow
def test_a_gather_s_scratch_counts_too(tmp_path):
    ids = np.arange(3_000_000)
    pq.write_table(pa.table({"a": ids, "b": ids}), tmp_path / "a.parquet", row_group_size=16_384)
    assert 8 * MIB < in_fresh_process(peak_of_an_epoch, tmp_path) <= 30 * MIB
