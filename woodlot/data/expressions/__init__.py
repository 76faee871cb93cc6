"""SQL expressions over one row, as `derive` and `where` give them. Importing a module here imports
DuckDB, so others do that only once they hold an expression."""
