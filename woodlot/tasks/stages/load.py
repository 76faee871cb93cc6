from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from woodlot.errors import InputError
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.load import Load, TableStage
from woodlot.store import documents, files
from woodlot.store.artifacts import Store
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.source_files import list_prepared_files, prepare_sources

VERSION = 8


def prepare(settings: Load, inputs: Mapping[str, Prepared]) -> Prepared:
    """Resolve `settings.source`, and return its fingerprints and the table's expected facts."""
    prepared, source_files = prepare_sources(settings.source, settings)
    fingerprints = {**prepared.sources, **fingerprint_contract(settings)}
    facts = None
    with suppress(OSError, InputError):
        facts = Facts(
            **documents.read(_get_facts_cache_path(Store.get_default(), settings, fingerprints), 1)[
                "facts"
            ]
        )
    if facts is None:
        from woodlot.data.load.peek import peek_sources

        facts = peek_sources(settings, source_files)
    if "like" in inputs:  # It has that table's columns and roles, but its own rows.
        facts = replace(inputs["like"].facts, rows=facts.rows, labels=None)
    return replace(prepared, sources=fingerprints, facts=facts)


def fingerprint_contract(settings: TableStage) -> dict[str, str]:
    """Return the fingerprint of the contract file in `settings`, if it names one."""
    from woodlot.data.read import sources

    if not isinstance(settings.contract, str):
        return {}
    if not files.exists(settings.contract):
        raise InputError(f"The contract file {settings.contract} does not exist.")
    return sources.compute_fingerprints(sources.resolve([settings.contract]).files)


def _get_facts_cache_path(store: Store, settings: Load, fingerprints: Mapping[str, str]) -> str:
    """Return where a finished load caches its facts, so that later runs need not parse the data."""
    key = documents.compute_digest([VERSION, settings.model_dump(mode="json"), fingerprints])
    return files.join(store.get_cache_directory(f"peek-{key[:20]}"), "facts.json")


def run(settings: Load, context: Context) -> Outcome:
    """Load and validate `settings.source`, and return the table with its validation report."""
    from woodlot.data.load.loader import load_checked
    from woodlot.data.read import sources

    prepared = context.prepared
    source_files = list_prepared_files(settings.source, settings, prepared)
    like = context.table("like") if "like" in context.inputs else None
    loaded = load_checked(settings, context.folder, context.executor, like, source_files)
    if prepared.sources:
        sources.check_unchanged(source_files, prepared.files, prepared.sources)
        address = _get_facts_cache_path(context.store, settings, prepared.sources)
        facts = {name: fact for name, fact in vars(prepared.facts).items() if name != "holdout"}
        documents.write(address, 1, {"facts": facts})
    return Outcome(loaded.headline, {"": loaded.table.reference}, {"validation": loaded.validation})


KIND = Kind(Load, run, VERSION, prepare)
"""The `load` stage."""
