"""Walking Arrow's types and arrays down to their leaves."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Followed by a leaf's name, the key of a field's metadata that gives `Leaf.mixed_units`.
MIXED_UNITS = b"merlin_lite.units."


@dataclass(frozen=True)
class Leaf:
    """A flat stream of values inside a column, which becomes one column of a batch."""

    column: str
    path: tuple[str, ...]  # the struct fields on the way down
    lengths: tuple[int | None, ...]  # of each list on the way down; None where it varies
    type: pa.DataType
    mixed_units: str = ""  # which files have which, if they differ in the unit of a time

    @property
    def name(self) -> str:
        return ".".join((self.column, *self.path))

    def is_among(self, stored: Container[tuple[str, ...]]) -> bool:
        """Whether a file with these leaves has this one, or only nulls in place of its struct."""
        return any((self.column, *self.path[:i]) in stored for i in range(len(self.path) + 1))


def leaves(field: pa.Field) -> Iterator[Leaf]:
    """The leaves of a column, in the order in which Parquet stores them."""
    return _leaves_in(field, field.type, (), ())


def _leaves_in(
    field: pa.Field, kind: pa.DataType, path: tuple[str, ...], lengths: tuple[int | None, ...]
) -> Iterator[Leaf]:
    # Not a closure: one that calls itself is a cycle, which only the garbage collector frees.
    kind = unwrapped(kind)
    if pa.types.is_struct(kind):
        for child in kind:
            yield from _leaves_in(field, child.type, (*path, child.name), lengths)
    elif is_list(kind):
        size = getattr(kind, "list_size", None)
        yield from _leaves_in(field, item_type(kind), path, (*lengths, size))
    else:
        key = MIXED_UNITS + ".".join((field.name, *path)).encode()
        yield Leaf(field.name, path, lengths, kind, (field.metadata or {}).get(key, b"").decode())


def unwrapped(kind: pa.DataType) -> pa.DataType:
    """The type of the values, whichever way they are encoded."""
    if isinstance(kind, pa.BaseExtensionType):
        return unwrapped(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return unwrapped(kind.value_type)
    return kind


def plain(array: pa.Array) -> pa.Array:
    """The same values without an encoding around them, and a map as a list of structs."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if isinstance(kind, pa.DictionaryType):
        values = array.dictionary
        if values.type == pa.string_view():  # as from Polars; Arrow cannot take from these
            values = values.cast(pa.large_string())
        return plain(values.take(array.indices))
    if isinstance(kind, pa.RunEndEncodedType):
        return plain(pc.run_end_decode(array))
    if isinstance(kind, pa.MapType):
        entries = pa.StructArray.from_arrays(array.values.flatten(), fields=list(item_type(kind)))
        as_list, buffers = pa.list_(entries.type), array.buffers()[:2]
        return pa.Array.from_buffers(as_list, len(array), buffers, -1, array.offset, [entries])
    return array


def is_list(kind: pa.DataType) -> bool:
    flavours = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.MapType
    return isinstance(kind, (*flavours, pa.ListViewType, pa.LargeListViewType))


def item_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_map(kind):
        return pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])
    return kind.value_type


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    """Whether the values are strings or binary."""
    binaries = pa.binary(), pa.large_binary(), pa.binary_view()
    return is_text(kind) or kind in binaries or pa.types.is_fixed_size_binary(kind)


def stored_dtype(kind: pa.DataType) -> np.dtype[Any] | None:
    """The dtype that a leaf of this type is delivered in, if it has one."""
    types = pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        number: np.dtype[Any] = np.dtype(kind.to_pandas_dtype())
        return number
    if types.is_temporal(kind) and not types.is_interval(kind):
        return np.dtype(f"int{kind.bit_width}")
    if types.is_decimal(kind):
        return np.dtype(np.int64 if kind.scale == 0 else np.float64)
    return np.dtype(np.int64) if types.is_null(kind) else None
