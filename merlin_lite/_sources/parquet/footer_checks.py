"""Refusing the footers on which pyarrow would abort the process.

Its accessors for column chunks and their statistics let C++ exceptions escape, so a damaged
footer has to be found before any of them is called.
"""

import mmap
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.thrift import EACH, path
from merlin_lite.plan.spans import Integers

# Parquet's physical types, in the order of their numbers, with the bytes that a bound takes.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 12, "FLOAT": 4, "DOUBLE": 8}
_TYPES = [*_WIDTHS, "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"]
_CODECS = 8
# Each gets a decoder, with its buffers.
_COLUMNS_AT_ONCE = 2048

CHUNK = 4, EACH, 1, EACH, 3  # row_groups, columns, meta_data
TYPE, _CODEC = path(*CHUNK, 1), path(*CHUNK, 4)
# What `check_footer` needs to have been found.
CHECKED = [TYPE, _CODEC, *(path(*CHUNK, 12, bound) for bound in (1, 2, 5, 6))]


class PhysicalColumn(NamedTuple):
    physical_type: str
    max_repetition_level: int
    max_definition_level: int


class PhysicalTypes(NamedTuple):
    """Of each column chunk."""

    numbers: Integers
    bound_bytes: Integers
    repetitions: Integers
    definitions: Integers

    @classmethod
    def of(cls, footer: pq.FileMetaData) -> Self:
        facts = [
            (
                _TYPES.index(own.physical_type),
                _WIDTHS.get(own.physical_type, max(0, own.length)),
                own.max_repetition_level,
                own.max_definition_level,
            )
            for own in map(parquet_schema(footer).column, range(footer.num_columns))
        ]
        return cls(*np.array(facts, np.int64).reshape(-1, 4).T)

    def column(self, chunk: int) -> PhysicalColumn:
        levels = int(self.repetitions[chunk]), int(self.definitions[chunk])
        return PhysicalColumn(_TYPES[self.numbers[chunk]], *levels)

    def chunks_of(self, name: str) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.numbers == _TYPES.index(name)).tolist())


def parquet_schema(footer: pq.FileMetaData) -> pq.ParquetSchema:
    # `footer.schema` makes a cycle, which keeps the footer until the garbage collector runs.
    return pq.ParquetSchema(footer)


def check_footer(
    footer: pq.FileMetaData, found: thrift.Found, types: PhysicalTypes, file_size: int
) -> None:
    """Raise OSError or an Arrow error unless all of the footer is safe to look at."""
    if not footer.num_row_groups or not footer.num_columns:
        return
    # Planning a read makes Arrow check each chunk, and here it does catch what it throws.
    # Nothing is decoded, so untouched blank pages can stand in for the file.
    blank = pa.py_buffer(mmap.mmap(-1, file_size, mmap.MAP_PRIVATE, mmap.PROT_READ))
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(blank), metadata=footer, pre_buffer=True)
    for first in range(0, footer.num_columns, _COLUMNS_AT_ONCE):
        chunks = range(first, min(first + _COLUMNS_AT_ONCE, footer.num_columns))
        next(reader.iter_batches(0, range(footer.num_row_groups), chunks, use_threads=False), None)

    paths, numbers, column = found.paths, found.numbers, chunks_around(found, footer.num_columns)
    is_wrong = (paths == TYPE) & (numbers != types.numbers[column])
    is_wrong |= (paths == _CODEC) & ((numbers < 0) | (numbers >= _CODECS))
    is_wrong |= (found.kinds == thrift.BINARY) & (numbers < types.bound_bytes[column])
    if is_wrong.any():
        raise OSError("its footer describes a column in a way that is damaged or unknown")


def chunks_around(found: thrift.Found, columns: int) -> Integers:
    """For each value in a column chunk's description, that chunk's place in its row group."""
    begun: Integers = (found.paths == TYPE).cumsum()
    return (begun - 1) % max(1, columns)
