"""Finding the pieces in which a span of rows is far longer than the rest."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from merlin_lite._columns.arrow_types import leaves
from merlin_lite._columns.row_sizes import table_bytes, varying
from merlin_lite._errors import DataError
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.reader import stored_bytes
from merlin_lite._sources.source import Source
from merlin_lite._sources.views.view import View
from merlin_lite.plan.budget import MIB

# What a page may take whatever the limit.
_USUAL_READ = 32 * MIB


class UnevenPieces:
    """Those with a span that may outweigh as many average rows by more than `slack` bytes."""

    def __init__(self, source: Source, columns: Sequence[str], slack: int, limit: int) -> None:
        has_rows = source.piece_rows > 0
        self._columns = varying(source.schema, columns)
        if isinstance(source, View):  # the rows and items that it drops are decoded too
            (source,) = source.origins()
        self._source, self._slack = source, slack
        self._limit = max(limit, _USUAL_READ)
        self._most = np.zeros_like(source.piece_rows)
        for name in self._columns:
            # Footers give only totals, all of which could lie in one span.
            has_footers = isinstance(source, ParquetSource)
            self._most += stored_bytes(source, name) if has_footers else source.excess(name)
        self.suspects = has_rows & (self._most > slack)

    def __contains__(self, piece: int) -> bool:
        """Raises ValueError where such a span cannot be read within the memory limit."""
        if self.suspects[piece]:
            with suppress(DataError):  # a fault is left to the read that needs those rows
                if isinstance(self._source, ParquetSource) and self._starts_as_usual(piece):
                    return False
                self._check_reads(piece)
                return True
        return False

    def _largest_read(self, piece: int, count: int | None = None) -> tuple[int, str]:
        """Its bytes and its column, among the first `count` of each."""
        reads = ((name, self._source.whole_reads(piece, name)) for name in self._columns)
        return max((max(islice(own, count), default=0), name) for name, own in reads)

    def _check_reads(self, piece: int) -> None:
        needed, name = self._largest_read(piece)
        if needed > self._limit:
            raise ValueError(
                f"Column {name!r} has very long rows in {self._source.describe(piece)}, and the "
                "page or record batch that holds them can only be read whole. Raise memory_limit "
                f'to "{-(-needed // MIB)}MiB" or more, or leave the column out with columns=.'
            )

    def _starts_as_usual(self, piece: int) -> bool:
        """If rows like the first would make up a row group's size, none are hidden further on."""
        source, size = self._source, int(self._most[piece])
        rows = int(source.piece_rows[piece])
        if self._largest_read(piece, 2)[0] > self._limit:  # a dictionary, and the first rows
            return False
        head = next(source.trickle(piece, self._columns, min(self._slack // 4, size // 32)))
        expected = table_bytes(head) * rows // len(head)
        # Footers also count an empty list as a value, and the bytes of a string's length.
        count = sum(1 for name in self._columns for _ in leaves(source.schema.field(name)))
        tolerance = max(self._slack // 2, size // 10) + 8 * rows * count
        return size - tolerance <= expected <= 2 * size
