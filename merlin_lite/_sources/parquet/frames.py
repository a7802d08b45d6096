"""Having cuDF decode a partition's columns into a frame."""

from typing import Any, NamedTuple

import pyarrow as pa

from merlin_lite._columns.arrow_types import is_text, leaves
from merlin_lite._sources.parquet.cudf import Stored, excerpt, place_of, stored_as
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.source import blaming
from merlin_lite.plan.spans import Integers, Spans


class CudfRead(NamedTuple):
    groups: list[RowGroup]
    rows: range  # of those row groups
    columns: dict[str, Stored]

    def series(self, ordinal: int) -> dict[str, Any]:
        from merlin_lite.backends.cuda.cudf_frames import parquet_to_frame

        if not self.columns:
            return {}
        with blaming(place_of(*self.groups)):
            frame = parquet_to_frame(excerpt(self.groups, self.columns), self.rows, ordinal)
            if len(frame) != len(self.rows):
                raise OSError(f"there are {len(frame):,} rows in place of {len(self.rows):,}")
        return {name: frame[own] for name, own in zip(self.columns, frame.columns, strict=True)}


def plan_read(
    source: ParquetSource, edges: Integers, schema: pa.Schema, start: int, stop: int
) -> CudfRead:
    """It has the columns that cuDF gives in the types that they would have after Arrow."""
    pieces = Spans.between(start, stop).split(edges)[1].tolist()
    # cuDF has to be given whole row groups, so Arrow is better for a small part of one.
    if not pieces or 2 * (stop - start) < source.piece_rows[pieces].sum():
        return CudfRead([], range(0), {})
    groups, columns = list(map(source.row_group, pieces)), {}
    for leaf in (leaf for field in schema for leaf in leaves(field)):
        stored = stored_as(groups, leaf)
        if stored and (stored.type == leaf.type or (is_text(stored.type) and is_text(leaf.type))):
            columns[leaf.column] = stored
    first = int(edges[pieces[0]])
    return CudfRead(groups, range(start - first, stop - first), columns)
