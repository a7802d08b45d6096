"""Stored values as a field delivers them: those of a dictionary or a plain page, and a null."""

from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._columns.arrow_types import is_bytes
from merlin_lite._columns.fields import Field
from merlin_lite._columns.flatten import flatten
from merlin_lite._errors import DataError
from merlin_lite._sources.domains import first_stray
from merlin_lite._sources.parquet.page_decoder.memory import Bytes, buffer, region_of
from merlin_lite._sources.parquet.page_decoder.words import SLACK, Region, load4, move, store8
from merlin_lite.backends.host.jit import lean_kernel
from merlin_lite.backends.layout import Layout


def converted(field: Field, items: pa.Array) -> npt.NDArray[Any] | None:
    """None if any cannot be delivered. Arrow then finds out whether a row has it, and which."""
    flat = replace(field, leaf=replace(field.leaf, lengths=()), layout=Layout(field.layout.dtype))
    try:
        column = flatten(pa.chunked_array([items]), flat)
    except DataError:
        return None
    return None if first_stray(column, flat) else np.ascontiguousarray(column.values)


def null_word(field: Field) -> int | None:
    """The bytes that stand in for a null."""
    fill = converted(field, pa.nulls(1, _arrow_type(field)))
    return None if fill is None else int.from_bytes(fill.tobytes(), "little", signed=True)


def stored_items(
    field: Field, data: Bytes, count: int, width: int, is_split: bool = False
) -> pa.Array | None:
    """None if they are damaged. Slack follows `data`, and only numbers have a `width`."""
    kind = _arrow_type(field)
    least = count * (width or 4)
    if pa.types.is_boolean(kind):
        least = -(-count // 8)
    if least > len(data) or (is_split and least < len(data)):
        return None
    if kind == pa.large_binary():
        edges, text = buffer(8 * count + 8), buffer(len(data) + SLACK)
        regions = region_of(edges), region_of(text)
        if not _split_strings((region_of(data)[0], len(data) + SLACK), count, *regions):
            return None
        return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(edges), pa.py_buffer(text)])
    if is_split:
        data = data.reshape(width, count).T.ravel()
    if width:
        data = np.require(data[:least].view(f"i{width}"), f"i{kind.byte_width}", "A")
    return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(data)])


def _arrow_type(field: Field) -> pa.DataType:
    return pa.large_binary() if is_bytes(field.leaf.type) else field.leaf.type


@lean_kernel
def _split_strings(data: Region, count: int, edges: Region, text: Region) -> bool:
    """Each comes after its length."""
    position = out = to = 0
    store8(edges, 0, 0)
    while to < 8 * count:
        length, position, to = load4(data, position), position + 4, to + 8
        if length > data[1] - SLACK - position:
            return False
        if length <= 16:
            move(text, out, data, position, 16)
        else:
            move(text, out, data, position, length)
        position, out = position + length, out + length
        store8(edges, to, out)
    return True
