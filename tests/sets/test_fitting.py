import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfp_setflow as sf


def test_fit_nears_the_true_density_of_random_effects(tiny_model, make_sets):
    model, held_out = tiny_model(entity_size=1), np.stack(make_sets([6] * 500, 1, seed=1))
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, 800)))
    model.fit(np.stack(make_sets([6] * 2560, 1)), batch_size=64, epochs=20, verbose=0)
    truth = stats.multivariate_normal(np.zeros(6), 1 + 0.25 * np.eye(6)).logpdf(held_out[..., 0]).mean() / 6
    assert np.mean(model.log_prob(held_out, importance_samples=100)) / 6 == pytest.approx(truth, abs=0.02)
    assert -model.evaluate(held_out, batch_size=500, verbose=0) == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize(
    ("options", "as_condition"),
    [({"num_classes": 2}, lambda side: side), ({"condition_size": 1}, lambda side: 1e6 + 0.01 * side[:, None])],
)
def test_samples_follow_their_condition(tiny_model, options, as_condition):
    side = np.arange(256) % 2
    sets = np.random.default_rng(0).normal(size=(256, 4, 1)) + 20 * side[:, None, None]
    model = tiny_model(entity_size=1, **options)
    model.compile(keras.optimizers.Adam(0.02))
    model.fit(sets, as_condition(side), epochs=20, verbose=0)
    means = model.sample(256, 4, as_condition(side), seed=0).numpy().mean((1, 2))
    np.testing.assert_allclose([means[side == 0].mean(), means[side == 1].mean()], [0, 20], atol=1.5)


def test_every_form_of_input_trains_alike(tiny_model, make_sets):
    sets, labels = make_sets([3, 7, 2, 5]), np.array([0, 1, 1, 0])
    ragged = tf.RaggedTensor.from_row_lengths(np.concatenate(sets), [3, 7, 2, 5])
    single = tf.data.Dataset.from_tensor_slices((ragged, labels))
    padded = tf.data.Dataset.from_tensor_slices(({"values": ragged.to_tensor(), "sizes": [3, 7, 2, 5]}, labels))
    results = []
    for data in ((sets, labels), (single,), (single.ragged_batch(2),), (padded.batch(2),)):
        model = tiny_model(num_classes=2)
        model.compile("sgd")
        model.fit(*data, batch_size=2, shuffle=False, verbose=0)
        results.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
    np.testing.assert_allclose(results[1:], [results[0]] * 3, atol=1e-6)


@pytest.mark.slow
def test_two_devices_step_like_one(tiny_model, make_sets, two_devices):
    sets, runs = make_sets([9, 2, 5, 1, 7, 3, 4]), []  # Batches of 3 give uneven shards, and the last an empty one.
    for strategy, clip in ((tf.distribute.get_strategy(), 0.1), (two_devices, 0.1), (two_devices, None)):
        with strategy.scope():
            model = tiny_model(batch_norm=True)
            model.compile(keras.optimizers.SGD(0.1, global_clipnorm=clip))
        history = model.fit(sets, batch_size=3, epochs=2, shuffle=False, validation_data=sets, verbose=0).history
        runs.append(np.concatenate([*history.values(), *(weight.ravel() for weight in model.get_weights())]))
    np.testing.assert_allclose(runs[1], runs[0], atol=2e-5)
    assert np.abs(runs[2] - runs[0]).max() > 1e-2, "the clipping never took effect"


@pytest.mark.slow
def test_xla_steps_like_the_graph_on_one_device_and_on_two(tiny_model, make_sets, two_devices):
    sets, runs, one = make_sets([21, 22, 23, 24, 25, 28, 30]), [], tf.distribute.get_strategy()
    for strategy, jit_compile in ((one, False), (one, True), (two_devices, True)):
        with strategy.scope():
            model = tiny_model()
            model.compile("sgd", jit_compile=jit_compile)
        model.fit(
            sets, batch_size=3, epochs=2, shuffle=False, verbose=0
        )  # The last batch leaves a device without a set.
        assert model._xla == jit_compile
        runs.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
    np.testing.assert_allclose(runs[1:], [runs[0]] * 2, atol=1e-4)


def test_a_surface_trusts_its_local_network_with_no_more_points_than_it_saw(make_sets):
    model = sf.SetFlow(3)
    model.compile("sgd")
    model.fit(make_sets([200, 150], 3), epochs=0, verbose=0)
    assert model._padded_flow.members[1].most_known() == 200


