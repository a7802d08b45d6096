import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from merlin_lite import CheckpointError, DataError, Dataset, Loader
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite.schema import ColumnSchema, Schema
from tests.support import read_columns

ROWS = 600
TABLE = pa.table(
    {
        "id": range(ROWS),
        "user": [i // 3 for i in range(ROWS)],
        "label": [int(i % 6 == 0) for i in range(ROWS)],
        "history": [list(range(i, i + i % 5)) for i in range(ROWS)],
    }
)


def stored(folder, table=TABLE, kind="parquet", name="table"):
    if kind == "frame":
        return table
    path = folder / f"{name}.{kind}"
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=130)
    else:
        table.to_pandas().to_json(path, orient="records", lines=True)
    return path


@pytest.fixture(params=["parquet", "jsonl", "frame"])
def dataset(request, tmp_path):
    return Dataset(stored(tmp_path, kind=request.param), device="cpu")


def ids(dataset):
    return dataset.compute()["id"].tolist()


def loaded(dataset, **options):
    """The rows of one epoch, by id."""
    columns = read_columns(Loader(dataset, 64, **options))
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return sorted(rows, key=lambda row: row["id"])


def test_a_split_by_row_has_exact_sizes_and_leaves_nothing_out(dataset):
    parts = dataset.split([0.7, 0.2, 0, 0.1])
    assert [part.num_rows for part in parts] == [420, 120, 0, 60]
    assert sorted(i for part in parts for i in ids(part)) == list(range(ROWS))
    assert ids(parts[3]) == ids(Dataset(TABLE).split([0.7, 0.2, 0, 0.1])[3])
    assert ids(parts[3]) != ids(dataset.split([0.7, 0.2, 0, 0.1], seed=1)[3])
    assert 200 < np.mean(ids(parts[3])) < 400
    assert dataset.repartition(3).split([0.5, 0.5])[0].partition_lens == [100] * 3


def test_a_user_stays_on_one_side_when_rows_are_added(dataset):
    def users(data):
        return [set(part.compute()["user"]) for part in data.split([0.75, 0.25], by="user")]

    train, valid = users(dataset)
    assert (train & valid, train | valid) == (set(), set(range(200)))
    assert 30 < len(valid) < 70
    assert users(Dataset(TABLE.slice(300)))[1] == valid - set(range(100))


def test_sides_never_change():
    dataset = Dataset({"id": range(30), "name": [f"u{i}" for i in range(30)]})
    sides = [ids(dataset.split([0.8, 0.2], by=by)[1]) for by in (None, "id", "name")]
    assert sides == [[1, 7, 11, 15, 24, 25], [0, 3, 11, 12, 15, 19, 20, 23, 27, 28], [1, 8, 10, 15]]


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        (range(-50, 50), ["int64", "int8", "int32", "float64", pa.decimal128(20)]),
        (range(100), ["int64", "uint8", "uint64"]),
        (list(map("u{}".format, range(99))), ["string", "large_string", "string_view", "binary"]),
    ],
)
def test_the_side_of_a_value_does_not_depend_on_its_type(values, kinds):
    keys = [pa.array([*values, None]).cast(kind) for kind in kinds]
    keys += [keys[0].dictionary_encode(), keys[0].to_pandas()]
    datasets = (Dataset({"id": range(len(key)), "key": key}) for key in keys)
    (side,) = {tuple(ids(dataset.split([0.5, 0.5], by="key")[0])) for dataset in datasets}
    assert 30 < len(side) < 70


def test_a_part_can_be_split_again_with_the_same_seed():
    dataset = Dataset({"id": range(4000)})
    for by in None, "id":
        train, _ = dataset.split([0.5, 0.5], by=by)
        assert 900 < train.split([0.5, 0.5], by=by)[1].num_rows < 1100


def test_views_read_their_key_once_and_nothing_else(tmp_path, monkeypatch):
    seen, scan = [], RowGroup.scan
    monkeypatch.setattr(RowGroup, "scan", lambda *a: seen.append(list(a[1])) or scan(*a))
    dataset = Dataset(stored(tmp_path), columns=["id", "history"])
    dataset.split([0.5, 0.5])[0].downsample(0.5).without_last(1, "history")
    dataset.split([0.5, 0.3, 0.2], by="user")
    dataset.downsample(0.5, where=[("label", "==", 0)], weight="w")
    assert seen == [["user"]] * 5 + [["label"]] * 5


def test_weights_undo_a_downsample(dataset):
    fewer = dataset.downsample(0.1, where=[("label", "==", 0)], weight="w")
    rows = loaded(fewer, shuffle=True)
    assert Counter((row["label"], row["w"]) for row in rows) == {(1, 1): 100, (0, 10): 50}
    assert fewer.schema["w"].dtype.name == "float32"
    assert "w" not in dataset.schema
    assert fewer.filter([("w", ">", 1)]).num_rows == 50
    fewer.schema = fewer.schema.select_by_name("w")
    assert read_columns(Loader(fewer, 64))["w"] == [row["w"] for row in rows]
    assert fewer.compute()["w"].sum() == ROWS


