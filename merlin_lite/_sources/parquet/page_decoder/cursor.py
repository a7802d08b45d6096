"""A place in a row group, for several columns, from which rows are read on."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.conversions import converted, stored_items
from merlin_lite._sources.parquet.page_decoder.counts import confirm_counts
from merlin_lite._sources.parquet.page_decoder.dictionaries import Dictionary
from merlin_lite._sources.parquet.page_decoder.evidence import UNSURE
from merlin_lite._sources.parquet.page_decoder.hashes import hash_pages
from merlin_lite._sources.parquet.page_decoder.memory import (
    Allocate,
    region_of,
    taken,
)
from merlin_lite._sources.parquet.page_decoder.open_group import OpenGroup
from merlin_lite._sources.parquet.page_decoder.requests import Columns, Job
from merlin_lite._sources.parquet.page_decoder.results import Results
from merlin_lite._sources.parquet.page_decoder.words import Record
from merlin_lite.backends.layout import Column
from merlin_lite.plan.spans import Integers


class PageCursor(Columns):
    def __init__(self, group: OpenGroup, allocate: Allocate, most_bytes: int) -> None:
        """`most_bytes` bounds a guess at the size of a list column's result."""
        super().__init__(taken(group.records), group.fields)
        self.group, self._allocate, self._row = group, allocate, 0
        self._dictionaries: dict[int, Dictionary | None] = {}
        self._converted: dict[int, npt.NDArray[Any]] = {}
        self._results: Results | None = None  # of the read in progress
        self._most_bytes = most_bytes

    def held(self) -> dict[Hashable, int]:
        arrays = [*self._converted.values(), self.records]
        own = self.page_bytes + sum([array.nbytes for array in arrays])
        stretches: dict[Hashable, int] = {id(one): one.data.nbytes for one in self.fetched.values()}
        return stretches | {self: own, self.group: self.group.dictionaries.nbytes}

    def read(self, rows: range, job: Job) -> list[Column | None]:
        """For each of the group's fields. No row may come before the end of the last read."""
        records, count = self.records, len(rows)
        is_part = count < self.group.rows
        if is_part and not self._row:
            self.group.mark_pages(records)
        if rows.start > self._row:
            self._skip_to(rows.start, job)
        elif is_part and not self._row and job.record["descriptor"] < 0:
            with self.group.lock:  # for an index's counts, since later headers are far away
                self.group.jump(records, 0, are_new=True)
        self._results = results = Results(
            self.group, records, count, self._allocate, self._most_bytes
        )
        job.record["start"], job.record["stop"] = rows.start, rows.stop
        self.run(job)
        self._row, self._results = rows.stop, None
        confirm_counts(self.group, records, job)
        if job.record["has_spent"] and rows.stop < self.group.rows:
            self._drop_spent_dictionaries()
        return results.columns()

    def serve(self, request: int, numbers: Integers, job: Job) -> None:
        if request == state.NEEDS_DICTIONARY:
            self._set_dictionaries(numbers.tolist(), job)
        elif request == state.NEEDS_OUT:
            assert self._results
            for number in numbers.tolist():
                self._results.grow(number)
        elif request in (state.NEEDS_FILL, state.NEEDS_CONVERTING):
            serve = self._fill if request == state.NEEDS_FILL else self._convert
            for number in numbers.tolist():
                serve(number, self.records[number])
        else:
            super().serve(request, numbers, job)

    def _skip_to(self, row: int, job: Job) -> None:
        self.records["out"] = self.records["offsets"] = 0, 0
        job.record["stop"] = row
        with self.group.lock:
            self.group.jump(self.records, row, are_new=not self._row)
            # Pages are passed on their headers' word.
            is_doubted = ~self.group.confirmed() & (self.records["promised"]["address"] == 0)
            self.records["doubt"][is_doubted] = UNSURE
            # All is about to be walked, and other lanes can borrow it.
            if is_doubted.any():
                job.bound = self.group.rows
            self.run(job)

    def _set_dictionaries(self, numbers: list[int], job: Job) -> None:
        with self.group.lock:
            found = self.group.dictionaries.get(numbers, job)
        self._dictionaries |= found
        own, records = found.values(), self.records
        records["dictionary"][numbers] = [one.region if one else (0, 0) for one in own]
        records["dictionary_count"][numbers] = [one.count if one else 0 for one in own]
        records["status"][numbers] = [state.RUNNING if one else state.UNSERVED for one in own]

    def _drop_spent_dictionaries(self) -> None:
        """A writer whose dictionary is full goes on with plain pages."""
        records = self.records
        is_spent = (
            (records["bits"] < 0) & (records["dictionary_count"] > 0) & (records["given"] > 0)
        )
        for number in is_spent.nonzero()[0].tolist():
            records["dictionary"][number], records["dictionary_count"][number] = (0, 0), 0
            del self._dictionaries[number]
            self.group.dictionaries.count_bytes()

    def _fill(self, number: int, record: Record) -> None:
        if (fill := self.group.fill(self.fields[number])) is None:
            record["status"] = state.UNSERVED
        else:
            record["fill"], record["has_fill"] = fill, 1

    def _convert(self, number: int, record: Record) -> None:
        if record["buckets"]:
            ((self._converted[number], _),) = hash_pages(self, np.array([number]))
            return
        field, data = self.fields[number], self.page(number)[record["position"] :]
        is_split = record["header"]["encoding"] == state.BYTE_STREAM_SPLIT
        items = stored_items(field, data, int(record["given"]), int(record["width"]), is_split)
        if items is None:
            raise self.damage(number, state.BAD_VALUES)
        if (values := converted(field, items)) is None:
            record["status"] = state.UNSERVED
            return
        self._converted[number] = values
        record["values"], record["position"], record["is_raw"] = region_of(values), 0, 0
