"""The footers that were used last, each in the forms that have been asked for."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._sources.parquet.chunks import ColumnChunks
from merlin_lite._sources.parquet.excerpt import Excerpts
from merlin_lite._sources.parquet.footer import Summary, footer_bytes, parse_footer
from merlin_lite._storage.files import File

# Parsed, footers take about ten times as much.
_STORED_BYTES = 4 << 20
# The page decoder needs only these, so lanes can be in many files that have large footers.
_CHUNKS_BYTES = 32 << 20


class _Stored:
    def __init__(self, file: File) -> None:
        # A copy, or a small footer would keep all that was read with it.
        self.data = pa.py_buffer(footer_bytes(file)[0].to_pybytes())
        self.nbytes, self._name = int(self.data.size), file.name
        self._parsed: pq.FileMetaData | None = None
        self._lock = threading.Lock()

    @property
    def parsed(self) -> pq.FileMetaData:
        with self._lock:
            self._parsed = self._parsed or parse_footer(self.data, self._name)
        return self._parsed

    @cached_property
    def excerpts(self) -> Excerpts:
        return Excerpts(self.parsed)


_Value = TypeVar("_Value", _Stored, ColumnChunks)


class _Recent(Generic[_Value]):
    """At least two values, and more while they fit the limit."""

    def __init__(self, limit: int) -> None:
        self._values: OrderedDict[File, _Value] = OrderedDict()
        self._making: WeakValueDictionary[File, threading.Lock] = WeakValueDictionary()
        self._room, self._lock = limit, threading.Lock()

    def get(self, file: File, make: Callable[[File], _Value]) -> _Value:
        with self._lock:
            making = self._making.setdefault(file, threading.Lock())
        # Threads that want the same value wait for one of them to make it.
        with making:
            with self._lock:
                if file in self._values:
                    self._values.move_to_end(file)
                    return self._values[file]
            value = make(file)
            with self._lock:
                self._values[file] = value
                self._room -= value.nbytes
                while self._room < 0 and len(self._values) > 2:
                    self._room += self._values.popitem(last=False)[1].nbytes
            return value


class FooterCache:
    def __init__(self) -> None:
        self.stored = _Recent[_Stored](_STORED_BYTES)
        self.chunks = _Recent[ColumnChunks](_CHUNKS_BYTES)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FooterCache, ()


class Footer:
    """One file's. It is read when it is first used, and then held."""

    def __init__(self, summary: Summary, cache: FooterCache) -> None:
        self._summary, self._cache = summary, cache
        self._stored: _Stored | None = None
        self._chunks: ColumnChunks | None = None

    @property
    def parsed(self) -> pq.FileMetaData:
        return self._read().parsed

    @property
    def excerpts(self) -> Excerpts:
        return self._read().excerpts

    @property
    def chunks(self) -> ColumnChunks:
        self._chunks = self._chunks or self._cache.chunks.get(self._summary.file, self._tabulate)
        return self._chunks

    def _read(self) -> _Stored:
        self._stored = self._stored or self._cache.stored.get(self._summary.file, _Stored)
        return self._stored

    def _tabulate(self, file: File) -> ColumnChunks:
        shape = len(self._summary.rows), len(self._summary.schema.leaves)
        return ColumnChunks(self._cache.stored.get(file, _Stored).data, *shape)
