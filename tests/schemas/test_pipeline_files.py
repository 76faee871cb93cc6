import datetime as dt

import jsonschema
import pytest
import yaml

from tests.pipelines import ROOT
from woodlot.errors import InputError
from woodlot.schemas import yaml_text
from woodlot.schemas.locations import expand_dates
from woodlot.schemas.overrides import parse_overrides
from woodlot.tasks.kinds import build_pipeline_json_schema, read_pipeline

CLEAN = """\
name: café
stages:
  data:
    kind: load
    source: in/sales.csv
    target: bought
  split:
    kind: split
    table: data
    test: 0.001
  forest: {kind: forest, train: split.train, trees: 7}
"""
DAY = dt.date(2026, 3, 1)


@pytest.fixture
def read(tmp_path):
    def read(content, *assignments):
        path = tmp_path / "p.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_pipeline(path, parse_overrides(assignments), DAY)

    return read


@pytest.fixture
def get_error_message(read):
    def get_error_message(content, *assignments):
        with pytest.raises(InputError) as caught:
            read(content, *assignments)
        return str(caught.value)

    return get_error_message


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("  ", "\xa0\xa0"),
        CLEAN.replace("0.001", "1e-3"),
        "---\n" + CLEAN + "...\n",
        CLEAN.rstrip(),
    ],
)
def test_a_file_as_an_editor_saved_it_is_the_same_pipeline(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize("name", ["no", "on", "2024", "true", "007", "1.10", "1e3", "2024-01-01"])
def test_a_name_that_yaml_would_convert_stays_as_written(read, name):
    text = CLEAN.replace("target: bought", f"target: {name}\n    exclude: [{name}x, off]")
    data = read(text).stages["data"]
    assert (data.target, data.exclude) == (name, [f"{name}x", "off"])


def test_paths_are_relative_to_the_file(read, tmp_path):
    assert read(CLEAN).stages["data"].source == [str(tmp_path / "in/sales.csv")]


def test_every_problem_is_listed_at_once_with_its_line(get_error_message):
    text = CLEAN.replace("target:", "targt:").replace("0.001", "2").replace("split.train", "split")
    first, second, third = get_error_message(text).splitlines()
    assert first.endswith('line 6: data.targt: there is no such setting. Did you mean "target"?')
    assert "line 10: split.test: it should be less than 1, not 2." in second
    assert "line 11: forest.train" in third
    assert "split.train, split.test" in third


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is empty"),
        (f"```yaml\n{CLEAN}```\n", "code fence"),
        (CLEAN.replace("kind: split", "kind: spilt"), 'Did you mean "split"?'),
        (CLEAN.replace("trees", "n_estimators"), 'Did you mean "trees"?'),
        (
            CLEAN.replace("table: data", "table: forest"),
            '"forest" is a model, but this needs a table',
        ),
        (CLEAN.replace("table: data", "table: split.test"), "wait for each other"),
        (CLEAN + "name: again\n", 'line 12: "name" is already set on line 1'),
        (CLEAN.replace("table: data", "table: data\n    fail_on: overlaps"), 'mean "overlap"?'),
        (CLEAN + "version: 2\n", "upgrade"),
        (CLEAN + "cluster: {kind: slurm}\n", "cores and memory"),
        (CLEAN + "cluster: {gpus: {min_fre: 1GB}}\n", 'Did you mean "min_free"?'),
        (CLEAN + "cluster: {kind: gateway, options: {api_token: abc}}\n", "{env: NAME}"),
        (CLEAN.replace("in/", "ftp://me:pw@host/"), "must not hold a password"),
        (CLEAN.replace("bought", "“bought”"), "curly quotes"),
        (CLEAN.replace("7}", "7"), "not valid YAML"),
        (CLEAN.encode("cp1252"), "line 1: this is not UTF-8"),
        ("a: " + "[" * 200, "nested over 32"),
        ("a: &a [*a]", "nested over 32"),
        ("a: *.csv", 'quotes around text that holds "{", "*"'),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            "aliases",
        ),
    ],
    ids=lambda value: "" if len(value) > 45 else None,
)
def test_a_faulty_file_is_refused_with_the_cause(get_error_message, text, expected):
    assert expected in get_error_message(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: |\n  one\n  \ttwo\n", "one\n\ttwo\n"),
        ("a: |\n  \tone\n", "\tone\n"),
        ("a: |\n  \xa0one:\xa0two\xa0\n", "\xa0one:\xa0two\xa0\n"),
        ('a: "1,\xa0000-\xa0é"', "1,\xa0000-\xa0é"),
        ("a: net\xa0price", "net\xa0price"),
        ("x: &v 1\ny: &v 2\na: *v", 2),
        ("a: !!str 12", "12"),
        # Not valid as they stand. Their values are still kept.
        ('é:\n\xa0\xa0b:\xa0é\na:\xa0"1,\xa0000"\xa0', "1,\xa0000"),
        ("b:\n\tc: 1\na: net\xa0price", "net\xa0price"),
        ("a: [x,\xa0y]", ["x", "y"]),
    ],
)
def test_no_value_is_altered(text, value):
    assert yaml_text.parse(text, "p.yaml").value["a"] == value


