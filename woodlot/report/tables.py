"""Describes a run's loaded tables, with the role of each column."""

from collections.abc import Mapping
from typing import Any

from woodlot.errors import DamageError
from woodlot.store import documents, files
from woodlot.store.artifacts import TABLE_FILE, Manifest
from woodlot.store.runs import Run


def describe_tables(run: Run, manifests: Mapping[str, Manifest]) -> dict[str, dict[str, Any]]:
    """Return the description of each table that `run` loaded or queried, by stage name."""
    tables = {
        stage.name: _read_description(manifests[stage.name])
        for stage in run.stages
        if stage.name in manifests and "validation" in manifests[stage.name].summary
    }
    for name, table in tables.items():
        table["roles"] = dict.fromkeys((column["name"] for column in table["columns"]), "source")
        table["roles"] |= dict.fromkeys(table.get("ids", ()), "id") | {
            table.get("weight"): "weight"
        }
        # Nothing trains on a table without a target, and any of its columns may hold labels.
        feature_role = "feature" if table.get("target") else "input"
        table["roles"] |= dict.fromkeys(table.get("features", ()), feature_role)
        for query in _list_downstream_queries(run, name):
            if target := tables.get(query, {}).get("target"):
                table["roles"][target] = f"target of {query}"
        table["roles"][table.get("target")] = "target"
    return tables


def _list_downstream_queries(run: Run, name: str) -> list[str]:
    """Return the `sql` stages of `run` that read the stage `name`, directly or through others."""
    reached = [name]
    for stage in run.stages:
        if stage.kind == "sql" and not set(reached).isdisjoint(stage.inputs.values()):
            reached.append(stage.name)
    return reached[1:]


def _read_description(manifest: Manifest) -> dict[str, Any]:
    """Return a loaded table's `table.json` and summary line, read without Arrow."""
    try:
        description = documents.read(files.join(manifest.outputs[""].folder, TABLE_FILE), None)
    except (KeyError, FileNotFoundError, DamageError):
        description = {"columns": []}
    return {**description, "headline": manifest.headline, "query": manifest.summary.get("query")}
