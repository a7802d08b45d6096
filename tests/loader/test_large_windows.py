"""The host's kernels for large shuffled windows, against Arrow's `take`."""

import ctypes
import mmap
import multiprocessing
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

from merlin_lite import Dataset, Loader, Truncate
from merlin_lite._pipeline import feed, mixing
from merlin_lite.backends.host import narrow_columns, picks, short_lists
from merlin_lite.backends.host.backend import HostBackend
from merlin_lite.backends.layout import Column, Layout, Take
from merlin_lite.plan.gather import GatherPlan, Lanes
from merlin_lite.plan.spans import Spans

ROWS = 150_003  # several loads, so that rows are carried over
OPTIONS = {"batch_size": 999, "shuffle": True, "shuffle_window": 70_001}


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(module, name):
        kernel = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a: counts.update([name]) or kernel(*a))

    count(narrow_columns, "shuffle_lanes")
    count(short_lists, "weave_strands")
    count(feed, "mix")
    return counts


def numbers(rng, dtype, count):
    return rng.integers(np.iinfo(dtype).max, size=count, dtype=dtype)


def lists(lengths, values):
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), values)


def write(tmp_path, columns):
    table = pa.table({"id": np.arange(ROWS), **columns})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=20_001, use_dictionary=False)
    return table


def epoch(tmp_path, **options):
    batches = [features for features, _ in Loader(Dataset(tmp_path), **OPTIONS | options)]
    ids = torch.cat([batch["id"] for batch in batches])
    assert ids.sort().values.equal(torch.arange(ROWS))
    return batches, ids.numpy()


@pytest.mark.parametrize("cache", [False, True])
def test_narrow_columns_in_any_number(tmp_path, calls, cache):
    rng, counts = np.random.default_rng(0), {"int8": 4, "int16": 7, "int32": 9, "int64": 1}
    columns = {f"{t}_{i}": numbers(rng, t, ROWS) for t, n in counts.items() for i in range(n)}
    pairs = numbers(rng, "int16", (ROWS, 2))
    write(tmp_path, columns | {"pair": pa.FixedSizeListArray.from_arrays(pairs.ravel(), 2)})
    batches, ids = epoch(tmp_path, cache=cache)
    for name, values in (columns | {"pair": pairs}).items():
        assert np.array_equal(torch.cat([batch[name] for batch in batches]), values[ids])
    assert calls["shuffle_lanes"] >= 4


@pytest.mark.parametrize("options", [{}, {"cache": True}, {"lanes": 7}, {"sweeps": 2}], ids=str)
def test_a_window_of_many_slabs_is_shuffled_in_two_levels(tmp_path, monkeypatch, calls, options):
    rng = np.random.default_rng(0)
    lengths = rng.poisson(1, ROWS)
    narrow = {f"x{i}": numbers(rng, t, ROWS) for i, t in enumerate(["int8", *["int32"] * 5])}
    write(tmp_path, {"items": lists(lengths, np.arange(ROWS).repeat(lengths))} | narrow)
    if "lanes" in options:  # which are then shared
        monkeypatch.setattr("merlin_lite.plan.global_steps.GlobalSchedule.is_shared", True)
    _, expected = epoch(tmp_path, **options)
    assert not calls["mix"]

    monkeypatch.setattr("merlin_lite.plan.budget._MOST_BATCHES_PER_SLAB", 9)
    monkeypatch.setattr(mixing, "TASK_ROWS", 10_000)
    batches, ids = epoch(tmp_path, **options)
    assert calls["mix"]
    assert np.array_equal(ids, expected)
    for name, values in narrow.items():
        assert np.array_equal(torch.cat([batch[name] for batch in batches]), values[ids])
    items = torch.cat([batch["items__values"] for batch in batches])
    assert np.array_equal(items, ids.repeat(lengths[ids]))


