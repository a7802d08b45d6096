"""Whatever is read comes back from `to_parquet` as it was."""

import datetime
import gzip
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset, Hash, Loader, Tags
from merlin_lite._writing import folders, parts
from tests.io.writing import ids_of, log_table, table_of, write_log
from tests.support import batch_ids, flat, numbered_table, read_columns

DAY = datetime.date(2024, 2, 29)
PAIR = pa.list_(pa.int8(), 2)
KEYS = [
    (pa.int8(), [-128, 0, None]),
    (pa.uint64(), [2**64 - 1, 0, None]),
    (pa.bool_(), [True, False, None]),
    (pa.float32(), [0.1, 1.0, -math.inf]),
    (pa.float64(), [1e300, 5e-324, None]),
    (pa.string(), ["1", "2", None]),
    (pa.large_string(), ["", "true", "2024-01-01"]),
    (pa.date32(), [DAY, datetime.date(1, 1, 1), None]),
    (pa.date64(), [DAY, DAY, None]),
    (pa.timestamp("s"), [1, -1, None]),
    (pa.timestamp("s", "Asia/Tokyo"), [1, 2**31, None]),
    (pa.timestamp("ns", "UTC"), [1, 2**62 + 1, None]),
    (pa.decimal128(20, 2), [Decimal("1.10"), Decimal("-0.01"), None]),
    (pa.null(), [None] * 3),
    (pa.int32(), [None] * 3),
]
SAME = [
    *KEYS,
    (pa.float16(), [np.float16(0.5), np.float16(-2), None]),
    (pa.binary(), [b"\xff\0", b"", None]),
    (pa.binary(2), [b"ab", b"\0\0", None]),
    (pa.time32("s"), [1, 86_399, None]),
    (pa.time64("ns"), [1, 2, None]),
    (pa.duration("s"), [1, -5, None]),
    (pa.decimal256(50, 0), [Decimal(10**49), Decimal(0), None]),
    (pa.list_(pa.int64()), [[2**63 - 1, None], [], None]),
    (pa.list_(pa.null()), [[None], [], None]),
    (pa.large_list(pa.list_(pa.string())), [[["a"], None, []], [], None]),
    (pa.list_(pa.list_(pa.float32(), 2), 1), [[[1, 2]], [[3, None]], [[5, 6]]]),
    (pa.list_(pa.int8(), 0), [[], [], []]),
    (pa.list_(pa.timestamp("s")), [[1, None], [], None]),
    (pa.list_(pa.timestamp("s"), 1), [[1], [2], [3]]),
    (pa.struct({"at": pa.timestamp("s"), "l": pa.list_(pa.int8())}), [{"at": 1}, {"l": [1]}, None]),
    (pa.list_(pa.struct({"a": pa.int8(), "b": pa.date64()})), [[{"b": DAY}, None], [], None]),
    (pa.map_(pa.string(), pa.int8()), [[("a", 1), ("b", None)], [], None]),
]


def with_ids(column):
    return pa.table({"id": np.arange(len(column)), "c": column})


def in_order(dataset):
    table = table_of(dataset)
    return table.take(np.argsort(table["id"]))


@pytest.mark.parametrize(("kind", "values"), SAME, ids=str)
def test_types_and_values_come_back(tmp_path, kind, values):
    table = with_ids(pa.chunked_array([pa.array(values * 2, kind)[1:]] * 2))
    assert in_order(Dataset(table).to_parquet(tmp_path, shuffle=True, row_group_size=4)).equals(
        table
    )


