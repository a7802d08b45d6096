"""Iterating over one pass."""

import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from merlin_lite._epochs.passes import Pass
from merlin_lite._epochs.progress import Progress
from merlin_lite._epochs.workers import WorkerShare
from merlin_lite._epochs.world import default_threads
from merlin_lite._parallel.finalizing import Live, on_drop
from merlin_lite._parallel.lifecycle import Watched
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.feed import Feed, RawBatch, Retained
from merlin_lite._pipeline.settings import Settings
from merlin_lite.plan.passes import Position

# A forked child must not free what its parent put on a GPU: that would call into CUDA.
_inherited: list[object] = []


@dataclass(eq=False)
class Engine(Watched):
    """What a loader and its iterators share. It owns no iterator, so there is no cycle."""

    contents: Contents
    settings: Settings
    progress: Progress
    retained: Retained = field(default_factory=Retained)
    hooks: list[Callable[..., Any]] = field(default_factory=list)
    resting: Feed | None = None  # between passes, with a head start on the next
    newest_in_worker: "weakref.ref[BatchIterator] | None" = None

    def __post_init__(self) -> None:
        self.lock = threading.RLock()  # for choosing the iterator behind `next(loader)`
        self.iterators: Live[BatchIterator] = Live()
        self.watch()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Engine, (self.contents, self.settings, self.progress, self.retained, self.hooks)

    def stop(self) -> None:
        for iterator in self.iterators:
            iterator.stop()
        self.rest(None)

    at_exit = stop

    def after_fork_in_child(self) -> None:
        self.lock = threading.RLock()
        _inherited.append((dict(self.retained.caches), dict(self.retained.tables), self.resting))
        for iterator in self.iterators:
            iterator._lock = threading.RLock()
            if iterator._running:
                _inherited.append(dict(vars(iterator)))

    def rest(self, feed: Feed | None) -> None:
        """Keep this feed for the next pass, or none, in place of any other."""
        other, self.resting = self.resting, feed
        if other is not None:
            other.pool.close()
        if feed is not None:
            feed.pool.rest()

    def feed_for(self, pass_: Pass, step: int, share: WorkerShare) -> Feed:
        feed, self.resting = self.resting, None
        if feed is not None and not step and not share.in_worker and feed.is_ready_for(pass_):
            return feed
        del feed  # which closes it, before the new one needs its memory
        threads = max(1, default_threads(self.contents.source.is_remote) // share.stride)
        # The batch size may have been assigned since this pass's iterator was made.
        settings = replace(self.settings, batch_size=pass_.batches.size, is_global=False)
        return Feed(self.contents, settings, self.retained, pass_, settings.threads or threads)


class _Made(NamedTuple):
    batch: Any
    raw: RawBatch
    stream: int | None  # on which it is ready


class BatchIterator:
    """Does nothing until its first batch is asked for.

    All that it must remember is its pass. The threads can be stopped at any time, or fail, and
    the next call starts them again at the same batch.
    """

    def __init__(
        self, engine: Engine, pass_: Pass | None = None, *, implicit: bool = False
    ) -> None:
        self.engine = engine
        self.pass_ = pass_
        self.exhausted = False
        # The pass that had delivered last when the loader made this iterator to take over.
        self.supersedes = engine.progress.followed
        self._implicit = implicit  # made by the loader for `next(loader)` or `peek()`
        self._share = WorkerShare()
        self._steps = range(0) if pass_ is None else range(pass_.delivered, len(pass_.batches))
        # One attribute, because `stop` may take it away from another thread.
        self._running: tuple[Feed, Iterator[RawBatch]] | None = None
        self._peeked: _Made | None = None
        self._withdrawal: object = None
        self._lock = threading.RLock()  # gives each batch to one thread; `stop` does without it
        engine.iterators.add(self)
        if WorkerShare.current().in_worker:
            engine.newest_in_worker = weakref.ref(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._lock:
            return self._deliver()

    def _deliver(self) -> Any:
        made = self._upcoming()
        pass_ = self.pass_
        assert pass_ is not None
        roll_call = pass_.roll_call
        if made is None:
            if roll_call:
                roll_call.finish()
            if self._share.in_worker:  # which are asked in turn, so the last batch is being made
                self.engine.progress.owner.move_on(pass_)
            self.exhausted = True
            raise StopIteration
        engine, step = self.engine, self._steps[0]
        if engine.progress.followed is not pass_:
            self._stop_implicit_others()
        # Now rather than at StopIteration, which a loop that knows the length never sees, and
        # before the batch counts as delivered, since Ctrl-C may come while threads are joined.
        if len(self._steps) == 1:
            if roll_call and len(pass_.batches) > pass_.look:
                roll_call.finish()
            self._end()
        engine.retained.meter.rows += pass_.batches.size_of(step)
        engine.retained.meter.batches += 1
        engine.progress.owner.note_delivery(pass_, step, self._share)
        self._peeked, self._steps, pass_.delivered = None, self._steps[1:], step + 1
        return made.batch

    def peek(self) -> Any:
        with self._lock:
            made = self._upcoming()
        if made is None:
            raise StopIteration
        return made.batch

    def stop(self) -> None:
        """End the threads and free their memory."""
        running, self._running, self._peeked = self._running, None, None
        if running is not None:
            running[0].pool.close()

    def _end(self) -> None:
        if (running := self._running) and running[0].has_head_start:
            self._running = None
            self.engine.rest(running[0])
        self.stop()

    def position_in_worker(self) -> Position:
        """From which this worker, of as many as now, would go on with its own next batch."""
        pass_ = self._begun()
        if not self._steps:
            return pass_.position_at_end()
        return pass_.position_after(self._steps[0] - self._share.first)

    def _begun(self) -> Pass:
        if self.pass_ is None:
            self._share = share = WorkerShare.current()
            self.pass_ = self.engine.progress.begin(share)
            self._steps = range(share.first, len(self.pass_.batches), share.stride)
            if not len(self.pass_.batches) and not share.first:
                self.engine.progress.owner.move_on(self.pass_)
        if self._withdrawal is None and self.pass_.roll_call:
            self._withdrawal = on_drop(self.pass_.roll_call.withdraw)
        return self.pass_

    def _upcoming(self) -> _Made | None:
        pass_ = self._begun()
        if not self._steps:
            return None
        made, roll_call = self._peeked, pass_.roll_call
        try:
            if made is None:
                if roll_call and self._steps[0] >= pass_.look:
                    roll_call.go_on()
                made = self._make_batch(self._next_raw(pass_))
                if roll_call and self._steps[0] < pass_.look < len(pass_.batches):
                    roll_call.withdraw()
            elif self._claim(made.raw) != made.stream:
                made = self._make_batch(made.raw)
            self._peeked = made
        except BaseException:
            self.stop()
            raise
        return made

    def _next_raw(self, pass_: Pass) -> RawBatch:
        engine, share, running = self.engine, self._share, self._running
        if running is None or running[0].pool.closed:
            feed = engine.feed_for(pass_, self._steps[0], share)
            likely_next = engine.progress.likely_after(pass_, share)
            running = self._running = feed, feed.batches(self._steps[0], share.stride, likely_next)
        raw = next(running[1], None)
        if raw is None:
            raise RuntimeError(
                "A pass ended early. This is a bug in merlin_lite; please report it."
            )
        return raw

    def _claim(self, raw: RawBatch) -> int | None:
        return raw[1].claim(self.engine.settings.as_arrays) if raw[1] else None

    def _make_batch(self, raw: RawBatch) -> _Made:
        engine, (parts, handover), stream = self.engine, raw, self._claim(raw)
        if handover and not engine.settings.as_arrays:
            parts = handover.separate(parts)
        batch: Any = engine.contents.assemble(parts)
        try:
            for hook in engine.hooks:
                batch = hook(*batch) if isinstance(batch, tuple) else hook(batch)
        except StopIteration as error:
            raise RuntimeError("A function given to map() raised StopIteration.") from error
        return _Made(batch, raw, stream)

    def _stop_implicit_others(self) -> None:
        for other in self.engine.iterators:
            if other._implicit and other is not self:
                other.stop()
