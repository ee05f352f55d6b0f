"""The base classes that derive TFP's bijector interface from one fused pass in each direction.

A pass moves a value and gives the log-determinant of that move. It reads everything else from a `Context`, such as the
condition and the mask of padded rows. The public methods check and broadcast a caller's arguments in `_run`, and then
make one pass. Bijectors that hold other bijectors call their passes directly.
"""

import copy
import dataclasses
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeAlias, TypeVar

import keras
import numpy.typing as npt
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.arguments import recording_arguments
from tfp_setflow.bijectors.batch_axes import alternates, flatten_batch, unflatten_batch, zero_per_row
from tfp_setflow.bijectors.tfp_hooks import NoCache, PassedByReference, uncache_compositions_of
from tfp_setflow.checks import as_float64
from tfp_setflow.keras_hooks import track_modules
from tfp_setflow.networks.dense import Network

_TangentSpace: TypeAlias = tfp.experimental.tangent_spaces.TangentSpace
_FullSpace = tfp.experimental.tangent_spaces.FullSpace

State: TypeAlias = dict[str, tf.Tensor]  # {"global_noise": [..., G], "entities": [..., n, D]}
Value = TypeVar("Value")  # a State for a bijector of sets, and a tensor [..., D] for one of rows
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


_last_inverse = threading.local()  # from `_inverse` to the density correction that TFP asks for next


