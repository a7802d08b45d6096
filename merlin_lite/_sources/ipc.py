"""Arrow IPC files and streams, which Feather and Hugging Face's `.arrow` files are too."""

import hashlib
import io
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._columns.arrow_types import Leaf, leaves, plain
from merlin_lite._columns.limits import check_width
from merlin_lite._columns.pandas_index import RangeIndex, described_index, file_columns
from merlin_lite._columns.row_sizes import excess, profile, slices, varying
from merlin_lite._columns.unify import unify_schemas
from merlin_lite._errors import DataError
from merlin_lite._parallel.threads import map_ahead
from merlin_lite._sources import flatbuffers
from merlin_lite._sources.memory import content_bytes, count_values
from merlin_lite._sources.surveyed import (
    SURVEY_THREADS,
    Names,
    Piece,
    SurveyedFile,
    SurveyedSource,
)
from merlin_lite._sources.unknown_types import refuse_unknown_type
from merlin_lite._storage.files import File, FileChanged
from merlin_lite._storage.paths import Found
from merlin_lite.plan.spans import Integers

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
# Record batches join a piece until it has this many rows. Shuffled orders depend on it.
_LEAST_PIECE_ROWS = 8192
_FINGERPRINT_ROWS = 64
_MOST_SCHEMA_BYTES = 1 << 20
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3


class IpcSource(SurveyedSource):
    def __init__(self, found: Sequence[Found], wanted: Sequence[str] | None) -> None:
        surveys = list(map_ahead(_survey, found, min(SURVEY_THREADS, len(found))))
        # Files without rows often carry a made-up schema, so they count only if all are so.
        with_rows = [survey for survey in surveys if survey.file.pieces] or surveys
        stored = unify_schemas([(s.file.found.file.name, s.schema) for s in with_rows], wanted)
        filled: Counter[Names] = Counter()
        for survey in surveys:
            filled.update(survey.filled)
        super().__init__([survey.file for survey in surveys], stored, filled)
        self.row_major = any(survey.is_stream for survey in surveys)
        self._sizes = [piece.sizes for survey in surveys for piece in survey.pieces]

    def excess(self, column: str) -> Integers:
        return np.array([sizes.get(column, (0, 0))[0] for sizes in self._sizes], np.int64)

    def whole_reads(self, piece: int, column: str) -> Iterator[int]:
        # Arrow copies or unpacks what it has read, and then its rows are copied out.
        yield 3 * self._sizes[piece].get(column, (0, 0))[1]


class _RandomAccess:
    """The file format, whose footer lets Arrow fetch just some columns of some batches."""

    def __init__(self, file: File) -> None:
        self.file = file
        reader = pa.ipc.open_file(file.open(), options=_options([]))
        self.schema, self.count = reader.schema, reader.num_record_batches

    def read(self, batches: range, fields: list[int]) -> Iterator[pa.RecordBatch]:
        reader = pa.ipc.open_file(self.file.open(), options=_options(fields))
        return map(reader.get_batch, batches)


class _Stream:
    """The stream format. Some of its batches are a stream too, given schema and dictionaries."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._messages = list(_messages(file))
        kinds = [message.kind for message in self._messages]
        if kinds[:1] != [_SCHEMA]:
            raise OSError("it does not start with a schema")
        self._batches = [i for i, kind in enumerate(kinds) if kind == _RECORD_BATCH]
        self._dictionaries = [i for i, kind in enumerate(kinds) if kind == _DICTIONARY]
        self.schema, self.count = self._open(self._messages[:1], []).schema, len(self._batches)

    def read(self, batches: range, fields: list[int]) -> Iterator[pa.RecordBatch]:
        first, last = self._batches[batches[0]], self._batches[batches[-1]]
        in_force: dict[int, list[_Message]] = {}
        for message in (self._messages[i] for i in self._dictionaries if i < first):
            if not message.is_delta:
                in_force[message.dictionary] = []
            in_force.setdefault(message.dictionary, []).append(message)
        dictionaries = [message for messages in in_force.values() for message in messages]
        chosen = [self._messages[0], *dictionaries, *self._messages[first : last + 1]]
        yield from self._open(chosen, fields)

    def _open(self, messages: list["_Message"], fields: list[int]) -> Any:
        buffers = (self.file.read(message.start, message.stop) for message in messages)
        return pa.ipc.open_stream(_Spliced(buffers), options=_options(fields))


class _Spliced(io.RawIOBase):
    """Whole messages as a stream. Arrow never reads across the end of one."""

    def __init__(self, messages: Iterator[pa.Buffer]) -> None:
        self._messages, self._rest = messages, pa.py_buffer(b"")

    def readable(self) -> bool:
        return True

    def read_buffer(self, count: int) -> pa.Buffer:
        if count and not self._rest.size:
            self._rest = next(self._messages, self._rest)
        data, self._rest = self._rest[:count], self._rest[count:]
        return data

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(size))


class _Message(NamedTuple):
    kind: int
    start: int
    stop: int
    dictionary: int
    is_delta: bool


def _messages(file: File) -> Iterator[_Message]:
    """Arrow's own reader would fetch every body, and does not tell which dictionary it is."""

    def read(start: int, size: int) -> bytes:
        if size < 0 or start + size > file.size:
            raise OSError("it is cut short, or is not Arrow IPC")
        return bytes(file.read(start, start + size))

    start = 0
    while start < file.size:
        marker, size = struct.unpack("<4si", read(start, 8))
        if marker != STREAM_MAGIC:
            raise OSError(f"no Arrow message starts at byte {start:,}")
        if not size:
            if start + 8 < file.size:
                raise OSError(f"more follows the end of its stream at byte {start:,}")
            return
        metadata = read(start + 8, size)
        message = flatbuffers.Table.at(metadata, 0)
        kind, body = message.number(1, "<B"), message.number(3, "<Q")
        stop = start + 8 + size + body
        read(stop, 0)
        dictionary, is_delta = 0, False
        if kind == _DICTIONARY:
            header = message.table(2)
            dictionary, is_delta = header.number(0, "<q"), bool(header.number(2, "<B"))
        yield _Message(kind, start, stop, dictionary, is_delta)
        start = stop


