"""Some of a source's rows, as a source."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.fields import Field
from merlin_lite._columns.retype import conform_table, retyped_schema, selectable
from merlin_lite._parallel.threads import map_all
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.reading import Reader, ReadOptions
from merlin_lite._sources.source import Source, digest_of
from merlin_lite._sources.views.counting import COUNTING_THREADS, scan_rows
from merlin_lite._sources.views.selected_reader import SelectedReader, UntilFaults
from merlin_lite._sources.views.view import View
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.selection import BitSelection, Composed, Kept, Mask, Selection
from merlin_lite.plan.spans import Integers, running_total

_DIGEST_ROWS = 1 << 20


def select_rows(
    source: Source, selection: Selection, never_null: frozenset[str] = frozenset()
) -> Source:
    """The kept rows, in the same pieces. They are known to have no null in some flat leaves."""
    rows = source.piece_rows.sum(keepdims=True)
    if selection.count_before(rows) == rows:
        return source
    if isinstance(source, SelectedSource):
        both = Composed(source.selection, selection)
        return SelectedSource(source.base, both, source.never_null | never_null)
    return SelectedSource(source, selection, never_null)


def keep_rows(
    source: Source, kept: Sequence[Kept], never_null: frozenset[str] = frozenset()
) -> Source:
    """The same, given what each piece keeps. A frame in memory is copied."""
    if not isinstance(source, MemorySource) or kept[0].rows == len(source.table):
        return select_rows(source, BitSelection(source.piece_rows, kept), never_null)
    table, mask = source.table, kept[0].mask(len(source.table))
    table = conform_table(table, retyped_schema(table.schema, selectable)).filter(mask)
    return source.changed(table, np.packbits(mask).tobytes())


def selection_digest(selection: Selection, start: int, stop: int) -> str:
    """Of a byte for each of these rows."""
    digest = hashlib.blake2b(digest_size=16)
    for row in range(start, stop, _DIGEST_ROWS):
        digest.update(_mask(selection, row, min(row + _DIGEST_ROWS, stop)).data)
    return digest.hexdigest()


def _mask(selection: Selection, start: int, stop: int) -> Mask:
    mask = np.zeros(stop - start, np.bool_)
    mask[selection.rows_in(start, stop) - start] = True
    return mask


class SelectedSource(View):
    def __init__(self, base: Source, selection: Selection, never_null: frozenset[str]) -> None:
        super().__init__(base)
        self.selection, self.never_null = selection, never_null
        self.schema = retyped_schema(base.schema, selectable)
        self._edges = running_total(base.piece_rows)
        self._kept_edges = selection.count_before(self._edges)
        self.piece_rows = np.diff(self._kept_edges)
        self._is_whole = self.piece_rows == base.piece_rows
        self._row_values: dict[str, int] = {}

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        if not self._is_whole[piece]:
            batch_rows = max(batch_rows, scan_rows(self.base, columns, self._row_values))
        return self._kept(piece, self.base.scan(piece, columns, batch_rows))

    def trickle(self, piece: int, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        return self._kept(piece, self.base.trickle(piece, columns, size))

    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        scanning = partial(super().reader, fields, backend, options)
        # Any value will do for a null that is sure to be dropped.
        fields = [replace(f, fill=0) if f.name in self.never_null else f for f in fields]
        # Long rows and other nulls may be what was left out, and then must be dropped first.
        has_nulls = any(f.null_value is None and self.base.has_nulls(f.leaf) for f in fields)
        if options.uneven or has_nulls:
            return scanning()
        growth = self.base.piece_rows / np.maximum(1, self.piece_rows)
        options = replace(options, piece_bytes=(options.piece_bytes * growth).astype(np.int64))
        return UntilFaults(
            SelectedReader(self.base, self.selection, fields, backend, options), scanning
        )

    def mask(self, piece: int) -> Mask:
        """Which rows of the piece in `base` are kept."""
        return _mask(self.selection, *self._edges[piece : piece + 2].tolist())

    def has_nulls(self, leaf: Leaf) -> bool:
        return False

    def value_counts(self, leaf: Leaf) -> Integers:
        rows = np.maximum(1, self.base.piece_rows)
        return np.asarray(-(-self.base.value_counts(leaf) * self.piece_rows // rows))

    def text_bytes(self, leaf: Leaf) -> Integers:
        rows = np.maximum(1, self.base.piece_rows)
        return np.asarray(self.base.text_bytes(leaf) // rows * self.piece_rows)

    def describe_row(self, piece: int, row: int) -> str:
        (found,) = self.selection.rows_at(self._kept_edges[piece : piece + 1] + row)
        return self.base.describe_row(piece, int(found - self._edges[piece]))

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
        counts, edges = self.piece_rows.tolist(), self._edges.tolist()

        def digest(piece: int) -> str:
            is_thinned = counts[piece] and not self._is_whole[piece]
            return selection_digest(self.selection, *edges[piece : piece + 2]) if is_thinned else ""

        return list(zip(counts, map_all(digest, range(len(counts)), COUNTING_THREADS), strict=True))

    def _kept(self, piece: int, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        first = int(self._edges[piece])
        for row, table in self._numbered(piece, tables) if self.piece_rows[piece] else ():
            if self._is_whole[piece]:
                yield conform_table(table, self.schema)
            elif (mask := _mask(self.selection, first + row, first + row + len(table))).any():
                yield conform_table(table, self.schema).filter(mask)
