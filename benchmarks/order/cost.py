"""What an order costs on tables ten times the benchmark's: speed, memory and bytes read.

Speed is over that of the first order, which by default is a window of 524,288 rows. With sweeps, it
counts each row as often as it is read, and bytes are those of one sweep. The orders take turns as
the contenders of `python -m benchmarks` do. Memory is how far a fresh process grows after its
imports. Bytes are over the files' size, for opening them and one epoch.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.command import Record, add_table_options, count, new_parser, outcome, report
from benchmarks.contenders import Contender
from benchmarks.contenders.row_groups import files_in, row_groups
from benchmarks.isolation import MIB, in_fresh_process
from benchmarks.job import WINDOW, Job
from benchmarks.measure import Contest
from benchmarks.order import bytes_read
from benchmarks.order.orders import add_orders
from benchmarks.tables import MORE_TABLES, TABLES, lengthened
from benchmarks.turns import Failure

LEAST_SPEED, LEAST_SWEEP_SPEED, MOST_READ = 0.8, 1, 1.3
STORES = {"disk": bytes_read.from_disk, "s3": bytes_read.from_s3}
FORMATS = {"table": ">16", "order": ">28", "figure": ">16", "value": ",.2f", "target": ">30"}


def measure(name: str, args: argparse.Namespace) -> Iterator[Record]:
    job = Job((TABLES | MORE_TABLES)[name].write(args.data.resolve(), args.scale))
    rows = args.times * sum(group.rows for group in row_groups(job.folder))
    size = args.times * sum(path.stat().st_size for path in files_in(job.folder))
    options = {o.name: o.options(rows) | {"memory_limit": args.limit * MIB} for o in args.orders}
    contenders = {
        order: Contender(order, "loader", {"options": own}, times=args.times)
        for order, own in options.items()
    }
    records = Contest(contenders, job, args.turns, turn_seconds=0).measure("rows_per_s")
    rates = [records[order.name]["rows_per_s"] * order.sweeps for order in args.orders]

    for order, rate in zip(args.orders, rates, strict=True):
        figures = [_figure("million rows/s", rate / 1e6)]
        if order is not args.orders[0]:
            least = LEAST_SWEEP_SPEED if order.sweeps > 1 else LEAST_SPEED
            figures.append(_figure("speed", rate / rates[0], least=least))
        figures.append(_figure("memory, MiB", records[order.name]["peak_MiB"], most=args.limit))
        for store in args.stores:
            with lengthened(job.folder, args.times) as folder:
                longer = replace(job, folder=folder, options=options[order.name])
                read = in_fresh_process(STORES[store], longer) / size / order.sweeps
            figures.append(_figure(f"bytes from {store}", read, most=MOST_READ))
        yield from ({"table": name, "order": order.name} | figure for figure in figures)


def _figure(name: str, value: float, **bound: float) -> Record:
    verdicts = (f"at {side} {limit:,}: {outcome(value, **bound)}" for side, limit in bound.items())
    return {"figure": name, "value": value, "target": "".join(verdicts)}


def main() -> None:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add_orders(parser, f"window={WINDOW}", "default", f"window={WINDOW},sweeps=4")
    add_table_options(parser, TABLES | MORE_TABLES)
    parser.set_defaults(tables=list(TABLES))
    add("--times", type=count, default=10, help="how many times over each table is read as one")
    add("--stores", nargs="*", choices=STORES, default=list(STORES), help="where to count bytes")
    add("--limit", type=count, default=2_048, metavar="MIB", help="the loaders' memory_limit")
    add("--turns", type=count, default=2, help="how many epochs of each order are timed")
    args = parser.parse_args()
    report((record for name in args.tables for record in measure(name, args)), FORMATS, args)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        raise SystemExit(str(failure)) from None
