import json

import numpy as np
import pandas as pd
import pytest
from commands import run

from experiments.support import players

pytestmark = pytest.mark.slow


def test_the_judges_of_players_tell_fresh_ones_from_shuffled_ones_and_from_copies(groups_dir):
    table = pd.read_parquet(groups_dir / "baseball_train.parquet")
    first, second = (table[table.playerID % 8 == part] for part in range(2))
    shuffled = second.assign(yearID=np.random.default_rng(0).permutation(second.yearID))
    assert players.detection(first, second) < 0.56 < 0.85 < players.detection(first, shuffled)
    assert players.distances(first, first).max() < 1e-4 < np.quantile(players.distances(first, second), 0.05)


def test_wages_are_filled_better_than_by_their_mean(groups_dir, tmp_path):
    result = run(
        "tables", tmp_path, f"--data_dir={groups_dir}", "--tasks=wages", "--split=validation", "--max_steps=30"
    )
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "runs/tables/wages.json").read_text())
    assert figures["RMSE"] < 0.35 and 0.8 < figures["coverage of 90% intervals"] < 0.96  # Their deviation is 0.48.
