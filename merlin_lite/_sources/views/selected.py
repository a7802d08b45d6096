"""Some of a source's rows, as a source."""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf, leaves
from merlin_lite._columns.fields import Field
from merlin_lite._columns.retype import conform_table, retyped_schema, selectable
from merlin_lite._sources.reader import ScannedSource
from merlin_lite._sources.reading import Reader, ReadOptions
from merlin_lite._sources.source import Bounds, Source, digest_of
from merlin_lite._sources.views.selected_reader import SelectedReader
from merlin_lite._storage.files import File
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.selection import Composed, Mask, Selection
from merlin_lite.plan.spans import Integers, running_total

# About how many values are read at a time, however few of their rows are kept.
_BATCH_VALUES = 1 << 20


def select_rows(source: Source, selection: Selection) -> Source:
    """The kept rows, in the same pieces."""
    rows = source.piece_rows.sum(keepdims=True)
    if selection.count_before(rows) == rows:
        return source
    if isinstance(source, SelectedSource):
        return SelectedSource(source.base, Composed(source.selection, selection))
    return SelectedSource(source, selection)


class BatchRows:
    """How many rows of some columns to scan at a time."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._row_values: dict[str, int] = {}

    def __call__(self, columns: Sequence[str]) -> int:
        source = self._source
        for name in columns:
            if name not in self._row_values:
                rows = max(1, int(source.piece_rows.sum()))
                self._row_values[name] = sum(
                    1 + (int(source.value_counts(leaf).sum()) // rows if leaf.lengths else 0)
                    for leaf in leaves(source.schema.field(name))
                )
        return max(1, _BATCH_VALUES // max(1, sum(self._row_values[name] for name in columns)))


class SelectedSource(ScannedSource):
    def __init__(self, base: Source, selection: Selection) -> None:
        self.base, self.selection = base, selection
        self.schema = retyped_schema(base.schema, selectable)
        self._edges = running_total(base.piece_rows)
        self._kept_edges = selection.count_before(self._edges)
        self.piece_rows = np.diff(self._kept_edges)
        self._is_whole = self.piece_rows == base.piece_rows
        self._batch_rows = BatchRows(base)
        self.row_major, self.is_remote = base.row_major, base.is_remote
        self.decodes_on_gpu, self.least_lanes = base.decodes_on_gpu, base.least_lanes

    @property
    def rows_read(self) -> Integers:
        return np.where(self.piece_rows, self.base.rows_read, 0)

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        if not self._is_whole[piece]:
            batch_rows = max(batch_rows, self._batch_rows(columns))
        return self._kept(piece, self.base.scan(piece, columns, batch_rows))

    def trickle(self, piece: int, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        return self._kept(piece, self.base.trickle(piece, columns, size))

    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        # Long rows and nulls are often what was left out, and then must go before any other work.
        has_nulls = any(f.null_value is None and self.base.has_nulls(f.leaf) for f in fields)
        if options.uneven or has_nulls:
            return super().reader(fields, backend, options)
        growth = self.base.piece_rows / np.maximum(1, self.piece_rows)
        options = replace(options, piece_bytes=(options.piece_bytes * growth).astype(np.int64))
        return SelectedReader(self.base, self.selection, fields, backend, options)

    def bounds(self, piece: int, leaf: Leaf) -> Bounds | None:
        return self.base.bounds(piece, leaf)

    def pieces_by_file(self) -> list[tuple[File, int]]:
        return self.base.pieces_by_file()

    def files_lacking(self, leaf: Leaf) -> list[int]:
        return self.base.files_lacking(leaf)

    def delayed_pieces(self) -> list[Any]:
        return self.base.delayed_pieces()

    def holding(self, pieces: Mapping[int, pa.Table]) -> Source:
        held = copy.copy(self)
        held.base = self.base.holding(pieces)
        held._batch_rows = BatchRows(held.base)
        return held

    def value_counts(self, leaf: Leaf) -> Integers:
        rows = np.maximum(1, self.base.piece_rows)
        return np.asarray(-(-self.base.value_counts(leaf) * self.piece_rows // rows))

    def text_bytes(self, leaf: Leaf) -> Integers:
        rows = np.maximum(1, self.base.piece_rows)
        return np.asarray(self.base.text_bytes(leaf) // rows * self.piece_rows)

    def describe(self, piece: int) -> str:
        return self.base.describe(piece)

    def describe_row(self, piece: int, row: int) -> str:
        (found,) = self.selection.rows_at(self._kept_edges[piece : piece + 1] + row)
        return self.base.describe_row(piece, int(found - self._edges[piece]))

    def fingerprint(self) -> str:
        return self.fingerprint_of(np.flatnonzero(self.piece_rows).tolist())

    def fingerprint_of(self, pieces: Sequence[int]) -> str:
        """Files with no kept row do not count, so that more of them may arrive."""
        whole = self.base.fingerprint_of(pieces)
        if self._is_whole[list(pieces)].all():
            return whole
        return digest_of(whole + digest_of(ascii([self._digests[piece] for piece in pieces])))

    def format_1_fingerprint(self) -> str:
        kept = hashlib.blake2b(ascii(self._digests).encode()).hexdigest()
        return digest_of(self.base.format_1_fingerprint() + kept)

    @cached_property
    def _digests(self) -> list[tuple[int, str]]:
        """How many rows each piece keeps, and a digest of which, unless that goes unsaid."""
        found = []
        for piece, count in enumerate(self.piece_rows.tolist()):
            if not count or self._is_whole[piece]:
                found.append((count, ""))
                continue
            digest, (start, stop) = hashlib.blake2b(digest_size=16), self._edges[piece : piece + 2]
            for row in range(start, stop, _BATCH_VALUES):
                digest.update(self._mask(row, min(row + _BATCH_VALUES, stop)).data)
            found.append((count, digest.hexdigest()))
        return found

    def _mask(self, start: int, stop: int) -> Mask:
        mask = np.zeros(stop - start, np.bool_)
        mask[self.selection.rows_in(start, stop) - start] = True
        return mask

    def _kept(self, piece: int, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        first, end = self._edges[piece : piece + 2].tolist()
        row = first
        for table in tables if self.piece_rows[piece] else ():
            start, row = row, row + len(table)
            if row > end:
                raise self.base.miscounted(piece, "more")
            if self._is_whole[piece]:
                yield conform_table(table, self.schema)
            elif (mask := self._mask(start, row)).any():
                yield conform_table(table, self.schema).filter(mask)
        if self.piece_rows[piece] and row < end:
            raise self.base.miscounted(piece, f"only {row - first:,}")
