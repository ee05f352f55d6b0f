"""A row of totals or averages is refused by its place, and data that only has such a word is not."""

import numpy as np
import pandas as pd
import pytest

from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.summary_rows import refuse_summary_rows
from tfp_setflow.io.tables import Table

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "store": np.repeat(["A", "B", "C"], 4),
        "units": RNG.integers(1, 20, 12),
        "price": RNG.uniform(2, 9, 12).round(2),
    }
)
GROUPS = [rows for _, rows in SALES.groupby("store")]


def total(rows, label="Total"):
    return pd.DataFrame({"store": [label], "units": rows.units.sum(), "price": np.nan})


def average(rows, label="Average"):
    return pd.DataFrame({"store": [label], "units": round(rows.units.mean(), 1), "price": round(rows.price.mean(), 2)})


def joined(*parts):
    return pd.concat(parts, ignore_index=True)


WITH_SUMMARIES = {  # with the position of the first
    "last": (joined(SALES, total(SALES)), 12),
    "first": (joined(total(SALES, "All stores"), SALES), 0),
    "then an average": (joined(SALES, total(SALES), average(SALES)), 12),
    "an average alone": (joined(SALES, average(SALES, "Mean:")), 12),
    "below groups": (joined(*(joined(own, total(own, f"{own.store.iloc[0]} Total")) for own in GROUPS)), 4),
    "above groups": (joined(*(joined(total(own, "Subtotal"), own) for own in GROUPS), total(SALES)), 0),
    "means of groups": (joined(*(joined(own, average(own)) for own in GROUPS)), 4),
    "out of date": (joined(SALES, total(SALES[1:])), 12),
    "in any language": (joined(SALES, total(SALES, "Yhteensä").assign(price=SALES.price.sum().round(2))), 12),
}
FORMATS = {  # with the number of a table's first row
    "a.csv": (lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","), "line", 2),
    "a.xlsx": (lambda table, path: table.to_excel(path, index=False), "line", 2),
    "a.jsonl": (lambda table, path: table.to_json(path, orient="records", lines=True), "line", 1),
    "a.parquet": (lambda table, path: table.to_parquet(path), "row", 1),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("case", WITH_SUMMARIES)
def test_a_summary_is_named_in_every_format(tmp_path, case, name):
    table, position = WITH_SUMMARIES[case]
    write, unit, first = FORMATS[name]
    write(table, tmp_path / name)
    with pytest.raises(ValueError, match=f"^{unit} {position + first} looks like a summary"):
        Table.read(tmp_path / name, ReadOptions())


def test_the_message_names_the_other_summaries():
    with pytest.raises(ValueError, match=r"row 12 .*\('Total'\).* the others: row 13 \('Average'\)$"):
        refuse_summary_rows(WITH_SUMMARIES["then an average"][0])


def test_the_margin_of_a_pivot_table_is_a_summary():
    with pytest.raises(ValueError, match=r"row 3 looks like a summary \('All'\)"):
        refuse_summary_rows(SALES.pivot_table(index="store", aggfunc="sum", margins=True))


@pytest.mark.parametrize("word", ["Total", "Average", "Mean", "Total protein"])
@pytest.mark.parametrize("rows", [8, 30, 400])
def test_a_category_with_such_a_name_is_data(word, rows):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        visit = np.arange(rows) // 5
        table = pd.DataFrame({"kind": rng.choice(["Poor", word, "Good"], rows), "stars": rng.integers(1, 6, rows)})
        refuse_summary_rows(table)
        refuse_summary_rows(table.assign(visit=visit, age=rng.integers(20, 80, rows)[visit]))


def test_a_last_row_that_is_called_total_and_is_none_is_data():
    refuse_summary_rows(pd.DataFrame({"firm": ["BP", "Eni", "Shell", "Total"], "sales": [210, 94, 316, 218]}))


def test_a_table_without_numbers_has_no_summary():
    refuse_summary_rows(pd.DataFrame({"kind": ["Poor", "Good", "Average", "Total"]}))
