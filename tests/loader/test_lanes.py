"""What the shuffle's lanes promise: a fair mix, steps that outlast the world, small states."""

import itertools
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from merlin_lite import CheckpointError, Dataset, Loader
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.text.source import TextSource
from tests import reference
from tests.support import batch_ids, flat, numbered_table, write_layout

ROWS, SIZE = 2_500, 384
FIXED = {"shuffle": True, "seed": 9, "lanes": 64, "shuffle_window": 640, "global_batch_size": SIZE}


def job(dataset, world, state=None, **options):
    loaders = [Loader(dataset, global_size=world, global_rank=n, **options) for n in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def steps_of(loaders, count=None):
    ranks = [batch_ids(itertools.islice(loader, count)) for loader in loaders]
    assert all(flat(ranks))
    return [sorted(flat(step)) for step in zip(*ranks, strict=True)]


def expected_steps(size=SIZE, epoch=0, sweeps=1):
    order = reference.shuffled(ROWS, 9, epoch, lanes=64, window=10, sweeps=sweeps)
    return list(map(sorted, reference.global_steps(order, size)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_layout(tmp_path_factory.mktemp("lanes"), [[700, 50], [1750]])


@pytest.mark.parametrize("world", [1, 2, 3, 4, 8, pytest.param(96, marks=pytest.mark.slow)])
def test_fixed_lanes_give_the_same_steps_on_any_world(folder, world):
    assert steps_of(job(Dataset(folder, device="cpu"), world, **FIXED)) == expected_steps()


@pytest.mark.slow
@pytest.mark.parametrize("cache", [False, True])
def test_and_from_any_source_on_any_device(target, tmp_path, cache):
    for source in numbered_table(ROWS), write_layout(tmp_path, [[ROWS]]):
        loaders = job(target.dataset(source), 3, **FIXED, cache=cache)
        assert [steps_of(loaders), steps_of(loaders)] == [expected_steps(epoch=n) for n in (0, 1)]


@pytest.mark.parametrize("size", [499, 1249])
def test_the_world_need_not_divide_the_step_nor_the_last_step_be_long(folder, size):
    options = FIXED | {"global_batch_size": size, "sweeps": 2}
    assert steps_of(job(Dataset(folder), 4, **options)) == expected_steps(size, sweeps=2)


@pytest.mark.parametrize("window", [640, "all"])
def test_shared_lanes_are_planned_in_blocks_that_have_no_say(folder, monkeypatch, window):
    options = FIXED | {"global_batch_size": 100, "shuffle_window": window, "sweeps": 2}
    whole = list(map(batch_ids, job(Dataset(folder), 3, **options)))
    monkeypatch.setattr("merlin_lite.plan.global_steps._BLOCK_RUNS", 128)
    assert list(map(batch_ids, job(Dataset(folder), 3, **options))) == whole


def test_shared_lanes_and_small_batches_stay_within_the_memory_limit():
    dataset = Dataset({"id": np.arange(1_000_000)}, device="cpu")
    options = {"shuffle": True, "lanes": 256, "global_size": 3, "global_rank": 0}
    Loader(dataset, 8192, **options).peek()  # which compiles the kernels
    with Loader(dataset, 32, memory_limit="64MiB", **options) as loader:
        tracemalloc.start()
        try:
            next(loader)
            assert tracemalloc.get_traced_memory()[1] < 64 << 20
        finally:
            tracemalloc.stop()


def test_a_saved_window_that_no_longer_fits_says_what_to_do(log):
    saver = Loader(log, 100, shuffle=True, shuffle_window="all")
    next(saver)
    options = {"shuffle": True, "shuffle_window": 1000, "memory_limit": "1MiB"}
    (loader,) = job(log, 1, saver.state_dict(), batch_size=100, **options)
    with pytest.raises(CheckpointError, match=r'window of 400,000 rows.*"4MiB".*set_epoch\(1\)'):
        next(loader)
    loader.set_epoch(1)
    assert len(next(loader)[0]["id"]) == 100


def test_a_batch_size_for_each_rank_will_do(folder):
    options = FIXED | {"global_batch_size": None, "batch_size": SIZE // 2}
    assert steps_of(job(Dataset(folder), 2, **options)) == expected_steps()


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("stop", [2, 6])
def test_a_run_goes_on_with_the_same_steps_on_other_ranks(folder, cache, stop):
    four = job(Dataset(folder), 4, **FIXED)
    before = steps_of(four, stop)
    three = job(Dataset(folder), 3, four[0].state_dict(), **FIXED, cache=cache)
    assert before + steps_of(three) == expected_steps()
    assert steps_of(three) == expected_steps(epoch=1)


def test_the_default_window_of_fixed_lanes_ignores_how_rows_are_stored(tmp_path):
    lengths = np.arange(4_000) // 40
    items = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), np.zeros(lengths.sum()))
    table = pa.table({"id": np.arange(4_000), "items": items})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)

    def first_step(source):
        options = {"lanes": 8, "global_batch_size": 64, "memory_limit": "2MiB"}
        return Loader(Dataset(source), shuffle=True, **options).peek()[0]["id"].tolist()

    assert first_step(tmp_path) == first_step(table)


def test_a_step_with_too_few_rows_for_the_ranks_is_refused(folder):
    with pytest.raises(ValueError, match="global_batch_size=2 has no row for some of the 3"):
        job(Dataset(folder), 3, **FIXED | {"global_batch_size": 2})
    with pytest.raises(ValueError, match="equal numbers of steps with batch_size=1"):
        job(Dataset(folder), 3, **FIXED | {"global_batch_size": 3})
    (saver,) = job(Dataset(folder), 1, **FIXED | {"global_batch_size": 2})
    state = saver.state_dict(consumed=len(list(saver)) - 1)
    with pytest.raises(CheckpointError, match="The 2 rows left"):
        list(job(Dataset(folder), 3, state, **FIXED)[0])


def test_arguments_that_do_not_go_together(folder):
    for sizes in {}, {"batch_size": 4, "global_batch_size": 4}:
        with pytest.raises(TypeError, match=r"either batch_size.*or global_batch_size"):
            Loader(Dataset(folder), **sizes)
    with pytest.raises(ValueError, match=r"needs no sweeps.*shuffle_window"):
        Loader(Dataset(folder), 4, shuffle=True, cache=True, sweeps=2)


def test_without_fixed_lanes_a_global_batch_is_rounded_down(folder):
    loader = Loader(Dataset(folder), global_batch_size=100, global_size=3, global_rank=0)
    assert loader.batch_size == len(loader.peek()[0]["id"]) == 33


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "a.parquet"
    pq.write_table(pa.table({"id": np.arange(400_000)}), path, row_group_size=100_000)
    return Dataset(path, device="cpu")


@pytest.mark.parametrize("world", [1, 4])
def test_every_batch_of_a_sorted_log_is_typical(log, world):
    options = {"global_size": world, "global_rank": 0, "drop_last": True, "shuffle_window": 4000}
    ids = np.stack([features["id"] for features, _ in Loader(log, 512, True, **options)])
    assert all(len(np.unique(batch // 50_000)) == 8 for batch in ids)
    assert ids.mean(axis=1).var() / (ids.var() / 512) < 4


def test_text_with_no_room_for_many_lanes_is_not_parsed_over_and_over(tmp_path, monkeypatch):
    for number, ids in enumerate(np.arange(200_000).reshape(20, -1)):
        pyarrow.csv.write_csv(pa.table({"id": ids}), tmp_path / f"{number}.csv")
    dataset, scan, scanned = Dataset(tmp_path, device="cpu"), TextSource.scan, []
    monkeypatch.setattr(TextSource, "scan", lambda *a: scanned.append(a[1]) or scan(*a))
    loader = Loader(dataset, 500, True, shuffle_window=1000, memory_limit="512KiB")
    ids = np.concatenate([features["id"] for features, _ in loader])
    assert np.array_equal(np.sort(ids), np.arange(200_000))
    assert len(scanned) <= 2 * 20
    assert (np.abs(np.diff(ids[::1000])) > 20_000).sum() >= 5


def test_sweeps_spread_a_users_rows_over_the_epoch(log):
    def quarters_met(sweeps):
        loader = Loader(log, 100_000, True, shuffle_window=4000, sweeps=sweeps)
        return np.mean(sum(np.isin(range(4000), x["id"].numpy() // 100) for x, _ in loader))

    assert quarters_met(1) < 1.1
    assert quarters_met(4) == 4


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_state_stays_small_on_many_ranks_and_after_many_resumes(log, shuffle):
    state = None
    for world in 1024, 1024, 1000, 96, 1023, 7, 1024:
        loader = Loader(log, 8, shuffle, global_size=world, global_rank=5)
        if state:
            loader.load_state_dict(state)
        next(loader), next(loader)
        state = loader.state_dict()
    assert state["remaining"]
    assert len(json.dumps(state)) < 1024


def test_a_worker_reads_only_its_own_batches_of_rows_in_order(monkeypatch):
    take, taken = MemorySource.take, []
    monkeypatch.setattr(MemorySource, "take", lambda *a: taken.append(a[1].total) or take(*a))
    info = type("Info", (), {"id": 1, "num_workers": 3, "seed": 1})
    loader = Loader(Dataset({"id": np.arange(75_000)}, device="cpu"), 10_000)
    monkeypatch.setattr("torch.utils.data.get_worker_info", lambda: info)
    ids = np.concatenate([features["id"] for features, _ in loader])
    assert np.array_equal(ids, np.r_[10_000:20_000, 40_000:50_000, 70_000:75_000])
    assert sum(taken) == len(ids)
