"""The commands that run a pipeline."""

import os
import shlex
import signal
import sys
from functools import partial
from typing import Annotated, Any

from typer import Option

from woodlot import families
from woodlot.cli import options
from woodlot.cli.options import (
    AsJson,
    Assignments,
    Date,
    Force,
    PipelineFile,
    Workers,
    split_columns,
)
from woodlot.errors import WoodlotError
from woodlot.flows.planning import templates
from woodlot.schemas.overrides import Override, parse_overrides

Family = Annotated[
    str, Option(metavar="FAMILY", help=f"One of {', '.join(families.list_kinds())}.")
]
TableFamily = Annotated[
    str | None,
    Option(
        metavar="FAMILY",
        help=f"One of {', '.join(families.list_table_kinds())}; or auto, a blend of them. By "
        "default auto, or forest if --set has a forest's own setting.",
    ),
]
ModelSettings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting of the model, or STAGE.KEY=VALUE."),
]


def run(
    pipeline: PipelineFile,
    assignments: Assignments = None,
    workers: Workers = None,
    date: Date = None,
    force: Force = False,
    as_json: AsJson = False,
    watch: Annotated[
        bool, Option("--watch", help="Run again whenever the file or a source changes.")
    ] = False,
) -> None:
    """Run a pipeline file. A stage whose inputs, settings and code are unchanged is reused."""
    execute_pipeline(pipeline, parse_overrides(assignments), workers, date, force, as_json, watch)


def train(
    data: options.Data,
    target: options.Target = None,
    test: options.Test = None,
    model: TableFamily = None,
    task: options.Task = None,
    exclude: options.Exclude = None,
    features: Annotated[
        list[str] | None, Option(metavar="COLS", help="The only columns to learn from.")
    ] = None,
    id: options.Ids = None,
    assignments: ModelSettings = None,
    workers: Workers = None,
    date: Date = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train, evaluate and export a model, in stages called data, split, auto, score, export."""
    load = templates.drop_unset_settings(
        target=target,
        task=task,
        exclude=split_columns(exclude),
        features=split_columns(features),
        id=split_columns(id),
    )
    model = model or templates.choose_default_model(assignments)
    template = templates.build_training_template(data, load, model, test=test)
    execute_pipeline(
        template.document, template.resolve_overrides(assignments), workers, date, force, as_json
    )


def tune(
    data: options.Data,
    target: options.Target = None,
    model: Family = families.DEFAULT,
    trials: Annotated[int, Option(min=1, help="The first has the default settings.")] = 10,
    parallel: Annotated[int, Option(min=1, help="Trials that run at once.")] = 3,
    metric: Annotated[str | None, Option(help="By default log_loss, or rmse.")] = None,
    folds: Annotated[
        int | None, Option(metavar="N", min=2, help="Score trials by cross-validation.")
    ] = None,
    validation: Annotated[
        str | None,
        Option(metavar="SHARE", help="Rows to score trials on: 0.2 by default, or out_of_bag."),
    ] = None,
    test: options.Test = None,
    task: options.Task = None,
    exclude: options.Exclude = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Rows that share a value are held out together.")
    ] = None,
    time: Annotated[
        list[str] | None, Option(metavar="COL", help="The latest rows are held out.")
    ] = None,
    horizon: Annotated[int | None, Option(metavar="N", help="A forecaster's steps.")] = None,
    series: options.Series = None,
    known: options.Known = None,
    out: options.ForecastFile = None,
    assignments: ModelSettings = None,
    workers: Workers = None,
    date: Date = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Search a model's settings in a stage called tune, then refit and test the best."""
    request = templates.TuningRequest(
        data,
        model,
        target,
        time=split_columns(time),
        group=group,
        test=test,
        task=task,
        exclude=split_columns(exclude),
        horizon=horizon,
        series=split_columns(series),
        known=split_columns(known),
        out=out,
    )
    search = templates.drop_unset_settings(
        trials=trials, parallel=parallel, metric=metric, folds=folds
    )
    template = request.build_template(search)
    all_assignments = [*([f"validation={validation}"] if validation else []), *(assignments or [])]
    execute_pipeline(
        template.document,
        template.resolve_overrides(all_assignments),
        workers,
        date,
        force,
        as_json,
    )


def execute_pipeline(
    source: Any,
    overrides: list[Override],
    workers: int | None,
    date: str | None,
    force: bool,
    as_json: bool,
    watch: bool = False,
) -> None:
    """Run the pipeline file or dict `source` with `overrides`, repeatedly if `watch`."""
    from woodlot.cli.terminal import print_message
    from woodlot.flows.execution.run_context import load_pipeline

    # A shell leaves Ctrl-C ignored in a command that it starts in the background.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    read = partial(load_pipeline, source, overrides, date, workers)
    run_once = partial(_run_once, source, date, as_json)
    try:
        if watch:
            from woodlot.cli import loop

            loop.watch_pipeline(source, read, run_once, force)
        else:
            run_once(read(), force)
    except KeyboardInterrupt as stop:
        print_message(f"Stopped. {stop}".strip())
        sys.stdout.flush()
        os._exit(
            130
        )  # Python would wait for a thread that is deep in a kernel, or in the compiler.


def _run_once(
    source: Any,
    date: str | None,
    as_json: bool,
    pipeline: Any,
    force: bool,
    server: Any = None,
    shared_resources: Any = None,
) -> None:
    from woodlot.cli.progress_display import TerminalObserver, show_summary
    from woodlot.cli.terminal import print_json, print_message
    from woodlot.flows.execution.run_context import RunContext
    from woodlot.flows.local import start_run

    observer, command = (
        TerminalObserver(list(pipeline.stages)),
        _build_resume_command(source, pipeline, date),
    )
    try:
        with observer:
            result = start_run(
                RunContext(pipeline, force, observer, command, shared_resources), server
            )
    except BaseException as error:
        if observer.resume_command is None or (server and isinstance(error, WoodlotError)):
            raise
        resume = f"To resume, with finished work kept: {observer.resume_command}"
        if isinstance(error, WoodlotError):
            raise type(error)(f"{error}\n{resume}") from None
        if isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(resume) from None
        print_message(resume)
        raise
    print_json(result) if as_json else show_summary(result)
    sys.stdout.flush()


def _build_resume_command(source: Any, pipeline: Any, date: str | None) -> str:
    """Return this command with its date fixed, and without --force, which would redo the work."""
    arguments = [argument for argument in sys.argv[1:] if argument != "--force"]
    searched_text = " ".join(arguments)
    if isinstance(source, str) and os.path.isfile(source):
        with open(source, errors="replace") as file:
            searched_text += file.read()
    if date is None and "{date" in searched_text:
        arguments += ["--date", pipeline.date.isoformat()]
    return shlex.join(["woodlot", *arguments])
