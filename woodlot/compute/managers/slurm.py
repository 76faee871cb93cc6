"""Workers as SLURM jobs, with the scheduler in this process.

dask-jobqueue writes the job script. Jobs are submitted and monitored here, because it hides
sbatch's errors and does not replace a job that reaches its time limit.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask

from woodlot.compute import dask_internals
from woodlot.compute.clusters import dask_config
from woodlot.compute.clusters.keys import TlsKeys
from woodlot.compute.managers import reaper
from woodlot.compute.managers.manager import Manager
from woodlot.compute.managers.options import resolve_options
from woodlot.errors import InputError, TransientError, WoodlotError, import_extra

POLL_SECONDS = 10.0
_NOTICE_SECONDS = 30
_ACTIVE_STATES = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "REQUEUED", "COMPLETING")
_REPLACEABLE_STATES = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "OUT_OF_MEMORY")
_GPU_DIRECTIVE = re.compile(r"--gres[= ]\S*gpu|--gpus|(^|\s)-G")
_NO_CONTROLLER = re.compile(r"Unable to contact|timed out|temporarily", re.I)


class Slurm(Manager):
    def start(self) -> None:
        jobqueue = import_extra("dask_jobqueue", "slurm", "A SLURM cluster")
        options = resolve_options(self.settings.options)
        name = str(options.get("job_name", "woodlot")).replace(",", "_")  # A comma makes a list.
        self._name = f"{name}-{uuid.uuid4().hex[:12]}"
        self._jobs: dict[str, tuple[str, str]] = {}
        """The state of each job that has not been replaced, and SLURM's reason for it."""
        # The nodes read the run's key from here, and write their logs to it.
        shared = _get_option(options, "shared_temp_directory") or os.getcwd()
        shared = os.path.abspath(os.path.expanduser(os.path.expandvars(shared)))
        self._directory = tempfile.mkdtemp(prefix=".woodlot-slurm-", dir=shared)
        self._cleanup.callback(shutil.rmtree, self._directory, ignore_errors=True)
        with self._translate_option_errors():
            self.target = jobqueue.SLURMCluster(**self._build_cluster_arguments(options))
        self._cleanup.callback(self.target.close)
        self._cleanup.enter_context(
            reaper.guard_shutdown(partial(_cancel_jobs, self._name, self._directory))
        )
        # dask-jobqueue does not quote the paths of the key.
        self._script = self.target.job_script().replace(
            f" {self._directory}/", f" {shlex.quote(self._directory)}/"
        )
        for _ in range(-(-self.settings.worker_count // (options.get("processes") or 1))):
            self._submit_job()
        closing = threading.Event()
        watcher = threading.Thread(target=self._poll_jobs, args=[closing], daemon=True)
        watcher.start()
        self._cleanup.callback(watcher.join)
        self._cleanup.callback(closing.set)

    def _build_cluster_arguments(self, options: dict[str, Any]) -> dict[str, Any]:
        settings = self.settings
        directives = list(_get_option(options, "job_extra_directives") or [])
        if settings.asks_for_gpus and not any(map(_GPU_DIRECTIVE.search, directives)):
            # SLURM heeds only the last --gres.
            others = re.findall(r"--gres[= ](\S+)", " ".join(directives))[-1:]
            directives.append(f"--gres={','.join([*others, 'gpu:1'])}")
        if not _get_option(options, "log_directory"):
            logs = f"{self._directory.replace('%', '%%')}/%j.log"
            directives.insert(0, f"--output={shlex.quote(logs)}")
        skipped = list(_get_option(options, "job_directives_skip") or [])
        if "walltime" not in options and _get_option(options, "walltime") == "00:30:00":
            skipped.append("#SBATCH -t ")  # dask-jobqueue's own default. The partition's applies.
        exports = [
            f"export {name}={shlex.quote(text)}"
            for name, text in dask_config.to_environment().items()
        ]
        listening = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        return {
            "cores": settings.cores,
            "processes": 1,
            "memory": f"{settings.memory:d}B",
            "security": TlsKeys.generate().write_files(self._directory).to_security(),
            # -P: a `random.py` in the working directory must not shadow a library.
            "python": _get_option(options, "python") or f"{shlex.quote(sys.executable)} -P",
            **options,
            "n_workers": 0,
            "scheduler_options": listening | (_get_option(options, "scheduler_options") or {}),
            "job_extra_directives": directives,
            "job_directives_skip": skipped,
            "job_script_prologue": [*exports, *(_get_option(options, "job_script_prologue") or [])],
            "worker_extra_args": [
                *("--name", "$SLURM_JOB_ID", "--dashboard-address", "127.0.0.1:0"),
                *(_get_option(options, "worker_extra_args") or []),
            ],
        }

    def _submit_job(self) -> None:
        queue = [f"--partition={self.settings.queue}"] if self.settings.queue else []
        flags = ("--parsable", "--no-requeue", f"--job-name={self._name}", *queue)
        job = _run_command("sbatch", *flags, script=self._script)
        self._jobs[job.split()[-1].partition(";")[0]] = ("PENDING", "None")

    def _poll_jobs(self, closing: threading.Event) -> None:
        while not closing.wait(POLL_SECONDS):
            with suppress(WoodlotError):  # A controller may be busy, or a user's quota full.
                self._replace_lost_jobs()

    def _replace_lost_jobs(self) -> None:
        filters = (f"--user={os.getuid()}", f"--name={self._name}", "--states=all", "--all")
        notice_deadline = time.time() + _NOTICE_SECONDS
        for line in _run_command(
            "squeue", "--noheader", "--format=%i %T %e %r", *filters
        ).splitlines():
            job, state, end, reason = line.split(maxsplit=3)
            if job in self._jobs and self._jobs[job][0] not in _REPLACEABLE_STATES:
                is_expiring = state == "RUNNING" and end.isdecimal() and int(end) < notice_deadline
                self._jobs[job] = ("TIMEOUT" if is_expiring else state, reason)
                if is_expiring:  # Otherwise Dask counts the worker's death against its tasks.
                    dask_internals.remove_workers(self.target, job)
                    _run_command("scancel", job)
        for job, (state, _) in list(self._jobs.items()):
            if state in _REPLACEABLE_STATES:
                self._submit_job()
                del self._jobs[job]

    def require_startable(self) -> None:
        for job, (state, _) in list(self._jobs.items()):
            if state in ("FAILED", "COMPLETED", "CANCELLED", "BOOT_FAIL", "DEADLINE"):
                log = Path(self._directory, f"{job}.log")
                log_tail = log.read_text(errors="replace")[-2000:].strip() if log.exists() else ""
                fix = f"See its log, and check that the nodes mount {Path(self._directory).parent}."
                raise WoodlotError(
                    f"SLURM job {job} ended as {state} at its start.\n{log_tail or fix}"
                )

    def describe_workers(self) -> list[str]:
        return [
            f"job {job} is {state}" + ("" if reason == "None" else f" ({reason})")
            for job, (state, reason) in list(self._jobs.items())
            if state in _ACTIVE_STATES + _REPLACEABLE_STATES
        ]


def _get_option(options: dict[str, Any], name: str) -> Any:
    """Return the option `name` from `options`, else from Dask's configuration."""
    return options.get(name, dask.config.get(f"jobqueue.slurm.{name}", None))


def _run_command(*command: str, script: str = "") -> str:
    env = os.environ | ({"SLURM_TIME_FORMAT": "%s"} if command[0] == "squeue" else {})
    try:
        # In its own session, so that Ctrl-C cannot lose a submitted job's id.
        process = subprocess.run(
            command, input=script, capture_output=True, text=True, env=env, start_new_session=True
        )
    except FileNotFoundError:
        raise InputError(
            f"A SLURM cluster needs {command[0]}, which is not on the PATH.\n"
            "Run woodlot on one of the cluster's login nodes."
        ) from None
    if process.returncode and _NO_CONTROLLER.search(process.stderr):
        raise TransientError(f"{process.stderr.strip()}\nRun again once SLURM is back.")
    if process.returncode:
        raise InputError(
            f"{process.stderr.strip()}\n"
            f"Correct the cluster's queue, cores, memory, gpus or options."
        )
    return process.stdout


def _cancel_jobs(name: str, directory: str) -> None:
    with suppress(WoodlotError):  # A job that starts later finds no key, and ends by itself.
        _run_command("scancel", f"--user={os.getuid()}", f"--name={name}")
    shutil.rmtree(directory, ignore_errors=True)
