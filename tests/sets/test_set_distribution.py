"""`SetFlow.distribution`, and the model's own methods under a tape, in a graph and under XLA."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from bijector_cases import assert_close, assert_reached

import tfp_setflow as sf
from tfp_setflow.models.architecture import Architecture, Layer

tfd = tfp.distributions
SEED = (0, 7)
SETS = np.random.default_rng(0).normal(size=(3, 4, 2)).astype(np.float32)
FEATURES = np.random.default_rng(1).normal(size=(3, 2)).astype(np.float32)
MODES = {
    "eager": lambda function: function,
    "graph": tf.function,
    "xla": tf.function(jit_compile=True),
}


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(condition_size=2)


@pytest.fixture(scope="module")
def labelled(tiny_model):
    return tiny_model(num_classes=3)


@pytest.fixture(scope="module")
def shifted():
    """Its entities are standard normal about the mean of their class."""
    layers = (Layer.of(sf.bijectors.ActNorm, "entities", size=2),)
    return sf.SetFlow(2, Architecture(0, layers), num_classes=2, shifts_by_class=True)


def test_it_has_the_density_and_the_draws_of_a_closed_form(shifted):
    means = shifted.bijector.given([0, 1]).forward({"global_noise": tf.zeros([0]), "entities": tf.zeros([1, 2])})
    means = means["entities"]  # [classes, 1, D]
    truth = tfd.Independent(tfd.Normal(means + tf.zeros([4, 2]), 1.0), 2)
    sets = shifted.distribution(4, [0, 1])
    assert (sets.batch_shape, sets.event_shape, sets.dtype) == (truth.batch_shape, truth.event_shape, truth.dtype)
    assert sets.likelihood == "exact"
    assert_close(sets.log_prob(SETS[:, None]), truth.log_prob(SETS[:, None]), 1e-5)
    draws = sets.sample(2000, seed=SEED)
    assert_close(np.mean(draws, 0), truth.mean(), 0.1)
    assert_close(np.std(draws, 0), truth.stddev(), 0.1)
    assert abs(np.corrcoef(draws[:, 0, 0, 0], draws[:, 1, 0, 0])[0, 1]) < 0.1, "each member has its own noise"

    shares = tfd.Categorical(probs=[0.3, 0.7])
    mixture = tfd.MixtureSameFamily(shares, sets)
    assert_close(mixture.log_prob(SETS), tfd.MixtureSameFamily(shares, truth).log_prob(SETS), 1e-5)
    assert mixture.sample(5, seed=SEED).shape == (5, 4, 2)


def test_it_answers_as_its_model_does(model):
    sets = model.distribution(4, FEATURES, importance_samples=3, seed=5)
    assert sets.likelihood == "lower_bound"
    assert "lower_bound" in str(sets)
    assert_close(sets.log_prob(SETS), model.log_prob(SETS, FEATURES, importance_samples=3, seed=5), 0)
    assert_close(sets.prob(SETS), np.exp(sets.log_prob(SETS)), 1e-6)
    assert_close(sets.sample(seed=SEED), model.sample(3, 4, FEATURES, seed=7), 1e-6)


def test_batches_broadcast_and_slice(model):
    sets = model.distribution([[4], [2]], FEATURES)
    assert (sets.batch_shape, sets.event_shape) == ([2, 3], [4, 2])
    scores = sets.log_prob(SETS)
    assert_close(scores[1], model.log_prob(SETS[:, :2], FEATURES), 1e-5)
    assert_close(sets[1, 1:].log_prob(SETS[1:]), scores[1, 1:], 1e-5)
    assert_close(sets[..., None][0, 2].log_prob(SETS[2]), scores[0, 2:], 1e-5)
    draws = sets[1].sample([5, 1], seed=SEED)
    assert draws.shape == (5, 1, 3, 4, 2)
    assert np.all(draws[..., :2, :])
    assert not np.any(draws[..., 2:, :])
    assert model.distribution(4, FEATURES[0])[None].batch_shape == [1]


def test_a_large_offset_is_not_rounded_away(tiny_model):
    model = tiny_model(global_size=2, normalize="center")
    far = SETS.astype(float) + 1e9
    assert_close(model.distribution(4).log_prob(far), model.log_prob(SETS), 1e-4)
    assert model.distribution(4, dtype="float64").sample(seed=SEED).dtype == tf.float64


@pytest.mark.parametrize("mode", MODES)
def test_scores_and_gradients_in_each_mode(model, mode):
    @MODES[mode]
    def score(sets, value):
        with tf.GradientTape() as tape:
            tape.watch([value, sets.condition])
            scores = sets.log_prob(value)
        return scores, tape.gradient(scores, [value, sets.condition, *sets.trainable_variables])

    scores, (of_value, of_condition, *of_weights) = score(
        model.distribution(4, tf.constant(FEATURES)), tf.constant(SETS)
    )
    assert_close(scores, model.log_prob(SETS, FEATURES), 1e-5)
    assert len(of_weights) == len(model.trainable_weights)
    assert_reached(of_weights)
    step = 0.003 * np.random.default_rng(2).normal(size=SETS.shape)
    moves = [model.log_prob(SETS + sign * step, FEATURES + sign * step[:, 0]) for sign in (1, -1)]
    slopes = np.sum(of_value * step, (1, 2)) + np.sum(of_condition * step[:, 0], 1)
    np.testing.assert_allclose(slopes, (moves[0] - moves[1]) / 2, atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_samples_are_reparameterized(shifted, mode):
    @MODES[mode]
    def draw(sets):
        with tf.GradientTape() as tape:
            drawn = sets.sample(5, seed=SEED)
        return drawn, tape.gradient(drawn, shifted._padded_flow.condition.layers[0].weight.value)

    sets = shifted.distribution(4, 1)
    assert sets.reparameterization_type == tfd.FULLY_REPARAMETERIZED
    drawn, of_means = draw(sets)
    assert drawn.shape == (5, 4, 2)
    assert_close(of_means, np.array([[0, 0], [20, 20]]), 1e-5)


def test_a_tape_traces_no_graph(tiny_model):
    """The gradient of the graphs for any shape takes minutes to trace."""
    model = tiny_model()
    with tf.GradientTape() as tape:
        loss = model.log_prob(model.sample(2, 3, seed=0)) + model.log_prob([SETS[0], SETS[1, :1]])
    assert_reached(tape.gradient(loss, model.trainable_weights))
    assert model._graphs.log_prob.experimental_get_tracing_count() == 0
    assert model._graphs.sample.experimental_get_tracing_count() == 0


@pytest.mark.parametrize("mode", ["graph", "xla"])
def test_the_model_scores_and_samples_in_a_graph(tiny_model, mode):
    model = tiny_model(num_classes=3, normalize="scale")
    labels = tf.constant([2, 0, 1])
    padded = {"values": SETS.copy(), "sizes": np.array([4, 1, 3])}
    padded["values"][1, 1:] = np.nan

    @MODES[mode]
    def ask(sets, padded, labels):
        return model.log_prob(sets, labels), model.log_prob(padded, labels), model.sample(3, 4, labels)

    whole, of_padded, drawn = ask(SETS, padded, labels)
    assert_close(whole, model.log_prob(SETS, labels), 1e-5)
    assert_close(of_padded, model.log_prob(padded, labels), 1e-5)
    assert drawn.shape == (3, 4, 2)
    assert not np.allclose(drawn, ask(SETS, padded, labels)[2]), "without a seed, each call draws anew"
    if mode == "xla":
        assert np.isnan(ask(SETS, padded, tf.constant([2, 3, 1]))[0]).tolist() == [False, True, False]
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match="class label from 0 to 2"):
            ask(SETS, padded, tf.constant([2, 3, 1]))
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"set \[1\] holds NaN or infinity in row \[1\]"):
            ask(padded["values"], padded, labels)


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sizes_that_only_a_running_graph_knows(labelled, xla):
    @tf.function(input_signature=[tf.TensorSpec([None, None, 2]), tf.TensorSpec([None], tf.int32)], jit_compile=xla)
    def ask(sets, labels):
        count, size = tf.unstack(tf.shape(sets)[:2])
        given = labelled.distribution(size, labels)
        return given.log_prob(sets), given.sample(2, seed=SEED), labelled.sample(count, size, labels, seed=0)

    scores, drawn, of_model = ask(SETS, [2, 0, 1])
    assert_close(scores, labelled.log_prob(SETS, [2, 0, 1]), 1e-5)
    assert (drawn.shape, of_model.shape) == ((2, 3, 4, 2), (3, 4, 2))


def test_without_a_seed_a_bound_draws_anew(model):
    score = tf.function(model.distribution(4, FEATURES, seed=None).log_prob)
    assert not np.allclose(score(SETS), score(SETS))


@pytest.mark.parametrize("kind", ["JointDistributionCoroutine", "JointDistributionCoroutineAutoBatched"])
def test_inside_a_joint_distribution(model, kind):
    prior = tfd.Sample(tfd.Normal(0.0, 1.0), 2)

    @getattr(tfd, kind)
    def joint():
        features = yield tfd.JointDistributionCoroutine.Root(prior)
        points = yield model.distribution(4, features)
        yield tfd.Normal(tf.reduce_mean(points, [-2, -1]), 0.1)

    features, points, reading = joint.sample(3, seed=SEED)
    assert points.shape == (3, 4, 2)
    expected = prior.log_prob(features) + model.log_prob(points, features)
    expected += tfd.Normal(np.mean(points, (1, 2)), 0.1).log_prob(reading)
    assert_close(joint.log_prob([features, points, reading]), expected, 1e-4)


def test_it_copies_pickles_and_crosses_a_function(model):
    through = tf.function(lambda sets: sets[1:])
    for features in (FEATURES, FEATURES + 1):
        returned = through(model.distribution(4, features))
        assert_close(returned.log_prob(SETS[1:]), model.log_prob(SETS[1:], features[1:]), 1e-5)
    assert through.experimental_get_tracing_count() == 1

    sets = model.distribution(4, FEATURES)
    for clone in (copy.deepcopy(sets), pickle.loads(pickle.dumps(sets))):
        with tf.GradientTape():
            assert_close(clone.log_prob(SETS), sets.log_prob(SETS), 1e-6)
        assert clone.trainable_variables[0] is not sets.trainable_variables[0]


def test_a_condition_that_is_a_variable_stays_one(model):
    features = tf.Variable(FEATURES)
    sets = model.distribution(4, features)
    features.assign(FEATURES + 1)
    assert_close(sets.log_prob(SETS), model.log_prob(SETS, FEATURES + 1), 0)
    assert any(variable is features for variable in sets.trainable_variables)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["v1_sorted", "v1_student", "v1_continuous"])
def test_other_laws_and_layers_compile(name):
    model = sf.load(Path(__file__).parents[1] / "models" / "stored" / f"{name}.keras")
    sets = model.distribution(5, np.zeros(model.condition_size) if model.condition_size else None)

    @tf.function(jit_compile=True)
    def draw_and_score():
        drawn = sets.sample(1000, seed=SEED)
        return drawn, sets.log_prob(drawn[:3])

    drawn, scores = draw_and_score()
    assert_close(scores, sets.log_prob(drawn[:3]), 1e-3)
    usual = sets.sample(1000, seed=SEED)
    quartiles = [np.quantile(each, [0.25, 0.5, 0.75], axis=(0, 1)) for each in (drawn, usual)]
    np.testing.assert_array_less(np.abs(quartiles[0] - quartiles[1]) / np.ptp(quartiles[1], axis=0), 0.2)


MISTAKES = {
    "needs a condition": lambda model: model.distribution(4),
    "takes 2 features": lambda model: model.distribution(4, [1.0, 2.0, 3.0]),
    "whole number of entities": lambda model: model.distribution(0, FEATURES),
    "must end in": lambda model: model.distribution(5, FEATURES).log_prob(SETS),
    "do not broadcast": lambda model: model.distribution([4, 3], FEATURES),
    "does not broadcast": lambda model: model.distribution(4, FEATURES).log_prob(SETS[:2]),
    "must be float32 or float64": lambda model: model.distribution(4, FEATURES, dtype="int32"),
    "XLA needs sets as one array": lambda model: MODES["xla"](model.log_prob)([SETS[0], SETS[1, :2]], FEATURES[:2]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_say_what_would_work(model, message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message](model)


def test_xla_refuses_the_search_for_a_pose(tiny_model):
    with pytest.raises(ValueError, match="without jit_compile"):
        MODES["xla"](tiny_model(3, normalize="pose").log_prob)(tf.zeros([1, 4, 3]))


def test_a_surface_refuses_to_be_vectorized(stored_scans):
    sets = stored_scans("plain").distribution(100)
    with pytest.raises(ValueError, match="use_vectorized_map=False"):
        tf.vectorized_map(sets.log_prob, tf.zeros([2, 100, 3]))
