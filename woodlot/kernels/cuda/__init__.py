"""The CUDA runtime: a GPU through CuPy, the NVRTC compiler and CUDA error messages."""
