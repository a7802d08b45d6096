"""`read_row_group` and `take`, both spread over the cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from benchmarks.command import cores
from benchmarks.contenders import Epochs
from benchmarks.contenders.row_groups import RowGroup
from benchmarks.contenders.window_loop import Order, WindowLoop
from benchmarks.job import Job


def prepare(job: Job) -> Epochs:
    return take_loop(job, RowGroup.read)


def take_loop(job: Job, read: Callable[[RowGroup], pa.Table]) -> Epochs:
    pool = ThreadPoolExecutor(cores())

    def shuffle(groups: list[RowGroup], order: Order) -> dict[str, pa.Array]:
        table, indices = pa.concat_tables(pool.map(read, groups)), pa.array(order)

        # Table.take would use one core.
        def take(column: pa.ChunkedArray) -> pa.Array:
            return column.combine_chunks().take(indices)

        return dict(zip(table.column_names, pool.map(take, table.columns), strict=True))

    return WindowLoop(job, shuffle)
