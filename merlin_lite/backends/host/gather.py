"""Choosing the kernels that make a slab's columns, and giving them memory."""

from collections.abc import Sequence

import numpy as np
import torch

from merlin_lite.backends.host import copying, extents, lists, narrow_columns
from merlin_lite.backends.host.memory import addresses, empty, empty_values
from merlin_lite.backends.host.narrow_columns import WIDTHS, WORD_BYTES
from merlin_lite.backends.host.picks import Picks, Repacking, Runs
from merlin_lite.backends.layout import (
    WHOLE,
    Array,
    Batched,
    Fit,
    Gathered,
    Layout,
    Take,
    offset_cuts,
)
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers, running_total


def gather(takes: Sequence[Take], picks: Picks) -> list[Gathered]:
    """For takes that have the same picks."""
    fixed = [take for take in takes if not take.layout.depth]
    outs = [empty_values(take.layout, take.cuts[-1]) for take in fixed]
    if fixed:
        sources = [addresses(chunk.values for chunk in take.chunks) for take in fixed]
        widths = np.array([take.layout.item_bytes for take in fixed])
        _gather_fixed(addresses(outs), np.stack(sources), picks, widths)
    filled = iter(outs)
    return [
        _gather_lists(take, picks) if take.layout.depth else _gathered(next(filled), take.cuts)
        for take in takes
    ]


def stack(columns: Sequence[Array], cuts: list[int]) -> Gathered:
    rows, dtype = len(columns[0]), columns[0].dtype
    out = empty_values(Layout(dtype, 0, (len(columns),)), rows)
    if dtype.itemsize in WIDTHS:
        _weave(addresses([out]), addresses(columns)[None], out.size, dtype.itemsize)
    else:
        np.stack(columns, axis=1, out=out)
    return _gathered(out, cuts)


def _gather_fixed(outs: Integers, chunks: Integers, picks: Picks, widths: Integers) -> None:
    for width in set(widths.tolist()):
        own = outs[widths == width], chunks[widths == width]
        if picks.runs and (width in WIDTHS or not picks.runs.weft.rows):
            _copy_runs(*own, picks.runs, width)
        elif width in WIDTHS and picks.repacking:
            _shuffle(*own, picks.repacking, width)
        else:
            copying.gather_fixed(*own, picks.addresses, width)


def _copy_runs(outs: Integers, chunks: Integers, runs: Runs, width: int) -> None:
    if len(runs.plain):
        copying.copy_runs(outs, chunks, runs.plain, width)
    chunk, row = np.divmod(runs.woven, 1 << ROW_BITS)
    _weave(outs + runs.weft.into * width, chunks[:, chunk] + width * row, runs.weft.rows, width)


