"""What is inferred of a table of sets, and how its cells are read and written back."""

import flowio
import numpy as np
import pandas as pd
import pytest

from experiments.support import visits
from tfp_setflow.columns.declarations import read_declarations
from tfp_setflow.columns.records import Records
from tfp_setflow.io.grouped_cells import as_frame, read_table_sets
from tfp_setflow.io.grouped_reading import read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.tables.order_columns import likely_order_columns
from tfp_setflow.tables.schema import describe_table

VISITS = visits.generate(60, 0)
RNG = np.random.default_rng(0)
ROWS = len(VISITS)


def described(source, set_table=None, schema=None, categorical=None, bounds=None, set_column="customer", **options):
    table = read_grouped(source, ReadOptions(set_column=set_column, is_for_fit=True, **options), set_table)
    schema, notes = describe_table(table, None, options.get("label"), read_declarations(schema, categorical, bounds))
    return schema, read_table_sets(table, schema), [*table.notes, *notes]


def kinds(schema):
    return {column.name: column.kind for column in schema.columns}, {
        column.name: column.kind for column in schema.own_columns
    }


def test_kinds_own_columns_ids_and_free_text():
    table = VISITS.assign(
        row=RNG.permutation(ROWS),
        ticket=[f"T{at}" for at in range(ROWS)],
        remark=[f"The customer remarked at some length on matter number {at % 50}" for at in range(ROWS)],
        till_id=RNG.integers(100, 130, ROWS),
        yearID=RNG.integers(1990, 2020, ROWS),
        clock=[f"{at % 12 + 1}:30 pm" for at in range(ROWS)],
        paid=RNG.choice(["Yes", "no", None], ROWS),
        name="customer " + VISITS.customer.astype(str),
        region=(VISITS.customer % 3).where(RNG.random(ROWS) < 0.8),
        rare=VISITS.minutes.where(~VISITS.customer.duplicated()),
    )
    schema, sets, notes = described(table)
    rows, own = kinds(schema)
    numbers = dict.fromkeys(["minutes", "items", "spent", "yearID", "rare"], "number")
    assert rows == numbers | {
        "day": "date",
        "shop": "category",
        "till_id": "category",
        "clock": "time",
        "paid": "boolean",
    }
    assert own == {"member": "boolean", "age": "number", "region": "number"}
    reasons = {"row": "a serial number", "ticket": "names or ids", "remark": "free text", "name": "names or ids"}
    assert [note.split(",")[0].rstrip(".") for note in notes] == [
        f"Left out the column {name!r}: {why}" for name, why in reasons.items()
    ]
    assert sets.rows.values[:2, schema.names.index("clock")].tolist() == [13.5 * 3600, 14.5 * 3600]
    np.testing.assert_array_equal(sets.own.values[:, 2:], table.groupby("customer").region.agg(["first", "size"]))


@pytest.mark.parametrize("form", ["frame", "parquet"])
def test_every_type_comes_back(form, tmp_path):
    gappy = RNG.random(ROWS) < 0.2
    table = VISITS.assign(
        small=VISITS["items"].astype("int16"),
        nullable=VISITS["items"].astype("Int64").mask(gappy),
        single=VISITS.minutes.astype("float32"),
        flag=pd.array(RNG.random(ROWS) < 0.5, "boolean"),
        switch=RNG.integers(2, size=ROWS),
        zip=RNG.choice(["00501", "10001", "=1+1"], ROWS),
        code=RNG.choice([3, 7, 11], ROWS),
        text=VISITS.shop.mask(gappy),
        written=VISITS.day.dt.strftime("%Y-%m-%d"),
        zoned=(VISITS.day + pd.to_timedelta(RNG.integers(86_400, size=ROWS), "s")).dt.tz_localize("UTC"),
        constant=2.5,
    )
    if form == "frame":
        table = table.assign(
            listed=VISITS.shop.astype("category"), graded=VISITS["items"].clip(0, 3).astype("category")
        )
    table.to_parquet(tmp_path / "table.parquet")
    schema, sets, notes = described(table if form == "frame" else tmp_path / "table.parquet")
    assert notes == []
    pd.testing.assert_frame_equal(
        as_frame(schema, sets, "customer", table.customer.unique()), table, check_dtype=form == "frame"
    )


