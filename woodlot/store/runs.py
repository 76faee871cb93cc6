"""Run records: each run's pipeline, inputs, outputs and status."""

import datetime as dt
import hashlib
import os
import re
import shlex
import socket
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import yaml

from woodlot import notices
from woodlot.errors import DamageError, InputError
from woodlot.store import documents, files
from woodlot.store.artifacts import Store

if TYPE_CHECKING:
    from woodlot.schemas.pipeline import Pipeline

RUN_FORMAT = 2
RUN_ID_PATTERN = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
HEARTBEAT_SECONDS = 30
_READ_BATCH_SIZE = 256
_HEARTBEAT_TIMEOUT_SECONDS = 10 * HEARTBEAT_SECONDS


@dataclass
class StageRecord:
    name: str
    kind: str
    inputs: dict[str, str]
    """Each input as the pipeline names it."""
    status: str = "waiting"
    """Later "running", and finally "ran", "reused", "failed" or "stopped"."""
    key: str = ""
    recipe: dict[str, Any] = field(default_factory=dict)
    reads: list[str] = field(default_factory=list)
    """The keys of its inputs' artifacts."""
    rerun_reason: str = ""
    """Why it was not reused."""
    started: float = 0.0
    seconds: float = 0.0


@dataclass
class Run:
    id: str
    name: str
    pipeline: dict[str, Any]
    """The pipeline, with paths and dates resolved."""
    date: str
    stages: list[StageRecord]
    command: str = ""
    version: str = ""
    engine: str = ""
    status: str = "running"
    """Then "completed", "failed" or "stopped"."""
    error: str = ""
    result: dict[str, Any] = field(default_factory=dict)
    prefect_run: str = ""
    started: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    origin: str | None = None
    """Distinguishes pipelines of the same name. None in format 1."""
    store_root: str = ""
    """The store's address at the time of the run."""
    file_digest: str = ""
    """The SHA-256 of the run's `pipeline.yaml`."""

    def to_json(self) -> dict[str, Any]:
        """Return the content of `run.json`."""
        stored = documents.rename_keys(asdict(self), {"store_root": "home"})
        stages = [documents.rename_keys(s, {"rerun_reason": "why"}) for s in stored["stages"]]
        return stored | {"stages": stages}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Run":
        """Return the run that `to_json` wrote as `stored`."""
        stages = [
            StageRecord(**documents.rename_keys(stage, {"why": "rerun_reason"}))
            for stage in stored["stages"]
        ]
        return cls(**documents.rename_keys({**stored, "stages": stages}, {"home": "store_root"}))

    @property
    def is_running(self) -> bool:
        """Whether the run is unfinished, with a recent heartbeat and, if local, a live process."""
        if self.status != "running" or time.time() - self.updated > _HEARTBEAT_TIMEOUT_SECONDS:
            return False
        if self.host == socket.gethostname():
            import psutil

            return psutil.pid_exists(self.pid)
        return True

    @property
    def state(self) -> str:
        """`status`, or "killed" if the run ended without recording it."""
        return "killed" if self.status == "running" and not self.is_running else self.status


def generate_run_id() -> str:
    """Return a unique run id that sorts by creation time."""
    now = dt.datetime.now(dt.UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond:05x}{uuid.uuid4().hex[0]}"


def verify_stored_pipeline(address: str, content: bytes) -> None:
    """Raise DamageError if `address` is a run's pipeline file and its `content` has changed."""
    match = re.fullmatch(rf"(.+)/runs/({RUN_ID_PATTERN.pattern})/pipeline\.yaml", address)
    run = Runs(Store(match[1]))._try_read(match[2]) if match else None
    if isinstance(run, Run) and run.file_digest not in ("", hashlib.sha256(content).hexdigest()):
        raise DamageError(
            f"{address} is damaged or was edited, so it would not repeat that run.\n"
            "Run the pipeline's own file. To run this one as it is now, copy it out of the store."
        )


