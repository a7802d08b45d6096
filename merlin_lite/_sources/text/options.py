"""The keywords that settle how text is read."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Annotated, Any, Self, get_args, get_origin

import pyarrow as pa

from merlin_lite._arguments import column_names, flag, whole_number
from merlin_lite._columns.wanted import Uses

_TYPES = {
    "string": pa.string(),
    "bool": pa.bool_(),
    "int64": pa.int64(),
    "uint64": pa.uint64(),
    "float64": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
}


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}.")
    if not value or {"\n", "\r"} & set(value):
        raise ValueError(f"{name} must not be empty or hold a line end, as {value!r} does.")
    return value


def _ascii_mark(name: str, value: Any) -> str | None:
    if value is not None and (len(_text(name, value)) > 1 or not value.isascii()):
        raise ValueError(f"{name} must be one ASCII character, not {value!r}.")
    return None if value is None else str(value)


def _one_of(marks: str, name: str, value: Any) -> str:
    if _text(name, value) not in set(marks):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, marks))}, not {value!r}.")
    return str(value)


def _encoding(name: str, value: Any) -> str:
    try:
        "a".encode(_text(name, value))
    except LookupError:
        raise ValueError(f'{name}={value!r} is not a text encoding, such as "cp1252".') from None
    return codecs.lookup(value).name.removesuffix("-sig")


def _names(name: str, value: Any) -> list[str]:
    names = column_names(name, value)
    if not names or not all(names):
        raise ValueError(f"{name} must give each column a name, not {value!r}.")
    return names


def _words(name: str, value: Any) -> list[str]:
    words = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    if not all(isinstance(word, str) for word in words):
        raise TypeError(f"{name} must be a string or a list of them, not {value!r}.")
    return words


def _by_column(check: Any) -> Any:
    def check_each(name: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise TypeError(f"{name} must be a dict by column name, not {value!r}.")
        columns = column_names(name, list(value))
        return {column: check(f"{name}[{column!r}]", value[column]) for column in columns}

    return check_each


def _type(name: str, value: Any) -> pa.DataType:
    if not isinstance(value, str) or value not in _TYPES:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, _TYPES))}, not {value!r}. "
            "Narrower types are had with dtypes=."
        )
    return _TYPES[value]


@dataclass(frozen=True)
class TextOptions:
    """Each is annotated with the function that checks what the user gave."""

    encoding: Annotated[str, _encoding] = "utf-8"
    column_types: Annotated[dict[str, pa.DataType], _by_column(_type)] = field(default_factory=dict)
    decimal: Annotated[str | None, partial(_one_of, ".,")] = None
    thousands: Annotated[str | None, partial(_one_of, ",.' ")] = None
    na_values: Annotated[list[str], _words] = field(default_factory=list)
    date_format: Annotated[dict[str, str], _by_column(_text)] = field(default_factory=dict)
    # These are for CSV alone.
    sep: Annotated[str | None, _text] = None
    names: Annotated[list[str] | None, _names] = None
    skiprows: Annotated[int | None, partial(whole_number, least=0)] = None
    pad_short_rows: Annotated[bool, flag] = False
    skip_blank_lines: Annotated[bool | None, flag] = None
    quotechar: Annotated[str | None, _ascii_mark] = '"'
    escapechar: Annotated[str | None, _ascii_mark] = None
    lists: Annotated[dict[str, str], _by_column(_text)] = field(default_factory=dict)
    # These follow from the keywords, and are none themselves.
    uses: Uses = field(default_factory=Uses)
    trusts_quotes: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any], uses: Uses) -> Self:
        # None is the default of all but quotechar, which it turns off.
        used = {k: v for k, v in given.items() if v is not None or k == "quotechar"}
        checked = {k: get_args(cls.__annotations__[k])[1](k, v) for k, v in used.items()}
        options = cls(**checked, uses=uses, trusts_quotes="quotechar" in used)
        if options.thousands == (options.decimal or "."):
            raise ValueError(
                f"thousands={options.thousands!r} is also the decimal mark. Pass decimal= too."
            )
        if options.sep and {options.quotechar, options.escapechar} & set(options.sep):
            raise ValueError(f"sep={options.sep!r} must not hold the quotechar or the escapechar.")
        return options

    def declared_type(self, name: str) -> pa.DataType | None:
        form = self.date_format.get(name)
        if form is None:
            return self.column_types.get(name)
        if not re.search("%[HIMSfzZXcT]", form):
            return pa.date32()
        return pa.timestamp("us", "UTC" if re.search("%[zZ]", form) else None)

    def item_separator(self, name: str) -> str | None:
        """That of a column of lists. RecBole's headers say which those are."""
        is_sequence = name.endswith((":token_seq", ":float_seq"))
        is_text = self.column_types.get(name) == pa.string()
        return self.lists.get(name, " " if is_sequence and not is_text else None)


CSV_OPTIONS = tuple(option.name for option in fields(TextOptions) if get_origin(option.type))
JSON_OPTIONS = CSV_OPTIONS[: CSV_OPTIONS.index("sep")]
