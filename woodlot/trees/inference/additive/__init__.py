"""CPU inference for boosted trees, whose leaf values are summed."""
