"""Our bijectors inside TFP's own distributions and compositions."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from bijector_cases import GLOBAL_SIZE, assert_close, assert_reached, coupling, log_prob, randomize, shared, stack
from scipy import stats

from tfp_setflow.distributions.entity_law import EntityLaw
from tfp_setflow.sets.padded_flow import joint_base

tfb = tfp.bijectors
tfd = tfp.distributions
SEED = (1, 2)


def shapes(value):
    return {name: tuple(part.shape) for name, part in value.items()}


def row_base(size):
    return tfd.Sample(tfd.Normal(0.0, 1.0), size)


def expected_log_prob(bijector, value, condition=None, sizes=None):
    count = value["entities"].shape[-2]
    mask = np.arange(count) < np.asarray(count if sizes is None else sizes)[..., None]
    noise, log_det = bijector.inverse_and_log_det(value, condition, mask)
    entities = np.sum(mask * stats.norm.logpdf(noise["entities"]).sum(-1), -1)
    return stats.norm.logpdf(noise["global_noise"]).sum(-1) + entities + log_det.numpy()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch", [(), (3,), (2, 3)])
def test_transformed_distribution_samples_and_scores(batch, dtype):
    bijector = randomize(stack(3, dtype=dtype))
    joint = tfd.TransformedDistribution(joint_base(GLOBAL_SIZE, EntityLaw(3, dtype), 5), bijector)
    value = joint.sample(batch, seed=SEED)
    assert shapes(value) == {"global_noise": (*batch, GLOBAL_SIZE), "entities": (*batch, 5, 3)}
    assert_close(joint.log_prob(value), expected_log_prob(bijector, value), 1e-5)
    value, score = joint.experimental_sample_and_log_prob(batch, seed=SEED)
    assert_close(score, expected_log_prob(bijector, value), 1e-4)


@pytest.mark.parametrize("name", ["stack_given", "neighbor_mixture_given"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_bound_condition_gives_the_batch_shape(name, batch):
    case = shared(name, "float64")
    condition = case.condition((3,))
    one_size, joint = (
        tfd.TransformedDistribution(
            joint_base(GLOBAL_SIZE, EntityLaw(case.size, "float64"), sizes), case.bijector.given(condition)
        )
        for sizes in (5, [5, 5, 5])
    )
    assert one_size.batch_shape == joint.batch_shape == [3]
    value = joint.sample(batch, seed=SEED)
    assert shapes(value) == {"global_noise": (*batch, 3, GLOBAL_SIZE), "entities": (*batch, 3, 5, case.size)}
    assert_close(joint.log_prob(value), expected_log_prob(case.bijector, value, condition), 1e-9)
    assert_close(one_size.log_prob(value), joint.log_prob(value), 1e-9)
    noise, _ = case.run(False, value, condition)
    assert len(np.unique(noise["global_noise"].numpy().round(6))) == np.size(noise["global_noise"])


@pytest.mark.parametrize("batch", [(), (2,)])
def test_sets_of_several_sizes(batch):
    case = shared("stack_given", "float64")
    sizes = [4, 1, 6]
    condition = case.condition((3,))
    bound = case.bijector.given(condition=condition, mask=tf.sequence_mask(sizes))
    joint = tfd.TransformedDistribution(joint_base(GLOBAL_SIZE, EntityLaw(2, "float64"), sizes), bound)
    value = joint.sample(batch, seed=SEED)
    assert shapes(value) == {"global_noise": (*batch, 3, GLOBAL_SIZE), "entities": (*batch, 3, 6, 2)}
    expected = expected_log_prob(case.bijector, value, condition, sizes)
    value["entities"] = tf.where(tf.sequence_mask(sizes)[..., None], value["entities"], np.nan)
    with tf.GradientTape() as tape:
        score = joint.log_prob(value)
    assert_close(score, expected, 1e-9)
    assert_reached(tape.gradient(score, case.bijector.trainable_variables))


def test_sizes_and_conditions_may_be_known_only_at_run_time():
    case = shared("stack_given", "float32")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, 2])], autograph=False)
    def draw(sizes, condition):
        bound = case.bijector.given(condition, tf.sequence_mask(sizes))
        joint = tfd.TransformedDistribution(joint_base(GLOBAL_SIZE, EntityLaw(2), sizes), bound)
        value = joint.sample(seed=SEED)
        return value, joint.log_prob(value)

    value, score = draw([3, 5], case.condition())
    assert_close(score, expected_log_prob(case.bijector, value, case.condition(), [3, 5]), 1e-5)


def test_a_conditional_row_flow_is_a_batch_of_distributions():
    case = shared("spline_given", "float32")
    condition = case.condition((3,))
    flow = tfd.TransformedDistribution(row_base(2), case.bijector.given(condition))
    assert (flow.batch_shape, flow.event_shape) == ([3], [2])
    value = flow.sample(seed=SEED)
    assert_close(flow.log_prob(value), log_prob(*case.run(False, value, condition)), 1e-5)


def test_a_row_bijector_sums_over_a_larger_event():
    case = shared("spline_given", "float32")
    value = case.value((4, 3))
    condition = case.condition((3,))
    flow = tfd.TransformedDistribution(row_base([3, 2]), case.bijector.given(condition))
    assert flow.batch_shape == []
    assert flow.sample(4, seed=SEED).shape == (4, 3, 2)
    noise, log_det = case.run(False, value, condition)
    assert_close(flow.log_prob(value), log_prob(noise, tf.reduce_sum(log_det, -1)), 1e-5)


def check_training(flow, value, expected, variables):
    assert set(map(id, flow.trainable_variables)) == set(map(id, variables))
    with tf.GradientTape() as tape:
        score = flow.log_prob(value)
    assert_close(score, expected, 1e-5)
    assert_reached(tape.gradient(score, variables))


def test_rows_under_chain_and_invert():
    first = randomize(coupling(2, 1, bins=3))
    second = randomize(coupling(2, offset=1))
    shift = tf.Variable([1.0, 2.0])
    chain = tfb.Chain([first.given([0.5]), tfb.Shift(shift), tfb.Invert(second)])
    flow = tfd.TransformedDistribution(row_base(2), chain)
    value = tf.constant(flow.sample(4, seed=SEED).numpy())
    middle, first_log_det = first.inverse_and_log_det(value, [0.5])
    noise, second_log_det = second.forward_and_log_det(middle - shift)
    variables = [*first.trainable_variables, shift, *second.trainable_variables]
    check_training(flow, value, log_prob(noise, first_log_det + second_log_det), variables)


def test_sets_under_chain_invert_and_joint_map():
    outer = randomize(stack(2, 1))
    inner = randomize(stack(2), seed=1)
    rows = randomize(coupling(2))
    scale = tf.Variable(2.0)
    parts = tfb.JointMap({"global_noise": tfb.Scale(scale), "entities": rows})
    chain = tfb.Chain([outer.given([0.5]), parts, tfb.Invert(inner)])
    flow = tfd.TransformedDistribution(joint_base(GLOBAL_SIZE, EntityLaw(2), 4), chain)
    value = {name: tf.constant(part.numpy()) for name, part in flow.sample(3, seed=SEED).items()}

    state, log_det = outer.inverse_and_log_det(value, [0.5])
    entities, row_log_det = rows.inverse_and_log_det(state["entities"])
    noise, inner_log_det = inner.forward_and_log_det({"global_noise": state["global_noise"] / 2, "entities": entities})
    log_det += tf.reduce_sum(row_log_det, -1) - GLOBAL_SIZE * np.log(2) + inner_log_det
    variables = [scale, *outer.trainable_variables, *inner.trainable_variables, *rows.trainable_variables]
    check_training(flow, value, log_prob(noise, log_det), variables)
