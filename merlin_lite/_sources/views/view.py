"""A source that is made from one other, piece by piece."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._sources.reader import ScannedSource
from merlin_lite._sources.source import Bounds, Source
from merlin_lite._storage.files import File
from merlin_lite.plan.spans import Integers


class View(ScannedSource):
    """It says what `base` says, wherever a subclass does not say otherwise."""

    def __init__(self, base: Source) -> None:
        self.base, self.schema, self.piece_rows = base, base.schema, base.piece_rows
        self.row_major, self.is_remote = base.row_major, base.is_remote
        self.decodes_on_gpu, self.least_lanes = base.decodes_on_gpu, base.least_lanes
        self.changes_with_epoch = base.changes_with_epoch

    @abstractmethod
    def fingerprint_of(self, pieces: Sequence[int]) -> str: ...

    def fingerprint(self) -> str:
        return self.fingerprint_of(np.flatnonzero(self.piece_rows).tolist())

    @property
    def rows_read(self) -> Integers:
        return np.where(self.piece_rows, self.base.rows_read, 0)

    def stamp(self) -> str | None:
        return self.base.stamp()

    def origins(self) -> list[Source]:
        return self.base.origins()

    def value_counts(self, leaf: Leaf) -> Integers:
        return self.base.value_counts(leaf)

    def text_bytes(self, leaf: Leaf) -> Integers | int:
        return self.base.text_bytes(leaf)

    def has_nulls(self, leaf: Leaf) -> bool:
        return self.base.has_nulls(leaf)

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
        return held

    def describe(self, piece: int) -> str:
        return self.base.describe(piece)

    def describe_row(self, piece: int, row: int) -> str:
        return self.base.describe_row(piece, row)

    def _numbered(self, piece: int, tables: Iterator[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        """The tables of a scan of `base`, each with its first row within the piece."""
        row, end = 0, int(self.base.piece_rows[piece])
        for table in tables:
            if row + len(table) > end:
                raise self.base.miscounted(piece, "more")
            yield row, table
            row += len(table)
        if row < end:
            raise self.base.miscounted(piece, f"only {row:,}")
