"""Giving a file's fields the names that they have in its table now."""

from collections.abc import Callable, Iterable

import pyarrow as pa

from merlin_lite._arguments import listing
from merlin_lite._columns.arrow_types import is_list
from merlin_lite._errors import DataError
from merlin_lite._sources.tables.snapshot import Known, Snapshot
from merlin_lite._urls import shown

FIELD_ID = b"PARQUET:field_id"


def in_table(snapshot: Snapshot, stored: pa.Schema) -> pa.Schema:
    """The same fields in the same order. One that was dropped gets a name that no other has."""
    schema = pa.schema(_renamed(stored, snapshot.schema, snapshot.known_as))
    has_ids = any(FIELD_ID in (field.metadata or {}) for field in stored)
    if not has_ids and set(schema.names).isdisjoint(snapshot.schema.names):
        raise DataError(
            f"A file of the table {shown(snapshot.location)} has no field ids, and the table knows "
            f"none of its columns, {listing(stored.names)}, by name. Give the table a name "
            "mapping, or write the file again through it."
        )
    return schema


def _renamed(
    stored: Iterable[pa.Field],
    current: Iterable[pa.Field],
    known_as: Callable[[pa.Field, int], Known],
    depth: int = 0,
) -> list[pa.Field]:
    known = [(field, known_as(field, depth)) for field in current]
    by_id = {own.id: field for field, own in known if own.id is not None}
    by_name = {name: field for field, own in known for name in own.names}
    # Spark and Hive do not mind the case.
    by_folded = {name.casefold(): field for name, field in by_name.items()}
    stored = list(stored)
    exact = by_name.keys() & {field.name for field in stored}

    def counterpart(field: pa.Field) -> pa.Field | None:
        if by_id and (id := (field.metadata or {}).get(FIELD_ID)):
            return by_id.get(int(id))
        found = by_name.get(field.name) or by_folded.get(field.name.casefold())
        is_taken = found and field.name not in exact and exact & {*known_as(found, depth).names}
        return None if is_taken else found

    def retyped(kind: pa.DataType, now: pa.DataType) -> pa.DataType:
        def inner(field: pa.Field, now: pa.DataType) -> pa.Field:
            return field.with_type(retyped(field.type, now))

        if pa.types.is_struct(kind) and pa.types.is_struct(now):
            return pa.struct(_renamed(kind, now, known_as, depth + 1))
        if pa.types.is_map(kind) and pa.types.is_map(now):
            return pa.map_(
                inner(kind.key_field, now.key_type), inner(kind.item_field, now.item_type)
            )
        if not all(is_list(own) and not pa.types.is_map(own) for own in (kind, now)):
            return kind
        items = inner(kind.value_field, now.value_type)
        if pa.types.is_large_list(kind):
            return pa.large_list(items)
        return pa.list_(items, getattr(kind, "list_size", -1))

    fields = []
    for field in stored:
        now = counterpart(field)
        name = f"\0{field.name}" if now is None else now.name
        kind = field.type if now is None else retyped(field.type, now.type)
        fields.append(pa.field(name, kind, field.nullable))
    return fields
