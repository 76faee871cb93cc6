"""The Numba kernels of boosting. `boost/cuda` does the same work on rows on a GPU."""
