# mypy: allow-untyped-defs, allow-untyped-decorators, allow-untyped-calls
"""Regions of memory for kernels, and the unaligned little-endian words in them.

A region is an address and a size, as a tuple or as a `REGION` in a record. With
NUMBA_BOUNDSCHECK=1 every access is checked against the size, as indexing is.
"""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from merlin_lite.backends.host.jit import helper as helper

Region: TypeAlias = tuple[int, int]
Record: TypeAlias = Any
REGION = np.dtype([("address", np.int64), ("size", np.int64)])

# Kernels move whole words, and so touch up to this much beyond the bytes that they mean.
SLACK = 96

_INT8, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_NUMBER, _PAIR = types.int64, types.UniTuple(types.int64, 2)


def _address(context, builder, region, position, size):
    address, limit = cgutils.unpack_tuple(builder, region)
    if context.enable_boundscheck:
        for edge in position, size, builder.add(position, size):
            cgutils.do_boundscheck(context, builder, edge, builder.add(limit, _INT64(1)))
    return builder.add(address, position)


def pointer_to(context, builder, region, position, size, kind=_INT8):
    size = _INT64(size) if isinstance(size, int) else size
    return builder.inttoptr(_address(context, builder, region, position, size), kind.as_pointer())


@intrinsic
def region(_context, field):
    """What a `REGION` holds."""

    def generate(context, builder, _signature, arguments):
        return builder.load(
            builder.bitcast(arguments[0], context.get_value_type(_PAIR).as_pointer())
        )

    return _PAIR(field), generate


@intrinsic
def assign(_context, field, value):
    """Set a `REGION`."""

    def generate(_context, builder, _signature, arguments):
        builder.store(arguments[1], builder.bitcast(arguments[0], arguments[1].type.as_pointer()))

    return types.void(field, _PAIR), generate


@intrinsic
def bytes_of(_context, record):
    def generate(context, builder, _signature, arguments):
        address = builder.ptrtoint(arguments[0], _INT64)
        return context.make_tuple(builder, _PAIR, [address, _INT64(record.size)])

    return _PAIR(record), generate


@intrinsic
def array_of(_context, whole):
    """A region as an array of bytes."""
    kind = types.Array(types.uint8, 1, "C")

    def generate(context, builder, _signature, arguments):
        address, size = cgutils.unpack_tuple(builder, arguments[0])
        array, one = context.make_array(kind)(context, builder), _INT64(1)
        data = builder.inttoptr(address, _INT8.as_pointer())
        context.populate_array(
            array, data=data, shape=[size], strides=[one], itemsize=one, meminfo=None
        )
        return array._getvalue()

    return kind(_PAIR), generate


@intrinsic
def part(_context, whole, start, size):
    def generate(context, builder, _signature, arguments):
        address = _address(context, builder, *arguments)
        return context.make_tuple(builder, _PAIR, [address, arguments[2]])

    return _PAIR(_PAIR, _NUMBER, _NUMBER), generate


def _accessors(size):
    word = ir.IntType(8 * size)

    def load(_context, source, position):
        def generate(context, builder, _signature, arguments):
            value = builder.load(
                pointer_to(context, builder, arguments[0], arguments[1], size, word), align=1
            )
            return builder.zext(value, _INT64)

        return _NUMBER(_PAIR, _NUMBER), generate

    def store(_context, target, position, value):
        def generate(context, builder, _signature, arguments):
            pointer = pointer_to(context, builder, arguments[0], arguments[1], size, word)
            builder.store(builder.trunc(arguments[2], word), pointer, align=1)

        return types.void(_PAIR, _NUMBER, _NUMBER), generate

    return intrinsic(load), intrinsic(store)


load1, store1 = _accessors(1)
load4, store4 = _accessors(4)
load8, store8 = _accessors(8)


@intrinsic
def move(_context, target, to, source, start, size):
    """`memmove`, which becomes a load and a store where `size` is a constant."""

    def generate(context, builder, _signature, arguments):
        pointers = (
            pointer_to(context, builder, arguments[i], arguments[i + 1], arguments[4])
            for i in (0, 2)
        )
        cgutils.raw_memmove(builder, *pointers, arguments[4], 1)

    return types.void(_PAIR, _NUMBER, _PAIR, _NUMBER, _NUMBER), generate


@intrinsic
def count_ones(_context, word):
    return _NUMBER(_NUMBER), lambda _c, builder, _s, arguments: builder.ctpop(arguments[0])


@intrinsic
def least(_context, one, other):
    """`min`, which Numba would take long to compile."""

    def generate(_context, builder, _signature, arguments):
        return builder.select(builder.icmp_signed("<", *arguments), *arguments)

    return _NUMBER(_NUMBER, _NUMBER), generate


def _in_register(builder, number, even_unused=False):
    """LLVM would otherwise put off a load until it is chosen, and remake addresses in loops."""
    return builder.asm(ir.FunctionType(_INT64, [_INT64]), "", "=r,0", [number], even_unused)


@intrinsic
def keep(_context, number):
    """The number, computed even if nothing uses it. A loop that counts by it is not unrolled."""
    return _NUMBER(_NUMBER), lambda _c, builder, _s, own: _in_register(builder, own[0], True)


def _select(_context, builder, _signature, arguments):
    value = builder.select(arguments[0], *(_in_register(builder, own) for own in arguments[1:]))
    value.set_metadata("unpredictable", builder.module.add_metadata([]))
    return value


@intrinsic
def choose(_context, condition, chosen, other):
    """`chosen if condition else other` with no branch, for a condition that cannot be foreseen."""
    return _NUMBER(types.boolean, _NUMBER, _NUMBER), _select


@intrinsic
def choose_region(_context, condition, chosen, other):
    def generate(context, builder, signature, arguments):
        pairs = zip(*(cgutils.unpack_tuple(builder, own) for own in arguments[1:]), strict=True)
        halves = [_select(context, builder, signature, [arguments[0], *pair]) for pair in pairs]
        return context.make_tuple(builder, _PAIR, halves)

    return _PAIR(types.boolean, _PAIR, _PAIR), generate


@intrinsic
def constant(_context, array):
    """The region of a global array, which Numba has copied into the kernel."""

    def generate(context, builder, signature, arguments):
        view = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = _in_register(builder, builder.ptrtoint(view.data, _INT64))
        size = builder.mul(view.nitems, view.itemsize)
        return context.make_tuple(builder, _PAIR, [address, size])

    return _PAIR(array), generate
