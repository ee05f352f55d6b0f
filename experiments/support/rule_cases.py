"""Tables whose rules are known: real ones with derived columns, and a generated one of any size."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.support.sweep_tables import TABLES

_ROWS_A_SET = 10


class RuleCase(NamedTuple):
    table: pd.DataFrame
    set_column: str
    rules: list[str]


def known_cases() -> dict[str, RuleCase]:
    tables = {table.title: table for table in TABLES}
    visits = tables["pbcseq"].read()
    counted = visits.assign(
        visit=visits.groupby("id").cumcount() + 1, age=(visits.age + visits.day / 365.25).round(2)
    ).drop(columns="day")
    dated = visits.assign(day=pd.Timestamp("1980-01-01") + pd.to_timedelta(visits.day + 7 * visits.id, "D"))
    firms = tables["EmplUK"].read()
    derived = firms.assign(
        bill=(firms.emp * firms.wage).round(2),
        total=firms.wage + firms.capital + firms.output,
        industry="sector " + firms.sector.astype(str),
    )
    return {
        "pbcseq": RuleCase(visits, "id", ["day <= futime", "day is unique"]),
        "pbcseq with a counter": RuleCase(counted, "id", ["visit counts from 1", "age never falls along visit"]),
        "pbcseq with dates": RuleCase(dated, "id", ["day is unique"]),
        "sleepstudy": RuleCase(tables["sleepstudy"].read(), "Subject", ["Days counts from 0"]),
        "EmplUK with derived columns": RuleCase(
            derived,
            "firm",
            ["year steps by 1", "bill = emp * wage", "total = wage + capital + output", "sector fixes industry"],
        ),
    }


def orders(rows: int, columns: int) -> RuleCase:
    """Customers' monthly orders, with one rule of each kind. The other columns are correlated, and some have gaps."""
    rng = np.random.default_rng(0)
    customer = np.arange(rows) // _ROWS_A_SET
    customers = customer[-1] + 1
    number = np.arange(rows) % _ROWS_A_SET + 1
    month = (rng.integers(500, 600, customers)[customer] + number).astype("datetime64[M]")
    product = rng.integers(40, size=rows)
    quantity = rng.integers(1, 20, rows)
    price = rng.lognormal(2, 0.5, rows).round(2)
    postage = rng.gamma(2, 2, rows).round(2)
    amount = (quantity * price).round(2)
    is_returned = rng.random(rows) < 0.2
    credit = rng.integers(100, 1000, customers)[customer]
    table = {
        "customer": customer,
        "number": number,
        "month": month.astype("datetime64[s]"),
        "product": np.char.add("p", product.astype(str)),
        "aisle": np.char.add("a", (product % 7).astype(str)),
        "quantity": quantity,
        "price": price,
        "amount": amount,
        "postage": postage,
        "total": (amount + postage).round(2),
        "returned": is_returned,
        "delay": np.where(is_returned, rng.integers(1, 30, rows), np.nan),
        "credit": credit,
        "owed": (credit * rng.random(rows)).round(),
    }
    common = rng.normal(size=rows) + rng.normal(size=customers)[customer]
    for index in range(columns + 1 - len(table)):
        values = (common + rng.normal(size=rows)).round(2)
        table[f"x{index}"] = np.where(rng.random(rows) < 0.05 * (index % 3 == 0), np.nan, values)
    rules = [
        "number counts from 1",
        "month steps by 1 month",
        "month never falls along number",
        "product fixes aisle",
        "amount = quantity * price",
        "total = amount + postage",
        "returned fixes the gaps of delay",
        "owed <= credit",
    ]
    return RuleCase(pd.DataFrame(table), "customer", rules)
