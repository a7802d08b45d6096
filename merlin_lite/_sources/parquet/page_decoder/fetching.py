"""Fetching a remote row group's bytes in few requests, once for all the cursors in it.

A cursor holds one stretch of each column's chunk. When the kernel runs out of one, it is borrowed
from another cursor, or else all that are running low are topped up in one round of requests.
"""

import threading
from dataclasses import dataclass
from weakref import WeakSet

import numpy as np

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.memory import Bytes, padded, region_of
from merlin_lite._sources.parquet.page_decoder.reads import USUAL_HEADER
from merlin_lite._sources.parquet.page_decoder.seeks import OffsetIndex
from merlin_lite._sources.parquet.page_decoder.words import SLACK, Record
from merlin_lite._storage.files import File
from merlin_lite.plan.spans import Integers


@dataclass(frozen=True, eq=False)
class Stretch:
    """Bytes `first` to `stop` of the file, with slack."""

    first: int
    stop: int
    data: Bytes

    def after(self, first: int) -> "Stretch":
        return Stretch(first, self.stop, self.data[first - self.first :])

    def extended(self, stop: int, more: Bytes) -> "Stretch":
        """`more` is what follows in the file. It is used as it is, if it can be."""
        if self.stop > self.first or self.stop + len(more) < stop + SLACK:
            more = padded(self.data[: self.stop - self.first], more)
        return Stretch(self.first, stop, more)


class Fetcher:
    def __init__(self, file: File) -> None:
        self._file, self._lock = file, threading.Lock()
        # Both by where their chunk starts. A stretch lives for as long as a cursor holds it.
        self._stretches: dict[int, WeakSet[Stretch]] = {}
        self.indexes: dict[int, OffsetIndex] = {}

    def fetch(
        self, records: Record, needy: Integers, held: dict[int, Stretch], ahead: int, bound: int
    ) -> None:
        """What the `needy` columns ask for, and so many rows `ahead`, but none from `bound` on."""
        with self._lock:
            lacking = [n for n in needy.tolist() if not self._borrow(records[n], n, held)]
            if not lacking:
                return
            wanted, ranges = self._wanted(records, lacking, ahead, bound), []
            for number, (first, stop) in wanted.items():
                kept = held[number] = _kept(held.get(number), first, records["row"][number])
                ranges.append((kept.stop, min(max(kept.stop, stop) + SLACK, self._file.size)))
            for number, more in zip(wanted, self._file.read_ranges(ranges), strict=True):
                stop = max(held[number].stop, wanted[number][1])
                held[number] = held[number].extended(stop, np.frombuffer(more, np.uint8))
                self._known(records[number]).add(held[number])
                _point_to(records[number], held[number])

    def _known(self, record: Record) -> WeakSet[Stretch]:
        return self._stretches.setdefault(int(record["first"]), WeakSet())

    def _borrow(self, record: Record, number: int, held: dict[int, Stretch]) -> bool:
        first, stop = record["need_from"], record["need_from"] + record["need"]
        found = [own for own in self._known(record) if own.first <= first and stop <= own.stop]
        if found:
            held[number] = max(found, key=lambda own: own.stop)
            _point_to(record, held[number])
        return bool(found)

    def _wanted(
        self, records: Record, needy: list[int], ahead: int, bound: int
    ) -> dict[int, tuple[int, int]]:
        """The bytes that these columns should hold, and any others that are running low."""
        is_sliding = (records["unread"] > 0) & (records["level"] < records["levels"])
        first = np.where(is_sliding, records["source"], records["at"])
        first[needy] = records["need_from"][needy]
        stop = first.copy()
        if ahead:
            stop = self._reach(records, first, np.minimum(records["row"] + ahead, bound))
        is_wanted = (2 * (records["fetched_to"] - first) < stop - first) & (first < records["end"])
        is_wanted &= (records["status"] != state.UNSERVED) & (stop > first)
        is_wanted[needy] = True
        stop[needy] = np.maximum(stop, first + records["need"])[needy]
        return {n: (int(first[n]), int(stop[n])) for n in np.flatnonzero(is_wanted).tolist()}

    def _reach(self, records: Record, first: Integers, rows: Integers) -> Integers:
        """Where the bytes end that take each column from byte `first` to its one of `rows`."""
        row, limit, start = records["row"], records["limit"], np.maximum(first, records["data"])
        # Rows are taken to be of one size, and the next page to be like the last.
        share = ((rows - row) / np.maximum(1, records["rows"] - row)).clip(0, 1)
        stop = start + ((limit - start) * share).astype(int) + records["header"]["stored"].clip(0)
        for number in np.flatnonzero(records["promised"]["address"]).tolist():
            index = self.indexes[int(records["first"][number])]
            # A list is seen to end only where the next row starts.
            page = index.rows.searchsorted(rows[number] + records["is_list"][number])
            stop[number] = index.starts[page] if page < len(index.starts) else limit[number]
        stop = np.where(records["is_dictionary"], start, stop) + USUAL_HEADER
        return np.asarray(np.minimum(stop, limit))


def _kept(old: Stretch | None, first: int, row: int) -> Stretch:
    """What is still of use in a column's stretch, once it needs the bytes from `first` on."""
    if old is None or not old.first <= first < old.stop:
        return Stretch(first, first, np.empty(0, np.uint8))
    # At row 0 the dictionary is in it, and has yet to be read.
    return old.after(first) if row else old


def _point_to(record: Record, stretch: Stretch) -> None:
    record["fetched"] = region_of(stretch.data)
    record["fetched_from"], record["fetched_to"] = stretch.first, stretch.stop
