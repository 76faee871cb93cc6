"""Decides which scores stand for a run, and says whose they are."""

from woodlot.store.runs import Run, StageRecord


def rank_scoring_stages(run: Run, stages: list[StageRecord]) -> list[StageRecord]:
    """Return the scoring `stages` of `run`: those of a model that it registered, then the last."""
    return sorted(stages, key=lambda stage: is_of_registered_model(run, stage))[::-1]


def is_of_registered_model(run: Run, stage: StageRecord) -> bool:
    """Return whether `stage` scores a model that `run` registered, or that one before its refit."""
    stages = {entry.name: entry for entry in run.stages}
    for register in (entry for entry in run.stages if entry.kind == "register"):
        source = stages.get(register.inputs["model"])
        readers = [register, source] if source and source.kind == "refit" else [register]
        if source is stage or (
            (fingerprint := _get_model_fingerprint(stage))
            and fingerprint in map(_get_model_fingerprint, readers)
        ):
            return True
    return False


def describe_scored_model(run: Run, stage: StageRecord) -> str:
    """Return a phrase for the model that `stage` of `run` scores."""
    name = stage.inputs.get("model", stage.name)
    source = next((entry for entry in run.stages if entry.name == name), None)
    if source is None:
        return name
    if source.kind == "register" and not is_of_registered_model(run, stage):
        return f"the {source.recipe['settings']['alias']} that stayed"
    return f'the model of the stage "{name}"'


def _get_model_fingerprint(stage: StageRecord) -> str | None:
    fingerprint: str | None = stage.recipe.get("inputs", {}).get("model")
    return fingerprint
