"""The members of `Dataset` that make views of it."""

import copy
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import islice
from numbers import Real
from typing import Any, Self

import numpy as np
import torch

from merlin_lite._arguments import column_names, whole_number
from merlin_lite._errors import DeviceError
from merlin_lite._sources import viewing
from merlin_lite._sources.filters.predicate import Filters
from merlin_lite._sources.identity import Data
from merlin_lite._sources.views.mixing import mix
from merlin_lite.backends.devices import common_device
from merlin_lite.io._replay import Replay, Versions, replayed
from merlin_lite.plan.schedule import share_edges
from merlin_lite.plan.spans import Integers, running_total


class DatasetViews:
    """Each gives a dataset with a schema of its own, and copies no file."""

    _data: Data
    _decoder: str
    _device: torch.device | None
    _partition_edges: Integers
    _replay: Replay

    @replayed
    def filter(self, filters: Any) -> Self:
        """The rows that pass `filters`, which are written as for `Dataset(filters=)`."""
        parsed = Filters.parse(filters)
        data = viewing.filtered(self._data, parsed) if parsed else self._data.snapshot()
        return self._view(data)

    @replayed
    def split(
        self, fractions: Sequence[float], by: str | Sequence[str] | None = None, seed: int = 0
    ) -> tuple[Self, ...]:
        """Random parts that share no row and leave none out.

        Args:
            fractions: The size of each part. They must sum to 1.
            by: A column of ids, or several. Rows with the same values go to the same part, in any
                dataset, and the fractions are of those values. By default, each row is on its own.
            seed: Decides who goes where.
        """
        shares = _shares("fractions", fractions)
        if not math.isclose(total := float(sum(shares)), 1, abs_tol=1e-6):
            raise ValueError(f"fractions must sum to 1, as [0.9, 0.1] do, not to {total:.7g}.")
        names = [] if by is None else column_names("by", by)
        if by is not None and not names:
            raise ValueError("by is empty. Name a column, or pass None to split by row.")
        parts = viewing.split(self._data, shares, names, whole_number("seed", seed))
        return tuple(map(self._view, parts))

    @replayed
    def downsample(
        self, fraction: float, where: Any = None, weight: str | None = None, seed: int = 0
    ) -> Self:
        """A random `fraction` of the rows that match `where`, and all the others.

        Args:
            fraction: From 0 to 1.
            where: Written as for `Dataset(filters=)`. By default, all rows match.
            weight: The name for a new float32 column that undoes the bias: `1 / fraction` in the
                rows that match, and 1 in the others.
            seed: Decides which rows stay. They are the same in every epoch.
        """
        if (share := _share("fraction", fraction)) > 1:
            raise ValueError(f"fraction must be from 0 to 1, not {fraction!r}.")
        if weight is not None and not (isinstance(weight, str) and weight):
            raise TypeError(f"weight must be the name for a new column, not {weight!r}.")
        if weight and not share:
            raise ValueError("No weight can make up for a fraction of 0. Leave out weight=.")
        matching, seed = Filters.parse(where), whole_number("seed", seed)
        return self._view(viewing.downsampled(self._data, share, matching, weight, seed))

    @replayed
    def without_last(self, count: int, columns: str | Sequence[str]) -> Self:
        """All rows, less the last `count` items of these list columns. Short lists become empty."""
        count, names = whole_number("count", count, least=0), column_names("columns", columns)
        if not names:
            raise ValueError("columns is empty. Name the list columns to shorten.")
        return self._view(viewing.without_last(self._data, count, names))

    @classmethod
    def mix(
        cls,
        datasets: Sequence[Self],
        weights: Sequence[float] | None = None,
        rows: int | None = None,
    ) -> Self:
        """Datasets with the same columns as one, in set proportions.

        A dataset that is asked for more rows than it has repeats whole before any row comes again.
        One that is asked for fewer goes on in each epoch from where the last one ended.

        Args:
            datasets: Of any formats, and views too.
            weights: Their shares of an epoch, in any scale. By default, their numbers of rows.
            rows: The rows in an epoch. By default, as many as they have together.
        """
        if not isinstance(datasets, list | tuple) or not datasets:
            raise TypeError(f"datasets must be a list of one Dataset or more, not {datasets!r}.")
        if strays := [own for own in datasets if not isinstance(own, DatasetViews)]:
            raise TypeError(f"Only a Dataset can be mixed, not a {type(strays[0]).__name__}.")
        sizes = [own._data.rows for own in datasets]
        shares = _shares("weights", sizes if weights is None else weights)
        if len(shares) != len(datasets):
            raise ValueError(f"There are {len(datasets)} datasets but {len(shares)} weights.")
        if not any(shares):
            cause = "The datasets have no rows" if weights is None else "The weights are all zero"
            raise ValueError(f"{cause}, so there is nothing to mix.")
        total = sum(sizes) if rows is None else whole_number("rows", rows, least=1)

        devices = [own._device for own in datasets]
        try:
            device = reduce(common_device, devices)
        except DeviceError:
            named = " and ".join(dict.fromkeys(map(str, filter(None, devices))))
            raise DeviceError(
                f"Cannot mix datasets on the devices {named}. Move them to one with to(device)."
            ) from None
        if len(decoders := sorted({own._decoder for own in datasets} - {"auto"})) > 1:
            raise ValueError(f"Cannot mix datasets with the decoders {decoders}. Give them one.")
        mixed: Self = datasets[0]._view(mix([own._data for own in datasets], shares, total))
        mixed._device, mixed._decoder = device, decoders[0] if decoders else "auto"
        mixed._replay = Replay()
        if mixed._data.versions and all(own._replay for own in datasets if own._data.versions):
            copies = [own._view(own._data.snapshot()) for own in datasets]
            given: Any = None if weights is None else shares
            mixed._replay = Replay(lambda saved: cls.mix(_as_saved(copies, saved), given, rows))
        return mixed

    def _view(self, data: Data) -> Self:
        view = copy.copy(self)
        view._data = data
        before, after = (running_total(own.source.piece_rows) for own in (self._data, data))
        if np.array_equal(self._partition_edges, np.unique(before)):
            view._partition_edges = np.unique(after)
        elif not np.array_equal(before, after):  # the user has chosen a number of partitions
            view._partition_edges = share_edges(data.rows, len(self._partition_edges) - 1)
        return view


def _as_saved(datasets: Sequence[DatasetViews], versions: Versions) -> list[Any]:
    """Each at its own of the table versions, with the schema that it has now."""
    found, rest = [], iter(versions)
    for dataset in datasets:
        own = list(islice(rest, len(dataset._data.versions)))
        earlier = dataset._replay(own) if own else dataset
        found.append(earlier._view(earlier._data.with_schema(dataset._data.schema)))
    return found


def _shares(name: str, values: Any) -> list[Fraction]:
    if isinstance(values, str | dict | set) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of numbers, such as [0.9, 0.1], not {values!r}.")
    return [_share(name, value) for value in values]


def _share(name: str, value: Any) -> Fraction:
    """As it is written, so that 0.1 of 100 rows are 10."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be in numbers, not {value!r}.")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} cannot be negative, infinite or NaN, as {value!r} is.")
    return Fraction(str(value))
