# mypy: warn-return-any=false
"""From a page as it is stored to its bytes: all of them, or a window that slides along."""

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.checksums import crc32
from merlin_lite._sources.parquet.page_decoder.headers import ABSENT, DATA_V2
from merlin_lite._sources.parquet.page_decoder.in_place import read_in_place
from merlin_lite._sources.parquet.page_decoder.reads import USUAL_HEADER, fetch
from merlin_lite._sources.parquet.page_decoder.runs import varint
from merlin_lite._sources.parquet.page_decoder.snappy import decompress
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    Region,
    assign,
    helper,
    least,
    move,
    part,
    region,
)

# DuckDB writes a whole chunk as one page. Each lane holds only this much of a large one.
WINDOW = 1 << 18
# Snappy's writers refer no further back.
_HISTORY = 1 << 16
# The most by which an element passes the end that it was given, in the source and in the target.
_SOURCE_MARGIN, _TARGET_MARGIN = 24, 64


@helper
def unpack_page(column: Record, job: Record, stored: int, room: int) -> int:
    """Decompress the first `stored` bytes of the page into `room`, giving `column.size` bytes."""
    header, page = column.header, region(column.page)
    size, levels = header.size, 0
    if header.kind == DATA_V2:
        levels = header.definitions + header.repetitions
        if header.definitions | header.repetitions | least(size, header.stored) - levels < 0:
            return state.BAD_LEVELS
    is_inflated, is_whole = column.inflated.address != 0, stored == header.stored
    is_plain = column.codec == state.UNCOMPRESSED or not header.is_packed or size == levels
    is_at_hand = job.descriptor < 0 or stored < USUAL_HEADER
    if (
        is_whole
        and header.checksum == ABSENT
        and size <= room
        and not is_at_hand
        and read_in_place(column, job, levels, is_plain)
    ):
        return state.RUNNING
    data = fetch(column, job, column.body, stored)
    if data[0] == 0:
        return column.status
    is_unchecked = header.checksum != ABSENT and not is_inflated
    if is_unchecked and crc32(data, stored, page) != header.checksum & 0xFFFFFFFF:
        return state.BAD_CHECKSUM

    column.size, column.unread = least(stored, size if is_plain else levels), 0
    move(page, 0, data, 0, column.size)
    if is_plain:
        return state.RUNNING if header.stored == size or size == levels else state.BAD_COMPRESSION
    if header.kind == DATA_V2 and not is_whole:
        return state.RUNNING
    if column.codec == state.SNAPPY:
        column.unread, position = varint(data, levels)
        column.source, column.literal = column.body + position, 0
        if column.unread != size - levels or position > stored:
            return state.BAD_COMPRESSION
        rest = part(data, position, data[1] - position)
        is_sound = _inflate(column, rest, stored - position, levels, room)
        return state.RUNNING if is_sound else state.BAD_COMPRESSION
    if not is_inflated:
        assign(column.packed, part(data, levels, stored - levels))
        column.need = size - levels
        return state.NEEDS_INFLATING
    move(page, levels, region(column.inflated), 0, size - levels)
    column.size, column.inflated.address = size, 0
    return state.RUNNING


@helper
def slide(column: Record, job: Record) -> int:
    """Decompress more of a page, of which less than `_HISTORY` is left in the window."""
    header, page, source = column.header, region(column.page), column.source
    # Most of what there is room for, going by the whole page.
    count = (WINDOW - _HISTORY) * 7 // 8 * header.stored // header.size + 1024
    count = least(count, column.body + header.stored - source)
    data = fetch(column, job, source, count)
    if data[0] == 0:
        return column.status
    dropped = column.size - least(column.size, _HISTORY)
    column.size, column.position = column.size - dropped, column.position - dropped
    move(page, 0, page, dropped, column.size)
    # It may just refer further back, so Arrow is to judge.
    is_sound = _inflate(column, data, count, 0, WINDOW) and column.source > source
    return state.RUNNING if is_sound else state.UNSERVED


@helper
def _inflate(column: Record, data: Region, count: int, first: int, room: int) -> bool:
    """Add to the page's bytes, which are Snappy's from `first` on. Returns whether all is sound."""
    left, end = column.body + column.header.stored - column.source, column.size + column.unread
    stop = count if count == left else count - _SOURCE_MARGIN
    end = end if end <= room else room - _TARGET_MARGIN
    target = part(region(column.page), first, column.page.size - first)
    position, out, column.literal = decompress(
        data, 0, stop, target, column.size - first, end - first, column.literal
    )
    column.source += position
    column.unread -= first + out - column.size
    column.size = first + out
    is_over = position >= left or column.unread <= 0
    return bool(
        column.literal >= 0 and not (is_over and position - left | column.unread | column.literal)
    )
