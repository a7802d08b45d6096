"""How fast the parts of a split stream, beside the whole table, in rows read.

A part decodes all of the table's rows, whichever share it keeps. Epochs take turns in one process,
and each figure is a median. The target for the ratio is at least 0.7.
"""

import argparse
import statistics
import time
from collections.abc import Iterator

from benchmarks.command import Record, add_table_options, count, new_parser, outcome, report
from benchmarks.tables import TABLES
from merlin_lite import Dataset, Loader

KEYS = {"clicks": "id_25", "histories": "user"}
FRACTIONS = 0.9, 0.1
LEAST_RATIO = 0.7
FORMATS = {
    "table": "",
    "shuffle": "",
    "kept": ".0%",
    "split_s": ".3f",
    "rows_read_per_s": ",.0f",
    "plain_rows_per_s": ",.0f",
    "ratio": ".2f",
    "target": "",
}


def time_epoch(dataset: Dataset, shuffle: bool) -> float:
    """With a new loader, which has had no head start."""
    with Loader(dataset, 8_192, shuffle, targets="label") as loader:
        started = time.perf_counter()
        rows = sum(len(target) for _, target in loader)
        seconds = time.perf_counter() - started
    if rows != dataset.num_rows:
        raise SystemExit(f"The loader gave {rows:,} of {dataset.num_rows:,} rows.")
    return seconds


def run(args: argparse.Namespace) -> Iterator[Record]:
    for name in args.tables:
        whole = Dataset(TABLES[name].write(args.data, args.scale), device="cpu")
        started = time.perf_counter()
        parts = whole.split(FRACTIONS, by=KEYS[name])
        splitting = time.perf_counter() - started
        for shuffle in False, True:
            datasets = whole, *parts
            turns = [[time_epoch(own, shuffle) for own in datasets] for _ in range(1 + args.epochs)]
            # The first turn compiles kernels and fills the page cache.
            plain, *others = map(statistics.median, zip(*turns[1:], strict=True))
            for part, seconds in zip(parts, others, strict=True):
                yield {
                    "table": name,
                    "shuffle": "yes" if shuffle else "no",
                    "kept": part.num_rows / whole.num_rows,
                    "split_s": splitting,
                    "rows_read_per_s": whole.num_rows / seconds,
                    "plain_rows_per_s": whole.num_rows / plain,
                    "ratio": plain / seconds,
                    "target": outcome(plain / seconds, least=LEAST_RATIO),
                }


def main() -> None:
    parser = new_parser(__doc__)
    add_table_options(parser, KEYS)
    parser.add_argument("--epochs", type=count, default=5, help="that are timed, for each part")
    args = parser.parse_args()
    report(run(args), FORMATS, args)


if __name__ == "__main__":
    main()
