"""Dropping the last items of lists."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._columns.arrow_types import Leaf, plain, unwrapped
from merlin_lite._columns.retype import conform_table, retyped_schema, selectable
from merlin_lite.plan.spans import running_total


@dataclass(frozen=True)
class Trim:
    count: int
    lists: tuple[tuple[str, ...], ...]  # each as its column, and the struct fields down to it

    def cuts(self, leaf: Leaf) -> bool:
        return any((leaf.column, *leaf.path)[: len(names)] == names for names in self.lists)

    def schema(self, schema: pa.Schema) -> pa.Schema:
        schema = retyped_schema(schema, selectable)
        return self.table(pa.table([pa.nulls(0, f.type) for f in schema], schema=schema)).schema

    def table(self, table: pa.Table) -> pa.Table:
        table = conform_table(table, retyped_schema(table.schema, selectable))
        for column, *path in self.lists:
            if (place := table.schema.get_field_index(column)) >= 0:
                field = table.field(place)
                chunks = table.column(place).chunks or [pa.nulls(0, field.type)]
                cut = pa.chunked_array([self._array(chunk, path) for chunk in chunks])
                table = table.set_column(place, field.with_type(cut.type), cut)
        return table

    def _array(self, array: pa.Array, path: list[str]) -> pa.Array:
        array = plain(array)
        if path:
            children = dict(zip((f.name for f in array.type), array.flatten(), strict=True))
            children[path[0]] = self._array(children[path[0]], path[1:])
            return pa.StructArray.from_arrays(
                list(children.values()), list(children), mask=array.is_null()
            )
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        kept = np.maximum(0, lengths - np.int64(self.count))
        runs = np.column_stack([kept, lengths - kept]).ravel()
        items = array.flatten().filter(np.repeat(np.tile([True, False], len(kept)), runs))
        kind = pa.ListArray if isinstance(array, pa.ListArray) else pa.LargeListArray
        return kind.from_arrays(running_total(kept), items, mask=array.is_null())


def outermost_list(schema: pa.Schema, leaf: Leaf) -> tuple[str, ...]:
    """Of those around a leaf, which has some."""
    names, kind = [leaf.column], schema.field(leaf.column).type
    while pa.types.is_struct(kind := unwrapped(kind)):
        names.append(leaf.path[len(names) - 1])
        kind = kind.field(names[-1]).type
    return tuple(names)
