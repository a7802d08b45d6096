"""JSON Lines: one object on each line."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import leaves
from merlin_lite._columns.limits import MOST_COLUMNS
from merlin_lite._errors import DataError
from merlin_lite._sources.text.format import Findings, TextFormat
from merlin_lite._sources.text.json_spelling import respelled
from merlin_lite._sources.text.json_tables import invalid_json, read_table
from merlin_lite._sources.text.json_values import JsonValues, find_values, first_of_each
from merlin_lite._sources.text.kinds import CODES, NUMBERS, Kind, exact_type
from merlin_lite._sources.text.numbers import number_kinds
from merlin_lite._sources.text.options import TextOptions
from merlin_lite._sources.text.passages import Passage
from merlin_lite._sources.text.sightings import Ambiguous, Sighting, Sightings, SightingsByPath

# What values that are not numbers are, by their first byte.
_KINDS = np.full(256, Kind.TEXT, np.uint8)
_KINDS[list(b"nNtf[{")] = Kind.NULL, Kind.NULL, Kind.BOOL, Kind.BOOL, Kind.LIST, Kind.OBJECT
_SHOWN_BYTES = 40


class JsonLines(TextFormat):
    def survey(self, passage: Passage) -> Findings:
        passage.check_utf8()
        passage = respelled(passage, self.options)
        values = find_values(passage)
        read_table(passage, passage.line_edges(), pa.schema([]))
        return Findings(int(np.count_nonzero(values.parents < 0)), _sightings(passage, values))

    def parse(self, passage: Passage, schema: pa.Schema, batch_rows: int) -> Iterator[pa.Table]:
        codes = {leaf.name for field in schema for leaf in leaves(field) if leaf.type == CODES}
        passage = respelled(passage, self.options, codes)
        edges = passage.line_edges()
        for first in range(0, len(edges) - 1, batch_rows):
            yield read_table(passage, edges[first : first + batch_rows + 1], schema)

    @staticmethod
    def column_type(name: str, sightings: Sightings, options: TextOptions) -> pa.DataType:
        kinds = sightings.kinds
        if kinds <= NUMBERS and options.column_types.get(name) == pa.float64():
            return pa.float64()
        exact, has_marks = exact_type(kinds), options.thousands or options.decimal
        if kinds & NUMBERS and kinds <= {*NUMBERS, Kind.TEXT}:
            # With marks, strings that spell numbers were counted as such.
            is_text = has_marks and 2 * sightings.count([Kind.TEXT]) >= sightings.count()
            is_id = exact is None and options.uses.as_id(name)
            if is_text or is_id or options.column_types.get(name) == pa.string():
                return CODES
        if exact is not None:
            return exact
        remedy = "Give its values one type in the file"
        if Kind.TEXT in kinds and kinds <= {*NUMBERS, Kind.TEXT}:
            remedy = (
                "List words that stand for a missing value in na_values=, name the marks of "
                'numbers in quotes, as in decimal="." or thousands=",", read it as text with '
                f'column_types={{{name!r}: "string"}}'
            )
        if kinds <= NUMBERS - {Kind.HUGE}:
            remedy = f'Accept rounding with column_types={{{name!r}: "float64"}}'
        raise Ambiguous(
            f"Column {name!r} has {sightings.clash()}, which no type holds exactly. "
            f"{remedy}, or leave it out with columns=."
        )


def _sightings(passage: Passage, values: JsonValues) -> SightingsByPath:
    initials = passage.bytes_array[values.starts]
    kinds = number_kinds(passage.bytes_array, values.starts, values.stops)
    kinds = np.where(kinds == Kind.TEXT, _KINDS[initials], kinds)
    # Only some releases of Arrow refuse it.
    if len(bare := values.starts[(kinds == Kind.TEXT) & (initials != ord('"'))]):
        raise invalid_json(passage, bare[0], "JSON has no infinity")

    firsts, counts = first_of_each(values.fields * len(Kind) + kinds)
    if len(np.unique(values.fields[firsts])) > MOST_COLUMNS:
        at = values.starts[firsts[-1]]
        raise DataError(
            f"The objects up to {passage.place(at)} have more than the limit of {MOST_COLUMNS:,} "
            f"different keys: {passage.excerpt(at)}. Write keys that are data as lists of objects."
        )
    lines = passage.line - 1 + passage.line_edges().searchsorted(values.starts[firsts], "right")

    seen, paths = SightingsByPath(), values.paths(passage)
    for first, count, line in zip(firsts.tolist(), counts.tolist(), lines.tolist(), strict=True):
        field, start, stop, parent = (array[first] for array in values[:4])
        if parent < 0:
            continue
        kind = Kind(kinds[first])
        text = passage.data[start : min(stop, start + _SHOWN_BYTES)].decode(errors="replace")
        value = {Kind.LIST: "a list", Kind.OBJECT: "an object"}.get(kind, text)
        seen.add({paths[field]: {kind: Sighting(count, value, passage.file, line)}})
    return seen
