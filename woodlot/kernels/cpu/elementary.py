"""`exp` and `log` from basic arithmetic alone, which every device rounds identically.

The relative error is below 1e-14. `cuda/elementary.cuh` performs the same operations.
"""

import math
from typing import Any

from woodlot.kernels.cpu.casts import float64
from woodlot.kernels.cpu.compiler import inlined
from woodlot.kernels.cpu.pointers import bits_double, double_bits

_ROUNDER = 1.5 * 2**52
_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_TERMS = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_LOG_TERMS = tuple(2 / power for power in range(17, 0, -2))


@inlined
def _evaluate_polynomial(terms: Any, x: Any) -> Any:
    total = terms[0]
    for term in terms[1:]:
        total = total * x + term
    return total


@inlined
def exp(x: Any) -> Any:
    """Returns e ** `x`. `x` is clipped to ±700, so the result is never zero or infinite."""
    x = -700.0 if x < -700.0 else x
    x = 700.0 if x > 700.0 else x
    rounded = x * _LOG2_E + _ROUNDER
    exponent = rounded - _ROUNDER
    remainder = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    return _evaluate_polynomial(_EXP_TERMS, remainder) * bits_double(
        double_bits(rounded) + 1023 << 52
    )


@inlined
def log(x: Any) -> Any:
    """Returns the natural logarithm of `x`, which must be positive and normal."""
    exponent = double_bits(x) - _SQRT_HALF_BITS >> 52
    mantissa = bits_double(double_bits(x) - (exponent << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    mantissa_log = ratio * _evaluate_polynomial(_LOG_TERMS, ratio * ratio)
    return float64(exponent) * _LN2_HIGH + (float64(exponent) * _LN2_LOW + mantissa_log)
