"""Workbooks, compressed tables and JSON Lines read as the plain table does."""

import datetime
import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tfp_setflow.io import table_formats
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import read_sets
from tfp_setflow.io.tables import Table

TABLE = pd.DataFrame(
    {
        "batch": ["007", "007", "NA"],
        "temp": [1.234, -2.25, 5000000.01],
        "parts": [3, 2**40, 5],
        "flow": [0.1, np.nan, 1e-9],
        "day": pd.to_datetime(["2024-02-01", "2024-02-02", "2024-12-31"]),
    }
)
WRITERS = {
    **dict.fromkeys(["a.csv.gz", "a.CSV.bz2", "a.csv.xz", "a.csv.zip"], lambda path: TABLE.to_csv(path, index=False)),
    "a.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    **dict.fromkeys(
        ["a.jsonl", "a.ndjson.gz"],
        lambda path: TABLE.astype({"day": str}).to_json(path, orient="records", lines=True, double_precision=15),
    ),
}


def read(path, **options):
    return Table.read(path, ReadOptions(**options))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        list(map(book.create_sheet(name).append, rows))
    book.save(path)
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_cells(name, tmp_path):
    WRITERS[name](tmp_path / name)
    table = read(tmp_path / name)
    assert [list(table.text(each)) for each in ("batch", "day")] == [list(TABLE.batch), list(TABLE.day.astype(str))]
    for column in ("temp", "parts", "flow"):
        np.testing.assert_allclose(table.numbers(column), TABLE[column], rtol=1e-15)
    assert read_sets(tmp_path, ReadOptions(("temp",), "batch")).names == ["007", "NA"]


def test_a_workbook_with_a_title_names_its_rows_and_its_sheets(tmp_path):
    rows = [
        ["PosteriorSummary of March"],
        [],
        ["at", "temp"],
        [datetime.datetime(2024, 3, 1, 14, 30), 1],
        [datetime.time(9), "warm"],
    ]
    path = workbook(tmp_path / "a.xlsx", March=rows, Notes=[["none"], ["yet"]])
    with pytest.raises(ValueError, match="its sheets are 'March', 'Notes': name one of them with `key`"):
        read(path)
    assert list(read(path, key="march").text("at")) == ["2024-03-01 14:30:00", "09:00:00"]
    with pytest.raises(ValueError, match="line 5"):
        read(path, key="March").numbers("temp")


def test_a_workbooks_number_is_never_taken_for_a_thousand(tmp_path):
    table = read(workbook(tmp_path / "a.xlsx", One=[["temp", "typed"], *[[1.234, "2,5"]] * 3]))
    with pytest.raises(ValueError, match=r"1\.2340"):
        table.numbers("temp"), table.numbers("typed")


def test_json_lines_may_nest_and_lack_fields(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"s": {"id": 7}, "ok": true}\r\n\r\n{"v": 2.5, "s": {"id": 8}}\n')
    assert (list(read(path).text("s.id")), list(read(path).text("ok"))) == (["7", "8"], ["True", ""])
    assert read(path).place(1) == "line 3"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"a": 1}\n{"a": \n', "line 2 must be one JSON object"),
        ("a.jsonl", b'[{"a": 1}]', "line 1 must be one JSON object"),
        ("a.jsonl", b"\n", "no rows"),
        ("a.xlsx", b"a,b\n1,2\n", "not a readable workbook"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n")[:-9], "cannot be unpacked"),
        ("a.csv.gz", b"a,b\n1,2\n", "Not a gzipped file"),
        ("a.csv.gz", gzip.compress(b"1,2\n" * 1000), "unpacked it is past the limit"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(name, content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(table_formats, "MAX_FILE_BYTES", 1000)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_sets(tmp_path / name, ReadOptions())


def test_notes_and_copies_beside_other_data_are_skipped(tmp_path):
    for name in ("a.csv", "a.csv.gz"):
        TABLE.to_csv(tmp_path / name)
    workbook(tmp_path / "notes.xlsx", One=[["text"]])
    with pytest.warns(UserWarning, match="read only if they are named, or are alone there: 1 .gz, 1 .xlsx"):
        assert read_sets(tmp_path, ReadOptions(("temp",))).names == ["a.csv"]


@pytest.mark.parametrize("first", [1234567890123910917, -(2**63) - 9, 10**30])
@pytest.mark.parametrize("other", ["null", "2.5", '"none"'])
def test_json_lines_keep_every_digit(tmp_path, first, other):
    ids = [str(first + step) for step in range(6)]
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"s": {{"id": {each}}}}}\n' for each in [*ids, other]))
    assert list(read(path).text("s.id"))[:6] == ids


def test_a_zip_has_the_format_of_its_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("export/PosteriorSummary.CSV", TABLE.to_csv(index=False))
        archive.writestr("export/.DS_Store", "")
    for source in (tmp_path, tmp_path / "data.zip"):
        assert read_sets(source, ReadOptions(("temp",), "batch")).names == ["007", "NA"]
    with zipfile.ZipFile(tmp_path / "data.zip", "a") as archive:
        archive.writestr("more.csv", "")
    with pytest.raises(ValueError, match="it holds 2 files, but must hold one"):
        read(tmp_path / "data.zip")
