"""The encoders of numbers. To them, NaN is a null."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._arguments import flag, whole_number
from merlin_lite._columns.arrow_types import stored_dtype
from merlin_lite._columns.encoders import Encoder, Unfit
from merlin_lite._columns.time_units import unit_of
from merlin_lite.backends.host import encoding
from merlin_lite.backends.host.encoding import Floats, stored_numbers, validity
from merlin_lite.backends.host.memory import empty
from merlin_lite.plan.spans import Integers

_NAN_BITS = int(np.float64("nan").view(np.int64))


def as_floats(values: pa.Array) -> Floats:
    """A new array, with NaN for null. Times are in seconds, so that their unit does not matter."""
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.large_string()).cast(pa.float64())
    elif pa.types.is_boolean(values.type) or pa.types.is_null(values.type):
        values = values.cast(pa.uint8())
    numbers = empty(len(values), np.float64)
    with np.errstate(invalid="ignore"):  # any bits may lie under a null
        numbers[:] = stored_numbers(values, stored_dtype(values.type))
    encoding.fill_nulls(numbers.view(np.int64), *validity(values), _NAN_BITS)
    if unit := unit_of(values.type):
        numbers *= 86_400 if unit == "D" else 1
        numbers /= {"ms": 1e3, "us": 1e6, "ns": 1e9}.get(unit, 1)
    return numbers


class NumberEncoder(Encoder):
    _takes = "numbers, bools and times"

    @staticmethod
    def _accepts(kind: pa.DataType) -> bool:
        return stored_dtype(kind) is not None


class Normalize(NumberEncoder):
    """`(x - mean) / std` as float32. A null or NaN becomes 0.

    Args:
        log: Whether `x` is first replaced by `sign(x) * log1p(|x|)`.
        mean, std: By default `Dataset.fit` finds them. A constant column's `std` is 1.
    """

    __module__ = "merlin_lite"

    _dtype = np.dtype(np.float32)

    def __init__(
        self, log: bool = False, *, mean: float | None = None, std: float | None = None
    ) -> None:
        self.log = flag("Normalize's log", log)
        self._is_fitted = mean is not None or std is not None
        if self._is_fitted and not (_is_finite(mean) and _is_finite(std) and (std or 0) > 0):
            raise ValueError(
                f"Normalize takes a finite mean and a std above 0, or neither, not {mean!r} "
                f"and {std!r}."
            )
        self.mean, self.std = (math.nan if x is None else float(x) for x in (mean, std))

    def __repr__(self) -> str:
        words = ["log=True"] * self.log
        words += [f"mean={self.mean:.7g}, std={self.std:.7g}"] * self._is_fitted
        return f"Normalize({', '.join(words)})"

    def _settings(self) -> dict[str, Any]:
        return {"log": self.log, "mean": self.mean, "std": self.std}

    def _numbers(self, values: pa.Array) -> Floats:
        numbers = as_floats(values)
        if self.log:
            encoding.take_logs(numbers)
        return numbers

    def _encode(self, values: pa.Array) -> npt.NDArray[np.float32]:
        out = empty(len(values), np.float32)
        if not encoding.standardize(out, self._numbers(values), self.mean, self.std):
            raise Unfit(
                f"has the value {values[int(np.isinf(out).argmax())]}, which {self!r} cannot make "
                "a finite float32. Drop such rows with filters=, or use Bucketize."
            )
        return out


class Bucketize(NumberEncoder):
    """Ids for ranges of numbers: 1 + how many edges are at most `x`. A null or NaN becomes 0.

    Args:
        buckets: Rising edges, or how many buckets `Dataset.fit` is to fill evenly. Where a value
            repeats often, there are fewer.
    """

    __module__ = "merlin_lite"

    def __init__(self, buckets: int | Iterable[float]) -> None:
        self._is_fitted = isinstance(buckets, Iterable)
        edges = list(buckets) if isinstance(buckets, Iterable) else []
        if not all(map(_is_finite, edges)) or np.any(np.diff(np.array(edges, float)) <= 0):
            raise ValueError(f"Bucketize takes finite edges that rise, not {buckets!r}.")
        self.edges = tuple(map(float, edges))
        self._largest_id = len(edges) + 1
        if not self._is_fitted:
            self._largest_id = whole_number("Bucketize's buckets", buckets, least=2)

    def __repr__(self) -> str:
        if not self._is_fitted:
            return f"Bucketize({self._largest_id})"
        shown = [f"{edge:.7g}" for edge in self.edges]
        shown = shown if len(shown) <= 6 else [*shown[:3], "...", shown[-1]]
        return f"Bucketize([{', '.join(shown)}])"

    @property
    def num_embeddings(self) -> int:
        """The rows that an embedding table needs."""
        return self._largest_id + 1

    def _settings(self) -> dict[str, Any]:
        return {"edges": list(self.edges)}

    def _encode(self, values: pa.Array) -> Integers:
        numbers = as_floats(values)
        ids: Integers = np.searchsorted(self.edges, numbers, side="right") + 1
        ids *= numbers == numbers
        return ids


def _is_finite(number: object) -> bool:
    return isinstance(number, Real) and math.isfinite(number)
