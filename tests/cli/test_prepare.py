from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import Dataset, Encoders, Hash, Loader
from tests.support import read_columns, write_layout

pytest.importorskip("google.protobuf", reason="for the schema file")


def ids(folder):
    return Dataset(folder).compute()["id"].tolist()


def test_text_keeps_its_strings_and_nulls(run, tmp_path):
    source, out = tmp_path / "in.dat", tmp_path / "out"
    source.write_text("".join(f"{i}::c{i}::{i if i % 2 else ''}\n" for i in range(100)))
    flags = "--option", "sep=::", "--option", "names=id,city,odd", "--row-group-size", 25
    report = run("prepare", source, out, *flags, "--json").report
    files = list(out.glob("*.parquet"))
    assert report | {"seconds": 0} == {
        "path": str(out),
        "rows": 100,
        "total_rows": 100,
        "files": len(files),
        "row_groups": 4,
        "bytes": sum(file.stat().st_size for file in files),
        "shuffle": True,
        "seconds": 0,
    }
    rows = pq.read_table(files).sort_by("id").to_pylist()
    assert rows == [{"id": i, "city": f"c{i}", "odd": i if i % 2 else None} for i in range(100)]
    assert ids(out) != sorted(ids(out))


def test_the_order_follows_the_flags(run, tmp_path):
    source = write_layout(tmp_path / "in", [[20, 30]])
    found = []
    for number, flags in enumerate([[], ["--seed", 0], ["--seed", 1], ["--no-shuffle"]]):
        assert "Wrote 50 " in run("prepare", source, tmp_path / str(number), *flags).out
        found.append(ids(tmp_path / str(number)))
    assert found[0] == found[1] != found[2] != found[3] == list(range(50))


def test_columns_and_folder_keys(run, tmp_path):
    source, out = tmp_path / "in.parquet", tmp_path / "out"
    pq.write_table(pa.table({"id": range(4), "day": [1, 2, 1, 2], "unwanted": range(4)}), source)
    run("prepare", source, out, "--columns", "id,day", "--partition-on", "day")
    assert sorted(path.name for path in out.glob("day=*")) == ["day=1", "day=2"]
    assert Dataset(out).schema.column_names == ["id", "day"]


def test_nothing_is_replaced_unasked(run, refusal, tmp_path):
    source, out = write_layout(tmp_path / "in", [[5]]), write_layout(tmp_path / "out", [[3]])
    assert "--overwrite" in refusal("prepare", source, out)
    assert ids(out) == [0, 1, 2]
    run("prepare", source, out, "--overwrite")
    assert sorted(ids(out)) == list(range(5))


def test_days_are_added_and_replaced(run, refusal, tmp_path):
    def arguments(day, number, *flags):
        (tmp_path / "in.csv").write_text(f"id,day\n{number},{day}\n")
        return "prepare", tmp_path / "in.csv", tmp_path / "out", "--partition-on", "day", *flags

    run(*arguments(1, 10))
    advice = refusal(*arguments(2, 20))
    assert all(words in advice for words in ("--append", "--overwrite-partitions", "'day=1'"))
    assert "it now has 2 rows" in run(*arguments(2, 20, "--append")).out
    report = run(*arguments(2, 21, "--overwrite-partitions", "--json")).report
    assert (report["rows"], report["total_rows"], ids(tmp_path / "out")) == (1, 2, [10, 21])
    assert "only one" in refusal(*arguments(2, 22, "--append", "--overwrite"), status=2)


def test_an_encoded_folder_stays_encoded_for_every_command(run, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    columns = {"city": ["oslo"], "item": [10**9], "n": pa.nulls(1, pa.int8())}
    encode = {"city": Hash(8), "item": Hash(8)}
    dataset = Dataset(columns, encode=encode, fill_null={"n": 3}).to_parquet(source)
    run("prepare", source, out)
    assert read_columns(Loader(Dataset(out), 1)) == read_columns(Loader(dataset, 1))
    assert run("inspect", out, "--json").report["advice"] == []
    assert run("bench", out, "--seconds", 0.01, "--json").report["hashed"] == []


@pytest.mark.parametrize("group", [500, 8192, 100_000])
def test_it_mends_what_inspect_says_it_will(run, tmp_path, monkeypatch, group):
    monkeypatch.setattr("merlin_lite.cli._inspect.layout.default_window", lambda *_: 30_000)
    source, out = tmp_path / "in.parquet", tmp_path / "out"
    pq.write_table(pa.table({"id": np.arange(100_000)}), source, group)
    assert run("inspect", source, "--json").report["advice"][0]["command"]
    run("prepare", source, out, "--row-group-size", 10_000)
    assert run("inspect", out, "--json").report["advice"] == []


def test_files_that_differ_are_settled_by_flags(run, refusal, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    pq.write_table(pa.table({"t": pa.array([7], pa.timestamp("ms")), "c": [5]}), source / "a")
    pq.write_table(pa.table({"t": pa.array([8000], pa.timestamp("us"))}), source / "b")
    assert "Some files lack 'c'" in refusal("prepare", source, out, "--dtype", "t=datetime64[ms]")
    flags = "--fill-null", "c=-1", "--dtype", "t=datetime64[ms]", "--no-shuffle"
    run("prepare", source, out, *flags)
    assert read_columns(Loader(Dataset(out), 2)) == {"t": [7, 8], "c": [5, -1]}


def test_encoders_are_fitted_applied_saved_and_extended(run, tmp_path, monkeypatch):
    def prepared(name, rows, *flags):
        Path(f"{name}.csv").write_text("a,b,n1,n2\n" + rows)
        run("prepare", f"{name}.csv", name, "--no-shuffle", *flags)
        return read_columns(Loader(Dataset(name), 9))

    monkeypatch.chdir(tmp_path)
    fit = "--fit", "a,b=Categorify(min_count=2)", "--fit", "n*=Normalize"
    train = prepared("train", "x,y,1,10\ny,y,3,30\n", *fit, "--save-encoders", "saved")
    assert train == {"a": [1, 2], "b": [2, 2], "n1": [-1, 1], "n2": [-1, 1]}
    valid = prepared("valid", "y,z,4,20\n", "--encoders", "saved")
    assert valid == {"a": [2], "b": [1], "n1": [2], "n2": [0]}
    later = prepared("later", "z,z,4,20\n", *fit, "--encoders=saved", "--save-encoders=saved")
    assert later == {"a": [3], "b": [3], "n1": [2], "n2": [0]}
    assert Encoders.load("saved")["b"].decode([2, 3]) == ["y", "z"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--fit=a=Other"], 2, "one of Categorify"),
        (["--fit=a=Bucketize(1)"], 2, "2 or more"),
        (["--fit=a=Hash(n)"], 2, "COLUMNS=ENCODER"),
        (["--fit=a=Normalize", "--fit=*=Normalize"], 2, "'a' twice"),
        (["--fit=b*=Normalize"], 1, "'b*', which is not a column"),
        (["--save-encoders=saved"], 2, "needs --fit"),
        (["--fit=a=Normalize", "--save-encoders=out/saved"], 2, "outside OUT"),
        (["--encoders=saved"], 1, "encoders.json"),
    ],
)
def test_bad_encoders_write_nothing(refusal, tmp_path, monkeypatch, flags, status, message):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("a\n1\n")
    assert message in refusal("prepare", "in.csv", "out", *flags, status=status)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
