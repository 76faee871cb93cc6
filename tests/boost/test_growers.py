"""One suite for every implementation of the boosting `Grower` protocol."""

from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from woodlot.boost import defaults
from woodlot.boost.engines import open_grower
from woodlot.boost.growers.protocol import GrowthPlan
from woodlot.boost.kernels import layout
from woodlot.boost.losses import create_loss
from woodlot.boost.rows import Rows, pack_bits
from woodlot.executor import ThreadExecutor
from woodlot.kernels.flags import IS_SET, MISSING_RIGHT
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.binning.features import Feature
from woodlot.trees.devices import get_engine
from woodlot.trees.ensemble.target import Target
from woodlot.trees.targets import Targets

ROW_COUNT = 1200
FEATURES = (
    Feature("number", edges=np.linspace(-2, 2, 30)),
    Feature("category", categories=tuple(map(str, range(40))), edges=np.arange(39) + 0.5),
    Feature("noise", edges=np.linspace(-2, 2, 300)),
)
_random = np.random.default_rng(0)
VALUES = np.c_[
    _random.normal(size=ROW_COUNT),
    _random.integers(0, 40, ROW_COUNT),
    _random.normal(size=ROW_COUNT),
]
SIGNAL = (np.sin(2 * VALUES[:, 0]) + VALUES[:, 1] % 3 + _random.random(ROW_COUNT)) / 8
VALUES[::9, 0] = np.nan
BINS = np.column_stack(
    [
        np.where(np.isnan(column), 0, np.searchsorted(feature.edges, column) + 1)
        for feature, column in zip(FEATURES, VALUES.T, strict=True)
    ]
)
IS_VALIDATION = np.arange(ROW_COUNT) % 5 == 0
WEIGHTS = ((1 + np.arange(ROW_COUNT) % 4) / 4).astype(np.float32)


def make_grower(device, targets=SIGNAL, class_count=0):
    engine, target = get_engine(device), Target("y", tuple(range(class_count)))
    matrix = engine.bin_values(VALUES, FEATURES, ThreadExecutor(1))
    rows = Rows(
        Targets(target.scale_values(targets), class_count, WEIGHTS), pack_bits(IS_VALIDATION)
    )
    return closing(open_grower(engine, matrix, rows, 1))


def make_plan(class_count=0, monotone=(0, 0, 0), **overrides):
    common = {"rounds": 1, "max_leaves": 12, "learning_rate": 1, "l2": 0, "max_features": "all"}
    settings = BoostSettings(**common | overrides)
    loss = create_loss(settings, Target("y", tuple(range(class_count))))
    parameters = defaults.resolve_parameters(settings, ROW_COUNT, len(FEATURES))
    base = np.zeros(loss.outputs)
    return GrowthPlan(FEATURES, loss, base, parameters, np.array(monotone), (1.0, 1.0))


def grow_rounds(device, plan, targets=SIGNAL, class_count=0):
    with make_grower(device, targets, class_count) as grower:
        return list(grower.grow_rounds(plan, ()))


