"""Tables as people save them read as the clean one does, or give a message that names the cause."""

import csv
import dataclasses
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.columns import numerals
from tfp_setflow.io import delimited, tables, writing
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import read_sets

CLEAN = "batch,temp,flow\n007,1.5,5000000.01\n007,-2.25,5000000.02\nb,3e-3,5000000.04\n"
LAYOUT = ReadOptions(("temp", "flow"), "batch")
SAVED_AS = {
    "semicolons and decimal commas": lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";")),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n", 2) + "\n",
    "title": lambda text: "PosteriorSummary, as of March\n\n" + text,
    "capitals and spaces": lambda text: text.partition("\n")[0].upper().replace(",", " , ") + text[text.index("\n") :],
    "spaces and decimal commas": lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", " ")),
    "separator at line ends": lambda text: text.replace("\n", ",\n"),
}


def read(folder, text, layout=LAYOUT, name="table.csv", **reading):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read_sets(folder / name, dataclasses.replace(layout, **reading))


def contents(gathered):
    return [(each.name, each.rows.tolist()) for each in gathered.sets]


@pytest.mark.parametrize("layout", [LAYOUT, ReadOptions(set_column="batch")], ids=["named", "found"])
@pytest.mark.parametrize("variant", SAVED_AS)
def test_a_variant_reads_the_same(tmp_path, variant, layout):
    expected = [("007", [[1.5, 5000000.01], [-2.25, 5000000.02]]), ("b", [[0.003, 5000000.04]])]
    assert contents(read(tmp_path, SAVED_AS[variant](CLEAN), layout)) == expected


