from collections.abc import Mapping

from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.predict import Predict
from woodlot.schemas.summary import Predictions
from woodlot.store import checksums, documents, files
from woodlot.store.artifacts import LOGS_DIRECTORY
from woodlot.tasks.cuda import run_on_engine
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.delivery import copy_to_output
from woodlot.tasks.stages.source_files import list_prepared_files, prepare_sources


def prepare(settings: Predict, inputs: Mapping[str, Prepared]) -> Prepared:
    """Check that `settings.source` has the model's columns, and return its fingerprints."""
    from woodlot.data import names
    from woodlot.data.read.dataset import open_dataset
    from woodlot.data.write import outputs

    outputs.infer_format(settings.out)
    if settings.source is None:
        return Prepared()
    prepared, source_files = prepare_sources(settings.source, settings)
    needed = _get_required_columns(inputs["model"].facts if "model" in inputs else Facts())
    dataset = open_dataset(source_files, settings.to_read_options(), hint=needed)
    names.match(needed, dataset.askable, dataset.display_name, "which the model needs")
    for name in settings.keep or ():
        names.require(name, dataset.askable, "keep", dataset.display_name)
    return prepared


def _get_required_columns(facts: Facts) -> list[str]:
    """Return the input columns of a stored model, or of one that this pipeline will train."""
    if facts.model:
        from woodlot.models.loading import load_model

        return load_model(facts.model).inputs.names
    return list(facts.inputs or facts.columns[: facts.features])


def run(settings: Predict, context: Context) -> Outcome:
    """Write the input model's predictions to the store's cache, and return their summary."""
    from woodlot.data.formatting import shorten_address
    from woodlot.data.write.outputs import infer_format
    from woodlot.models.scoring import ScoringJob, score
    from woodlot.units import format_count

    sources = list_prepared_files(settings.source or (), settings, context.prepared)
    # The file is staged in the store until the run's other checks have passed.
    cache = context.store.get_cache_directory(
        f"predictions-{documents.compute_digest(context.folder)[:24]}"
    )
    staged_path = files.join(cache, f"predictions.{infer_format(settings.out)}")
    job = ScoringJob(
        context.inputs["model"].folder,
        sources or context.table("table"),
        staged_path,
        settings.keep,
        settings.to_read_options(),
        settings.min_rows,
        settings.exact_labels,
        settings.reasons,
        files.join(cache, "log") if settings.log else None,
    )
    row_count = run_on_engine(context, lambda executor: score(job, context.folder, executor)).rows
    predictions = Predictions(
        rows=row_count,
        out=settings.out,
        waiting=staged_path,
        checksum=checksums.compute_checksum(staged_path),
    )
    if settings.log:
        predictions["log"] = context.store.get_path(LOGS_DIRECTORY, settings.log)
    headline = f"{format_count(row_count, 'prediction')} in {shorten_address(settings.out)}"
    return Outcome(headline, summary={"predictions": predictions})


def deliver(settings: Predict, outcome: Outcome) -> Outcome:
    """Copy the staged predictions and log to their destinations, and return `outcome`."""
    from woodlot.data.connectors import is_table_url

    predictions = outcome.summary["predictions"]
    staged_path, checksum = predictions["waiting"], predictions["checksum"]
    # A flow that repeats a stage gets the first one's result, which has been delivered.
    if files.exists(staged_path) or not (
        is_table_url(settings.out)
        or (files.exists(settings.out) and checksums.compute_checksum(settings.out) == checksum)
    ):
        copy_to_output(staged_path, settings.out, checksum)
        cache = staged_path.rpartition("/")[0]
        if "log" in predictions:
            logged = files.walk(files.join(cache, "log"))
            # Copy the model's description first, since a monitor may be reading the log.
            for name in sorted(logged, key=lambda name: name.endswith(".parquet")):
                files.copy(files.join(cache, "log", name), files.join(predictions["log"], name))
        files.remove(cache)
    return outcome


KIND = Kind(
    Predict, run, prepare=prepare, deliver=deliver, reusable=False, effect=False, scores_model=True
)
"""The `predict` stage."""
