"""The cases of the estimators and of `load_model`. Each yields a name and two functions."""

from functools import partial

import lightgbm
import numpy as np

import woodlot
from benchmarks.interfaces import tables
from benchmarks.interfaces.peer import encode_frame

SIZES = (2_000, 100_000)
SETTINGS = {
    "learning_rate": 0.1,
    "max_leaf_nodes": 31,
    "min_samples_leaf": 20,
    "max_features": None,
    "l2_regularization": 0,
    "early_stopping": False,
    "random_state": 0,
}
"""LightGBM's defaults."""


def create_pair(rounds=100, is_classifier=False, changes=None, peer_changes=None):
    """Returns our estimator and LightGBM's, with equal settings and one thread."""
    estimator = woodlot.BoostClassifier if is_classifier else woodlot.BoostRegressor
    peer = lightgbm.LGBMClassifier if is_classifier else lightgbm.LGBMRegressor
    return (
        estimator(rounds, **SETTINGS, **changes or {}),
        peer(n_estimators=rounds, n_jobs=1, verbose=-1, **peer_changes or {}),
    )


def bind_fits(pair, x, y, arguments=None, peer_arguments=None):
    return partial(pair[0].fit, x, y, **arguments or {}), partial(
        pair[1].fit, x, y, **peer_arguments or {}
    )


def iter_shape_cases(directory):
    for shape in ((300, 20), (5_000, 20)):
        yield (
            "fit, {:,} × {}".format(*shape),
            *bind_fits(create_pair(), *tables.generate_dense(*shape)),
        )
    pair, (x, y) = create_pair(), tables.generate_sparse(40_000, 5_000, 0.004)
    yield "fit, sparse 40,000 × 5,000 at 0.4%", *bind_fits(pair, x, y)
    yield "predict those sparse rows", *(partial(model.predict, x) for model in pair)
    yield (
        "fit, 50,000 × 400 one-hot columns",
        *bind_fits(create_pair(), *tables.generate_one_hot(50_000, 400)),
    )
    yield (
        "fit, 10,000 × 20, 100 classes, 10 rounds",
        *bind_fits(create_pair(10, True), *tables.generate_classes(10_000, 100)),
    )
    yield (
        "fit, 500 × 10,000, 30 rounds",
        *bind_fits(create_pair(30), *tables.generate_dense(500, 10_000)),
    )


def compute_asymmetric_loss(y_true, predictions):
    weights = np.where(predictions > y_true, 1.0, 4.0)
    return weights * (predictions - y_true), weights


def fit_peer_quantiles(x, y, levels):
    for level in levels:
        create_pair(peer_changes={"objective": "quantile", "alpha": level})[1].fit(x, y)


def iter_feature_cases(directory):
    for row_count in SIZES:
        for name, *functions in _iter_feature_fits(*tables.generate_dense(row_count, 20)):
            yield f"fit with {name}, {row_count:,} × 20", *functions


def _iter_feature_fits(x, y):
    random, held_out = np.random.default_rng(0), slice(len(y) // 5)
    exposures = random.uniform(0.1, 1, len(y))
    counts = random.poisson(exposures * np.exp(y / 4))
    estimator, peer = create_pair(
        100, False, {"loss": "poisson", "exposure": -1}, {"objective": "poisson"}
    )
    yield (
        "an exposure",
        partial(estimator.fit, np.c_[x, exposures], counts),
        partial(peer.fit, x, counts, init_score=np.log(exposures)),
    )
    for loss, targets in (("gamma", np.exp(y / 4)), ("huber", y)):
        yield (
            f"the {loss} loss",
            *bind_fits(create_pair(100, False, {"loss": loss}, {"objective": loss}), x, targets),
        )
    levels = [0.1, 0.5, 0.9]
    estimator = create_pair(changes={"loss": "quantile", "quantile": levels})[0]
    yield "three quantiles", partial(estimator.fit, x, y), partial(fit_peer_quantiles, x, y, levels)
    groups, signs = [[0, 1], list(range(2, 20))], [0, 0, 0, 1, *[0] * 16]
    changes = {"interaction_cst": groups, "monotonic_cst": signs}
    peer_changes = {"interaction_constraints": groups, "monotone_constraints": signs}
    yield "both constraints", *bind_fits(create_pair(100, False, changes, peer_changes), x, y)
    pair = create_pair(
        100, False, {"loss": compute_asymmetric_loss}, {"objective": compute_asymmetric_loss}
    )
    yield "a custom loss", *bind_fits(pair, x, y)
    arguments = {"eval_set": [(x[held_out], y[held_out] > 0)], "eval_metric": "auc"}
    yield "eval_set and AUC", *bind_fits(create_pair(100, True), x, y > 0, arguments, arguments)
    earlier = [{"init_model": model.fit(x, y)} for model in create_pair(20)]
    yield "init_model", *bind_fits(create_pair(), x, y, *earlier)


def predict_peer_stages(booster, x):
    total = 0
    for first in range(booster.num_trees()):
        total = total + booster.predict(x, start_iteration=first, num_iteration=1)


def iter_prediction_cases(directory):
    (x, y), (frame, targets) = tables.generate_dense(SIZES[1], 20), tables.generate_frame(SIZES[1])
    estimator, peer = (model.fit(x[:20_000], y[:20_000]) for model in create_pair())
    estimator.save(directory / "dense")
    peer.booster_.save_model(directory / "dense.txt")
    yield (
        "load_model",
        partial(woodlot.load_model, directory / "dense"),
        partial(lightgbm.Booster, model_file=directory / "dense.txt"),
    )
    model, predict_peer = (
        woodlot.load_model(directory / "dense"),
        peer.booster_.predict,
    )
    row = dict(zip(model.inputs.names, x[0].tolist(), strict=True))
    yield (
        "model, one row from an array",
        partial(model.predict, x[:1], 1),
        partial(predict_peer, x[:1]),
    )
    yield "model, one row from a dict", partial(model.predict, row, 1), partial(predict_peer, x[:1])
    for count in (1, 100, len(x)):
        yield (
            f"estimator, predict {count:,} × 20",
            *(partial(item.predict, x[:count]) for item in (estimator, peer)),
        )
    for count in (100, 20_000):
        yield (
            f"staged_predict, {count:,} × 20",
            lambda rows=x[:count]: list(estimator.staged_predict(rows)),
            partial(predict_peer_stages, peer.booster_, x[:count]),
        )
    for count in (1, 2_000):
        yield (
            f"shap_explanation, {count:,} × 20",
            partial(estimator.shap_explanation, x[:count]),
            partial(predict_peer, x[:count], pred_contrib=True),
        )

    estimator, peer = create_pair()
    for count in SIZES:
        rows, part = frame[:count], targets[:count]
        yield (
            f"fit, a frame of {count:,} rows",
            partial(estimator.fit, rows, part),
            lambda rows=rows, part=part: peer.fit(encode_frame(rows), part),
        )
    row = frame.iloc[0].to_dict() | {"number7": None, "day": "2024-03-01"}
    encoded = np.array([[*frame.iloc[0, :7], np.nan, 1, 2, 3, 2024, 3, 1, 4]])
    yield (
        "model, one dict with a date, a null and categories",
        partial(estimator.model_.predict, row, 1),
        partial(peer.booster_.predict, encoded),
    )
    for count in (1, 100, len(frame)):
        rows = frame[:count]
        yield (
            f"estimator, predict a frame of {count:,}",
            partial(estimator.predict, rows),
            lambda rows=rows: peer.predict(encode_frame(rows)),
        )
