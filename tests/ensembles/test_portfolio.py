import numpy as np
import pytest

from woodlot import InputError
from woodlot.ensembles import blending, cost_model
from woodlot.ensembles.members.base import FoldFit
from woodlot.ensembles.portfolio import TableShape, plan_training
from woodlot.features.labels import Labels
from woodlot.flows.planning.templates import choose_default_model
from woodlot.schemas.stages.auto import EnsembleSettings


def count_fits(quality, row_count):
    plan = plan_training(EnsembleSettings(quality=quality), TableShape(row_count, 10, 2))
    return len(plan.members) * plan.trained_fold_count


def test_fits_rise_with_the_quality_and_fall_with_the_rows():
    sizes = (1000, 30_000, 300_000, 3_000_000)
    counts = np.array(
        [[count_fits(q, size) for size in sizes] for q in ("fast", "standard", "best")]
    )
    assert (np.diff(counts, axis=0) >= 0).all()
    assert (np.diff(counts, axis=1) <= 0).all()
    assert counts[0, 0] < counts[1, 0] < counts[2, 0]
    assert (counts[:, -1] * 10 < counts[:, 0]).all()


def test_every_named_family_has_a_member_and_takes_its_settings():
    settings = EnsembleSettings(
        families=["forest", "linear"], settings={"forest": {"trees": 7, "min_samples_leaf": None}}
    )
    plan = plan_training(settings, shape := TableShape(3_000_000, 10, 0))
    assert [member.name for member in plan.members] == ["forest", "splines"]
    assert plan.members[0].settings["trees"] == 7
    assert cost_model.estimate_worker_bytes(plan, shape, 2) > 8 * 10 * shape.rows


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": {"splins": 1}}, 'Did you mean "splines"'),
        ({"members": {"splines": 1}, "families": "boost"}, "not a member of these families"),
        ({"settings": {"boost": {"loss": "poisson"}}}, "do not take boost.loss"),
    ],
)
def test_what_a_blend_cannot_honour_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        plan_training(EnsembleSettings(**settings), TableShape(100, 3, 0))


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([], "auto"),
        (["quality=fast", "seed=1", "calibrate=sigmoid", "split.test=0.3"], "auto"),
        (["export.formats=onnx", "export.out=models"], "auto"),
        (["quality=best", "export.out=models"], "auto"),
        (["families=boost", "omit=all", "export.formats=treelite"], "auto"),
        (["boost.l2=3", "forest.trees=50"], "auto"),
        (["trees=20"], "forest"),
        (["loss=poisson", "max_depth=3"], "boost"),
        (["forest.max_depth=3"], "forest"),
        (["class_weight=balanced"], "forest"),
        (["engine=cuml"], "forest"),
        (["export.formats=[json, onnx]"], "forest"),
        (["export.out=models"], "forest"),
    ],
)
def test_a_setting_that_auto_lacks_gives_its_family(assignments, expected):
    assert choose_default_model(assignments) == expected


def test_weights_cancel_independent_errors_and_ignore_noise():
    random = np.random.default_rng(0)
    y = random.uniform(-1, 1, 4000)
    margins = [(y + random.normal(0, scale, 4000))[None] for scale in (0.1, 0.1 * 2**0.5, 5)]
    labels, halves = Labels(y, 0, np.ones(4000)), np.arange(4000) % 2 == 0
    weights, _ = blending.blend_members(margins, labels, halves, Labels.compute_loss)
    np.testing.assert_allclose(weights, [2 / 3, 1 / 3, 0], atol=0.05)


def test_the_blend_is_scored_with_weights_from_the_other_rows():
    y, halves = np.linspace(-1, 1, 100), np.arange(100) % 2 == 0
    margins = [np.where(halves, y, 0)[None], np.where(halves, 0, y)[None]]
    _, blend = blending.blend_members(
        margins, Labels(y, 0, np.ones(100)), halves, Labels.compute_loss
    )
    assert not blend.any()


def test_one_stage_is_chosen_for_all_folds():
    errors_by_fold = ([0.0, 0.3, 0.9], [0.9, 0.3], [0.9, 0.3, 0.0, 0.0])
    fits = [FoldFit(None, np.array(errors)[:, None, None], None) for errors in errors_by_fold]
    assert blending.choose_stage(fits, Labels(np.zeros(3), 0, np.ones(3))) == 1
