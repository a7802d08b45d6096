"""One pass that adds the values of some columns to their summaries, on threads or on a cluster."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._columns.arrow_types import Leaf, is_bytes, is_list, plain
from merlin_lite._columns.flatten import is_worth_keeping_encoded
from merlin_lite._fitting.counter import Counter
from merlin_lite._fitting.dictionaries import decoded_tally
from merlin_lite._parallel.dask_client import ClientRef
from merlin_lite._parallel.runner import choose_client, run_tasks
from merlin_lite._parallel.threads import while_wanted
from merlin_lite._sources.reader import stored_bytes
from merlin_lite._sources.source import Source
from merlin_lite.plan.spans import running_total

# Decoded bytes: what a thread holds at a time, and what a task reads.
_PART_BYTES, _TASK_BYTES = 16 << 20, 32 << 20
# A column's strings in one piece are decoded on their own if they are so many, and so small.
_LEAST_DECODED, _MOST_DECODED_BYTES = 16_384, 64 << 20
# Threads that read other columns never wait for each other's summaries.
_COLUMNS_AT_ONCE = 4


class Summary(Protocol):
    def add(self, values: pa.Array) -> None: ...

    def export(self) -> Any:
        """What `merge` takes. It pickles."""

    def merge(self, exported: Any, /) -> None: ...


class Job(NamedTuple):
    leaves: list[Leaf]
    start: Callable[[], Summary]


class _Task(NamedTuple):
    columns: list[str]
    pieces: list[tuple[int, int]]  # and how many rows of each to read at a time
    decoded: set[tuple[int, str]]  # the pieces and columns that are worth `decoded_tally`


def summarise(
    source: Source,
    jobs: Sequence[Job],
    totals: Sequence[Summary],
    table_bytes: int,
    progress: str | None,
    named: ClientRef,
) -> None:
    """Add all rows to each job's total. Counters spill once they take `table_bytes` together."""
    locks = [threading.Lock() for _ in jobs]
    counters = {i: total for i, total in enumerate(totals) if isinstance(total, Counter)}
    sizes = dict.fromkeys(counters, 0)

    def update(job: int, change: Callable[[Any], None], part: Any) -> None:
        with locks[job]:
            change(part)
            if job in counters:
                sizes[job] = counters[job].nbytes
        while sum(sizes.values()) > table_bytes:
            with locks[largest := max(sizes, key=sizes.__getitem__)]:
                if sum(sizes.values()) > table_bytes:  # or another thread has just spilled
                    counters[largest].spill()
                    sizes[largest] = 0

    def add_here(shared: tuple[Source, Sequence[Job]], task: _Task) -> dict[int, Any]:
        for job, part in _read(*shared, task):
            update(job, partial(_include, totals[job]), part)
        return {}

    tasks, rows = _tasks(source, jobs)
    # A frame would cost more to send than to count, and Dask's runs on its cluster anyway.
    client = choose_client(named, source) if source.pieces_by_file() else None
    run = add_here if client is None else _add_elsewhere
    results = run_tasks(run, (source, jobs), tasks, progress=progress, rows=rows, client=client)
    with closing(results):
        for exported in results:
            for job, part in exported.items():
                update(job, totals[job].merge, part)


def _add_elsewhere(shared: tuple[Source, Sequence[Job]], task: _Task) -> dict[int, Any]:
    summaries: dict[int, Summary] = {}
    for job, part in _read(*shared, task):
        if job not in summaries:
            summaries[job] = shared[1][job].start()
        _include(summaries[job], part)
    return {job: summary.export() for job, summary in summaries.items()}


def _include(summary: Summary, part: pa.Array | pa.RecordBatch) -> None:
    (summary.merge if isinstance(part, pa.RecordBatch) else summary.add)(part)


def _tasks(source: Source, jobs: Sequence[Job]) -> tuple[list[_Task], list[int]]:
    """They follow from the data alone. Also each one's share of the rows, for a progress bar."""
    names = list(dict.fromkeys(leaf.column for job in jobs for leaf in job.leaves))
    width = max(1, len(names)) if source.row_major else _COLUMNS_AT_ONCE
    groups = [names[start : start + width] for start in range(0, len(names), width)]
    strings = {leaf.name for job in jobs for leaf in job.leaves if is_bytes(leaf.type)}
    rows, found = source.piece_rows, []
    read = source.rows_read  # a view's pieces are decoded whole
    for place, group in enumerate(groups):
        by_column = {name: stored_bytes(source, name) for name in group}
        sizes = np.maximum(1, np.sum(list(by_column.values()), axis=0))
        steps = np.maximum(1, rows * np.minimum(1, _PART_BYTES / sizes)).astype(np.int64).tolist()
        task_of_piece = (running_total(sizes) // _TASK_BYTES).tolist()
        for _, run in itertools.groupby(np.flatnonzero(rows).tolist(), task_of_piece.__getitem__):
            pieces = list(run)
            share = (int(rows[pieces].sum()) + place) // len(groups)
            decoded = {
                (piece, name)
                for piece, name in itertools.product(pieces, strings.intersection(group))
                if read[piece] >= _LEAST_DECODED
                and by_column[name][piece] / rows[piece] * read[piece] <= _MOST_DECODED_BYTES
            }
            found.append(
                (_Task(group, [(piece, steps[piece]) for piece in pieces], decoded), share)
            )
    found.sort(key=lambda pair: pair[0].pieces[0][0])
    return [task for task, _ in found], [share for _, share in found]


def _read(source: Source, jobs: Sequence[Job], task: _Task) -> Iterator[tuple[int, Any]]:
    """Each job's values, as arrays or as tallies."""
    wanted = [(i, leaf) for i, job in enumerate(jobs) for leaf in job.leaves]
    wanted = [(job, leaf) for job, leaf in wanted if leaf.column in task.columns]
    for piece, step in while_wanted(task.pieces):
        rest = []
        for job, leaf in wanted:
            is_decoded = (piece, leaf.name) in task.decoded
            if is_decoded and (tally := decoded_tally(source, piece, leaf, _MOST_DECODED_BYTES)):
                yield job, tally
            else:
                rest.append((job, leaf))
        if not rest:
            continue
        rows, columns = 0, list(dict.fromkeys(leaf.column for _, leaf in rest))
        for table in while_wanted(source.scan(piece, columns, step)):
            rows += len(table)
            for job, leaf in rest:
                for chunk in table[leaf.column].chunks:
                    yield job, _leaf_values(chunk, leaf)
        if rows != source.piece_rows[piece]:
            raise source.miscounted(piece, f"{rows:,}")


def _leaf_values(array: pa.Array, leaf: Leaf) -> pa.Array:
    path = iter(leaf.path)
    while not is_worth_keeping_encoded(array):
        array = plain(array)
        if pa.types.is_struct(array.type):
            array = pc.struct_field(array, [array.type.get_field_index(next(path))])
        elif is_list(array.type):
            array = array.flatten()
        else:
            break
    return array
