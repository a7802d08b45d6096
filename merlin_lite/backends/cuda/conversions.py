"""Copies cuDF's columns into torch's memory, converting and checking values on the way."""

import functools
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pylibcudf as plc

from merlin_lite.backends.cuda.gpu import Gpu
from merlin_lite.backends.cuda.launch import Launch
from merlin_lite.backends.layout import Array, Column

# As in conversions.cu.
_KINDS = {"u": 0, "i": 16, "f": 32, "b": 64}
_TEXT = 128
_ALL_BITS = 2**64 - 1


class Request(NamedTuple):
    """What to make of a column of numbers, bools or strings, or of lists of them."""

    column: int  # its place among those decoded
    decoded: np.dtype[Any] | None  # None for strings
    depth: int
    largest_id: int  # of the `Hash` that comes first, or else 0
    fill: np.generic | None  # stands in for a null, in the first of `dtypes`
    dtypes: Sequence[np.dtype[Any]]  # to cast to in turn
    domain: tuple[int, float] | None  # which holds 0


class Part(NamedTuple):
    """Some of the decoded rows, which get memory of their own."""

    rows: range
    entries: Sequence[int]  # by decoded column: no level has more lists or values than this


def import_columns(
    gpu: Gpu, decoded: Sequence[plc.Column], requests: Sequence[Request], parts: Sequence[Part]
) -> list[list[Column | None]]:
    """Each part's columns, with None for those that are not as requested or have a bad value.

    It takes one launch, and returns once that has finished.
    """
    launch = Launch(gpu, "import_buffers")
    refused = gpu.empty((len(requests), len(parts)))
    gpu.fill(refused, np.zeros(refused.array.shape, np.int64))
    flags = count(gpu.addresses([refused.array])[0], 8)
    made = []
    for request in requests:
        source = _Source.of(decoded[request.column], request, parts[-1].rows.stop)
        made.append(
            [
                source and source.add(gpu, launch, rows, entries[request.column], flag)
                for (rows, entries), flag in zip(parts, flags, strict=False)
            ]
        )
    launch.run()
    return [
        [None if is_refused else own[part] for own, is_refused in zip(made, verdicts, strict=True)]
        for part, verdicts in enumerate(gpu.download(refused).T.tolist())
    ]


class _Source(NamedTuple):
    """A decoded column, in the terms of the kernel."""

    levels: list[int]  # the address of each one's offsets
    sizes: list[int]  # of each one's child
    conversion: list[int]
    types: list[int]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, column: plc.Column, request: Request, rows: int) -> "_Source | None":
        levels, sizes, leaf = [], [], column
        while leaf.type().id() == plc.TypeId.LIST:
            lists = leaf.list_view()
            levels.append(_offsets_address(leaf, lists.offsets(), 4))
            leaf = lists.child()
            sizes.append(leaf.size())
        found = column.size(), len(levels), leaf.type().id()
        if found != (rows, request.depth, _type_id(request.decoded)):
            return None
        types = list(map(_type_code, request.dtypes))
        return cls(levels, sizes, _conversion(leaf, request), types, request.dtypes[-1])

    def add(self, gpu: Gpu, launch: Launch, rows: range, entries: int, flag: int) -> Column:
        # How many items these rows have is known only on the GPU, so lists get room to spare.
        *lists, items = len(rows), *(min(size, entries) for size in self.sizes)

        def job(out: Array, depth: int, conversion: list[int] | int) -> Array:
            place = out, len(out), flag, rows.start, rows.stop, self.levels, depth
            launch.add(max(1, len(out)), *place, conversion, self.types, len(self.types))
            return out

        offsets = [job(gpu.empty(size + 1).array, level, 0) for level, size in enumerate(lists)]
        values = job(gpu.empty(items, self.dtype).array, len(lists), self.conversion)
        return Column(values, tuple(offsets))


def _conversion(leaf: plc.Column, request: Request) -> list[int]:
    """The fields of a `Conversion`."""
    if request.decoded is not None:
        values = _address(leaf.data()) + leaf.offset() * request.decoded.itemsize
        stored = [values, _type_code(request.decoded), 0, 0]
    elif leaf.size():
        (offsets,) = leaf.children()
        width = 8 if offsets.type().id() == plc.TypeId.INT64 else 4
        stored = [_address(leaf.data()), _TEXT, _offsets_address(leaf, offsets, width), width]
    else:
        stored = [0, _TEXT, 0, 0]
    validity = _address(leaf.null_mask()) if leaf.null_count() else 0
    fill = [0, 0] if request.fill is None else [1, _bits(request.fill)]
    allowed = [0, _ALL_BITS]
    if request.domain is not None:
        limits = np.iinfo([dtype for dtype in request.dtypes if dtype.kind in "iu"][-1])
        least, most = max(request.domain[0], limits.min), int(min(request.domain[1], limits.max))
        allowed = [least & _ALL_BITS, most - least]
    return [*stored, validity, leaf.offset(), request.largest_id, *fill, *allowed]


def _offsets_address(parent: plc.Column, offsets: plc.Column, width: int) -> int:
    return _address(offsets.data()) + (offsets.offset() + parent.offset()) * width


def _address(buffer: Any) -> int:
    return 0 if buffer is None else int(buffer.ptr)


def _bits(value: np.generic) -> int:
    is_signed = value.dtype.kind == "i"
    return int.from_bytes(value.tobytes(), "little", signed=is_signed) & _ALL_BITS


def _type_code(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize + _KINDS[dtype.kind]


@functools.cache
def _type_id(dtype: np.dtype[Any] | None) -> plc.TypeId:
    if dtype is None:
        return plc.TypeId.STRING
    return plc.TypeId["BOOL8" if dtype.kind == "b" else dtype.name.upper()]
