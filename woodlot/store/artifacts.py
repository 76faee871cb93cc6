"""Artifacts: stage outputs, stored under a key that hashes the stage's recipe.

artifacts/KEY/manifest.json   each file's checksum. Written last; the artifact exists once this does
artifacts/KEY/ATTEMPT/        the files; each attempt has its own, so that runs never mix
cache/KEY/                    work that can be made again: binned tables, batches of trees
"""

import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from woodlot.errors import DamageError
from woodlot.schemas.locations import to_absolute
from woodlot.schemas.summary import Summary
from woodlot.store import disk, documents, files, inventory
from woodlot.store.inventory import FileRecord, Inventory

MANIFEST_FORMAT = 2
LOGS_DIRECTORY = "logs"
TABLE_FILE = "table.json"
"""Describes a stored table, in its directory."""
OTHER_STORE_HINT = "If the pipeline names its own store, set WOODLOT_HOME to that."
_STORE_PLACEHOLDER = "{store}"
_ARTIFACT_PATH_PATTERN = re.compile(r"(.+)/artifacts/([^/]+-[0-9a-f]{20})/([0-9a-f]{8})(?:/(.*))?")
_KEY_PATTERN = re.compile(r".+-[0-9a-f]{20,}(\.parquet)?")


@dataclass(frozen=True)
class Reference:
    """The location of a stage's output. Small enough to pass through Prefect and Dask."""

    type: str
    folder: str
    digest: str
    artifact: str = ""
    """The key of the artifact that holds it; empty for something from outside the store."""


@dataclass(frozen=True)
class Manifest:
    """An artifact's metadata and provenance."""

    key: str
    kind: str
    folder: str
    recipe: dict[str, Any]
    """The values hashed into `key`."""
    inputs: dict[str, Reference]
    outputs: dict[str, Reference]
    headline: str
    summary: Summary
    notices: list[dict[str, str]]
    run: str
    stage: str
    seconds: float
    origins: dict[str, str] = field(default_factory=dict)
    created: float = field(default_factory=time.time)
    files: Inventory | None = None
    """None in format 1, which had no checksums."""

    def get_scored_model(self) -> Reference | None:
        """Return the model that the summary's metrics describe: the output, or else the input."""
        references = (*self.outputs.values(), *self.inputs.values())
        return next((reference for reference in references if reference.type == "model"), None)


_ACTIVE_STORE: ContextVar[str | None] = ContextVar("woodlot_store", default=None)


