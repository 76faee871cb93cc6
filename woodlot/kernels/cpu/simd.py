"""Vectors of 16 numbers for kernels, with arithmetic, comparisons and shuffles.

They are LLVM's generic vectors: one AVX-512 register, two of AVX2, four of NEON. Sums run in a
fixed order, so the results are the same on all of them. A scalar operand is broadcast.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from woodlot.kernels.cpu import compiler

LANES = 16
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    order = ir.Constant(ir.VectorType(_I32, LANES), list(lanes))
    return builder.shuffle_vector(first, second, order)


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, dtype: Any) -> Any:
    if isinstance(value_type, Vector):
        return value
    lane = context.cast(builder, value, value_type, dtype)
    first_lane = builder.insert_element(ir.VectorType(lane.type, LANES)(None), lane, _I32(0))
    return _shuffle(builder, first_lane, first_lane, [0] * LANES)


def call_function(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emits a call of the external function `name`, whose return type is `result`."""
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(compiler.get_or_insert_function(builder.module, function_type, name), args)


def get_type_suffix(dtype: Any) -> str:
    """Returns the suffix of an LLVM intrinsic for vectors of `dtype`, such as "v16f32"."""
    return f"v{LANES}{'f' if isinstance(dtype, types.Float) else 'i'}{dtype.bitwidth}"


def _apply(builder: Any, name: str, dtype: Any, left: Any, right: Any) -> Any:
    is_float = isinstance(dtype, types.Float)
    if name in ("min", "max"):
        is_left = _apply(builder, "<" if name == "min" else ">", dtype, left, right)
        return builder.select(is_left, left, right)
    if not name[0].isalpha():
        return (builder.fcmp_ordered if is_float else builder.icmp_signed)(name, left, right)
    return getattr(builder, "f" + name if is_float else name)(left, right)


def _define(function: Callable[..., Any], name: str) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        def infer_result_type(left: Any, right: Any) -> Any:
            if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
                return left if name[0].isalpha() else Vector(types.boolean)
            return None

        return infer_result_type

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = signature.args[0].dtype
        right = _broadcast(context, builder, args[1], signature.args[1], dtype)
        return _apply(builder, name, dtype, args[0], right)


def select_min(left: Any, right: Any) -> Any:
    """Returns the lane-wise minimum of `left` and `right`."""
    raise TypeError("only kernels can call this")


def select_max(left: Any, right: Any) -> Any:
    """Returns the lane-wise maximum of `left` and `right`."""
    raise TypeError("only kernels can call this")


_OPERATORS: dict[Any, str] = {
    operator.add: "add",
    operator.iadd: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
    select_min: "min",
    select_max: "max",
}
for _function, _name in _OPERATORS.items():
    _define(_function, _name)


def build_vector_address(context: Any, builder: Any, start: Any, index: Any, vector: Vector) -> Any:
    """Returns the address of `start[index]` as a pointer to `vector`."""
    return builder.bitcast(builder.gep(start, [index]), context.get_value_type(vector).as_pointer())


@intrinsic
def broadcast(typing: Any, value: Any, dtype: Any) -> Any:
    """Returns a vector of `dtype` with `value` in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(context, builder, args[0], signature.args[0], dtype.instance_type)

    return Vector(dtype.instance_type)(value, dtype), build


@intrinsic
def get_lane_indices(typing: Any) -> Any:
    """Returns the vector 0, 1, ... 15."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(ir.VectorType(_I32, LANES), list(range(LANES)))

    return Vector(types.int32)(), build


@intrinsic
def load(typing: Any, start: Any, index: Any) -> Any:
    """Loads 16 elements from `start[index]`. Buffers therefore need that much padding."""
    vector = Vector(start.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            build_vector_address(context, builder, args[0], args[1], vector), align=1
        )

    return vector(start, types.int64), build


