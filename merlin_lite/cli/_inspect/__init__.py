"""`merlin-lite inspect`: a dataset's columns and layout, with advice."""

import math
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._display.spelling import spell_bytes
from merlin_lite._display.text import aligned, printable
from merlin_lite._sources.formats import TITLES
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._urls import shown
from merlin_lite.cli._inspect.advice import advise
from merlin_lite.cli._inspect.decoders import NO_DECODER, host_decoders, render_decoders
from merlin_lite.cli._inspect.footers import Facts, read_facts
from merlin_lite.cli._inspect.layout import StorageLayout, with_deleted_rows
from merlin_lite.cli._opening import Opening, reads_data
from merlin_lite.cli._stand_ins import StandIns
from merlin_lite.cli._terminal import (
    Report,
    bullet,
    command_line,
    counted,
    json_option,
    show,
)
from merlin_lite.schema import ColumnSchema
from merlin_lite.schema._spelling import spell_type
from merlin_lite.schema.tags import _spell

_MOST_CHARACTERS = 26


@click.command()
@reads_data("PATH")
@json_option
def inspect(opening: Opening, as_json: bool) -> None:
    """Show the columns and the layout, with advice.

    PATH is a file, a folder, a quoted glob or a URL. Of Parquet, only the footers are read.
    """
    dataset = opening.open()
    stand_ins = StandIns.needed_by(dataset)
    loadable = stand_ins.apply(dataset)
    layout, decoders = StorageLayout.of(loadable), host_decoders(loadable._data)
    source, leaves = with_deleted_rows(dataset._data.source), dataset._data.leaves()
    facts = read_facts(source, leaves) if isinstance(source, ParquetSource) else []
    facts_of = {column.leaf: column for column in facts}
    prepare = command_line(["merlin-lite", "prepare", *opening.words(), "OUT"])
    report = {
        "path": shown(opening.path),
        "engine": layout.engine,
        "rows": layout.rows,
        "files": len(layout.files),
        "bytes": sum(file.size for file in layout.files),
        "decoded_bytes": int(layout.piece_bytes.sum()),
        "compression": sorted({codec for column in facts for codec in column.codecs}),
        "row_groups": _row_groups(layout),
        "shuffle_window": layout.window,
        "columns": [
            _column(leaf, dataset.schema[leaf.name], facts_of.get(leaf))
            | decoders.get(leaf.name, NO_DECODER)
            for leaf in leaves
        ],
        "advice": [
            {
                "code": advice.code,
                "columns": list(advice.columns),
                "message": advice.message,
                "command": prepare if advice.mended_by_prepare else None,
            }
            for advice in advise(layout, facts, stand_ins)
        ],
    }
    show(report, as_json, _render)


def _row_groups(layout: StorageLayout) -> Report | None:
    rows = layout.piece_rows
    if layout.engine != "parquet" or not len(rows):
        return None
    return {"count": len(rows), "min_rows": int(rows.min()), "max_rows": int(rows.max())}


def _column(leaf: Leaf, declared: ColumnSchema, facts: Facts | None) -> Report:
    kind = {pa.float16(): "float16", pa.float32(): "float32", pa.float64(): "float64"}.get(
        leaf.type, str(leaf.type)
    )
    low, high = facts.extent if facts and facts.extent and facts.extent_is_whole else (None, None)
    return {
        "name": leaf.name,
        "type": spell_type(declared, kind),
        "tags": list(map(_spell, declared.tags)),
        "nulls": facts and facts.nulls,
        "min": _plain(low, leaf.type),
        "max": _plain(high, leaf.type),
        "bytes": facts and facts.stored_bytes,
        "order": facts and facts.order,
    }


def _plain(value: Any, kind: pa.DataType) -> float | str | None:
    """A statistic as JSON can hold it."""
    if isinstance(value, float) and math.isfinite(value):
        value += 0.0  # Parquet stores a least value of zero as -0.0
        return float(str(np.float32(value))) if kind == pa.float32() else value
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, int | None) else str(value)


def _render(report: Report) -> Iterator[str]:
    columns, groups = report["columns"], report["row_groups"]
    stored = [
        counted(report["files"], f"{TITLES[report['engine']]} file"),
        spell_bytes(report["bytes"]),
    ]
    summary = [
        ("path", report["path"]),
        ("stored", ", ".join([*stored, *report["compression"]])),
        ("rows", f"{report['rows']:,}, about {spell_bytes(report['decoded_bytes'])} as tensors"),
    ]
    if groups:
        least, most = groups["min_rows"], groups["max_rows"]
        sizes = (f"{least:,} to " if least < most else "") + counted(most, "row")
        summary.append(("row groups", f"{groups['count']:,}, of {sizes}"))
    if report["rows"]:
        summary.append(("shuffle", _mixing(report["rows"], report["shuffle_window"])))
    yield from aligned(summary)
    yield ""
    keys = [
        key
        for key in ("name", "type", "nulls", "min", "max", "bytes", "order", "tags")
        if any(column[key] not in (None, []) for column in columns)
    ]
    rows = [[_cell(key, column[key]) for key in keys] for column in columns]
    numbers = [i for i, key in enumerate(keys) if key in ("nulls", "min", "max", "bytes")]
    yield from aligned([keys, *rows], right=numbers)
    yield ""
    yield from render_decoders(columns)
    yield from _render_advice(report["advice"])


def _mixing(rows: int, window: int) -> str:
    if window >= rows:
        return "mixes all rows at once"
    ranks = -(-rows // window)
    return f"mixes {window / rows:.1%} of the rows at once on one rank, and all on {ranks:,}"


def _render_advice(advice: list[Report]) -> Iterator[str]:
    if not advice:
        yield "No advice: nothing that the footers show stands in the loader's way."
    # One command mends them all, so it comes once, after the last that needs it.
    last = next((item for item in reversed(advice) if item["command"]), None)
    for item in advice:
        yield from bullet(item["message"], item["command"] if item is last else None)


def _cell(key: str, value: Any) -> str:
    if value is None:
        return ""
    if key == "tags":
        return ", ".join(value)
    if key in ("bytes", "nulls"):
        return spell_bytes(value) if key == "bytes" else f"{value:,}"
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return printable(text, _MOST_CHARACTERS) if key in ("min", "max") else text
