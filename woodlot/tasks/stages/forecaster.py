"""The `forecaster` stage."""

from collections.abc import Mapping
from importlib import metadata

from woodlot.compute.gpu.engine import GpuRequirements, find_installed_gpu_packages
from woodlot.errors import WoodlotError
from woodlot.forecast import installed
from woodlot.forecast.paddle.catalog import get_gpu_unsupported_reason
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.forecast import Forecaster
from woodlot.schemas.summary import Summary
from woodlot.store import files
from woodlot.store.artifacts import Reference
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.units import format_metric


def prepare(settings: Forecaster, inputs: Mapping[str, Prepared]) -> Prepared:
    """Return a `Prepared` whose key has the installed methods that `settings` allow."""
    from woodlot.forecast.pretrained.checkpoint import compute_directory_digest

    methods = installed.list_methods(settings)
    code = {"methods": ", ".join(methods), "library": installed.get_classical_library()}
    if "chronos" in methods and settings.chronos_directory:
        code["chronos weights"] = compute_directory_digest(settings.chronos_directory)
    return Prepared(facts=Facts(task="forecast"), code=code)


def run(settings: Forecaster, context: Context) -> Outcome:
    """Train and backtest a forecaster on the input series, and return it with its metrics."""
    from woodlot.forecast.evaluation.backtest import backtest
    from woodlot.forecast.method import ExecutionContext
    from woodlot.forecast.output import Output
    from woodlot.forecast.paddle import runtime
    from woodlot.forecast.series.collection import Collection
    from woodlot.forecast.training import ForecastTrainer

    series, scores_result = Collection.open(context.inputs["series"].folder), None
    backtest_path = files.join(context.folder, "backtest.parquet")
    gpu = _get_gpu_uuid() if context.engine.name == "cuda" else None
    with runtime.start(gpu if _get_gpu_requirements(settings) is _PADDLE_GPU else None) as paddle:
        tools = ExecutionContext(
            paddle, context.executor, gpu if _has_gpu_chronos(settings) else None
        )
        training = ForecastTrainer(series, settings, tools)
        model = training.run()
        if settings.backtest:
            with Output.open_at(backtest_path, context.folder) as output:
                if scores_result := backtest(
                    model.backtested, training.task, tools, output.write_temporary_part
                ):
                    output.assemble(scores_result.rows)
    model.save(context.folder)
    description = model.describe()
    headline = description["summary"]
    summary: Summary = {"rows": training.rows, "model": description}
    if len(description["candidates"]) > 1:
        summary["candidates"] = description["candidates"]
    if scores_result:
        model_mae, naive_mae = (
            format_metric(scores["mae"])
            for scores in (scores_result.metrics, scores_result.baseline)
        )
        headline += f"; mae {model_mae}, seasonal naive {naive_mae}"
        summary |= {
            "metrics": scores_result.metrics,
            "intervals": scores_result.intervals,
            "baseline": scores_result.baseline,
            "baseline_is": (
                f"the seasonal-naive forecast, with a season of {training.horizon.season}, over "
                f"{scores_result.windows:,} windows from {description['test_from']}. Bias is the "
                "error of the total, and coverage the share of values inside the "
                f"{settings.interval:.0%} interval"
                + ". These scores are from before the refit"
                * settings.refit
            ),
            "by_series": scores_result.parts,
            "exports": {"backtest": backtest_path},
        }
        if scores_result.levels:
            summary["by_level"] = scores_result.levels
    return Outcome(headline, {"": Reference("model", context.folder, model.digest)}, summary)


def _get_gpu_uuid() -> str:
    from woodlot.compute.gpu.visibility import get_visible_gpus

    inventory = get_visible_gpus()
    if not inventory.gpus:
        raise WoodlotError(
            f"The forecaster was to train on a GPU, but this process has none: "
            f"{inventory.unavailable_reason}.\n"
            "Let the workers reach the Prefect API so that it runs on one, or set engine: cpu"
        )
    return inventory.gpus[0].uuid


def _has_gpu_chronos(settings: Forecaster) -> bool:
    """Return whether `settings` allow Chronos, and it is installed with a GPU build of PyTorch."""
    return (
        "chronos" in settings.methods
        and installed.is_installed("chronos")
        and not metadata.version("torch").endswith("+cpu")
    )


def _get_gpu_requirements(settings: Forecaster) -> GpuRequirements:
    """Return Chronos's requirements if it is the only method that can use a GPU, else Paddle's."""
    if not _has_gpu_chronos(settings):
        return _PADDLE_GPU
    has_gpu_network = (
        "network" in settings.methods and "paddlepaddle-gpu" in find_installed_gpu_packages()
    )
    return _PADDLE_GPU if has_gpu_network else _CHRONOS_GPU


_INSTALL = "Install Paddle's GPU build, as docs/forecast.md shows"
_PADDLE_GPU = GpuRequirements(
    "PaddleTS", ("paddlepaddle-gpu",), _INSTALL, get_gpu_unsupported_reason
)
_CHRONOS_GPU = GpuRequirements("Chronos", (), "Install a CUDA build of PyTorch")
KIND = Kind(
    Forecaster, run, version=5, prepare=prepare, uses_engine=True, gpu=_get_gpu_requirements
)
