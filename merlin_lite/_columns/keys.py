"""The strings and integers that get ids, as the kernels take them.

Text that is just how an integer prints, such as "19119" but not "007", is that integer. So an id
does not depend on the type that a CSV column or a folder key was guessed to have.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import is_bytes, is_text
from merlin_lite._errors import DataError
from merlin_lite.backends.host import hashing, key_table
from merlin_lite.backends.host.encoding import read_only, stored_numbers
from merlin_lite.backends.host.memory import empty
from merlin_lite.plan.spans import Integers

_NO_OFFSETS = read_only(np.empty(0, np.int64))


def key_type(*kinds: pa.DataType) -> pa.DataType | None:
    """The widest type that holds the values of all these, or None if some can have no ids."""
    typed = [kind for kind in kinds if not pa.types.is_null(kind)]
    if not all(is_bytes(k) or pa.types.is_integer(k) or k == pa.date32() for k in typed):
        return None
    if all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in typed):
        return pa.int64()
    if all(map(pa.types.is_unsigned_integer, typed)):
        return pa.uint64()
    has_binary = any(is_bytes(kind) and not is_text(kind) for kind in typed)
    return pa.large_binary() if has_binary else pa.large_string()


class Keys(NamedTuple):
    """Values of a `key_type`. A null is whatever lies under it."""

    type: pa.DataType
    data: hashing.Bytes
    offsets: Integers  # empty for integers

    @classmethod
    def of(cls, array: pa.Array, kind: pa.DataType | None = None) -> Self:
        """As their own `key_type`, or as one that they share with other values."""
        kind = kind or key_type(array.type)
        if pa.types.is_integer(kind):
            numbers = stored_numbers(array, array.type.to_pandas_dtype())
            words = numbers.astype(np.int64, copy=False)
            return cls(kind, read_only(words.view(np.uint8)), _NO_OFFSETS)
        array = array if is_bytes(array.type) else array.cast(pa.large_string())
        array = array.cast(pa.large_binary())
        _, offsets, data = array.buffers()
        edges = np.frombuffer(offsets or bytes(8), np.int64, len(array) + 1, array.offset * 8)
        if edges[0] < 0 or edges[-1] > len(data or b"") or np.any(edges[1:] < edges[:-1]):
            raise DataError("Some strings' offsets are damaged. Mend the code that built them.")
        return cls(kind, read_only(np.frombuffer(data or b"", np.uint8)), read_only(edges))

    @classmethod
    def joined(cls, kind: pa.DataType, arrays: Iterable[pa.Array]) -> Self:
        """One copy of them all. A `bytearray` grows in place, where a list would hold two."""
        data, offsets = bytearray(), bytearray(8 * is_bytes(kind))
        for keys in (cls.of(array, kind) for array in arrays):
            start, stop = 0, len(keys.data)
            if len(keys.offsets):
                start, stop = keys.offsets[[0, -1]]
                offsets += (keys.offsets[1:] + (len(data) - start)).data
            data += keys.data[start:stop].data
        edges = read_only(np.frombuffer(offsets, np.int64))
        return cls(kind, read_only(np.frombuffer(data, np.uint8)), edges)

    @property
    def size(self) -> int:
        return len(self.offsets) - 1 if len(self.offsets) else len(self.data) // 8

    def to_arrow(self) -> pa.Array:
        buffers = [self.offsets, self.data] if len(self.offsets) else [self.data]
        return pa.Array.from_buffers(self.type, self.size, [None, *map(pa.py_buffer, buffers)])

    def tags(self) -> key_table.Tags:
        tags = np.empty(self.size, np.uint32)
        key_table.tag_keys(tags, self.data, self.offsets)
        return tags

    def slots(self, count: int) -> key_table.Slots:
        """A table of that many slots, for keys that all differ."""
        slots = np.zeros(count, np.uint64)
        key_table.place(slots, self.tags())
        return slots

    def probes(
        self, slots: key_table.Slots
    ) -> tuple[Integers, key_table.Tags, hashing.Bytes, Integers]:
        """What the kernels look these up by: guesses at their positions, tags, and the keys."""
        guesses, tags = empty(self.size), self.tags()
        key_table.guess(guesses, read_only(slots), tags)
        return guesses, tags, self.data, self.offsets

    def hashed(self, ids: range) -> Integers:
        out = empty(self.size)
        hashing.hash_keys(out, self.data, self.offsets, ids.start, len(ids))
        return out

    def as_integers(self, kind: pa.DataType) -> tuple["Keys", Integers]:
        """As int64 or uint64, and the places of the keys that are no such integer."""
        if not len(self.offsets):
            # -1 and 2^64 - 1 have the same bytes.
            doubtful = self.data.view(np.int64)[: self.size * (kind != self.type)]
            return self, np.flatnonzero(doubtful < 0)
        words, types = empty(self.size), empty(self.size, np.uint8)
        hashing.parse_integers(words, types, self.data, self.offsets)
        wanted = hashing.SIGNED if kind == pa.int64() else hashing.UNSIGNED
        keys = Keys(kind, read_only(words.view(np.uint8)), _NO_OFFSETS)
        return keys, np.flatnonzero(types & wanted == 0)
