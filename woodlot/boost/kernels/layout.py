"""The arrays that pass between the grower and the shards. Imports nothing heavy.

A tree grows as a list of splits. Split `n` makes leaf `n + 1` of the side with fewer rows, and the
other side keeps its parent's number; so only the rows that move need a histogram.

A split is int32 words: the fields below, then a bit for each bin of a set, 1 if it goes right.
A histogram is three int64 planes, with every feature's bins end to end in each.
"""

LEAF, FEATURE, CUT, FLAGS, SET = range(5)
MOVES_RIGHT, NEEDS_HISTOGRAM = 4, 8
"""In `FLAGS`, beside those of `woodlot.kernels.flags`."""

GRADIENT, HESSIAN, COUNT = range(3)
SCALED_BITS = 30
"""Gradients and hessians are scaled by a power of two, and truncated to this many bits."""

VALUE, ROWS, WEIGHT, GAIN = range(4)
"""A leaf's float64 fields. `GAIN` is that of the split which made it."""

MAXIMA, EXPONENTS = 2, 256
"""A shard's report: the bits of its maximum gradient and hessian, then its validation loss as the
sum of the mantissas for each float32 exponent, which adds exactly.
"""

DIGIT_BITS, DIGITS = 11, 2**11
"""Quantiles are found from the leading bits of float32 residuals, `DIGIT_BITS` at a time."""
