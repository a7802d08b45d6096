import logging
import random
import warnings

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from merlin_lite import Dataset, Loader
from merlin_lite._sources.parquet.source import ParquetSource
from tests import reference
from tests.support import batch_ids, flat, numbered_table, write_layout

layouts = st.lists(st.lists(st.integers(0, 25), max_size=3), min_size=1, max_size=4)
jobs = st.fixed_dictionaries(
    {
        "global_size": st.integers(1, 4),
        "batch_size": st.integers(1, 12),
        "drop_last": st.booleans(),
        "even_steps": st.booleans(),
        "shuffle": st.booleans(),
        "shuffle_window": st.sampled_from([1, 5, 16, 33, "all"]),
        "cache": st.booleans(),
        "seed": st.integers(-3, 2**70),
        "threads": st.integers(1, 3),
    }
)


def all_ranks(dataset, world, epoch=0, **options):
    ranks = []
    for rank in range(world):
        loader = Loader(dataset, global_size=world, global_rank=rank, **options)
        loader.set_epoch(epoch)
        ranks.append(batch_ids(loader))
        assert len(ranks[-1]) == len(loader)
    return ranks


def check_against_reference(dataset, row_groups, job, epoch, in_memory):
    job = dict(job)
    world, rows = job.pop("global_size"), sum(row_groups)
    shares = reference.shares(range(rows), world)
    if job["shuffle"]:
        window = max(1, rows) if job["shuffle_window"] == "all" else job["shuffle_window"]
        shares = reference.shuffled_shares(
            *(row_groups, world, job["seed"], epoch, window, job["batch_size"]),
            in_memory=in_memory,
            cache=job["cache"],
            sweeps=job.get("sweeps", 1),
        )
    expected = reference.batches(shares, job["batch_size"], job["drop_last"], job["even_steps"])
    if expected is None:
        with pytest.raises(ValueError, match=r"drop_last=True.*even_steps=False"):
            all_ranks(dataset, world, epoch, **job)
        return
    if rows and not any(expected):
        with pytest.raises(ValueError, match="no batches"):
            all_ranks(dataset, world, epoch, **job)
        return

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This epoch has no batches")
        ranks = all_ranks(dataset, world, epoch, **job)
    assert ranks == expected

    # The rules themselves, in case the reference shares a mistake.
    seen = flat(flat(ranks))
    assert len(set(seen)) == len(seen)
    assert job["drop_last"] or sorted(seen) == list(range(rows))
    assert all(0 < len(batch) <= job["batch_size"] for batch in flat(ranks))
    assert not job["even_steps"] or len(set(map(len, ranks))) == 1


def test_parquet_follows_the_reference(target, tmp_path_factory):
    @given(layouts, jobs, st.integers(0, 3))
    @settings(max_examples=200 if target.device.type == "cpu" else 20)
    def check(layout, job, epoch):
        dataset = target.dataset(write_layout(tmp_path_factory.mktemp("layout"), layout))
        check_against_reference(dataset, flat(layout), job, epoch, in_memory=False)

    check()


def test_sliced_and_chunked_tables_follow_the_reference(target):
    @given(st.lists(st.integers(0, 30), min_size=1, max_size=4), jobs, st.integers(0, 3))
    @settings(max_examples=100 if target.device.type == "cpu" else 10)
    def check(chunks, job, epoch):
        starts = np.cumsum([0, *chunks[:-1]]).tolist()
        pieces = [
            numbered_table(n + 5, at - 3).slice(3, n) for n, at in zip(chunks, starts, strict=True)
        ]
        dataset = target.dataset(pa.concat_tables(pieces))
        check_against_reference(dataset, chunks, job, epoch, in_memory=True)

    check()


@pytest.mark.parametrize("more", [{}, {"cache": True}, {"sweeps": 3}], ids=str)
@pytest.mark.parametrize("in_memory", [False, True])
def test_many_lanes_follow_the_reference(target, tmp_path, more, in_memory):
    job = {"global_size": 2, "batch_size": 333, "drop_last": False, "even_steps": True}
    job |= {"shuffle": True, "shuffle_window": 600, "cache": False, "seed": 5} | more
    source = numbered_table(3003) if in_memory else write_layout(tmp_path, [[900, 103], [2000]])
    check_against_reference(target.dataset(source), [900, 103, 2000], job, 1, in_memory)


def test_windows_whose_lists_are_all_empty(target):
    table = pa.table({"items": pa.array([[]] * 40 + [[1, 2]], pa.list_(pa.int64()))})
    batches = list(Loader(target.dataset(table), 4, shuffle=True, shuffle_window=8))
    assert flat(features["items__values"].tolist() for features, _ in batches) == [1, 2]
    assert sum(len(features["items__offsets"]) - 1 for features, _ in batches) == 41


def test_the_order_of_a_given_window_ignores_memory_threads_partitions_and_global_randomness(
    tmp_path,
):
    dataset = Dataset(write_layout(tmp_path, [[3000, 500], [1500]]), device="cpu")
    options = {"batch_size": 64, "shuffle": True, "shuffle_window": 700}
    expected = all_ranks(dataset, 2, **options)
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    assert all_ranks(dataset, 2, memory_limit="90KiB", threads=4, **options) == expected
    assert all_ranks(dataset.repartition(7), 2, threads=1, **options) == expected


