"""Contenders take turns, each in a process of its own, so that drift hits all alike.

Between its turns a process is frozen. It can neither slow the others nor work ahead off the clock.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.contenders import Contender
from benchmarks.job import Job
from benchmarks.offline import UNSHARE

ROOT = Path(__file__).parent.parent
_PATIENCE_SECONDS = 60


class Failure(Exception):
    """A contender crashed, or gave the wrong rows."""


class Entry(NamedTuple):
    contender: Contender
    job: Job
    rows: int


class Process:
    """Runs an `Entrant`."""

    def __init__(self, name: str, entry: Entry) -> None:
        self._name = name
        self.pipe, theirs = Pipe()
        command = [sys.executable, "-m", "benchmarks.entrant", str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                [*UNSHARE, *command] if entry.contender.offline else command,
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self.pipe.send(entry)
        self._is_busy = True

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.answer()

    def send(self, method: str, *arguments: Any) -> None:
        self._is_busy = True
        self.pipe.send((method, arguments))
        self._signal(signal.SIGCONT)

    def answer(self) -> Any:
        try:
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            raise Failure(f"{self._name} ended with status {status}; see above.") from None
        self._signal(signal.SIGSTOP)
        self._is_busy = False
        return answer

    def close(self) -> None:
        with suppress(OSError):
            self.pipe.send(None)
        self._signal(signal.SIGINT if self._is_busy else signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE_SECONDS)
        self._signal(signal.SIGKILL)
        self.pipe.close()
        if self._process.wait() and not self._is_busy:
            raise Failure(f"{self._name} did not end cleanly; see above.")

    def _signal(self, number: int) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, number)


@contextmanager
def started(entries: Mapping[str, Entry]) -> Iterator[dict[str, Process]]:
    """A process for each, with its imports done."""
    with ExitStack() as stack:
        processes = {}
        for name, entry in entries.items():
            processes[name] = Process(name, entry)
            stack.callback(processes[name].close)
        _answers(processes)
        yield processes


def ask_all(processes: Mapping[str, Process], method: str) -> dict[str, Any]:
    """At the same time, for what is not timed."""
    for process in processes.values():
        process.send(method)
    return _answers(processes)


def _answers(processes: Mapping[str, Process]) -> dict[str, Any]:
    """As they come, so that each process is frozen as soon as it is done."""
    waiting: dict[object, str] = {process.pipe: name for name, process in processes.items()}
    answers = {}
    while waiting:
        for pipe in wait([processes[name].pipe for name in waiting.values()]):
            name = waiting.pop(pipe)
            answers[name] = processes[name].answer()
    return answers
