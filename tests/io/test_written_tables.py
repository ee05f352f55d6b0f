"""Whatever we write as CSV or TSV reads back the same, and no text in it runs as a formula."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.io import writing
from tfp_setflow.io.delimited import read_cells
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.table_formats import read_text
from tfp_setflow.io.tables import Table

PIECES = [*"=+-@'\",;|\t\r\n #é", "\r\n", "ve", "a b", "1", "2.5", "e3"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
NAMES = TEXTS.map(str.strip).filter(bool)


@st.composite
def tables(draw):
    names = draw(st.lists(NAMES, min_size=1, max_size=3, unique=True))
    rows = draw(st.lists(st.lists(TEXTS, min_size=len(names), max_size=len(names)), min_size=1, max_size=4))
    return pd.DataFrame(rows, columns=names, dtype=object)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(tables(), st.sampled_from(["a.csv", "a.tsv"]))
def test_any_table_of_text_reads_back(tmp_path_factory, table, name):
    path = tmp_path_factory.getbasetemp() / name
    writing.write_table(path, table)
    found = read_cells(read_text(path, "utf-8"), ())
    assert [list(found.columns), *found.to_numpy().tolist()] == [list(table.columns), *table.to_numpy().tolist()]


@pytest.mark.parametrize("name", ["1,5", ",1", "1,000"])
def test_a_name_that_is_a_number_with_a_comma_is_no_row(name):
    found = read_cells(writing.as_text(pd.DataFrame({name: ["2,5", "3"]})), ())
    assert found.to_dict("list") == {name: ["2,5", "3"]}


def as_a_spreadsheet_sees(cells):
    return [row[0] for row in csv.reader(io.StringIO(writing.as_text(pd.DataFrame({"a": cells, "b": 1})), newline=""))]


def test_what_could_run_gets_an_apostrophe():
    cells = [
        "-ve",
        "+ve",
        "=1",
        "@a",
        "-1+1",
        "+1-2",
        "-e3",
        " =1",
        "\t=1",
        "\r+A1",
        "\uff1d1",
        "'-ve",
        "-2+cmd|'x'!A0",
    ]
    assert as_a_spreadsheet_sees(cells)[1:] == [f"'{cell}" for cell in cells]


def test_signs_and_numbers_stay_as_they_are_written():
    cells = ["-", "+", "--", "-1.5e3", "-0,5", "-.5", "+1,234.50", "-$5", "-12%", "'t Hooft", "'5", "007"]
    assert as_a_spreadsheet_sees(cells)[1:] == cells


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.parquet"])
def test_a_table_of_each_type_reads_back(tmp_path, name):
    table = pd.DataFrame(
        {
            "result": pd.Categorical(["-ve", None, "+ve"]),
            "id": pd.array([1234567890123910917, None, -5], "Int64"),
            "long": [10**25 + 1, None, 7],
            "2020": [0.1 + 0.2, np.nan, -1e-30],
            "day": pd.to_datetime(["2024-02-01", None, "2024-12-31"]),
        }
    )
    writing.write_table(tmp_path / name, table)
    found = Table.read(tmp_path / name, ReadOptions())
    assert list(found.text("result")) == ["-ve", "", "+ve"]
    assert list(found.text("id")) == ["1234567890123910917", "", "-5"]
    assert list(found.text("long")) == [str(10**25 + 1), "", "7"]
    assert [text[:10] for text in found.text("day")] == ["2024-02-01", "", "2024-12-31"]
    np.testing.assert_array_equal(found.numbers("2020"), table["2020"])


def test_a_long_cell_reads_back():
    table = pd.DataFrame({"sequence": ["ACGT" * 50_000, "A"], "n": ["1", "2"]})
    assert read_cells(writing.as_text(table), ()).to_numpy().tolist() == table.to_numpy().tolist()


def test_a_long_table_whose_cells_hold_line_breaks_reads_back():
    table = pd.DataFrame({"note": ["one\ntwo; three\nfour | five"] * 150, "n": list(map(str, range(150)))})
    assert read_cells(writing.as_text(table), ()).to_numpy().tolist() == table.to_numpy().tolist()
