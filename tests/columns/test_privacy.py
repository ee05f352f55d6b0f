"""A column's description holds nothing that only one or two owners have, and still reads their values."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.columns.encoding import encode_features, read_texts, write_texts
from tfp_setflow.columns.numbers import describe_measurements, describe_numbers, far_codes
from tfp_setflow.columns.privacy import concealed, concealed_sizes, inner_range
from tfp_setflow.columns.scales import FIRST_LISTED, Scales
from tfp_setflow.columns.schema import RARE, Column, Schema
from tfp_setflow.regression.features import read_features
from tfp_setflow.tables.schema import describe_sizes

TEXTS = ("Elm", "Ash", "call 555-0199", "São Paulo", "AA", "Aa", "17")
PLACES = np.array([0, 0, 0, 1, 1, 1, 1, 2, 3, 3, 4, 5, 6, np.nan])
OWNERS = np.array([0, 1, 2, 0, 0, 1, 1, 3, 4, 5, 6, 7, 8, 9])
TOWN = concealed(Column("town", "category", categories=TEXTS), PLACES, OWNERS)


def stored(column):
    return json.dumps(dataclasses.asdict(column), ensure_ascii=False)


def cells_of(column, values):
    return Scales([column]).cells(tf.constant(values[None]), tf.ones([1, len(values)], tf.bool))


def test_a_text_needs_three_owners_however_many_rows_have_it():
    assert TOWN.names == ("Elm", *[RARE] * 6)
    assert [text for text in TEXTS if f'"{text}"' in stored(TOWN)] == ["Elm"]
    assert Column.from_dict(json.loads(stored(TOWN))) == TOWN
    assert write_texts(TOWN, tf.constant([0, 2.0], tf.float64)).numpy().tolist() == [b"Elm", RARE.encode()]


def test_a_declared_column_keeps_its_names():
    declared = Column("town", "category", is_declared=True, categories=TEXTS)
    assert concealed(declared, PLACES, OWNERS) == declared


def test_a_hidden_category_is_recognised_in_any_spelling_that_names_only_it():
    texts = [*TEXTS, " ASH", "SA\u0303O_PAULO", "17.0", "aa", "Oak", RARE]
    expected = [*range(7), 1, 3, 6, -1, -1, -1]
    assert TOWN.places(texts).tolist() == expected
    assert read_texts(TOWN, tf.constant(texts)).numpy().tolist() == [place % 8 for place in expected]


def test_a_hidden_category_is_the_feature_that_it_was():
    plain = Column("town", "category", categories=TEXTS)
    table, schemas = pd.DataFrame({"town": [*TEXTS, "Oak"]}), [Schema((), (each,)) for each in (TOWN, plain)]
    np.testing.assert_array_equal(*(encode_features(schema, *read_features(schema, table)) for schema in schemas))


@pytest.mark.parametrize("decimals", [0, 2, 12])
@pytest.mark.parametrize("sign", [1, -1])
def test_extremes_go_and_every_number_keeps_its_place_on_the_scale(decimals, sign):
    values = sign * (1234.5678 + np.random.default_rng(0).lognormal(8, 1.5, 301)).round(decimals)
    owners = np.arange(301) // 7
    column = describe_numbers("income", values, owners)
    hidden = concealed(column, values, owners)

    step, least = (hidden.grid.step, hidden.grid.least) if hidden.grid else (1, 0)
    held = np.array([*hidden.seen, least, least + step * hidden.scale.center])
    assert np.abs(held[:, None] - [values.min(), values.max()]).min() > (0.6 * step if hidden.grid else 1e-3)
    assert values.min() < hidden.seen[0] < hidden.seen[1] < values.max()
    np.testing.assert_allclose(cells_of(hidden, values).place, cells_of(column, values).place, atol=1e-7)


@pytest.mark.parametrize("usual", [[0, 1, 2, 3], [0.25, 0.5, 2.5, 10]])
def test_a_column_of_few_values_does_not_list_one_owner_s(usual):
    values = np.append(np.resize(usual, 200), 98_765.0)
    owners = np.arange(201) // 5
    column = describe_numbers("dose", values, owners)
    hidden = concealed(column, values, owners)
    assert "98765" in stored(column)
    assert "98765" not in stored(hidden)
    assert len(hidden.atoms) == len(column.atoms)
    np.testing.assert_array_equal(cells_of(hidden, values).level[0, :-1], cells_of(column, values).level[0, :-1])


def test_values_that_each_set_repeats_are_not_listed():
    owners = np.arange(400) // 10
    column = describe_numbers("price", np.random.default_rng(0).uniform(1, 900, 40).round(2)[owners], owners)
    assert (column.values, column.atoms) == ((), ())


def test_the_bound_on_sizes_does_not_tell_the_greatest():
    sizes = np.append(np.arange(5, 45), 1234)
    assert concealed_sizes(describe_sizes(sizes), sizes).limits == (1, 2000)
    assert concealed_sizes(describe_sizes(np.full(40, 4)), np.full(40, 4)).values == (4,)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(-(10**6), 10**6), min_size=2, max_size=60, unique=True), st.sampled_from([1, 0.01, 1e5]))
def test_the_inner_range_lies_strictly_inside(numbers, unit):
    values = np.array(numbers) * unit
    low, high = inner_range(values, np.arange(len(values)))
    assert values.min() < low <= high < values.max()


def test_the_inner_range_keeps_a_shared_end_and_does_not_follow_an_outlier():
    values = np.append(np.resize(np.arange(20.0), 100), 1e6)
    assert inner_range(values, np.arange(101)) == (0, 37)


MEASURED = np.linspace(40, 60, 50).round(1)


@pytest.mark.parametrize(
    ("usual", "others", "codes"),
    [
        (MEASURED, [-999], [-999]),
        (MEASURED, [-999.25, 9999, 998], [-999.25, 998, 9999]),
        (MEASURED, [-32768], [-32768]),
        (MEASURED, [1e30], [1e30]),
        (np.geomspace(1, 1e6, 50), [-99], [-99]),
        ([1, 2, 3, 4, 5], [99], [99]),
        (MEASURED + 1000, [0], []),
        (MEASURED, [100], []),
        (np.arange(200), [99], []),
        ([7, 14, 30, 60], [90], []),
        ([9.99, 19.99, 29.99, 49.99], [99.99], []),
    ],
)
def test_far_codes_are_told_from_ceilings_zeros_and_prices(usual, others, codes):
    assert list(far_codes(np.repeat([*usual, *others, np.nan], 4))) == codes


def test_a_far_code_is_a_level_of_its_own_and_no_number():
    values, owners = np.append(np.tile(MEASURED, 2), [-999] * 12), np.arange(112) % 16
    column = describe_measurements("humidity", values, owners, None, True)
    clean = describe_numbers("humidity", values[:100], owners[:100])
    assert (column.scale, column.grid, column.limits) == (clean.scale, clean.grid, clean.limits)
    cells = cells_of(column, values[-1:])
    assert (cells.level.numpy().item(), cells.is_number.numpy().item()) == (FIRST_LISTED + len(clean.atoms), False)
    assert str(column).endswith("-999 for no measurement")


def test_a_far_code_in_a_feature_is_a_gap():
    schema = Schema((), (Column("a", has_gaps=True, codes=(-999,)), Column("b")))
    encoded = encode_features(schema, np.array([[-999.0, -999], [1, 2]]), np.zeros((2, 0), str))
    np.testing.assert_array_equal(encoded, [[np.nan, -999, 1], [1, 2, 0]])


def test_the_range_of_a_very_skewed_column_keeps_its_small_values():
    values = np.random.default_rng(0).lognormal(0, 3, 1000)
    for sign in (1, -1):
        low, high = inner_range(sign * values, np.arange(1000) // 5)
        assert (sign * values).min() < low and high < (sign * values).max()
        assert np.mean((low <= sign * values) & (sign * values <= high)) > 0.94
