import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_setflow as sf
from tfp_setflow.io import streaming


@pytest.fixture
def shards(tmp_path):
    """Ten files of three sets, each of which is full of its own number."""
    for shard in range(10):
        names = range(3 * shard, 3 * shard + 3)
        np.savez(tmp_path / f"{shard}.npz", *(np.full((2 + name % 4, 2), name) for name in names))
    return tmp_path


def names(dataset):
    return [int(rows[0, 0]) for rows in dataset]


def test_each_pass_gives_every_set_once_in_an_order_of_the_seed(shards):
    dataset = sf.stream_sets(shards, seed=1)
    first, second = names(dataset), names(dataset)
    assert sorted(first) == sorted(second) == names(sf.stream_sets([shards], shuffle=False)) == list(range(30))
    assert second != first == names(sf.stream_sets(shards, seed=1))


def test_files_are_read_only_when_their_sets_are_due(shards, monkeypatch):
    dataset, read, gather = sf.stream_sets(shards), [], streaming.read_sets
    monkeypatch.setattr(streaming, "read_sets", lambda paths, *rest: read.append(paths) or gather(paths, *rest))
    names(dataset.take(12))
    assert len(read) == 4


def test_a_model_trains_on_a_stream(shards, tiny_model):
    model = tiny_model()
    model.compile("adam")
    assert np.isfinite(model.fit(sf.stream_sets(shards), epochs=2, verbose=0).history["loss"]).all()
    assert model.optimizer.iterations.numpy() == 2 * 4, "sizes 2, 3, 4 and 5 make four buckets"


def test_tables_are_read_by_their_column_names_and_a_bad_one_is_named(tmp_path):
    table = pd.DataFrame({"run": list("aab"), "u": [1, 2, 3], "v": [4, 5, 6]})
    table.to_csv(tmp_path / "0.csv", index=False)
    table[["v", "run", "u"]].to_csv(tmp_path / "1.csv", index=False, sep=";")
    sets = [rows.numpy().tolist() for rows in sf.stream_sets(tmp_path, set_column="run", shuffle=False)]
    assert sets == 2 * [[[1, 4], [2, 5]], [[3, 6]]]
    table[["run", "u"]].to_csv(tmp_path / "2.csv", index=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"2\.csv.*'v'"):
        list(sf.stream_sets(tmp_path, set_column="run"))
