"""An encoder as it is stored: a description in JSON and, for a vocabulary, a row for each id."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from merlin_lite._columns.encoders import Encoder, Hash, Vocabulary
from merlin_lite._columns.keys import Keys, key_type
from merlin_lite._columns.numeric import Bucketize, Normalize

_BATCH_ROWS = 1 << 20


def description_of(encoder: Encoder) -> dict[str, Any]:
    kind = next(c for c in (Hash, Vocabulary, Normalize, Bucketize) if isinstance(encoder, c))
    return {"kind": kind.__name__, **encoder._settings(), "fingerprint": encoder._fingerprint}


def rows_of(vocabulary: Vocabulary) -> Iterator[pa.RecordBatch]:
    """`value` is null for the ids before the known ones, and `count` unless it was fitted."""
    values, counts, first = vocabulary._keys.to_arrow(), vocabulary.counts, vocabulary._first_id
    for start in range(0, vocabulary.num_embeddings, _BATCH_ROWS):
        ids = np.arange(start, min(start + _BATCH_ROWS, vocabulary.num_embeddings))
        yield pa.record_batch(
            {
                "id": ids,
                "value": values.take(pa.array(ids - first, mask=ids < first)),
                "count": pa.nulls(len(ids), pa.int64()) if counts is None else counts[ids],
            }
        )


def restored(description: Mapping[str, Any], rows: Iterable[pa.RecordBatch]) -> Encoder:
    """Raises ValueError, TypeError or LookupError for what is not as it was stored."""
    encoder: Encoder
    match description:
        case {"kind": "Hash", "num_buckets": buckets}:
            encoder = Hash(buckets)
        case {"kind": "Normalize", "log": log, "mean": mean, "std": std}:
            encoder = Normalize(log, mean=mean, std=std)
        case {"kind": "Bucketize", "edges": edges}:
            encoder = Bucketize(edges)
        case {"kind": "Vocabulary", "unknown_ids": int(unknown), "null_id": int(null)}:
            encoder = _vocabulary(iter(rows), unknown, null)
        case _:
            raise ValueError("it describes no encoder")
    if encoder._fingerprint != description["fingerprint"]:
        raise ValueError("it differs from what was saved")
    return encoder


def _vocabulary(rows: Iterator[pa.RecordBatch], unknown_ids: int, null: int) -> Vocabulary:
    counts = bytearray()

    def values(batch: pa.RecordBatch) -> pa.Array:
        if "count" in batch.schema.names:
            counts.extend(batch["count"].drop_null().cast(pa.int64()).to_numpy().data)
        return batch["value"].drop_null()

    if (first := next(rows, None)) is None or (kind := key_type(first["value"].type)) is None:
        raise ValueError("it has no values")
    keys = Keys.joined(kind, map(values, itertools.chain([first], rows)))
    if counts and len(counts) != 8 * (null + 1 + unknown_ids + keys.size):
        raise ValueError("it does not have a count for each id")
    return Vocabulary._of(
        keys, np.frombuffer(counts, np.int64) if counts else None, unknown_ids, null
    )
