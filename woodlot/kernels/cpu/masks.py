"""Comparisons of 64 unsigned integers at a time, whose results are the bits of an int64."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from woodlot.kernels.cpu.simd import LANES, Vector

WORD = 64
_I1, _I32, _I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


def _build_address(builder: Any, start: Any, index: Any) -> Any:
    vector_type = ir.VectorType(start.type.pointee, WORD)
    return builder.bitcast(builder.gep(start, [index]), vector_type.as_pointer())


def _broadcast(builder: Any, value: Any, vector_type: Any) -> Any:
    first_lane = builder.insert_element(
        vector_type(None), builder.trunc(value, vector_type.element), _I32(0)
    )
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(_I32, WORD)(None))


@intrinsic
def compare_equal(typing: Any, start: Any, index: Any, value: Any) -> Any:
    """Returns a bit for each of 64 elements from `start[index]`: whether it equals `value`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_build_address(builder, *args[:2]), align=1)
        matches = builder.icmp_unsigned("==", vector, _broadcast(builder, args[2], vector.type))
        return builder.bitcast(matches, _I64)

    return types.int64(start, types.int64, types.int64), build


@intrinsic
def compare_greater(typing: Any, start: Any, index: Any, value: Any, shift: Any) -> Any:
    """Returns a bit for each element above `value`, after subtracting `shift` from both.

    A `shift` of 1 wraps zero to the maximum.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_build_address(builder, *args[:2]), align=1)
        value, shift = (_broadcast(builder, argument, vector.type) for argument in args[2:])
        matches = builder.icmp_unsigned(">", builder.sub(vector, shift), builder.sub(value, shift))
        return builder.bitcast(matches, _I64)

    return types.int64(start, types.int64, types.int64, types.int64), build


@intrinsic
def store_where(typing: Any, start: Any, index: Any, bits: Any, value: Any) -> Any:
    """Stores `value` in those of 64 elements from `start[index]` whose bit is set in `bits`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _build_address(builder, *args[:2])
        vector = builder.load(address, align=1)
        selected = builder.bitcast(args[2], ir.VectorType(_I1, WORD))
        builder.store(
            builder.select(selected, _broadcast(builder, args[3], vector.type), vector), address, 1
        )

    return types.void(start, types.int64, types.int64, types.int64), build


@intrinsic
def as_lanes(typing: Any, bits: Any) -> Any:
    """Returns the lowest 16 `bits` as a `simd` mask."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(LANES)), ir.VectorType(_I1, LANES))

    return Vector(types.boolean)(types.int64), build


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """Returns the number of set bits in the 64-bit integer `bits`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), build


@intrinsic
def find_lowest_bit(typing: Any, bits: Any) -> Any:
    """Returns the index of the lowest set bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], _I1(0))

    return types.int64(types.int64), build
