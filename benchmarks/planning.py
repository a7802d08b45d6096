"""Planning one rank's shuffled epoch, with no files, in a fresh process.

The plan runs from the row groups' sizes to the parts of them that make each window. "Beyond
share" counts the rows of other ranks in the row groups that this rank reads from.
"""

import time

import numpy as np

from benchmarks.command import Record, new_parser, report
from benchmarks.isolation import MIB, ResidentMemory, in_fresh_process
from benchmarks.tables import ROW_GROUP
from merlin_lite.plan.budget import WINDOWS_PER_LIMIT, Weights, default_window, fit_budget
from merlin_lite.plan.order import Order
from merlin_lite.plan.schedule import Schedule
from merlin_lite.plan.shuffle import Shuffle, lanes_per_rank
from merlin_lite.plan.spans import running_total
from merlin_lite.plan.sweeps import Sweep

BATCH_SIZE, LIMIT = 8_192, 2048 * MIB
FORMATS = {
    "row_groups": ",",
    "ranks": ",",
    "rank": ",",
    "share": ",",
    "beyond_share": ",",
    "plan_s": ".3f",
    "checkpoint_s": ".3f",
    "peak_MiB": ",.0f",
}


def measure(row_groups: int, ranks: int, rank: int) -> Record:
    memory = ResidentMemory()
    rng = np.random.default_rng(0)
    piece_rows = rng.integers(ROW_GROUP // 2, ROW_GROUP, row_groups, endpoint=True)
    piece_bytes = piece_rows * rng.integers(100, 400, row_groups)

    started = time.perf_counter()
    weights = Weights(piece_rows, piece_bytes)
    rows = int(piece_rows.sum())
    window = default_window(weights, rows // ranks, LIMIT // WINDOWS_PER_LIMIT)
    lanes = lanes_per_rank(rows, ranks, window, BATCH_SIZE, seeks_freely=False)
    budget = fit_budget(weights, weights, LIMIT, window, BATCH_SIZE, lanes)
    order = Order([Sweep(rows)], Shuffle(0, lanes * ranks, window // lanes, ranks), piece_rows)
    schedule = Schedule(order.positions(ranks), ranks, BATCH_SIZE, drop_last=False, even_steps=True)
    edges = running_total(piece_rows)
    (whole,) = order.of_share(schedule.share(rank, step=0))
    parts = [load.rows.split(edges) for load in whole.split(budget.load_rows)]
    planned = time.perf_counter()
    schedule.leg(len(schedule.batches(rank)) // 2).remaining(schedule.positions)
    saved = time.perf_counter()

    share = schedule.batches(rank).rows
    if sum(rows.total for rows, _ in parts) != share:
        raise SystemExit(f"The windows of rank {rank} do not add up to its {share:,} rows.")
    touched = np.unique(np.concatenate([pieces for _, pieces in parts]))
    return {
        "row_groups": row_groups,
        "ranks": ranks,
        "rank": rank,
        "share": share,
        "beyond_share": int(piece_rows[touched].sum()) - share,
        "plan_s": planned - started,
        "checkpoint_s": saved - planned,
        "peak_MiB": memory.growth_mib(),
    }


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--row-groups", type=int, default=1_000_000)
    parser.add_argument("--ranks", type=int, default=1_024)
    args = parser.parse_args()
    report([in_fresh_process(measure, args.row_groups, args.ranks, args.ranks // 2)], FORMATS, args)


if __name__ == "__main__":
    main()
