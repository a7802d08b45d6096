"""Choosing the kernels that make a slab's columns, and giving them memory."""

from collections.abc import Sequence

import numpy as np
import torch

from merlin_lite.backends.host import copying, narrow_columns, plain_lists
from merlin_lite.backends.host.memory import addresses, empty, empty_values
from merlin_lite.backends.host.picks import Picks, Repacking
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
    if len(columns) >= narrow_columns.ABREAST and dtype.itemsize in narrow_columns.WIDTHS:
        item = narrow_columns.WIDTHS[dtype.itemsize]
        narrow_columns.weave(addresses([out]), addresses(columns)[None], rows, item)
    else:
        np.stack(columns, axis=1, out=out)
    return _gathered(out, cuts)


def _gather_fixed(outs: Integers, chunks: Integers, picks: Picks, widths: Integers) -> None:
    runs, left = picks.runs, np.ones(len(outs), bool)
    if runs and not runs.turns:
        copying.copy_runs(outs, chunks, runs.plain, widths)
        return
    for width, item in narrow_columns.WIDTHS.items():
        same = np.flatnonzero(widths == width)
        if runs and len(same):
            copying.copy_runs(outs[same], chunks[same], runs.plain, widths[same])
            chunk, row = np.divmod(runs.woven, 1 << ROW_BITS)
            lanes = np.ascontiguousarray(chunks[same][:, chunk] + width * row)
            narrow_columns.weave(outs[same] + runs.into * width, lanes, runs.turns, item)
            left[same] = False
        elif picks.repacking:
            spans, rows, slots, most_bytes = picks.repacking
            # A column alone gains nothing from repacking.
            same = same[: len(same) - (len(same) % narrow_columns.ABREAST == 1)]
            if len(same) and (size := rows * narrow_columns.ABREAST * width) <= most_bytes:
                scratch = empty(size, np.uint8)
                narrow_columns.gather_columns(
                    outs[same], chunks[same], spans, slots, scratch.ctypes.data, item
                )
                left[same] = False
    if left.any():
        copying.gather_fixed(outs[left], chunks[left], picks.addresses, widths[left])


def _gather_lists(take: Take, picks: Picks) -> Gathered:
    offsets = [addresses(level) for level in zip(*(c.offsets for c in take.chunks), strict=True)]
    if take.fit.lengths_only:
        return _count(take, offsets[0], picks)
    sources = addresses(chunk.values for chunk in take.chunks)
    repacking = picks.repacking if take.fit.result(take.layout).depth == 1 else None
    lists = repacking and _repacked(take, offsets[0], sources, repacking)
    return lists or _by_level(take, offsets, sources, picks.addresses)


def _count(take: Take, offsets: Integers, picks: Picks) -> Gathered:
    lengths = empty(take.cuts[-1])
    if picks.runs and not picks.runs.turns:
        copying.count_runs(lengths, offsets, picks.runs.plain, take.fit.limit)
    else:
        copying.count_items(lengths, offsets, picks.addresses, take.fit.limit)
    return _gathered(lengths, take.cuts)


def _repacked(
    take: Take, offsets: Integers, sources: Integers, repacking: Repacking
) -> Gathered | None:
    spans, rows, slots, _ = repacking
    width, limit, keep_last = take.layout.item_bytes, take.fit.limit, take.fit.keep_last
    extents, picked = empty(rows), empty(len(slots))
    if not plain_lists.write_extents(extents, offsets, sources, spans, width, limit, keep_last):
        return None
    items = plain_lists.pick_extents(picked, extents, slots)
    del extents
    values, own_cuts = empty_values(take.layout, items), offset_cuts(take.cuts)
    own, out = empty(own_cuts[-1]), values.reshape(-1).view(np.uint8)
    plain_lists.copy_lists(out, own, np.array(take.cuts), picked, width)
    cuts = running_total(own[np.array(own_cuts[1:]) - 1]).tolist()
    return _gathered(values, cuts, (own, own_cuts))


def _by_level(take: Take, offsets: list[Integers], sources: Integers, picks: Integers) -> Gathered:
    layout, cuts, fit = take.layout, take.cuts, take.fit
    firsts, running = _measure(offsets[0], picks, fit)
    if fit.padding is not None:
        padded = fit.result(layout)
        out = empty_values(padded, len(picks))
        blank = np.full(padded.item_shape, fit.padding).reshape(-1).view(np.uint8)
        width = layout.item_bytes
        copying.pad_lists(out.ctypes.data, sources, firsts, running, width, blank, fit.pad_left)
        return _gathered(out, cuts)

    levels = []
    for level in range(layout.depth):
        if level:
            picks = empty(cuts[-1])
            copying.expand_lists(picks, firsts, running)
            firsts, running = _measure(offsets[level], picks, WHOLE)
        own_cuts = offset_cuts(cuts)
        own = empty(own_cuts[-1])
        copying.batch_offsets(own, running, np.array(cuts))
        levels.append((own, own_cuts))
        cuts = running[cuts].tolist()
    values = empty_values(layout, cuts[-1])
    copying.copy_lists(values.ctypes.data, sources, firsts, running, layout.item_bytes)
    return _gathered(values, cuts, *levels)


def _measure(offsets: Integers, picks: Integers, fit: Fit) -> tuple[Integers, Integers]:
    firsts, running = empty(len(picks)), empty(len(picks) + 1)
    copying.measure_lists(firsts, running, offsets, picks, fit.limit, fit.keep_last)
    return firsts, running


def _gathered(values: Array, cuts: list[int], *levels: tuple[Integers, list[int]]) -> Gathered:
    first, *rest = (Batched(torch.from_numpy(a), a, own) for a, own in [(values, cuts), *levels])
    return Gathered(first, rest)
