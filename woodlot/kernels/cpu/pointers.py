"""Raw pointers and bit casts for kernels.

Indexing an array checks for negative indices and passing one copies seven words; a pointer does
neither. Index a pointer with a signed integer: Numba sign-extends narrow unsigned ones.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from woodlot.kernels.cpu import compiler
from woodlot.kernels.cpu.casts import int64
from woodlot.kernels.cpu.compiler import inlined


@intrinsic
def get_pointer(typing: Any, array: Any) -> Any:
    """Returns a pointer to the first element of `array`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), build


@intrinsic
def to_pointer(typing: Any, address: Any, dtype: Any) -> Any:
    """Returns the integer `address` as a pointer to `dtype`."""
    result = types.CPointer(dtype.instance_type)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), build


@intrinsic
def advance(typing: Any, start: Any, elements: Any) -> Any:
    """Returns the pointer `start`, advanced by `elements` elements."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return start(start, types.int64), build


@intrinsic
def cast_pointer(typing: Any, start: Any, dtype: Any) -> Any:
    """Returns `start` as a pointer to `dtype`."""
    result = types.CPointer(dtype.instance_type)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(start, dtype), build


@intrinsic
def subtract_pointers(typing: Any, start: Any, end: Any) -> Any:
    """Returns `end - start`, in bytes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, last = (builder.ptrtoint(argument, ir.IntType(64)) for argument in args)
        return builder.sub(last, first)

    return types.int64(start, end), build


@intrinsic
def prefetch(typing: Any, start: Any, index: Any) -> Any:
    """Hints to the CPU that `start[index]` will be read soon."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32_type = ir.IntType(32)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(
            ir.VoidType(), [address.type, int32_type, int32_type, int32_type]
        )
        function = compiler.get_or_insert_function(
            builder.module, function_type, "llvm.prefetch.p0"
        )
        builder.call(function, [address, int32_type(0), int32_type(3), int32_type(1)])

    return types.void(start, types.int64), build


def _define_bit_cast(source: Any, target: Any) -> Any:
    def cast(typing: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), build

    return intrinsic(cast)


float_bits = _define_bit_cast(types.float32, types.int32)
bits_float = _define_bit_cast(types.int32, types.float32)
double_bits = _define_bit_cast(types.float64, types.int64)
bits_double = _define_bit_cast(types.int64, types.float64)


@inlined
def join_double(low: Any, high: Any) -> Any:
    """Returns the float64 whose bits are the int32 halves `low` and `high`."""
    return bits_double(int64(high) << 32 | int64(low) & 0xFFFFFFFF)


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Returns the integer `if_true` or `if_false` by `condition`, without a branch."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        selected = builder.select(*args)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return types.int64(types.boolean, types.int64, types.int64), build


@intrinsic
def pin_value(typing: Any, value: Any) -> Any:
    """Returns `value` behind an optimisation barrier, which limits LLVM's register pressure."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(args[0].type, [args[0].type])
        return builder.asm(function_type, "", "=r,0,~{memory}", args, side_effect=True)

    return types.int64(types.int64), build
