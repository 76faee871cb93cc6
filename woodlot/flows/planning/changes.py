"""Detects changes to a pipeline's file, its sources and its custom stages' modules."""

import time
from collections.abc import Iterable

from woodlot.data.read import sources
from woodlot.errors import WoodlotError
from woodlot.schemas.pipeline import Pipeline
from woodlot.store import files
from woodlot.tasks import user_code
from woodlot.tasks.kinds import get_stage_kind, is_built_in, list_user_functions

_LOCAL_SECONDS, _REMOTE_SECONDS = 0.025, 5.0
_FILE_SETTINGS = ("source", "future", "contract")
Fingerprints = dict[str, object]


class ChangeWatcher:
    """Polls the pipeline `file` and the files that it depends on."""

    def __init__(self, file: str) -> None:
        self._file, self._fingerprints = file, _compute_fingerprints([file])
        self.modules: list[str] = []

    def track_pipeline(self, pipeline: Pipeline) -> None:
        """Track the files of `pipeline`.

        Call it before the run, to detect changes during the run.
        """
        stages, addresses = pipeline.stages.values(), list[str]()
        for value in (getattr(stage, key, None) for stage in stages for key in _FILE_SETTINGS):
            addresses += (
                [value] if isinstance(value, str) else value if isinstance(value, list) else []
            )
        kinds = {stage.kind for stage in stages if not is_built_in(stage.kind)}
        self.modules = [
            file for kind in kinds for file in user_code.list_source_files(get_stage_kind(kind))
        ]
        for path in list_user_functions(pipeline):
            user_code.load_object(path)
            self.modules += map(str, user_code.find_user_modules(path.partition(":")[0]).values())
        self._fingerprints = _compute_fingerprints([*addresses, *self.modules]) | {
            self._file: self._fingerprints[self._file]
        }

    def wait_for_changes(self) -> list[str]:
        """Block until tracked files have changed and are stable again. Return their addresses."""
        poll_seconds = (
            _LOCAL_SECONDS
            if all("://" not in address for address in self._fingerprints)
            else _REMOTE_SECONDS
        )
        previous = self._fingerprints
        while True:
            started, current = time.monotonic(), _compute_fingerprints(self._fingerprints)
            if current == previous != self._fingerprints:
                changed, self._fingerprints = (
                    [
                        address
                        for address in current
                        if current[address] != self._fingerprints[address]
                    ],
                    current,
                )
                return changed
            previous = current
            time.sleep(max(poll_seconds, 4 * (time.monotonic() - started)))


def _compute_fingerprints(addresses: Iterable[str]) -> Fingerprints:
    return {address: _compute_fingerprint(address) for address in addresses}


def _compute_fingerprint(address: str) -> object:
    try:
        if connector := sources.find_connector(address):
            return connector.read_version()
        source_files = sources.resolve([address]).files
        entries = (None if file.version else files.describe(file.address) for file in source_files)
        return source_files, [entry and entry.stamp for entry in entries]
    except (WoodlotError, OSError):  # A missing file's reappearance also counts as a change.
        return None
