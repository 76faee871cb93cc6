"""Calls that cross the Dask scheduler as bytes.

A scheduler unpickles every task that it is sent, and so would import Prefect, Numba and each
user's module. As bytes, they are imported only by the worker that runs them.
"""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import cloudpickle

from woodlot import logs
from woodlot.executor import Item, Result


def dumps(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bytes:
    """Return the call `function(*args, **kwargs)`, pickled for `call`."""
    return bytes(cloudpickle.dumps(partial(function, *args, **kwargs)))


def call(pickled: bytes) -> Any:
    """Execute the call that `dumps` returned as `pickled`, and return its result."""
    return pickle.loads(pickled)()


def generate_task_key(function: Callable[..., Any]) -> str:
    """Return a unique Dask key that starts with the name of `function`."""
    name = getattr(getattr(function, "func", function), "__name__", "work").strip("_<>")
    return f"{name}-{uuid.uuid4().hex}"


def replay_logs(finished: Iterable[tuple[Result, list[tuple[int, str]]]]) -> Iterator[Result]:
    """Log the records in the `call_with_logs` results `finished`, and yield their values."""
    for result, records in finished:
        for level, message in records:
            logs.logger.log(level, "%s", message)
        yield result


def call_with_logs(
    function: Callable[[Item], Result], item: Item
) -> tuple[Result, list[tuple[int, str]]]:
    """Return `function(item)`, and the level and message of each record that it logged."""
    records: list[tuple[int, str]] = []
    with logs.forward_records(lambda level, message: records.append((level, message))):
        return function(item), records
