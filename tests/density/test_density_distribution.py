"""`SetDensity.distribution`, on stored models."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from numpy.testing import assert_allclose, assert_array_equal

import tfp_setflow as sf

tfd = tfp.distributions
SEED = (0, 7)


@functools.cache
def stored(name):
    return sf.SetDensity.load(Path(__file__).parents[1] / "release" / "stored" / f"{name}.keras")


def cells_of(table, sets, size):
    """A DataFrame of sets of one size as events, in the types that pandas has."""
    cells = {name: table[name].to_numpy().reshape(-1, size) for name in sets.dtype}
    return {name: values if sets.event_shape[name].rank else values[:, 0] for name, values in cells.items()}


def test_a_table_draws_and_scores_as_the_estimator_does():
    density = stored("v6_table")
    sets = density.distribution(3)
    assert sets.likelihood == "lower_bound"
    assert (sets.event_shape["day"], sets.event_shape["crew"], sets.batch_shape) == ([3], [], [])
    assert (sets.dtype["cost"], sets.dtype["day"], sets.dtype["passed"]) == (tf.float64, tf.string, tf.string)

    drawn = sets.sample(20, seed=SEED)
    table = density.sample(20, 3, random_state=7)
    cells = cells_of(table, sets, 3)
    assert table["cost"].isna().any()
    for name in ("temp", "cost", "crew"):
        assert_allclose(drawn[name], cells[name].astype(float), rtol=1e-6)
    assert_array_equal(drawn["tool"].numpy().astype(str), cells["tool"])
    assert_array_equal(pd.to_datetime(drawn["day"].numpy().astype(str).ravel()), pd.to_datetime(table["day"]))

    expected = density.score_samples(table)
    assert_allclose(sets.log_prob(drawn), expected, rtol=1e-5)
    assert_allclose(sets.log_prob(cells), expected, rtol=1e-5)
    assert_allclose(sets.log_prob({name: part.numpy() for name, part in drawn.items()}), expected, rtol=1e-5)


def test_a_table_in_blocks(monkeypatch):
    sets = stored("v6_table").distribution(3)
    drawn = sets.sample([2, 3], seed=SEED)
    scores = sets.log_prob(drawn)
    assert scores.shape == (2, 3)
    monkeypatch.setattr("tfp_setflow.tables.distribution._BLOCK_ROWS", 12)
    assert_allclose(sets.sample([2, 3], seed=SEED)["temp"], drawn["temp"], rtol=1e-6)
    assert_allclose(sets.log_prob(drawn), scores, rtol=1e-5)


def test_classes_are_the_batch_of_a_table():
    density = stored("v6_label")
    sets = density.distribution(3, ["night", "day"])
    table = density.sample(2, 3, ["night", "day"], random_state=7)
    drawn = sets.sample(seed=SEED)
    assert_allclose(sets.log_prob(drawn), density.score_samples(table), rtol=1e-5)
    assert_allclose(sets[1].log_prob(drawn), density.score_samples(table, "day"), rtol=1e-5)
    assert_allclose(density.distribution(3, tf.constant("day")).log_prob(drawn), sets[1].log_prob(drawn))


def test_a_table_under_a_tape_and_in_a_graph():
    sets = stored("v6_label").distribution(3, "day")
    drawn = sets.sample(2, seed=SEED)
    weight = tf.Variable(2.0, dtype=tf.float64)

    def weighted(sets):
        return weight * sets.log_prob(sets.sample(2, seed=SEED))

    for function in (weighted, tf.function(weighted)):
        with tf.GradientTape() as tape:
            total = function(sets)
        assert_allclose(tape.gradient(total, weight), np.sum(sets.log_prob(drawn)), rtol=1e-5)
    assert sets.trainable_variables == ()
    with pytest.raises(ValueError, match="without jit_compile"):
        tf.function(weighted, jit_compile=True)(sets)


@pytest.mark.parametrize("is_auto_batched", [False, True])
def test_a_table_inside_a_joint_distribution(is_auto_batched):
    density = stored("v6_label")
    prior = tfd.Categorical(probs=[0.3, 0.7])
    classes = density.classes_
    parts = {"shift": prior, "table": lambda shift: density.distribution(3, tf.gather(classes, shift), dtype="float32")}
    joint = tfd.JointDistributionNamed(parts)
    if is_auto_batched:
        with pytest.raises(ValueError, match="use_vectorized_map=False"):
            tfd.JointDistributionNamedAutoBatched(parts).sample(6, seed=SEED)
        joint = tfd.JointDistributionNamedAutoBatched(parts, use_vectorized_map=False)
    drawn = joint.sample(6, seed=SEED)
    of_tables = density.distribution(3, classes[drawn["shift"]]).log_prob(drawn["table"])
    assert_allclose(joint.log_prob(drawn), prior.log_prob(drawn["shift"]).numpy() + of_tables, rtol=1e-5)


def test_a_flow_draws_and_scores_as_the_estimator_does():
    density = stored("v1_labelled")
    classes = ["night", "day"]
    sets = density.distribution(5, classes)
    assert sets.reparameterization_type == tfd.NOT_REPARAMETERIZED, "its samples are rounded"
    table = density.sample(2, 5, classes, random_state=7)
    drawn = sets.sample(seed=SEED)
    assert_array_equal(np.reshape(drawn, (10, 2)), table[list(density.schema_.names)])
    expected = density.score_samples(table)
    # For a latent flow the estimator draws z in another way, so these are two estimates of one density a row.
    assert_allclose(sets.copy(importance_samples=4096).log_prob(drawn) / 5, expected / 5, atol=0.05)
    assert density.distribution(y="day").event_shape == [density._density.record.set_size, 2]


def test_a_flow_without_a_reference_has_the_very_scores_of_the_estimator(tiny_model):
    density = sf.SetDensity.load(tiny_model(num_classes=3))
    arrays = np.random.default_rng(0).normal(size=(2, 4, 2))
    expected = density.score_samples(arrays, [2, 0])
    assert_allclose(density.distribution(4, [2, 0]).log_prob(arrays), expected, rtol=1e-6)
    assert_allclose(density.distribution(4, tf.constant([2, 0])).log_prob(arrays), expected, rtol=1e-6)


MISTAKES = {
    "pass `y`, with one or more of day, night": lambda: stored("v6_label").distribution(3),
    "`y` is 'dawn'": lambda: stored("v6_label").distribution(3, "dawn"),
    "must hold the model's classes": lambda: stored("v6_label").distribution(3, tf.constant(["day", "dawn"])),
    "tf.gather turns indices into classes": lambda: stored("v6_label").distribution(3, tf.constant(0)),
    "has no classes": lambda: stored("v6_table").distribution(3, "day"),
    "size is 0": lambda: stored("v6_table").distribution(0),
    "score_samples takes a DataFrame": lambda: stored("v6_table").distribution(3).log_prob(pd.DataFrame()),
    "must be a dict of": lambda: stored("v6_table").distribution(3).log_prob({"temp": [1.0, 2.0, 3.0]}),
    "must end in 3": lambda: score(temp=[1.0, 2.0]),
    "must hold strings": lambda: score(tool=tf.zeros(3)),
    "holds infinity": lambda: score(temp=tf.constant([1.0, np.inf, 1.0])),
    "past the limit": lambda: stored("v6_table").distribution(10**6).sample(10**3),
}


def score(**cells):
    usual = {"temp": [25.0] * 3, "cost": [0.0] * 3, "tool": ["saw"] * 3}
    return stored("v6_label").distribution(3, "day").log_prob(usual | cells)


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_say_what_would_work(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
