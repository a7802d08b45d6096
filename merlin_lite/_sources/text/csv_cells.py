"""What the cells of a CSV column spell, and their values."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._errors import DataError
from merlin_lite._sources.text.csv_lists import BRACKETED, SEQUENCE
from merlin_lite._sources.text.kinds import CODES, NUMBERS, Kind, exact_type
from merlin_lite._sources.text.numbers import Bytes, number_kinds
from merlin_lite._sources.text.options import TextOptions
from merlin_lite._sources.text.sightings import Ambiguous, Sightings

# These are nulls except among strings, where NA may be Namibia.
_NOT_AVAILABLE = ["NA", "N/A", "n/a", "#N/A", "<NA>"]
_NULL_WORDS = [*_NOT_AVAILABLE, "NaN", "nan", "NaT", "NULL", "null", "None", r"\N"]
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = _DAY + r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?"
_FINE_TIME = _DAY + r"[T ][0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{7,9}"
_ZONE = " ?(Z|UTC|[-+][0-9]{2}(:?[0-9]{2})?)"
_SPACES = " \u00a0\u202f"
_PATTERNS = {
    Kind.FRACTION: "[-+]?(inf|Inf|INF|Infinity)",
    Kind.BOOL: "true|True|TRUE|false|False|FALSE",
    Kind.DATE: _DAY,
    Kind.TIME: _TIME,
    Kind.FINE_TIME: _FINE_TIME,
    Kind.INSTANT: _TIME + _ZONE,
    Kind.FINE_INSTANT: _FINE_TIME + _ZONE,
    Kind.LOCAL_DATE: (
        "([0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}"
        "|[0-9]{4}[/.][0-9]{1,2}[/.][0-9]{1,2}|[0-9]{1,2}[- ][A-Z][a-z]{2}[- ][0-9]{2,4})"
        "( [0-9:.]+( [AP]M)?)?"
    ),
    Kind.LOCAL_NUMBER: (
        "[-+]?([0-9]+,[0-9]+([eE][-+]?[0-9]+)?|[1-9][0-9]{0,2}(,[0-9]{3})+([.][0-9]+)?"
        "|[1-9][0-9]{0,2}[.][0-9]{3}([.][0-9]{3}([.][0-9]{3})?)?(,[0-9]+)?"
        f"|[1-9][0-9]{{0,2}}(['{_SPACES}][0-9]{{3}})+([.,][0-9]+)?)"
    ),
    Kind.SEQUENCE: SEQUENCE,
    Kind.LIST: BRACKETED,
}
_DATED = {Kind.DATE, Kind.TIME, Kind.FINE_TIME, Kind.INSTANT, Kind.FINE_INSTANT}
_PROBES = 8


def cell_kinds(cells: pa.Array, options: TextOptions) -> Bytes:
    cells = _without(cells, options.na_values)
    numbers = plain_numbers(cells, options)
    edges = np.frombuffer(numbers.buffers()[1], np.int32, len(cells) + 1, 4 * numbers.offset)
    text = np.frombuffer(numbers.buffers()[2] or b"", np.uint8)
    kinds = number_kinds(text, edges[:-1], edges[1:])
    kinds[_mask(cells.is_null())] = Kind.NULL

    rest = np.flatnonzero(kinds == Kind.TEXT)
    if len(rest):
        kinds[rest[_mask(pc.is_in(cells.take(rest), pa.array(_NULL_WORDS)))]] = Kind.NULL
    # A few cells show which patterns are worth trying on all. Text is thus spared them.
    untried = dict(_PATTERNS)
    while len(rest := rest[kinds[rest] == Kind.TEXT]):
        probes = cells.take(rest[:: -(-len(rest) // _PROBES)]).to_pylist()
        hits = (k for k, form in untried.items() if any(re.fullmatch(form, p) for p in probes))
        if (kind := next(hits, None)) is None:
            break
        matching = rest[_mask(_matches(cells.take(rest), untried.pop(kind)))]
        kinds[matching] = kind
        if kind in _DATED:
            cast = partial(cell_values, name="", kind=exact_type({kind}), options=options)
            # Such as 2024-02-30. One is enough to deny the column its type.
            if (unfit := first_unfit(cells.take(matching), cast)) is not None:
                kinds[matching[unfit]] = Kind.TEXT
    return kinds


def first_unfit(cells: pa.Array, convert: Callable[[pa.Array], object]) -> int | None:
    """The first cell that `convert` refuses."""

    def fits(start: int, stop: int) -> bool:
        try:
            convert(cells[start:stop])
        except ValueError:
            return False
        return True

    start, stop = 0, len(cells)
    if fits(start, stop):
        return None
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if fits(start, middle) else (start, middle)
    return start


def unfit_cell(name: str, cell: str, options: TextOptions) -> DataError:
    option = "date_format" if name in options.date_format else "column_types"
    return DataError(
        f"Column {name!r} has {cell}, which does not fit its entry in {option}=. Correct either, "
        "or list the value in na_values=."
    )


def choose_type(name: str, sightings: Sightings, options: TextOptions) -> pa.DataType:
    if (declared := options.declared_type(name)) is not None:
        return declared
    kinds = sightings.kinds
    if Kind.THREE_PLACES in kinds and kinds <= NUMBERS - {Kind.FRACTION}:
        raise Ambiguous(
            f"Column {name!r} has {sightings[Kind.THREE_PLACES]}, where the point may mark "
            'decimals or thousands. Pass decimal=".", or decimal="," and thousands=".".'
        )
    if (exact := exact_type(kinds)) is not None:
        return exact
    if 2 * sightings.count([Kind.TEXT]) >= sightings.count():
        return pa.string()

    as_text = f'column_types={{{name!r}: "string"}}'
    if lists := next((kind for kind in (Kind.LIST, Kind.SEQUENCE) if kind in kinds), None):
        other = f", beside {sightings[Kind.TEXT]}" if Kind.TEXT in kinds else ""
        raise Ambiguous(
            f"Column {name!r} has {sightings[lists]}, which may be a list{other}. Say what "
            f'separates its items, as in lists={{{name!r}: " "}}, or pass {as_text}.'
        )
    if options.uses.as_id(name) and Kind.LOCAL_NUMBER not in kinds:
        return CODES
    if options.uses.as_number(name) and kinds <= {Kind.ZERO_PADDED, Kind.SMALL}:
        return pa.int64()
    if Kind.TEXT in kinds:
        usual = max(kinds, key=lambda kind: sightings[kind].count * (kind != Kind.TEXT))
        raise Ambiguous(
            f"Column {name!r} mostly has values like {sightings[usual].value}, but it has "
            f"{sightings[Kind.TEXT]}. Correct that value, list it in na_values= if it stands for a "
            f"missing one, or read the column as text with {as_text}. If that line is part of "
            "the heading, pass skiprows= and names=."
        )
    doubts = {
        Kind.LOCAL_NUMBER: "whose value depends on the country. Name its marks, as in "
        f'decimal="," or thousands=",", or pass {as_text}. If it is a list, pass lists=.',
        Kind.LOCAL_DATE: "a date that is not written as 2024-01-31. Give its form, as in "
        f'date_format={{{name!r}: "%d/%m/%Y"}}, or pass {as_text}.',
        Kind.ZERO_PADDED: "which as a number would lose its leading zeros. "
        f'Pass {as_text} for codes, or "int64" for numbers.',
    }
    if doubt := next((kind for kind in doubts if kind in kinds), None):
        raise Ambiguous(f"Column {name!r} has {sightings[doubt]}, {doubts[doubt]}")
    rounded = ', or "float64" to accept rounding' if kinds <= NUMBERS else ""
    raise Ambiguous(
        f"Column {name!r} has {sightings.clash()}, which no type holds exactly. Correct the file, "
        f"or pass {as_text}{rounded}."
    )


def cell_values(cells: pa.Array, name: str, kind: pa.DataType, options: TextOptions) -> pa.Array:
    """Raises ValueError where a cell is not of that type."""
    if pa.types.is_null(kind):
        return pa.nulls(len(cells))
    if pa.types.is_string(kind):
        return _without(cells, options.na_values)
    cells = _without(cells, [*options.na_values, *_NULL_WORDS])
    if kind == CODES:  # so that +7 has the id that it has among integers
        cells = pc.replace_substring_regex(cells, r"^\+([1-9][0-9]*)$", r"\1")
    if name in options.date_format:
        return _formatted_dates(cells, options.date_format[name], kind)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        cells = plain_numbers(cells, options)
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        if pa.types.is_timestamp(kind):
            # Arrow takes no zone after a space, nor BigQuery's UTC.
            cells = pc.replace_substring_regex(cells, " ?UTC$", "Z" if kind.tz else "")
            return pc.replace_substring_regex(cells, " ([-+Z])", r"\1").cast(kind)
        if not pa.types.is_integer(kind):
            raise
        # Arrow takes neither +12 nor 12.0 for an integer.
        return pc.replace_substring_regex(cells, r"^\+?(-?[0-9]+)(\.0*)?$", r"\1").cast(kind)


def _formatted_dates(cells: pa.Array, form: str, kind: pa.DataType) -> pa.Array:
    # Arrow's strptime would turn 31 February into a day in March.
    import pandas as pd

    encoded = cells.dictionary_encode()
    zoned = pa.types.is_timestamp(kind) and kind.tz is not None
    dates = pd.to_datetime(encoded.dictionary.to_pandas(), format=form, utc=zoned)
    return pa.array(dates).take(encoded.indices).cast(kind)


def plain_numbers(cells: pa.Array, options: TextOptions) -> pa.Array:
    """Numbers as Python writes them."""
    decimal = options.decimal or "."
    if options.thousands:
        mark = f"[{_SPACES if options.thousands == ' ' else options.thousands}]"
        grouped = _matches(cells, f"[-+]?[0-9]{{1,3}}({mark}[0-9]{{3}})+([{decimal}][0-9]*)?")
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal != ".":
        # A point is then no part of a number.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), decimal, ".")
    return cells


def _without(cells: pa.Array, words: list[str]) -> pa.Array:
    if not words or not pc.any(is_word := pc.is_in(cells, pa.array(words))).as_py():
        return cells
    return pc.if_else(is_word, pa.scalar(None, cells.type), cells)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^({pattern})$")


def _mask(flags: pa.Array) -> Bytes:
    return np.asarray(flags.to_numpy(zero_copy_only=False))
