"""Continuous flows that learn without a solver, by regressing their field on paths between data and noise.

Lipman et al., Flow Matching for Generative Modeling, 2023; Song et al., Score-Based Generative Modeling through
Stochastic Differential Equations, 2021.
"""

import math

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context, Result, TensorLike
from tfp_setflow.bijectors.continuous import NeuralODE
from tfp_setflow.bijectors.solvers import runge_kutta

_WARP = 3.0  # The progress along a path grows as exp(_WARP * time) - 1.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def _progress(time: tf.Tensor) -> tf.Tensor:
    """How far along its path a row is, at the solver's time."""
    return tf.math.expm1(_WARP * time) / math.expm1(_WARP)


class _Matching(NeuralODE):
    """The field is the change, by the angle, of u = cos(angle) data + sin(angle) noise.

    u has unit variance throughout, so a field of zero is right for normal data. Subclasses say how the angle grows
    along their path. The solver's time crowds toward the data, where the field changes fastest.
    """

    _waves = 8
    _draws = 4  # of a time and a noise, for each row
    _weight = 2.0  # about what a unit of squared error costs in nats

    def matching_loss(
        self,
        value: TensorLike,
        condition: TensorLike | None = None,
        mask: TensorLike | None = None,
        *,
        seed: TensorLike | None = None,
    ) -> tf.Tensor:
        """Each row's squared error at random times, less that of a field of zero. Minimise its mean to train."""
        _, score = self._run(False, value, condition, mask, training=True, seed=tfp.random.sanitize_seed(seed))
        return -score

    def _angle(self, progress: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | float]:
        """The angle this far along the path, and its derivative."""
        raise NotImplementedError

    def _angle_at(self, time: tf.Tensor) -> tf.Tensor:
        return self._angle(_progress(time))[0]

    def _rate(self, time: tf.Tensor) -> tf.Tensor:
        _, angle_slope = self._angle(_progress(time))
        return angle_slope * _WARP * tf.exp(_WARP * time) / math.expm1(_WARP)

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        if forward or context.seed is None:
            return super()._pass(forward, value, context)
        # Earlier layers would learn to shrink the data, were they to see this loss. They fit a normal instead.
        data = tf.stop_gradient(value) + tf.zeros_like(context.mask)[..., None]
        return value, -self._loss(data, context)

    def _loss(self, data: tf.Tensor, context: Context) -> tf.Tensor:
        time_seed, noise_seed = tf.unstack(tf.random.split(context.seed))
        times = self._draw_times(data, time_seed)
        noise_shape = tf.concat([[self._draws], tf.shape(data)], 0)
        noise = tf.random.stateless_normal(noise_shape, noise_seed, dtype=data.dtype)

        angle = self._angle_at(times)
        on_path = tf.cos(angle) * data + tf.sin(angle) * noise
        target = tf.cos(angle) * noise - tf.sin(angle) * data
        field, _ = self._field(times, on_path, None, self._field.project(context.condition), context.mask)
        excess_error = tf.reduce_sum(field * (field - 2 * target), -1)  # |field - target|^2 - |target|^2
        return self._weight * tf.reduce_mean(excess_error, 0)

    def _draw_times(self, data: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Times [draws, ..., 1] for each event. Steps of the golden ratio spread them evenly over draws and batch."""
        one_per_event = data[(..., *[slice(1)] * self._event_ndims)]
        steps = tf.cast(tf.range(self._draws * tf.size(one_per_event)), tf.float64)
        times = (steps * _GOLDEN_RATIO + tf.random.stateless_uniform([], seed, dtype=tf.float64)) % 1
        by_draw = tf.transpose(tf.reshape(times, [-1, self._draws]))
        shape = tf.concat([[self._draws], tf.shape(one_per_event)], 0)
        return tf.cast(tf.reshape(by_draw, shape), data.dtype)


class FlowMatching(_Matching):
    """A `NeuralODE` that is regressed on the straight paths x = (1 - t) data + t noise; see `matching_loss`.

    The network reads and predicts x / sqrt((1 - t)^2 + t^2), which has unit variance and the same two ends.

    It takes the arguments of `NeuralODE`, and is trained by minimising the mean of `matching_loss`.
    """

    def _angle(self, progress: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | float]:
        return tf.atan2(progress, 1 - progress), 1 / (tf.square(progress) + tf.square(1 - progress))


class Diffusion(_Matching):
    """The probability-flow ODE of the SDE dx = -tan(a) x da + sqrt(2 tan(a)) dW, from a = 0 to pi / 2.

    The score of x is -x - field / tan(a), so `matching_loss` is denoising score matching, weighted by tan(a)^2.

    It takes the arguments of `NeuralODE`, and is trained by minimising the mean of `matching_loss`.
    """

    def reverse_sde(
        self, noise: TensorLike, condition: TensorLike | None = None, *, seed: TensorLike | None = None
    ) -> tf.Tensor:
        """Maps standard normal noise to data along random paths. With the true score, that has `forward`'s law."""
        data, _ = self._run(True, noise, condition, mask=None, training=False, seed=tfp.random.sanitize_seed(seed))
        return data

    def _angle(self, progress: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | float]:
        return math.pi / 2 * progress, math.pi / 2

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        if not forward or context.seed is None:
            return super()._pass(forward, value, context)
        # The reverse SDE's drift is twice the ODE's, backward, plus the forward SDE's. So it splits into two steps of
        # the ODE and one of the forward SDE, which is known exactly. Neither disturbs the marginals.
        derivative = self._derivative(context, None)
        steps = 2 * self._steps
        seeds = tf.random.split(context.seed, steps)

        def step(index: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            start = tf.cast(index, rows.dtype) / steps
            end = tf.cast(index - 1, rows.dtype) / steps
            overshoot = tf.cast(tf.maximum(index - 2, 0), rows.dtype) / steps
            state = tf.concat([rows, rows[..., :1]], -1)  # Nothing reads the column of the log-determinant.
            state, _ = runge_kutta(derivative, state, start, overshoot, 1)

            kept = tf.cos(self._angle_at(end)) / tf.cos(self._angle_at(overshoot))
            noise = tf.random.stateless_normal(tf.shape(rows), seeds[index - 1], dtype=rows.dtype)
            moved = kept * state[..., :-1] + tf.sqrt(1 - tf.square(kept)) * noise
            return index - 1, tf.ensure_shape(moved, rows.shape)

        value += tf.zeros_like(context.mask)[..., None]  # broadcast to the whole batch
        _, data = tf.while_loop(lambda index, _: index > 0, step, (steps, value))
        return data, tf.zeros_like(context.mask)
