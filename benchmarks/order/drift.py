"""How evenly each batch of 8,192 rows draws on the whole of `sorted_log`.

D is the variance of the batches' mean positions, over what a uniform shuffle would give: 1 for
that, and 8,192 for no shuffle. "All eighths" is the share of batches with rows from each eighth of
the table. All columns are loaded, since the default window depends on their size.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from benchmarks.command import Record, add_table_options, new_parser, outcome, report
from benchmarks.order.orders import add_orders
from benchmarks.tables import MORE_TABLES
from merlin_lite import Dataset, Loader

BATCH_SIZE = 8_192
MOST_DRIFT = 4
FORMATS = {
    "order": ">28",
    "rows": ",",
    "D": ",.2f",
    f"at_most_{MOST_DRIFT}": ">16",
    "all_eighths": ".2%",
    "every_batch": ">14",
}


def drift(means: npt.NDArray[Any], sizes: npt.NDArray[Any]) -> float:
    """D, from each batch's mean position and number of rows, over an epoch of all positions."""
    rows = float(sizes.sum())
    return float(np.mean(sizes * (means - (rows - 1) / 2) ** 2) / ((rows**2 - 1) / 12))


def run(args: argparse.Namespace) -> Iterator[Record]:
    dataset = Dataset(MORE_TABLES["sorted_log"].write(args.data, args.scale), device="cpu")
    rows = dataset.num_rows
    for order in args.orders:
        with Loader(dataset, BATCH_SIZE, **order.options(rows)) as loader:
            batches = [features["time"].numpy().copy() for features, _ in loader]
        if not np.array_equal(np.bincount(np.concatenate(batches)), np.ones(rows)):
            raise SystemExit(f"The order {order.name} lost or repeated rows.")
        found = drift(np.array([b.mean() for b in batches]), np.array(list(map(len, batches))))
        whole = float(np.mean([np.bincount(b * 8 // rows, minlength=8).all() for b in batches]))
        yield {
            "order": order.name,
            "rows": rows,
            "D": found,
            f"at_most_{MOST_DRIFT}": outcome(found, most=MOST_DRIFT),
            "all_eighths": whole,
            "every_batch": "met" if whole == 1 else outcome(whole, least=1),
        }


def main() -> None:
    parser = new_parser(__doc__)
    add_orders(parser, "default")
    add_table_options(parser, ["sorted_log"])
    args = parser.parse_args()
    report(run(args), FORMATS, args)


if __name__ == "__main__":
    main()
