"""The rows of a source that pass a filter."""

import pickle
from collections.abc import Callable
from functools import cache

import numpy as np

from merlin_lite._columns.arrow_types import Leaf, leaves
from merlin_lite._sources.filters.predicate import Filters, Predicate
from merlin_lite._sources.filters.pruning import judge
from merlin_lite._sources.filters.tree import Reference, parse
from merlin_lite._sources.hive import FolderKeys
from merlin_lite._sources.source import Bounds, Source
from merlin_lite._sources.views.counting import each_piece, piece_tables, scan_rows
from merlin_lite._sources.views.selected import keep_rows
from merlin_lite.plan.selection import Kept


def apply_filters(source: Source, filters: Filters) -> Source:
    predicate = filters.bind(source.schema)
    outcomes, all_null = judge(parse(predicate.expression)), Bounds(None, None, True)
    never_null = frozenset(
        leaf.name
        for reference, leaf in _flat_leaves(source, predicate).items()
        if True not in outcomes({reference: all_null}.get)
    )
    return keep_rows(source, passing(source, filters), never_null)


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


def passing(source: Source, filters: Filters) -> list[Kept]:
    predicate = filters.bind(source.schema)
    outcomes, leaf_of = judge(parse(predicate.expression)), _flat_leaves(source, predicate)
    columns = predicate.schema.names
    step = scan_rows(source, columns, {})

    def test(piece: int) -> Kept:
        if not (rows := int(source.piece_rows[piece])):
            return Kept(0)
        # Several terms may ask about one column.
        possible = outcomes(
            cache(lambda f: source.bounds(piece, leaf_of[f]) if f in leaf_of else None)
        )
        if True not in possible or possible == {True}:
            return Kept(rows if True in possible else 0)
        tables = piece_tables(source, piece, columns, step)
        return Kept.of(np.concatenate([predicate.mask(t, source.describe(piece)) for t in tables]))

    return each_piece(source, pickle.dumps(predicate.expression).hex(), test)
