"""Columns that have an entry of a table for each id in another."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite._columns.encoders import Vocabulary
from merlin_lite._sources.source import Source
from merlin_lite._transforms.nodes import Node, SlabContext
from merlin_lite.backends.layout import Array, Batched, Column, Gathered, Layout, Take, offset_cuts
from merlin_lite.plan.spans import Integers


@dataclass(frozen=True, eq=False)
class Table:
    """Host arrays, which go to a device once. An id is its own row, unless there is an `index`."""

    entries: Column
    other: Column  # one entry, for the ids that have none
    index: tuple[Integers, Integers] | tuple[()] = ()  # sorted ids, and their rows

    @classmethod
    def flat(cls, entries: npt.NDArray[Any], other: float) -> "Table":
        return cls(Column(entries), Column(np.array([other], entries.dtype)))

    @property
    def layout(self) -> Layout:
        values, offsets = self.entries
        return Layout(values.dtype, len(offsets), values.shape[1:])

    @cached_property
    def largest_entry(self) -> int:
        """In bytes."""
        offsets, sizes = self.entries.offsets, np.zeros(1, np.int64)
        edges = np.arange(len(offsets[0]) if offsets else 2)
        for level in offsets:
            sizes, edges = sizes + 8 * np.diff(edges), level[edges]
        return int((sizes + self.layout.item_bytes * np.diff(edges)).max())

    def look_up(self, context: SlabContext, ids: Array, cuts: list[int]) -> Gathered:
        backend, (entries, other) = context.backend, (self.entries, self.other)
        arrays = [entries.values, *entries.offsets, other.values, *other.offsets, *self.index]
        kept = iter(context.tables.get(self, lambda: backend.keep(arrays)))
        chunks = [Column(next(kept), tuple(next(kept) for _ in other.offsets)) for _ in range(2)]
        rows = len(entries.offsets[0]) - 1 if entries.offsets else len(entries.values)
        picks = backend.look_up(ids, rows, (next(kept), next(kept)) if self.index else None)
        return backend.take([Take(chunks, self.layout, picks, cuts)])[0]


@dataclass(frozen=True, eq=False)
class LookedUp(Node):
    """Shaped like its input, with an entry of the table in place of each id."""

    table: Table

    def piece_bytes(self, source: Source) -> Integers:
        (key,) = self.inputs
        return key.piece_bytes(source) // key.layout.dtype.itemsize * self.table.largest_entry

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        (key,) = inputs
        axes = self.inputs[0].layout.item_shape
        cuts = key.values.cuts if key.offsets else context.cuts
        width = math.prod(axes)
        found = self.table.look_up(context, key.values.array, [cut * width for cut in cuts])
        # The key's offsets are copied, because users may write into either.
        levels = [copied(context, level.array, level.cuts) for level in key.offsets]
        if not found.offsets:
            shape = (cuts[-1], *self.layout.item_shape)
            return Gathered(found.values.reshaped(shape, cuts), levels)
        for axis in axes:
            lists = np.concatenate([np.arange(rows + 1) for rows in np.diff(cuts)]) * axis
            (level,) = context.backend.adopt([Column(lists)])
            levels.append(copied(context, level.values, offset_cuts(cuts)))
            cuts = [cut * axis for cut in cuts]
        return Gathered(found.values, [*levels, *found.offsets])


def known_ids(encoder: Any) -> range:
    """Those after the ids for padding, null and unknown values."""
    return range(
        encoder._first_id if isinstance(encoder, Vocabulary) else 1, encoder.num_embeddings
    )


def looked_up_layout(key: Layout, entry: Layout) -> Layout:
    if entry.depth:
        # A fixed list around a ragged one is delivered as ragged too.
        return Layout(entry.dtype, key.depth + len(key.item_shape) + entry.depth, entry.item_shape)
    return Layout(entry.dtype, key.depth, (*key.item_shape, *entry.item_shape))


def copied(context: SlabContext, array: Array, cuts: list[int]) -> Batched:
    """A flat array, as a stack of one."""
    return context.backend.stack([array], cuts).values.reshaped(array.shape, cuts)
