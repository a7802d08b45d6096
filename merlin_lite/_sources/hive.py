"""Columns that are stored in folder names, as in `day=3/country=New%20Zealand/`."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, unquote

import pyarrow as pa

from merlin_lite._arguments import listing
from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.unify import unify_schemas
from merlin_lite._columns.wanted import Uses
from merlin_lite._errors import DataError
from merlin_lite._sources.source import Bounds, has_exact_bounds

_NULL = "__HIVE_DEFAULT_PARTITION__"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
# No pattern admits leading zeros, so that "007" stays a string.
_TYPES = (
    (r"0|-?[1-9][0-9]*", pa.int64()),
    (r"0|[1-9][0-9]*", pa.uint64()),
    (r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]+)?", pa.float64()),
    (r"[Tt]rue|[Ff]alse", pa.bool_()),
    (_DATE, pa.date32()),
)
# What `dtypes=` may find in a key that would else be a string.
_CASTS = pa.int64(), pa.uint64(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")
# Where a name would have its folder passed over, or be taken for a null.
_MISLEADING = re.compile(rf"^[._]|\.(?=crc$)|(?<==)_(?={_NULL[1:]}$)")


class FolderKeys:
    """Each key's value for each file. A key that the files hold as well is read from them."""

    def __init__(
        self,
        folders: Sequence[tuple[str, ...]],
        columns: Sequence[Collection[str]],
        has_rows: Sequence[bool],
        declared: Mapping[str, pa.DataType] | None = None,
    ) -> None:
        """All is by file, but for the types that are `declared`. The others are guessed."""
        self._columns = columns
        self._filled = [file for file, filled in enumerate(has_rows) if filled]
        pairs = [dict(_pair(name) for name in names if "=" in name[1:]) for names in folders]
        self._pairs, self._declared = pairs, declared or {}
        self.values: dict[str, pa.Array] = {
            key: _typed([own.get(key) for own in pairs], self._declared.get(key))
            for key in dict.fromkeys(key for own in pairs for key in own)
            if not all(key in columns[file] for file in self._filled or range(len(columns)))
        }

    def settle(self, uses: Uses) -> dict[str, pa.DataType]:
        """Change the guesses that do not suit a key's use. Returns their new types."""
        changed = {}
        for key, guess in self.values.items():
            if key in self._declared or any(key in columns for columns in self._columns):
                continue
            text = pa.array([own.get(key) for own in self._pairs], pa.string())
            if uses.as_id(key) and guess.type in (pa.float64(), pa.bool_()):
                changed[key] = text
            elif uses.as_number(key) and guess.type == text.type:
                changed[key] = _as_numbers(key, text)
        self.values |= changed
        return {key: values.type for key, values in changed.items()}

    def added_to(self, stored: pa.Schema) -> pa.Schema:
        keys = pa.schema([(name, values.type) for name, values in self.values.items()])
        return unify_schemas([("the files", stored), ("the folder names", keys)])

    def column(self, name: str, file: int, rows: int) -> pa.ChunkedArray:
        """What stands for a column that a file lacks: its key, or else nulls."""
        key = self.values.get(name)
        return pa.chunked_array([pa.repeat(None if key is None else key[file], rows)])

    def gives(self, name: str, file: int) -> bool:
        return name in self._pairs[file]

    def has_nulls(self, name: str) -> bool:
        is_null = self.values[name].is_null().to_pylist()
        return any(is_null[file] and name not in self._columns[file] for file in self._filled)

    def bounds(self, file: int, leaf: Leaf) -> Bounds | None:
        key = self.values.get(leaf.column)
        if key is None or key.type != leaf.type or leaf.column in self._columns[file]:
            return None
        value = key[file].as_py()
        if not has_exact_bounds(key.type) or value != value:
            return None
        return Bounds(value, value, may_have_nulls=value is None)


def folder_name(key: str, value: str | None) -> str:
    """One harmless step in a path, whatever the text."""
    name = f"{quote(key, safe='')}={quote(value or '', safe='')}"
    name = _MISLEADING.sub(lambda match: f"%{ord(match[0]):02X}", name)
    return name + _NULL if value is None else name


def folder_key(folder: str) -> str | None:
    return _pair(folder)[0] if "=" in folder[1:] else None


def parse_values(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None unless each distinct text stands for a value of its own: 1.1 and 1.10 are two keys."""
    if text.null_count == len(text):
        return pa.nulls(len(text), kind)
    try:
        typed = text.cast(kind)
        return typed if len(typed.unique()) == len(text.unique()) else None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _as_numbers(key: str, text: pa.Array) -> pa.Array:
    for kind in _CASTS:
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    raise DataError(
        f"dtypes= names the folder key {key!r}, whose values are not all numbers or all times: "
        f"{listing(text.unique().drop_null().to_pylist())}. Give them ids with encode= instead."
    )


def _pair(folder: str) -> tuple[str, str | None]:
    key, _, value = folder.partition("=")
    return unquote(key), None if value == _NULL else unquote(value)


def _typed(values: list[str | None], declared: pa.DataType | None) -> pa.Array:
    text = pa.array(values, pa.string())
    if declared is not None and (typed := parse_values(text, declared)) is not None:
        return typed
    present = {value for value in values if value is not None}
    for pattern, kind in _TYPES:
        fits = all(re.fullmatch(pattern, value) for value in present)
        if fits and (typed := parse_values(text, kind)) is not None:
            return typed
    return text
