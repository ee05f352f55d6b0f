import numpy as np
import pandas as pd
import pytest
import scipy.stats
from rule_tables import values_of

from experiments.support import rule_cases
from tfp_setflow.rules.finding import find_rules
from tfp_setflow.rules.parsing import parse_rule

SETS = 120
ID = np.repeat(np.arange(SETS), 5)
PLACE = np.tile(np.arange(5), SETS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def found_in(**columns):
    """The rows are shuffled, since their order must not matter."""
    frame = pd.DataFrame({"id": ID, **columns}).sample(frac=1, random_state=0)
    return set(map(str, find_rules(values_of(frame))))


def amounts(rng, count):
    return rng.lognormal(3, 0.7, (count, len(ID))).round(2)


def with_gaps(values, rng, share=0.15):
    return np.where(rng.random(len(values)) < share, np.nan, values)


def test_the_planted_rules_and_no_others():
    case = rule_cases.orders(2000, 30)
    assert set(map(str, find_rules(values_of(case.table.rename(columns={"customer": "id"}))))) == set(case.rules)


@pytest.mark.parametrize("name", ["pbcseq", "pbcseq with a counter", "pbcseq with dates"])
def test_rules_of_real_visits(name):
    case = rule_cases.known_cases()[name]
    assert set(find_rules(values_of(case.table))) == set(map(parse_rule, case.rules))


@pytest.mark.parametrize("sets", [6, 15, 100])
def test_independent_columns_have_no_rules(sets, rng):
    owner = np.repeat(np.arange(sets), 3)
    columns = {"id": owner}
    for index in range(8):
        columns[f"n{index}"] = rng.normal(index, 1, len(owner)).round(index % 3)
        columns[f"c{index}"] = rng.choice(list("abcdefghij")[: index + 2], len(owner))
        columns[f"o{index}"] = rng.lognormal(size=sets).round(2)[owner]
        columns[f"b{index}"] = np.append(True, rng.random(len(owner) - 1) < 0.05)[rng.permutation(len(owner))]
    assert find_rules(values_of(pd.DataFrame(columns))) == []


def test_sums_with_gaps_of_their_own_and_any_scale(rng):
    a, b, c, celsius = amounts(rng, 4)
    columns = {"total": (1e4 * a).round() + b + c, "a": (1e4 * a).round(), "b": b, "c": c}
    found = found_in(
        **{name: with_gaps(values, rng) for name, values in columns.items()},
        celsius=celsius,
        fahrenheit=(1.8 * celsius + 32).round(1),
    )
    assert found == {"total = a + b + c", "fahrenheit = 1.8 * celsius + 32"}


def test_formulas_of_rounded_inputs_are_rough(rng):
    a, b = rng.lognormal(3, 0.7, (2, len(ID)))
    kilograms = rng.normal(75, 12, len(ID))
    meters = rng.normal(1.7, 0.1, len(ID))
    assert found_in(a=a.round(1), b=b.round(1), total=(a + b).round(1)) == {"total ~= a + b"}
    (rule,) = found_in(bmi=(kilograms / meters**2).round(1), kg=kilograms.round(1), m=meters.round(2))
    assert rule in ("bmi ~= kg / m^2", "kg ~= bmi * m^2")


def test_products_with_zeros_and_signs_and_logarithms(rng):
    price, fare = amounts(rng, 2)
    count = rng.integers(-3, 9, len(ID))
    found = found_in(bill=(count * price).round(2), count=count, price=price, fare=fare, lfare=np.log(fare).round(5))
    assert found == {"bill = count * price", "lfare = log(fare)"}


def test_one_exception_is_enough_even_outside_the_sample():
    case = rule_cases.orders(30_000, 13)
    table = case.table.rename(columns={"customer": "id"})
    values = values_of(table)
    values["total"][-1] += 1
    values["owed"][-2] = 1000
    values["number"][-11] = 11
    values["aisle"][-12] = (values["aisle"][-12] + 1) % 7
    lost = {"total = amount + postage", "owed <= credit", "number counts from 1", "product fixes aisle"}
    found = set(map(str, find_rules(values)))
    assert not found & lost
    assert found >= {"number is unique", "amount = quantity * price", "returned fixes the gaps of delay"}


def test_dates(rng):
    came = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, SETS)[ID] + 7 * PLACE, "D")
    stay = rng.integers(0, 30, len(ID))
    left = came + pd.to_timedelta(stay, "D")
    assert found_in(came=came, left=left) == {"came steps by 7 days", "came <= left"}
    assert found_in(came=came, left=left, stay=stay) == {"came steps by 7 days", "left = came + stay"}


def test_a_code_for_no_measurement_is_a_gap(rng):
    a, b = amounts(rng, 2)
    assert found_in(a=np.where(PLACE + ID % 9 == 0, -999, a), b=b, total=a + b) == {"total = a + b"}


def test_a_chain_of_orders_gives_its_links_unless_it_has_gaps(rng):
    low, middle, high = amounts(rng, 1) + rng.uniform(0, 5, (3, len(ID))).cumsum(0).round(2) - 4
    small = rng.normal(size=(20, len(ID))).round(2)  # They overlap only with the lowest of the three.
    others = {f"x{index}": values for index, values in enumerate(small)}
    assert found_in(high=high, low=low, middle=middle, **others) == {"low <= middle", "middle <= high"}
    assert "low <= high" in found_in(high=high, low=low, middle=with_gaps(middle, rng))


@pytest.mark.parametrize(
    ("margin", "is_rule"),
    [(scipy.stats.uniform(), True), (scipy.stats.norm(2.2), False), (scipy.stats.norm(6), True)],
    ids=["crowding", "thinning out", "clear"],
)
def test_an_order_is_no_rule_if_its_margins_thin_out_at_the_line(margin, is_rule, rng):
    size = rng.lognormal(0, 1, 30)
    margins = margin.ppf((np.arange(30) + 0.5) / 30)
    frame = pd.DataFrame({"id": range(30), "a": size, "b": size * np.exp(margins / 20)}).loc[np.repeat(range(30), 2)]
    frame[["a", "b"]] *= rng.lognormal(0, 0.3, (60, 1))
    assert find_rules(values_of(frame)) == [parse_rule("a <= b")] * is_rule


def test_a_chain_of_lookups_gives_its_links(rng):
    town = rng.integers(24, size=len(ID))
    found = found_in(town=town * 3, name=[f"t{k}" for k in town], county=town // 3 * 7 % 8, north=town < 12)
    assert found == {"town fixes name", "name fixes town", "town fixes county", "county fixes north"}


def test_what_only_two_sets_have_makes_no_rule(rng):
    """A formula would tell those sets' bonus, a step their doses, and a lookup that they alone are in one ward."""
    (pay,) = amounts(rng, 1)
    is_special = ID < 2
    ward = np.where(is_special, "secret", rng.choice(["a", "b"], len(ID)))
    dose = np.where(is_special, 17 * PLACE, np.nan)
    found = found_in(dose=dose, pay=pay, special=is_special, paid=pay + 1234.5 * is_special, ward=ward)
    assert [text for text in found if {"=", "~=", "fixes", "steps"} & set(text.split())] == []
