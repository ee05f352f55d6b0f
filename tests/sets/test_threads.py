import threading

import joblib
import numpy as np
import pytest
import tensorflow as tf

from tfp_setflow.sets import threads


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: [])


@pytest.mark.parametrize(("entities", "sizes"), [(10, [7]), (1200, [3, 4]), (10**6, [2, 2, 3])])
def test_only_a_large_batch_is_shared_and_its_order_stays(three_cores, entities, sizes):
    calls = {}
    side_by_side = threading.Barrier(len(sizes))

    def double(values):
        calls[threading.get_ident()] = len(values)
        side_by_side.wait(60)
        return 2 * values

    np.testing.assert_array_equal(threads.in_threads(double, entities, tf.range(7)), 2 * np.arange(7))
    assert sorted(calls.values()) == sizes


def test_scores_and_samples_do_not_depend_on_the_cores(three_cores, tiny_model, monkeypatch):
    model = tiny_model(num_classes=3)
    labels = [0, 1, 2, 1]
    alone = model.sample(4, [9, 10, 9, 10], labels, seed=0)
    scores = model.log_prob(alone, labels, importance_samples=2)
    monkeypatch.setattr(threads, "_LEAST_ENTITIES", 1)
    np.testing.assert_allclose(model.sample(4, [9, 10, 9, 10], labels, seed=0).values, alone.values, atol=1e-5)
    np.testing.assert_allclose(model.log_prob(alone, labels, importance_samples=2), scores, rtol=1e-5)
