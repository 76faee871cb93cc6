"""Makes a stored table from others, with a query on DuckDB."""
