"""Dask actors, each in a process of its own."""
