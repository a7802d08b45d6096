"""Side features, from a small table that is held on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from merlin_lite._arguments import column_names, listing, unknown_column
from merlin_lite._columns.encoders import Vocabulary
from merlin_lite._columns.fields import Field
from merlin_lite._columns.flatten import flatten
from merlin_lite._errors import DataError
from merlin_lite._sources.identity import Data
from merlin_lite._sources.partitions import read_ranges
from merlin_lite._sources.reader import columns_of
from merlin_lite._transforms.chain import Operator
from merlin_lite._transforms.nodes import Fitted, Node, Nodes, SlabContext
from merlin_lite._transforms.tables import LookedUp, Table, known_ids, looked_up_layout
from merlin_lite.backends.layout import Column, Gathered
from merlin_lite.plan.spans import Integers
from merlin_lite.schema import ColumnSchema

_INT64 = np.dtype(np.int64)
# What stands in place of a row's number.
_PADDING, _MISSING = -1, -2
# Keys no sparser than this are looked up by position, and others by a search.
_MOST_IDS_PER_KEY, _FEW_IDS = 8, 1 << 18


class Join(Operator):
    """Add the columns of another dataset's row that has the same key. A list of keys gives lists.

    The dataset is read now, and is held on the loader's device, outside `memory_limit`. Padding
    joins to zeros. A key that it lacks raises `DataError`, unless its `fill_null` gives a value
    for each column.

    Args:
        dataset: The side features, with a row for each key.
        on: The loader's column of keys.
        right_on: The same in `dataset`, if it has another name there. Both must be encoded alike.
        columns: The columns to add. By default, all but the key.
        prefix: What their names start with in a batch.
    """

    __module__ = "merlin_lite"

    def __init__(
        self,
        dataset: Any,
        on: str,
        right_on: str | None = None,
        columns: str | Sequence[str] | None = None,
        prefix: str = "",
    ) -> None:
        data = getattr(dataset, "_data", None)
        if not isinstance(data, Data):
            raise TypeError(
                f"Join takes a merlin_lite Dataset, not a {type(dataset).__name__}. "
                "Wrap it: Join(Dataset(source), ...)."
            )
        right_on = on if right_on is None else right_on
        for argument, value in {"on": on, "right_on": right_on, "prefix": prefix}.items():
            if not isinstance(value, str):
                raise TypeError(f"Join's {argument} must be one string, not {value!r}.")
        self._on, self._prefix, self._schema = on, prefix, data.schema.copy()
        known = self._schema.column_names
        names = [name for name in known if name != right_on]
        if columns is not None:
            names = data.columns.expand(column_names("columns", columns), "Join's columns")
        for argument, name in [("right_on", right_on), *(("columns", name) for name in names)]:
            if name not in known:
                raise DataError(unknown_column(f"Join's {argument}", name, known))
        if not (names and data.rows):
            raise DataError(f"Join's dataset has no rows, or no columns beside {right_on!r}.")

        (self._key,), self._fields = data.fields([right_on], ()), data.fields(names, ())
        stored = columns_of([self._key, *self._fields])
        self._stored: pa.Table = next(read_ranges(data.source, stored, [(0, data.rows)]))
        self._keys, self._rows = self._sorted_keys()
        self._unfilled = [f.name for f in self._fields if f.fill is None or f.null_value is None]

    def _sorted_keys(self) -> tuple[Integers, Integers]:
        """The keys and their rows."""
        field = self._key
        if field.layout.dtype.kind not in "iu" or field.leaf.lengths:
            raise DataError(
                f"Join needs one integer or encoded string in each row of {field.name!r}, not "
                f"{self._stored.schema.field(field.leaf.column).type}. Cast it with "
                "Dataset(..., dtypes=), or name another column with right_on=."
            )
        delivered = self._flattened(field).values
        keys = delivered.astype(np.int64)
        rows = keys.argsort(kind="stable")
        if field.encoder:
            # Values outside a vocabulary share their ids, which so stand for no one row.
            rows = rows[keys[rows] >= known_ids(field.encoder).start]
        keys = keys[rows]
        if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
            one, other = rows[repeats[0] : repeats[0] + 2]
            encoded = f", as {field.encoder!r} encodes them" if field.encoder else ""
            raise DataError(
                f"Rows {one:,} and {other:,} of Join's dataset have the same {field.name!r}, "
                f"{delivered[one]}{encoded}. Keep one row for each key."
            )
        return keys, rows

    def _flattened(self, field: Field) -> Column:
        try:
            return flatten(self._stored.column(field.leaf.column), field)
        except DataError as error:
            raise DataError(f"In Join's dataset: {error}") from error.__cause__

    def _apply(self, nodes: Nodes) -> Nodes:
        key = self._find(nodes, self._on, or_shared=True)
        self._check_comparable(key)
        rows, made = self._rows_of(key), {}
        for field in self._fields:
            name, own = self._prefix + field.name, self._schema[field.name]
            self._check_new(nodes, name)
            dims = (*key.column.shape.dims, *own.shape.dims[1:])
            column = ColumnSchema(name, own.tags, own.properties, field.layout.dtype, dims=dims)
            layout = looked_up_layout(key.layout, field.layout)
            made[name] = _Joined(column, layout, (rows,), self._table(field), self, field)
        return nodes | made

    def _check_comparable(self, key: Node) -> None:
        if key.layout.dtype.kind not in "iu":
            raise DataError(
                f"Join compares integers, but column {key.name!r} holds {key.layout.dtype}. "
                "Cast it with Dataset(..., dtypes=)."
            )
        if key.encoder != self._key.encoder or _time_type(key.origin) != _time_type(self._key):
            left, right = (f and (f.encoder or _time_type(f)) for f in (key.origin, self._key))
            raise DataError(
                f"Join cannot compare {key.name!r} with its dataset's {self._key.name!r}, as they "
                f"are encoded differently: by {left or 'nothing'} and by {right or 'nothing'}. "
                "Give both the very same encoder with encode=, or the same unit with dtypes=."
            )

    def _rows_of(self, key: Node) -> Node:
        """Each key's row of `_table`."""
        keys, rows = self._keys, self._rows
        if (key.layout.dtype == np.uint64) != (self._key.layout.dtype == np.uint64):
            # A key of 2^63 or more has the bits of a negative one, which it must not match.
            keys, rows = keys[keys >= 0], rows[keys >= 0]
        absent = _MISSING if self._unfilled else len(self._stored)
        pads_with_0 = 0 not in keys and bool(key.encoder or key.column.is_list or key.pads_with_0)
        if pads_with_0 or not len(keys):
            blank = np.arange(1 + (key.encoder._null if key.encoder else 0))
            place, row = keys.searchsorted(blank), _PADDING if pads_with_0 else absent
            keys, rows = np.insert(keys, place, blank), np.insert(rows, place, row)

        table = replace(Table.flat(rows, absent), index=(keys, np.arange(len(keys))))
        if keys[0] >= 0 and keys[-1] < max(_FEW_IDS, _MOST_IDS_PER_KEY * len(keys)):
            table = Table.flat(np.full(keys[-1] + 1, absent), absent)
            table.entries.values[keys] = rows
        column = ColumnSchema(key.name, dtype=_INT64, dims=key.column.shape)

        def rows_of(ids: Node) -> Node:
            return _Rows(column, replace(ids.layout, dtype=_INT64), (ids,), table, self)

        if not isinstance(key, Fitted) or key.fit.padding is None:
            return rows_of(key)
        if pads_with_0 and key.fit.padding == 0:
            return rows_of(key)
        # Padded afterwards, as its value may also be a key.
        unpadded = Fitted.of(key.inputs[0], replace(key.fit, padding=None), key.column)
        return Fitted.of(rows_of(unpadded), replace(key.fit, padding=np.int64(_PADDING)), column)

    def _table(self, field: Field) -> Table:
        """The column and then a row of its `fill_null`, with zeros for any other row."""
        values, offsets = self._flattened(field)
        zeros = np.zeros((0 if offsets else 1, *values.shape[1:]), values.dtype)
        if offsets:
            offsets = np.append(offsets[0], offsets[0][-1]), *offsets[1:]
            nothing = tuple(np.zeros(2, np.int64) for _ in offsets)
            return Table(Column(values, offsets), Column(zeros, nothing))
        filled = zeros if self._unfilled else np.full_like(zeros, field.null_value)
        if not self._unfilled and values.dtype.kind != "f" and np.any(filled != field.null_value):
            raise DataError(
                f"fill_null gives {field.fill!r} for column {field.name!r} of Join's dataset, "
                f"which {values.dtype} cannot hold. Give it another value or a wider type."
            )
        return Table(Column(np.concatenate([values, filled])), Column(zeros))


