"""`derive` and `where` in a load, and what an expression may be."""

import datetime as dt

import pyarrow as pa
import pytest

from tests.data.tables import as_csv, generate_shop
from tests.pipelines import build_plan
from woodlot.data.inputs import InputSpec
from woodlot.errors import InputError

SHOP = as_csv(generate_shop(60))
EVERY_TYPE = {
    "each": "price / count",
    "big": "each > 100 OR NOT member",
    "initial": "upper(left(city, 1)) || count::VARCHAR",
    "due": "day + INTERVAL 30 DAY -- a month to pay",
    "weeks": "date_diff('day', DATE '2024-01-01', due) // 7",
    "letters": "list_sum(list_transform(string_split(city, ' '), lambda word: length(word)))",
}


def build_input_spec(table):
    return InputSpec([table.get_column(name) for name in table.features])


def test_derived_columns_have_their_types_and_may_read_earlier_ones(table_loader):
    content = "city,price,count,member,day,label\nSão Paulo,500,4,true,2024-01-02,a\n,,2,true,,b\n"
    table = table_loader.read(content, target="label", derive=EVERY_TYPE).table
    assert table.features[5:] == tuple(EVERY_TYPE)
    first, second = table.read(list(EVERY_TYPE)).to_pylist()
    assert list(first.values()) == [125, True, "S4.0", dt.datetime(2024, 2, 1), 4, 8]
    assert set(second.values()) == {None}


def test_a_row_gets_the_same_values_alone_and_among_others(table_loader):
    rows = generate_shop(40)
    rows[3][1], rows[4][2], rows[5][0], rows[6][2] = "", "0", "x'); DROP TABLE given; --", "2.5"
    path = table_loader.write(as_csv(rows))
    table = table_loader.load(
        path, target="label", derive=EVERY_TYPE, exclude=["price", "city"]
    ).table
    inputs, stored = build_input_spec(table), table.read(table.features).to_pylist()
    assert inputs.names == ["count", "member", "day", "price", "city"]
    assert inputs.read(path).to_pylist() == stored
    cells = [dict(zip(["city", "price", "count", "member", "day"], r, strict=False)) for r in rows]
    assert [inputs.read([row]).to_pylist()[0] for row in cells] == stored
    assert inputs.read({name: [] for name in inputs.names}).column_names == list(table.features)


def test_what_was_read_can_be_read_again_but_a_namesake_is_not_trusted(table_loader):
    tables = [
        table_loader.read(SHOP, target="label", derive={"each": text}, exclude="price").table
        for text in ("price / count", "price * count")
    ]
    inputs, actual, expected = (
        build_input_spec(tables[0]),
        *(table.read(table.features) for table in tables),
    )
    assert inputs.read(inputs.read(actual)).to_pylist() == actual.to_pylist()
    assert inputs.read(tables[1].read()).to_pylist() == actual.to_pylist()
    with pytest.raises(InputError, match='lacks the column "price"'):
        inputs.read(expected)


def test_sources_are_read_with_their_formats_and_on_their_own_clock(table_loader):
    content = "Zip Code;debt;at;y\n00501;1,5;2024-07-01 23:30;a\n10001;2,5;2024-07-02 09:00;b\n"
    derive = {"area": "left(zip_code, 2)", "twice": "2 * debt", "hour": 'hour("at")'}
    settings = {"derive": derive, "features": list(derive), "timezone": "Europe/Berlin"}
    inputs = build_input_spec(table_loader.read(content, target="y", **settings).table)
    row = {"Zip Code": 501, "debt": "3,5", "at": "2024-07-01T22:30:00Z"}
    assert inputs.read([row]).to_pylist() == [{"area": "00", "twice": 7, "hour": 0}]