def test_a_file_as_a_spreadsheet_saves_it_reads_as_the_frame_does(tmp_path):
    table = VISITS.assign(shop=VISITS.shop.mask(VISITS.index % 9 == 0), minutes=VISITS.minutes.round(6))
    text = table.to_csv(sep=";", decimal=",", index=False, date_format="%d.%m.%Y", na_rep="NA").replace("True", "TRUE")
    (tmp_path / "visits.csv").write_text("Visits in 2024\n\n" + text.replace("False", "FALSE") + "-;;-;;;-;-;-\n")
    (schema, sets, _) = described(table)
    (other, read, _) = described(tmp_path / "visits.csv")
    assert str(other) == str(schema)
    for ours, theirs in zip(read, sets, strict=True):
        np.testing.assert_array_equal(ours.values, theirs.values)


def test_rare_spellings_are_merged_and_real_ones_are_not():
    table = VISITS.assign(
        gene=RNG.choice(["AA", "Aa", "aa"], ROWS), town=["ELM ", *RNG.choice(["Elm", "Ash"], ROWS - 1)]
    )
    schema, _, notes = described(table)
    assert [sorted(column.categories) for column in schema.columns[-2:]] == [["AA", "Aa", "aa"], ["Ash", "Elm"]]
    assert notes == ["In the column 'town', rare spellings such as 'ELM' count as the usual ones."]


def test_a_few_numerals_among_words_are_codes_but_one_stray_word_is_a_mistake():
    rooms = RNG.choice(["1", "2", "3"], ROWS).astype(object)
    assert described(VISITS.assign(rooms=np.where(rooms == "3", "3+", rooms)))[0].columns[-1].kind == "category"
    with pytest.raises(ValueError, match="'rooms' must hold numbers, but row 0 has 'l'"):
        described(VISITS.assign(rooms=["l", *rooms[1:]]))


def test_an_ambiguous_date_is_named():
    table = VISITS.assign(day=RNG.choice(["01/02/2024", "03/04/2024"], ROWS))
    assert "may have the day or the month first" in described(table)[2][0]
    with pytest.raises(ValueError, match="may have the day or the month first"):
        described(table, schema={"day": "date"})


