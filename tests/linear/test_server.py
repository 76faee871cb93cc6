import pickle
import threading

import numpy as np
import pytest

from woodlot.errors import InputError
from woodlot.linear.server import Context, DeletedVector, PoolFull, WrongSize


@pytest.fixture(params=[1, 3])
def context(request):
    with Context(None, request.param) as context:
        yield context


def as_sent_to_a_task(vector):
    """Pickling copies a handle by its state. In-process shards cannot be pickled themselves."""
    copy = object.__new__(type(vector))
    vars(copy).update(vector.__getstate__())
    return copy


@pytest.mark.parametrize("dimension", [1, 2, 1001, 200_003])
def test_arithmetic_equals_numpy_and_moves_no_vector(context, dimension):
    x, y = np.random.default_rng(0).normal(size=(2, dimension))
    pool = context.pool(dimension, 2)
    a, b = pool.vector(x), pool.vector(y)
    count_transferred_bytes = context.bytes_moved
    a.axpy(2, b)
    a.scale(-0.5)
    x = -0.5 * (x + 2 * y)
    assert a.dot(b) == pytest.approx(x @ y)
    for order in (0, 1, 2, np.inf):
        assert a.norm(order) == pytest.approx(np.linalg.norm(x, order))
    assert context.bytes_moved == count_transferred_bytes
    assert np.array_equal(a.pull(), x)
    b.fill(3)
    assert set(b.pull()) == {3}


def test_draws_and_sums_are_identical_on_any_servers_and_cores():
    def compute_results(**servers):
        with Context(None, servers) as context:
            pool = context.pool(300_007, 2)
            a, b = pool.normal(1, 2, seed=5), pool.uniform(-1, 1, seed=6)
            assert (a.pull().mean(), a.pull().std()) == pytest.approx((1, 2), abs=0.02)
            return a.pull().tobytes(), a.dot(b), b.norm()

    assert (
        compute_results(instances=1)
        == compute_results(instances=3)
        == compute_results(instances=2, cores=3)
    )


def test_indices_may_be_unsorted_repeated_or_none(context):
    vector = context.pool(10, 1).vector(np.arange(10))
    vector.increment([1, 2, 4], [9, 0, 9])
    vector.increment([], [])
    assert vector.pull([9]).tolist() == [9]
    vector.flush()
    assert vector.pull([9, 0, 9, 5]).tolist() == [14, 2, 14, 5]
    assert vector.pull([]).size == 0


def test_an_increment_counts_once_before_and_after_its_flush(context):
    vector = context.pool(4, 1).zeros()
    sent = as_sent_to_a_task(vector)
    assert sent.increment(np.ones(4), partition=0)
    assert sent.increment(np.ones(4), partition=0)
    vector.flush()
    assert not sent.increment(np.ones(4), partition=0)
    vector.flush()
    assert vector.pull().tolist() == [1] * 4


def test_increments_are_added_in_partition_order(context):
    vector = context.pool(1, 1).zeros()
    for partition, value in [(1, 1e16), (2, -1e16), (0, 1.0)]:
        vector.increment([value], partition=partition)
    vector.flush()
    assert vector.pull()[0] == (1.0 + 1e16) - 1e16 == 0


def test_increments_that_could_not_be_told_from_a_rerun_are_refused(context):
    vector = context.pool(3, 1).zeros()
    with pytest.raises(InputError, match="partition=number"):
        as_sent_to_a_task(vector).increment(np.ones(3))
    vector.increment(np.ones(3), partition=4)
    with pytest.raises(InputError, match="Partition 4 has already pushed"):
        vector.increment(np.zeros(3), partition=4)


def test_a_full_pool_has_room_again_after_a_delete(context):
    pool = context.pool(5, 1)
    vector = pool.vector(np.ones(5))
    with pytest.raises(PoolFull, match="holds 1 vector"):
        pool.zeros()
    vector.delete()
    assert not pool.zeros().pull().any()
    with pytest.raises(DeletedVector):
        vector.pull()


def test_wrong_sizes_are_refused(context):
    pool = context.pool(5, 2)
    vector, other = pool.zeros(), context.pool(6, 1).zeros()
    for call in (
        lambda: pool.vector([1, 2]),
        lambda: vector.increment(np.ones(6)),
        lambda: vector.increment([1], [1, 2]),
        lambda: vector.pull([5]),
        lambda: vector.pull([-1]),
        lambda: vector.pull([0.5]),
        lambda: vector.dot(other),
    ):
        with pytest.raises(WrongSize) as caught:
            call()
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_pools_that_together_outgrow_the_servers_are_refused():
    with Context(None, {"instances": 2, "memory": "100MB"}) as context:
        context.pool(6_000_000, 2)
        with pytest.raises(PoolFull, match="60.0 MB on each of 2 servers.*has 40.0 MB"):
            context.pool(6_000_000, 2)


def test_leaving_the_context_frees_its_vectors():
    with Context() as context:
        vector = context.pool(5, 1).zeros()
    with pytest.raises(DeletedVector, match="context was left"):
        vector.pull()


def test_the_same_batch_moves_the_same_bytes_at_any_dimension():
    def count_transferred_bytes(dimension):
        with Context(None, 2) as context:
            vector, batch = context.pool(dimension, 1).zeros(), np.arange(500) * (dimension // 500)
            vector.increment(vector.pull(batch) + 1, batch)
            vector.flush()
            return context.bytes_moved

    assert (
        count_transferred_bytes(1_000_000) == count_transferred_bytes(100_000_000) == 500 * 2 * 12
    )


def test_a_flush_that_is_not_waited_for_is_finished_before_the_next_call():
    released = threading.Event()

    def apply_update(indices, sums, totals):
        assert released.wait(60)
        totals += 2 * sums

    with Context(None, 2) as context:
        pool = context.pool(1000, 2)
        sums, totals = pool.zeros(), pool.zeros()
        sums.increment([1, 3], [0, 999])
        sums.flush(apply_update, totals, wait=False)
        threading.Timer(0.05, released.set).start()
        assert totals.pull([0, 1, 999]).tolist() == [2, 0, 6]
        sums.increment([1], [5])
        sums.flush(lambda *_: 1 / 0, wait=False)
        with pytest.raises(ZeroDivisionError):
            totals.pull()
