"""Choosing rows at random, alike on every machine. People rely on sides, so they never change."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._columns.arrow_types import Leaf, is_bytes, plain
from merlin_lite._columns.encoders import Hash
from merlin_lite._columns.retype import one_array
from merlin_lite._errors import DataError
from merlin_lite._sources.source import Source
from merlin_lite._sources.views.counting import each_piece, piece_tables, scan_rows
from merlin_lite.backends.host.permute import permute
from merlin_lite.plan.keys import derive_key, random_words
from merlin_lite.plan.quotas import apportion
from merlin_lite.plan.selection import BitSelection, Kept
from merlin_lite.plan.spans import Integers, running_total

_STEP_ROWS = 1 << 20
# More buckets than the hash has values, so that it is kept whole.
_HASH = Hash(2**33)


def split_by_row(source: Source, fractions: Sequence[Fraction], seed: int) -> list[list[Kept]]:
    """What each part keeps of each piece. Parts have exact sizes, and nothing is read."""
    edges = running_total(source.piece_rows).tolist()
    cuts = list(accumulate(apportion(edges[-1], fractions)))
    key = derive_key("split", seed, edges[-1])
    sides = (_sides(start, stop, cuts, key) for start, stop in pairwise(edges))
    return _by_part([_kept(own, len(cuts)) for own in sides], len(cuts))


def split_by_value(
    source: Source, fractions: Sequence[Fraction], by: Sequence[Leaf], key: int
) -> list[list[Kept]]:
    """The same, by a hash of the leaves' values that does not depend on their stored types."""
    for leaf in by:
        _check_key(leaf)
    cuts = [int(share / sum(fractions) * 2**53) for share in accumulate(fractions)]
    columns = list(dict.fromkeys(leaf.column for leaf in by))
    step = scan_rows(source, columns, {})

    def sides(table: pa.Table, piece: int) -> Integers:
        state: Integers = np.zeros(len(table), np.int64)
        for leaf in by:
            hashes = _hashes(table, leaf, source.describe(piece))
            state = (random_words(key, state ^ hashes) >> np.uint64(11)).view(np.int64)
        return _parts_of(state, cuts)

    def split(piece: int) -> list[Kept]:
        own = [sides(table, piece) for table in piece_tables(source, piece, columns, step)]
        return _kept(np.concatenate(own or [np.empty(0, np.uint8)]), len(cuts))

    what = ascii(["split", [leaf.name for leaf in by], key, cuts])
    return _by_part(each_piece(source, what, split), len(cuts))


def thin_out(
    piece_rows: Integers, matching: Sequence[Kept], fraction: Fraction, seed: int
) -> tuple[list[Kept], BitSelection]:
    """What stays when only that fraction of the matching rows does, and which of it matches."""
    edges = running_total([own.rows for own in matching]).tolist()
    cuts = list(accumulate(apportion(edges[-1], [fraction, 1 - fraction])))
    key, kept, marked = derive_key("downsample", seed, edges[-1]), [], []
    for rows, own, run in zip(piece_rows.tolist(), matching, pairwise(edges), strict=True):
        matches = own.mask(rows)
        stays = ~matches
        stays[matches] = _sides(*run, cuts, key) == 0
        kept.append(Kept.of(stays))
        marked.append(Kept.of(matches[stays]))
    return kept, BitSelection(np.array([own.rows for own in kept], np.int64), marked)


def _sides(start: int, stop: int, cuts: list[int], key: int) -> Integers:
    """The part that each of these rows falls in, once all `cuts[-1]` are permuted."""
    sides = np.empty(stop - start, np.min_scalar_type(len(cuts)))
    for first in range(start, stop, _STEP_ROWS):
        places = np.empty(min(_STEP_ROWS, stop - first), np.int64)
        permute(places, first, cuts[-1], cuts[-1], 0, np.uint64(key))
        sides[first - start :][: len(places)] = _parts_of(places, cuts)
    return sides


def _parts_of(places: Integers, cuts: list[int]) -> Integers:
    sides = np.zeros(len(places), np.min_scalar_type(len(cuts)))
    for cut in cuts[:-1]:
        sides += places >= cut
    return sides


def _kept(sides: Integers, parts: int) -> list[Kept]:
    return [Kept.of(sides == part) for part in range(parts)]


def _by_part(by_piece: Sequence[Sequence[Kept]], parts: int) -> list[list[Kept]]:
    return [[own[part] for own in by_piece] for part in range(parts)]


def _check_key(leaf: Leaf) -> None:
    types, kind = pa.types, leaf.type
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_date, types.is_null
    if leaf.lengths or not (is_bytes(kind) or any(test(kind) for test in tests)):
        raise DataError(
            f"Cannot split by {leaf.name!r}, which holds {'lists' if leaf.lengths else kind}. Name "
            "a column of integers, strings or dates. To split by time, use filter()."
        )


def _hashes(table: pa.Table, leaf: Leaf, place: str) -> Integers:
    values = plain(one_array(table.column(leaf.column)))
    for name in leaf.path:
        values = plain(pc.struct_field(values, [values.type.get_field_index(name)]))
    if pa.types.is_floating(values.type):  # as pandas makes of integers beside a null
        values = pc.if_else(pc.is_nan(values := values.cast(pa.float64())), None, values)
    if pa.types.is_date(values.type):
        values = values.cast(pa.date32()).cast(pa.string())
    elif not (is_bytes(values.type) or pa.types.is_integer(values.type)):
        try:
            values = values.cast(pa.int64())
        except pa.ArrowInvalid as error:
            raise DataError(
                f"Cannot split by {leaf.name!r}: {place} has a value that is no whole number "
                f"({error}). Name a column of integers, strings or dates."
            ) from error
    return _HASH._encode(values)
