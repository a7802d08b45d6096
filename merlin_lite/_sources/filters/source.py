"""The rows of a source that pass a filter."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf, leaves
from merlin_lite._columns.retype import conform_table, retyped_schema, selectable
from merlin_lite._parallel.cores import usable_cores
from merlin_lite._parallel.threads import map_all
from merlin_lite._sources.cursor import Cursor
from merlin_lite._sources.filters.predicate import Filters, Predicate
from merlin_lite._sources.filters.pruning import judge
from merlin_lite._sources.filters.tree import Reference, parse
from merlin_lite._sources.hive import FolderKeys
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.piece_reader import QueueWhole
from merlin_lite._sources.reader import OnHost, ScannedSource
from merlin_lite._sources.reading import Decoder, ReadOptions
from merlin_lite._sources.source import Bounds, Source, digest_of
from merlin_lite._storage.files import File
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.spans import Integers

# About how many values are read at a time, however few of their rows pass.
_BATCH_VALUES = 1 << 20
_MOST_THREADS = 8


def apply_filters(source: Source, filters: Filters) -> Source:
    predicate = filters.bind(source.schema)
    if isinstance(source, MemorySource):
        return _filter_in_memory(source, predicate)
    filtered = FilteredSource(source, predicate)
    return source if np.array_equal(filtered.piece_rows, source.piece_rows) else filtered


def folder_test(source: Source, filters: Filters) -> Callable[[tuple[str, ...]], bool]:
    """Whether a row could pass, in a file that is missing from `source`, given its folders."""
    predicate = filters.bind(source.schema)
    outcomes = judge(parse(predicate.expression))
    keys: dict[Reference, Leaf] = {}
    for piece in np.flatnonzero(source.piece_rows)[:1].tolist():
        for reference, leaf in _flat_leaves(source, predicate).items():
            # The files may hold a column of the key's name, with finer values.
            if (known := source.bounds(piece, leaf)) and known.low == known.high:
                keys[reference] = leaf

    def may_pass(folders: tuple[str, ...]) -> bool:
        own = FolderKeys([folders], [()], [True], {key.column: key.type for key in keys.values()})
        return True in outcomes(lambda field: own.bounds(0, keys[field]) if field in keys else None)

    return may_pass


def _flat_leaves(source: Source, predicate: Predicate) -> dict[Reference, Leaf]:
    fields = map(source.schema.field, predicate.schema.names)
    flat = (leaf for field in fields for leaf in leaves(field) if not leaf.lengths)
    return {Reference(leaf.column, leaf.path): leaf for leaf in flat}


def _filter_in_memory(source: MemorySource, predicate: Predicate) -> MemorySource:
    table = source.table
    mask = predicate.mask(table, "the frame")
    if mask.all():
        return source
    kept = conform_table(table, retyped_schema(table.schema, selectable)).filter(mask)
    return MemorySource(kept, origin=hashlib.blake2b(np.packbits(mask).tobytes()).digest())


class FilteredSource(ScannedSource):
    """Has the same pieces, with fewer rows. Only counts are kept, so each read tests rows anew."""

    def __init__(self, source: Source, predicate: Predicate) -> None:
        self.unfiltered, self._predicate = source, predicate
        self._row_values: dict[str, int] = {}
        self.schema = retyped_schema(source.schema, selectable)
        counted = self._count_all()
        self.piece_rows = np.array([count for count, _ in counted], np.int64)
        self._kept = digest_of(ascii([kept for kept in counted if kept[0]]))
        self._format_1_kept = hashlib.blake2b(ascii(counted).encode()).hexdigest()
        self.is_whole = (self.piece_rows == source.piece_rows) & (self.piece_rows > 0)
        self.row_major, self.is_remote = source.row_major, source.is_remote
        self.decodes_on_gpu = source.decodes_on_gpu and bool(self.is_whole.any())

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        if self.is_whole[piece]:
            for table in self.unfiltered.scan(piece, columns, batch_rows):
                yield conform_table(table, self.schema)
            return
        read = self.columns_read(columns)
        tables = self.unfiltered.scan(piece, read, max(batch_rows, self._batch_rows(read)))
        yield from self._passing(piece, columns, tables)

    def trickle(self, piece: int, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        tables = self.unfiltered.trickle(piece, self.columns_read(columns), size)
        return self._passing(piece, columns, tables)

    def decoder(self, backend: Backend, options: ReadOptions) -> Decoder:
        whole = self.unfiltered.decoder(backend, options)
        thinned = super().decoder(backend, options)
        return lambda piece, *rest: (whole if self.is_whole[piece] else thinned)(piece, *rest)

    def whole_decoder(self, backend: Backend, options: ReadOptions, on_host: OnHost) -> QueueWhole:
        assert isinstance(self.unfiltered, ScannedSource)
        whole = self.unfiltered.whole_decoder(backend, options, on_host)
        thinned = super().whole_decoder(backend, options, on_host)
        return lambda pieces, *rest: [
            (whole if self.is_whole[piece] else thinned)([piece], *rest)[0] for piece in pieces
        ]

    def bounds(self, piece: int, leaf: Leaf) -> Bounds | None:
        return self.unfiltered.bounds(piece, leaf) if self.is_whole[piece] else None

    def columns_read(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*columns, *self._predicate.schema.names]))

    def _passing(
        self, piece: int, columns: Sequence[str], tables: Iterator[pa.Table]
    ) -> Iterator[pa.Table]:
        for table in tables:
            mask = self._predicate.mask(table, self.describe(piece))
            if mask.any():
                yield conform_table(table.select(columns), self.schema).filter(mask)

    def pieces_by_file(self) -> list[tuple[File, int]]:
        return self.unfiltered.pieces_by_file()

    def files_lacking(self, leaf: Leaf) -> list[int]:
        return self.unfiltered.files_lacking(leaf)

    def delayed_pieces(self) -> list[Any]:
        return self.unfiltered.delayed_pieces()

    def holding(self, pieces: Mapping[int, pa.Table]) -> Source:
        held = copy.copy(self)
        held.unfiltered = self.unfiltered.holding(pieces)
        return held

    def value_counts(self, leaf: Leaf) -> Integers:
        rows = np.maximum(1, self.unfiltered.piece_rows)
        return np.asarray(-(-self.unfiltered.value_counts(leaf) * self.piece_rows // rows))

    def text_bytes(self, leaf: Leaf) -> Integers:
        rows = np.maximum(1, self.unfiltered.piece_rows)
        return np.asarray(self.unfiltered.text_bytes(leaf) // rows * self.piece_rows)

    def describe(self, piece: int) -> str:
        return self.unfiltered.describe(piece)

    def describe_row(self, piece: int, row: int) -> str:
        if self.is_whole[piece]:
            return self.unfiltered.describe_row(piece, row)
        return f"row {row} of those that pass the filters in {self.describe(piece)}"

    def fingerprint(self) -> str:
        """Files with no row that passes do not count, so that more of them may arrive."""
        pieces = np.flatnonzero(self.piece_rows)
        whole = self.unfiltered.fingerprint_of(pieces.tolist())
        return whole if self.is_whole[pieces].all() else digest_of(whole + self._kept)

    def format_1_fingerprint(self) -> str:
        return digest_of(self.unfiltered.format_1_fingerprint() + self._format_1_kept)

    def _count_all(self) -> list[tuple[int, str]]:
        source, outcomes = self.unfiltered, judge(parse(self._predicate.expression))
        leaf_of = _flat_leaves(source, self._predicate)

        def count(piece: int, rows: int) -> tuple[int, str]:
            if not rows:
                return 0, ""
            # Several terms may ask about one column.
            bounds = cache(lambda f: source.bounds(piece, leaf_of[f]) if f in leaf_of else None)
            possible = outcomes(bounds)
            if True not in possible:
                return 0, ""
            return (rows, "") if possible == {True} else self._count_by_reading(piece, rows)

        threads = min(_MOST_THREADS, 2 * usable_cores())
        pieces = enumerate(source.piece_rows.tolist())
        return map_all(lambda piece: count(*piece), pieces, threads)

    def _count_by_reading(self, piece: int, rows: int) -> tuple[int, str]:
        """How many rows pass, and a digest of which, unless that goes without saying."""
        columns = self._predicate.schema.names
        count, digest = 0, hashlib.blake2b(digest_size=16)
        step = self._batch_rows(columns)
        cursor = Cursor(self.unfiltered, piece, self.unfiltered.scan(piece, columns, step))
        for start, stop in pairwise([*range(0, rows, step), rows]):
            mask = self._predicate.mask(cursor.read(start, stop), self.describe(piece))
            count += int(np.count_nonzero(mask))
            digest.update(mask.tobytes())
        return count, digest.hexdigest() if 0 < count < rows else ""

    def _batch_rows(self, columns: Sequence[str]) -> int:
        source = self.unfiltered
        for name in columns:
            if name not in self._row_values:
                rows = max(1, int(source.piece_rows.sum()))
                self._row_values[name] = sum(
                    1 + (int(source.value_counts(leaf).sum()) // rows if leaf.lengths else 0)
                    for leaf in leaves(source.schema.field(name))
                )
        return max(1, _BATCH_VALUES // max(1, sum(self._row_values[name] for name in columns)))
