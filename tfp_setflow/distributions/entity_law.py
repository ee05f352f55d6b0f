"""The laws that a flow can map its entities onto: its base distribution, but for the global noise.

A law works on padded sets [sets, n, D] inside a model's passes. `distribution` wraps it for TensorFlow Probability.
"""

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context, SetBijector, State, TensorLike
from tfp_setflow.bijectors.tfp_hooks import PassedByReference

tfd = tfp.distributions


class EntityLaw:
    """Independent standard normal entities."""

    layers: tuple[keras.layers.Layer, ...] = ()

    def __init__(self, entity_size: int, dtype: str = "float32") -> None:
        self.entity_size = entity_size
        self.dtype = tf.as_dtype(dtype)

    def score(self, bijector: SetBijector, state: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps to noise; returns the global noise, and the log-determinant plus the entities' log-density."""
        return bijector._score_entities(state, context)

    def sample(self, sizes: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Sets [sets, largest size, D], from a stateless seed. Rows past a set's size are padding."""
        shape = [tf.size(sizes), tf.reduce_max(sizes), self.entity_size]
        return tf.random.stateless_normal(shape, seed, dtype=self.dtype, alg="philox")

    def distribution(self, set_size: TensorLike) -> tfp.distributions.Distribution:
        """This law for TFP, with events [largest size, D] and the batch shape of `set_size`."""
        sizes = tf.convert_to_tensor(set_size)
        normal = tfd.Normal(tf.zeros([], self.dtype), 1)
        if sizes.shape.rank == 0:
            return tfd.Sample(normal, [set_size, self.entity_size])
        entity = tfd.Sample(normal, self.entity_size)
        return tfd.Independent(tfd.Masked(entity, tf.sequence_mask(sizes)), 1)


class DependentLaw(EntityLaw, PassedByReference):
    """A learned law whose entities are exchangeable but not independent. Subclasses write `log_prob` and `sample`."""

    def log_prob(self, entities: tf.Tensor, context: Context) -> tf.Tensor:
        """[sets, n, D], with finite padding, to [sets]."""
        raise NotImplementedError

    def score(self, bijector: SetBijector, state: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        noise, log_det = bijector._pass(False, state, context)
        return noise["global_noise"], log_det + self.log_prob(noise["entities"], context)

    def distribution(self, set_size: TensorLike) -> tfp.distributions.Distribution:
        sizes = tf.get_static_value(tf.convert_to_tensor(set_size))
        return _Sets(self, set_size, tf.reduce_max(set_size) if sizes is None else int(sizes.max()))

    def _weights(self) -> list[tf.Variable]:
        return [weight.value for layer in self.layers for weight in layer.weights]


class _Sets(tfp.distributions.AutoCompositeTensorDistribution):
    """A `DependentLaw` at given sizes, padded to `length`."""

    def __init__(self, law: DependentLaw, sizes: TensorLike, length: int | tf.Tensor) -> None:
        parameters = {"law": law, "sizes": sizes, "length": length}
        super().__init__(
            dtype=law.dtype,
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=True,
            parameters=parameters,
            name=type(law).__name__,
        )
        self._law = law
        self._sizes = tf.cast(sizes, tf.int32)
        self._length = length
        self._law_variables = law._weights()

    @classmethod
    def _parameter_properties(
        cls, dtype: tf.DType, num_classes: int | None = None
    ) -> dict[str, tfp.util.ParameterProperties]:
        return {"sizes": tfp.util.ParameterProperties()}

    def _batch_shape(self) -> tf.TensorShape:
        return self._sizes.shape

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self._sizes)

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([tf.get_static_value(self._length), self._law.entity_size])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.stack([tf.cast(self._length, tf.int32), self._law.entity_size])

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        present = tf.sequence_mask(self._sizes, tf.shape(value)[-2])[..., None]
        value = tf.where(present, value, 0)
        mask = tf.broadcast_to(tf.cast(present, self.dtype), tf.shape(value))[..., 0]
        length = tf.shape(value)[-2]
        entities = tf.reshape(value, [-1, length, self._law.entity_size])
        mask = tf.reshape(mask, [-1, length])
        log_prob = self._law.log_prob(entities, Context(condition=mask[:, :0], mask=mask))
        return tf.reshape(log_prob, tf.shape(value)[:-2])

    def _sample_n(self, n: int | tf.Tensor, seed: TensorLike | None = None) -> tf.Tensor:
        sizes = tf.tile(tf.reshape(self._sizes, [-1]), [n])
        sets = self._law.sample(sizes, tfp.random.sanitize_seed(seed))
        sets = tf.pad(sets, [[0, 0], [0, self._event_shape_tensor()[0] - tf.shape(sets)[1]], [0, 0]])
        return tf.reshape(sets, tf.concat([[n], self._batch_shape_tensor(), self._event_shape_tensor()], 0))
