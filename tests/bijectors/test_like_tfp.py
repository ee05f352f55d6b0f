"""Every bijector in `CASES` does what TFP's own do: it copies, pickles, slices, broadcasts and crosses graphs."""

import copy
import operator
import pickle

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp
from bijector_cases import CASES, GLOBAL_SIZE, assert_close, assert_reached, build, coupling, randomize, shared, stack

from tfp_setflow import bijectors as sfb
from tfp_setflow.distributions.entity_law import EntityLaw
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.sets.padded_flow import joint_base

tfb = tfp.bijectors
tfd = tfp.distributions
SEED = (1, 2)
ROWS = [name for name in CASES if not shared(name, "float64").is_set]


@pytest.fixture(params=CASES)
def case(request):
    return shared(request.param, "float32")


def each(function, *values):
    return tf.nest.map_structure(function, *values)


def base_of(case, set_size=3):
    if case.is_set:
        return joint_base(GLOBAL_SIZE, EntityLaw(case.size), set_size)
    return tfd.Sample(tfd.Normal(0.0, 1.0), case.size)


def ids(variables):
    return [id(variable) for variable in variables]


def test_copies_and_pickles(case):
    original = case.bijector
    arguments = (case.value(set_size=3), case.condition())
    expected = original.inverse_and_log_det(*arguments)  # A solver now holds a graph, which cannot be pickled.
    for twin in (copy.copy(original), original.copy(), original.copy(name="twin")):
        assert twin is not original
        assert twin == original
        assert hash(twin) == hash(original)
        assert ids(twin.variables) == ids(original.variables)
    assert twin.name == "twin" != original.name

    for clone in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        assert clone != original
        assert not set(ids(clone.variables)) & set(ids(original.variables))
        assert set(ids(clone.variables)) == {id(weight.value) for layer in clone.layers for weight in layer.weights}
        assert len(clone.trainable_variables) == len(original.trainable_variables)
        assert_close(clone.inverse_and_log_det(*arguments), expected, 0)
    assert not np.allclose(randomize(clone, seed=1).inverse_and_log_det(*arguments)[1], expected[1])


def test_a_copy_with_other_arguments_keeps_the_weights():
    case = shared("ode_given", "float32")
    finer = case.bijector.copy(tolerance=1e-5)
    assert finer.tolerance == 1e-5
    assert_close(list(finer.variables), list(case.bijector.variables), 0)
    bound = case.bijector.given([0.0, 0.0]).copy(condition=[1.0, 2.0])
    assert_close(bound.inverse(case.value()), case.run(False, case.value(), [1.0, 2.0])[0], 0)


def test_a_transformed_distribution_slices(case):
    condition = case.condition((3,))
    flow = tfd.TransformedDistribution(base_of(case), case.bijector.given(condition))
    value = case.value((3,), set_size=3)
    scores = flow.log_prob(value)
    assert flow[:2].batch_shape == [2]
    assert_close(flow[:2].log_prob(each(lambda part: part[:2], value)), scores[:2], case.tolerance)
    assert flow[1].batch_shape == []
    assert_close(flow.bijector[2].condition, condition[2], 0)
    assert ids(flow[1].trainable_variables) == ids(case.bijector.trainable_variables)


def test_slicing_keeps_the_weights_of_a_bijector_without_a_condition():
    rows = randomize(coupling(2))
    value = tf.constant([0.3, -1.0])
    for bijector in (rows, tfb.Chain([tfb.Shift(1.0), rows]), tfb.Invert(rows)):
        lone = tfd.TransformedDistribution(tfd.MultivariateNormalDiag(tf.zeros([2])), bijector)
        assert_close(lone[None].log_prob(value), lone.log_prob(value)[None], 1e-6)
        batch = tfd.TransformedDistribution(tfd.MultivariateNormalDiag(tf.eye(3, 2)), bijector)
        assert_close(batch[1:].log_prob(value), batch.log_prob(value)[1:], 1e-6)
    assert_close(rows[...].forward(value), rows.forward(value), 0)


@pytest.mark.parametrize("law", [EntityLaw, StudentTProcess])
def test_sets_of_several_sizes_slice(law):
    case = shared("stack_given", "float32")
    sizes = [9, 2, 5]
    bound = case.bijector.given(case.condition(()), tf.sequence_mask(sizes))
    flow = tfd.TransformedDistribution(joint_base(GLOBAL_SIZE, law(2), sizes), bound)
    value = case.value((3,))
    for index in (slice(1, None), 2):
        assert_close(flow[index].log_prob(each(operator.itemgetter(index), value)), flow.log_prob(value)[index], 1e-5)
    assert flow[1:].sample(seed=SEED)["entities"].shape == (2, 9, 2)
    returned = tf.function(lambda flow: flow, autograph=False)(flow)
    assert ids(returned.trainable_variables) == ids(flow.trainable_variables)
    assert_close(returned.log_prob(value), flow.log_prob(value), 0)


