"""Reading the kept rows of a source with the source's own decoders."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from merlin_lite._columns.fields import Field
from merlin_lite._columns.flatten import flatten
from merlin_lite._columns.retype import conform_table, retyped_schema, selectable
from merlin_lite._columns.trim import Trim
from merlin_lite._errors import DataError
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.cursor import Cursor
from merlin_lite._sources.reader import columns_of, flatten_rows
from merlin_lite._sources.reading import Chunk, Chunks, Reader, ReadOptions, Submit
from merlin_lite._sources.source import Source
from merlin_lite._sources.views.runs import by_chunk, runs_of
from merlin_lite.backends.layout import WHOLE, Column, Crop, Picks, Take
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.gather import ROW_BITS, ROW_MASK
from merlin_lite.plan.selection import BitSelection, Selection
from merlin_lite.plan.spans import Integers, Spans, running_total

_LEAST_SCAN_ROWS = 1024
_MOST_FAULTS = 8
# With no more than one gap in so many rows, stepping over them costs less than a copy.
_LEAST_ROWS_PER_GAP = 48


class SelectedReader:
    """Takes spans of positions. Each chunk is cut down to its kept rows as soon as it is decoded,
    unless it keeps nearly all.

    `options` describe `source`, with all of its rows. Lists are cut by `trim` in the same copy.
    """

    def __init__(
        self,
        source: Source,
        selection: Selection,
        fields: Sequence[Field],
        backend: Backend,
        options: ReadOptions,
        trim: Trim | None = None,
    ) -> None:
        self.faults: list[None] = []  # one for each chunk that had one
        self._selection, self._groups = selection, [fields[group] for group in options.groups]
        self._edges = running_total(source.piece_rows)
        self._kept_edges = selection.count_before(self._edges)
        last = self._covering(Spans.from_ranges((end - 1, end) for end in options.ends))
        own_options = replace(options, allows_gaps=False, ends=last.stops.tolist())
        self._reader = source.reader(fields, backend, own_options)
        self._is_whole = (np.diff(self._kept_edges) == source.piece_rows) & (trim is None)
        self._allows_gaps = options.allows_gaps and not trim and isinstance(selection, BitSelection)
        self._compaction = partial(_Compaction, source, self._edges, selection, trim, backend)

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        def attempt(
            work: Callable[[], Chunk], after: Sequence[Task[Chunk]], urgent: bool = False
        ) -> Task[Chunk]:
            return submit(partial(_attempt, work, self.faults), after, urgent)

        rows = self._covering(spans)
        addresses, decoded = self._reader.read(rows, attempt)

        # Runs, each in one piece and one chunk. Those with no kept row are of no more use.
        rows, places = runs_of(rows, addresses)
        counts = self._selection.count_before(rows.stops)
        counts -= self._selection.count_before(rows.starts)
        used = counts > 0
        rows = Spans(rows.starts[used], rows.lengths[used])
        places, counts = places[used], counts[used]
        is_whole = self._is_whole[self._edges.searchsorted(rows.starts, side="right") - 1]

        runs = by_chunk(places)
        places &= ROW_MASK
        finishers: list[Callable[[Task[Chunk], Sequence[Field]], Chunk]] = []
        gaps = rows.lengths - counts
        for number, own in enumerate(runs.values()):
            own_rows = Spans(rows.starts[own], rows.lengths[own])
            if is_whole[own].all():
                finishers.append(_unchanged)
            elif self._allows_gaps and gaps[own].sum() * _LEAST_ROWS_PER_GAP <= own_rows.total:
                finishers.append(self._compaction(own_rows, places[own]).in_place)
            else:
                finishers.append(self._compaction(own_rows, places[own]))
                gaps[own] = 0
                places[own] = running_total(counts[own])[:-1]
            places[own] += number << ROW_BITS
        tasks = [
            [
                submit(partial(finish, chunks[chunk], fields), [chunks[chunk]], urgent=True)
                for chunk, finish in zip(runs, finishers, strict=True)
            ]
            for fields, chunks in zip(self._groups, decoded, strict=True)
        ]
        return self._around(gaps, rows, Spans(places, counts + gaps)), tasks

    def _around(self, gaps: Integers, rows: Spans, addresses: Spans) -> Spans:
        """The addresses of the kept rows alone, where runs of `rows` still have so many `gaps`."""
        selection, edges = cast(BitSelection, self._selection), addresses.edges
        found = [
            edges[run] + selection.gaps_in(int(rows.starts[run]), int(rows.lengths[run]))
            for run in np.flatnonzero(gaps).tolist()
        ]
        stops = np.concatenate([*found, edges[-1:]])
        starts = np.append(0, stops[:-1] + 1)
        return addresses.at(Spans(starts, stops - starts))

    def _covering(self, spans: Spans) -> Spans:
        """Rows that hold these positions. Where spans go on from each other, so do these."""
        spans, pieces = spans.split(self._kept_edges)
        starts, stops = self._edges[pieces], self._edges[pieces + 1]
        for rows, positions, edge in (
            (starts, spans.starts, pieces),
            (stops, spans.stops, pieces + 1),
        ):
            inside = positions != self._kept_edges[edge]
            rows[inside] = self._selection.rows_at(positions[inside])
        return Spans(starts, stops - starts)


class UntilFaults:
    """Each chunk with a fault costs a scan of its piece. Once many have, all is scanned once."""

    def __init__(self, reader: SelectedReader, scanning: Callable[[], Reader]) -> None:
        self._reader: Reader = reader
        self._faults, self._scanning = reader.faults, scanning

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        if len(self._faults) >= _MOST_FAULTS:
            self._reader, self._faults = self._scanning(), []
        return self._reader.read(spans, submit)


class _Fault(NamedTuple):
    """Stands for a chunk's columns. The error itself would keep the decoder's buffers alive."""

    message: str
    nbytes: int = 0


def _attempt(work: Callable[[], Chunk], faults: list[None]) -> Chunk:
    try:
        return work()
    except DataError as error:  # perhaps about a row that is not kept
        faults.append(None)
        return cast(Chunk, [_Fault(str(error))])


def _unchanged(decoded: Task[Chunk], fields: Sequence[Field]) -> Chunk:
    if isinstance(fault := cast(object, decoded.result[0]), _Fault):
        raise DataError(fault.message)
    return decoded.result


class _Compaction:
    """Copies the kept rows out of one chunk, which has runs of `rows` at `places`."""

    def __init__(
        self,
        source: Source,
        edges: Integers,
        selection: Selection,
        trim: Trim | None,
        backend: Backend,
        rows: Spans,
        places: Integers,
    ) -> None:
        self._source, self._edges, self._selection = source, edges, selection
        self._backend, self._rows, self._places = backend, rows, places
        self._trim = trim
        self._picked: dict[int, tuple[Picks, int]] = {}  # for all groups of fields

    def __call__(self, decoded: Task[Chunk], fields: Sequence[Field]) -> Chunk:
        if isinstance(cast(object, decoded.result[0]), _Fault):
            # A scan would give another epoch's rows. Only sweeps select from those, and drop none.
            is_real = self._source.changes_with_epoch
            return _unchanged(decoded, fields) if is_real else self._scan(fields)
        takes = []
        for field, column in zip(fields, decoded.result, strict=True):
            stride = 1
            if self._trim and self._trim.cuts(field.leaf):
                part = Crop(WHOLE.limit, drop_last=self._trim.count)
                cut = self._backend.crop(column.offsets[0], part, None, 0).array
                column, stride = Column(column.values, (cut, *column.offsets[1:])), 2
            picks, count = self._picks(stride)
            takes.append(Take([column], field.layout, picks, [0, count]))
        return [gathered.column for gathered in self._backend.take(takes)]

    def in_place(self, decoded: Task[Chunk], fields: Sequence[Field]) -> Chunk:
        """Copies nothing. Only after a fault must the kept rows be put where they would lie."""
        if not isinstance(cast(object, decoded.result[0]), _Fault):
            return decoded.result
        columns, places = self(decoded, fields), self._kept_places()
        rows = np.zeros(places.max() + 1, np.int64)
        rows[places] = np.arange(len(places))
        picks, count = self._as_picks(rows)
        takes = [
            Take([column], field.layout, picks, [0, count])
            for field, column in zip(fields, columns, strict=True)
        ]
        return [gathered.column for gathered in self._backend.take(takes)]

    def _kept_places(self) -> Integers:
        kept = [self._selection.rows_in(start, stop) for start, stop in self._rows]
        for rows, shift in zip(kept, self._places - self._rows.starts, strict=True):
            rows += shift
        return kept[0] if len(kept) == 1 else np.concatenate(kept)

    def _picks(self, stride: int) -> tuple[Picks, int]:
        if stride not in self._picked:
            places = self._kept_places()
            self._picked[stride] = self._as_picks(places if stride == 1 else places * stride)
        return self._picked[stride]

    def _as_picks(self, rows: Integers) -> tuple[Picks, int]:
        (ids,) = self._backend.keep([rows])
        return self._backend.look_up(ids, ROW_MASK, None), len(rows)

    def _scan(self, fields: Sequence[Field]) -> Chunk:
        """Reads the rows again with Arrow, and drops the others before anything is checked."""
        source, columns, runs = self._source, columns_of(fields), []
        schema = retyped_schema(source.schema, selectable)
        for start, stop in self._rows:
            piece = int(self._edges.searchsorted(start, side="right")) - 1
            first, kept = int(self._edges[piece]), self._selection.rows_in(start, stop)
            tables = source.scan(piece, columns, max(stop - start, _LEAST_SCAN_ROWS))
            table = Cursor(source, piece, tables).read(start - first, stop - first)
            rows = Spans(kept - first, np.ones_like(kept))
            table = conform_table(table, schema).take(kept - start)
            runs.append((piece, rows, self._trim.table(table) if self._trim else table))
        # Run by run, for an error to name the right place.
        flat = [flatten_rows(source, *run, fields) for run in runs]
        if len(runs) > 1:
            table = pa.concat_tables(table for *_, table in runs)
            flat = [[flatten(table.column(field.leaf.column), field) for field in fields]]
        return self._backend.adopt(flat[0])
