"""How a dataset's rows are stored, and how they would fall into shuffle windows."""

from dataclasses import dataclass

import numpy as np

from merlin_lite._arguments import byte_size
from merlin_lite._pipeline.settings import USUAL_LIMIT
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.reader import decoded_bytes
from merlin_lite._sources.source import Source
from merlin_lite._sources.text.csv import Csv
from merlin_lite._sources.text.source import TextSource
from merlin_lite._sources.views.selected import SelectedSource
from merlin_lite._storage.files import File
from merlin_lite.io.dataset import Dataset
from merlin_lite.plan.budget import WINDOWS_PER_LIMIT, Weights, default_window
from merlin_lite.plan.spans import Integers


@dataclass(frozen=True)
class StorageLayout:
    engine: str
    files: list[File]
    # Of the pieces that have rows.
    piece_rows: Integers
    piece_bytes: Integers
    window: int  # the loader's default, on one rank

    @classmethod
    def of(cls, loadable: Dataset) -> "StorageLayout":
        source = loadable._data.source
        rows = source.piece_rows
        fields = loadable._data.fields(loadable.schema.column_names, ())
        decoded = sum((decoded_bytes(source, field) for field in fields), np.zeros_like(rows))
        total, limit = max(1, int(rows.sum())), byte_size("memory_limit", USUAL_LIMIT)
        window = min(
            total, default_window(Weights(rows, decoded), total, limit // WINDOWS_PER_LIMIT)
        )
        files = [file for file, _ in source.pieces_by_file()]
        return cls(
            _engine(with_deleted_rows(source)), files, rows[rows > 0], decoded[rows > 0], window
        )

    @property
    def rows(self) -> int:
        return int(self.piece_rows.sum())

    @property
    def windows(self) -> int:
        """In an epoch on one rank. So many ranks would have one each."""
        return -(-self.rows // self.window)

    @property
    def usual_piece(self) -> tuple[int, int]:
        """The rows and bytes of the piece that holds the median row, with pieces by size."""
        by_size = np.argsort(self.piece_rows)
        piece = by_size[self.piece_rows[by_size].cumsum().searchsorted(self.rows / 2)]
        return int(self.piece_rows[piece]), int(self.piece_bytes[piece])


def with_deleted_rows(source: Source) -> Source:
    """A table's files, as their footers describe them."""
    return source.base if isinstance(source, SelectedSource) else source


def _engine(source: Source) -> str:
    if isinstance(source, TextSource):
        return "csv" if source.kind is Csv else "jsonl"
    return "parquet" if isinstance(source, ParquetSource) else "arrow"
