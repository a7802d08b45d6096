"""A source with one more column, of weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.fields import Field
from merlin_lite._columns.flatten import flatten
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.reading import Chunk, Chunks, Reader, ReadOptions, Submit
from merlin_lite._sources.source import Bounds, Source, digest_of
from merlin_lite._sources.views.runs import by_chunk, runs_of
from merlin_lite._sources.views.selected import selection_digest
from merlin_lite._sources.views.view import View
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.gather import ROW_MASK
from merlin_lite.plan.selection import Selection
from merlin_lite.plan.spans import Integers, Spans, running_total


@dataclass(frozen=True)
class Weight:
    """A column that is `factor` in the `marked` rows, and 1 in the others."""

    name: str
    marked: Selection
    factor: float

    @property
    def field(self) -> pa.Field:
        return pa.field(self.name, pa.float32())

    def values(self, start: int, stop: int) -> npt.NDArray[Any]:
        values = np.ones(stop - start, np.float32)
        values[self.marked.rows_in(start, stop) - start] = self.factor
        return values


def add_weight(source: Source, weight: Weight) -> Source:
    if isinstance(source, MemorySource):
        values = pa.array(weight.values(0, len(source.table)))
        return source.changed(
            source.table.append_column(weight.field, values), values.buffers()[1].to_pybytes()
        )
    return WeightedSource(source, weight)


class WeightedSource(View):
    def __init__(self, base: Source, weight: Weight) -> None:
        super().__init__(base)
        self._weight, self.schema = weight, base.schema.append(weight.field)
        self._edges = running_total(base.piece_rows)

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        if stored := self._stored(columns):
            return self._with_weights(piece, columns, self.base.scan(piece, stored, batch_rows))
        start, stop = self._edges[piece : piece + 2].tolist()
        edges = [*range(start, stop, batch_rows), stop]
        return (pa.table({columns[0]: own}) for own in map(self._weight.values, edges, edges[1:]))

    def trickle(self, piece: int, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        if stored := self._stored(columns):
            return self._with_weights(piece, columns, self.base.trickle(piece, stored, size))
        return super().trickle(piece, columns, size)

    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        made = [field.name == self._weight.name for field in fields]
        if all(made):
            return super().reader(fields, backend, options)
        if not any(made):
            return self.base.reader(fields, backend, options)
        return _WeightedReader(self.base, self._weight, fields, backend, options)

    def has_nulls(self, leaf: Leaf) -> bool:
        return leaf.name != self._weight.name and self.base.has_nulls(leaf)

    def text_bytes(self, leaf: Leaf) -> Integers | int:
        return 0 if leaf.name == self._weight.name else self.base.text_bytes(leaf)

    def bounds(self, piece: int, leaf: Leaf) -> Bounds | None:
        return None if leaf.name == self._weight.name else self.base.bounds(piece, leaf)

    def files_lacking(self, leaf: Leaf) -> list[int]:
        return [] if leaf.name == self._weight.name else self.base.files_lacking(leaf)

    def fingerprint_of(self, pieces: Sequence[int]) -> str:
        weight = self._weight
        marks = [selection_digest(weight.marked, *self._edges[i : i + 2]) for i in pieces]
        own = ascii([weight.name, weight.factor, marks])
        return digest_of(self.base.fingerprint_of(pieces) + own)

    def _stored(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name != self._weight.name]

    def _with_weights(
        self, piece: int, columns: Sequence[str], tables: Iterator[pa.Table]
    ) -> Iterator[pa.Table]:
        weight, first = self._weight, int(self._edges[piece])
        if weight.name not in columns:
            yield from tables
            return
        for row, table in self._numbered(piece, tables):
            values = pa.array(weight.values(first + row, first + row + len(table)))
            yield table.add_column(list(columns).index(weight.name), weight.field, values)


class _WeightedReader:
    """Gives each chunk of the other fields its weights, at the same addresses."""

    def __init__(
        self,
        base: Source,
        weight: Weight,
        fields: Sequence[Field],
        backend: Backend,
        options: ReadOptions,
    ) -> None:
        self._name, self._complete = weight.name, partial(_complete, weight, backend)
        self._groups = [fields[group] for group in options.groups]
        stored = [field for field in fields if field.name != weight.name]
        self._stored_counts = [sum(field in stored for field in own) for own in self._groups]
        edges = np.unique(running_total(self._stored_counts)).tolist()
        groups = list(map(slice, edges, edges[1:]))
        self._reader = base.reader(
            stored, backend, replace(options, groups=groups, allows_gaps=False)
        )

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        addresses, decoded = self._reader.read(spans, submit)
        rows, places = runs_of(spans, addresses)
        runs, groups, tasks = by_chunk(places), iter(decoded), []
        for fields, stored in zip(self._groups, self._stored_counts, strict=True):
            chunks = next(groups) if stored else []
            if stored < len(fields):
                others, chunks = chunks, []
                for chunk in range(len(decoded[0])):
                    own, after = runs.get(chunk, []), others[chunk : chunk + 1]
                    own_rows = Spans(rows.starts[own], rows.lengths[own])
                    work = partial(self._complete, fields, own_rows, places[own] & ROW_MASK, after)
                    chunks.append(submit(work, after, urgent=True))
            tasks.append(chunks)
        return addresses, tasks


def _complete(
    weight: Weight,
    backend: Backend,
    fields: Sequence[Field],
    rows: Spans,
    places: Integers,
    others: list[Task[Chunk]],
) -> Chunk:
    values = np.ones((places + rows.lengths).max(initial=1), np.float32)
    for (start, stop), place in zip(rows, places.tolist(), strict=True):
        values[place : place + stop - start] = weight.values(start, stop)
    stored = (column for task in others for column in task.result)
    return [
        backend.adopt([flatten(pa.chunked_array([values]), field)])[0]
        if field.name == weight.name
        else next(stored)
        for field in fields
    ]
