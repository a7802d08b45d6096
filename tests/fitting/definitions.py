"""What each encoder means, in plain Python."""

import math
import re
import statistics
from collections import Counter


def murmur3(data):
    def rotate(word, bits):
        return (word << bits | word >> 32 - bits) % 2**32

    state = 0
    for start in range(0, len(data), 4):
        block = data[start : start + 4]
        state ^= (
            rotate(int.from_bytes(block, "little") * 0xCC9E2D51 % 2**32, 15) * 0x1B873593 % 2**32
        )
        if len(block) == 4:
            state = (rotate(state, 13) * 5 + 0xE6546B64) % 2**32
    state ^= len(data)
    state = (state ^ state >> 16) * 0x85EBCA6B % 2**32
    state = (state ^ state >> 13) * 0xC2B2AE35 % 2**32
    return state ^ state >> 16


def spelling(value):
    """Values are the same if they print the same."""
    return value if isinstance(value, bytes) else str(value).encode()


def hashed(value, buckets):
    if value is None:
        return 0
    data = spelling(value)
    if re.fullmatch(rb"0|-?[1-9][0-9]*", data) and -(2**63) <= int(data) < 2**64:
        data = (int(data) % 2**64).to_bytes(8, "little")
    return 1 + murmur3(data) % (buckets - 1)


def looked_up(values, known, unknown_ids=0):
    ids = {spelling(value): i for i, value in enumerate(known, start=1 + unknown_ids)}

    def id_of(value):
        return ids.get(spelling(value)) or (unknown_ids and hashed(value, 1 + unknown_ids))

    return [0 if value is None else id_of(value) for value in values]


def categorified(values, min_count=1, max_size=None, old=()):
    """The known values, in the order of their ids."""
    counts = Counter(value for value in values if value is not None)
    new = [value for value in counts.keys() - set(old) if counts[value] >= min_count]
    new.sort(key=lambda value: (-counts[value], value))
    return [*old, *new][: max_size and max(max_size, len(old))]


def counts_by_id(ids, num_embeddings):
    counts = Counter(ids)
    return [0, *(counts[i] for i in range(1, num_embeddings))]


def is_null(number):
    return number is None or math.isnan(number)


def normalized(values, fitted_on, log=False):
    def scaled(x):
        return math.copysign(math.log1p(abs(x)), x) if log else x

    seen = [scaled(x) for x in fitted_on if not is_null(x)]
    mean, std = statistics.fmean(seen), statistics.pstdev(seen) or 1
    return [0 if is_null(x) else (scaled(x) - mean) / std for x in values]


def quantile_edges(values, buckets):
    seen = sorted(x for x in values if not is_null(x))
    edges = set()
    for i in range(1, buckets):
        enough = (x for x in seen if seen.index(x) * buckets >= i * len(seen))
        edges.add(next(enough, seen[-1]))
    return sorted(edges - {seen[0]})


def bucketized(values, edges):
    return [0 if is_null(x) else 1 + sum(edge <= x for edge in edges) for x in values]
