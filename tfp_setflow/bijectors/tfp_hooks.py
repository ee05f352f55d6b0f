"""What lets objects with Keras weights pass TFP's cache by, cross the border of a `tf.function`, and see a tape.

These use private names of TFP and TensorFlow. Check them when the cap on either is raised.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow.python.eager import record


def is_differentiated() -> bool:
    """Whether a gradient tape records what runs now."""
    return record.could_possibly_record()


def is_vectorizing() -> bool:
    """Whether this code is being traced for `tf.vectorized_map`, as in an auto-batched joint distribution."""
    return not tf.executing_eagerly() and "loop_body" in tf.get_current_name_scope()


def without_gradients(function: Callable[[], list[tf.Tensor]]) -> list[tf.Tensor]:
    """Its results, as constants. A tape would otherwise trace the gradient of each graph that it calls."""
    with record.stop_recording():
        return [tf.stop_gradient(result) for result in function()]


class NoCache:
    """Stands in for TFP's cache, which skips the inverse of a sample and outlives weight updates.

    With `copies`, the bijector gets a copy of each value, which the caches of its members do not know either.
    """

    def __init__(self, bijector: tfp.bijectors.Bijector, copies: bool = False) -> None:
        self._bijector = bijector
        self._copies = copies

    def forward(self, value: object, **kwargs: object) -> object:
        return self._bijector._forward(self._passed_on(value), **kwargs)

    def inverse(self, value: object, **kwargs: object) -> object:
        return self._bijector._inverse(self._passed_on(value), **kwargs)

    def forward_attributes(self, value: object, **kwargs: object) -> dict[str, tf.Tensor]:
        return {}

    inverse_attributes = forward_attributes

    def _passed_on(self, value: object) -> object:
        return tf.nest.map_structure(tf.identity, value) if self._copies else value


def uncache_compositions_of(kind: type) -> None:
    """Takes the cache from each `Chain`, `JointMap` or `Blockwise` that holds a bijector of this kind, at any depth.

    Other compositions keep theirs. So do TFP's members, such as a `Sigmoid`, whose cache inverts a sample that was
    rounded to 1, unless one of them has variables of its own.
    """
    stock = vars(tfp.bijectors.Bijector)["_cache"]

    class Cache:
        def __get__(self, composition: tfp.bijectors.Bijector | None, owner: type | None = None) -> object:
            members = list(_innermost(composition))
            others = [member for member in members if not isinstance(member, kind)]
            if composition is None or len(others) == len(members):
                return stock.__get__(composition, owner)
            return NoCache(composition, copies=any(member.variables for member in others))

    tfp.bijectors.Composition._cache = Cache()


def _innermost(bijector: tfp.bijectors.Bijector | None) -> Iterator[tfp.bijectors.Bijector]:
    if isinstance(bijector, tfp.bijectors.Composition):
        for member in tf.nest.flatten(bijector.bijectors):
            yield from _innermost(member)
    elif isinstance(getattr(bijector, "bijector", None), tfp.bijectors.Bijector):  # such as an Invert
        yield from _innermost(getattr(bijector, "bijector", None))
    elif bijector is not None:
        yield bijector


class PassedByReference(tfp.experimental.AutoCompositeTensor):
    """An object with weights, which a `tf.function` takes and returns as that very object.

    TFP rebuilds its composite tensors from their arguments on each side of that border, which would give ours new
    weights. The variables are listed as the components only because a `tf.Module` finds them in no other way.
    A function captures the variables that it reads, and they must not also be among its inputs or outputs. So at its
    border the object is replaced by a shallow copy, a stand-in, which has other components.
    """

    _stands_for: "PassedByReference | None" = None
    _stand_in_components: tuple[tf.Module, ...] = ()

    def _weights(self) -> Sequence[tf.Variable]:
        raise NotImplementedError

    def _identity(self) -> int:
        """Objects that agree in this share a function's graph."""
        return id(self)

    @property
    def _type_spec(self) -> tf.TypeSpec:
        return _Reference(self)

    def _convert_variables_to_tensors(self) -> Self:
        """What a loop carries, and what a function returns. Its caller gets the original."""
        return self._stand_in()

    def _as_argument(self) -> Self:
        """What a function's body gets. `trainable_variables` looks into the module, and the function does not."""
        holder = tf.Module()
        holder.weights = tuple(self._weights())
        return self._stand_in(holder)

    def _stand_in(self, *components: tf.Module) -> Self:
        stand_in = copy.copy(self)
        stand_in.__dict__["_stands_for"] = self if self._stands_for is None else self._stands_for
        stand_in.__dict__["_stand_in_components"] = components  # Plain assignment would have a module track them.
        return stand_in


class _Reference(tf.TypeSpec):
    def __init__(self, value: PassedByReference) -> None:
        self._value = value
        self._original = value if value._stands_for is None else value._stands_for

    @property
    def value_type(self) -> type:
        return type(self._value)

    @property
    def _component_specs(self) -> list[tf.TypeSpec]:
        variables = self._value._weights() if self._value is self._original else []
        return [tf.type_spec_from_value(variable) for variable in variables]

    def _to_components(self, value: PassedByReference) -> list[tf.Variable | tf.Module]:
        return list(self._value._weights() if self._value is self._original else self._value._stand_in_components)

    def _from_components(self, components: object) -> PassedByReference:
        return self._value

    def placeholder_value(self, placeholder_context: object) -> "PassedByReference | _Reference":
        if getattr(placeholder_context, "unnest_only", False):
            return self
        return self._value._as_argument() if self._value is self._original else self._value

    def flatten(self) -> list[tf.TypeSpec]:
        return []

    def to_tensors(self, value: PassedByReference) -> list[tf.Tensor]:
        return []

    def from_tensors(self, tensors: Iterator[tf.Tensor]) -> PassedByReference:
        return self._original

    def cast(self, value: PassedByReference, casting_context: object) -> PassedByReference:
        return value

    def _serialize(self) -> tuple[int, bool, int]:
        return self._original._identity(), self._value is self._original, len(self._value._stand_in_components)

    def _with_tensor_ranks_only(self) -> Self:
        return self

    def _without_tensor_names(self) -> Self:
        return self

    def most_specific_common_supertype(self, others: Sequence[tf.TypeSpec]) -> Self | None:
        return self if all(other == self for other in others) else None
