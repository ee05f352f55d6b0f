"""Kinds of column, and that Python and a graph read them alike."""

import dataclasses
import datetime
import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.columns.encoding import encode_features, known_spelling, on_grids
from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.positions import default_names, position_columns
from tfp_setflow.columns.schema import Bound, Column, Schema
from tfp_setflow.columns.spelling import respelled
from tfp_setflow.regression.features import describe_features, read_features, warn_of_unseen

DAYS = pd.Series(pd.date_range("2023-01-05", periods=40, freq="3D"))
CATEGORIES = ("Elm", "São Paulo", "Straße", "big_oak", "1", "1.5", "AA", "Aa", "_", "한글")


def schema_of(values):
    return Schema((), describe_features(pd.DataFrame({"when": values})))


def encoded(schema, values):
    return encode_features(schema, *read_features(schema, pd.DataFrame({"when": values}))).numpy()


def test_a_schema_prints_and_comes_back_from_json():
    town = Column("town", "category", True, categories=("Ash", "Elm"))
    schema = Schema((Column("price", grid=Grid(0.5, 1, 9), low=Bound(0)),), (town, *schema_of(DAYS).features), "street")
    assert Schema.from_dict(json.loads(json.dumps(dataclasses.asdict(schema)))) == schema
    assert str(schema).splitlines() == [
        "price: number, in steps of 0.5, at least 0",
        "given town: category (Ash, Elm), with gaps",
        "given when: date",
        "sets by street",
    ]


@pytest.mark.parametrize(
    ("column", "expected"),
    [([0, 1] * 5, [0, 0, 1]), ([0.1, 0.2, 0.5, 3] * 2, [-0.7, 0.3, 7]), (np.sqrt(range(9)), None)],
)
def test_samples_return_to_a_column_s_grid(column, expected):
    values, schema = [-0.71, 0.33, 7.02], Schema((Column("u", grid=Grid.of(np.array(column))),))
    in_a_graph = tf.function(lambda drawn: on_grids(schema, drawn), autograph=False)
    assert in_a_graph(np.array(values)[:, None]).numpy().ravel().tolist() == (expected or values)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%y", "%B %d, %Y", "%d %b %Y 00:00"],
)
def test_every_spelling_of_a_date_is_the_same_number(spelling):
    text = DAYS.dt.strftime(spelling)
    expected = encoded(schema_of(DAYS), DAYS)
    np.testing.assert_array_equal(expected[:, 0], 19_362 + 3 * np.arange(40))
    np.testing.assert_array_equal(encoded(schema_of(text), text), expected)
    np.testing.assert_array_equal(encoded(schema_of(text), text[:1]), expected[:1], "it remembers the order")


def test_date_objects_zones_and_gaps():
    schema = schema_of([*DAYS.dt.date, None])
    values = [datetime.date(1970, 1, 3), "1970-01-03T14:00:00+02:00", "1/13/1970 6:00 pm", "NA", None]
    found = encoded(schema, values)
    np.testing.assert_array_equal(found[:, [0, -1]], [[2, 0], [2.5, 0], [12.75, 0], [np.nan, 1], [np.nan, 1]])
    np.testing.assert_allclose(found[0, 1:3], [np.sin(4 * np.pi / 7), np.cos(4 * np.pi / 7)])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1)), min_size=1, max_size=9))
def test_a_graph_counts_days_as_the_calendar_does(moments):
    moments = [each.replace(microsecond=0) for each in moments]
    found = encode_features(schema_of(DAYS), np.zeros((len(moments), 0)), [[each.isoformat()] for each in moments])
    np.testing.assert_allclose(
        found[:, 0], [(each - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1) for each in moments]
    )


@pytest.mark.parametrize("wrong", ["banana", "2023-02-30", "2023-13-01", "2023-01-05 25:00", "7"])
def test_what_is_no_date_is_refused_by_python_and_by_a_graph(wrong):
    with pytest.raises(ValueError, match=f"'when' must hold dates.*row 1 has '{wrong}'"):
        encoded(schema_of(DAYS), ["2023-01-05", wrong])
    with pytest.raises(ValueError, match=f"'when' must hold dates.*{wrong}"):
        encode_features(schema_of(DAYS), np.zeros((2, 0)), [["2023-01-05"], [wrong]])


@pytest.mark.parametrize(
    ("values", "message"),
    [(["01/02/2024", "01/03/2024"], "the day or the month first"), (["13/02/2024", "02/13/2024"], "mixes two orders")],
)
def test_an_unclear_order_of_day_and_month_is_a_question(values, message):
    with pytest.raises(ValueError, match=message):
        schema_of(values)


@pytest.mark.parametrize("values", [["1.2.10", "1.3.11"], ["may", "june"], pd.Categorical(DAYS.astype(str))])
def test_codes_and_declared_categories_are_no_dates(values):
    assert schema_of(values).features[0].kind == "category"


def test_a_category_matches_in_any_spelling_that_names_only_it():
    texts = [" elm ", "SA\u0303O  PAULO", "STRASSE", "Big Oak", "1.0", "1,00", "1.000", "1.50", "aa", "Aa", " ", "_"]
    expected = ["Elm", "São Paulo", "Straße", "big_oak", "1", "1", "1.000", "1.50", "aa", "Aa", "", "_"]
    assert respelled(texts, CATEGORIES).tolist() == expected


PIECES = [*CATEGORIES, *" _\t\u00a0.0,5", "ELM", "\uff45lm", "sa\u0303o", "paulo", "ss", "\u1112\u1161\u11ab글", "😀"]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=3).map("".join), min_size=1, max_size=40))
def test_a_graph_matches_categories_as_python_does(texts):
    found = known_spelling(Column("c", "category", categories=CATEGORIES), tf.constant(texts + PIECES))
    assert [each.decode() for each in found.numpy()] == respelled(texts + PIECES, CATEGORIES).tolist()


def test_categories_that_an_earlier_format_left_unlisted_are_counted_too():
    listed = tuple(f"id{index}" for index in range(200))
    schema = Schema((), (Column("pupil", "category", categories=listed, has_others=True),))
    with pytest.warns(UserWarning, match="not among training's 200 commonest: 2 of 3 rows"):
        warn_of_unseen(schema, np.array([["id1"], ["id299"], ["banana"]], object))


@pytest.mark.parametrize(
    ("names", "second", "expected"),
    [
        ("x y z nx ny nz", "any", (0, 1, 2)),
        ("red green blue X Y Z", "any", (3, 4, 5)),
        ("px py pz a b c", "unit", (0, 1, 2)),
        (None, "unit", (0, 1, 2)),
        (None, "colours", (0, 1, 2)),
        (None, "any", (0, 1, 2, 3, 4, 5)),
        ("a b c d e f", "colours", (0, 1, 2, 3, 4, 5)),
    ],
)
def test_positions_are_told_from_normals_and_colours(names, second, expected):
    first, other = np.random.default_rng(0).normal(size=(2, 50, 3))
    other = {
        "any": other,
        "unit": other / np.linalg.norm(other, axis=1)[:, None],
        "colours": (40 * other**2).round() % 256,
    }
    assert position_columns(names.split() if names else default_names(6), np.hstack([first, other[second]])) == expected
