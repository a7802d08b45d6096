"""What each column of a batch is made from, and how."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from merlin_lite import dtypes
from merlin_lite._arguments import listing, unknown_column
from merlin_lite._columns.arrow_types import Leaf, is_bytes, stored_dtype
from merlin_lite._columns.encoders import Encoder
from merlin_lite._columns.time_units import asked_unit, in_unit, unit_of
from merlin_lite._errors import DataError
from merlin_lite.backends.layout import Layout
from merlin_lite.schema import ColumnSchema


@dataclass(frozen=True, eq=False)
class Field:
    """A leaf's way to a tensor: encoded, then filled, then cast."""

    leaf: Leaf  # with the lengths that the schema declares
    encoder: Encoder | None
    stored: np.dtype[Any]  # the dtype in which nulls are filled
    fill: Any  # as the user gave it
    layout: Layout
    via: tuple[np.dtype[Any], ...] = ()  # earlier casts, where a transform adds its own
    domain: tuple[int, float] | None = None  # the least and greatest id allowed
    is_target: bool = False
    time_type: pa.DataType | None = None  # the leaf's type in the unit that `dtypes=` gives

    @property
    def name(self) -> str:
        return self.leaf.name

    def cast(self, dtype: np.dtype[Any]) -> "Field":
        via = self.via if self.layout.dtype == self.stored else (*self.via, self.layout.dtype)
        return replace(self, via=via, layout=replace(self.layout, dtype=dtype))

    @property
    def null_value(self) -> np.generic | None:
        """What stands in for a null, if anything can."""
        if self.fill is None and self.is_target:
            return None
        # A target that stays a number takes its fill, which may be a NaN to mask it by.
        if self.encoder is not None and not (self.is_target and self.stored.kind == "f"):
            null: np.generic = self.stored.type(self.encoder._null)
            return null
        if self.fill is None:
            return self.stored.type("nan") if self.stored.kind == "f" else None
        return exactly(self.fill, self.stored)


@dataclass(frozen=True)
class Conversions:
    """A dataset's `encode`, `fill_null` and `dtypes` arguments, by leaf name."""

    encoders: Mapping[str, Encoder]
    fills: Mapping[str, Any]
    common_fill: Any
    casts: Mapping[str, np.dtype[Any]]

    @classmethod
    def parse(
        cls, leaves: Mapping[str, Leaf], encode: Any, fill_null: Any, casts: Any
    ) -> "Conversions":
        by_column = isinstance(fill_null, Mapping)
        conversions = cls(
            _by_leaf("encode", encode, leaves),
            _by_leaf("fill_null", fill_null if by_column else None, leaves),
            None if by_column else fill_null,
            {
                name: _cast_dtype(leaves[name], kind)
                for name, kind in _by_leaf("dtypes", casts, leaves).items()
            },
        )
        for name, encoder in conversions.encoders.items():
            _check_encoder(leaves[name], encoder)
        for fill in (conversions.common_fill, *conversions.fills.values()):
            if not isinstance(fill, Real | np.bool_ | None):
                raise TypeError(
                    f"fill_null takes numbers, not {fill!r}. Null strings need none: "
                    "encode= gives them the id 0."
                )
        for name, fill in conversions.fills.items():
            stored = conversions._stored(leaves[name])
            if fill is not None and stored is not None and exactly(fill, stored) is None:
                raise DataError(unfit_fill(name, fill, stored))
        return conversions

    def describe(self, leaf: Leaf) -> ColumnSchema:
        """The column as batches will have it."""
        stored = self._stored(leaf)
        dtype: object = str if is_bytes(leaf.type) else None
        if stored is not None:
            dtype = self._delivered(leaf, stored)
        column = ColumnSchema(leaf.name, dtype=dtype, dims=(None, *leaf.lengths))
        if encoder := self.encoders.get(leaf.name):
            if encoder._dtype.kind == "f":
                return column.with_tags("continuous")
            domain = {"min": 0, "max": encoder._largest_id}
            return column.with_tags("categorical").with_properties({"domain": domain})
        return column

    def fields(self, leaves: list[Leaf], targets: Collection[str]) -> tuple[list[Field], list[str]]:
        """The fields of these leaves, and what is wrong with those that can have none."""
        fields, unusable = [], []
        for leaf in leaves:
            stored = self._stored(leaf)
            if stored is None:
                unusable.append(leaf)
                continue
            name = leaf.name
            fill = self.fill(name, targets)
            layout = _layout(leaf, self._delivered(leaf, stored))
            field = Field(leaf, self.encoders.get(name), stored, fill, layout)
            fields.append(replace(field, is_target=name in targets, time_type=self._in_unit(leaf)))
        return fields, _no_tensor(unusable) + self.unchosen_units(leaves)

    def fill(self, name: str, targets: Collection[str]) -> Any:
        return self.fills.get(name, None if name in targets else self.common_fill)

    def unchosen_units(self, leaves: list[Leaf]) -> list[str]:
        mixed = (leaf for leaf in leaves if leaf.mixed_units)
        return [_mixed_units(leaf) for leaf in mixed if self._in_unit(leaf) is None]

    def _in_unit(self, leaf: Leaf) -> pa.DataType | None:
        cast = self.casts.get(leaf.name)
        if cast is None or cast.kind not in "mM":
            return None
        return in_unit(leaf.type, np.datetime_data(cast)[0])

    def _delivered(self, leaf: Leaf, stored: np.dtype[Any]) -> np.dtype[Any]:
        return self.casts.get(leaf.name, stored) if self._in_unit(leaf) is None else stored

    def _stored(self, leaf: Leaf) -> np.dtype[Any] | None:
        if encoder := self.encoders.get(leaf.name):
            return encoder._dtype
        if (time_type := self._in_unit(leaf)) is not None:
            return stored_dtype(time_type)
        if pa.types.is_null(leaf.type) and leaf.name in self.casts:
            return self.casts[leaf.name]
        return stored_dtype(leaf.type)


