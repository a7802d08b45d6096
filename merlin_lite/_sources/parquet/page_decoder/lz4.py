"""The length of a raw LZ4 block. pyarrow does not tell if one has left its buffer partly unwritten.

A block is a series of sequences: a token with two lengths, literal bytes, and how far back a copy
starts. The last has no copy. A length of 15 goes on in further bytes.
"""

from merlin_lite._sources.parquet.page_decoder.words import Region, helper, load1
from merlin_lite.backends.host.jit import lean_kernel

_SHORTEST_COPY = 4


@lean_kernel
def lz4_length(block: Region) -> int:
    """What it decompresses to, or -1 if it is damaged."""
    at = total = 0
    while at < block[1]:
        token = load1(block, at)
        literals, at = _length(block, at + 1, token >> 4)
        at, total = at + literals, total + literals
        if at + 2 > block[1]:
            return total if at == block[1] else -1
        if load1(block, at) | load1(block, at + 1) == 0:  # a copy of itself writes nothing
            return -1
        copied, at = _length(block, at + 2, token & 15)
        total += copied + _SHORTEST_COPY
    return -1


@helper
def _length(block: Region, at: int, length: int) -> tuple[int, int]:
    goes_on = length == 15
    while goes_on and at < block[1]:
        byte = load1(block, at)
        length, at, goes_on = length + byte, at + 1, byte == 255
    return length, at
