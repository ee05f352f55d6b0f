"""One cell's law on each kind of scale, against SciPy and quadrature."""

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.numbers import describe_numbers
from tfp_setflow.columns.scales import BODY, OTHER, Scales
from tfp_setflow.columns.schema import Column, Scale
from tfp_setflow.distributions.column_laws import ColumnLaws
from tfp_setflow.tables.cell_laws import CellLaws

RNG, OWNERS = np.random.default_rng(0), np.arange(3000) // 5
SAMPLES = {
    "normal": RNG.normal(0, 3, 3000),
    "map coordinates": RNG.normal(5e6, 0.5, 3000),
    "log-normal": RNG.lognormal(0, 1.5, 3000),
    "negative": -RNG.gamma(2, size=3000),
    "heavy tails": RNG.standard_t(2, 3000),
    "shares": RNG.beta(0.8, 0.8, 3000),
    "spending": RNG.lognormal(3, 1, 3000) * (RNG.random(3000) < 0.7),
    "a code": np.where(RNG.random(3000) < 0.02, 1e30, RNG.normal(size=3000)),
    "counts": RNG.negative_binomial(1, 0.1, 3000) * 1.0,
    "prices": RNG.normal(20, 3, 3000).round(2),
    "doses": RNG.choice([0.0312, 0.05, 2 / 3, 10], 3000),
    "ratings": RNG.integers(1, 6, 3000) * 1.0,
}
COLUMNS = {name: describe_numbers(name, values, OWNERS) for name, values in SAMPLES.items()}
MIXTURE = np.log([0.3, 0.7]), np.array([-0.8, 0.4]), np.array([0.4, 0.7])
NO_ENDS = np.array([[-1e4, 1e4]])


def laws_of(scales, count, mixture=MIXTURE):
    """The body has 0.6, and any atoms share the rest."""
    atoms = len(scales.columns[0].atoms)
    levels = np.log([0.6 if atoms else 1, 1e-30, 1e-30, *[0.4 / max(atoms, 1)] * atoms])
    levels, *parts = (
        tf.constant(np.tile(each, (1, count, 1)), tf.float32) for each in (levels, *mixture[:2], np.log(mixture[2]))
    )
    return ColumnLaws([levels], np.zeros((1, count)), np.ones((1, count)), *parts)


def probabilities(column, values, mixture=MIXTURE, log=False):
    scales = Scales([column])
    cells = scales.cells(tf.constant([values], tf.float64), tf.ones([1, len(values)], tf.bool))
    terms = laws_of(scales, len(values), mixture).log_prob(cells.level, scales.interval(cells))[0].numpy().astype(float)
    return terms if log else np.exp(terms)


def drawn(column, count, in_range=False):
    scales = Scales([column])
    uniform, allowed = np.random.default_rng(1).random((1, count, 3)), scales.drawable(tf.constant(True))[:, None]
    ends = scales.seen_ends() if in_range else NO_ENDS.T[..., None]
    return scales.values(*laws_of(scales, count).sample(uniform, [allowed], ends))[0].numpy()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("normal", "number"),
        ("log-normal", "number, at least 0, on a log scale"),
        ("heavy tails", "number, on an arcsinh scale"),
        ("shares", "number, at least 0, at most 1"),
        ("spending", "number, at least 0, on a log scale, often 0"),
        ("a code", "number, often 1e+30"),
        ("counts", "whole number, at least 0, on an arcsinh scale"),
        ("prices", "number, in steps of 0.01, at least 0"),
        ("doses", "number (0.0312, 0.05, 0.666667, 10)"),
        ("ratings", "whole number, at least 1, at most 5"),
    ],
)
def test_what_is_inferred(name, text):
    assert str(COLUMNS[name]) == f"{name}: {text}"


@pytest.mark.parametrize("name", SAMPLES)
def test_it_adds_up_to_1_and_its_draws_and_summaries_follow_it(name):
    column, values = COLUMNS[name], drawn(COLUMNS[name], 100_000)
    if column.values or column.grid:
        step = column.grid.step if column.grid else 0
        points = np.array(column.values or np.arange(values.min(), values.max() + step / 2, step).round(6))
        masses = probabilities(column, points) * (1 if column.is_discrete else step)
    else:
        edges = np.unique(
            np.quantile(values[~np.isin(values, column.atoms)], np.linspace(0, 1, 3000) ** 2 * np.linspace(3, 1, 3000))
        )
        points = np.append(column.atoms, (edges[1:] + edges[:-1]) / 2)
        masses = probabilities(column, points) * np.append(np.ones(len(column.atoms)), np.diff(edges))
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    for level in (0.2, 0.5, 0.9):
        limit = np.quantile(values, level, method="lower")
        assert masses[points <= limit + 1e-9].sum() == pytest.approx(np.mean(values <= limit), abs=0.006)

    laws = laws_of(scales := Scales([column]), 1)
    summary = CellLaws(scales, laws.log_levels[0][0].numpy(), *(each[None] for each in MIXTURE), NO_ENDS)
    assert summary.mean().numpy()[0] == pytest.approx(values.mean(), abs=0.02 * values.std())
    for level, quantile in zip([0.05, 0.35, 0.95], summary.quantiles([0.05, 0.35, 0.95]).numpy()[0], strict=True):
        assert np.mean(values < quantile) - 0.005 <= level <= np.mean(values <= quantile) + 0.005
    if column.is_discrete or column.atoms:
        assert masses[points == summary.likeliest().numpy()[0]] > 0.95 * masses.max()


@pytest.mark.parametrize("name", SAMPLES)
def test_draws_are_possible_values(name):
    real, values, scales = SAMPLES[name], drawn(COLUMNS[name], 20_000, in_range=True), Scales([COLUMNS[name]])
    assert real.min() <= values.min() and values.max() <= real.max()
    assert OTHER not in scales.cells(values[None], np.ones((1, len(values)), bool)).level.numpy()
    if name in ("counts", "prices", "ratings"):
        assert (values == values.round(2 * (name == "prices"))).all()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.floats(-30, 30), st.floats(-3, 9))
def test_a_whole_number_has_its_cell_s_mass_however_narrow_or_remote(distance, log_deviation):
    column, deviation = Column("n", grid=Grid(1, 0, 9), scale=Scale(0, 1e9, 0, 1e-9)), np.exp(log_deviation)
    value = round(distance * deviation)
    found = probabilities(column, [value], ([0.0], [0.0], [deviation]), log=True)[0]
    near, far = scipy.stats.norm(0, deviation).logsf(abs(value) + np.array([-0.5, 0.5]))
    if abs(value) < 4000:  # Past that, a scale takes every value for equally wild.
        assert found == pytest.approx(near + np.log(-np.expm1(far - near)), rel=1e-3, abs=2e-3)
    assert np.isfinite(found)


@pytest.mark.parametrize(
    ("name", "value"), [("log-normal", -1), ("log-normal", 0), ("shares", 1.5), ("ratings", 6), ("doses", 0.3)]
)
def test_a_value_that_the_schema_has_no_place_for_is_told_apart(name, value):
    levels = Scales([COLUMNS[name]]).cells(np.array([[value, SAMPLES[name][0]]], float), np.ones((1, 2), bool)).level[0]
    assert levels[0] == OTHER and (levels[1] == BODY or levels[1] > OTHER)