@pytest.mark.parametrize("name", ["schools", "chicks", "texas_housing", "motorcycle", "geyser", "penguins"])
def test_real_tables_read_as_pandas_reads_the_clean_file(tables_dir, tmp_path, name):
    expected = pd.read_csv(tables_dir / f"{name}.csv").select_dtypes("number").dropna()
    text = (tables_dir / f"{name}.csv").read_text()
    for save in (save for variant, save in SAVED_AS.items() if not variant.startswith("spaces")):  # Names hold spaces.
        (found,) = read(tmp_path, save(text), ReadOptions(tuple(expected)), drop_gaps=True).sets
        np.testing.assert_allclose(found.rows, expected, rtol=1e-14)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    st.text(st.sampled_from('ab ,;"\n'), min_size=1, max_size=5).map(lambda text: f"s{text}t"),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", ".")]),
)
def test_any_number_and_name_come_back(tmp_path_factory, values, name, marks):
    text = pd.DataFrame({"batch": name, "temp": values, "flow": 0.5}).to_csv(
        sep=marks[0], decimal=marks[1], index=False
    )
    assert contents(read(tmp_path_factory.getbasetemp(), text)) == [(name, [[value, 0.5] for value in values])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("batch,temp,flow\n", "no rows"),
        (CLEAN.replace("flow", "rate"), "no columns named 'flow'; its columns are 'batch', 'temp', 'rate'"),
        (CLEAN.replace("-2.25", "warm"), "'temp' must hold numbers, but line 3 has 'warm'"),
        (CLEAN.replace("-2.25", "NA"), "'temp' has a gap in line 3; `drop_gaps`"),
        (CLEAN.replace("-2.25", "1e999"), "'temp' holds infinity, first in line 3"),
        (CLEAN.replace("-2.25", "-2,25"), "line 3 has 4 cells"),
        (CLEAN.replace("-2.25", '"-2,25"'), "mixes decimal points and commas"),
        (CLEAN.replace("\nb,", "\n,"), "'batch' is empty in line 4"),
        (CLEAN.replace("\nb,", '\n"b,'), "quotes from line 4"),
        (CLEAN + "Total,-0.747,15000000.07\n", "line 5 looks like a summary"),
        ("batch;temp;flow\na;1,234;5\n", "'1,234' .* may have a decimal comma or a thousands separator"),
        (CLEAN.replace("\nb", "\né").encode("cp1252"), "not utf-8 text.*`encoding=cp1252`"),
        (CLEAN.replace("\nb", "\nb\0"), "line 4 holds a null character"),
        (CLEAN.replace("007,1.5", '"0\n\n07",1.5').replace("-2.25", "warm"), "line 5 has 'warm'"),
        (CLEAN.replace("007,-2.25,", '"007,-2.25",'), "line 3 has 2 cells, but the header has 3"),
        (CLEAN.replace("\nb,", '\n"b"c,'), "quotes from line 4"),
        (CLEAN.encode("utf-16"), "`encoding=utf-16`"),
        (CLEAN.encode("utf-16-le"), "`encoding=utf-16`"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"table\.csv: .*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(("mark", "value"), [("comma", 1.234), ("point", 1234)])
def test_the_caller_settles_what_is_ambiguous(tmp_path, mark, value):
    found = read(tmp_path, "batch;temp;flow\né;1,234;5\n".encode("cp1252"), encoding="cp1252", decimal=mark)
    assert contents(found) == [("é", [[value, 5]])]


def test_gaps_are_dropped_on_request_and_rows_keep_their_places(tmp_path):
    found = read(tmp_path, CLEAN.replace("1.5", ""), drop_gaps=True)
    assert [each.places.tolist() for each in found.sets] == [[1], [2]]
    assert found.notes == ["Left out 1 rows of table.csv that have gaps."]


def test_columns_that_are_no_measurements_are_named(tmp_path):
    rows = (f"{row},{row}.5 {'mc'[row % 2]}m,a,{row % 4},{row % 3}\n" for row in range(12))
    text = "n,length,kind,shop_id,Flow Rate\n" + "".join(rows)
    found = read(tmp_path, text, ReadOptions())
    assert found.columns == ("Flow Rate",)
    assert [note.split(": ")[1] for note in found.notes] == [
        "a row number.",
        "its numbers have different units, as '0.5 mm' and '1.5 cm' do.",
        "not numbers.",
        "codes, not numbers.",
    ]
    assert contents(read(tmp_path, text, ReadOptions(("flow_rate",)))) == contents(found)


def test_parquet_reads_as_text_does(tmp_path):
    table = pd.read_csv(io.StringIO(CLEAN), dtype={"batch": "category"}).set_axis([7, 3, 5])
    found = read(tmp_path, table.to_parquet(), ReadOptions(set_column="batch"), "table.parquet")
    assert contents(found) == contents(read(tmp_path, CLEAN))


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 10)
    with pytest.raises(ValueError, match="past the limit of 10 a file"):
        read(tmp_path, CLEAN)


def test_written_text_stays_text():
    names = ["=1+1", "@sum", "-2", "a,b", 'say "x"\nnow', "007"]
    rows = list(csv.reader(io.StringIO(writing.as_text(pd.DataFrame({"=name": names, "score": -1.5})))))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@sum", *names[2:]]
    assert rows[1][1] == "-1.5"


POINTS = np.random.default_rng(0).normal(size=(12, 3)).round(3)


@pytest.mark.parametrize("columns", [(), ("u", "v", "w")])
@pytest.mark.parametrize(("separator", "mark"), [(" ", "# "), (" ", "#"), (",", "# "), ("\t", "% "), (";", "// ")])
def test_a_header_may_be_a_comment(tmp_path, separator, mark, columns):
    header = "made for a test, and then saved by NumPy\n" + separator.join("uvw")
    np.savetxt(tmp_path / "a.txt", POINTS, "%.3f", separator, header=header, comments=mark)
    found = read_sets(tmp_path / "a.txt", ReadOptions(columns))
    assert (found.columns, found.arrays[0].tolist()) == (("u", "v", "w"), POINTS.tolist())


def test_a_comment_that_names_no_columns_is_passed_over(tmp_path):
    np.savetxt(tmp_path / "a.txt", POINTS, "%.3f", header="made for a test of ours")
    assert read_sets(tmp_path / "a.txt", ReadOptions()).arrays[0].tolist() == POINTS.tolist()


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_header_of_numbers_is_no_row(tmp_path, name, separator, index):
    text = pd.DataFrame(POINTS).to_csv(sep=separator, index=index)
    with pytest.warns(UserWarning, match="0, 1, 2 is taken for a header"):
        assert read(tmp_path, text, ReadOptions(), name).arrays[0].tolist() == POINTS.tolist()


def test_among_whole_numbers_such_a_line_is_a_question(tmp_path):
    with pytest.raises(ValueError, match="line 1 may number the columns or be a row"):
        read(tmp_path, "0,1,2\n5,3,4\n7,7,1\n", ReadOptions())


def test_the_advised_encoding_reads_what_windows_calls_unicode(tmp_path):
    assert contents(read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16")) == contents(read(tmp_path, CLEAN))


def test_too_many_columns_are_refused_before_any_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(numerals, "parse", lambda *_: pytest.fail("a column was parsed"))
    text = pd.DataFrame(np.ones((12, 6))).add_prefix("c").to_csv(index=False)
    with pytest.raises(ValueError, match="6 columns, past the limit of 5"):
        read(tmp_path, text, ReadOptions(most_columns=5))


def test_a_dataframe_reads_as_its_file_does_and_keeps_its_own_names(tmp_path):
    table = pd.read_csv(io.StringIO(CLEAN), dtype={"batch": str}, float_precision="round_trip")
    assert contents(read_sets(table, LAYOUT)) == contents(read(tmp_path, CLEAN))
    assert read_sets(table.assign(batch=[7, 7, 2]).set_index("batch"), LAYOUT).names == [7, 2]
    with pytest.raises(ValueError, match="the table: column 'temp' has a gap in row 1"):
        read_sets(table.assign(temp=[1, None, 2]), LAYOUT)


@pytest.mark.parametrize("layout", [LAYOUT, ReadOptions(set_column="batch")], ids=["named", "found"])
@pytest.mark.parametrize(
    "text",
    [
        '"batch" "temp" "flow"\n"1" "a b" 1.5 2\n"7" "a b" 3 4\n',
        '"batch","temp","flow"\n"Fiat 128","a b",1.5,2\n"Valiant","a b",3,4\n',
        "batch\ttemp\tflow\ngene1\ta b\t1.5\t2\ngene2\ta b\t3\t4\n",
        "batch,genres,temp,flow\na b,Drama|War,1.5,2\na b,Crime|Drama,3,4\n",
    ],
    ids=["R", "R with commas", "R without quotes", "bars inside cells"],
)
def test_each_name_stands_above_its_own_column(tmp_path, text, layout):
    assert contents(read(tmp_path, text, layout)) == [("a b", [[1.5, 2], [3, 4]])]


def test_a_cell_too_many_in_every_row_is_not_always_a_name(tmp_path):
    with pytest.raises(ValueError, match="line 2 has 3 cells, but the header has 2"):
        read(tmp_path, "temp,flow\n1,2,5\n2,3,5\n", ReadOptions(("temp", "flow")))


def test_a_footnote_is_no_row(tmp_path):
    with pytest.warns(UserWarning, match="from line 6 on is taken for a note"):
        assert contents(read(tmp_path, CLEAN + ",,\nSource: the lab,,\n")) == contents(read(tmp_path, CLEAN))


@pytest.mark.parametrize("block_bytes", [10, 10_000])
def test_rows_keep_their_order_and_their_lines_whatever_their_quotes_and_ends(monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    text = 'name,note\na,5" disk,,\n\nb, "one, ""two""\r\nthree"\nc,\'=1,\nd," kept "\n'
    cells = delimited.read_cells(text, ())
    assert cells["note"].to_dict() == {2: '5" disk', 4: 'one, "two"\r\nthree', 6: "=1", 7: " kept "}


def test_paths_and_arrays_do_not_mix(tmp_path):
    with pytest.raises(ValueError, match="all paths, or all DataFrames and arrays"):
        read_sets([tmp_path / "a.csv", np.ones((3, 2))], ReadOptions())