def chain(dataset):
    train, _ = dataset.filter([("id", ">=", 140)]).split([0.8, 0.2], by="user")
    fewer = train.downsample(0.25, where=[("label", "==", 0)], weight="w")
    return fewer.without_last(2, "history").filter(pc.field("id") != 300)


def expected_rows(view):
    rows = TABLE.take(ids(view)).to_pylist()
    return [r | {"history": r["history"][:-2], "w": 1 if r["label"] else 4} for r in rows]


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "cache": True}])
def test_views_compose_on_every_back_end(target, tmp_path, options):
    view = chain(target.dataset(stored(tmp_path)))
    assert loaded(view, **options) == expected_rows(chain(Dataset(TABLE)))


def test_jobs_on_the_whole_table_see_the_view(dataset, tmp_path):
    view = pickle.loads(pickle.dumps(chain(dataset)))
    expected = expected_rows(view)
    assert loaded(view) == expected
    assert loaded(view.to_parquet(tmp_path / "out", shuffle=True, progress=False)) == expected
    assert len(view.rows()) == view.num_rows == len(expected)
    domain = view.describe(progress=False).schema["history"].int_domain
    assert domain.max == max(item for row in expected for item in row["history"])
    assert f"{len(expected)}" in view._repr_html_()


def test_ranks_resume_a_view_and_no_other(dataset):
    def loader(view, rank=0):
        return Loader(view, 16, shuffle=True, global_size=2, global_rank=rank)

    seen = []
    for rank in range(2):
        first = loader(chain(dataset), rank)
        seen += next(first)[0]["id"].tolist()
        state, resumed = first.state_dict(), loader(chain(dataset), rank)
        first.stop()
        resumed.load_state_dict(state)
        seen += read_columns(resumed)["id"]
    assert sorted(seen) == ids(chain(dataset))

    views = [
        *dataset.split([0.5, 0.5]),
        *(dataset.without_last(count, "history") for count in range(3)),
        *(dataset.downsample(share, weight="w") for share in (0.5, 0.5001)),
    ]
    states = [loader(view).state_dict() for view in views]
    for view, state in zip(views, [*states[1:], states[0]], strict=True):
        with pytest.raises(CheckpointError, match="fingerprint"):
            loader(view).load_state_dict(state)


def test_lists_inside_structs_and_lists_are_shortened(target, tmp_path):
    table = pa.table(
        {
            "user": [{"age": 1, "seen": [1, 2, 3]}, {"age": 2, "seen": None}],
            "events": [[{"item": 4, "dwell": 0.5}, {"item": 5, "dwell": 1.5}], []],
            "baskets": [[[1], [2, 3]], [[4, 5], [], [6]]],
        }
    )
    dataset = target.dataset(stored(tmp_path, table))
    view = dataset.without_last(1, ["user.seen", "events", "baskets"])
    expected = {"user.age": [1, 2], "user.seen": [[1, 2], []], "events.item": [[4], []]}
    expected |= {"events.dwell": [[0.5], []], "baskets": [[[1]], [[4, 5], []]]}
    assert read_columns(Loader(view, 2)) == expected
    copy = view.to_parquet(tmp_path / "out", progress=False)
    assert read_columns(Loader(copy, 2)) == expected
    with pytest.raises(DataError, match=r"also shorten 'events\.dwell'"):
        dataset.without_last(1, "events.item")


def test_items_that_are_dropped_cannot_be_at_fault(target, tmp_path):
    path = stored(tmp_path, pa.table({"x": [[1, 2, None], [3, 4, 99]]}))
    view = target.dataset(path).without_last(1, "x")
    view.schema = Schema([ColumnSchema("x", properties={"domain": {"min": 0, "max": 4}})])
    assert read_columns(Loader(view, 2)) == {"x": [[1, 2], [3, 4]]}
    view.schema["x"] = view.schema["x"].with_shape((None, 2))
    assert next(iter(Loader(view, 2)))[0]["x"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda d: d.split([0.5, 0.4]), ValueError, "sum to 1.*not to 0.9"),
        (lambda d: d.split([1.5, -0.5]), ValueError, "negative"),
        (lambda d: d.split([1, np.nan]), ValueError, "NaN"),
        (lambda d: d.split(0.9), TypeError, "list of numbers"),
        (lambda d: d.split([1], by="usr"), DataError, "by names 'usr'.*Did you mean 'user'"),
        (lambda d: d.split([1], by="history"), DataError, "holds lists"),
        (lambda d: d.split([1], by="price"), DataError, "no whole number"),
        (lambda d: d.split([1], by="at"), DataError, r"use filter\(\)"),
        (lambda d: d.downsample(2), ValueError, "from 0 to 1"),
        (lambda d: d.downsample(0, weight="w"), ValueError, "fraction of 0"),
        (lambda d: d.downsample(0.5, weight="user"), ValueError, "a column already"),
        (lambda d: d.without_last(1, "user"), DataError, "holds no lists"),
        (lambda d: d.without_last(-1, "history"), ValueError, "0 or more"),
    ],
)
def test_bad_arguments_are_explained(make, error, message):
    frame = TABLE[:2].to_pandas().assign(price=0.5, at=pd.Timestamp("2024-01-01"))
    with pytest.raises(error, match=message):
        make(Dataset(frame))
