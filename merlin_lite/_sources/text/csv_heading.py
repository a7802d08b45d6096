"""Finding a CSV file's separator, its header and its first row, from its first lines."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._columns.limits import check_width
from merlin_lite._errors import DataError
from merlin_lite._sources.text.content import Text
from merlin_lite._sources.text.csv_cells import cell_kinds
from merlin_lite._sources.text.csv_rows import CsvRows, Dialect
from merlin_lite._sources.text.kinds import Kind
from merlin_lite._sources.text.options import TextOptions
from merlin_lite._sources.text.passages import REACHES, Passage, after_last_line_end, too_long

_SEPARATORS = ",", "\t", ";", "|", "\x01", "::"
_ENOUGH_LINES = 32
_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n|$)")
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n])"?(\r\n?|\n)')
_MOST_COLUMNS_COMPARED = 256


def read_heading(
    text: Text, top: Passage, options: TextOptions
) -> tuple[Dialect, list[str | None], Passage]:
    """The dialect, the fields' names, which may be None, and where the rows start."""
    head = _first_lines(text, top, options.skiprows or 0)
    if b"\0" in next(_LINE.finditer(head.data))[0]:
        raise DataError(
            f"{text.name} starts with bytes that are not text: {head.excerpt(0)}. Name its format "
            'with engine=, or its encoding with encoding=, such as "utf-16-le".'
        )
    head.check_utf8()
    sep = options.sep
    if hint := _EXCEL_HINT.match(head.data):
        sep, head = sep or hint[1].decode(), head.part(hint.end())
    dialect = Dialect(sep or _separator(head, options), options.quotechar, options.escapechar)
    rows = dialect.split(head).without_blanks()
    check_width(int(rows.widths.max(initial=0)), text.name)
    _check_split(rows, options)
    if options.names or not len(rows):
        is_named = len(rows) and options.skiprows is None and _starts_with_names(rows, options)
        body = _after(rows, 0, dialect) if is_named else head.part(0, 0)
        return dialect, list(options.names or ()), body
    header = 0 if options.skiprows is not None else _find_header(rows, options)
    return dialect, _names(rows, header), _after(rows, header, dialect)


def _first_lines(text: Text, top: Passage, skipped: int) -> Passage:
    """Some whole lines, after the first `skipped`."""
    for reach in REACHES:
        head = replace(top, data=text.read(top.start, top.start + reach))
        is_all = len(head.data) < reach
        whole = len(head.data) if is_all else after_last_line_end(head.data, reach - 1)
        if is_all or head.line_at(whole) > skipped + _ENOUGH_LINES:
            break
    if not is_all and head.line_at(whole) <= skipped + 1:
        raise too_long(head, whole)
    lines = islice(_LINE.finditer(head.data, 0, whole), skipped)
    return head.part(max((line.end() for line in lines), default=0), whole)


def _after(rows: CsvRows, row: int, dialect: Dialect) -> Passage:
    rest = rows.passage.part(rows.starts[row])
    length = dialect.split(rest, least=1).length
    return rest.part(length, length)


def _separator(head: Passage, options: TextOptions) -> str:
    """The one that cuts the most rows into the same number of fields."""
    tabbed = re.search(r"\.(tsv|tab)(\.gz)?$", head.file, re.IGNORECASE)
    by_name = "\t" if tabbed else ","
    scores = {}
    for sep in _SEPARATORS:
        if sep.encode() in head.data:
            rows = Dialect(sep, options.quotechar, options.escapechar).split(head)
            scores[sep] = _agreement(rows.without_blanks(), options)
    best = max(scores.values(), default=(False, 0))
    if not best[1] or (options.names and len(options.names) == 1):
        return by_name
    first, *others = (sep for sep, score in scores.items() if score == best)
    if tabbed and by_name in (first, *others):
        return by_name
    if others:
        raise DataError(
            f"The fields of {head.file} could be separated by {first!r} or by {others[0]!r}: "
            f"{head.excerpt(0)}. Say which with sep=."
        )
    return first


def _check_split(rows: CsvRows, options: TextOptions) -> None:
    """Lines that all have some mark are more likely rows of several fields than of one."""
    if not len(rows) or _usual_width(rows) > 1:
        return
    if len(options.names) < 2 if options.names else options.skiprows is not None:
        return
    texts = rows[:_ENOUGH_LINES].column(0).drop_null().to_pylist() or [""]
    # Those of dates and numbers do not count.
    marks = re.findall(r"[^\w.+-]+", texts[0]) if len(texts) > 1 or options.names else []
    if mark := next((mark for mark in marks if all(mark[0] in text for text in texts)), None):
        sep = r'r"\s+"' if mark.isspace() else repr(mark.strip())
        raise DataError(
            f"No known separator splits {rows.show(0)} or the lines below it. Give it, as in "
            f"sep={sep}. If there is only one column, name it with names=, or pass skiprows=0 if "
            "that line is its header."
        )


def _agreement(rows: CsvRows, options: TextOptions) -> tuple[bool, int]:
    """Whether the rows fit the names or the first row, and how many have the usual width."""
    if not len(rows) or (usual := _usual_width(rows)) == 1:
        return False, 0
    widest = int(rows.widths.max())
    fits = widest == (len(options.names) if options.names else rows.widths[0])
    return bool(fits), int(np.count_nonzero(rows.widths == usual))


