import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_tables import grouped, values_of

from tfp_setflow.rules.checking import Wishes, choose_rules
from tfp_setflow.rules.formulas import Logarithm, Product, Sum, Term
from tfp_setflow.rules.lookups import Lookup
from tfp_setflow.rules.orders import Limit, Order
from tfp_setflow.rules.parsing import parse_rule
from tfp_setflow.rules.sequences import Constant, Counter, Monotone, Steps, Unique

KEYWORDS = ["is", "log", "the", "gaps", "fixes", "day", "along", "e5", "2020-01-01", "1", '"', "a b", "inf"]
NAMES = st.lists(st.text(min_size=1, max_size=6) | st.sampled_from(KEYWORDS), min_size=3, max_size=3, unique=True)
FACTORS = (st.floats(-1e20, 1e20) | st.sampled_from([1.0, -1.0, 1 / 365.25])).filter(lambda x: abs(x) > 1e-20)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(NAMES, FACTORS, FACTORS, st.booleans())
def test_a_rule_is_read_back_from_its_text(names, first, second, switch):
    a, b, c = names
    for rule in [
        Order(a, b, switch),
        Limit(a, ">", first),
        Limit(a, "<=", 1_600_000_000.0, "date"),
        Limit(a, "<", 34_200.0, "time"),
        Sum(a, (Term(b, first), Term(c, second)), second * switch, is_rough=switch),
        Product(a, (Term(b, -1.0 if switch else 1.0), Term(c, -2.0)), first),
        Logarithm(a, (Term(b),)),
        Lookup(a, b, switch),
        Constant(a),
        Unique(a),
        Counter(a, -3),
        Steps(a, abs(first), "month" * switch),
        Monotone(a, b, switch),
    ]:
        assert parse_rule(str(rule)) == rule


@pytest.mark.parametrize(
    ("text", "usual"),
    [
        ("futime>=day", "day <= futime"),
        (' "net pay"==gross-"tax ""A"""', '"net pay" = gross - "tax ""A"""'),
        ("age = 2 + days/365.25 + 1", "age = days / 365.25 + 3"),
        ("bmi ~= kg / cm^2 * 100 * 100", "bmi ~= 10000 * kg / cm^2"),
        ("a = b * c * -3", "a = -3 * b * c"),
        ("Date STEPS BY 3 month", "Date steps by 3 months"),
        ("seen > 2020-02-29 08:30", "seen > 2020-02-29T08:30:00"),
    ],
)
def test_other_spellings(text, usual):
    assert str(parse_rule(text)) == usual


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').system('true')", 'it has "\'" outside double quotes'),
        ("net pay <= gross", "where it has 'pay'"),
        ("a <= b <= c", "it needs to end where it has '<='"),
        ("a <= a", "one column twice"),
        ("a = b * c + d", "either a sum or a product"),
        ("a = 3", "needs a column"),
        ("a = b / 0", "divides by 0"),
        ("a = b^0.5", "a whole number"),
        ("a < 1e999", "too large"),
        ("a < 2020-13-01", "Month out of range"),
        ("a steps by 0", "must be positive"),
        ("", "a column's name at its end"),
        (None, "must be a text"),
    ],
)
def test_a_bad_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_rule(text)


TABLE = pd.DataFrame(
    {
        "id": [1, 1, 1, 2, 2, 2],
        "visit": [3, 1, 2, 1, 3, 3],
        "seen": pd.to_datetime(["2020-03-31", "2020-01-31", "2020-02-29", "2020-01-01", "2020-02-01", "2020-04-01"]),
        "left": pd.to_datetime(["2020-04-03", "2020-02-01", None, "2019-12-31", "2020-02-01", "2020-04-03"]),
        "stay": [3, 1, np.nan, -1, 0, 3],
        "a": [1.25, 2.5, 2.0, 0.0, 4.0, 3.0],
        "b": [2.0, 2.0, np.nan, 3.0, 3.0, 1.5],
        "total": [3.25, 4.51, 9.0, 3.0, 7.0, 4.53],
        "ward": ["x", "x", "y", "x", "z", "z"],
        "floor": [1, 1, 2, 5, 3, 3],
    }
)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a <= b", [1, 4, 5]),
        ("seen <= left", [3]),
        ("seen < left", [3, 4]),
        ("seen >= 2020-02-01", [1, 3]),
        ("total = a + b", [1, 5]),
        ("total ~= a + b", []),
        ("total ~= a + 1.1 * b", [0, 1, 3, 4, 5]),
        ("total = 2.6 * b * a / 2", [1, 3, 4, 5]),
        ("floor = b / a", [0, 4, 5]),
        ("stay = left - seen", [5]),
        ("ward fixes floor", [3]),
        ("ward fixes the gaps of b", []),
        ("visit fixes the gaps of a", []),
        ("id2 fixes the gaps of b", [2]),
        ("visit is unique", [5]),
        ("WARD is unique", [1, 5]),
        ("ward is constant", [2, 4, 5]),
        ("visit counts from 1", [4, 5]),
        ("visit counts from 0", [1, 3, 4, 5]),
        ("seen steps by 1 month", [5]),
        ("seen steps by 31 days", [2, 5]),
        ("a never falls along visit", [0, 2]),
        ("a never rises along seen", [4]),
    ],
)
def test_the_rows_that_break_a_rule(text, rows):
    values = values_of(TABLE.assign(id2=TABLE.id))
    rule = parse_rule(text)
    rule.require_kinds(values)
    assert np.flatnonzero(rule.broken(values)).tolist() == rows


def test_a_lookup_must_agree_with_the_reference():
    real = values_of(TABLE.assign(floor=[1, 1, 2, 1, 3, 3]))
    other = real.read_alike(grouped(TABLE.assign(ward=["x", "x", "y", "x", "p", "q"], floor=[7, 7, 2, 1, 8, 9])))
    assert np.flatnonzero(parse_rule("ward fixes floor").broken(other)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seen <= left", "broken in 1 of 6 rows, such as line 5 of .*a.csv, where seen is 2020-01-01 and left is 2019"),
        ("ward fixes floor", "line 5 of .*, where ward is 'x' and floor is 5"),
        ("seen <= a", "'seen' is a date, and cannot be compared with a number"),
        ("a = ward + b", "'ward' is a category"),
        ("seen steps by 1", "needs a unit"),
        ("age is unique", "there is no column 'age' among visit, seen"),
    ],
)
def test_a_declared_rule_that_does_not_fit_is_an_error(text, message, tmp_path):
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match=message):
        choose_rules(values_of(TABLE), grouped(tmp_path / "a.csv"), Wishes.read(text, None), [])
