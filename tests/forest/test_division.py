from hypothesis import given
from hypothesis import strategies as st

from woodlot.forest import cost_model
from woodlot.forest.cost_model import CORES_PER_GPU


@given(st.sets(st.integers(0, 900)), st.integers(1, 8), st.floats(1e-6, 1e5))
def test_every_missing_tree_is_in_one_batch(trees, gpus, seconds):
    batches = cost_model.divide_into_gpu_batches(sorted(trees), gpus, seconds)
    assert [tree for batch in batches for tree in batch] == sorted(trees)


def test_a_gpu_takes_its_trees_at_once_unless_that_would_take_long():
    assert cost_model.divide_into_gpu_batches(range(100), 2, 1.0) == [range(50), range(50, 100)]
    minute_each = 60.0 * CORES_PER_GPU
    assert {
        len(batch) for batch in cost_model.divide_into_gpu_batches(range(100), 2, minute_each)
    } == {1}


def test_cores_take_trees_only_if_they_finish_no_later_than_the_gpus():
    assert cost_model.count_cpu_trees(100, gpu_count=1, core_count=64) == 0
    assert (
        cost_model.count_cpu_trees(4 * CORES_PER_GPU, gpu_count=1, core_count=CORES_PER_GPU)
        == 2 * CORES_PER_GPU
    )
    assert cost_model.count_cpu_trees(10_000, gpu_count=1, core_count=0) == 0
