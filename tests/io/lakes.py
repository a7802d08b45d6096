"""Delta and Iceberg tables, as their libraries write them and as the specifications let Spark."""

import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import Loader
from tests.support import columns_of, read_columns

deltalake = pytest.importorskip("deltalake")
pytest.importorskip("pyiceberg")

from pyiceberg import manifest  # noqa: E402
from pyiceberg.catalog.sql import SqlCatalog  # noqa: E402
from pyiceberg.table import snapshots, update  # noqa: E402
from pyiceberg.typedef import Record  # noqa: E402

from benchmarks import delta_log  # noqa: E402


def events(start, stop):
    ids = range(start, stop)
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "day": pa.array([i % 3 for i in ids], pa.int32()),
            "price": [i / 2 for i in ids],
            "items": [[i] * (i % 3) for i in ids],
            "user": [{"age": i + 1, "visits": [{"at": i + 2}]} for i in ids],
        }
    )


def scanned(dataset):
    """The rows as they are stored, by id."""
    source = dataset._data.source
    tables = [
        t for i in range(len(source.piece_rows)) for t in source.scan(i, source.schema.names, 7)
    ]
    return rows_of(pa.concat_tables([source.schema.empty_table(), *tables]))


def rows_of(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


def loaded(dataset, **options):
    columns = read_columns(Loader(dataset, 16, **options))
    return sorted(zip(*columns.values(), strict=True)), list(columns)


def halfway(dataset):
    """A state in mid-epoch, and the batches that follow it."""
    loader = Loader(dataset, 8, shuffle=True)
    next(batches := iter(loader))
    return json.loads(json.dumps(loader.state_dict())), [columns_of(x) for x, _ in batches]


def resumed(dataset, state):
    loader = Loader(dataset, 8, shuffle=True)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    return [columns_of(x) for x, _ in loader]


def change_fields(folder, change):
    """As Spark's ALTER TABLE does. `change` edits the list of fields."""
    metadata = delta_log.logged(folder, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    change(schema["fields"])
    delta_log.commit(folder, {"metaData": metadata | {"schemaString": json.dumps(schema)}})


def _places(path, ids):
    return [
        row
        for row, id in enumerate(pq.ParquetFile(path).read(["id"])["id"].to_pylist())
        if id in ids
    ]


def delete_by_vectors(folder, ids):
    """deltalake reads deletion vectors, but rewrites files when it deletes."""
    delta_log.delete_by_vectors(folder, lambda path: _places(path, ids))


def iceberg_table(folder, schema, warehouse=None, properties=None):
    options = {"uri": "sqlite:///:memory:", "warehouse": warehouse or folder.as_uri()}
    catalog = SqlCatalog("test", **options, **(properties or {}))
    catalog.create_namespace("db")
    return catalog.create_table("db.t", schema)


class _DeleteManifest(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def delete_by_position(table, ids, form="PARQUET", content="POSITION_DELETES"):
    """pyiceberg reads delete files, but rewrites files when it deletes."""
    parent, io, number = table.current_snapshot(), table.io, table.metadata.next_sequence_number()
    snapshot_id, stem = table.metadata.new_snapshot_id(), f"{table.location()}/metadata/{number}"
    output = io.new_output(f"{stem}-deletes.avro")
    with _DeleteManifest(table.spec(), table.schema(), output, snapshot_id, "deflate") as writer:
        for place, task in enumerate(table.scan().plan_files()):
            path = task.file.file_path
            with io.new_input(path).open() as stream:
                rows = _places(stream, ids)
            stored = (_puffin if form == "PUFFIN" else _positions)(path, rows)
            with io.new_output(name := f"{stem}-{place}.deletes").create() as stream:
                stream.write(stored)
            file = manifest.DataFile.from_args(
                content=manifest.DataFileContent[content],
                file_path=name,
                file_format=manifest.FileFormat[form],
                partition=task.file.partition or Record(),
                record_count=len(rows),
                file_size_in_bytes=len(stored),
            )
            status = manifest.ManifestEntryStatus.ADDED
            entry = {"status": status, "snapshot_id": snapshot_id, "data_file": file}
            if rows:
                writer.add(manifest.ManifestEntry.from_args(**entry))
    listed = io.new_output(f"{stem}-list.avro")
    lineage = snapshot_id, parent.snapshot_id, number
    with manifest.write_manifest_list(2, listed, *lineage, "deflate") as manifests:
        manifests.add_manifests([writer.to_manifest_file(), *parent.manifests(io)])
    snapshot = snapshots.Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=number,
        manifest_list=listed.location,
        summary=snapshots.Summary(snapshots.Operation.DELETE),
        schema_id=table.schema().schema_id,
    )
    head = update.SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table.catalog.commit_table(table, (), (update.AddSnapshotUpdate(snapshot=snapshot), head))
    table.refresh()


def _positions(path, rows):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"file_path": [path] * len(rows), "pos": rows}), sink)
    return sink.getvalue().to_pybytes()


def _puffin(path, rows):
    blob = delta_log.deletion_vector(rows)
    described = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1}
    described |= {"sequence-number": -1, "offset": 4, "length": len(blob)}
    described["properties"] = {"referenced-data-file": path, "cardinality": str(len(rows))}
    footer = json.dumps({"blobs": [described]}).encode()
    return b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
