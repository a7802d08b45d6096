# mypy: allow-untyped-defs, allow-untyped-decorators, allow-untyped-calls
"""Looking up dictionary indices, and putting nulls among values, several at a time."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from merlin_lite._sources.parquet.page_decoder.words import pointer_to

_INT8, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LANES = ir.VectorType(_INT32, 8)
_NUMBER, _PAIR = types.int64, types.UniTuple(types.int64, 2)
_IN_ORDER = _LANES(list(range(8)))


def _in_lanes(builder, items):
    vector = _LANES(ir.Undefined)
    for lane, item in enumerate(items):
        vector = builder.insert_element(vector, item, _INT32(lane))
    return vector


def _repeated(builder, number):
    return _in_lanes(builder, [builder.trunc(number, _INT32)] * 8)


def _call(builder, name, *vectors):
    kind = ir.FunctionType(_LANES, [_LANES] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), vectors)


def _in_all(builder, comparison, one, other):
    holds = builder.bitcast(builder.icmp_unsigned(comparison, one, other), _INT8)
    return builder.icmp_unsigned("==", holds, _INT8(255))


def _permuted(context, builder, vector, order):
    if "+avx2" in context.codegen().magic_tuple()[2]:
        return _call(builder, "llvm.x86.avx2.permd", vector, order)
    order = builder.and_(order, _LANES([7] * 8))
    places = (builder.extract_element(order, _INT32(lane)) for lane in range(8))
    return _in_lanes(builder, [builder.extract_element(vector, place) for place in places])


def _load(context, builder, source, position):
    return builder.load(pointer_to(context, builder, source, position, 32, _LANES), align=1)


def _unpacked(context, builder, page, position, bits):
    starts = builder.mul(_repeated(builder, bits), _IN_ORDER)
    firsts = builder.lshr(starts, _LANES([5] * 8))

    def words(skipped):
        """The word in which each index starts, or the next."""
        loaded = _load(context, builder, page, builder.add(position, _INT64(skipped)))
        return _permuted(context, builder, loaded, firsts)

    mask = _repeated(builder, builder.sub(builder.shl(_INT64(1), bits), _INT64(1)))
    return builder.and_(_call(builder, "llvm.fshr.v8i32", words(4), words(0), starts), mask)


def _eight_looker(stored, width):
    """For entries of `stored` bytes, and values of `width`."""

    def look_up_eight(_context, page, position, bits, dictionary, entries, values, out):
        """Write the entries of eight indices of so many `bits`, if all are below `entries`."""

        def generate(context, builder, _signature, arguments):
            page, position, bits, dictionary, entries, values, out = arguments
            indices = _unpacked(context, builder, page, position, bits)

            def copy(lane, count):
                entry, value = (ir.IntType(8 * size) for size in (stored, width))
                if count > 1:
                    entry, value = ir.VectorType(entry, count), ir.VectorType(value, count)
                index = builder.zext(builder.extract_element(indices, _INT32(lane)), _INT64)
                at, to = builder.mul(index, _INT64(stored)), builder.add(out, _INT64(lane * width))
                source = pointer_to(context, builder, dictionary, at, count * stored, entry)
                target = pointer_to(context, builder, values, to, count * width, value)
                builder.store(builder.zext(builder.load(source, align=1), value), target, align=1)

            is_sound = _in_all(builder, "<", indices, _repeated(builder, entries))
            with builder.if_then(is_sound, likely=True):
                # Writers number values as they first meet them, so distinct ones count up.
                first = builder.shuffle_vector(indices, indices, _LANES([0] * 8))
                counts_up = _in_all(builder, "==", indices, builder.add(first, _IN_ORDER))
                with builder.if_else(counts_up) as (together, apart):
                    with together:
                        copy(0, 8)
                    with apart:
                        for lane in range(8):
                            copy(lane, 1)
            return is_sound

        return types.boolean(_PAIR, _NUMBER, _NUMBER, _PAIR, _NUMBER, _PAIR, _NUMBER), generate

    return intrinsic(look_up_eight)


look_up_eight4, look_up_eight8 = _eight_looker(4, 4), _eight_looker(8, 8)
widen_eight = _eight_looker(4, 8)


def _orders(lanes):
    """By the bits that say which values of so many lanes are there: each lane's source, or -1."""
    is_there = np.arange(1 << 8 // lanes)[:, None] >> np.arange(8) // lanes & 1
    return np.where(is_there, is_there.cumsum(axis=1) - 1, -1)


# For values of four bytes, and from `WIDE_ORDERS` on for those of eight.
ORDERS, WIDE_ORDERS = np.concatenate([_orders(1), _orders(2)]).astype(np.int32).ravel(), 256


@intrinsic
def spread_block(_context, values, at, orders, number, fills, out, to):
    """Write 32 bytes: those from `at` on in one of the `ORDERS`, with eight of `fills` between."""

    def generate(context, builder, _signature, arguments):
        values, at, orders, number, fills, out, to = arguments
        order = _load(context, builder, orders, builder.mul(number, _INT64(32)))
        moved = _permuted(context, builder, _load(context, builder, values, at), order)
        halves = builder.bitcast(fills, ir.VectorType(_INT32, 2))
        filled = builder.shuffle_vector(halves, halves, _LANES([0, 1] * 4))
        block = builder.select(builder.icmp_signed("<", order, _LANES(None)), filled, moved)
        builder.store(block, pointer_to(context, builder, out, to, 32, _LANES), align=1)

    return types.void(_PAIR, _NUMBER, _PAIR, _NUMBER, _NUMBER, _PAIR, _NUMBER), generate
