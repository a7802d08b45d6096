"""Writing Parquet files."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._columns.arrow_types import is_list, plain
from merlin_lite._columns.retype import conform_table
from merlin_lite._columns.row_sizes import split
from merlin_lite._errors import DataError
from merlin_lite._writing.layout import Part
from merlin_lite._writing.scratch import Scratch
from merlin_lite.plan.budget import MANY_COLUMNS

# Beyond this, a column of many distinct values is smaller and far quicker to write as it is.
_DICTIONARY_BYTES = 64 << 10


def check_storable(schema: pa.Schema) -> None:
    for field in schema:
        try:
            _writer(pa.BufferOutputStream(), pa.schema([field])).close()
        except (OSError, pa.ArrowException) as error:
            raise DataError(
                f"Parquet cannot hold column {field.name!r}, which is {field.type}: {error}. "
                "Convert it, or leave it out with columns=."
            ) from error


def write_parts(
    scratch: Scratch,
    schema: pa.Schema,
    parts: Sequence[Part],
    chunks: Iterable[pa.Table],
    most: int,
) -> list[str]:
    """Write consecutive parts, given their rows in order. Returns their names in `scratch`.

    A row group ends early once it has `most` bytes.
    """
    lengths = (stop - start for part in parts for start, stop in pairwise(part.edges))
    slices = chain.from_iterable(map(functools.partial(split, size=most // 4), chunks))
    groups = _recut(slices, lengths, schema, most)
    names = []
    for part in parts:
        with scratch.new_file(durable=True) as (name, file), _writer(file, schema) as writer:
            left = part.edges[-1] - part.edges[0]
            for group in groups:
                writer.write_table(_as_stored(group, schema), max(1, len(group)))
                left -= len(group)
                del group  # before more rows are read
                if not left:
                    break
        names.append(name)
    return names


def _writer(file: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        file,
        schema,
        version="2.6",
        data_page_version="1.0",
        compression="snappy",
        dictionary_pagesize_limit=_DICTIONARY_BYTES,
        write_page_checksum=True,
        # With more columns, a chunk is about one page, and its index would only slow the write.
        write_page_index=len(schema) <= MANY_COLUMNS,
    )


def _recut(
    chunks: Iterator[pa.Table], lengths: Iterable[int], schema: pa.Schema, most: int
) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for length in lengths:
        if not length:
            yield schema.empty_table()
        while length:
            size = sum(chunk.nbytes for chunk in held)
            while sum(map(len, held)) < length and size < most:
                held.append(next(chunks))
                size += held[-1].nbytes
            rows = pa.concat_tables(held)
            held = [rows.slice(length)] if len(rows) > length else []
            yield rows.slice(0, length)
            length -= min(length, len(rows))
            del rows  # before more are read


@functools.cache
def reads_null_fixed_lists() -> bool:
    """Older versions of pyarrow write them, and then cannot read the file."""
    file = pa.BufferOutputStream()
    pq.write_table(pa.table({"probe": pa.nulls(1, pa.list_(pa.int8(), 1))}), file)
    try:
        pq.ParquetFile(pa.BufferReader(file.getvalue())).read(use_threads=False)
    except pa.ArrowInvalid:
        return False
    return True


def _has_null_fixed_list(array: pa.Array) -> bool:
    kind = (array := plain(array)).type
    if pa.types.is_fixed_size_list(kind) and array.null_count:
        return True
    if pa.types.is_struct(kind):
        return any(map(_has_null_fixed_list, array.flatten()))
    return is_list(kind) and _has_null_fixed_list(array.flatten())


def _as_stored(table: pa.Table, schema: pa.Schema) -> pa.Table:
    for name in () if reads_null_fixed_lists() else table.column_names:
        if any(map(_has_null_fixed_list, table.column(name).chunks)):
            raise DataError(
                f"Column {name!r} has a fixed-size list that is null, which pyarrow "
                f"{pa.__version__} could not read back. Upgrade pyarrow, or filter those rows out."
            )
    if table.schema.types == schema.types:
        return table
    columns = []
    for field in schema:
        try:
            columns.append(conform_table(table.select([field.name]), schema).column(0))
        except pa.ArrowInvalid as error:
            raise DataError(
                f"Column {field.name!r} has a time or date that Parquet cannot store: {error}. "
                "Convert the column to integers, or leave it out with columns=."
            ) from error
    return pa.Table.from_arrays(columns, schema=schema)
