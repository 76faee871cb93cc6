"""Runs at the start of each Python process that a test starts, through PYTHONPATH.

Most of such a process's time is imports, a quarter of which is garbage collection that frees
nothing. The `woodlot` command makes the same two settings for itself.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)  # Skips the collection at exit.
