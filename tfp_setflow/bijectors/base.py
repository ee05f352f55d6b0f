"""The base classes that derive TFP's bijector interface from one fused pass in each direction.

A pass moves a value and gives the log-determinant of that move. It reads everything else from a `Context`, such as the
condition and the mask of padded rows. The public methods check and broadcast a caller's arguments in `_run`, and then
make one pass. Bijectors that hold other bijectors call their passes directly.
"""

import dataclasses
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy.typing as npt
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.keras_hooks import track_modules
from tfp_setflow.networks.dense import Network

_TangentSpace: TypeAlias = tfp.experimental.tangent_spaces.TangentSpace
_FullSpace = tfp.experimental.tangent_spaces.FullSpace

State: TypeAlias = dict[str, tf.Tensor]  # {"global_noise": [..., G], "entities": [..., n, D]}
Value: TypeAlias = Any  # a State for a bijector of sets, and a tensor [..., D] for one of rows
TensorLike: TypeAlias = tf.Tensor | npt.ArrayLike
EventNdims: TypeAlias = int | dict[str, int]
Result: TypeAlias = tuple[Value, tf.Tensor]  # the moved value and the log-determinant of that move

SET_EVENT_NDIMS = {"global_noise": 1, "entities": 2}


@dataclasses.dataclass(frozen=True)
class Context:
    """What a pass depends on besides its value. Tensors are floats that broadcast against the value."""

    condition: tf.Tensor  # [..., C]; C is 0 without a condition
    mask: tf.Tensor  # one number a row: 1 for data, 0 for padding
    training: bool = False
    adapting: bool = False  # layers that start from the data's statistics take them now
    drawing: bool = False  # a forward pass whose result need only have the right law, and no log-determinant
    block: int = 0  # of a set's entities that a network reads at a time, which bounds its memory; 0 for all
    # Lets layers draw. A forward pass may then take a random path. A pass toward noise is only for training: a layer
    # that learns by matching leaves the value where it is, and gives minus its loss as the log-determinant.
    seed: tf.Tensor | None = None


def normal_log_prob(values: tf.Tensor) -> tf.Tensor:
    """The standard normal's log-density, summed over the last axis."""
    return -0.5 * tf.reduce_sum(tf.square(values) + math.log(2 * math.pi), -1)


class _NoCache:
    """Stands in for TFP's cache, which skips the inverse of a sample and outlives weight updates."""

    def __init__(self, bijector: "FusedBijector") -> None:
        self.forward = bijector._forward
        self.inverse = bijector._inverse

    def forward_attributes(self, value: Value, **kwargs: Any) -> dict[str, tf.Tensor]:
        return {}

    inverse_attributes = forward_attributes


_last_inverse = threading.local()  # from `_inverse` to the density correction that TFP asks for next