@pytest.mark.parametrize(
    ("width", "rows", "options", "expected"),
    [
        (512, 600_000, {}, 600_000),
        (512, 600_000, {"memory_limit": "512MiB"}, 524_288),
        (4096, 600_000, {"memory_limit": "512MiB"}, 65_536),
        (4096, 600_000, {}, 120_000),
        (4096, 600_000, {"sweeps": 4}, 75_000),
        (1, 6_000_000, {"global_size": 2, "global_rank": 0}, 3_000_000),
        (248, 6_000_000, {"global_size": 2, "global_rank": 0}, 1_500_000),
        (248, 6_000_000, {"global_size": 2, "global_rank": 0, "lanes": 64}, 2_000_000),
    ],
)
def test_the_default_window_follows_from_the_share_and_the_limit(width, rows, options, expected):
    chunk = pa.FixedSizeListArray.from_arrays(np.zeros(width * 10_000, np.int8), width)
    table = pa.table({"x": pa.chunked_array([chunk] * (rows // 10_000))})
    assert Loader(Dataset(table), 8, True, **options)._engine.progress.window() == expected


def test_files_come_in_natural_order(tmp_path):
    dataset = Dataset(write_layout(tmp_path, [[2]] * 12), device="cpu")
    assert flat(batch_ids(Loader(dataset, 5))) == list(range(24))


def test_a_ranks_rows_change_unless_there_is_a_cache(tmp_path):
    dataset = Dataset(write_layout(tmp_path, [[2000]]), device="cpu")

    def first_shares(cache):
        epochs = [
            all_ranks(dataset, 2, e, batch_size=99, shuffle=True, cache=cache) for e in range(4)
        ]
        return [flat(ranks[0]) for ranks in epochs]

    assert len({frozenset(share) for share in first_shares(cache=False)}) == 4
    one, other, *_ = first_shares(cache=True)
    assert set(one) == set(other)
    assert one != other


def test_drop_last_leaves_out_other_rows_each_epoch(tmp_path):
    dataset = Dataset(write_layout(tmp_path, [[103]]), device="cpu")
    loader = Loader(dataset, 10, shuffle=True, shuffle_window=2, drop_last=True)
    assert len({frozenset(flat(batch_ids(loader))) for _ in range(4)}) == 4


def test_each_window_draws_on_all_of_a_frame():
    dataset = Dataset(pa.table({"id": np.arange(400_000)}), device="cpu")
    features, _ = next(iter(Loader(dataset, 4096, shuffle=True, shuffle_window=4096)))
    assert set((features["id"] // 40_000).tolist()) == set(range(10))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_rank_decodes_each_row_group_of_its_share_once(tmp_path, monkeypatch, shuffle):
    dataset = Dataset(write_layout(tmp_path, [[50] * 10] * 2), device="cpu", decoder="arrow")
    scanned, scan = [], ParquetSource.scan
    monkeypatch.setattr(
        ParquetSource,
        "scan",
        lambda self, piece, *rest: scanned.append(piece) or scan(self, piece, *rest),
    )
    monkeypatch.setattr("merlin_lite.plan.budget._LEAST_LOAD_ROWS", 1)
    loader = Loader(dataset, 16, shuffle, global_size=3, global_rank=1, shuffle_window=70)
    delivered = {row // 50 for row in flat(batch_ids(loader))}
    # Each of the five lanes may come back to the one that it started in.
    assert set(scanned) == delivered
    assert len(scanned) <= len(delivered) + 5 * shuffle


def test_an_epoch_with_rows_but_no_batches_is_refused():
    with pytest.raises(ValueError, match=r"no batches: 3 rows.*drop_last=False"):
        list(Loader(Dataset(numbered_table(3)), 4, drop_last=True))


def test_an_epoch_with_no_rows_warns():
    with pytest.warns(UserWarning, match="no batches.*no rows") as caught:
        assert list(Loader(Dataset(numbered_table(0)), 4)) == []
    assert caught[0].filename == __file__


class TestWorld:
    @pytest.fixture
    def dataset(self):
        return Dataset(numbered_table(10), device="cpu")

    def test_it_is_settled_anew_for_each_pass(self, dataset, monkeypatch):
        loader = Loader(dataset, 5)
        assert len(batch_ids(loader)) == 2
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        assert batch_ids(loader) == [[5, 6, 7, 8, 9]]
        assert len(loader) == 1
        assert len(batch_ids(Loader(dataset, 5, global_size=1))) == 2

    @pytest.mark.parametrize(("rank", "lines"), [("0", 1), ("1", 0)])
    def test_rank_zero_says_once_that_it_was_inferred(
        self, dataset, monkeypatch, caplog, rank, lines
    ):
        monkeypatch.setenv("RANK", rank)
        monkeypatch.setenv("WORLD_SIZE", "2")
        loader = Loader(dataset, 5)
        with caplog.at_level(logging.INFO, "merlin_lite"):
            list(loader), list(loader)
        assert ["global_size=1" in line for line in caplog.messages] == [True] * lines

    @pytest.mark.parametrize("half", [{"global_size": 2}, {"global_rank": 0}])
    def test_half_a_pair_is_refused(self, dataset, half):
        with pytest.raises(ValueError, match="Pass both or neither"):
            Loader(dataset, 5, **half)

    def test_half_a_pair_in_the_environment_is_refused(self, dataset, monkeypatch):
        monkeypatch.setenv("WORLD_SIZE", "2")
        with pytest.raises(ValueError, match="WORLD_SIZE is given but RANK is not"):
            len(Loader(dataset, 5))