@pytest.mark.parametrize(
    "column",
    [
        pa.chunked_array([pa.array(v).dictionary_encode() for v in (["a", None], ["b", "a"])]),
        pa.array(["a", None, "b" * 20], pa.string_view()),
        pa.array([[1], None, [2, 3]], pa.list_view(pa.int8())),
        pa.array([["a"], None], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        pa.RunEndEncodedArray.from_arrays([2, 5], [7, None]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(3, 2, 2)),
        pa.array([{"a": 1}, None], pa.struct([pa.field("a", pa.int8(), nullable=False)])),
    ],
    ids=lambda column: str(column.type),
)
def test_encoded_columns_come_back_as_their_values(tmp_path, column):
    dataset = Dataset(with_ids(column))
    written = dataset.to_parquet(tmp_path, shuffle=True)
    assert in_order(written)["c"].to_pylist() == column.to_pylist()
    assert written.schema == dataset.schema
    assert len(dataset.head(0)) == 0


@pytest.mark.parametrize("kind", [PAIR, pa.struct({"pair": PAIR})], ids=str)
def test_a_null_fixed_list_is_written_only_if_it_can_be_read(tmp_path, monkeypatch, kind):
    table = with_ids(pa.array([None], kind))
    if parts.reads_null_fixed_lists():
        assert table_of(Dataset(table).to_parquet(tmp_path / "new", shuffle=True)).equals(table)
    monkeypatch.setattr(parts, "reads_null_fixed_lists", lambda: False)
    with pytest.raises(DataError, match=r"'c' has a fixed-size list that is null.*Upgrade"):
        Dataset(table).to_parquet(tmp_path / "old", shuffle=True)


def test_a_map_of_seconds_loads_as_it_did(tmp_path):
    column = pa.array([[(1, 5), (2, 6)], [], None], pa.map_(pa.int8(), pa.timestamp("s")))
    written = Dataset({"c": column}, device="cpu").to_parquet(tmp_path, shuffle=False)
    assert read_columns(Loader(written, 3)) == {
        "c.key": [[1, 2], [], []],
        "c.value": [[5, 6], [], []],
    }


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "Parquet cannot hold column 'c'"),
        (pa.array([2**62], pa.timestamp("s")), "Column 'c' has a time or date"),
        (pa.array([5]).view(pa.date64()), "Column 'c' has a time or date"),
    ],
)
def test_what_parquet_cannot_hold_is_refused(tmp_path, column, message):
    with pytest.raises(DataError, match=message):
        Dataset({"c": column}).to_parquet(tmp_path / "out", shuffle=True)
    assert not list(tmp_path.iterdir())


def test_seconds_can_be_filtered_and_a_stale_declaration_is_ignored(tmp_path):
    table = with_ids(pa.array([0, 60, 120], pa.timestamp("s")))
    Dataset(table).to_parquet(tmp_path / "out", False, row_group_size=1)
    assert Dataset(tmp_path / "out", filters=[("c", ">=", "1970-01-01T00:01")]).num_rows == 2
    edited = pq.read_table(tmp_path / "out").set_column(1, "c", pa.array([0.5] * 3))
    assert edited.schema.metadata
    pq.write_table(edited, tmp_path / "edited.parquet")
    assert table_of(Dataset(tmp_path / "edited.parquet"))["c"].to_pylist() == [0.5] * 3


def csv_file(folder):
    (folder / "a.csv.gz").write_bytes(gzip.compress(b"id,s,at\n0,a,2024-01-01 00:00:01\n1,,\n"))
    return Dataset(folder / "a.csv.gz")


def json_file(folder):
    (folder / "a.jsonl").write_text('{"id": 0, "u": {"l": [[1], []]}}\n{"id": 1, "x": null}\n')
    return Dataset(folder / "a.jsonl")


def ipc_file(folder):
    with pa.ipc.new_stream(folder / "a.arrow", log_table(0).schema) as writer:
        writer.write_table(log_table(20), max_chunksize=3)
    return Dataset(folder / "a.arrow")


def hive_folder(folder):
    pq.write_to_dataset(log_table(20), folder / "hive", ["day"])
    return Dataset(folder / "hive")


def filtered_files(folder):
    return Dataset(write_log(folder / "log", 20, 4), filters=[("id", "not in", [0, 1, 2, 3, 9])])


def pandas_frame(folder):
    return Dataset(log_table(20).to_pandas().astype({"day": "category"}))


def polars_frame(folder):
    polars = pytest.importorskip("polars")
    names = polars.Series(["x", None, "y"], dtype=polars.Categorical)
    return Dataset(polars.DataFrame({"id": range(3), "c": names, "l": [["a"], [], None]}))


