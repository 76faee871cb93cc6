"""The Numba runtime: compilation, caching, SIMD intrinsics, hashing and a thread pool."""
