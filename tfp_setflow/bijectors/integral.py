"""The integral of a positive network (Wehenkel and Louppe, Unconstrained Monotonic Neural Networks, 2019)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Result
from tfp_setflow.networks.dense import exact_matmul, soft_bound

_LEAST_SLOPE = 0.01
_PARAMETER_LIMIT = 5.0


@dataclasses.dataclass(frozen=True)
class Integral:
    """x = c + the integral from 0 to y of g, with g = ELU(network) + 1 on a grid and linear between its points.

    The trapezoid rule is exact for that g, so the slope is g itself and the inverse is the root of a quadratic.
    Beyond the grid g is constant, so every real number is reached. Zero parameters give the identity.
    """

    units: int
    steps: int
    bound: float = 4.0

    @property
    def parameter_count(self) -> int:
        return 3 * self.units + 2

    def __call__(self, forward: bool, values: tf.Tensor, parameters: tf.Tensor) -> Result:
        """Moves one coordinate [..., 1], by `parameters` [..., parameter_count]."""
        grid = np.linspace(-self.bound, self.bound, self.steps + 1)
        step = 2 * self.bound / self.steps
        slopes = self._integrand(grid, parameters[..., 1:])
        areas = step * (slopes[..., :-1] + slopes[..., 1:]) / 2
        # [steps, grid points]: 1 for a step between zero and a positive point, and -1 for a negative point
        from_zero = np.triu(np.ones((self.steps, self.steps + 1)), 1) - (grid[1:, None] < step / 2)
        heights = parameters[..., :1] + exact_matmul(areas, tf.constant(from_zero, values.dtype))

        points = tf.constant(grid, values.dtype)
        edges = heights if forward else points
        inside = tf.minimum(tf.maximum(values, edges[..., :1]), edges[..., -1:])
        beyond = values - inside
        index = tf.reduce_sum(tf.cast(inside >= edges[..., 1:-1], tf.int32), -1)
        is_own_step = tf.one_hot(index, self.steps, dtype=values.dtype)

        def of_own_step(of_steps: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(is_own_step * of_steps, -1, keepdims=True)

        left = of_own_step(points[:-1])
        bottom = of_own_step(heights[..., :-1])
        left_slope = of_own_step(slopes[..., :-1])
        curvature = (of_own_step(slopes[..., 1:]) - left_slope) / step

        if forward:
            rise = inside - bottom
            slope = tf.sqrt(tf.maximum(left_slope**2 + 2 * curvature * rise, _LEAST_SLOPE**2))
            data = left + 2 * rise / (left_slope + slope) + beyond / slope
            return data, -tf.math.log(slope[..., 0])
        run = inside - left
        slope = left_slope + curvature * run
        noise = bottom + run * (left_slope + slope) / 2 + beyond * slope
        return noise, tf.math.log(slope[..., 0])

    def _integrand(self, grid: np.ndarray, parameters: tf.Tensor) -> tf.Tensor:
        """g at each point of the grid. The hidden units start evenly spread over where the values are."""
        parameters = soft_bound(parameters, _PARAMETER_LIMIT)
        bias, weight, log_gain, shift = tf.split(parameters, [1, self.units, self.units, self.units], -1)
        center = shift + self.bound * (np.arange(self.units) + 0.5 - self.units / 2) / self.units
        hidden = tf.tanh(tf.exp(log_gain)[..., None] * (grid - center[..., None]))
        output = bias + tf.reduce_sum(weight[..., None] * hidden, -2)
        return 1 + (1 - _LEAST_SLOPE) * tf.nn.elu(output)
