"""What runs of rows keep from one read to the next, within a limit."""

import threading
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, Protocol

# A run that has not gone on after so many reads has ended.
IDLE_READS = 3


class Holder(Protocol):
    def held(self) -> Mapping[Hashable, int]:
        """Its memory in bytes, by owner. What several holders share is counted once."""


class Memo(dict[Hashable, Any]):
    """The cursors of one run of rows, for one group of fields. Each decoder has keys of its own."""

    room = 0  # its even share of the limit, for reading ahead
    end: int | None = None  # the row of its piece that it will stop at, or one beyond the piece


class Kept:
    """Runs come round in turn, so a newcomer is refused rather than the oldest dropped."""

    def __init__(self, limit: int, is_strict: bool) -> None:
        self.limit, self.nbytes, self._is_strict = limit, 0, is_strict
        self._memos: dict[tuple[int, ...], tuple[Memo, Mapping[Hashable, int], int]] = {}
        self._users: Counter[Hashable] = Counter()
        self._sizes: dict[Hashable, int] = {}
        self._by_group: Counter[int] = Counter()
        self._read = 0
        self._lock = threading.Lock()

    def take(self, key: tuple[int, ...]) -> Memo | None:
        with self._lock:
            return self._remove(key)

    def put(self, key: tuple[int, ...], memo: Memo, read: int) -> bool:
        """Keep a memo of `Holder`s if it fits. A key starts with the number of its group.

        Unless strict, each group may keep one whatever it takes: decoding needs that memory
        anyway, and without it a piece would be read from its start for every few rows.
        """
        held = {owner: size for holder in memo.values() for owner, size in holder.held().items()}
        with self._lock:
            self._remove(key)
            if read > self._read:
                self._read = read
                for old in [k for k, own in self._memos.items() if own[2] < read - IDLE_READS]:
                    self._remove(old)
            more = sum(size - self._sizes.get(owner, 0) for owner, size in held.items())
            if self.nbytes + more > self.limit and (self._is_strict or self._by_group[key[0]]):
                return False
            self._memos[key] = memo, held, read
            self._users.update(held.keys())
            self._sizes.update(held)
            self._by_group[key[0]] += 1
            self.nbytes += more
            return True

    def _remove(self, key: tuple[int, ...]) -> Memo | None:
        if key not in self._memos:
            return None
        memo, held, _ = self._memos.pop(key)
        self._by_group[key[0]] -= 1
        for owner in held:
            self._users[owner] -= 1
            if not self._users[owner]:
                del self._users[owner]
                self.nbytes -= self._sizes.pop(owner)
        return memo
