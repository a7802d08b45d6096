"""Polars' own reader and gather, which spread themselves over the cores."""

import polars as pl
import pyarrow as pa

from benchmarks.contenders import Epochs
from benchmarks.contenders.row_groups import RowGroup
from benchmarks.contenders.window_loop import Order, WindowLoop
from benchmarks.job import Job
from benchmarks.raw import BUCKETS


def prepare(job: Job) -> Epochs:
    return WindowLoop(job, _shuffle)


def _shuffle(groups: list[RowGroup], order: Order) -> dict[str, pa.Array]:
    # A slice is pushed down into the scan, which then decodes only that row group.
    scans = [
        pl.scan_parquet(group.path, glob=False).slice(group.first_row, group.rows)
        for group in groups
    ]
    if strings := groups[0].strings:
        ids = [
            pl.when(c.is_not_null()).then(c.hash() % (BUCKETS - 1) + 1).reinterpret(signed=True)
            for c in map(pl.col, strings)
        ]
        scans = [scan.with_columns(ids).with_columns(pl.all().fill_null(0)) for scan in scans]
    # Gathering from one chunk is so much faster that the copy pays.
    frame = pl.concat(scans).collect().rechunk()[pl.Series(order)]
    return {column.name: column.to_arrow() for column in frame}
