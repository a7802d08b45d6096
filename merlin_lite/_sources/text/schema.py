"""From what was seen in all files to their schema."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import pyarrow as pa

from merlin_lite._columns.limits import MOST_COLUMNS
from merlin_lite._errors import DataError
from merlin_lite._sources.text.kinds import Kind
from merlin_lite._sources.text.sightings import Ambiguous, Path, Sightings, SightingsByPath, name_of

_MOST_PROBLEMS_SHOWN = 12
# A field is stored for every object, so rare keys can turn megabytes into terabytes.
_MOST_SLOTS, _MOST_SLOTS_PER_VALUE = 1 << 26, 256


def build_schema(
    seen: SightingsByPath,
    rows: int,
    leaf_type: Callable[[str, Sightings], pa.DataType],
    wanted: Sequence[str] | None,
) -> pa.Schema:
    """Columns that have no sure type are reported together, or left out if they are not wanted."""
    children: dict[Path, list[Path]] = defaultdict(list)
    for path in seen:
        children[path[:-1]].append(path)
    problems: list[str] = []

    def fields(parent: Path, objects: int) -> list[tuple[str | None, pa.DataType]]:
        paths = children[parent]
        values = sum(seen[path].count(seen[path]) for path in paths)
        slots = objects * len(paths)
        if len(paths) > MOST_COLUMNS or slots > max(_MOST_SLOTS, _MOST_SLOTS_PER_VALUE * values):
            if parent or wanted is None:
                raise (Ambiguous if parent else DataError)(_scattered(parent, len(paths)))
            paths = [path for path in paths if _is_wanted(path, wanted)]
        return [(path[-1], kind) for path in paths if (kind := type_at(path)) is not None]

    def type_at(path: Path) -> pa.DataType | None:
        kinds = seen[path].kinds
        try:
            if kinds == {Kind.OBJECT}:
                return pa.struct(fields(path, seen[path][Kind.OBJECT].count))
            if kinds == {Kind.LIST}:
                return list_at(path)
            return leaf_type(name_of(path), seen[path])
        except Ambiguous as problem:
            if _is_wanted(path, wanted):
                problems.append(str(problem))
            return None

    def list_at(path: Path) -> pa.DataType | None:
        if not children[path]:
            return pa.list_(pa.null())
        if (items := type_at((*path, None))) is None:
            return None
        # Older releases of Arrow build broken lists from nulls that have no type.
        return pa.list_(pa.int64() if items == pa.null() else items)

    schema = pa.schema(fields((), rows))
    if problems:
        shown, more = problems[:_MOST_PROBLEMS_SHOWN], len(problems) - _MOST_PROBLEMS_SHOWN
        raise DataError("\n".join(shown + [f"{more:,} more columns are in doubt."] * (more > 0)))
    return schema


def with_declared_types(
    schema: pa.Schema, declared: Callable[[str], pa.DataType | None]
) -> pa.Schema:
    def retyped(name: str, kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([(f.name, retyped(f"{name}.{f.name}", f.type)) for f in kind])
        if pa.types.is_list(kind):
            return pa.list_(retyped(name, kind.value_type))
        return declared(name) or kind

    return pa.schema([(field.name, retyped(field.name, field.type)) for field in schema])


def _is_wanted(path: Path, wanted: Sequence[str] | None) -> bool:
    name = f"{name_of(path)}."
    return wanted is None or any(
        f"{w}.".startswith(name) or name.startswith(f"{w}.") for w in wanted
    )


def _scattered(parent: Path, keys: int) -> str:
    where = f"The objects in column {name_of(parent)!r}" if parent else "The rows"
    return (
        f"{where} have {keys:,} different keys, too many or too rare to be columns. Write keys "
        "that are data as lists of objects, or choose other columns with columns=."
    )
