"""The kinds of value that text can spell, and the types that hold them exactly."""

from enum import IntEnum, auto

import pyarrow as pa


class Kind(IntEnum):
    NULL = 0
    SMALL = auto()  # an integer that float64 holds exactly
    SMALL_NEGATIVE = auto()
    LARGE = auto()  # one that takes int64
    LARGE_NEGATIVE = auto()
    UNSIGNED = auto()  # one that takes uint64
    HUGE = auto()
    ZERO_PADDED = auto()  # 007
    FRACTION = auto()
    THREE_PLACES = auto()  # 1.234, which in much of Europe is a thousand times more
    LOCAL_NUMBER = auto()  # 1,234 or 12,5
    BOOL = auto()
    DATE = auto()
    LOCAL_DATE = auto()  # 01/02/2024
    TIME = auto()
    FINE_TIME = auto()  # finer than microseconds
    INSTANT = auto()  # a time with its zone
    FINE_INSTANT = auto()
    TEXT = auto()
    LIST = auto()
    OBJECT = auto()
    SEQUENCE = auto()  # 3 0 7


# The type of numbers that are read as they are spelled, such as zip codes. It differs from that
# of other strings so that the parsers know them.
CODES = pa.large_string()
_SMALL = {Kind.SMALL, Kind.SMALL_NEGATIVE}
_FRACTIONS = {Kind.FRACTION, Kind.THREE_PLACES}
NUMBERS = _SMALL | _FRACTIONS | {Kind.LARGE, Kind.LARGE_NEGATIVE, Kind.UNSIGNED, Kind.HUGE}
# A column has the first type that holds all its kinds.
_TYPES: list[tuple[pa.DataType, set[Kind]]] = [
    (pa.null(), set()),
    (pa.bool_(), {Kind.BOOL}),
    (pa.int64(), _SMALL | {Kind.LARGE, Kind.LARGE_NEGATIVE}),
    (pa.uint64(), {Kind.SMALL, Kind.LARGE, Kind.UNSIGNED}),
    (pa.float64(), _SMALL | _FRACTIONS),
    (pa.date32(), {Kind.DATE}),
    (pa.timestamp("us"), {Kind.DATE, Kind.TIME}),
    (pa.timestamp("ns"), {Kind.DATE, Kind.TIME, Kind.FINE_TIME}),
    (pa.timestamp("us", "UTC"), {Kind.INSTANT}),
    (pa.timestamp("ns", "UTC"), {Kind.INSTANT, Kind.FINE_INSTANT}),
    (pa.string(), {Kind.TEXT}),
]


def exact_type(kinds: set[Kind]) -> pa.DataType | None:
    return next((kind for kind, holds in _TYPES if kinds <= holds), None)
