"""The `register` stage."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from woodlot import notices
from woodlot.errors import InputError
from woodlot.models.loading import load_model, load_whole
from woodlot.schemas.metrics import BY_TASK
from woodlot.schemas.stages.register import Gate, Register
from woodlot.schemas.summary import RegistrationSummary
from woodlot.store.artifacts import Reference, Store
from woodlot.store.lineage import find_ancestors, find_training_tables
from woodlot.store.registry import Registry, Version
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared

if TYPE_CHECKING:
    from woodlot.data.table import Table
    from woodlot.models.gate import GateResult


def prepare(settings: Register, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate the registry and `settings.gate` against `inputs`, and return their facts."""
    Registry(Store.get_default()).require_exclusive_writes(probe=False)
    if settings.gate and settings.table and inputs["model"].facts.task == "forecast":
        raise InputError(
            "A forecaster is gated on a series, not on a table.\n"
            "In place of table, name the series stage: series: data"
        )
    if settings.gate and settings.table and (facts := inputs["table"].facts).labels is not None:
        # The task is certain only if the labels are known.
        _require_metric(settings.gate, facts.task)
    return Prepared.after(inputs)


def _require_metric(gate: Gate, task: str | None) -> None:
    if gate.metric and task in BY_TASK and gate.metric not in BY_TASK[task]:
        raise InputError(
            f'The task is to {task}, so the gate has no metric "{gate.metric}".\n'
            f"Choose from: {', '.join(BY_TASK[task])}."
        )


def run(settings: Register, context: Context) -> Outcome:
    """Register the input model, move its alias if the gate passes, and return the version."""
    if settings.gate and settings.table:
        _require_metric(settings.gate, context.table("table").task)
    registry, name, alias = Registry(context.store), settings.name, settings.alias
    model = context.inputs["model"]
    leak = None if "leak" in settings.accept else _find_leak_warning(model, context.store)
    origin, contested = f"{context.run} {context.name}", bool(settings.gate or leak)
    version = registry.add(name, model, origin, load_whole, contested)
    champion: Version | None = version
    gate_result = None
    # If another run moves the alias meanwhile, this model has to beat that run's.
    while (alias_state := registry.read_alias(name, alias)).number != version.number:
        if leak:
            champion = registry.find(f"{name}@{alias_state.number}") if alias_state.number else None
            refusal = (
                f"does not replace {champion}" if champion else f"does not become {name}@{alias}"
            )
            notices.warn(
                "leak",
                f"{version} {refusal}, as its training rows had a warning: {leak}\n"
                "If that column is known when predicting, add accept: leak to this stage.",
            )
            break
        if settings.gate and alias_state.number:
            compare = _compare_forecasters if settings.series else _compare_models
            current = registry.find(f"{name}@{alias_state.number}")
            try:
                gate_result = compare(settings.gate, version, current, context)
            except InputError as error:
                raise InputError(
                    f"The gate between {version} and {current} failed. {error}\n"
                    f"To go without it: woodlot models promote {version} --alias {alias}"
                ) from error
            if not gate_result.passed:
                champion = current
                break
        if registry.move(name, alias, alias_state, (*alias_state.history, version.number)):
            break
    promoted = champion is version
    outcome, outputs = f"{name}@{alias} is not set", {}
    if champion:
        outcome = (
            f"now {name}@{alias}" if promoted else f"{name}@{alias} stays at {champion.number}"
        )
        outputs[""] = Reference("model", champion.folder, champion.digest, champion.artifact)
    registration: RegistrationSummary = {
        "name": name,
        "version": version.number,
        "alias": alias,
        "promoted": promoted,
        "gate": asdict(gate_result) if gate_result else None,
    }
    return Outcome(
        f"{version}; {outcome}" + (f"; {gate_result.finding}" if gate_result else ""),
        outputs,
        {"registered": registration, "outside": [("version", str(version))]},
    )


def _find_leak_warning(model: Reference, store: Store) -> str | None:
    """Return the leak warning of any table that `model` derives from, or None."""
    upstream = find_ancestors(
        store, [table.artifact for table in find_training_tables(store, model.artifact)]
    )
    upstream_notices = (notice for manifest in upstream.values() for notice in manifest.notices)
    return next(
        (notice["message"] for notice in upstream_notices if notice["code"] == "leak"), None
    )


def _compare_forecasters(
    gate_settings: Gate, new: Version, current: Version, context: Context
) -> "GateResult":
    from woodlot.models.gate import compare_on_series

    series = context.inputs["series"].folder
    return compare_on_series(
        gate_settings, load_model(new.folder), load_model(current.folder), series
    )


def _compare_models(
    gate_settings: Gate, new: Version, current: Version, context: Context
) -> "GateResult":
    from woodlot.data.table import Table
    from woodlot.models import gate

    rule, store = context.prepared.facts.holdout, context.store
    if isinstance(gate_settings.time, str) or gate_settings.time is False:
        orders = rule.extend(time=gate_settings.time).times[-1:] if gate_settings.time else ()
        rule = replace(rule, times=orders)
    if gate_settings.time is True and not rule.times:
        return gate.report_inconclusive(
            "the rows come by date, and it cannot tell which are later than those that the models "
            "were trained on. Split by time: {kind: split, time: COLUMN}",
            0,
        )
    models = [
        Reference("model", candidate.folder, candidate.digest, candidate.artifact)
        for candidate in (new, current)
    ]
    prefix = ""
    # A refitted challenger has trained on the test rows, so compare the models before refit.
    if challenger := _find_model_before_refit(context.inputs["model"], store):
        champion = _find_model_before_refit(models[1], store)
        models = [challenger, champion or models[1]]
        prefix = "before their refits, " if champion else "before its refit, "
    trained_on = []
    for version, model in zip((new, current), models, strict=True):
        references = find_training_tables(store, model.artifact)
        tables = [Table.open(reference.folder) for reference in references]
        trained_on += tables
        for group in _find_split_groups(model, tables, store):
            rule = rule.extend(group=group)
        if not tables and rule.times:
            return gate.report_inconclusive(
                f"the store does not know until when {version} was trained. To go without it: "
                f"woodlot models promote {new}",
                0,
            )
        if not tables:
            notices.warn(
                "gate_unsure",
                f"The store does not know what {version} was trained on, so the gate may be "
                "testing it on its own training rows.",
            )
    table, directories = context.table("table"), [model.folder for model in models]
    gate_result = gate.compare_on_table(
        gate_settings, directories[0], directories[1], table, trained_on, rule, context.executor
    )
    return replace(gate_result, finding=prefix + gate_result.finding)


def _find_split_groups(model: Reference, tables: "list[Table]", store: Store) -> list[str]:
    """The columns of the model's training `tables` that a split or search of its run grouped by."""
    from woodlot.data import names

    columns = [column.name for table in tables for column in table.columns]
    manifests = find_ancestors(store, [model.artifact]).values()
    groups = [
        manifest.recipe["settings"].get("group")
        for manifest in manifests
        if manifest.kind in ("split", "tune")
    ]
    return [group for group in groups if group and names.find(group, columns)]


def _find_model_before_refit(model: Reference, store: Store) -> Reference | None:
    manifest = store.find(model.artifact) if model.artifact else None
    return manifest.inputs["model"] if manifest and manifest.kind == "refit" else None


KIND = Kind(Register, run, prepare=prepare, reusable=False, effect=True, outputs_vary=True)
