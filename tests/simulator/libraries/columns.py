"""Stands in for pylibcudf's columns, in the most awkward layout that libcudf allows.

Every column is a slice of a longer one, with poison before it, after it and under its nulls.
"""

from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..faults import CrossDevice
from ..machine import Machine
from ..memory import POISON
from .rmm import DeviceBuffer

OFFSET = 3  # rows in a column's buffers before its first, and after its last
MARGIN = 2  # rows at each end of a list's child that belong to no list
MAX_SIZE = 2**31 - 1

TypeId = IntEnum(
    "TypeId",
    "EMPTY INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT32 FLOAT64 BOOL8 "
    "TIMESTAMP_DAYS TIMESTAMP_SECONDS TIMESTAMP_MILLISECONDS TIMESTAMP_MICROSECONDS "
    "TIMESTAMP_NANOSECONDS DURATION_DAYS DURATION_SECONDS DURATION_MILLISECONDS "
    "DURATION_MICROSECONDS DURATION_NANOSECONDS DICTIONARY32 STRING LIST "
    "DECIMAL32 DECIMAL64 DECIMAL128 STRUCT NUM_TYPE_IDS",
    start=0,
)
_TEXTS = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
UNITS = {"s": "SECONDS", "ms": "MILLISECONDS", "us": "MICROSECONDS", "ns": "NANOSECONDS"}


def libcudf_queue(stream=None):
    """Enter libcudf on the current device, and find the stream that a call was given."""
    machine = Machine.active
    device = machine.enter_libcudf()
    queue = machine.find_stream(0 if stream is None else stream.__cuda_stream__()[1], device)
    if queue.device != device:
        raise machine.record(CrossDevice(f"libcudf on GPU {device} was given {queue}"))
    return queue


class DataType:
    def __init__(self, id, /):
        self._id = id

    def id(self):
        return self._id


class gpumemoryview:
    """Untyped bytes that advertise no stream."""

    def __init__(self, obj):
        self._buffer = obj

    ptr = property(lambda self: self._buffer.span.start)
    size = nbytes = property(lambda self: self._buffer.span.allocation.nbytes)

    @property
    def __cuda_array_interface__(self):
        return {"data": (self.ptr, False), "shape": (self.size,), "typestr": "|u1", "version": 3}


class Column:
    def __init__(self, data_type, size, data, mask, null_count, offset, children):
        self._type, self._size, self._offset = data_type, size, offset
        self._data, self._mask, self._null_count = data, mask, null_count
        self._children = children

    def type(self):
        return self._type

    def size(self):
        return self._size

    def offset(self):
        return self._offset

    def null_count(self):
        return self._null_count

    def null_mask(self):
        return self._mask

    def data(self):
        return self._data

    def children(self):
        return self._children

    def list_view(self):
        return ListsColumnView(self)

    def to_arrow(self, *, stream=None):
        queue = libcudf_queue(stream)
        queue.enqueue("to_arrow", reads=self._spans())
        queue.machine.count("copies")
        queue.synchronize()
        return self._source

    def _spans(self):
        own = [view._buffer.span for view in (self._data, self._mask) if view]
        return own + [span for child in self._children for span in child._spans()]


class ListsColumnView:
    def __init__(self, col):
        if col.type().id() != TypeId.LIST:
            raise TypeError("Column is not a list type")
        self._offsets, self._child = col._children

    def offsets(self):
        return self._offsets

    def child(self):
        return self._child


def is_list(arrow_type):
    return isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def type_id(arrow_type):
    if is_list(arrow_type):
        return TypeId.LIST
    if pa.types.is_boolean(arrow_type):
        return TypeId.BOOL8
    if pa.types.is_integer(arrow_type):
        return TypeId[str(arrow_type).upper()]
    if arrow_type in (pa.float32(), pa.float64()):
        return TypeId[f"FLOAT{arrow_type.bit_width}"]
    if pa.types.is_date(arrow_type):
        return TypeId.TIMESTAMP_DAYS
    if pa.types.is_timestamp(arrow_type):
        return TypeId[f"TIMESTAMP_{UNITS[arrow_type.unit]}"]
    if pa.types.is_duration(arrow_type) or pa.types.is_time(arrow_type):
        return TypeId[f"DURATION_{UNITS[arrow_type.unit]}"]
    if pa.types.is_decimal(arrow_type):
        digits = arrow_type.precision
        return TypeId[f"DECIMAL{32 if digits <= 9 else 64 if digits <= 18 else 128}"]
    if pa.types.is_struct(arrow_type):
        return TypeId.STRUCT
    if pa.types.is_dictionary(arrow_type):
        return TypeId.DICTIONARY32
    # As in libcudf's Parquet reader, this takes in binary, float16 and the null type.
    return TypeId.STRING


