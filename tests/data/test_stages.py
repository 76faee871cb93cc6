"""The load, split and predict kinds, and the commands, without Prefect or Dask."""

import json
import pickle
import subprocess
import sys

import jsonschema
import pandas as pd
import pytest
import yaml

from tests.data.tables import as_csv, generate_shop
from tests.data.test_scoring import generate_customers, train_model
from woodlot import notices
from woodlot.cli.init import init
from woodlot.cli.inspect import inspect
from woodlot.compute.gpu.engine import EngineChoice
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.flows.planning.plan import Plan
from woodlot.models.loading import locate
from woodlot.schemas.stages.forest import Forest
from woodlot.schemas.stages.load import Load
from woodlot.schemas.stages.predict import Predict
from woodlot.schemas.stages.split import Split
from woodlot.store.artifacts import Store
from woodlot.tasks.kind import Context, Prepared
from woodlot.tasks.kinds import read_pipeline
from woodlot.tasks.stages import forest, load, predict, split

SHOP = as_csv(generate_shop(100))


class Restless(ThreadExecutor):
    """Treats work as a cluster may: it is pickled both ways, and done twice."""

    def _map(self, function, items):
        def copy_by_pickle(value):
            return pickle.loads(pickle.dumps(value))

        for item in items:
            copy_by_pickle(function)(copy_by_pickle(item))
            yield copy_by_pickle(copy_by_pickle(function)(copy_by_pickle(item)))


def run(table_loader, kind, settings, prepared=None, **inputs):
    prepared = prepared or kind.prepare(settings, {name: Prepared() for name in inputs})
    context = Context(
        "stage",
        inputs,
        table_loader.create_scratch_directory(),
        Store.get_default(),
        Restless(),
        EngineChoice(),
        prepared,
        "run",
    )
    with notices.collect():
        return kind.run(settings, context)


def run_command(*arguments):
    return subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "woodlot", *map(str, arguments)],
        capture_output=True,
        text=True,
    )


def test_stages_give_the_same_result_when_work_is_pickled_and_repeated(table_loader, small_blocks):
    rows = generate_shop(2000)
    settings = Load(
        source=table_loader.write(as_csv([*rows, rows[0]])),
        target="label",
        contract={"price": {"unique": True}},
        on_invalid="drop",
    )
    loaded = run(table_loader, load.KIND, settings)
    baseline = table_loader.load(**settings.model_dump())
    assert loaded.outputs[""].digest == baseline.table.reference.digest
    assert loaded.summary["validation"]["dropped"] == baseline.validation["dropped"] > 0
    divided = run(table_loader, split.KIND, Split(table="t"), table=loaded.outputs[""])
    assert sum(divided.summary["rows"].values()) == baseline.table.rows
    json.dumps([loaded.summary, divided.summary])


def test_the_digests_of_iris_are_as_released(table_loader):
    """If this fails, stored results would be reused wrongly: raise the kinds' versions."""
    table = run(table_loader, load.KIND, Load(source="sample:iris", target="species")).outputs[""]
    test = run(table_loader, split.KIND, Split(table="t"), table=table).outputs["test"]
    table, test = Table.open(table.folder), Table.open(test.folder)
    actual = (load.KIND.version, table.digest[:16], split.KIND.version, test.digest[:16])
    assert actual == (8, "127705b3e57ccdae", 2, "63e1ed5a780acb5d")


