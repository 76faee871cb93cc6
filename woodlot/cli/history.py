"""The commands that list, compare and remove runs."""

import datetime as dt
from typing import Annotated

from typer import Argument, Option

from woodlot.cli.options import AsJson
from woodlot.cli.terminal import format_table, print_json, print_result
from woodlot.errors import InputError
from woodlot.schemas.cluster import to_seconds
from woodlot.store import cleanup, comparison, pipelines
from woodlot.store.artifacts import OTHER_STORE_HINT, Store
from woodlot.store.recipes import format_value
from woodlot.store.runs import Run, Runs
from woodlot.units import format_count, format_duration, format_metric, format_size

RunName = Annotated[str, Argument(metavar="RUN", help="An id or the end of one; last; last~1.")]


def runs(
    name: Annotated[str | None, Argument(help="Only this pipeline's runs.")] = None,
    limit: Annotated[int, Option(min=1, help="How many, newest first.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the runs in the store."""
    store = Store.get_default()
    histories = pipelines.group_by_pipeline(Runs(store).list_runs()[0], store.root)
    labels = {
        run.id: (run, history.label)
        for history in histories
        if name is None or history.matches_label(name)
        for run in history.runs
    }
    selected = [labels[run_id] for run_id in sorted(labels, reverse=True)[:limit]]
    if as_json:
        entries = [
            run.result
            | {"run": run.id, "name": run.name, "pipeline": label}
            | {"status": run.state, "error": run.error}
            for run, label in selected
        ]
        print_json({"runs": entries})
    elif selected:
        header = ("run", "pipeline", "started", "status", "time", "result")
        print_result(
            format_table([header, *(_format_run_row(*entry) for entry in selected)], right=(4,))
        )
    else:
        print_result(f"There are no runs in {store.root}.\n{OTHER_STORE_HINT}")


def _format_run_row(run: Run, label: str) -> tuple[str, ...]:
    started = f"{dt.datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}"
    metrics, prefix = run.result.get("metrics", {}), "training " * ("held_out" in run.result)
    scores = [f"{prefix}{name} {format_metric(value)}" for name, value in metrics.items()]
    result = run.error.partition("\n")[0][:80] or "".join(scores[:1])
    return run.id, label, started, run.state, format_duration(run.updated - run.started), result


def diff(old: RunName, new: RunName, as_json: AsJson = False) -> None:
    """Compare two runs: their settings, their data and their metrics."""
    records = Runs(Store.get_default())
    changes = comparison.compare_runs(records.find(old), records.find(new))
    if as_json:
        print_json(changes)
        return
    print_result(" → ".join(changes["runs"]))
    settings = [
        f"{k}: {format_value(old_value)} → {format_value(new_value)}"
        for k, (old_value, new_value) in changes["settings"].items()
    ]
    for title, lines in (("Settings", settings), ("Data", changes["data"])):
        print_result(f"\n{title}" + "".join(f"\n  {line}" for line in lines or ["the same"]))
    rows = [
        (
            f"  {name}",
            format_metric(old_value),
            "→",
            format_metric(new_value),
            "" if None in (old_value, new_value) else f"{new_value - old_value:+.4g}",
        )
        for name, (old_value, new_value) in changes["metrics"].items()
    ]
    if rows:
        print_result("\nMetrics\n" + format_table(rows, right=(1, 3, 4)))
    if changes["same_model"]:
        print_result("\nThe two models are identical.")


def clean(
    name: Annotated[str | None, Argument(help="Remove only this pipeline's runs.")] = None,
    keep: Annotated[int, Option(min=0, help="Completed runs to keep of each pipeline.")] = 5,
    older_than: Annotated[str, Option(help="Remove only runs older than this, as in 30d.")] = "0s",
    dry_run: Annotated[bool, Option("--dry-run", help="List it all, and remove nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old runs, and whatever no kept or running run needs."""
    try:
        age = to_seconds(older_than)
    except ValueError as error:
        raise InputError(f"--older-than {older_than}: {error}.") from None
    store = Store.get_default()
    removals = cleanup.clean(store, keep, age, dry_run, name)
    if as_json:
        print_json({"dry_run": dry_run, "removed": [removal.to_json() for removal in removals]})
        return
    if removals:
        rows = [
            (
                removal.description,
                format_size(removal.bytes),
                removal.address.removeprefix(store.get_path("")),
            )
            for removal in removals
        ]
        print_result(format_table(rows, right=(1,)))
    freed = format_size(sum(removal.bytes for removal in removals))
    print_result(
        f"{'Would remove' if dry_run else 'Removed'} "
        f"{format_count(len(removals), 'folder')}, {freed}."
    )
