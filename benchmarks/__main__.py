"""Shuffled epochs to torch tensors: merlin_lite beside its peers and ceilings, with its targets.

  streaming         from Parquet in the page cache, batch 8,192
  small_table       streaming a twentieth of the rows
  padded            streaming with lists padded to 50 items, beside RePlay
  cached            cache=True, beside a memory copy
  layouts           the bytes that Stack, Padding and TorchRecLoader write, beside plain batches
  threads           two threads over one, and how much of the time the GIL is held
  after_installing  the first batch with no kernel compiled yet, beside the last release
  small_batches     streaming at batch 256, plain and with the columns stacked into two tensors
  first_batch       from opening the files in a fresh process, with the kernels already compiled
  slow_step         the part of whole epochs spent waiting, where a step takes 1.5 times the loading
  ten_times         streaming ten times the rows

All contenders mix the same number of rows. Streaming, cached and threads run for each of --windows.
The targets for many files and for wide tables are in benchmarks.opening and benchmarks.memory.

A GPU has streaming and cached, at batch 65,536. Contenders take turns, and a figure is the median
of the epochs after the first. One more epoch, not timed, checks that every row arrives once and
whole.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace

import torch

from benchmarks.cases import CPU_CASES, GPU_CASES, Case
from benchmarks.command import (
    Record,
    add_table_options,
    count,
    new_parser,
    print_machine,
    window,
    write_json,
)
from benchmarks.contenders import CONTENDERS
from benchmarks.contenders.loader import default_window
from benchmarks.job import WINDOW, Job
from benchmarks.measure import Contest
from benchmarks.tables import MORE_TABLES, TABLES
from benchmarks.turns import Failure
from benchmarks.verdicts import figure_lines, judge, target_lines


def compare(args: argparse.Namespace) -> Iterator[Record]:
    cases = CPU_CASES if args.device == "cpu" else GPU_CASES
    for name in args.cases or cases:
        case = cases[name]
        for table in filter(case.contenders_on, args.tables):
            obstacles = {c: _obstacle(c, args) for c in case.contenders_on(table)}
            entered = {c: CONTENDERS[c] for c, reason in obstacles.items() if not reason}
            for job in _jobs(case, table, args):
                contest = Contest(entered, job, case.turns or args.turns, args.turn_seconds)
                records = contest.measure(case.figure, case.with_gil)
                yield {
                    "case": name,
                    "title": case.title,
                    "table": table,
                    "window": job.window,
                    "figure": case.figure,
                    "contenders": records,
                    "skipped": {contender: why for contender, why in obstacles.items() if why},
                    "targets": [judge(t, case.figure, records) for t in case.targets_on(table)],
                }


def _jobs(case: Case, table: str, args: argparse.Namespace) -> list[Job]:
    folder = (TABLES | MORE_TABLES)[table].write(args.data.resolve(), args.scale * case.scale)
    job = Job(folder, args.device, simulated=args.simulated, **case.job)
    if not case.at_each_window:
        return [job]
    windows = dict.fromkeys(rows or default_window(job) for rows in args.windows)
    return [replace(job, window=rows) for rows in windows]


def _obstacle(name: str, args: argparse.Namespace) -> str | None:
    return "left out" if name in args.without else CONTENDERS[name].obstacle(args.simulated)


def _without_figures(result: Record) -> Record:
    """Times on the simulator mean nothing, and must not pass for a GPU's."""
    return result | {"contenders": {}, "targets": [], "checked": list(result["contenders"])}


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=CPU_CASES)
    add_table_options(parser, TABLES | MORE_TABLES)
    add("--windows", nargs="+", type=window, default=[WINDOW, None], help="rows, or `default`")
    add("--without", nargs="+", choices=CONTENDERS, default=[], help="contenders to leave out")
    gpus = [f"cuda:{ordinal}" for ordinal in range(torch.cuda.device_count())]
    add("--device", choices=["cpu", *gpus], default="cpu")
    add("--simulated", action="store_true", help="check the GPU's cases on the tests' simulator")
    add("--turns", type=count, default=3, help="how many each contender takes")
    add("--turn-seconds", type=float, default=0.5, help="the least length of one")
    args = parser.parse_args()
    if args.simulated:
        args.device = "cuda:0"
    if args.device != "cpu" and not set(args.cases or ()) <= set(GPU_CASES):
        parser.error(f"a GPU has only the cases {' and '.join(GPU_CASES)}")
    return args


def main() -> None:
    args = parse_arguments()
    print_machine()
    results, summary = [], []
    for result in compare(args):
        heading = f"{result['title']}, {result['table']}, window {result['window']:,}"
        if args.simulated:
            result = _without_figures(result)
            print(f"{heading}, SIMULATED: right rows from", ", ".join(result["checked"]))
        else:
            print(heading, *figure_lines(result), *target_lines(result), sep="\n  ", end="\n\n")
        summary += [f"{heading}: {line}" for line in target_lines(result)]
        results.append(result)
        write_json(results, args)  # each time, so that a failure later loses nothing
    if not results:
        raise SystemExit("None of those cases has one of those tables.")
    if summary:
        print("Targets", *summary, sep="\n  ")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        main()
    except Failure as failure:
        raise SystemExit(str(failure)) from None