@dataclass(frozen=True)
class Store:
    """The artifact store whose root directory is `home`."""

    root: str

    @classmethod
    def get_default(cls, home: str | os.PathLike[str] | None = None) -> "Store":
        """Return the store at `home`, else the active one, else WOODLOT_HOME, else `./.woodlot`."""
        root = os.fspath(
            home or _ACTIVE_STORE.get() or os.environ.get("WOODLOT_HOME") or ".woodlot"
        )
        return cls(to_absolute(root).rstrip("/"))

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the default store in the block, as a stage's pipeline may name its
        own store.
        """
        token = _ACTIVE_STORE.set(self.root)
        try:
            yield
        finally:
            _ACTIVE_STORE.reset(token)

    def create(self) -> None:
        """Create a local store: owner-only, or shared with the group if its directory is setgid."""
        if not files.is_local(self.root):
            return
        os.makedirs(os.path.realpath(self.root), 0o700, exist_ok=True)
        if disk.is_group_directory(self.root) and not files.exists(
            self.get_path(disk.SHARED_MARKER_FILE)
        ):
            files.write_bytes(self.get_path(disk.SHARED_MARKER_FILE), b"")

    def get_path(self, *names: str) -> str:
        """Return the address of the path components `names` in the store."""
        return files.join(self.root, *names)

    def get_cache_directory(self, key: str) -> str:
        """Return the cache directory for `key`, which outlives a failed stage.

        Write each file in it atomically. `clean` removes it only if `key` ends in a dash and at
        least 20 hexadecimal digits.
        """
        return self.get_path("cache", key)

    def list_artifact_keys(self) -> list[str]:
        """Return the keys of all artifacts, including unfinished ones."""
        return self.list_keys("artifacts")

    def list_keys(self, directory: str) -> list[str]:
        """Return the names in `directory` that end in a hash. It may also hold the user's files."""
        return [
            name
            for name in files.list_names(self.get_path(directory))
            if _KEY_PATTERN.fullmatch(name)
        ]

    def find(self, key: str) -> Manifest | None:
        """Return the manifest of `key`, or None if missing or corrupt.

        Does not verify the files.
        """
        try:
            return self.read(key)
        except (FileNotFoundError, NotADirectoryError, DamageError):
            return None

    def read(self, key: str) -> Manifest:
        """Return the manifest of `key`. Raise FileNotFoundError or DamageError if unreadable."""
        stored = self.from_portable(documents.read(self._get_manifest_path(key), MANIFEST_FORMAT))
        try:
            for group in ("inputs", "outputs"):
                stored[group] = {
                    name: Reference(**fields) for name, fields in stored[group].items()
                }
            if stored.get("files"):
                stored["files"] = {
                    name: FileRecord(*fields) for name, fields in stored["files"].items()
                }
            if "files" not in stored:  # Format 1 nested a part of the summary.
                stored["summary"] |= stored["summary"].pop("result", {})
            return Manifest(**stored)
        except (KeyError, TypeError, AttributeError) as error:
            raise documents.build_damage_error(self._get_manifest_path(key), error) from error

    @contextmanager
    def begin_attempt(self, key: str) -> Iterator[str]:
        """Yield a new directory to build the artifact `key` in. Remove it if the block fails."""
        directory = self.get_path("artifacts", key, uuid.uuid4().hex[:8])
        try:
            self.create()
            if files.is_local(directory):
                disk.make_directory(directory)
            yield directory
        except BaseException:
            with suppress(Exception):
                files.remove(directory)
                files.remove_if_empty(os.path.dirname(directory))
            raise

    def commit(self, manifest: Manifest, overwrite: bool = False) -> Manifest:
        """Write `manifest` and return it, with its file inventory.

        Unless `overwrite` is set, return the existing manifest if another run committed first.
        """
        outputs = {
            name: replace(output, artifact=output.artifact or manifest.key)
            for name, output in manifest.outputs.items()
        }
        manifest = replace(manifest, outputs=outputs)
        if manifest.files is None:
            manifest = replace(manifest, files=inventory.build_inventory(manifest.folder))
        content = self.to_portable(asdict(manifest))
        try:
            documents.write(
                self._get_manifest_path(manifest.key), MANIFEST_FORMAT, content, not overwrite
            )
        except FileExistsError:
            existing = self.find(manifest.key)
            if existing is None:
                raise
            if existing.folder != manifest.folder:
                files.remove(manifest.folder)
            return existing
        return manifest

    def remove_manifest(self, key: str) -> bytes | None:
        """Delete the manifest of `key`, keeping the files. Return its bytes, or None if missing."""
        try:
            manifest = files.read_bytes(self._get_manifest_path(key))
        except (FileNotFoundError, NotADirectoryError):
            return None
        files.remove(self._get_manifest_path(key))
        return manifest

    def restore_manifest(self, key: str, manifest: bytes) -> None:
        """Write back the `manifest` that `remove_manifest` returned, unless `key` has a new one."""
        with (
            suppress(FileExistsError),
            files.open_for_writing(self._get_manifest_path(key), True, True) as file,
        ):
            file.write(manifest)

    def discard(self, key: str, attempts: Iterable[str]) -> None:
        """Remove the `attempts` of `key`, whose manifest is deleted. Newer attempts are kept."""
        directory = self.get_path("artifacts", key)
        for name in set(attempts) - {"manifest.json"}:
            files.remove(files.join(directory, name))
        files.remove_if_empty(directory)

    def to_portable(self, value: Any) -> Any:
        """Return `value` with a placeholder for the store's address, so that the store can move."""
        return _replace_prefix(value, self.root + "/", _STORE_PLACEHOLDER + "/")

    def from_portable(self, value: Any) -> Any:
        """Return `value` with the store's address in place of the placeholder."""
        return _replace_prefix(value, _STORE_PLACEHOLDER + "/", self.root + "/")

    def _get_manifest_path(self, key: str) -> str:
        return self.get_path("artifacts", key, "manifest.json")


def find_owning_artifact(address: str) -> tuple[Manifest, str] | None:
    """Return the manifest of the artifact that contains `address` and the relative
    path, or None.
    """
    match = _ARTIFACT_PATH_PATTERN.fullmatch(address)
    manifest = Store(match[1]).find(match[2]) if match else None
    if match and manifest and manifest.folder.endswith(f"/{match[3]}"):
        return manifest, match[4] or ""
    return None


def _replace_prefix(value: Any, old: str, new: str) -> Any:
    if isinstance(value, str):
        return new + value[len(old) :] if value.startswith(old) else value
    if isinstance(value, dict):
        return {key: _replace_prefix(child, old, new) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_prefix(element, old, new) for element in value]
    return value
