"""Locates a Chronos model's files, on the Hugging Face Hub or in a directory, at one revision."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from woodlot import notices, progress
from woodlot.errors import InputError
from woodlot.schemas.stages.forecast import Forecaster
from woodlot.units import format_size

_FILES = ["config.json", "model.safetensors"]
"""Neither can hold code or a pickle."""


@dataclass(frozen=True)
class Checkpoint:
    source: str
    """A model's name on the Hub, or a directory."""
    revision: str
    """The commit on the Hub, or the SHA-256 of the directory's files."""
    is_local: bool

    @classmethod
    def from_settings(cls, settings: Forecaster) -> Self:
        """Return the checkpoint that `settings` name. Download it if it is not in the cache."""
        if directory := settings.chronos_directory:
            return cls(directory, compute_directory_digest(directory), True)
        snapshot = _fetch_snapshot(settings.chronos_model, settings.chronos_revision)
        return cls(settings.chronos_model, snapshot.name, False)

    def fetch_directory(self) -> Path:
        """Return the directory with the files. Raise InputError if they are absent or changed."""
        if not self.is_local:
            return _fetch_snapshot(self.source, self.revision)
        if compute_directory_digest(self.source) != self.revision:
            raise InputError(
                f"The Chronos weights in {self.source} are not those that the model was trained "
                f"with (SHA-256 {self.revision}).\nRestore them, or train the model again."
            )
        return Path(self.source)

    def supports_covariates(self) -> bool:
        """Return whether it is a Chronos-2 model. Raise InputError unless it is that or Bolt."""
        config = json.loads((self.fetch_directory() / "config.json").read_text())
        pipeline_class = config.get("chronos_pipeline_class")
        if pipeline_class not in ("Chronos2Pipeline", "ChronosBoltPipeline"):
            raise InputError(
                f"{self.source} is neither a Chronos-2 nor a Chronos-Bolt model.\n"
                "Name one, as in chronos_model: amazon/chronos-2"
            )
        return bool(pipeline_class == "Chronos2Pipeline")


def compute_directory_digest(directory: str) -> str:
    """Return the SHA-256 of the model files in `directory`. Raise InputError if one is absent."""
    hasher = hashlib.sha256()
    for name in _FILES:
        if not (path := Path(directory, name)).is_file():
            raise InputError(
                f"The Chronos weights are absent: there is no file {path}.\n"
                f"Put the model's {' and '.join(_FILES)} in that directory, on every worker."
            )
        with path.open("rb") as file:
            hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()


def _fetch_snapshot(name: str, revision: str) -> Path:
    import huggingface_hub as hub

    try:
        cached = [hub.try_to_load_from_cache(name, file, revision=revision) for file in _FILES]
        if all(isinstance(path, str) for path in cached):
            return Path(cached[0]).parent
        listing = hub.snapshot_download(
            name, revision=revision, allow_patterns=_FILES, dry_run=True
        )
        if len(listing) < len(_FILES):
            raise FileNotFoundError(f"it lacks {' or '.join(_FILES)}")
        size = format_size(sum(file.file_size for file in listing if file.will_download))
        notices.note("download", f"Downloading {name} ({size}) to {hub.constants.HF_HUB_CACHE}.")
        progress.report(label := f"download of {name}, {size}", 0, 1)
        directory = hub.snapshot_download(name, revision=revision, allow_patterns=_FILES)
        progress.report(label, 1, 1)
        return Path(directory)
    except (OSError, ValueError, hub.errors.DryRunError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"The weights of {name} at revision {revision} are absent from "
            f"{hub.constants.HF_HUB_CACHE}, and could not be downloaded ({reason}).\n"
            f"Where the Hub is reachable, run: hf download {name} --revision {revision}\n"
            "Then copy that cache here, or point HF_HUB_CACHE at it."
        ) from error
