"""DuckDB reads and converts each row group, and Arrow's `take` shuffles.

That is faster than `ORDER BY random()`, which sorts whole rows.
"""

import duckdb
import pyarrow as pa

from benchmarks.contenders import Epochs
from benchmarks.contenders.pyarrow_loop import take_loop
from benchmarks.contenders.row_groups import RowGroup, row_groups
from benchmarks.job import Job
from benchmarks.raw import BUCKETS, strings_in


def prepare(job: Job) -> Epochs:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET parquet_metadata_cache = true")
    schema = row_groups(job.folder)[0].footer.schema.to_arrow_schema()
    # The filter is pushed down into the scan, which then decodes only that row group.
    query = f"""
        SELECT {", ".join(_expression(name, schema) for name in schema.names)}
        FROM read_parquet(?, file_row_number = true)
        WHERE file_row_number >= ? AND file_row_number < ?
    """

    def read(group: RowGroup) -> pa.Table:
        place = str(group.path), group.first_row, group.first_row + group.rows
        with database.cursor() as cursor:
            return cursor.sql(query, params=place).to_arrow_table(group.rows)

    return take_loop(job, read)


def _expression(name: str, schema: pa.Schema) -> str:
    if not (strings := strings_in(schema)):
        return name
    if name in strings:
        return f"if({name} IS NULL, 0, (hash({name}) % {BUCKETS - 1})::BIGINT + 1) AS {name}"
    return f"coalesce({name}, 0) AS {name}"
