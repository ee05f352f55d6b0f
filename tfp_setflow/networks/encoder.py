"""The network that turns a row's features into the condition of its flow."""

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import Linear, Network, Parameter
from tfp_setflow.networks.standardizing import exposed_rows, scales_of, whitening_of

_CLIP = 5.0  # deviations
_QUIET = 0.3  # Adam moves every weight equally fast, so an input scaled by this is learned more slowly.
_BRISK = 3.0  # And a weight scaled by this, faster.


class FeatureEncoder(Network):
    """`depth` SiLU layers over three views of the standardised features.

    The first has a learned scale for each feature, which fades the useless ones. The second is whitened, which
    shows small differences between features that nearly repeat each other. The third is `frequencies` cosines of
    each feature, which fit fine detail (Gorishniy et al., On Embeddings for Numerical Features, 2022).
    """

    def __init__(self, size: int, width: int, depth: int, frequencies: int, whiten: bool, dtype: str) -> None:
        super().__init__(dtype)
        self.size, self.width, self.prepared_size = size, width, size * (1 + whiten)
        self.center, self.deviation = (Parameter(np.full(size, start), "float64", False) for start in (0, 1))
        self.whitening = Parameter(np.eye(size), "float64", False) if whiten else None
        self.log_scale = Parameter(np.zeros(size), dtype)
        self.waves = Parameter(_normal(2, frequencies, size) * [[[0.5]], [[np.pi]]], dtype) if frequencies else None
        self.first = Linear([size * (1 + whiten + frequencies)], width, dtype, 0.4 * np.sqrt(1 + whiten + frequencies))
        self.offset = Parameter(0.5 * _normal(width), dtype)
        self.hidden = [Linear([width], width, dtype, 1.4) for _ in range(depth - 1)]

    def adapt(self, features: np.ndarray, gates: np.ndarray | float = 1.0, conceals: bool = True) -> None:
        """Takes the statistics of features [rows, size], with NaN in gaps. A gate below 1 turns a feature down.

        With `conceals`, no row can be worked out from them.
        """
        # Nothing can be learned of a constant feature, so no other value of it may move a prediction.
        center, deviation = scales_of(features, conceals)
        self.center.assign(center)
        self.deviation.assign(np.divide(deviation, gates, out=np.full(self.size, np.inf), where=np.asarray(gates) > 0))
        if self.whitening is not None:
            standard = self._standardize(tf.constant(features)).numpy() * (np.asarray(gates) == 1)
            is_left_out = exposed_rows(features) if conceals else np.zeros(len(features), bool)
            self.whitening.assign(whitening_of(standard, is_left_out))

    def prepare(self, features: tf.Tensor) -> tf.Tensor:
        """The part that is not trained: float64 [..., size] to [..., prepared_size]. A gap counts as the mean."""
        views = standard = self._standardize(features)
        if self.whitening is not None:
            views = tf.concat([standard, tf.tensordot(standard, self.whitening(tf.float64), 1)], -1)
        return views * tf.math.rsqrt(1 + tf.square(views / _CLIP))

    def call(self, prepared: tf.Tensor) -> tf.Tensor:
        plain, whitened = prepared[..., : self.size], prepared[..., self.size :]
        scale = tf.exp(_BRISK * self.log_scale(plain.dtype))
        views = [scale * plain, _QUIET * whitened]
        if self.waves is not None:
            frequency, phase = tf.unstack(self.waves(plain.dtype))
            views += tf.unstack(_QUIET * scale * tf.cos(_BRISK * frequency * plain[..., None, :] + phase), axis=-2)
        hidden = self.first(tf.concat(views, -1)) + self.offset(plain.dtype)
        for linear in self.hidden:
            hidden = linear(hidden * tf.sigmoid(hidden))
        return _QUIET * hidden * tf.sigmoid(hidden)

    def _standardize(self, features: tf.Tensor) -> tf.Tensor:
        standard = (features - self.center(tf.float64)) / self.deviation(tf.float64)
        return tf.where(tf.math.is_nan(standard), np.float64(0), tf.clip_by_value(standard, -1e9, 1e9))


def _normal(*shape: int) -> np.ndarray:
    return keras.initializers.RandomNormal(0, 1)(shape).numpy()
