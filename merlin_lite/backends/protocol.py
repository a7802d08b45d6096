"""What the loader asks of a back end: to hold memory, and a few primitives that work on it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy.typing as npt
import torch

from merlin_lite.backends.layout import Array, Batched, Column, Crop, Gathered, Picks, Take
from merlin_lite.backends.sampling import IdWeights
from merlin_lite.plan.gather import GatherPlan
from merlin_lite.plan.spans import Spans


class Handover(Protocol):
    def claim(self, as_arrays: bool) -> int:
        """Make a slab safe to read on the caller's current stream, torch's or CuPy's: this one."""

    def separate(self, views: Sequence[Array]) -> list[torch.Tensor]:
        """One batch's views of a claimed slab, as tensors whose storages hold nothing else."""


class Backend(Protocol):
    """All methods are called on the loader's own threads, inside `working`."""

    # Whether to gather all columns in one call (few launches), or each as soon as it is
    # decoded (while it is in cache).
    gathers_together: bool

    def working(self, stage: str) -> AbstractContextManager[None]:
        """The context for one stage of work, such as "decode"."""

    def allocate(self, count: int, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        """Host memory for a decoder to fill, which `adopt` then takes at the least cost."""

    def adopt(self, columns: Sequence[Column]) -> list[Column]:
        """Bring host columns to where this back end works."""

    def keep(self, arrays: Sequence[npt.NDArray[Any]]) -> list[Array]:
        """The same for tables of any size, which will be used for long."""

    def fetch(self, gathered: Gathered) -> npt.NDArray[Any]:
        """The values, on the host."""

    def hand_over(self, columns: Sequence[Gathered]) -> Handover | None:
        """Mark a slab as finished. None means that it is in host memory, ready for any user."""

    # The primitives. Two say which rows are wanted, and two copy.

    def pick(self, addresses: Spans, *plans: GatherPlan) -> list[Picks]:
        """Each plan's rows, out of those at `addresses`."""

    def look_up(self, ids: Array, rows: int, index: tuple[Array, Array] | None) -> Picks:
        """Each id's row of a table in chunk 0, or else the first row of chunk 1.

        An id is its own row, unless `index` gives sorted ids and their rows, as int64.
        """

    def take(self, takes: Sequence[Take]) -> list[Gathered]:
        """Copy picked rows into batches, slicing, padding or counting lists on the way."""

    def stack(self, columns: Sequence[Array], cuts: list[int]) -> Gathered:
        """Copy flat, gathered arrays of one dtype and length side by side: (rows, columns)."""

    # Those that choose at random do so by a `key` and each row's number, as `sampling.py` says.

    def crop(self, offsets: Array, part: Crop, numbers: Array | None, key: int) -> Batched:
        """Offsets in which list `2 * i` is that part of list `i`: its last, without `numbers`."""

    def draw(
        self, weights: IdWeights, count: int, avoid: Sequence[Column], numbers: Array, key: int
    ) -> tuple[Batched, int | None]:
        """`count` ids for each row that are in none of its lists to `avoid`, as one batch.

        If a row leaves nothing to draw, its number is given too.
        """

    def contains(self, lists: Sequence[Column], ids: Array, cuts: list[int]) -> Batched:
        """For each row, whether its lists have each of its batch's positive `ids[batch]`."""
