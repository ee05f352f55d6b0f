"""A learned linear map of the coordinates."""

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector
from tfp_setflow.networks.dense import Parameter, exact_matmul, soft_bound

_LOG_DIAGONAL_LIMIT = 5.0


class LinearMixing(RowBijector):
    """x = y L U toward noise, with L unit lower triangular and U upper triangular with a positive diagonal.

    One D x D weight holds both factors and the logarithm of that diagonal; zero is the identity.

    Args:
        size: The number of coordinates.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(self, size: int, dtype: str = "float32", name: str | None = None) -> None:
        packed = Parameter(np.zeros((size, size)), dtype)
        super().__init__(size, 0, [packed], dtype, name)
        self._packed = packed

    def _to_data(self, value: tf.Tensor, context: Context) -> Result:
        lower, upper, log_det = self._factors(value.dtype)
        lower_inverse = tf.linalg.triangular_solve(lower, tf.eye(self.size, dtype=value.dtype))
        inverse = tf.linalg.triangular_solve(upper, lower_inverse, lower=False)
        return exact_matmul(value, inverse), -log_det

    def _to_noise(self, value: tf.Tensor, context: Context) -> Result:
        lower, upper, log_det = self._factors(value.dtype)
        return exact_matmul(value, exact_matmul(lower, upper)), log_det

    def _factors(self, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """L, U and the log-determinant of their product."""
        packed = self._packed(dtype)
        log_diagonal = soft_bound(tf.linalg.diag_part(packed), _LOG_DIAGONAL_LIMIT)
        lower = tf.linalg.set_diag(tf.linalg.band_part(packed, -1, 0), tf.ones_like(log_diagonal))
        upper = tf.linalg.set_diag(tf.linalg.band_part(packed, 0, -1), tf.exp(log_diagonal))
        return lower, upper, tf.reduce_sum(log_diagonal)
