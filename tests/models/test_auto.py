from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.pipelines import invoke_json_command
from woodlot import InputError
from woodlot.flows.execution.run_context import load_pipeline
from woodlot.flows.planning import templates
from woodlot.flows.planning.plan import Plan
from woodlot.store.artifacts import Store


def write_table(directory, target):
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(700, 3)), columns=["a", "b", "noise"]
    )
    frame.assign(y=target(frame) + frame.pop("noise") / 20)[["a", "b", "y"]].to_csv(
        path := directory / "rows.csv", index=False
    )
    return str(path)


def build_auto_pipeline(source, *assignments, target="y"):
    template = templates.build_training_template(
        source, templates.drop_unset_settings(target=target), "auto"
    )
    return load_pipeline(template.document, template.resolve_overrides(assignments), None, None)


def test_a_line_keeps_the_linear_model_and_needs_no_export(tmp_path, cluster):
    source = write_table(tmp_path, lambda rows: 3 * rows.a - rows.b)
    where = ["--set", f"cluster.address={cluster['address']}", "--set", "forest.trees=20"]
    where += ["--set", "blend=false"]
    result = invoke_json_command("train", source, "--target", "y", "--model", "auto", *where)
    model = woodlot.load_model(result["model"])
    assert (model.family, result["rows"]["train"], result["exports"]) == ("linear", 560, {})
    page = Path(result["report"]).read_text()
    assert page.index("linear (kept)") < page.index(">boost<")
    assert "its score here is from before the refit" in page
    assert len(result["comparison"]["families"]) == 3


def test_steps_keep_trees_by_a_metric_that_is_best_high(tmp_path, in_process_cluster):
    training_template = templates.build_training_template(
        write_table(tmp_path, lambda r: (r.a > 0) * (r.b > 0)), {"target": "y"}, "auto"
    ).document
    training_template["stages"]["auto"] |= {"families": ["linear", "boost"], "metric": "r2"}
    training_template["stages"]["auto"]["blend"] = False
    result = woodlot.run({**training_template, "cluster": in_process_cluster})
    assert woodlot.load_model(result.model).family == "boost"
    assert result.metrics["r2"] > 0.9
    assert "treelite" in result.exports


def test_sparse_text_leaves_only_the_linear_family(tmp_path, store_directory):
    (tmp_path / "clicks.svm").write_text("1 1:1 4:2\n0 2:1\n" * 20)
    plan = Plan(
        build_auto_pipeline(str(tmp_path / "clicks.svm"), target=None), Store(str(store_directory))
    )
    assert {"forest", "boost", "linear"} & set(plan.prepared["auto"].code) == {"linear"}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("families=bost", 'Did you mean "boost"'),
        ("families=forecaster", "not among the families"),
        ("boost.max_leafs=3", "max_leaves"),
        ("boost.monotone={c: increasing}", 'monotone names "c"'),
    ],
)
def test_a_mistake_is_refused_before_any_training(tmp_path, store_directory, assignment, message):
    with pytest.raises(InputError, match=message):
        Plan(
            build_auto_pipeline(write_table(tmp_path, lambda rows: rows.a), assignment),
            Store(str(store_directory)),
        )
