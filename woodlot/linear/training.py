"""Trains a linear model on a stored table, on threads or on a cluster."""

import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from woodlot import notices
from woodlot.data.table import Table
from woodlot.errors import WoodlotError
from woodlot.executor import Executor
from woodlot.learning.learner import Learner
from woodlot.linear import defaults
from woodlot.linear.features.problem import Problem, build_problem
from woodlot.linear.model import LinearModel
from woodlot.linear.server import Context, Pool, ServerLost
from woodlot.linear.solvers import epochs, narrow
from woodlot.linear.solvers.checkpoints import Checkpoints
from woodlot.linear.solvers.descent import Descent
from woodlot.linear.solvers.minibatch import MiniBatch
from woodlot.linear.solvers.passes import PassRunner
from woodlot.linear.storage.assembly import assemble_model
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.stages.linear import LinearSettings
from woodlot.store import checksums, documents, files

_MAX_SERVER_FAILURES = 5


@dataclass(frozen=True)
class LinearLearner(Learner[Table, LinearSettings, LinearModel]):
    """Checkpoints go to `cache`, as for `Store.get_cache_directory`.

    `force` ignores earlier ones.
    """

    output_directory: str
    cache: Callable[[str], str]
    force: bool = False
    expects_convergence: bool = True
    """Whether to warn if the loss is still falling after the last epoch."""

    def fit(
        self,
        table: Table,
        settings: LinearSettings,
        executor: Executor,
        validation: HoldoutRule = RANDOM_ROWS,
    ) -> LinearModel:
        """Returns the model, which it has saved in `output_directory`."""
        model_settings = settings.model_dump(mode="json", include=set(LinearSettings.model_fields))
        del model_settings["servers"], model_settings["checkpoint_seconds"]
        identity = [table.digest, model_settings, settings.servers.instances, validation.to_key()]
        key = documents.compute_digest([defaults.VERSION, *identity])
        checkpoints = Checkpoints(self.cache(f"linear-{key[:32]}"))
        if self.force:
            checkpoints.clear()
        scratch_directory = files.join(self.output_directory, f"slices-{uuid.uuid4().hex[:8]}")
        try:
            with _open_server_factory(executor, settings) as start_servers:
                problem = build_problem(
                    table, settings, executor, self.output_directory, scratch_directory, validation
                )
                checkpoints = replace(checkpoints, check_integrity=_watch_files(scratch_directory))
                model_settings |= _resolve_solver_settings(problem, settings, table.rows)
                model = _retry_on_server_loss(
                    lambda: _fit_on_servers(
                        table,
                        problem,
                        settings,
                        model_settings,
                        executor,
                        start_servers(),
                        checkpoints,
                    ),
                    checkpoints.get_latest_name,
                )
                checkpoints.check_integrity()
        finally:
            files.remove(scratch_directory)
        model.save(self.output_directory)
        checkpoints.clear()
        reached_max_epochs = model.facts["stopped"] == "epochs" and defaults.is_full_batch(
            problem.solver
        )
        if reached_max_epochs and self.expects_convergence:
            notices.warn(
                "not_converged",
                f"The loss was still falling after {model_settings['epochs']:,} epochs. "
                "Raise epochs or l2.",
            )
        return model


def _watch_files(directory: str) -> Callable[[], None]:
    """Return a function that raises if a local file in `directory` has changed since this call.

    Slices are verified when they are memory-mapped, but a mapped file can change afterwards.
    """
    initial_entries = files.list_files(directory) if files.is_local(directory) else {}

    def require_unchanged() -> None:
        for address, entry in initial_entries.items():
            if (
                current_entry := files.describe(address)
            ) is None or current_entry.stamp != entry.stamp:
                raise checksums.create_damage_error(address, "changed while it was being read")

    return require_unchanged


