"""Scores a candidate feature by how much its cells reduce a model's remaining loss.

Each row is predicted by the Newton step of the other rows in its cell. So a candidate with many
cells gains nothing from noise, and candidates of any cardinality can be compared.
"""

import heapq
from collections.abc import Callable, Mapping

import numpy as np

from woodlot.features.definitions import Definition
from woodlot.features.kinds.statistics import PRIOR_ROWS
from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.draws import hash_counter
from woodlot.kernels.cpu.pointers import advance, get_pointer

_QUANTILE_BINS, _QUANTILE_SAMPLE = 16, 256
_SHRINKAGE = 0.5
"""The fraction of a selected feature's fit that is removed from the gradients."""


class Residuals:
    """The gradients and hessians of a model on a sample of its training rows, by output."""

    def __init__(self, gradients: np.ndarray, hessians: np.ndarray) -> None:
        self._gradients = np.array(gradients, np.float64, order="C")
        self._hessians = np.array(hessians, np.float64, order="C")
        self._penalty = PRIOR_ROWS * float(self._hessians.mean()) + 1e-300
        self._steps = np.empty_like(self._gradients)
        self.row_count = self._gradients.shape[1]
        self._sums = np.empty(2 * (self.row_count + _QUANTILE_BINS + 1))
        self._slots = np.empty(2 << (2 * self.row_count).bit_length(), np.int64)

    def compute_gain(self, cells: np.ndarray) -> float:
        """Returns the loss that `cells`, from `join_cells` or `bin_values`, would remove."""
        return self._fit_cells(cells)[0]

    def subtract_fit(self, cells: np.ndarray) -> None:
        """Updates the gradients as if the model had learnt from `cells`."""
        step_size = self._fit_cells(cells)[1]
        self._gradients -= _SHRINKAGE * step_size * self._steps * self._hessians

    def _fit_cells(self, cells: np.ndarray) -> tuple[float, float]:
        slope, curvature = _fit_leave_one_out(
            cells, self._gradients, self._hessians, self._penalty, self._sums, self._steps
        )
        step_size = min(2.0, slope / curvature) if slope > 0 and curvature > 0 else 0.0
        return step_size * (slope - step_size * curvature / 2), step_size

    def join_cells(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Returns a dense cell index for each row's pair of the int32 codes `left` and `right`."""
        cells = np.empty(self.row_count, np.int32)
        _join_cells(left, right, self._slots, cells)
        return cells

    def bin_values(self, values: np.ndarray) -> np.ndarray:
        """Returns each of the float64 `values`' approximate quantile bin, or 0 if it is NaN."""
        sample = np.sort(values[:: 1 + self.row_count // _QUANTILE_SAMPLE])
        cells = np.empty(self.row_count, np.int32)
        _bin_by_sample(values, sample, cells)
        return cells

    def select_features(
        self,
        gains: Mapping[Definition, float],
        get_cells: Callable[[Definition], np.ndarray],
        count: int,
    ) -> list[Definition]:
        """Returns up to `count` of the candidates in `gains`, greedily by their remaining gain.

        Each selection is subtracted from the gradients, which demotes candidates that repeat it.
        """
        heap = [
            (-gain, index, item) for index, (item, gain) in enumerate(gains.items()) if gain > 0
        ]
        heap, selected = heapq.nsmallest(4 * count, heap), list[Definition]()
        while heap and len(selected) < count:
            _, index, candidate = heapq.heappop(heap)
            gain = self.compute_gain(cells := get_cells(candidate))
            if heap and gain < -heap[0][0]:
                heapq.heappush(heap, (-gain, index, candidate))
            elif gain > 0:
                selected.append(candidate)
                self.subtract_fit(cells)
        return selected


@kernel
def _fit_leave_one_out(
    cells: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    penalty: float,
    scratch: np.ndarray,
    steps: np.ndarray,
) -> tuple[float, float]:
    """Fills `steps`, and returns the loss's negative slope and its curvature along them."""
    row_count, cell_of, sums = len(cells), get_pointer(cells), get_pointer(scratch)
    max_cell, slope, curvature = 0, 0.0, 0.0
    for row in range(row_count):
        max_cell = max(max_cell, cell_of[row])
    for output in range(len(gradients)):
        g = advance(get_pointer(gradients), output * row_count)
        h = advance(get_pointer(hessians), output * row_count)
        step = advance(get_pointer(steps), output * row_count)
        for index in range(2 * max_cell + 2):
            sums[index] = 0.0
        for row in range(row_count):
            sums[2 * cell_of[row]] += g[row]
            sums[2 * cell_of[row] + 1] += h[row]
        for row in range(row_count):
            index = 2 * cell_of[row]
            step[row] = value = (sums[index] - g[row]) / (sums[index + 1] - h[row] + penalty)
            slope += g[row] * value
            curvature += h[row] * value * value
    return slope, curvature


@kernel
def _join_cells(
    left: np.ndarray, right: np.ndarray, scratch: np.ndarray, cells: np.ndarray
) -> None:
    """`scratch` is an open-addressing table of pairs of key and cell."""
    slots, mask, cell_count = get_pointer(scratch), len(scratch) // 2 - 1, 0
    for index in range(len(scratch)):
        slots[index] = -1
    for row in range(len(cells)):
        key = left[row] * 2**31 + right[row]
        slot = hash_counter(0, key) & mask
        while slots[2 * slot] != key and slots[2 * slot] >= 0:
            slot = (slot + 1) & mask
        if slots[2 * slot] < 0:
            slots[2 * slot], slots[2 * slot + 1] = key, cell_count
            cell_count += 1
        cells[row] = slots[2 * slot + 1]


@kernel
def _bin_by_sample(values: np.ndarray, sample: np.ndarray, cells: np.ndarray) -> None:
    """`sample` is sorted, with any NaN last."""
    x, out, size = get_pointer(values), get_pointer(cells), len(sample)
    while size > 1 and sample[size - 1] != sample[size - 1]:
        size -= 1
    for row in range(len(cells)):
        out[row] = x[row] == x[row]
    for edge in range(1, _QUANTILE_BINS):
        threshold = sample[edge * size // _QUANTILE_BINS]
        for row in range(len(cells)):
            out[row] += x[row] > threshold
