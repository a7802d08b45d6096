"""What `encode=` takes, and the encoders that turn strings and integers into ids."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import torch

from merlin_lite._arguments import whole_number
from merlin_lite._columns.arrow_types import is_bytes, unwrapped
from merlin_lite._columns.keys import Keys, key_type
from merlin_lite._columns.nvtabular import read_uniques
from merlin_lite._parallel.shared_arrays import has_other_ranks, shared_arrays
from merlin_lite.backends.host import key_table
from merlin_lite.backends.host.encoding import fill_nulls, read_only, validity
from merlin_lite.plan.spans import Integers

# From so many values on, a vocabulary's memory matters, and the ranks on a host share one copy.
_LARGE = 1 << 18


class Unfit(Exception):
    """An encoder cannot take a value. The message goes on from the column's name."""


class Encoder(ABC):
    """Encoders are equal if they give the same results."""

    _dtype: ClassVar[np.dtype[Any]] = np.dtype(np.int64)
    _takes: ClassVar[str] = "strings, binary, integers and dates"
    _is_fitted = True
    _null = 0  # what a null becomes
    _largest_id: int  # unless it gives floats

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoder) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    @cached_property
    def _fingerprint(self) -> str:
        return _digest(json.dumps(self._settings()).encode())

    @staticmethod
    def _accepts(kind: pa.DataType) -> bool:
        return key_type(kind) is not None

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """What is stored of it, as JSON."""

    @abstractmethod
    def _encode(self, values: pa.Array) -> npt.NDArray[Any]:
        """A new NumPy array, with a result for each value and each null."""


class Hash(Encoder):
    """Ids below `num_buckets`: `1 + murmur3_x86_32(bytes, seed 0) % (num_buckets - 1)`.

    An integer's bytes are its eight little-endian ones, also where it is spelled as text. Any other
    string's are its UTF-8. A null is 0.
    """

    __module__ = "merlin_lite"

    def __init__(self, num_buckets: int) -> None:
        self._largest_id = whole_number("Hash's num_buckets", num_buckets, least=2) - 1
        if self._largest_id >= 2**63:
            raise ValueError(f"Hash({num_buckets}) has ids beyond int64. Use fewer buckets.")

    def __repr__(self) -> str:
        return f"Hash({self.num_embeddings})"

    @property
    def num_embeddings(self) -> int:
        """The rows that an embedding table needs."""
        return self._largest_id + 1

    def _settings(self) -> dict[str, Any]:
        return {"num_buckets": self.num_embeddings}

    def _encode(self, values: pa.Array) -> Integers:
        ids = Keys.of(values).hashed(range(1, self.num_embeddings))
        fill_nulls(ids, *validity(values), 0)
        return ids


