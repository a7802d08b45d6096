"""Turning runs of rows into tasks, so that each run goes on from where the last read left it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias
from weakref import ref

import numpy as np

from merlin_lite._columns.fields import Field
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.kept import IDLE_READS, Kept, Memo
from merlin_lite._sources.reading import Chunk, Chunks, ReadOptions, Submit
from merlin_lite.plan.budget import MANY_COLUMNS
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers, Spans, running_total

# Decodes some fields of some rows of a piece, going on from a memo and updating it.
Decode: TypeAlias = Callable[[int, range, Sequence[Field], Memo], Chunk]
# Queues a chunk for each of some whole pieces.
QueueWhole: TypeAlias = Callable[[Sequence[int], Sequence[Field], Submit], list[Task[Chunk]]]

# Keeps a chunk's lists under the 2^31 elements that decoders can count.
_MOST_WHOLE_BYTES = 1 << 30


@dataclass
class _Stop:
    """Where a run ended. Its last tasks are not held, since their chunks would be too."""

    row: int
    read: int
    tasks: dict[int, "ref[Task[Chunk]]"] = field(default_factory=dict)  # by group


@dataclass
class _Whole:
    """A piece that is decoded once for all runs in it."""

    unread: int
    read: int = 0
    tasks: list[Task[Chunk]] = field(default_factory=list)  # by group


class _Run(NamedTuple):
    piece: int
    chunks: list[range]
    origin: _Stop | None
    stop: _Stop
    follows: bool  # whether it takes the cursor of the run before it, unless that is kept
    keeps: bool


class PieceReader:
    """A chunk holds just the rows that were asked for, unless its piece is kept whole."""

    def __init__(
        self,
        piece_rows: Integers,
        fields: Sequence[Field],
        options: ReadOptions,
        decode: Decode,
        queue_whole: QueueWhole,
        seeks: bool,
    ) -> None:
        self._piece_rows, self._options, self._seeks = piece_rows, options, seeks
        self._decode, self._queue_whole = decode, queue_whole
        self._groups = [fields[group] for group in options.groups]
        self._firsts = firsts = running_total(piece_rows)
        self._steps = options.chunk_rows(piece_rows)
        self._cuts = np.empty(0, np.int64)
        if density := options.density:
            uneven = (Spans.between(*firsts[i : i + 2]) for i in options.uneven)
            cuts = [own.starts[0] + density.cuts(own, options.chunk_bytes) for own in uneven]
            self._cuts = np.unique(np.concatenate(cuts))
        self._room = options.cursor_bytes
        # Thousands of columns are never decoded all at once, and a seek costs each only a page.
        self._kept, self._read = Kept(self._room, seeks and len(fields) > MANY_COLUMNS), 0
        self._stops: dict[int, list[_Stop]] = {}
        self._wholes: dict[int, _Whole] = {}

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        self._read += 1
        cut, pieces = spans.sorted().split(self._firsts)
        starts = cut.starts - self._firsts[pieces]
        ranges = map(range, starts.tolist(), (starts + cut.lengths).tolist())
        by_piece = groupby(zip(pieces.tolist(), ranges, strict=True), lambda pair: pair[0])
        asked = {piece: [rows for _, rows in pairs] for piece, pairs in by_piece}

        wholes = self._choose_wholes(asked)
        fresh = [piece for piece, whole in wholes.items() if not whole.tasks]
        runs = [run for p, own in asked.items() if p not in wholes for run in self._runs(p, own)]
        tasks = []
        for group, fields in enumerate(self._groups):
            for piece, task in zip(fresh, self._queue_whole(fresh, fields, submit), strict=True):
                wholes[piece].tasks.append(task)
            tasks.append([whole.tasks[group] for whole in wholes.values()])
            tasks[-1] += self._queue(group, runs, submit)
        self._forget()

        firsts = self._firsts[list(wholes)].tolist()
        firsts += [self._firsts[run.piece] + rows.start for run in runs for rows in run.chunks]
        order = np.argsort(firsts)
        edges = np.append(np.array(firsts, np.int64)[order], self._firsts[-1])
        spans, cells = spans.split(edges)
        return Spans((order[cells] << ROW_BITS) + spans.starts - edges[cells], spans.lengths), tasks

    def _choose_wholes(self, asked: dict[int, list[range]]) -> dict[int, _Whole]:
        options, sizes = self._options, self._options.piece_bytes
        room, chosen = self._room - int(sizes[list(self._wholes)].sum()), {}
        for piece, runs in asked.items():
            rows, size, wanted = self._piece_rows[piece], sizes[piece], sum(map(len, runs))
            if piece not in self._wholes:
                is_shared = len(runs) > 1 and not self._seeks
                is_small = size <= max(options.chunk_bytes, self._room // 4)
                if piece in options.uneven or size > _MOST_WHOLE_BYTES:
                    continue
                if wanted < rows or size > options.chunk_bytes:
                    if size > room or not (options.use_cudf or (is_shared and is_small)):
                        continue
                    room -= size
                self._wholes[piece] = _Whole(int(rows))
            chosen[piece] = whole = self._wholes[piece]
            whole.unread, whole.read = whole.unread - wanted, self._read
        return chosen

    def _runs(self, piece: int, asked: list[range]) -> list[_Run]:
        stops, runs = self._stops.pop(piece, []), list[_Run]()
        for rows in asked:
            passed = [stop for stop in stops if stop.row <= rows.start]
            origin = max(passed, key=lambda stop: stop.row, default=None)
            stops = [stop for stop in stops if stop is not origin]
            # Runs that have yet to show that they go on share one cursor, which the last keeps.
            keeps = self._seeks or origin is not None or rows is asked[-1]
            keeps = keeps and rows.stop < self._piece_rows[piece]
            follows, stop = bool(runs) and not self._seeks, _Stop(rows.stop, self._read)
            runs.append(_Run(piece, self._chunks(piece, rows), origin, stop, follows, keeps))
        self._stops[piece] = stops + [run.stop for run in runs]
        return runs

    def _chunks(self, piece: int, rows: range) -> list[range]:
        first = self._firsts[piece]
        low, high = self._cuts.searchsorted([first + rows.start, first + rows.stop])
        edges = {*rows[:: self._steps[piece]], *(self._cuts[low:high] - first).tolist(), rows.stop}
        return [range(*pair) for pair in pairwise(sorted(edges))]

    def _queue(self, group: int, runs: list[_Run], submit: Submit) -> list[Task[Chunk]]:
        tasks: list[Task[Chunk]] = []
        fields, going_on = self._groups[group], sum(run.keeps for run in runs)
        room = self._kept.limit // max(1, going_on) // len(self._groups)
        for piece, chunks, origin, stop, follows, keeps in runs:
            if not follows:
                relay = _Relay(self._decode, self._kept, piece, fields, self._read, room)
            relay.end = self._end(piece, stop.row)
            last = origin.tasks[group]() if origin else None
            after = [*filter(None, [last]), *(tasks[-1:] if follows else ())]
            for rows in chunks:
                take = (group, piece, origin.row) if origin and rows is chunks[0] else None
                put = (group, piece, stop.row) if keeps and rows is chunks[-1] else None
                tasks.append(submit(partial(relay.decode, rows, take, put), after))
                after = tasks[-1:]
            stop.tasks[group] = ref(tasks[-1])
        return tasks

    def _end(self, piece: int, row: int) -> int | None:
        """Where a run that has come to this row of the piece will stop."""
        ends, first = self._options.ends, int(self._firsts[piece])
        number = bisect_left(ends, first + row)
        return ends[number] - first if number < len(ends) else None

    def _forget(self) -> None:
        oldest = self._read - IDLE_READS
        stops = ((p, [s for s in own if s.read >= oldest]) for p, own in self._stops.items())
        self._stops = {piece: own for piece, own in stops if own}
        # A piece that no run is in any more would take the room of one that is.
        wholes = self._wholes.items()
        self._wholes = {p: own for p, own in wholes if own.unread > 0 and own.read == self._read}
        self._kept.limit = self._room - int(self._options.piece_bytes[list(self._wholes)].sum())


@dataclass
class _Relay:
    """Hands a memo from task to task. It knows of no task, so that they form no cycle."""

    work: Decode
    kept: Kept
    piece: int
    fields: Sequence[Field]
    read: int
    room: int
    end: int | None = None
    memo: Memo = field(default_factory=Memo)

    def decode(
        self, rows: range, take: tuple[int, ...] | None, put: tuple[int, ...] | None
    ) -> Chunk:
        memo, self.memo = (take and self.kept.take(take)) or self.memo, Memo()
        memo.room, memo.end = self.room, self.end
        chunk = self.work(self.piece, rows, self.fields, memo)
        if not (put and self.kept.put(put, memo, self.read)):
            self.memo = memo
        return chunk
