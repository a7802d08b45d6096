"""One contender's side of a comparison: the process that `turns.Process` starts and questions."""

import importlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

import pyarrow as pa
import torch

from benchmarks.contenders import Batch, Contender, Epochs
from benchmarks.digest import Digest, digest, hashed_in
from benchmarks.gil import gil_share
from benchmarks.isolation import ResidentMemory
from benchmarks.job import Job


class Entrant:
    def __init__(self, contender: Contender, job: Job, rows: int, stack: ExitStack) -> None:
        self._job, self._rows, self._epoch = job, rows, 0
        if not job.compiled:
            os.environ["NUMBA_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        if job.simulated:
            stack.enter_context(importlib.import_module("tests.simulator").simulate(gpus=1))
        self._module = importlib.import_module(f"benchmarks.contenders.{contender.module}")
        if hasattr(self._module, "serving"):
            stack.enter_context(self._module.serving())
        pa.array([0])  # Arrow imports pandas on first use, and imports count against no one
        if job.device != "cpu":
            torch.cuda.set_device(job.device)
        self._settle()  # makes the context before any clock starts
        self._memory = ResidentMemory()

    def first_batch(self) -> float:
        """Seconds from opening the files to the first batch. Nothing else may come before."""
        started = time.perf_counter()
        self._batches_of: Epochs = self._module.prepare(self._job)
        self._opened = self._next_epoch()
        next(self._opened)
        self._settle()
        return time.perf_counter() - started

    def finish_first_epoch(self) -> None:
        for _ in self._opened:
            pass
        self._settle()

    def epochs(self, least_seconds: float) -> list[float]:
        """The seconds that each takes of one epoch or more."""
        seconds: list[float] = []
        while not seconds or sum(seconds) < least_seconds:
            started = time.perf_counter()
            for _ in self._next_epoch():
                pass
            self._settle()
            seconds.append(time.perf_counter() - started)
        return seconds

    def train(self, step_seconds: float) -> tuple[float, float]:
        """The part of an epoch spent outside its steps, and the seconds before the first.

        A step sleeps, as the host does while a GPU trains.
        """
        stepping, boundary, started = 0.0, None, time.perf_counter()
        for _ in self._next_epoch():
            arrived = time.perf_counter()
            boundary = boundary or arrived - started
            time.sleep(step_seconds)
            stepping += time.perf_counter() - arrived
        return 1 - stepping / (time.perf_counter() - started), boundary or 0.0

    def gil_share(self, least_seconds: float) -> float:
        return gil_share(lambda: self.epochs(least_seconds))

    def epoch_bytes(self) -> int:
        batches = (batch for batch in self._next_epoch() if isinstance(batch, dict))
        return sum(tensor.nbytes for batch in batches for tensor in batch.values())

    def peak_mib(self) -> float:
        return self._memory.growth_mib()

    def digest(self) -> Digest:
        return digest(self._next_epoch(), hashed_in(self._job.folder))

    def _next_epoch(self) -> Iterator[Batch]:
        rows, self._epoch = 0, self._epoch + 1
        for batch in self._batches_of(self._epoch - 1):
            rows += len(batch["label"] if isinstance(batch, dict) else batch)
            yield batch
        if rows != self._rows:
            raise SystemExit(f"An epoch had {rows:,} of {self._job.folder}'s {self._rows:,} rows.")

    def _settle(self) -> None:
        if self._job.device != "cpu":
            torch.cuda.current_stream().synchronize()


def main() -> None:
    # The parent interrupts when another contender has failed, whose traceback must stand out.
    quietly = suppress(KeyboardInterrupt)
    with quietly, Connection(int(sys.argv[1])) as parent, ExitStack() as stack:
        entrant = Entrant(*parent.recv(), stack=stack)  # type: ignore[misc]
        parent.send(None)
        while request := parent.recv():
            method, arguments = request
            parent.send(getattr(entrant, method)(*arguments))


if __name__ == "__main__":
    main()
