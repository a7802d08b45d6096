"""Delta tables, against deltalake's own reader."""

import datetime as dt
import json
import multiprocessing
import pickle
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import CheckpointError, DataError, Dataset, Loader, cli
from merlin_lite._sources.parquet.row_group import RowGroup
from tests.io import lakes
from tests.io.lakes import delta_log, deltalake, events, halfway, loaded, resumed, rows_of, scanned
from tests.io.s3_server import KEY, SECRET
from tests.support import read_columns

DeltaTable, write = deltalake.DeltaTable, deltalake.write_deltalake
VECTORS = {"configuration": {"delta.enableDeletionVectors": "true"}}


def theirs(folder, version=None):
    return pa.table(DeltaTable(folder, version).scan())


def ids(batches):
    return [id for features, _ in batches for id in features["id"].tolist()]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a table 100%")
    write(folder, events(0, 100), partition_by="day")
    write(folder, events(100, 130), mode="overwrite")
    write(folder, events(130, 160), mode="append")
    table = DeltaTable(folder)
    table.delete("id % 7 = 0")
    table.update({"price": "price + 1000"}, predicate="id > 150")
    table.create_checkpoint()
    write(
        folder, events(160, 170).append_column("n", [range(10)]), mode="append", schema_mode="merge"
    )
    DeltaTable(folder).optimize.compact()
    return folder


def test_every_version_has_the_rows_that_deltalake_reads(history):
    assert DeltaTable(history).version() == 6
    for version in range(7):
        assert scanned(Dataset(history, version=version)) == rows_of(theirs(history, version))
    held = DeltaTable(history, version=1)
    assert Dataset(held).num_rows == 30
    assert (Dataset(held, version=0).num_rows, held.version()) == (100, 1)
    latest = Dataset(history, "parquet", version=dt.datetime.now(dt.UTC))
    assert scanned(latest) == scanned(Dataset(history.as_uri())) == rows_of(theirs(history))
    assert Dataset(history, version="2999-01-01").num_rows == latest.num_rows
    with pytest.raises(ValueError, match="as an integer"):
        Dataset(history, version="3")
    with pytest.raises(DataError, match=r"deltalake cannot read.*version"):
        Dataset(history, version=99)
    with pytest.raises(TypeError, match="version= is for Delta and Iceberg"):
        Dataset({"id": [1]}, version=0)


def test_batches(target, history):
    for options in {}, {"filters": [("day", "==", 1), ("id", "<", 165)]}:
        expected = loaded(target.dataset(theirs(history), fill_null=-1, **options))
        assert loaded(target.dataset(history, fill_null=-1, **options), shuffle=True) == expected
    with pytest.raises(DataError, match="nulls in 'n'"):
        Loader(target.dataset(history), 4)


def test_partition_values_have_the_tables_types(tmp_path):
    keys = {
        "code": ["007", "a b/%41=é", None],
        "on": [dt.date(2024, 2, 29), None, dt.date(1, 1, 1)],
        "at": [dt.datetime(2024, 1, 1, 1, 2, 3, 4, dt.UTC)] * 3,
        "cost": [Decimal("1.50"), Decimal("2.25"), None],
        "flag": [True, False, None],
    }
    table = pa.table({"id": [1, 2, 3], **keys})
    write(tmp_path, table, partition_by=list(keys))
    assert scanned(Dataset(tmp_path)) == rows_of(theirs(tmp_path)) == rows_of(table)


def test_an_empty_partition_value_is_null_as_the_protocol_says(tmp_path):
    write(tmp_path, pa.table({"id": [1, 2], "code": ["", "a"]}), partition_by="code")
    assert {"code": ""} in [add["partitionValues"] for add in delta_log.logged(tmp_path, "add")]
    assert [row["code"] for row in scanned(Dataset(tmp_path))] == [None, "a"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_ordinary_error(tmp_path):
    write(tmp_path, events(0, 3))
    pytest.importorskip("tblib.pickling_support").install()  # as Dask does
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(DataError, match="spawn"),
    ):
        pool.apply_async(Dataset, [tmp_path]).get(60)


