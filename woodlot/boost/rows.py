"""The targets, weights and validation mask of a range of rows, on the host."""

from dataclasses import dataclass, replace

import numpy as np

from woodlot.boost.kernels.layout import SCALED_BITS
from woodlot.boost.kernels.rows import add_totals
from woodlot.boost.losses.base import Loss
from woodlot.executor import ThreadExecutor
from woodlot.kernels.cpu.arrays import as_read_only
from woodlot.trees.targets import Targets

_CHUNK_ROWS = 2**19
_DIGITS = 4


@dataclass(frozen=True)
class Totals:
    """Exact sums, so that they do not depend on how the rows are divided."""

    sums: np.ndarray
    """As digits: the weight of each class, or the total weight of numeric targets; then the
    weighted target sum, the training row count and the validation weight.
    """
    minimum: float

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums, min(self.minimum, other.minimum))

    @property
    def weights(self) -> np.ndarray:
        return self._to_floats()[:-3]

    @property
    def weight(self) -> float:
        return sum(self.weights.tolist())

    @property
    def mean(self) -> float:
        return float(self._to_floats()[-3]) / self.weight

    @property
    def rows(self) -> int:
        return int(self._to_floats()[-2])

    @property
    def validation_weight(self) -> float:
        return float(self._to_floats()[-1])

    def _to_floats(self) -> np.ndarray:
        integers = [
            sum(digit << SCALED_BITS * index for index, digit in enumerate(reversed(digits)))
            for digits in self.sums.tolist()
        ]
        return np.array([integer / 2 ** (SCALED_BITS * _DIGITS) for integer in integers])


@dataclass(frozen=True, eq=False)
class Rows:
    targets: Targets
    validation_bits: np.ndarray
    """A bit for each row, as from `pack_bits`: 1 for a validation row."""
    first: int = 0
    """The index of its first row in the table, which determines every draw."""

    def __len__(self) -> int:
        return len(self.targets.values)

    @property
    def eligible(self) -> np.ndarray:
        """Bits for the rows that trees may learn from."""
        weights = self.targets.weights
        return (
            pack_bits(weights > 0 if len(weights) else np.ones(len(self), bool))
            & ~self.validation_bits
        )

    def compute_initial_scores(self, loss: Loss, base: np.ndarray) -> np.ndarray:
        """Returns `base` plus any margins, with a row for each output and one or all columns."""
        if not len(margins := self.targets.margins):
            return base[:, None]
        first = loss.first_output if len(margins) > 1 else 0
        _, factor = loss.convert_to_margins(base)
        return np.asarray(base[:, None] + margins[first : first + loss.outputs] / factor)

    def with_class_weights(self, class_weights: np.ndarray) -> "Rows":
        """Returns the rows with each weight multiplied by its class's entry of `class_weights`."""
        weights = class_weights.astype(np.float32)[self.targets.values.astype(np.int32)]
        if len(self.targets.weights):
            weights *= self.targets.weights
        return replace(self, targets=replace(self.targets, weights=weights))

    def with_validation_rows(self, table_bits: np.ndarray) -> "Rows":
        """Returns these rows with their range of `table_bits`, which covers the whole table."""
        is_validation = unpack_bits(table_bits, self.first + len(self))[self.first :]
        return replace(self, validation_bits=pack_bits(is_validation))

    def compute_totals(self, threads: int = 1) -> Totals:
        targets = self.targets
        values, weights, validation_bits = map(
            as_read_only, (targets.values, targets.weights, self.validation_bits)
        )

        def sum_chunk(start: int) -> np.ndarray:
            sums = np.zeros((max(1, targets.classes) + 3, _DIGITS), np.int64)
            stop = min(start + _CHUNK_ROWS, len(self))
            add_totals(values, weights, validation_bits, targets.classes > 0, start, stop, sums)
            return sums

        chunk_sums = ThreadExecutor(threads).map(sum_chunk, range(0, len(self), _CHUNK_ROWS))
        minimum = float(targets.values.min(initial=np.inf))
        return Totals(np.sum(list(chunk_sums), axis=0), minimum)


def pack_bits(mask: np.ndarray) -> np.ndarray:
    """Returns `mask` as int64 words, with the first row in the lowest bit."""
    words = np.zeros(-(-len(mask) // 64), "<i8")
    words.view(np.uint8)[: -(-len(mask) // 8)] = np.packbits(mask, bitorder="little")
    return words


def unpack_bits(words: np.ndarray, row_count: int) -> np.ndarray:
    """Returns the mask of `row_count` rows that `pack_bits` stored as `words`."""
    return np.unpackbits(words.view(np.uint8), count=row_count, bitorder="little").view(bool)
