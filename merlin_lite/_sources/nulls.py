"""Missing values that nothing stands in for, as far as they are known before reading."""

from collections.abc import Sequence

import numpy as np

from merlin_lite._arguments import listing
from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.fields import Field, unfilled_nulls
from merlin_lite._sources.source import Source
from merlin_lite.plan.spans import running_total


def missing_values(source: Source, fields: Sequence[Field]) -> list[str]:
    """The problems that `fill_null=` would settle."""
    unfilled = [field for field in fields if field.fill is None]
    nulls = [f.name for f in unfilled if f.null_value is None and source.has_nulls(f.leaf)]
    problems = [unfilled_nulls(nulls)] if nulls else []
    return problems + absent_columns(source, [field.leaf for field in unfilled])


def absent_columns(source: Source, unfilled: Sequence[Leaf]) -> list[str]:
    if (parts := source.parts()) != [source]:
        return [problem for part in parts for problem in absent_columns(part, unfilled)]
    files = source.pieces_by_file()
    edges = running_total([pieces for _, pieces in files])
    # A filter may have left none of a file's rows.
    rows = np.diff(running_total(source.piece_rows)[edges])
    absent = {}
    for leaf in unfilled:
        if lacking := [file for file in source.files_lacking(leaf) if rows[file]]:
            absent[leaf.name] = files[lacking[0]][0].name
    if not absent:
        return []
    name, file = next(iter(absent.items()))
    return [
        f"Some files lack {listing(list(absent), 200)}: {file} has no {name!r}. Say what "
        f"stands in with Dataset(..., fill_null={{{name!r}: 0}}), which gives an encoded "
        "column the id 0 and a list no items, or leave it out with columns=."
    ]
