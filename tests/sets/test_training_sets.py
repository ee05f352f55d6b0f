import numpy as np
import pandas as pd
import pytest

from tfp_setflow.sets.normalization import Normalization
from tfp_setflow.sets.screening import without_wild_rows
from tfp_setflow.sets.training_sets import TrainingSets
from tfp_setflow.training.report import compared
from tfp_setflow.training.splits import IGNORED_BITS, fingerprint


def test_whole_values_are_spread_evenly_over_their_step():
    rng = np.random.default_rng(0)
    corpus = TrainingSets([rng.integers(20, size=(500, 1)).astype(float) for _ in range(8)], None, Normalization())
    drawn = np.concatenate(corpus.draw(np.arange(8), 500, rng))
    np.testing.assert_array_equal(np.sort(drawn.round(), 0), np.sort(corpus.rows, 0))
    assert (drawn - drawn.round()).std() == pytest.approx(12**-0.5, rel=0.03)


def test_a_batch_holds_subsets_of_the_chosen_sets():
    sets = [100 * index + np.linspace(0, 1, size)[:, None] for index, size in enumerate([3, 50, 9])]
    corpus, chosen = TrainingSets(sets, np.array([2, 0, 1]), Normalization()), np.array([1, 0])
    drawn = corpus.draw(chosen, 5, np.random.default_rng(0))
    assert [np.round(rows[:, 0] / 100).tolist() for rows in drawn] == [[1] * 5, [0] * 3]
    assert corpus.labels_of(chosen).tolist() == [0, 2]


def test_wild_codes_are_left_out_but_long_tails_and_rare_events_stay():
    rng = np.random.default_rng(0)
    sets = [np.column_stack([rng.lognormal(0, 1.5, n), rng.random(n) < 0.01]) for n in [1, 5, 40] * 30]
    assert sum(map(len, without_wild_rows(sets))) == 1380
    sets = [rng.normal(0, 1, (n, 2)) for n in [1, 5, 40] * 30]
    sets[1][3, 0] = sets[2][0, 1] = 99999
    kept = np.concatenate(without_wild_rows(sets))
    assert len(kept) == 1378 and kept.max() < 10


def test_a_lead_s_margin_is_over_sets():
    leads = np.array([1.0, 2, 6])
    scores = compared(pd.DataFrame({"model": 4 * leads, "baseline": 0.0}), np.full(3, 4))["scores"]
    assert scores["baseline"] == pytest.approx([0, 3, 2 * leads.std(ddof=1) / np.sqrt(3)])


def test_a_set_is_known_again_after_its_last_digit_has_changed():
    rows = np.append(np.random.default_rng(0).lognormal(0, 9, 598), [np.inf, 0]).reshape(-1, 3)
    reread = np.where(np.isfinite(rows) & (rows > 0), np.nextafter(rows, 0), rows)[::-1]
    assert fingerprint(reread) != fingerprint(rows)
    assert (
        fingerprint(reread, IGNORED_BITS)
        == fingerprint(rows, IGNORED_BITS)
        != fingerprint(rows * 1.000001, IGNORED_BITS)
    )
