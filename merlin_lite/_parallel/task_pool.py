"""A pool of threads for tasks that depend on each other.

A task starts only when what it needs is done, so no thread ever blocks on another. Unlike an
executor's, these threads drop their queue when closed, and stand still for a fork.
"""

import heapq
import itertools
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Generic, cast

from merlin_lite._parallel.lifecycle import Watched
from merlin_lite._parallel.threads import INTERRUPTIBLE_SECONDS, Result

# How long to wait for tasks in progress. Only one stuck on a dead file system takes longer.
_PATIENCE_SECONDS = 30.0


class Task(Generic[Result]):
    def __init__(self, work: Callable[[], Result] | None, precedence: tuple[int, ...] = ()) -> None:
        self.work = work  # None once done, which lets go of the inputs
        self.precedence = precedence
        self.unmet = 0
        self.dependents: list[Task[Any]] = []
        self.error: BaseException | None = None
        self._result: Result | None = None

    @classmethod
    def finished(cls, result: Result) -> "Task[Result]":
        task = cls(None)
        task._result = result
        return task

    @property
    def result(self) -> Result:
        """For tasks that need this one, which run only if it has succeeded."""
        return cast(Result, self._result)

    def run(self) -> None:
        if self.work is None:
            return
        try:
            self._result = self.work()
        except BaseException as error:
            _clear_frames(error)
            self.error = error
            del self  # the traceback holds this frame, and a cycle would outlive the error


def _clear_frames(error: BaseException | None) -> None:
    """Let go of the buffers that an error's frames hold, as users keep errors for long."""
    seen = set()  # a chain of causes may loop
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


class _Worker(threading.Thread):
    # Freeing a Thread runs a finalizer, which on the loop's thread could swallow Ctrl-C.
    _ended: ClassVar[list["_Worker"]] = []

    def run(self) -> None:
        self._ended.clear()
        super().run()
        self._ended.append(self)


class Pool(Watched):
    def __init__(self, threads: int) -> None:
        self._most_threads = threads
        self._numbers = itertools.count()
        self._ready: list[tuple[tuple[int, ...], Task[Any]]] = []
        self._unsuccessful: set[Task[Any]] = set()
        self._awaited: Task[Any] | None = None
        self._reset()
        self.closed = False
        self.watch()

    def submit(
        self, work: Callable[[], Result], needs: Iterable[Task[Any]], priority: int
    ) -> Task[Result]:
        """Run `work` after `needs`, lowest priority first. It inherits their first error."""
        task = Task(work, (priority, next(self._numbers)))
        with self._lock:
            self._resting = False
            self._unsuccessful.add(task)
            for need in needs:
                if need.work is not None:
                    need.dependents.append(task)
                    task.unmet += 1
                task.error = task.error or need.error
            if not task.unmet:
                self._enqueue(task)
        return task

    def wait(self, task: Task[Result]) -> Result:
        with self._lock:
            self._awaited, self._resting = task, False
            while task.work is not None and not self.closed:
                self._settled.wait(INTERRUPTIBLE_SECONDS)
            self._awaited = None
            if self.closed:
                raise RuntimeError("The loader was stopped while this thread waited for a batch.")
            if task.error is not None:
                raise task.error
        return task.result

    @property
    def has_failed(self) -> bool:
        with self._lock:
            return any(task.error is not None for task in self._unsuccessful)

    def rest(self) -> None:
        """Let the threads end once all work is done, until the pool is used again."""
        with self._lock:
            self._resting = True
            self._work_to_do.notify_all()

    def close(self) -> None:
        """Drop the tasks that have not started, and wait for the others."""
        with self._lock:
            self.closed = True
            self._ready.clear()
            # Both make cycles: work holds the tasks that it needs, and tracebacks hold tasks.
            for task in self._unsuccessful:
                task.dependents.clear()
                task.error = None
            self._unsuccessful.clear()
            self._work_to_do.notify_all()
            self._settled.notify_all()
        # The garbage collector may call this on any loader's thread, holding any lock, and a
        # signal handler may call it while its own thread holds this pool's.
        holds_lock = self._lock._is_owned()  # type: ignore[attr-defined]
        if not holds_lock and not _in_task():
            deadline = time.monotonic() + _PATIENCE_SECONDS
            for thread in self._threads:
                thread.join(max(0.0, deadline - time.monotonic()))

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._work_to_do = threading.Condition(self._lock)
        self._settled = threading.Condition(self._lock)
        self._threads: list[_Worker] = []
        self._serving = self._running = self._pauses = 0
        self._resting = False

    def _enqueue(self, task: Task[Any]) -> None:
        if self.closed:
            return
        heapq.heappush(self._ready, (task.precedence, task))
        if self._serving < min(self._most_threads, self._running + len(self._ready)):
            thread = _Worker(target=self._serve, name="merlin_lite", daemon=True)
            try:
                thread.start()
                self._threads = [*filter(_Worker.is_alive, self._threads), thread]
                self._serving += 1
            except RuntimeError:
                # The system allows no more threads. Those that there are will do.
                if not self._serving:
                    raise
                self._most_threads = self._serving
        self._work_to_do.notify()

    def _serve(self) -> None:
        while task := self._take():
            # Closing forgets errors, so by then a need may have failed without a trace.
            if task.error is None and not self.closed:
                task.run()
            self._settle(task)
            del task  # an idle thread must not keep its last result alive

    def _take(self) -> Task[Any] | None:
        with self._lock:
            self._work_to_do.wait_for(lambda: self._is_over() or (self._ready and not self._pauses))
            if self._is_over():
                self._serving -= 1
                self._work_to_do.notify_all()
                return None
            self._running += 1
            return heapq.heappop(self._ready)[1]

    def _is_over(self) -> bool:
        return self.closed or (self._resting and not self._ready and not self._running)

    def _settle(self, task: Task[Any]) -> None:
        with self._lock:
            self._running -= 1
            if task.error is None:
                self._unsuccessful.discard(task)
            task.work = None
            for dependent in task.dependents:
                dependent.error = dependent.error or task.error
                dependent.unmet -= 1
                if not dependent.unmet:
                    self._enqueue(dependent)
            task.dependents.clear()
            if task is self._awaited or self._pauses:
                self._settled.notify_all()

    def before_fork(self) -> None:
        if not _in_task():
            with self._lock:
                self._pauses += 1
                self._settled.wait_for(lambda: not self._running, _PATIENCE_SECONDS)

    def after_fork_in_parent(self) -> None:
        if not _in_task():
            with self._lock:
                self._pauses = max(0, self._pauses - 1)
                self._work_to_do.notify_all()

    def after_fork_in_child(self) -> None:
        if not _in_task():
            self._reset()
            self.closed = True


def _in_task() -> bool:
    return isinstance(threading.current_thread(), _Worker)
