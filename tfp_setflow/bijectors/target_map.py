"""A regression model's bijector: its layers between the targets' units and the noise, given the features."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, RowBijector, TensorLike, normal_log_prob
from tfp_setflow.bijectors.matching import Diffusion
from tfp_setflow.bijectors.scaling import Scaling
from tfp_setflow.bijectors.stack import compose_rows
from tfp_setflow.checks import as_float64, require
from tfp_setflow.networks.encoder import FeatureEncoder


class TargetMap(RowBijector):
    """A caller's condition is the features in their own units, with NaN in gaps. Passes read their encoding."""

    def __init__(self, encoder: FeatureEncoder, members: Sequence[RowBijector], target_size: int, dtype: str) -> None:
        scaling = Scaling(target_size, dtype)
        layers = [encoder, *scaling.layers]
        for member in members:
            layers.extend(member.layers)
        super().__init__(target_size, encoder.size, layers, dtype, "regression_flow")
        self.encoder = encoder
        self._scaling = scaling
        self._members = tuple(members)
        self.tolerance = max(member.tolerance for member in members)
        self.has_sde = any(isinstance(member, Diffusion) for member in members)

    def adapt(self, features: np.ndarray, targets: np.ndarray, gates: np.ndarray | float = 1.0) -> None:
        self.encoder.adapt(features, gates)
        self._scaling.adapt(targets)

    def center_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scaling.center_and_scale()

    def read_features(self, features: TensorLike | None) -> tf.Tensor:
        if features is None:
            raise ValueError("this flow needs features as its condition: bind them with .given(condition=...)")
        values = as_float64(features, "features")
        if values.shape[-1:] != [self.condition_size]:
            raise ValueError(f"features have shape {values.shape}, but this model takes {self.condition_size} a row")
        wrong = tf.where(tf.math.is_inf(values))
        require(tf.size(wrong) == 0, "features hold infinity, first at {}", wrong[:1])
        return values

    def standardize(self, targets: tf.Tensor) -> Result:
        """Float64 targets [..., D] as the networks see them, and the log-determinant of that."""
        standard, log_det = self._scaling._pass(False, targets, Context(None, None))
        return tf.cast(standard, self.dtype), tf.cast(log_det, self.dtype)

    def standard_log_prob(self, prepared: tf.Tensor, standard: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """The trained part alone: from what `encoder.prepare` and `standardize` return, in the model's dtype.

        With a seed it is what training raises, which only for a continuous flow is something else.
        """
        noise, log_det = self.standard_to_noise(self.encoder(prepared), standard, seed)
        return normal_log_prob(noise) + log_det

    def standard_to_noise(self, condition: tf.Tensor, standard: tf.Tensor, seed: tf.Tensor | None = None) -> Result:
        context = Context(condition, tf.ones_like(standard[..., 0]), training=seed is not None, seed=seed)
        return compose_rows(self._members, False, standard, context)

    def sketch(self, noise: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        """Float64 targets, from layers that run in the weights' dtype. That is faster, and exact enough for a count."""
        noise = tf.cast(noise, self.dtype)
        condition = tf.cast(condition, self.dtype)
        noise += tf.zeros_like(condition[..., :1])
        context = Context(condition, tf.ones_like(noise[..., 0]), drawing=True)
        standard, _ = compose_rows(self._members, True, noise, context)
        targets, _ = self._scaling._pass(True, tf.cast(standard, tf.float64), context)
        return targets

    def _pass(self, forward: bool, value: tf.Tensor, context: Context) -> Result:
        return compose_rows((self._scaling, *self._members), forward, value, context)

    def _condition_tensor(self, condition: TensorLike | None, dtype: tf.DType) -> tf.Tensor:
        prepared = self.encoder.prepare(self.read_features(condition))
        return self.encoder(tf.cast(prepared, dtype))
