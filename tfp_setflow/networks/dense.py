"""Dense layers that take any leading shape and compute in the dtype of their input.

Every network of the package is made of these: a free `Parameter`, a `Linear` layer, an `MLP`, and the masked MLP of
autoregressive flows. The matrix products here also work around how TensorFlow and GPUs round and fuse them.
"""

import itertools
from collections.abc import Sequence

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf


class Network(keras.layers.Layer):
    """A layer that is built by its constructor and casts its weights to its input, not the reverse.

    So one set of float32 weights also runs in float64, where a round trip needs the precision.
    """

    def __init__(self, dtype: str) -> None:
        # TensorFlow keeps a kernel for each variable name that it has seen, so Keras's numbered names would leak.
        super().__init__(dtype=dtype, autocast=False, name=type(self).__name__)
        self.built = True

    def __call__(self, *args: object, **kwargs: object) -> tf.Tensor:
        # Keras's wrapper only builds, casts and routes masks; none of that applies here.
        return self.call(*args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        """Copies and pickles by the subclass's attributes. Keras would look the class up among those it can save."""
        of_keras = vars(Network(self.dtype))
        attributes = {
            name: list(value) if isinstance(value, list) else value  # Keras's own lists point back at their layer.
            for name, value in vars(self).items()
            if name not in of_keras and not name.startswith("_self_")
        }
        return _blank_network, (type(self), self.dtype, self.trainable), attributes

    def __setstate__(self, attributes: dict[str, object]) -> None:
        for name, value in attributes.items():
            setattr(self, name, value)  # This has Keras track the weights and layers, in their first order.


def _blank_network(kind: type[Network], dtype: str, trainable: bool) -> Network:
    network = kind.__new__(kind)
    Network.__init__(network, dtype)
    network.trainable = trainable
    return network


def _read(weight: keras.Variable, dtype: tf.DType) -> tf.Tensor:
    # A cast to the same dtype would hand back the variable itself.
    return tf.cast(tf.convert_to_tensor(weight.value), dtype)


class Parameter(Network):
    """One free weight. Calling it returns the weight in the given dtype."""

    def __init__(self, initial: npt.ArrayLike, dtype: str, trainable: bool = True) -> None:
        super().__init__(dtype)
        initial = np.asarray(initial, dtype)
        self.weight = self.add_weight(
            shape=initial.shape,
            initializer=lambda shape, dtype: initial,
            name="weight",
            trainable=trainable,
            aggregation="only_first_replica",
        )

    def call(self, dtype: tf.DType) -> tf.Tensor:
        return _read(self.weight, dtype)

    def assign(self, value: npt.ArrayLike) -> None:
        self.weight.assign(tf.cast(value, self.dtype))


def matmul_last_axis(values: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """[..., a] @ [a, b] as one plain matrix product, which is faster than a broadcast batch of them."""
    return _shaped_like(values, _unfused(_flat(values) @ matrix))


def exact_matmul(left: tf.Tensor, right: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
    """In float64, since a GPU may round the inputs of a float32 product to 10 bits (TF32).

    A network's layers bear that. A product whose terms cancel, or that the data itself passes through, does not.
    """
    precise_left = tf.cast(left, tf.float64)
    precise_right = tf.cast(right, tf.float64)
    if precise_right.shape.rank == 2 and not transpose_b:
        product = matmul_last_axis(precise_left, precise_right)
    else:
        product = _unfused(tf.matmul(precise_left, precise_right, transpose_b=transpose_b))
    return tf.cast(product, left.dtype)


def _unfused(product: tf.Tensor) -> tf.Tensor:
    """The same product, behind an operation that keeps TensorFlow from fusing it with a sum that follows.

    With oneDNN on, TensorFlow takes any term [1, ..., 1, b] for a bias, and the fused sum loses that term's leading
    axes. It may first reorder a longer sum into that form. In float64 it fuses nothing, but warns of each attempt.
    """
    return product if tf.executing_eagerly() else tf.ensure_shape(product, product.shape)


def _flat(values: tf.Tensor) -> tf.Tensor:
    return values if values.shape.rank == 2 else tf.reshape(values, [-1, values.shape[-1]])


def _shaped_like(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Rows [count, b] in the leading shape of `values`."""
    shape = values.shape[:-1].concatenate(rows.shape[1:])
    if shape.rank == 2:
        return rows
    if shape.is_fully_defined():
        return tf.reshape(rows, shape)
    return tf.ensure_shape(tf.reshape(rows, tf.concat([tf.shape(values)[:-1], rows.shape[1:]], 0)), shape)


class Linear(Network):
    """A dense layer over the concatenation of its inputs, which never concatenates them.

    Each input has its own kernel and the products are added with broadcasting. A set's vector [..., 1, C]
    beside its entities [..., n, D] is therefore projected once a set. Inputs of size 0 are ignored.
    """

    def __init__(
        self, input_sizes: Sequence[int], units: int, dtype: str, gain: float = 1.0, use_bias: bool = True
    ) -> None:
        super().__init__(dtype)
        self._used = tuple(index for index, size in enumerate(input_sizes) if size)
        kernels = []
        for index in self._used:
            deviation = gain / np.sqrt(input_sizes[index] * len(self._used))
            initializer = keras.initializers.RandomNormal(0, deviation)
            kernels.append(self.add_weight(shape=(input_sizes[index], units), initializer=initializer, name="kernel"))
        self.kernels = kernels
        self.bias = self.add_weight(shape=(units,), initializer="zeros", name="bias") if use_bias else None
        self.connections: np.ndarray | None = None  # which entries of the first input's kernel count; by default all

    def call(self, *inputs: tf.Tensor) -> tf.Tensor:
        dtype = inputs[0].dtype
        total = None if self.bias is None else _read(self.bias, dtype)
        # Callers list the largest input first, so the small terms are summed before they are broadcast.
        for index, kernel in reversed(list(zip(self._used, self.kernels, strict=True))):
            kernel = _read(kernel, dtype)
            if index == 0 and self.connections is not None:
                kernel = tf.where(self.connections, kernel, 0)
            is_plain = total is not None and len(self._used) == 1 and inputs[index].shape.rank == 2
            if is_plain and dtype == tf.float32:
                return tf.nn.bias_add(inputs[index] @ kernel, total)  # TensorFlow fuses these, and a ReLU with them.
            product = matmul_last_axis(inputs[index], kernel)
            total = product if total is None else total + product
        return total


class MLP(Network):
    """Hidden layers and a linear output; a small `gain` starts the output near zero."""

    def __init__(
        self,
        input_sizes: Sequence[int],
        hidden: Sequence[int],
        units: int,
        dtype: str,
        gain: float = 0.01,
        activation: str = "relu",
    ) -> None:
        super().__init__(dtype)
        self._activation = {"relu": tf.nn.relu, "silu": silu}[activation]
        inputs = [input_sizes, *([width] for width in hidden)]
        gains = [1.0] * len(hidden) + [gain]
        self.linears = [
            Linear(sizes, width, dtype, gain)
            for sizes, width, gain in zip(inputs, [*hidden, units], gains, strict=True)
        ]

    def call(self, *inputs: tf.Tensor) -> tf.Tensor:
        # The layers run on a matrix of rows, which is shaped once and not by each of them.
        if self.linears[0]._used == (0,):
            shaped = inputs[0]
            hidden = self.linears[0](_flat(shaped))
        else:
            shaped = self.linears[0](*inputs)
            hidden = _flat(shaped)
        for linear in self.linears[1:]:
            hidden = linear(self._activation(hidden))
        return _shaped_like(shaped, hidden)


class MaskedMLP(MLP):
    """Maps values [..., D] and a condition to [..., D, units], where row j sees the condition and values before j.

    The masks are those of Germain et al., MADE, 2015. A unit's degree is the number of leading values that it may see.
    """

    def __init__(self, size: int, condition_size: int, hidden: Sequence[int], units: int, dtype: str) -> None:
        inputs = [size - 1, condition_size]
        hidden = hidden if any(inputs) else ()
        super().__init__(inputs, hidden, size * units, dtype)
        self._shape = (size, units)
        if size == 1:
            return
        least_degree = 0 if condition_size else 1
        input_degrees = np.arange(1, size)
        hidden_degrees = [least_degree + np.arange(width) % (size - least_degree) for width in hidden]
        output_degrees = np.repeat(np.arange(size), units)
        degrees = [input_degrees, *hidden_degrees, output_degrees]
        for linear, (before, after) in zip(self.linears, itertools.pairwise(degrees), strict=True):
            linear.connections = before[:, None] <= after

    def call(self, *inputs: tf.Tensor) -> tf.Tensor:
        values, condition = inputs
        outputs = super().call(values[..., :-1], condition)
        return tf.reshape(outputs, tf.concat([tf.shape(outputs)[:-1], self._shape], 0))


def silu(values: tf.Tensor) -> tf.Tensor:
    """`tf.nn.silu` has a custom gradient, of which loading an export would warn."""
    return values * tf.sigmoid(values)


def soft_bound(values: tf.Tensor, limit: float) -> tf.Tensor:
    """The identity near zero, squashed into (-limit, limit)."""
    return limit * tf.tanh(values / limit)


def center_and_deviation(rows: np.ndarray, constant: float) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, without its NaN. One that does not vary gets `constant` as its deviation."""
    known = np.ma.masked_invalid(rows, copy=False)
    varies = (known.max(0) > known.min(0)).filled(False)
    return known.mean(0).filled(0), np.where(varies, known.std(0).filled(1), constant)
