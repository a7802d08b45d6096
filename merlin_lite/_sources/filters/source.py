"""The rows of a source that pass a filter."""

import hashlib
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np

from merlin_lite._columns.arrow_types import Leaf, leaves
from merlin_lite._columns.retype import conform_table, retyped_schema, selectable
from merlin_lite._parallel.cores import usable_cores
from merlin_lite._parallel.threads import map_all
from merlin_lite._sources.cursor import Cursor
from merlin_lite._sources.filters.predicate import Filters, Predicate
from merlin_lite._sources.filters.pruning import judge
from merlin_lite._sources.filters.tree import Reference, parse
from merlin_lite._sources.hive import FolderKeys
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.source import Source
from merlin_lite._sources.views.selected import BatchRows, select_rows
from merlin_lite.plan.selection import BitSelection, Kept

_MOST_THREADS = 8


def apply_filters(source: Source, filters: Filters) -> Source:
    predicate = filters.bind(source.schema)
    if isinstance(source, MemorySource):
        return _filter_in_memory(source, predicate)
    return select_rows(source, BitSelection(source.piece_rows, _passing(source, predicate)))


def folder_test(source: Source, filters: Filters) -> Callable[[tuple[str, ...]], bool]:
    """Whether a row could pass, in a file that is missing from `source`, given its folders."""
    predicate = filters.bind(source.schema)
    outcomes = judge(parse(predicate.expression))
    keys: dict[Reference, Leaf] = {}
    for piece in np.flatnonzero(source.piece_rows)[:1].tolist():
        for reference, leaf in _flat_leaves(source, predicate).items():
            # The files may hold a column of the key's name, with finer values.
            if (known := source.bounds(piece, leaf)) and known.low == known.high:
                keys[reference] = leaf

    def may_pass(folders: tuple[str, ...]) -> bool:
        own = FolderKeys([folders], [()], [True], {key.column: key.type for key in keys.values()})
        return True in outcomes(lambda field: own.bounds(0, keys[field]) if field in keys else None)

    return may_pass


def _flat_leaves(source: Source, predicate: Predicate) -> dict[Reference, Leaf]:
    fields = map(source.schema.field, predicate.schema.names)
    flat = (leaf for field in fields for leaf in leaves(field) if not leaf.lengths)
    return {Reference(leaf.column, leaf.path): leaf for leaf in flat}


def _filter_in_memory(source: MemorySource, predicate: Predicate) -> MemorySource:
    table = source.table
    mask = predicate.mask(table, "the frame")
    if mask.all():
        return source
    kept = conform_table(table, retyped_schema(table.schema, selectable)).filter(mask)
    return MemorySource(kept, origin=hashlib.blake2b(np.packbits(mask).tobytes()).digest())


def _passing(source: Source, predicate: Predicate) -> list[Kept]:
    outcomes, leaf_of = judge(parse(predicate.expression)), _flat_leaves(source, predicate)
    columns = predicate.schema.names
    step = BatchRows(source)(columns)

    def test(piece: int, rows: int) -> Kept:
        if not rows:
            return Kept(0)
        # Several terms may ask about one column.
        possible = outcomes(
            cache(lambda f: source.bounds(piece, leaf_of[f]) if f in leaf_of else None)
        )
        if True not in possible or possible == {True}:
            return Kept(rows if True in possible else 0)
        cursor = Cursor(source, piece, source.scan(piece, columns, step))
        tables = (cursor.read(*run) for run in pairwise([*range(0, rows, step), rows]))
        return Kept.of(np.concatenate([predicate.mask(t, source.describe(piece)) for t in tables]))

    threads = min(_MOST_THREADS, 2 * usable_cores())
    return map_all(lambda piece: test(*piece), enumerate(source.piece_rows.tolist()), threads)
