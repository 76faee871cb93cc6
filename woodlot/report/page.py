"""One self-contained page for a run, built only from its record and its artifacts' manifests."""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
import yaml
from markupsafe import Markup

from woodlot import units
from woodlot.report import charts, distribution, graph, study
from woodlot.report.tables import describe_tables
from woodlot.report.timeline import draw_timeline
from woodlot.schemas.leaderboard import build_leaderboards, format_leaderboard_rows
from woodlot.schemas.summary import format_period_rows, format_segment_rows
from woodlot.store import files
from woodlot.store.artifacts import Manifest
from woodlot.store.lineage import find_ancestors
from woodlot.store.runs import Run, Runs

REPORT_FILE = "report.html"
_MAX_WORD_LENGTH = 32


def write_report(run: Run, manifests: Mapping[str, Manifest], runs: Runs) -> str:
    """Write the report of `run` and its `manifests` to the run's directory. Return the path."""
    address = files.join(runs.get_directory(run.id), REPORT_FILE)
    files.write_bytes(address, render(run, manifests, runs).encode())
    return address


@cache
def get_environment() -> jinja2.Environment:
    """Return the environment of the report's templates, which escapes all text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("woodlot.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=units.format_metric,
        duration=units.format_duration,
        clipped=charts.truncate_middle,
        drawn=Markup,
    )
    environment.filters.update(foldable=_insert_word_breaks)
    environment.globals.update(
        studies=study, charts=charts, draw_timeline=draw_timeline, distribution=distribution
    )
    environment.globals.update(
        format_leaderboard_rows=format_leaderboard_rows,
        format_segment_rows=format_segment_rows,
        format_period_rows=format_period_rows,
        label_loss_curves=_label_loss_curves,
    )
    return environment


def compile_templates() -> None:
    """Compile and cache every template, ahead of the first report."""
    for name in get_environment().list_templates():
        get_environment().get_template(name)


def render(run: Run, manifests: Mapping[str, Manifest], runs: Runs) -> str:
    """Return the report of `run` as HTML. `manifests` has each stage's manifest, by name."""
    stages = [
        (stage.name, manifests[stage.name]) for stage in run.stages if stage.name in manifests
    ]
    ancestors = find_ancestors(runs.store, (manifest.key for manifest in manifests.values()))
    model_inputs = {stage.name: stage.inputs.get("model") for stage in run.stages}
    template = get_environment().get_template("page.html")
    return template.render(
        run=run,
        manifests=manifests,
        stages=stages,
        boards=build_leaderboards(
            run.pipeline["stages"], {name: manifest.summary for name, manifest in stages}
        ),
        started=f"{dt.datetime.fromtimestamp(run.started, dt.UTC):%Y-%m-%d %H:%M} UTC",
        seconds=max((stage.started + stage.seconds for stage in run.stages), default=0)
        - run.started,
        graphs=[_draw_stage_graph(run, for_phone) for for_phone in (False, True)],
        lineage=manifests
        and [graph.draw_lineage(ancestors.values(), for_phone) for for_phone in (False, True)],
        evaluated_models=model_inputs,
        refits=[
            {"name": name, "original": model_inputs[name]}
            for name, manifest in stages
            if manifest.kind == "refit"
        ],
        notices=[(name, notice) for name, manifest in stages for notice in manifest.notices],
        tables=describe_tables(run, manifests).items(),
        sources={
            source: details
            for _, manifest in stages
            for source, details in manifest.recipe["sources"].items()
        },
        pipeline=yaml.safe_dump(run.pipeline, sort_keys=False, allow_unicode=True),
        command=runs.format_command(run.id),
    )


def _insert_word_breaks(text: object) -> Markup:
    """Return `text` with break points in long paths and digests, which a cell would not wrap."""

    def split_word(word: str) -> list[str]:
        if len(word) <= _MAX_WORD_LENGTH:
            return [word]
        return re.findall(rf"[^/_]{{1,{_MAX_WORD_LENGTH}}}[/_]*|[/_]+", word)

    return Markup(" ").join(Markup("<wbr>").join(split_word(word)) for word in str(text).split())


def _label_loss_curves(model: Mapping[str, Any]) -> dict[str, Sequence[float]]:
    """Return the loss curves of the `model` description, by legend label.

    A table model validates on a holdout of its own, and not on a search's validation rows.
    """
    curves: Mapping[str, Sequence[float]] | Sequence[float] = model.get("loss_curve") or {}
    if not isinstance(curves, Mapping):
        return {"training": curves}
    labels = {} if model.get("task") == "forecast" else {"validation": "internal holdout"}
    return {labels.get(name, name): losses for name, losses in curves.items()}


def _draw_stage_graph(run: Run, for_phone: bool) -> Markup:
    names = {stage.name for stage in run.stages}
    boxes = {}
    for stage in run.stages:
        parents = sorted(
            names & {reference.partition(".")[0] for reference in stage.inputs.values()}
        )
        status_text = (
            units.format_duration(stage.seconds) if stage.status == "ran" else stage.status
        )
        boxes[stage.name] = graph.Box(
            stage.name, f"{stage.kind} · {status_text}", stage.status, parents
        )
    return graph.draw_graph(boxes, "The stages", for_phone=for_phone)
