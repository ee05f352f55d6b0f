import numpy as np
import pytest
import tensorflow as tf
from bijector_cases import (
    GLOBAL_SIZE,
    Case,
    assert_close,
    both_directions,
    jacobian_log_det,
    neighbor_mixture,
    randomize,
    sampled_mass,
)
from scipy import stats

from tfp_setflow import bijectors as sfb
from tfp_setflow.bijectors.base import Context, normal_log_prob


def local_case(size=2, dtype="float64", **options):
    """A mixture whose local components, which start with little weight, carry much of it."""
    bijector = randomize(neighbor_mixture(size, dtype=dtype, **options))
    bias = bijector._local.head.bias
    bias.assign(bias + 5 * np.eye(bias.shape[0], dtype=dtype)[:2].sum(0))
    return Case("local", dtype, size, bijector)


def entity_log_prob(bijector, value, mask, training=False):
    noise, log_det = bijector.inverse_and_log_det(value, mask=mask, training=training)
    return log_det + tf.reduce_sum(mask * normal_log_prob(noise["entities"]), -1)


def shortcut(bijector, value, mask):
    return bijector._score_entities(value, Context(value["global_noise"][:, :0], mask, training=True))[1]


def with_gradients(score, bijector, value, mask):
    with tf.GradientTape() as tape:
        tape.watch(value)
        result = score(bijector, value, mask)
    gradients = tape.gradient(result, [value, bijector.trainable_variables], unconnected_gradients="zero")
    return result, tf.nest.map_structure(tf.convert_to_tensor, gradients)


@pytest.mark.parametrize(("size", "sizes"), [(2, [12, 6, 3, 1]), (3, [9, 9]), (3, [2])])
def test_training_shortcut_equals_the_full_pass(size, sizes):
    case = local_case(size, training_stages=(5, 8))
    arguments = case.bijector, case.value((len(sizes),), max(sizes)), tf.sequence_mask(sizes, dtype=tf.float64)
    expected = with_gradients(lambda *given: entity_log_prob(*given, training=True), *arguments)
    assert_close(with_gradients(shortcut, *arguments), expected, 1e-8)


def test_training_shortcut_takes_any_set_size_in_one_graph():
    case = local_case()
    signature = [
        {"entities": tf.TensorSpec([None, None, 2], tf.float64), "global_noise": tf.TensorSpec([None, 2], tf.float64)},
        tf.TensorSpec([None, None], tf.float64),
    ]
    graph = tf.function(lambda *given: with_gradients(shortcut, case.bijector, *given), input_signature=signature)
    for sizes in ([1, 1], [5, 2], [9, 4]):
        arguments = case.value(set_size=max(sizes)), tf.sequence_mask(sizes, dtype=tf.float64)
        assert_close(graph(*arguments), with_gradients(shortcut, case.bijector, *arguments), 1e-9)


def test_a_stack_scores_through_the_shortcut():
    case = local_case()
    members = [sfb.MeanDeviation(2, "float64"), sfb.OnGlobalNoise(sfb.ActNorm(GLOBAL_SIZE, "float64"))]
    stack = sfb.Stack([randomize(members[0]), case.bijector, randomize(members[1])])
    value = case.value()
    mask = tf.sequence_mask([9, 7], dtype=tf.float64)
    actual = stack._score_entities(value, Context(case.condition(), mask, training=True))
    noise, _ = stack.inverse_and_log_det(value, mask=mask, training=True)
    assert_close(actual, (noise["global_noise"], entity_log_prob(stack, value, mask, training=True)), 1e-8)


def test_density_with_local_components_integrates_to_one():
    case = local_case(stages=(2,), training_stages=(2,), neighbors=1)
    noise = {**case.value((1000,), set_size=3), "global_noise": np.zeros(GLOBAL_SIZE)}

    def log_density(vectors):
        value = {**noise, "entities": vectors.reshape(-1, 3, 2)}
        return entity_log_prob(case.bijector, value, np.ones(3))

    draws = case.bijector.forward(noise)["entities"].numpy().reshape(-1, 6)
    assert sampled_mass(log_density, draws, power=17) == pytest.approx(1, abs=0.02)


@both_directions
def test_log_det_with_heavy_local_components(forward):
    case = local_case(3)
    value = case.value((1,))
    expected = jacobian_log_det(lambda copies: case.run(forward, copies, None)[0], value)
    assert_close(case.run(forward, value, None)[1][0], expected, 1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_drawing_has_the_law_of_the_bijection(dtype):
    case = local_case(3, dtype)
    noise = {**case.value((3000,)), "global_noise": tf.zeros([3000, GLOBAL_SIZE], dtype)}
    context = Context(case.condition((3000,)), tf.ones([3000, 9], dtype), drawing=True)
    drawn = tf.function(lambda: case.bijector._pass(True, noise, context)[0]["entities"], autograph=False)()
    mapped_back = case.run(False, {**noise, "entities": drawn}, None)[0]["entities"].numpy().reshape(-1, 3)
    assert all(stats.kstest(column, "norm").pvalue > 0.001 for column in mapped_back.T)
    np.testing.assert_allclose(np.cov(mapped_back.T), np.eye(3), atol=0.03)


def test_a_set_larger_than_a_block_makes_a_round_trip():
    case = local_case(3)
    value = case.value((1,), set_size=300)
    noise, log_det = case.run(False, value, None)
    assert_close(case.run(True, noise, None), (value, -log_det), 1e-8)


@pytest.mark.parametrize("score", [shortcut, entity_log_prob])
def test_repeated_and_collinear_entities_train(score):
    case = local_case(3, "float32")
    entities = np.stack([np.ones((9, 3)), np.linspace(0, 1, 9)[:, None] * [1, 0, 0]])
    value = {**case.value(), "entities": tf.constant(entities, tf.float32)}
    result, gradients = with_gradients(score, case.bijector, value, tf.ones([2, 9]))
    assert all(np.isfinite(each).all() for each in tf.nest.flatten([result, gradients]))


@pytest.mark.parametrize(("trained_size", "is_used"), [(5, False), (6, True)])
def test_local_network_is_used_only_if_training_sets_reached_it(trained_size, is_used):
    case = local_case()
    context = Context(case.condition(), tf.ones([2, trained_size], tf.float64), adapting=True)
    case.bijector._pass(False, case.value(set_size=trained_size), context)
    value = case.value()
    bias = case.bijector._local.head.bias
    before = case.run(False, value, None)[1]
    bias.assign(bias + 1)
    assert np.allclose(case.run(False, value, None)[1], before) != is_used
