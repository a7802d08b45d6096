"""Work that every rank of a job would do alike, done once and shared, with no collective.

Ranks draw tickets for parts of the work from the process group's store, and leave the results there
under a name that says all that they depend on. A rank waits only for tickets that another has
drawn, and only while that one shows signs of life. Whatever it cannot get, it does itself.
"""

import hashlib
import io
import pickle
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from merlin_lite._parallel.lifecycle import Watched
from merlin_lite._parallel.threads import Item, Result, map_ahead, while_wanted

dist: Any = torch.distributed  # whose annotations leave out the stores

PATIENCE_SECONDS = 5.0
_BEAT_SECONDS = 0.5
# Every rank fetches every part, so more would be a burden to the store of a large job.
_MOST_PARTS = 128
# A TCPStore refuses values of 8 MiB.
_VALUE_BYTES = 4 << 20


def map_once(
    name: Callable[[], str | None],
    function: Callable[[Item], Result],
    items: Sequence[Item],
    threads: int,
    kinds: Collection[type],
    own: Mapping[type, Callable[[Item], object]] = {},
) -> Iterable[Result]:
    """The results in order. `name` gives None where they cannot be told from other results.

    Only plain values and `kinds` pass between ranks. Each makes objects of the `own` types itself.
    """
    if not _has_company() or (told := name()) is None:
        return _map(function, items, threads)
    count = min(len(items), _MOST_PARTS)
    parts = [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]
    board, done = _Board(f"{len(items)} {told}", count), dict[int, list[Result]]()

    def do(part: int | None) -> None:
        if part is not None:
            done[part] = list(map(function, while_wanted(parts[part])))
            board.put(part, _dumped(done[part], list(own)))

    def collect(part: int) -> list[Result]:
        if part not in done:
            if data := board.get(part):
                return _loaded(data, parts[part], kinds, list(own.values()))
            do(part)
        return done[part]

    finished = threading.Event()
    heart = threading.Thread(target=board.beat, args=[finished], name="merlin_lite", daemon=True)
    heart.start()
    try:
        list(_map(lambda _: do(board.ticket()), range(count), threads))
    finally:
        finished.set()
        heart.join()
    board.wait()
    return [result for part in _map(collect, range(count), threads) for result in part]


def _map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterable[Result]:
    """One thread is the caller's own, which Ctrl-C reaches."""
    return map_ahead(function, items, threads, len(items) if threads > 1 else 0)


class _Board:
    """One piece of work's keys. Rank 0 may host the store, and may have finished long ago."""

    def __init__(self, name: str, count: int) -> None:
        digest = hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
        store = dist.distributed_c10d._get_default_store()
        self._store, self._count = dist.PrefixStore(f"merlin_lite/once/{digest}", store), count
        self._has_tickets = self._is_in_reach = True

    def ticket(self) -> int | None:
        """A part that is now this rank's to do."""
        drawn = self._has_tickets and self._ask("add", "tickets", 1)
        if drawn and drawn <= self._count:
            return int(drawn) - 1
        self._has_tickets = False
        return None

    def beat(self, finished: threading.Event) -> None:
        while not finished.wait(_BEAT_SECONDS):
            self._ask("add", "beats", 1)

    def put(self, part: int, data: bytes) -> None:
        starts = range(0, len(data), _VALUE_BYTES)
        for number, start in enumerate(starts):
            self._ask("set", f"{part}/{number}", data[start : start + _VALUE_BYTES])
        self._ask("set", str(part), str(len(starts)))

    def wait(self) -> None:
        """Until all parts are there, or nobody is working on them."""
        keys, beats, heard, pause = list(map(str, range(self._count))), None, 0.0, 0.005
        while not self._ask("check", keys) and self._is_in_reach:
            if (now := self._ask("add", "beats", 0)) != beats:
                beats, heard = now, time.monotonic()
            elif time.monotonic() > heard + PATIENCE_SECONDS:
                return
            time.sleep(pause := min(pause * 1.2, _BEAT_SECONDS))

    def get(self, part: int) -> bytes | None:
        if not self._ask("check", [str(part)]):  # or the store would wait for it
            return None
        count = int(self._ask("get", str(part)) or 0)
        values = [self._ask("get", f"{part}/{number}") for number in range(count)]
        return b"".join(values) if all(values) else None

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._is_in_reach:
            with suppress(RuntimeError):
                return getattr(self._store, method)(*arguments)
        self._is_in_reach = False
        return None


def _dumped(results: Sequence[object], own: list[type]) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return next((i for i, kind in enumerate(own) if isinstance(value, kind)), None)

    stream = io.BytesIO()
    for result in results:
        Pickler(stream).dump(result)
    return stream.getvalue()


def _loaded(
    data: bytes, items: Sequence[Item], kinds: Collection[type], own: list[Callable[[Item], object]]
) -> list[Any]:
    """Whoever can reach the store can write to it, so nothing but `kinds` is ever called."""
    allowed, stream = {(k.__module__, k.__qualname__): k for k in kinds}, io.BytesIO(data)

    class Unpickler(pickle.Unpickler):
        def __init__(self, item: Item) -> None:
            super().__init__(stream)
            self._make = cache(lambda index: own[index](item))

        def persistent_load(self, index: int) -> object:
            return self._make(index)

        def find_class(self, module: str, name: str) -> type:
            if (module, name) not in allowed:
                raise pickle.UnpicklingError(f"Another rank's counts hold a {module}.{name}.")
            return allowed[module, name]

    return [Unpickler(item).load() for item in items]


def _has_group() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def _has_company() -> bool:
    return _has_group() and not _forks.inherited and dist.get_world_size() > 1


class _Forks(Watched):
    """A child must not talk over its parent's connection."""

    inherited = False

    def after_fork_in_child(self) -> None:
        self.inherited = _has_group()


_forks = _Forks()
_forks.watch()