class Uploader:
    """Builds columns from Arrow arrays, on one stream and from one memory resource."""

    def __init__(self, stream, resource, stream_owner=None):
        self._placement = (stream, resource, stream_owner)

    def column(self, array, margin=0):
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        column = self._laid_out(array, margin)
        column._source = array
        return column

    def _laid_out(self, array, margin):
        kind, size = type_id(array.type), len(array) + 2 * margin
        if size > MAX_SIZE:
            raise OverflowError("CUDF failure: the size exceeds the column size limit")
        if not len(array):
            return self._empty(array.type)

        data, children = None, []
        if kind == TypeId.LIST:
            children = self._list_children(array, margin)
        elif TypeId.INT8 <= kind <= TypeId.DURATION_NANOSECONDS:
            data = self._buffer(_padded_values(array, OFFSET + margin))
        elif array.type in _TEXTS:
            data, children = self._text_buffers(array, margin)
        else:
            # Decimals, structs and dictionaries have a type and a place, but no values.
            data = self._buffer(np.full(size, POISON, np.uint8))
        mask = self._buffer(_mask(array, margin)) if array.null_count else None
        return Column(DataType(kind), size, data, mask, array.null_count, OFFSET, children)

    def _empty(self, arrow_type):
        types = [pa.int32(), arrow_type.value_type] if is_list(arrow_type) else []
        children = [self._empty(child) for child in types]
        return Column(DataType(type_id(arrow_type)), 0, None, None, 0, 0, children)

    def _list_children(self, array, margin):
        values = array.flatten()
        offsets = self._offsets(pc.list_value_length(array), margin, np.int32)
        return [offsets, self.column(values, MARGIN)]

    def _text_buffers(self, array, margin):
        text = np.frombuffer(b"".join(array.cast(pa.large_binary()).drop_null().to_pylist()), "u1")
        # libcudf widens the offsets of more than 2 GiB of text. Here an odd length stands for that.
        offsets = self._offsets(pc.binary_length(array), margin, f"int{32 << len(text) % 2}")
        padded = np.pad(text, MARGIN, constant_values=POISON)
        return self._buffer(padded) if len(text) else None, [offsets]

    def _offsets(self, lengths, margin, dtype):
        lengths = np.pad(lengths.fill_null(0).to_numpy(), margin)
        first = MARGIN if lengths.any() else 0
        offsets = np.cumsum([first, *lengths], dtype=dtype)
        offsets = np.pad(offsets, OFFSET, constant_values=(0, offsets[-1] + first))
        kind = DataType(TypeId[offsets.dtype.name.upper()])
        return Column(kind, len(offsets), self._buffer(offsets), None, 0, 0, [])

    def _buffer(self, values):
        return gpumemoryview(DeviceBuffer(values, *self._placement))


def _padded_values(array, padding):
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    if pa.types.is_time32(array.type):
        array = array.cast(pa.int32()).cast(pa.int64())
    width = array.type.byte_width
    stored = np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)
    rows = np.full((len(array) + 2 * padding, width), POISON, np.uint8)
    np.copyto(rows[padding:-padding], stored.reshape(-1, width), where=_validity(array)[:, None])
    return rows.reshape(-1)


def _mask(array, margin):
    bits = np.pad(np.pad(_validity(array), margin, constant_values=True), OFFSET)
    mask = np.packbits(bits, bitorder="little")
    return np.pad(mask, (0, -len(mask) % 64))


def _validity(array):
    return array.is_valid().to_numpy(zero_copy_only=False)
