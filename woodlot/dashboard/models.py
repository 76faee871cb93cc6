"""Lists the registered models, and plans and applies the move of an alias."""

from typing import Any

from pydantic import BaseModel

from woodlot.dashboard.index import Snapshot
from woodlot.dashboard.pagination import select_page
from woodlot.dashboard.subjects import VersionSubject
from woodlot.errors import DamageError, InputError
from woodlot.models.loading import locate
from woodlot.report.graph import draw_lineage
from woodlot.store.artifacts import Store
from woodlot.store.registry import Alias, Registry, validate_name

_MODELS_PER_PAGE = 20
_VERSIONS_PER_PAGE = 20


class AliasMove(BaseModel):
    """A confirmed promotion, or a rollback if `version` is None."""

    alias: str
    expected_moves: int
    """How often the alias had moved when the confirmation was shown."""
    version: int | None = None


def build_model_list(snapshot: Snapshot, page_number: int) -> dict[str, Any]:
    """Return the template's variables for page `page_number` of the models in `snapshot`."""
    registry = Registry(snapshot.store)
    page = select_page(registry.list_names(), page_number, _MODELS_PER_PAGE)
    return {"page": page, "models": [_summarize_model(snapshot, name) for name in page.items]}


def _summarize_model(snapshot: Snapshot, name: str) -> dict[str, Any]:
    registry = Registry(snapshot.store)
    numbers = registry.list_version_numbers(name)
    summary = {"name": name, "count": len(numbers)}
    try:
        aliases = registry.list_aliases(name)
        shown_numbers = sorted({numbers[-1], *aliases.values()}, reverse=True)
        versions = _read_versions(snapshot, name, shown_numbers)
    except DamageError as error:  # It must not hide the other models.
        return summary | {"error": str(error)}
    return summary | {"aliases": aliases, "versions": versions}


def build_model_page(snapshot: Snapshot, name: str, page_number: int) -> dict[str, Any]:
    """Return the template's variables for page `page_number` of the versions of `name`."""
    registry = Registry(snapshot.store)
    if not (numbers := registry.list_version_numbers(validate_name(name))):
        raise InputError(f'No model "{name}" is registered in {snapshot.store.root}.')
    page = select_page(numbers[::-1], page_number, _VERSIONS_PER_PAGE)
    return {
        "name": name,
        "aliases": registry.list_aliases(name),
        "page": page,
        "versions": _read_versions(snapshot, name, list(page.items)),
    }


def build_version_page(snapshot: Snapshot, name: str, label: str) -> dict[str, Any]:
    """Return the template's variables for `name` at the version number or alias `label`."""
    subject = VersionSubject.from_label(snapshot, name, label)
    manifests = [*subject.ancestors, *filter(None, [subject.registration_manifest])]
    return {
        "subject": subject,
        "aliases": Registry(snapshot.store).list_aliases(name),
        "model": subject.describe_model(),
        "lineage": subject.ancestors
        and [draw_lineage(manifests, for_phone) for for_phone in (False, True)],
        "warnings": [
            (manifest.stage, notice)
            for manifest in manifests
            for notice in manifest.notices
            if notice["level"] == "warning"
        ],
    }


def plan_alias_move(
    snapshot: Snapshot, name: str, alias: str, version: int | None
) -> dict[str, Any]:
    """Return the variables of the page that confirms a move of `alias` of the model `name`.

    It moves to `version`, or back if that is None. Nothing is changed.
    """
    registry = Registry(snapshot.store)
    alias_state = registry.read_alias(validate_name(name), validate_name(alias))
    number = _find_target_number(registry, name, alias, alias_state, version)
    current, target = (
        None if entry is None else VersionSubject.from_label(snapshot, name, str(entry))
        for entry in (alias_state.number, number)
    )
    return {
        "name": name,
        "aliases": registry.list_aliases(name),
        "move": AliasMove(alias=alias, expected_moves=alias_state.moves, version=version),
        "current": current,
        "target": target,
    }


def apply_alias_move(store: Store, name: str, move: AliasMove) -> None:
    """Apply `move` to the model `name` in `store`, unless the alias has moved meanwhile."""
    registry = Registry(store)
    name, alias = validate_name(name), validate_name(move.alias)
    number = _find_target_number(
        registry, name, alias, registry.read_alias(name, alias), move.version
    )
    locate(f"{name}@{number}", store)  # Refuses a version whose model is damaged.
    if move.version is None:
        registry.roll_back(name, alias, move.expected_moves)
    else:
        registry.promote(registry.read_version(name, number), alias, move.expected_moves)


def _find_target_number(
    registry: Registry, name: str, alias: str, alias_state: Alias, version: int | None
) -> int:
    if version is not None:
        return version
    return registry.compute_rollback_history(name, alias, alias_state)[-1]


def _read_versions(snapshot: Snapshot, name: str, numbers: list[int]) -> list[VersionSubject]:
    registry = Registry(snapshot.store)
    return [VersionSubject(snapshot, registry.read_version(name, number)) for number in numbers]
