"""Synthetic insurance policies whose true claim rates are known."""

import numpy as np
import pandas as pd

RISKS = ["low", "medium", "high"]


def generate_policies(row_count=3000, seed=0):
    """Returns the policies' columns, their claim counts and their true rates."""
    random = np.random.default_rng(seed)
    risk_codes = random.integers(0, 3, row_count)
    frame = pd.DataFrame(
        {
            "years": random.uniform(0.05, 3, row_count),
            "age": random.uniform(18, 80, row_count).round(),
            "power": random.uniform(0, 1, row_count),
            "risk": np.array(RISKS)[risk_codes],
        }
    )
    rates = np.exp(0.5 * risk_codes - frame.age / 50 + frame.power).to_numpy()
    return frame, pd.Series(random.poisson(rates * frame.years), name="claims"), rates
