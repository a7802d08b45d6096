"""Confirming the counts in a chunk's page headers, which no checksum covers.

A wrong one shifts all later rows of its column, and shows only at the chunk's end. So a cursor
that stops short of that has the remaining pages walked, once for each chunk.
"""

import numpy as np

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.headers import has_values
from merlin_lite._sources.parquet.page_decoder.memory import taken
from merlin_lite._sources.parquet.page_decoder.open_group import OpenGroup
from merlin_lite._sources.parquet.page_decoder.requests import Columns, Job
from merlin_lite._sources.parquet.page_decoder.words import Record
from merlin_lite.plan.spans import Integers


def confirm_counts(group: OpenGroup, records: Record, job: Job, has_skipped: bool) -> None:
    """Raise OSError if the counts that a cursor's records go by differ from the footer's.

    Remote bytes are fetched for this only after a skip, and if no offset index vouches for them.
    """
    if group.confirmed().all():
        return
    is_indexed, is_served = records["promised"]["address"] != 0, records["status"] != state.UNSERVED
    is_held = (records["fetched_from"] <= records["first"]) & (
        records["fetched_to"] >= records["end"]
    )
    is_at_hand = is_held | (job.record["descriptor"] >= 0)
    # Where a page differs from the index, either may be at fault.
    is_worth_fetching = np.where(is_indexed, ~is_served, is_served & has_skipped)
    with group.lock:
        group.confirm(~is_indexed & _has_ended(records))
        is_doubted = ~group.confirmed()
        for which, headers_only in (is_at_hand, True), (is_worth_fetching & ~is_at_hand, False):
            if len(numbers := np.flatnonzero(which & is_doubted)):
                is_walked = _Walk(group, numbers).to_end(job, headers_only)
                group.confirm(numbers[is_walked])
                records["status"][numbers[~is_walked]] = state.UNSERVED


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
            records["is_list"], records["marks"], records["row"] = 0, (0, 0), stop - records["left"]
        job.record["stop"], bound, job.bound = stop, job.bound, stop
        self.run(job)
        job.bound = bound
        is_walked = records["status"] == state.DONE
        # A count may be too high by just what the last pages hold.
        for number in np.flatnonzero(is_walked & ~_has_ended(records)).tolist():
            at, end = int(records["at"][number]), int(records["end"][number])
            if has_values(self._file, at, end):
                raise self.damage(number, state.BAD_ROWS)
        return is_walked

    def serve(self, request: int, numbers: Integers, job: Job) -> None:
        # Only a page with rows beyond the last is opened.
        if request in (state.NEEDS_DICTIONARY, state.NEEDS_CONVERTING):
            raise self.damage(numbers[0], state.BAD_ROWS)
        super().serve(request, numbers, job)
