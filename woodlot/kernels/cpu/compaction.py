"""Stream compaction of a vector's selected lanes, with AVX-512 and AVX2 variants."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from woodlot.kernels.cpu import compiler
from woodlot.kernels.cpu.simd import (
    LANES,
    Vector,
    build_vector_address,
    call_function,
    get_type_suffix,
)

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_HALF = LANES // 2


def _define_feature_test(feature: str) -> Any:
    def has_feature(typing: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return ir.IntType(1)(_has_target_feature(context, feature))

        return types.boolean(), build

    return intrinsic(has_feature)


def _has_target_feature(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


has_avx512, has_avx2 = _define_feature_test("avx512f"), _define_feature_test("avx2")


@intrinsic
def compress(typing: Any, vector: Any, mask: Any) -> Any:
    """Returns the lanes of `vector` that `mask` selects, in order.

    The other lanes are undefined.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.experimental.vector.compress.{get_type_suffix(vector.dtype)}"
        vector_type = args[0].type
        return call_function(builder, name, vector_type, *args, vector_type(ir.Undefined))

    return vector(vector, mask), build


@intrinsic
def store_masked(typing: Any, start: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Stores the lanes of `vector` that `mask` selects, each at `start[index + lane]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = build_vector_address(context, builder, args[0], args[1], vector)
        name = f"llvm.masked.store.{get_type_suffix(vector.dtype)}.p0"
        call_function(builder, name, ir.VoidType(), args[2], address, _I32(1), args[3])

    return types.void(start, types.int64, Vector(start.dtype), mask), build


def _get_permutation_table(module: Any) -> Any:
    """Returns a table of the selected lane indices, one byte each, for every 8-bit mask."""
    packed = [
        sum(lane << 8 * rank for rank, lane in enumerate(i for i in range(_HALF) if mask >> i & 1))
        for mask in range(1 << _HALF)
    ]
    table = ir.Constant(ir.ArrayType(_I64, len(packed)), packed)
    return module.globals.get("lane_orders") or compiler.global_constant(
        module, "lane_orders", table
    )


@intrinsic
def store_compressed(typing: Any, start: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Stores the lanes that `mask` selects at `start[index:]`. May overwrite up to 16 elements.

    Requires `has_avx2`: AVX2 has no compress, but can permute eight lanes by a table.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _has_target_feature(context, "avx2"):
            return
        half_type, offset = ir.VectorType(_I32, _HALF), args[1]
        mask_bits = builder.zext(builder.bitcast(args[3], ir.IntType(LANES)), _I64)
        for first in (0, _HALF):
            half_mask = builder.and_(builder.lshr(mask_bits, _I64(first)), _I64(255))
            packed = builder.load(
                builder.gep(_get_permutation_table(builder.module), [_I64(0), half_mask])
            )
            order = builder.zext(builder.bitcast(packed, ir.VectorType(_I8, _HALF)), half_type)
            half_indices = ir.Constant(half_type, list(range(first, first + _HALF)))
            half = builder.shuffle_vector(args[2], args[2], half_indices)
            moved = call_function(builder, "llvm.x86.avx2.permd", half_type, half, order)
            address = builder.bitcast(builder.gep(args[0], [offset]), half_type.as_pointer())
            builder.store(moved, address, align=1)
            offset = builder.add(offset, builder.ctpop(half_mask))

    return types.void(start, types.int64, Vector(types.int32), mask), build
