"""Page headers. A column chunk is a series of pages, each after its header."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from merlin_lite._sources.parquet.page_decoder.checksums import CHECKSUM_ROOM, crc32
from merlin_lite._sources.parquet.page_decoder.memory import padded, region_of
from merlin_lite._sources.parquet.page_decoder.runs import varint
from merlin_lite._sources.parquet.page_decoder.state import BAD_CHECKSUM, BAD_HEADER, DAMAGE, HEADER
from merlin_lite._sources.parquet.page_decoder.words import (
    Record,
    Region,
    bytes_of,
    helper,
    load1,
    store8,
)
from merlin_lite._sources.parquet.thrift import BINARY, BYTE, INT64, STRUCT
from merlin_lite._storage.files import File
from merlin_lite.backends.host.jit import lean_kernel
from merlin_lite.backends.host.memory import empty

# What a header leaves out.
ABSENT = -(2**40)
DATA, DICTIONARY, DATA_V2 = 0, 2, 3
# Writers cut statistics short, so a header is rarely longer.
_LONG_HEADER = 16_384
_TRUE = 1


@helper
def read_header(data: Region, size: int, header: Record) -> int:
    """Returns its length, or 0 if it is damaged or longer than `size`. `data` needs slack."""
    slots, slot = bytes_of(header), 0
    while slot < slots[1]:
        store8(slots, slot, ABSENT)
        slot += 8
    # A byte for each open struct, with the number of its last field. The innermost is lowest.
    fields = position = depth = 0
    while position < size and depth < 6:
        kind, step = load1(data, position) & 15, load1(data, position) >> 4
        position += 1
        if kind == 0:
            if depth == 0:
                return position
            fields, depth = fields >> 8, depth - 1
            continue
        field = (fields & 255) + step
        if step == 0:
            field, position = varint(data, position)
            field >>= 1
        fields = fields & ~255 | field & 255
        value = 2 * (kind == _TRUE)
        if kind > BYTE and kind != STRUCT:
            value, position = varint(data, position)
        if kind == STRUCT:
            fields, depth = fields << 8, depth + 1
        elif kind == BINARY:
            position += value
        elif kind == BYTE or kind > INT64:
            return 0
        # The numbers are those of parquet.thrift: a PageHeader's own fields, then those of its
        # DataPageHeader, DictionaryPageHeader and DataPageHeaderV2.
        slot = -1
        if 1 <= fields <= 4:
            slot = fields - 1
        elif 0x501 <= fields <= 0x504 or 0x701 <= fields <= 0x702 or fields == 0x801:
            slot = (fields & 255) + 3
        elif 0x804 <= fields <= 0x807:
            slot = (fields & 255) + 1
        elif fields == 0x50503 or fields == 0x802:  # in v1, among the page's statistics
            slot = 9
        if slot >= 0:
            store8(slots, 8 * slot, value >> 1 ^ -(value & 1))
    return 0


def verify_pages(chunk: memoryview) -> None:
    """Raise OSError if a page of this column chunk does not match its checksum."""
    is_checked = False
    while len(chunk):
        length, header = first_header(chunk)
        # Writers give all pages of data one or none, whatever they do for the dictionary.
        is_checked = is_checked or header["checksum"] != ABSENT
        if not is_checked and header["kind"] != DICTIONARY:
            return
        size = int(header["stored"])
        body, chunk = np.frombuffer(chunk[length : length + size], np.uint8), chunk[length + size :]
        room = empty(len(body) + CHECKSUM_ROOM, np.uint8)
        found = _crc32(region_of(body), len(body), region_of(room))
        if len(body) < size or header["checksum"] not in (ABSENT, found, found - 2**32):
            raise OSError(DAMAGE[BAD_CHECKSUM])


def page_bytes(file: File, start: int, stop: int) -> Iterator[int]:
    """What each page of a chunk takes, stored, unpacked and decoded."""
    return (int(2 * own["size"] + own["stored"]) for own in _headers(file, start, stop))


def has_values(file: File, start: int, stop: int) -> bool:
    """Whether these bytes are pages with values, and not a writer's padding."""
    return any(
        own["count"] > 0 for own in _headers(file, start, stop) if own["stored"] < stop - start
    )


def _headers(file: File, start: int, stop: int) -> Iterator[Record]:
    """Damage ends the list."""
    with suppress(OSError):
        while start < stop:
            length, header = first_header(file.read(start, min(stop, start + _LONG_HEADER)))
            yield header
            start += length + int(header["stored"])


def first_header(data: Any) -> tuple[int, Record]:
    """The length and the fields of the header that some bytes start with."""
    headers = np.empty(1, HEADER)
    for size in min(len(data), _LONG_HEADER), len(data):
        copy = padded(data[:size])
        length = _read_header(region_of(copy), size, headers)
        if length and min(headers["size"][0], headers["stored"][0]) >= 0:
            return length, headers[0]
    raise OSError(DAMAGE[BAD_HEADER])


@lean_kernel
def _read_header(data: Region, size: int, headers: Record) -> int:
    return read_header(data, size, headers[0])


@lean_kernel
def _crc32(data: Region, size: int, room: Region) -> int:
    return crc32(data, size, room)
