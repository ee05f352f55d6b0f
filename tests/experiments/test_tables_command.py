import numpy as np
import pandas as pd
import pytest

from experiments.support import players

pytestmark = pytest.mark.slow


def test_the_judges_of_players_tell_fresh_ones_from_shuffled_ones_and_from_copies(groups_dir):
    table = pd.read_parquet(groups_dir / "baseball_train.parquet")
    first, second = (table[table.playerID % 8 == part] for part in range(2))
    shuffled = second.assign(yearID=np.random.default_rng(0).permutation(second.yearID))
    assert players.detection(first, second) < 0.56 < 0.85 < players.detection(first, shuffled)
    assert players.distances(first, first).max() < 1e-4 < np.quantile(players.distances(first, second), 0.05)
