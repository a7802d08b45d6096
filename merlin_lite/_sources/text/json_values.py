"""Finding every value in JSON Lines, and which field it belongs to.

Arrow parses the values, but only once their types are known: left to itself it rounds large ids
and recurses without limit.
"""

import json
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._columns.limits import MOST_LEVELS
from merlin_lite._errors import DataError
from merlin_lite._sources.text.numbers import Bytes, Offsets
from merlin_lite._sources.text.passages import Passage
from merlin_lite._sources.text.sightings import Path
from merlin_lite.backends.host.jit import lean_kernel

_NO_FAULT, _NOT_AN_OBJECT, _UNFINISHED, _TOO_DEEP = range(4)
_REWRITE = 'Write one object on each line, as pandas\' to_json(orient="records", lines=True) does.'
_FAULTS = {
    _NOT_AN_OBJECT: "is not a JSON object alone: {}. " + _REWRITE,
    _UNFINISHED: "ends inside an object, so it is cut short or spread over lines: {}. " + _REWRITE,
    _TOO_DEEP: f"nests deeper than the limit of {MOST_LEVELS} levels: {{}}. Flatten it.",
}

_LF, _CR, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON = b'\n\r "\\,:'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_FNV_PRIME = 0x100000001B3


class JsonValues(NamedTuple):
    fields: npt.NDArray[np.int64]  # a hash of the keys that lead to each
    starts: Offsets
    stops: Offsets  # lists and objects are given by their first byte
    parents: Offsets  # the value around each, or -1 for a row
    key_starts: Offsets  # of its key in quotes, which is empty for a list's items
    key_stops: Offsets

    def paths(self, passage: Passage) -> dict[int, Path]:
        """That of each of the `fields`."""
        paths: dict[int, Path] = {}
        for first in first_of_each(self.fields)[0].tolist():
            field, _, _, parent, key_start, key_stop = (array[first] for array in self)
            key = json.loads(passage.data[key_start:key_stop] or "null")
            paths[field] = () if parent < 0 else (*paths[self.fields[parent]], key)
        return paths


def first_of_each(numbers: npt.NDArray[Any]) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """Where each distinct number first occurs, in order, and how often it does."""
    # Arrow numbers the groups in the order in which they first occur.
    groups = pa.array(numbers).dictionary_encode().indices.to_numpy()
    counts = np.bincount(groups)
    firsts = np.maximum.accumulate(groups).searchsorted(np.arange(len(counts), dtype=np.int32))
    return firsts, counts


def find_values(passage: Passage) -> JsonValues:
    """Of the syntax, only the nesting is checked."""
    most = len(passage.data) + 1
    values = JsonValues(np.empty(most, np.int64), *np.empty((5, most), np.int32))
    count, fault, at = _walk(passage.bytes_array, values)
    if fault:
        trouble = _FAULTS[fault].format(passage.excerpt(at))
        raise DataError(f"The text on {passage.place(at)} {trouble}")
    return JsonValues._make(array[:count] for array in values)


@lean_kernel
def _walk(data: Bytes, into: JsonValues) -> tuple[int, int, int]:
    """Gives the number of values, and the fault that ended the search with its offset."""
    fields, starts, stops, parents, key_starts, key_stops = into
    zero: Any = np.int64(0)  # for a literal, Numba would compile each callee a second time
    at = count = depth = key_start = key_stop = zero
    parent, key_is_next = -1, False
    while at < len(data):
        byte, stop = data[at], at + 1
        if depth and (byte in (_LF, _CR)):
            break
        if byte <= _SPACE or (depth and byte == _COLON):
            pass
        elif depth == 0 and byte != _OPEN_OBJECT:
            return count, _NOT_AN_OBJECT, at
        elif byte == _COMMA:
            key_is_next = data[starts[parent]] == _OPEN_OBJECT
        elif byte in (_CLOSE_OBJECT, _CLOSE_LIST):
            parent, depth, key_is_next = parents[parent], depth - 1, False
        elif key_is_next and byte == _QUOTE:
            stop = _end_of_scalar(data, at)
            key_start, key_stop, key_is_next = at, stop, False
        else:
            opens = byte in (_OPEN_OBJECT, _OPEN_LIST)
            stop = stop if opens else _end_of_scalar(data, at)
            field = (fields[parent] + 1) * _FNV_PRIME if depth else 0
            for i in range(key_start, key_stop):
                field = (field ^ data[i]) * _FNV_PRIME
            fields[count], starts[count], stops[count] = field, at, stop
            parents[count], key_starts[count], key_stops[count] = parent, key_start, key_stop
            if opens:
                if depth > MOST_LEVELS:  # the row itself is an object
                    return count, _TOO_DEEP, at
                parent, depth = count, depth + 1
            count, key_start, key_is_next = count + 1, key_stop, byte == _OPEN_OBJECT
        at = stop
    return count, _UNFINISHED if depth else _NO_FAULT, at


@lean_kernel
def _end_of_scalar(data: Bytes, at: int) -> int:
    quoted, at = data[at] == _QUOTE, at + 1
    while at < len(data) and data[at] != _LF and data[at] != _CR:
        byte = data[at]
        if quoted and byte == _QUOTE:
            return at + 1
        if not quoted and (byte <= _SPACE or byte in (_COMMA, _CLOSE_OBJECT, _CLOSE_LIST)):
            break
        at += 2 if quoted and byte == _BACKSLASH and at + 1 < len(data) else 1
    return at
