"""Both ways of moving rows, whichever one this processor's trees use."""

import numpy as np
import pytest
from numba import njit

from woodlot.forest.grow.cpu import partition
from woodlot.kernels.cpu.pointers import get_pointer
from woodlot.kernels.cpu.simd import LANES


@pytest.mark.parametrize(
    "move", [partition._partition_with_masks, partition._partition_without_masks]
)
def test_rows_keep_their_order_and_their_neighbours_stay_untouched(move):
    @njit
    def run(keys, cut, size, left, values, spare):
        move(get_pointer(keys), cut, size, left, get_pointer(values), get_pointer(spare))

    random = np.random.default_rng(0)
    for size in [*range(1, 70), 1000]:
        for cut in (0, 4, 8):
            keys = random.integers(0, 10, size + LANES, np.int32)
            before, goes_left = np.arange(size + LANES, dtype=np.int32), keys[:size] <= cut
            values, spare = before.copy(), np.full(size + 2 * LANES, -1, np.int32)
            run(keys, cut, size, goes_left.sum(), values, spare)
            node_rows = before[:size]
            assert values.tolist() == [
                *node_rows[goes_left],
                *node_rows[~goes_left],
                *before[size:],
            ]
            assert (spare[size + LANES :] == -1).all()