def find_leaves(tree, bins=BINS):
    """Each row's leaf, from the format that `layout` documents."""
    leaves = np.zeros(len(bins), int)
    for new_leaf, (leaf, feature, cut, flags, *mask_words) in enumerate(tree.splits.tolist(), 1):
        cells = bins[:, feature]
        goes_right = np.where(cells == 0, bool(flags & MISSING_RIGHT), cells > cut)
        if flags & IS_SET:
            goes_right = np.array(mask_words)[cells // 32] >> cells % 32 & 1 > 0
        leaves[(leaves == leaf) & (goes_right == bool(flags & layout.MOVES_RIGHT))] = new_leaf
    return leaves


def serialize_trees(rounds):
    return [(tree.splits.tolist(), tree.leaves.tolist()) for trees, _ in rounds for tree in trees]


def test_leaves_hold_the_weighted_means_and_counts_of_their_training_rows(device):
    _, ([tree], _) = grow_rounds(device, make_plan())
    leaves, weights = find_leaves(tree)[~IS_VALIDATION], WEIGHTS[~IS_VALIDATION]
    totals = np.bincount(leaves, weights)
    means = np.bincount(leaves, weights * SIGNAL[~IS_VALIDATION]) / totals
    assert len(tree.leaves) == 12
    assert tree.leaves[:, layout.ROWS].tolist() == np.bincount(leaves).tolist()
    np.testing.assert_allclose(tree.leaves[:, layout.WEIGHT], totals)
    np.testing.assert_allclose(tree.leaves[:, layout.VALUE], means, atol=1e-7)


def test_the_first_split_separates_the_categories_that_differ_most(device):
    _, ([tree], _) = grow_rounds(device, make_plan(max_leaves=2), (VALUES[:, 1] % 3 == 1) / 2)
    assert (find_leaves(tree) == 1).tolist() == (VALUES[:, 1] % 3 == 1).tolist()


@pytest.mark.parametrize("missing_joins_high_values", [False, True])
def test_missing_values_join_the_side_with_their_targets(device, missing_joins_high_values):
    is_high = np.where(BINS[:, 0] == 0, missing_joins_high_values, BINS[:, 0] > 24)
    _, ([tree], _) = grow_rounds(device, make_plan(max_leaves=2), is_high / 2)
    assert tree.leaves[find_leaves(tree), layout.VALUE].tolist() == (is_high / 2).tolist()


def test_the_validation_loss_is_the_weighted_error_of_the_trees_so_far(device):
    scores, units = np.zeros(ROW_COUNT), np.ldexp(1.0, np.maximum(np.arange(256), 1) - 150)
    rounds = grow_rounds(device, make_plan(rounds=3, learning_rate=0.5, rows_per_tree=0.6))
    assert [len(trees) for trees, _ in rounds] == [0, 1, 1, 1]
    for trees, loss_sums in rounds:
        scores += sum(tree.leaves[find_leaves(tree), layout.VALUE] for tree in trees)
        expected = (WEIGHTS * (scores - SIGNAL) ** 2)[IS_VALIDATION].sum()
        assert loss_sums @ units == pytest.approx(expected, rel=1e-6)


def test_quantile_leaves_hold_the_weighted_quantiles_of_their_rows(device):
    _, ([tree], _) = grow_rounds(device, make_plan(loss="quantile", quantile=0.75), SIGNAL - 0.2)
    for leaf, value in enumerate(tree.leaves[:, layout.VALUE]):
        rows = (find_leaves(tree) == leaf) & ~IS_VALIDATION
        expected = np.quantile(
            SIGNAL[rows] - 0.2, 0.75, weights=WEIGHTS[rows].astype(float), method="inverted_cdf"
        )
        assert value == pytest.approx(expected, rel=2**-12)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_monotone_feature_moves_the_prediction_in_one_direction(device, loss, sign):
    plan = make_plan(monotone=(sign, 0, 0), max_leaves=30, loss=loss)
    _, ([tree], _) = grow_rounds(device, plan, SIGNAL - 0.2)
    predictions = [
        tree.leaves[find_leaves(tree, np.c_[np.full(ROW_COUNT, cell), BINS[:, 1:]]), layout.VALUE]
        for cell in range(1, FEATURES[0].bins)
    ]
    steps = sign * np.diff(predictions, axis=0)
    assert steps.min() == 0 < steps.max()


def test_trees_respect_the_depth_and_the_rows_per_leaf(device):
    _, ([tree], _) = grow_rounds(device, make_plan(max_leaves=99, max_depth=3, min_samples_leaf=70))
    depths = [0]
    for leaf in tree.splits[:, layout.LEAF]:
        depths[leaf] += 1
        depths.append(depths[leaf])
    assert max(depths) == 3
    assert tree.leaves[:, layout.ROWS].min() >= 70


def test_constant_targets_give_trees_of_one_leaf(device):
    rounds = grow_rounds(device, make_plan(rounds=20), np.full(ROW_COUNT, 0.25))
    assert [len(tree.leaves) for trees, _ in rounds for tree in trees] == [1] * 20


def test_a_fit_that_was_stopped_continues_to_the_same_trees(device):
    plan, labels = make_plan(3, rounds=7, max_leaves=4, rows_per_tree=0.7), VALUES[:, 1] % 3
    with make_grower(device, labels, 3) as grower:
        expected = list(grower.grow_rounds(plan, ()))
        with closing(grower.grow_rounds(plan, ())) as rounds:
            first_trees = [tree for trees, _ in islice(rounds, 3) for tree in trees]
        resumed = list(grower.grow_rounds(plan, first_trees))
    assert len(first_trees) == 6
    assert serialize_trees(resumed) == serialize_trees(expected[3:])
    assert [sums.tolist() for _, sums in resumed] == [sums.tolist() for _, sums in expected[2:]]
