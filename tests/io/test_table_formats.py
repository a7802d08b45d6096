"""A table's folder holds deleted rows too, so it is not read as plain Parquet."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset

LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/00001-5f3a9c1e-0000.metadata.json",
}
PART = "lake/t/data/day=1/part-0.parquet"
WAYS_IN = ["lake/t", "lake", "lake/t/data/day=1", "lake/*/**/*.parquet", "lake/t/data/*/p*", PART]


def make(root, log):
    for name in PART, f"lake/t/{log}":
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": [1, 2]}), root / PART)
    (root / "lake/t" / log).write_text("{}")


@pytest.mark.parametrize("engine", [None, "parquet"])
def test_files_inside_a_delta_table_are_refused_whatever_the_engine(tmp_path, engine):
    make(tmp_path, LOGS["Delta"])
    (tmp_path / "link").symlink_to(tmp_path / "lake/t/data")
    for way in *WAYS_IN[1:], "link":
        with pytest.raises(DataError, match=r"lake/t is a Delta table.*that folder alone"):
            Dataset(tmp_path / way, engine=engine)
    with pytest.raises(DataError, match=r"lake/t is a Delta table.*that folder alone"):
        Dataset([tmp_path / "lake/t", tmp_path / "link"], engine=engine)


@pytest.mark.parametrize("kind", ["Hudi", "Iceberg"])
def test_every_way_into_a_table_is_refused(tmp_path, kind):
    make(tmp_path, LOGS[kind])
    (tmp_path / "link").symlink_to(tmp_path / "lake/t/data")
    for way in *WAYS_IN, "link":
        with pytest.raises(DataError, match=f'lake/t is an? {kind} table.*engine="parquet"'):
            Dataset(tmp_path / way)
        assert Dataset(tmp_path / way, engine="parquet").num_rows == 2


@pytest.mark.parametrize("kind", LOGS)
def test_in_a_store(bucket, tmp_path, kind):
    make(tmp_path, LOGS[kind])
    bucket.upload(tmp_path)
    for way in "lake", "lake/t/data/*/p*", PART:
        with pytest.raises(DataError, match=f"lake/t is an? {kind} table"):
            bucket.dataset(f"data/{way}")


@pytest.mark.parametrize("kind", LOGS)
@pytest.mark.parametrize("options", [{"overwrite": True}, {"append": True}])
def test_nothing_is_written_into_a_table(tmp_path, kind, options):
    make(tmp_path, LOGS[kind])
    with pytest.raises(DataError, match=f"{kind} table.*Write with its own library"):
        Dataset({"id": [3]}).to_parquet((tmp_path / PART).parent, **options)
    assert [pq.read_metadata(path).num_rows for path in tmp_path.rglob("*.parquet")] == [2]


@pytest.mark.parametrize("name", ["metadata/item.metadata.json", "metadata"])
def test_other_metadata_makes_no_table(tmp_path, name):
    make(tmp_path, name)
    assert Dataset(tmp_path / "lake/t/data").num_rows == 2


def test_a_table_that_the_glob_leaves_out_does_no_harm(tmp_path):
    make(tmp_path, LOGS["Delta"])
    pq.write_table(pa.table({"id": [3]}), tmp_path / "lake/plain.parquet")
    assert Dataset(tmp_path / "lake/**/plain*").num_rows == 1
