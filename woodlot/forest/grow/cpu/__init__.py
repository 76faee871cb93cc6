"""The Numba grower: one thread grows one tree, depth first."""
