"""The loop on a stand-in whose every step is known, and then on real models."""

import json
import types

import numpy as np
import pytest
import tensorflow as tf

import tfp_setflow as sf
from experiments.support.runs import started, train_in
from tfp_setflow.training import checkpoint, deadline, loop, run
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.divergence import Diverged
from tfp_setflow.training.loop import Job, Progress, train
from tfp_setflow.training.schedule import Replay, Schedule
from tfp_setflow.training.trainee import StepsOutsideKeras


class Counter(StepsOutsideKeras):
    """Its one weight is the sum of the rates so far. A step takes half a second, and the first call 30 more."""

    per_call = 10
    strategy = tf.distribute.get_strategy()

    def __init__(self, monkeypatch, loss=lambda step: 0.0):
        self.total = 0.0
        self.now = 0.0
        self._loss = loss
        clock = type("Clock", (), {"monotonic": lambda: self.now})
        for module in (loop, checkpoint, run):
            monkeypatch.setattr(module, "time", clock)

    def run(self, first, rates):
        self.total = self.total + rates.sum()
        self.now = self.now + len(rates) / 2 + 30 * (not self.now)
        return np.array([self._loss(first + at) for at in range(len(rates))])

    def weights(self):
        return np.array([self.total])

    def keep(self, weights):
        self.total = weights[0]

    def variables(self):
        return [self.weights()]

    trained = variables

    def restore(self, variables):
        self.keep(variables[0])


@pytest.fixture
def steps(monkeypatch):
    return Counter(monkeypatch)


def test_the_rate_warms_up_and_falls_to_zero_with_the_steps_while_there_is_time(steps):
    state = train(steps, Schedule(2.0, 205, minutes=2), None, Job())
    step = np.arange(205)
    np.testing.assert_allclose(state.rates, 2 * np.minimum((step + 1) / 60, 1) * (1 - step / 205))


@pytest.mark.parametrize("most", [None, 100_000])
def test_the_clock_ends_a_run_that_would_outlast_it(steps, most):
    state = train(steps, Schedule(1.0, most, minutes=2), None, Job())
    assert (state.step, state.seconds) == (250, 120), "the first call is not counted"
    assert 0 < state.rates[-1] < 0.05


def test_the_best_weights_on_validation_are_kept_and_a_replay_ends_at_them(steps, monkeypatch):
    scores = iter([0.0, 1.0, 3.0, np.nan, 2.0])
    state = train(steps, Schedule(1.0, 200, validations=4), lambda: next(scores), Job())
    assert (state.best_score, state.best_step, list(scores)) == (3.0, 100, [])
    train(again := Counter(monkeypatch), Replay(recorded=state.rates[:100]), None, Job())
    assert again.total == steps.total == pytest.approx(sum(state.rates[:100]))


def test_patience_ends_a_run(steps):
    state = train(steps, Schedule(1.0, 1000, validations=100, patience=35), lambda: -steps.total, Job())
    assert (state.step, state.best_step, steps.total) == (40, 0, 0)


@pytest.mark.parametrize(("wild", "noticed"), [(np.nan, 70), (1e6, 110)])
def test_divergence_leaves_the_best_weights(monkeypatch, wild, noticed):
    steps = Counter(monkeypatch, lambda step: wild if step >= 60 else 1e6 * (20 <= step < 40))  # A spike may pass.
    scores = iter([0, 2, 1])
    with pytest.raises(Diverged, match=f"diverged by step {noticed}") as raised:
        train(steps, Schedule(1.0, 200, validations=4), lambda: next(scores), Job())
    assert steps.total == pytest.approx(sum(raised.value.state.rates[:50]))


def test_progress_is_a_line_now_and_then(steps):
    lines = []
    train(steps, Schedule(1.0, 100), None, Job(progress=Progress(lines.append)))
    assert [line.split()[1] for line in lines[1:]] == ["10%", "40%", "70%", "100%"]


def test_a_checkpoint_is_resumed_only_by_its_own_job(steps, monkeypatch, tmp_path):
    path = tmp_path / "checkpoint.npz"
    schedule = Schedule(1.0, 200)
    broken = Counter(monkeypatch, lambda step: 1 / (step != 150))
    with pytest.raises(ZeroDivisionError):
        train(broken, schedule, None, Job(Checkpoint(path, {"seed": 0})))
    resumed = Counter(monkeypatch, lambda step: 1 / (step >= 100))
    state = train(resumed, schedule, None, Job(Checkpoint(path, {"seed": 0})))
    assert state.rates == train(steps, schedule, None, Job()).rates and resumed.total == steps.total

    with pytest.raises(ValueError, match="holds a run whose seed is 0, not 1"):
        Checkpoint(path, {"seed": 1}, precious=True)
    with pytest.warns(UserWarning, match="given up"):
        assert not Checkpoint(path, {"seed": 1}).runs
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"checkpoint\.npz is not a readable checkpoint"):
        Checkpoint(path, {"seed": 0})


