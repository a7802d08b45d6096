"""CRC-32, mostly without a table.

The CRC's polynomial divides X^300 + X^155 + X^117 + X^89 + 1, where X stands for four bytes. So
bytes can be taken out of a message if they are XORed into four later places, and that leaves only
the last 1,200 for the table.
"""

import zlib

import numpy as np

from merlin_lite._sources.parquet.page_decoder.words import (
    Region,
    constant,
    helper,
    load1,
    load8,
    store8,
)

_NEAR, _MIDDLE, _FAR, _REACH = 4 * 89, 4 * 117, 4 * 155, 4 * 300
CHECKSUM_ROOM = _REACH + 16
_ONES = 2**32 - 1
_TABLE = np.array([zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)])


@helper
def crc32(data: Region, size: int, room: Region) -> int:
    """`room` is scratch, of `size + CHECKSUM_ROOM` bytes. Byte `i` goes to `_REACH + i` there."""
    folded = (size - _REACH) & ~7 if size >= _REACH + 8 else 0
    at = 0
    while at < _REACH:
        store8(room, at, 0)
        at += 8
    crc, at = _ONES, 0
    if folded:
        store8(room, 0, _ONES)
        crc = 0
    while at < size:
        word = load8(room, at) ^ load8(room, at + _NEAR)
        word ^= load8(room, at + _MIDDLE) ^ load8(room, at + _FAR)
        if at < folded:
            store8(room, at + _REACH, word ^ load8(data, at))
            at += 8
        else:
            store8(room, at + _REACH, 0)
            stop = at + 8
            while at < stop and at < size:
                crc = load8(constant(_TABLE), 8 * ((crc ^ word ^ load1(data, at)) & 255)) ^ crc >> 8
                word, at = word >> 8, at + 1
    return crc ^ _ONES
