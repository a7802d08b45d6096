# mypy: warn-return-any=false
"""Going on to a column's next page: its header, its bytes and its levels.

A step that ends in a request changes nothing that matters, and so can be taken again.
"""

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.checksums import CHECKSUM_ROOM
from merlin_lite._sources.parquet.page_decoder.evidence import doubt_count
from merlin_lite._sources.parquet.page_decoder.headers import (
    ABSENT,
    DATA,
    DATA_V2,
    DICTIONARY,
    read_header,
)
from merlin_lite._sources.parquet.page_decoder.levels import mark_items, mark_rows
from merlin_lite._sources.parquet.page_decoder.reads import USUAL_HEADER, fetch
from merlin_lite._sources.parquet.page_decoder.unpacking import WINDOW, unpack_page
from merlin_lite._sources.parquet.page_decoder.words import (
    SLACK,
    Record,
    assign,
    choose,
    helper,
    least,
    load1,
    load8,
    part,
    region,
    store8,
)

_LONGEST_HEADER = 1 << 24
_SNAPPY_GROWTH = 22


@helper
def find_page(column: Record, job: Record) -> int:
    """Read the header at `column.at`."""
    header, tried, length = column.header, USUAL_HEADER, 0
    while length == 0:
        count = least(tried, column.limit - column.at)
        if column.waiting_at == column.at:
            data = part(region(column.page), column.size, count + SLACK)
        else:
            data = fetch(column, job, column.at, count)
        column.waiting_at = -1
        if data[0] == 0:
            return column.status
        length = read_header(data, count, header)
        if length == 0 and (count < tried or tried >= _LONGEST_HEADER):
            return state.BAD_HEADER
        tried *= 16
    body, size, stored, count = column.at + length, header.size, header.stored, header.count
    most = (
        least(column.most, _SNAPPY_GROWTH * stored + 64)
        if column.codec <= state.SNAPPY
        else column.most
    )
    if stored | size | count | column.limit - body - stored | most - size < 0:
        return state.BAD_HEADER
    if header.kind == DICTIONARY and header.definitions == ABSENT and column.at == column.first:
        if not column.is_dictionary:
            column.at = body + stored
            return state.RUNNING
    elif column.is_dictionary:
        return state.BAD_VALUES
    elif header.kind != DATA and header.kind != DATA_V2:
        return state.BAD_HEADER
    elif count > least(column.left, column.entries):
        return state.BAD_ROWS
    elif header.kind == DATA and (
        (column.top and header.definitions != state.RLE)
        or (column.is_list and header.repetitions != state.RLE)
    ):
        return state.UNSERVED
    column.body = body
    return state.RUNNING


@helper
def open_page(column: Record, job: Record) -> int:
    """Make the page whose header was read the current one, or pass it if it is all skipped."""
    header, skips = column.header, column.out.address == 0 and not column.is_dictionary
    rows = count = header.count
    if skips and not column.is_list and column.row + rows <= job.stop:
        return _leave_header(column, rows, rows)

    # So many bytes are `read` from the file, and give at most so many `unpacked`. Fewer will
    # do where the levels lie in the page's `head`: to start a sliding window, or to count rows.
    read, unpacked, is_data = header.stored, header.size, not column.is_dictionary
    head, slides = (count >> 1) + 1024, False
    if header.checksum == ABSENT and column.whole_at != column.at and is_data:
        is_copied = header.encoding == state.PLAIN and not column.converts
        slides = (
            is_copied
            and column.codec == state.SNAPPY
            and header.kind == DATA
            and header.size > 2 * (WINDOW + head)
        )
        if slides:
            read, unpacked = least(header.stored, head), WINDOW + head
        elif skips and column.is_list and (header.kind == DATA_V2 or column.codec <= state.SNAPPY):
            read = least(header.stored, head - (count >> 2))

    # The buffer has `room` for the checksum's scratch and then for the bytes and the next header.
    # Bitmaps follow.
    bitmap = choose(is_data and column.top != 0, (count >> 6) + 5 << 3, 0)
    bitmaps = bitmap * choose(column.top > 1, 4, 2)
    scratch = choose(header.checksum == ABSENT, 0, header.stored + CHECKSUM_ROOM)
    room = choose(scratch > unpacked, scratch, unpacked) + USUAL_HEADER + SLACK
    if room + bitmaps > column.page.size:
        # Later pages are often a little larger.
        column.need = room + bitmaps
        column.need += choose(count < column.left, column.need >> 2, 0)
        return state.NEEDS_PAGE
    status = unpack_page(column, job, read, unpacked)
    if status != state.RUNNING:
        return status
    assign(column.values, region(column.page))
    column.position, column.given = 0, count
    if column.is_dictionary:
        return state.DONE

    assign(column.repeats, part(region(column.page), room, bitmap))
    if column.is_list:
        rows = mark_rows(column)
        if rows >= 0 and skips and column.row + rows <= job.stop:
            return _leave_header(column, rows, rows)
    is_cut = slides or read < header.stored
    if (
        (is_cut and not slides)
        or rows < 0
        or not mark_items(column, part(region(column.page), room + bitmap, bitmaps - bitmap))
    ):
        # The kernel comes back to a page that it has not left, and then gets all of it.
        column.whole_at = column.at
        return state.RUNNING if is_cut else state.BAD_LEVELS
    if job.descriptor < 0:
        column.doubt |= doubt_count(column)
    column.level, column.levels, column.item = 0, count, 0
    status = _open_values(column)
    job.has_spent |= column.bits < 0 and column.dictionary_count > 0
    return status if status != state.RUNNING else _leave_header(column, rows, 0)


@helper
def _open_values(column: Record) -> int:
    encoding = column.header.encoding
    column.bits, column.is_raw, column.run_left = -1, 0, 0
    if column.given == 0:
        return state.RUNNING
    if column.is_bool and encoding == state.RLE:
        column.bits, column.position = 1, column.position + 4
    elif not column.is_bool and (
        encoding == state.RLE_DICTIONARY or encoding == state.PLAIN_DICTIONARY
    ):
        column.bits = load1(region(column.page), column.position)
        column.position += 1
    elif encoding == state.PLAIN or (encoding == state.BYTE_STREAM_SPLIT and column.width):
        column.is_raw = column.converts or encoding != state.PLAIN
        if column.given * column.width > column.size + column.unread - column.position:
            return state.BAD_VALUES
    else:
        return state.UNSERVED
    return state.BAD_VALUES if column.bits > 32 else state.RUNNING


@helper
def _leave_header(column: Record, rows: int, passed: int) -> int:
    """So many `rows` start in the page."""
    promised = region(column.promised)
    if promised[0]:
        if promised[1] == 0 or load8(promised, 0) != rows:
            return state.UNSERVED  # Arrow makes no use of the index, and so is not misled by it
        assign(column.promised, part(promised, 8, promised[1] - 8))
    marks, step = region(column.marks), (column.rows - 1) // state.MARKS + 1
    mark = (column.row + step - 1) // step
    while mark * step < column.row + rows and 24 * mark < marks[1]:
        store8(marks, 24 * mark, column.at)
        store8(marks, 24 * mark + 8, column.row + 1)
        store8(marks, 24 * mark + 16, column.left)
        mark += 1
    column.at = column.body + column.header.stored
    column.row, column.left = column.row + passed, column.left - column.header.count
    return state.RUNNING