def _options(fields: list[int]) -> pa.ipc.IpcReadOptions:
    return pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)


@dataclass(frozen=True)
class _IpcPiece(Piece):
    reader: _RandomAccess | _Stream
    batches: range
    checksums: list[list[int]]  # by batch and column
    # By column whose rows vary: its excess, and the bytes of its largest batch.
    sizes: dict[str, tuple[int, int]]

    def scan(self, schema: pa.Schema, batch_rows: int) -> Iterator[pa.Table]:
        fields = sorted(map(self.reader.schema.get_field_index, schema.names))
        batches = map(_validated, self.reader.read(self.batches, fields))
        for batch, checksums in zip(batches, self.checksums, strict=True):
            if list(map(_checksum, batch.columns)) != [checksums[field] for field in fields]:
                raise FileChanged
            yield from slices(pa.Table.from_batches([batch]), batch_rows)

    def describe(self) -> str:
        first, last = self.batches[0], self.batches[-1]
        batches = f"batch {first}" if first == last else f"batches {first} to {last}"
        return f"record {batches} of {self.reader.file.name}"


class _Survey(NamedTuple):
    file: SurveyedFile
    pieces: list[_IpcPiece]
    schema: pa.Schema
    filled: Counter[Names]
    is_stream: bool


def _survey(found: Found) -> _Survey:
    file = found.file
    try:
        is_stream = bytes(file.read(0, min(file.size, len(FILE_MAGIC)))) != FILE_MAGIC
        reader = _Stream(file) if is_stream else _RandomAccess(file)
        _check_columns(reader.schema, file)
        index = described_index(reader.schema)
        schema = file_columns(reader.schema, index)
        filled: Counter[Names] = Counter()
        pieces = [piece for piece in _pieces(reader, filled) if piece.rows]
    except DataError:
        raise
    except (OSError, ValueError, struct.error, pa.ArrowException) as error:
        if isinstance(error, pa.ArrowNotImplementedError):
            head = bytes(file.read(0, min(file.size, _MOST_SCHEMA_BYTES)))
            refuse_unknown_type(head.removeprefix(FILE_MAGIC + bytes(2)), file.name)
        raise DataError(
            f"Cannot read {file.name} as Arrow IPC: {error}. Restore the file, or name its "
            "format with engine=."
        ) from error
    if counted := RangeIndex.of(reader.schema, index):
        filled[counted.name,] = sum(piece.rows for piece in pieces)
    held = {(leaf.column, *leaf.path) for field in schema for leaf in leaves(field)}
    return _Survey(SurveyedFile(found, held, pieces, counted), pieces, schema, filled, is_stream)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    # Arrow trusts a file's offsets, and crashes on wrong ones unless it is asked to check them.
    batch.validate(full=True)
    return batch


def _check_columns(schema: pa.Schema, file: File) -> None:
    check_width(len(schema), file.name)
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise ValueError(f"it has two columns named {name!r}")


def _pieces(reader: _RandomAccess | _Stream, filled: Counter[Names]) -> Iterator[_IpcPiece]:
    """Also adds the values that are not null to `filled`."""
    every_leaf = [leaf for field in reader.schema for leaf in leaves(field)]
    batches = map(_validated, reader.read(range(reader.count), []))
    may_vary = varying(reader.schema, reader.schema.names)
    first = 0
    while first < reader.count:
        rows, checksums, digest = 0, [], hashlib.blake2b(digest_size=16)
        items: Counter[tuple[Names, int]] = Counter()
        profiles: dict[str, list[tuple[Integers, Integers]]] = {name: [] for name in may_vary}
        for batch in batches:
            for name in may_vary:
                profiles[name].append(profile(batch.column(name)))
            for leaf in every_leaf:
                names, column = (leaf.column, *leaf.path), batch.column(leaf.column)
                if leaf.lengths:
                    items[names, len(leaf.lengths)] += count_values(column, leaf)
                else:
                    filled[names] += len(column) - _null_count(column, leaf)
            for column in batch.slice(0, 0 if rows else _FINGERPRINT_ROWS).columns:
                digest.update(b"".join(content_bytes(column)))
            checksums.append(list(map(_checksum, batch.columns)))
            if (rows := rows + len(batch)) >= _LEAST_PIECE_ROWS:
                break
        if not checksums:
            raise OSError("it has fewer record batches than it announces")
        stop = first + len(checksums)
        sizes = {
            name: (excess(own), max(int(steps.sum()) for _, steps in own))
            for name, own in profiles.items()
        }
        yield _IpcPiece(
            rows, dict(items), digest.digest(), reader, range(first, stop), checksums, sizes
        )
        first = stop


def _null_count(column: pa.Array, leaf: Leaf) -> int:
    for name in leaf.path:
        column = pc.struct_field(column := plain(column), [column.type.get_field_index(name)])
    return int(column.null_count)


def _checksum(array: pa.Array) -> int:
    """IPC has none of its own."""
    checksum = _checksum(array.dictionary) if isinstance(array, pa.DictionaryArray) else 0
    for buffer in filter(None, array.buffers()):
        checksum = zlib.crc32(buffer, checksum)
    return checksum