class Vocabulary(Encoder):
    """Ids by position: `values[i]` becomes `i + 1 + unknown_ids`, and a null 0.

    Other values are hashed into the `unknown_ids` ids after 0, or become 0 if there are none.

    Attributes:
        counts: By id, how many values it was given in fitting. Nulls are not counted. None if it
            was not fitted.
    """

    __module__ = "merlin_lite"

    counts: Integers | None

    def __init__(
        self, values: Iterable[str] | Iterable[bytes] | Iterable[int], unknown_ids: int = 0
    ) -> None:
        array = _vocabulary_array(values)
        keys = Keys.joined(key_type(array.type), [array])  # a copy, as NumPy's arrays can change
        self._hold(keys, None, whole_number("unknown_ids", unknown_ids, least=0), 0)
        self._refuse_repeats()

    @classmethod
    def from_nvtabular(
        cls, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> Self:
        """The ids of one of NVTabular's `unique.*.parquet`, those for null and unknown included."""
        values, counts, unknown_ids, null = read_uniques(os.fspath(path), storage_options)
        vocabulary = cls._of(
            Keys.joined(key_type(values.type), [values]), counts, unknown_ids, null
        )
        vocabulary._refuse_repeats()
        return vocabulary

    def __repr__(self) -> str:
        unknown = f", unknown_ids={len(self._unknown)}" if self._unknown else ""
        return f"Vocabulary({self._keys.size:,} values{unknown})"

    @property
    def num_embeddings(self) -> int:
        """The rows that an embedding table needs."""
        return self._largest_id + 1

    def decode(self, ids: Any) -> Any:
        """The values of a tensor, array or list of ids, as lists of the same shape.

        The ids for padding, null and unknown values give None.
        """
        ids = np.asarray(ids.cpu() if isinstance(ids, torch.Tensor) else ids)
        if ids.size and ids.dtype.kind not in "iu":
            raise TypeError(f"decode takes integer ids, not {ids.dtype}.")
        if len(stray := ids[(ids < 0) | (ids > self._largest_id)]):
            raise ValueError(f"{self!r} has no id {stray[0]}: its ids end at {self._largest_id}.")
        places = ids.ravel().astype(np.int64) - self._first_id
        values = self._keys.to_arrow().take(pa.array(places, mask=places < 0)).to_pylist()
        return np.array(values, object).reshape(ids.shape).tolist()

    @classmethod
    def _of(cls, keys: Keys, counts: Integers | None, unknown_ids: int, null: int) -> Self:
        """For keys from `Keys.joined` that are known to differ."""
        vocabulary = cls.__new__(cls)
        vocabulary._hold(keys, counts, unknown_ids, null)
        return vocabulary

    def _hold(self, keys: Keys, counts: Integers | None, unknown_ids: int, null: int) -> None:
        def arrays() -> list[Any]:
            # A small table can afford to be sparse. A large one takes 14 bytes a value.
            slots = keys.slots(max(keys.size * 7 // 4, min(4 * keys.size + 1, _LARGE)))
            return [keys.data, keys.offsets, slots, counted]

        counted = np.empty(0, np.int64) if counts is None else counts
        if keys.size >= _LARGE:
            pa.default_memory_pool().release_unused()  # from reading or sorting the values
        if keys.size >= _LARGE and has_other_ranks():
            name = _digest(b"%d" % keys.size, keys.data, keys.offsets, counted)
            held = shared_arrays(name, arrays, [np.uint8, np.int64, np.uint64, np.int64])
        else:
            held = arrays()
        data, offsets, self._slots, counted = held
        self._keys = Keys(keys.type, read_only(data), read_only(offsets))
        self.counts = None if counts is None else counted
        self._null, self._first_id = null, null + 1 + unknown_ids
        self._unknown = range(null + 1, self._first_id)
        self._largest_id = self._first_id + self._keys.size - 1

    def _refuse_repeats(self) -> None:
        values = self._keys.to_arrow()
        expected = np.arange(self._first_id, self.num_embeddings)
        if len(repeats := np.flatnonzero(self._known_ids(values) != expected)):
            twice = values[repeats[0]].as_py()
            raise ValueError(f"Vocabulary lists {twice!r} twice. List each value once.")

    @cached_property
    def _fingerprint(self) -> str:
        kind, data, offsets = self._keys
        if is_bytes(kind):
            layout = f"{self._keys.size} strings"
        else:
            is_huge = kind == pa.uint64() and data.view(np.int64).min(initial=0) < 0
            layout = "unsigned" if is_huge else "signed"
        return _digest(json.dumps([self._settings(), layout]).encode(), offsets, data)

    def _settings(self) -> dict[str, Any]:
        return {"null_id": self._null, "unknown_ids": len(self._unknown)}

    def _encode(self, values: pa.Array) -> Integers:
        is_hashed = len(self._unknown) > 1
        ids = self._known_ids(values, self._unknown.start if len(self._unknown) == 1 else 0)
        if is_hashed and len(missing := np.flatnonzero(ids == 0)):
            ids[missing] = Keys.of(values).hashed(self._unknown)[missing]
        fill_nulls(ids, *validity(values), self._null)
        return ids

    def _known_ids(self, values: pa.Array, missing: int = 0) -> Integers:
        """With no regard to nulls."""
        kind, known, known_offsets = self._keys
        if is_bytes(kind):
            keys, strangers = Keys.of(values, kind), np.empty(0, np.int64)
        else:
            keys, strangers = Keys.of(values).as_integers(kind)
        ids, tags, data, offsets = keys.probes(self._slots)
        table = read_only(self._slots), known, known_offsets
        key_table.find(ids, *table, tags, data, offsets, self._first_id, missing)
        ids[strangers] = missing
        return ids


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]


def _vocabulary_array(values: Any) -> pa.Array:
    remedy = "Vocabulary takes a list of strings, of bytes or of integers, with no None"
    if isinstance(values, str | bytes | set | frozenset | dict):
        raise TypeError(f"{remedy}, in the order of their ids, not a {type(values).__name__}.")
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = values if hasattr(values, "__len__") else list(values)
            try:
                values = pa.array(values)
            except OverflowError:
                values = pa.array(values, pa.uint64())
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise TypeError(f"{remedy}: {error}") from None
    keys = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    kind = unwrapped(keys.type)
    if not len(keys):
        raise ValueError(f"{remedy}, but this one is empty.")
    if keys.null_count or key_type(kind) is None:
        raise TypeError(f"{remedy}; these are {kind}, with {keys.null_count} None.")
    return keys.cast(kind)
