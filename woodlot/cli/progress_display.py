"""A run in the terminal: a bar while a stage is long, a line when it ends, then a summary."""

from itertools import compress
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from woodlot.cli.terminal import escape_controls, format_table, print_result
from woodlot.data.formatting import shorten_address
from woodlot.flows.result import Observer, Result
from woodlot.schemas.leaderboard import format_leaderboard_rows
from woodlot.schemas.summary import (
    format_period_rows,
    format_score_rows,
    format_segment_rows,
    get_score_title,
)
from woodlot.store.artifacts import Manifest
from woodlot.store.runs import Run, StageRecord
from woodlot.units import format_duration

_MAX_DAYS = 14


class TerminalObserver(Observer):
    """Writes to standard error, which leaves standard output to the result."""

    def __init__(self, stages: list[str]) -> None:
        self._width = max(map(len, stages))
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(24),
            TextColumn("{task.fields[count]}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._bars: dict[str, TaskID] = {}
        self._add_bar("", "starting")
        self.resume_command: str | None = None

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self._console.is_terminal:
            self._progress.stop()

    def on_message(self, message: str) -> None:
        self._console.print(escape_controls(message))

    def on_warning(self, message: str) -> None:
        self._console.print(escape_controls(f"warning: {message}"), style="yellow")

    def on_stage_start(self, stage: StageRecord) -> None:
        self._remove_bar("")
        self._add_bar(stage.name, stage.name)

    def on_progress(self, stage: str, label: str, done: int, total: int) -> None:
        if (bar := self._bars.get(stage)) is not None:
            count = escape_controls(f"{done:,}/{total:,} {label}")
            # Never quite complete: Rich would stop the clock, though the stage goes on.
            self._progress.update(bar, completed=done, total=total + 1e-6, count=count)

    def on_stage_end(self, stage: StageRecord, manifest: Manifest) -> None:
        self._remove_bar(stage.name)
        elapsed = format_duration(stage.seconds) if stage.status == "ran" else "reused"
        reason_suffix = (
            f"  ({stage.rerun_reason})"
            if stage.rerun_reason not in ("", "first run", "it always runs")
            else ""
        )
        self.on_message(
            f"{stage.name:<{self._width}}  {elapsed:>7}  {manifest.headline}{reason_suffix}"
        )
        for notice in manifest.notices:
            warning = notice["level"] == "warning"
            line = f"  {'warning: ' * warning}{notice['message']}".replace("\n", "\n  ")
            self._console.print(escape_controls(line), style="yellow" if warning else "dim")

    def on_failure(self, run: Run) -> None:
        self.resume_command = run.command

    def _add_bar(self, key: str, description: str) -> None:
        self._bars[key] = self._progress.add_task(description, total=None, count="")

    def _remove_bar(self, key: str) -> None:
        if (bar := self._bars.pop(key, None)) is not None:
            self._progress.remove_task(bar)


def show_summary(result: Result) -> None:
    """Print the leaderboards, metrics and output paths of `result`."""
    for board in result.get("leaderboards", ()):
        rows = list(format_leaderboard_rows(board))
        print_result(
            f"\nOn {board['scored_on']}:\n" + format_table(rows, right=range(1, len(rows[0]) - 1))
        )
    if result.metrics:
        scored = result.scored["stage"] if result.scored and "leaderboards" in result else ""
        heading = (scored, get_score_title(result), "95% interval", "baseline")
        filled = (True, True, bool(result.intervals), True)
        lines = [list(compress(line, filled)) for line in (heading, *format_score_rows(result))]
        print_result("\n" + format_table(lines, right=(1, 2, 3)))
        if result.model and result.scored and result.scored["model_digest"] != result.model_digest:
            stage, directory = result.scored["stage"], shorten_address(result.scored["model"])
            refits = [entry["folder"] for entry in result.stages if entry["kind"] == "refit"]
            model_label = "refitted model" if result.model in refits else "model"
            print_result(
                f'Stage "{stage}" scored {directory}, which is not the {model_label} below.'
            )
    for name, segments in result.get("segments", {}).items():
        rows = list(format_segment_rows(name, segments))
        print_result("\n" + format_table(rows, right=range(1, len(rows[0]))))
    if "monitored" in result:
        rows = list(format_period_rows(result.monitored["days"][-_MAX_DAYS:]))
        print_result("\n" + format_table(rows, right=range(2, len(rows[0]) - 1)))
    addresses = {"model": result.model, **result.exports, "report": result.report}
    print_result(
        "\n"
        + format_table(
            (name, shorten_address(address)) for name, address in addresses.items() if address
        )
    )
