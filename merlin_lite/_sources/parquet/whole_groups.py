"""Decoding several row groups of a file in one call to Arrow."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._sources.parquet.footer import Summary
from merlin_lite._sources.parquet.footer_cache import Footer, FooterCache
from merlin_lite._sources.parquet.page_counts import confirm_file
from merlin_lite._sources.parquet.row_group import RowGroup

# Reading all of such a file costs less than finding its columns' places.
_SMALL_FILE = 128 << 10


def read_row_groups(
    summary: Summary, footers: FooterCache, indices: range, columns: Sequence[str]
) -> pa.Table:
    """The columns as they are stored."""
    file, schema = summary.file, summary.schema
    chunks = [chunk for name in columns for chunk in schema.chunks[name]]
    reader, cached = pq.ParquetReader(), Footer(summary, footers)
    if not schema.legacy_timestamps.isdisjoint(chunks):
        groups = (RowGroup(file, cached, schema, index) for index in indices)
        return pa.concat_tables(next(group.scan(columns, group.rows)) for group in groups)
    if file.size <= _SMALL_FILE:
        content = file.read(0, file.size)
        reader.open(pa.BufferReader(content), pre_buffer=False, page_checksum_verification=True)
        confirm_file(content, reader.metadata, slice(indices.start, indices.stop), chunks)
    else:
        source = RowGroup(file, cached, schema, indices.start).stored(chunks, len(indices)).fetch()
        reader.open(
            source, metadata=cached.parsed, pre_buffer=False, page_checksum_verification=True
        )
    return schema.named(reader.read_row_groups(indices, chunks, use_threads=False))