def _shuffle(outs: Integers, chunks: Integers, repacking: Repacking, width: int) -> None:
    """Lanes that are to be woven wait as *strands*, in scratch that the next columns reuse."""
    spans, lanes, slots, into, weft, longest = repacking
    abreast, count = min(2, WORD_BYTES // width), int(weft.lanes.sum())
    # An odd number of lines apart, or they would all compete for one place in the cache.
    pitch = (-(-weft.rows // max(1, count)) * width // copying.LINE + 1 | 1) * copying.LINE
    packed, scratch = (
        empty(longest * WORD_BYTES, np.uint8),
        empty(abreast * count * pitch, np.uint8),
    )
    strands = scratch.ctypes.data + pitch * np.arange(abreast * count).reshape(abreast, count)
    targets = np.add.outer(outs, into * width)
    targets[:, weft.lanes] = strands[np.arange(len(outs)) % abreast]
    woven = outs + weft.into * width, strands, weft.rows, narrow_columns.new_tile(count, width)
    narrow_columns.shuffle_lanes(
        targets, chunks, spans, lanes, slots, packed.ctypes.data, woven, WIDTHS[width]
    )


def _weave(outs: Integers, strands: Integers, items: int, width: int) -> None:
    if items:
        tile = narrow_columns.new_tile(strands.shape[1], width)
        narrow_columns.weave(outs, np.ascontiguousarray(strands), items, tile, WIDTHS[width])


def _gather_lists(take: Take, picks: Picks) -> Gathered:
    offsets = [addresses(level) for level in zip(*(c.offsets for c in take.chunks), strict=True)]
    if take.fit.lengths_only:
        return _count(take, offsets[0], picks)
    sources = addresses(chunk.values for chunk in take.chunks)
    if take.fit.padding is not None:
        return _pad(take, offsets[0], sources, picks.addresses)
    repacking = picks.repacking if take.layout.depth == 1 else None
    shuffled = repacking and _by_extents(take, offsets[0], sources, repacking)
    return shuffled or _by_level(take, offsets, sources, picks)


def _count(take: Take, offsets: Integers, picks: Picks) -> Gathered:
    lengths = empty(take.cuts[-1])
    if picks.runs and not picks.runs.weft.rows:
        lists.count_runs(lengths, offsets, picks.runs.plain, take.fit.limit)
    else:
        lists.count_items(lengths, offsets, picks.addresses, take.fit.limit)
    return _gathered(lengths, take.cuts)


def _pad(take: Take, offsets: Integers, sources: Integers, picks: Integers) -> Gathered:
    fit, padded, width = take.fit, take.fit.result(take.layout), take.layout.item_bytes
    firsts, own = _measure(offsets, picks, np.array([0, len(picks)]), fit)
    out = empty_values(padded, len(picks))
    blank = np.full(padded.item_shape, fit.padding).reshape(-1).view(np.uint8)
    lists.pad_lists(out.ctypes.data, sources, firsts, own, width, blank, fit.pad_left)
    return _gathered(out, take.cuts)


def _by_extents(
    take: Take, offsets: Integers, sources: Integers, repacking: Repacking
) -> Gathered | None:
    spans, fit, width, rows = repacking.spans, take.fit, take.layout.item_bytes, take.cuts[-1]
    edges = running_total(spans[:, 1])
    stored, picked = empty(edges[-1]), empty(rows + lists.LOOKAHEAD)
    if not extents.write_extents(stored, offsets, sources, spans, width, fit.limit, fit.keep_last):
        return None
    in_one = repacking._replace(spans=np.column_stack([edges[:-1], spans[:, 1]]))
    _shuffle(addresses([picked]), addresses([stored])[None], in_one, picked.itemsize)
    del stored
    values = empty_values(take.layout, extents.count_items(picked[:rows]))
    own_cuts = offset_cuts(take.cuts)
    own, out = empty(own_cuts[-1]), values.reshape(-1).view(np.uint8)
    extents.copy_extents(out, own, np.array(take.cuts), picked, width)
    cuts = running_total(own[np.array(own_cuts[1:]) - 1]).tolist()
    return _gathered(values, cuts, (own, own_cuts))


def _by_level(take: Take, offsets: list[Integers], sources: Integers, picks: Picks) -> Gathered:
    levels, items, rows = [], np.array(take.cuts), picks.addresses
    for level, stored in enumerate(offsets):
        cuts, own_cuts = items, offset_cuts(items.tolist())
        firsts, own = _measure(stored, rows, cuts, WHOLE if level else take.fit)
        levels.append((own, own_cuts))
        items = running_total(own[np.array(own_cuts[1:]) - 1])
        if level + 1 < len(offsets):
            rows = empty(items[-1])
            lists.expand_lists(rows, firsts, own, cuts)
    values, width = empty_values(take.layout, items[-1]), take.layout.item_bytes
    if picks.runs and not picks.runs.weft.rows and take.fit == WHOLE and len(offsets) == 1:
        # The items of a run of rows are a run too.
        starts = np.sort(picks.runs.plain[:, 2])
        batch = cuts.searchsorted(starts, side="right") - 1
        into = items[batch] + own[starts + batch]
        runs = np.column_stack([firsts[starts], np.diff(into, append=items[-1]), into])
        copying.copy_runs(addresses([values]), sources[None], runs, width)
    else:
        lists.copy_lists(values.reshape(-1).view(np.uint8), sources, firsts, own, cuts, width)
    return _gathered(values, items.tolist(), *levels)


def _measure(
    offsets: Integers, picks: Integers, cuts: Integers, fit: Fit
) -> tuple[Integers, Integers]:
    firsts, own = empty(len(picks)), empty(len(picks) + len(cuts) - 1)
    lists.measure_lists(firsts, own, cuts, offsets, picks, fit.limit, fit.keep_last)
    return firsts, own


def _gathered(values: Array, cuts: list[int], *levels: tuple[Integers, list[int]]) -> Gathered:
    first, *rest = (Batched(torch.from_numpy(a), a, own) for a, own in [(values, cuts), *levels])
    return Gathered(first, rest)
