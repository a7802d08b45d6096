"""Join, NextItem and Negatives against the same work done per batch in torch, on the CPU.

Both get shuffled batches from a loader of a table in memory, so that no decoding hides the
difference. They take turns, and a rate is that of the median epoch after each one's first.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from benchmarks.command import Record, count, new_parser, outcome, report
from benchmarks.contenders.torch_transforms import (
    Features,
    TorchJoin,
    TorchNegatives,
    torch_next_item,
)
from benchmarks.isolation import in_fresh_process
from benchmarks.job import Job
from merlin_lite import Dataset, Join, Loader, Negatives, NextItem, Padding, Truncate

IDS, ROWS, LENGTH, NEGATIVES, POWER = 100_000, 1_048_576, 50, 100, 0.75
TARGET = 2
FORMATS = {"case": "", "rows_per_s": ",.0f", "torch_per_s": ",.0f", "ratio": ".2f", "target": ""}


class Case(NamedTuple):
    columns: list[str]
    ours: list[Any]
    in_torch: Callable[[Features], Features]
    before_torch: Truncate | None = None
    is_random: bool = False


def _ids(rng: np.random.Generator, count: int) -> pa.Array:
    """Log-uniform: a few are hot and most are rare."""
    return pa.array(np.exp(rng.random(count) * np.log(IDS)).astype(np.int64))


def events(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(20) - 0.32, 0.8, rows).round().clip(1, 200)
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    dwell = rng.standard_exponential(offsets[-1], np.float32)
    lists = {"items": _ids(rng, offsets[-1]), "dwell": pa.array(dwell)}
    columns = {name: pa.ListArray.from_arrays(offsets, own) for name, own in lists.items()}
    return pa.table(columns | {"item": _ids(rng, rows)})


def side_features() -> pa.Table:
    rng, rows = np.random.default_rng(1), IDS - 1
    offsets = np.append(0, rng.poisson(3, rows).cumsum()).astype(np.int32)
    return pa.table(
        {
            "id": rng.permutation(rows) + 1,
            "brand": _ids(rng, rows),
            "price": rng.random(rows, np.float32),
            "vector": pa.FixedSizeListArray.from_arrays(rng.random(rows * 16, np.float32), 16),
            "tags": pa.ListArray.from_arrays(offsets, _ids(rng, offsets[-1])),
        }
    )


def _join(on: str, columns: list[str]) -> Case:
    side = side_features().select(["id", *columns])
    return Case([on], [Join(Dataset(side), on, "id")], TorchJoin(side, on))


def _next_item(crop: Any) -> Case:
    ours = [NextItem("items", along="dwell", max_length=LENGTH, crop=crop), Padding(LENGTH)]
    is_random = crop == "random"
    in_torch = partial(torch_next_item, length=LENGTH, at_random=is_random)
    before = None if is_random else Truncate(LENGTH + 1)
    return Case(["items", "dwell"], ours, in_torch, before, is_random)


def _negatives(by_counts: bool, exclude: str | None = None) -> Case:
    counts = 1e7 / np.arange(1, IDS + 1)
    options: dict[str, Any] = {"counts": counts, "power": POWER} if by_counts else {}
    ours = Negatives("item", NEGATIVES, exclude=exclude, **options)
    in_torch = TorchNegatives(IDS, NEGATIVES, counts**POWER if by_counts else None)
    return Case(["item", exclude] if exclude else ["item"], [ours], in_torch, is_random=True)


CASES: dict[str, Callable[[], Case]] = {
    "join": partial(_join, "item", ["brand", "price", "vector", "tags"]),
    "join lists": partial(_join, "items", ["brand", "price"]),
    "next": partial(_next_item, "last"),
    "next random": partial(_next_item, "random"),
    "uniform": partial(_negatives, False),
    "by counts": partial(_negatives, True),
    "excluding": partial(_negatives, True, "items"),
}


def _compare(name: str, ours: Features, theirs: Features, is_random: bool) -> None:
    """Equal batches or, where they are random, equal shapes and nearly equal means."""
    for key in sorted(ours.keys() | theirs.keys()):
        a, b = ours[key], theirs[key]
        means = torch.isclose(a.double().mean(), b.double().mean(), rtol=0.05)
        if (a.shape, a.dtype) != (b.shape, b.dtype) or not (means if is_random else a.equal(b)):
            raise SystemExit(f"In {name!r}, the two differ in {key!r}.")


def measure(name: str, rows: int, epochs: int) -> Record:
    case = CASES[name]()
    dataset = Dataset(events(rows).select(case.columns), device="cpu")
    if "item" in case.columns:
        dataset.schema["item"] = dataset.schema["item"].with_properties(
            {"domain": {"max": IDS - 1}}
        )
    open_loader = partial(Loader, dataset, Job.batch_size, shuffle=True)
    ours, theirs = open_loader(transforms=case.ours), open_loader(transforms=case.before_torch)
    theirs.map(lambda features, targets: (case.in_torch(features), targets))
    with ours, theirs:
        _compare(name, ours.peek()[0], theirs.peek()[0], case.is_random)

    seconds: dict[Loader, list[float]] = {ours: [], theirs: []}
    for _ in range(1 + epochs):
        for loader, own in seconds.items():
            with loader:  # so that it cannot work ahead during the other's turn
                started = time.perf_counter()
                for _ in loader:
                    pass
                own.append(time.perf_counter() - started)
    rate, torch_rate = (rows / statistics.median(own[1:]) for own in seconds.values())
    return {"case": name, "rows_per_s": rate, "torch_per_s": torch_rate, "ratio": rate / torch_rate}


def run(cases: list[str], rows: int, epochs: int) -> Iterator[Record]:
    for name in cases:
        record = in_fresh_process(measure, name, rows, epochs)
        yield record | {"target": outcome(record["ratio"], least=TARGET)}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", type=count, default=ROWS)
    parser.add_argument("--epochs", type=count, default=3, help="how many of each are timed")
    args = parser.parse_args()
    report(run(args.cases, args.rows, args.epochs), FORMATS, args)


if __name__ == "__main__":
    main()
