"""What a reference and an encoder store rests on several sets, and still gives calibrated answers."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.distance import cdist

from tfp_setflow.anomalies.aggregates import central_mean, group_centers, size_range
from tfp_setflow.anomalies.comparison import _usual_in_class
from tfp_setflow.anomalies.dated import moves_on
from tfp_setflow.anomalies.peers import Peers
from tfp_setflow.anomalies.profiler import Profiler
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.density import encoder
from tfp_setflow.density.classifier import SetClassifier


def draw(count, seed, width=6):
    """The first set has a single row."""
    rng = np.random.default_rng(seed)
    sizes = [1, *rng.integers(4, 12, count - 1)]
    return Records.of_sets([rng.normal(size=width) + rng.normal(size=(size, width)) for size in sizes])


def columns(rows):
    return tuple(Column(str(at)) for at in range(rows.values.shape[1]))


def peers_of(rows, labels=None):
    """And their profiler."""
    labels = np.zeros(len(rows.sizes), int) if labels is None else labels
    profiler = Profiler.of(columns(rows), rows)
    return Peers.of(profiler, profiler.profiles(rows), labels, labels.max() + 1), profiler


def signs(peers, profiler, rows):
    """[sets, 3]: the largest departure alone and given the rest, and the distance."""
    found = peers.departures(profiler, profiler.profiles(rows), np.zeros(len(rows.sizes), int))
    return np.column_stack([*(np.nanmax(np.abs(each), 1) for each in found[:2]), found.distance])


@pytest.mark.parametrize("rows_a_set", [1, 7, 40])
def test_each_centre_is_the_mean_of_ten_rows_of_three_sets_and_no_row_is_in_two(rows_a_set):
    rng = np.random.default_rng(0)
    owners = np.arange(283) // rows_a_set
    points = 50 * rng.normal(size=(283, 2))[owners] + rng.normal(size=(283, 2))
    tags = 1e-9 * np.eye(283)  # Their means tell each row's weight.
    weights = group_centers(np.hstack([points, tags]), 10, owners)[:, 2:] * 1e9
    assert len(weights) >= 20 and weights.max() <= 0.1 + 1e-9
    assert ((weights > 0).sum(0) == 1).all()
    assert min(len(set(owners[own > 0])) for own in weights) >= 3


def test_too_few_sets_give_no_centre_and_no_usual_value():
    assert not len(group_centers(np.arange(40.0)[:, None], 10, np.arange(40) // 20))
    values = np.array([[1, 2, 3, 4, 10, 20, 1e9], [5, 6, 7, 8, np.nan, np.nan, np.nan]]).T
    np.testing.assert_allclose(central_mean(values), [7.8, 0])


def test_only_a_size_that_several_sets_have_ends_the_range():
    assert size_range(np.array([5, 5, 5, 9, 777])) == (5, 1024)
    assert size_range(np.array([5, 9, 777, 777, 777])) == (4, 777)


@pytest.mark.parametrize("count", [6, 11, 27, 90])
def test_no_set_is_an_axis_or_the_difference_of_two_precisions(count):
    rows = draw(count, 0)
    peers, profiler = peers_of(rows)
    standard = np.nan_to_num(peers.margins.standardize(profiler.profiles(rows), np.zeros(count, int)))
    standard = standard[:, peers.is_joint]
    covariances = [np.linalg.inv(each.times(tf.eye(standard.shape[1], dtype="float64"))) for each in peers.precisions]
    if count < 25:
        np.testing.assert_array_equal(covariances, [np.eye(standard.shape[1])] * 2)
        return
    assert cdist(peers.precisions[-1].axes, np.vstack([standard, -standard]), "cosine").min() > 0.05
    for without_fold in covariances[:-1]:
        variances = np.linalg.eigvalsh(covariances[-1] - without_fold)
        assert variances[-3] > 0.1 * variances[-1], "the difference has several directions"


def test_the_axes_of_a_wide_precision_do_not_span_its_sets():
    peers, _ = peers_of(draw(30, 0, width=20))
    assert max(len(precision.axes) for precision in peers.precisions) <= 12


def test_a_class_of_one_set_leaves_nothing_of_that_set():
    rows = draw(40, 0)
    labels = np.append(2, np.arange(39) % 2)
    peers, profiler = peers_of(rows, labels)
    of_all = central_mean(profiler.profiles(rows).values.numpy())
    assert (peers.margins.levels[2] == of_all).all() and (peers.margins.levels[1] != of_all).any()
    assert not np.isclose(_usual_in_class(profiler.plain(rows), labels == 2)[:, None], rows.values[0]).any()

    classifier, _ = SetClassifier.fit(columns(rows), rows, labels, np.zeros(0, int), np.zeros((0, 3)))
    assert not any(readout[:, 2].any() for readout in classifier.encoder.readouts)


def test_no_landmark_is_a_row_or_a_set():
    rows = draw(40, 0)
    fitted, _ = encoder.SetEncoder.fit(columns(rows), rows, np.arange(40.0)[:, None])
    profiles = encoder._standard(encoder._traits(fitted.profiler, rows), fitted.moments)
    assert len(fitted.sets.points) == 8 and cdist(fitted.sets.points, profiles).min() > 1
    assert cdist(fitted.rows.points, encoder._vectors(fitted.profiler, rows.values)).min() > 0.1


@pytest.mark.parametrize(("count", "width"), [(15, 3), (60, 12)])
def test_the_peers_depart_as_far_as_new_sets_do(count, width):
    own, new = [], []
    for seed in range(3):
        rows = draw(count, seed, width)
        peers, profiler = peers_of(rows)
        own.append(signs(peers, profiler, rows))
        new.append(signs(peers, profiler, draw(200, 10 + seed, width)))
    own, new = np.vstack(own), np.vstack(new)
    np.testing.assert_allclose((new[:, None] > own).mean((0, 1)), 0.5, atol=0.12)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (Column("day", "date"), True),
        (Column("hour", "time"), False),
        (Column("Year", values=(68.0, 88.0)), True),
        (Column("yearID", seen=(1871.0, 2020.0)), True),
        (Column("model_year", seen=(1999.0, 2020.0)), True),
        (Column("years_of_school", seen=(0.0, 18.0)), False),
        (Column("sales_last_year", seen=(0.0, 9000.0)), False),
        (Column("grams", seen=(1990.0, 2010.0)), False),
    ],
)
def test_dates_and_years_move_on(column, expected):
    assert moves_on(column) == expected
