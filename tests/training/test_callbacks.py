"""The public callbacks, in Keras's own `fit` of models that know nothing of this package."""

import itertools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfp_setflow.callbacks import BestWeights, RateSchedule, Resume, StopOnDivergence, TimeLimit
from tfp_setflow.training import checkpoint, run
from tfp_setflow.training.checkpoint import Checkpoint, RunState

ONES = np.ones((20, 1), np.float32)


def climber(optimizer="sgd", **options):
    """Its loss is minus its one weight, so under SGD that weight is the sum of the rates so far."""
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(optimizer, loss=lambda y, predicted: -predicted, jit_compile=False, **options)
    return model


def height(model):
    return model.get_weights()[0].item()


def fit(model, callbacks, epochs=20, data=(ONES, ONES), **options):
    """An epoch has five steps."""
    return model.fit(*data, batch_size=4, epochs=epochs, callbacks=callbacks, verbose=0, **options)


def scheduled(steps):
    step = np.arange(steps)
    return np.minimum((step + 1) / 60, 1) * (1 - step / steps)


@pytest.fixture
def clock(monkeypatch):
    """Each step takes a second."""
    seconds = itertools.count()
    monkeypatch.setattr(run, "time", type("Clock", (), {"monotonic": lambda: next(seconds)}))


def interrupt_at(step):
    steps = itertools.count()

    def before_a_step(batch, logs):
        if next(steps) == step:
            raise KeyboardInterrupt

    return keras.callbacks.LambdaCallback(on_train_batch_begin=before_a_step)


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_the_rate_rises_and_falls_over_all_epochs_and_comes_back(is_mirrored, two_devices):
    with (two_devices if is_mirrored else tf.distribute.get_strategy()).scope():
        model = climber()
    history = fit(model, [RateSchedule(0.5), StopOnDivergence()])
    assert height(model) == pytest.approx(0.5 * scheduled(100).sum(), rel=1e-5)
    assert model.optimizer.learning_rate.numpy() == 0.5
    assert json.loads(json.dumps(history.params)) == {"verbose": 0, "epochs": 20, "steps": 5}


def test_several_steps_a_call_share_their_mean_rate():
    model = climber(steps_per_execution=3)
    fit(model, [RateSchedule(1.0)])
    assert height(model) == pytest.approx(scheduled(100).sum(), rel=1e-5)


def test_a_dataset_of_unknown_length_tells_it_in_the_first_epoch():
    unknown = tf.data.Dataset.from_tensor_slices((ONES, ONES)).batch(4).filter(lambda *_: True)
    model = climber()
    model.fit(unknown, epochs=20, callbacks=[RateSchedule(1.0)], shuffle=False, verbose=0)
    assert height(model) == pytest.approx(np.arange(1, 6).sum() / 60 + scheduled(100)[5:].sum(), rel=1e-5)


@pytest.mark.parametrize("order", [1, -1])
def test_the_clock_lowers_the_rate_and_ends_the_fit_within_an_epoch(clock, order):
    model = climber()
    schedule = RateSchedule(1.0)
    fit(model, [schedule, TimeLimit(minutes=2)][::order], epochs=10**6)
    assert model.optimizer.iterations.numpy() == 121, "the first step is not timed"
    assert schedule.run.state.rates[-1] == pytest.approx(1 / 108)
    assert height(model) == pytest.approx(sum(schedule.run.state.rates), rel=1e-5)


def test_the_best_weights_are_kept_and_validation_leaves_the_history_alone():
    model = climber(keras.optimizers.SGD(1.0))
    plain_losses = fit(model, []).history["loss"]
    model.set_weights([np.zeros((1, 1))])

    def nearness():
        model.evaluate(1000 * ONES, ONES, verbose=0)
        return -abs(height(model) - 40)

    best_heights = []
    best = BestWeights(nearness, on_best=lambda: best_heights.append(height(model)))
    losses = fit(model, [best]).history["loss"]
    assert best_heights == [0, 13, 25, 38]
    assert (height(model), best.best_step, best.best_score) == (38, 38, -2)
    np.testing.assert_allclose(losses, plain_losses)


