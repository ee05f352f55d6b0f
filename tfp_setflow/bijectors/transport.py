"""Optimal transport by the gradient of a convex potential (Huang et al., Convex Potential Flows, 2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.bijectors.triangular import Factors, TriangularAffine
from tfp_setflow.checks import converged
from tfp_setflow.networks.dense import MLP, Parameter, soft_bound

_MOST_ITERATIONS = 300
_PLANE_LIMIT = 30.0
_LOG_WEIGHT_LIMIT = 5.0


class _Potential(NamedTuple):
    """floor |u|^2 / 2 + the sum over units of weight * logsumexp over planes of (normal . u + offset)."""

    floor: tf.Tensor  # [..., 1]
    weights: tf.Tensor  # [..., units, 1]
    normals: tf.Tensor  # [..., units, planes, D]
    offsets: tf.Tensor  # [..., units, planes]

    def derivatives(self, point: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The gradient and the Hessian: a unit's are the mean and the covariance of its normals, under a softmax."""
        heights = tf.reduce_sum(self.normals * point[..., None, None, :], -1) + self.offsets
        shares = tf.nn.softmax(heights)[..., None]
        means = tf.reduce_sum(shares * self.normals, -2)
        gradient = self.floor * point + tf.reduce_sum(self.weights * means, -2)

        deviations = self.normals - means[..., None, :]
        weighted = self.weights[..., None] * shares * deviations
        # In float64, since a GPU's rounding could leave the Hessian without a Cholesky factor.
        covariance = tf.einsum("...upi,...upj->...ij", tf.cast(weighted, tf.float64), tf.cast(deviations, tf.float64))
        identity = tf.eye(point.shape[-1], dtype=point.dtype)
        return gradient, tf.cast(covariance, point.dtype) + self.floor[..., None] * identity


class _Search(NamedTuple):
    """Where Newton's method stands, for each row."""

    point: tf.Tensor
    step: tf.Tensor  # the full step from that point
    residual: tf.Tensor  # how far the gradient there is from the target
    damping: tf.Tensor  # the share of the step that is tried next


