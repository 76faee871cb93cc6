"""Fills Numba's cache with the kernels that most tests use."""

from tests.forest.tables import generate_mixed_table
from woodlot import AutoClassifier, BoostClassifier, ForestClassifier

if __name__ == "__main__":
    frame, targets = generate_mixed_table(600)
    for estimator in (ForestClassifier(2), BoostClassifier(2), AutoClassifier("fast", folds=2)):
        estimator.fit(frame, targets["many"]).explain(frame)
