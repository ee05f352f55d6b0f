"""Adam's update as TensorFlow's one fused operation.

Keras spells it out in some 25 operations a variable, which for a flow's hundreds of small variables take longer to
trace than the flow does. The optimizer stays Keras's own, with the same variables, settings and saved form.
"""

import functools
from typing import Any

import keras
import tensorflow as tf


def fuse(optimizer: keras.optimizers.Optimizer) -> None:
    """Leaves any optimizer alone but a plain Adam or AdamW."""
    if type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not optimizer.amsgrad:
        optimizer.update_step = functools.partial(_update_step, optimizer)


def _update_step(adam: keras.optimizers.Adam, gradient: Any, variable: Any, learning_rate: Any) -> None:
    index, dtype = adam._get_variable_index(variable), variable.dtype
    betas = tf.constant([adam.beta_1, adam.beta_2], dtype)
    first_power, second_power = tf.unstack(betas ** tf.cast(adam.iterations + 1, dtype))
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=adam._momentums[index].handle,
        v=adam._velocities[index].handle,
        beta1_power=first_power,
        beta2_power=second_power,
        lr=tf.cast(learning_rate, dtype),
        beta1=adam.beta_1,
        beta2=adam.beta_2,
        epsilon=adam.epsilon,
        grad=tf.convert_to_tensor(gradient),
    )
