"""Plain `dask scheduler` and `dask worker` services, submitted through skein."""