class FusedBijector(tfp.bijectors.Bijector):
    """A bijector that computes a direction's value and log-determinant together.

    Subclasses write `_to_data` (TFP's forward) and `_to_noise` (its inverse), or `_pass` where the two
    directions share their work. They compute in the dtype of the value.
    """

    tolerance = 0.0  # of its solver, if that stops short of rounding

    def __init__(
        self,
        layers: Sequence[keras.layers.Layer],
        event_ndims: EventNdims,
        condition_size: int,
        dtype: str,
        name: str | None,
    ) -> None:
        super().__init__(forward_min_event_ndims=event_ndims, dtype=tf.as_dtype(dtype), name=name)
        self.condition_size = condition_size
        self.layers = tuple(layers)
        # tf.Module does not look inside Keras 3 layers.
        self._layer_variables = [weight.value for layer in layers for weight in layer.weights]

    def forward_and_log_det(
        self, value: Value, condition: TensorLike | None = None, mask: TensorLike | None = None, training: bool = False
    ) -> Result:
        """Maps noise to data; returns the data and the forward log-determinant."""
        return self._run(True, value, condition, mask, training)

    def inverse_and_log_det(
        self, value: Value, condition: TensorLike | None = None, mask: TensorLike | None = None, training: bool = False
    ) -> Result:
        """Maps data to noise; returns the noise and the inverse log-determinant."""
        return self._run(False, value, condition, mask, training)

    def given(
        self, condition: TensorLike | None = None, mask: TensorLike | None = None, training: bool = False
    ) -> tfp.bijectors.Bijector:
        """This bijector, sharing its variables, with a condition [..., C], a boolean mask and a mode bound."""
        return _Given(self, condition, mask, training)

    def _pass(self, forward: bool, value: Value, context: Context) -> Result:
        return self._to_data(value, context) if forward else self._to_noise(value, context)

    def _to_data(self, value: Value, context: Context) -> Result:
        raise NotImplementedError

    def _to_noise(self, value: Value, context: Context) -> Result:
        raise NotImplementedError

    def _run(
        self,
        forward: bool,
        value: Value,
        condition: TensorLike | None,
        mask: TensorLike | None,
        training: bool,
        seed: tf.Tensor | None = None,
    ) -> Result:
        """Checks and broadcasts a caller's arguments, runs one pass and leaves padded rows as they were."""
        raise NotImplementedError

    def _condition_tensor(self, condition: TensorLike | None, dtype: tf.DType) -> tf.Tensor:
        """A caller's condition as floats [..., C]."""
        given = tf.convert_to_tensor([] if condition is None else condition, dtype_hint=dtype)
        if not given.shape[-1:].is_compatible_with([self.condition_size]):
            raise ValueError(
                f"{self.name} takes a condition of size {self.condition_size}, but got shape {given.shape}; "
                "bind one with .given(condition=...)"
            )
        return tf.cast(given, dtype)

    def _as_tensor(self, values: TensorLike) -> tf.Tensor:
        return tf.convert_to_tensor(values, dtype_hint=self.dtype)

    @property
    def _cache(self) -> _NoCache:
        return _NoCache(self)

    def _forward(self, x: Value, **kwargs: Any) -> Value:
        return self.forward_and_log_det(x, **kwargs)[0]

    def _inverse(self, y: Value, **kwargs: Any) -> Value:
        x, log_det = self.inverse_and_log_det(y, **kwargs)
        _last_inverse.result = (self, x, log_det)
        return x

    def _forward_log_det_jacobian(self, x: Value, **kwargs: Any) -> tf.Tensor:
        return self.forward_and_log_det(x, **kwargs)[1]

    def _inverse_log_det_jacobian(self, y: Value, **kwargs: Any) -> tf.Tensor:
        return self.inverse_and_log_det(y, **kwargs)[1]

    def experimental_compute_density_correction(
        self, x: Value, tangent_space: _TangentSpace, backward_compat: bool = False, **kwargs: Any
    ) -> tuple[tf.Tensor, _TangentSpace]:
        """Lets `TransformedDistribution.log_prob`, which calls this right after `inverse`, make one pass."""
        owner, noise, log_det = vars(_last_inverse).pop("result", (None, None, None))
        same_event = kwargs.get("event_ndims") == self.forward_min_event_ndims
        if owner is self and noise is x and same_event and isinstance(tangent_space, _FullSpace):
            return -log_det, tangent_space
        return super().experimental_compute_density_correction(x, tangent_space, backward_compat, **kwargs)

    def _batch_shape(self, x_event_ndims: EventNdims) -> tf.TensorShape:
        return tf.TensorShape([])

    def _batch_shape_tensor(self, x_event_ndims: EventNdims) -> tf.Tensor:
        return tf.zeros([0], tf.int32)


class RowBijector(FusedBijector):
    """A conditional bijector of vectors [..., D], with one log-determinant a vector."""

    def __init__(
        self, size: int, condition_size: int, layers: Sequence[keras.layers.Layer], dtype: str, name: str | None
    ) -> None:
        super().__init__(layers, 1, condition_size, dtype, name)
        self.size = size

    def _run(
        self,
        forward: bool,
        value: Value,
        condition: TensorLike | None,
        mask: TensorLike | None,
        training: bool,
        seed: tf.Tensor | None = None,
    ) -> Result:
        value = self._as_tensor(value)
        if not value.shape[-1:].is_compatible_with([self.size]):
            raise ValueError(f"{self.name} maps rows of {self.size} columns, but got shape {value.shape}")
        condition = self._condition_tensor(condition, value.dtype)
        if mask is not None:  # A padded row's condition may be anything too.
            condition = tf.where(tf.cast(mask, tf.bool)[..., None], condition, 0)
        row_mask = tf.cast(True if mask is None else mask, value.dtype)
        row_mask += tf.zeros_like(value[..., 0]) + _zero_per_row(condition)  # broadcast to the whole batch
        present = row_mask[..., None] > 0
        context = Context(condition, row_mask, training, seed=seed)
        moved, log_det = self._pass(forward, tf.where(present, value, 0), context)
        return tf.where(present, moved, value), row_mask * log_det


