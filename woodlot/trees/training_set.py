"""A binned matrix with its targets."""

from dataclasses import dataclass

from woodlot.trees.binning.features import Feature
from woodlot.trees.engines import Matrix, TreeBackend
from woodlot.trees.ensemble.target import Target
from woodlot.trees.targets import Targets


@dataclass(frozen=True, eq=False)
class TrainingSet:
    engine: TreeBackend
    """The engine whose memory holds the matrix."""
    matrix: Matrix
    target: Target
    targets: Targets

    @property
    def rows(self) -> int:
        return self.matrix.rows

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.matrix.features
