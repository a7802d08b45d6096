"""Keyed random choices, in plain Python."""

from bisect import bisect_right
from itertools import accumulate

TRIES = 32


def word(state, index):
    state = (state + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def below(total, random_word):
    return total * random_word >> 64


def choose(weights, random_word):
    """An index, in proportion to its weight."""
    edges = list(accumulate(weights))
    return bisect_right(edges, random_word / 2**64 * edges[-1])


def negatives(weights, count, avoided, key, row):
    state = word(key, row)

    def one(j):
        for attempt in range(TRIES):
            if (id_ := choose(weights, word(state, attempt << 32 | j))) not in avoided:
                return id_
        rest = [0 if id_ in avoided else weight for id_, weight in enumerate(weights)]
        return choose(rest, word(state, TRIES << 32 | j))

    return [one(j) for j in range(count)]
