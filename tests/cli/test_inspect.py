import datetime
import os
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import Dataset, Loader, Schema
from merlin_lite._storage.files import LocalFile
from tests.support import write_layout

GROUP, WINDOW, ROWS = 8192, 32_768, 16 * 8192


@pytest.fixture
def inspect(run, tmp_path, monkeypatch):
    """The report on a table, with a default window small enough for small tables."""
    monkeypatch.setattr("merlin_lite.cli._inspect.layout.default_window", lambda *_: WINDOW)

    def inspect(columns, group=GROUP, **options):
        path = tmp_path / "t.parquet"
        pq.write_table(pa.table(columns), path, row_group_size=group, **options)
        return run("inspect", path, "--json").report

    return inspect


def advice(report):
    return {item["code"]: item["columns"] for item in report["advice"]}


def orders(report):
    return {column["name"]: column["order"] for column in report["columns"] if column["order"]}


def ordered_columns():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    blocks = rng.permutation(16).repeat(GROUP)
    return {
        "time": ("sorted", pa.array(row, pa.timestamp("s"))),
        "newest_first": ("sorted", -row),
        "price": ("sorted", np.sort(rng.lognormal(size=ROWS))),
        "label": ("sorted", (row >= ROWS - GROUP).astype(np.float32)),
        "flag": ("sorted", row < ROWS // 3),
        "city": ("sorted", pa.array([f"c{i:03}" for i in range(128)]).take(row // 1024)),
        "user": ("clustered", blocks * 100 + rng.integers(0, 100, ROWS)),
        "per_file": ("clustered", row % (4 * GROUP)),
        "late_events": ("clustered", row + rng.integers(0, GROUP, ROWS)),
        "stray_zeros": ("trending", np.where(row % 1000 == 0, 0, row)),
    }


def test_sorted_and_clustered_columns_are_found(inspect):
    columns = ordered_columns()
    noise = {"noise": np.random.default_rng(1).random(ROWS)}
    report = inspect({name: values for name, (_, values) in columns.items()} | noise)
    assert orders(report) == {name: order for name, (order, _) in columns.items()}
    assert advice(report) == {"ordered": list(columns), "strings": ["city"]}
    assert "2 ranks or more, raise memory_limit, or pass sweeps=3" in report["advice"][0]["message"]


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_columns_of_any_distribution_are_not(inspect, seed):
    rng = np.random.default_rng(seed)
    table = pa.table({name: values for name, (_, values) in ordered_columns().items()})
    table = table.drop_columns("city").take(rng.permutation(ROWS))
    rare = rng.random(ROWS) < 1 / GROUP
    awkward = {
        "constant": np.ones(ROWS, np.int8),
        "rare_label": rare,
        "heavy_tail": rng.zipf(1.2, ROWS),
        "mostly_null": pa.array(rng.integers(0, 10**6, ROWS), mask=~rare),
        "mostly_nan": np.where(rare, rng.random(ROWS), np.nan),
        "all_null": pa.nulls(ROWS, pa.float32()),
        "rare_lists": pa.ListArray.from_arrays(
            np.append(0, rare.cumsum() * 100), rng.integers(0, 99, rare.sum()).repeat(100)
        ),
    }
    report = inspect(dict(zip(table.column_names, table.columns, strict=True)) | awkward)
    assert (orders(report), advice(report)) == ({}, {"nulls": ["mostly_null"]})


def test_a_short_last_row_group_proves_nothing(inspect):
    values = np.append(np.random.default_rng(0).integers(0, 100, ROWS), 1000)
    assert advice(inspect({"x": values})) == {}


def test_the_advice_agrees_with_what_a_loader_delivers(inspect, tmp_path):
    def halves_met(users, **options):
        """In how many of an epoch's halves a user has rows, and whether that is advised on."""
        report = inspect({"user": users})
        loader = Loader(
            Dataset(tmp_path / "t.parquet"), ROWS // 2, True, shuffle_window=WINDOW, **options
        )
        met = sum(len(features["user"].unique()) for features, _ in loader) / (ROWS // 64)
        return "ordered" in advice(report), round(met)

    users = np.arange(ROWS) // 64
    assert halves_met(users) == (True, 1)
    assert halves_met(users, sweeps=3) == (True, 2)
    assert halves_met(np.random.default_rng(0).permutation(users)) == (False, 2)


def test_order_matters_little_within_two_windows(inspect):
    report = inspect({"id": np.arange(2 * WINDOW)})
    assert (orders(report), advice(report)) == ({"id": "sorted"}, {})


def test_the_window_is_the_loaders(run, tmp_path, monkeypatch):
    monkeypatch.setattr("merlin_lite.cli._inspect.layout.USUAL_LIMIT", "64MiB")
    pq.write_table(pa.table({"id": np.zeros(3_000_000)}), tmp_path / "a.parquet")
    loader = Loader(Dataset(tmp_path), 8, True, memory_limit="64MiB")
    window = run("inspect", tmp_path, "--json").report["shuffle_window"]
    assert window == loader._engine.progress.window() == 1_000_000
    assert "33.3% of the rows at once on one rank, and all on 3" in run("inspect", tmp_path).out


def test_missing_statistics_are_not_taken_for_good_news(inspect):
    report = inspect({"id": np.arange(ROWS)}, write_statistics=False)
    assert advice(report) == {"order-unknown": []}
    assert [report["columns"][0][key] for key in ("nulls", "min", "max")] == [None] * 3


@pytest.mark.parametrize(
    ("group", "expected"),
    [(256, "small-row-groups"), (ROWS, "order-unknown")],
)
def test_row_groups_of_a_bad_size(inspect, group, expected):
    assert list(advice(inspect({"x": np.ones(ROWS)}, group))) == [expected]


def test_few_rows_per_group_are_fine_where_they_are_wide(inspect):
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(17 * 2**19), 2**12)
    assert advice(inspect({"vector": vectors}, 2**7)) == {}


@pytest.mark.usefixtures("inspect")
def test_folder_keys_and_files_that_differ(run, tmp_path):
    for day, kind in enumerate([pa.int16(), pa.float32(), pa.int8()]):
        (tmp_path / f"day={day}").mkdir()
        columns = {"x": pa.array(np.arange(WINDOW) % 100, kind)}
        columns |= {"late": np.ones(WINDOW)} if day else {}
        pq.write_table(pa.table(columns), tmp_path / f"day={day}" / "part.parquet")
    report = run("inspect", tmp_path, "--json").report
    assert advice(report) == {"ordered": ["day"]}
    assert [(c["name"], c["nulls"], c["min"], c["max"]) for c in report["columns"]] == [
        ("x", 0, 0, 99),
        ("late", WINDOW, 1, 1),
        ("day", 0, 0, 2),
    ]


def test_the_layout(run, tmp_path):
    write_layout(tmp_path, [[3, 4], [], [5]], compression="zstd")
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    report = run("inspect", tmp_path, "--json").report
    assert report | {"columns": None} == {
        "path": str(tmp_path),
        "engine": "parquet",
        "rows": 12,
        "files": 3,
        "bytes": stored,
        "decoded_bytes": 12 * (8 + 4 + 8) + 21 * 4,  # footers count an empty list as a value
        "compression": ["zstd"],
        "row_groups": {"count": 3, "min_rows": 3, "max_rows": 5},
        "shuffle_window": 12,
        "columns": None,
        "advice": [],
    }
    text = run("inspect", tmp_path).out
    assert "3, of 3 to 5 rows" in text
    assert "list of int32" in text


def test_tags_come_from_the_schema_file(run, tmp_path):
    pytest.importorskip("google.protobuf")
    from merlin_lite.schema.io.tensorflow_metadata import TensorflowMetadata

    column = Dataset(write_layout(tmp_path, [[3]])).schema["id"].with_tags(["target", "mine"])
    TensorflowMetadata.from_merlin_schema(Schema([column])).to_proto_text_file(tmp_path)
    (found,) = run("inspect", tmp_path, "--json").report["columns"]
    assert sorted(found["tags"]) == ["mine", "target"]


def test_every_statistic_fits_json(inspect):
    report = inspect(
        {
            "endless": [-np.inf, np.nan, np.inf],
            "nan": [np.nan] * 3,
            "tenth": pa.array([0.1] * 3, pa.float32()),
            "day": [datetime.date(2024, 1, 31)] * 3,
            "blob": [b"\xff", b"\x00", None],
            "count": [1, None, 3],
        }
    )
    assert [(column["min"], column["max"]) for column in report["columns"]] == [
        ("-inf", "inf"),
        (None, None),
        (0.1, 0.1),
        ("2024-01-31", "2024-01-31"),
        ("00", "ff"),
        (1, 3),
    ]
    assert advice(report) == {"strings": ["blob"], "nulls": ["count"]}


def test_no_rows(inspect, run, tmp_path):
    report = inspect({"x": pa.array([], pa.int64())})
    assert (report["rows"], report["row_groups"], report["advice"]) == (0, None, [])
    assert "int64" in run("inspect", tmp_path / "t.parquet").out


def test_only_footers_are_read(inspect, monkeypatch):
    starts, read_ranges = [], LocalFile.read_ranges

    def spy(file, ranges):
        starts.extend(file.size - start for start, _ in ranges)
        return read_ranges(file, ranges)

    monkeypatch.setattr(LocalFile, "read_ranges", spy)
    assert inspect({"x": np.random.default_rng(0).random(ROWS)})["bytes"] > 1_000_000
    assert 0 < max(starts) <= 16_384


def test_names_and_values_cannot_steer_the_terminal(run, tmp_path):
    name, path = "a\x1b[2J\n\u202e\x9b", tmp_path / "\x1b]0;title\x07.parquet"
    pq.write_table(pa.table({name: ["\r\x1b[31m"], "名前": [1]}), path)
    text = run("inspect", path).out
    assert text.replace("\n", "").isprintable()
    assert r"a\x1b[2J\n\u202e\x9b" in text
    assert r"\r\x1b[31m" in text
    assert "名前" in text
    outcome = run("inspect", path, "--json")
    assert outcome.out.replace("\n", "").isprintable()
    assert outcome.report["columns"][0]["name"] == name


@pytest.mark.parametrize("name", ["a b;$(echo x)'.csv", "tab\t!'\\é\n.csv", "\udcff.csv", "-x.csv"])
def test_a_shell_reads_the_suggested_command_as_meant(run, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("1|2\n3|4\n")
    flags = ["--columns", "$a", "--engine", "csv", "--option", "names=$a,`b`"]
    command = run("inspect", "--json", *flags, "--", name).report["advice"][0]["command"]
    assert command in run("inspect", *flags, "--", name).out
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"])
    path = f"./{name}" if name.startswith("-") else name
    assert os.fsdecode(printed).split("\0") == ["merlin-lite", "prepare", path, *flags, "OUT", ""]


def test_public_files(run, shared_data):
    paths = sorted((shared_data / "parquet-testing").glob("*.parquet"))
    for path in paths:
        assert run("inspect", path, "--json").report["rows"] == Dataset(path).num_rows
    assert paths


def test_it_says_that_arrow_takes_many_small_row_groups(run, tmp_path):
    pq.write_table(pa.table({"x": np.arange(200)}), tmp_path / "a.parquet", 1)
    assert (
        """The "arrow" decoder reads 'x' (many small row groups).""" in run("inspect", tmp_path).out
    )


def test_it_says_which_decoder_takes_each_column(run, tmp_path):
    lists = pa.array([[1] * 70] * 1000)
    table = pa.table(
        {"flat": np.arange(1000), "list": lists, "zipped": lists, "text": ["a"] * 1000}
    )
    pq.write_table(
        table,
        tmp_path / "a.parquet",
        compression={"zipped.list.element": "lz4"},
        use_dictionary=False,
        column_encoding={"flat": "DELTA_BINARY_PACKED"},
    )
    # From LZ4_RAW to the older codec, as which Arrow reads such pages too.
    data = (tmp_path / "a.parquet").read_bytes()
    (tmp_path / "a.parquet").write_bytes(data.replace(b"element\x15\x0e", b"element\x15\x0a"))
    served = "numbers or strings, flat or in lists"
    columns = run("inspect", tmp_path, "--json").report["columns"]
    assert [(column["decoder"], column["decoder_reason"]) for column in columns] == [
        ("arrow", "delta-encoded"),
        ("pages", served),
        ("arrow", "compressed with legacy LZ4"),
        ("pages", served),
    ]
    assert (
        f"""The "pages" decoder reads 'list', 'text' ({served}).""" in run("inspect", tmp_path).out
    )
    assert run("bench", tmp_path, "--json", "--seconds=0.1").report["decoder"] == "pages"
