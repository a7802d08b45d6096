"""Fetching a remote row group's bytes in few requests, once for all the cursors in it."""

import threading
from dataclasses import dataclass
from weakref import ref

import numpy as np

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.memory import Bytes, padded, region_of
from merlin_lite._sources.parquet.page_decoder.reads import USUAL_HEADER
from merlin_lite._sources.parquet.page_decoder.words import SLACK, Record
from merlin_lite._storage.files import File
from merlin_lite.plan.spans import Integers


@dataclass(frozen=True)
class Stretch:
    """Bytes `first` to `stop` of the file, with slack."""

    first: int
    stop: int
    data: Bytes


class Fetcher:
    """A stretch lives for as long as a cursor holds it."""

    def __init__(self, file: File) -> None:
        self._file, self._lock = file, threading.Lock()
        self._known: dict[int, list[ref[Stretch]]] = {}  # by where their chunk starts

    def fetch(
        self, records: Record, needy: Integers, held: dict[int, Stretch], ahead: int, bound: int
    ) -> None:
        """In one round, what these columns need and what the others soon will.

        That is for so many rows `ahead`, but none from row `bound` on.
        """
        with self._lock:
            lacking = [n for n in needy.tolist() if not self._borrow(records[n], n, held)]
            if not lacking:
                return
            wanted, ranges = _wanted(records, lacking, ahead, bound), []
            for number, (first, stop) in wanted.items():
                old = held.get(number)
                if not (old and old.first <= first < old.stop):
                    old = held[number] = Stretch(first, first, np.empty(0, np.uint8))
                # At first the dictionary is among them, and has yet to be read.
                elif records["row"][number]:
                    held[number] = Stretch(first, old.stop, old.data[first - old.first :])
                ranges.append((old.stop, min(max(old.stop, stop) + SLACK, self._file.size)))
            for number, new in zip(wanted, self._file.read_ranges(ranges), strict=True):
                old, data = held[number], np.frombuffer(new, np.uint8)
                stop = max(old.stop, wanted[number][1])
                if old.stop > old.first or old.stop + len(data) < stop + SLACK:
                    data = padded(old.data[: old.stop - old.first], data)
                held[number] = _given(records[number], Stretch(old.first, stop, data))
                known = self._known.setdefault(int(records["first"][number]), [])
                known[:] = [*(own for own in known if own()), ref(held[number])]

    def _borrow(self, record: Record, number: int, held: dict[int, Stretch]) -> bool:
        first = record["need_from"]
        for known in self._known.get(int(record["first"]), ()):
            if (own := known()) and own.first <= first and first + record["need"] <= own.stop:
                held[number] = _given(record, own)
                return True
        return False


def _given(record: Record, stretch: Stretch) -> Stretch:
    record["fetched"] = region_of(stretch.data)
    record["fetched_from"], record["fetched_to"] = stretch.first, stretch.stop
    return stretch


def _wanted(
    records: Record, needy: list[int], ahead: int, bound: int
) -> dict[int, tuple[int, int]]:
    """The bytes that these columns should hold, and any others that are running low."""
    row, limit = records["row"], records["limit"]
    is_sliding = (records["unread"] > 0) & (records["level"] < records["levels"])
    start, least = np.where(is_sliding, records["source"], records["at"]), np.zeros_like(row)
    start[needy] = records["need_from"][needy]
    least[needy] = start[needy] + records["need"][needy]
    # Rows are taken to be of one size, and the next page to be like the last.
    share = (np.minimum(row + ahead, bound) - row) / np.maximum(1, records["rows"] - row)
    low = np.maximum(start, records["data"])
    more = ((limit - low) * share.clip(0, 1)).astype(int) + records["header"]["stored"].clip(0)
    stop = low + more * (1 - records["is_dictionary"]) + USUAL_HEADER
    stop = np.minimum(np.maximum(stop, least), limit)
    is_low = (2 * (records["fetched_to"] - start) < stop - start) & (start < records["end"])
    is_wanted = (least > 0) | is_low & (records["status"] != state.UNSERVED)
    return {n: (int(start[n]), int(stop[n])) for n in np.flatnonzero(is_wanted).tolist()}
