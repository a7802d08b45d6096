"""What all sources in files share: columns that a file does not store, and one type for each."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf, leaves
from merlin_lite._columns.pandas_index import RangeIndex
from merlin_lite._columns.unify import conform
from merlin_lite._columns.wanted import Uses, prefixes
from merlin_lite._errors import DataError
from merlin_lite._sources.hive import FolderKeys
from merlin_lite._sources.reader import ScannedSource
from merlin_lite._sources.source import blaming
from merlin_lite._storage.files import File
from merlin_lite.plan.spans import Integers, running_total


class TableFile(NamedTuple):
    file: File
    piece_rows: Integers
    columns: Collection[str]
    range_index: RangeIndex | None  # one of the columns, whose values are not stored


class FileSource(ScannedSource):
    def __init__(self, files: Sequence[TableFile], keys: FolderKeys, stored: pa.Schema) -> None:
        self._table_files, self._keys = files, keys
        self.schema = keys.added_to(stored)
        self.piece_rows = np.concatenate([file.piece_rows for file in files])
        self._first_piece = running_total([len(file.piece_rows) for file in files])
        # By their columns: building one for each scan would slow small pieces.
        self._schema_of: dict[tuple[str, ...], pa.Schema] = {}

    @abstractmethod
    def _scan_stored(
        self, piece: int, columns: Sequence[str], batch_rows: int
    ) -> Iterator[pa.Table]:
        """Columns that the piece's file stores, in types that `conform` can bring to ours."""

    @abstractmethod
    def _misfit(self, stored: pa.DataType, wanted: pa.DataType, error: Exception) -> str:
        """How an error goes on, after the name of a column that `conform` refuses."""

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        file, index = self._locate(piece)
        if (names := tuple(columns)) not in self._schema_of:
            self._schema_of[names] = pa.schema(map(self.schema.field, names))
        own, schema = self._table_files[file], self._schema_of[names]
        counted = own.range_index.name if own.range_index else None
        stored = [name for name in columns if name in own.columns and name != counted]
        first, rows = int(own.piece_rows[:index].sum()), int(self.piece_rows[piece])
        if not stored:
            for start in range(0, rows, batch_rows):
                yield self._table(file, schema, {}, first + start, min(batch_rows, rows - start))
            return
        with blaming(self.describe(piece)):
            for table in self._scan_stored(piece, stored, batch_rows):
                if table.schema.equals(schema):
                    yield table
                else:
                    arrays = dict(zip(table.column_names, table.columns, strict=True))
                    yield self._table(file, schema, arrays, first, len(table))
                first += len(table)

    def pieces_by_file(self) -> list[tuple[File, int]]:
        return [(own.file, len(own.piece_rows)) for own in self._table_files]

    def fingerprint(self) -> str:
        return self.fingerprint_of(np.flatnonzero(self.piece_rows).tolist())

    @abstractmethod
    def fingerprint_of(self, pieces: Sequence[int]) -> str: ...

    def settle_keys(self, uses: Uses) -> None:
        """Part of opening: give folder keys the types that their uses call for."""
        for name, kind in self._keys.settle(uses).items():
            self.schema = self.schema.set(self.schema.get_field_index(name), pa.field(name, kind))

    def check_spellings(self, wanted: Sequence[str] | None) -> None:
        """Raise if files spell a wanted column's name in different cases."""
        alike: dict[str, list[Leaf]] = defaultdict(list)
        for leaf in (leaf for field in self.schema for leaf in leaves(field)):
            alike[leaf.name.casefold()].append(leaf)
        filled = {file for file, own in enumerate(self._table_files) if own.piece_rows.any()}
        for a, b in (pair for group in alike.values() for pair in combinations(group, 2)):
            if wanted is not None and {*prefixes(a.name), *prefixes(b.name)}.isdisjoint(wanted):
                continue
            with_a, with_b = (filled - set(self.files_lacking(leaf)) for leaf in (a, b))
            if with_a and with_b and with_a.isdisjoint(with_b):
                one, other = (self._table_files[min(own)].file.name for own in (with_a, with_b))
                raise DataError(
                    f"{one} has {a.name!r} and {other} has {b.name!r}, names that differ only in "
                    "case. Rename one of them, or leave both out with columns=."
                )

    def check_indexes(self, wanted: Sequence[str] | None) -> None:
        """Raise if a wanted column is a pandas index whose values some file has lost."""
        for own in self._table_files:
            if own.range_index and (wanted is None or own.range_index.name in wanted):
                own.range_index.check(own.file.name, int(own.piece_rows.sum()))

    def _locate(self, piece: int) -> tuple[int, int]:
        """Its file, and its place among that file's pieces."""
        file = int(self._first_piece.searchsorted(piece, side="right")) - 1
        return file, piece - int(self._first_piece[file])

    def _table(
        self,
        file: int,
        schema: pa.Schema,
        arrays: dict[str, pa.ChunkedArray],
        first: int,
        rows: int,
    ) -> pa.Table:
        """So many `rows` of a file from row `first` on, given the arrays that it stores."""
        own, typed = self._table_files[file], []
        for field in schema:
            if field.name in arrays:
                array = arrays[field.name]
            elif own.range_index and field.name == own.range_index.name:
                array = own.range_index.column(first, rows)
            else:
                array = self._keys.column(field.name, file, rows)
            if array.type != field.type:
                try:
                    chunks = [conform(chunk, field.type) for chunk in array.chunks]
                except pa.ArrowInvalid as error:
                    misfit = self._misfit(array.type, field.type, error)
                    raise DataError(f"Column {field.name!r} of {own.file.name} {misfit}") from error
                array = pa.chunked_array(chunks, field.type)
            typed.append(array)
        return pa.Table.from_arrays(typed, schema=schema)
