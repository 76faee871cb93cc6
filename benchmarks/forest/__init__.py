"""The CPU forest beside its peers. Run `python -m benchmarks.forest --help`."""
