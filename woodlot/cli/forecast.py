"""The commands for time series."""

from typing import Annotated

from typer import Option

from woodlot.cli import options
from woodlot.cli.options import AsJson, Date, Force, Workers, split_columns
from woodlot.cli.run_commands import ModelSettings, execute_pipeline


def forecast(
    data: options.Data,
    time: Annotated[
        list[str], Option(metavar="COL", help="The time column; DATE,HOUR; or YEAR,MONTH.")
    ],
    target: Annotated[list[str], Option(metavar="COLS", help="The columns to forecast.")],
    horizon: Annotated[int, Option(metavar="N", help="The number of steps to forecast.")],
    series: options.Series = None,
    hierarchy: Annotated[
        list[str] | None, Option(metavar="COLS", help="Also forecast these levels' totals.")
    ] = None,
    known: options.Known = None,
    observed: Annotated[
        list[str] | None, Option(metavar="COLS", help="Covariates known up to the present.")
    ] = None,
    static: Annotated[
        list[str] | None, Option(metavar="COLS", help="Facts that hold for a whole series.")
    ] = None,
    future: Annotated[
        str | None, Option(metavar="FILE", help="Future values of the known covariates.")
    ] = None,
    holidays: Annotated[
        str | None,
        Option(metavar="CODE", help="A country, such as DE, or a static column of them."),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="boost, chronos, theta, ets, arima, mstl, croston, or a network: mlp, rnn, "
            "lstnet, tcn, transformer, nbeats, nhits, informer, scinet, tft or deepar. By default "
            "a blend of those that fit.",
        ),
    ] = None,
    quantiles: Annotated[
        list[str] | None, Option(metavar="LEVELS", help="Further columns, such as 0.5,0.95.")
    ] = None,
    out: options.ForecastFile = None,
    assignments: ModelSettings = None,
    workers: Workers = None,
    date: Date = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train, backtest, refit and forecast, in stages called data, forecaster and forecast."""
    from woodlot.flows.planning.templates import build_forecast_template

    lists = {"time": time, "target": target, "known": known, "observed": observed}
    lists |= {"series": series, "static": static, "hierarchy": hierarchy}
    series_settings = {name: split_columns(values) for name, values in lists.items()}
    template = build_forecast_template(
        data,
        {**series_settings, "future": future, "holidays": holidays},
        {"horizon": horizon, "model": model, "quantiles": split_columns(quantiles)},
        out,
    )
    execute_pipeline(
        template.document, template.resolve_overrides(assignments), workers, date, force, as_json
    )


def setup(
    wheel: Annotated[
        str | None, Option(metavar="FILE", help="The PaddleTS wheel, if pip cannot fetch it.")
    ] = None,
) -> None:
    """Add PaddleTS now, for an image or an offline machine. The first forecast does it too."""
    from woodlot.forecast import installed
    from woodlot.forecast.paddle import install

    installed.require("network")
    print(f"PaddleTS {install.VERSION} is in {install.ensure(wheel)}")
