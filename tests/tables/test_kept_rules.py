"""A model with random weights keeps every kind of rule, in each way that it writes rows."""

import numpy as np
import pandas as pd
import pytest
from untrained import Untrained

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.tables import filling, new_sets

VISIT_RULES = [
    "visit counts from 1",
    "day is unique",
    "day never falls along visit",
    "stock never rises along day",
    "start <= day",
    "day < end",
    "net = gross - tax",
    "bill = hours * rate",
    "lrate ~= log(rate)",
    "hours <= 30",
    "code fixes name",
    "name fixes code",
    "code fixes price",
    "status fixes the gaps of loss",
    "test is unique",
]
MONTH_RULES = ["month steps by 3 months", "age steps by 0.25", "due = month + wait", "wait fixes kind"]


def visits():
    rng = np.random.default_rng(0)
    sets = []
    for number in range(80):
        size = rng.integers(2, 7)
        start = rng.integers(0, 50)
        days = start + np.cumsum(rng.integers(1, 6, size)) - 1
        codes = rng.integers(4, size=size)
        status = rng.choice(["open", "lost"])
        cells = {
            "id": number,
            "net": 0,
            "visit": np.arange(size) + 1,
            "day": days,
            "start": start,
            "end": days[-1] + rng.integers(1, 9),
            "stock": 200 - np.cumsum(rng.integers(0, 9, size)),
            "gross": rng.uniform(10, 90, size).round(2),
            "hours": rng.integers(0, 31, size),
            "rate": rng.lognormal(3, 0.3, size).round(2),
            "name": np.array(["north", "south", "east", "west"])[codes],
            "code": np.array(["n", "s", "e", "w"])[codes],
            "price": np.array([1.5, 2.25, 7, 7])[codes],
            "status": status,
            "loss": rng.normal(5, 1, size).round(1) if status == "lost" else np.nan,
            "test": rng.choice(list("abcdefg"), size, replace=False),
        }
        sets.append(pd.DataFrame(cells))
    table = pd.concat(sets, ignore_index=True)
    table["tax"] = (table.gross * rng.uniform(0, 0.95, len(table))).round(2)
    table["net"] = (table.gross - table.tax).round(2)
    return table.assign(bill=(table.hours * table.rate).round(2), lrate=np.log(table.rate).round(3))


def quarters():
    rng = np.random.default_rng(1)
    sets = []
    for number in range(60):
        size = rng.integers(4, 8)
        months = pd.date_range(f"{rng.integers(2010, 2020)}-{rng.integers(1, 13)}-01", periods=size, freq="3ME")
        wait = rng.choice([10, 30, 60, 90], size)
        cells = {"id": number, "month": months, "age": rng.integers(20, 60) + np.arange(size) / 4, "wait": wait}
        cells |= {"due": months + pd.to_timedelta(wait, "D"), "kind": np.where(wait > 30, "slow", "quick")}
        sets.append(pd.DataFrame(cells))
    return pd.concat(sets, ignore_index=True)


@pytest.fixture(scope="module")
def of_visits():
    return Untrained(visits(), VISIT_RULES)


@pytest.fixture(scope="module")
def of_quarters():
    return Untrained(quarters(), MONTH_RULES, time_column="month")


@pytest.fixture(params=["of_visits", "of_quarters"])
def each(request):
    return request.getfixturevalue(request.param)


def sampled(case, count, size=np.nan, **given):
    names = [column.name for column in case.schema.set_columns]
    values = np.tile([*(given.get(name, np.nan) for name in names), size], (count, 1)).astype(float)
    given = Records.of(values).without_gaps()
    return new_sets.sample_rows(case.model, given, new_sets.sample_own(case.model, given, 0), 0)


def with_gaps(case, share, seed):
    """The clock has at most one gap in a set. With more, each among other gaps, their order is a guess."""
    sets = case.sets
    rng = np.random.default_rng(seed)
    is_shown = rng.random(sets.rows.values.shape) > share
    clock = case.schema.names.index(case.model.rulebook.clock)
    is_shown[:, clock] = True
    is_shown[sets.rows.starts + rng.integers(sets.rows.sizes), clock] = False
    is_own_shown = rng.random(sets.own.values.shape) > share
    is_own_shown[:, -1] = True
    shown = TableSets(sets.rows.showing(is_shown), sets.own.showing(is_own_shown))
    return shown.without_gaps()


def test_samples_keep_every_rule(each):
    sets, is_stuck = sampled(each, 300)
    assert not is_stuck.any()
    assert each.broken(sets) == {}


def test_samples_have_no_impossible_values(of_visits):
    table = of_visits.frame(sampled(of_visits, 300)[0])
    assert table.net.min() >= 0
    assert np.abs(table.net - (table.gross - table.tax)).max() < 1e-9
    assert (table.bill == table.bill.round(2)).all()
    assert table.day.nunique() > 40 and table.tax.nunique() > 500


def test_a_set_leaves_room_for_all_its_rows(of_visits):
    sets, is_stuck = sampled(of_visits, 20, size=5, start=10, end=15)
    assert not is_stuck.any()
    assert of_visits.frame(sets).day.tolist() == [10, 11, 12, 13, 14] * 20


