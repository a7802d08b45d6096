"""What a footer says about the values of a column chunk."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._columns.arrow_types import Leaf, is_bytes
from merlin_lite._sources.parquet.footer_checks import parquet_schema
from merlin_lite._sources.source import Bounds, has_exact_bounds


def misordered_bounds(footer: pq.FileMetaData, leaves: Sequence[Leaf]) -> frozenset[int]:
    """Where a footer has no column orders, the chunks whose bounds follow some other order."""
    # Those bounds come from comparing signed bytes. Newer pyarrow hides them.
    categories = set()
    # fastparquet, which writes no orders, also goes by the order of a column's categories.
    if (footer.created_by or "").startswith("fastparquet"):
        notes = parquet_schema(footer).to_arrow_schema().pandas_metadata
        columns = (notes or {}).get("columns", [])
        categories = {c["name"] for c in columns if c["pandas_type"] == "categorical"}
    return frozenset(
        chunk
        for chunk, leaf in enumerate(leaves)
        if is_bytes(leaf.type) or pa.types.is_unsigned_integer(leaf.type) or leaf.name in categories
    )


def chunk_bounds(chunk: pq.ColumnChunkMetaData, kind: pa.DataType) -> Bounds | None:
    statistics = chunk.statistics
    if statistics is None:
        return None
    nulls = statistics.null_count
    if nulls == chunk.num_values:
        return Bounds(None, None, may_have_nulls=True)
    if not statistics.has_min_max or not has_exact_bounds(kind):
        return None
    try:
        low, high = statistics.min, statistics.max
    except (OverflowError, ValueError):
        # A date that Python cannot hold, or a string that was cut within a character.
        return None
    # Old writers let NaN into the bounds.
    return Bounds(low, high, may_have_nulls=nulls != 0) if low <= high else None
