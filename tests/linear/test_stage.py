import json

import pandas as pd
import pytest

import woodlot
from tests.pipelines import ROOT, invoke_command
from woodlot.compute.clusters.local import ClusterShape
from woodlot.compute.gpu.engine import EngineChoice
from woodlot.errors import InputError
from woodlot.flows.execution.run_context import load_pipeline
from woodlot.flows.planning import templates
from woodlot.flows.planning.plan import Plan
from woodlot.store.artifacts import Store


def create_plan(pipeline):
    return Plan(load_pipeline(pipeline, [], None, None), Store.get_default())


def test_sparse_text_is_trained_on_evaluated_reported_and_scored(trainer, cluster):
    path, servers = trainer.write_clicks(), {"instances": 2}
    pipeline = templates.build_training_template(
        path, {}, "linear", {"epochs": 8, "servers": servers}
    ).document
    result = woodlot.run({**pipeline, "cluster": cluster})
    assert result["rows"] == {"train": 1600, "test": 400}
    assert result["metrics"]["auc"] > 0.8
    with open(result["report"]) as report:
        page = report.read()
    assert "largest weights" in page
    assert "<figcaption>Loss" in page
    out = trainer.directory / "out.csv"
    invoke_command("predict", result["model"], path, "--keep", "label", "--out", out)
    scored = pd.read_csv(out)
    assert list(scored) == ["label", "prediction", "probability_0", "probability_1"]
    assert scored.prediction.tolist() == woodlot.load_model(result["model"]).predict(path).tolist()


def test_inspect_shows_a_label_and_a_sparse_column(trainer):
    summary = json.loads(invoke_command("inspect", trainer.write_clicks(), "--json").stdout)
    assert summary["rows"] == 2000
    assert {c["name"]: c["type"] for c in summary["columns"]} == {
        "features": "sparse",
        "label": "number",
    }


def test_what_cannot_be_trained_is_refused_before_a_cluster_starts(trainer, sales_csv):
    with pytest.raises(InputError, match="forest cannot learn from sparse text"):
        create_plan(
            templates.build_training_template(
                trainer.write_clicks(), {"target": "label"}, "forest"
            ).document
        )
    with pytest.raises(InputError, match="--target COLUMN"):
        create_plan(templates.build_training_template(str(sales_csv), {}, "linear").document)
    with pytest.raises(InputError, match="27 vectors of 301 weights"):
        create_plan(
            templates.build_training_template(
                trainer.write_clicks(), {}, "linear", {"servers": {"memory": "10kB"}}
            ).document
        )
    with pytest.raises(InputError, match="remove learning_rate"):
        create_plan(
            templates.build_training_template(
                trainer.write_clicks(), {}, "linear", {"solver": "gd", "batch_size": 9}
            ).document
        )


def test_the_ready_pipeline_plans_with_a_memory_estimate():
    assert (
        create_plan(str(ROOT / "deployments/linear.yaml")).estimate_memory(
            "linear", EngineChoice(), ClusterShape(1, 2, None)
        )
        > 0
    )
