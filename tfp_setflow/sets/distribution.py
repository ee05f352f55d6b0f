"""A `SetFlow` as a TFP distribution of sets alone. It handles the batch axes, and the model scores and draws."""

from typing import Protocol

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import TensorLike, as_bound
from tfp_setflow.bijectors.batch_axes import flatten_batch, unflatten_batch, zero_per_row
from tfp_setflow.checks import as_float64, checked
from tfp_setflow.distributions.of_sets import (
    DistributionOfSets,
    ModelOfSets,
    ModelReference,
    model_seed,
    refuse_vectorizing,
    require_broadcast,
)
from tfp_setflow.sets.batches import Conditions, Sets


class _Flow(ModelOfSets, Protocol):
    """What is needed of a `SetFlow`, whose file imports this one."""

    entity_size: int
    condition_shape: tuple[int, ...]

    @property
    def is_surface(self) -> bool: ...

    @property
    def _is_reparameterized(self) -> bool: ...

    def log_prob(
        self, sets: Sets, condition: Conditions, *, importance_samples: int, seed: int | tf.Tensor | None
    ) -> tf.Tensor: ...

    def _draw(
        self, sizes: tf.Tensor, count: int | tf.Tensor, length: int | tf.Tensor, condition: Conditions, seed: tf.Tensor
    ) -> tf.Tensor: ...


class SetDistribution(DistributionOfSets):
    """Sets [length, D], of which the first `sizes` rows count. `SetFlow.distribution` describes it."""

    def __init__(
        self,
        reference: ModelReference[_Flow],
        length: int | tf.Tensor,
        sizes: tf.Tensor,
        condition: Conditions,
        importance_samples: int,
        seed: int | tf.Tensor | None,
        dtype: str | tf.DType,
        name: str = "SetDistribution",
    ) -> None:
        parameters = dict(locals())
        super().__init__(tf.as_dtype(dtype), reference.model._is_reparameterized, parameters, name)
        self._reference = reference
        self._length = length
        self._sizes = sizes
        self._condition = as_bound(condition, "condition")
        self._importance_samples = importance_samples
        self._seed = seed
        if self._condition is not None:
            batch = self._condition.shape[: self._condition.shape.rank - len(reference.model.condition_shape)]
            require_broadcast(
                sizes.shape, batch, "set_size has shape {} and condition the batch shape {}, which do not broadcast"
            )

    @property
    def sizes(self) -> tf.Tensor:
        return self._sizes

    @property
    def condition(self) -> tf.Tensor | None:
        return self._condition

    @classmethod
    def _parameter_properties(
        cls, dtype: tf.DType, num_classes: int | None = None
    ) -> dict[str, tfp.util.ParameterProperties]:
        return {
            "sizes": tfp.util.ParameterProperties(),
            "condition": tfp.util.ParameterProperties(lambda self: len(self._reference.model.condition_shape)),
        }

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([tf.get_static_value(self._length), self._reference.model.entity_size])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.stack([self._length, self._reference.model.entity_size])

    def _log_prob(self, value: TensorLike) -> tf.Tensor:
        if self._reference.model.is_surface:  # Its conversion takes minutes.
            refuse_vectorizing("the density of a surface")
        values = self._checked(as_float64(value, "value"))
        self._require_batch(values.shape[:-2])
        batch = zero_per_row(zero_per_row(values)) + self._zeros_of_draws(1)[0]
        sizes, condition = self._for_each_set(batch)
        scores = self._reference.model.log_prob(
            {"values": flatten_batch(values, batch, 2), "sizes": sizes},
            condition,
            importance_samples=self._importance_samples,
            seed=self._seed,
        )
        return unflatten_batch(tf.cast(scores, self.dtype), batch)

    def _sample_n(self, n: int | tf.Tensor, seed: TensorLike | None = None) -> tf.Tensor:
        model = self._reference.model
        batch = self._zeros_of_draws(n)
        sizes, condition = self._for_each_set(batch)
        sets = model._draw(sizes, tf.size(sizes), self._length, condition, model_seed(seed))
        if not model._is_reparameterized:
            sets = tf.stop_gradient(sets)
        return unflatten_batch(tf.cast(sets, self.dtype), batch)

    def _for_each_set(self, batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The sizes and the conditions, along one axis."""
        sizes = tf.cast(flatten_batch(tf.cast(self._sizes, tf.float64), batch, 0), tf.int32)
        if self._condition is None:
            return sizes, None
        condition = tf.cast(self._condition, tf.float64)
        return sizes, flatten_batch(condition, batch, len(self._reference.model.condition_shape))

    def _checked(self, values: tf.Tensor) -> tf.Tensor:
        advice = "the model's own log_prob takes sets of any size"
        if values.shape.rank < 2 or not values.shape[-2:].is_compatible_with(self.event_shape):
            raise ValueError(f"value has shape {values.shape}, but must end in {self.event_shape}; {advice}")
        length = tf.shape(values)[-2]
        message = f"value has sets of {{}} entities, but this is a distribution of {{}}; {advice}"
        return checked(values, tf.equal(length, self._length), message, length, self._length)

    def _default_event_space_bijector(self) -> tfp.bijectors.Bijector:
        return tfp.bijectors.Identity()
