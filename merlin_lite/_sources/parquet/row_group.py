"""Decoding one row group with Arrow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from merlin_lite._columns.arrow_types import plain
from merlin_lite._errors import DataError
from merlin_lite._sources.parquet.chunk_bytes import ChunkBytes
from merlin_lite._sources.parquet.footer import FileSchema
from merlin_lite._sources.parquet.footer_cache import Footer
from merlin_lite._storage.files import File

# Per column, while a row group is read a few rows at a time.
_STREAM_BUFFER = 1 << 18
_NANOSECONDS = pa.timestamp("ns")


@dataclass(frozen=True)
class RowGroup:
    file: File
    cached: Footer
    schema: FileSchema
    index: int

    @property
    def footer(self) -> pq.FileMetaData:
        return self.cached.parsed

    @property
    def rows(self) -> int:
        return int(self.footer.row_group(self.index).num_rows)

    def scan(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        """The columns as they are stored, at most `batch_rows` rows at a time."""
        self._check_legacy_timestamps(columns, batch_rows)
        chunks = [chunk for name in columns for chunk in self.schema.chunks[name]]
        if batch_rows >= self.rows:
            yield self.schema.named(self._read_whole(chunks))
            return
        reader = self._reader(self.stored(chunks).stream(batch_rows / self.rows), _STREAM_BUFFER)
        for batch in reader.iter_batches(batch_rows, [self.index], chunks, use_threads=False):
            yield self.schema.named(pa.Table.from_batches([batch]))

    def stored(self, chunks: list[int], groups: int = 1) -> ChunkBytes:
        """These chunks, in so many row groups from this one on."""
        indices = slice(self.index, self.index + groups)
        return ChunkBytes(self.file, self.schema, self.cached.chunks, indices, chunks)

    def byte_ranges(self, *columns: str) -> list[tuple[int, int]]:
        """Where each chunk of these columns lies in the file."""
        return self.stored([i for name in columns for i in self.schema.chunks[name]]).ranges()

    def _check_legacy_timestamps(self, columns: Sequence[str], batch_rows: int) -> None:
        """Arrow wraps INT96 timestamps that nanoseconds cannot reach, such as Spark's year 9999."""
        for chunk in (chunk for name in columns for chunk in self.schema.chunks[name]):
            leaf = self.schema.leaves[chunk]
            if leaf.type != _NANOSECONDS:
                continue
            if self.footer.row_group(self.index).column(chunk).physical_type != "INT96":
                continue
            reader = self._reader(self.file.open(), _STREAM_BUFFER, int96_unit="ms")
            for batch in reader.iter_batches(batch_rows, [self.index], [chunk], use_threads=False):
                times = batch.column(0)
                while pa.types.is_nested((times := plain(times)).type):
                    times = (
                        times.flatten()[0] if pa.types.is_struct(times.type) else times.flatten()
                    )
                if (pc.max(pc.abs(times.cast(pa.int64()))).as_py() or 0) >= 2**63 // 10**6:
                    raise DataError(
                        f"Column {leaf.name!r} of {self.file.name} has an INT96 timestamp outside "
                        "the years 1678 to 2262, which nanoseconds cannot hold. Write it as "
                        "TIMESTAMP_MICROS, or leave it out with columns=."
                    )

    def _read_whole(self, chunks: list[int]) -> pa.Table:
        reader = self._reader(self.stored(chunks).fetch(), 0)
        return reader.read_row_group(self.index, chunks, use_threads=False)

    def _reader(self, source: object, buffer_size: int, int96_unit: str = "") -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(
            source,
            metadata=self.footer,
            buffer_size=buffer_size,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit or self.schema.int96_unit,
            page_checksum_verification=True,
        )
        return reader
