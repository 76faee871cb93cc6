"""Small tables that the forest's tests share."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from woodlot.data.load.frames import from_frame
from woodlot.data.table import Part, Table
from woodlot.store import documents


def generate_mixed_table(rows=1500, seed=0):
    """Every column type, with gaps, and three targets that depend on all of them."""
    random = np.random.default_rng(seed)
    town = random.integers(0, 60, rows)
    frame = pd.DataFrame(
        {
            "size": random.normal(size=rows),
            "serial": 2**24 + random.integers(0, 6, rows),
            "town": [f"town {number}" for number in town],
            "member": random.random(rows) < 0.4,
            "seen": pd.Timestamp("1968-01-01")
            + pd.to_timedelta(random.integers(0, 3_000_000, rows), "min"),
        }
    )
    signal = (
        frame["size"]
        + frame["serial"] % 2
        + 2 * np.random.default_rng(1).normal(size=60)[town]
        + frame["member"]
        + (frame["seen"].dt.day_of_week > 4)
        + random.normal(size=rows) / 4
    )
    for name in ("size", "town", "seen"):
        frame[name] = frame[name].mask(random.random(rows) < 0.08)
    targets = {
        "number": signal.rename("price"),
        "two": pd.Series(np.where(signal > 2, "yes", "no"), name="sold"),
        "many": pd.Series(np.array([3, 7, 10, 12, 20])[np.digitize(signal, [-1, 0.5, 2, 3])]),
    }
    return frame, targets


def store_table(directory, frame, target, parts=1, weight=None):
    """The frame and its target as a table in the store."""
    rows, columns = from_frame(frame.assign(label=target))
    directory.mkdir(parents=True)
    bounds = np.linspace(0, len(frame), parts + 1).astype(int).tolist()
    written_parts = []
    for number in range(parts):
        piece = rows[bounds[number] : bounds[number + 1]]
        pq.write_table(piece, directory / f"{number}.parquet")
        written_parts.append(Part(f"{number}.parquet", piece.num_rows))
    classify = target.dtype.kind != "f"
    table = Table(
        str(directory),
        tuple(written_parts),
        columns,
        documents.compute_digest(frame.assign(label=target).to_csv()),
        tuple(name for name in frame if name != weight),
        "label",
        "classify" if classify else "regress",
        tuple(sorted(set(target.tolist()))) if classify else (),
        weight=weight,
    )
    table.save()
    return table
