"""Whether datasets can be mixed, and what the mix is like."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from operator import or_
from typing import Any

import pyarrow as pa

from merlin_lite._arguments import listing
from merlin_lite._columns.arrow_types import Leaf, is_bytes
from merlin_lite._columns.time_units import unit_of
from merlin_lite._errors import DataError
from merlin_lite._sources.catalog import Columns
from merlin_lite._sources.identity import Data
from merlin_lite._sources.source import Source
from merlin_lite._sources.views.mixed import MixedSource
from merlin_lite.plan.quotas import apportion
from merlin_lite.schema import ColumnSchema, Schema


def mix(datasets: Sequence[Data], weights: Sequence[Fraction], rows: int) -> Data:
    names = [leaf.name for leaf in datasets[0].leaves()]
    for number, data in enumerate(datasets):
        if weights[number] and not data.rows:
            raise DataError(f"Dataset {number} of the mix has no rows. Give it the weight 0.")
        _check_alike(datasets[0], data, number)

    sources: list[Source] = []
    quotas: list[int] = []
    for data, quota in zip(datasets, apportion(rows, weights), strict=True):
        # A stretch of a mix would not have its proportions, so its own sources take its place.
        if isinstance(data.source, MixedSource) and data.rows:
            sources += data.source.sources
            quotas += apportion(quota, list(map(Fraction, data.source.quotas)))
        else:
            sources.append(data.source)
            quotas.append(quota)
    source = MixedSource(sources, quotas)
    if lost := [
        leaf.name for leaf in datasets[0].leaves() if leaf.column not in source.schema.names
    ]:
        kinds = dict.fromkeys(str(data.columns.leaves[lost[0]].type) for data in datasets)
        raise DataError(
            f"Cannot mix column {lost[0]!r}, which is stored as {' and '.join(kinds)}: no type "
            "holds all their values. Rewrite one dataset, or leave it out with columns=."
        )

    arguments = [data.columns.arguments(names) for data in datasets]
    casts = reduce(or_, (own["dtypes"] for own in arguments))
    columns = Columns(source.schema, names, **arguments[0] | {"dtypes": casts})
    schemas = [data.columns.describe(names, data.schema) for data in datasets]
    schema = Schema([_merged([own[name] for own in schemas]) for name in names])
    splits = reduce(or_, (Counter(data.splits) for data in datasets))
    versions = tuple(version for data in datasets for version in data.versions)
    return Data(source, columns, columns.describe(names, schema), versions, (*splits.elements(),))


def _check_alike(first: Data, other: Data, number: int) -> None:
    def refuse(what: str, ours: Any, theirs: Any, remedy: str) -> DataError:
        return DataError(
            f"Cannot mix datasets 0 and {number}: {what} {ours} in the first and {theirs} in the "
            f"second. {remedy}."
        )

    names, others = ([leaf.name for leaf in data.leaves()] for data in (first, other))
    for has, lacks, own, known in (0, number, names, others), (number, 0, others, names):
        if missing := [name for name in own if name not in known]:
            raise DataError(
                f"Cannot mix datasets 0 and {number}: dataset {has} has {listing(missing)}, which "
                f"dataset {lacks} lacks. Give them the same columns=."
            )
    schemas = [data.columns.describe(names, data.schema) for data in (first, other)]
    for name in names:
        ours, theirs = (_conversions(data, name) for data in (first, other))
        for keyword in "encode", "fill_null":
            if ours[keyword] != theirs[keyword]:
                shown = repr(ours[keyword]), repr(theirs[keyword])
                second = "another" if shown[0] == shown[1] else shown[1]
                what = f"for column {name!r}, {keyword}= is"
                raise refuse(what, shown[0], second, "Give both the same")
        a, b = (schema[name] for schema in schemas)
        if _fixed_lengths(a) != _fixed_lengths(b):
            what, remedy = f"column {name!r} has the shape", "Leave it out with columns="
            raise refuse(what, _fixed_lengths(a), _fixed_lengths(b), remedy)
        x, y = (data.columns.leaves[name] for data in (first, other))
        cast = ours["dtypes"]
        has_unit = cast is not None and cast.kind == "M" and cast == theirs["dtypes"]
        remedy = "Give both one type with dtypes=, or leave it out with columns="
        if not _mean_the_same(x, y, has_unit):
            raise refuse(f"column {name!r} is", x.type, y.type, remedy)
        if a.dtype.name != b.dtype.name:
            raise refuse(f"column {name!r} is", a.dtype.name, b.dtype.name, remedy)


def _conversions(data: Data, name: str) -> dict[str, Any]:
    given = data.columns.arguments([name]).items()
    return {key: value.get(name) if isinstance(value, dict) else value for key, value in given}


def _fixed_lengths(column: ColumnSchema) -> tuple[int | None, ...]:
    return None, *(dim.min if dim.is_fixed else None for dim in column.shape.dims[1:])


def _mean_the_same(a: Leaf, b: Leaf, have_one_unit: bool) -> bool:
    """Whether equal tensors would stand for equal values. Times are counts of their unit."""
    kinds = [leaf.type for leaf in (a, b) if not pa.types.is_null(leaf.type)]
    if any(map(pa.types.is_temporal, kinds)) and len(set(kinds)) > 1:
        units = {unit_of(kind) for kind in kinds}
        return have_one_unit or (len(units) == 1 and None not in units)
    return len(set(map(is_bytes, kinds))) < 2


def _merged(columns: Sequence[ColumnSchema]) -> ColumnSchema:
    """The first's description, with all their tags and with bounds that hold for all of them."""
    first = columns[0]
    properties = {key: value for key, value in first.properties.items() if key != "domain"}
    domains = [column.properties.get("domain") or {} for column in columns]
    if all(domains):
        ends = {"min": min, "max": max}.items()
        widest = {end: _outermost(pick, [own.get(end) for own in domains]) for end, pick in ends}
        properties["domain"] = {k: v for k, v in (domains[0] | widest).items() if v is not None}
    dims = [
        (min(dim.min for dim in own), _outermost(max, [dim.max for dim in own]))
        for own in zip(*(column.shape.dims for column in columns), strict=True)
    ]
    tags = reduce(lambda later, own: later + own, (column.tags for column in reversed(columns)))
    return ColumnSchema(first.name, tags, properties, first.dtype, dims=dims)


def _outermost(pick: Any, bounds: list[Any]) -> Any:
    return None if None in bounds else pick(bounds)
