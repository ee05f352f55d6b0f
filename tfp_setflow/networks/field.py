"""The vector field of every continuous flow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.networks.dense import MLP, Linear, Network, Parameter, exact_matmul, soft_bound
from tfp_setflow.networks.pooling import masked_mean, pool, set_size

_INPUT_LIMIT = 16.0  # deviations; the network sees nothing farther out, so tails are linear and never stiff


class _Modulation(NamedTuple):
    """What the time and the condition do to one hidden layer: h becomes (1 + gain) h + shift."""

    gain: tf.Tensor
    shift: tf.Tensor


class VectorField(Network):
    """v = y A + an MLP of y, whose layers are scaled and shifted by the condition and by `waves` cosines of the time.

    If `of_sets`, rows are the entities [sets, n, D] of sets. The first layer is then of sines, which suit thin
    surfaces, and the second also reads their mean over the set. Derivatives are carried forward beside the values,
    at one more product a layer for each probe. The MLP runs in its weights' dtype: a solver's error outweighs rounding.
    """

    def __init__(
        self, size: int, condition_size: int, hidden: Sequence[int], waves: int, of_sets: bool, dtype: str
    ) -> None:
        super().__init__(dtype)
        least_layers = 2 if of_sets else 1
        if len(hidden) < least_layers:
            raise ValueError(f"hidden is {tuple(hidden)}, but this field needs at least {least_layers} layers")
        self._widths = tuple(2 * width for width in hidden)  # of each layer's modulation
        self._frequencies = np.pi * np.arange(1, waves + 1)
        gains = [1.5] * len(hidden) + [0.01]
        self.linears = [
            Linear([inputs], units, dtype, gain, use_bias=False)
            for inputs, units, gain in zip([size, *hidden], [*hidden, size], gains, strict=True)
        ]
        self.of_time = Linear([waves], sum(self._widths), dtype, 0.3, use_bias=False)
        condition_hidden = [2 * hidden[0]] if of_sets and condition_size else []  # A set can afford it: it runs once.
        self.of_condition = MLP([condition_size], condition_hidden, sum(self._widths), dtype, 0.5, "silu")
        self.of_mean = Linear([hidden[0]], hidden[1], dtype, 0.1, use_bias=False) if of_sets else None
        self.matrix = Parameter(np.zeros((size, size)), dtype)

    def project(self, condition: tf.Tensor) -> tf.Tensor:
        """What `call` needs of the condition, which is the same at each step of a solver."""
        return self.of_condition(tf.cast(tf.clip_by_value(condition, -_INPUT_LIMIT, _INPUT_LIMIT), self.dtype))

    def call(
        self,
        time: tf.Tensor,
        rows: tf.Tensor,
        probes: tf.Tensor | None,
        projected: tf.Tensor,
        mask: tf.Tensor,
        block: int = 0,
    ) -> list[tf.Tensor]:
        """The velocity of rows y [..., D], and the sum [..., 1] of p . (dv/dy) p over the probes [P, ..., D]."""
        waves = tf.cos(tf.cast(time, self.dtype) * self._frequencies)
        mask = tf.cast(mask, self.dtype)
        by_layer = tf.split(projected + self.of_time(waves), self._widths, -1)
        modulations = [_Modulation(*tf.split(both, 2, -1)) for both in by_layer]
        if not block or self.of_mean is None:
            return self._evaluate(rows, probes, modulations, mask, None)

        def first_layer(rows: tf.Tensor) -> tf.Tensor:
            gain, shift = modulations[0]
            return tf.sin((1 + gain) * self.linears[0](self._bounded(rows)) + shift)

        (mean,) = pool(first_layer, rows, mask, block)
        return in_blocks(lambda rows: self._evaluate(rows, probes, modulations, mask, mean), [rows], 1, block)

    def _bounded(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(soft_bound(rows, _INPUT_LIMIT), self.dtype)

    def _evaluate(
        self,
        rows: tf.Tensor,
        probes: tf.Tensor | None,
        modulations: list[_Modulation],
        mask: tf.Tensor,
        mean: tf.Tensor | None,
    ) -> list[tf.Tensor]:
        """`mean` is the first layer's, over each set. Without it, the rows are their whole sets."""
        hidden = self._bounded(rows)
        tangents = None  # the derivatives of `hidden` along the probes
        if probes is not None:
            tangents = tf.cast(probes, self.dtype) * (1 - tf.square(hidden / _INPUT_LIMIT))

        for index, (gain, shift) in enumerate(modulations):
            linear = self.linears[index]
            is_sine = index == 0 and self.of_mean is not None
            of_mean = self.of_mean if index == 1 else None
            if of_mean is not None:
                shift += of_mean(masked_mean(hidden, mask) if mean is None else mean)
            summed = (1 + gain) * linear(hidden) + shift
            if is_sine:
                hidden = tf.sin(summed)
            else:
                gate = tf.sigmoid(summed)
                hidden = summed * gate
            if tangents is None:
                continue
            change = (1 + gain) * linear(tangents)
            if of_mean is not None:
                # The divergence asks how an entity moves itself. Through the mean, it does by its share.
                change += of_mean(tangents) / tf.maximum(set_size(mask), 1)[..., None, None]
            activation_slope = tf.cos(summed) if is_sine else gate + hidden * (1 - gate)
            tangents = change * activation_slope

        def output(hidden: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
            return tf.cast(self.linears[-1](hidden), rows.dtype) + exact_matmul(rows, self.matrix(rows.dtype))

        velocity = output(hidden, rows)
        if probes is None:
            return [velocity, tf.zeros_like(velocity[..., :1])]
        divergence = tf.reduce_sum(probes * output(tangents, probes), [0, -1])
        return [velocity, divergence[..., None]]
