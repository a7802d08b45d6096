"""What `deltalake` says of a Delta table."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from merlin_lite._arguments import listing, whole_number
from merlin_lite._errors import DataError
from merlin_lite._sources.identity import Version
from merlin_lite._sources.tables.credentials import for_deltalake, for_fsspec
from merlin_lite._sources.tables.snapshot import (
    Known,
    LiveFile,
    Snapshot,
    asking,
    unsupported,
)
from merlin_lite._storage.trees import join
from merlin_lite._urls import Url, shown
from merlin_lite.plan.spans import Integers

_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_ID, _PHYSICAL_NAME = b"delta.columnMapping.id", b"delta.columnMapping.physicalName"


def delta_snapshot(table: Any, version: Any, storage_options: Mapping[str, Any] | None) -> Snapshot:
    """`table` is a `DeltaTable`, which is left at its version, or its location."""
    if isinstance(table, str):
        location, theirs = table, for_deltalake(table, storage_options)
    else:
        location, theirs = table.table_uri, table._storage_options
        storage_options = storage_options or for_fsspec(location, theirs)
    wanted = _parsed(version)
    with asking("deltalake", location, theirs):
        if isinstance(table, str) or wanted is not None:
            table = _load(location, wanted, theirs)
        if unknown := sorted(set(table.protocol().reader_features or ()) - _READER_FEATURES):
            raise unsupported(location, f"the Delta feature {listing(unknown)}", "deltalake")
        metadata = table.metadata()
        mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        return Snapshot(
            location,
            Version(table.version()),
            version is not None,
            pa.schema(table.schema().to_arrow()),
            partial(_known_as, mode, metadata.partition_columns),
            _live_files(table),
            storage_options,
        )


def _parsed(version: Any) -> int | datetime | None:
    if isinstance(version, str):
        try:
            return datetime.fromisoformat(version)
        except ValueError:
            raise ValueError(
                f"version={version!r} is not a time such as '2024-01-31T12:00Z'. Give a version's "
                "number as an integer."
            ) from None
    if isinstance(version, Version):
        return version.number
    return version if isinstance(version, datetime | None) else whole_number("version", version, 0)


def _load(location: str, version: int | datetime | None, options: Any) -> Any:
    try:
        from deltalake import DeltaTable
    except ImportError as error:
        raise ImportError(
            f"{shown(location)} is a Delta table, and reading one needs the deltalake package. "
            "Install it with: pip install deltalake"
        ) from error
    if isinstance(version, int | None):
        return DeltaTable(location, version, options)
    table = DeltaTable(location, storage_options=options)
    table.load_as_version(version)
    return table


def _known_as(mode: str, partitions: list[str], field: pa.Field, depth: int) -> Known:
    if not depth and field.name in partitions:  # the log has their values, whatever a file says
        return Known(None, ())
    if mode == "none":
        return Known(None, [field.name])
    notes = field.metadata
    return Known(int(notes[_ID]) if mode == "id" else None, [notes[_PHYSICAL_NAME].decode()])


def _live_files(table: Any) -> list[LiveFile]:
    """The oldest first, which is the order in which rows were appended."""
    actions = pa.table(table.get_add_actions())
    if not len(actions):
        return []
    columns = {"path", "modification_time", "partition", "deletion_vector"}
    actions = actions.select([name for name in actions.column_names if name in columns])
    actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    has_vectors = "deletion_vector" in actions.column_names
    vectors = _deleted_rows(table) if has_vectors else {}
    files = []
    for action in actions.to_pylist():
        path = action["path"]
        is_absolute = Url.parse(path) or path.startswith(("/", "file:"))  # as in a shallow clone
        url = _plain(path if is_absolute else join(table.table_uri, path))
        deleted, vector = vectors.get(url), action.get("deletion_vector")
        if vector and vector["cardinality"] != len(() if deleted is None else deleted):
            raise DataError(
                f"The deletion vector of {shown(url)} does not hold the {vector['cardinality']:,} "
                "rows that the table's log says. Restore it, or read an earlier version=."
            )
        files.append(LiveFile(url, action.get("partition") or {}, deleted))
    return files


def _deleted_rows(table: Any) -> dict[str, Integers]:
    found = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for path, is_kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            found[_plain(path.as_py())] = np.flatnonzero(~is_kept.values.to_numpy(False))
    return found


def _plain(uri: str) -> str:
    """The path or the object's name that a URI stands for."""
    name = unquote(uri)
    return "/" + name.removeprefix("file:").lstrip("/") if name.startswith("file:") else name
