"""PaddleTS, in a child process. Only `child`, `networks` and `shim` run there."""
