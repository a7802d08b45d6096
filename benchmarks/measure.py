"""Measuring the contenders of one case on one table."""

import functools
import math
import statistics
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.cases import Figure
from benchmarks.command import Record
from benchmarks.contenders import US, Contender
from benchmarks.digest import Digest, digest_of_files
from benchmarks.job import Job
from benchmarks.tables import lengthened
from benchmarks.turns import Entry, Failure, Process, ask_all, started

# A slow step takes this many times as long as loading its batch does.
SLOW_STEP = 1.5
_GIL_SECONDS = 2

_expected = functools.cache(digest_of_files)


class Contest:
    def __init__(
        self, contenders: Mapping[str, Contender], job: Job, turns: int, turn_seconds: float
    ) -> None:
        self._contenders, self._job = contenders, job
        self._turns, self._turn_seconds = turns, turn_seconds
        self._entries: dict[str, Entry] = {}

    def measure(self, figure: Figure, with_gil: bool = False) -> dict[str, Record]:
        """Each contender's figure, which is the median of its samples."""
        with ExitStack() as stack:
            for name, contender in self._contenders.items():
                folder = self._job.folder
                if contender.times > 1:
                    folder = stack.enter_context(lengthened(folder, contender.times))
                job = replace(self._job, folder=folder, **contender.job)
                self._entries[name] = Entry(contender, job, self._digest(name).rows)
            if figure == "first_batch_s":
                records = self._first_batches()
            else:
                records = self._waits() if figure == "waiting" else self._rates(figure, with_gil)
        return {
            name: {figure: statistics.median(record["samples"]), "rows": self._entries[name].rows}
            | record
            for name, record in records.items()
        }

    def _rates(self, figure: Figure, with_gil: bool) -> dict[str, Record]:
        records = self._blank()
        with started(self._entries) as processes:
            _warm_up(processes)
            sizes = {name: entry.rows for name, entry in self._entries.items()}
            if figure == "bytes_per_s":
                sizes = ask_all(processes, "epoch_bytes")
            for name in self._in_turns():
                seconds = processes[name].ask("epochs", self._turn_seconds)
                records[name]["samples"] += [sizes[name] / epoch for epoch in seconds]
            for name, peak in ask_all(processes, "peak_mib").items():
                records[name]["peak_MiB"] = peak
                if with_gil:
                    records[name]["gil_share"] = processes[name].ask("gil_share", _GIL_SECONDS)
            self._check(processes)
        return records

    def _first_batches(self) -> dict[str, Record]:
        records = self._blank()
        if US in self._entries and self._job.compiled:
            with started({US: self._entries[US]}) as processes:
                processes[US].ask("first_batch")  # leaves the compiled kernels in their cache
        for turn in range(1, self._turns + 1):
            with started(self._entries) as processes:
                for name, process in processes.items():
                    records[name]["samples"].append(process.ask("first_batch"))
                if turn == self._turns:
                    ask_all(processes, "finish_first_epoch")
                    self._check(processes)
        return records

    def _waits(self) -> dict[str, Record]:
        records = {}
        with started(self._entries) as processes:
            _warm_up(processes)
            for name, process in processes.items():
                _, job, rows = self._entries[name]
                loading = statistics.median(process.ask("epochs", self._turn_seconds))
                step = SLOW_STEP * loading / math.ceil(rows / job.batch_size)
                # The first lets the loader get ahead, as it would in the first epoch of training.
                _, *epochs = (process.ask("train", step) for _ in range(1 + self._turns))
                shares, boundaries = map(list, zip(*epochs, strict=True))
                records[name] = {"samples": shares, "step_s": step, "boundary_s": boundaries}
            self._check(processes)
        return records

    def _blank(self) -> dict[str, Record]:
        return {name: {"samples": []} for name in self._contenders}

    def _in_turns(self) -> Iterator[str]:
        for turn in range(self._turns):
            # There and back, so that a steady drift cancels out.
            yield from list(self._contenders)[:: -1 if turn % 2 else 1]

    def _digest(self, name: str) -> Digest:
        # Reading the files also puts them in the page cache, for the first contender as for all.
        contender = self._contenders[name]
        padded = contender.job.get("layout") == "padded"
        return _expected(self._job.folder, padded).repeated(contender.times)

    def _check(self, processes: Mapping[str, Process]) -> None:
        checked = {n: p for n, p in processes.items() if self._contenders[n].gives_rows}
        for name, found in ask_all(checked, "digest").items():
            if found != self._digest(name):
                raise Failure(f"{name} lost, repeated or changed rows of {self._job.folder}.")


def _warm_up(processes: Mapping[str, Process]) -> None:
    ask_all(processes, "first_batch")
    ask_all(processes, "finish_first_epoch")
