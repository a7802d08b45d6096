"""The orders to compare, as the command line names them."""

import argparse
import math
from dataclasses import dataclass
from typing import Any

from benchmarks.command import count

_COUNTS = {"window": "shuffle_window", "lanes": "lanes", "sweeps": "sweeps"}


@dataclass(frozen=True)
class Order:
    name: str
    given: dict[str, int]
    share: float | None = None  # the window as a part of the rows that it is drawn from

    @property
    def sweeps(self) -> int:
        return self.given.get("sweeps", 1)

    def options(self, rows: int, ranks: int = 1) -> dict[str, Any]:
        """For a `Loader`. With `lanes`, the window is the whole job's."""
        options = {"shuffle": True, "shuffle_window": None, **self.given}
        if self.share:
            drawn_from = rows if "lanes" in self.given else rows / ranks
            options["shuffle_window"] = math.ceil(self.share * drawn_from)
        return options


def order(text: str) -> Order:
    given: dict[str, int] = {}
    share = None
    for part in [] if text == "default" else text.split(","):
        key, _, value = part.partition("=")
        if part == "cache":
            given["cache"] = True
        elif key == "window" and value.endswith("%") and 0 < float(value[:-1]) <= 100:
            share = float(value[:-1]) / 100
        elif key in _COUNTS:
            given[_COUNTS[key]] = count(value)
        else:
            raise argparse.ArgumentTypeError(f"{part!r} is not window=, lanes=, sweeps= or cache")
    return Order(text, given, share)


def add_orders(parser: argparse.ArgumentParser, *defaults: str) -> None:
    parser.add_argument(
        "--orders",
        nargs="+",
        type=order,
        default=list(map(order, defaults)),
        help="each is `default`, or such as window=524288, window=3%%,lanes=64,sweeps=4 or cache",
    )
