from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from merlin_lite import CheckpointError, DataError, Dataset, DeviceError, Hash, Loader
from merlin_lite.schema import ColumnSchema, Schema
from tests.io.test_views import TABLE, ids, loaded, stored
from tests.support import read_columns


def numbers(start, stop, **options):
    return Dataset({"id": np.arange(start, stop)}, device="cpu", **options)


def test_formats_and_views_mix_in_exact_counts(target, tmp_path):
    mixed = Dataset.mix(
        [
            target.dataset(stored(tmp_path)).filter([("id", "<", 200)]),
            target.dataset(stored(tmp_path, TABLE[200:220], "jsonl")),
            target.dataset(TABLE[300:].select(TABLE.column_names[::-1])),
        ],
        weights=[5, 2, 3],
        rows=300,
    )
    expected = [*range(150), *list(range(200, 220)) * 3, *range(300, 390)]
    assert read_columns(Loader(mixed, 64))["id"] == expected
    assert loaded(mixed, shuffle=True) == TABLE.take(sorted(expected)).to_pylist()


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "cache": True}])
def test_each_epoch_goes_on_where_the_last_one_ended(tmp_path, options):
    large = Dataset(stored(tmp_path, TABLE[100:]), columns="id")
    loader = Loader(Dataset.mix([numbers(0, 40), large], [1, 3], rows=240), 32, **options)
    for epoch in range(4):
        small = [i % 40 for i in range(60 * epoch, 60 * epoch + 60)]
        expected = small + [100 + i % 500 for i in range(180 * epoch, 180 * epoch + 180)]
        assert sorted(read_columns(loader)["id"]) == sorted(expected)


def test_a_fault_in_a_later_epoch_is_raised_in_sweeps_too():
    dataset = Dataset({"id": [1] * 150 + [300] * 50}, dtypes={"id": "int8"}, device="cpu")
    loader = Loader(Dataset.mix([dataset], rows=100), 10, shuffle=True, sweeps=2)
    assert len(list(loader)) == 10
    with pytest.raises(DataError, match="300"):
        list(loader)


def test_a_later_epoch_resumes_on_other_ranks():
    def loader(rank, world):
        mixed = Dataset.mix([numbers(0, 1000), numbers(1000, 5000)], rows=600)
        return Loader(mixed, 20, shuffle=True, global_size=world, global_rank=rank)

    first = loader(0, 1)
    first.set_epoch(3)
    with first:
        seen, state = next(first)[0]["id"].tolist(), first.state_dict()
    for rank in range(2):
        (resumed := loader(rank, 2)).load_state_dict(state)
        seen += read_columns(resumed)["id"]
    assert sorted(seen) == [*range(360, 480), *range(2440, 2920)]


@pytest.mark.parametrize(
    ("world", "batch", "options"),
    [(1, 1000, {}), (1, 200, {}), (4, 64, {"cache": True}), (2, 256, {"sweeps": 3})],
)
def test_every_global_batch_has_the_proportions(tmp_path, world, batch, options):
    table, weights = pa.table({"id": np.arange(10_000, 19_000)}), np.array([0.263, 0.621, 0.116])
    datasets = [numbers(0, 700), Dataset(stored(tmp_path, table)), numbers(20_000, 29_000)]
    mixed = Dataset.mix(datasets, weights, rows=12_345)
    loaders = [
        Loader(mixed, batch, True, global_size=world, global_rank=rank, **options)
        for rank in range(world)
    ]
    for step in list(zip(*map(list, loaders), strict=True))[:-1]:
        sources = np.concatenate([features["id"] for features, _ in step]) // 10_000
        assert np.bincount(sources) / len(sources) == pytest.approx(weights, abs=0.02)


def test_by_default_every_row_comes_once():
    mixed = Dataset.mix([numbers(0, 7), numbers(7, 7), numbers(7, 10)])
    assert ids(mixed) == read_columns(Loader(mixed, 4))["id"] == list(range(10))
    assert mixed.filter([("id", ">", 99)]).compute().shape == (0, 1)


def test_a_tiny_source_repeats_in_few_pieces():
    mixed = Dataset.mix([numbers(0, 3)], rows=200_000)
    assert mixed.npartitions == 4
    assert read_columns(Loader(mixed, 50_000))["id"] == [i % 3 for i in range(200_000)]


