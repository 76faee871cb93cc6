"""A holdout's training and validation rows, as one bit for each row. A row may be in neither."""

from dataclasses import dataclass

import numpy as np

from woodlot.data.table import Table


@dataclass(frozen=True)
class PartMasks:
    bits: np.ndarray
    """The packed training mask, and the packed validation mask."""
    row_count: int
    training_count: int
    validation_count: int

    @classmethod
    def pack(cls, is_training: np.ndarray, is_validation: np.ndarray) -> "PartMasks":
        """Returns the masks `is_training` and `is_validation` as bits, with their counts."""
        bits = np.packbits([is_training, is_validation], axis=1)
        return cls(bits, len(is_training), int(is_training.sum()), int(is_validation.sum()))

    def unpack(self) -> np.ndarray:
        """The training mask and the validation mask."""
        return np.unpackbits(self.bits, axis=1, count=self.row_count).view(bool)


@dataclass(frozen=True)
class Holdout:
    parts: tuple[PartMasks, ...]
    """One for each of the table's parts."""

    @classmethod
    def from_masks(
        cls, table: Table, is_training: np.ndarray, is_validation: np.ndarray
    ) -> "Holdout":
        """Returns the holdout with these masks of the whole `table`, cut into its parts."""
        ends = np.cumsum([part.rows for part in table.parts])[:-1]
        return cls(
            tuple(map(PartMasks.pack, np.split(is_training, ends), np.split(is_validation, ends)))
        )

    @property
    def validation_count(self) -> int:
        return sum(part.validation_count for part in self.parts)

    @property
    def excluded_count(self) -> int:
        return (
            sum(part.row_count - part.training_count for part in self.parts) - self.validation_count
        )

    def unpack(self) -> np.ndarray:
        """The training mask and the validation mask of the whole table."""
        return np.hstack([part.unpack() for part in self.parts])
