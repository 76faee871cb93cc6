"""Submits a run's YARN application, monitors its startup, and shuts it down."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from woodlot.compute.clusters.keys import TlsKeys
from woodlot.compute.managers import reaper
from woodlot.compute.managers.manager import Manager
from woodlot.compute.managers.options import resolve_options
from woodlot.compute.managers.yarn import announce
from woodlot.compute.managers.yarn.specification import WORKER, Options, build_specification
from woodlot.errors import InputError, WoodlotError, import_extra
from woodlot.schemas.problems import validate_settings

_FINAL_STATES = ("FINISHED", "FAILED", "KILLED")


class Yarn(Manager):
    _application: Any = None

    def start(self) -> None:
        options = validate_settings(
            Options, resolve_options(self.settings.options), "cluster.options"
        )
        self._skein = skein = import_extra("skein", "yarn", "A YARN cluster")
        credentials = skein.Security.new_credentials()
        self.security = TlsKeys(
            credentials.cert_bytes.decode(), credentials.key_bytes.decode()
        ).to_security()
        self._user = options.user
        with _translate_errors(), self._translate_option_errors():
            self._driver = self._cleanup.enter_context(_start_driver(options, credentials))
            self._id = self._driver.submit(build_specification(self.settings, options, credentials))
        kill = partial(_kill_application, options, self._id)
        self._cleanup.enter_context(reaper.guard_shutdown(kill, shut_down_locally=self._shut_down))
        with _translate_errors():
            self.target = self._wait_for_scheduler(
                self._find_scheduler_address, self._describe_state
            )
            self._application.scale(WORKER, self.settings.worker_count)

    def require_startable(self) -> None:
        self._require_alive()
        for container in self._list_workers("FAILED"):
            raise WoodlotError(
                f"A YARN worker failed at its start: {container.exit_message}\n{self._logs_hint}"
            )

    def describe_workers(self) -> list[str]:
        containers = self._list_workers("WAITING", "REQUESTED", "RUNNING")
        return [f"container {container.id} is {container.state}" for container in containers]

    @property
    def _logs_hint(self) -> str:
        return f"See: yarn logs -applicationId {self._id}"

    def _list_workers(self, *states: str) -> list[Any]:
        with suppress(self._skein.ConnectionError):  # The application has ended.
            return list(self._application.get_containers([WORKER], states))
        return []

    def _require_alive(self) -> Any:
        with _translate_errors():
            report = self._driver.application_report(self._id)
        if str(report.state) in _FINAL_STATES:
            raise WoodlotError(f"{self._id} has ended: {report.diagnostics}\n{self._logs_hint}")
        return report

    def _find_scheduler_address(self) -> str | None:
        if str(self._require_alive().state) != "RUNNING":
            return None
        with suppress(self._skein.ConnectionError, self._skein.ApplicationNotRunningError):
            self._application = self._application or self._driver.connect(self._id, wait=False)
            if address := self._application.kv.get(announce.KEY):
                return str(address.decode())
        return None

    def _describe_state(self) -> str:
        report = self._driver.application_report(self._id)
        return f"{self._id} is {report.state} in the queue {report.queue}. {report.diagnostics}"

    def _shut_down(self) -> None:
        if self._application:
            with suppress(self._skein.SkeinError):
                self._application.shutdown()
                return
        # Otherwise the scheduler's orphan timeout ends it.
        with suppress(self._skein.SkeinError):
            self._driver.kill_application(self._id, self._user)


def _start_driver(options: Options, security: Any) -> Any:
    import skein

    try:
        return skein.Client(
            security=security, keytab=options.keytab, principal=options.principal, log_level="error"
        )
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"skein cannot start its driver ({error}).\n"
            "Run woodlot on an edge node, with `yarn` and `java` on the PATH."
        ) from error


@contextmanager
def _translate_errors() -> Iterator[None]:
    import skein

    try:
        yield
    except skein.SkeinError as error:
        raise WoodlotError(f"YARN failed: {error}") from error


def _kill_application(options: Options, application: str) -> None:
    import skein

    with _start_driver(options, skein.Security.new_credentials()) as driver:
        driver.kill_application(application, options.user)
