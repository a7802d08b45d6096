# mypy: allow-untyped-defs, allow-untyped-decorators, allow-untyped-calls
"""Raw memory access for the Numba kernels.

Working on addresses lets one compiled kernel serve every dtype and any number of chunks.
Numba calls these functions with types rather than values, so they carry no annotations.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTE_POINTER = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)


@intrinsic
def load_int64(_context, address):
    def generate(_context, builder, _signature, arguments):
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()))

    return types.int64(types.int64), generate


@intrinsic
def array_at(_context, address, count):
    """So many int64. Unlike loads by address, a loop over these can be vectorised."""
    kind = types.int64[::1]

    def generate(context, builder, _signature, arguments):
        array, size = context.make_array(kind)(context, builder), ir.IntType(64)(8)
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[arguments[1]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), generate


@intrinsic
def load_int32(_context, address):
    def generate(_context, builder, _signature, arguments):
        number = builder.load(builder.inttoptr(arguments[0], _INT32.as_pointer()), align=1)
        return builder.sext(number, ir.IntType(64))

    return types.int64(types.int64), generate


@intrinsic
def store_int32(_context, address, number):
    def generate(_context, builder, _signature, arguments):
        pointer = builder.inttoptr(arguments[0], _INT32.as_pointer())
        builder.store(builder.trunc(arguments[1], _INT32), pointer, align=1)

    return types.void(types.int64, types.int64), generate


@intrinsic
def copy_bytes(_context, target, source, count):
    """`memcpy`, which becomes a few moves where `count` is a constant."""

    def generate(_context, builder, _signature, arguments):
        target, source = (builder.inttoptr(address, _BYTE_POINTER) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def stream_line(_context, target, source):
    """Copy 64 bytes to an aligned `target`, past the cache. A `fence` must follow the last."""

    def generate(_context, builder, _signature, arguments):
        line = ir.VectorType(ir.IntType(64), 8).as_pointer()
        target, source = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(source, align=1), target, align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(types.int64, types.int64), generate


@intrinsic
def fence(_context):
    def generate(_context, builder, _signature, _arguments):
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def prefetch(_context, address):
    """Start loading a cache line. Any address is allowed."""

    def generate(_context, builder, _signature, arguments):
        kind = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, as_data = _INT32(0), _INT32(3), _INT32(1)
        pointer = builder.inttoptr(arguments[0], _BYTE_POINTER)
        builder.call(function, [pointer, for_reading, keep_close, as_data])

    return types.void(types.int64), generate


@intrinsic
def size_of(_context, item):
    """A constant, so that a kernel is compiled only for the widths that it meets."""
    return types.int64(item), lambda context, *_: context.get_constant(
        types.int64, item.bitwidth // 8
    )


@intrinsic
def zip_eight(_context, target, left, right, item):
    """Write eight integers of the type of `item` from each side, in turn."""

    def generate(_context, builder, _signature, arguments):
        eight = ir.VectorType(ir.IntType(item.bitwidth), 8).as_pointer()
        sides = (builder.load(builder.inttoptr(a, eight), align=1) for a in arguments[1:3])
        order = ir.VectorType(_INT32, 16)([i // 2 + i % 2 * 8 for i in range(16)])
        zipped = builder.shuffle_vector(*sides, order)
        builder.store(zipped, builder.inttoptr(arguments[0], zipped.type.as_pointer()), align=1)

    return types.void(types.int64, types.int64, types.int64, item), generate


@intrinsic
def transpose(_context, targets, sources, item):
    """Read four rows of four integers of the type of `item`, and write their columns."""
    row = ir.VectorType(ir.IntType(item.bitwidth), 4)

    def generate(_context, builder, _signature, arguments):
        def pointers(addresses):
            return [
                builder.inttoptr(a, row.as_pointer())
                for a in cgutils.unpack_tuple(builder, addresses)
            ]

        def zipped(left, right):
            halves = (
                ir.Constant(ir.VectorType(_INT32, 4), [i, i + 4, i + 1, i + 5]) for i in (0, 2)
            )
            return [builder.shuffle_vector(left, right, half) for half in halves]

        rows = [builder.load(pointer, align=1) for pointer in pointers(arguments[1])]
        for _ in range(2):
            rows = [*zipped(rows[0], rows[2]), *zipped(rows[1], rows[3])]
        for value, pointer in zip(rows, pointers(arguments[0]), strict=True):
            builder.store(value, pointer, align=1)

    four = types.UniTuple(types.int64, 4)
    return types.void(four, four, item), generate


@intrinsic
def high_product(_context, left, right):
    """The upper 64 bits of a 128-bit product, which are below `left`."""

    def generate(_context, builder, _signature, arguments):
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.int64(types.int64, types.uint64), generate
