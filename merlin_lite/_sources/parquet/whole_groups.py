"""Decoding several row groups of a file in one call to Arrow."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._sources.parquet.footer import Summary
from merlin_lite._sources.parquet.footer_cache import Footer, FooterCache
from merlin_lite._sources.parquet.row_group import PADDING, Fetched, RowGroup

# Reading all of such a file costs less than finding its columns' places.
_SMALL_FILE = 128 << 10


def read_row_groups(
    summary: Summary, footers: FooterCache, indices: range, columns: Sequence[str]
) -> pa.Table:
    """The columns as they are stored."""
    file, schema = summary.file, summary.schema
    chunks = [chunk for name in columns for chunk in schema.chunks[name]]
    needs_checks = not schema.legacy_timestamps.isdisjoint(chunks)
    if file.size <= _SMALL_FILE and not needs_checks:
        source, footer = pa.BufferReader(file.read(0, file.size)), None
    else:
        cached = Footer(summary, footers)
        groups = [RowGroup(file, cached, schema, index) for index in indices]
        if needs_checks:
            return pa.concat_tables(next(group.scan(columns, group.rows)) for group in groups)
        ranges = (own for group in groups for own in group.byte_ranges(*columns))
        padded = [(start, min(stop + PADDING, file.size)) for start, stop in ranges]
        source, footer = Fetched(file, padded), cached.parsed
    reader = pq.ParquetReader()
    reader.open(source, metadata=footer, pre_buffer=False, page_checksum_verification=True)
    return summary.schema.named(reader.read_row_groups(indices, chunks, use_threads=False))