def test_a_set_without_room_is_stuck(of_visits):
    assert sampled(of_visits, 2, size=5, start=10, end=14)[1].all()
    assert sampled(of_visits, 2, start=20, end=14)[1].all()


@pytest.mark.parametrize("seed", range(3))
def test_filled_cells_keep_every_rule(each, seed):
    given = with_gaps(each, 0.15, seed)
    for filled in (
        filling.summarized(each.model, given, filling.Summaries())[0],
        filling.drawn(each.model, given, seed, with_gaps=False),
    ):
        assert each.broken(filled) == {}
        assert np.array_equal(filled.rows.values[given.rows.is_known], given.rows.values[given.rows.is_known])


def test_the_other_columns_put_rows_without_a_time_in_their_places(each):
    rows = each.sets.rows
    is_shown = np.ones(rows.values.shape, bool)
    clock = each.schema.names.index(each.model.rulebook.clock)
    is_shown[:, clock] = np.random.default_rng(0).random(len(is_shown)) < 0.5
    filled, _ = filling.summarized(each.model, each.sets._replace(rows=rows.showing(is_shown)), filling.Summaries())
    assert np.array_equal(filled.rows.values, rows.values, equal_nan=True)


@pytest.mark.parametrize("name", ["net", "tax", "bill", "visit", "name", "code", "price"])
def test_a_cell_that_the_rules_fix_is_filled_exactly(of_visits, name):
    at = of_visits.schema.names.index(name)
    rows = of_visits.sets.rows
    given = TableSets(rows.showing(np.arange(rows.values.shape[1]) != at), of_visits.sets.own)
    filled, details = filling.summarized(of_visits.model, given, filling.Summaries(levels=[0.05, 0.95]))
    assert np.array_equal(filled.rows.values[:, at], rows.values[:, at])
    if name not in ("visit", "name", "code"):
        assert np.array_equal(details[name], rows.values[:, [at, at]])


def test_in_a_unique_column_the_row_with_the_fewest_choices_chooses_first():
    table = pd.DataFrame({"id": np.repeat(range(30), 3), "item": list("abc") * 30, "group": list("xxy") * 30})
    table["mode"] = list("pqq") * 30
    case = Untrained(table, ["item is unique", "item fixes group", "item fixes mode"])
    is_shown = np.zeros((30, 3, 3), bool)
    for number, (first, second) in enumerate(np.random.default_rng(0).integers(3, size=(30, 2))):
        is_shown[number, first, 1] = is_shown[number, second, 2] = True
    given = case.sets._replace(rows=case.sets.rows.showing(is_shown.reshape(90, 3)))
    assert case.broken(filling.summarized(case.model, given, filling.Summaries())[0]) == {}


def test_a_gap_that_a_rule_asks_for_stays(of_visits):
    filled, _ = filling.summarized(of_visits.model, of_visits.sets.without_gaps(), filling.Summaries())
    table = of_visits.frame(filled)
    assert table.loss.isna().equals(table.status == "open")


def test_quantiles_of_an_own_column_lie_past_its_rows(of_visits):
    is_end = np.array([column.name == "end" for column in of_visits.model.own_model.columns])
    given = TableSets(of_visits.sets.rows, of_visits.sets.own.showing(~is_end))
    _, details = filling.summarized(of_visits.model, given, filling.Summaries(levels=[0.001]))
    assert (details["end"][:, 0] > of_visits.frame(of_visits.sets).day).all()


def test_new_rows_go_on_from_a_sets_first_ones(each):
    first = each.sets._replace(rows=each.sets.rows.take(slice(None), np.ones(len(each.sets.rows.sizes), int)))
    new = filling.completed(each.model, first, 1, 0)
    assert (new.broken == "").all()
    assert each.broken(first._replace(rows=first.rows.followed_by(new.sets.rows)[0])) == {}


def test_new_rows_close_the_holes_in_a_clock_first(of_quarters):
    table = quarters().query("id == 0").head(4)
    new = filling.completed(of_quarters.model, of_quarters.read(table.iloc[[0, 3]]), 3, 0)
    drawn = of_quarters.frame(new.sets)
    assert drawn.month.tolist() == [*table.month[1:3], table.month[3] + pd.offsets.MonthEnd(3)]
    assert drawn.age.tolist() == [table.age[0] + step / 4 for step in (1, 2, 4)]


def test_a_new_row_without_room_is_named(of_visits):
    table = visits().query("id == 0")
    new = filling.completed(of_visits.model, of_visits.read(table.assign(end=table.day.max() + 1)), 1, 0)
    assert new.broken[0] != ""


def test_a_broken_rule_costs_a_finite_amount(of_visits):
    table = visits().query("id < 5")
    scores = of_visits.model.score_sets(of_visits.read(table))
    for broken in (table.assign(net=table.net + 0.01), table.assign(visit=table.visit + 1), table.assign(end=0)):
        of_broken = of_visits.model.score_sets(of_visits.read(broken))
        assert np.isfinite(of_broken).all() and (of_broken < scores - 13).all()