@pytest.mark.parametrize("forward", [True, False], ids=["forward", "inverse"])
@pytest.mark.parametrize("batches", [((2, 3, 2), (3, 1)), ((2, 1, 2, 3), (2, 1, 3))], ids=["3 axes", "4 axes"])
def test_many_batch_axes_broadcast(case, forward, batches):
    value = case.value(batches[0], set_size=2)
    condition = case.condition(batches[1])
    result = case.run(forward, value, condition)
    assert result[1].shape == np.broadcast_shapes(*batches)
    value = each(lambda part: part[(-1,) * len(batches[0])], value)
    alone = case.run(forward, value, condition[(-1,) * len(batches[1])])
    assert_close(each(lambda part: part[(-1,) * len(batches[0])], result), alone, case.tolerance)


@pytest.mark.parametrize("name", ROWS)
def test_a_lone_column_has_quantiles_and_a_cdf(name):
    bijector = randomize(CASES[name][1](1, dtype="float64"))
    tolerance = max(1e-7, 40 * bijector.tolerance)
    condition = np.random.default_rng(0).normal(size=(2, bijector.condition_size))
    flow = tfd.TransformedDistribution(tfd.Normal(np.float64(0), 1), bijector.given(condition))
    assert flow.batch_shape == [2, 1]
    levels = np.array([0.1, 0.5, 0.8])[:, None, None]
    quantiles = flow.quantile(levels)
    assert (np.diff(quantiles, axis=0) > 0).all()
    with tf.GradientTape() as tape:
        tape.watch(quantiles)
        shares = flow.cdf(quantiles)
    assert_close(shares, np.broadcast_to(levels, (3, 2, 1)), tolerance)
    assert_close(flow.prob(quantiles), tape.gradient(shares, quantiles), tolerance)


def test_the_quantiles_of_a_lone_column_are_those_of_its_samples():
    flow = tfd.TransformedDistribution(tfd.Normal(0.0, 1.0), randomize(coupling(1, 1, bins=4)).given([[0.5], [-1.0]]))
    draws = flow.sample(5000, seed=SEED)
    assert scipy.stats.kstest(np.ravel(flow.cdf(draws)), "uniform").pvalue > 0.01
    assert_close(flow.quantile(0.7), np.quantile(draws, 0.7, axis=0), 0.05)
    assert_close(flow[1:].quantile(0.7), flow.quantile(0.7)[1:], 1e-6)


def test_it_passes_into_and_out_of_a_function(case):
    @tf.function(autograph=False)
    def through(bijector, flow):
        return bijector, flow.copy(bijector=bijector.given(flow.bijector.condition + 1))

    for seed in (1, 2):
        condition = case.condition(seed=seed)
        bijector, flow = through(
            case.bijector, tfd.TransformedDistribution(base_of(case), case.bijector.given(condition))
        )
        assert bijector is case.bijector
        assert_close(flow.bijector.condition, condition + 1, 0)
    assert through.experimental_get_tracing_count() == 1
    assert ids(flow.trainable_variables) == ids(case.bijector.trainable_variables)
    value = case.value(set_size=3)
    assert_close(flow.bijector.inverse_and_log_det(value), case.run(False, value, condition + 1), 0)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("name", ["spline_given", "stack_given"])
def test_a_function_reads_the_live_weights_of_its_argument(name, xla):
    @tf.function(autograph=False, jit_compile=xla)
    def score(flow, value):
        return flow.log_prob(value), flow

    for seed in (0, 1):  # A second bijector of the same kind must not get the first one's graph.
        case = build(name, "float32", seed)
        value = case.value(set_size=3)
        flow = tfd.TransformedDistribution(base_of(case), tfb.Chain([case.bijector.given(case.condition())]))
        _, returned = score(flow, value)
        randomize(case.bijector, seed=5)
        assert_close(score(flow, value)[0], flow.log_prob(value), 1e-4)
        assert_close(returned.log_prob(value), flow.log_prob(value), 1e-4)
    with tf.GradientTape(persistent=True) as tape:
        traced, _ = score(flow, value)
        eager = flow.log_prob(value)
    gradients = tape.gradient(traced, flow.trainable_variables)
    assert_reached(gradients)
    assert_close(gradients, tape.gradient(eager, flow.trainable_variables), 1e-4)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: rows.given(), lambda rows: tfb.Chain([rows])])
