"""From ids to the addresses of their rows in a table."""

from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.host.jit import lean_kernel
from merlin_lite.backends.host.memory import empty
from merlin_lite.plan.gather import ROW_BITS
from merlin_lite.plan.spans import Integers

_MISSING = 1 << ROW_BITS
# Searches that go step by step together, so that their cache misses overlap.
_ABREAST = 64


def addresses_of(
    ids: npt.NDArray[Any], rows: int, index: tuple[Integers, Integers] | None
) -> Integers:
    # Ids of 2^63 and above turn negative here, as they did in the index.
    found = ids.reshape(-1).astype(np.int64, copy=False)
    if index is not None:
        ids, found = found, empty(len(found))
        _search(found, ids, *index)
    if found.view(np.uint64).max(initial=0) < rows:
        return found
    return np.where(found.view(np.uint64) < rows, found, _MISSING)


@lean_kernel
def _search(out: Integers, ids: Integers, keys: Integers, key_rows: Integers) -> None:
    for start in range(0, len(ids), _ABREAST):
        places, own = out[start : start + _ABREAST], ids[start : start + _ABREAST]
        for i in range(len(own)):
            places[i] = 0
        left = len(keys)
        while left > 1:
            half = left // 2
            for i in range(len(own)):
                places[i] += half * (keys[np.uint64(places[i] + half)] <= own[i])
            left -= half
        for i in range(len(own)):
            places[i] = key_rows[places[i]] if keys[places[i]] == own[i] else -1
