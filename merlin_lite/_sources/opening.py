"""From the `source` argument to a source."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

from merlin_lite._arguments import listing
from merlin_lite._columns.arrays import is_instance
from merlin_lite._columns.wanted import Uses
from merlin_lite._errors import DataError
from merlin_lite._parallel.dask_client import ClientRef
from merlin_lite._sources.files import FileSource
from merlin_lite._sources.filters.predicate import Filters
from merlin_lite._sources.filters.source import folder_test
from merlin_lite._sources.formats import TITLES, choose_files, parse_engine
from merlin_lite._sources.frames import frame_to_table
from merlin_lite._sources.hive import folder_key
from merlin_lite._sources.hugging_face import without_leftovers
from merlin_lite._sources.ipc import IpcSource
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.source import Source
from merlin_lite._sources.tables.delta import delta_snapshot
from merlin_lite._sources.tables.snapshot import Snapshot
from merlin_lite._sources.tables.source import open_snapshot
from merlin_lite._sources.text.csv import Csv
from merlin_lite._sources.text.json_lines import JsonLines
from merlin_lite._sources.text.options import CSV_OPTIONS, JSON_OPTIONS, TextOptions
from merlin_lite._sources.text.source import TextSource
from merlin_lite._storage.paths import DeltaFolder, Found, as_paths, find_files
from merlin_lite._storage.trees import each, open_tree

_OPTIONS = {"parquet": (), "arrow": (), "csv": CSV_OPTIONS, "jsonl": JSON_OPTIONS}


class Opener:
    """Making one finds the files, whose surroundings may tell which columns to open."""

    def __init__(
        self,
        source: Any,
        engine: str | None,
        storage_options: Mapping[str, Any] | None,
        format_options: Mapping[str, Any],
        uses: Uses | None = None,
        version: Any = None,
    ) -> None:
        _refuse_unknown(format_options)
        self._options, engine = (
            TextOptions.parse(format_options, uses or Uses()),
            parse_engine(engine),
        )
        self._source, self.paths = source, as_paths(source)
        self.found: list[Found] = []
        self.table = _table(source, version, storage_options)
        if self.paths and (found := _find(self.paths, engine, storage_options)) is not None:
            self._engine, self.found = choose_files(without_leftovers(found), engine, self.paths)
        elif self.paths:
            tree, name = open_tree(self.paths[0], storage_options)
            location = self.paths[0] if tree.is_remote else name  # a URL may hold credentials
            self.table, self.paths = delta_snapshot(location, version, storage_options), None
        if version is not None and not self.table:
            raise TypeError("version= is for Delta and Iceberg tables. Leave it out.")
        if self.paths is None:
            _refuse_misplaced(format_options, (), "a table" if self.table else "a frame")
        else:
            _refuse_misplaced(format_options, _OPTIONS[self._engine], TITLES[self._engine])

    def open(
        self, wanted: Sequence[str] | None, filters: Filters | None, client: ClientRef
    ) -> Source:
        if self.table:
            return open_snapshot(self.table)
        if self.paths is None:
            return _open_frame(self._source, wanted, client)
        try:
            source = self._files(self.found, wanted)
        except DataError:
            if filters is None or not (readable := self._without_ruled_out(wanted, filters)):
                raise
            source = readable
        source.check_indexes(wanted)
        source.check_spellings(wanted)
        return source

    def _files(self, found: Sequence[Found], wanted: Sequence[str] | None) -> FileSource:
        if fault := next((item.fault for item in found if item.fault), None):
            raise DataError(fault)
        source: FileSource
        if self._engine == "parquet":
            source = ParquetSource(found, wanted)
        elif self._engine == "arrow":
            source = IpcSource(found, wanted)
        else:
            kind = Csv if self._engine == "csv" else JsonLines
            source = TextSource(kind, found, wanted, self._options)
        source.settle_keys(self._options.uses)
        return source

    def _without_ruled_out(
        self, wanted: Sequence[str] | None, filters: Filters
    ) -> FileSource | None:
        """An unreadable file counts as not there yet, if its folder's name fails the filters.

        The readable ones all count, so that columns and types do not depend on the filters.
        """

        def is_broken(item: Found) -> bool:
            try:
                self._files([item], None)
            except DataError:
                return True
            return False

        keyed = [
            f for f in self.found if not set(map(folder_key, f.folders)).isdisjoint(filters.columns)
        ]
        broken = set(compress(keyed, each((item.tree for item in keyed), is_broken, keyed)))
        rest = [item for item in self.found if item not in broken]
        if not (broken and rest):
            return None
        # Only the other files can tell the keys' types.
        source = self._files(rest, wanted)
        may_pass = folder_test(source, filters)
        needed = {item for item in broken if may_pass(item.folders)}
        if not needed:
            return source
        return self._files([f for f in self.found if f in needed or f not in broken], wanted)


def _refuse_unknown(given: Collection[str]) -> None:
    if unknown := [name for name in given if name not in CSV_OPTIONS]:
        close = difflib.get_close_matches(unknown[0], CSV_OPTIONS, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]!r}?" if close else f"CSV takes {listing(CSV_OPTIONS, 20)}."
        raise TypeError(f"Dataset got the unknown keyword {listing(unknown)}. {hint}")


def _refuse_misplaced(given: Collection[str], allowed: Collection[str], what: str) -> None:
    if misplaced := [name for name in given if name not in allowed]:
        raise TypeError(f"{listing(misplaced)} cannot be used with {what}. Leave it out.")


def _find(
    paths: Sequence[str], engine: str | None, storage_options: Mapping[str, Any] | None
) -> list[Found] | None:
    """None for a Delta table."""
    try:
        return find_files(paths, storage_options, in_tables=engine is not None)
    except DeltaFolder:
        if paths[1:] or engine not in (None, "parquet"):
            raise
        return None


def _table(source: Any, version: Any, storage_options: Mapping[str, Any] | None) -> Snapshot | None:
    if is_instance(source, "deltalake", "DeltaTable"):
        return delta_snapshot(source, version, storage_options)
    if is_instance(source, "pyiceberg", "Table") or is_instance(source, "pyiceberg", "BaseScan"):
        from merlin_lite._sources.tables.iceberg import iceberg_snapshot

        return iceberg_snapshot(source, version, storage_options)
    return None


def _open_frame(frame: Any, wanted: Sequence[str] | None, client: ClientRef) -> Source:
    if is_instance(frame, "dask", "DataFrame"):
        from merlin_lite._sources.dask_frame import DaskSource

        return DaskSource(frame, wanted, client)
    return MemorySource(frame_to_table(frame, wanted))