class FusedBijector(tfp.bijectors.Bijector, PassedByReference, Generic[Value]):
    """A bijector that computes a direction's value and log-determinant together.

    Subclasses write `_to_data` (TFP's forward) and `_to_noise` (its inverse), or `_pass` where the two
    directions share their work. They compute in the dtype of the value.
    """

    tolerance = 0.0  # of its solver, if that stops short of rounding
    _condition_ndims = 1  # of one condition, as a caller gives it

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = recording_arguments(cls.__init__)  # type: ignore[method-assign]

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
    ) -> Result[Value]:
        """Maps noise to data; returns the data and the forward log-determinant."""
        return self._run(True, value, condition, mask, training)

    def inverse_and_log_det(
        self, value: Value, condition: TensorLike | None = None, mask: TensorLike | None = None, training: bool = False
    ) -> Result[Value]:
        """Maps data to noise; returns the noise and the inverse log-determinant."""
        return self._run(False, value, condition, mask, training)

    def given(
        self, condition: TensorLike | None = None, mask: TensorLike | None = None, training: bool = False
    ) -> tfp.bijectors.Bijector:
        """This bijector, sharing its variables, with a condition [..., C], a boolean mask and a mode bound."""
        return _Given(self, condition, mask, training)

    def copy(self, **overrides: Any) -> Self:
        """A bijector that shares these weights. `copy.deepcopy` gives one with weights of its own.

        With an argument other than `name`, such as a solver's `tolerance`, it starts from a copy of the weights.
        """
        if set(overrides) <= {"name"}:
            twin = copy.copy(self)
            twin._name = overrides.get("name") or self.name
            twin._parameters = self._no_dependency(self.parameters | overrides)
            return twin
        rebuilt = type(self)(**self.parameters | overrides)
        if any(isinstance(argument, FusedBijector) for argument in tf.nest.flatten(self.parameters)):
            return rebuilt  # Its weights are those of the bijectors that it was given.
        if [each.shape for each in rebuilt._layer_variables] != [each.shape for each in self._layer_variables]:
            kind = type(self).__name__
            raise ValueError(f"a copy keeps the weights, which do not fit {overrides}: construct a new {kind} instead")
        for new, old in zip(rebuilt._layer_variables, self._layer_variables, strict=True):
            new.assign(tf.cast(old, new.dtype))
        return rebuilt

    def __getitem__(self, slices: object) -> tfp.bijectors.Bijector:
        return self.given()[slices]

    def _pass(self, forward: bool, value: Value, context: Context) -> Result[Value]:
        return self._to_data(value, context) if forward else self._to_noise(value, context)

    def _to_data(self, value: Value, context: Context) -> Result[Value]:
        raise NotImplementedError

    def _to_noise(self, value: Value, context: Context) -> Result[Value]:
        raise NotImplementedError

    def _run(
        self,
        forward: bool,
        value: Value,
        condition: TensorLike | None,
        mask: TensorLike | None,
        training: bool,
        seed: tf.Tensor | None = None,
    ) -> Result[Value]:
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

    def _check_structure(self, value: object) -> None:
        given = f"a dict of {list(value)}" if isinstance(value, Mapping) else type(value).__name__
        if not isinstance(self.forward_min_event_ndims, Mapping):
            if isinstance(value, Mapping):
                raise ValueError(
                    f"{self.name} maps rows, but got {given}; apply it to a set with OnEntities or OnGlobalNoise"
                )
        elif not isinstance(value, Mapping) or not set(value) >= set(SET_EVENT_NDIMS):
            raise ValueError(
                f"{self.name} maps a dict of 'global_noise' [..., G] and 'entities' [..., n, D], but got {given}"
            )

    def _call_forward(self, x: Value, name: str, **kwargs: Any) -> Value:
        self._check_structure(x)
        return super()._call_forward(x, name, **kwargs)

    def _call_inverse(self, y: Value, name: str, **kwargs: Any) -> Value:
        self._check_structure(y)
        return super()._call_inverse(y, name, **kwargs)

    def _as_tensor(self, values: TensorLike) -> tf.Tensor:
        return tf.convert_to_tensor(values, dtype_hint=self.dtype)

    @property
    def _cache(self) -> NoCache:
        return NoCache(self)

    def _weights(self) -> list[tf.Variable]:
        return self._layer_variables

    def _get_parameterization(self) -> object:
        """What TFP compares and hashes: two bijectors are equal only if they share their weights."""
        settings = {name: value for name, value in self.parameters.items() if name != "name"}
        return settings, [id(layer) for layer in self.layers]

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType) -> dict[str, tfp.util.ParameterProperties]:
        return {}  # Only a bound condition or mask has a batch shape.

    def _broadcast_parameters_with_batch_shape(
        self, batch_shape: tf.Tensor, x_event_ndims: EventNdims
    ) -> tfp.bijectors.Bijector:
        """TFP slices a distribution without a batch by calling each constructor again, which would lose the weights."""
        return self if tf.get_static_value(tf.size(batch_shape)) else self.given()

    def _maps_scalars(self) -> bool:
        return False

    def _is_increasing(self, **kwargs: Any) -> bool:
        if not self._maps_scalars():
            raise NotImplementedError(
                f"{self.name} maps several numbers at once, and only a bijector of one column has a cdf and "
                "quantiles; estimate them from samples"
            )
        return True

    def _counts_scalars(self, event_ndims: EventNdims | None) -> bool:
        """Whether a caller takes each number for an event of its own."""
        if event_ndims is None or tf.nest.is_nested(event_ndims) or tf.get_static_value(event_ndims) != 0:
            return False
        if not self._maps_scalars():
            raise ValueError(
                f"{self.name} maps several numbers at once, but the events here are scalars: use a base of vectors, "
                "such as tfd.Sample(tfd.Normal(0.0, 1.0), size), or pass event_ndims=1"
            )
        return True

    def _call_forward_log_det_jacobian(self, x: Value, event_ndims: EventNdims, name: str, **kwargs: Any) -> tf.Tensor:
        if self._counts_scalars(event_ndims):
            return self._forward_log_det_jacobian(x, **kwargs)[..., None]
        return super()._call_forward_log_det_jacobian(x, event_ndims, name, **kwargs)

    def _call_inverse_log_det_jacobian(self, y: Value, event_ndims: EventNdims, name: str, **kwargs: Any) -> tf.Tensor:
        if self._counts_scalars(event_ndims):
            return self._inverse_log_det_jacobian(y, **kwargs)[..., None]
        return super()._call_inverse_log_det_jacobian(y, event_ndims, name, **kwargs)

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
        return self._batch(x_event_ndims).shape

    def _batch_shape_tensor(self, x_event_ndims: EventNdims) -> tf.Tensor:
        return tf.shape(self._batch(x_event_ndims))

    def _batch(self, x_event_ndims: EventNdims) -> tf.Tensor:
        """Zeros in the batch shape of the condition and mask, less the axes that the caller counts as event."""
        batch = self._bound_batch()
        if self._counts_scalars(x_event_ndims):
            return batch[..., None]
        last_axes_first = list(reversed(range(batch.shape.rank)))
        return tf.reduce_sum(batch, last_axes_first[: _row_ndims(x_event_ndims) - 1])

    def _bound_batch(self) -> tf.Tensor:
        return tf.zeros([], self.dtype)


