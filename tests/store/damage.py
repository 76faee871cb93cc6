"""The ways in which a file goes bad."""

import random
from pathlib import Path

WAYS = ("removed", "truncated", "zeroed", "flipped")


def damage_file(path, way="zeroed", draw=None):
    """In place, so that a process which has the file open or mapped meets it too."""
    path, draw = Path(path), draw or random.Random(0)
    size = path.stat().st_size
    if way == "removed" or not size:
        path.unlink()
        return
    offset = draw.randrange(size)
    with open(path, "r+b") as file:
        if way == "truncated":
            file.truncate(offset)
            return
        file.seek(offset)
        old = file.read(4096 if way == "zeroed" else 1)
        file.seek(offset)
        zeroes = way == "zeroed" and any(old)
        file.write(bytes(len(old)) if zeroes else bytes([old[0] ^ 1 << draw.randrange(8)]))
