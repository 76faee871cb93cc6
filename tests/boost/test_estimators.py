import pickle
import threading

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import woodlot
from tests.forest.tables import generate_mixed_table
from woodlot import BoostClassifier, BoostRegressor

FRAME, TARGETS = generate_mixed_table(600)
WHY = "A weight of 2 is not two rows, which bins and leaf sizes count; so in scikit-learn's own."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": WHY,
    "check_sample_weight_equivalence_on_sparse_data": WHY,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [BoostClassifier, BoostRegressor])
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(40), expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert len(results) > 50
    failed = {
        check["check_name"]: check["exception"] for check in results if check["status"] == "failed"
    }
    assert failed == {}


def test_a_saved_or_pickled_estimator_answers_alike_and_leaves_no_thread(tmp_path):
    before = threading.active_count()
    fitted = BoostClassifier(20, n_jobs=2, bins=1000).fit(FRAME, TARGETS["many"])
    assert threading.active_count() <= before
    fitted.save(tmp_path / "model")
    for other in (woodlot.load_model(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(other.predict_proba(FRAME), fitted.predict_proba(FRAME))
