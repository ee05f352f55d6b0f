"""Dates keep their weekdays and hours."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf

import tfp_setflow as sf
from tfp_setflow.columns.privacy import concealed
from tfp_setflow.columns.scales import BODY, Scales
from tfp_setflow.columns.weeks import weekly_pattern
from tfp_setflow.io.grouped_reading import read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.tables.schema import describe_table


def stamps(count, chance, step=1, days=365, seed=0):
    """Each moment of a grid is as likely as its `chance`."""
    rng = np.random.default_rng(seed)
    moments = pd.Timestamp("2023-03-08") + pd.to_timedelta(
        step * rng.integers(days * 86400 // step, size=20 * count), "s"
    )
    return moments[rng.random(len(moments)) < chance(moments)][:count]


def seconds(moments):
    return moments.as_unit("s").asi8.astype(float)


def in_office(moments):
    return (moments.day_of_week < 5) & (moments.hour >= 9) & (moments.hour < 17)


def in_shop(moments):
    hours = moments.hour + moments.minute / 60
    return (moments.day_of_week < 6) & (hours >= 8.5) & (hours < np.where(moments.day_of_week == 5, 13, 19))


def on_weekdays(moments):
    return moments.day_of_week < 5


def mostly_by_day(moments):
    return np.where(moments.hour < 7, 0.05, 1) * np.where(on_weekdays(moments), 1, 0.3)


def described(moments):
    table = pd.DataFrame({"set": np.arange(len(moments)) // 10, "at": moments})
    schema, _ = describe_table(read_grouped(table, ReadOptions(set_column="set")), None, None, {})
    return concealed(schema.columns[0], seconds(moments), table.set.to_numpy())


def from_the_scale(column):
    """Dates whose places are spread evenly."""
    scales = Scales([column])
    places = np.random.default_rng(0).uniform(*np.ravel(scales.seen_ends()), (1, 20_000))
    return pd.to_datetime(scales.values(tf.fill(places.shape, BODY), places).numpy()[0], unit="s")


@pytest.mark.parametrize(
    ("is_open", "count", "step", "days"),
    [
        (in_office, 200, 1, 365),
        (in_office, 1000, 600, 28),
        (in_office, 500, 3600, 1000),
        (in_shop, 10_000, 60, 365),
        (on_weekdays, 150, 86400, 700),
    ],
)
def test_the_scale_passes_over_the_closed_times_and_no_others(is_open, count, step, days):
    column = described(stamps(count, is_open, step, days))
    assert "with a weekly pattern" in str(column)
    drawn = from_the_scale(column)
    assert is_open(drawn).all()
    others = stamps(5000, is_open, step, days, seed=1)
    assert set(zip(drawn.day_of_week, drawn.hour, strict=True)) == set(
        zip(others.day_of_week, others.hour, strict=True)
    )


def test_the_scale_gives_quiet_times_their_share():
    drawn = from_the_scale(described(stamps(4000, mostly_by_day)))
    assert (drawn.hour < 7).mean() == pytest.approx(0.35 / 17.35, abs=0.007)
    assert (~on_weekdays(drawn)).mean() == pytest.approx(0.6 / 5.6, abs=0.015)


def test_chance_bursts_and_growth_make_no_pattern():
    rng = np.random.default_rng(0)
    found = []
    for count in (20, 50, 300, 3000) * 10:
        even = rng.uniform(0, 86400 * rng.integers(3, 900), count).round()
        bursts = np.repeat(even[:20], 100) + rng.integers(1800, size=2000)
        growing = (86400 * 60 * rng.beta(4, 1, count)).round()
        found += [bool(weekly_pattern(dates, 1)) for dates in (even, bursts, growing)]
    assert sum(found) <= 1


def test_every_date_comes_back_from_its_place_and_is_as_wide_as_its_weight():
    column = described(stamps(600, in_office, 3600, 60))
    scales = Scales([described(stamps(50, lambda moments: 1)), column])
    grid = np.arange(column.seen[0], column.seen[1], 3600)
    cells = scales.cells(tf.constant([grid, grid]), tf.ones([2, len(grid)], tf.bool))
    back = scales.values(tf.fill([1, len(grid)], BODY), cells.place[1:], slice(1, 2))
    np.testing.assert_array_equal(back[0], grid)

    interval = scales.interval(cells)
    lower, upper, log_width = (part.numpy()[1] for part in interval[:3])
    np.testing.assert_allclose(lower[1:], upper[:-1], atol=1e-12)
    moments = pd.to_datetime(grid, unit="s")
    weights = np.where(in_office(moments), np.take(column.week, 24 * moments.day_of_week + moments.hour), 1e-7)
    assert np.ptp(log_width - np.log(weights)) < 0.01


@pytest.mark.slow
def test_a_model_keeps_to_office_hours_and_finds_a_sunday_odd(tmp_path):
    moments = stamps(1200, in_office)
    table = pd.DataFrame({"patient": np.arange(1200) // 8, "cost": np.arange(1200) * 37 % 101, "at": moments})
    sf.SetDensity(set_column="patient", folds=0, max_steps=20, verbose=False).fit(table).save(tmp_path / "m.keras")
    model = sf.load(tmp_path / "m.keras")

    drawn = model.sample(300)
    dates = pd.DatetimeIndex(drawn["at"])
    assert in_office(dates).all() and drawn.groupby("patient")["at"].is_monotonic_increasing.all()
    assert scipy.stats.chisquare(dates.hour.value_counts()).pvalue > 0.001
    filled = model.fill(table.assign(at=table["at"].mask(table.index % 8 == 0)))
    assert in_office(pd.DatetimeIndex(filled["at"])).all()

    usual = table[:8]
    odd = usual.assign(at=usual["at"].mask(usual.index == 0, pd.Timestamp("2023-08-06 11:00")))
    assert 10 < model.score(usual) - model.score(odd) < 25
