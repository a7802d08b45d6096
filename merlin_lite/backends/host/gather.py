"""Choosing the kernels that make a slab's columns, and giving them memory."""

from collections.abc import Sequence

import numpy as np

from merlin_lite.backends.host import copying, narrow_columns
from merlin_lite.backends.host.gather_lists import gather_lists
from merlin_lite.backends.host.memory import addresses, empty, empty_values, gathered
from merlin_lite.backends.host.narrow_columns import WIDTHS, WORD_BYTES
from merlin_lite.backends.host.picks import Picks, Repacking, Runs
from merlin_lite.backends.layout import Array, Gathered, Layout, Take
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers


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
        gather_lists(take, picks) if take.layout.depth else gathered(next(filled), take.cuts)
        for take in takes
    ]


def stack(columns: Sequence[Array], cuts: list[int]) -> Gathered:
    rows, dtype = len(columns[0]), columns[0].dtype
    out = empty_values(Layout(dtype, 0, (len(columns),)), rows)
    if dtype.itemsize in WIDTHS:
        _weave(addresses([out]), addresses(columns)[None], out.size, dtype.itemsize)
    else:
        np.stack(columns, axis=1, out=out)
    return gathered(out, cuts)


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
    spans, lanes, slots, into, weft, longest, _ = repacking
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