def test_deletion_vectors(target, tmp_path):
    groups = deltalake.WriterProperties(max_row_group_size=8)
    table = events(0, 90).append_column("place", [["a b%"] * 90])
    write(tmp_path, table, partition_by=["day", "place"], writer_properties=groups, **VECTORS)
    gone = {*range(0, 90, 3), 1, 4, *range(25, 50, 3), 88}
    lakes.delete_by_vectors(tmp_path, gone)
    expected = theirs(tmp_path)
    assert sorted(expected["id"].to_pylist()) == sorted(set(range(90)) - gone)
    assert scanned(target.dataset(tmp_path)) == rows_of(expected)
    options = {"columns": ["id", "items", "day"], "filters": [("id", ">", 5)]}
    found = loaded(target.dataset(tmp_path, **options), shuffle=True)
    assert found == loaded(target.dataset(expected, **options))
    assert Dataset(tmp_path, version=0).num_rows == 90
    next(tmp_path.glob("deletion_vector*")).unlink()
    with pytest.raises(DataError, match="deletion_vector"):
        Dataset(tmp_path)


def mapped(folder, mode):
    """`id` and `price` swap names, `user.age` gets another, and `items` is dropped and added."""

    def change(fields):
        id, _, price, items, user = fields
        id["name"], price["name"], user["type"]["fields"][0]["name"] = "price", "id", "years"
        items["metadata"] = {
            "delta.columnMapping.id": 99,
            "delta.columnMapping.physicalName": "new",
        }

    write(
        folder, events(0, 40), partition_by="day", configuration={"delta.columnMapping.mode": mode}
    )
    lakes.change_fields(folder, change)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping(target, tmp_path, mode):
    mapped(tmp_path, mode)
    found = scanned(target.dataset(tmp_path))
    user = {"years": 4, "visits": [{"at": 5}]}
    assert found[3] == {"price": 3, "day": 0, "id": 1.5, "items": None, "user": user}
    assert found == rows_of(theirs(tmp_path))
    for options in {}, {"filters": [("price", ">", 30)]}:
        expected = loaded(target.dataset(theirs(tmp_path), **options))
        assert loaded(target.dataset(tmp_path, **options)) == expected
    assert scanned(Dataset(tmp_path, version=0)) == rows_of(events(0, 40))


def test_ranks_share_no_counts_between_versions_with_the_same_files(tmp_path):
    def add_again(fields):
        notes = {"delta.columnMapping.id": 99, "delta.columnMapping.physicalName": "new"}
        fields[2]["metadata"] = notes

    write(tmp_path, events(0, 4), configuration={"delta.columnMapping.mode": "name"})
    lakes.change_fields(tmp_path, add_again)
    old, same, new = (Dataset(tmp_path, version=n)._data.source for n in (0, 0, 1))
    assert (old.schema, old.fingerprint()) == (new.schema, new.fingerprint())
    assert old.stamp() == same.stamp() != new.stamp()


def test_renamed_columns_and_deleted_rows_keep_the_page_decoder(tmp_path, monkeypatch):
    mapped(tmp_path / "renamed", "name")
    write(tmp_path / "thinned", events(0, 40), **VECTORS)
    lakes.delete_by_vectors(tmp_path / "thinned", {1, 2})
    monkeypatch.delattr(RowGroup, "scan")
    options = {"device": "cpu", "decoder": "pages"}
    assert loaded(Dataset(tmp_path / "renamed", columns="price", **options))[0][-1] == (39,)
    assert loaded(Dataset(tmp_path / "thinned", columns="items", **options))[0][14] == ([4],)


def test_files_as_spark_leaves_them(tmp_path):
    """With INT96 times, a type that has since been widened, and names in another case."""
    table = pa.table({"id": [1], "at": [dt.datetime(9999, 1, 1, tzinfo=dt.UTC)], "n": [5]})
    write(tmp_path, table)
    old = pa.table({"ID": [2], "at": table["at"], "n": pa.array([6], pa.int32())})
    pq.write_table(
        old,
        path := tmp_path / "old.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    add = {"path": path.as_uri(), "size": path.stat().st_size, "modificationTime": 0}
    delta_log.commit(tmp_path, {"add": add | {"partitionValues": {}, "dataChange": True}})
    found = read_columns(Loader(Dataset(tmp_path), 2))
    assert found == {"id": [2, 1], "at": [253_370_764_800_000_000] * 2, "n": [6, 5]}


def test_inspect_counts_the_live_rows(tmp_path, capsys):
    write(tmp_path, events(0, 40), **VECTORS)
    lakes.delete_by_vectors(tmp_path, {1, 2})
    with pytest.raises(SystemExit):
        cli.main(["inspect", "--json", str(tmp_path)])
    report = json.loads(capsys.readouterr().out)
    assert (report["engine"], report["rows"], report["columns"][0]["max"]) == ("parquet", 38, 39)


def test_what_cannot_be_read_is_named(tmp_path, monkeypatch):
    write(tmp_path, events(0, 3))
    DeltaTable(tmp_path).delete()
    assert Dataset(tmp_path).num_rows == 0
    assert Dataset(tmp_path).schema.column_names[:2] == ["id", "day"]
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(DataError, match=r"\.parquet is missing.*vacuumed"):
        Dataset(tmp_path, version=0)
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("timeMachine",))
    delta_log.commit(
        tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}
    )
    with pytest.raises(DataError, match="timeMachine"):
        Dataset(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ImportError, match="pip install deltalake"):
        Dataset(tmp_path)


