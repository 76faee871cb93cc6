"""The `forecast` stage."""

from collections.abc import Mapping

from woodlot.schemas.stages.forecast import Forecast
from woodlot.store import files
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.delivery import copy_to_output


def prepare(settings: Forecast, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate the format of `settings.out`, and return an empty `Prepared`."""
    from woodlot.data.write import outputs

    outputs.infer_format(settings.out)
    return Prepared()


def run(settings: Forecast, context: Context) -> Outcome:
    """Forecast the input series with the input model, and return the forecast's summary."""
    from woodlot.data.write import outputs
    from woodlot.forecast.method import ExecutionContext
    from woodlot.forecast.model import ForecastModel
    from woodlot.forecast.output import Output, write_forecast
    from woodlot.forecast.paddle import runtime
    from woodlot.forecast.series.collection import Collection, open_part
    from woodlot.units import format_count

    model = ForecastModel.load(context.inputs["model"].folder)
    series = Collection.open(context.inputs["series"].folder)
    model.spec.require_like(series.spec, series.where)
    address = files.join(context.folder, f"forecast.{outputs.infer_format(settings.out)}")
    with (
        runtime.start() as paddle,
        Output.open_at(address, context.folder, settings.exact_labels) as out,
    ):
        forecast_summary = write_forecast(
            model.blend, series, out, ExecutionContext(paddle, context.executor)
        )
    horizon = model.blend.horizon
    first = open_part(series.parts[0]).format_step(series.last + 1 + horizon.skip)
    return Outcome(
        f"{format_count(forecast_summary['rows'], 'prediction')}, "
        f"{format_count(horizon.steps, 'step')} from {first}",
        summary={"forecast": forecast_summary, "exports": {"forecast": address}},
    )


def deliver(settings: Forecast, outcome: Outcome) -> Outcome:
    """Copy the forecast to `settings.out`, if set, and return `outcome` with that path."""
    if settings.out is None:
        return outcome
    copy = copy_to_output(outcome.summary["exports"]["forecast"], settings.out)
    return outcome.with_summary({"exports": {"forecast": copy}})


KIND = Kind(Forecast, run, version=5, prepare=prepare, deliver=deliver)
