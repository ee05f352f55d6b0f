"""An encoder that starts as the Gaussian random-effects model, and learns what that misses."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.bijectors.gaussian_sets import GaussianSets
from tfp_setflow.networks.dense import Parameter, exact_matmul, soft_bound
from tfp_setflow.networks.pooling import DeepSet, masked_mean, set_size

_LEAST_VARIANCE = 0.01  # of an effect, relative to the noise
_OTHER_VARIANCE = 0.25  # The other coordinates of z narrow with n as an effect of this variance would.
_INPUT_LIMIT = 10.0
_LOG_SCALE_LIMIT = 5.0


class RandomEffects(SetBijector):
    """The first D coordinates of z become the set's effect, and the entities their whitened residuals from it.

    With entities whitened to y, along axes on which effects have the variances b,

        z' = (sqrt(b) n mean(y) + sqrt(1 + n b) z) / (1 + n b)        y' = y - sqrt(b) z'

    which is the effect's posterior. A Deep Set of the deviations corrects that, and sets the other coordinates of
    z. A model takes the whitening, the axes and b from its data, and does not train them.

    Args:
        entity_size: The number of an entity's coordinates.
        global_size: The number of coordinates of the global noise, z.
        condition_size: The number of features in the condition.
        entity_hidden: The widths of the layers that read each entity.
        set_hidden: The widths of the layers that read the pooled set.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
    """

    def __init__(
        self,
        entity_size: int,
        global_size: int,
        condition_size: int = 0,
        entity_hidden: Sequence[int] = (32, 64),
        set_hidden: Sequence[int] = (256, 256),
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        if global_size < entity_size:
            raise ValueError(f"global_size is {global_size}, but must be at least entity_size ({entity_size})")
        given_size = condition_size + entity_size
        network = DeepSet(entity_size, given_size, entity_hidden, set_hidden, 2 * global_size, "mean_max", dtype, 0.1)
        center = Parameter(np.zeros(entity_size), dtype, trainable=False)
        whitening = Parameter(np.eye(entity_size), dtype, trainable=False)
        axes = Parameter(np.eye(entity_size), dtype, trainable=False)
        spread = Parameter(np.full(entity_size, 0.1), dtype, trainable=False)  # sqrt(b)
        layers = [network, center, whitening, axes, spread]
        super().__init__(layers, condition_size, dtype, name, entities=entity_size, global_noise=global_size)
        self._network = network
        self._center = center
        self._whitening = whitening
        self._axes = axes
        self._spread = spread
        self._size = entity_size
        self._other_coordinates = global_size - entity_size

    def _to_noise(self, value: State, context: Context) -> Result:
        if context.adapting:
            self._adapt(value["entities"], context.mask)
        white, entity_log_det = self._whiten(value["entities"])
        log_scale, shift = self._posterior(white, context)
        z = value["global_noise"] * tf.exp(log_scale) + shift
        residuals = (white - self._effect(z)) * context.mask[..., None]
        log_det = set_size(context.mask) * entity_log_det + tf.reduce_sum(log_scale, -1)
        return {"global_noise": z, "entities": residuals}, log_det

    def _to_data(self, value: State, context: Context) -> Result:
        z = value["global_noise"]
        white = value["entities"] + self._effect(z)
        log_scale, shift = self._posterior(white, context)
        whitening = self._whitening(z.dtype)
        coloring = tf.linalg.triangular_solve(whitening, tf.eye(self._size, dtype=z.dtype), lower=False)
        entities = (exact_matmul(white, coloring) + self._center(z.dtype)) * context.mask[..., None]
        log_det = set_size(context.mask) * _log_det(whitening) + tf.reduce_sum(log_scale, -1)
        return {"global_noise": (z - shift) * tf.exp(-log_scale), "entities": entities}, -log_det

    def _entities_to_noise(self, value: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The entities and the log-determinant of each, given a z that has already read the set."""
        white, log_det = self._whiten(value["entities"])
        return white - self._effect(value["global_noise"]), log_det

    def _whiten(self, entities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        whitening = tf.linalg.band_part(self._whitening(entities.dtype), 0, -1)
        return exact_matmul(entities - self._center(entities.dtype), whitening), _log_det(whitening)

    def _effect(self, z: tf.Tensor) -> tf.Tensor:
        """The effect [sets, 1, D] that z stands for, in whitened units."""
        along_axes = z[:, : self._size] * self._spread(z.dtype)
        return exact_matmul(along_axes, self._axes(z.dtype), transpose_b=True)[:, None]

    def _posterior(self, white: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-scale and shift of z."""
        size = set_size(context.mask)[:, None]
        mean = masked_mean(white, context.mask)
        spread = self._spread(white.dtype)
        mean_along_axes = exact_matmul(mean[:, 0], self._axes(white.dtype))
        precision = 1 + size * spread**2

        standard_mean = soft_bound(mean_along_axes * tf.sqrt(size / precision), _INPUT_LIMIT)
        given = tf.concat([context.condition, standard_mean], -1)
        deviations = soft_bound(white - mean, _INPUT_LIMIT)
        corrections = self._network(deviations, context.mask, given, context.block)
        log_scale, shift = tf.split(corrections, 2, -1)

        effect = spread * size * mean_along_axes / precision + shift[:, : self._size] * tf.math.rsqrt(precision)
        other_precision = tf.tile(1 + size * _OTHER_VARIANCE, [1, self._other_coordinates])
        log_precision = tf.math.log(tf.concat([precision, other_precision], -1))
        log_scale = soft_bound(log_scale, _LOG_SCALE_LIMIT) - 0.5 * log_precision
        return log_scale, tf.concat([effect, shift[:, self._size :]], -1)

    def _adapt(self, entities: tf.Tensor, mask: tf.Tensor) -> None:
        padded_sets = np.asarray(entities, np.float64)
        sets = [rows[is_kept] for rows, is_kept in zip(padded_sets, np.asarray(mask) > 0, strict=True)]
        self.start_as(GaussianSets.random_effects(sets), _LEAST_VARIANCE)
        self._network.sizes.adapt(mask)

    def start_as(self, fit: GaussianSets, least_variance: float) -> None:
        """Takes the center, the whitening, the axes and b from a Gaussian model."""
        # Triangular, so that the first column stays itself and a ceiling in it stays sharp.
        whitening = np.linalg.inv(np.linalg.cholesky(fit.within)).T
        variances, axes = np.linalg.eigh(whitening.T @ fit.between @ whitening)
        self._center.assign(fit.center)
        self._whitening.assign(whitening)
        self._axes.assign(axes)
        self._spread.assign(np.sqrt(np.maximum(variances, least_variance)))


def _log_det(triangular: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.math.log(tf.linalg.diag_part(triangular)))
