"""What a form's user reads: advice, and the artifacts. With no worker."""

import re

import pytest
from markdown_it import MarkdownIt
from prefect.utilities.callables import get_call_parameters, parameter_schema

import woodlot
from tests.pipelines import build_forest_pipeline, build_plan, generate_sales, run_in_process
from tests.report.marks import report_of
from woodlot import flows
from woodlot.errors import InputError
from woodlot.flows import typed
from woodlot.flows.execution.run_recorder import RunRecorder
from woodlot.flows.result import Observer
from woodlot.models import naming
from woodlot.store.artifacts import Store
from woodlot.tasks.prefect import artifacts, form_messages, summary


def render_html(markdown):
    return MarkdownIt().enable("table").render(markdown)


@pytest.fixture
def built(monkeypatch):
    """Has a form return the pipeline that it would run."""
    monkeypatch.setattr(typed, "run_in_flow", lambda build, *_: build(None))


def test_pasted_values_are_trimmed_and_each_field_reaches_its_stage(built, sales_csv, tmp_path):
    fields = {"id": [" visits", " "], "calibrate": "sigmoid", "set": [" seed=3 ", ""]}
    stages = flows.train.fn(f" {sales_csv}\n", "bought ", model="forest", **fields).stages
    data, forest = stages["data"], stages["forest"]
    assert (data.source, data.target, data.id) == ([str(sales_csv)], "bought", ["visits"])
    assert (forest.calibrate, forest.seed) == ("sigmoid", 3)
    assert flows.train.fn(set=['id=["code"]', "missing=[n/a]"]).stages["data"].id == ["code"]
    assert flows.train.fn(model="auto", interval=0.9).stages["auto"].interval == 0.9
    stages = flows.tune.fn(id=["code"], metric=" ").stages
    assert (stages["data"].id, stages["tune"].metric) == (["code"], None)
    predict = flows.predict.fn(" sales@latest\t", "new.csv ", reasons=2).stages["predict"]
    assert (predict.model, predict.reasons) == ("sales@latest", 2)


def test_trees_and_max_depth_reach_every_family_that_has_trees(built):
    def build_stages(**fields):
        return flows.train.fn(**{"trees": 100, "max_depth": 3} | fields).stages

    forest, boost = build_stages()["forest"], build_stages(model="boost")["boost"]
    assert (forest.trees, forest.max_depth, boost.rounds, boost.max_depth) == (100, 3, 100, 3)
    assert build_stages(model="auto", set=["boost.l2=5"])["auto"].settings == {
        "forest": {"trees": 100, "max_depth": 3},
        "boost": {"rounds": 100, "max_depth": 3, "l2": 5},
    }
    assert list(build_stages(model="auto", set=["families=boost"])["auto"].settings) == ["boost"]
    assert build_stages(model="boost", trees=None)["boost"].rounds is None
    assert "linear" in build_stages(model="linear", max_depth=None)  # As 0.1.0's form saved it.


@pytest.mark.parametrize(
    ("form_name", "first_fields", "positional_names"),
    [
        ("train", "data target model id", "data target task trees max_depth test_share"),
        ("forecast", "data time target horizon series model", "data time target horizon series"),
        ("predict", "model data out keep reasons", "model data out keep set"),
        ("tune", "data target model trials metric", "data target model trials parallel"),
    ],
)
def test_a_form_orders_its_fields_independently_of_positional_arguments(
    form_name, first_fields, positional_names
):
    flow, names = getattr(flows, form_name), positional_names.split()
    fields = parameter_schema(flow).properties  # As a deployment computes it.
    order = sorted(fields, key=lambda name: fields[name]["position"])
    assert " ".join(order).startswith(first_fields)
    assert order.index("set") >= len(order) - 4
    arguments = get_call_parameters(flow.fn, tuple(names), {})
    assert [arguments[name] for name in names] == names
    assert arguments["workers"] is None


@pytest.mark.parametrize(
    ("form_name", "values", "expected_message"),
    [
        (
            "train",
            {"model": "forest", "target": " "},
            'Say which column to predict: the "target" field.',
        ),
        ("train", {"model": "forest", "trees": 0}, 'The "trees" field: it should be'),
        ("train", {"model": "boost", "trees": 0}, 'The "trees" field: it should be'),
        ("train", {"model": "linear", "max_depth": 3}, "field is for forest, boost and auto, but"),
        ("train", {"model": "auto", "trees": 5, "set": ["families=linear"]}, "has neither"),
        ("tune", {"horizon": 3}, "choose as the model: forecaster."),
        ("tune", {"model": "forecaster", "folds": 3}, "the model: forest, boost, linear."),
        ("tune", {"model": "forecaster", "out_of_bag": True}, "the model: forest."),
        ("train", {"test_share": 2}, 'The "test_share" field: it should be'),
        ("train", {"workers": 0}, 'The "workers" field: it should be'),
        (
            "train",
            {"model": "forest", "set": ["bns=3"]},
            'The "set" field, forest.bns: there is no such setting.',
        ),
        ("tune", {"model": "forecaster"}, 'day in the "time" field, load in the "target" field'),
    ],
)
def test_an_error_names_the_forms_field(built, form_name, values, expected_message):
    flow = getattr(flows, form_name)
    with pytest.raises(InputError) as error:
        flow.fn(**values)
    fields = dict.fromkeys(flow.parameters.properties) | values
    message = form_messages.rewrite_message(str(error.value), fields, {})
    assert expected_message in message
    assert "--" not in message
    assert form_messages.rewrite_message(message, fields, {}) == message


