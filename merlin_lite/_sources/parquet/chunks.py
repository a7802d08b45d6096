"""What a footer says of its column chunks, as arrays. pyarrow takes microseconds a number."""

import numpy as np
import pyarrow as pa

from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.thrift import EACH, path
from merlin_lite.plan.spans import Integers

# The numbers are those of parquet.thrift.
_WRITER, _CHUNK = path(6), (4, EACH, 1, EACH)
_ENCODING, _DELTAS = path(*_CHUNK, 3, 2, EACH), range(5, 8)
_PATHS = {
    "codec": path(*_CHUNK, 3, 4),
    "entries": path(*_CHUNK, 3, 5),  # values, nulls and empty lists
    "size": path(*_CHUNK, 3, 6),
    "stored": path(*_CHUNK, 3, 7),
    "data": path(*_CHUNK, 3, 9),
    "dictionary": path(*_CHUNK, 3, 11),
    "index": path(*_CHUNK, 4),
    "index_size": path(*_CHUNK, 5),
}
_CHUNK_TYPE = np.dtype([(name, np.int64) for name in (*_PATHS, "is_delta", "first")])
# The marks of a chunk take this much. With more columns, most chunks are a single page.
_MARK_BYTES, _MOST_MARKED_COLUMNS = 384, 2048


class ColumnChunks:
    def __init__(self, stored: pa.Buffer, row_groups: int, columns: int) -> None:
        data, wanted = memoryview(stored), [_WRITER, path(*_CHUNK), _ENCODING, *_PATHS.values()]
        found = thrift.find(data, wanted, 2 * row_groups * columns)
        paths, numbers = found.paths, found.numbers
        chunk = (paths == path(*_CHUNK)).cumsum() - 1
        if chunk[-1] + 1 != row_groups * columns:
            raise OSError("its footer contradicts itself")
        table = np.zeros(row_groups * columns, _CHUNK_TYPE)
        for name, own in _PATHS.items():
            table[name][chunk[paths == own]] = numbers[paths == own]
        is_delta = (paths == _ENCODING) & (numbers >= _DELTAS.start) & (numbers < _DELTAS.stop)
        table["is_delta"][chunk[is_delta]] = 1
        has_dictionary = (table["dictionary"] > 0) & (table["dictionary"] < table["data"])
        table["first"] = np.where(has_dictionary, table["dictionary"], table["data"])
        self.table = table.reshape(row_groups, columns)
        writer = np.flatnonzero(paths == _WRITER)[-1:]
        self.writer = b"".join(data[found.stops[i] - numbers[i] : found.stops[i]] for i in writer)
        # What readers have found out about each row group's pages.
        self.marks: dict[int, Integers] = {}
        self.confirmed = np.zeros((row_groups, columns), bool)  # that their counts add up
        self.keeps_marks = columns <= _MOST_MARKED_COLUMNS
        self.nbytes = table.nbytes + (1 + self.keeps_marks * _MARK_BYTES) * len(table)
