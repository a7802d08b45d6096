"""The pass that decides which rows of each piece are kept."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import pyarrow as pa

from merlin_lite._columns.arrow_types import leaves
from merlin_lite._parallel.cores import usable_cores
from merlin_lite._parallel.once import map_once
from merlin_lite._parallel.threads import Result, while_wanted
from merlin_lite._sources.cursor import Cursor
from merlin_lite._sources.source import Source
from merlin_lite.plan.selection import Kept

# About how many values are read at a time, however few of their rows are kept.
_BATCH_VALUES = 1 << 20
COUNTING_THREADS = min(8, 2 * usable_cores())


def scan_rows(source: Source, columns: Sequence[str], row_values: dict[str, int]) -> int:
    """How many rows to scan at a time. `row_values` remembers what is found, by column."""
    for name in columns:
        if name not in row_values:
            rows = max(1, int(source.piece_rows.sum()))
            row_values[name] = sum(
                1 + (int(source.value_counts(leaf).sum()) // rows if leaf.lengths else 0)
                for leaf in leaves(source.schema.field(name))
            )
    return max(1, _BATCH_VALUES // max(1, sum(row_values[name] for name in columns)))


def each_piece(source: Source, what: str, decide: Callable[[int], Result]) -> list[Result]:
    """Once for all ranks of a job. `what` tells `decide` from any other function."""

    def name() -> str | None:
        pieces, schema = source.piece_rows.tolist(), source.schema.serialize().hex()
        return (stamp := source.stamp()) and ascii(
            [stamp, source.fingerprint(), schema, pieces, what]
        )

    return list(map_once(name, decide, range(len(source.piece_rows)), COUNTING_THREADS, [Kept]))


def piece_tables(
    source: Source, piece: int, columns: Sequence[str], step: int
) -> Iterator[pa.Table]:
    """A scan that is sure to have the piece's number of rows."""
    if rows := int(source.piece_rows[piece]):
        cursor = Cursor(source, piece, source.scan(piece, columns, step))
        for start, stop in while_wanted(pairwise([*range(0, rows, step), rows])):
            yield cursor.read(start, stop)
