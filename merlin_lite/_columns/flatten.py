"""From Arrow's arrays to the one layout. A plain column passes through without a copy."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from merlin_lite._columns.arrow_types import is_bytes, is_list, plain
from merlin_lite._columns.encoders import Encoder, Unfit
from merlin_lite._columns.fields import Field, unfilled_nulls, unfit_fill
from merlin_lite._columns.retype import one_array
from merlin_lite._errors import DataError
from merlin_lite.backends.host.encoding import read_only, stored_numbers, take_ids, validity
from merlin_lite.backends.host.jit import lean_kernel
from merlin_lite.backends.host.memory import empty
from merlin_lite.backends.layout import Column
from merlin_lite.plan.spans import Integers, running_total


def flatten(column: pa.ChunkedArray, field: Field) -> Column:
    array = one_array(column)
    path, lengths = iter(field.leaf.path), iter(field.leaf.lengths)
    offsets: list[Integers] = []
    items = len(array)
    while not (field.encoder and is_worth_keeping_encoded(array)):
        array = plain(array)
        if pa.types.is_struct(array.type):
            # Unlike `array.field`, this makes the leaves of a null struct null.
            array = pc.struct_field(array, [array.type.get_field_index(next(path))])
        elif not is_list(array.type):
            break
        else:
            if (length := next(lengths)) is not None:
                _check_lengths(array, length, field)
            if length is not None and len(offsets) == field.layout.depth:
                array = _fixed_items(array, length)
            else:
                level, array = _ragged_items(array, field)
                offsets.append(level)
                items = len(array)
    values = _values(array, field)
    for dtype in (*field.via, field.layout.dtype):
        values = _cast(values, dtype, field)
    return Column(values.reshape(items, *field.layout.item_shape), tuple(offsets))


def is_worth_keeping_encoded(array: pa.Array) -> bool:
    """Whether this is a dictionary of strings, so that an encoder need see each only once."""
    if not isinstance(array, pa.DictionaryArray) or not is_bytes(array.type.value_type):
        return False
    return len(array.dictionary) <= 2 * len(array) and not array.dictionary.null_count


def _ragged_items(lists: pa.Array, field: Field) -> tuple[Integers, pa.Array]:
    if len(lists) and not lists.null_count and type(lists) in (pa.ListArray, pa.LargeListArray):
        stored = lists.offsets.to_numpy()
        items = lists.values[int(stored[0]) : int(stored[-1])]
    else:
        # A null list may cover items, which `flatten` leaves out.
        stored = running_total(pc.list_value_length(lists).fill_null(0).to_numpy())
        items = lists.flatten()
    offsets = empty(len(stored))
    # Arrow lets anyone build such an array, and the kernels would run off its end.
    if not _rebase(offsets, stored) or offsets[-1] != len(items):
        raise DataError(
            f"Column {field.name!r} has list offsets that go backwards or beyond its values. "
            "Mend the code that built it; Array.validate(full=True) shows where."
        )
    return offsets, items


@lean_kernel
def _rebase(out: Integers, offsets: npt.NDArray[Any]) -> bool:
    """Count the offsets from their first, and return whether they are in order."""
    first, backwards = np.int64(offsets[0]), False
    out[0] = 0
    for i in range(len(offsets) - 1):
        out[i + 1] = offsets[i + 1] - first
        backwards |= offsets[i + 1] < offsets[i]
    return not backwards


def _check_lengths(lists: pa.Array, length: int, field: Field) -> None:
    lengths = pc.list_value_length(lists).fill_null(length).to_numpy()
    if len(wrong := lengths[lengths != length]):
        raise DataError(
            f"Column {field.name!r} is declared to have lists of {length} items, but one has "
            f"{wrong[0]}. Declare it ragged in the schema, with with_shape((None, None))."
        )


def _fixed_items(lists: pa.Array, length: int) -> pa.Array:
    items = lists.flatten()
    if not lists.null_count:
        return items
    # A fixed list cannot be empty, so a null one stands for that many null items.
    missing = np.repeat(lists.is_null().to_numpy(zero_copy_only=False), length)
    return items.take(pa.array(np.cumsum(~missing) - 1, mask=missing))


def _values(leaf: pa.Array, field: Field) -> npt.NDArray[Any]:
    if field.encoder and field.is_target and pa.types.is_floating(leaf.type):
        leaf = pa.array(leaf.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN is a null
    if leaf.null_count == len(leaf):
        values = np.zeros(len(leaf), field.stored)
    elif field.encoder is not None:
        values = _encoded(leaf, field.encoder, field.name)
        if field.null_value == field.encoder._null:
            return values
    elif pa.types.is_boolean(leaf.type):
        values = leaf.fill_null(False).to_numpy(zero_copy_only=False)
    else:
        numbers = _from_decimal(leaf, field) if pa.types.is_decimal(leaf.type) else leaf
        numbers = numbers if field.time_type is None else _in_unit(leaf, field)
        start = numbers.offset * field.stored.itemsize
        values = np.frombuffer(numbers.buffers()[1], field.stored, len(leaf), start)
    if not leaf.null_count:
        return values
    if field.null_value is None:
        raise DataError(
            unfilled_nulls([field.name])
            if field.fill is None
            else unfit_fill(field.name, field.fill, field.stored)
        )
    return np.where(leaf.is_null().to_numpy(zero_copy_only=False), field.null_value, values)


def _encoded(leaf: pa.Array, encoder: Encoder, name: str) -> npt.NDArray[Any]:
    if not isinstance(leaf, pa.DictionaryArray):
        try:
            return encoder._encode(leaf)
        except Unfit as error:
            raise DataError(f"Column {name!r} {error}") from None
    ids, out = np.append(encoder._encode(leaf.dictionary), encoder._null), empty(len(leaf))
    indices = read_only(stored_numbers(leaf.indices, leaf.type.index_type.to_pandas_dtype()))
    if not take_ids(out, ids, indices, *validity(leaf)):
        raise DataError(
            f"Column {name!r} has an index beyond its dictionary. Mend the code that built it."
        )
    return out


def _in_unit(leaf: pa.Array, field: Field) -> pa.Array:
    try:
        return leaf.cast(field.time_type)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Column {field.name!r} has a time that {field.time_type} cannot hold exactly "
            f"({error}). Give it another unit in dtypes=."
        ) from error


def _from_decimal(leaf: pa.Array, field: Field) -> pa.Array:
    try:
        if field.stored.kind == "i":
            return leaf.cast(pa.decimal256(76, 0)).cast(pa.int64())
        # Arrow's direct cast can miss the nearest float; its parser does not.
        return leaf.cast(pa.large_string()).cast(pa.float64())
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Column {field.name!r} has a decimal that does not fit {field.stored} ({error}). "
            "Leave it out with columns=, or store it as a string and use encode=."
        ) from error


def _cast(values: npt.NDArray[Any], dtype: np.dtype[Any], field: Field) -> npt.NDArray[Any]:
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if values.dtype.kind == dtype.kind == "f":
            changed = np.isinf(cast) & ~np.isinf(values)  # rounding is what was asked for
        else:
            changed = (cast.astype(values.dtype) != values) | _out_of_range(values, cast)
    if changed.any():
        raise DataError(
            f"Column {field.name!r} has the value {values[changed][0]}, which {dtype} cannot "
            "hold exactly. Cast it to a wider type."
        )
    return cast


def _out_of_range(values: npt.NDArray[Any], cast: npt.NDArray[Any]) -> Any:
    """What a round trip cannot show: wrapped signs, and floats that saturate an integer."""
    wrapped = (values < 0) != (cast < 0)
    floats, integers = (values, cast) if values.dtype.kind == "f" else (cast, values)
    if floats.dtype.kind != "f" or integers.dtype.kind == "b":
        return wrapped
    limit = np.float64(np.iinfo(integers.dtype).max + 1)
    return wrapped | ~np.isfinite(floats) | (floats >= limit)
