"""Flows with a typed field for each common setting, from which the Prefect UI builds its forms."""

import datetime as dt
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from prefect import runtime
from pydantic.json_schema import SkipJsonSchema

from woodlot import families
from woodlot.flows.execution.run_context import load_pipeline
from woodlot.flows.execution.run_flow import FLOW_OPTIONS, run_in_flow
from woodlot.flows.forms import define_form_flow
from woodlot.flows.planning import templates
from woodlot.flows.planning.model_fields import build_model_settings
from woodlot.schemas.pipeline import Pipeline
from woodlot.schemas.stages.forecast import ModelName

_Omitted = SkipJsonSchema[None]
"""The default of an argument that a call may omit, but for which the form always has a value."""


def _run_template(
    build_template: Callable[[], templates.Template],
    set: list[str] | None,
    date: dt.date | None,
    workers: int | None,
    force: bool,
) -> Any:
    """Call `build_template` inside the flow, so that invalid input becomes the run's state."""

    def build(day: dt.date) -> Pipeline:
        template = build_template()
        return load_pipeline(template.document, template.resolve_overrides(set), day, workers)

    return run_in_flow(build, date, force)


def _split_names(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


@define_form_flow(
    name="woodlot-train",
    description="Trains, evaluates and exports a model.",
    first_fields=(
        *("data", "target", "model", "id", "exclude", "task", "test_share"),
        *("trees", "max_depth", "calibrate", "interval"),
    ),
    form_defaults={"model": families.AUTO},
    **FLOW_OPTIONS,
)
def train(
    data: str = "sample:iris",
    target: str = "species",
    task: Literal["auto", "classify", "regress"] = "auto",
    trees: int | None = None,
    max_depth: int | None = None,
    test_share: float = 0.2,
    exclude: list[str] | None = None,
    set: list[str] | None = None,
    date: dt.date | None = None,
    workers: int | None = None,
    force: bool = False,
    model: Literal[*families.list_table_kinds(), "auto"] | _Omitted = None,  # type: ignore[valid-type]
    id: list[str] | None = None,
    calibrate: Literal["isotonic", "sigmoid"] | None = None,
    interval: float | None = None,
) -> Any:
    """Trains, evaluates and exports a model.

    Args:
        data: A file, directory or glob as the worker sees it, or a gs://, vertex:// or sample:
            address. It may hold {date}, {date-1} or {date-7..date-1}.
        target: The column to predict.
        task: With auto, few distinct values are classified and many are regressed.
        trees: For forest, the number of trees: 100 by default. For boost, the most rounds: 1000
            by default. For auto, the same in each member that has trees. Not for linear.
        max_depth: For forest, boost and auto: the deepest that a tree may grow. By default, no
            limit.
        test_share: The share of rows held out for evaluation.
        exclude: Columns to leave out.
        set: Any other setting, each as key=value for the model, or stage.key=value.
        date: What {date} stands for. By default, the day that the run is scheduled for.
        workers: Worker processes. By default, one for every four cores.
        force: Run every stage, even one whose result is already in the store.
        model: The model family; or auto, a blend of them. If set has a setting of forest or boost
            alone, such as bins=16, auto gives that family.
        id: Columns that name a row. They are carried along, and never learnt from.
        calibrate: To classify: makes probabilities come true as often as they say.
        interval: To regress: adds lower and upper, which hold this share of true values, as in 0.9.
    """
    load = templates.drop_unset_settings(
        target=target, task=None if task == "auto" else task, exclude=exclude
    )
    load |= templates.drop_unset_settings(id=id)
    fields = templates.drop_unset_settings(
        trees=trees, max_depth=max_depth, calibrate=calibrate, interval=interval
    )

    def build_template() -> templates.Template:
        kind: str = model or families.AUTO
        if model is None and (trees, max_depth) != (None, None):
            kind = families.DEFAULT  # As `woodlot train --set trees=200` does without --model.
        elif kind == families.AUTO:
            kind = templates.choose_default_model(set)
        settings = build_model_settings(kind, fields, set)
        return templates.build_training_template(data, load, kind, settings, test_share=test_share)

    return _run_template(build_template, set, date, workers, force)


@define_form_flow(
    name="woodlot-forecast",
    description="Forecasts time series.",
    first_fields=(
        *("series", "model", "out", "known", "future", "observed", "static", "holidays"),
        *("hierarchy", "quantiles"),
    ),
    **FLOW_OPTIONS,
)
def forecast(
    data: str,
    time: str,
    target: str,
    horizon: int,
    series: str | None = None,
    known: list[str] | None = None,
    observed: list[str] | None = None,
    future: str | None = None,
    model: ModelName = "auto",
    out: str | None = None,
    set: list[str] | None = None,
    date: dt.date | None = None,
    workers: int | None = None,
    force: bool = False,
    static: list[str] | None = None,
    quantiles: list[float] | None = None,
    holidays: str | None = None,
    hierarchy: list[str] | None = None,
) -> Any:
    """Trains a forecaster, backtests it, refits it, and forecasts.

    Args:
        data: A file, directory or glob as the worker sees it, or a gs:// or vertex:// address. It
            may hold {date}, {date-1} or {date-7..date-1}.
        time: The time column, or a date and an hour column with a comma between.
        target: The column to forecast, or several with commas between.
        horizon: The number of steps to forecast.
        series: The column that names many series in one file, or several with commas between.
        known: Covariates whose future values are known, such as a planned promotion. auto, boost,
            chronos, nbeats, nhits and tft use them.
        observed: Covariates that are known only up to the present. auto, boost, chronos and most
            networks use them.
        future: A file with the future values of the known covariates.
        model: With auto, the best of the methods that fit, or a blend.
        out: The CSV or Parquet file to write. It may hold {date}.
        set: Any other setting, each as key=value, such as min=0 or gaps=zero.
        date: What {date} stands for. By default, the day that the run is scheduled for.
        workers: Worker processes. By default, one for every four cores.
        force: Run every stage, even one whose result is already in the store.
        static: Facts that hold for a whole series, such as a shop's region. For auto and boost,
            with series or hierarchy.
        quantiles: Each adds a column to the forecast, such as 0.95 for a stock level.
        holidays: A country whose holidays matter, such as DE, or a static column of countries.
            For auto, boost and chronos.
        hierarchy: Columns from the top level down, such as region and store, whose totals are
            forecast too.
    """
    columns = {
        "time": _split_names(time),
        "target": _split_names(target),
        "series": _split_names(series),
    }
    covariates = {"known": known, "observed": observed, "future": future, "static": static}
    covariates |= {"holidays": holidays, "hierarchy": hierarchy}
    settings = {"horizon": horizon, "model": model, "quantiles": quantiles}
    template = partial(templates.build_forecast_template, data, columns | covariates, settings, out)
    return _run_template(template, set, date, workers, force)


@define_form_flow(
    name="woodlot-predict",
    description="Scores a table with a stored model.",
    first_fields=("out", "keep", "reasons"),
    **FLOW_OPTIONS,
)
def predict(
    model: str,
    data: str,
    out: str | None = None,
    keep: list[str] | None = None,
    set: list[str] | None = None,
    date: dt.date | None = None,
    workers: int | None = None,
    reasons: int = 0,
) -> Any:
    """Scores a table with a stored model.

    Args:
        model: As a run's summary names it, or PIPELINE@latest, NAME@ALIAS or a model's directory.
        data: A file, directory or glob as the worker sees it, or a gs:// or vertex:// address. It
            may hold {date} or {date-1}.
        out: The Parquet or CSV file to write. It appears whole, or not at all. By default,
            predictions/DATE-RUN.parquet, with the beginning of this run's id.
        keep: Columns to copy to the output unchanged, such as an id.
        set: Any other setting of the predict stage, each as key=value.
        date: What {date} stands for. By default, the day that the run is scheduled for.
        workers: Worker processes. By default, one for every four cores.
        reasons: Adds so many columns that did most for each answer. Not for a forecaster.
    """
    default_out = f"predictions/{{date}}-{str(runtime.flow_run.id)[:8]}.parquet"
    template = partial(
        templates.build_prediction_template, model, data, out or default_out, keep or (), reasons
    )
    return _run_template(template, set, date, workers, force=False)


@define_form_flow(
    name="woodlot-tune",
    description="Searches a model's settings.",
    first_fields=(
        *("data", "target", "model", "trials", "metric", "id", "exclude", "folds", "out_of_bag"),
        *("group", "time", "horizon", "series", "known", "out", "parallel"),
    ),
    **FLOW_OPTIONS,
)
def tune(
    data: str = "sample:iris",
    target: str = "species",
    model: Literal[*families.list_kinds()] = families.DEFAULT,  # type: ignore[valid-type]
    trials: int = 10,
    parallel: int = 3,
    metric: str | None = None,
    folds: int | None = None,
    out_of_bag: bool = False,
    exclude: list[str] | None = None,
    group: str | None = None,
    time: str | None = None,
    horizon: int | None = None,
    series: str | None = None,
    known: list[str] | None = None,
    out: str | None = None,
    set: list[str] | None = None,
    date: dt.date | None = None,
    workers: int | None = None,
    force: bool = False,
    id: list[str] | None = None,
) -> Any:
    """Searches a model's settings, then refits and tests the best.

    Args:
        data: A file, directory or glob as the worker sees it, or a gs://, vertex:// or sample:
            address. It may hold {date}, {date-1} or {date-7..date-1}.
        target: The column to predict.
        model: The model family.
        trials: How many settings to try. The first trial has the defaults.
        parallel: Trials that run at once.
        metric: What trials are judged by. By default log_loss, or rmse to regress. Not for a
            forecaster.
        folds: Score trials on this many folds. By default, on a fifth of the training rows. Not
            for a forecaster.
        out_of_bag: For a forest only: score trials on out-of-bag rows, in place of folds.
        exclude: Columns to leave out. Not for a forecaster.
        group: A column whose rows are held out together, such as a customer. Not for a forecaster.
        time: A time column, which a forecaster needs. The latest rows are held out.
        horizon: The number of steps that a forecaster forecasts.
        series: The columns that name a forecaster's many series, with commas between.
        known: A forecaster's covariates whose future values are known.
        out: For a forecaster: the CSV or Parquet file to write its forecast to. It may hold {date}.
        set: Any other setting, each as key=value for the model or the search, or stage.key=value.
        date: What {date} stands for. By default, the day that the run is scheduled for.
        workers: Worker processes. By default, one for every four cores.
        force: Run every stage, even one whose result is already in the store.
        id: Columns that name a row. They are carried along, and never learnt from. Not for a
            forecaster.
    """
    request = templates.TuningRequest(
        data,
        model,
        target,
        time=_split_names(time),
        group=group,
        exclude=exclude,
        horizon=horizon,
        series=_split_names(series),
        known=known,
        out=out,
        id=id,
    )
    search = templates.drop_unset_settings(
        trials=trials, parallel=parallel, metric=metric, folds=folds
    )
    search |= {"validation": "out_of_bag"} if out_of_bag else {}
    return _run_template(partial(request.build_template, search), set, date, workers, force)
