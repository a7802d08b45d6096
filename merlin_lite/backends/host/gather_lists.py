"""Choosing the kernels that gather a column of lists, and giving them memory."""

import numpy as np

from merlin_lite.backends.host import copying, lists, short_lists
from merlin_lite.backends.host.memory import addresses, empty, empty_values, gathered
from merlin_lite.backends.host.picks import Picks, Repacking
from merlin_lite.backends.host.short_lists import BLOCK, LENGTH_BYTES, SLACK
from merlin_lite.backends.layout import WHOLE, Fit, Gathered, Take, offset_cuts
from merlin_lite.plan.spans import Integers, running_total

# Mean bytes of a list. Tiny ones nearly all fit a block, and only short ones are copied twice.
_TINY, _SHORT = BLOCK // 2 + 1, 40
# Strands count items in 32 bits.
_MOST_STRAND_BYTES = 1 << 31


def gather_lists(take: Take, picks: Picks) -> Gathered:
    offsets = [addresses(level) for level in zip(*(c.offsets for c in take.chunks), strict=True)]
    if take.fit.lengths_only:
        return _count(take, offsets[0], picks)
    sources = addresses(chunk.values for chunk in take.chunks)
    if take.fit.padding is not None:
        return _pad(take, offsets[0], sources, picks.addresses)
    repacking = picks.repacking if take.layout.depth == 1 and take.fit == WHOLE else None
    shuffled = repacking and _by_strands(take, offsets[0], sources, repacking)
    return shuffled or _by_level(take, offsets, sources, picks)


def _count(take: Take, offsets: Integers, picks: Picks) -> Gathered:
    lengths = empty(take.cuts[-1])
    if picks.runs and not picks.runs.weft.rows:
        lists.count_runs(lengths, offsets, picks.runs.plain, take.fit.limit)
    else:
        lists.count_items(lengths, offsets, picks.addresses, take.fit.limit)
    return gathered(lengths, take.cuts)


def _pad(take: Take, offsets: Integers, sources: Integers, picks: Integers) -> Gathered:
    fit, padded, width = take.fit, take.fit.result(take.layout), take.layout.item_bytes
    firsts, own = _measure(offsets, picks, np.array([0, len(picks)]), fit)
    out = empty_values(padded, len(picks))
    blank = np.full(padded.item_shape, fit.padding).reshape(-1).view(np.uint8)
    lists.pad_lists(out.ctypes.data, sources, firsts, own, width, blank, fit.pad_left)
    return gathered(out, take.cuts)


def _by_strands(
    take: Take, offsets: Integers, sources: Integers, repacking: Repacking
) -> Gathered | None:
    """None unless the lists are short, and there is room to copy them twice."""
    spans, lanes, slots, _, _, longest, room = repacking
    width, headers = take.layout.item_bytes, len(slots) * LENGTH_BYTES
    short_lists.count_items(items := np.empty(len(spans), np.int64), offsets, spans)
    before = running_total(items) * width
    size, largest = int(before[-1]), int(np.diff(before[lanes[:, :2]]).max())
    mean, needed = size / spans[:, 1].sum(), size + headers + largest + longest * LENGTH_BYTES
    if not 0 < mean <= _SHORT or needed > min(room, _MOST_STRAND_BYTES):
        return None

    packed, scratch = empty(largest + SLACK, np.uint8), empty(size + headers + SLACK, np.uint8)
    strands, edges = np.full(len(lanes) + 1, scratch.ctypes.data), empty(longest + 1, np.uint32)
    shape = width, bool(mean <= _TINY)
    short_lists.write_strands(
        strands, offsets, sources, spans, lanes, slots, packed.ctypes.data, edges, *shape
    )
    total = (strands[-1] - strands[0] - headers) // width
    values = empty_values(take.layout, total + SLACK // width + 1)[:total]
    cuts, own_cuts = np.array(take.cuts), offset_cuts(take.cuts)
    own, turns = empty(own_cuts[-1]), _turns(repacking)
    short_lists.weave_strands(values.ctypes.data, own, cuts, strands, turns, *shape)
    return gathered(values, _item_cuts(own, own_cuts).tolist(), (own, own_cuts))


def _turns(repacking: Repacking) -> Integers:
    """For `weave_strands`: the weft, whose lanes come first, and each other lane alone."""
    weft, alone = repacking.weft, np.flatnonzero(~repacking.weft.lanes)
    others = np.column_stack([alone, alone + 1, repacking.lanes[alone, 3]])
    turns = np.vstack([[0, weft.lanes.sum(), weft.rows], others])
    return turns[np.append(weft.into, repacking.into[alone]).argsort()]


def _by_level(take: Take, offsets: list[Integers], sources: Integers, picks: Picks) -> Gathered:
    levels, items, rows = [], np.array(take.cuts), picks.addresses
    for level, stored in enumerate(offsets):
        cuts, own_cuts = items, offset_cuts(items.tolist())
        firsts, own = _measure(stored, rows, cuts, WHOLE if level else take.fit)
        levels.append((own, own_cuts))
        items = _item_cuts(own, own_cuts)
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
    return gathered(values, items.tolist(), *levels)


def _measure(
    offsets: Integers, picks: Integers, cuts: Integers, fit: Fit
) -> tuple[Integers, Integers]:
    firsts, own = empty(len(picks)), empty(len(picks) + len(cuts) - 1)
    lists.measure_lists(firsts, own, cuts, offsets, picks, fit.limit, fit.keep_last)
    return firsts, own


def _item_cuts(offsets: Integers, cuts: list[int]) -> Integers:
    """Where each batch's items start, given where its offsets do."""
    return running_total(offsets[np.array(cuts[1:]) - 1])
