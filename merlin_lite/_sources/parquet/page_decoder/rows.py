# mypy: warn-return-any=false
"""The kernel that decodes some rows of many columns, each page while it is in cache."""

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.levels import count_set, find_rows, spread
from merlin_lite._sources.parquet.page_decoder.pages import find_page, open_page
from merlin_lite._sources.parquet.page_decoder.unpacking import slide
from merlin_lite._sources.parquet.page_decoder.values import copy_plain, look_up, warm_dictionary
from merlin_lite._sources.parquet.page_decoder.words import (
    SLACK,
    Record,
    helper,
    least,
    region,
    store8,
)
from merlin_lite.backends.host.jit import lean_kernel


@lean_kernel
def decode_rows(columns: Record, jobs: Record) -> int:
    """Take the running columns to the job's last row. Returns how many have requests or faults.

    It stops at once at a column that needs inflating, while the page is still in the buffer.
    """
    job, number = jobs[0], jobs[0].column
    if number == 0:
        job.unfinished = 0
    while number < len(columns):
        column = columns[number]
        while column.status == state.RUNNING:
            if column.level < column.levels:
                column.status = _take(column, job)
            elif column.body > column.at:
                column.status = open_page(column, job)
            elif column.is_dictionary or _has_pages_to_read(column, job):
                column.status = find_page(column, job)
            elif column.row != job.stop or (column.is_list and 0 < column.left <= column.entries):
                column.status = state.BAD_ROWS
            else:
                column.status = state.DONE
        if column.status == state.NEEDS_INFLATING:
            job.column = number
            return -1
        if column.status == state.DONE and column.offsets.address:
            store8(region(column.offsets), 8 * (job.stop - job.start), column.written)
        job.unfinished += column.status > state.UNSERVED
        number += 1
    job.column = 0
    return job.unfinished


@helper
def _has_pages_to_read(column: Record, job: Record) -> bool:
    # A list may go on in the next page.
    is_short = column.is_list or column.row < job.stop
    return bool(is_short and column.left > 0 and column.at < column.end)


@helper
def _take(column: Record, job: Record) -> int:
    """Decode some of the current page."""
    if column.is_raw:
        return state.NEEDS_CONVERTING
    if column.bits >= 0 and column.dictionary.address == 0:
        return state.NEEDS_DICTIONARY
    out, shift, level, end = region(column.out), column.shift, column.level, column.levels
    skips = out[0] == 0
    if column.has_nulls or column.unread:
        end = least(end, level + state.STEP)
    if column.is_list:
        end, row, count = find_rows(column, job, end)
    else:
        count = least(end - level, job.stop - column.row)
        end, row = level + count, column.row + count
    if end == level:
        return state.BAD_ROWS if row == column.rows else state.DONE

    given, to = count, column.written << shift
    if column.has_nulls:
        given = count_set(region(column.present), column.item, count)
    if column.unread and column.position + (given << shift) > column.size:
        return slide(column, job)
    if not skips:
        column.need = to + (count << shift) + SLACK
        if column.need > out[1]:
            return state.NEEDS_OUT
        if given < count and not column.has_fill:
            return state.NEEDS_FILL
        if column.bits >= 0:
            warm_dictionary(column, job.stop - row + count)
    target, at = (out, to) if skips or given == count else (region(job.spare), 0)
    if column.bits < 0:
        if not skips:
            copy_plain(target, at, region(column.values), column.position, given << shift)
        column.position += given << shift
    elif not look_up(column, given, target, at):
        return state.BAD_VALUES
    if given < count and not skips:
        spread(column, count, target, out, to)
    column.level, column.row = end, row
    column.item += count
    column.written += count
    return state.RUNNING