@pytest.mark.parametrize("version", [2, 3, 6])
def test_a_checkpoint_of_a_format_that_no_release_wrote_is_unreadable(version, tmp_path):
    header = {"format_version": version, "settings": {}, "plan": {}, "runs": {}}
    np.savez(tmp_path / "checkpoint.npz", header=json.dumps(header))
    with pytest.raises(ValueError, match=rf"not a readable checkpoint \(its format version is {version},.*delete it"):
        Checkpoint(tmp_path / "checkpoint.npz", {})


@pytest.fixture
def draw(make_sets):
    return lambda step, rng: (make_sets(rng.integers(2, 9, 5), seed=step), None)


def assert_same_weights(first, second, tolerance=1e-5):
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance)


def test_a_resumed_run_ends_where_an_unbroken_one_does(tiny_model, draw, tmp_path):
    def by_step(model):
        return float(model.optimizer.iterations.numpy())

    def interrupted(model):
        if by_step(model) > 50:
            raise KeyboardInterrupt
        return by_step(model)

    def run(validate, folder):
        return train_in(folder, tiny_model, draw, validate, Schedule(0.01, 150), {"seed": 0})[0]

    with pytest.raises(KeyboardInterrupt):
        run(interrupted, tmp_path)
    assert Checkpoint(tmp_path / "checkpoint.npz", {}).runs["model"].step >= 10
    run(by_step, tmp_path)
    assert_same_weights(sf.load(tmp_path / "model.keras"), run(by_step, tmp_path / "unbroken"))


def test_a_run_in_a_folder_gets_the_minutes_that_its_deadline_leaves(tiny_model, draw, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.support.runs.train", lambda steps, schedule, *_, **__: schedule.minutes)
    monkeypatch.setattr(deadline, "time", types.SimpleNamespace(monotonic=lambda: 15.0))
    with deadline.ending_within(5, began=0):  # 15 seconds are gone, and 30 + 15 are kept back.
        assert train_in(tmp_path, tiny_model, draw, None, Schedule(minutes=5), {"seed": 0}, other_work=30).state == 4


def test_a_diverged_run_leaves_a_usable_model(tiny_model, draw, make_sets, tmp_path):
    with pytest.raises(FloatingPointError, match=r"diverged.*model\.keras"):
        train_in(tmp_path, tiny_model, draw, lambda model: 0.0, Schedule(1e12, 150), {"seed": 0})
    assert np.abs(sf.load(tmp_path / "model.keras").log_prob(make_sets([5]))) < 100


def test_one_batch_that_overflows_does_not_end_a_run_by_soap(tiny_model, draw, make_sets):
    def with_a_far_batch(step, rng):
        sets, labels = draw(step, rng)
        return [rows * 1e30 for rows in sets] if step == 43 else sets, labels

    model = tiny_model()
    state = train(started(model, with_a_far_batch, 0, soap=True), Schedule(0.01, 60), None, Job())
    assert state.step == 60
    assert np.abs(model.log_prob(make_sets([5]))) < 100


def test_many_steps_a_call_on_two_devices_are_keras_s_steps_on_one(tiny_model, draw, two_devices):
    """In float64, since Adam magnifies the rounding errors of gradients that are nearly zero."""
    with two_devices.scope():
        mirrored = tiny_model(batch_norm=True, dtype="float64")
    train(started(mirrored, draw, 0), Replay(recorded=[0.01] * 27), None, Job())
    started(plain := tiny_model(batch_norm=True, dtype="float64"), draw, 0)
    plain.optimizer.learning_rate = 0.01
    for step in range(27):
        plain.train_step(draw(step, np.random.default_rng([0, step]))[0])
    assert_same_weights(mirrored, plain, 1e-7)


def test_a_regressor_resumes(quick_regressor, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    path = tmp_path / "checkpoint"
    X = rng.normal(size=(200, 1))
    y = X[:, 0] + rng.normal(0, 0.1, 200)
    update = Progress.update
    seen = []

    def interrupting(self, name, state, *scores):
        seen.append(state.step)
        if len(seen) == 7:
            raise KeyboardInterrupt
        update(self, name, state, *scores)

    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(Progress, "update", interrupting)
    with pytest.raises(KeyboardInterrupt):
        quick_regressor(n_members=1).fit(X, y, checkpoint=path)
    resumed = quick_regressor(n_members=1).fit(X, y, checkpoint=path)
    assert seen[7] == 175
    np.testing.assert_array_equal(resumed.log_prob(X, y), quick_regressor(n_members=1).fit(X, y).log_prob(X, y))
    with pytest.warns(UserWarning, match="whose rows are"):
        quick_regressor(n_members=1).fit(X, -y, checkpoint=path)
