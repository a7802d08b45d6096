"""From counts to a vocabulary."""

import sys
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from merlin_lite._arguments import whole_number
from merlin_lite._columns.encoders import Vocabulary
from merlin_lite._columns.keys import Keys
from merlin_lite._fitting.counter import PILES, Counter
from merlin_lite._fitting.tallies import ranked, ranked_on_disk


class Categorify:
    """Has `Dataset.fit` make a `Vocabulary`, with the most frequent values first.

    Args:
        min_count: How often a value must occur to get an id of its own.
        max_size: The most values that get one.
        unknown_ids: How many ids, after 0, the rare and unseen values are hashed into. By default
            1, or as many as the vocabulary has that is extended.
    """

    __module__ = "merlin_lite"

    def __init__(
        self, min_count: int = 1, max_size: int | None = None, unknown_ids: int | None = None
    ) -> None:
        self.min_count = whole_number("min_count", min_count, least=1)
        self.max_size = None if max_size is None else whole_number("max_size", max_size, least=1)
        if unknown_ids is not None:
            unknown_ids = whole_number("unknown_ids", unknown_ids, least=0)
        self.unknown_ids = unknown_ids

    def __repr__(self) -> str:
        given = (f"{k}={v}" for k, v in vars(self).items() if v != vars(Categorify())[k])
        return f"Categorify({', '.join(given)})"


def vocabulary_of(
    counter: Counter, kind: pa.DataType, spec: Categorify, old: Vocabulary | None, block_bytes: int
) -> Vocabulary | None:
    """The old values, and then the new ones. None if there is no value at all."""
    if is_new := old is None:
        unknown_ids = 1 if spec.unknown_ids is None else spec.unknown_ids
        old = Vocabulary._of(Keys.joined(kind, []), None, unknown_ids, 0)
    # The counts of the ids that there are already, and of those that are added.
    head = np.zeros(old.num_embeddings, np.int64) if old.counts is None else old.counts.copy()
    counts = bytearray(head.nbytes)
    seen = 0

    def give_up(tally: pa.RecordBatch) -> None:
        if len(old._unknown) > 1:
            np.add.at(head, Keys.of(tally["value"]).hashed(old._unknown), tally["count"].to_numpy())
        elif old._unknown:
            head[old._unknown.start] += tally["count"].to_numpy().sum()

    def candidates(tally: pa.RecordBatch) -> pa.RecordBatch:
        nonlocal seen
        seen += len(tally)
        if old._keys.size:
            ids = old._known_ids(tally["value"])
            head[ids[ids > 0]] += tally["count"].to_numpy()[ids > 0]
            tally = tally.filter(ids == 0)
        if (is_rare := tally["count"].to_numpy() < spec.min_count).any():
            give_up(tally.filter(is_rare))
            tally = tally.filter(~is_rare)
        return tally

    def values() -> Iterator[pa.Array]:
        yield old._keys.to_arrow()
        room = max(0, (spec.max_size or sys.maxsize) - old._keys.size)
        parts = map(candidates, counter.drain())
        on_disk = counter.has_spilled
        for tally in ranked_on_disk(parts, PILES, block_bytes) if on_disk else map(ranked, parts):
            kept = tally[: min(room, len(tally))]
            room -= len(kept)
            give_up(tally[len(kept) :])
            counts.extend(kept["count"].to_numpy().data)
            yield kept["value"]

    keys = Keys.joined(kind, values())
    if is_new and not seen:
        return None
    by_id = np.frombuffer(counts, np.int64)
    by_id[: len(head)] = head
    return Vocabulary._of(keys, by_id, len(old._unknown), old._null)
