"""Fitting a pass into `memory_limit`. Only the default windows have a say in the order."""

import copy
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from merlin_lite.plan.spans import Integers, Spans, running_total

MIB = 1 << 20
# The usual unit of work, and the least default window.
USUAL_ROWS = 524_288
USUAL_BYTES = 256 * MIB
# One being delivered, one being decoded, and as much again for cursors, decoders and slabs.
WINDOWS_PER_LIMIT = 4
# Where a row of a window goes.
SLOT_BYTES = 8

# Up to so many columns, what each takes beside its values hardly counts.
MANY_COLUMNS = 1024
# Its descriptions, and the objects that stand for it in chunks, slabs and batches.
_COLUMN_BYTES = 12_000

# The one that the loop needs, and the next. A further load is decoded meanwhile.
SLABS_QUEUED = 2
# Those, and the one that the loop's last batch keeps alive.
SLABS_ALIVE = SLABS_QUEUED + 1
# A decoder needs the stored bytes, its levels and its growing buffers beside its result.
_DECODER_OVERHEAD = 3
# Addresses and list bookkeeping, per row being gathered.
_SCRATCH_PER_ROW = 24
# The same per ragged level, where all columns are gathered at once.
_SCRATCH_PER_LIST = 16
# A GPU gathers a window faster than Python can ask for it, and so takes several at a time.
MOST_GPU_SLAB_ROWS = 4 * USUAL_ROWS
# Less work than this at a time is mostly overhead.
_LEAST_LOAD_ROWS = 65_536
_LEAST_PART_BYTES = 4096
# Each batch's bounds are Python integers.
_MOST_BATCHES_PER_SLAB = 4096
# Keeps a chunk's lists under the 2^31 elements that decoders can count.
_MOST_CHUNK_BYTES = 1024 * MIB
_LEAST_LANE_CHUNK_BYTES = 32 * MIB


