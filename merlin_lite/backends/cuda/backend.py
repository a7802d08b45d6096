"""Gathers rows on one GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy.typing as npt
import torch

from merlin_lite._errors import DeviceError
from merlin_lite.backends.cuda import sampling
from merlin_lite.backends.cuda.gather import gather
from merlin_lite.backends.cuda.gpu import Gpu, working_on
from merlin_lite.backends.cuda.handover import Pace, StreamHandover
from merlin_lite.backends.cuda.launch import Launch
from merlin_lite.backends.cuda.pinned import upload_buffer
from merlin_lite.backends.layout import Array, Batched, Column, Crop, Gathered, Take
from merlin_lite.backends.sampling import IdWeights
from merlin_lite.plan.gather import WANTED, GatherPlan
from merlin_lite.plan.spans import Spans, running_total


class CudaBackend:
    gathers_together = True
    gpu: Gpu  # set by `working`, so that only the loader's threads ever call CUDA

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._pace = Pace()

    @contextmanager
    def working(self, stage: str) -> Iterator[None]:
        with working_on(self._ordinal) as self.gpu:
            torch.cuda.nvtx.range_push(f"merlin_lite {stage}")
            try:
                yield
            except torch.cuda.OutOfMemoryError as error:
                raise out_of_memory(self._ordinal, stage) from error
            finally:
                torch.cuda.nvtx.range_pop()

    def allocate(self, count: int, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        return upload_buffer(count, dtype)

    def adopt(self, columns: Sequence[Column]) -> list[Column]:
        arrays = [array for column in columns for array in (column.values, *column.offsets)]
        uploaded = iter(self.gpu.upload(arrays))
        return [
            Column(next(uploaded), tuple(next(uploaded) for _ in column.offsets))
            for column in columns
        ]

    def keep(self, arrays: Sequence[npt.NDArray[Any]]) -> list[Array]:
        return self.gpu.upload(arrays)

    def fetch(self, gathered: Gathered) -> npt.NDArray[Any]:
        return self.gpu.download(gathered.values)

    def hand_over(self, columns: Sequence[Gathered]) -> StreamHandover:
        return StreamHandover(self.gpu, columns, self._pace)

    def pick(self, addresses: Spans, *plans: GatherPlan) -> list[Array]:
        self._pace.wait()
        starts, edges = addresses.starts.tolist(), addresses.edges.tolist()
        picks = [self.gpu.empty(plan.rows).array for plan in plans]
        launch = Launch(self.gpu, "pick_rows")
        for out, plan in zip(picks, plans, strict=True):
            lanes, lane_edges = plan.lanes, running_total(plan.lanes[:, WANTED]).tolist()
            launch.add(
                plan.rows,
                *(out, starts, edges, len(starts)),
                *(lanes.ravel().tolist(), lane_edges, len(lanes), plan.key),
            )
        launch.run()
        return picks

    def look_up(self, ids: Array, rows: int, index: tuple[Array, Array] | None) -> Array:
        picks = self.gpu.empty(ids.size).array
        launch = Launch(self.gpu, "look_up")
        launch.add(
            ids.size,
            *(picks, ids, ids.size, ids.dtype.itemsize, ids.dtype.kind == "i"),
            *(rows, *(index or (0, 0))),
        )
        launch.run()
        return picks

    def take(self, takes: Sequence[Take]) -> list[Gathered]:
        return gather(self.gpu, takes)

    def stack(self, columns: Sequence[Array], cuts: list[int]) -> Gathered:
        rows, dtype = len(columns[0]), columns[0].dtype
        out = self.gpu.empty((rows, len(columns)), dtype)
        launch = Launch(self.gpu, "stack_columns")
        launch.add(out.array.size, out.array, list(columns), len(columns), rows, dtype.itemsize)
        launch.run()
        return Gathered(Batched(*out, cuts))

    def crop(self, offsets: Array, part: Crop, numbers: Array | None, key: int) -> Batched:
        return sampling.crop(self.gpu, offsets, part, numbers, key)

    def draw(
        self, weights: IdWeights, count: int, avoid: Sequence[Column], numbers: Array, key: int
    ) -> tuple[Batched, int | None]:
        return sampling.draw(self.gpu, weights, count, avoid, numbers, key)

    def contains(self, lists: Sequence[Column], ids: Array, cuts: list[int]) -> Batched:
        return sampling.contains(self.gpu, lists, ids, cuts)


def out_of_memory(ordinal: int, stage: str) -> DeviceError:
    return DeviceError(
        f"GPU {ordinal} ran out of memory in the loader's {stage} stage. Lower memory_limit "
        "(and shuffle_window, if it no longer fits), or turn cache off."
    )
