"""Splitting delimited text into rows of cells.

Arrow's reader cannot pad short rows, see a quote behind padding or tell where a row lies.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._errors import DataError
from merlin_lite._sources.text.numbers import Bytes, Offsets
from merlin_lite._sources.text.passages import Passage, whole_lines
from merlin_lite.backends.host.jit import inline, lean_kernel

_LF, _CR, _SPACE, _TAB = b"\n\r \t"
# The one pattern that `sep=` takes, as in pandas.
WHITESPACE = r"\s+"
_NO_FAULT, _UNCLOSED_QUOTE, _STRAY_QUOTE = range(3)
# What is recorded of each row.
_START, _FIRST_CELL, _WIDTH, _LINE, _IS_BLANK = range(5)


@dataclass(frozen=True)
class CsvRows:
    """Cells have lost their quotes and padding, and empty ones are null."""

    passage: Passage
    _text: Bytes
    _cell_edges: Offsets
    _rows: Offsets
    length: int  # of the text that they were split from
    _fault: int

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, chosen: slice | npt.NDArray[Any]) -> "CsvRows":
        return replace(self, _rows=self._rows[chosen])

    def without_blanks(self) -> "CsvRows":
        return self[~self.blank]

    @property
    def starts(self) -> Offsets:
        return self._rows[:, _START]

    @property
    def widths(self) -> Offsets:
        return self._rows[:, _WIDTH]

    @property
    def blank(self) -> npt.NDArray[np.bool_]:
        """Which rows have nothing but separators and padding."""
        return self._rows[:, _IS_BLANK] > 0

    def line(self, row: int) -> int:
        return self.passage.line + int(self._rows[row, _LINE])

    def show(self, row: int) -> str:
        return f"{self.passage.place(self.starts[row])} ({self.passage.excerpt(self.starts[row])})"

    def lines(self, row: int) -> list[bytes]:
        """Those of the text from this row to the next."""
        stop = self.starts[row + 1] if row + 1 < len(self) else self.length
        return self.passage.data[self.starts[row] : stop].splitlines()

    def spread(self) -> Iterator[tuple[int, list[bytes]]]:
        """The rows that have line ends in quotes, with their lines."""
        suspects = np.flatnonzero(np.diff(self._rows[:, _LINE], append=-1) != 1).tolist()
        return ((row, lines) for row in suspects if len(lines := self.lines(row)) > 1)

    def row(self, row: int) -> pa.Array:
        return self._cells.slice(self._rows[row, _FIRST_CELL], self.widths[row])

    def column(self, index: int) -> pa.Array:
        """Null where a row is too short to have it."""
        cells = self._rows[:, _FIRST_CELL] + index
        return self._cells.take(pa.array(cells, mask=self.widths <= index))

    def filled(self) -> tuple[Offsets, Offsets]:
        """The row and the column of each cell that is not empty."""
        rows = np.repeat(np.arange(len(self)), self.widths)
        columns = np.arange(len(rows)) - (np.cumsum(self.widths) - self.widths)[rows]
        is_filled = np.diff(self._cell_edges)[self._rows[rows, _FIRST_CELL] + columns] > 0
        return rows[is_filled], columns[is_filled]

    def check_quotes(self) -> None:
        if self._fault == _NO_FAULT:
            return
        trouble = "is never closed" if self._fault == _UNCLOSED_QUOTE else "closes in mid-field"
        raise DataError(
            f"A quote in the row on {self.passage.place(self.length)} {trouble}: "
            f"{self.passage.excerpt(self.length)}. If quotes are ordinary text, pass "
            'quotechar=None; if they are escaped as \\", as Spark writes them, pass '
            'escapechar="\\\\".'
        )

    @cached_property
    def _cells(self) -> pa.Array:
        edges = self._cell_edges
        valid = np.packbits(edges[1:] > edges[:-1], bitorder="little")
        buffers = [pa.py_buffer(array) for array in (valid, edges, self._text)]
        return pa.Array.from_buffers(pa.string(), len(edges) - 1, buffers)


@dataclass(frozen=True)
class Dialect:
    sep: str
    quotechar: str | None
    escapechar: str | None

    def split(self, passage: Passage, least: int | None = None) -> CsvRows:
        """The rows that make `least` bytes, or all of them, up to any fault in the quotes."""
        sep = np.frombuffer(b"" if self.sep == WHITESPACE else self.sep.encode(), np.uint8)
        quote, escape = (ord(mark) if mark else -1 for mark in (self.quotechar, self.escapechar))
        data = passage.bytes_array
        most_rows = np.count_nonzero(data <= _CR) + 1
        text, rows = np.empty_like(data), np.empty((most_rows, 5), np.int32)
        separators = np.count_nonzero(data == sep[0] if len(sep) else data <= _SPACE)
        edges = np.zeros(most_rows + separators + 2, np.int32)
        least = len(data) if least is None else min(int(least), len(data))
        cells, count, length, fault = _split(data, sep, quote, escape, least, (text, edges, rows))
        return CsvRows(
            passage, text, edges[: cells + 1], rows[:count], min(length, len(data)), fault
        )

    def whole_rows(self, data: bytes, least: int) -> int:
        if not self.quotechar or self.quotechar.encode() not in data:
            return whole_lines(data, least)
        lines = data[: whole_lines(data, len(data) + 1)]
        rows = self.split(Passage(lines, "", 0, 0), least)
        # Reading on would not mend a stray quote, which the survey reports.
        return max(least, len(lines) - 1) if rows._fault == _STRAY_QUOTE else rows.length


@lean_kernel
def _split(
    data: Bytes,
    sep: Bytes,
    quote: int,
    escape: int,
    least: int,
    into: tuple[Bytes, Offsets, Offsets],
) -> tuple[int, int, int, int]:
    """Gives the counts of cells, rows and bytes of `data` that went `into` those, and any fault.

    An empty `sep` stands for any run of padding.
    """
    (text, edges, rows), size = into, len(data)
    zero: Any = np.int64(0)  # for a literal, Numba would compile each callee a second time
    at = written = cell = row = line = zero
    while at < least:
        start, first_cell, blank = at, cell, True
        rows[row, _START], rows[row, _FIRST_CELL], rows[row, _LINE] = at, cell, line
        while True:
            at = _after_padding(data, at, sep)
            if at < size and data[at] == quote:
                at, written, lines = _unquote(data, at + 1, quote, escape, text, written)
                if at > size:
                    return cell, row, start, _UNCLOSED_QUOTE
                at = _after_padding(data, at, sep) if len(sep) else at
                line, blank = line + lines, False
                if not _ends_cell(data, at, sep):
                    return cell, row, start, _STRAY_QUOTE
            else:
                while not _ends_cell(data, at, sep):
                    text[written] = data[at]
                    at, written = at + 1, written + 1
                while written > edges[cell] and _is_padding(text[written - 1]):
                    written -= 1
                blank = blank and written == edges[cell]
            cell += 1
            edges[cell] = written
            at = at if len(sep) else _after_padding(data, at, sep)
            if at == size or data[at] == _LF or data[at] == _CR:
                break
            at += len(sep)
        rows[row, _WIDTH], rows[row, _IS_BLANK] = cell - first_cell, blank
        at += 2 if _is_crlf(data, at) else 1
        row, line = row + 1, line + 1
    return cell, row, at, _NO_FAULT


@lean_kernel
def _unquote(
    data: Bytes, at: int, quote: int, escape: int, text: Bytes, written: int
) -> tuple[int, int, int]:
    """Copy a quoted cell. Gives the places after it in `data` and `text`, and its line ends."""
    lines = 0
    while at < len(data):
        byte, following = data[at], int(data[at + 1]) if at + 1 < len(data) else 0
        if byte == quote and following != quote:
            break
        if byte == quote or (byte == escape and (following in (quote, escape))):
            at += 1
        lines += byte == _LF or (byte == _CR and following != _LF)
        text[written] = data[at]
        at, written = at + 1, written + 1
    return at + 1, written, lines


@lean_kernel
def _ends_cell(data: Bytes, at: int, sep: Bytes) -> bool:
    if at == len(data):
        return True
    if not len(sep):
        return bool(_is_padding(data[at]) or data[at] == _LF or data[at] == _CR)
    if data[at] != sep[0]:
        return bool(data[at] == _LF or data[at] == _CR)
    matched = 1
    while matched < len(sep) and at + matched < len(data) and data[at + matched] == sep[matched]:
        matched += 1
    return matched == len(sep)


@lean_kernel
def _after_padding(data: Bytes, at: int, sep: Bytes) -> int:
    while at < len(data) and _is_padding(data[at]) and not (len(sep) and _ends_cell(data, at, sep)):
        at += 1
    return at


@inline
def _is_padding(byte: int) -> bool:
    return byte in (_SPACE, _TAB)


@inline
def _is_crlf(data: Bytes, at: int) -> bool:
    return bool(at + 1 < len(data) and data[at] == _CR and data[at + 1] == _LF)
