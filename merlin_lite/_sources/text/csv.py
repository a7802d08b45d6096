"""CSV, TSV and other delimited text."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._errors import DataError
from merlin_lite._sources.text.content import Text
from merlin_lite._sources.text.csv_cells import (
    cell_kinds,
    cell_values,
    choose_type,
    first_unfit,
    unfit_cell,
)
from merlin_lite._sources.text.csv_heading import read_heading
from merlin_lite._sources.text.csv_lists import split_lists, with_items
from merlin_lite._sources.text.csv_rows import CsvRows
from merlin_lite._sources.text.format import Findings, TextFormat
from merlin_lite._sources.text.kinds import CODES, Kind
from merlin_lite._sources.text.numbers import Bytes
from merlin_lite._sources.text.options import TextOptions
from merlin_lite._sources.text.passages import Passage, shown
from merlin_lite._sources.text.sightings import Path, Sighting, Sightings, SightingsByPath
from merlin_lite.plan.spans import Integers


class Csv(TextFormat):
    column_type = staticmethod(choose_type)

    def __init__(self, text: Text, options: TextOptions) -> None:
        super().__init__(text, options)
        self._dialect, self._names, self.body = read_heading(text, self.body, options)
        self._unnamed = None
        if self._names[:1] == [None]:
            self._unnamed = "Unnamed: 0"  # as pandas calls it
            while self._unnamed in self._names:
                self._unnamed += ".1"
            self._names[0] = self._unnamed

    def whole_rows(self, data: bytes, least: int) -> int:
        return self._dialect.whole_rows(data, least)

    def survey(self, passage: Passage) -> Findings:
        every_row = self._dialect.split(passage)
        self._check_widths(every_row.without_blanks())
        every_row.check_quotes()
        self._check_swallowed(every_row)
        passage.check_utf8()
        self._check_blanks(every_row)
        rows = self._kept(every_row)
        seen = SightingsByPath()
        for index, name in enumerate(self._names):
            if name is not None:
                seen.update(self._survey_column(rows, index, name))
            else:
                self._check_empty(rows, index)
        numbering = (self._unnamed, self._counted(rows)) if self._unnamed else None
        return Findings(len(rows), seen, numbering)

    def parse(self, passage: Passage, schema: pa.Schema, batch_rows: int) -> Iterator[pa.Table]:
        rows = self._kept(self._dialect.split(passage))
        index = {name: i for i, name in enumerate(self._names)}
        for start in range(0, len(rows), batch_rows):
            batch = rows[start : start + batch_rows]
            columns = [self._values(batch.column(index[field.name]), field) for field in schema]
            yield pa.Table.from_arrays(columns, schema=schema)

    def _values(self, cells: pa.Array, field: pa.Field) -> pa.Array:
        name, options = field.name, self.options
        if not pa.types.is_list(field.type):
            return cell_values(cells, name, field.type, options)
        lists = self._lists(cells, name)
        return with_items(lists, cell_values(lists.flatten(), name, field.type.value_type, options))

    def _lists(self, cells: pa.Array, name: str) -> pa.ListArray:
        sep = self.options.item_separator(name)
        # Beside brackets, as beside numbers, such a word as NULL is no value.
        kind = pa.string() if sep else CODES
        return split_lists(cell_values(cells, "", kind, self.options).cast(pa.string()), sep)

    def _kept(self, rows: CsvRows) -> CsvRows:
        return rows if self.options.skip_blank_lines is False else rows.without_blanks()

    def _survey_column(self, rows: CsvRows, index: int, name: str) -> dict[Path, Sightings]:
        cells, options = rows.column(index), self.options
        kinds, places = cell_kinds(cells, options), np.arange(len(rows))
        if options.item_separator(name):
            kinds[self._lists(cells, name).is_valid().to_numpy(False)] = Kind.LIST
        elif options.declared_type(name) == pa.string():
            kinds[kinds == Kind.LIST] = Kind.TEXT
        is_list = kinds == Kind.LIST
        others = pc.if_else(is_list, None, cells) if is_list.any() else cells
        self._check_declared(rows, name, others, places)
        seen: dict[Path, Sightings] = {(name,): self._sightings(rows, cells, kinds, places)}
        if is_list.any():
            lists = self._lists(pc.if_else(is_list, cells, None), name)
            items, places = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
            self._check_declared(rows, name, items, places)
            kinds = cell_kinds(items, options)
            kinds[np.isin(kinds, [Kind.LIST, Kind.SEQUENCE])] = Kind.TEXT
            seen[name, None] = self._sightings(rows, items, kinds, places)
        return seen

    def _sightings(
        self, rows: CsvRows, cells: pa.Array, kinds: Bytes, places: Integers
    ) -> Sightings:
        """`places` has the row of each cell."""
        if self._dialect.sep != ";" or self.options.decimal:
            # Only semicolons hint at a country where the point groups thousands.
            kinds[kinds == Kind.THREE_PLACES] = Kind.FRACTION

        def sighting(cell: int, count: int) -> Sighting:
            text = shown(cells[cell].as_py() or "")
            return Sighting(count, text, rows.passage.file, rows.line(places[cell]))

        return Sightings(
            (Kind(kind), sighting(int(np.argmax(kinds == kind)), count))
            for kind, count in enumerate(np.bincount(kinds).tolist())
            if count
        )

    def _check_declared(self, rows: CsvRows, name: str, cells: pa.Array, places: Integers) -> None:
        if (declared := self.options.declared_type(name)) is not None:
            convert = partial(cell_values, name=name, kind=declared, options=self.options)
            if (unfit := first_unfit(cells, convert)) is not None:
                place = rows.passage.place(rows.starts[places[unfit]])
                raise unfit_cell(name, f"{shown(cells[unfit].as_py())} on {place}", self.options)

    def _check_swallowed(self, rows: CsvRows) -> None:
        """Only with commas and semicolons is it the rule to put quotes around a quote."""
        sep, options = self._dialect.sep, self.options
        if sep in (",", ";") or options.trusts_quotes or len(self._names) < 2:
            return
        least = 1 if options.pad_short_rows else len(self._names) - 1
        for row, lines in rows.spread():
            if all(line.count(sep.encode()) >= least for line in lines if line.strip()):
                raise DataError(
                    f"A quote on {rows.show(row)} joins {len(lines):,} lines that each look like a "
                    "row. If quotes are ordinary text, pass quotechar=None; if it is one row, "
                    f"pass quotechar={options.quotechar!r}."
                )

    def _check_widths(self, rows: CsvRows) -> None:
        width, sep = len(self._names), self._dialect.sep
        wrong = rows.widths > width if self.options.pad_short_rows else rows.widths != width
        if not wrong.any():
            return
        row = int(wrong.argmax())
        source = "names= lists" if self.options.names else "the table has"
        found = (
            f"The row on {rows.show(row)} has {rows.widths[row]:,} fields, but {source} {width:,}."
        )
        if rows.widths[row] > width:
            raise DataError(
                f"{found} A value that holds {sep!r} must be in quotes. If the separator or the "
                "header was mistaken, pass sep=, skiprows= or names=."
            )
        if (quote := self._dialect.quotechar) and quote.encode() in rows.lines(row)[0]:
            found += " If its quotes are ordinary text, pass quotechar=None."
        separators = {"\t": "tabs", ",": "commas"}.get(sep, "separators")
        raise DataError(
            f"{found} If rows have lost their trailing {separators}, pad_short_rows=True fills "
            "them with nulls. Otherwise the file is cut short, or the line is not a row: remove it."
        )

    def _check_blanks(self, rows: CsvRows) -> None:
        if len(self._names) != 1 or self.options.skip_blank_lines is not None:
            return
        filled = np.flatnonzero(~rows.blank)
        inner = rows.blank[: filled.max(initial=0) if rows.passage.is_last else None]
        if inner.any():
            place = rows.passage.place(rows.starts[inner.argmax()])
            raise DataError(
                f"With a single column, the blank {place} may be a missing value. "
                "Pass skip_blank_lines=False if so, or else True."
            )

    def _check_empty(self, rows: CsvRows, index: int) -> None:
        cells = rows.column(index)
        if cells.null_count < len(cells):
            raise DataError(
                f"The header gives column {index + 1} no name, but it has a value on "
                f"{rows.show(cells.is_valid().index(True).as_py())}. Name all columns with names=, "
                "and pass the number of lines above the data as skiprows=."
            )

    def _counted(self, rows: CsvRows) -> range:
        """The numbers in the first column if each is one more than the last, and else none."""
        try:
            numbers = cell_values(rows.column(0), "", pa.int64(), self.options).to_numpy()
        except ValueError:
            return range(0)
        is_count = len(numbers) and (np.diff(numbers) == 1).all()
        return range(numbers[0], int(numbers[-1]) + 1) if is_count else range(0)