def _usual_width(rows: CsvRows) -> int:
    counts = np.bincount(rows.widths)
    return len(counts) - 1 - int(counts[::-1].argmax())


def _find_header(rows: CsvRows, options: TextOptions) -> int:
    """The first row that names every column in use. Those above it are titles."""
    row, column = rows.filled()
    in_use = np.unique(column[row >= len(rows) // 2])
    # pandas leaves the name of its index empty.
    in_use = in_use[(in_use > 0) & (in_use < _usual_width(rows))]
    named = np.bincount(row[np.isin(column, in_use)], minlength=len(rows))
    fullest = int(np.argmax(named == len(in_use)))
    # One word above numbers may be a stray value, but hardly two in one row.
    signs = _named_numbers(rows[fullest:], options)
    is_doubtful = len(signs) == 1 and _has_header_above(rows, fullest, signs[0], options)
    header = fullest if signs and not is_doubtful else 0
    is_named = (signs and header == fullest) or _is_words(rows.row(header), options)
    if not is_named or (not signs and _recurs(rows)):
        raise DataError(
            f"The first row, on {rows.show(header)}, looks like data and not like a header. Name "
            f"the {rows.widths.max()} columns with names=, or pass the number of lines above the "
            "header as skiprows=, which is 0 if this is the header." + _padding_hint(rows)
        )
    if header != fullest:
        raise DataError(
            f"Cannot tell where the table starts: {rows.show(0)} does not name every column of "
            f"{rows.show(fullest)}. Pass the number of lines above the header as skiprows=, or "
            "name the columns with names=; if it is split wrongly, pass sep=." + _padding_hint(rows)
        )
    return header


def _has_header_above(rows: CsvRows, header: int, sign: int, options: TextOptions) -> bool:
    """Whether a supposed title may be a header that lacks a name, with rows of data below it."""
    width = _usual_width(rows)
    filled = np.bincount(rows[:header].filled()[0], minlength=header)
    for row in np.flatnonzero((rows.widths[:header] >= width) & (2 * filled >= width)).tolist():
        # One cell alone is a title if a blank line follows, or numbers have a name below it.
        is_title = filled[row] == 1 and (rows.line(row + 1) > rows.line(row) + 1 or sign == 0)
        if not is_title and _is_words(rows.row(row), options):
            return True
    return False


def _recurs(rows: CsvRows) -> bool:
    """Whether a cell of the first row is also a value in its column, but for its digits."""
    width = min(rows.widths[0], _MOST_COLUMNS_COMPARED)
    shapes = (pc.replace_substring_regex(rows.column(i), "[0-9]+", "0") for i in range(width))
    return any(own[0].is_valid and own[1:].index(own[0]).as_py() >= 0 for own in shapes)


def _is_words(cells: pa.Array, options: TextOptions) -> bool:
    return bool(np.isin(cell_kinds(cells, options), [Kind.TEXT, Kind.NULL]).all())


def _named_numbers(rows: CsvRows, options: TextOptions) -> list[int]:
    """Signs of a header: up to two columns that have a word in the first row and none below.

    Names may be whole numbers too, if all differ and there are two such signs.
    """
    first, below = rows.row(0), rows[1:]
    own = cell_kinds(first, options)
    words = np.flatnonzero(own == Kind.TEXT)[:_MOST_COLUMNS_COMPARED].tolist()
    columns = ((index, cell_kinds(below.column(index), options)) for index in words)
    signs = list(islice((i for i, kinds in columns if kinds.any() and Kind.TEXT not in kinds), 2))
    is_numbered = np.isin(own, [Kind.TEXT, Kind.SMALL]).all() and len(first.unique()) == len(first)
    return signs if _is_words(first, options) or (is_numbered and len(signs) == 2) else []


def _starts_with_names(rows: CsvRows, options: TextOptions) -> bool:
    """Whether the first row is the very names that were given. Another header is an error."""
    if rows.row(0).to_pylist() == options.names:
        return True
    if _named_numbers(rows, options):
        raise DataError(
            f"names= is for files without a header, but {rows.show(0)} looks like one. "
            f"Pass skiprows={rows.line(0)} to replace it, or skiprows=0 if it is data."
        )
    return False


def _names(rows: CsvRows, header: int) -> list[str | None]:
    names: list[str | None] = rows.row(header).to_pylist()
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise DataError(
                f"The header on {rows.show(header)} has two columns named {name!r}. Give them "
                f"distinct names with names=, and pass skiprows={rows.line(header)}."
            )
    # Some writers end each row with a separator, but not the header.
    below = rows[header + 1 :]
    if len(below) and (below.widths == len(names) + 1).all():
        names.append(None)
    return names


def _padding_hint(rows: CsvRows) -> str:
    if rows.widths.min() == rows.widths.max() or rows.widths.min() < rows.widths.max() // 2:
        return ""
    return (
        " Its rows also differ in length: if they have lost their trailing separators, "
        "pass pad_short_rows=True."
    )