def _time_type(field: Field | None) -> pa.DataType | None:
    kind = field and (field.time_type or field.leaf.type)
    return kind if kind and pa.types.is_temporal(kind) else None


@dataclass(frozen=True, eq=False)
class _Rows(LookedUp):
    join: Join

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        found = super().run(context, inputs)
        if self._may_miss() and (rows := context.backend.fetch(found)).min(initial=0) == _MISSING:
            raise DataError(self._missing(context.backend.fetch(inputs[0])[rows == _MISSING][0]))
        return found

    def _may_miss(self) -> bool:
        """If not, a GPU need not be waited for."""
        (key,), join = self.inputs, self.join
        if not (join._unfilled and key.encoder):
            return bool(join._unfilled)
        known = known_ids(key.encoder)
        return len(join._keys) < len(known) or (known.start > 1 and not key.only_known_ids)

    def _missing(self, id_: int) -> str:
        encoder, key = self.inputs[0].encoder, f"the key {id_}"
        if encoder:
            key = f"the id {id_} of {encoder!r}"
            if id_ < known_ids(encoder).start:
                key = f"a value that {encoder!r} does not know"
            elif isinstance(encoder, Vocabulary):
                key = f"the key {encoder.decode([id_])[0]!r}"
        return (
            f"Column {self.name!r} has {key}, for which Join's dataset has no row. Add one, or "
            f"open that dataset with a fill_null for {listing(self.join._unfilled)}."
        )


@dataclass(frozen=True, eq=False)
class _Joined(LookedUp):
    join: Join
    field: Field

    @property
    def origin(self) -> Field:
        return self.field

    def _cast(self, dtype: np.dtype[Any]) -> Node:
        field = self.field.cast(dtype)
        return replace(self, table=self.join._table(field), field=field)
