"""Checkpoints of the servers' vectors and the solver's state at the end of an epoch."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from woodlot import notices
from woodlot.errors import DamageError, WoodlotError
from woodlot.linear.server import Pool, ServerLost, Vector
from woodlot.store import documents, files

_FORMAT = 2


@dataclass(frozen=True)
class Checkpoints:
    """`latest.json` is written after all shards, so every server restores the same checkpoint."""

    directory: str
    check_integrity: Callable[[], None] = lambda: None
    """Raises if the solver's training data has been damaged."""

    @property
    def _latest_path(self) -> str:
        return files.join(self.directory, "latest.json")

    def save(self, pool: Pool, vectors: Sequence[Vector], state: dict[str, Any]) -> None:
        """Save `vectors` of `pool` and the solver's `state`, then delete the
        previous checkpoint.
        """
        self.check_integrity()
        name, previous = uuid.uuid4().hex, self._read_latest()
        pool.save(files.join(self.directory, name), vectors)
        documents.write(self._latest_path, _FORMAT, {"shards": name, "state": state})
        if previous:
            files.remove(files.join(self.directory, previous["shards"]))

    def restore(self, pool: Pool, vectors: Sequence[Vector]) -> dict[str, Any] | None:
        """Load the latest checkpoint into `vectors` and return the solver's state.

        Return None, with `vectors` at zero, if no checkpoint is usable.
        """
        if (latest := self._read_latest()) is None:
            return None
        try:
            pool.restore(files.join(self.directory, latest["shards"]), vectors)
        except ServerLost:
            raise
        except (WoodlotError, FileNotFoundError) as error:
            notices.note("checkpoint", f"Training starts from the beginning: {error}")
            for vector in vectors:
                vector.fill(0)
            return None
        return dict(latest["state"])

    def get_latest_name(self) -> str | None:
        """Return the name of the latest checkpoint, or None."""
        latest = self._read_latest()
        return latest["shards"] if latest else None

    def _read_latest(self) -> dict[str, Any] | None:
        try:
            return documents.read(self._latest_path, _FORMAT)
        except FileNotFoundError:
            return None
        except DamageError:
            notices.note(
                "checkpoint", f"The checkpoint in {self.directory} is damaged, and is not used."
            )
            return None

    def clear(self) -> None:
        """Delete all checkpoints."""
        files.remove(self.directory)
