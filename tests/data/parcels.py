"""A table with a format in every column, and a model of each family that learns from it."""

import numpy as np
import pandas as pd

from woodlot import notices
from woodlot.executor import ThreadExecutor
from woodlot.forest.training import ForestLearner
from woodlot.linear.training import LinearLearner
from woodlot.schemas.stages.forest import Forest
from woodlot.schemas.stages.linear import LinearSettings

TOWNS = ["Oslo", "New  York", "New York", "São Paulo", "a|b.*", "NA"]


def generate_parcels(count=400, seed=0):
    """As text: decimal commas, days first, codes, a unit, and -1 for an unknown age."""
    random = np.random.default_rng(seed)
    kg, age, fee = random.random(count) * 2000, random.integers(-1, 4, count), random.random(count)
    sent = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 10**6, count), "min")
    code, town = random.integers(0, 3, count), random.integers(0, len(TOWNS), count)
    paid = random.random(count) < 0.5
    cost = kg / 500 + sent.month / 3 + sent.hour / 9 + 2 * code + town + paid + fee + 3 * (age < 0)
    swap = str.maketrans(",.", ".,")
    return pd.DataFrame(
        {
            "kg": [f"{text_value:,.2f}".translate(swap) for text_value in kg],
            "sent": sent.strftime("%d/%m/%Y %H:%M"),
            "zip": np.array(["00501", "10001", "02134"])[code],
            "town": np.array(TOWNS)[town],
            "paid": np.where(paid, "TRUE", "FALSE"),
            "fee": [f"{text_value:.2f} €".translate(swap) for text_value in fee],
            "age": age.astype(str),
            "cost": [f"{text_value:.2f}".translate(swap) for text_value in cost],
        }
    )


def load_parcels(table_loader, **settings):
    text = generate_parcels().to_csv(sep=";", index=False)
    return table_loader.read(
        text, "parcels.csv", target="cost", missing={"age": ["-1"]}, **settings
    ).table


def train_model(family, table, directory):
    def get_cache_directory(key):
        return str(directory / "cache" / key)

    with notices.collect():
        if family == "forest":
            return ForestLearner(get_cache_directory).fit(
                table, Forest(train="t", trees=8), ThreadExecutor(1)
            )
        return LinearLearner(str(directory / family), get_cache_directory).fit(
            table, LinearSettings(), ThreadExecutor(1)
        )
