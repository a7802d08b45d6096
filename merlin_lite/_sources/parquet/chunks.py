"""What a footer says of its column chunks, as arrays. pyarrow takes microseconds a number."""

import numpy as np
import pyarrow as pa

from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.thrift import EACH, path
from merlin_lite.plan.spans import Integers

# The numbers are those of parquet.thrift.
_WRITER, _CHUNK = path(6), (4, EACH, 1, EACH)
_ENCODING, _DELTAS = path(*_CHUNK, 3, 2, EACH), range(5, 8)
_PATHS = {  # ascending
    "index": path(*_CHUNK, 4),
    "index_size": path(*_CHUNK, 5),
    "codec": path(*_CHUNK, 3, 4),
    "entries": path(*_CHUNK, 3, 5),  # values, nulls and empty lists
    "size": path(*_CHUNK, 3, 6),
    "stored": path(*_CHUNK, 3, 7),
    "data": path(*_CHUNK, 3, 9),
    "dictionary": path(*_CHUNK, 3, 11),
    "delta": _ENCODING,  # a delta encoding that it uses, or 0
}
_FIELDS = np.array(list(_PATHS.values()))
_WANTED = [_WRITER, path(*_CHUNK), *_PATHS.values()]
_CHUNK_TYPE = np.dtype([(name, np.int64) for name in (*_PATHS, "first")])
# The marks of a chunk take this much. With more columns, most chunks are a single page.
_MARK_BYTES, _MOST_MARKED_COLUMNS = 384, 2048


class ColumnChunks:
    def __init__(self, stored: pa.Buffer, row_groups: int, columns: int) -> None:
        data, count = memoryview(stored), row_groups * columns
        found = thrift.find(data, _WANTED, 2 * count)
        paths, numbers = found.paths, found.numbers
        begun = (paths == path(*_CHUNK)).nonzero()[0]
        if len(begun) != count:
            raise OSError("its footer contradicts itself")
        # All fields at once, since this is done for each small file.
        is_delta = (numbers >= _DELTAS.start) & (numbers < _DELTAS.stop)
        kept = ((paths >= _FIELDS[0]) & ((paths != _ENCODING) | is_delta)).nonzero()[0]
        table = np.zeros(count, _CHUNK_TYPE)
        cells = table.view(np.int64).reshape(count, len(_PATHS) + 1)
        cells[begun.searchsorted(kept) - 1, _FIELDS.searchsorted(paths[kept])] = numbers[kept]
        has_dictionary = (table["dictionary"] > 0) & (table["dictionary"] < table["data"])
        table["first"] = np.where(has_dictionary, table["dictionary"], table["data"])
        self.table = table.reshape(row_groups, columns)
        writer = (paths == _WRITER).nonzero()[0][-1:]
        self.writer = b"".join(data[found.stops[i] - numbers[i] : found.stops[i]] for i in writer)
        # What readers have found out about each row group's pages.
        self.marks: dict[int, Integers] = {}
        self.confirmed = np.zeros((row_groups, columns), bool)  # that their counts add up
        self.keeps_marks = columns <= _MOST_MARKED_COLUMNS
        self.nbytes = table.nbytes + (1 + self.keeps_marks * _MARK_BYTES) * len(table)