def test_data_is_scored_by_its_loss_and_patience_ends_the_fit():
    model = climber(keras.optimizers.SGD(1.0))
    best = BestWeights((-ONES, ONES), validations=10, patience=25)
    fit(model, [best])
    assert (height(model), model.optimizer.iterations.numpy(), best.best_score) == (0, 30, 0)


def test_the_last_weights_are_validated_when_another_callback_ends_the_fit():
    model = climber(keras.optimizers.SGD(1.0))
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(model, "stop_training", True))
    fit(model, [BestWeights((ONES, ONES)), stop])
    assert height(model) == 5
    with pytest.warns(UserWarning, match="keeps its last weights"):
        fit(model, [BestWeights(lambda: np.nan)], epochs=1)
    assert height(model) == 10


@pytest.mark.parametrize("order", [1, -1])
def test_an_interrupted_fit_ends_where_an_unbroken_one_does(order, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
    path = tmp_path / "run.npz"

    def attempt(*more):
        model = climber(keras.optimizers.SGD(momentum=0.5))
        ours = [Resume(path), RateSchedule(1.0), StopOnDivergence(), BestWeights(lambda: -abs(height(model) - 5))]
        last_heights = []
        watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: last_heights.append(height(model)))
        fit(model, [*ours[::order], watch, *more])
        return model, last_heights

    unbroken, heights = attempt()
    with pytest.raises(KeyboardInterrupt):
        attempt(interrupt_at(60))
    resumed, later_heights = attempt()
    assert later_heights == heights[12:]
    assert height(resumed) == height(unbroken) < heights[5]
    assert not path.exists()
    assert len(fit(resumed, [], epochs=2).epoch) == 2, "a later fit starts afresh"


def test_a_time_limit_counts_all_attempts(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
    callbacks = [TimeLimit(1), Resume(tmp_path / "run.npz")]
    with pytest.raises(KeyboardInterrupt):
        fit(climber(), [*callbacks, interrupt_at(43)], epochs=1000)
    fit(model := climber(), callbacks, epochs=1000)
    assert model.optimizer.iterations.numpy() == 62


def test_resume_leaves_another_s_file_alone(tmp_path):
    path = tmp_path / "run.npz"
    with pytest.raises(KeyboardInterrupt):
        fit(climber(), [Resume(path), interrupt_at(3)])
    with pytest.raises(ValueError, match="holds a run whose optimizer is SGD, not Adam"):
        fit(climber("adam"), [Resume(path)])
    path.unlink()
    Checkpoint(path, {"seed": 0}).save("model", RunState())
    with pytest.raises(ValueError, match="the checkpoint of an estimator"):
        fit(climber(), [Resume(path)])
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a readable checkpoint"):
        fit(climber(), [Resume(path)])
    assert path.read_text() == "notes"


def test_divergence_leaves_a_model_that_can_train_on_but_large_units_are_no_divergence():
    model = keras.Sequential([keras.layers.Dense(1)])  # It has no weights until its first step.
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
    data = (ONES, 1e6 * ONES)
    rates = keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 if epoch < 4 else 1e12)
    with pytest.raises(FloatingPointError, match="last good weights, from step 20"):
        fit(model, [rates, StopOnDivergence()], data=data)
    fit(model, [RateSchedule(0.1), StopOnDivergence()], data=data)
    assert model(ONES[:1]).numpy().item() == pytest.approx(1e6, rel=1e-5)


def test_misuse_is_told_what_would_work(tmp_path):
    with pytest.raises(ValueError, match="compile it with a number"):
        fit(climber(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(1.0, 10))), [RateSchedule(1.0)])
    unbuilt = keras.Sequential([keras.layers.Dense(1)])
    unbuilt.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"begin it with keras\.Input"):
        fit(unbuilt, [Resume(tmp_path / "run.npz")])
    with pytest.raises(ValueError, match="held-out data or a function"):
        BestWeights("val_loss")
    with pytest.raises(ValueError, match="minutes is 0"):
        TimeLimit(0)
