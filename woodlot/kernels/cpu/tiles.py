"""Numba SIMD intrinsics that apply a tree split to a tile of 256 rows.

A tile holds one byte per row, its label: the index of the leaf that the row has reached so far.
It occupies four AVX-512 or eight AVX2 registers. `trees.inference.additive` uses it.

A scalar byte is passed as an int32 that repeats it four times, so that a load can broadcast it.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

TILE = 256
_VECTOR_BYTES = 64
"""LLVM divides a vector of this many bytes well among narrower registers, but not a longer one."""
_I32 = ir.IntType(32)
_BYTES, _WORDS = (
    ir.VectorType(ir.IntType(8), _VECTOR_BYTES),
    ir.VectorType(_I32, _VECTOR_BYTES // 4),
)
_PARTS = ir.ArrayType(_BYTES, TILE // _VECTOR_BYTES)


class _Tile(types.Type):
    def __init__(self) -> None:
        super().__init__("Tile")


@register_model(_Tile)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: _Tile) -> None:
        super().__init__(manager, tile, _PARTS)


_TILE, _REPEATED_BYTE = _Tile(), types.int32


def _broadcast(builder: Any, word: Any) -> Any:
    first_lane = builder.insert_element(_WORDS(None), word, _I32(0))
    return builder.bitcast(builder.shuffle_vector(first_lane, first_lane, _WORDS(None)), _BYTES)


def _relabel(builder: Any, labels: Any, old: Any, new: Any, get_mask: Callable[[int], Any]) -> Any:
    old, new = _broadcast(builder, old), _broadcast(builder, new)
    for part_index in range(_PARTS.count):
        part = builder.extract_value(labels, part_index)
        matches = builder.and_(builder.icmp_signed("==", part, old), get_mask(part_index))
        labels = builder.insert_value(labels, builder.select(matches, new, part), part_index)
    return labels


@intrinsic
def create_zeros(typing: Any) -> Any:
    """Returns a tile of zeros."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _PARTS(None)

    return _TILE(), build


@intrinsic
def store_labels(typing: Any, output_pointer: Any, labels: Any) -> Any:
    """Stores the tile `labels` at `output_pointer`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[1], builder.bitcast(args[0], _PARTS.as_pointer()), align=1)

    return types.void(output_pointer, _TILE), build


@intrinsic
def relabel_above(
    typing: Any, labels: Any, old: Any, new: Any, bins_pointer: Any, bias: Any, threshold: Any
) -> Any:
    """Changes the label `old` to `new` where `bin + bias > threshold`, in wrapping signed bytes.

    `bias` is -1 to send missing values right, and otherwise 0.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = builder.bitcast(args[3], _BYTES.as_pointer())
        bias, threshold = _broadcast(builder, args[4]), _broadcast(builder, args[5])

        def compare_part(part_index: int) -> Any:
            values = builder.load(builder.gep(parts, [_I32(part_index)]), align=1)
            return builder.icmp_signed(">", builder.add(values, bias), threshold)

        return _relabel(builder, args[0], args[1], args[2], compare_part)

    return _TILE(
        _TILE, _REPEATED_BYTE, _REPEATED_BYTE, bins_pointer, _REPEATED_BYTE, _REPEATED_BYTE
    ), build


@intrinsic
def relabel_marked(typing: Any, labels: Any, old: Any, new: Any, row_bitmask: Any) -> Any:
    """Changes the label `old` to `new` where a bit is set in the four int64 of `row_bitmask`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def get_part_mask(part_index: int) -> Any:
            bits = builder.extract_value(args[3], part_index)
            return builder.bitcast(bits, ir.VectorType(ir.IntType(1), _VECTOR_BYTES))

        return _relabel(builder, args[0], args[1], args[2], get_part_mask)

    return _TILE(
        _TILE, _REPEATED_BYTE, _REPEATED_BYTE, types.UniTuple(types.int64, TILE // 64)
    ), build