class Density:
    """Where bytes lie along consecutive rows, given the rows and bytes of short steps."""

    def __init__(self, rows: Integers, sizes: Integers) -> None:
        self._rows, self._bytes = running_total(rows[rows > 0]), running_total(sizes[rows > 0])
        self.bytes = int(self._bytes[-1])

    def most(self, rows: int, lanes: int = 1) -> int:
        """The bytes of so many rows, if each of `lanes` stretches gives its heaviest run."""
        run, total = -(-rows // lanes), int(self._rows[-1])
        firsts = np.arange(lanes) * total // lanes
        starts = np.unique(np.concatenate([self._rows, self._rows - run, firsts]).clip(0, total))
        sizes = self._before(starts + run) - self._before(starts)
        return int(np.maximum.reduceat(sizes, starts.searchsorted(firsts)).sum())

    def total(self, rows: Spans) -> int:
        return int((self._before(rows.stops) - self._before(rows.starts)).sum())

    def cuts(self, rows: Spans, size: int) -> Integers:
        """The positions in `rows` that cut them into runs of about `size` bytes."""
        rows, _ = rows.split(self._rows)
        total = running_total(self._before(rows.stops) - self._before(rows.starts))
        return np.interp(np.arange(size, total[-1], size), total, rows.edges).astype(np.int64)

    def _before(self, rows: Integers) -> Integers:
        return np.interp(rows, self._rows, self._bytes).astype(np.int64)


class Weights:
    """Decoded bytes by number of rows, taking the heaviest pieces' rows first."""

    def __init__(self, piece_rows: Integers, piece_bytes: Integers) -> None:
        order = np.argsort(-piece_bytes / np.maximum(piece_rows, 1), kind="stable")
        self._rows = running_total(piece_rows[order])
        self._bytes = running_total(piece_bytes[order])
        self.largest_piece = int(piece_bytes.max(initial=0))
        self._uneven: tuple[Density, int, int] | None = None

    def uneven(self, density: Density, lanes: int, window: int) -> "Weights":
        """With stretches of long rows, read in so many `lanes` and mixed in a `window`."""
        weights = copy.copy(self)
        weights._uneven = density, lanes, window
        return weights

    def on_average(self, rows: int) -> int:
        return _interpolate(rows, self._rows, self._bytes)

    def bytes_of(self, rows: int, times: int = 1) -> int:
        """What `rows` rows take, or so many `times` in succession."""
        even = times * self.on_average(rows)
        if self._uneven is None:
            return even
        density, lanes, window = self._uneven
        mixed = max(rows * times, window)
        most = min(density.most(mixed), density.most(mixed, lanes))
        return max(even, most * rows * times // mixed)

    def rows_in(self, size: int) -> int:
        return max(1, _interpolate(size, self._bytes, self._rows))

    def usual_rows(self) -> int:
        return (
            USUAL_ROWS if self.on_average(USUAL_ROWS) <= USUAL_BYTES else self.rows_in(USUAL_BYTES)
        )


def default_window(weights: Weights, share: int, room: int) -> int:
    """For a rank with so many rows, and `room` bytes to spare for a larger one than usual."""
    size = weights.on_average(share)
    fitting = weights.rows_in(max(0, room) * size // max(1, size + share * SLOT_BYTES))
    return max(weights.usual_rows(), _evened(share, fitting))


def job_window(rows: int, size: int, limit: int) -> int:
    """The default for fixed lanes. It follows from the table's totals, however that is stored."""
    fitting = limit // WINDOWS_PER_LIMIT * rows // (size + rows * SLOT_BYTES)
    # A power of two, as formats count empty lists differently.
    return _evened(rows, 1 << max(1, fitting).bit_length() - 1)


def _evened(rows: int, most: int) -> int:
    """The size of the fewest equal parts. A model should not end its epoch on a short window."""
    return -(-rows // -(-rows // most))


def _interpolate(x: int, xs: Integers, ys: Integers) -> int:
    # In Python's integers, so that no platform rounds a window differently.
    if x >= xs[-1]:
        return int(ys[-1])
    i = int(np.searchsorted(xs, x, side="right")) - 1
    (x0, x1), (y0, y1) = xs[i : i + 2].tolist(), ys[i : i + 2].tolist()
    return int(y0 + (x - x0) * (y1 - y0) // (x1 - x0))


@dataclass(frozen=True)
class Budget:
    """The sizes of a pass's units of work.

    A *chunk* is decoded in one go, a *load* is the windows that are held decoded together, and a
    *slab* is the batches gathered from a load in one go.
    """

    chunk_bytes: int
    load_rows: int
    slab_rows: int
    overlap: bool  # whether a load may be decoded while the one before is still held
    trim: bool  # whether there is no room for the slack in a decoder's buffers, up to half
    cursor_bytes: int  # what the lanes keep from one load to the next
    decoder_bytes: int
    tight: "Budget | None" = None  # for the loads that hold a stretch of long rows

    def decoders(self, task_bytes: int) -> int:
        """How many tasks of this size may decode at once."""
        return max(1, self.decoder_bytes // max(1, _DECODER_OVERHEAD * task_bytes))


def slab_bytes(gathered: Weights, rows: int, scratch: int = _SCRATCH_PER_ROW) -> int:
    """What the slabs that are alive together take."""
    return gathered.bytes_of(rows, SLABS_ALIVE) + SLABS_ALIVE * rows * scratch


def least_limit(weights: Weights, gathered: Weights, window: int, batch_size: int) -> int:
    least_part = min(weights.largest_piece, max(weights.on_average(1), _LEAST_PART_BYTES))
    held = weights.bytes_of(max(window, batch_size))
    return held + slab_bytes(gathered, batch_size) + 8 * least_part


def left_for_rows(limit: int, columns: int, needed: int) -> int:
    """Thousands of columns take much memory themselves, but rows keep what is `needed`."""
    overhead = max(0, columns - MANY_COLUMNS) * _COLUMN_BYTES
    return min(limit, max(limit - overhead, needed + limit // 8))


def fit_budget(
    weights: Weights,
    gathered: Weights,
    limit: int,
    window: int,
    batch_size: int,
    lanes: int = 1,
    threads: int = 1,
) -> Budget:
    """Split `limit` bytes. `window` is the rows that must be held decoded together.

    `weights` are of decoded rows, and `gathered` of the same once gathered and transformed.
    """
    slabs = partial(slab_bytes, gathered)
    if (needed := least_limit(weights, gathered, window, batch_size)) > limit:
        raise ValueError(too_small(limit, needed, window, batch_size))

    # Of the spare eighths, up to two go to cursors and at least three to decoders.
    held = weights.bytes_of(max(window, batch_size))
    spare = limit - held - slabs(batch_size)
    chunk_bytes = max(1, min(spare // 8, weights.largest_piece, _MOST_CHUNK_BYTES))
    if lanes > 1:
        chunk_bytes = min(chunk_bytes, max(held // lanes + held // 64, _LEAST_LANE_CHUNK_BYTES))
    cursor_bytes = min(spare // 4, 2 * lanes * weights.largest_piece)
    decoding = min(spare // 4, held, _DECODER_OVERHEAD * threads * held // lanes)
    room = limit - cursor_bytes - max(_DECODER_OVERHEAD * chunk_bytes, decoding)

    def cost(load_rows: int, slab_rows: int, overlap: bool) -> int:
        return weights.bytes_of(load_rows, 1 + overlap) + slabs(slab_rows)

    least_load = max(window, batch_size)
    load_rows = max(least_load, min(_LEAST_LOAD_ROWS, weights.usual_rows()))
    if window == 1:
        load_rows = max(load_rows, weights.usual_rows())
    while load_rows > least_load and cost(load_rows, load_rows, True) > room:
        load_rows = max(least_load, load_rows // 2)

    # One slab to a load is quickest, so it may be somewhat larger than usual.
    batches = -(-load_rows // batch_size)
    most = min(max(1, gathered.usual_rows() * 5 // 4 // batch_size), _MOST_BATCHES_PER_SLAB)
    overlap = cost(load_rows, max(1, min(batches, most) // 8) * batch_size, True) <= room
    sizes = range(batch_size, (most + 1) * batch_size, batch_size)
    fitting = bisect_right(sizes, room, key=lambda rows: cost(load_rows, rows, overlap))
    slab_rows = _evened(batches, max(1, fitting)) * batch_size

    used = cost(load_rows, slab_rows, overlap)
    # A load that makes a single slab is freed as that fills, which leaves room enough.
    trim = slab_rows < load_rows and used + weights.bytes_of(load_rows, 1 + overlap) > room
    decoder_bytes = limit - cursor_bytes - used
    return Budget(chunk_bytes, load_rows, slab_rows, overlap, trim, cursor_bytes, decoder_bytes)


def widened(
    budget: Budget, gathered: Weights, limit: int, levels: int, batch_size: int, most: int
) -> Budget:
    """For a full cache, where slabs of up to `most` rows have all of `limit`.

    `levels` counts the ragged ones that are gathered at once.
    """
    cost = partial(slab_bytes, gathered, scratch=_SCRATCH_PER_ROW + levels * _SCRATCH_PER_LIST)
    sizes = range(1, 1 + min(most, batch_size * _MOST_BATCHES_PER_SLAB))
    rows = max(budget.slab_rows, bisect_right(sizes, limit, key=cost))
    return replace(budget, load_rows=max(budget.load_rows, rows), slab_rows=rows)


def too_small(limit: int, needed: int, window: int, batch_size: int) -> str:
    work, settings = f"batches of {batch_size:,} rows", "batch_size"
    if window > batch_size:
        work, settings = f"a shuffle window of {window:,} rows and {work}", "shuffle_window"
    return (
        f"memory_limit is {limit / MIB:,.2f} MiB, which is too small for {work} of this data. "
        f'Raise memory_limit to "{-(-needed // MIB)}MiB" or more, or lower {settings}.'
    )