@intrinsic
def gather(typing: Any, start: Any, indices: Any) -> Any:
    """Returns the vector of `start[index]` for each lane of `indices`."""
    vector = Vector(start.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, longs = context.get_value_type(vector), ir.VectorType(ir.IntType(64), LANES)
        addresses = compiler.build_pointer_vector(builder, args[0], builder.sext(args[1], longs))
        full_mask = ir.Constant(ir.VectorType(ir.IntType(1), LANES), [1] * LANES)
        name = f"llvm.masked.gather.{get_type_suffix(start.dtype)}.v{LANES}p0"
        return call_function(
            builder, name, result, addresses, _I32(1), full_mask, result(ir.Undefined)
        )

    return vector(start, Vector(types.int32)), build


@intrinsic
def to_int_bits(typing: Any, vector: Any) -> Any:
    """Reinterprets a float32 `vector` as int32."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.VectorType(_I32, LANES))

    return Vector(types.int32)(Vector(types.float32)), build


@intrinsic
def join_doubles(typing: Any, low: Any, high: Any) -> Any:
    """Returns the float64 vector whose bits are the int32 halves `low` and `high`."""
    result = Vector(types.float64)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        order = [lane // 2 + LANES * (lane % 2) for lane in range(2 * LANES)]
        pairs = builder.shuffle_vector(*args, ir.Constant(ir.VectorType(_I32, 2 * LANES), order))
        return builder.bitcast(pairs, context.get_value_type(result))

    return result(Vector(types.int32), Vector(types.int32)), build


@intrinsic
def store(typing: Any, start: Any, index: Any, vector: Any) -> Any:
    """Stores the lanes of `vector` consecutively from `start[index]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(
            args[2], build_vector_address(context, builder, args[0], args[1], vector), align=1
        )

    return types.void(start, types.int64, Vector(start.dtype)), build


@intrinsic
def where(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Returns a vector with `if_true` in the lanes that `mask` selects, else `if_false`."""
    vector = if_true if isinstance(if_true, Vector) else if_false

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [
            _broadcast(context, builder, args[i], signature.args[i], vector.dtype) for i in (1, 2)
        ]
        return builder.select(args[0], *operands)

    return vector(mask, if_true, if_false), build


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Converts `vector` between int32, float32 and float64. Floats round to the nearest integer."""
    source, result = vector.dtype, Vector(dtype.instance_type)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, target = args[0], context.get_value_type(result)
        if source == result.dtype:
            return value
        if isinstance(source, types.Integer):
            return builder.sitofp(value, target)
        if isinstance(result.dtype, types.Integer):
            rounded = call_function(
                builder, f"llvm.rint.{get_type_suffix(source)}", value.type, value
            )
            return builder.fptosi(rounded, target)
        return (builder.fpext if source == types.float32 else builder.fptrunc)(value, target)

    return result(vector, dtype), build


@intrinsic
def count(typing: Any, mask: Any) -> Any:
    """Returns the number of true lanes in `mask`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(LANES))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(mask), build


@intrinsic
def compute_prefix_sum(typing: Any, vector: Any) -> Any:
    """Returns the inclusive prefix sums of the lanes of `vector`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for shift in (1, 2, 4, 8):
            moved = _shuffle(builder, value.type(None), value, range(LANES - shift, 32 - shift))
            value = _apply(builder, "add", vector.dtype, value, moved)
        return value

    return vector(vector), build


def _define_reduction(name: str) -> Any:
    def reduce(typing: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            for shift in (8, 4, 2, 1):
                other = _shuffle(builder, value, value, (lane ^ shift for lane in range(LANES)))
                value = _apply(builder, name, vector.dtype, value, other)
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), build

    return intrinsic(reduce)


def _define_shuffle(order: list[int]) -> Any:
    def rearrange(typing: Any, first: Any, second: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _shuffle(builder, args[0], args[1], order)

        return first(first, first), build

    return intrinsic(rearrange)


reduce_sum = _define_reduction("add")
reduce_min = _define_reduction("min")
reduce_max = _define_reduction("max")

# Each takes two vectors, treated as 32 consecutive lanes.
take_even = _define_shuffle(list(range(0, 32, 2)))
take_odd = _define_shuffle(list(range(1, 32, 2)))
zip_low = _define_shuffle([lane // 2 + LANES * (lane % 2) for lane in range(LANES)])
zip_high = _define_shuffle([8 + lane // 2 + LANES * (lane % 2) for lane in range(LANES)])
broadcast_last = _define_shuffle([LANES - 1] * LANES)