class SetBijector(FusedBijector):
    """A permutation-equivariant bijector of {"global_noise": [..., G], "entities": [..., n, D]}.

    Its passes see exactly one batch axis, and padded rows that are finite.
    """

    reads_entities = True

    def __init__(
        self, layers: Sequence[keras.layers.Layer], condition_size: int, dtype: str, name: str | None, **columns: int
    ) -> None:
        """`columns` gives the width of each part that must have one, such as `entities=3`."""
        super().__init__(layers, SET_EVENT_NDIMS, condition_size, dtype, name)
        self._columns = tuple(columns.items())

    def _score_entities(self, state: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps to noise; returns the global noise, and the log-determinant plus the entities' normal density.

        The last layer to touch the entities can often find that sum without finding their noise.
        """
        noise, log_det = self._pass(False, state, context)
        noise_log_prob = tf.reduce_sum(context.mask * normal_log_prob(noise["entities"]), -1)
        return noise["global_noise"], log_det + noise_log_prob

    def _run(
        self,
        forward: bool,
        value: Value,
        condition: TensorLike | None,
        mask: TensorLike | None,
        training: bool,
        seed: tf.Tensor | None = None,
    ) -> Result:
        parts = {part: self._as_tensor(value[part]) for part in SET_EVENT_NDIMS}
        for part, size in self._columns:
            if not parts[part].shape[-1:].is_compatible_with([size]):
                raise ValueError(f"{self.name} maps {part} of {size} columns, but got shape {parts[part].shape}")
        global_noise = parts["global_noise"]
        entities = parts["entities"]
        condition = self._condition_tensor(condition, entities.dtype)
        row_mask = tf.zeros_like(entities[..., 0]) + tf.cast(True if mask is None else mask, entities.dtype)

        batch = _zero_per_row(global_noise) + _zero_per_row(condition) + _zero_per_row(row_mask)
        row_mask += batch[..., None]
        present = row_mask[..., None] > 0
        state = {
            "global_noise": _flatten_batch(global_noise, batch, 1),
            "entities": _flatten_batch(tf.where(present, entities, 0), batch, 2),
        }
        context = Context(_flatten_batch(condition, batch, 1), _flatten_batch(row_mask, batch, 1), training, seed=seed)

        moved, log_det = self._pass(forward, state, context)
        moved = {part: _unflatten_batch(flat, batch) for part, flat in moved.items()}
        moved["entities"] = tf.where(present, moved["entities"], entities)
        return moved, _unflatten_batch(log_det, batch)


def _flatten_batch(tensor: tf.Tensor, batch: tf.Tensor, event_ndims: int) -> tf.Tensor:
    """Broadcasts a tensor to the shape of `batch`, which holds zeros, and joins those axes into one."""
    event_shape = tf.shape(tensor)[-event_ndims:]
    broadcast = tensor + batch[(..., *[None] * event_ndims)]
    flat = tf.reshape(broadcast, tf.concat([[tf.size(batch)], event_shape], 0))
    return tf.ensure_shape(flat, [batch.shape.num_elements(), *tensor.shape[-event_ndims:]])


def _unflatten_batch(flat: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
    tensor = tf.reshape(flat, tf.concat([tf.shape(batch), tf.shape(flat)[1:]], 0))
    return tf.ensure_shape(tensor, batch.shape.concatenate(flat.shape[1:]))


def _zero_per_row(tensor: tf.Tensor) -> tf.Tensor:
    """Zeros in the shape of all but the last axis, which may be empty."""
    return tf.reduce_sum(tf.zeros_like(tensor), -1)


class _Given(FusedBijector):
    """A bijector with its condition, mask and mode bound, so that nothing is routed by name."""

    def __init__(
        self, bijector: FusedBijector, condition: TensorLike | None, mask: TensorLike | None, training: bool
    ) -> None:
        super().__init__(bijector.layers, bijector.forward_min_event_ndims, 0, bijector.dtype.name, bijector.name)
        self._bijector = bijector
        self._bound = self._no_dependency((condition, mask, training))

    def _run(
        self,
        forward: bool,
        value: Value,
        condition: TensorLike | None,
        mask: TensorLike | None,
        training: bool,
        seed: tf.Tensor | None = None,
    ) -> Result:
        if condition is not None or mask is not None or training:
            raise ValueError(f"{self.name} already has its condition, mask and mode bound")
        return self._bijector._run(forward, value, *self._bound)

    def _batch(self, x_event_ndims: EventNdims) -> tf.Tensor:
        """Zeros in the batch shape of the condition and mask, less the axes that the caller counts as event."""
        condition, mask, _ = self._bound
        is_set = isinstance(self._bijector, SetBijector)
        batch = _zero_per_row(self._bijector._condition_tensor(condition, self.dtype))
        if mask is not None:
            mask = tf.zeros_like(tf.cast(mask, self.dtype))
            batch += _zero_per_row(mask) if is_set else mask
        row_ndims = x_event_ndims["global_noise"] if isinstance(x_event_ndims, Mapping) else x_event_ndims
        last_axes_first = list(reversed(range(batch.shape.rank)))
        return tf.reduce_sum(batch, last_axes_first[: row_ndims - 1])

    def _batch_shape(self, x_event_ndims: EventNdims) -> tf.TensorShape:
        return self._batch(x_event_ndims).shape

    def _batch_shape_tensor(self, x_event_ndims: EventNdims) -> tf.Tensor:
        return tf.shape(self._batch(x_event_ndims))


track_modules(lambda module: module.layers if isinstance(module, FusedBijector) else (), Network)
