"""Fitting and applying encoders on raw_clicks, with Polars, DuckDB and pyarrow.

`replace_strict`, a join and Arrow's `index_in` would each build their table anew for every window.
Polars' `Enum` keeps its table, so both loops look values up in that.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.command import cores
from benchmarks.contenders import Epochs
from benchmarks.contenders.pyarrow_loop import take_loop
from benchmarks.contenders.row_groups import RowGroup
from benchmarks.contenders.window_loop import Order, WindowLoop
from benchmarks.job import Job
from merlin_lite import Encoders

IDS, COUNTS = [f"id_{i}" for i in range(26)], [f"count_{i}" for i in range(13)]
# Each vocabulary's counts, in any order, and each scaler's mean and deviation.
Fitted: TypeAlias = tuple[list[Any], list[float]]
_UNKNOWN, _FIRST_KNOWN = 1, 2


def polars_fit(folder: Path, engine: Literal["in-memory", "streaming"]) -> Fitted:
    import polars as pl

    table = pl.scan_parquet(folder / "*.parquet")
    logs = {name: pl.col(name).sign() * pl.col(name).abs().log1p() for name in COUNTS}
    moments = table.select(**logs).select(pl.all().mean(), pl.all().std(ddof=0).name.suffix("_std"))
    groups = [table.group_by(name).len().drop_nulls() for name in IDS]
    scalers, *counts = pl.collect_all([moments, *groups], engine=engine)
    scales = [scalers[0, name + suffix] for name in COUNTS for suffix in ("", "_std")]
    return [frame["len"].to_numpy() for frame in counts], scales


def duckdb_fit(folder: Path) -> Fitted:
    import duckdb

    def run(query: str) -> pa.Table:
        cursor = database.cursor()
        return cursor.read_parquet(str(folder / "*.parquet")).query("log", query).to_arrow_table()

    logs = ", ".join(f"sign({name}) * ln(1 + abs({name})) AS {name}" for name in COUNTS)
    moments = ", ".join(f"avg({name}), stddev_pop({name})" for name in COUNTS)
    queries = [f"SELECT {moments} FROM (SELECT {logs} FROM log)"] + [
        f"SELECT {name}, count(*) AS n FROM log GROUP BY 1 HAVING {name} IS NOT NULL"
        for name in IDS
    ]
    # With queries side by side, no core waits for one's last steps.
    with duckdb.connect() as database, ThreadPoolExecutor(cores()) as pool:
        scalers, *counts = pool.map(run, queries)
    return [table["n"].to_numpy() for table in counts], [c[0].as_py() for c in scalers.columns]


def polars_loop(job: Job, encoders: Encoders) -> Epochs:
    import polars as pl

    def ids(name: str) -> pl.Expr:
        known = pl.col(name).cast(enums[name], strict=False).to_physical().cast(pl.Int64)
        return (known + _FIRST_KNOWN).fill_null(pl.col(name).is_not_null().cast(pl.Int64))

    def scaled(name: str) -> Any:
        number, scaler = pl.col(name).cast(pl.Float32), encoders[name]
        return ((number.sign() * number.abs().log1p() - scaler.mean) / scaler.std).fill_null(0)

    enums = _enums(encoders)
    columns = [*map(ids, IDS), *map(scaled, COUNTS)]

    def shuffle(groups: list[RowGroup], order: Order) -> dict[str, pa.Array]:
        scans = [pl.scan_parquet(g.path, glob=False).slice(g.first_row, g.rows) for g in groups]
        frame = pl.concat(scan.with_columns(columns) for scan in scans).collect().rechunk()
        return {column.name: column.to_arrow() for column in frame[pl.Series(order)]}

    return WindowLoop(job, shuffle)


def pyarrow_loop(job: Job, encoders: Encoders) -> Epochs:
    import polars as pl

    enums = _enums(encoders)

    def ids(name: str, chunk: pa.DictionaryArray) -> pa.Array:
        known = pl.Series(chunk.dictionary).cast(enums[name], strict=False).to_physical()
        entries = (known.cast(pl.Int64) + _FIRST_KNOWN).fill_null(_UNKNOWN).to_arrow()
        return entries.take(chunk.indices).fill_null(0)

    def scaled(name: str, column: pa.ChunkedArray) -> Any:
        number, scaler = column.fill_null(0).to_numpy().astype(np.float32), encoders[name]
        result = (np.copysign(np.log1p(np.abs(number)), number) - scaler.mean) / scaler.std
        return result * np.asarray(column.is_valid()) if column.null_count else result

    def read(group: RowGroup) -> pa.Table:
        options = {"read_dictionary": IDS, "memory_map": True, "pre_buffer": False}
        with pq.ParquetFile(group.path, metadata=group.footer, **options) as file:
            table = file.read_row_group(group.index)
        columns = {name: scaled(name, table[name]) for name in COUNTS}
        columns |= {n: pa.chunked_array(ids(n, chunk) for chunk in table[n].chunks) for n in IDS}
        return pa.table(columns | {"label": table["label"]})

    return take_loop(job, read)


def _enums(encoders: Encoders) -> dict[str, Any]:
    import polars as pl

    return {
        name: pl.Enum(encoders[name].decode(np.arange(_FIRST_KNOWN, encoders[name].num_embeddings)))
        for name in IDS
    }
