"""Several sources, one after another, each with a set number of rows in every epoch.

A source is an endless repetition of its rows, of which each epoch takes the next `quota`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf, leaves, stored_dtype
from merlin_lite._columns.fields import Field
from merlin_lite._columns.retype import conform_table
from merlin_lite._columns.unify import unify_schemas
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.reader import columns_of, decoded_bytes, stored_bytes
from merlin_lite._sources.reading import Chunk, Chunks, Reader, ReadOptions, Submit
from merlin_lite._sources.source import Source, digest_of
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers, Spans, running_total

# A piece holds several repeats of a source that has fewer rows.
_LEAST_PIECE_ROWS = 65_536


class MixedSource(Source):
    """Its pieces, and so `scan`, are those of epoch 0."""

    # A source's two ends may each lie inside a lane, and two lanes are under 2% of a batch.
    least_lanes = 128

    def __init__(self, sources: Sequence[Source], quotas: Sequence[int]) -> None:
        """It has the columns that all sources have, where one type can hold their values."""
        self.sources, self.quotas = list(sources), list(quotas)
        shared = set.intersection(*(set(source.schema.names) for source in sources))
        self.schema = unify_schemas(
            (
                (f"dataset {number}", pa.schema(f for f in source.schema if f.name in shared))
                for number, source in enumerate(sources)
            ),
            wanted=(),
        )
        self._sizes = [int(source.piece_rows.sum()) for source in sources]
        by_source = [_piece_rows(s.piece_rows, q) for s, q in zip(sources, quotas, strict=True)]
        self.piece_rows = np.concatenate(by_source)
        self._owners = np.repeat(np.arange(len(sources)), list(map(len, by_source)))
        self._starts = np.concatenate([running_total(rows)[:-1] for rows in by_source])
        self._used = used = [s for s, quota in zip(sources, quotas, strict=True) if quota]
        self.row_major = any(source.row_major for source in used)
        self.is_remote = any(source.is_remote for source in used)
        self.decodes_on_gpu = any(source.decodes_on_gpu for source in used)
        self.changes_with_epoch = any(q and q % n for q, n in zip(quotas, self._sizes, strict=True))

    def with_sources(self, views: Sequence[Source]) -> "MixedSource":
        """A view of each source in its place, whose rows come as often as they did."""
        quotas = []
        for view, quota, size in zip(views, self.quotas, self._sizes, strict=True):
            asked = quota * int(view.piece_rows.sum())
            quotas.append(asked and max(1, (2 * asked + size) // (2 * size)))
        return MixedSource(views, quotas)

    @property
    def rows_read(self) -> Integers:
        return self._spread([source.rows_read for source in self.sources])

    def parts(self) -> list[Source]:
        return self._used

    def origins(self) -> list[Source]:
        return [origin for source in self.sources for origin in source.origins()]

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        source, runs = self._locate(piece, 0, int(self.piece_rows[piece]))
        for own, _, rows in runs:
            is_whole = rows == source.piece_rows[own]  # or else it is the first so many rows
            for table in source.scan(own, columns, batch_rows):
                yield conform_table(table if is_whole else table.slice(0, rows), self.schema)
                if (rows := rows - len(table)) <= 0 and not is_whole:
                    break

    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        total, readers = max(1, sum(self.quotas)), []
        for source, quota in zip(self.sources, self.quotas, strict=True):
            own = [_as_stored_in(source, field) for field in fields]
            stored = sum(stored_bytes(source, name) for name in columns_of(own))
            decoded = sum(decoded_bytes(source, field) for field in own)
            own_options = replace(
                options,
                piece_bytes=np.maximum(stored, decoded),
                use_cudf=options.use_cudf and source.decodes_on_gpu,
                cursor_bytes=options.cursor_bytes * quota // total,
                ends=(),
            )
            readers.append(source.reader(own, backend, own_options))
        return _MixedReader(readers, self._sizes, self.quotas, options)

    def value_counts(self, leaf: Leaf) -> Integers:
        return self._spread([source.value_counts(leaf) for source in self.sources])

    def text_bytes(self, leaf: Leaf) -> Integers:
        return self._spread([source.text_bytes(leaf) for source in self.sources])

    def has_nulls(self, leaf: Leaf) -> bool:
        return any(source.has_nulls(leaf) for source in self._used)

    def describe(self, piece: int) -> str:
        source, ((own, _, _),) = self._locate(piece, 0, 1)
        return source.describe(own)

    def describe_row(self, piece: int, row: int) -> str:
        source, ((own, first, _),) = self._locate(piece, row, row + 1)
        return source.describe_row(own, first)

    def fingerprint(self) -> str:
        pairs = zip(self.sources, self.quotas, strict=True)
        return digest_of(ascii([(source.fingerprint(), quota) for source, quota in pairs if quota]))

    def _locate(
        self, piece: int, start: int, stop: int
    ) -> tuple[Source, list[tuple[int, int, int]]]:
        """The source of some rows of a piece, and their runs there: piece, first row, length."""
        owner = self._owners[piece]
        source, asked = self.sources[owner], Spans([self._starts[piece] + start], [stop - start])
        edges = running_total(source.piece_rows)
        rows, pieces = _wrapped(asked, self._sizes[owner]).split(edges)
        runs = np.column_stack([pieces, rows.starts - edges[pieces], rows.lengths])
        return source, runs.tolist()

    def _spread(self, amounts: Sequence[Integers | int]) -> Integers:
        """From each source's pieces to ours. Later epochs have other rows, so none is light."""
        spread = np.zeros_like(self.piece_rows)
        for owner in np.unique(self._owners).tolist():
            rows, own = self.sources[owner].piece_rows, self._owners == owner
            total, size = running_total(amounts[owner] * (rows > 0)), self._sizes[owner]
            repeats, edges = np.divmod(running_total(self.piece_rows[own]), size)
            first = np.diff(repeats * total[-1] + np.interp(edges, running_total(rows), total))
            spread[own] = np.ceil(np.maximum(first, self.piece_rows[own] * (total[-1] / size)))
        return spread


