"""Running the kernel, and serving its requests for bytes and memory."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa

from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.codecs import inflate
from merlin_lite._sources.parquet.page_decoder.memory import Bytes, buffer, padded, place, region_of
from merlin_lite._sources.parquet.page_decoder.reads import USUAL_HEADER
from merlin_lite._sources.parquet.page_decoder.rows import decode_rows
from merlin_lite._sources.parquet.page_decoder.words import SLACK, Record
from merlin_lite._storage.files import File
from merlin_lite.plan.spans import Integers

_SPARE_BYTES = 8 * state.STEP + SLACK
# A buffer this large is worth freeing without its neighbours.
_LARGE_BYTES = 768 << 10


class Job:
    """What one read works with. Remote files are fetched `ahead` rows at a time, up to `bound`."""

    def __init__(
        self, file: File, descriptor: int, buffer_bytes: int, ahead: int, bound: int
    ) -> None:
        self.file, self.ahead, self.bound = file, ahead, bound
        self.records = np.zeros(1, state.JOB)
        self.record = self.records[0]
        self.record["descriptor"] = descriptor
        self._spare = buffer(_SPARE_BYTES, np.empty)
        self.record["spare"] = region_of(self._spare)
        self.make_room(buffer_bytes)

    def make_room(self, size: int) -> None:
        self._buffer = buffer(size + SLACK)
        self.record["buffer"] = region_of(self._buffer)
        self.record["filled"], self.buffer_bytes = -1, size


class Columns:
    """Records of columns, and the memory that they point to."""

    def __init__(self, records: Record, fields: Sequence[Field]) -> None:
        self.records, self.fields = records, fields
        self.pages: dict[int, tuple[Bytes, int]] = {}  # a block, and the start in it
        self.fetched: dict[int, Bytes] = {}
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
            self._fetch(numbers, job)
        else:
            is_large = needs[numbers] >= _LARGE_BYTES
            for own in filter(len, [numbers[~is_large], *numbers[is_large, None]]):
                block, starts = place(self.records["page"], own, needs[own])
                self.pages.update(zip(own.tolist(), zip(repeat(block), starts), strict=True))

    def page(self, number: int) -> Bytes:
        block, start = self.pages[number]
        return block[start : start + self.records["size"][number]]

    def damage(self, number: int, status: int) -> OSError:
        check = 'decoder="arrow" will show if the file is at fault'
        return OSError(f"in column {self.fields[number].name!r}, {state.DAMAGE[status]} ({check})")

    def _inflate(self, number: int) -> None:
        record = self.records[number]
        packed = pa.foreign_buffer(*record["packed"].item())
        self._inflated = inflate(record["codec"], packed, int(record["need"]))
        if self._inflated is None:
            raise self.damage(number, state.BAD_COMPRESSION)
        record["inflated"] = self._inflated.address, self._inflated.size
        record["status"] = state.RUNNING

    def _fetch(self, needy: Integers, job: Job) -> None:
        """In one round, what these columns need and what the others soon will."""
        records = self.records
        row, limit, held_to = records["row"], records["limit"], records["fetched_to"]
        is_sliding = (records["unread"] > 0) & (records["level"] < records["levels"])
        start, least = np.where(is_sliding, records["source"], records["at"]), np.zeros_like(row)
        start[needy] = records["need_from"][needy]
        least[needy] = start[needy] + records["need"][needy]
        # Rows are taken to be of one size, and the next page to be like the last.
        share = (np.minimum(row + job.ahead, job.bound) - row) / np.maximum(
            1, records["rows"] - row
        )
        low = np.maximum(start, records["data"])
        stop = low + ((limit - low) * share.clip(0, 1)).astype(int) * (1 - records["is_dictionary"])
        stop += records["header"]["stored"].clip(0) * (1 - records["is_dictionary"]) + USUAL_HEADER
        stop = np.minimum(np.maximum(stop, least), limit)
        is_low = (2 * (held_to - start) < stop - start) & (records["status"] != state.UNSERVED)
        numbers = np.flatnonzero((least > 0) | is_low & (start < records["end"])).tolist()

        kept, ranges = [], []
        for number in numbers:
            first, held_from = int(start[number]), int(records["fetched_from"][number])
            # At first the dictionary is among them, and has yet to be read.
            if held_from <= first < held_to[number] and not row[number]:
                first = held_from
            old = self.fetched.get(number, b"")
            kept.append(old[first - held_from :] if first >= held_from else b"")
            records["fetched_from"][number] = first
            ranges.append((first + len(kept[-1]), min(int(stop[number]) + SLACK, job.file.size)))
        fetched = job.file.read_ranges([(start, max(start, stop)) for start, stop in ranges])
        for number, old, new in zip(numbers, kept, fetched, strict=True):
            data = np.frombuffer(new, np.uint8)
            first, size = records["fetched_from"][number], len(old) + len(data)
            if len(old) or first + size < stop[number] + SLACK:
                data = padded(old, data)
            self.fetched[number], records["fetched"][number] = data[:size], region_of(data)
            held_to[number] = stop[number]
