"""The laws that rules have cut, against enumeration and against their own samples."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf
from untrained import Untrained

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.distributions.column_laws import ColumnLaws
from tfp_setflow.tables.row_sampling import DrawOptions
from tfp_setflow.tables.table_model import draw_cells, score_cells

RULES = ["a <= b", "total = a + b", "kind fixes the gaps of extra", "extra <= b"]


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    a, b = np.sort(rng.integers(4, size=(2, 600)), 0)
    kind = rng.choice(["x", "y"], 600, p=[0.6, 0.4])
    extra = np.where(kind == "x", np.nan, rng.integers(b + 1))
    cells = {"id": np.arange(600) // 3, "total": a + b, "b": b, "a": a, "extra": extra, "kind": kind}
    return Untrained(pd.DataFrame(cells), RULES)


def lone_rows(case, values):
    own = Records.of(np.ones((len(values), 1)))
    return case.model.part(TableSets(Records.of(values), own), is_own=False)


@pytest.fixture(scope="module")
def every_row(case):
    """With their masses. 99 stands for all that the schema does not allow for."""
    small = [0, 1, 2, 3, np.nan, 99]
    rows = np.array(list(itertools.product([*range(7), np.nan, 99], small, small, small, [0, 1, np.nan, 99])))
    return rows, np.exp(score_cells(*lone_rows(case, rows), in_sequence=True).astype(float).sum(1))


def keep_rules(rows):
    total, b, a, extra, kind = rows.T
    return (total < 99) & (a <= b) & (total == a + b) & np.where(np.isnan(extra), kind == 0, (kind == 1) & (extra <= b))


def test_the_masses_of_all_rows_add_up_to_1(case, every_row):
    rows, masses = every_row
    assert case.schema.columns[-1].categories[0] == "x"
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    is_plain = (rows[:, :3] < 99).all(1) & (rows[:, 3] != 99) & (rows[:, 4] < 2)
    assert 0 < masses[is_plain & ~keep_rules(rows)].sum() < 1e-5


def test_rows_are_drawn_as_often_as_their_likelihood_says(case, every_row):
    rows, masses = every_row
    count = 40_000
    part = lone_rows(case, np.full((count, 5), np.nan))
    drawn = draw_cells(*part, np.ones((count, 5), bool), 0, DrawOptions(in_sequence=True))
    assert keep_rules(drawn).all()
    kept = rows[keep_rules(rows)]
    times = np.array([np.isclose(drawn, row, equal_nan=True).all(1).sum() for row in kept])
    expected = count * masses[keep_rules(rows)] / masses[keep_rules(rows)].sum()
    assert len(kept) == 40 and np.abs((times - expected) / np.sqrt(expected)).max() < 4


@pytest.mark.parametrize("lower", [-12.0, 0.5, 12.0])
def test_a_draw_far_in_a_tail_follows_the_truncated_normal(lower):
    uniform = np.linspace(0.05, 0.95, 7)
    zeros = tf.zeros([1, 7, 1])
    origin = tf.zeros([1, 7], tf.float64)
    laws = ColumnLaws([zeros], origin, origin + 1, zeros, zeros, zeros)
    ends = tf.stack([origin + lower, origin + lower + 3])
    _, places = laws.sample(tf.constant(np.tile(uniform[None, :, None], 3)), [True], ends)
    assert places[0].numpy() == pytest.approx(scipy.stats.truncnorm(lower, lower + 3).ppf(uniform))
    mass = np.log(scipy.stats.norm.sf(abs(lower + 1.5) - 1.5) - scipy.stats.norm.sf(abs(lower + 1.5) + 1.5))
    assert laws.log_mass_between(ends).numpy() == pytest.approx(mass, rel=1e-4)
