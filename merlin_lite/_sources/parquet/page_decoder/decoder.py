"""The page decoder, as one pass's reader calls it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast
from weakref import ref

from merlin_lite._columns.fields import Field
from merlin_lite._parallel.clock import add_reading
from merlin_lite._sources.domains import needs_scan
from merlin_lite._sources.kept import Memo
from merlin_lite._sources.parquet.page_decoder.cursor import PageCursor
from merlin_lite._sources.parquet.page_decoder.memory import Allocate
from merlin_lite._sources.parquet.page_decoder.open_group import OpenGroup
from merlin_lite._sources.parquet.page_decoder.plan import Plan
from merlin_lite._sources.parquet.page_decoder.requests import Job
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite._sources.source import Source, blaming
from merlin_lite._storage.files import File, LocalFile
from merlin_lite.backends.host.memory import empty
from merlin_lite.backends.layout import Column
from merlin_lite.backends.protocol import Backend

_MOST_OPEN = 4096


class PageDecoder:
    def __init__(
        self,
        source: Source,
        row_group: Callable[[int], RowGroup],
        backend: Backend,
        chunk_bytes: int,
        allocate: Allocate = empty,
    ) -> None:
        """`allocate` makes the memory for results."""
        self._source, self._row_group, self._backend = source, row_group, backend
        self._chunk_bytes, self._allocate = chunk_bytes, allocate
        self._plans: dict[object, Plan] = {}
        self._open: dict[object, ref[OpenGroup]] = {}
        # Of remote row groups, the rows at which runs began. None need fetch ahead beyond those.
        self._starts: dict[int, set[int]] = {}
        self._buffer_bytes = 0

    def __call__(
        self, piece: int, rows: range, fields: Sequence[Field], memo: Memo
    ) -> Sequence[Column | None]:
        try:
            if PageCursor not in memo:
                if self._source.is_remote and rows.start:
                    self._starts.setdefault(piece, set()).add(rows.start)
                group = self._open_group(piece, tuple(fields))
                memo[PageCursor] = PageCursor(group, self._allocate, self._chunk_bytes)
            cursor = memo[PageCursor]
            columns = self._read(cursor, piece, rows, memo) if cursor.fields else []
        except Exception:
            with blaming(self._source.describe(piece)):
                raise
        if len(columns) == len(fields) and all(columns):
            return self._backend.adopt(cast(list[Column], columns))
        found: list[Column | None] = [None] * len(fields)
        places = [place for place, own in zip(cursor.group.places, columns, strict=True) if own]
        adopted = self._backend.adopt([column for column in columns if column]) if places else []
        for place, column in zip(places, adopted, strict=True):
            found[place] = column
        return found

    def _read(self, cursor: PageCursor, piece: int, rows: range, memo: Memo) -> list[Column | None]:
        group, file = cursor.group, cursor.group.file
        # Half of the room is for pages and dictionaries.
        fitting = group.rows * memo.room // 2 // max(1, group.stored_bytes)
        ahead = max(len(rows), min(group.rows, fitting))
        ends = [group.rows, memo.end or group.rows, *self._starts.get(piece, ())]
        bound = min(row for row in ends if row >= rows.stop)
        with _descriptor(file) as descriptor:
            size = min(self._buffer_bytes, group.stored_bytes + 256)
            job = Job(group.fetcher, descriptor, size, ahead, bound)
            columns = cursor.read(rows, job)
        self._buffer_bytes = max(self._buffer_bytes, job.buffer_bytes)
        add_reading(job.record["nanoseconds"] / 1e9)
        return columns

    def _open_group(self, piece: int, fields: tuple[Field, ...]) -> OpenGroup:
        key = piece, fields
        if (known := self._open.get(key)) and (shared := known()):
            return shared
        group = self._row_group(piece)
        kind = group.schema, fields
        plan = self._plans.get(kind) or self._plans.setdefault(kind, Plan(group, fields))
        checked = [needs_scan(field, self._source, piece) for field in plan.fields]
        opened = OpenGroup(group, int(self._source.piece_rows[piece]), plan, checked)
        if len(self._open) > _MOST_OPEN:
            self._open = {key: known for key, known in list(self._open.items()) if known()}
        # Another thread may have been quicker.
        if (known := self._open.get(key)) and (shared := known()):
            return shared
        self._open[key] = ref(opened)
        return opened


@contextmanager
def _descriptor(file: File) -> Iterator[int]:
    """Of a local file, or else -1. A change to it outranks any damage that was seen."""
    if not isinstance(file, LocalFile):
        yield -1
        return
    descriptor = os.open(file.path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        try:
            file.check_unchanged(descriptor)
        finally:
            os.close(descriptor)
