"""Measures the linear stage: `python -m benchmarks.linear --help`."""
