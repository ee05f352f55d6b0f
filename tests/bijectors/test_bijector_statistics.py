"""What bijectors take from the data before and during training."""

import numpy as np
import pytest
import tensorflow as tf
from bijector_cases import GLOBAL_SIZE, assert_close, global_update, randomize

from tfp_setflow import bijectors as sfb
from tfp_setflow.bijectors.base import Context
from tfp_setflow.bijectors.scaling import Scaling


@pytest.mark.parametrize("norm", [sfb.ActNorm, sfb.BatchNorm])
def test_adapting_standardises_the_unpadded_entities(norm):
    mask = tf.sequence_mask([9, 4], dtype=tf.float32)
    entities = np.random.default_rng(0).normal([5, -1], [3, 0.5], (2, 9, 2)).astype("float32")
    state = {"global_noise": tf.zeros([2, GLOBAL_SIZE]), "entities": tf.constant(entities)}
    bijector = sfb.OnEntities(norm(2), GLOBAL_SIZE)
    bijector._pass(False, state, Context(tf.zeros([2, 0]), mask, adapting=True))
    rows = entities[mask > 0]
    assert_close(bijector.inverse(state)["entities"][mask > 0], (rows - rows.mean(0)) / rows.std(0), 1e-4)


def test_batch_norm_leaves_padding_out_of_its_batch_statistics():
    rows = np.random.default_rng(0).normal(size=(6, 2)).astype("float32")
    padded = sfb.BatchNorm(2)
    plain = sfb.BatchNorm(2)
    noise, _ = padded.inverse_and_log_det(rows, mask=np.arange(6) < 4, training=True)
    assert_close(noise[:4], plain.inverse_and_log_det(rows[:4], training=True)[0], 1e-6)
    assert_close(padded.inverse(rows), plain.inverse(rows), 1e-6)


def test_scaling_keeps_small_steps_at_map_coordinates():
    rows = np.stack([5e6 + np.linspace(0, 0.1, 20), np.full(20, 7.0)], -1)
    scaling = Scaling(2)
    scaling.adapt(rows)
    noise, log_det = scaling.inverse_and_log_det(tf.constant(rows))
    assert_close(noise, (rows - rows.mean(0)) / [rows[:, 0].std(), 1], 1e-9)
    assert_close(log_det[0], -np.log(rows[:, 0].std()), 1e-9)


def test_set_size_is_clamped_to_the_training_range():
    update = randomize(global_update(2))

    def state(size):
        return {"global_noise": tf.ones([2, GLOBAL_SIZE]), "entities": tf.ones([2, size, 2])}

    update._pass(False, state(5), Context(tf.zeros([2, 0]), tf.sequence_mask([3, 5], dtype=tf.float32), adapting=True))
    noise = {size: update.inverse(state(size))["global_noise"] for size in (1, 3, 5, 50)}
    assert_close([noise[1], noise[50]], [noise[3], noise[5]], 1e-5)
    assert not np.allclose(noise[3], noise[5], atol=1e-3)