class _MixedReader:
    def __init__(
        self, readers: list[Reader], sizes: list[int], quotas: list[int], options: ReadOptions
    ) -> None:
        self._readers, self._sizes, self._groups = readers, sizes, options.groups
        self._edges = running_total(quotas)
        self._firsts = [options.epoch * q % max(1, n) for q, n in zip(quotas, sizes, strict=True)]

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        spans, owners = spans.split(self._edges)
        tasks: list[list[Task[Chunk]]] = [[] for _ in self._groups]
        found, places, done = [], np.zeros_like(spans.starts), 0
        for owner in np.unique(owners).tolist():
            own = owners == owner
            starts = spans.starts[own] - self._edges[owner] + self._firsts[owner]
            asked = Spans(starts, spans.lengths[own])
            rows = _wrapped(asked, self._sizes[owner])
            # Repeats of a small source are decoded once.
            distinct = rows.sorted()
            addresses, chunks = self._readers[owner].read(distinct, submit)
            repeated = distinct.find(rows)
            assert repeated is not None
            addresses = addresses.at(repeated)
            found.append(Spans(addresses.starts + (len(tasks[0]) << ROW_BITS), addresses.lengths))
            places[own], done = done + asked.edges[:-1], done + asked.total
            for group, more in zip(tasks, chunks, strict=True):
                group += more
        return Spans.chain(found).at(Spans(places, spans.lengths)), tasks


def _wrapped(spans: Spans, size: int) -> Spans:
    """Each value modulo `size`."""
    spans = Spans(spans.starts % size, spans.lengths)
    spans, _ = spans.split(np.arange(0, spans.stops.max() + size, size))
    return Spans(spans.starts % size, spans.lengths)


def _piece_rows(own: Integers, quota: int) -> Integers:
    """A source's pieces, repeated and cut off at `quota` rows."""
    if not quota:
        return own[:0]
    size = int(own.sum())
    if size < min(quota, _LEAST_PIECE_ROWS):
        own = np.array([size := _LEAST_PIECE_ROWS // size * size])
    edges = running_total(np.tile(own, -(-quota // size)))
    return np.diff(np.unique(np.minimum(edges, quota)))


def _as_stored_in(source: Source, field: Field) -> Field:
    """The same result, from the type that one source has, which may be narrower than the mix's."""
    own = next(
        leaf for leaf in leaves(source.schema.field(field.leaf.column)) if leaf.name == field.name
    )
    stored = stored_dtype(own.type)
    if stored is None or field.encoder or field.time_type or pa.types.is_null(own.type):
        stored = field.stored
    return replace(field, leaf=replace(field.leaf, type=own.type), stored=stored)
