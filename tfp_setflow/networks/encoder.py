"""The network that turns a row's features into the condition of its flow.

It works in two parts. `prepare` standardises and whitens the features by fixed statistics, in float64, so training
does it once for all rows. Calling the network then runs the part that is trained.
"""

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.networks.dense import Linear, Network, Parameter
from tfp_setflow.networks.standardizing import exposed_rows, scales_of, whitening_of

_SOFT_CLIP = 5.0  # deviations
# Adam moves every weight equally fast. So what is multiplied by a small factor is learned more slowly, and what is
# multiplied by a large one faster.
_SLOW = 0.3
_FAST = 3.0


class FeatureEncoder(Network):
    """`depth` SiLU layers over three views of the standardised features.

    The first has a learned scale for each feature, which fades the useless ones. The second is whitened, which
    shows small differences between features that nearly repeat each other. The third is `frequencies` cosines of
    each feature, which fit fine detail (Gorishniy et al., On Embeddings for Numerical Features, 2022).
    """

    def __init__(self, size: int, width: int, depth: int, frequencies: int, whiten: bool, dtype: str) -> None:
        super().__init__(dtype)
        self.size = size
        self.width = width
        self.prepared_size = 2 * size if whiten else size
        views = (2 if whiten else 1) + frequencies
        self.center = Parameter(np.zeros(size), "float64", trainable=False)
        self.deviation = Parameter(np.ones(size), "float64", trainable=False)
        self.whitening = Parameter(np.eye(size), "float64", trainable=False) if whiten else None
        self.log_scale = Parameter(np.zeros(size), dtype)
        # The frequency and the phase of each cosine.
        self.waves = Parameter(_normal(2, frequencies, size) * [[[0.5]], [[np.pi]]], dtype) if frequencies else None
        self.first = Linear([size * views], width, dtype, 0.4 * np.sqrt(views))
        self.offset = Parameter(0.5 * _normal(width), dtype)
        self.hidden = [Linear([width], width, dtype, 1.4) for _ in range(depth - 1)]

    def adapt(self, features: np.ndarray, gates: np.ndarray | float = 1.0, conceals: bool = True) -> None:
        """Takes the statistics of features [rows, size], with NaN in gaps. A gate below 1 turns a feature down.

        With `conceals`, no row can be worked out from them.
        """
        # Nothing can be learned of a constant feature, so no other value of it may move a prediction.
        center, deviation = scales_of(features, conceals)
        gates = np.asarray(gates)
        self.center.assign(center)
        self.deviation.assign(np.divide(deviation, gates, out=np.full(self.size, np.inf), where=gates > 0))
        if self.whitening is not None:
            standard = self._standardize(tf.constant(features)).numpy() * (gates == 1)
            is_left_out = exposed_rows(features) if conceals else np.zeros(len(features), bool)
            self.whitening.assign(whitening_of(standard, is_left_out))

    def prepare(self, features: tf.Tensor) -> tf.Tensor:
        """The part that is not trained: float64 [..., size] to [..., prepared_size]. A gap counts as the mean."""
        views = self._standardize(features)
        if self.whitening is not None:
            whitened = tf.tensordot(views, self.whitening(tf.float64), 1)
            views = tf.concat([views, whitened], -1)
        return views * tf.math.rsqrt(1 + tf.square(views / _SOFT_CLIP))

    def call(self, prepared: tf.Tensor) -> tf.Tensor:
        plain = prepared[..., : self.size]
        whitened = prepared[..., self.size :]
        scale = tf.exp(_FAST * self.log_scale(plain.dtype))
        views = [scale * plain, _SLOW * whitened]
        if self.waves is not None:
            frequency, phase = tf.unstack(self.waves(plain.dtype))
            cosines = tf.cos(_FAST * frequency * plain[..., None, :] + phase)  # [..., frequencies, size]
            views += tf.unstack(_SLOW * scale * cosines, axis=-2)
        hidden = self.first(tf.concat(views, -1)) + self.offset(plain.dtype)
        for linear in self.hidden:
            hidden = linear(hidden * tf.sigmoid(hidden))
        return _SLOW * hidden * tf.sigmoid(hidden)

    def _standardize(self, features: tf.Tensor) -> tf.Tensor:
        standard = (features - self.center(tf.float64)) / self.deviation(tf.float64)
        return tf.where(tf.math.is_nan(standard), np.float64(0), tf.clip_by_value(standard, -1e9, 1e9))


def _normal(*shape: int) -> np.ndarray:
    return keras.initializers.RandomNormal(0, 1)(shape).numpy()
