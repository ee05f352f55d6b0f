"""Filling changes only gaps. A stand-in for the model gives each gap its column's mean or its first category."""

import dataclasses
import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pytest

from tfp_setflow.columns.privacy import concealed_schema
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.io import writing
from tfp_setflow.io.grouped_cells import read_table_sets
from tfp_setflow.io.grouped_reading import read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.tables.frames import completed_frame, echoed, filled_frame
from tfp_setflow.tables.schema import describe_table

TEXT = """site;order;strand;region;taken;born;humidity;price;count;clock;note
S0;1234567890123910917;+;AS;2023-03-01T09:34:00.250+02:00;12/24/66;50,30;1.022,75 €;3;9:30;=1+1
S1;1234567890123910930;-;NA;2023-03-02T09:34:00.250+02:00;;-999;5,00 €;;14:00;007
S0;1234567890123910943;;NA;;1/13/55;;;4;;NA
-;-;-;-;-;-;-;-;-;-;-
S1;;-;EU;2023-03-04T09:34:00.250+02:00;2/14/56;4,5e1;17,50 €;;23:15;
S2;;;;;;;;;;
S2;1234567890123910956;-;NA;2023-03-05T09:34:00.250+02:00;3/15/57;47,0;1,00 €;8;9:30;1e3 
"""
UNMODELLED = ["order", "note"]


def read(source, set_column="site", set_table=None, in_text=False):
    table = read_grouped(source, ReadOptions(set_column=set_column), set_table)
    return dataclasses.replace(table, answers_in_text=in_text)


def schema_of(table, besides=()):
    chosen = [name for name in table.columns if name not in (table.set_column, *besides)]
    return describe_table(table, chosen, None, {})[0]


def guessed(columns, records):
    values = records.values.copy()
    for at, column in enumerate(columns):
        known = values[~np.isnan(values[:, at]), at]
        guess = 0 if column.is_listed or not len(known) else known.mean() if column.kind == "number" else known[0]
        values[np.isnan(values[:, at]), at] = guess
    return Records.of(values, records.sizes)


def filled(table, schema, quantile_of=None):
    sets = read_table_sets(table, schema)
    sets = TableSets(guessed(schema.columns, sets.rows), guessed(schema.set_columns, sets.own))
    quantiles = {quantile_of: np.full((len(table.owner), 1), 1.234)} if quantile_of else {}
    return filled_frame(table, schema, {}, sets, quantiles, [0.5]), sets


def texts_of(text, separator):
    return pd.read_csv(io.StringIO(text), sep=separator, dtype=str, keep_default_na=False)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "given.csv").write_text(TEXT, "utf-8")
    return tmp_path / "given.csv"


def test_a_text_file_keeps_every_cell_and_new_ones_are_spelled_alike(path):
    table = read(path, in_text=True)
    result, _ = filled(table, schema_of(table, UNMODELLED))
    expected = texts_of(TEXT, ";")
    new = {
        "strand": "-",
        "region": "NA",
        "taken": "2023-03-01T09:34:00.000+02:00",
        "born": "12/24/66",
        "humidity": "-214,1750",
        "price": "261,5625 €",
        "count": "5",
        "clock": "9:30",
    }
    assert result.to_dict("list") == expected.replace({name: {"": text} for name, text in new.items()}).to_dict("list")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_the_result_reads_back_as_the_filled_values(path, suffix):
    table = read(path, in_text=suffix != ".parquet")
    schema = schema_of(table, UNMODELLED)
    path.write_text(TEXT.replace("-;-;-;-;-;-;-;-;-;-;-\n", ""), "utf-8")
    result, sets = filled(read(path, in_text=suffix != ".parquet"), schema, "humidity")
    writing.write_table(path.with_name("filled" + suffix), result)
    again = read(path.with_name("filled" + suffix))
    np.testing.assert_array_equal(read_table_sets(again, schema).rows.values, sets.rows.values)
    assert again.numbers("humidity_q0.5").tolist() == [1.234] * 6
    assert again.text("order").tolist() == table.text("order").tolist()


