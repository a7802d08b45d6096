"""Confirming the counts in a chunk's page headers, which no checksum covers.

A wrong one shifts all later rows of its column, or cuts a list short, and shows only in the
chunk's total. So a cursor that stops short of the end has the remaining pages walked, once for
each chunk. A remote chunk is spared that for as long as its pages leave no doubt (`evidence.py`).
"""

import numpy as np

from merlin_lite._sources.parquet.page_decoder import evidence, state
from merlin_lite._sources.parquet.page_decoder.headers import has_values
from merlin_lite._sources.parquet.page_decoder.memory import taken
from merlin_lite._sources.parquet.page_decoder.open_group import OpenGroup
from merlin_lite._sources.parquet.page_decoder.requests import Columns, Job
from merlin_lite._sources.parquet.page_decoder.words import Record
from merlin_lite.plan.spans import Integers

# A page this large is worth a request for its header alone.
_LARGE_PAGE = 128 << 10


def confirm_counts(group: OpenGroup, records: Record, job: Job) -> None:
    """Raise OSError if the counts that a cursor's records went by differ from the footer's."""
    if group.confirmed().all():
        return
    has_index = records["promised"]["address"] != 0
    is_doubted = records["doubt"] > (evidence.SURE_IF_TIDY if group.is_tidy else evidence.SURE)
    # Where a page differs from the index, either may be at fault.
    is_doubted |= has_index & (records["status"] == state.UNSERVED)
    is_at_hand = (job.record["descriptor"] >= 0) | (
        (records["fetched_from"] <= records["first"]) & (records["fetched_to"] >= records["end"])
    )
    is_sparse = has_index & (records["header"]["stored"] >= _LARGE_PAGE)
    by_headers = is_at_hand | is_doubted & is_sparse
    with group.lock:
        group.confirm(~has_index & _has_ended(records))
        for which, headers_only in (by_headers, True), (is_doubted & ~by_headers, False):
            if len(numbers := np.flatnonzero(which & ~group.confirmed())):
                is_walked = _Walk(group, numbers).to_end(job, headers_only)
                group.confirm(numbers[is_walked])
                records["status"][numbers[~is_walked]] = state.UNSERVED
    records["doubt"] = evidence.SURE


def _has_ended(records: Record) -> Record:
    return (records["left"] == 0) & (records["at"] >= records["end"])


class _Walk(Columns):
    """Passes pages, from the last that is marked."""

    def __init__(self, group: OpenGroup, numbers: Integers) -> None:
        records = taken(group.records)
        group.mark_pages(records)
        group.jump_to_mark(records, group.rows)
        super().__init__(taken(records, numbers), [group.fields[n] for n in numbers.tolist()])
        self._file, self._rows = group.file, group.rows

    def to_end(self, job: Job, headers_only: bool) -> Record:
        """Which chunks were served. Wrong counts are an OSError.

        Unless `headers_only`, rows are counted and marked, so that no seek fetches the pages again.
        """
        records, stop = self.records, self._rows
        if headers_only:
            # Each level is taken for a row, and all columns are to end at the same one.
            stop = int(records["entries"].max())
            records["is_list"], records["marks"] = 0, (0, 0)
            records["row"] = stop - records["left"]
        ahead = job.ahead
        job.record["stop"], job.bound, job.ahead = stop, stop, 0 if headers_only else ahead
        self.run(job)
        job.ahead = ahead
        is_walked = records["status"] == state.DONE
        # A count may be too high by just what the last pages hold.
        for number in np.flatnonzero(is_walked & ~_has_ended(records)).tolist():
            if has_values(self._file, int(records["at"][number]), int(records["end"][number])):
                raise self.damage(number, state.BAD_ROWS)
        return is_walked

    def serve(self, request: int, numbers: Integers, job: Job) -> None:
        # Only a page with rows beyond the last is opened.
        if request in (state.NEEDS_DICTIONARY, state.NEEDS_CONVERTING):
            raise self.damage(numbers[0], state.BAD_ROWS)
        super().serve(request, numbers, job)