def test_a_commit_during_an_epoch_changes_nothing(tmp_path):
    for start in 0, 20, 40:
        write(tmp_path, events(start, start + 20), mode="append")
    loader = Loader(Dataset(tmp_path), 5)
    first = ids([next(batches := iter(loader))])
    write(tmp_path, events(60, 70), mode="overwrite")
    assert first + ids(batches) == ids(loader) == list(range(60))
    assert ids(pickle.loads(pickle.dumps(loader))) == list(range(60))


@pytest.mark.slow
def test_in_a_store(bucket, tmp_path):
    url, options = f"{bucket.url}/data", {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    options |= {
        "AWS_ENDPOINT_URL": bucket.proxy.url,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
    }
    table = events(0, 30).append_column("place", [["a b%"] * 30])
    write(url, table, partition_by=["day", "place"], storage_options=options)
    DeltaTable(url, storage_options=options).delete("id < 5")
    held = DeltaTable(url, storage_options=options)
    assert scanned(bucket.dataset()) == scanned(Dataset(held)) == rows_of(pa.table(held.scan()))
    assert (Dataset(held).num_rows, bucket.dataset(version=0).num_rows) == (25, 30)
    assert all(KEY in request.authorization for request in bucket.proxy.requests)
    bucket.proxy.fault = lambda request: 403 if "_delta_log" in request.path else None
    with pytest.raises(DataError, match="deltalake cannot read") as error:
        bucket.dataset()
    assert SECRET not in str(error.value)


@pytest.mark.slow
def test_a_log_cannot_lead_from_a_store_to_local_files(bucket, tmp_path):
    write(tmp_path, events(0, 3))
    (add,) = delta_log.logged(tmp_path, "add")
    delta_log.commit(tmp_path, {"add": add | {"path": (tmp_path / add["path"]).as_uri()}})
    bucket.upload(tmp_path)
    with pytest.raises(DataError, match="another kind of store"):
        bucket.dataset()


def test_views_and_mixes_resume_on_their_own_versions(tmp_path):
    def mixed():
        train, _ = Dataset(tmp_path / "a", columns="id").split([0.8, 0.2], by="id")
        other = Dataset(tmp_path / "b").downsample(0.5)
        other.schema = other.schema.select_by_name("id")
        return Dataset.mix([train, Dataset({"id": [-1]}), other]).filter([("id", "!=", 3)])

    for name in "a", "b", "b":
        write(tmp_path / name, events(0, 40), mode="append")
    state, rest = halfway(mixed())
    for name in "a", "b":
        write(tmp_path / name, events(40, 90), mode="append")
    assert resumed(mixed(), state) == rest


def test_a_checkpoint_resumes_on_its_own_version(tmp_path, monkeypatch):
    options = {"filters": [("id", "!=", 3)], "dtypes": {"id": "int16"}}
    write(tmp_path, events(0, 40))
    state, rest = halfway(Dataset(tmp_path, **options))
    later = events(40, 90).drop_columns("day").append_column("n", [range(50)])
    write(tmp_path, later, mode="overwrite", schema_mode="overwrite")
    for source in tmp_path, DeltaTable(tmp_path):
        found = resumed(Dataset(source, **options), state)
        assert (found, list(found[0])) == (rest, list(rest[0]))
    with pytest.raises(CheckpointError, match=r"version=0.*fill_null.*'n'"):
        resumed(Dataset(tmp_path, fill_null={"n": 0}, **options), state)
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        latest = Dataset(".", **options)
    latest.schema = latest.schema.excluding_by_name(["price"])
    assert "price" not in resumed(latest, state)[0]
    for unable in Dataset(tmp_path, version=1, **options), pickle.loads(pickle.dumps(latest)):
        with pytest.raises(CheckpointError, match="version=0"):
            resumed(unable, state)

    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    loader = Loader(latest, 8, shuffle=True)
    with pytest.raises(CheckpointError, match=r"vacuumed.*\n.*set_epoch"):
        loader.load_state_dict(state)
    assert sorted(ids(loader)) == list(range(40, 90))
