"""What the distributions of a model's whole sets share: `sets/distribution.py` and `tables/distribution.py`."""

from typing import Any, Generic, Protocol, TypeVar

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import TensorLike
from tfp_setflow.bijectors.tfp_hooks import PassedByReference, is_vectorizing

tfd = tfp.distributions


class ModelOfSets(Protocol):
    flow_layers: list[keras.layers.Layer]

    @property
    def likelihood(self) -> str: ...


Model = TypeVar("Model", bound=ModelOfSets)


class ModelReference(PassedByReference, Generic[Model]):
    """A Keras model as a parameter of a distribution, whose slices and copies all share that model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def _weights(self) -> list[tf.Variable]:
        return [weight.value for layer in self.model.flow_layers for weight in layer.trainable_weights]

    def _identity(self) -> int:
        return id(self.model)


class DistributionOfSets(tfp.distributions.AutoCompositeTensorDistribution):
    """A subclass's `_log_prob` reads a caller's value itself, since TFP would first round it to the `dtype`."""

    _reference: ModelReference[Any]

    def __init__(self, dtype: object, is_reparameterized: bool, parameters: dict[str, Any], name: str) -> None:
        super().__init__(
            dtype=dtype,
            reparameterization_type=tfd.FULLY_REPARAMETERIZED if is_reparameterized else tfd.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters=parameters,
            name=name,
        )

    @property
    def likelihood(self) -> str:
        """What `log_prob` returns: "exact", or "lower_bound" in expectation over its seed."""
        return self._reference.model.likelihood

    def __str__(self) -> str:
        return f'{super().__str__().removesuffix(")")}, likelihood="{self.likelihood}")'

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix('>')} likelihood={self.likelihood}>"

    def _call_log_prob(self, value: object, name: str, **kwargs: Any) -> tf.Tensor:
        with tf.name_scope(name):
            return self._log_prob(value, **kwargs)

    def _require_batch(self, shape: tf.TensorShape) -> None:
        message = "value has the batch shape {}, which does not broadcast with the distribution's, {}"
        require_broadcast(shape, self.batch_shape, message)

    def _zeros_of_draws(self, count: int | tf.Tensor) -> tf.Tensor:
        """Float64 zeros [count, *batch], which keep as much of that shape as is static."""
        zeros = tf.zeros(tf.concat([[count], self.batch_shape_tensor()], 0), tf.float64)
        return tf.ensure_shape(zeros, [tf.get_static_value(count), *self.batch_shape])


def require_broadcast(first: tf.TensorShape, second: tf.TensorShape, message: str) -> None:
    try:
        tf.broadcast_static_shape(first, second)
    except ValueError:
        raise ValueError(message.format(first, second)) from None


def refuse_vectorizing(what: str) -> None:
    if is_vectorizing():
        raise ValueError(
            f"tf.vectorized_map cannot convert {what}: pass use_vectorized_map=False to an auto-batched joint "
            "distribution"
        )


def model_seed(seed: TensorLike | None) -> tf.Tensor:
    """Any of TFP's seeds as the one number that a model takes. The stateless seed (0, s) gives s."""
    high, low = tf.unstack(tf.cast(tfp.random.sanitize_seed(seed), tf.int64), 2)
    return high % 2**30 * 2**32 + low % 2**32
