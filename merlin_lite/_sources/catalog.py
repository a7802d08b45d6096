"""A source's columns: what they are called, how they are described, how they become tensors."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from merlin_lite._arguments import listing
from merlin_lite._columns.arrow_types import Leaf, leaves
from merlin_lite._columns.fields import Conversions, Field, leaves_inside, with_declared_lengths
from merlin_lite._columns.limits import check_depth, check_width
from merlin_lite._columns.wanted import prefixes
from merlin_lite._errors import DataError
from merlin_lite._sources.nulls import absent_columns, missing_values
from merlin_lite._sources.reader import decoded_bytes
from merlin_lite._sources.saved_conversions import with_saved
from merlin_lite._sources.source import Source
from merlin_lite._storage.paths import Found
from merlin_lite.schema import ColumnSchema, Schema

# A guess at the size of a value that no tensor can hold, such as a string.
_OTHER_BYTES = 32


class Columns:
    def __init__(
        self,
        schema: pa.Schema,
        wanted: Sequence[str] | None,
        encode: Any,
        fill_null: Any,
        dtypes: Any,
        saved: Sequence[Found] = (),
    ) -> None:
        """Conversions that were saved beside the files in `saved` fill the gaps in those given."""
        self.leaves, self._is_whole = _leaves_by_name(schema, wanted), wanted is None
        given = {"encode": encode, "fill_null": fill_null, "dtypes": dtypes}
        merged = with_saved(given, saved, self.leaves)
        self._conversions = Conversions.parse(self.leaves, *map(merged.get, given))
        self._structs: dict[str, list[str]] = {}
        for name, leaf in self.leaves.items():
            for struct in prefixes(name)[:-1] if leaf.path else ():
                self._structs.setdefault(struct, []).append(name)

    def encoded(self, encode: Mapping[str, Any]) -> Self:
        """A copy with these encoders too, in place of any that their columns had."""
        columns, old = copy.copy(self), self._conversions
        new = Conversions.parse(self.leaves, encode, None, None).encoders
        columns._conversions = replace(old, encoders={**old.encoders, **new})
        return columns

    def check_opened(self, names: Iterable[str], argument: str) -> None:
        """A frame's unwanted columns are never converted, so a view cannot tell them from typos."""
        for name in () if self._is_whole else names:
            if name not in self.leaves and name not in self._structs:
                raise DataError(
                    f"{argument} names {name!r}, but the dataset was opened with only "
                    f"{listing(list(self.leaves))}. If columns= left it out, add it there, or "
                    "choose rows with Dataset(..., filters=)."
                )

    def expand(self, names: Iterable[str], argument: str) -> list[str]:
        """The leaves that the names stand for."""
        found: list[str] = []
        for name in names:
            is_struct = name in self._structs and name not in self.leaves
            found += (
                self._structs[name] if is_struct else leaves_inside(name, self.leaves, argument)
            )
        return list(dict.fromkeys(found))

    def describe(self, names: Iterable[str], declared: Schema | None) -> Schema:
        """The data's own description of these leaves, with what `declared` adds to it."""
        return Schema([self._describe(self.leaves[name], declared or Schema()) for name in names])

    def fields(self, source: Source, schema: Schema, targets: Collection[str]) -> list[Field]:
        """How each column becomes a tensor, or one error for all that are known not to."""
        declared = [
            with_declared_lengths(self.leaves[name], self._declared(self.leaves[name], schema))
            for name in self.expand(schema.column_names, "The schema")
        ]
        fields, problems = self._conversions.fields([leaf for leaf, _ in declared], targets)
        problems += missing_values(source, fields)
        if problems:
            raise DataError("\n".join(problems))
        return [
            replace(field, layout=replace(field.layout, item_shape=folded)) if folded else field
            for field, (_, folded) in zip(fields, declared, strict=True)
        ]

    def check_copy(self, source: Source, names: Sequence[str], targets: Collection[str]) -> None:
        """Raise the errors that a copy would hide, since its files are all alike."""
        chosen, conversions = [self.leaves[name] for name in names], self._conversions
        unfilled = [leaf for leaf in chosen if conversions.fill(leaf.name, targets) is None]
        if problems := conversions.unchosen_units(chosen) + absent_columns(source, unfilled):
            raise DataError("\n".join(problems))

    def field(self, column: ColumnSchema, targets: Collection[str]) -> Field | None:
        """How one leaf would become a tensor, nulls apart, or None if it cannot."""
        leaf, _ = with_declared_lengths(self.leaves[column.name], column)
        return next(iter(self._conversions.fields([leaf], targets)[0]), None)

    def total_bytes(self, source: Source, schema: Schema) -> int:
        """About what the schema's columns take once decoded."""
        chosen = {n: self.leaves[n] for n in self.expand(schema.column_names, "The schema")}
        fields, _ = self._conversions.fields(list(chosen.values()), ())
        total = sum(int(decoded_bytes(source, field).sum()) for field in fields)
        for name in chosen.keys() - {field.name for field in fields}:
            leaf = chosen[name]
            values = source.value_counts(leaf) if leaf.lengths else source.piece_rows
            total += int(values.sum()) * _OTHER_BYTES
        return total

    def arguments(self, names: Collection[str]) -> dict[str, Any]:
        """The keywords that give these leaves the same conversions in another dataset."""

        def chosen(by_leaf: Mapping[str, Any]) -> dict[str, Any]:
            return {name: by_leaf[name] for name in names if name in by_leaf}

        conversions = self._conversions
        fill = conversions.common_fill
        return {
            "encode": chosen(conversions.encoders),
            "fill_null": chosen(conversions.fills) if fill is None else fill,
            "dtypes": chosen(conversions.casts),
        }

    def _declared(self, leaf: Leaf, schema: Schema) -> ColumnSchema:
        """What a schema says of a leaf, or else of the nearest struct around it."""
        names = reversed(prefixes(leaf.name) if leaf.path else [leaf.name])
        return next((schema[name] for name in names if name in schema), ColumnSchema(leaf.name))

    def _describe(self, leaf: Leaf, declared: Schema) -> ColumnSchema:
        own = self._conversions.describe(leaf)
        if not declared:
            return own
        given = self._declared(leaf, declared)
        leaf, folded = with_declared_lengths(leaf, given)
        shape: Any = own.shape
        if folded or len(given.shape.dims) == len(own.shape.dims):
            dims = zip(given.shape.dims, (None, *(folded or leaf.lengths)), strict=True)
            shape = [dim if length is None else length for dim, length in dims]
        properties = given.properties | own.properties
        if leaf.name in self._conversions.encoders and "domain" not in own.properties:
            properties.pop("domain", None)  # it was that of the stored values
        return ColumnSchema(leaf.name, given.tags + own.tags, properties, own.dtype, dims=shape)


def _leaves_by_name(schema: pa.Schema, wanted: Sequence[str] | None) -> dict[str, Leaf]:
    names = set(schema.names if wanted is None else wanted)
    reached = {prefix for name in names for prefix in prefixes(name)}
    for field in schema:
        if field.name in reached:
            check_depth(field)
    found = [leaf for field in schema for leaf in leaves(field)]
    check_width(len(found), "the data")
    for name, count in Counter(leaf.name for leaf in found).items():
        if count > 1 and not names.isdisjoint(prefixes(name)):
            raise DataError(
                f"Two columns would both be called {name!r}, counting the fields of structs. "
                "Rename one of them, or leave both out with columns=."
            )
    return {leaf.name: leaf for leaf in found}