@dataclass(frozen=True)
class Runs:
    """The run records of `store`."""

    store: Store

    def get_directory(self, run_id: str) -> str:
        """Return the directory of the run `run_id`."""
        return self.store.get_path("runs", run_id)

    def get_pipeline_path(self, run_id: str) -> str:
        """Return the address of the stored pipeline file of `run_id`."""
        return files.join(self.get_directory(run_id), "pipeline.yaml")

    def format_command(self, run_id: str) -> str:
        """Return the command that repeats or resumes `run_id` from any directory."""
        return shlex.join(["woodlot", "run", self.get_pipeline_path(run_id)])

    def begin(self, run: Run) -> None:
        """Write the first record of `run`, and its pipeline file."""
        content = {**run.pipeline, "store": self.store.root}
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True).encode()
        run.store_root, run.file_digest = self.store.root, hashlib.sha256(text).hexdigest()
        self.store.create()
        self.save(run)
        files.write_bytes(self.get_pipeline_path(run.id), text)

    def save(self, run: Run) -> None:
        """Write the record of `run`, with a backup copy once it has ended."""
        run.updated = time.time()
        address = files.join(self.get_directory(run.id), "run.json")
        content = self.store.to_portable(run.to_json())
        documents.write(address, RUN_FORMAT, content, spare=run.status != "running")

    def list_runs(self, excluded_ids: Collection[str] = ()) -> tuple[list[Run], list[str]]:
        """Return the runs not in `excluded_ids`, newest first, and the ids of corrupt records."""
        ids = [run_id for run_id in self.list_ids() if run_id not in excluded_ids]
        results = files.map_names(self.store.root, self._try_read, ids)
        unreadable = [result for result in results if isinstance(result, str)]
        return [result for result in results if isinstance(result, Run)], unreadable

    def list_ids(self) -> list[str]:
        """Return the ids of the runs, newest first."""
        return files.list_names(self.store.get_path("runs"))[::-1]

    def iter_runs(self, ids: Sequence[str]) -> Iterator[Run]:
        """Yield the readable runs among `ids`, holding only a batch of them in memory."""
        for start in range(0, len(ids), _READ_BATCH_SIZE):
            batch = ids[start : start + _READ_BATCH_SIZE]
            results = files.map_names(self.store.root, self._try_read, batch)
            yield from (result for result in results if isinstance(result, Run))

    def read_pipeline_name(self, run_id: str) -> str | None:
        """Return the name in the pipeline file of `run_id`, or None if it is unreadable."""
        try:
            return str(yaml.safe_load(files.read_bytes(self.get_pipeline_path(run_id)))["name"])
        except (FileNotFoundError, yaml.YAMLError, KeyError, TypeError):
            return None

    def find(self, name: str) -> Run:
        """Return the run whose id starts or ends with `name`, or `last`, `last~1` and so on."""
        ids = self.list_ids()
        offset = name.removeprefix("last").removeprefix("~") or "0"
        if name.startswith("last") and offset.isdigit():
            matches = ids[int(offset) : int(offset) + 1]
        else:
            matches = [run_id for run_id in ids if run_id.startswith(name) or run_id.endswith(name)]
        if len(matches) > 1:
            raise InputError(f'"{name}" fits {len(matches)} runs. Give more of the id.')
        run = self._read(matches[0]) if matches else None
        if run is None:
            raise InputError(f'{self.store.root} has no run "{name}". `woodlot runs` lists them.')
        return run

    def read_last_recipe(self, pipeline: "Pipeline", stage: str) -> dict[str, Any] | None:
        """Return the recipe with which `stage` of `pipeline` last finished, or None."""
        try:
            return documents.read(self._get_recipe_path(pipeline, stage), RUN_FORMAT)
        except (FileNotFoundError, DamageError):
            return None

    def save_last_recipe(self, pipeline: "Pipeline", stage: str, recipe: dict[str, Any]) -> None:
        """Store `recipe` as the latest of `stage` in `pipeline`."""
        documents.write(self._get_recipe_path(pipeline, stage), RUN_FORMAT, recipe)

    def _get_recipe_path(self, pipeline: "Pipeline", stage: str) -> str:
        name = documents.compute_digest([pipeline.name, pipeline.origin, stage])[:24]
        return self.store.get_path("recipes", f"{name}.json")

    def _try_read(self, run_id: str) -> Run | str | None:
        """Return the run, `run_id` if its record is corrupt, or None if there is none."""
        try:
            return self._read(run_id)
        except DamageError:
            notices.warn(
                "damaged",
                f"The record of run {run_id} is damaged, and is skipped. "
                f"Restore or remove {self.get_directory(run_id)}.",
            )
            return run_id

    def _read(self, run_id: str) -> Run | None:
        address = files.join(self.get_directory(run_id), "run.json")
        try:
            stored = self.store.from_portable(documents.read(address, RUN_FORMAT, spare=True))
            return Run.from_json(stored)
        except (FileNotFoundError, NotADirectoryError) as error:
            # The record is written before the pipeline file, so that file alone means a lost
            # record.
            has_started = RUN_ID_PATTERN.fullmatch(run_id) and files.exists(
                self.get_pipeline_path(run_id)
            )
            if has_started and not files.exists(address):
                raise documents.build_damage_error(address, error) from None
            return None
        except (AttributeError, KeyError, TypeError) as error:
            raise documents.build_damage_error(address, error) from error