def test_new_set_sizes_soon_trace_nothing(tiny_model, make_sets, monkeypatch):
    model = tiny_model()
    model.compile("sgd")

    def use(sizes):
        model.fit(make_sets(sizes), batch_size=2, verbose=0)
        model.log_prob(make_sets(sizes))
        model.sample(len(sizes), sizes)

    use([2, 3, 4, 5, 6])
    monkeypatch.setattr(sf.bijectors.Coupling, "_pass", lambda *_: pytest.fail("a graph was traced again"))
    use([1, 50, 7, 19, 33])


def test_large_sets_train_on_subsets_and_later_sizes_are_admitted(tiny_model, make_sets):
    model = tiny_model()
    (limits,) = (weight for weight in model.non_trainable_weights if weight.numpy().tolist() == [1, 2**20])
    model.compile("sgd")
    model.fit(make_sets([5, 500]), max_set_size=40, verbose=0)
    assert limits.numpy().tolist() == [5, 40]
    model.fit(make_sets([3, 90]), verbose=0)
    assert limits.numpy().tolist() == [3, 90]


def test_validation_split_holds_out_the_last_sets(tiny_model, make_sets):
    model, sets = tiny_model(), make_sets([4, 6, 3, 8])
    model.compile("sgd")
    history = model.fit(sets, validation_split=0.5, verbose=0).history
    assert history["val_loss"] == [pytest.approx(model.evaluate(sets[2:], verbose=0))]


def test_a_diverging_run_stops_with_its_last_good_weights(tiny_model, make_sets):
    model, sets, seen = tiny_model(), make_sets([5] * 8), []
    model.compile("adam")
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 1e-2 if epoch < 3 else 1e12),
        keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: seen.append(model.get_weights())),
    ]
    with pytest.raises(FloatingPointError, match=r"diverged.*from step 6"):
        model.fit(sets, batch_size=4, epochs=9, callbacks=callbacks, verbose=0)
    for weight, expected in zip(model.get_weights(), seen[3], strict=True):
        np.testing.assert_array_equal(weight, expected)


def test_a_last_step_that_diverges_is_noticed(tiny_model, make_sets):
    model, sets = tiny_model(), make_sets([5] * 8)
    model.compile(keras.optimizers.Adam(1e12))
    with pytest.raises(FloatingPointError, match="diverged"):
        model.fit(sets, verbose=0)
    assert np.abs(model.log_prob(sets)).max() < 100


def test_large_sets_train_on_subsets_of_mixed_sizes_unless_that_is_turned_off(monkeypatch):
    sizes = [40_000, 3000, 1000, 1000, 1000, 1000, 200]
    sets = [np.column_stack([np.full(size, name), np.arange(size)]) for name, size in enumerate(sizes)]
    model = sf.SetFlow(2, "latent", num_classes=len(sets))
    model.compile("sgd")
    fits = []
    monkeypatch.setattr(sf.SetFlow, "_adapt", lambda *_: None)
    monkeypatch.setattr(sf.SetFlow, "_fit_guarded", lambda _, batches, __, **options: fits.append((batches, options)))
    model.fit(sets, np.arange(len(sets)))
    model.fit(sets, np.arange(len(sets)), mix_sizes=False)
    (mixed, options), (whole, _) = fits
    assert options["steps_per_epoch"] == 3, "an epoch has as many entities as sets of at most 2048 hold"
    assert sorted(size for batch in whole for size in batch.sizes) == [200, 1000, 1000, 1000, 1000, 2048, 2048]

    batches = list(mixed.take(210).as_numpy_iterator())
    assert {size for batch in batches for size in batch.sizes} >= {1, 2, 4, 8, 16, 32, 64, 128, 1000, 2048}
    for values, subset_sizes, labels in batches:
        assert subset_sizes.sum() <= 4096
        assert len(labels) == 16 or (len(labels) < 16 and subset_sizes.sum() >= 4000)
        for rows, size, label in zip(values, subset_sizes, labels, strict=True):
            assert set(rows[:size, 0]) == {label.item()}
            assert len(set(rows[:size, 1])) == size
    of_largest = np.concatenate([each.values[each.condition.ravel() == 0, :, 1].ravel() for each in batches])
    assert stats.kstest(of_largest, stats.uniform(0, sizes[0]).cdf).statistic < 0.02
