"""Which data is meant, apart from where and how it is loaded."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pyarrow as pa

from merlin_lite._arguments import column_names
from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.fields import Field
from merlin_lite._errors import DataError
from merlin_lite._sources.catalog import Columns
from merlin_lite._sources.source import Source
from merlin_lite.schema import Schema


class Version(NamedTuple):
    """What a checkpoint keeps, to find a Delta or Iceberg table's snapshot again."""

    number: int  # as `version=` takes it
    schema: int = 0  # Iceberg changes it without making a snapshot


@dataclass(frozen=True)
class Data:
    """What loaders, writers and views take of a `Dataset`. It has no device and no decoder."""

    source: Source  # of the rows that pass the filters
    columns: Columns
    schema: Schema
    versions: tuple[Version, ...] = ()  # of the Delta and Iceberg tables that it is made from
    splits: tuple[str, ...] = ()  # the column and seed of each that it came through

    @property
    def rows(self) -> int:
        return int(self.source.piece_rows.sum())

    def snapshot(self) -> Self:
        """A copy that later edits of `Dataset.schema` do not reach."""
        return replace(self, schema=self.schema.copy())

    def with_schema(self, schema: Schema) -> Self:
        """Selects and tags columns by `schema`. Dtypes and shapes come from the data."""
        if not isinstance(schema, Schema):
            raise TypeError(f"schema must be a Schema, not a {type(schema).__name__}.")
        names = self.columns.expand(schema.column_names, "The schema")
        return replace(self, schema=self.columns.describe(names, schema))

    def leaves(self, columns: str | Sequence[str] | None = None) -> list[Leaf]:
        """Those that a `columns` argument stands for, or else the schema's."""
        if columns is None:
            names = self.columns.expand(self.schema.column_names, "The schema")
        else:
            names = self.columns.expand(column_names("columns", columns), "columns")
        return [self.columns.leaves[name] for name in names]

    def stored(self, columns: str | Sequence[str] | None) -> pa.Schema:
        """The source's columns that hold those leaves."""
        if not (stored := dict.fromkeys(leaf.column for leaf in self.leaves(columns))):
            raise DataError("There are no columns to read. Check columns= and the schema.")
        return pa.schema(map(self.source.schema.field, stored))

    def fields(self, names: Sequence[str], targets: Collection[str]) -> list[Field]:
        return self.columns.fields(self.source, self.schema.select_by_name(names), targets)

    def total_bytes(self) -> int:
        return self.columns.total_bytes(self.source, self.schema)
