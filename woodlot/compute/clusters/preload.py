"""Imported by the process that workers are forked from, so that each starts ready."""

import importlib
import os

from woodlot.compute import child_process

with child_process.pause_garbage_collection():
    for _module in ["distributed.nanny", *os.environ.get("WOODLOT_PRELOAD", "").split()]:
        importlib.import_module(_module)