def test_a_text_file_gets_numbers_where_that_loses_nothing(path):
    table = read(path)
    result, _ = filled(table, schema_of(table, UNMODELLED))
    assert result.order.dropna().tolist() == [1234567890123910917 + 13 * row for row in range(4)]
    assert result.humidity.tolist()[:2] == [50.3, -999] and result["count"].dtype == "Int64"
    assert (result.price[0], result.note[1], result.born[0]) == ("1.022,75 €", "007", "12/24/66")
    assert echoed(table, "humidity").tolist()[::2] == [50.3, -999, pytest.approx(np.nan, nan_ok=True)]
    assert echoed(read(path, in_text=True), "humidity").tolist()[::2] == ["50,30", "-999", ""]


MOMENTS = pd.Series(pd.to_datetime(["2024-03-01 09:30:00.250", "2024-07-02 10:00:00.500", None] * 2))
FRAME = pd.DataFrame(
    {
        "site": [*"baabba"],
        "shop": pd.Categorical(["x", "y", None] * 2, ["z", "y", "x"], ordered=True),
        "grade": pd.Categorical([1, 3, None] * 2),
        "shop_id": pd.array([2**60 + 1, 2**60 + 2, None] * 2, "Int64"),
        "till_id": [3.0, 7.0, np.nan] * 2,
        "even": pd.array([2, 4, None] * 2, "Int16"),
        "single": np.array([0.1, 0.2, np.nan] * 2, np.float32),
        "paid": pd.array([True, False, None] * 2, "boolean"),
        "loose": [True, False, None] * 2,
        "money": [decimal.Decimal("1.10"), decimal.Decimal("2.30"), None] * 2,
        "zoned": MOMENTS.dt.tz_localize("Europe/Paris"),
        "plain": MOMENTS,
        "day": [datetime.date(2024, 3, 1), datetime.date(2024, 3, 9), None] * 2,
        "clock": [datetime.time(9, 30), datetime.time(14), None] * 2,
        "word": pd.array([" a ", "b", None] * 2, "string"),
        7: [[1], [2], None] * 2,
    }
)
INDEXES = {
    "repeated": lambda frame: frame.set_axis([5, 5, 3, 3, 1, 0]),
    "levels": lambda frame: frame.set_axis(pd.MultiIndex.from_product([[9, 8], [*"cba"]], names=["p", "q"])),
    "sets": lambda frame: frame.set_index("site"),
    "sets and more": lambda frame: frame.set_index("site", append=True),
}


@pytest.mark.parametrize("index", INDEXES)
def test_a_dataframe_keeps_its_types_its_index_and_its_order(index):
    frame = INDEXES[index](FRAME)
    result, _ = filled(read(frame), schema_of(read(frame), ["7"]))
    is_given = np.arange(6) % 3 < 2
    pd.testing.assert_frame_equal(result[is_given], frame[is_given])
    assert result.index.equals(frame.index) and result.drop(columns=7).notna().all(axis=None)
    new = result.iloc[2]
    assert (new.shop, new.grade, new.shop_id, new.even, new.word) == ("x", 1, 2**60 + 1, 3, " a ")
    assert (new.money, new.day, new.clock) == (decimal.Decimal("1.7"), datetime.date(2024, 3, 1), datetime.time(9, 30))
    assert new.zoned == pd.Timestamp("2024-03-01 09:30", tz="Europe/Paris")


def test_parquet_keeps_its_types(tmp_path):
    FRAME.rename(columns=str).to_parquet(tmp_path / "given.parquet")
    table = read(tmp_path / "given.parquet")
    writing.write_table(tmp_path / "filled.parquet", filled(table, schema_of(table, ["7"]))[0])
    result = read(tmp_path / "filled.parquet").parts[0].table.given
    is_given = np.arange(6) % 3 < 2
    pd.testing.assert_frame_equal(result[is_given], table.parts[0].table.given[is_given])
    assert result.drop(columns="7").notna().all(axis=None)


