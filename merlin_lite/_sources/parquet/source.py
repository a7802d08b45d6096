"""Many Parquet files as one table."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.fields import Field
from merlin_lite._columns.row_sizes import joined
from merlin_lite._columns.unify import unify_schemas
from merlin_lite._errors import DataError
from merlin_lite._parallel.threads import map_all
from merlin_lite._sources.files import FileSource, TableFile
from merlin_lite._sources.hive import FolderKeys, folder_key
from merlin_lite._sources.parquet.cudf_pieces import CudfPieces
from merlin_lite._sources.parquet.footer import (
    FileSchema,
    Rename,
    Summary,
    leaf_key,
    summarise,
)
from merlin_lite._sources.parquet.footer_cache import Footer, FooterCache
from merlin_lite._sources.parquet.page_decoder.decoder import PageDecoder
from merlin_lite._sources.parquet.page_decoder.headers import page_bytes
from merlin_lite._sources.parquet.page_decoder.plan import may_serve
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite._sources.parquet.statistics import chunk_bounds
from merlin_lite._sources.parquet.whole_groups import read_row_groups
from merlin_lite._sources.piece_reader import QueueWhole
from merlin_lite._sources.reader import OnHost
from merlin_lite._sources.reading import Decoder, Reader, ReadOptions
from merlin_lite._sources.small_pieces import MANY_PIECES, Joining, with_small_pieces_joined
from merlin_lite._sources.source import Bounds, blaming, digest_of
from merlin_lite._storage.files import File, LocalFile
from merlin_lite._storage.paths import Found
from merlin_lite.backends.host.memory import trim_heap
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.budget import MANY_COLUMNS
from merlin_lite.plan.spans import Integers, Spans

# For reading footers.
_REMOTE_THREADS, _LOCAL_THREADS = 32, 2
# Arrow reads by rows. So few hold little even if they are long, yet are worth a call.
_STEP_ROWS, _STEP_BYTES = 32, 16_384


class ParquetSource(FileSource):
    decodes_on_gpu = True
    scan_bytes = 9 << 18  # a dictionary, a page and a buffer

    def __init__(
        self, found: Sequence[Found], wanted: Sequence[str] | None, rename: Rename = None
    ) -> None:
        self.is_remote = not isinstance(found[0].file, LocalFile)
        self.files = _summaries([item.file for item in found], self.is_remote, rename)
        self._footers = FooterCache()
        self.whole_folders = {item.within for item in found if item.within}

        # Files without rows often carry a made-up schema, so they count only if all are so.
        filled = [summary for summary in self.files if summary.rows.any()] or self.files
        self._schemas: dict[FileSchema, str] = {}
        for summary in filled:
            self._schemas.setdefault(summary.schema, summary.file.name)
        for schema, name in self._schemas.items():
            _refuse_repeated_names(schema.arrow, name)
        self._with_nulls = frozenset().union(*(summary.with_nulls for summary in self.files))

        tables = [
            TableFile(s.file, s.rows, s.schema.chunks, s.schema.range_index) for s in self.files
        ]
        super().__init__(tables, *self._columns(found, wanted))

    @property
    def joins_small_pieces(self) -> bool:
        """Not where one task would wait for one remote file after another."""
        return not self.is_remote or len(self.piece_rows) >= MANY_PIECES * len(self.files)

    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        reader = super().reader(fields, backend, options)
        if not self.joins_small_pieces:
            return reader
        joining = Joining(self, self._read_pieces, backend)
        return with_small_pieces_joined(reader, joining, fields, options)

    def decoder(self, backend: Backend, options: ReadOptions) -> Decoder:
        if options.decoder == "arrow":
            return super().decoder(backend, options)
        return PageDecoder(self, self.row_group, backend, options.chunk_bytes, backend.allocate)

    def seeks(self, fields: Sequence[Field], options: ReadOptions) -> bool:
        return options.decoder != "arrow" and all(map(may_serve, fields))

    def whole_decoder(self, backend: Backend, options: ReadOptions, on_host: OnHost) -> QueueWhole:
        if options.use_cudf:
            return CudfPieces(self.row_group, options, on_host).queue
        return super().whole_decoder(backend, options, on_host)

    def whole_reads(self, piece: int, column: str) -> Iterator[int]:
        with blaming(self.describe(piece)):
            group = self.row_group(piece)
            for start, stop in group.byte_ranges(column) if column in group.schema.chunks else ():
                yield from page_bytes(group.file, start, stop)

    def trickle(self, piece: int, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        file, index = self._locate(piece)
        summary = self.files[file]
        total = sum(
            scale * int(counts[index])
            for scale, by_leaf in ((8, summary.value_counts), (1, summary.text_bytes))
            for (column, _), counts in by_leaf.items()
            if column in columns
        )
        if not total:
            return super().trickle(piece, columns, size)
        step = max(1, min(_STEP_ROWS, int(summary.rows[index]) * _STEP_BYTES // total))
        return joined(self.scan(piece, columns, step), size)

    def row_group(self, piece: int) -> RowGroup:
        file, index = self._locate(piece)
        summary = self.files[file]
        return RowGroup(summary.file, Footer(summary, self._footers), summary.schema, index)

    def value_counts(self, leaf: Leaf) -> Integers:
        key = leaf_key(leaf)
        return np.concatenate([file.value_counts.get(key, file.rows) for file in self.files])

    def text_bytes(self, leaf: Leaf) -> Integers:
        key = leaf_key(leaf)
        return np.concatenate([file.text_bytes.get(key, 0 * file.rows) for file in self.files])

    def has_nulls(self, leaf: Leaf) -> bool:
        if leaf.lengths or not self.piece_rows.any():
            return False
        if leaf.column in self._keys.values:
            return self._keys.has_nulls(leaf.column)
        names = leaf.column, *leaf.path
        return leaf_key(leaf) in self._with_nulls or any(names not in s.held for s in self._schemas)

    def files_lacking(self, leaf: Leaf) -> list[int]:
        without = {schema for schema in self._schemas if not leaf.is_among(schema.held)}
        return [
            file
            for file, summary in enumerate(self.files if without else ())
            if summary.schema in without and not self._keys.gives(leaf.column, file)
        ]

    def bounds(self, piece: int, leaf: Leaf) -> Bounds | None:
        file, index = self._locate(piece)
        schema = self.files[file].schema
        chunk = schema.chunk_of.get(leaf_key(leaf))
        if chunk in self.files[file].misordered:
            return None
        if chunk is not None:
            with blaming(self.describe(piece)):
                group = self.row_group(piece).footer.row_group(index)
                return chunk_bounds(group.column(chunk), schema.leaves[chunk].type)
        return self._keys.bounds(file, leaf)

    def describe(self, piece: int) -> str:
        file, index = self._locate(piece)
        return f"row group {index} of {self.files[file].file.name}"

    def describe_row(self, piece: int, row: int) -> str:
        file, index = self._locate(piece)
        summary = self.files[file]
        return f"row {summary.rows[:index].sum() + row} of {summary.file.name} (row group {index})"

    def fingerprint_of(self, pieces: Sequence[int]) -> str:
        located = [self._locate(piece) for piece in pieces]
        files = list(dict.fromkeys(file for file, _ in located))
        if len(pieces) == sum(np.count_nonzero(self.files[file].rows) for file in files):
            return self._digest(files)
        places = {file: place for place, file in enumerate(files)}
        return digest_of(self._digest(files) + ascii([(places[f], i) for f, i in located]))

    def format_1_fingerprint(self) -> str:
        return self._digest(range(len(self.files)))

    def _columns(
        self, found: Sequence[Found], wanted: Sequence[str] | None
    ) -> tuple[FolderKeys, pa.Schema]:
        """Those that files do not store, and those that they do."""
        stored = unify_schemas([(name, s.arrow) for s, name in self._schemas.items()], wanted)
        return _folder_keys(found, self.files), stored

    def _digest(self, files: Sequence[int]) -> str:
        digest = hashlib.blake2b(digest_size=16)
        for file in files:
            digest.update(self.files[file].digest)
        for name, values in self._keys.values.items():
            keys = values.to_pylist()
            digest.update(ascii([name, *(str(keys[file]) for file in files)]).encode())
        return digest.hexdigest()

    def _read_pieces(self, pieces: Integers, columns: Sequence[str]) -> pa.Table:
        schema, tables = pa.schema(map(self.schema.field, columns)), []
        runs, files = Spans(pieces, np.ones_like(pieces)).sorted().split(self._first_piece)
        for (start, stop), file in zip(runs, files.tolist(), strict=True):
            summary, first = self.files[file], int(self._first_piece[file])
            indices, counted = range(start - first, stop - first), summary.schema.range_index
            stored = [name for name in columns if name in summary.schema.chunks]
            with blaming(summary.file.name):
                table = read_row_groups(summary, self._footers, indices, stored)
            if not table.schema.equals(schema):
                arrays = dict(zip(table.column_names, table.columns, strict=True))
                before = int(summary.rows[: indices.start].sum()) if counted else 0
                rows = len(table) if stored else int(self.piece_rows[start:stop].sum())
                table = self._table(file, schema, arrays, before, rows)
            tables.append(table)
        return pa.concat_tables(tables)

    def _scan_stored(
        self, piece: int, columns: Sequence[str], batch_rows: int
    ) -> Iterator[pa.Table]:
        return self.row_group(piece).scan(columns, batch_rows)

    def _misfit(self, stored: pa.DataType, wanted: pa.DataType, error: Exception) -> str:
        return (
            f"is {stored}, and does not fit the {wanted} that other files need: {error}. "
            "Rewrite the files in one type, or leave it out with columns=."
        )


def _summaries(files: Sequence[File], is_remote: bool, rename: Rename) -> list[Summary]:
    shared: dict[bytes, FileSchema] = {}
    # A local footer takes little longer than handing it to a thread does.
    threads, step = (_REMOTE_THREADS, 1) if is_remote else (_LOCAL_THREADS, 1 + len(files) // 256)
    shares = (files[first : first + step] for first in range(0, len(files), step))
    summarised = map_all(
        lambda own: [summarise(file, shared, rename) for file in own], shares, threads
    )
    if any(len(schema.leaves) > MANY_COLUMNS for schema in shared.values()):
        trim_heap()  # of parsed footers, whose memory neither Python nor Arrow would reuse
    return list(chain.from_iterable(summarised))


def _folder_keys(found: Sequence[Found], files: Sequence[Summary]) -> FolderKeys:
    folders = []
    for item, summary in zip(found, files, strict=True):
        # A declared key counts even where the path that was opened leads into its folder.
        keys = summary.schema.keys.names
        nearest = item.file.name.split("/")[-1 - len(keys) : -1]
        folders.append((*(name for name in nearest if folder_key(name) in keys), *item.folders))
    claims: dict[str, set[pa.DataType]] = {}
    for field in (field for schema in {s.schema for s in files} for field in schema.keys):
        claims.setdefault(field.name, set()).add(field.type)
    declared = {name: kinds.pop() for name, kinds in claims.items() if len(kinds) == 1}
    columns = [summary.schema.names for summary in files]
    return FolderKeys(folders, columns, [bool(s.rows.any()) for s in files], declared)


def _refuse_repeated_names(schema: pa.Schema, file: str) -> None:
    if len(set(schema.names)) < len(schema):
        twice = next(name for name in schema.names if schema.names.count(name) > 1)
        raise DataError(f"{file} has two columns named {twice!r}. Rewrite it with distinct names.")
