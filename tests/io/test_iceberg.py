"""Iceberg tables, against pyiceberg's own reader."""

import datetime as dt

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import CheckpointError, DataError, Dataset
from tests.io import lakes
from tests.io.lakes import events, halfway, loaded, resumed, rows_of, scanned
from tests.io.s3_server import KEY, SECRET
from tests.io.test_page_counts import miscount

# isort: split
from pyiceberg.table import StaticTable
from pyiceberg.types import LongType


@pytest.fixture
def table(tmp_path):
    return lakes.iceberg_table(tmp_path, events(0, 3).schema)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    table = lakes.iceberg_table(tmp_path_factory.mktemp("history"), events(0, 3).schema)
    table.append(events(0, 100))
    table.overwrite(events(100, 130))
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(events(130, 160))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "v1").commit()
    table.delete("id >= 120 and id < 135")
    with table.update_schema() as schema:
        schema.rename_column("price", "cost").rename_column("user.age", "years")
        schema.update_column("day", LongType()).delete_column("items").delete_column("user.visits")
    with table.update_schema() as schema:
        schema.add_column("price", LongType()).add_column(("user", "rank"), LongType())
    row = {"id": 160, "day": 7, "cost": 0.5, "user": {"years": 1, "rank": 2}, "price": 3}
    table.append(pa.Table.from_pylist([row]))
    return table


def test_every_snapshot_has_the_rows_that_pyiceberg_reads(history):
    for snapshot in history.snapshots():
        scan = history.scan(snapshot_id=snapshot.snapshot_id)
        found = scanned(Dataset(history, version=snapshot.snapshot_id))
        assert found == scanned(Dataset(scan)) == rows_of(scan.to_arrow())
    user = {"years": 101, "rank": None}
    assert found[0] == {"id": 100, "day": 1, "cost": 50, "user": user, "price": None}
    assert scanned(Dataset(StaticTable.from_metadata(history.metadata_location))) == found
    assert Dataset(history, version="v1").num_rows == 60
    with pytest.raises(DataError, match="not found: 5"):
        Dataset(history, version=5)


def test_batches(target, history):
    expected = loaded(target.dataset(history.scan().to_arrow(), fill_null=-1))
    assert loaded(target.dataset(history, fill_null=-1), shuffle=True) == expected


def test_a_scan_chooses_rows_and_columns(history):
    scan = history.scan("day == 1 and cost < 70", ("ID", "user.years"), case_sensitive=False)
    assert loaded(Dataset(scan)) == loaded(Dataset(scan.to_arrow()))
    assert loaded(Dataset(scan, filters=[("id", ">", 136)])) == ([(139, 140)], ["id", "user.years"])
    with pytest.raises(ValueError, match="limit"):
        Dataset(history.scan(limit=5))


@pytest.mark.parametrize("form", ["PARQUET", "PUFFIN"])
def test_position_deletes(table, form):
    with table.transaction() as change:
        change.set_properties({"write.parquet.row-group-limit": "8"})
    table.append(events(0, 30))
    table.append(events(30, 60))
    lakes.delete_by_position(table, {0, *range(8, 16), 31}, form)
    lakes.delete_by_position(table, {0, *range(8, 16), 31, 59}, form)
    expected = table.scan().to_arrow()
    assert len(expected) == 49
    assert scanned(Dataset(table)) == rows_of(expected)
    assert loaded(Dataset(table), shuffle=True) == loaded(Dataset(expected))
    scan = table.scan("id < 20")
    assert scanned(Dataset(scan)) == rows_of(scan.to_arrow())


def test_a_miscounted_delete_file_is_refused(table, tmp_path):
    table.append(events(0, 30))
    lakes.delete_by_position(table, {3, 4})
    (path,) = (own for own in tmp_path.rglob("*.deletes") if pq.read_metadata(own).num_rows)
    at = pq.read_metadata(path).row_group(0).column(1).data_page_offset
    path.write_bytes(miscount(path.read_bytes(), at, -1))
    with pytest.raises(DataError, match=r"\.deletes: its pages do not hold the rows"):
        Dataset(table)


def test_added_files_are_known_by_name(table, tmp_path):
    pq.write_table(events(0, 5).drop_columns("price"), path := tmp_path / "added.parquet")
    table.add_files([str(path)])
    with table.update_schema() as schema:
        schema.rename_column("items", "basket").rename_column("user.visits.at", "time")
    assert scanned(Dataset(table)) == rows_of(table.scan().to_arrow())
    assert scanned(Dataset(table))[1]["user"]["visits"] == [{"time": 3}]
    with table.transaction() as change:
        change.remove_properties("schema.name-mapping.default")
    with pytest.raises(DataError, match="no field ids"):
        Dataset(table)


def test_values_that_files_do_not_store(tmp_path):
    rows = pa.table({"id": [1, 2], "on": [dt.date(2024, 2, 29), dt.date(2024, 3, 1)]})
    table = lakes.iceberg_table(tmp_path, rows.schema)
    with table.update_spec() as spec:
        spec.add_identity("on")
    table.append(rows)
    for path in tmp_path.rglob("*.parquet"):  # as in a table that was Hive's
        pq.write_table(pq.ParquetFile(path).read(["id"]), path)
    with table.update_schema() as schema:
        schema.add_column("n", LongType(), default_value=7)
    expected = rows_of(rows.append_column("n", [[7, 7]]))
    assert scanned(Dataset(table)) == rows_of(table.scan().to_arrow()) == expected


def test_what_cannot_be_read_is_named(table, tmp_path):
    assert Dataset(table).num_rows == 0
    table.append(events(0, 5))
    with pytest.raises(DataError, match=r"Iceberg table.*load_table"):
        Dataset(tmp_path)
    lakes.delete_by_position(table, {1}, "ORC")
    with pytest.raises(DataError, match="has ORC files"):
        Dataset(table)
    lakes.delete_by_position(table, {1}, content="EQUALITY_DELETES")
    with pytest.raises(DataError, match="equality deletes"):
        Dataset(table)


@pytest.mark.slow
def test_in_a_store(bucket, tmp_path):
    properties = {"s3.endpoint": bucket.proxy.url, "s3.region": "us-east-1", "token": "catalogue's"}
    properties |= {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
    properties["py-io-impl"] = "pyiceberg.io.fsspec.FsspecFileIO"
    table = lakes.iceberg_table(tmp_path, events(0, 3).schema, bucket.url, properties)
    table.append(events(0, 30))
    lakes.delete_by_position(table, {3, 4})
    dataset = Dataset(table)
    assert scanned(dataset) == rows_of(table.scan().to_arrow())
    assert dataset.num_rows == 28


def test_a_checkpoint_resumes_on_its_own_snapshot_and_schema(table):
    table.append(events(0, 40))
    with table.update_schema() as schema:
        schema.rename_column("price", "cost")
    state, rest = halfway(Dataset(table.scan("id != 3")))
    table.delete("id < 20")
    assert resumed(Dataset(table.scan("id != 3")), state) == rest
    assert "cost" in rest[0]


def test_a_branch_goes_back_and_a_tag_does_not(table):
    table.append(events(0, 40))
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "work").commit()
    state, rest = halfway(Dataset(table, version="work"))
    table.append(events(40, 50), branch="work")
    assert resumed(Dataset(table, version="work"), state) == rest
    table.manage_snapshots().create_tag(table.refs()["work"].snapshot_id, "v2").commit()
    with pytest.raises(CheckpointError, match="version="):
        resumed(Dataset(table, version="v2"), state)
