# mypy: warn-return-any=false
"""Whether a page bears out the count in its own header, which spares fetching later pages.

Levels that end in a repeated run tell their count. Bit-packed ones are padded to a multiple of
eight, and padding looks like nulls or new rows, so those need a second number to compare with.
"""

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.headers import DATA_V2
from merlin_lite._sources.parquet.page_decoder.runs import varint
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    Region,
    helper,
    least,
    load4,
    region,
)

# SURE_IF_TIDY relies on the writer to pad levels with zeros alone, and values not at all.
SURE, SURE_IF_TIDY, UNSURE = 0, 1, 3
# Polars, for one, pads with whatever its buffer held.
TIDY_WRITERS = b"parquet-cpp", b"parquet-mr", b"parquet-rs"


@helper
def doubt_count(column: Record) -> int:
    """For a page whose levels have just been read, and found sound."""
    header, page, stop = column.header, region(column.page), column.position
    has_index = column.promised.address != 0
    if has_index and not column.is_list:
        return SURE
    if not column.top:
        is_filled = header.count * column.width == header.size - stop
        is_plain = header.encoding == state.PLAIN or header.encoding == state.BYTE_STREAM_SPLIT
        return SURE_IF_TIDY if is_plain and is_filled else UNSURE

    # The repetition levels lie from `first` to `middle`, and the definition levels follow.
    first, middle = 0, header.repetitions
    if header.kind != DATA_V2:
        first, middle = 4, (4 + load4(page, 0)) * column.is_list
    doubt = _doubt_levels(page, middle + first, stop, header.count, 1 + (column.top > 1))
    if doubt and header.nulls != header.count - column.given:
        doubt = UNSURE
    if doubt and has_index:  # which vouches for the rows
        doubt = least(doubt, _doubt_levels(page, first, middle, header.count, 1))
    return doubt


@helper
def _doubt_levels(page: Region, position: int, stop: int, count: int, width: int) -> int:
    """SURE if nothing follows the first `count`, and SURE_IF_TIDY if only some zeros do."""
    packed = 0
    while count > 0:
        header, position = varint(page, position)
        packed = header & 1
        count -= header >> 1 << 3 * packed
        position += (header >> 1) * width if packed else 1
    if position != stop or count < -7 * packed:
        return UNSURE
    if not packed:
        return SURE
    last_eight = load4(page, stop - width) & (1 << 8 * width) - 1
    return UNSURE if last_eight >> (8 + count) * width else SURE_IF_TIDY
