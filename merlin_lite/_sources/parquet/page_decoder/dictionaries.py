"""A row group's dictionaries, converted once and shared by the cursors that are in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from weakref import ref

import numpy as np
import pyarrow as pa

from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.conversions import converted, stored_items
from merlin_lite._sources.parquet.page_decoder.hashes import hash_pages
from merlin_lite._sources.parquet.page_decoder.memory import (
    Bytes,
    bytes_in,
    padded,
    region_of,
    taken,
)
from merlin_lite._sources.parquet.page_decoder.requests import Columns, Job
from merlin_lite._sources.parquet.page_decoder.words import Record, Region
from merlin_lite.plan.spans import Integers


@dataclass(slots=True, weakref_slot=True)
class Dictionary:
    memory: Bytes
    region: Region
    count: int


class Dictionaries:
    """Each lives for as long as a cursor uses it."""

    def __init__(self, records: Record, fields: Sequence[Field]) -> None:
        self._records, self._fields = records, fields
        self._known: dict[int, ref[Dictionary]] = {}
        self.nbytes = 0

    def count_bytes(self) -> None:
        alive = filter(None, [known() for known in list(self._known.values())])
        self.nbytes = bytes_in([own.memory for own in alive])

    def get(self, numbers: list[int], job: Job) -> dict[int, Dictionary | None]:
        """None for one that is not served."""
        found = {n: self._known[n]() if n in self._known else None for n in numbers}
        if missing := [number for number in numbers if not found[number]]:
            for number, dictionary in zip(missing, self._read(missing, job), strict=True):
                if dictionary:
                    found[number], self._known[number] = dictionary, ref(dictionary)
            self.count_bytes()
        return found

    def _read(self, numbers: list[int], job: Job) -> list[Dictionary | None]:
        records = taken(self._records, numbers)
        records["is_dictionary"], records["left"] = 1, 0
        records["shift"] -= records["is_narrow"]
        records["status"] = records["is_bool"] * state.UNSERVED
        columns = _Pages(records, [self._fields[number] for number in numbers])
        columns.run(job)

        encodings = records["header"]["encoding"]
        is_plain = (encodings == state.PLAIN) | (encodings == state.PLAIN_DICTIONARY)
        blocks = {i: block for i, (block, _) in columns.pages.items()}
        if len(hashed := (records["buckets"] * is_plain).nonzero()[0]):
            places = hash_pages(columns, hashed)
            blocks |= {i: block for i, (block, _) in zip(hashed.tolist(), places, strict=True)}
        is_whole = records["given"] * records["width"] <= records["size"]
        is_ready = (records["buckets"] != 0) | (records["converts"] == 0) & is_whole

        found = list[Dictionary | None]()
        facts = [records[name].tolist() for name in ("is_bool", "width", "values", "given")]
        for i, (is_bool, width, region, count) in enumerate(zip(*facts, strict=True)):
            field = columns.fields[i]
            if is_bool:  # whose runs are read as indices
                found.append(_of(field, pa.array([False, True])))
            elif not is_plain[i]:
                found.append(None)
            elif is_ready[i]:
                found.append(Dictionary(blocks[i], region, count))
            elif (items := stored_items(field, columns.page(i), count, width)) is not None:
                found.append(_of(field, items))
            else:
                raise columns.damage(i, state.BAD_VALUES)
        return found


class _Pages(Columns):
    def _sharing_a_block(self, numbers: Integers) -> Iterable[Integers]:
        """Pages that are converted are soon dropped, and the others are kept."""
        converts = self.records["converts"][numbers] != 0
        return filter(len, [numbers[converts], numbers[~converts]])


def _of(field: Field, items: pa.Array) -> Dictionary | None:
    if (values := converted(field, items)) is None:
        return None
    memory = padded(values.view(np.uint8))
    return Dictionary(memory, region_of(memory), len(items))
