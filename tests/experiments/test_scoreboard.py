import json

import numpy as np
import pytest
from commands import run
from sklearn.metrics import roc_auc_score

from experiments.support import duels, set_faults, sweep_tables


def test_duels_have_scikit_learn_s_auroc_and_margins_that_cover_chance():
    rng, is_odd, found = np.random.default_rng(0), np.arange(120) >= 60, []
    for _ in range(200):
        ours, theirs = is_odd + rng.normal(size=120) + rng.normal(size=(2, 120))
        pairs = duels.of_pairs("", ours.reshape(2, -1), theirs.reshape(2, -1))
        found.append([duels.of_ranking("", is_odd, ours, theirs), pairs])
    assert [each.ours for each in found[-1]] == pytest.approx([roc_auc_score(is_odd, ours)] * 2)
    np.testing.assert_allclose(
        np.mean([[each.outcome == "level" for each in two] for two in found], 0), 0.95, atol=0.04
    )
    assert [duels.Duel("", measure, 1, 2, 0.5).outcome for measure in ("RMSE", "R2")] == ["won", "lost"]


@pytest.mark.slow
def test_wages_are_filled_better_than_by_their_mean(groups_dir, tmp_path):
    result = run("scoreboard", tmp_path, f"--data_dir={groups_dir}", "--tasks=wages", "--seed=1", "--max_steps=30")
    assert result.returncode == 0, result.stderr
    duel, _ = json.loads((tmp_path / "runs/scoreboard/wages.json").read_text())["results"]
    assert max(duel["ours"], duel["rival"]) < 0.35  # Their deviation is 0.48.


def test_a_fault_changes_the_column_that_it_names_and_never_the_time():
    about = next(each for each in sweep_tables.TABLES if each.title == "EmplUK")
    table = about.read().query("firm <= 20").reset_index(drop=True)
    faults = set_faults.Faults.for_sweep(about, table, np.random.default_rng(0))
    assert faults.numbers == ["emp", "wage", "capital", "output"] and not faults.allows("mix")
    for kind in ("shift", "stretch", "gaps", "times_1_5", "times_10", "stuck", "own_column"):
        faulty, touched = faults.put_into(table, kind)
        is_changed = faulty.ne(table).groupby(table.firm).any()
        assert is_changed.idxmax(axis=1).tolist() == touched and (is_changed.sum(axis=1) == 1).all(), kind
    ratios = faults.put_into(table, "times_10")[0].emp / table.emp
    np.testing.assert_allclose(ratios.groupby(table.firm).prod(), 10)
