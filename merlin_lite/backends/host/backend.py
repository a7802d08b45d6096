"""Gathers rows in host memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite.backends.host import sampling
from merlin_lite.backends.host.blocks import Blocks, recycling
from merlin_lite.backends.host.gather import gather, stack
from merlin_lite.backends.host.look_up import addresses_of
from merlin_lite.backends.host.memory import copied, empty
from merlin_lite.backends.host.picks import Picks, pick
from merlin_lite.backends.layout import Array, Batched, Column, Crop, Gathered, Take, TightColumn
from merlin_lite.backends.sampling import IdWeights
from merlin_lite.plan.gather import GatherPlan
from merlin_lite.plan.spans import Spans


class HostBackend:
    gathers_together = False

    def __init__(
        self, *, trim: bool = False, release: bool = False, room: int = 0, reused: int = 0
    ) -> None:
        self._trim, self._release, self._room = trim, release, room
        self._blocks = Blocks(reused) if reused else None

    @contextmanager
    def working(self, stage: str) -> Iterator[None]:
        before = recycling.set(self._blocks)
        try:
            yield
        finally:
            recycling.reset(before)

    def allocate(self, count: int, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        return empty(count, dtype)

    def adopt(self, columns: Sequence[Column]) -> list[Column]:
        if self._release:
            # The pool would keep what decoders and slabs have freed, which can be as much again.
            pa.default_memory_pool().release_unused()
        if not self._trim:
            return list(columns)
        # Arrow rounds its buffers up to a power of two.
        return [
            own if isinstance(own, TightColumn) else own._replace(values=copied(own.values))
            for own in columns
        ]

    def keep(self, arrays: Sequence[npt.NDArray[Any]]) -> list[Array]:
        return list(arrays)

    def fetch(self, gathered: Gathered) -> npt.NDArray[Any]:
        return np.asarray(gathered.values.array)

    def hand_over(self, columns: Sequence[Gathered]) -> None:
        return None

    def pick(self, addresses: Spans, *plans: GatherPlan) -> list[Picks]:
        return [pick(addresses, plan, self._room) for plan in plans]

    def look_up(self, ids: Array, rows: int, index: tuple[Array, Array] | None) -> Picks:
        return Picks(addresses_of(ids, rows, index))

    def take(self, takes: Sequence[Take]) -> list[Gathered]:
        runs = groupby(takes, lambda take: take.picks)
        return [column for picks, alike in runs for column in gather(list(alike), picks)]

    def stack(self, columns: Sequence[Array], cuts: list[int]) -> Gathered:
        return stack(columns, cuts)

    def crop(self, offsets: Array, part: Crop, numbers: Array | None, key: int) -> Batched:
        return sampling.crop(offsets, part, numbers, key)

    def draw(
        self, weights: IdWeights, count: int, avoid: Sequence[Column], numbers: Array, key: int
    ) -> tuple[Batched, int | None]:
        return sampling.draw(weights, count, avoid, numbers, key)

    def contains(self, lists: Sequence[Column], ids: Array, cuts: list[int]) -> Batched:
        return sampling.contains(lists, ids, cuts)
