import numpy as np
import pandas as pd
import pytest

from tfp_setflow.estimators.report import compared
from tfp_setflow.estimators.sets.corpus import Corpus
from tfp_setflow.estimators.sets.screening import tamed
from tfp_setflow.training import schedule


def test_whole_values_are_spread_evenly_over_their_step():
    rng = np.random.default_rng(0)
    corpus = Corpus([rng.integers(20, size=(500, 1)).astype(float) for _ in range(8)], None, None)
    drawn = np.concatenate(corpus.draw(np.arange(8), 500, rng))
    np.testing.assert_array_equal(np.sort(drawn.round(), 0), np.sort(corpus.rows, 0))
    assert (drawn - drawn.round()).std() == pytest.approx(12**-0.5, rel=0.03)


def test_a_batch_holds_subsets_of_the_chosen_sets():
    sets = [100 * index + np.linspace(0, 1, size)[:, None] for index, size in enumerate([3, 50, 9])]
    batch = Corpus(sets, np.array([2, 0, 1]), None).batch(np.array([1, 0]), 5, np.random.default_rng(0))
    assert (batch.sizes.tolist(), batch.condition.tolist()) == ([5, 3], [0, 2])
    assert np.round(batch.values[..., 0] / 100).tolist() == [[1] * 5, [0] * 5]


def test_wild_codes_are_left_out_but_long_tails_and_rare_events_stay():
    rng = np.random.default_rng(0)
    sets = [np.column_stack([rng.lognormal(0, 1.5, n), rng.random(n) < 0.01]) for n in [1, 5, 40] * 30]
    assert sum(map(len, tamed(sets))) == 1380
    sets = [rng.normal(0, 1, (n, 2)) for n in [1, 5, 40] * 30]
    sets[1][3, 0] = sets[2][0, 1] = 99999
    kept = np.concatenate(tamed(sets))
    assert len(kept) == 1378 and kept.max() < 10


def test_a_lead_s_margin_is_over_sets():
    leads = np.array([1.0, 2, 6])
    scores = compared(pd.DataFrame({"model": 4 * leads, "baseline": 0.0}), np.full(3, 4))["scores"]
    assert scores["baseline"] == pytest.approx([0, 3, 2 * leads.std(ddof=1) / np.sqrt(3)])


@pytest.mark.parametrize(("seconds", "last"), [(20, 41), (500, 100)])
def test_steps_are_cut_only_where_time_runs_out(monkeypatch, seconds, last):
    pace, step = schedule.Pace(100, seconds), 0
    monkeypatch.setattr(schedule.time, "monotonic", lambda: 30 + step / 2)
    while step < pace.last_step(step):
        step += 1
    assert step == last