def test_free_text_that_is_only_a_source_stays_out_of_the_columns(table_loader):
    content = "email,y\nann@a.org,a\nbob@b.org,b\n"
    derive = {"host": "split_part(email, '@', 2)"}
    table = table_loader.read(content, target="y", derive=derive, exclude="email").table
    assert table.get_column("host").categories == ("a.org", "b.org")
    assert "ann" not in str(table.get_column("host").to_json())


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [
        ("(SELECT max(price))", "a subquery is not allowed"),
        ("price IN (FROM read_csv('data.csv'))", "a subquery is not allowed"),
        ("SELECT price FROM 'data.csv'", "a subquery is not allowed"),
        ("read_text(city)", "no function read_text"),
        ("getenv(city)", "no function getenv"),
        ("unnest([price, 1])", "no function unnest"),
        ("price / sum(price)", "sum combines rows"),
        ("geomean(price)", "geomean combines rows"),
        ("lag(price) OVER ()", "a window is not allowed"),
        ("COLUMNS('price')", "COLUMNS is not allowed"),
        ("#1", "not allowed"),
        ("price * random()", "random can give another value"),
        ("day < now()", "now can give another value"),
        ("day < current_date", "current_date can give another value"),
        ("day < ago(INTERVAL 1 DAY)", "ago can give another value"),
        ("year(age(day))", "age can give another value"),
        ("city || version()", "version can give another value"),
        ("current_setting(city)", "current_setting can give another value"),
        ("json_serialize_plan(city)", "json_serialize_plan can give another value"),
        ("list_transform([price], lambda x: sleep_ms(9))[1]", "sleep_ms can give"),
        ("price), (count", "syntax error"),
        ("price) FROM range(3) WHERE (true", "syntax error"),
        ("price); SELECT (1", "one SELECT"),
        ("price * $rate", "a model would not have $rate"),
        ("price // 10", "floor(a / b)"),
        ("day - day", "date_diff"),
        ("upper(price)", '"price" is a number'),
        ("'price'", "reads no column"),
        ("price /\n  cont", 'line 2: there is no column "cont". Did you mean "count"?'),
        ("'é' ||\n city city\n", "line 2: syntax error"),
        ("CASE WHEN label = 'yes' THEN price END", 'reads the target "label"'),
    ],
)
def test_an_expression_is_one_steady_value_of_its_row(table_loader, expression, expected_message):
    refusal = table_loader.get_error_message(SHOP, target="label", derive={"x": expression})
    assert refusal.startswith("derive.x")
    assert expected_message in refusal


def test_the_target_cannot_leak_by_way_of_another_column(table_loader):
    derive = {"yes": "label = 'yes'", "x": "NOT yes"}
    assert "derive.x reads the target" in table_loader.get_error_message(
        SHOP, target="label", derive=derive, exclude="yes"
    )
    dear = {"derive": {"dear": "price > 1500"}, "target": "dear"}
    assert 'derived from "price" alone' in table_loader.get_error_message(SHOP, **dear)
    table = table_loader.read(SHOP, exclude="price", **dear).table
    assert table.classes == (False, True)
    assert "price" not in build_input_spec(table).names


def test_a_derived_column_cannot_take_the_name_of_another(table_loader):
    assert 'a column "price" already' in table_loader.get_error_message(
        SHOP, derive={"Price": "price * 2"}
    )


def test_a_row_that_fails_an_expression_or_its_contract_is_named_or_dropped(table_loader):
    content = as_csv([[f"a{n}", n % 2] for n in range(30)] + [["ax", 1]], ["code", "y"])
    settings = {"target": "y", "derive": {"n": "substr(code, 2)::INT"}}
    assert 'line 32: column "code" holds "ax", which makes' in table_loader.get_error_message(
        content, **settings
    )
    dropping = {"on_invalid": "drop", "max_dropped": 0.5, "contract": {"n": {"max": 19}}}
    loaded = table_loader.read(content, **settings, **dropping)
    assert loaded.read_values("n") == list(range(20))
    for rows in (["a1", "ay"], ["a1", "ay"] + ["a2"] * 20):
        with pytest.raises(InputError, match='Row 2: column "code" holds "ay", which makes'):
            build_input_spec(loaded.table).read({"code": rows})


