"""Which decoder takes each Parquet column on the host by default, and why."""

import textwrap
from collections.abc import Iterator

from merlin_lite._arguments import listing
from merlin_lite._display.text import printable
from merlin_lite._sources.identity import Data
from merlin_lite._sources.parquet.page_decoder.plan import why_not
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.small_pieces import MANY_PIECES, SMALL_ROWS
from merlin_lite.cli._inspect.layout import with_deleted_rows
from merlin_lite.cli._terminal import Report

NO_DECODER: Report = {"decoder": None, "decoder_reason": None}
_MANY_SMALL = "many small row groups"
_SERVED = "numbers or strings, flat or in lists"


def host_decoders(data: Data) -> dict[str, Report]:
    """By column, going by the largest row group."""
    if not isinstance(source := with_deleted_rows(data.source), ParquetSource) or not data.rows:
        return {}
    group, found = source.row_group(int(source.piece_rows.argmax())), {}
    rows = source.piece_rows
    is_joined = (
        source.joins_small_pieces and rows.max() <= SMALL_ROWS and (rows > 0).sum() >= MANY_PIECES
    )
    for field in data.fields(data.schema.column_names, ()):
        reason = _MANY_SMALL if is_joined else why_not(group, field)
        decoder, reason = ("arrow", reason) if reason else ("pages", _SERVED)
        found[field.name] = {"decoder": decoder, "decoder_reason": reason}
    return found


def render_decoders(columns: list[Report]) -> Iterator[str]:
    names: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        if column["decoder"]:
            key = column["decoder"], column["decoder_reason"]
            names.setdefault(key, []).append(column["name"])
    for (decoder, reason), own in names.items():
        line = f'The "{decoder}" decoder reads {listing(own, 3)} ({reason}).'
        yield from textwrap.wrap(printable(line), 100)
    if names:
        yield ""
