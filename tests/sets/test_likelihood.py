import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

tfd = tfp.distributions


@pytest.fixture(scope="module")
def model(tiny_model, make_sets):
    model = tiny_model(global_size=1)
    model.compile("adam")
    model.fit([30 * each + 100 for each in make_sets([3, 9, 20])], verbose=0)
    return model


def by_quadrature(model, entities):
    """log p(X) and its one-draw bound, through TFP's own distribution over a grid of z."""
    z, step = np.linspace(-12, 12, 2001, retstep=True)
    joint = tfd.TransformedDistribution(model.base(len(entities)), model.bijector)
    log_joint = joint.log_prob({"global_noise": z[:, None], "entities": entities}).numpy()
    bound = np.sum(stats.norm.pdf(z) * (log_joint - stats.norm.logpdf(z))) * step
    return special.logsumexp(log_joint) + np.log(step), bound


def test_importance_samples_raise_the_bound_to_the_marginal(model, make_sets):
    entities = 30 * make_sets([12], seed=1)[0] + 100
    marginal, bound = by_quadrature(model, entities)
    single = np.array([model.log_prob([entities], seed=seed)[0] for seed in range(300)])
    error = single.std() / np.sqrt(len(single))
    assert model.likelihood == "lower_bound"
    assert single.mean() == pytest.approx(bound, abs=4 * error)
    assert marginal - bound > 0.1
    assert model.log_prob([entities], importance_samples=50_000).numpy()[0] == pytest.approx(marginal, abs=0.03)


def test_density_integrates_to_one_in_the_units_of_the_data(model):
    axis, step = np.linspace(-200, 400, 50, retstep=True)
    points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 1, 2)
    assert np.exp(model.log_prob(points, importance_samples=1000)).sum() * step**2 == pytest.approx(1, abs=0.03)


def test_samples_follow_the_transformed_distribution(model):
    ours = model.sample(3000, 2, seed=0).numpy()
    theirs = tfd.TransformedDistribution(model.base(2), model.bijector).sample(3000, seed=(1, 2))["entities"].numpy()
    for feature in (lambda x: x[:, 0, 0], lambda x: x[:, 1, 1], lambda x: x[:, 0, 0] - x[:, 1, 0]):
        assert stats.ks_2samp(feature(ours), feature(theirs)).pvalue > 0.001


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(0, 99))
def test_score_ignores_row_order_padding_and_company(model, make_sets, sizes, seed):
    sets = [30 * each + 100 for each in make_sets(sizes, seed=seed)]
    alone = [model.log_prob([each[::-1]])[0] for each in sets]
    padded = np.full((len(sets), 41, 2), np.nan)
    for row, each in zip(padded, sets, strict=True):
        row[: len(each)] = each
    nested = tf.ragged.constant([each.tolist() for each in sets], tf.float64)
    for form in (sets, {"values": padded, "sizes": sizes}, nested):
        np.testing.assert_allclose(model.log_prob(form), alone, rtol=1e-5)


def test_decode_inverts_encode_for_mixed_sizes(model, make_sets):
    sets = [30 * each + 100 for each in make_sets([17, 1, 5, 16])]
    noise = model.encode(sets, seed=3)
    for decoded, entities in zip(model.decode(noise), sets, strict=True):
        np.testing.assert_allclose(decoded, entities, atol=1e-9)
    forward = model.bijector.forward(
        {"global_noise": noise["global_noise"][0].numpy(), "entities": noise["entities"][0].numpy()}
    )
    np.testing.assert_allclose(forward["entities"], sets[0], atol=1e-2)


def test_one_seed_gives_one_sample(model):
    first = model.sample(2, 5, seed=1)
    np.testing.assert_array_equal(first, model.sample(2, 5, seed=1))
    np.testing.assert_array_equal(first, tf.function(lambda: model.sample(2, 5, seed=1))())
    assert not np.allclose(first, model.sample(2, 5, seed=2))
    assert not np.allclose(model.sample(2, 5), model.sample(2, 5))
    assert model.sample(3, [4, 1, 9], seed=0).row_lengths().numpy().tolist() == [4, 1, 9]


def test_log_prob_is_differentiable_inside_a_graph(model):
    values = tf.constant(100 + 30 * np.random.default_rng(0).normal(size=(1, 4, 2)))

    @tf.function
    def slope(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            score = model.log_prob(values)
        return tape.gradient(score, values)

    step = np.zeros((1, 4, 2))
    step[0, 2, 1] = 0.2
    difference = (model.log_prob(values + step) - model.log_prob(values - step))[0] / 0.4
    assert slope(values)[0, 2, 1].numpy() == pytest.approx(difference.numpy(), rel=0.02)


def test_map_coordinates_keep_their_centimetres(tiny_model, make_sets):
    near, far = tiny_model(), tiny_model()
    sets = 0.01 * np.stack(make_sets([8] * 4))
    for model, offset in ((near, 0), (far, 5e6)):
        model.compile("sgd")
        model.fit(sets + offset, shuffle=False, verbose=0)
    np.testing.assert_allclose(far.log_prob(sets + 5e6), near.log_prob(sets), rtol=1e-4)
    np.testing.assert_allclose(far.sample(2, 9, seed=0) - 5e6, near.sample(2, 9, seed=0), atol=1e-6)


def test_absurd_values_score_low_and_never_nan(model):
    scores = model.log_prob(np.array([1e2, 1e6, 1e30, 1e300])[:, None, None] * np.ones((1, 3, 2))).numpy()
    assert scores[0] > scores[1] >= scores[2] >= scores[3] == -np.inf


@pytest.mark.parametrize(
    ("options", "condition"), [({"num_classes": 3}, [2, 0]), ({"condition_size": 2}, [[0.5, 1.0], [-2.0, 0.0]])]
)
def test_a_bound_condition_and_mask_score_each_set_as_alone(tiny_model, options, condition):
    model, sizes = tiny_model(**options), [5, 2]
    bijector = model.bijector.given(condition=condition, mask=tf.sequence_mask(sizes))
    joint = tfd.TransformedDistribution(model.base(sizes), bijector)
    state = joint.sample(seed=(0, 1))
    with tf.GradientTape() as tape:
        scores = joint.log_prob(state)
    assert len(joint.trainable_variables) == len(model.trainable_variables)
    assert all(np.any(gradient) for gradient in tape.gradient(scores, joint.trainable_variables))
    for index, size in enumerate(sizes):
        own = {"global_noise": state["global_noise"][index], "entities": state["entities"][index, :size]}
        right, wrong = (
            tfd.TransformedDistribution(model.base(size), model.bijector.given(condition=condition[i])).log_prob(own)
            for i in (index, 1 - index)
        )
        assert right.numpy() == pytest.approx(scores[index].numpy(), abs=1e-4)
        assert abs(wrong - right) > 1e-2