def test_overrides(tmp_path):
    (tmp_path / "schema.json").write_text(
        '{"SHOP": "ignore", "spent": "real", "age": {"own": false, "bounds": [18, null]}}'
    )
    schema, _, notes = described(VISITS, None, tmp_path / "schema.json", ["items"], {"minutes": (0, 600)})
    columns = {column.name: column for column in schema.columns}
    assert notes == ["Left out the column 'shop': the schema says to ignore it."]
    assert (columns["items"].kind, columns["spent"].grid) == ("category", None)
    assert (columns["age"].limits, columns["minutes"].limits) == ((18, np.inf), (0, 600))
    assert kinds(described(VISITS.drop(columns="shop"), schema=schema)[0]) == kinds(schema)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"bounds": {"minutes": (0, 20)}},
            r"'minutes' is .* in row \d+ of the table, which is not within its `bounds`",
        ),
        ({"bounds": {"minutes": (5, 5)}}, "the bounds of 'minutes'"),
        ({"bounds": {"shop": "positive"}}, "'shop' must hold numbers"),
        ({"bounds": "positive"}, "by its name"),
        ({"schema": {"minutes": "count"}}, "which is not a count"),
        ({"schema": {"minutes": "integer"}}, "must be one of number"),
        ({"schema": {"shop": "boolean"}}, "must hold true and false"),
        ({"schema": {"shop": "date"}}, "must hold dates.*row 0 of the table"),
        ({"schema": {"shop": {"own": True}}}, "has several values"),
        ({"schema": {"customer": "count"}}, "names the sets"),
        ({"schema": "absent.json"}, "not readable JSON"),
        ({"categorical": ["colour"]}, "no columns named 'colour'"),
        ({"set_table": pd.DataFrame({"customer": [1, 1], "size": 2})}, "'1' comes again in row 1"),
        ({"set_table": pd.DataFrame({"customer": ["a"], "size": 2})}, "names none of the sets"),
        ({"set_table": pd.DataFrame({"client": [1], "size": 2})}, "`set_table`: it has no columns named 'customer'"),
        ({"label": "shop"}, "a set has one label"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        described(VISITS, **options)


def test_a_second_table_gives_what_the_joined_one_does(tmp_path):
    own = VISITS.groupby("customer")[["member", "age"]].first()
    own[1:].sample(frac=1, random_state=0).to_csv(tmp_path / "customers.csv")
    _, sets, notes = described(VISITS.drop(columns=list(own)), tmp_path / "customers.csv")
    np.testing.assert_array_equal(sets.own.values[1:], described(VISITS)[1].own.values[1:])
    assert np.isnan(sets.own.values[0, :2]).all() and "has no row for 1 of the sets, such as '1'" in notes[0]


def test_cytometry_files_with_the_table_that_describes_them(tmp_path):
    events = RNG.uniform(0, 1000, (3, 40, 2)).astype(np.float32)
    for at, own in enumerate(events):
        with (tmp_path / f"well{at}.fcs").open("wb") as file:
            flowio.create_fcs(file, own.ravel(), ["FSC-A", "SSC-A"])
    (tmp_path / "wells.csv").write_text("file,state\nwell2.fcs,ill\nwell0.fcs,well\nwell1.fcs,well\n")
    schema, sets, _ = described(tmp_path, set_column=None, label="state")
    assert (schema.names, schema.classes, sets.own.values[:, 0].tolist()) == (
        ("FSC-A", "SSC-A"),
        ("ill", "well"),
        [1, 1, 0],
    )
    np.testing.assert_array_equal(sets.rows.values, np.concatenate(events))
    (tmp_path / "well1.fcs").write_bytes((tmp_path / "well1.fcs").read_bytes()[:-99])
    with pytest.raises(ValueError, match=r"well1\.fcs: it is not readable FCS"):
        described(tmp_path, set_column=None)


def test_a_key_is_a_column_that_rows_follow_each_other_along():
    sizes = np.full(300, 8)
    columns = described(VISITS[["customer", "minutes", "items", "spent"]])[0].columns
    times = np.sort(RNG.random((300, 8)))
    walk = RNG.normal(size=(300, 8)).cumsum(1)
    values = np.stack([RNG.normal(size=(300, 8)), times, walk], -1)
    assert likely_order_columns(columns, Records.of(RNG.permuted(values, axis=1).reshape(-1, 3), sizes)) == []
    assert likely_order_columns(columns, Records.of(values[:, RNG.permutation(8)].reshape(-1, 3), sizes))[0] == 1


@pytest.mark.parametrize(
    ("name", "set_column", "columns", "own", "key"),
    [
        ("baseball_train.parquet", "playerID", 11, "birthCountry weight height bats throws", "yearID"),
        ("flights.parquet", "date", 7, "weekend", None),
        ("wages.parquet", "idcode", 16, "birth_yr race grade collgrad", "year"),
        ("liver.csv", "id", 13, "futime status trt age sex", "day"),
        ("ticks.csv", "BROOD", 1, "HEIGHT YEAR LOCATION cHEIGHT", None),
        ("musk1.parquet", "molecule", 166, "musk", None),
        ("yeast.parquet", "well", 3, "dose minutes", None),
        ("aml", None, 7, "Label dataset", None),
    ],
)
def test_real_tables(groups_dir, name, set_column, columns, own, key):
    schema, sets, _ = described(groups_dir / name, set_column=set_column)
    keys = [schema.names[at] for at in likely_order_columns(schema.columns, sets.rows)]
    assert (len(schema.columns), list(kinds(schema)[1])) == (columns, own.split())
    assert key in keys if key else not keys