@pytest.mark.parametrize("seed", range(3))
def test_any_lanes_batches_and_slabs_give_the_same_rows(tmp_path, monkeypatch, calls, seed):
    rng, rows = np.random.default_rng(seed), 3_001
    lengths = rng.poisson([1, 3, 4][seed % 3], rows)
    narrow = {f"x{i}": numbers(rng, t, rows) for i, t in enumerate(["int8", "int32"] * 3)}
    items = lists(lengths, np.arange(rows).repeat(lengths))
    table = pa.table({"id": np.arange(rows), "items": items} | narrow)
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=701)
    dataset = Dataset(tmp_path)

    def joined(options):
        batches = [features for features, _ in Loader(dataset, shuffle=True, **options)]
        return {key: torch.cat([batch[key] for batch in batches]).numpy() for key in batches[0]}

    for lanes in 1, 2, 3, 4, 7, 16, 33:
        options = {"lanes": lanes, "global_size": int(rng.integers(1, 4)), "global_rank": 0}
        options |= {"batch_size": int(rng.integers(20, 300)), "cache": bool(rng.integers(2))}
        options["shuffle_window"] = int(rng.integers(200, rows))
        expected = joined(options)
        with monkeypatch.context() as patch:
            patch.setattr(picks, "_LEAST_WINDOW", 0)
            patch.setattr(picks, "_LEAST_MEAN_RUN", 0)
            patch.setattr("merlin_lite.plan.budget._LEAST_LOAD_ROWS", 1)
            patch.setattr("merlin_lite.plan.budget._MOST_BATCHES_PER_SLAB", rng.choice([3, 999]))
            found = joined(options)
        ids = expected["id"]
        assert all(np.array_equal(found[key], expected[key]) for key in expected)
        assert all(np.array_equal(found[name], values[ids]) for name, values in narrow.items())
        assert np.array_equal(found["items__values"], ids.repeat(lengths[ids]))
    assert min(calls["shuffle_lanes"], calls["weave_strands"]) >= 4


@pytest.fixture(scope="module")
def stored_lists(tmp_path_factory):
    rng = np.random.default_rng(0)
    lengths = rng.poisson(1, ROWS) * rng.choice([1, 1, 1, 9], ROWS)
    giant = np.where(np.arange(ROWS) == 5, 70_000, lengths)
    pairs = pa.FixedSizeListArray.from_arrays(numbers(rng, "int16", 2 * lengths.sum()), 2)
    columns = {
        "plain": lists(lengths, numbers(rng, "int64", lengths.sum())),
        "giant": lists(giant, numbers(rng, "int8", giant.sum())),
        "pairs": lists(lengths, pairs),
        "empty": lists(0 * lengths, numbers(rng, "int32", 0)),
    }
    write(folder := tmp_path_factory.mktemp("lists"), columns)
    return folder, columns


@pytest.mark.parametrize("keep", [None, "first", "last"])
@pytest.mark.parametrize("batch_size", [999, 30_000])
def test_lists_of_any_length(stored_lists, calls, keep, batch_size):
    folder, columns = stored_lists
    transforms = keep and [Truncate(3, keep=keep)]
    batches, ids = epoch(folder, transforms=transforms, batch_size=batch_size)
    for name, column in columns.items():
        rows = column.take(ids)
        items = rows.flatten()
        if keep:
            row, offsets = pc.list_parent_indices(rows).to_numpy(), rows.offsets.to_numpy()
            item = np.arange(len(items))
            from_kept_end = item - offsets[row] if keep == "first" else offsets[row + 1] - 1 - item
            items = items.filter(from_kept_end < 3)
        values = torch.cat([batch[f"{name}__values"] for batch in batches])
        assert values.shape == ((len(items), 2) if name == "pairs" else (len(items),))
        assert np.array_equal(values.ravel(), items.flatten() if name == "pairs" else items)

        lengths = np.minimum(pc.list_value_length(rows), 3 if keep else 10**6)
        for batch, start in zip(batches, range(0, ROWS, batch_size), strict=True):
            offsets = np.append(0, np.cumsum(lengths[start : start + batch_size]))
            assert np.array_equal(batch[f"{name}__offsets"], offsets)
            assert len(batch[f"{name}__values"]) == offsets[-1]
    assert keep or calls["weave_strands"] >= 4


def gather_beside_a_forbidden_page():
    size = 4 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 2 * size), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), size, 0)
    offsets = np.append(np.arange(size + 1), [size] * 9)  # the last lists are empty
    rows, backend = range(len(offsets) - 1), HostBackend(room=2**20)
    for window, is_repacked in (len(rows), True), (64, False):
        plan = GatherPlan(Lanes(0, len(rows), 0, len(rows), 0, 1, window).table(), [0, len(rows)])
        (picked,) = backend.pick(Spans.between(0, len(rows)), plan)
        chunks = [Column(memory[:size], (offsets,))]
        (gathered,) = backend.take([Take(chunks, Layout(memory.dtype, 1), picked, plan.cuts)])
        assert (picked.repacking is not None, len(gathered.column.values)) == (is_repacked, size)


def test_copying_whole_lines_never_reads_from_the_next_page():
    process = multiprocessing.get_context("fork").Process(target=gather_beside_a_forbidden_page)
    process.start()
    process.join()
    assert process.exitcode == 0
