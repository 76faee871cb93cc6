"""The `mlflow` stage."""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from typing import Any

import woodlot
from woodlot.errors import InputError, import_extra
from woodlot.schemas.stages.mlflow import Mlflow
from woodlot.store import files, lineage
from woodlot.store.artifacts import Manifest, Reference
from woodlot.store.runs import Run, Runs
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared

_LOADER = "woodlot.serve.mlflow_model"
_MAX_VALUE_LENGTH = 500


def prepare(settings: Mlflow, inputs: Mapping[str, Prepared]) -> Prepared:
    """Raise unless MLflow is installed and a tracking URI is set. Return an empty `Prepared`."""
    if importlib.util.find_spec("mlflow") is None:
        import_extra("mlflow", "mlflow", "The mlflow stage")
    if not (settings.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")):
        raise InputError(
            "The mlflow stage does not know where MLflow is.\n"
            "Give it tracking_uri, as in http://127.0.0.1:5000, or set MLFLOW_TRACKING_URI."
        )
    return Prepared()


def run(settings: Mlflow, context: Context) -> Outcome:
    """Log the input model to MLflow as `settings` specify, and return the run's identifiers."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow.exceptions import MlflowException

    try:
        logged = _log_run(settings, context)
    except MlflowException as error:
        raise InputError(f"MLflow refused the run: {error}\nCheck tracking_uri.") from None
    headline = f"MLflow run {logged['run']}: {logged.get('version', logged['model'])}"
    external_ids = [("mlflow model", logged["model"])]
    return Outcome(headline, summary={"mlflow": logged, "outside": external_ids})


def _log_run(settings: Mlflow, context: Context) -> dict[str, str]:
    """Log through a private client, since MLflow's other API keeps process-wide state."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    from woodlot.models.loading import load_without_members

    uri, model = (
        settings.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI"),
        context.inputs["model"],
    )
    client, record = MlflowClient(uri, uri), _find_run_record(context)
    title = settings.experiment or (record.name if record else "woodlot")
    existing = client.get_experiment_by_name(title)
    experiment = existing.experiment_id if existing else client.create_experiment(title)
    upstream = lineage.find_ancestors(context.store, [model.artifact]).values()
    sources = sorted({source for manifest in upstream for source in manifest.recipe["sources"]})
    tags = {"woodlot.run": context.run, "woodlot.model_digest": model.digest}
    tags["woodlot.sources"] = " ".join(sources)[: 10 * _MAX_VALUE_LENGTH]
    run = client.create_run(experiment, tags=tags, run_name=context.run).info
    try:
        description = load_without_members(model.folder).describe()
        parameters = {
            "family": description["family"],
            "target": description["target"],
            **description["settings"],
        }
        manifests = [
            context.store.find(stage.key)
            for stage in (record.stages if record else ())
            if stage.key
        ]
        now = int(1000 * time.time())
        client.log_batch(
            run.run_id,
            [
                Metric(name, value, now, 0)
                for name, value in _iter_metrics(manifests, model, context)
            ],
            [
                Param(_sanitize_key(name), str(value)[:_MAX_VALUE_LENGTH])
                for name, value in parameters.items()
                if value is not None
            ],
        )
        with tempfile.TemporaryDirectory(prefix="woodlot-") as scratch_directory:
            extra = "forecast" if description["task"] == "forecast" else ""
            client.log_artifacts(
                run.run_id, _package_model(model, scratch_directory, extra), "model"
            )
        logged = {"run": run.run_id, "model": f"runs:/{run.run_id}/model"}
        if settings.name:
            logged["version"] = _register_version(client, settings.name, run)
    except BaseException:
        client.set_terminated(run.run_id, "FAILED")
        raise
    client.set_terminated(run.run_id)
    return logged


def _find_run_record(context: Context) -> Run | None:
    """Return the run's record, or None for a stage in a user's own flow."""
    try:
        return Runs(context.store).find(context.run)
    except InputError:
        return None


def _iter_metrics(
    manifests: list[Manifest | None], model: Reference, context: Context
) -> Iterator[tuple[str, float]]:
    """Yield the metrics in `manifests` of `model`, or of the model that it is a refit of."""
    model_manifest = context.store.find(model.artifact) if model.artifact else None
    original_digest = (
        model_manifest.inputs["model"].digest
        if model_manifest and model_manifest.kind == "refit"
        else None
    )
    scored = {
        manifest.stage: (manifest, reference.digest)
        for manifest in manifests
        if manifest and "metrics" in manifest.summary
        for reference in (*manifest.inputs.values(), *manifest.outputs.values())
        if reference.type == "model" and reference.digest in (model.digest, original_digest)
    }
    for stage, (manifest, digest) in scored.items():
        prefix = f"{stage}." * (len(scored) > 1) + "before_refit." * (digest != model.digest)
        prefix += "training_" * ("held_out" in manifest.summary)
        yield from (
            (_sanitize_key(prefix + name), value)
            for name, value in manifest.summary["metrics"].items()
        )


def _sanitize_key(name: str) -> str:
    return re.sub(r"[^\w. -]", "_", name)


def _package_model(model: Reference, scratch_directory: str, extra: str) -> str:
    from mlflow import pyfunc

    data, package_directory = (
        files.join(scratch_directory, "woodlot"),
        files.join(scratch_directory, "packed"),
    )
    for name in files.walk(model.folder):
        files.copy(files.join(model.folder, name), files.join(data, name))
    # Bundle the code: woodlot is not on PyPI, where anyone could publish under its name.
    code = files.join(scratch_directory, "code", "woodlot")
    shutil.copytree(woodlot.__path__[0], code, ignore=shutil.ignore_patterns("__pycache__"))
    pyfunc.save_model(
        package_directory,
        loader_module=_LOADER,
        data_path=data,
        code_paths=[code],
        pip_requirements=_list_requirements(extra),
    )
    return package_directory


def _list_requirements(extra: str) -> list[str]:
    """woodlot's own dependencies, with those of `extra`."""
    from packaging.requirements import Requirement

    requirements = map(Requirement, importlib.metadata.requires("woodlot") or ())
    return [
        str(requirement).partition(";")[0]
        for requirement in requirements
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra})
    ]


def _register_version(client: Any, name: str, run: Any) -> str:
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    version = client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id)
    return f"models:/{name}/{version.version}"


KIND = Kind(Mlflow, run, prepare=prepare, reusable=False, effect=True)
