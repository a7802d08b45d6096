"""A folder's row groups, with each footer parsed once."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.raw import converted, strings_in


@dataclass(frozen=True)
class RowGroup:
    path: Path
    footer: pq.FileMetaData
    index: int
    first_row: int  # in its file
    rows: int
    strings: list[str]  # the columns to hash, of which a raw log has some

    def read(self) -> pa.Table:
        """Decode the columns in parallel, straight from the page cache."""
        with pq.ParquetFile(
            self.path,
            metadata=self.footer,
            read_dictionary=self.strings,  # so that each is hashed once
            memory_map=True,
            pre_buffer=False,
        ) as file:
            table = file.read_row_group(self.index)
        return converted(table) if self.strings else table


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def row_groups(folder: Path) -> list[RowGroup]:
    groups = []
    for path in files_in(folder):
        footer, first_row = pq.read_metadata(path), 0
        strings = strings_in(footer.schema.to_arrow_schema())
        for index in range(footer.num_row_groups):
            rows = footer.row_group(index).num_rows
            groups.append(RowGroup(path, footer, index, first_row, rows, strings))
            first_row += rows
    return groups
