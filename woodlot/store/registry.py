"""Numbered versions of named models, and aliases that point at them.

    registry/NAME/versions/N.json
    registry/NAME/aliases/ALIAS/N.json   every move of the alias; the highest N counts

Files are only ever created, each exclusively, so racing writers need no lock, in a bucket either.
Each has a spare copy: with the last move lost, an alias would name the model before.
"""

import re
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from woodlot.errors import InputError, UnknownModelError, WoodlotError, suggest_closest
from woodlot.schemas.stages.register import NAME
from woodlot.store import cloud, documents, files, model_directories, s3
from woodlot.store.artifacts import OTHER_STORE_HINT, Reference, Store
from woodlot.store.model_directories import ModelValidator

REGISTRY_FORMAT = 2


def validate_name(name: str) -> str:
    """Return `name`. Raise InputError unless a model or an alias may have it."""
    if not re.fullmatch(NAME, name) or name == "latest":
        raise InputError(
            f'"{name}" cannot be used. Begin with a letter, then letters, digits, - or _.'
        )
    return name


@dataclass(frozen=True)
class Version:
    """A registered version of a model."""

    name: str
    number: int
    folder: str
    digest: str
    artifact: str
    origin: str
    """The run and stage that registered it."""
    created: float = field(default_factory=time.time)
    contested: bool = False
    """Whether promotion was conditional. If so, `latest` skips it until it has had an alias."""

    def __str__(self) -> str:
        return f"{self.name}@{self.number}"


@dataclass(frozen=True)
class Alias:
    """The state of an alias after `moves` updates."""

    moves: int = 0
    history: tuple[int, ...] = ()
    """The versions that a rollback goes back through, the current one last."""

    @property
    def number(self) -> int | None:
        return self.history[-1] if self.history else None


