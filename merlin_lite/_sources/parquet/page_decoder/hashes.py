"""`Hash` for strings as pages store them, each after its length, for many columns in one call."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from merlin_lite._columns.arrow_types import is_bytes
from merlin_lite._columns.encoders import Hash
from merlin_lite._columns.fields import Field
from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.memory import Bytes, place_apart
from merlin_lite._sources.parquet.page_decoder.requests import Columns
from merlin_lite._sources.parquet.page_decoder.words import (
    SLACK,
    Record,
    array_of,
    least,
    load4,
    load8,
    region,
    store8,
)
from merlin_lite.backends.host.hashing import LETTER_BITS, bucket, hash_halves, hash_text
from merlin_lite.backends.host.jit import lean_kernel
from merlin_lite.plan.spans import Integers

_Words: TypeAlias = npt.NDArray[np.uint32]


def buckets(field: Field) -> int:
    """How many ids its strings are hashed to, or 0 unless that is all that becomes of them."""
    encoder = field.encoder
    if not (isinstance(encoder, Hash) and is_bytes(field.leaf.type) and field.domain is None):
        return 0
    count, dtypes = encoder.num_embeddings - 1, (*field.via, field.layout.dtype)
    return count * all(own.kind in "iu" and count <= np.iinfo(own).max for own in dtypes)


def hash_pages(columns: Columns, numbers: Integers) -> list[tuple[Bytes, int]]:
    """Make ids the `values` of these columns' pages. Returns their blocks and starts."""
    records = columns.records
    counts = records["given"][numbers]
    is_short = 4 * counts > (records["size"] - records["position"])[numbers]
    if is_short.any():
        raise columns.damage(numbers[is_short][0], state.BAD_VALUES)
    places = place_apart(records["values"], numbers, (counts << records["shift"][numbers]) + SLACK)
    if (damaged := _hash_pages(records, numbers, *np.empty((3, 256), np.uint32))) >= 0:
        raise columns.damage(damaged, state.BAD_VALUES)
    return places


@lean_kernel
def _hash_pages(
    columns: Record, numbers: Integers, lows: _Words, highs: _Words, hashes: _Words
) -> int:
    """Returns the first column that is damaged, or -1. The last three are scratch."""
    for number in numbers:
        column = columns[number]
        page, ids, position = region(column.page), region(column.values), column.position
        text, stop, count, width = array_of(page), column.size, column.buckets, 1 << column.shift
        to, left, inverse = 0, column.given, (2**32 - 1) // count
        while left > 0:
            step = least(left, len(hashes))
            for i in range(step):
                length, word = load4(page, position), load8(page, position + 4)
                if position + 4 + length > stop:
                    return int(number)
                # Click logs' ids have eight characters. Those are hashed below, many at a time.
                if length == 8 and word & LETTER_BITS:
                    lows[i], highs[i], position = word, word >> 32, position + 12
                else:
                    lows[i], highs[i], hashes[i] = 0, 0, hash_text(text, position + 4, length)
                    position += 4 + length
            for i in range(step):
                hashed, other = hash_halves(lows[i], highs[i]), hashes[i]
                hashes[i] = hashed if lows[i] | highs[i] else other
            for i in range(step):
                store8(ids, to + i * width, 1 + bucket(hashes[i], count, inverse))
            to, left = to + step * width, left - step
        column.position = column.is_raw = 0
    return -1
