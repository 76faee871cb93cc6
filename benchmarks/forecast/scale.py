"""30,000 daily series of three years, through the command, on two workers of 3 GB."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.forecast import panels
from benchmarks.overhead import NO_TELEMETRY
from benchmarks.scale import WOODLOT, run_monitored

_ITEMS, _DAYS = 500, 1095


def _write(path: Path, stores: int) -> None:
    """A store at a time. Every series has all three years."""
    writer = None
    for store in range(stores):
        frame = panels.generate_retail(1, _ITEMS, _DAYS, seed=store, fractions=(0.6, 0, 0, 0.4))
        rows = panels.as_known(frame).assign(store=f"store {store:03}")
        table = pa.Table.from_pandas(rows.sort_values("date"), preserve_index=False)
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()


def run(model: str, series: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(NO_TELEMETRY, WOODLOT_HOME=f"{directory}/store")
        _write(Path(directory, "shop.parquet"), series // _ITEMS)
        stages = {
            "data": {"kind": "series", "source": "shop.parquet", **panels.RETAIL_COLUMNS},
            "forecaster": {"kind": "forecaster", "series": "data", "model": model, "horizon": 28},
            "forecast": {"kind": "forecast", "model": "forecaster", "series": "data"},
        }
        cluster = {"kind": "local", "workers": 2, "cores": 1, "memory": "3GB"}
        path = Path(directory, "pipeline.yaml")
        path.write_text(json.dumps({"cluster": cluster, "stages": stages}))
        result, seconds, peaks, workers = run_monitored([*WOODLOT, "run", path, "--json"])
        with open(result["exports"]["forecast"]) as lines:
            assert sum(1 for _ in lines) == 1 + series * 28
    weighted_rows = [row for row in result.get("candidates", []) if row["weight"]]
    return {
        "series": series,
        "steps": sum(result["rows"].values()),
        "seconds": seconds,
        "stages": {stage["name"]: stage["seconds"] for stage in result["stages"]},
        "metrics": result["metrics"],
        "methods": sorted({row["method"].split(",")[0] for row in weighted_rows} - {"blend"}),
        "workers_seen": workers,
        **peaks,
    }
