"""The records through which Python and the kernels talk.

A kernel takes each column as far as it can, and leaves a status. If that is a request, Python
serves it and calls the kernel again, which goes on where it stopped.
"""

import numpy as np

from merlin_lite._sources.parquet.page_counts import MISCOUNTED
from merlin_lite._sources.parquet.page_decoder.words import REGION

RUNNING, DONE, UNSERVED = range(3)
# Requests. `need` says how many bytes, where that is not plain.
NEEDS_BYTES, NEEDS_BUFFER, NEEDS_PAGE, NEEDS_OUT = range(3, 7)
NEEDS_INFLATING, NEEDS_CONVERTING, NEEDS_DICTIONARY, NEEDS_FILL = range(7, 11)
BAD_HEADER, BAD_CHECKSUM, BAD_COMPRESSION, BAD_LEVELS, BAD_VALUES, BAD_ROWS = range(11, 17)
DAMAGE = {
    BAD_HEADER: "a page header is damaged",
    BAD_CHECKSUM: "a page does not match its checksum",
    BAD_COMPRESSION: "a page cannot be decompressed",
    BAD_LEVELS: "a page's record of nulls and lists is damaged",
    BAD_VALUES: "a page's values are damaged",
    BAD_ROWS: MISCOUNTED,
}

# Parquet's own numbers, for codecs and encodings.
UNCOMPRESSED, SNAPPY = 0, 1
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY, BYTE_STREAM_SPLIT = 0, 2, 3, 8, 9

# In `left`, after a jump into a column of lists.
UNKNOWN = 2**62
# For so many evenly spaced rows of a chunk: `at`, `row + 1` and `left` before the page where it
# starts. Threads can only write the same there, and so need no lock. A zero means not yet known.
MARKS = 16
# The most levels taken in a step, where values have to pass through `JOB.spare`.
STEP = 2048


def _numbers(names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names.split()]


def _regions(names: str) -> list[tuple[str, np.dtype[np.void]]]:
    return [(name, REGION) for name in names.split()]


# `definitions` and `repetitions` are the levels' encodings in a v1 page, and their sizes in v2.
HEADER = np.dtype(
    _numbers("kind size stored checksum count encoding definitions repetitions is_packed nulls")
)

COLUMN = np.dtype(
    [
        # What it is. A value is there if its definition level is `top`. It takes `width` bytes
        # in a page, and `1 << shift` in the result. Strings may be hashed to so many `buckets`,
        # and if a dictionary of those `is_narrow`, it has four bytes for each id of eight.
        *_numbers("top is_list has_null_items is_bool width shift converts buckets is_narrow"),
        *_numbers("fill has_fill"),
        # Its chunk: bytes `first` to `end`, of which the pages of data start at `data`. Reading
        # may go on to `limit`. No page holds more than `most` bytes. `entries` counts levels.
        *_numbers("codec first data end limit most rows entries is_dictionary"),
        # In this read, so many of the dictionary's bytes are `warm`.
        *_regions("marks dictionary"),
        *_numbers("dictionary_count warm"),
        # Where it stands: at the header of the next page, with so many rows begun and so many
        # levels in the pages from there on. An offset index may have `promised` each one's rows.
        *_numbers("status need need_from at row left body"),
        *_regions("promised"),
        # The worst that `evidence.py` has said of a remote page's count.
        *_numbers("doubt"),
        # Where the header is of a page whose first bytes proved too few, and where that is which
        # was read with the current page.
        *_numbers("whole_at waiting_at"),
        ("header", HEADER),
        # Bytes of the file that Python has fetched, and some that it is to inflate or has.
        *_regions("fetched packed inflated"),
        *_numbers("fetched_from fetched_to"),
        # The current page, and its bitmaps: which levels go on with a row, which are items (nulls
        # among them), and which items are there.
        *_regions("page repeats items present"),
        *_numbers("level levels item has_nulls"),
        # Of a page that Snappy has `unread` bytes of: where in the file and in a literal it stands.
        *_numbers("unread source literal"),
        # Its `given` values, from `position` to `size`: indices of so many `bits`, or else plain.
        *_regions("values"),
        *_numbers("given position size bits is_raw run_left run_bit run_step"),
        # The result. Rows are skipped if there is none.
        *_regions("out offsets"),
        *_numbers("written"),
    ]
)

JOB = np.dtype(
    [
        # The rows wanted, the column to go on with, and how many before it are unfinished.
        *_numbers("start stop column unfinished"),
        # Whether a column with a dictionary has come to a page that does without.
        *_numbers("has_spent"),
        # A local file, or else -1. `buffer` has `filled` of its bytes, from `first` on.
        *_numbers("descriptor first filled nanoseconds"),
        *_regions("buffer spare"),
    ]
)