class RowBijector(FusedBijector[tf.Tensor]):
    """A conditional bijector of vectors [..., D], with one log-determinant a vector.

    One of a lone column is increasing, and also transforms a distribution of scalars, which has a cdf and quantiles.
    The column is then the last axis of the batch.
    """

    def __init__(
        self, size: int, condition_size: int, layers: Sequence[keras.layers.Layer], dtype: str, name: str | None
    ) -> None:
        super().__init__(layers, 1, condition_size, dtype, name)
        self.size = size

    def _maps_scalars(self) -> bool:
        return self.size == 1

    def _run(
        self,
        forward: bool,
        value: tf.Tensor,
        condition: TensorLike | None,
        mask: TensorLike | None,
        training: bool,
        seed: tf.Tensor | None = None,
    ) -> Result[tf.Tensor]:
        self._check_structure(value)
        value = self._as_tensor(value)
        if self.size == 1 and value.shape.rank == 0:
            value = value[None]
        if not value.shape[-1:].is_compatible_with([self.size]):
            raise ValueError(f"{self.name} maps rows of {self.size} columns, but got shape {value.shape}")
        given = self._condition_tensor(condition, value.dtype)
        if mask is not None:  # A padded row's condition may be anything too.
            given = tf.where(tf.cast(mask, tf.bool)[..., None], given, 0)
        row_mask = tf.cast(True if mask is None else mask, value.dtype)
        row_mask += tf.zeros_like(value[..., 0]) + zero_per_row(given)  # broadcast to the whole batch
        present = row_mask[..., None] > 0
        context = Context(given, row_mask, training, seed=seed)
        make_pass = self._pass_on_one_axis if alternates(given.shape[:-1], row_mask.shape.rank) else self._pass
        moved, log_det = make_pass(forward, tf.where(present, value, 0), context)
        return tf.where(present, moved, value), row_mask * log_det

    def _pass_on_one_axis(self, forward: bool, value: tf.Tensor, context: Context) -> Result[tf.Tensor]:
        batch = tf.zeros_like(context.mask)
        condition = flatten_batch(context.condition, batch, 1)
        flat_context = dataclasses.replace(context, condition=condition, mask=tf.reshape(context.mask, [-1]))
        moved, log_det = self._pass(forward, flatten_batch(value, batch, 1), flat_context)
        return unflatten_batch(moved, batch), unflatten_batch(log_det + tf.zeros_like(flat_context.mask), batch)


class SetBijector(FusedBijector[State]):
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
        value: State,
        condition: TensorLike | None,
        mask: TensorLike | None,
        training: bool,
        seed: tf.Tensor | None = None,
    ) -> Result[State]:
        self._check_structure(value)
        parts = {part: self._as_tensor(value[part]) for part in SET_EVENT_NDIMS}
        for part, size in self._columns:
            if not parts[part].shape[-1:].is_compatible_with([size]):
                raise ValueError(f"{self.name} maps {part} of {size} columns, but got shape {parts[part].shape}")
        global_noise = parts["global_noise"]
        entities = parts["entities"]
        condition = self._condition_tensor(condition, entities.dtype)
        row_mask = tf.zeros_like(entities[..., 0]) + tf.cast(True if mask is None else mask, entities.dtype)

        batch = zero_per_row(global_noise) + zero_per_row(condition) + zero_per_row(row_mask)
        row_mask += batch[..., None]
        present = row_mask[..., None] > 0
        state = {
            "global_noise": flatten_batch(global_noise, batch, 1),
            "entities": flatten_batch(tf.where(present, entities, 0), batch, 2),
        }
        context = Context(flatten_batch(condition, batch, 1), flatten_batch(row_mask, batch, 1), training, seed=seed)

        moved, log_det = self._pass(forward, state, context)
        moved = {part: unflatten_batch(flat, batch) for part, flat in moved.items()}
        moved["entities"] = tf.where(present, moved["entities"], entities)
        return moved, unflatten_batch(log_det, batch)


