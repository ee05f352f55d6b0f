import numpy as np
import pytest
import tensorflow as tf

import tfp_setflow as sf
from tfp_setflow.training.loop import train
from tfp_setflow.training.schedule import Budget


@pytest.fixture
def start(tiny_model, make_sets, tmp_path):
    sets = np.stack(make_sets([5] * 400))

    def start(validate, steps=150, learning_rate=0.01, settings=None, folder=tmp_path):
        def batches(step):
            return tf.data.Dataset.from_tensor_slices(sets).batch(8).repeat().skip(step)

        return train(tiny_model, batches, validate, folder, Budget(10, steps), learning_rate, settings or {"seed": 0})

    return start


def test_the_best_weights_on_validation_are_kept(start, tmp_path):
    scores, seen = iter([1.0, 3.0, np.nan, 2.0]), []

    def validate(model):
        seen.append(model.get_weights())
        return next(scores)

    model, state = start(validate, steps=200)
    assert (state.best_score, state.best_step, len(seen)) == (3.0, 100, 4)
    for kept in (model, sf.load(tmp_path / "model.keras")):
        for weight, expected in zip(kept.get_weights(), seen[1], strict=True):
            np.testing.assert_array_equal(weight, expected)


def test_a_resumed_run_ends_where_an_unbroken_one_does(start, tmp_path):
    def by_step(model):
        return float(model.optimizer.iterations.numpy())

    def interrupted(model):
        if by_step(model) > 50:
            raise KeyboardInterrupt
        return by_step(model)

    unbroken, _ = start(by_step, folder=tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        start(interrupted)
    resumed, _ = start(by_step)
    for weight, expected in zip(resumed.get_weights(), unbroken.get_weights(), strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-5)

    with pytest.raises(ValueError, match="holds a run whose seed is 0, not 1"):
        start(by_step, settings={"seed": 1})
    checkpoint = tmp_path / "checkpoint.npz"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"checkpoint\.npz is not a readable checkpoint"):
        start(by_step)


def test_a_diverged_run_leaves_a_usable_model(start, make_sets, tmp_path):
    with pytest.raises(FloatingPointError, match=r"diverged.*model\.keras"):
        start(lambda model: 0.0, learning_rate=1e12)
    assert np.abs(sf.load(tmp_path / "model.keras").log_prob(make_sets([5]))) < 100


def test_the_rate_warms_up_and_ends_at_zero():
    by_clock, by_steps = Budget(minutes=2), Budget(minutes=2, steps=1000)
    assert by_clock.rate_factor(29, 0) == by_clock.rate_factor(900, 60) == by_steps.rate_factor(500, 119) == 0.5
    assert by_clock.rate_factor(900, 500) == 0
    assert [by_steps.is_spent(*at) for at in ((999, 119), (1000, 1), (1, 120))] == [False, True, True]
