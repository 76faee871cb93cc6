"""The `refit` stage."""

from collections.abc import Mapping
from dataclasses import replace

from woodlot.errors import InputError
from woodlot.schemas.stages.refit import Refit
from woodlot.store.artifacts import Reference, Store
from woodlot.tasks import jobs
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared

_REFITTED = "refitted"


def prepare(settings: Refit, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate that the model in `inputs` can be refitted, and return its training stage."""
    if inputs["model"].trainer is None or _REFITTED in inputs["model"].code:
        raise InputError(
            f'refit needs to know how "{settings.model}" was trained.\n'
            "Name a stage of this pipeline that trains on a table, such as forest, tune or auto."
        )
    if settings.table is None:
        raise InputError(
            f'"{settings.model}" was not trained on a split.\nName all the rows: table: NAME'
        )
    return replace(Prepared.after(inputs), code={_REFITTED: 1}, trainer=inputs["model"].trainer)


def run(settings: Refit, context: Context) -> Outcome:
    """Train the input model's settings again on the input table, and return the new model."""
    from woodlot.data.table import Table
    from woodlot.models.interface import Calibratable
    from woodlot.models.loading import load_model, load_without_members
    from woodlot.tasks.learners import fit_final_model

    assert context.prepared.trainer is not None
    (trainer, prepared), original = context.prepared.trainer, context.inputs["model"]
    manifest, table = context.store.read(original.artifact), context.table("table")
    original_table = Table.open(manifest.inputs["train"].folder)
    if (original_table.target, original_table.features) != (table.target, table.features):
        raise InputError(
            f'"{settings.table}" has other columns than those that "{settings.model}" was '
            "trained on.\nGive the table that was split, or load this one with like."
        )
    refit_settings = jobs.get_refit_settings(trainer, manifest.summary)
    other_inputs = {
        name: reference
        for name, reference in manifest.inputs.items()
        if name in refit_settings.get_references()
    }
    inputs = {**other_inputs, "train": context.inputs["table"]}
    outcome = fit_final_model(replace(context, inputs=inputs, prepared=prepared), refit_settings)
    original_model = load_without_members(original.folder)
    if isinstance(original_model, Calibratable) and original_model.calibration:
        model = load_model(context.folder)
        # The refit held out no rows, so it reuses the original calibration.
        if isinstance(model, Calibratable) and not model.calibration:
            if list(model.classes) != list(original_model.classes):
                raise InputError(
                    f'"{settings.table}" has other classes than the model was calibrated for.\n'
                    "Give the table that was split."
                )
            calibrated = model.with_calibration(original_model.calibration)
            assert isinstance(calibrated, type(model))
            calibrated.save(context.folder)
            trained = Outcome.trained(calibrated, context.folder, table.rows)
            outcome = replace(trained, summary=outcome.summary | trained.summary)
    outcome.summary.pop("comparison", None)  # The original stage has the one that decided.
    return outcome.with_summary({"rows": {"refit": table.rows}})


def collect_indirect_inputs(inputs: Mapping[str, Reference], store: Store) -> dict[str, str]:
    """Return the key's entry for the artifact that trained the model in `inputs`."""
    return {"how the model was trained": inputs["model"].artifact}


KIND = Kind(
    Refit,
    run,
    prepare=prepare,
    uses_engine=True,
    also_reads=collect_indirect_inputs,
    scores_model=True,
)
