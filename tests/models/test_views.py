"""A model's views for notebooks: `shap.Explanation`, plots and HTML."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence

import woodlot
from tests.forest.tables import generate_mixed_table
from woodlot.answers.plots import compute_partial_dependence

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
FRAME, TARGETS = generate_mixed_table(500)
HOSTILE_NAME = r"<script>$\nonsense$</script>"


@pytest.mark.parametrize("target", ["two", "many"])
def test_an_explanation_adds_up_to_the_margins_and_shap_plots_it(target):
    import shap

    estimator = woodlot.BoostClassifier(8, random_state=0).fit(FRAME, TARGETS[target])
    explanation = estimator.shap_explanation(FRAME[:40])
    margins = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(margins, estimator.model_.margins(FRAME[:40]).squeeze(), atol=1e-9)
    explanation = explanation[..., 1] if target == "many" else explanation
    np.testing.assert_array_equal(explanation[:, "size"].data.astype(float), FRAME["size"][:40])
    shap.plots.beeswarm(explanation, show=False)
    shap.plots.waterfall(explanation[0], show=False)


def test_partial_dependence_is_scikit_learns():
    rows = np.random.default_rng(0).random((300, 3))
    estimator = woodlot.ForestClassifier(5, random_state=0).fit(rows, rows.sum(axis=1) > 1.5)
    values, means = compute_partial_dependence(estimator, rows, "x1")
    expected = partial_dependence(estimator, rows, [1], custom_values={1: values}, method="brute")
    np.testing.assert_allclose(means, expected["average"][0])


def test_plots_and_html_show_a_columns_name_as_text():
    frame = pd.DataFrame(
        {HOSTILE_NAME: ["$a", "b$ $\\c$"] * 150, "day": pd.date_range("2024", periods=300)}
    )
    estimator = woodlot.BoostRegressor(9, random_state=0).fit(frame, np.arange(300) % 2 + 0.5)
    importance, curve = woodlot.plot_importance(estimator), woodlot.plot_learning_curve(estimator)
    dependences = [woodlot.plot_partial_dependence(estimator.model_, frame, name) for name in frame]
    for ax in (importance, curve, *dependences):
        ax.figure.canvas.draw()
    assert [bar.get_width() for bar in importance.patches] == sorted(estimator.feature_importances_)
    assert list(curve.lines[0].get_ydata()) == estimator.validation_loss_[1:].tolist()
    html = estimator.model_._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