def test_preparing_gives_facts_and_fingerprints_that_follow_the_content(table_loader):
    contract = table_loader.write("columns: {price: {dtype: float64}}", "contract.yaml")
    settings = Load(source=table_loader.write(SHOP), target="label", contract=contract)
    first = load.KIND.prepare(settings, {})
    metadata = first.facts
    assert (metadata.rows, metadata.features, metadata.classes, metadata.task) == (
        100,
        5,
        2,
        "classify",
    )
    assert split.KIND.prepare(Split(table="t"), {"table": first}).facts.rows == 80
    assert set(first.sources) == {*settings.source, str(contract)}
    table_loader.write(SHOP)
    assert load.KIND.prepare(settings, {}).sources == first.sources
    table_loader.write(SHOP.replace("Oslo", "Rome"))
    assert load.KIND.prepare(settings, {}).sources != first.sources


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        (None, {}, "does not exist"),
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        ("x,z\n1,2\n", {}, 'no column "y"'),
        ("x,y\n1,a\n2,a\n", {}, "only one class"),
        ("x,y\n1,a\n2,b\n3\n", {}, "line 4"),
        ("x,y\n1,a\n2,b\n", {"contract": {"x": {"max": 1}}}, "line 3"),
    ],
)
def test_preparing_refuses_what_a_peek_can_tell(table_loader, text, settings, cause):
    source = table_loader.directory / "absent.csv" if text is None else table_loader.write(text)
    with pytest.raises(InputError, match=cause):
        load.KIND.prepare(Load(source=source, target="y", **settings), {})


def test_later_stages_are_refused_early_by_the_columns_that_load_found(table_loader):
    loaded = load.KIND.prepare(
        Load(source=table_loader.write(SHOP), target="label", exclude="day"), {}
    )
    with pytest.raises(InputError, match="list it under id"):
        split.KIND.prepare(Split(table="t", time="day"), {"table": loaded})
    scoring = Predict(
        model="m", source=table_loader.write("city\nOslo\n", "new.csv"), out="out.csv"
    )
    with pytest.raises(InputError, match='lacks the columns "price", "count", "member",'):
        predict.KIND.prepare(scoring, {"model": loaded})


@pytest.mark.parametrize(
    ("labels", "setting", "cause"),
    [
        ("ab", {"positive": "c"}, 'labels are "a", "b"'),
        ("01", {"class_weight": {"2": 5}}, 'labels are "0", "1"'),
        ("abc", {"threshold": 0.5}, "Name it with positive"),
        (["0.5", "1.5"], {"positive": "1.5"}, "a number to regress"),
    ],
)
def test_a_label_that_a_small_table_lacks_is_refused_early(table_loader, labels, setting, cause):
    source = table_loader.write("x,y\n" + "".join(f"1,{label}\n" for label in labels) * 3)
    loaded = load.KIND.prepare(Load(source=source, target="y"), {})
    with pytest.raises(InputError, match=cause):
        forest.KIND.prepare(Forest(train="t", **setting), {"train": loaded})


def test_a_label_past_the_first_rows_is_not_refused(table_loader, small_blocks):
    source = table_loader.write("x,y\n" + "1,a\n2,b\n" * 500 + "3,rare\n")
    loaded = load.KIND.prepare(Load(source=source, target="y"), {})
    prepared = forest.KIND.prepare(Forest(train="t", positive="rare"), {"train": loaded})
    assert prepared.facts.labels is None


def test_a_large_sorted_file_is_not_taken_for_one_class(table_loader, small_blocks):
    source = table_loader.write("x,y\n" + "1,a\n" * 500 + "2,b\n")
    assert load.KIND.prepare(Load(source=source, target="y"), {}).facts.classes == 2


def test_a_file_that_changes_after_it_was_fingerprinted_is_not_stored(table_loader):
    settings = Load(source=table_loader.write(SHOP))
    prepared = load.KIND.prepare(settings, {})
    table_loader.write(SHOP.replace("Oslo", "Rome"))
    with pytest.raises(InputError, match="changed while"):
        run(table_loader, load.KIND, settings, prepared)


