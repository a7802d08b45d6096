"""A span of very long rows among short ones, which an average does not show."""

import re
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import Dataset, Hash, Loader
from merlin_lite._columns.row_sizes import table_bytes
from merlin_lite._sources import uneven
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite.plan.budget import MIB
from tests.forked import in_fresh_process
from tests.io.writing import row_groups, table_of

ROWS, LONG, WIDTH = 10_000, 400, 4_000  # 12 MiB in the long rows
LIMIT = 2 * MIB


@cache
def table(at=6_000):
    lengths = np.full(ROWS, 2)
    lengths[at : at + LONG] = WIDTH
    ids = np.arange(ROWS)
    items = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), ids.repeat(lengths))
    return pa.table({"id": ids, "odd": ids % 2, "items": items})


def write(path, rows, **options):
    pq.write_table(rows, path, data_page_size=32_768, write_batch_size=8, **options)
    return path


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long rows")
    with pa.ipc.new_file(folder / "a.arrow", table().schema) as writer:
        writer.write_table(table(), 100)
    return {
        "parquet": write(folder / "a.parquet", table()),
        "at the start": write(folder / "b.parquet", table(0), row_group_size=4_000),
        "arrow": folder / "a.arrow",
        "frame": table(),
    }


def ids_of(loader):
    found = []
    for features, _ in loader:
        ids, lengths = features["id"].numpy(), np.diff(features["items__offsets"].numpy())
        assert np.array_equal(features["items__values"].numpy(), ids.repeat(lengths))
        found += ids.tolist()
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("parquet", {}),
        ("parquet", {"shuffle": True, "shuffle_window": 20}),
        ("parquet", {"shuffle": True, "cache": True, "batch_size": 100}),
        ("parquet", {"filters": [("odd", "==", 1)]}),
        ("at the start", {"global_size": 3, "global_rank": 0}),
        ("arrow", {}),
        ("frame", {}),
        ("frame", {"shuffle": True, "shuffle_window": 500, "batch_size": 100}),
    ],
    ids=str,
)
def test_what_fits_is_loaded_within_bounds_and_in_the_same_order(sources, kind, options):
    options = {"batch_size": 7, **options}
    dataset = Dataset(sources[kind], device="cpu", filters=options.pop("filters", None))
    bounded, free = Loader(dataset, memory_limit=LIMIT, **options), Loader(dataset, **options)
    assert ids_of(bounded) == ids_of(free)
    assert bounded.stats()["peak_bytes"] < 1.5 * LIMIT < free.stats()["peak_bytes"] / 2


def test_a_resume_among_the_long_rows(target, sources):
    def loader():
        options = {
            "shuffle_window": 20,
            "memory_limit": LIMIT,
            "global_size": 40,
            "global_rank": 24,
        }
        return Loader(target.dataset(sources["parquet"]), 7, True, **options)

    whole = [features["id"].tolist() for features, _ in loader()]
    first, resumed = loader(), loader()
    for _ in range(11):
        next(first)
    resumed.load_state_dict(first.state_dict())
    assert [features["id"].tolist() for features, _ in resumed] == whole[11:]


@pytest.mark.parametrize(
    ("kind", "options", "remedy"),
    [
        ("parquet", {"batch_size": 100}, "batch_size"),
        ("parquet", {"batch_size": 50, "shuffle": True, "shuffle_window": 1000}, "shuffle_window"),
        ("frame", {"batch_size": 100}, "batch_size"),
    ],
    ids=str,
)
def test_what_cannot_fit_is_refused_with_a_limit_that_does(sources, kind, options, remedy):
    dataset = Dataset(sources[kind], device="cpu")
    with pytest.raises(ValueError, match=f"far longer than the rest.*lower {remedy}") as refusal:
        Loader(dataset, memory_limit=LIMIT, **options)
    limit = int(re.search(r'"(\d+)MiB"', str(refusal.value))[1]) * MIB
    loader = Loader(dataset, memory_limit=limit, **options)
    assert sorted(ids_of(loader)) == list(range(ROWS))
    # The limit allows for two lanes that meet the long rows at once, which they need not.
    assert limit / (4 if "shuffle" in options else 2) < loader.stats()["peak_bytes"] < 1.5 * limit


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_a_page_or_batch_that_is_too_large_is_refused(tmp_path, monkeypatch, form):
    monkeypatch.setattr(uneven, "_USUAL_READ", 0)
    rows = pa.table({"text": ["a"] * 9_000 + [f"{i:010000}" for i in range(500)]})
    if form == "parquet":
        pq.write_table(rows, tmp_path / "a", use_dictionary=False, data_page_size=1024)
    else:
        with pa.ipc.new_file(tmp_path / "a", rows.schema) as writer:
            writer.write_table(rows)
    dataset = Dataset(tmp_path / "a", encode={"text": Hash(9)})
    message = r"'text' has very long rows.*only be read whole.*\"\d+MiB\""
    with pytest.raises(ValueError, match=message):
        Loader(dataset, 10, memory_limit=LIMIT)
    with pytest.raises(ValueError, match=message):
        dataset.to_parquet(tmp_path / "out", memory_limit=LIMIT)
    assert not (tmp_path / "out").exists()