def test_a_mix_of_mixes_keeps_the_inner_proportions():
    inner = Dataset.mix([numbers(0, 100), numbers(100, 200)], [3, 1])
    mixed = Dataset.mix([inner, numbers(200, 300)], [1, 1], rows=80)
    assert Counter(i // 100 for i in ids(mixed)) == {0: 30, 1: 10, 2: 40}


def test_views_of_a_mix_keep_repeats_on_one_side():
    mixed = Dataset.mix([numbers(0, 10), numbers(100, 200)], [1, 1], rows=100)
    train, valid = mixed.split([0.8, 0.2])
    assert not set(ids(train)) & set(ids(valid))
    assert Counter(i // 100 for i in ids(valid)) == {0: 10, 1: 10}
    assert ids(mixed.filter([("id", "<", 2)])) == [0, 1] * 5
    assert sum(read_columns(Loader(mixed.downsample(0.5, weight="w"), 9))["w"]) == 100


def test_stored_types_may_differ_where_tensors_do_not(target, tmp_path):
    options = {"encode": {"name": Hash(99)}, "fill_null": 7}
    narrow = pa.table({"id": pa.array([1, None], "int16"), "name": ["a", "b"]})
    wide = pa.table({"id": [2, 3], "name": pa.array(["b", "a"]).dictionary_encode()})
    first = target.dataset(stored(tmp_path, narrow), **options)
    mixed = Dataset.mix([first, target.dataset(wide, dtypes={"id": "int16"}, **options)])
    a, b = read_columns(Loader(first, 2))["name"]
    expected = {"id": [1, 7, 2, 3], "name": [a, b, b, a]}
    assert read_columns(Loader(mixed, 4)) == expected
    assert read_columns(Loader(mixed.to_parquet(tmp_path / "out", progress=False), 4)) == expected


def test_the_schema_holds_for_all_sources():
    def tagged(start, stop, tag):
        column = ColumnSchema("id", [tag], {"domain": {"min": start, "max": stop - 1}})
        return numbers(start, stop, schema=Schema([column]))

    mixed = Dataset.mix([tagged(2, 5, "categorical"), tagged(5, 9, "item")])
    assert mixed.schema == tagged(2, 9, "categorical").schema + tagged(2, 9, "item").schema
    assert read_columns(Loader(mixed, 4))["id"] == list(range(2, 9))


def test_checkpoints_cover_the_sources_and_their_shares():
    a, b = numbers(0, 50), numbers(50, 100)
    state = Loader(Dataset.mix([a, b], [3, 1]), 8).state_dict()
    Loader(Dataset.mix([a, b], [0.75, 0.25]), 8).load_state_dict(state)
    for other in Dataset.mix([a, b], [1, 3]), Dataset.mix([b, a], [3, 1]):
        with pytest.raises(CheckpointError, match="fingerprint"):
            Loader(other, 8).load_state_dict(state)


def test_a_mix_guards_the_files_of_its_sources(tmp_path):
    stored(tmp_path, pa.table({"id": [1], "x": [0.5]}), name="a")
    stored(tmp_path, pa.table({"id": [2]}), name="b")
    mixed = Dataset.mix([Dataset({"id": [0], "x": [0.5]}), Dataset(tmp_path)])
    with pytest.raises(DataError, match=r"b\.parquet has no 'x'"):
        Loader(mixed, 2)
    mixed.schema = mixed.schema.select_by_name("id")
    with pytest.raises(ValueError, match="which this dataset is read from"):
        mixed.to_parquet(tmp_path, overwrite=True)


def times(unit):
    return {"id": np.array([1], f"datetime64[{unit}]")}


@pytest.mark.parametrize(
    ("first", "second", "options", "message"),
    [
        ({"id": [1]}, {"id": [1], "x": [2]}, {}, "dataset 1 has 'x', which dataset 0 lacks"),
        ({"id": [1]}, {"id": [1.5]}, {}, "'id' is int64 in the first and float64 in the second"),
        ({"id": [1]}, {"id": [[1]]}, {}, r"has the shape \(None,\) in the first"),
        ({"id": [1]}, {"id": [1]}, {"encode": {"id": Hash(5)}}, r"encode= is None.*Hash\(5\)"),
        ({"id": [1]}, {"id": [1]}, {"fill_null": 0}, "fill_null= is None in the first and 0"),
        ({"id": [1]}, {"id": [1.0]}, {"dtypes": {"id": "int64"}}, "no type holds all"),
        ({"id": [1]}, times("ms"), {}, r"int64 in the first and timestamp\[ms\]"),
        (times("s"), times("ms"), {}, r"timestamp\[s\] in the first and timestamp\[ms\]"),
    ],
)
def test_datasets_that_cannot_be_mixed(first, second, options, message):
    with pytest.raises(DataError, match=message):
        Dataset.mix([Dataset(first), Dataset(second, **options)])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "negative"),
        ([0, 0], "all zero"),
        ([1], "2 datasets but 1 weights"),
        ([1, 1], "Dataset 1 of the mix has no rows"),
    ],
)
def test_bad_weights_are_explained(weights, message):
    with pytest.raises(ValueError, match=message):
        Dataset.mix([numbers(0, 5), numbers(0, 0)], weights)


def test_devices_must_agree(gpu_target):
    on_gpu = gpu_target.dataset({"id": [1]})
    assert Dataset.mix([Dataset({"id": [2]}), on_gpu]).device == on_gpu.device
    with pytest.raises(DeviceError, match="devices cpu and cuda"):
        Dataset.mix([numbers(0, 5), on_gpu])
