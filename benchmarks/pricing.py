"""Scores boosting's pricing losses, at the defaults, beside LightGBM and scikit-learn.

python -m benchmarks.pricing --data DIRECTORY
"""

import argparse

import lightgbm
import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from sklearn.model_selection import train_test_split

from benchmarks.options import add_data_option, get_data_directory
from woodlot import BoostRegressor

NUMBERS, CATEGORIES = ["veh_value", "veh_age", "agecat"], ["veh_body", "gender", "area"]


def score_claim_split(policies, seed):
    """Returns both libraries' Poisson deviances of the frequency, weighted by exposure."""
    features = NUMBERS + CATEGORIES
    train, test = train_test_split(policies, test_size=0.2, random_state=seed)
    model = BoostRegressor(loss="poisson", exposure="exposure", random_state=seed)
    model.fit(train[[*features, "exposure"]], train.numclaims)

    fitted, validation = train_test_split(train, test_size=0.1, random_state=seed)
    rate = train.numclaims.sum() / train.exposure.sum()
    peer = lightgbm.LGBMRegressor(
        objective="poisson", n_estimators=1000, learning_rate=0.05, n_jobs=1, verbose=-1
    ).fit(
        fitted[features],
        fitted.numclaims,
        init_score=np.log(rate * fitted.exposure),
        eval_set=[(validation[features], validation.numclaims)],
        eval_init_score=[np.log(rate * validation.exposure)],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    frequencies = (
        model.predict(test[[*features, "exposure"]]) / test.exposure,
        peer.predict(test[features]) * rate,
    )
    y_true = test.numclaims / test.exposure
    return [mean_poisson_deviance(y_true, y, sample_weight=test.exposure) for y in frequencies]


def iter_rows(directory):
    """Yields a case's name, its peer's name, and the errors of woodlot and of that peer."""
    policies = pd.read_csv(directory / "car-insurance/datacar.csv.gz")
    policies = policies.astype(dict.fromkeys(CATEGORIES, "category"))
    errors = np.mean([score_claim_split(policies, seed) for seed in range(4)], axis=0)
    yield "car-insurance, Poisson deviance, mean of 4 splits", "LightGBM", errors

    random = np.random.default_rng(0)
    x = random.random((20_000, 5))
    y = random.poisson(np.exp(12 * x[:, 0]))
    models = [
        model.fit(x[:15_000], y[:15_000])
        for model in (
            BoostRegressor(loss="poisson", random_state=0),
            HistGradientBoostingRegressor(loss="poisson", random_state=0),
        )
    ]
    for name, rows in (("training", slice(15_000)), ("test", slice(15_000, None))):
        errors = [mean_poisson_deviance(y[rows], model.predict(x[rows])) for model in models]
        yield f"Poisson means from 1 to 160,000, {name} deviance", "scikit-learn", errors

    noise = random.normal(size=len(x))
    for name, table in {
        "heteroscedastic": (x, 10 * x[:, 0] + (1 + 5 * x[:, 1]) * noise),
        "log-normal": (x, np.exp(2 * x[:, 0] + x[:, 1] * noise)),
        "Friedman 1": make_friedman1(8000, noise=1, random_state=0),
    }.items():
        x_train, x_test, y_train, y_test = train_test_split(*table, test_size=0.5, random_state=0)
        errors = [
            mean_pinball_loss(y_test, model.fit(x_train, y_train).predict(x_test), alpha=0.99)
            for model in (
                BoostRegressor(loss="quantile", quantile=0.99, random_state=0),
                lightgbm.LGBMRegressor(objective="quantile", alpha=0.99, n_jobs=1, verbose=-1),
            )
        ]
        yield f"quantile 0.99, {name}, pinball loss", "LightGBM", errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    data = get_data_directory(parser.parse_args().data)
    print("| case | woodlot | beside | its error |\n| --- | --: | --- | --: |")
    for case, peer_name, (error, peer_error) in iter_rows(data):
        print(f"| {case} | {error:.4f} | {peer_name} | {peer_error:.4f} |", flush=True)


if __name__ == "__main__":
    main()
