"""The interface through which every model is trained."""

from typing import Protocol, TypeVar

from woodlot.executor import Executor
from woodlot.schemas.holdout import HoldoutRule

Rows = TypeVar("Rows", contravariant=True)
Settings = TypeVar("Settings", contravariant=True)
Trained = TypeVar("Trained", covariant=True)


class Learner(Protocol[Rows, Settings, Trained]):
    """Trains models. An instance holds only where its caches and files go.

    A family's learner takes a stored table and returns a model. `tasks.learners.JobLearner` runs
    the training stage of any family: it takes the stage's inputs, and returns its manifest.
    `InPlaceLearner` runs it into the calling stage's own artifact.
    """

    def fit(
        self, rows: Rows, settings: Settings, executor: Executor, validation: HoldoutRule, /
    ) -> Trained:
        """Trains on `rows` with `settings`, and runs the parallel work on `executor`.

        If `settings` need validation rows, as early stopping does, `validation` selects them
        from `rows`.
        """
