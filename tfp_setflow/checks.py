"""Checks of callers' values that work both eagerly and inside a graph."""

import secrets

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.arguments import whole_number


def is_compiling() -> bool:
    """Whether this code is being traced for XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def require(
    holds: bool | tf.Tensor, message: str, *details: tf.Tensor | npt.ArrayLike, error: type[Exception] = ValueError
) -> tf.Operation | None:
    """Raises `error` now or, in a graph, an InvalidArgumentError when it runs. `details` fill each {}.

    XLA cannot raise an error, so there nothing is checked.
    """
    if is_compiling():
        return tf.no_op()
    if not tf.executing_eagerly():
        text = tf.strings.format(message, list(details)) if details else message
        return tf.debugging.Assert(holds, [text])
    if not holds:
        plain_details = [np.asarray(detail).squeeze().tolist() for detail in details]
        raise error(message.format(*plain_details))
    return None


def checked(
    value: tf.Tensor,
    holds: bool | tf.Tensor,
    message: str,
    *details: tf.Tensor | npt.ArrayLike,
    error: type[Exception] = ValueError,
) -> tf.Tensor:
    """`require`, for a value that a graph must not use before the check, such as how much memory to take."""
    with tf.control_dependencies([require(holds, message, *details, error=error)]):
        return tf.identity(value)


def converged(result: tf.Tensor, is_done: tf.Tensor, message: str) -> tf.Tensor:
    """A solver's result, or a FloatingPointError. XLA drops the check."""
    return checked(result, tf.reduce_all(is_done), message, error=FloatingPointError)


def as_float64(values: tf.Tensor | npt.ArrayLike, name: str) -> tf.Tensor:
    if not tf.is_tensor(values):
        try:
            if np.iscomplexobj(values):
                raise TypeError("they are complex")
            values = np.asarray(values, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    return tf.cast(values, tf.float64)


def float_dtype(dtype: tf.DType | npt.DTypeLike) -> str:
    name = tf.as_dtype(dtype).name
    if name not in ("float32", "float64"):
        raise ValueError(f"dtype is {name}, but must be float32 or float64")
    return name


def as_seed(seed: int | tf.Tensor | None) -> tf.Tensor:
    """A caller's seed as an int64 scalar. None gives a fresh one, in a graph each time that it runs."""
    if tf.is_tensor(seed):
        return tf.cast(seed, tf.int64)
    if seed is None and not tf.executing_eagerly():
        return tf.random.uniform([], 0, tf.int64.max, tf.int64)
    if seed is None:
        return tf.constant(secrets.randbits(63), tf.int64)
    return tf.constant(whole_number(seed, "seed", 0, 2**63 - 1), tf.int64)