@dataclass(frozen=True)
class Registry:
    """The model registry of `store`."""

    store: Store

    def list_names(self) -> list[str]:
        """Return the names of the models that have a version."""
        names = files.list_names(self._get_path())
        return [name for name in names if self.list_version_numbers(name)]

    def list_versions(self, name: str) -> list[Version]:
        """Return the versions of the model `name`, oldest first."""
        return [self.read_version(name, number) for number in self.list_version_numbers(name)]

    def list_version_numbers(self, name: str) -> list[int]:
        """Return the version numbers of the model `name`, in ascending order."""
        return self._list_numbers(name, "versions")

    def read_version(self, name: str, number: int) -> Version:
        """Return version `number` of the model `name`. Raise DamageError if it is unreadable."""
        return Version(**self._read(name, "versions", f"{number}.json"))

    def list_aliases(self, name: str) -> dict[str, int]:
        """Return the version number of each alias of the model `name`."""
        states = {
            label: self.read_alias(name, label)
            for label in files.list_names(self._get_path(name, "aliases"))
        }
        return {label: alias.number for label, alias in states.items() if alias.number}

    def read_alias(self, name: str, alias: str) -> Alias:
        """Return the current state of `alias` of the model `name`."""
        moves = self._list_numbers(name, "aliases", alias)
        if not moves:
            return Alias()
        stored = self._read(name, "aliases", alias, f"{moves[-1]}.json")
        return Alias(moves[-1], tuple(stored["history"]))

    def find(self, address: str) -> Version:
        """Return the version at `address`: `name@3`, `name@alias` or `name@latest`."""
        name, _, label = address.rpartition("@")
        numbers = self.list_version_numbers(name) if name else []
        if not numbers:
            if not name and self.list_version_numbers(label):
                raise self.create_unversioned_error(label)
            hint = suggest_closest(name or label, self.list_names())
            raise UnknownModelError(
                f'"{address}" is no registered NAME@VERSION or NAME@ALIAS in {self.store.root}.'
                + (hint or f"\n`woodlot models` lists them. {OTHER_STORE_HINT}")
            )
        number = int(label) if label.isdecimal() else self.read_alias(name, label).number
        number = self._find_latest_number(name, numbers) if label == "latest" else number
        if number not in numbers or number is None:
            if self._find_latest_number(name, numbers) is None and not label.isdecimal():
                raise InputError(
                    f'"{name}" has no "{label}", as none of its versions has been promoted.\n'
                    f"To use one regardless: woodlot models promote {name}@{numbers[-1]}"
                )
            valid_labels = ", ".join([f"1 to {numbers[-1]}", "latest", *self.list_aliases(name)])
            raise InputError(f'"{name}" has no version or alias "{label}". It has: {valid_labels}.')
        return self.read_version(name, number)

    def create_unversioned_error(self, name: str) -> InputError:
        """Return the error for a reference to the model `name` that lacks a version."""
        forms = [f"{name}@{label}" for label in (*self.list_aliases(name), "latest", "NUMBER")]
        return InputError(f'Say which version of "{name}": {", ".join(forms)}.')

    def add(
        self,
        name: str,
        model: Reference,
        origin: str,
        check: ModelValidator | None = None,
        contested: bool = False,
    ) -> Version:
        """Register `model` as the next version of `name`, and return that version.

        A retry with the same `origin` returns the existing version. `check` validates a model from
        outside the store. `contested` is stored as `Version.contested`.
        """
        self.require_exclusive_writes()
        self.store.create()
        if not model.artifact:  # Copy an external model, which may be moved or deleted.
            model = replace(model, folder=self._copy_into_registry(name, model, check))
        while True:
            existing = self.list_versions(name)
            if duplicates := [entry for entry in existing if entry.origin == origin]:
                return duplicates[0]
            number = existing[-1].number + 1 if existing else 1
            version = Version(
                name,
                number,
                model.folder,
                model.digest,
                model.artifact,
                origin,
                contested=contested,
            )
            if self._create_document(asdict(version), name, "versions", f"{number}.json"):
                return version

    def move(self, name: str, alias: str, alias_state: Alias, history: tuple[int, ...]) -> bool:
        """Set the `history` of `alias`. Return False if it has changed since `alias_state`."""
        self.require_exclusive_writes()
        content = {"history": history, "created": time.time()}
        return self._create_document(
            content, name, "aliases", alias, f"{alias_state.moves + 1}.json"
        )

    def promote(self, version: Version, alias: str, expected_moves: int | None = None) -> None:
        """Point `alias` at `version`, retrying after concurrent updates.

        With `expected_moves`, raise InputError unless the alias has moved exactly that often.
        """
        while True:
            alias_state = self._read_expected_alias(version.name, alias, expected_moves)
            history = (*alias_state.history, version.number)
            if alias_state.number == version.number or self.move(
                version.name, alias, alias_state, history
            ):
                return

    def roll_back(self, name: str, alias: str, expected_moves: int | None = None) -> Version:
        """Move `alias` of `name` back to the previous different model, and return its version.

        `expected_moves` is as for `promote`.
        """
        self.find(f"{name}@{alias}")
        while True:
            alias_state = self._read_expected_alias(name, alias, expected_moves)
            history = self.compute_rollback_history(name, alias, alias_state)
            if self.move(name, alias, alias_state, history):
                return self.read_version(name, history[-1])

    def compute_rollback_history(
        self, name: str, alias: str, alias_state: Alias
    ) -> tuple[int, ...]:
        """Return the history that `alias` of `name` would have after a rollback from `alias_state`.

        Skips versions with the same model, which a rerun with no promotion condition creates.
        Raises InputError if no earlier version is left.
        """
        history = list(alias_state.history)
        current_identity = history and self._get_model_identity(name, history[-1])
        while history and self._get_model_identity(name, history[-1]) == current_identity:
            history.pop()
        if not history:
            other = " that holds another model" if len(alias_state.history) > 1 else ""
            raise InputError(f"{name}@{alias} has no earlier version{other} to go back to.")
        return tuple(history)

    def require_exclusive_writes(self, probe: bool = True) -> None:
        """Raise InputError unless the storage supports exclusive file creation.

        Without it, concurrent runs would take the same number, and all but one model be lost. Not
        every S3-compatible service supports it, so `probe` tests it with a write.
        """
        address = self._get_path(".probe")
        service = cloud.get_object_store(address)
        is_supported = files.is_local(address) or service is not None
        if service is s3 and probe:
            fs, path = cloud.connect(address)
            with cloud.translate_errors(address, fs, "create"):
                is_supported = s3.has_conditional_writes(fs, path)
        if not is_supported:
            raise InputError(
                f"The registry in {self.store.root} can be read but not changed: that storage has "
                "no conditional writes, so two runs could take one version's number.\nCopy the "
                "store to a disk, to gs://, or to an S3 service that honours If-None-Match."
            )

    def _read_expected_alias(self, name: str, alias: str, expected_moves: int | None) -> Alias:
        alias_state = self.read_alias(name, alias)
        if expected_moves not in (None, alias_state.moves):
            raise InputError(
                f"{name}@{alias} has moved to version {alias_state.number} in the meantime, so it "
                "was left there.\nReview that version, then try again."
            )
        return alias_state

    def _find_latest_number(self, name: str, numbers: list[int]) -> int | None:
        promoted = {
            self._read(name, "aliases", alias, f"{move}.json")["history"][-1]
            for alias in files.list_names(self._get_path(name, "aliases"))
            for move in self._list_numbers(name, "aliases", alias)
        }
        accepted = (
            number
            for number in numbers[::-1]
            if number in promoted or not self.read_version(name, number).contested
        )
        return next(accepted, None)

    def _get_model_identity(self, name: str, number: int) -> str:
        version = self.read_version(name, number)
        return model_directories.get_stored_identity(version.folder, version.digest)

    def _copy_into_registry(self, name: str, model: Reference, check: ModelValidator | None) -> str:
        fingerprint = model_directories.compute_fingerprint(model)
        destination = self._get_path(name, "models", fingerprint[:24])
        if files.exists(files.join(destination, model_directories.MODEL_FILE)):
            with suppress(WoodlotError):  # A corrupt copy is replaced.
                if check:
                    check(destination)
                return destination
        if check:  # Before anything is written.
            check(model.folder)
        model_directories.copy(model, fingerprint, destination, check)
        return destination

    def _list_numbers(self, *path_components: str) -> list[int]:
        names = files.list_names(self._get_path(*path_components))
        stems = {name.removesuffix(documents.BACKUP_SUFFIX).removesuffix(".json") for name in names}
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _read(self, *names: str) -> Any:
        address = self._get_path(*names)
        try:
            return self.store.from_portable(documents.read(address, REGISTRY_FORMAT, spare=True))
        except FileNotFoundError as error:
            raise documents.build_damage_error(address, error) from None

    def _create_document(self, content: dict[str, Any], *names: str) -> bool:
        try:
            portable = self.store.to_portable(content)
            documents.write(self._get_path(*names), REGISTRY_FORMAT, portable, True, spare=True)
        except FileExistsError:
            return False
        return True

    def _get_path(self, *names: str) -> str:
        return self.store.get_path("registry", *names)