def _row_ndims(x_event_ndims: EventNdims) -> int:
    """The rank of an event of rows, or of global noise. It is 1 unless the caller counts more axes as event."""
    return x_event_ndims["global_noise"] if isinstance(x_event_ndims, Mapping) else x_event_ndims


def as_bound(values: TensorLike | None, name: str) -> tf.Tensor | tf.Variable | None:
    """A condition or a mask as a tensor, without rounding. A variable stays one, so its updates count."""
    if values is None or tf.is_tensor(values):
        return values
    if isinstance(values, list | tuple) and any(map(tf.is_tensor, tf.nest.flatten(values))):
        return tf.convert_to_tensor(values)
    return as_float64(values, name)


@tfp.experimental.auto_composite_tensor(module_name="tfp_setflow")
class _Given(FusedBijector[Value]):
    """A bijector with its condition, mask and mode bound, so that nothing is routed by name."""

    def __init__(
        self, bijector: FusedBijector[Value], condition: TensorLike | None, mask: TensorLike | None, training: bool
    ) -> None:
        super().__init__(bijector.layers, bijector.forward_min_event_ndims, 0, bijector.dtype.name, bijector.name)
        self._bijector = bijector
        self._bound = self._no_dependency((as_bound(condition, "condition"), as_bound(mask, "mask"), training))

    @property
    def condition(self) -> tf.Tensor | None:
        return self._bound[0]

    @property
    def mask(self) -> tf.Tensor | None:
        return self._bound[1]

    def copy(self, **overrides: Any) -> Self:
        return type(self)(**self.parameters | overrides)

    __getitem__ = tfp.bijectors.Bijector.__getitem__
    _broadcast_parameters_with_batch_shape = tfp.bijectors.Bijector._broadcast_parameters_with_batch_shape

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType) -> dict[str, tfp.util.ParameterProperties]:
        def of_condition(given: _Given, x_event_ndims: EventNdims) -> int:
            return max(_row_ndims(x_event_ndims) - 1 + given._bijector._condition_ndims, 0)

        def of_mask(given: _Given, x_event_ndims: EventNdims) -> int:
            return max(_row_ndims(x_event_ndims) - 1, 0) + isinstance(given._bijector, SetBijector)

        return {"condition": tfp.util.ParameterProperties(of_condition), "mask": tfp.util.ParameterProperties(of_mask)}

    def _run(
        self,
        forward: bool,
        value: Value,
        condition: TensorLike | None,
        mask: TensorLike | None,
        training: bool,
        seed: tf.Tensor | None = None,
    ) -> Result[Value]:
        if condition is None and mask is None and not training:
            return self._bijector._run(forward, value, *self._bound)
        if self.condition is None and self.mask is None and not self._bound[2]:
            return self._bijector._run(forward, value, condition, mask, training)
        raise ValueError(f"{self.name} already has its condition, mask and mode bound: bind all in one call of .given")

    def _maps_scalars(self) -> bool:
        return self._bijector._maps_scalars()

    def _bound_batch(self) -> tf.Tensor:
        batch = self._bijector._bound_batch()
        if self.condition is not None:
            batch += zero_per_row(self._bijector._condition_tensor(self.condition, self.dtype))
        if self.mask is not None:
            mask = tf.zeros_like(tf.cast(self.mask, self.dtype))
            batch += zero_per_row(mask) if isinstance(self._bijector, SetBijector) else mask
        return batch


track_modules(lambda module: module.layers if isinstance(module, FusedBijector) else (), Network)
uncache_compositions_of(FusedBijector)
