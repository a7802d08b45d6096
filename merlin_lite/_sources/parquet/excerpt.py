"""Some columns of some row groups as a Parquet file of their own, for cuDF.

cuDF takes bytes only as a whole file, and parses all of its footer and page indexes on each read.
An excerpt's footer has just what decoding needs, however large the original is.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.thrift import EACH, INT32, integer, path, struct, structs, text
from merlin_lite.backends.host.memory import empty

MAGIC = b"PAR1"

# The numbers here and below are those of parquet.thrift.
_ELEMENT, _TYPE, _CHILDREN = path(2, EACH), path(2, EACH, 1), path(2, EACH, 5)
_CHUNK, _STORED_SIZE = path(4, EACH, 1, EACH, 3), path(4, EACH, 1, EACH, 3, 7)


# The schema's elements for a column that has one leaf.
Branch: TypeAlias = tuple[bytes, ...]


class ColumnChunk(NamedTuple):
    description: bytes
    data: memoryview
    first_data_page: int  # in `data`, after any dictionary


class Excerpts:
    """Goes through a footer once, and then gives the parts of it that excerpts need."""

    def __init__(self, footer: pq.FileMetaData) -> None:
        # As Arrow writes it, each struct has its fields once and in order.
        stream = pa.BufferOutputStream()
        footer.write_metadata_file(stream)
        self._stored = stored = stream.getvalue()[len(MAGIC) :].to_pybytes()
        found = thrift.find(stored, [_ELEMENT, _TYPE, _CHILDREN, _CHUNK, _STORED_SIZE])

        # What stays of a chunk's description: its type, encodings, path, codec, count and sizes.
        kept = found.starts[found.paths == _CHUNK], found.stops[found.paths == _STORED_SIZE]
        self._chunks = np.stack(kept, -1).reshape(footer.num_row_groups, footer.num_columns, 2)

        # The schema is a tree in prefix order: a column's only leaf comes just after its parents.
        is_element = found.paths == _ELEMENT
        self._elements = np.stack([found.starts[is_element], found.stops[is_element] - 1], -1)
        element = is_element.cumsum() - 1
        parents = element[(found.paths == _CHILDREN) & (found.numbers > 0)]
        childless = np.setdiff1d(element[is_element], parents)
        is_leaf = np.isin(childless, element[found.paths == _TYPE])  # or else an empty group
        self._branches = np.stack([np.append(0, childless[:-1]), childless], -1)[is_leaf] + 1

    def branch(self, leaf: int) -> Branch:
        elements = self._elements[slice(*self._branches[leaf])]
        return tuple(self._stored[start:stop] for start, stop in elements.tolist())

    def description(self, row_group: int, leaf: int) -> bytes:
        return bytes(self._stored[slice(*self._chunks[row_group, leaf])])


def assemble(
    branches: Sequence[Branch], groups: Sequence[tuple[int, Sequence[ColumnChunk]]]
) -> npt.NDArray[np.uint8]:
    """A file, given each row group's number of rows and its chunks."""
    parts: list[bytes | memoryview] = [MAGIC]
    described, position = [], len(MAGIC)
    for rows, chunks in groups:
        columns, start = [], position
        for description, data, first_data_page in chunks:
            offsets = integer(9, position + first_data_page)
            offsets += integer(11, position) if first_data_page else b""
            columns.append(integer(2, position) + struct(3, description + offsets))
            parts.append(data)
            position += len(data)
        described.append(structs(1, columns) + integer(2, position - start) + integer(3, rows))
    root = text(4, b"schema") + integer(5, len(branches), INT32)
    footer = integer(1, 2, INT32) + structs(2, [root, *chain(*branches)])
    footer += integer(3, sum(rows for rows, _ in groups)) + structs(4, described) + b"\0"
    parts.append(footer + len(footer).to_bytes(4, "little") + MAGIC)
    file = empty(position + len(parts[-1]), np.uint8)
    return np.concatenate([np.frombuffer(part, np.uint8) for part in parts], out=file)
