"""A damaged model file is refused, or imported whole: it never ends or exhausts the process."""

import json
import os
import random
import re
import signal
import struct
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import treelite
import xgboost
from sklearn.ensemble import RandomForestClassifier

from woodlot import InputError
from woodlot.models.importing.isolation import ChildFailure, call_isolated
from woodlot.models.importing.reading import import_model

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning"),
]
NUMBERS = (b"-1", b"0", b"1", b"7", b"100000000", b"2000000000", b"1e400", b"nan", b"", b"-0.5")
WORDS = [struct.pack("<q", value) for value in (-1, 0, 2**31 - 1, 2**40, 10**8)]
RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RANDOM.random(100), "c": pd.Categorical(RANDOM.choice([*"pqrs"], 100))})
LABELS = (ROWS.x > 0.5) * 1 + (ROWS.c == "q")


def create_file(file_format):
    if file_format == "lightgbm":
        options = {"min_child_samples": 3, "min_data_per_group": 3, "verbose": -1, "n_jobs": 1}
        estimator = lightgbm.LGBMClassifier(n_estimators=1, **options).fit(ROWS, LABELS)
        text = estimator.booster_.model_to_string()
        return re.sub(r"(?m)^\[(?!categorical_feature).*\n", "", text).encode()
    if file_format == "treelite":
        estimator = RandomForestClassifier(2, max_depth=2, random_state=0).fit(ROWS[["x"]], LABELS)
        return treelite.sklearn.import_model(estimator).serialize_bytes()
    estimator = xgboost.XGBClassifier(
        n_estimators=1, max_depth=2, enable_categorical=True, n_jobs=1
    )
    return bytes(estimator.fit(ROWS, LABELS).get_booster().save_raw(file_format))


def mutate(content, seed, is_text):
    generator = random.Random(seed)
    start = generator.randrange(len(content))
    mutation = generator.choice(["byte", "delete", "number", "number", "number"])
    if mutation == "byte":
        return content[:start] + generator.randbytes(1) + content[start + 1 :]
    if mutation == "delete":
        return content[:start] + content[start + generator.choice([1, 8, 200, len(content)]) :]
    if is_text:
        number = generator.choice(list(re.finditer(rb"-?\d[\d.E-]*", content)))
        return content[: number.start()] + generator.choice(NUMBERS) + content[number.end() :]
    replacement = generator.choice(WORDS)[: generator.choice([4, 8])]
    return content[:start] + replacement + content[start + len(replacement) :]


@pytest.mark.parametrize("file_format", ["lightgbm", "json", "ubj", "treelite"])
@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 600), marks=pytest.mark.long)])
def test_a_mutated_file_is_refused_or_gives_a_working_model(file_format, seeds, tmp_path):
    content, path, refusal_count = create_file(file_format), tmp_path / "model", 0
    for seed in seeds:
        path.write_bytes(mutate(content, seed, file_format in ("lightgbm", "json")))
        try:
            model = import_model(str(path))
        except InputError:
            refusal_count += 1
            continue
        row = dict.fromkeys(model.inputs.names)
        assert np.isfinite(model.predict_from_votes(model.predict_partial_sums([row]))).all(), seed
    assert 0 < refusal_count < len(seeds)


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (("gradient_booster", "model", "trees", 0, "parents", 2), 10**8, "parent that does not"),
        (("learner_model_param", "num_feature"), "2000000000", "2,000,000,000 features"),
        (("learner_model_param", "num_class"), "500000000", "500,000,000 classes"),
    ],
)
def test_a_size_out_of_range_is_named(keys, value, cause, tmp_path):
    document = json.loads(create_file("json"))
    parent = document["learner"]
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    (tmp_path / "model").write_text(json.dumps(document))
    with pytest.raises(InputError, match=cause):
        import_model(str(tmp_path / "model"))


def test_a_huge_count_in_binary_json_meets_the_memory_limit(tmp_path):
    (tmp_path / "model").write_bytes(b"{i\x07learner[$Z#L" + struct.pack(">q", 2**31) + b"}")
    with pytest.raises(InputError, match=r"is damaged.*over 2\.0 GB of memory"):
        import_model(str(tmp_path / "model"))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (partial(signal.raise_signal, signal.SIGSEGV), "ended by SIGSEGV"),
        (partial(sum, range(10**15)), "of CPU time"),
    ],
)
def test_a_reader_that_crashes_or_spins_is_replaced(function, cause):
    with pytest.raises(ChildFailure, match=cause):
        call_isolated(function, 2**31, 0.2)
    assert call_isolated(os.getpid, 2**31, 10) != os.getpid()
