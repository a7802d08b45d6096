"""Respelling JSON's values so that Arrow's parser, which has no options, reads them as asked."""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._sources.text.csv_cells import cell_values, first_unfit, plain_numbers, unfit_cell
from merlin_lite._sources.text.json_values import find_values
from merlin_lite._sources.text.options import TextOptions
from merlin_lite._sources.text.passages import Passage, shown
from merlin_lite._sources.text.sightings import name_of

_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?$"
# What writers escape in numbers and dates.
_ESCAPES = {r"\/": "/", r"\u00a0": "\u00a0", r"\u202f": "\u202f"}


def respelled(passage: Passage, options: TextOptions, as_text: Collection[str] = ()) -> Passage:
    """With the same lines and keys. The leaves in `as_text` have their numbers put in quotes."""
    declared = {n: options.declared_type(n) for n in {*options.column_types, *options.date_format}}
    times = {name: kind for name, kind in declared.items() if pa.types.is_temporal(kind)}
    has_marks = options.thousands or options.decimal
    if not (as_text or times or has_marks or options.na_values or b"NaN" in passage.data):
        return passage
    values, data = find_values(passage), passage.bytes_array
    is_scalar = ~np.isin(data[values.starts], list(b"[{"))
    starts, stops = values.starts[is_scalar], values.stops[is_scalar]
    # The text, cut so that every other part is a value.
    edges = np.concatenate([[0], np.column_stack([starts, stops]).ravel(), [len(data)]])
    buffers = [None, pa.py_buffer(edges.astype(np.int32)), pa.py_buffer(passage.data)]
    parts = pa.Array.from_buffers(pa.string(), len(edges) - 1, buffers)
    is_value = np.arange(len(parts)) % 2 == 1
    spelled, is_string = parts.filter(is_value), data[starts] == ord('"')
    paths = values.paths(passage) if as_text or times else {}

    def lies_in(names: Collection[str]) -> npt.NDArray[np.bool_]:
        fields = [field for field, path in paths.items() if name_of(path) in names]
        return np.isin(values.fields[is_scalar], fields)

    cells = pc.if_else(is_string, pc.utf8_slice_codeunits(spelled, 1, -1), spelled)
    for escape, character in _ESCAPES.items() if b"\\" in passage.data else ():
        cells = pc.replace_substring(cells, escape, character)
    escaped = [json.dumps(word)[1:-1] for word in options.na_values]
    # Python writes NaN, which only some releases of Arrow take.
    is_null = pc.or_(
        pc.is_in(cells, pa.array(options.na_values + escaped, pa.string())),
        pc.is_in(spelled, pa.array(["NaN", "null"])),
    )
    if has_marks:
        numbers = plain_numbers(cells, options)
        is_number = pc.and_(
            pc.match_substring_regex(numbers, _NUMBER), is_string & ~lies_in(as_text)
        )
        spelled = pc.if_else(is_number, numbers, spelled)
    if as_text:
        spelled = pc.if_else(lies_in(as_text) & ~is_string, _quoted(cells), spelled)
    for name, kind in times.items():
        own = lies_in([name]) & (is_string | (name in options.date_format))
        dates = pc.if_else(is_null, None, cells).filter(own)
        convert = partial(cell_values, name=name, kind=kind, options=options)
        if (unfit := first_unfit(dates, convert)) is not None:
            place = passage.place(starts[own][unfit])
            raise unfit_cell(name, f"{shown(dates[unfit].as_py())} on {place}", options)
        spelled = pc.replace_with_mask(spelled, own, _quoted(convert(dates).cast(pa.string())))
    spelled = pc.if_else(is_null, "null", spelled).fill_null("null")
    whole = pa.ListArray.from_arrays(
        [0, len(parts)], pc.replace_with_mask(parts, is_value, spelled)
    )
    return replace(passage, data=pc.binary_join(whole, "")[0].as_buffer().to_pybytes())


def _quoted(texts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise('"', texts, '"', "")
