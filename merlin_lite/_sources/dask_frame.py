"""A Dask or dask-cuDF frame as a source. A piece is a partition."""

import pickle
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.base import get_scheduler
from dask.dataframe.utils import make_meta

from merlin_lite._arguments import listing
from merlin_lite._columns.arrays import is_instance
from merlin_lite._columns.arrow_types import Leaf, is_text, leaves
from merlin_lite._columns.pandas_index import index_columns, named_levels
from merlin_lite._columns.retype import conform_table, one_array
from merlin_lite._columns.row_sizes import slices, varying
from merlin_lite._columns.unify import unify_schemas
from merlin_lite._errors import DataError
from merlin_lite._parallel.dask_client import ClientRef, current_client, has_inherited_client
from merlin_lite._parallel.once import map_once
from merlin_lite._parallel.threads import result_of
from merlin_lite._sources.frames import choose_columns, frame_to_table
from merlin_lite._sources.memory import MemorySource, content_bytes
from merlin_lite._sources.reader import ScannedSource
from merlin_lite._sources.source import Source, digest_of
from merlin_lite.plan.spans import Integers

_PRINTED_CONTAINER = r"(?s)^(\[.*\]|\{.*\})$"


@dataclass(frozen=True)
class _Summary:
    """What the counting pass brings back from a partition."""

    rows: int
    stored_schema: bytes  # in a form that may pass between ranks
    value_counts: dict[str, int]  # by leaf
    excess: dict[str, int]  # by column
    with_nulls: set[str]
    printed: dict[str, bool | None]  # whether a column's strings look like lists or dicts
    fingerprint: str
    checksums: dict[str, int]  # by column, of all its values in order

    @property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.stored_schema))


class DaskSource(ScannedSource):
    row_major = True
    _held: Mapping[int, pa.Table] | None = None

    def __init__(self, frame: Any, wanted: Sequence[str] | None, named: ClientRef) -> None:
        labels = list(frame.columns)
        positions = choose_columns([*labels, *named_levels(make_meta(frame)).values()], wanted)
        chosen = [labels[i] for i in positions if i < len(labels)]
        futures = _futures_of(frame)
        # Kept, since `as_current()` does not reach the loader's threads.
        client = named.required() or _default_client() or (futures[0].client if futures else None)
        self._client, self._is_persisted, self._wanted = ClientRef(client), bool(futures), wanted
        # This passes the choice of columns on to readers. Full optimisation would also merge
        # partitions as Dask sees fit, and the shuffled order depends on them.
        # How Dask plans a shuffle depends on the current client.
        with nullcontext() if client is None else client.as_current():
            self._partitions = frame[chosen].simplify().to_delayed(optimize_graph=False)
        self._gpu = _current_gpu() if is_instance(frame, "dask_cudf", "DataFrame") else None

        tasks = [dask.delayed(_summarise)(table) for table in self.delayed_pieces()]

        def name() -> str:
            # One recipe may give each rank rows of its own, as from a local disk.
            (first,) = self._compute(tasks[:1])
            return ascii([dask.base.tokenize(frame), wanted, first.fingerprint, first.checksums])

        # In one go, as partitions may share much of their work.
        self._summaries: list[_Summary]
        (self._summaries,) = map_once(name, self._compute, [tasks], 1, [_Summary])
        self.piece_rows = np.array([summary.rows for summary in self._summaries], np.int64)
        # `meta` cannot tell what an object column holds, and neither can an empty partition.
        filled = np.flatnonzero(self.piece_rows).tolist() or [0]
        names = {*map(str, chosen), *index_columns(self._summaries[filled[0]].schema)}
        for piece in filled:
            if odd := sorted(names ^ set(self._summaries[piece].schema.names)):
                raise DataError(
                    f"The columns of {self.describe(piece)} differ from the frame's in "
                    f"{listing(odd)}. Correct its meta=, or the function that makes it."
                )
        self.schema = unify_schemas((self.describe(i), self._summaries[i].schema) for i in filled)
        if self._gpu is None and dask.config.get("dataframe.convert-string", None) is not False:
            self._refuse_printed_lists()

    def __getstate__(self) -> bytes:
        # Graphs often hold lambdas.
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        if self._held is None:
            (table,) = self._compute([self._delayed_table(self._partitions[piece])])
        else:
            table = self._held[piece]
        if len(table) != self.piece_rows[piece]:
            raise self._changed(piece, f"from {self.piece_rows[piece]:,} rows to {len(table):,}")
        if pa.ipc.read_schema(table.schema.serialize()) != self._summaries[piece].schema:
            raise self._changed(piece, "its columns or their types")
        # Ranks and resumed passes take a partition's rows by position.
        for name in columns:
            if _checksum(table[name]) != self._summaries[piece].checksums[name]:
                raise self._changed(piece, f"the order of its rows, or its values in {name!r}")
        return slices(conform_table(table.select(columns), self.schema), batch_rows)

    def delayed_pieces(self) -> list[Any]:
        return list(map(self._delayed_table, self._partitions))

    def holding(self, pieces: Mapping[int, pa.Table]) -> Source:
        held = object.__new__(DaskSource)  # `copy` would pickle the graph
        vars(held).update(vars(self), _partitions=[], _held=pieces)
        return held

    def value_counts(self, leaf: Leaf) -> Integers:
        return np.array([s.value_counts.get(leaf.name, 0) for s in self._summaries], np.int64)

    def excess(self, column: str) -> Integers:
        return np.array([s.excess.get(column, 0) for s in self._summaries], np.int64)

    def has_nulls(self, leaf: Leaf) -> bool:
        return not leaf.lengths and any(leaf.column in s.with_nulls for s in self._summaries)

    def describe(self, piece: int) -> str:
        return f"partition {piece} of the Dask frame"

    def fingerprint(self) -> str:
        return digest_of("".join(summary.fingerprint for summary in self._summaries))

    def stamp(self) -> str:
        return digest_of(ascii([summary.checksums for summary in self._summaries]))

    def _delayed_table(self, partition: Any) -> Any:
        return dask.delayed(partial(_to_table, wanted=self._wanted))(partition)

    def _compute(self, tasks: list[Any]) -> list[Any]:
        """On the client, or whichever scheduler Dask is set to use."""
        if (client := self._client.usable()) is not None:
            return list(dask.compute(*tasks, scheduler=client.get))
        if self._is_persisted and current_client() is None:
            raise _no_client("This Dask frame was persisted on a cluster")
        try:
            return self._compute_by_default(tasks)
        except RuntimeError as error:
            if "P2P" in str(error) and current_client() is None:
                raise _no_client("This Dask frame has a P2P shuffle on a cluster") from error
            raise

    def _compute_by_default(self, tasks: list[Any]) -> list[Any]:
        if has_inherited_client():
            return list(dask.compute(*tasks, scheduler="synchronous"))
        if self._gpu is None or get_scheduler() is not None:
            return list(dask.compute(*tasks))
        import cupy

        # Dask's own threads would all work on GPU 0, wherever the frame lives.
        with ThreadPoolExecutor(1, initializer=cupy.cuda.Device(self._gpu).use) as thread:
            return list(result_of(thread.submit(dask.compute, *tasks, scheduler="synchronous")))

    def _refuse_printed_lists(self) -> None:
        for name in self.schema.names:
            if {summary.printed.get(name) for summary in self._summaries} - {None} == {True}:
                raise DataError(
                    f"Column {name!r} of the Dask frame holds strings such as '[1, 2]', which "
                    "Dask makes of the lists and dicts in object columns. Call dask.config.set("
                    '{"dataframe.convert-string": False}) before you make the frame, or leave '
                    "the column out with columns=. That setting also admits real strings."
                )

    def _changed(self, piece: int, how: str) -> DataError:
        return DataError(
            f"Since the Dataset was opened, {self.describe(piece)} has changed {how}. Open it "
            "again if its files changed. If it comes from a shuffle, a merge or anything random, "
            "pass frame.persist(), or for several ranks save it with frame.to_parquet()."
        )


