"""Which row of an embedding table an encoded id stands for."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from merlin_lite._columns.encoders import Vocabulary
from merlin_lite._errors import DataError
from merlin_lite._transforms.nodes import Node


def ids_of_rows(
    key: Node, rows: int, given: npt.NDArray[Any] | None, encoded: bool | None
) -> npt.NDArray[Any] | None:
    """The id, as `key` delivers it, of each row of a table. None if an id is its own row."""
    field = key.origin
    if encoded or field is None or (encoder := field.encoder) is None or field.stored.kind == "f":
        return given
    largest, has_numbers = encoder._largest_id, pa.types.is_integer(field.leaf.type)
    # Only then can the table be by raw value: strings are no row numbers, and hashes collide.
    numbers = np.arange(rows) if given is None else given
    by_value, values = np.zeros(rows, np.int64), -1
    if isinstance(encoder, Vocabulary):
        values = encoder._keys.size
        by_value = encoder._known_ids(pa.array(numbers)) if has_numbers else by_value

    if encoded is None and given is None:
        # A row for each value, or for each id.
        first_id = largest + 1 - rows if rows == values else 0
        fits = rows + first_id == largest + 1 or (rows > largest and not has_numbers)
        covers_values = np.count_nonzero(by_value) == values
        if fits and not (covers_values and _differ(by_value, numbers + first_id)):
            return numbers + first_id if first_id else None
    elif encoded is None and not has_numbers:
        return given
    elif by_value.any():
        could_be_ids = numbers.min() >= 0 and numbers.max() <= largest
        if encoded is False or not could_be_ids or np.array_equal(by_value, numbers):
            return np.where(by_value > 0, by_value, -1)

    by_raw = ", or encoded=False if by the values in the data" if by_value.any() else ""
    raise DataError(
        f"Column {key.name!r} is encoded by {encoder!r}, so EmbeddingOperator cannot tell which of "
        f"its {rows:,} rows is a value's. Pass encoded=True if rows go by the ids that encode= "
        f"gives{by_raw}."
    )


def _differ(by_value: npt.NDArray[Any], by_id: npt.NDArray[Any]) -> bool:
    return bool(np.any((by_value > 0) & (by_value != by_id)))
