"""The base class of managed clusters."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import distributed

from woodlot.errors import InputError, TransientError, WoodlotError
from woodlot.schemas.cluster import Cluster

_Result = TypeVar("_Result")


class Manager(ABC):
    target: Any
    """What a Dask client connects to, once started."""
    security: distributed.Security | None = None

    def __init__(self, settings: Cluster) -> None:
        self.settings = settings
        self.deadline = time.monotonic() + settings.start_timeout
        self._cleanup = ExitStack()

    @abstractmethod
    def start(self) -> None: ...

    def require_startable(self) -> None:  # noqa: B027
        """Raise if a worker has failed permanently."""

    def describe_workers(self) -> list[str]:
        """Return a line for each job, pod or container that is a worker or may become one."""
        return []

    def close(self) -> None:
        self._cleanup.close()

    def _wait_for_scheduler(
        self, poll: Callable[[], _Result | None], describe_state: Callable[[], str]
    ) -> _Result:
        while (result := poll()) is None:
            if time.monotonic() > self.deadline:
                raise TransientError(
                    f"After {self.settings.start_timeout:g} s the scheduler has not started:\n"
                    f"  {describe_state()}\nFix that, or raise cluster.start_timeout."
                )
            time.sleep(0.5)
        return result

    @contextmanager
    def _translate_option_errors(self) -> Iterator[None]:
        try:
            yield
        except WoodlotError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The {self.settings.kind} cluster manager refused its settings: {error}\n"
                "Correct cluster.options."
            ) from error
