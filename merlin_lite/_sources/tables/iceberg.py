"""What `pyiceberg` says of an Iceberg table. It is imported once a user has passed its objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.expressions.visitors import bind
from pyiceberg.io.pyarrow import expression_to_pyarrow, schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.table import DataScan, Table
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from merlin_lite._arguments import whole_number
from merlin_lite._columns.arrow_types import leaves
from merlin_lite._errors import DataError
from merlin_lite._sources.identity import Version
from merlin_lite._sources.parquet.page_counts import confirm_file
from merlin_lite._sources.source import blaming
from merlin_lite._sources.tables.credentials import for_fsspec
from merlin_lite._sources.tables.naming import FIELD_ID
from merlin_lite._sources.tables.snapshot import (
    Known,
    LiveFile,
    Snapshot,
    asking,
    unsupported,
)
from merlin_lite._storage.remote_requests import concurrently
from merlin_lite._urls import shown
from merlin_lite.plan.spans import Integers


def iceberg_snapshot(
    given: Any, version: Any, storage_options: Mapping[str, Any] | None
) -> Snapshot:
    """`given` is a table, or a scan of one."""
    scan = given.scan() if isinstance(given, Table) else given
    if not isinstance(scan, DataScan):
        raise TypeError(
            f"Dataset takes a pyiceberg table or its scan(), not a {type(scan).__name__}."
        )
    if scan.limit is not None:
        raise ValueError(
            "A scan's limit cannot be used. Leave it out, and use filters= or split()."
        )
    if version is not None and scan.snapshot_id is not None:
        raise ValueError("The scan has a snapshot already. Leave out version=.")
    if not isinstance(version, Version | str | None):
        version = whole_number("version", version)
    metadata = scan.table_metadata
    is_branch = version in metadata.refs and metadata.refs[version].snapshot_ref_type == "branch"
    # A catalogue's own token must not pass for the store's.
    theirs = {k: v for k, v in scan.io.properties.items() if k.startswith(("s3.", "client."))}
    with asking("pyiceberg", metadata.location, theirs):
        if isinstance(version, str):
            scan = scan.use_ref(version)
        elif version is not None:
            scan = scan.update(snapshot_id=getattr(version, "number", version))
        schema = scan.update(selected_fields=("*",)).projection()
        if isinstance(version, Version):
            schema = metadata.schema_by_id(version.schema)
        snapshot, tasks = scan.snapshot(), list(scan.plan_files())
        _refuse_unsupported(metadata.location, schema, tasks)
        values = (_values(schema, metadata.specs(), task.file) for task in tasks)
        paths, deleted = (task.file.file_path for task in tasks), _deleted_rows(scan.io, tasks)
        return Snapshot(
            metadata.location,
            snapshot and Version(snapshot.snapshot_id, schema.schema_id),
            scan.snapshot_id is not None and not is_branch,
            schema_to_pyarrow(schema),
            partial(_known_as, dict(_mapped_names(metadata.name_mapping() or ()))),
            list(map(LiveFile, paths, values, deleted)),
            storage_options or for_fsspec(metadata.location, theirs),
            _columns(scan, schema),
            _row_filter(scan, schema),
        )


def _refuse_unsupported(location: str, schema: Any, tasks: Sequence[Any]) -> None:
    formats = {file.file_format for task in tasks for file in (task.file, *task.delete_files)}
    if others := formats - {FileFormat.PARQUET, FileFormat.PUFFIN}:
        raise unsupported(location, f"{min(others).name} files", "pyiceberg")
    for id in schema.field_ids - {field.field_id for field in schema.fields}:
        if schema.find_field(id).initial_default is not None:
            name = schema.find_column_name(id)
            raise unsupported(location, f"a default for the nested field {name!r}", "pyiceberg")


def _mapped_names(fields: Iterable[Any]) -> Iterator[tuple[int, list[str]]]:
    """The names of fields in files that were written without ids, and added afterwards."""
    for field in fields:
        yield field.field_id, field.names
        yield from _mapped_names(field.fields)


def _known_as(mapped: Mapping[int, list[str]], field: pa.Field, depth: int) -> Known:
    id = int(field.metadata[FIELD_ID])
    return Known(id, mapped.get(id, ()))


def _values(schema: Any, specs: Mapping[int, Any], file: Any) -> dict[str, Any]:
    by_id = {field.field_id: field.initial_default for field in schema.fields}
    by_id = {id: value for id, value in by_id.items() if value is not None}
    for place, key in enumerate(specs[file.spec_id].fields):
        if isinstance(key.transform, IdentityTransform):
            by_id[key.source_id] = file.partition[place]
    return {field.name: by_id[field.field_id] for field in schema.fields if field.field_id in by_id}


def _deleted_rows(io: Any, tasks: Sequence[Any]) -> Iterator[Integers | None]:
    files = list({file for task in tasks for file in task.delete_files})
    read = dict(zip(files, concurrently(partial(_read_deletes, io), files), strict=True))
    for task in tasks:
        path = task.file.file_path
        found = [read[file][path] for file in task.delete_files if path in read[file]]
        yield np.concatenate(found) if found else None


def _read_deletes(io: Any, file: Any) -> dict[str, Integers]:
    """The rows that it deletes, by the path of their file."""
    with io.new_input(file.file_path).open() as stream:
        content = stream.read()
    if file.file_format == FileFormat.PUFFIN:
        vectors = deletion_vectors_from_puffin_file(PuffinFile(content))
        return {own.referenced_data_file: own.to_vector().to_numpy() for own in vectors}
    with blaming(shown(file.file_path)):
        deletes = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        footer = deletes.metadata
        confirm_file(pa.py_buffer(content), footer, slice(None), range(footer.num_columns))
        table = deletes.read(["file_path", "pos"])
    if table["pos"].null_count:
        raise DataError(f"{file.file_path} has a delete without a position. Restore it.")
    groups = table.group_by("file_path").aggregate([("pos", "list")])
    positions = (own.values.to_numpy() for own in groups["pos_list"])
    return dict(zip(groups["file_path"].to_pylist(), positions, strict=True))


def _columns(scan: Any, schema: Any) -> list[str] | None:
    if "*" in scan.selected_fields:
        return None
    chosen = schema.select(*scan.selected_fields, case_sensitive=scan.case_sensitive)
    return [leaf.name for field in schema_to_pyarrow(chosen) for leaf in leaves(field)]


def _row_filter(scan: Any, schema: Any) -> pc.Expression | None:
    if scan.row_filter == AlwaysTrue():
        return None
    # As in pyiceberg, it names today's columns, whichever snapshot is read.
    bound = bind(scan.table_metadata.schema(), scan.row_filter, scan.case_sensitive)
    return expression_to_pyarrow(bound, schema)