def test_a_function_trains_the_weights_of_its_argument(wrap):
    rows = randomize(coupling(2))
    flow = tfd.TransformedDistribution(tfd.Sample(tfd.Normal(0.0, 1.0), 2), wrap(rows))

    def gradients(flow):
        with tf.GradientTape() as tape:
            score = flow.log_prob([0.3, -1.0])
        return tape.gradient(score, flow.trainable_variables)

    expected = gradients(flow)
    assert len(expected) == len(rows.trainable_variables)
    traced = tf.function(gradients, autograph=False)
    assert_close(traced(flow), expected, 1e-5)
    assert_close(tf.function(lambda flow: traced(flow), autograph=False)(flow), expected, 1e-5)


def test_a_loop_carries_a_distribution():
    flow = tfd.TransformedDistribution(tfd.Sample(tfd.Normal(0.0, 1.0), 2), randomize(coupling(2)))

    @tf.function(autograph=False)
    def twice(value):
        def add(total, flow):
            return total + flow.log_prob(value), flow

        return tf.while_loop(lambda *_: True, add, (0.0, flow), maximum_iterations=2)[0]

    assert_close(twice(tf.constant([0.3, -1.0])), 2 * flow.log_prob([0.3, -1.0]), 1e-5)


def assert_follows_an_update(flow, update):
    value = flow.sample(3, seed=SEED)
    before = flow.log_prob(value)
    update()
    assert not np.allclose(flow.log_prob(value), before, atol=1e-2)
    assert_close(flow.log_prob(value), flow.log_prob(each(lambda part: tf.constant(part.numpy()), value)), 1e-6)


@pytest.mark.parametrize("name", CASES)
def test_a_chain_is_never_stale(name):
    case = build(name, "float32")
    chain = tfb.Chain([case.bijector.given(case.condition(()))])
    noise = case.value(set_size=3)
    value = chain.forward(noise)
    randomize(case.bijector, seed=1)
    assert_close(chain.inverse(value), case.run(False, value, case.condition(()))[0], 0)


@pytest.mark.parametrize(
    "compose",
    [
        lambda rows: tfb.Chain([tfb.Exp(), rows, tfb.Shift(1.0)]),
        lambda rows: tfb.Chain([tfb.Invert(rows)]),
        lambda rows: tfb.Invert(tfb.Chain([rows, tfb.Scale(2.0)])),
        lambda rows: tfb.Chain([tfb.Shift(1.0), tfb.Chain([tfb.Invert(tfb.Chain([rows]))])]),
        lambda rows: tfb.Blockwise([rows], [2]),
    ],
    ids=["beside TFP's", "of Invert", "under Invert", "nested", "Blockwise"],
)
def test_no_composition_of_rows_is_stale(compose):
    rows = randomize(coupling(2, bins=3))
    flow = tfd.TransformedDistribution(tfd.Sample(tfd.Normal(0.0, 1.0), 2), compose(rows))
    assert_follows_an_update(flow, lambda: randomize(rows, seed=1))


def test_no_composition_of_sets_is_stale():
    rows = randomize(coupling(2))
    sets = randomize(stack(2))
    scale = tf.Variable(2.0)
    parts = tfb.JointMap({"global_noise": tfb.Identity(), "entities": rows})
    scaled = tfb.JointMap({"global_noise": tfb.Identity(), "entities": tfb.Scale(scale)})
    base = joint_base(GLOBAL_SIZE, EntityLaw(2), 4)
    assert_follows_an_update(tfd.TransformedDistribution(base, parts), lambda: randomize(rows, seed=1))
    flow = tfd.TransformedDistribution(base, tfb.Chain([scaled, parts, sets]))
    assert_follows_an_update(flow, lambda: randomize(sets, seed=1))
    assert_follows_an_update(flow, lambda: scale.assign(3.0))


def test_tfp_s_own_bijectors_keep_their_cache():
    noise = tf.constant([30.0, 0.0])  # Its sigmoid is rounded to 1, so only the cache can invert it.
    chain = tfb.Chain([tfb.Sigmoid(), tfb.Shift(tf.Variable(1.0))])
    assert chain.inverse(chain.forward(noise)) is noise
    mixed = tfb.Chain([tfb.Sigmoid(), sfb.ActNorm(2)])
    assert_close(mixed.inverse(mixed.forward(noise)), noise, 0)


def test_a_stack_of_rows_is_their_chain():
    members = [randomize(coupling(3, 2, bins=3)), randomize(sfb.LinearMixing(3)), randomize(coupling(3, offset=1))]
    condition = [0.5, -1.0]
    stacked = sfb.Stack(members).given(condition)
    chain = tfb.Chain([members[0].given(condition), *members[1:]])
    value = tf.random.stateless_normal([4, 3], SEED)
    assert_close(
        stacked.forward_and_log_det(value), (chain.forward(value), chain.forward_log_det_jacobian(value)), 1e-5
    )
