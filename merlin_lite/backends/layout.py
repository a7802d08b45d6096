"""The one layout that all data takes: flat values, and offsets for each ragged level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

# A NumPy array on the host, a CuPy array on a GPU. Always contiguous.
Array: TypeAlias = Any
# The address of each row to gather, in a form that only its back end knows.
Picks: TypeAlias = Any


@dataclass(frozen=True)
class Layout:
    """The type of a column."""

    dtype: np.dtype[Any]
    depth: int = 0  # ragged levels
    item_shape: tuple[int, ...] = ()  # fixed axes inside the last of them

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.item_shape)


class Column(NamedTuple):
    """Some rows of a column. Those of a plain list column are

        [values[a:b] for a, b in pairwise(offsets[0])]

    Offsets are int64, outermost level first, and need not start at 0.
    """

    values: Array
    offsets: tuple[Array, ...] = ()

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes + sum(level.nbytes for level in self.offsets))


class TightColumn(Column):
    """One whose buffers have little slack, so that a copy would save nothing."""

    __slots__ = ()


class Batched(NamedTuple):
    """The tensors of consecutive batches, end to end: batch `i` has `cuts[i]:cuts[i + 1]`."""

    tensor: torch.Tensor
    array: Array  # the same memory
    cuts: list[int]

    def reshaped(self, shape: tuple[int, ...], cuts: list[int]) -> "Batched":
        return Batched(self.tensor.view(shape), self.array.reshape(shape), cuts)


class Gathered(NamedTuple):
    """A column cut into batches. Every batch has offsets of its own, which start at 0."""

    values: Batched
    offsets: Sequence[Batched] = ()

    @property
    def outputs(self) -> list[Batched]:
        return [self.values, *self.offsets]

    @property
    def column(self) -> Column:
        """The same memory, which reads as a column if there is one batch."""
        return Column(self.values.array, tuple(level.array for level in self.offsets))


@dataclass(frozen=True)
class Fit:
    """The slice of each row of a list column to gather, and what to make of it."""

    limit: int = 2**62  # the most items kept
    keep_last: bool = False
    padding: np.generic | None = None  # fills every row up to `limit` items
    pad_left: bool = False
    lengths_only: bool = False  # count the items kept, and copy none

    def result(self, layout: Layout) -> Layout:
        if self.lengths_only:
            return Layout(np.dtype(np.int64))
        if self.padding is None:
            return layout
        return Layout(layout.dtype, 0, (self.limit, *layout.item_shape))


WHOLE = Fit()


class Crop(NamedTuple):
    """A stretch of at most `limit` items of a list, less so many at either end."""

    limit: int
    drop_first: int = 0
    drop_last: int = 0


class Take(NamedTuple):
    """One column to gather."""

    chunks: Sequence[Column]
    layout: Layout
    picks: Picks
    cuts: list[int]  # of the picked rows into batches
    fit: Fit = WHOLE


def offset_cuts(cuts: list[int]) -> list[int]:
    """Where each batch's offsets lie, given where its rows do: it has one offset more."""
    return [cut + batch for batch, cut in enumerate(cuts)]