class OptimalTransport(RowBijector):
    """x = the gradient at y of a potential that is convex in y and computed from the condition, toward noise.

    By Brenier's theorem no other map between the same two laws moves less, in mean squared distance. The potential
    is a quadratic plus `units` smooth maxima of `planes` planes each, which can approach any convex function.
    The way back is Newton's method, which raises an error if it does not converge.

    Args:
        size: The number of coordinates.
        condition_size: The number of features in the condition.
        hidden: The widths of the network's hidden layers.
        units: The number of smooth maxima.
        planes: The number of planes in each maximum.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        size: int,
        condition_size: int = 0,
        hidden: Sequence[int] = (64, 64),
        units: int = 8,
        planes: int = 4,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        if units < 1 or planes < 2:
            raise ValueError(f"units must be positive and planes at least 2, but got {units} and {planes}")
        affine = TriangularAffine(size, condition_size, hidden, dtype)
        count = units * planes * (size + 1)
        network = MLP([condition_size], hidden if condition_size else (), 1 + units + count, dtype)
        start = Parameter(keras.initializers.RandomNormal(0, 1.5)([count]), dtype)  # Equal planes would stay equal.
        super().__init__(size, condition_size, [*affine.layers, network, start], dtype, name)
        self._affine = affine
        self._network = network
        self._start = start
        self._units = units
        self._planes = planes

    def _to_noise(self, value: tf.Tensor, context: Context) -> Result:
        affine = self._affine._factors(context)
        point, log_det = affine.to_noise(value)
        gradient, hessian = self._potential(context).derivatives(point)
        noise = _balance(affine) * tf.reduce_sum(affine.lower * gradient[..., None], -2)
        return noise, log_det + _log_det(hessian)

    def _to_data(self, value: tf.Tensor, context: Context) -> Result:
        potential = self._potential(context)
        affine = self._affine._factors(context)
        unbalanced = value / _balance(affine)
        target = tf.linalg.triangular_solve(affine.lower, unbalanced[..., None], adjoint=True)[..., 0]
        point = _invert(_Potential(*map(tf.stop_gradient, potential)), tf.stop_gradient(target))
        gradient, hessian = potential.derivatives(point)
        point += _solve(tf.stop_gradient(hessian), target - gradient)  # Newton's last step has the gradient.
        data, log_det = affine.to_data(point)
        _, hessian = potential.derivatives(point)
        return data, log_det - _log_det(hessian)

    def _potential(self, context: Context) -> _Potential:
        log_floor, log_weights, planes = tf.split(self._network(context.condition), [1, self._units, -1], -1)
        planes = soft_bound(planes, _PLANE_LIMIT) + self._start(planes.dtype)
        planes = tf.reshape(planes, tf.concat([tf.shape(planes)[:-1], [self._units, self._planes, self.size + 1]], 0))
        return _Potential(
            floor=tf.exp(soft_bound(log_floor, _LOG_WEIGHT_LIMIT)),
            weights=tf.exp(soft_bound(log_weights, _LOG_WEIGHT_LIMIT) - 2)[..., None] / self._units,
            normals=planes[..., :-1],
            offsets=planes[..., -1],
        )


def _balance(affine: Factors) -> tf.Tensor:
    """The diagonal part of M's transpose, scaled to a determinant of 1.

    The potential reads u = M (y - b), so its gradient by y ends with that transpose. Scaled, it is still a gradient,
    and u can be standard.
    """
    return tf.exp(tf.reduce_mean(affine.log_scale, -1, keepdims=True) - affine.log_scale)


def _invert(potential: _Potential, target: tf.Tensor) -> tf.Tensor:
    """The point at which the gradient is `target`. Each row halves its step until that lowers its residual."""
    tolerance = float(np.finfo(target.dtype.as_numpy_dtype).eps) ** 0.6

    def length(vector: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.abs(vector), -1, keepdims=True)

    def newton(point: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The step from a point, and the residual there."""
        gradient, hessian = potential.derivatives(point)
        return _solve(hessian, target - gradient), length(target - gradient)

    def is_done(search: _Search) -> tf.Tensor:
        is_step_small = length(search.step) <= tolerance * (1 + length(search.point))
        is_residual_small = search.residual <= tolerance * (1 + length(target))
        return is_step_small | is_residual_small | ~tf.math.is_finite(length(target))

    def improve(search: _Search) -> list[_Search]:
        point = search.point + search.damping * search.step
        step, residual = newton(point)
        is_taken = (residual < (1 - search.damping / 4) * search.residual) & ~is_done(search)
        if_taken = _Search(point, step, residual, damping=tf.minimum(2 * search.damping, 1))
        if_refused = search._replace(damping=search.damping / 2)

        def choose(taken: tf.Tensor, refused: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(tf.where(is_taken, taken, refused), refused.shape)

        return [tf.nest.map_structure(choose, if_taken, if_refused)]

    step, residual = newton(target)
    start = _Search(target, step, residual, damping=tf.ones_like(residual))
    (search,) = tf.while_loop(
        lambda search: ~tf.reduce_all(is_done(search)), improve, [start], maximum_iterations=_MOST_ITERATIONS
    )
    message = (
        f"Newton's method did not converge in {_MOST_ITERATIONS} iterations, so the potential is nearly flat or its "
        "weights are not finite: use float64, or fit again with a lower learning rate"
    )
    has_arrived = is_done(search)
    point = tf.where(has_arrived, search.point, tf.constant(np.nan, target.dtype))  # for XLA, which cannot raise
    return converged(point, has_arrived, message)


def _solve(hessian: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
    if vector.shape[-1] == 1:
        return vector / hessian[..., 0]
    return tf.linalg.cholesky_solve(tf.linalg.cholesky(hessian), vector[..., None])[..., 0]


def _log_det(hessian: tf.Tensor) -> tf.Tensor:
    return tf.math.log(hessian[..., 0, 0]) if hessian.shape[-1] == 1 else tf.linalg.logdet(hessian)