def with_declared_lengths(leaf: Leaf, column: ColumnSchema) -> tuple[Leaf, tuple[int, ...] | None]:
    """The leaf with the fixed lengths that `column` declares, and a shape to fold it into."""
    declared = tuple(dim.min if dim.is_fixed else None for dim in column.shape.dims[1:])
    fixed = tuple(length for length in declared if length is not None)
    if len(declared) == len(leaf.lengths):
        pairs = zip(declared, leaf.lengths, strict=True)
        return replace(leaf, lengths=tuple(b if a is None else a for a, b in pairs)), None
    if not fixed:
        return leaf, None
    if len(leaf.lengths) == 1 and fixed == declared:
        return replace(leaf, lengths=(math.prod(fixed),)), fixed
    raise DataError(
        f"The schema gives column {leaf.name!r} the shape {column.shape.as_tuple}, but the data "
        f"has {len(leaf.lengths)} levels of lists. Correct it with with_shape()."
    )


def unfit_fill(name: str, fill: Any, stored: np.dtype[Any]) -> str:
    return (
        f"fill_null gives {fill!r} for column {name!r}, which holds {stored} and cannot store "
        f"that. Nulls are filled before dtypes= casts, so pass fill_null={{{name!r}: ...}} "
        "with a value of that type."
    )


def _layout(leaf: Leaf, dtype: np.dtype[Any]) -> Layout:
    # A fixed list around a ragged one is delivered as ragged too.
    depth = max((i + 1 for i, length in enumerate(leaf.lengths) if length is None), default=0)
    return Layout(dtype, depth, tuple(length or 0 for length in leaf.lengths[depth:]))


def exactly(value: Any, dtype: np.dtype[Any]) -> np.generic | None:
    try:
        with np.errstate(all="raise", under="ignore"):
            converted: np.generic = dtype.type(value)
    except (OverflowError, ValueError, FloatingPointError):
        return None
    return converted if dtype.kind == "f" or converted.item() == value else None