@contextmanager
def _open_server_factory(
    executor: Executor, settings: LinearSettings
) -> Iterator[Callable[[], Context]]:
    """Yield a function that returns new servers, unreachable by an earlier attempt's tasks.

    The first attempt's servers start immediately, while the rows are being encoded.
    """

    def start_servers() -> Context:
        return Context(executor.client, settings.servers)

    with ThreadPoolExecutor(1) as thread_pool:
        prestarted = [thread_pool.submit(start_servers)]
        try:
            yield lambda: prestarted.pop().result() if prestarted else start_servers()
        finally:
            if prestarted and prestarted[0].exception() is None:
                prestarted[0].result().close()


def _resolve_solver_settings(
    problem: Problem, settings: LinearSettings, row_count: int
) -> dict[str, Any]:
    resolved: dict[str, Any] = {
        "solver": problem.solver,
        "epochs": defaults.get_max_epochs(settings, problem.solver),
    }
    if settings.loss == "huber":
        resolved["huber_delta"] = problem.loss.parameter * problem.target.margin_unit
    if not defaults.is_full_batch(problem.solver):
        resolved["batch_size"] = problem.batch_size
        resolved["learning_rate"] = defaults.choose_learning_rate(settings, problem.width)
    if settings.solver == "auto":
        notices.note(
            "solver",
            f"The solver is {problem.solver}, for {row_count:,} rows and "
            f"{problem.dimension:,} weights, with any intercepts. Set solver to choose another.",
        )
    return resolved


def _retry_on_server_loss(
    fit: Callable[[], LinearModel], get_latest_checkpoint: Callable[[], object]
) -> LinearModel:
    """Retry `fit` on ServerLost, up to `_MAX_SERVER_FAILURES` failures at one checkpoint.

    A new checkpoint resets the count, because a batch queue may end a job every hour.
    """
    failure_count, checkpoint = 0, None
    while True:
        try:
            return fit()
        except ServerLost as error:
            previous_checkpoint, checkpoint = checkpoint, get_latest_checkpoint()
            failure_count = failure_count + 1 if checkpoint == previous_checkpoint else 1
            if failure_count == _MAX_SERVER_FAILURES:
                raise WoodlotError(
                    f"{error} That makes {failure_count} losses.\n"
                    "If servers run out of memory, raise servers.instances. Another run goes on "
                    "from the last checkpoint."
                ) from None
            notices.warn("server_lost", f"{error} All servers went back to the last checkpoint.")


def _fit_on_servers(
    table: Table,
    problem: Problem,
    settings: LinearSettings,
    model_settings: dict[str, Any],
    executor: Executor,
    servers: Context,
    checkpoints: Checkpoints,
) -> LinearModel:
    with servers:
        pool = servers.pool(problem.dimension, defaults.count_vectors(settings, problem.solver))
        solver = _create_solver(pool, problem, model_settings, executor)
        weights, history = epochs.run_epochs(
            solver, settings, model_settings["epochs"], problem.validation_slices, checkpoints
        )
        if history.validation:
            notices.note("early_stopping", f"The weights of epoch {history.best_epoch} are kept.")
        metadata = {"settings": model_settings, "bytes_moved": servers.bytes_moved}
        return assemble_model(table, problem, weights, history, metadata, executor)


def _create_solver(
    pool: Pool, problem: Problem, model_settings: dict[str, Any], executor: Executor
) -> Descent | MiniBatch:
    passes = PassRunner(problem.loss, executor)
    is_smooth = problem.solver == "lbfgs" and not problem.loss.l1
    if is_smooth and narrow.is_applicable(len(problem.vocabulary), problem.loss.outputs):
        return narrow.NarrowDescent(pool, passes, problem.training_slices, defaults.HISTORY)
    if defaults.is_full_batch(problem.solver):
        return Descent(
            pool, passes, problem.training_slices, defaults.HISTORY * (problem.solver == "lbfgs")
        )
    return MiniBatch(
        pool,
        passes,
        problem.training_slices,
        problem.solver,
        model_settings["learning_rate"],
        problem.slices_per_step,
        model_settings["seed"],
        problem.unscaled,
    )
