"""Starts the local Dask cluster, connects to any cluster, and checks its workers."""