def _by_leaf(argument: str, values: Any, leaves: Mapping[str, Leaf]) -> dict[str, Any]:
    """A dict by column, with the entry of a struct passed on to each of its leaves."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(f"{argument} must be a dict by column name, not {values!r}.")
    inherited: dict[str, Any] = {}
    for name in values.keys() - leaves.keys():
        inside = leaves_inside(str(name), leaves, argument)
        inherited |= dict.fromkeys(inside, values[name])
    return inherited | {name: value for name, value in values.items() if name in leaves}


def leaves_inside(name: str, leaves: Mapping[str, Leaf], argument: str) -> list[str]:
    """The leaves that a name stands for: itself, or all those of a struct."""
    if name in leaves:
        return [name]
    inside = [key for key, leaf in leaves.items() if key.startswith(f"{name}.") and leaf.path]
    if not inside:
        raise DataError(unknown_column(argument, name, list(leaves)))
    return inside


def _cast_dtype(leaf: Leaf, kind: Any) -> np.dtype[Any]:
    if (unit_of(leaf.type) or pa.types.is_null(leaf.type)) and (unit := asked_unit(kind)):
        return np.dtype(f"datetime64[{unit}]")
    return number_dtype("dtypes", leaf.name, kind)


def number_dtype(argument: str, name: str, kind: Any) -> np.dtype[Any]:
    try:
        dtype = dtypes.dtype(kind).to_numpy
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype.kind not in "biuf":
        raise TypeError(
            f"{argument} gives {kind!r} for column {name!r}. "
            "Give a bool, integer or float type that NumPy has, such as 'float32'."
        )
    return dtype


def _check_encoder(leaf: Leaf, encoder: object) -> None:
    if not (isinstance(encoder, Encoder) and encoder._is_fitted):
        raise TypeError(
            f"encode gives {encoder!r} for column {leaf.name!r}. Give Hash(num_buckets), "
            "Vocabulary(values), or what Dataset.fit() returns."
        )
    if not encoder._accepts(leaf.type):
        raise DataError(unfit_type(leaf, encoder, encoder._takes))


def unfit_type(leaf: Leaf, encoder: object, takes: str) -> str:
    return (
        f"{encoder!r} cannot encode column {leaf.name!r}, which holds {leaf.type}. It takes "
        f"{takes}. Choose another encoder, or store the column as one of those; for text files, "
        "column_types= sets the type."
    )


def _mixed_units(leaf: Leaf) -> str:
    kind = "timedelta64" if pa.types.is_duration(leaf.type) else "datetime64"
    return (
        f"Column {leaf.name!r} is {leaf.mixed_units}, and a tensor holds counts of one unit. "
        f"Choose it, as in Dataset(..., dtypes={{{leaf.name!r}: '{kind}[{unit_of(leaf.type)}]'}}), "
        "or leave the column out with columns=."
    )


def _no_tensor(leaves: list[Leaf]) -> list[str]:
    strings = [leaf.name for leaf in leaves if is_bytes(leaf.type)]
    others = [f"{leaf.name} ({leaf.type})" for leaf in leaves if not is_bytes(leaf.type)]
    problems = []
    if strings:
        problems.append(
            f"Tensors cannot hold the strings in {listing(strings, 200)}. Turn them into ids "
            f"with Dataset(..., encode={{{strings[0]!r}: Hash(n)}}) or a Vocabulary, or leave "
            "them out with columns=."
        )
    if others:
        problems.append(
            f"Tensors cannot hold the types of {listing(others, 200)}. "
            "Leave them out with Dataset(..., columns=)."
        )
    return problems


def unfilled_nulls(names: list[str]) -> str:
    example = ", ".join(f"{name!r}: 0" for name in names)
    return (
        f"There are nulls in {', '.join(map(repr, names))}, which targets and tensors of integers "
        f"or bools cannot hold. Give them a value with Dataset(..., fill_null={{{example}}}), or "
        "drop the rows with filters=. A single fill_null value does not apply to targets."
    )
