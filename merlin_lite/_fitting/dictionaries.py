"""Counting strings where they are stored as a dictionary, without spelling out each row's."""

from typing import Any

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.encoders import Encoder
from merlin_lite._columns.fields import Conversions
from merlin_lite._sources.kept import Memo
from merlin_lite._sources.reading import ReadOptions
from merlin_lite._sources.source import Source
from merlin_lite._sources.views.selected import SelectedSource
from merlin_lite._sources.views.weighted import WeightedSource
from merlin_lite.backends.host.backend import HostBackend
from merlin_lite.plan.selection import Mask
from merlin_lite.plan.spans import Integers


class _Numbering(Encoder):
    """Keeps each dictionary or plain page that a decoder shows it, and numbers their entries."""

    def __init__(self) -> None:
        self.shown: list[pa.Array] = []
        self._largest_id = 0

    def _settings(self) -> dict[str, Any]:
        return {}

    def _encode(self, values: pa.Array) -> Integers:
        self.shown.append(values)
        self._largest_id += len(values)
        return np.arange(self._largest_id - len(values), self._largest_id) + 1


def decoded_tally(source: Source, piece: int, leaf: Leaf, size: int) -> pa.RecordBatch | None:
    """Of a whole piece, with repeats and counts of 0. None if only `scan` can read it."""
    numbering, (source, kept) = _Numbering(), _stored_rows(source, piece)
    fields, _ = Conversions({leaf.name: numbering}, {}, None, {}).fields([leaf], ())
    no_sizes = np.empty(0, np.int64)  # only a reader cuts pieces by them
    options = ReadOptions([slice(1)], size, no_sizes, "auto", use_cudf=False)
    decode = source.decoder(HostBackend(), options)
    (column,) = decode(piece, range(source.piece_rows[piece]), fields, Memo())
    if column is None or not numbering.shown:
        return None
    if kept is not None:
        for offsets in column.offsets:
            kept = kept.repeat(np.diff(offsets))
    numbers = column.values if kept is None else column.values[kept]
    counts = np.bincount(numbers.ravel(), minlength=numbering._largest_id + 1)
    return pa.record_batch({"value": pa.concat_arrays(numbering.shown), "count": counts[1:]})


def _stored_rows(source: Source, piece: int) -> tuple[Source, Mask | None]:
    """What lies under the views that change no string, and which of its rows they keep."""
    if not isinstance(source, SelectedSource | WeightedSource):
        return source, None
    stored, kept = _stored_rows(source.base, piece)
    if isinstance(source, WeightedSource):
        return stored, kept
    if kept is None:
        return stored, source.mask(piece)
    kept[kept.copy()] = source.mask(piece)
    return stored, kept