def test_preparing_a_load_that_has_run_imports_no_table_library(table_loader):
    source = table_loader.write(SHOP)
    run(table_loader, load.KIND, Load(source=source, target="label"))
    script = (
        "import sys; from woodlot.tasks.stages.load import KIND;"
        f"facts = KIND.prepare(KIND.settings(source={str(source)!r}, target='label'), {{}}).facts;"
        "print(facts.rows, {'pandas', 'pandera', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "100 set()\n"


def test_a_pipeline_with_its_own_store_opens_no_loaded_file_again(table_loader, monkeypatch):
    stages = {"data": {"kind": "load", "source": str(table_loader.write(SHOP)), "target": "label"}}
    pipeline, store = (
        read_pipeline({"stages": stages}),
        Store.get_default(table_loader.directory / "elsewhere"),
    )
    Plan(pipeline, store).create_job("data", {}, {}, "run").execute(ThreadExecutor(1))
    monkeypatch.delattr("woodlot.data.load.peek.peek_sources")
    assert Plan(pipeline, store).prepared["data"].facts.rows == 100
    assert Store.get_default() != store


def test_the_predict_stage_and_command_write_the_same_rows(table_loader):
    model = train_model(table_loader.directory, generate_customers(200))
    source = table_loader.write(generate_customers(40, 1).to_csv(index=False))
    out = table_loader.directory / "scores/out.csv"
    settings = Predict(model="m", source=source, keep="id", out=out)
    scored = run(table_loader, predict.KIND, settings, model=locate(model))
    assert (scored.summary["predictions"]["rows"], out.exists()) == (40, False)
    predict.deliver(settings, scored)
    printed = run_command("predict", model, source, "--keep", "id")
    assert printed.stdout == out.read_text()
    imported = {line.rsplit("|", 1)[-1].strip() for line in printed.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"prefect", "dask", "distributed", "pandera"}


def test_inspect_prints_one_json_object_and_its_guesses_apart(table_loader, capsys):
    inspect([str(table_loader.write("a;[b]\n1,5;x\n;y\n"))], None, as_json=True)
    printed = capsys.readouterr()
    assert json.loads(printed.out) == {
        "rows": 2,
        "columns": [
            {"name": "a", "type": "number", "missing": 1},
            {"name": "[b]", "type": "category", "missing": 0},
        ],
    }
    assert "semicolons" in printed.err
    inspect([str(table_loader.write("[bold]a,b\n[/red],1\n"))])
    assert "[bold]a  category        0  [/red]" in capsys.readouterr().out


def test_inspect_names_the_option_that_settles_a_doubt(table_loader, capsys):
    source = [str(table_loader.write('a,b\n"1,234",x\n'))]
    with pytest.raises(InputError, match="--set decimal=VALUE"):
        inspect(source)
    inspect(source, ["decimal=,", "types.b=category"])
    assert "1.234" in capsys.readouterr().out
    with pytest.raises(InputError, match='Did you mean "separator"'):
        inspect(source, ["seperator=;"])


def test_init_writes_a_pipeline_whose_contract_holds_today_and_catches_tomorrow(
    table_loader, monkeypatch
):
    from woodlot.tasks.kinds import read_pipeline

    frame = pd.DataFrame({"no": ["on", "007"] * 30, "2024": range(60), "a: b": 1.5, "y": "a"})
    frame.loc[::3, "y"] = "b"
    frame.loc[59] = ["rare", 1, None, None]
    table_loader.write(frame.to_csv(index=False), "in/data.csv")
    monkeypatch.chdir(table_loader.directory)
    init(["in/data.csv"], "y", out="work/pipeline.yaml")

    pipeline_path = table_loader.directory / "work/pipeline.yaml"
    assert pipeline_path.read_text().startswith(
        "# yaml-language-server: $schema=woodlot.schema.json"
    )
    schema = json.loads((table_loader.directory / "work/woodlot.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(pipeline_path.read_text()), schema)
    stages = read_pipeline(str(pipeline_path)).stages
    assert list(stages) == ["data", "split", "forest", "score", "export"]
    assert table_loader.load(**stages["data"].model_dump()).table.rows == 59

    table_loader.write(frame.replace("on", "off").to_csv(index=False), "in/data.csv")
    with pytest.raises(InputError, match='column "no" holds "off"'):
        table_loader.load(**stages["data"].model_dump())
    with pytest.raises(InputError, match="already exists"):
        init(["in/data.csv"], "y", out="work/pipeline.yaml")


def test_inspect_quotes_a_value_that_holds_a_comma(table_loader, capsys):
    inspect([str(table_loader.write('name,age\n"Ng, Al",30\nBo,41\n'))])
    assert '"Ng, Al", Bo' in capsys.readouterr().out