def _default_client() -> Any:
    """The current client, unless Dask is set to use another scheduler."""
    client = current_client()
    return client if client is not None and get_scheduler() == client.get else None


def _futures_of(frame: Any) -> list[Any]:
    if "distributed" not in sys.modules:
        return []
    from distributed import futures_of

    return list(futures_of(frame))


def _no_client(cause: str) -> DataError:
    return DataError(
        f"{cause}, but this process has no client for it. Keep the client open "
        "and pass num_workers=0, or save the frame with to_parquet and load the files."
    )


def _to_table(partition: Any, wanted: Sequence[str] | None) -> pa.Table:
    """`meta` may be wrong about the index, so the partition's own counts."""
    levels = [n for n in named_levels(partition).values() if wanted is None or n in wanted]
    return frame_to_table(partition, [*map(str, partition.columns), *levels])


def _checksum(column: pa.ChunkedArray) -> int:
    checksum = 0
    for block in content_bytes(one_array(column)):
        checksum = zlib.crc32(block, checksum)
    return checksum


def _summarise(table: pa.Table) -> _Summary:
    source = MemorySource(table)
    in_lists = [leaf for field in table.schema for leaf in leaves(field) if leaf.lengths]
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return _Summary(
        len(table),
        table.schema.serialize().to_pybytes(),
        {leaf.name: int(source.value_counts(leaf)[0]) for leaf in in_lists},
        {name: source.excess(name) for name in varying(table.schema, columns)},
        {name for name, column in columns.items() if column.null_count},
        {name: _looks_printed(column) for name, column in columns.items()},
        source.fingerprint(),
        {name: _checksum(column) for name, column in columns.items()},
    )


def _looks_printed(column: pa.ChunkedArray) -> bool | None:
    if not is_text(column.type) or column.null_count == len(column):
        return None
    sample = column.drop_null()[:100].cast(pa.large_string())
    return bool(pc.all(pc.match_substring_regex(sample, _PRINTED_CONTAINER)).as_py())


def _current_gpu() -> int:
    import cupy

    return int(cupy.cuda.Device().id)
