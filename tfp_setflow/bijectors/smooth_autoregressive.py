"""The layer of `sf.flow`: an autoregressive map that can be made fast in either direction.

Papamakarios et al., Masked Autoregressive Flow, 2017; Kingma et al., Inverse Autoregressive Flow, 2016.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.bijectors.spline import Spline
from tfp_setflow.networks.dense import MaskedMLP, Parameter, silu, soft_bound

_LOG_SCALE_LIMIT = 30.0  # wide, since a posterior's scales may differ by many orders of magnitude
_FARTHEST_READ = 1e4  # An outlier would otherwise grow from one coordinate to the next, until it overflows.


class _SmoothMaskedMLP(MaskedMLP):
    """A sampler follows the gradient of a flow, which a ReLU would make jump."""

    def __init__(self, size: int, condition_size: int, hidden: Sequence[int], units: int, dtype: str) -> None:
        super().__init__(size, condition_size, hidden, units, dtype)
        self._activation = silu


class SmoothAutoregressive(RowBijector):
    """y_j = t_j + exp(s_j) * spline_j(x_j), where t, s and the spline depend on the coordinates before j.

    t and s have a linear part beside the network's, which is all that a Gaussian or a funnel needs. A layer that
    reads the noise learns t in units of exp(s).

    Args:
        size: The number of coordinates.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        bins: The number of the spline's bins, or 0 for no spline.
        reads_noise: Whether the network reads x, so that `forward` takes one pass of it and `inverse` one for each
            coordinate. Otherwise it reads y, and `inverse` is the fast one.
        reverse: Whether the coordinates are taken from the last to the first.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (64,),
        bins: int = 0,
        reads_noise: bool = True,
        reverse: bool = False,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        spline = Spline(bins) if bins else None
        spline_count = spline.parameter_count if spline else 0
        network = _SmoothMaskedMLP(size, condition_size, hidden, 2 + spline_count, dtype)
        linear = MaskedMLP(size, condition_size, (), 2, dtype)
        common_splines = [Parameter(np.zeros((size, spline_count)), dtype)] if spline else []
        super().__init__(size, condition_size, [network, linear, *common_splines], dtype, name)
        # Adam moves every weight equally fast, so a sum over many weights would jitter without these factors.
        self._linear_factor = max(size - 1 + condition_size, 1) ** -0.5
        self._network_factor = hidden[-1] ** -0.5 if hidden else self._linear_factor
        self._spline = spline
        self._reads_noise = reads_noise
        self._reverse = reverse

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        value = self._in_order(value + tf.zeros_like(context.mask)[..., None])
        read = value if forward == self._reads_noise else self._settle(forward, value, context)
        moved, log_det = self._move(forward, value, read, context)
        return self._in_order(moved), log_det

    def _in_order(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reverse(values, [-1]) if self._reverse else values

    def _settle(self, forward: bool, value: tf.Tensor, context: Context) -> tf.Tensor:
        """The result's coordinates but the last, found one after another. Those not yet found stay 0."""

        def settle_next(index: tf.Tensor, settled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            moved, _ = self._move(forward, value, settled, context)
            return index + 1, tf.where(tf.range(self.size) <= index, moved, 0)

        start = (tf.constant(0), tf.zeros_like(value))
        if self.size == 1:
            return start[1]
        return tf.while_loop(lambda *_: True, settle_next, start, maximum_iterations=self.size - 1)[1]

    def _move(self, forward: bool, value: tf.Tensor, read: tf.Tensor, context: Context) -> Result:
        """Moves each coordinate of `value`, given the earlier coordinates of `read`."""
        network, linear, *_ = self.layers
        read = tf.clip_by_value(read, -_FARTHEST_READ, _FARTHEST_READ)
        outputs = self._network_factor * network(read, context.condition)  # [..., D, parameters]
        of_affine, of_spline = tf.split(outputs, [2, -1], -1)
        of_affine += self._linear_factor * linear(read, context.condition)
        log_scale, shift = tf.unstack(of_affine, 2, -1)
        log_scale = soft_bound(log_scale, _LOG_SCALE_LIMIT)
        if self._reads_noise:  # In units of the scale, a shift that jitters does no harm where the posterior is narrow.
            shift *= tf.exp(log_scale)
        if forward:
            bent, log_det = self._bend(True, value, of_spline)
            moved = shift + tf.exp(log_scale) * bent
            log_det += tf.reduce_sum(log_scale, -1)
        else:
            moved, log_det = self._bend(False, (value - shift) * tf.exp(-log_scale), of_spline)
            log_det -= tf.reduce_sum(log_scale, -1)
        return tf.ensure_shape(moved, value.shape), log_det + tf.zeros_like(context.mask)

    def _bend(self, forward: bool, values: tf.Tensor, outputs: tf.Tensor) -> Result:
        if self._spline is None:
            return values, tf.zeros([], values.dtype)
        common = self.layers[-1](values.dtype)
        bent, log_det = self._spline(forward, values[..., None], common + outputs)
        return bent[..., 0], tf.reduce_sum(log_det, -1)
