"""What the order does to a model: held-out RMSE after one epoch, beside a uniform shuffle's.

The table is 193 copies of MovieLens, sorted by user or by time. Loaders deliver the rows'
positions. A copy is then trained on its share of each global batch, which is all that the
factorisation's weights would see. The network's shared layers miss the other copies' rows, so their
gradients are noisier than on the whole table.

The learning rate is the best of those tried for the uniform shuffle, at the default batch size.
With another, choose it anew: one that overfits hides the order's effect.

"Spread" is the deviation of the steps at which one user's rows come, over a uniform shuffle's: 0
if they come together. D, as in benchmarks.order.drift, is 1 for a uniform shuffle.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.command import Record, count, new_parser, outcome, report
from benchmarks.order.drift import drift
from benchmarks.order.models import MODELS, held_out_rmse
from benchmarks.order.movielens import SORTS, Integers, Ratings, read_ratings
from benchmarks.order.orders import Order, add_orders
from merlin_lite import Dataset, Loader

MOST_EXCESS = 0.01
FORMATS = {
    "order": ">28",
    "ranks": "",
    "sorted_by": "",
    "D": ",.1f",
    "spread": ".2f",
    "model": ">13",
    "RMSE": ".4f",
    "uniform": ".4f",
    "excess": "+.4f",
    f"within_{MOST_EXCESS}": ">14",
}


def arrivals_of(dataset: Dataset, order: Order, ranks: int, args: argparse.Namespace) -> Integers:
    """The global step at which each position of the table comes."""
    arrivals, delivered = np.full(dataset.num_rows, -1), 0
    options = order.options(dataset.num_rows, ranks)
    options.update(global_size=ranks, seed=args.seed)
    for rank in range(ranks):
        with Loader(dataset, args.batch_size // ranks, global_rank=rank, **options) as loader:
            for step, (features, _) in enumerate(loader):
                arrivals[features["position"].numpy()] = step
                delivered += len(features["position"])
    if delivered != len(arrivals) or arrivals.min() < 0:
        raise SystemExit(f"The order {order.name} lost or repeated rows on {ranks} ranks.")
    return arrivals


def spread(ratings: Ratings, arrivals: Integers, steps: int) -> float:
    by_user = ratings.training.assign(step=arrivals).groupby("user")["step"]
    return float(by_user.transform("std").mean() / (steps / 12**0.5))


def run(args: argparse.Namespace, folder: Path) -> Iterator[Record]:
    ratings = read_ratings(args.movielens)
    rows = args.copies * len(ratings.training)
    # Positions are all that the loaders need, so one table stands for both sorts.
    pq.write_table(pa.table({"position": np.arange(rows, dtype=np.int32)}), folder / "0.parquet")
    dataset = Dataset(folder, device="cpu")
    trained = np.linspace(0, args.copies, args.trained, endpoint=False, dtype=int)

    def shares(arrivals: Integers, sort: str) -> list[Integers]:
        return [arrivals[ratings.positions(sort, copy, args.copies)] for copy in trained]

    def rmse(model: str, arrivals: Integers, sort: str) -> float:
        steps, rate = arrivals.max() + 1, args.learning_rate
        train = partial(held_out_rmse, model, ratings, steps=steps, learning_rate=rate)
        return mean(train(share, seed=seed) for seed, share in enumerate(shares(arrivals, sort)))

    shuffled = np.random.default_rng(args.seed).permutation(rows) // args.batch_size
    uniform = {model: rmse(model, shuffled, "time") for model in args.models}
    for order, ranks in product(args.orders, args.ranks):
        arrivals = arrivals_of(dataset, order, ranks, args)
        sizes = np.bincount(arrivals)
        means = np.bincount(arrivals, np.arange(rows)) / sizes
        case = {"order": order.name, "ranks": ranks, "D": drift(means, sizes)}
        for sort, model in product(args.sorts, args.models):
            found = rmse(model, arrivals, sort)
            yield case | {
                "sorted_by": sort,
                "spread": mean(spread(ratings, own, len(sizes)) for own in shares(arrivals, sort)),
                "model": model,
                "RMSE": found,
                "uniform": uniform[model],
                "excess": found - uniform[model],
                f"within_{MOST_EXCESS}": outcome(found - uniform[model], most=MOST_EXCESS),
            }


def main() -> None:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("movielens", type=Path, help="the folder of ml-latest-small")
    add_orders(parser, "default", "window=0.3%,sweeps=16")
    add("--ranks", nargs="+", type=count, default=[1, 8])
    add("--sorts", nargs="+", choices=SORTS, default=SORTS)
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--copies", type=count, default=193)
    add("--trained", type=count, default=3, help="how many copies to train, for a mean RMSE")
    add("--batch-size", type=count, default=65_536, help="of all ranks together")
    add("--learning-rate", type=float, default=0.01)
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if not (args.movielens / "ratings.csv").is_file():
        parser.error(f"{args.movielens} has no ratings.csv")
    torch.set_num_threads(1)  # the steps are too small for more
    with tempfile.TemporaryDirectory() as folder:
        report(run(args, Path(folder)), FORMATS, args)


if __name__ == "__main__":
    main()
