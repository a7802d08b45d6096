"""Reading and decompressing every page, on all cores, into buffers that are reused.

Nothing is decoded, and the pages are found before the clock starts.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cramjam

from benchmarks.command import cores
from benchmarks.contenders import Epochs
from benchmarks.contenders.row_groups import RowGroup, row_groups
from benchmarks.job import Job

_DECOMPRESS = {"SNAPPY": cramjam.snappy.decompress_raw_into, "ZSTD": cramjam.zstd.decompress_into}
# The types of Thrift's compact protocol.
_BOOLEANS, _INTEGERS, _BYTES, _STRUCT = {1: True, 2: False}, (4, 5, 6), 8, 12


@dataclass(frozen=True)
class _Chunk:
    start: int
    size: int
    codec: str
    pages: list[tuple[slice, int]]  # where each lies in the chunk, and its size when decompressed


def prepare(job: Job) -> Epochs:
    groups = [(group, list(_chunks(group))) for group in row_groups(job.folder)]
    every = [chunk for _, chunks in groups for chunk in chunks]
    most = max(c.size for c in every), max((size for c in every for _, size in c.pages), default=0)
    own = threading.local()

    def allocate() -> None:
        own.buffers = [memoryview(bytearray(size)) for size in most]

    def unpack(work: tuple[RowGroup, list[_Chunk]]) -> range:
        (group, chunks), (packed, unpacked) = work, own.buffers
        with group.path.open("rb", buffering=0) as file:
            for chunk in chunks:
                os.preadv(file.fileno(), [packed[: chunk.size]], chunk.start)
                for place, size in chunk.pages:
                    if _DECOMPRESS[chunk.codec](packed[place], unpacked) != size:
                        raise SystemExit(f"A page of {group.path} is not of its stated size.")
        return range(group.rows)

    pool = ThreadPoolExecutor(cores(), initializer=allocate)
    return lambda _: pool.map(unpack, groups)  # type: ignore[arg-type]


def _chunks(group: RowGroup) -> Iterator[_Chunk]:
    for column in map(group.footer.row_group(group.index).column, range(group.footer.num_columns)):
        start = column.dictionary_page_offset or column.data_page_offset
        content, pages, at = _read(group.path, start, column.total_compressed_size), [], 0
        while at < len(content):
            header, at = _struct(content, at)
            unpacked, packed, v2 = header[2], header[3], header.get(8, {})
            levels = v2.get(5, 0) + v2.get(6, 0)  # which version 2 never compresses
            if v2.get(7, True):
                pages.append((slice(at + levels, at + packed), unpacked - levels))
            at += packed
        yield _Chunk(start, len(content), column.compression, pages)


def _read(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        return os.pread(file.fileno(), size, start)


def _struct(content: bytes, at: int) -> tuple[dict[int, Any], int]:
    """A page header's fields by their numbers, and its end."""
    fields: dict[int, Any] = {}
    number = 0
    while content[at]:
        number, kind, at = number + (content[at] >> 4), content[at] & 15, at + 1
        if kind == _STRUCT:
            fields[number], at = _struct(content, at)
        elif kind == _BYTES:
            size, at = _varint(content, at)
            at += size
        elif kind in _INTEGERS:
            zigzag, at = _varint(content, at)
            fields[number] = zigzag >> 1
        else:
            fields[number] = _BOOLEANS[kind]
    return fields, at + 1


def _varint(content: bytes, at: int) -> tuple[int, int]:
    end = next(i for i in range(at, len(content)) if content[i] < 128) + 1
    return sum((byte & 127) << 7 * i for i, byte in enumerate(content[at:end])), end
