"""Opens a stored model of any family."""

import os
import pkgutil
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from woodlot import families
from woodlot.errors import InputError, UnknownModelError
from woodlot.schemas.facts import Facts
from woodlot.schemas.locations import to_absolute
from woodlot.store import documents, files
from woodlot.store.artifacts import Reference, Store
from woodlot.store.model_directories import MODEL_FILE
from woodlot.store.registry import Registry

if TYPE_CHECKING:
    from woodlot.models.interface import Model


def load_model(path: str | os.PathLike[str]) -> "Model":
    """Return the model at `path`: a directory, `NAME@ALIAS`, `PIPELINE@latest` or `PIPELINE@RUN`.

    Needs no Prefect, Dask or GPU.
    """
    directory = locate(os.fspath(path)).folder
    model: Model = get_model_class(directory).load(directory)
    model.inputs.check()
    return model


def load_whole(path: str) -> "Model":
    """Return `load_model(path)`, after verifying the files that it would read on demand."""
    from woodlot.models.interface import ReadsLazily

    model = load_model(path)
    if isinstance(model, ReadsLazily):
        model.verify()
    return model


def load_without_members(directory: str) -> "Model":
    """Return the model in `directory`, without the trees if it is an ensemble.

    It still has its columns and classes, and can tally votes.
    """
    from woodlot.models.interface import Ensemble

    cls = get_model_class(directory)
    model: Any = (
        cls.load_shard(directory, 0, 2**31) if issubclass(cls, Ensemble) else cls.load(directory)
    )
    return cast("Model", model)


def locate(address: str, store: Store | None = None) -> Reference:
    """Return the directory and digest of the model that `address` names, without loading it."""
    store = store or Store.get_default()
    try:
        return _locate(address, store)
    except UnknownModelError as error:
        from woodlot.models.naming import describe_stored_models

        raise UnknownModelError(f"{error}\n{describe_stored_models(store)}") from None


def _locate(address: str, store: Store) -> Reference:
    if _is_named(address):
        from woodlot.store.pipelines import find_latest_model, find_run_model
        from woodlot.store.runs import RUN_ID_PATTERN, Runs

        registry, (name, _, label) = Registry(store), address.rpartition("@")
        is_run_id = bool(RUN_ID_PATTERN.fullmatch(label))
        if is_run_id or (label == "latest" and ("/" in name or not registry.list_versions(name))):
            runs = Runs(store)
            address, digest = (
                find_run_model(runs, name, label) if is_run_id else find_latest_model(runs, name)
            )
            if _read_header(address)["digest"] != digest:
                run = f"run {label}" if is_run_id else "the last run"
                raise InputError(
                    f'{address} no longer holds the model that {run} of "{name}" used.\n'
                    "Run the pipeline again, or give that directory to use what it holds now."
                )
        else:
            version = registry.find(address)
            if not files.exists(files.join(version.folder, MODEL_FILE)) or (
                _read_header(version.folder)["digest"] != version.digest
            ):
                raise InputError(
                    f"{version} is damaged: {version.folder} no longer holds its model.\n"
                    "Restore it from a copy, or run the pipeline that made it again."
                )
            address = version.folder
    elif _is_bare_name(address) and Registry(store).list_versions(address):
        raise Registry(store).create_unversioned_error(address)
    directory = to_absolute(address).removesuffix(f"/{MODEL_FILE}").rstrip("/")
    relative_path = directory.removeprefix(store.get_path("artifacts", ""))
    artifact = relative_path.partition("/")[0] if relative_path != directory else ""
    return Reference("model", directory, _read_header(directory)["digest"], artifact)


def _is_named(address: str) -> bool:
    if "/" in address:  # A pipeline can be named by its path.
        return address.endswith("@latest") and not files.exists(files.join(address, MODEL_FILE))
    return "@" in address and not os.path.exists(address)


def _is_bare_name(address: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+", address)) and not os.path.exists(address)


def format_version(model: Reference, store: Store, address: str = "") -> str:
    """Return `NAME@NUMBER` if `model` is registered in `store`, else a prefix of its digest."""
    from woodlot.store.runs import RUN_ID_PATTERN

    registry, (name, _, label) = Registry(store), address.rpartition("@")
    name = "" if RUN_ID_PATTERN.fullmatch(label) else name
    names = [
        candidate for candidate in registry.list_names() if candidate == name
    ] or registry.list_names()
    versions = [
        candidate
        for name in names
        for candidate in registry.list_versions(name)
        if candidate.folder == model.folder
    ]
    if versions and versions[0].name == name and (requested := registry.find(address)) in versions:
        return str(requested)
    return str(versions[-1]) if versions else model.digest[:12]


def get_model_class(directory: str) -> Any:
    """Return the class of the model in `directory`."""
    return pkgutil.resolve_name(_get_family(directory).model)


def read_facts(directory: str) -> Facts:
    """Return the Facts of the model in `directory`, without loading it."""
    stored = documents.read(files.join(directory, MODEL_FILE), None)
    return replace(_get_family(directory).facts(stored), model=directory)


def _get_family(directory: str) -> families.Family:
    name = _read_header(directory)["family"]
    if (family := families.find_by_name(name)) is None:
        raise InputError(
            f'{directory} holds a "{name}" model, which this woodlot does not know.\n'
            "Upgrade woodlot, or install the package that adds that family."
        )
    return family


def _read_header(directory: str) -> dict[str, str]:
    address = files.join(directory, MODEL_FILE)
    try:
        stored = documents.read(address, None)
        return {"family": str(stored["family"]), "digest": str(stored["digest"])}
    except (FileNotFoundError, NotADirectoryError):
        raise UnknownModelError(
            f"There is no model at {directory}: it has no {MODEL_FILE}.\n"
            "Give the model directory that the run printed; `woodlot runs` lists the runs."
        ) from None
    except KeyError as error:
        raise InputError(
            f"{address} is damaged, or was not written by woodlot ({error}).\n"
            "Restore it from a copy, or train the model again."
        ) from error