def test_a_large_even_row_group_is_only_sampled(tmp_path, monkeypatch):
    def trickle(*arguments, original=ParquetSource.trickle):
        for rows in original(*arguments):
            read.append(len(rows))
            yield rows

    offsets = np.append(0, np.random.default_rng(0).geometric(1 / 20, 50_000).cumsum())
    items = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1]))
    dataset, read = Dataset(write(tmp_path / "a", pa.table({"items": items})), device="cpu"), []
    monkeypatch.setattr(ParquetSource, "trickle", trickle)
    list(Loader(dataset, 1000))
    dataset.to_parquet(tmp_path / "out")
    assert not read
    list(Loader(dataset, 1000, memory_limit="8MiB"))
    assert 0 < sum(read) < 50_000 / 16


@pytest.mark.parametrize("kind", ["parquet", "arrow", "frame"])
def test_a_copy_ends_its_row_groups_early(tmp_path, sources, kind):
    dataset = Dataset(sources[kind])
    assert table_of(dataset.to_parquet(tmp_path, memory_limit="4MiB")) == table_of(dataset)
    files = map(pq.ParquetFile, tmp_path.glob("*.parquet"))
    sizes = [f.read_row_group(i).nbytes for f in files for i in range(f.num_row_groups)]
    assert max(sizes) < 2 * MIB
    assert sum(map(len, row_groups(tmp_path))) < 50


def peak_of_loading_and_copying(lists, strings, out):
    for path, encode in (lists, None), (strings, {"items": Hash(9)}):
        dataset = Dataset(path, device="cpu", encode=encode)
        assert sum(len(x["id"]) for x, _ in Loader(dataset, 8, memory_limit="4MiB")) == ROWS
        for options in {}, {"seed": 1}, {"partition_on": "odd"}:
            copy = dataset.to_parquet(out, overwrite=True, memory_limit="4MiB", **options)
            assert copy.num_rows == ROWS
    return pa.default_memory_pool().max_memory()


@pytest.mark.slow
def test_decoders_and_writers_stay_within_twice_the_limit(tmp_path, sources):
    text = [f"{i:0{8 * WIDTH if 6_000 <= i < 6_000 + LONG else 1}}" for i in range(ROWS)]
    strings = write(tmp_path / "a", table().set_column(2, "items", pa.array(text)))
    peak = in_fresh_process(
        peak_of_loading_and_copying, sources["parquet"], strings, tmp_path / "out"
    )
    assert MIB < peak < 8 * MIB


@pytest.mark.parametrize(
    ("kind", "value", "size"),
    [
        (pa.string(), "abc", 11),
        (pa.large_binary(), b"abc", 11),
        (pa.string_view(), "a" * 20, 28),
        (pa.list_(pa.list_(pa.int16())), [[1], [2, 3]], 6),
        (pa.list_view(pa.int32()), [1, 2], 8),
        (pa.list_(pa.string(), 2), ["a", "bc"], 19),
        (pa.map_(pa.string(), pa.int8()), [("a", 1)], 10),
        (pa.struct({"a": pa.large_list(pa.float32()), "b": pa.binary(2)}), ([1.0], b"ab"), 6),
    ],
    ids=str,
)
def test_slices_of_any_type_are_weighed(kind, value, size):
    assert table_bytes(pa.table({"a": pa.array([value] * 9, kind)}).slice(2, 3)) == 3 * size