def polars_ipc_file(folder):
    polars = pytest.importorskip("polars")
    names = polars.Series(["x", None, "y"], dtype=polars.Categorical)
    polars.DataFrame({"id": range(3), "c": names}).write_ipc(folder / "a.arrow")
    assert Dataset(folder / "a.arrow").head(1)["c"].tolist() == ["x"]
    return Dataset(folder / "a.arrow", filters=[("c", "is not", None)])


def dask_frame(folder):
    pytest.importorskip("dask.dataframe")
    return Dataset(Dataset(log_table(20)).repartition(3).to_ddf())


@pytest.mark.parametrize(
    "make",
    [
        *(csv_file, json_file, ipc_file, hive_folder, filtered_files),
        *(pandas_frame, polars_frame, polars_ipc_file, dask_frame),
    ],
)
def test_every_kind_of_source(tmp_path, make):
    dataset = make(tmp_path)
    written = dataset.to_parquet(tmp_path / "out", shuffle=True)
    assert in_order(written).to_pylist() == table_of(dataset).to_pylist()
    assert written.schema == dataset.schema


def test_the_written_dataset_loads_on_the_same_device(target, tmp_path):
    written = target.dataset(numbered_table(50)).to_parquet(
        tmp_path, shuffle=True, row_group_size=20
    )
    assert written.device == target.device
    assert sorted(flat(batch_ids(Loader(written, 8)))) == list(range(50))


def test_the_schema_selects_columns_and_is_kept(tmp_path):
    users = pa.array([[{"age": 3, "secret": "a"}], []])
    dataset = Dataset({"y": [0, 1], "v": [[1, 2], [3, 4]], "users": users, "other": [5, 6]})
    dataset.schema = dataset.schema.excluding_by_name(["other", "users.secret"])
    dataset.schema["y"] = dataset.schema["y"].with_tags(Tags.TARGET)
    dataset.schema["v"] = dataset.schema["v"].with_shape((None, 2)).with_properties({"a": "b"})
    dataset.to_parquet(tmp_path, shuffle=False)
    assert Dataset(tmp_path).schema == dataset.schema
    assert pq.read_table(tmp_path).to_pylist()[0] == {"y": 0, "v": [1, 2], "users": [{"age": 3}]}


def test_conversions_stay_out_of_the_files_and_in_the_dataset(tmp_path):
    table = pa.table({"user": [10**9, 5], "n": [1, None], "left out": ["a", "b"]})
    dataset = Dataset(
        table,
        device="cpu",
        columns=["user", "n"],
        encode={"user": Hash(8), "left out": Hash(8)},
        fill_null={"n": -1},
        dtypes={"n": "int8"},
    )
    written = dataset.to_parquet(tmp_path, shuffle=False)
    assert written.schema == dataset.schema
    assert read_columns(Loader(written, 2)) == read_columns(Loader(dataset, 2))
    assert pq.read_table(tmp_path).equals(table.select(["user", "n"]))
    plain = Dataset(tmp_path, device="cpu", encode={"user": None}, fill_null=0)
    assert read_columns(Loader(plain, 2)) == {"user": [10**9, 5], "n": [1, 0]}


@pytest.mark.parametrize(("kind", "values"), KEYS, ids=str)
def test_keys_come_back_in_their_types(tmp_path, kind, values):
    table = with_ids(pa.array(values * 2, kind))
    assert in_order(Dataset(table).to_parquet(tmp_path, shuffle=True, partition_on="c")).equals(
        table
    )
    assert len(list(tmp_path.glob("c=*"))) == len(set(values))
    assert pq.read_schema(next(tmp_path.rglob("*.parquet"))).names == ["id"]


def test_odd_floats_as_keys(tmp_path):
    other_nan = np.array([0x7FF8_0000_0000_0001]).view(np.float64)[0]
    table = with_ids(np.array([0.0, -0.0, math.nan, other_nan, 2.5]))
    written = Dataset(table).to_parquet(tmp_path, shuffle=True, partition_on="c")
    assert list(map(repr, in_order(written)["c"].to_pylist())) == [
        "0.0",
        "-0.0",
        "nan",
        "nan",
        "2.5",
    ]
    for operator, rows in ("!=", 4), (">", 0), ("<=", 3):
        assert Dataset(tmp_path, filters=[("c", operator, 2.5)]).num_rows == rows


