"""Thrift's compact protocol, in which Parquet stores footers and page headers.

A *path* leads from a struct to values inside it, by field numbers and `EACH` item of a list.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.jit import helper, lean_kernel
from merlin_lite.plan.spans import Integers

BYTE, INT32, INT64, DOUBLE, BINARY, LIST, SET, STRUCT = 3, 5, 6, 7, 8, 9, 10, 12
EACH = 0
_DEEPEST = 12
# A struct or list that the walk is in: its last field number or its items' kind, how many items
# are left (-1 in a struct), and its place among the values found.
_OPEN = np.dtype([(name, np.int64) for name in ("path", "mark", "left", "place")])
_VALUE = np.dtype([(name, np.int64) for name in ("path", "kind", "number", "start", "stop")])


class Found(NamedTuple):
    """Values, in the order in which they start."""

    paths: Integers
    kinds: Integers
    numbers: Integers  # an integer itself, or the length of a binary or a list
    starts: Integers
    stops: Integers
    end: int  # of the struct that they lie in


def path(*steps: int) -> int:
    return int.from_bytes(bytes(steps))


def find(data: bytes | memoryview, paths: Sequence[int], times: int = 1) -> Found:
    """What lies at these paths in the struct that `data` starts with. Damage is an OSError.

    If they occur more `times` than expected, the struct is gone through twice.
    """
    view = np.frombuffer(memoryview(data).toreadonly(), np.uint8)
    wanted, room = np.array(paths), len(paths) * times
    while True:
        stack, found = new_scratch(room)
        end, count = walk(view, 0, wanted, stack, found)
        if end < 0:
            raise OSError("its footer or a page header is damaged")
        if count <= room:
            return Found._make([*found.view(np.int64).reshape(room + 1, -1)[:count].T.copy(), end])
        room = count


def new_scratch(room: int) -> tuple[Any, Any]:
    """The `stack` and `found` for a walk that finds so many values."""
    return np.zeros(_DEEPEST, _OPEN), np.empty(room + 1, _VALUE)


@helper
def _varint(data: npt.NDArray[np.uint8], position: int) -> tuple[int, int]:
    value = shift = 0
    byte: Any = 128
    while byte >= 128 and position < len(data):
        byte = np.int64(data[position])
        value |= (byte & 127) << shift
        position, shift = position + 1, shift + 7
    return value, position


@lean_kernel
def walk(
    data: npt.NDArray[np.uint8], position: int, wanted: Integers, stack: Any, found: Any
) -> tuple[int, int]:
    """`find` for kernels. Returns the struct's end (-1 if damaged), and how many values it found.

    The last place in `found` is scratch, for those that are not wanted or do not fit.
    """
    size, scratch = len(data), len(found) - 1
    outer = stack[0]
    outer.mark, outer.left, outer.place = 0, -1, scratch
    depth = count = 0
    while depth >= 0:
        if position < 0 or position >= size or depth + 1 == _DEEPEST:
            return -1, 0
        outer = stack[depth]
        here, kind, in_struct = outer.path << 8, outer.mark, outer.left < 0
        if in_struct:
            byte: Any = np.int64(data[position])
            kind, field, position = byte & 15, outer.mark + (byte >> 4), position + 1
            if kind and byte < 16:
                field, position = _varint(data, position)
                field >>= 1
            outer.mark = field
            here |= field if field < 255 else 255
        if not kind or not outer.left:
            found[outer.place].stop = position
            depth -= 1
            continue
        outer.left -= not in_struct

        place, start, number = scratch, position, 0
        for one in wanted:
            if one == here:
                place, count = count if count < scratch else scratch, count + 1
        inner = stack[depth + 1]
        inner.path, inner.mark, inner.left, inner.place = here, 0, -1, place
        if kind <= BYTE:
            position += kind == BYTE or not in_struct
        elif kind == DOUBLE:
            position += 8
        elif kind <= BINARY:
            number, position = _varint(data, position)
            if kind == BINARY:
                position += number
            else:
                number = (number >> 1) ^ -(number & 1)
        elif kind == STRUCT:
            depth += 1
        elif kind <= SET and position < size:
            byte = np.int64(data[position])
            number, position = byte >> 4, position + 1
            if number == 15:
                number, position = _varint(data, position)
            inner.mark, inner.left, depth = byte & 15, number, depth + 1
        else:
            return -1, 0
        if kind > INT64 and number < 0:
            return -1, 0
        value = found[place]
        value.path, value.kind, value.number = here, kind, number
        value.start, value.stop = start, position
    return position, count


def integer(field: int, value: int, kind: int = INT64) -> bytes:
    """A field whose value is not negative."""
    return _header(field, kind) + _unsigned(2 * value)


def text(field: int, value: bytes) -> bytes:
    return _header(field, BINARY) + _unsigned(len(value)) + value


def struct(field: int, fields: bytes) -> bytes:
    return _header(field, STRUCT) + fields + b"\0"


def structs(field: int, items: Sequence[bytes]) -> bytes:
    """A list, given each item's fields."""
    head = _header(field, LIST) + bytes([0xF0 | STRUCT]) + _unsigned(len(items))
    return head + b"".join(fields + b"\0" for fields in items)


def _header(field: int, kind: int) -> bytes:
    """In the long form, which may follow any other field."""
    return bytes([kind]) + _unsigned(2 * field)


def _unsigned(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _unsigned(value >> 7)
