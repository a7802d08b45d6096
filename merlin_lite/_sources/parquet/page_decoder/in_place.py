"""Reading a local page straight to where its bytes belong, if compression left them as they were.

That is so for most dictionary indices and floats. Snappy then stores its length, and each 64 KiB
as a literal after a tag of three bytes. One read puts the bytes in the page and the rest aside.
"""

from merlin_lite._sources.parquet.page_decoder import state
from merlin_lite._sources.parquet.page_decoder.reads import USUAL_HEADER, add_target, read_into
from merlin_lite._sources.parquet.page_decoder.runs import varint
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    helper,
    least,
    load4,
    part,
    region,
)

_BLOCK, _MOST_BLOCKS, _LITERAL = 1 << 16, 256, 0xF4
# In `JOB.spare`, the tags follow the list of targets.
_TAGS = 32 * (_MOST_BLOCKS + 1)


@helper
def read_in_place(column: Record, job: Record, levels: int, is_plain: bool) -> bool:
    """Returns whether the page was of that kind. Snappy's part of it follows its `levels`."""
    page, size, stored = region(column.page), column.header.size, column.header.stored
    blocks = 0 if is_plain else (size - levels + _BLOCK - 1) // _BLOCK
    digits = stored - size - 3 * blocks
    if not (digits == 0 if is_plain else column.codec == state.SNAPPY and 0 < digits < 5):
        return False
    if blocks > _MOST_BLOCKS:
        return False
    tags = part(region(job.spare), _TAGS, job.spare.size - _TAGS)
    out, at, gap = size if is_plain else levels, 0, digits + 3
    targets = add_target(job, 0, part(page, 0, out))
    while out < size:
        targets = add_target(job, targets, part(tags, at, gap))
        targets = add_target(job, targets, part(page, out, least(_BLOCK, size - out)))
        out, at, gap = out + _BLOCK, at + gap, 3
    # The next header comes too, and waits behind the page.
    end = column.body + stored
    beyond = least(USUAL_HEADER, column.limit - end)
    targets = add_target(job, targets, part(page, size, beyond))
    if read_into(job, targets, column.body) != stored + beyond:
        return False

    if not is_plain:
        left, at = varint(tags, 0)
        if left != size - levels or at != digits:
            return False
        while left > 0:
            if load4(tags, at) & 0xFFFFFF != least(left, _BLOCK) - 1 << 8 | _LITERAL:
                return False
            left, at = left - _BLOCK, at + 3
    column.size, column.unread, column.waiting_at = size, 0, end
    return True
