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
)

# Enough for a page header, unless it has long strings as statistics.
USUAL_HEADER = 256
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _call_libc(builder, name, result, *arguments):
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def _pread(_context, descriptor, target, count, first):
    def generate(context, builder, _signature, arguments):
        descriptor, target, count, first = arguments
        pointer = pointer_to(context, builder, target, _INT64(0), count)
        descriptor = builder.trunc(descriptor, _INT32)
        return _call_libc(builder, "pread", _INT64, descriptor, pointer, count, first)

    return types.int64(types.int64, target, types.int64, types.int64), generate


@intrinsic
def _nanoseconds(_context):
    def generate(_context, builder, _signature, _arguments):
        now = cgutils.alloca_once(builder, ir.ArrayType(_INT64, 2))
        _call_libc(builder, "clock_gettime", _INT32, _INT32(time.CLOCK_MONOTONIC), now)
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(now))
        return builder.add(builder.mul(seconds, _INT64(10**9)), rest)

    return types.int64(), generate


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
            job.nanoseconds -= _nanoseconds()
            job.filled = _pread(job.descriptor, region(job.buffer), wanted, first)
            job.nanoseconds += _nanoseconds()
        # If that failed, Python finds out why.
        if job.filled < count:
            column.status = NEEDS_BYTES
            return 0, 0
    return part(region(job.buffer), first - job.first, count + SLACK)