def test_mixed_tabs_that_could_nest_two_ways_are_refused():
    with pytest.raises(InputError, match="line 3: tabs and spaces"):
        yaml_text.parse("a:\n    b:\n\tc: 1\n", "p.yaml")


def test_set_changes_one_stage_even_through_an_alias(read):
    text = CLEAN.replace("forest: {", "forest: &f {") + "  other: *f\n  third: {<<: *f, seed: 3}\n"
    stages = read(text, "other.trees=9", "data.source=d/{date-1}.csv").stages
    assert [stages[name].trees for name in ("forest", "other", "third")] == [7, 9, 7]
    assert stages["data"].source[0].endswith("d/2026-02-28.csv")


def test_a_faulty_set_is_blamed_and_not_the_file(get_error_message):
    assert get_error_message(CLEAN, "forest.trees=many").startswith(
        "--set forest.trees=many: forest.trees"
    )
    assert 'Did you mean "forest"?' in get_error_message(CLEAN, "forst.trees=1")


def test_stages_run_after_what_they_read_and_exports_check_held_out_rows(read):
    pipeline = read(CLEAN.replace("stages:\n", "stages:\n  out: {kind: export, model: forest}\n"))
    assert list(pipeline.stages) == ["data", "split", "forest", "out"]
    assert pipeline.stages["out"].table == "split.test"


def test_the_resolved_pipeline_reads_back_the_same(read):
    pipeline = read(CLEAN + "cluster: {workers: 2, memory: 3GB, gpus: 1}\n", "data.target=007")
    repeated = read(yaml.safe_dump(pipeline.to_resolved_dict()))
    assert (repeated.stages, repeated.cluster) == (pipeline.stages, pipeline.cluster)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("{date}.csv", ["2026-03-01.csv"]),
        ("{date-1:%Y/%m/%d}", ["2026/02/28"]),
        ("{date-2..date}", ["2026-02-27", "2026-02-28", "2026-03-01"]),
        ("{date-2..date:%Y-%m}", ["2026-02", "2026-03"]),
        ("{date-1..date:%m}/{date-1..date:%d}", ["02/28", "03/01"]),
    ],
)
def test_dates_in_addresses(address, expected):
    assert expand_dates(address, DAY) == expected


@pytest.mark.parametrize("address", ["{date..date-3}", "{date-x}", "{date-9999..date}"])
def test_a_faulty_date_is_refused(address):
    with pytest.raises(ValueError, match=r"window|write a date"):
        expand_dates(address, DAY)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "deployments").glob("*.yaml")), ids=lambda p: p.name
)
def test_shipped_pipelines_are_valid_by_the_reader_and_the_json_schema(path):
    assert read_pipeline(path).stages
    jsonschema.validate(yaml.safe_load(path.read_text()), build_pipeline_json_schema())


def test_the_json_schema_catches_a_typo():
    with pytest.raises(jsonschema.ValidationError, match="tres"):
        jsonschema.validate(
            yaml.safe_load(CLEAN.replace("trees", "tres")), build_pipeline_json_schema()
        )
