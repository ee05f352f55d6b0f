import numpy as np
import pytest
import tensorflow as tf
from benches import bench
from bijector_cases import GLOBAL_SIZE, assert_close, both_directions, jacobian_log_det, neighbor_mixture, randomize
from scipy import stats

from tfp_setflow.bijectors.base import Context, normal_log_prob
from tfp_setflow.bijectors.turned import Turned
from tfp_setflow.networks.headings import Headings
from tfp_setflow.networks.turns import TURNS, on_points, turned

WAYS = np.repeat([0, 5, 9], [36, 18, 6])  # which of the turns each shape has had
SHAPES = np.array([2 * bench(seed, 128)[:, :3] @ TURNS[way] for seed, way in enumerate(WAYS)])


def adapted(headings):
    headings.adapt(SHAPES.reshape(-1, 3), np.full(len(SHAPES), 128))
    return headings


@pytest.fixture(scope="module")
def bijector():
    """Its entities have a normal and one more attribute."""
    inner = randomize(neighbor_mixture(7, dtype="float64", paired=True, attributes=4, normals=3))
    bias = inner._local.head.bias
    bias.assign(bias + 5 * np.eye(bias.shape[0])[:2].sum(0))
    adapted((whole := Turned(inner, 7, GLOBAL_SIZE + 1, 3)).headings)
    return whole


def state(count, size=9):
    rng = np.random.default_rng(0)
    return {
        "entities": tf.constant(rng.normal(size=(count, size, 7))),
        "global_noise": tf.constant(rng.normal(size=(count, GLOBAL_SIZE + 1))),
    }


def test_the_turns_are_the_rotations_of_a_cube():
    products = (TURNS[:, None] @ TURNS).reshape(-1, 9)
    assert len(np.unique(products + 0.0, axis=0)) == len(TURNS) == 24
    np.testing.assert_allclose(np.linalg.det(TURNS), 1)
    points = np.random.default_rng(0).normal(size=(24, 8))
    np.testing.assert_allclose(turned(points, TURNS, 4), np.einsum("pi,pij->pj", points, on_points(TURNS, 8, 4)))


def test_shapes_are_brought_to_one_heading_with_their_mirror_across_the_first_axis():
    headings = adapted(Headings("float64"))
    found = headings(tf.constant(SHAPES), tf.ones(SHAPES.shape[:2], tf.float64)).numpy()
    (standard,) = np.unique(TURNS[WAYS] @ TURNS[found] + 0.0, axis=0)
    assert abs(standard[0, 0]) == 1
    numbers = tf.constant(stats.norm.ppf((np.arange(1000) + 0.5) / 1000))
    assert np.bincount(headings.of_number(numbers))[found[[0, 36, 54]]].tolist() == [600, 300, 100]


def test_small_sets_are_never_turned():
    (headings := Headings("float64")).adapt(SHAPES[:, :20].reshape(-1, 3), np.full(len(SHAPES), 20))
    assert not headings(tf.constant(SHAPES), tf.ones(SHAPES.shape[:2], tf.float64)).numpy().any()


@both_directions
def test_it_is_a_bijection_with_the_log_det_of_its_jacobian(bijector, forward):
    there, back = (bijector.forward_and_log_det, bijector.inverse_and_log_det)[:: 1 if forward else -1]
    moved, log_det = there(value := state(1))
    assert_close(back(moved), (value, -log_det), 1e-7)
    assert_close(log_det[0], jacobian_log_det(lambda copies: there(copies)[0], value), 1e-8)


def test_the_score_without_distribution_functions_is_that_of_the_full_pass(bijector):
    value = state(3)
    mask = tf.sequence_mask([9, 6, 2], dtype=tf.float64)
    noise, log_det = bijector.inverse_and_log_det(value, mask=mask)
    expected = noise["global_noise"], log_det + tf.reduce_sum(mask * normal_log_prob(noise["entities"]), -1)
    assert_close(bijector._score_entities(value, Context(mask[:, :0], mask, block=4)), expected, 1e-8)


def test_a_turned_shape_pays_for_its_heading_and_no_more(bijector):
    """The second heading is half as common as the first."""
    shape = np.hstack([SHAPES[0], np.random.default_rng(0).normal(size=(128, 4))])
    value = {"entities": tf.constant(shape @ on_points(TURNS[[0, 5]], 7, 3)), "global_noise": np.zeros((2, 3))}
    noise, log_det = bijector.inverse_and_log_det(value)
    assert_close(noise["entities"][0], noise["entities"][1], 1e-9)
    heading = bijector.headings.of_number(noise["global_noise"][:, -1]).numpy()
    low, high = bijector.headings.intervals(tf.float64).numpy()[:, heading]
    np.testing.assert_allclose(stats.norm.cdf(high) - stats.norm.cdf(low), [0.6, 0.3], atol=1e-5)
    assert np.diff(log_det) == pytest.approx(np.diff(np.log(high - low)))
