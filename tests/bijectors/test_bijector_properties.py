"""What holds for every bijector in `CASES`."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from bijector_cases import (
    CASES,
    DTYPES,
    assert_close,
    assert_reached,
    both_directions,
    build,
    jacobian_log_det,
    log_prob,
    pack,
    randomize,
    sampled_mass,
    shared,
    unpack,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from tfp_setflow import bijectors
from tfp_setflow.bijectors.base import Context, normal_log_prob

SLOW_TO_COMPILE = {"neighbor_mixture_given", "set_flow_matching_given", "diffusion_given"}  # under XLA, float32 only
SETS = [name for name in CASES if shared(name, "float64").is_set]


def in_both_dtypes(names):
    """A solver errs by more than float32 does, so there float64 adds little."""
    for name, dtype in itertools.product(names, DTYPES):
        is_slow = dtype == "float64" and shared(name, dtype).bijector.tolerance > 0
        yield pytest.param((name, dtype), id=f"{name}-{dtype}", marks=[pytest.mark.slow] * is_slow)


@pytest.fixture(params=list(in_both_dtypes(CASES)))
def case(request):
    return shared(*request.param)


@pytest.fixture(params=list(in_both_dtypes(SETS)))
def set_case(request):
    return shared(*request.param)


def each(function, *values):
    return tf.nest.map_structure(function, *values)


def test_every_public_bijector_is_in_the_suite():
    covered = {type(shared(name, "float64").bijector) for name in CASES}
    assert {getattr(bijectors, name) for name in bijectors.__all__} <= covered


@both_directions
def test_round_trip(case, forward):
    value = case.value((4,))
    condition = case.condition((4,))
    moved, log_det = case.run(forward, value, condition)
    assert np.abs(pack(moved) - pack(value)).max() > 0.01
    assert log_det.dtype == case.dtype
    assert_close(case.run(not forward, moved, condition), (value, -log_det), case.tolerance)


@both_directions
def test_log_det_is_that_of_the_jacobian(case, forward):
    value = case.value((1,))
    condition = case.condition(())
    expected = jacobian_log_det(lambda copies: case.run(forward, copies, condition)[0], value)
    assert_close(case.run(forward, value, condition)[1][0], expected, case.tolerance)


def test_density_integrates_to_one(case):
    noise = case.value((500,), set_size=2 if case.size < 3 else 1)
    condition = case.condition(())

    def log_density(vectors):
        return log_prob(*case.run(False, unpack(tf.constant(vectors, case.dtype), noise), condition))

    draws = pack(case.run(True, noise, condition)[0]).numpy()
    assert sampled_mass(log_density, draws, power=15) == pytest.approx(1, abs=0.02)


@both_directions
def test_gradient_reaches_every_trainable_variable(case, forward):
    variables = case.bijector.trainable_variables
    with tf.GradientTape() as tape:
        score = log_prob(*case.run(forward, case.value(), case.condition()))
    assert {id(variable) for variable in tape.watched_variables() if variable.trainable} == set(map(id, variables))
    assert_reached(tape.gradient(score, variables))


@both_directions
def test_far_tails_stay_finite(case, forward):
    scales = tf.constant([[30.0], [1e3], [1e6]], case.dtype)
    value = unpack(scales * pack(case.value((3,))), case.value())
    with tf.GradientTape() as tape:
        tape.watch(value)
        result = case.run(forward, value, case.condition((3,)))
    gradients = tape.gradient(result, [value, case.bijector.trainable_variables])
    assert all(np.isfinite(tensor).all() for tensor in tf.nest.flatten([result, gradients]))


@both_directions
def test_an_outlier_whose_square_overflows_stays_finite(case, forward):
    value = case.value()
    huge = np.finfo(case.dtype).max ** 0.6
    if case.is_set:
        value["entities"] += huge * np.eye(9, 1, dtype=case.dtype)
    else:
        value *= huge
    assert all(np.isfinite(tensor).all() for tensor in tf.nest.flatten(case.run(forward, value, case.condition())))


@both_directions
def test_batch_shapes(case, forward):
    tolerance = case.tolerance
    value = case.value((2, 1))
    condition = case.condition((3,))
    broadcast = case.run(forward, value, condition)
    assert broadcast[1].shape == (2, 3)
    unbatched = case.run(forward, each(lambda part: part[1, 0], value), condition[2])
    assert_close(unbatched, each(lambda part: part[1, 2], broadcast), tolerance)


def compilations():
    for name, dtype, xla in itertools.product(CASES, DTYPES, (False, True)):
        is_slow = dtype == "float64" or (xla and name in SLOW_TO_COMPILE)
        if not (xla and dtype == "float64" and name in SLOW_TO_COMPILE):
            yield pytest.param(name, dtype, xla, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("name", "dtype", "xla"), list(compilations()))
def test_eager_graph_and_xla_agree(name, dtype, xla):
    case = shared(name, dtype)

    def both(value, condition):
        return [case.run(forward, value, condition) for forward in (True, False)]

    arguments = [case.value(), case.condition()]
    # Batch and set sizes are unknown while tracing.
    signature = each(lambda part: tf.TensorSpec([None] * (part.ndim - 1) + [part.shape[-1]], part.dtype), arguments)
    graph = tf.function(both, input_signature=signature, jit_compile=xla, autograph=False)
    assert_close(graph(*arguments), both(*arguments), case.tolerance)


def test_a_checkpoint_restores_every_weight(case, tmp_path):
    arguments = (False, case.value(), case.condition())
    path = tf.train.Checkpoint(bijector=case.bijector).write(str(tmp_path / "weights"))
    other = build(case.name, case.dtype, seed=1)
    expected = case.run(*arguments)
    assert not np.allclose(other.run(*arguments)[1], expected[1])
    tf.train.Checkpoint(bijector=other.bijector).read(path).assert_consumed()
    assert_close(other.run(*arguments), expected, 0)


@pytest.mark.parametrize("name", CASES)
def test_float32_weights_run_in_float64(name):
    single = shared(name, "float32")
    double = shared(name, "float64")
    value = double.value()
    condition = double.condition()
    noise, log_det = single.run(False, value, condition)
    assert_close(single.run(True, noise, condition), (value, -log_det), double.tolerance)


@both_directions
def test_padding_changes_no_result_and_no_gradient(case, forward):
    """A set's padding is rows of entities, and a row bijector's is rows of the batch. Both hold NaN here."""
    mask = np.array([0, 1, 1, 0, 1, 1, 1, 0, 1, 0], bool)

    def real(value):
        if case.is_set:
            return {**value, "entities": tf.boolean_mask(value["entities"], mask, axis=1)}
        return tf.boolean_mask(value, mask)

    def spoil(rows):
        return tf.where(mask[:, None], rows, np.nan)

    def results(value, condition, padded):
        with tf.GradientTape() as tape:
            tape.watch(value)
            if padded:
                moved, log_det = case.run(forward, value, condition, mask)
                moved = real(moved)
            else:
                moved, log_det = case.run(forward, real(value), condition if case.is_set else real(condition))
            score = tf.reduce_sum(tf.sin(pack(moved))) + tf.reduce_sum(log_det)
        gradients = tape.gradient(score, [value, case.bijector.trainable_variables])
        return moved, tf.reduce_sum(log_det), each(tf.convert_to_tensor, gradients)

    if case.is_set:
        value = case.value(set_size=len(mask))
        condition = case.condition()
        value["entities"] = spoil(value["entities"])
    else:
        value = spoil(case.value(mask.shape))
        condition = spoil(case.condition(mask.shape))
    assert_close(results(value, condition, True), results(value, condition, False), case.tolerance)


@both_directions
def test_permutation_equivariance(set_case, forward):
    value = set_case.value()
    condition = set_case.condition()
    order = np.random.default_rng(0).permutation(value["entities"].shape[1])

    def permute(state):
        return {**state, "entities": tf.gather(state["entities"], order, axis=1)}

    moved, log_det = set_case.run(forward, value, condition)
    assert_close(set_case.run(forward, permute(value), condition), (permute(moved), log_det), set_case.tolerance)


def test_sets_of_one_entity(set_case):
    value = set_case.value((1,), set_size=1)
    condition = set_case.condition(())
    tolerance = set_case.tolerance
    noise, log_det = set_case.run(False, value, condition)
    assert_close(
        log_det[0], jacobian_log_det(lambda copies: set_case.run(False, copies, condition)[0], value), tolerance
    )
    assert_close(set_case.run(True, noise, condition), (value, -log_det), tolerance)


@pytest.mark.parametrize("name", SETS)
@settings(derandomize=True, max_examples=4, deadline=None, database=None)
@given(sizes=st.lists(st.integers(1, 9), min_size=2, max_size=2), seed=st.integers(0, 1000))
def test_a_set_does_not_depend_on_its_batch(name, sizes, seed):
    case = shared(name, "float64")
    value = case.value(seed=seed)
    condition = case.condition()
    mask = tf.sequence_mask(sizes, 9)
    noise, log_det = case.run(False, value, condition, mask)

    def last(state):
        return {"entities": state["entities"][-1, : sizes[-1]], "global_noise": state["global_noise"][-1]}

    assert_close(case.run(False, last(value), condition[-1]), (last(noise), log_det[-1]), case.tolerance)
    assert_close(noise["entities"][~mask], value["entities"][~mask], 0)


@pytest.mark.parametrize("name", SETS)
def test_scoring_entities_adds_their_normal_density_to_the_log_det(name):
    case = shared(name, "float64")
    value = case.value()
    condition = case.condition()
    mask = tf.sequence_mask([9, 6], dtype=tf.float64)
    noise, log_det = case.run(False, value, condition, mask)
    expected = log_det + tf.reduce_sum(mask * normal_log_prob(noise["entities"]), -1)
    actual = case.bijector._score_entities(value, Context(condition, mask))
    assert_close(actual, (noise["global_noise"], expected), case.tolerance)


@pytest.mark.parametrize("name", SETS)
def test_an_empty_set_moves_only_its_global_noise(name):
    case = shared(name, "float64")
    value = case.value((1,), set_size=2)
    condition = case.condition(())
    mask = [False, False]
    expected = jacobian_log_det(lambda copies: case.run(False, copies, condition, mask)[0], value)
    assert_close(case.run(False, value, condition, mask)[1][0], expected, case.tolerance)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(
    size=st.integers(1, 6),
    condition_size=st.integers(0, 2),
    bins=st.sampled_from([0, 1, 2, 8]),
    offset=st.integers(-7, 7),
    seed=st.integers(0, 1000),
)
def test_any_coupling_is_a_bijection_with_the_right_log_det(size, condition_size, bins, offset, seed):
    coupling = randomize(bijectors.Coupling(size, condition_size, (4,), bins, offset, "float64"), seed, scale=0.7)
    rng = np.random.default_rng(seed)
    bound = coupling.given(rng.normal(size=condition_size))
    value = tf.constant(2 * rng.normal(size=(1, size)))
    moved, log_det = bound.forward_and_log_det(value)
    assert_close(log_det[0], jacobian_log_det(bound.forward, value), 1e-9)
    assert_close(bound.inverse_and_log_det(moved), (value, -log_det), 1e-8)
