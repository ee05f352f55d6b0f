"""A sheet reads as the table that its user sees."""

import datetime
import struct
import zipfile

import numpy as np
import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from tfp_setflow.io import workbooks
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.tables import Table

ROWS = [["site", "temp", "flow"], *([site, 1.5 + row, 20 - row] for row, site in enumerate("aaabbbccc"))]


def save(path, rows=ROWS, merged=(), **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name, value in cells.items():
        book.active[name] = value
    for area in merged:
        book.active.merge_cells(area)
    book.save(path)
    return path


def edit_sheet(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    parts["xl/worksheets/sheet1.xml"] = parts["xl/worksheets/sheet1.xml"].replace(old, new)
    return zipped(path, parts)


def zipped(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def contents(path):
    table = Table.read(path, ReadOptions())
    return {name: list(table.text(name)) for name in table.names if name}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.xlsx"


@pytest.fixture
def clean(tmp_path):
    return contents(save(tmp_path / "clean.xlsx"))


def test_every_merged_cell_has_the_value(path, clean):
    found = contents(save(path, merged=["A2:A4", "A5:A7", "A8:A10", "B3:C3"]))
    assert found == clean | {"flow": ["20", "2.5", *clean["flow"][2:]]}


def test_a_merged_title_and_merged_headings_are_no_rows(path, clean):
    rows = [["PosteriorSummary"], ["site", "measured"], [None, "temp", "flow"], *ROWS[1:]]
    assert contents(save(path, rows, ["A1:C1", "A2:A3", "B2:C2"])) == clean
    assert contents(save(path, [ROWS[0], [], *ROWS[1:]], ["A1:A2", "B1:B2", "C1:C2"])) == clean


def test_merged_cells_of_open_document(tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'

    spanning = cell("a", 'table:number-rows-spanned="2"')
    rows = [cell("site") + cell("kind"), spanning + cell("u"), "<table:covered-table-cell/>" + cell("v")]
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:document-content {spaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="S">{body}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>",
    }
    assert contents(zipped(tmp_path / "a.ods", parts)) == {"site": ["a", "a"], "kind": ["u", "v"]}


def test_merged_cells_of_a_binary_workbook(tmp_path):
    sheet = bytes(8) + b"".join(struct.pack("<I", len(text)) + text.encode("utf-16-le") for text in ("rId1", "März"))
    parts = {
        "xl/workbook.bin": b"\x9c\x01" + bytes([len(sheet)]) + sheet,
        "xl/_rels/workbook.bin.rels": '<Relationships><Relationship Id="rId1" Target="s.bin"/></Relationships>',
        "xl/s.bin": b"\x07\x82\x01" + bytes(130) + b"\xb0\x01\x10" + struct.pack("<4I", 1, 3, 0, 2),
    }
    assert workbooks.details_of(zipped(tmp_path / "a.xlsb", parts), "März").merged == [((1, 0), (3, 2))]


@pytest.mark.parametrize("stored", ["<v />", "<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_needs_a_stored_value(path, stored):
    edit_sheet(save(path, C4="=B4*2"), "<v />", stored)
    with pytest.raises(ValueError, match="cell C4 has a formula whose value is not stored"):
        contents(path)
    assert contents(edit_sheet(path, stored, "<v>7</v>"))["flow"][2] == "7"


def test_errors_are_gaps_and_are_named(path):
    with pytest.warns(UserWarning, match=r"1 cells of a\.xlsx hold errors, such as #DIV/0! in B3"):
        table = Table.read(save(path, B3="#DIV/0!", B4="#N/A"), ReadOptions())
    np.testing.assert_array_equal(table.numbers("temp")[:4], [1.5, np.nan, np.nan, 4.5])


@pytest.mark.parametrize(
    "notes",
    [{"E9": "checked"}, {"D3": "too high?"}, {"E1": "Rate", "F1": 0.2, "E2": "by Ann"}, {"A12": "Source: the lab"}],
    ids=["apart", "next to a row", "beside the header", "below"],
)
def test_a_note_is_no_part_of_the_table(path, clean, notes):
    with pytest.warns(UserWarning, match="taken for a note"):
        assert contents(save(path, **notes)) == clean


def test_a_sparse_column_with_a_name_is_kept(path):
    assert contents(save(path, D1="remark", D3="too high?"))["remark"][:3] == ["", "too high?", ""]


@pytest.mark.parametrize("is_mac", [False, True])
def test_dates_times_and_durations(path, is_mac):
    book = openpyxl.Workbook()
    if is_mac:
        book.epoch = CALENDAR_MAC_1904
    moments = [datetime.date(9999, 12, 31), datetime.datetime(1966, 12, 24, 9, 0, 7), datetime.time(23, 59, 59)]
    for value in ["at", *moments, datetime.timedelta(hours=26)]:
        book.active.append([value])
    book.save(path)
    assert contents(path)["at"] == ["9999-12-31", "1966-12-24 09:00:07", "23:59:59", "26:00:00"]


def test_text_and_long_numbers_come_as_they_are_stored(path):
    rows = [["id", "result"], [111, "'-ve"], [1e23, 'two\n"lines"'], [5, "-ve"]]
    edit_sheet(save(path, rows), "<v>111</v>", "<v>1234567890123910917</v>")
    assert contents(path) == {"id": ["1234567890123910917", str(10**23), "5"], "result": [row[1] for row in rows[1:]]}
    assert Table.read(path, ReadOptions()).place(2) == "line 4"
