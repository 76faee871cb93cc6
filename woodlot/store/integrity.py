"""Verification of artifacts against their checksums, and repair of corrupt ones."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from woodlot import notices
from woodlot.errors import DamageError, WoodlotError
from woodlot.store import checksums, documents, files, inventory
from woodlot.store.artifacts import Manifest, Reference, Store, find_owning_artifact
from woodlot.store.inventory import FileRecord, Inventory, Mapper

_STAMPS_FORMAT = 1
_MIN_STAMP_CACHE_BYTES = 2**20
_verified_in_run: dict[str, tuple[str, Inventory]] = {}
"""By directory: the run in which this process last verified it in full. Trials share tables."""


def check_artifact(store: Store, key: str) -> tuple[Manifest | None, str]:
    """Return the manifest of `key` or None, and the reason that it cannot be reused or ""."""
    try:
        manifest = store.read(key)
    except (FileNotFoundError, NotADirectoryError):
        return None, ""
    except DamageError:
        return None, "its stored result was damaged: manifest.json cannot be read"
    if manifest.files is None:
        return manifest, "its stored result has no checksums"
    if not manifest.files:
        return manifest, ""
    problems = _find_problems(store, manifest, manifest.files)
    problem = next(
        (f"its stored result was damaged: {name} {detail}" for name, detail in problems.items()), ""
    )
    return manifest, problem


def _find_problems(store: Store, manifest: Manifest, expected: Inventory) -> dict[str, str]:
    """Return the problems by file.

    A moved store's new stamps are cached, to read files only once.
    """
    if sum(item.size for item in expected.values()) < _MIN_STAMP_CACHE_BYTES:
        return inventory.verify_inventory(manifest.folder, expected)[0]
    name = documents.compute_digest([manifest.folder, manifest.created])[:24]
    address = files.join(store.get_cache_directory(f"stamps-{name}"), "stamps.json")
    with suppress(FileNotFoundError, DamageError, KeyError):
        stamps = documents.read(address, _STAMPS_FORMAT)["stamps"]
        expected = {name: item._replace(stamp=stamps[name]) for name, item in expected.items()}
    problems, current = inventory.verify_inventory(manifest.folder, expected)
    if not problems and current != expected:
        with suppress(OSError, WoodlotError):  # The store may be read-only.
            stamps = {name: item.stamp for name, item in current.items()}
            documents.write(address, _STAMPS_FORMAT, {"stamps": stamps})
    return problems


def publish_artifact(store: Store, manifest: Manifest, force: bool, mapper: Mapper) -> Manifest:
    """Commit `manifest`, repairing or replacing a corrupt artifact, and return the stored one.

    With `force`, also replace an intact artifact. `mapper` distributes the checksum computation.
    """
    entries = inventory.build_inventory(manifest.folder, mapper)
    manifest = replace(manifest, files=entries)
    existing, problem = check_artifact(store, manifest.key)
    if problem:
        notices.note("damaged", f"{manifest.stage} ran again: {problem}.")
    if (
        problem
        and existing
        and existing.files
        and _get_checksums(existing.files) == _get_checksums(entries)
    ):
        # Registered versions and earlier runs refer to the old directory, so this repairs them too.
        inventory.restore_files(existing.folder, existing.files, manifest.folder)
        if not force:
            files.remove(manifest.folder)
            return existing
    return store.commit(manifest, overwrite=force or bool(problem))


def verify_artifact(manifest: Manifest) -> None:
    """Verify the files of `manifest`. On a mismatch, mark it corrupt and raise DamageError."""
    if manifest.files:
        with _mark_corrupt_on_error():
            _verify_directory(manifest.folder, manifest.files, True, map)


@contextmanager
def verify_inputs(inputs: Iterable[Reference], run_id: str, mapper: Mapper) -> Iterator[None]:
    """Verify `inputs` before the block, and afterwards verify that they did not change.

    A process reads each input in full once per `run_id`. `mapper` distributes that work.
    """
    checked = {}
    with _mark_corrupt_on_error():
        for directory, expected in _iter_inventories(inputs):
            verified_run, verified = _verified_in_run.get(directory, ("", expected))
            is_verified = verified_run == run_id and _get_checksums(verified) == _get_checksums(
                expected
            )
            checked[directory] = _verify_directory(
                directory, verified if is_verified else expected, not is_verified, mapper
            )
            if len(_verified_in_run) > 256:
                _verified_in_run.clear()
            _verified_in_run[directory] = run_id, checked[directory]
        try:
            yield
        finally:  # Corruption can surface as any exception.
            for directory, expected in checked.items():
                _verify_directory(directory, expected, False, mapper)


def _iter_inventories(inputs: Iterable[Reference]) -> Iterator[tuple[str, Inventory]]:
    for directory in {reference.folder for reference in inputs if reference.artifact}:
        if owner := find_owning_artifact(directory):
            manifest, prefix = owner[0], f"{owner[1]}/" if owner[1] else ""
            entries = (manifest.files or {}).items()
            yield (
                directory,
                {
                    name.removeprefix(prefix): entry
                    for name, entry in entries
                    if name.startswith(prefix)
                },
            )


def _verify_directory(
    directory: str, expected: Inventory, thorough: bool, mapper: Mapper
) -> dict[str, FileRecord]:
    problems, current = inventory.verify_inventory(directory, expected, thorough, mapper)
    for name, problem in problems.items():
        raise checksums.create_damage_error(files.join(directory, name), problem)
    return current


@contextmanager
def _mark_corrupt_on_error() -> Iterator[None]:
    """On DamageError in the block, mark the affected artifact so that it is not reused."""
    try:
        yield
    except DamageError as error:
        with suppress(OSError, WoodlotError):
            if (owner := find_owning_artifact(error.address)) and owner[0].files:
                inventory.mark_corrupt(owner[0].folder, owner[1] or "a file")
        raise


def _get_checksums(entries: Inventory) -> dict[str, str]:
    return {name: item.checksum for name, item in entries.items()}
