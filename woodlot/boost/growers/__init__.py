"""The `Grower` protocol, and its CPU and CUDA implementations."""
