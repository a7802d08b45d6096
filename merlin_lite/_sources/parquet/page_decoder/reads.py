# mypy: allow-untyped-defs, allow-untyped-decorators, allow-untyped-calls, warn-return-any=false
"""A file's bytes, for kernels. Local ones are read a page at a time, and so are in cache."""

import time

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from merlin_lite._sources.parquet.page_decoder.state import NEEDS_BUFFER, NEEDS_BYTES
from merlin_lite._sources.parquet.page_decoder.words import (
    SLACK,
    Record,
    Region,
    helper,
    least,
    part,
    pointer_to,
    region,
    store8,
)

# Enough for a page header, unless it has long strings as statistics.
USUAL_HEADER = 256
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _call_libc(builder, name, result, *arguments):
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def _preadv(_context, descriptor, targets, first):
    """`targets` holds regions, which are laid out as `struct iovec` is."""

    def generate(context, builder, _signature, arguments):
        descriptor, targets, first = arguments
        size = builder.extract_value(targets, 1)
        pointer = pointer_to(context, builder, targets, _INT64(0), size)
        count = builder.trunc(builder.lshr(size, _INT64(4)), _INT32)
        descriptor = builder.trunc(descriptor, _INT32)
        return _call_libc(builder, "preadv", _INT64, descriptor, pointer, count, first)

    return types.int64(types.int64, targets, types.int64), generate


@intrinsic
def _nanoseconds(_context):
    def generate(_context, builder, _signature, _arguments):
        now = cgutils.alloca_once(builder, ir.ArrayType(_INT64, 2))
        _call_libc(builder, "clock_gettime", _INT32, _INT32(time.CLOCK_MONOTONIC), now)
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(now))
        return builder.add(builder.mul(seconds, _INT64(10**9)), rest)

    return types.int64(), generate


@helper
def add_target(job: Record, count: int, target: Region) -> int:
    """Follow `count` targets for `read_into` with another. Returns how many there are then."""
    store8(region(job.spare), 16 * count, target[0])
    store8(region(job.spare), 16 * count + 8, target[1])
    return count + 1


@helper
def read_into(job: Record, count: int, first: int) -> int:
    """Fill so many targets with a local file's bytes. Returns how many bytes there were."""
    job.nanoseconds -= _nanoseconds()
    filled = _preadv(job.descriptor, part(region(job.spare), 0, 16 * count), first)
    job.nanoseconds += _nanoseconds()
    return filled


@helper
def fetch(column: Record, job: Record, first: int, count: int) -> Region:
    """`count` bytes from `first` on, with slack. Or else the column is given a status."""
    if column.fetched_from <= first and first + count <= column.fetched_to:
        return part(region(column.fetched), first - column.fetched_from, count + SLACK)
    if first < job.first or first + count > job.first + job.filled:
        # With the next page's header.
        wanted = least(count + USUAL_HEADER, column.limit - first)
        column.need_from, column.need = first, wanted
        job.first, job.filled = first, -1
        if job.descriptor >= 0:
            if wanted + SLACK > job.buffer.size:
                column.status = NEEDS_BUFFER
                return 0, 0
            targets = add_target(job, 0, part(region(job.buffer), 0, wanted))
            job.filled = read_into(job, targets, first)
        # If that failed, Python finds out why.
        if job.filled < count:
            column.status = NEEDS_BYTES
            return 0, 0
    return part(region(job.buffer), first - job.first, count + SLACK)