@pytest.mark.parametrize("name", ["c", "../up", ".hidden", "_x", "a=b", "é *"])
def test_names_and_values_stay_text_in_paths(tmp_path, name):
    values = ["..", "../../x", "/abs", "a=b", "%2F", "*", "a\nb\0", "x.crc", "_$folder$", "é", " "]
    values += ["", None, "__HIVE_DEFAULT_PARTITION__"]
    table = with_ids(values).rename_columns(["id", name])
    assert in_order(
        Dataset(table).to_parquet(tmp_path / "out", shuffle=True, partition_on=name)
    ).equals(table)
    assert {path.parent.parent for path in tmp_path.rglob("*.parquet")} == {tmp_path / "out"}
    by_arrow = {row["id"]: row[name] for row in pq.read_table(tmp_path / "out").to_pylist()}
    assert [by_arrow[i] for i in range(len(values) - 1)] == values[:-1]


def test_folders_are_shuffled_alike_whatever_the_layout(tmp_path):
    table = log_table(20_000)
    table = table.append_column("odd", pa.array(np.arange(20_000) % 2 == 1))
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=900)
    options = {"partition_on": ["odd", "day"], "seed": 3}
    first = Dataset(table).to_parquet(tmp_path / "first", **options)
    second = Dataset(tmp_path / "a.parquet").to_parquet(
        tmp_path / "second", memory_limit="1MiB", **options
    )
    assert table_of(first).equals(table_of(second))
    assert in_order(first).equals(table)
    one = table_of(Dataset(tmp_path / "first" / "odd=true" / "day=1"))
    assert one.select(["odd", "day"]).to_pylist() == [{"odd": True, "day": 1}] * len(one)
    assert abs(np.corrcoef(one["id"], np.arange(len(one)))[0, 1]) < 4 / len(one) ** 0.5
    assert Dataset(
        tmp_path / "first", filters=[("day", "==", 1), ("odd", "==", True)]
    ).num_rows == len(one)


def test_folders_can_keep_the_order(tmp_path):
    written = Dataset(log_table(50)).to_parquet(tmp_path, shuffle=False, partition_on="day")
    assert ids_of(written) == list(range(50))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"c": [1]}, "every column"),
        ({"c": ["x" * 300], "id": [1]}, "too long for a folder's name"),
        ({"c": range(11), "id": range(11)}, "more than 10 folders"),
        ({"c": pa.array([10**8], pa.date32()), "id": [1]}, "would not be read back"),
    ],
)
def test_unfit_keys_are_refused(tmp_path, monkeypatch, columns, message):
    monkeypatch.setattr(folders, "MOST_FOLDERS", 10)
    with pytest.raises(DataError, match=message):
        Dataset(columns).to_parquet(tmp_path / "out", shuffle=True, partition_on="c")
    assert not list(tmp_path.iterdir())


def test_keys_that_change_between_the_passes_are_noticed(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    keys = iter(range(100))
    frame = dd.from_map(
        lambda _: pa.table({"id": [0], "c": [next(keys)]}).to_pandas(),
        [0],
        meta={"id": int, "c": int},
    )
    with pytest.raises(DataError, match=r"partition 0 .* has changed .* values in 'c'"):
        Dataset(frame).to_parquet(tmp_path, shuffle=True, partition_on="c")


def test_a_page_index_is_written_and_hides_no_order_from_checkpoints(tmp_path):
    # The index then fills the bytes before the footer that a fingerprint samples.
    rng, fingerprints = np.random.default_rng(0), set()
    table = pa.table({f"c{i}": rng.integers(2**63, size=50) for i in range(120)})
    for number in range(4):
        folder = tmp_path / str(number)
        Dataset(table.take(rng.permutation(50)), device="cpu").to_parquet(folder)
        (path,) = folder.glob("*.parquet")
        chunk = pq.read_metadata(path).row_group(0).column(0)
        assert chunk.has_offset_index
        assert chunk.statistics.has_min_max
        fingerprints.add(Dataset(folder, device="cpu")._data.source.fingerprint())
    assert len(fingerprints) == 4
