"""A pipeline's origin, which distinguishes it from other pipelines of the same name.

It is the pipeline's file, or its sources if a command generated it from them.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from woodlot.schemas.locations import to_absolute

_DATE = re.compile(r"\{\s*date[^}]*\}")
_FRAME = re.compile(r"/frames/frame-[0-9a-f]{32}\.parquet$")


def derive_origin(sources: Iterable[str]) -> str:
    """Return the date-independent origin for `sources`: the first, plus a hash of any others."""
    addresses = list(
        dict.fromkeys(to_absolute(_DATE.sub("{date}", source)).rstrip("/") for source in sources)
    )
    if len(addresses) < 2:
        return "".join(addresses)
    return f"{addresses[0]}+{hashlib.sha256(repr(addresses[1:]).encode()).hexdigest()[:6]}"


def list_first_sources(stages: Mapping[str, Any]) -> list[str]:
    """Return the sources of the first of `stages` that has any. DataFrames are ignored."""
    for stage in stages.values():
        if setting := stage.get("source"):
            entries = setting if isinstance(setting, list | tuple) else [setting]
            paths = (
                os.fspath(source) for source in entries if isinstance(source, str | os.PathLike)
            )
            return [source for source in paths if not _FRAME.search(source)]
    return []
