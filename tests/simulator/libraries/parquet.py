"""Stands in for pylibcudf's Parquet reader, with Arrow decoding underneath."""

import io
import threading
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from . import rmm
from .columns import Uploader, is_list, libcudf_queue

# Arrow reports LZ4_RAW as "LZ4", and the legacy LZ4, which libcudf lacks, under another name.
CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "BROTLI", "ZSTD", "LZ4", "LZ4_RAW"}


class ParquetRead(NamedTuple):
    """One entry of `Machine.parquet_reads`."""

    columns: list
    rows: int
    device: int
    stream: int  # the handle, which is 0 for the default stream
    resource: rmm.DeviceMemoryResource
    scratch_resource: rmm.DeviceMemoryResource


def _expect(condition, problem):
    if not condition:
        raise RuntimeError(f"CUDF failure: {problem}")


def _require_list(value):
    if not isinstance(value, list):
        raise TypeError(f"Argument has incorrect type (expected list, got {type(value).__name__})")
    return list(value)


class SourceInfo:
    def __init__(self, sources):
        (self._data,) = sources
        if isinstance(self._data, str):
            # The real one reads a path on streams that wait on the default stream.
            in_loader = threading.current_thread().name == "merlin_lite"
            assert not in_loader, "libcudf must be given bytes, not a path"
            self._data = Path(self._data).read_bytes()
        if isinstance(self._data, io.BytesIO):
            self._data = bytes(self._data.getbuffer())
        assert isinstance(self._data, bytes)


class ParquetReaderOptions:
    _data = _names = _row_groups = _num_rows = None
    _skip_rows = 0
    _use_pandas_metadata = _ignore_missing_columns = _use_arrow_schema = True

    @staticmethod
    def builder(source):
        builder = ParquetReaderOptionsBuilder()
        builder._options._data = source._data
        return builder

    def set_column_names(self, col_names):
        self._names = _require_list(col_names)

    def set_row_groups(self, row_groups):
        (groups,) = map(list, _require_list(row_groups))
        is_whole = not self._skip_rows and self._num_rows is None
        _expect(is_whole, "row_groups can't be set along with skip_rows and num_rows")
        self._row_groups = groups

    def set_skip_rows(self, skip_rows):
        self._skip_rows = self._checked("skip_rows", skip_rows)

    def set_num_rows(self, nrows):
        self._num_rows = self._checked("num_rows", nrows)

    def _checked(self, name, rows):
        _expect(rows >= 0, f"{name} cannot be negative")
        _expect(self._row_groups is None, f"{name} can't be set along with a non-empty row_groups")
        return rows


class ParquetReaderOptionsBuilder:
    def __init__(self):
        self._options = ParquetReaderOptions()

    def use_pandas_metadata(self, val):
        self._options._use_pandas_metadata = val
        return self

    def ignore_missing_columns(self, val):
        self._options._ignore_missing_columns = val
        return self

    def use_arrow_schema(self, val):
        self._options._use_arrow_schema = val
        return self

    def build(self):
        return self._options


class TableWithMetadata:
    @property
    def columns(self):
        return tuple(self._columns.values())

    def column_names(self, include_children=False):
        if include_children:
            raise NotImplementedError("the names of children are not simulated")
        return list(self._columns)


def read_parquet(options, stream=None, mr=None):
    queue = libcudf_queue(stream)
    machine, device = queue.machine, queue.device
    scratch = rmm.get_current_device_resource()
    resource = mr or scratch

    try:
        table = _decode(options)
    except (pa.ArrowException, OSError) as error:
        raise RuntimeError(f"CUDF failure: {error}") from None
    names = table.column_names
    read = ParquetRead(names, len(table), device, queue.handle, resource, scratch)
    machine.parquet_reads.append(read)

    # The reader waits for its stream along the way, which promises nothing about its last kernels.
    queue.synchronize()
    uploader = Uploader(queue, resource, stream_owner=stream)
    result = TableWithMetadata()
    result._columns = {name: uploader.column(table[name]) for name in names}
    return result


def _decode(options):
    with pq.ParquetFile(pa.BufferReader(options._data), page_checksum_verification=False) as file:
        names = _select_columns(file.schema_arrow, options)
        groups, skip = _select_row_groups(file.metadata, options)
        _check_support(file.metadata, groups, names)
        table = file.read_row_groups(groups, names, use_threads=False).select(names)
    types = [_decoded_type(field.type, options._use_arrow_schema) for field in table.schema]
    return table.slice(skip, options._num_rows).cast(pa.schema(zip(names, types, strict=True)))


def _select_columns(schema, options):
    if options._names is None:
        return schema.names
    missing = [name for name in options._names if name not in schema.names]
    if missing and not options._ignore_missing_columns:
        raise ValueError(f"CUDF failure: Encountered non-existent column: {missing[0]}")
    wanted = list(options._names)
    if options._use_pandas_metadata and schema.pandas_metadata:
        wanted += [name for name in schema.pandas_metadata["index_columns"] if name not in wanted]
    return [name for name in wanted if name in schema.names]


def _select_row_groups(metadata, options):
    """The row groups to decode, and the rows to skip in the first."""
    if options._row_groups is not None:
        in_range = all(0 <= group < metadata.num_row_groups for group in options._row_groups)
        _expect(in_range, "Invalid rowgroup index")
        return options._row_groups, 0
    groups, skip, position = [], options._skip_rows, 0
    rows = metadata.num_rows if options._num_rows is None else options._num_rows
    for group in range(metadata.num_row_groups):
        size = metadata.row_group(group).num_rows
        if position + size <= options._skip_rows:
            skip -= size
        elif position < options._skip_rows + rows:
            groups.append(group)
        position += size
    return groups, skip


def _check_support(metadata, groups, names):
    for index in range(metadata.num_columns):
        leaf = metadata.schema.column(index)
        if not any(f"{leaf.path}.".startswith(f"{name}.") for name in names):
            continue
        # Some releases take an inner two-level list for a wrapper, and decode with a level missing.
        levels = leaf.max_repetition_level
        _expect(levels < 2 or leaf.path.count(".") >= 2 * levels, "A list has lost a level")
        for group in groups:
            chunk = metadata.row_group(group).column(index)
            _expect(chunk.compression in CODECS, "Unsupported compression type")
            # Writers also list BIT_PACKED for levels that a column does not have.
            packed = "BIT_PACKED" in chunk.encodings and "RLE" not in chunk.encodings
            _expect(not (packed and leaf.max_definition_level), "Unsupported page encoding")


def _decoded_type(arrow_type, use_arrow_schema):
    """Of all that Arrow's stored schema adds to Parquet's, libcudf heeds only durations."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _decoded_type(arrow_type.storage_type, use_arrow_schema)
    if is_list(arrow_type):
        return pa.list_(_decoded_type(arrow_type.value_type, use_arrow_schema))
    if pa.types.is_map(arrow_type):
        return pa.list_(pa.struct([arrow_type.key_field, arrow_type.item_field]))
    if pa.types.is_dictionary(arrow_type):
        return arrow_type.value_type
    if pa.types.is_date(arrow_type):
        return pa.date32()
    if pa.types.is_duration(arrow_type) and not use_arrow_schema:
        return pa.int64()
    return arrow_type
