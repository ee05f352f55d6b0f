"""What a model can be conditioned on, and how that becomes the vector that its bijectors read."""

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import TensorLike
from tfp_setflow.bijectors.scaling import Scaling
from tfp_setflow.checks import as_float64, is_compiling, require
from tfp_setflow.networks.dense import Parameter


class Condition:
    """No condition. Subclasses hold the others as float64 `event_shape` values, and encode them in `size` numbers."""

    size = 0
    event_shape: tuple[int, ...] = (0,)
    layers: tuple[keras.layers.Layer, ...] = ()

    def check(self, condition: TensorLike | None) -> tf.Tensor:
        if condition is not None:
            raise ValueError("a condition was given, but this model takes none: set num_classes or condition_size")
        return tf.zeros([0], tf.float64)

    def adapt(self, conditions: np.ndarray) -> None:
        """Takes from the training data whatever statistics the encoding needs."""

    def encode(self, condition: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(condition, dtype)

    def for_sets(self, condition: TensorLike | None, count: int | tf.Tensor) -> tf.Tensor:
        """Checks the condition of each of `count` sets, or repeats one that is given for all."""
        values = self.check(condition)
        if values.shape.rank == len(self.event_shape):
            return tf.repeat(values[None], count, 0)
        if values.shape.rank != len(self.event_shape) + 1:
            raise ValueError(f"condition has shape {values.shape}, but must be one value, or one for each set")
        given = tf.shape(values)[0]
        require(tf.equal(given, count), "there are {} conditions for {} sets", given, count)
        return values


class Label(Condition):
    """A class from 0 to `num_classes` - 1, with a learned embedding."""

    event_shape = ()

    def __init__(self, num_classes: int, size: int, dtype: str) -> None:
        initial = keras.initializers.RandomNormal(0, 1)((num_classes, size))
        self._embedding = Parameter(initial.numpy(), dtype)
        self._num_classes = num_classes
        self.size = size
        self.layers = (self._embedding,)

    def check(self, condition: TensorLike | None) -> tf.Tensor:
        expected = f"a class label from 0 to {self._num_classes - 1}"
        if condition is None:
            raise ValueError(f"this model needs a condition: {expected} for each set")
        labels = as_float64(condition, "condition")
        nearest_label = tf.clip_by_value(tf.round(labels), 0, self._num_classes - 1)
        is_wrong = tf.not_equal(labels, nearest_label)
        wrong = labels[None][is_wrong[None]]  # A scalar cannot be masked without the new axis.
        require(tf.size(wrong) == 0, f"condition holds {{}}, but each must be {expected}", wrong[:3])
        return tf.where(is_wrong, np.float64(np.nan), labels) if is_compiling() else labels  # XLA cannot refuse them.

    def encode(self, condition: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        # A product has a dense gradient, which a gather has not.
        chosen = tf.one_hot(tf.cast(condition, tf.int32), self._num_classes, dtype=dtype)
        if is_compiling():
            chosen = tf.where(tf.math.is_nan(condition)[..., None], tf.constant(np.nan, dtype), chosen)
        return tf.reduce_sum(chosen[..., None] * self._embedding(dtype), -2)


class FeatureVector(Condition):
    """A vector in the user's units, which is standardised."""

    def __init__(self, size: int) -> None:
        self._scaling = Scaling(size, "float64")
        self.size = size
        self.event_shape = (size,)
        self.layers = self._scaling.layers

    def check(self, condition: TensorLike | None) -> tf.Tensor:
        if condition is None:
            raise ValueError(f"this model needs a condition: {self.size} features for each set")
        features = as_float64(condition, "condition")
        if features.shape[-1:] != [self.size]:
            raise ValueError(f"condition has shape {features.shape}, but this model takes {self.size} features a set")
        wrong = tf.where(~tf.math.is_finite(features))
        require(tf.size(wrong) == 0, "condition holds NaN or infinity, first at {}", wrong[:1])
        return features

    def adapt(self, conditions: np.ndarray) -> None:
        self._scaling.adapt(conditions)

    def encode(self, condition: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        standardized, _ = self._scaling.inverse_and_log_det(condition)
        return tf.cast(standardized, dtype)