def test_advice_without_a_field_goes_through_set_and_whole_commands_stay(built):
    fields = dict.fromkeys(flows.train.parameters.properties)
    stages = flows.train.fn(model="forest").stages
    message = form_messages.rewrite_message(
        "To leave them out instead: on_invalid: drop", fields, stages
    )
    assert message.endswith('write data.on_invalid=VALUE in the "set" field.')
    assert form_messages.rewrite_message(message, fields, stages) == message
    for expected_text in (
        'Use id: ["code"]',
        "run: woodlot init DATA --target COLUMN",
        'no "--set x"',
    ):
        assert form_messages.rewrite_message(expected_text, fields, stages) == expected_text


def test_the_validation_artifact_has_every_rule_and_warning_in_words(tmp_path):
    generate_sales().assign(**{"# <b>": 1}).to_csv(tmp_path / "sales.csv", index=False)
    rules = {"contract": {"visits": {"min": 1}}, "on_invalid": "drop", "target": "bought"}
    load = {"kind": "load", "source": str(tmp_path / "sales.csv"), **rules}
    manifest = run_in_process({"data": load})["data"]
    page, broken = (
        render_html(dict(artifacts.render_pages(manifest))["validation"]),
        (generate_sales().visits < 1).sum(),
    )
    assert f"<li>Dropped as invalid: {broken}</li>" in page
    assert f"<li>{broken} rows: visits is " in page
    assert "&quot;# &lt;b&gt;&quot; has the same value in every row" in page
    assert not [sign for sign in ("<table", "{'", "<b>") if sign in page]


def test_the_summary_leads_to_every_result(sales_csv, tmp_path):
    stages = build_forest_pipeline(sales_csv)["stages"]
    out = str(tmp_path / "`a` | <b>.csv")
    stages |= {
        "small": {"kind": "forest", "train": "split.train", "trees": 2},
        "again": {"kind": "evaluate", "model": "small", "table": "split.test"},
        "predict": {"kind": "predict", "model": "forest", "table": "split.test", "out": out},
    }
    manifests, run = (
        run_in_process(stages),
        RunRecorder(build_plan(stages), Observer(), "", "1-2").run,
    )
    first_rows = [{"day": f"<{index}>", "prediction": index / 3} for index in range(20)]
    manifests["export"].summary["forecast"] = {"rows": 1400, "first_rows": first_rows}
    page = render_html(
        summary.render_summary(run, manifests, ["sales@latest"], "/runs/1/report.html")
    )
    for expected_text in (
        '<a href="/reports/1-2">Open the report</a>',
        "<code>sales@latest</code>",
        f"<td>{manifests['score'].summary['metrics']['accuracy']:.4f}</td>",
        "<h3>Leaderboard",
        "<td>small</td>",
        "the first 10 of 1,400 rows",
        "<td>&lt;1&gt;</td>\n<td>0.3333</td>",
        f"<code>{tmp_path}/`a` | &lt;b&gt;.csv</code>",
        *(f"<code>{path}</code>" for path in manifests["export"].summary["exports"].values()),
    ):
        assert expected_text in page


def test_the_summary_leads_with_the_gate_that_kept_the_champion(sales_csv):
    stages = build_forest_pipeline(sales_csv)["stages"]
    gate = {"gate": {"metric": "log_loss"}, "table": "split.test"}
    stages["register"] = {"kind": "register", "model": "forest", "name": "sales", **gate}
    run = RunRecorder(build_plan(stages), Observer(), "", "1-2").run
    assert "### Promoted" in summary.render_summary(run, run_in_process(stages), [], "")
    stages["forest"] |= {"trees": 1, "max_depth": 1}
    page = render_html(summary.render_summary(run, run_in_process(stages), ["old"], ""))
    assert re.findall("<h3>(.*)</h3>", page)[:2] == ["Not promoted", "The model that stays"]
    assert "sales@champion stays at 1" in page
    assert "This run trained <code>sales@2</code>" in page


def test_an_unknown_model_name_lists_names_that_work(tmp_path):
    with pytest.raises(InputError, match="has no model yet"):
        woodlot.load_model("sales@latest")
    digests, store = {}, Store.get_default()
    for seed, directory in enumerate(("a", "b")):
        (tmp_path / directory).mkdir()
        generate_sales(100, seed).to_csv(tmp_path / directory / "sales.csv", index=False)
        stages = build_forest_pipeline(tmp_path / directory / "sales.csv")["stages"]
        result = report_of({name: stages[name] for name in ("data", "split", "forest")})
        digests[f"pipeline@{result.run}"] = result.model_digest
    assert {name: woodlot.load_model(name).digest for name in digests} == digests
    with pytest.raises(InputError, match=f"Write pipeline@{result.run}"):
        woodlot.load_model(f"shop@{result.run}")
    names = re.findall(r"\S+@latest", naming.describe_stored_models(store))[::-1]
    assert [woodlot.load_model(name).digest for name in names] == [*digests.values()]
    for unknown in ("shop", "shop@latest", "shop@champion", "no/such/folder"):
        with pytest.raises(InputError) as error:
            woodlot.load_model(unknown)
        assert str(error.value).endswith(f"The store has: {', '.join(reversed(names))}.")