def test_a_type_is_widened_only_for_a_value_that_it_cannot_hold():
    fitted = pd.DataFrame(
        {"site": [*"aabb"], "n": [1, 2, 3, 5], "shop": [*"xyxx"], "lost": [*"pqpq"], "u": [0.5, 2] * 2}
    )
    later = pd.DataFrame(
        {
            "site": "a",
            "n": pd.array([1, 2, None], "Int8"),
            "shop": pd.Categorical(["y", None, "y"], ordered=True),
            "lost": np.nan,
        }
    )
    result, _ = filled(read(later), schema_of(read(fitted)))
    assert result.to_dict("list") == {
        "site": [*"aaa"],
        "n": [1, 2, 1.5],
        "shop": [*"yxy"],
        "lost": [*"ppp"],
        "u": [0, 0, 0],
    }
    assert (result.n.dtype, result.shop.dtype) == ("Float64", pd.CategoricalDtype(["y", "x"], ordered=True))


def test_a_hidden_category_fills_as_the_users_own_table_spells_it():
    frame = pd.DataFrame({"site": [*"aaabb"], "word": ["Secret", None, "Secret", "x", "y"]})
    schema = concealed_schema(schema := schema_of(read(frame)), read_table_sets(read(frame), schema))
    assert schema.columns[0].names[0] == "(rare)"
    assert filled(read(frame), schema)[0].word.tolist() == ["Secret"] * 3 + ["x", "y"]


def test_several_files_and_a_table_of_sets_keep_their_cells(tmp_path):
    (tmp_path / "data").mkdir()
    pd.DataFrame({"u": [1.5, np.nan], "key": [2**60 + 1, 2**60 + 2]}).to_parquet(tmp_path / "data" / "a.parquet")
    pd.DataFrame({"U": [2.5, 5]}).to_parquet(tmp_path / "data" / "b.parquet")
    (tmp_path / "sets.csv").write_text("file,opened\na,1/13/55\n")
    table = read(tmp_path / "data", None, tmp_path / "sets.csv", in_text=True)
    text = writing.as_text(filled(table, schema_of(table, ["key"]))[0])
    assert text.split() == [
        "set,u,key,opened",
        f"a.parquet,1.5,{2**60 + 1},1/13/55",
        f"a.parquet,3.0,{2**60 + 2},1/13/55",
        "b.parquet,2.5,,1/13/55",
        "b.parquet,5.0,,1/13/55",
    ]


def test_a_row_of_gaps_is_filled_in_a_file_that_is_one_set(path):
    path.write_text("u,v\n1.0,2\nNA,NA\n3.0,4\n")
    table = read(path, None, in_text=True)
    assert filled(table, schema_of(table))[0].to_numpy().tolist() == [["1.0", "2"], ["2.0", "3"], ["3.0", "4"]]


def test_a_sets_own_cells_are_repeated_as_they_were_written(path):
    moment = "2023-03-01T09:34:00.250+02:00"
    rows = [f"a;{moment};2,50 €;0,5", "a;;;1,5", *(f"b;{moment};3,00 €;{u}" for u in range(3))]
    path.write_text("\n".join(["site;opened;fee;u", *rows]), "utf-8")
    table = read(path, in_text=True)
    schema = schema_of(table)
    result, sets = filled(table, schema)
    assert result.iloc[1].tolist() == ["a", moment, "2,50 €", "1,5"]
    more = TableSets(Records.of(np.array([[0.25], [7]])), sets.own)
    assert completed_frame(table, schema, {}, more, "site").to_numpy().tolist() == [
        ["a", moment, "2,50 €", "0,25"],
        ["b", moment, "3,00 €", "7"],
    ]
