"""What a raw log needs on its way to tensors: strings become ids by a hash, and nulls become 0.

Each contender may use the fastest hash that it has. Arrow has none, so it borrows Polars'.
"""

import numpy as np
import pyarrow as pa

BUCKETS = 10_000_000


def strings_in(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.type == pa.string()]


def converted(table: pa.Table) -> pa.Table:
    return pa.table(list(map(_converted, table.columns)), table.column_names)


def _converted(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array(_ids(c.dictionary).take(c.indices) for c in column.chunks)
    elif column.type == pa.string():
        column = pa.chunked_array([_ids(column)])
    return column.fill_null(0) if column.null_count else column


def _ids(strings: pa.Array | pa.ChunkedArray) -> pa.Array:
    import polars as pl

    ids = (pl.Series(strings).hash() % (BUCKETS - 1) + 1).to_numpy().view(np.int64)
    return pa.array(ids * np.asarray(strings.is_valid()) if strings.null_count else ids)
