"""Reading ahead into the next epoch."""

import gc
import threading

import numpy as np
import pyarrow as pa
import pytest

from merlin_lite import DataError, Dataset, EmbeddingOperator, Loader
from merlin_lite._pipeline.decoding import Decoding
from merlin_lite._sources.parquet.page_decoder.decoder import PageDecoder
from tests.support import batch_ids, flat, loader_threads, write_layout

pytestmark = pytest.mark.usefixtures("counted_by_arrow")

# Several slabs to an epoch.
OPTIONS = {"batch_size": 30, "shuffle": True, "shuffle_window": 200, "memory_limit": "48KiB"}


@pytest.fixture
def folder(tmp_path):
    return write_layout(tmp_path, [[250] * 4] * 2)


def settle():
    for thread in loader_threads():
        thread.join(30)
    assert not loader_threads()


def from_cold(dataset, epoch, **options):
    with Loader(dataset, **OPTIONS | options) as loader:
        loader.set_epoch(epoch)
        return batch_ids(loader)


def after_an_epoch(dataset, **options):
    loader = Loader(dataset, **OPTIONS | options)
    loader.set_epoch(0)
    list(loader)
    settle()
    return loader


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"cache": True}, {"shuffle": False}])
def test_epochs_are_the_same_as_from_cold(target, folder, options):
    dataset, epochs = target.dataset(folder), [0, 1, 2, 2, 7]
    options = options | {"global_size": 3, "global_rank": 1}
    with Loader(dataset, **OPTIONS | options) as loader:
        found = []
        for epoch in epochs:
            loader.set_epoch(epoch)
            found.append(batch_ids(loader))
    assert found == [from_cold(dataset, epoch, **options) for epoch in epochs]


def test_the_next_epoch_s_first_batch_needs_no_reading(folder, monkeypatch):
    expected = from_cold(Dataset(folder), 1)
    loader, release, decode = (
        after_an_epoch(Dataset(folder)),
        threading.Event(),
        PageDecoder.__call__,
    )
    monkeypatch.setattr(PageDecoder, "__call__", lambda *a: release.wait(5) and decode(*a))
    with loader:
        iterator = iter(loader)
        first = next(iterator)
        release.set()
        assert batch_ids([first, *iterator]) == expected


def test_the_head_start_repeats_no_work(folder, monkeypatch):
    loads, supply = [], Decoding.supply
    monkeypatch.setattr(Decoding, "supply", lambda *a: loads.append(a[1].count) or supply(*a))
    with after_an_epoch(Dataset(folder)) as loader:
        ahead = sum(loads) - 2_000
        list(loader)
    assert 0 < ahead < 2_000
    assert sum(loads) == 4_000 + ahead


@pytest.mark.parametrize("end", ["stop", "drop"])
def test_its_threads_end_by_themselves_and_its_memory_with_the_loader(folder, end):
    dataset = Dataset(folder)
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        loader = after_an_epoch(dataset)
        assert 0 < pa.total_allocated_bytes() - before <= 48 * 1024
        if end == "stop":
            loader.stop()
        else:
            del loader
        assert pa.total_allocated_bytes() == before
    finally:
        gc.enable()


def test_a_checkpoint_overrules_it(folder):
    dataset = Dataset(folder)
    with Loader(dataset, **OPTIONS) as saver:
        saver.set_epoch(1)
        next(saver), next(saver)
        state = saver.state_dict()
    with after_an_epoch(dataset) as loader:
        loader.load_state_dict(state)
        assert batch_ids(loader) == from_cold(dataset, 1)[2:]


def test_a_launcher_s_new_world_overrules_it(folder, monkeypatch):
    with after_an_epoch(Dataset(folder), shuffle=False) as loader:
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", "1")
        assert flat(batch_ids(loader)) == list(range(1_000, 2_000))


@pytest.mark.parametrize("mended", [False, True])
def test_a_fault_ahead_belongs_to_the_next_epoch(folder, mended):
    with Loader(Dataset(folder), **OPTIONS | {"shuffle": False}) as loader:
        loader.set_epoch(0)
        for step, _ in enumerate(loader):
            if step == 35:
                (folder / "part_0.parquet").rename(folder / "away")
        settle()
        if mended:
            (folder / "away").rename(folder / "part_0.parquet")
            assert flat(batch_ids(loader)) == list(range(2_000))
        else:
            with pytest.raises(DataError, match="part_0"):
                next(loader)


def test_seed_fn_is_not_called_early(folder):
    seeds = []
    after_an_epoch(Dataset(folder), seed_fn=lambda: seeds.append(1) or len(seeds))
    assert seeds == [1]


def test_a_frame_may_change_between_epochs():
    values = np.zeros(2_000)
    loader = after_an_epoch(Dataset({"a": values}))
    values += 1
    assert all(features["a"].all() for features, _ in loader)


def test_an_embedding_table_may_change_between_epochs(folder):
    table = np.zeros((2_000, 1), np.float32)
    loader = after_an_epoch(Dataset(folder), transforms=[EmbeddingOperator(table)])
    table += 1
    assert all(features["embeddings"].all() for features, _ in loader)


@pytest.mark.parametrize("started", [False, True])
def test_a_batch_size_assigned_meanwhile_keeps_to_the_limit(tmp_path, started):
    dataset, limit = Dataset(write_layout(tmp_path, [[5_000] * 40])), 2**21
    with Loader(dataset, 5, memory_limit=limit) as loader:
        loader.set_epoch(0)
        iterator = iter(loader)
        rows = len(next(iterator)[0]["id"]) if started else 0
        loader.batch_size = 8_000
        assert rows + sum(len(features["id"]) for features, _ in iterator) == 200_000
        settle()
        assert loader.stats()["peak_bytes"] <= limit
