"""Running the kernel, and serving its requests for bytes and memory."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.codecs import inflate
from merlin_lite._sources.parquet.page_decoder.fetching import Fetcher, Stretch
from merlin_lite._sources.parquet.page_decoder.memory import (
    Bytes,
    buffer,
    bytes_in,
    place_apart,
)
from merlin_lite._sources.parquet.page_decoder.rows import decode_rows
from merlin_lite._sources.parquet.page_decoder.words import SLACK, Record
from merlin_lite.backends.host.memory import location
from merlin_lite.plan.spans import Integers

_SPARE_BYTES = 8 * state.STEP + SLACK


class Job:
    """What one read works with. Remote files are fetched `ahead` rows at a time, up to `bound`."""

    def __init__(
        self, fetcher: Fetcher, descriptor: int, buffer_bytes: int, ahead: int, bound: int
    ) -> None:
        self.fetcher, self.ahead, self.bound = fetcher, ahead, bound
        self.records = np.zeros(1, state.JOB)
        self.record = self.records[0]
        self.record["descriptor"] = descriptor
        self._spare = buffer(_SPARE_BYTES, np.empty)
        self.record["spare"] = location(self._spare), _SPARE_BYTES
        self.make_room(buffer_bytes)

    def make_room(self, size: int) -> None:
        self._buffer = buffer(size + SLACK)
        self.record["buffer"] = location(self._buffer), size + SLACK
        self.record["filled"], self.buffer_bytes = -1, size


class Columns:
    """Records of columns, and the memory that they point to."""

    def __init__(self, records: Record, fields: Sequence[Field]) -> None:
        self.records, self.fields = records, fields
        self.pages: dict[int, tuple[Bytes, int]] = {}  # a block, and the start in it
        self.page_bytes = 0
        self.fetched: dict[int, Stretch] = {}
        self._inflated: pa.Buffer | None = None

    def run(self, job: Job) -> None:
        """Until each column is done, or is not served. Damage is an OSError."""
        records, statuses = self.records, self.records["status"]
        statuses[statuses == state.DONE] = state.RUNNING
        while unfinished := decode_rows(records, job.records):
            if unfinished < 0:
                self._inflate(int(job.record["column"]))
                continue
            while (status := int(statuses.max())) > state.UNSERVED:
                numbers = (statuses == status).nonzero()[0]
                if status in state.DAMAGE:
                    raise self.damage(numbers[0], status)
                statuses[numbers] = state.RUNNING
                self.serve(status, numbers, job)
        self._inflated = None

    def serve(self, request: int, numbers: Integers, job: Job) -> None:
        needs = self.records["need"]
        if request == state.NEEDS_BUFFER:
            job.make_room(int(needs[numbers].max()) * 9 // 8)
        elif request == state.NEEDS_BYTES:
            job.fetcher.fetch(self.records, numbers, self.fetched, job.ahead, job.bound)
        else:
            for own in self._sharing_a_block(numbers):
                places = place_apart(self.records["page"], own, needs[own])
                self.pages.update(zip(own.tolist(), places, strict=True))
            self.page_bytes = bytes_in([block for block, _ in self.pages.values()])

    def page(self, number: int) -> Bytes:
        block, start = self.pages[number]
        return block[start : start + self.records["size"][number]]

    def damage(self, number: int, status: int) -> OSError:
        check = 'decoder="arrow" will show if the file is at fault'
        return OSError(f"in column {self.fields[number].name!r}, {state.DAMAGE[status]} ({check})")

    def _sharing_a_block(self, numbers: Integers) -> Iterable[Integers]:
        return [numbers]

    def _inflate(self, number: int) -> None:
        record = self.records[number]
        packed = pa.foreign_buffer(*record["packed"].item())
        self._inflated = inflate(record["codec"], packed, int(record["need"]))
        if self._inflated is None:
            raise self.damage(number, state.BAD_COMPRESSION)
        record["inflated"] = self._inflated.address, self._inflated.size
        record["status"] = state.RUNNING
