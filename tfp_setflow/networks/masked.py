"""Masked networks (Germain et al., MADE, 2015)."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import MLP


class MaskedMLP(MLP):
    """Maps values [..., D] and a condition to [..., D, units], where row j sees the condition and values before j."""

    def __init__(self, size: int, condition_size: int, hidden: Sequence[int], units: int, dtype: str) -> None:
        inputs = [size - 1, condition_size]
        hidden = hidden if any(inputs) else ()
        super().__init__(inputs, hidden, size * units, dtype)
        self._shape = (size, units)
        # A unit's degree is the number of leading values that it may see.
        first = 0 if condition_size else 1
        degrees = [np.arange(1, size), *(first + np.arange(width) % (size - first) for width in hidden)]
        degrees.append(np.repeat(np.arange(size), units))
        if size > 1:
            for linear, before, after in zip(self.linears, degrees[:-1], degrees[1:], strict=True):
                linear.connections = before[:, None] <= after

    def call(self, *inputs: tf.Tensor) -> tf.Tensor:
        values, condition = inputs
        outputs = super().call(values[..., :-1], condition)
        return tf.reshape(outputs, tf.concat([tf.shape(outputs)[:-1], self._shape], 0))