def test_like_derives_again_under_the_files_own_names(table_loader):
    derive = {"each": "price / count"}
    first = table_loader.read(SHOP, target="label", derive=derive, exclude="price")
    header = ["city", "PRICE", "Count", "member", "day", "label", "each"]
    repeated = table_loader.read(
        as_csv([[*row, 0] for row in generate_shop(60)], header), like=first.table
    )
    assert repeated.digest == first.digest
    with pytest.raises(InputError, match="Remove derive"):
        build_plan({"a": {"kind": "load", "source": "a.csv", "like": "a", "derive": derive}})


def test_the_digest_covers_the_expressions_and_not_the_parts(table_loader, small_blocks):
    rows = generate_shop(1200)
    rows[1100][2] = "2.5"
    settings = {"target": "label", "derive": EVERY_TYPE, "where": "each > 20"}
    path = table_loader.write(as_csv(rows))
    cut = table_loader.load(path, threads=3, **settings)
    complete_path = table_loader.directory / "whole.parquet"
    pa.parquet.write_table(table_loader.load(path).table.read(), complete_path)
    assert len(cut.table.parts) > 3
    assert table_loader.load(complete_path, **settings).digest == cut.digest
    other = settings | {"derive": EVERY_TYPE | {"each": "(price / count)"}}
    assert table_loader.load(complete_path, **other).digest != cut.digest


def test_where_keeps_only_its_rows_and_judges_no_others(table_loader):
    rows = generate_shop(60)
    rows[0][0], rows[0][2] = "Oslo", "many"
    rows[1][0] = ""
    settings = {"target": "label", "exclude": ["city", "day"]}
    where = {"where": "city <> $city AND day >= $since"}
    where["params"] = {"city": "Oslo", "since": "2024-03-01"}
    loaded = table_loader.read(as_csv(rows), **settings, **where)
    retained = [r for r in rows if r[0] not in ("Oslo", "") and r[4] >= "2024-03-01"]
    assert loaded.read_values("price") == [float(row[1]) for row in retained]
    assert loaded.validation["filtered"] == 60 - len(retained)
    assert [column.name for column in loaded.table.columns] == ["price", "count", "member", "label"]
    assert 'line 2: column "count" holds "many"' in table_loader.get_error_message(
        as_csv(rows), where="count > 9"
    )


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"where": "price < 0"}, "None of the 60 rows"),
        ({"where": "price"}, "not true or false"),
        ({"where": 'city = "Oslo"'}, "Text goes in 'single quotes'"),
        ({"where": "price > $least"}, "$least has no value"),
        ({"where": "price > 1", "params": {"least": 1}}, "nothing uses params.least"),
        ({"where": "city = $c", "params": {"c": "x' OR '1' = '1"}}, "None of the 60 rows"),
        ({"where": "day < '{date}'"}, "nothing is pasted into SQL"),
        ({"derive": {"x": "prize * 2"}}, 'Did you mean "price"?'),
    ],
)
def test_a_mistake_in_a_load_is_refused_before_the_run(table_loader, settings, expected_message):
    with pytest.raises(InputError) as caught:
        build_plan({"data": {"kind": "load", "source": table_loader.write(SHOP), **settings}})
    assert expected_message in str(caught.value)


def test_where_tells_apart_ids_that_a_double_would_confuse(table_loader):
    content = f"id,x\n{2**53},1\n{2**53 + 1},2\n"
    assert table_loader.read(content, where=f"id = {2**53}").read_values("x") == [1]
    assert table_loader.read(content, where="id = $id", params={"id": 2**53 + 1}).read_values(
        "x"
    ) == [2]


def test_the_first_rows_of_a_large_file_settle_what_a_model_will_ask_for(
    table_loader, small_blocks
):
    data = {
        "kind": "load",
        "source": table_loader.write(as_csv(generate_shop(500))),
        "target": "label",
    }
    data |= {"derive": {"each": "price / count"}, "features": ["each", "city"]}
    metadata = build_plan({"data": data}).prepared["data"].facts
    assert (metadata.inputs, metadata.types["each"]) == (["city", "price", "count"], "number")
    with pytest.raises(InputError, match='"city" is a category'):
        build_plan({"data": data | {"derive": {"each": "price / city"}}})
