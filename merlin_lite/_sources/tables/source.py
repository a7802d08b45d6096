"""A snapshot's live rows, read like any Parquet files."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf, is_bytes, is_list, item_type, leaves, unwrapped
from merlin_lite._columns.retype import retyped
from merlin_lite._errors import DataError
from merlin_lite._sources.filters.predicate import Filters
from merlin_lite._sources.filters.source import apply_filters
from merlin_lite._sources.hive import FolderKeys
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.parquet.footer import Summary, leaf_key
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.source import Bounds, Source
from merlin_lite._sources.tables.naming import in_table
from merlin_lite._sources.tables.snapshot import Snapshot
from merlin_lite._sources.views.selected import select_rows
from merlin_lite._storage.files import File
from merlin_lite._storage.paths import Found
from merlin_lite._storage.trees import blaming, each, open_tree
from merlin_lite._urls import Url, shown
from merlin_lite.plan.selection import BitSelection, Kept
from merlin_lite.plan.spans import Integers, running_total


def open_snapshot(snapshot: Snapshot) -> Source:
    if not snapshot.files:
        return MemorySource(pa.schema(map(_lenient, snapshot.schema)).empty_table())
    files = TableSource(snapshot)
    by_file = map(_kept, files.files, (file.deleted for file in snapshot.files))
    kept = [piece for pieces in by_file for piece in pieces]
    live = select_rows(files, BitSelection(files.piece_rows, kept))
    row_filter = Filters.parse(snapshot.row_filter)
    return apply_filters(live, row_filter) if row_filter else live


class TableSource(ParquetSource):
    """All rows of the live files. Decoders find a column by its place, so a new name is free."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._version = snapshot, snapshot.version
        super().__init__(_find(snapshot), None, partial(in_table, snapshot))
        del self._snapshot  # it is large, and may hold credentials

    def stamp(self) -> str | None:
        """The same files give other values once a column has been dropped and added again."""
        return (stamp := super().stamp()) and stamp + ascii(self._version)

    def files_lacking(self, leaf: Leaf) -> list[int]:
        """In rows from before it was added, a column is null like any other."""
        return []

    def bounds(self, piece: int, leaf: Leaf) -> Bounds | None:
        schema = self.files[self._locate(piece)[0]].schema
        chunk = schema.chunk_of.get(leaf_key(leaf))
        # A file's dates or times may not compare with those of the table's type.
        if chunk is not None and pa.types.is_temporal(leaf.type):
            return super().bounds(piece, leaf) if schema.leaves[chunk].type == leaf.type else None
        return super().bounds(piece, leaf)

    def _columns(self, found: Sequence[Found], wanted: object) -> tuple[FolderKeys, pa.Schema]:
        schema = pa.schema(map(self._as_stored, self._snapshot.schema))
        columns = [summary.schema.names for summary in self.files]
        keys = FolderKeys([()] * len(found), columns, [bool(s.rows.any()) for s in self.files])
        given = [file.values for file in self._snapshot.files]
        names = {n for own, held in zip(given, columns, strict=True) for n in own.keys() - held}
        for field in schema:
            if field.name in names:
                keys.values[field.name] = pa.array(
                    [own.get(field.name) for own in given], field.type
                )
        return keys, schema

    def _as_stored(self, field: pa.Field) -> pa.Field:
        """In the files' own type where that is as good as the table's, which spares a cast."""

        def outline(kind: pa.DataType) -> list[object]:
            found = leaves(field.with_type(kind))
            return [(leaf.path, leaf.lengths, is_bytes(leaf.type) or leaf.type) for leaf in found]

        held = (schema.arrow for schema in self._schemas if field.name in schema.names)
        kinds = {schema.field(field.name).type for schema in held}
        if len(kinds) == 1 and outline(kind := kinds.pop()) == outline(field.type):
            is_binary_for_text = kind == pa.binary() and field.type != kind
            return _lenient(field) if is_binary_for_text else pa.field(field.name, kind)
        return _lenient(field)

    def _misfit(self, stored: pa.DataType, wanted: pa.DataType, error: Exception) -> str:
        return (
            f"is {stored}, and does not fit the {wanted} that its table gives it: {error}. "
            "Rewrite the file, or leave the column out with columns=."
        )


def _lenient(field: pa.Field) -> pa.Field:
    """In a type that `conform` can bring any file's to: no map, no extension, nulls anywhere."""

    def change(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind := unwrapped(kind)):
            return pa.struct([(child.name, child.type) for child in kind])
        return pa.large_list(item_type(kind)) if is_list(kind) else kind

    return pa.field(field.name, retyped(field.type, change))


def _find(snapshot: Snapshot) -> list[Found]:
    def protocol(path: str) -> str:
        name = url.protocol if (url := Url.parse(path)) else "file"
        return "s3" if name in ("s3a", "s3n") else name

    def look(path: str) -> Found:
        # Credentials are for the table's store, wherever its log may point.
        if protocol(path) != protocol(snapshot.location):
            raise DataError(
                f"The table {shown(snapshot.location)} lists {shown(path)}, which lies in another "
                "kind of store. Copy its files to where it is, as a deep clone does."
            )
        tree, name = open_tree(path.replace("s3n://", "s3://", 1), snapshot.storage_options)
        with blaming(name):
            file = tree.look(name)
        if not isinstance(file, File):
            raise DataError(
                f"{name} is missing, but belongs to this version of its table. If it was vacuumed "
                "or has expired, read a later version; otherwise restore it."
            )
        return Found(file, tree, (), named=True)

    first = look(snapshot.files[0].url)
    return [first, *each([first.tree], look, (file.url for file in snapshot.files[1:]))]


def _kept(summary: Summary, deleted: Integers | None) -> list[Kept]:
    if deleted is None:
        return [Kept(rows) for rows in summary.rows.tolist()]
    edges = running_total(summary.rows).tolist()
    if not 0 <= deleted.min(initial=0) <= deleted.max(initial=0) < max(1, edges[-1]):
        raise DataError(
            f"The table deletes rows that {summary.file.name} does not have, so one of them is "
            "damaged. Restore it, or read an earlier version=."
        )
    mask = np.ones(edges[-1], np.bool_)
    mask[deleted] = False
    return [Kept.of(mask[start:stop]) for start, stop in pairwise(edges)]
