"""Peak resident memory over a shuffled epoch with memory_limit="400MiB", in a fresh process.

Each table is read as it is and, but for wide_columns, ten times as long. The growth is all that
follows the imports: footers, compiled kernels and the loader's buffers. Its target is at most
500 MiB. "Counted" is the loader's own figure.
"""

import argparse
import gc
from collections.abc import Iterator

from benchmarks.command import Record, add_table_options, new_parser, outcome, report
from benchmarks.isolation import MIB, ResidentMemory, in_fresh_process
from benchmarks.job import Job
from benchmarks.tables import TABLES, WIDE_TABLES, lengthened
from merlin_lite import Dataset, Loader

MEMORY_LIMIT = "400MiB"
MOST_MIB = 500
FORMATS = {
    "table": "",
    "rows": ",",
    "window": ",",
    "batch_size": ",",
    "opened_MiB": ",.0f",
    "counted_MiB": ",.0f",
    "growth_MiB": ",.0f",
    "target": "",
}


def measure(job: Job) -> Record:
    gc.disable()  # the limit must hold without it
    memory = ResidentMemory()
    dataset = Dataset(job.folder, device=job.device)
    opened = memory.growth_mib()
    loader = Loader(
        dataset, job.batch_size, shuffle=True, shuffle_window=job.window, memory_limit=MEMORY_LIMIT
    )
    rows = sum(len(features["label"]) for features, _ in loader)
    if rows != dataset.num_rows:
        raise SystemExit(f"The loader gave {rows:,} of {job.folder}'s {dataset.num_rows:,} rows.")
    growth = memory.growth_mib()
    return {
        "rows": rows,
        "window": job.window,
        "batch_size": job.batch_size,
        "opened_MiB": opened,
        "counted_MiB": loader.stats()["peak_bytes"] / MIB,
        "growth_MiB": growth,
        "target": outcome(growth, most=MOST_MIB),
    }


def run(args: argparse.Namespace) -> Iterator[Record]:
    # An epoch of 20,000 columns takes minutes as it is.
    usual = {name: [1] if name == "wide_columns" else [1, 10] for name in args.tables}
    cases = [(name, times) for name in args.tables for times in args.times or usual[name]]
    for name, times in cases:
        table = (TABLES | WIDE_TABLES)[name].write(args.data, args.scale)
        # A wide row takes 80 kB, so its window takes 78 MiB.
        batch_size, window = (128, 1_024) if name in WIDE_TABLES else (8_192, 131_072)
        with lengthened(table, times) as folder:
            job = Job(folder, batch_size=batch_size, window=window)
            yield {"table": name} | in_fresh_process(measure, job)


def main() -> None:
    parser = new_parser(__doc__)
    add_table_options(parser, TABLES | WIDE_TABLES)
    parser.add_argument("--times", nargs="+", type=int, help="lengths to try")
    args = parser.parse_args()
    report(run(args), FORMATS, args)


if __name__ == "__main__":
    main()
