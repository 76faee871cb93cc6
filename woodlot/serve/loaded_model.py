"""The model being served, and its replacement when its alias moves."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from woodlot import notices
from woodlot.errors import InputError
from woodlot.models.interface import Forecaster, Model, predict_on_current_device, require_reasons
from woodlot.models.loading import format_version, load_whole, locate
from woodlot.models.prediction_log import PredictionLog
from woodlot.serve.messages import RequestParser
from woodlot.store.artifacts import Store


@dataclass(frozen=True)
class Options:
    largest_body: int = 1_500_000
    """The request size limit of Vertex AI's public endpoints."""
    reasons: int = 0
    ids: tuple[str, ...] = ()
    log: PredictionLog | None = None
    max_seconds: float = 10
    """The CPU time limit for one request."""


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    version: str
    requests: RequestParser

    @classmethod
    def from_model(cls, model: Model, version: str, options: Options) -> "LoadedModel":
        """Return `model` ready to serve, with its kernels compiled before the first request."""
        if options.reasons:
            require_reasons(model)
        if options.ids and isinstance(model, Forecaster):
            raise InputError("A forecast's rows are not a request's rows.\nLeave out --id.")
        if options.log:
            options.log.introduce(model)
        requests = RequestParser(model, options.ids)
        with suppress(InputError), notices.collect():
            predict_on_current_device(model, requests.example, 1, options.reasons)
        return cls(model, version, requests)


class ModelReloader:
    """Each request reads `current` once, so it uses one model throughout."""

    def __init__(self, address: str, options: Options, log_message: Callable[[str], None]) -> None:
        self._address, self._options, self._log_message = address, options, log_message
        self._store, self._loaded_identity = Store.get_default(), ("", "")
        self.reload_error = ""
        """Why the model that the address now names could not be loaded, or ""."""
        self.refresh()

    def refresh(self) -> bool:
        """Load the model that the address names if it has changed. Return whether it had."""
        reference = locate(self._address, self._store)
        is_named = "@" in self._address
        version = (
            format_version(reference, self._store, self._address)
            if is_named
            else reference.digest[:12]
        )
        if (reference.folder, version) == self._loaded_identity:
            return False
        self.current = LoadedModel.from_model(load_whole(reference.folder), version, self._options)
        self._loaded_identity = reference.folder, version
        return True

    def poll_for_changes(self, stopped: threading.Event, poll_seconds: float) -> None:
        """Refresh every `poll_seconds` until `stopped`, if the address is an alias.

        A directory is not polled, because one that is being overwritten may be incomplete.
        """
        label = self._address.rpartition("@")[2]
        while label != self._address and not label.isdecimal() and not stopped.wait(poll_seconds):
            try:
                if self.refresh():
                    self._log_message(f"Now serving {self.current.version}.")
                self.reload_error = ""
            except Exception as error:  # On any store error, keep serving the old model.
                if self.reload_error != str(error):
                    self._log_message(
                        f"warning: {self.current.version} is still being served. {error}"
                    )
                self.reload_error = str(error)
