"""What to do about a dataset before training on it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from merlin_lite._arguments import listing
from merlin_lite._sources.formats import TITLES
from merlin_lite.cli._inspect.footers import Facts
from merlin_lite.cli._inspect.layout import StorageLayout
from merlin_lite.cli._stand_ins import StandIns
from merlin_lite.cli._terminal import counted
from merlin_lite.plan.budget import MIB

# By benchmarks/order/accuracy.py: two windows cost a sorted table little, and more sweeps than
# these gain little.
_HARMLESS_WINDOWS, _MOST_SWEEPS = 2, 16
# Below both of these, the cost of opening a row group shows beside that of decoding it.
_SMALL_ROWS, _SMALL_BYTES = 8192, 4 * MIB
_FEW_GROUPS = 16
_PHRASES = {"sorted": "sorted by", "clustered": "clustered by", "trending": "roughly in order of"}


class Advice(NamedTuple):
    code: str
    message: str
    columns: Sequence[str] = ()
    mended_by_prepare: bool = False


def advise(
    layout: StorageLayout, columns: Sequence[Facts], stand_ins: StandIns
) -> Iterator[Advice]:
    if layout.rows and layout.engine == "parquet":
        yield from _on_order(layout, columns)
        yield from _on_row_groups(layout)
    elif layout.rows:
        parsed = "" if layout.engine == "arrow" else " and parsed again in each epoch"
        message = (
            f"{TITLES[layout.engine]} is read through each time it is opened{parsed}, and has no "
            "statistics that would show whether it is sorted. Parquet loads faster."
        )
        yield Advice("not-parquet", message, mended_by_prepare=True)
    yield from _on_values(stand_ins)


def _on_order(layout: StorageLayout, columns: Sequence[Facts]) -> Iterator[Advice]:
    if (windows := layout.windows) <= _HARMLESS_WINDOWS:
        return
    sweeps = min(math.isqrt(2 * windows - 1) + 1, _MOST_SWEEPS)
    remedy = (
        f"Train on {-(-windows // _HARMLESS_WINDOWS):,} ranks or more, raise memory_limit, or pass "
        f"sweeps={sweeps} to read the files {sweeps} times an epoch. If you will read them often, "
        "shuffle them once instead."
    )
    orders = {facts.leaf.name: order for facts in columns if (order := facts.order)}
    if orders:
        found = [
            f"{phrase} {listing(names, 6)}"
            for order, phrase in _PHRASES.items()
            if (names := [name for name in orders if orders[name] == order])
        ]
        message = (
            f"The rows are {', and '.join(found)}, and neighbouring rows will come in the same "
            f"part of the epoch, which costs accuracy. {remedy}"
        )
        yield Advice("ordered", message, list(orders), mended_by_prepare=True)
    elif not any(len(facts.ranges) > 1 for facts in columns):
        message = (
            "The footers have no statistics that would show whether the rows are sorted. If they "
            f"are, the shuffle will mix them poorly. {remedy}"
        )
        yield Advice("order-unknown", message, mended_by_prepare=True)


def _on_row_groups(layout: StorageLayout) -> Iterator[Advice]:
    rows, decoded = layout.usual_piece
    if rows < _SMALL_ROWS and decoded < _SMALL_BYTES and len(layout.piece_rows) > _FEW_GROUPS:
        message = (
            f"Row groups are too small: at {counted(rows, 'row')} each, opening them slows "
            "decoding down. Rewrite them larger."
        )
        yield Advice("small-row-groups", message, mended_by_prepare=True)


def _on_values(stand_ins: StandIns) -> Iterator[Advice]:
    if names := stand_ins.strings:
        message = (
            f"Tensors cannot hold the strings in {listing(names)}. Give Dataset a Hash or a "
            "Vocabulary for each in encode=, or leave them out with columns=."
        )
        yield Advice("strings", message, names)
    if names := stand_ins.with_nulls:
        message = f"There are nulls in {listing(names)}. Give Dataset a value in fill_null=."
        yield Advice("nulls", message, names)
    if names := stand_ins.unusable:
        message = f"Tensors cannot hold the types of {listing(names)}. Leave them out."
        yield Advice("types", message, names)
