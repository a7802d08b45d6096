"""Reading the kept rows of a source with the source's own decoders."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from merlin_lite._columns.fields import Field
from merlin_lite._columns.flatten import flatten
from merlin_lite._columns.retype import conform_table, retyped_schema, selectable
from merlin_lite._errors import DataError
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.cursor import Cursor
from merlin_lite._sources.reader import columns_of, flatten_rows
from merlin_lite._sources.reading import Chunk, Chunks, ReadOptions, Submit
from merlin_lite._sources.source import Source
from merlin_lite.backends.layout import Picks, Take
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.selection import Selection
from merlin_lite.plan.spans import Integers, Spans, running_total

_ROW_MASK = (1 << ROW_BITS) - 1
_LEAST_SCAN_ROWS = 1024


class SelectedReader:
    """Takes spans of positions. Each chunk is cut down to its kept rows as soon as it is decoded.

    `options` describe `source`, with all of its rows.
    """

    def __init__(
        self,
        source: Source,
        selection: Selection,
        fields: Sequence[Field],
        backend: Backend,
        options: ReadOptions,
    ) -> None:
        self._reader = source.reader(fields, backend, options)
        self._selection, self._groups = selection, [fields[group] for group in options.groups]
        self._edges = running_total(source.piece_rows)
        self._kept_edges = selection.count_before(self._edges)
        self._is_whole = np.diff(self._kept_edges) == source.piece_rows
        self._compaction = partial(_Compaction, source, self._edges, selection, backend)

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        def attempt(
            work: Callable[[], Chunk], after: Sequence[Task[Chunk]], urgent: bool = False
        ) -> Task[Chunk]:
            return submit(partial(_attempt, work), after, urgent)

        rows = self._covering(spans)
        addresses, decoded = self._reader.read(rows, attempt)

        # Runs, each in one piece and one chunk. Those with no kept row are of no more use.
        edges = np.union1d(rows.edges, addresses.edges)
        runs = Spans(edges[:-1], np.diff(edges))
        rows, places = rows.at(runs), addresses.at(runs).starts
        counts = self._selection.count_before(rows.stops)
        counts -= self._selection.count_before(rows.starts)
        used = counts > 0
        rows, places, counts = (
            Spans(rows.starts[used], rows.lengths[used]),
            places[used],
            counts[used],
        )
        is_whole = self._is_whole[self._edges.searchsorted(rows.starts, side="right") - 1]

        runs_of: dict[int, list[int]] = {}
        for run, chunk in enumerate((places >> ROW_BITS).tolist()):
            runs_of.setdefault(chunk, []).append(run)
        places &= _ROW_MASK
        finishers: list[Callable[[Task[Chunk], Sequence[Field]], Chunk]] = []
        for number, own in enumerate(runs_of.values()):
            if is_whole[own].all():
                finishers.append(_unchanged)
            else:
                own_rows = Spans(rows.starts[own], rows.lengths[own])
                finishers.append(self._compaction(own_rows, places[own]))
                places[own] = running_total(counts[own])[:-1]
            places[own] += number << ROW_BITS
        tasks = [
            [
                submit(partial(finish, chunks[chunk], fields), [chunks[chunk]], urgent=True)
                for chunk, finish in zip(runs_of, finishers, strict=True)
            ]
            for fields, chunks in zip(self._groups, decoded, strict=True)
        ]
        return Spans(places, counts), tasks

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


class _Fault(NamedTuple):
    """Stands for a chunk's columns. The error itself would keep the decoder's buffers alive."""

    message: str
    nbytes: int = 0


def _attempt(work: Callable[[], Chunk]) -> Chunk:
    try:
        return work()
    except DataError as error:  # perhaps about a row that is not kept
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
        backend: Backend,
        rows: Spans,
        places: Integers,
    ) -> None:
        self._source, self._edges, self._selection = source, edges, selection
        self._backend, self._rows, self._places = backend, rows, places
        self._picked: tuple[Picks, int] | None = None  # for all groups of fields

    def __call__(self, decoded: Task[Chunk], fields: Sequence[Field]) -> Chunk:
        if isinstance(cast(object, decoded.result[0]), _Fault):
            return self._scan(fields)
        picks, count = self._picked = self._picked or self._pick()
        takes = [
            Take([column], field.layout, picks, [0, count])
            for field, column in zip(fields, decoded.result, strict=True)
        ]
        return [gathered.column for gathered in self._backend.take(takes)]

    def _pick(self) -> tuple[Picks, int]:
        kept = [self._selection.rows_in(start, stop) for start, stop in self._rows]
        for rows, shift in zip(kept, self._places - self._rows.starts, strict=True):
            rows += shift
        (places,) = self._backend.keep([kept[0] if len(kept) == 1 else np.concatenate(kept)])
        return self._backend.look_up(places, _ROW_MASK, None), len(places)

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
            runs.append((piece, rows, conform_table(table, schema).take(kept - start)))
        # Run by run, for an error to name the right place.
        flat = [flatten_rows(source, *run, fields) for run in runs]
        if len(runs) > 1:
            table = pa.concat_tables(table for *_, table in runs)
            flat = [[flatten(table.column(field.leaf.column), field) for field in fields]]
        return self._backend.adopt(flat[0])
