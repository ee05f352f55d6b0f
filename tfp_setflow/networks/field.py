"""The vector field of every continuous flow."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import MLP, Linear, Network, Parameter, matmul_last_axis
from tfp_setflow.networks.pooling import masked_mean, set_size

# Of the time [..., 1], rows y [..., D] and probes p [P, ..., D]: the velocity, and the sum of p . (dv/dy) p, [..., 1].
Velocity: TypeAlias = Callable[[tf.Tensor, tf.Tensor, tf.Tensor | None], tuple[tf.Tensor, tf.Tensor]]

_REACH = 16.0  # deviations; the network sees nothing farther out, so the tails are linear


class VectorField(Network):
    """v = y A + an MLP of y, whose layers are scaled and shifted by the time and the condition.

    If `interacting`, rows are the entities [sets, n, D] of sets, and the second layer also reads the mean of the
    first. Derivatives are carried forward beside the values, which costs one more product a layer for each probe.
    """

    def __init__(
        self, size: int, condition_size: int, hidden: Sequence[int], waves: int, interacting: bool, dtype: str
    ) -> None:
        super().__init__(dtype)
        if len(hidden) <= interacting:
            raise ValueError(f"hidden is {tuple(hidden)}, but this field needs at least {1 + interacting} layers")
        self._widths, self._frequencies = tuple(2 * width for width in hidden), np.pi * np.arange(1, waves + 1)
        inputs, gains = [size, *hidden], [*[1.5] * len(hidden), 0.01]
        self.linears = [
            Linear([each], units, dtype, gain, use_bias=False)
            for each, units, gain in zip(inputs, [*hidden, size], gains, strict=True)
        ]
        self.of_time = Linear([waves], sum(self._widths), dtype, 0.3, use_bias=False)
        between = (2 * hidden[0],) * (interacting and condition_size > 0)  # A set can afford it: it runs once.
        self.of_condition = MLP([condition_size], between, sum(self._widths), dtype, 0.5, "silu")
        self.of_set = Linear([hidden[0]], hidden[1], dtype, 0.1, use_bias=False) if interacting else None
        self.matrix = Parameter(np.zeros((size, size)), dtype)

    def call(self, condition: tf.Tensor, mask: tf.Tensor) -> Velocity:
        """The field under one condition, which is projected here and not at each step of a solver.

        The MLP runs in the dtype of its weights: a solver's error outweighs rounding.
        """
        given, mask = self.of_condition(tf.cast(condition, self.dtype)), tf.cast(mask, self.dtype)
        matrix = self.matrix(condition.dtype)

        def velocity(time: tf.Tensor, rows: tf.Tensor, probes: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
            waves = tf.cos(tf.cast(time, self.dtype) * self._frequencies)
            seen = tf.cast(tf.tanh(rows / _REACH), self.dtype)
            tangents = None if probes is None else tf.cast(probes, self.dtype) * (1 - tf.square(seen))
            output, tangents = self._network(_REACH * seen, tangents, given + self.of_time(waves), mask)
            output = tf.cast(output, rows.dtype) + matmul_last_axis(rows, matrix)
            if probes is None:
                return output, tf.zeros_like(output[..., :1])
            tangents = tf.cast(tangents, rows.dtype) + matmul_last_axis(probes, matrix)
            return output, tf.reduce_sum(probes * tangents, [0, -1])[..., None]

        return velocity

    def _network(
        self, hidden: tf.Tensor, tangents: tf.Tensor | None, given: tf.Tensor, mask: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        for index, each in enumerate(tf.split(given, self._widths, -1)):
            linear, (gate, shift) = self.linears[index], tf.split(each, 2, -1)
            gate, pools = gate + 1, index == 1 and self.of_set is not None
            if pools:
                shift += self.of_set(masked_mean(hidden, mask))
            summed = gate * linear(hidden) + shift
            opening = tf.sigmoid(summed)
            hidden = summed * opening
            if tangents is not None:
                # The divergence asks how an entity moves itself. Through the mean, it does so by its own share.
                own = self.of_set(tangents) / tf.maximum(set_size(mask), 1)[..., None, None] if pools else 0
                tangents = (gate * linear(tangents) + own) * (opening + hidden * (1 - opening))
        return self.linears[-1](hidden), None if tangents is None else self.linears[-1](tangents)
