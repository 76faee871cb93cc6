"""The bits that describe splits and features. `cuda/common.cuh` has the same."""

MISSING_RIGHT = 1
IS_SET = 2
FLAG_BITS = 2
"""A split's first word is its feature, shifted left by this, and the two flags above."""

WIDE = 1
HAS_MISSING = 2
CATEGORICAL = 4
"""A feature's traits. A `WIDE` feature has two bytes per cell."""
