"""The Numba and CUDA runtimes on which every kernel is compiled and launched."""
