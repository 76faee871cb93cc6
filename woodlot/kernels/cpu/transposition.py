"""Transposes 16 x 16 blocks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from woodlot.kernels.cpu.simd import LANES, Vector, build_vector_address

_HALF = LANES // 2
_ZIPS = [
    ir.VectorType(ir.IntType(32), LANES)([first + i // 2 + LANES * (i % 2) for i in range(LANES)])
    for first in (0, _HALF)
]


@intrinsic
def transpose(typing: Any, source: Any, row_step: Any, last: Any, out: Any, step: Any) -> Any:
    """Stores the 16 columns of `source` in `out`, `step` apart. Reads no row beyond `last`."""
    vector = Vector(source.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, indices = [], [ir.IntType(64)(index) for index in range(LANES)]
        for index in indices:
            row = builder.select(builder.icmp_signed("<", index, args[2]), index, args[2])
            address = build_vector_address(
                context, builder, args[0], builder.mul(row, args[1]), vector
            )
            rows.append(builder.load(address, align=1))
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(rows[:_HALF], rows[_HALF:], strict=True)
            rows = [builder.shuffle_vector(*pair, order) for pair in pairs for order in _ZIPS]
        for index, column in zip(indices, rows, strict=True):
            address = build_vector_address(
                context, builder, args[3], builder.mul(index, args[4]), vector
            )
            builder.store(column, address, align=1)

    return types.void(source, types.int64, types.int64, source, types.int64), build


@intrinsic
def store_bytes(typing: Any, start: Any, index: Any, vector: Any) -> Any:
    """Stores the low byte of each lane of `vector` at `start[index:]`."""
    narrow = Vector(types.int8)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = builder.trunc(args[2], context.get_value_type(narrow))
        builder.store(
            low, build_vector_address(context, builder, args[0], args[1], narrow), align=1
        )

    return types.void(start, types.int64, Vector(types.int32)), build
