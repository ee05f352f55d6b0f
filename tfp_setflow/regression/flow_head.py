"""`FlowHead`, the layer that gives any Keras model a predictive distribution."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.arguments import MAX_TARGETS, MAX_WIDTH, whole_number
from tfp_setflow.bijectors.target_map import TargetMap
from tfp_setflow.checks import as_float64, float_dtype
from tfp_setflow.columns.schema import Column
from tfp_setflow.models.migration import FORMAT_VERSION, upgraded
from tfp_setflow.networks.dense import Network, Parameter, silu
from tfp_setflow.regression.families import RowArchitecture, family
from tfp_setflow.regression.flow_loss import FlowLoss, Origin, marked, training_seed
from tfp_setflow.regression.predictive import Predictive, Values
from tfp_setflow.regression.support import Support


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FlowHead(keras.layers.Layer):
    """The last layer of a Keras model that predicts the whole distribution of its targets.

    It maps features [..., F] to `width` numbers that describe a flow. They are no prediction: `distribution` reads
    them, and `loss` trains them. Targets stay in their own units, since the head standardises them by the mean and the
    deviation of all that it has trained on.

    Keras rounds arrays to float32, so pass targets that need more digits as a `tf.data.Dataset`. `fit` works under
    `MirroredStrategy`, with `jit_compile=True` and with sample weights. A row of weight 0, or a masked step of a
    sequence, may hold any target. Any other NaN raises an error, or under XLA makes the loss NaN.

    A model that `keras.saving.load_model` opens comes compiled with this loss, and `model.layers[-1]` or
    `model.get_layer` gives its head. Its file and its weights file both hold the targets' scale.

    Args:
        target_size: The number of targets. A lone target may have shape [...] or [..., 1].
        flow: One of the families of `FlowRegressor`.
        width: The number of outputs, and the width of the flow's hidden layers.
        dtype: "float32" or "float64". A policy of mixed precision does not apply to the head.
        **kwargs: `name` and `trainable`, as for any Keras layer.

    Example:
        >>> head = FlowHead(target_size=2)
        >>> model = keras.Sequential([keras.layers.Dense(64, "relu"), head])
        >>> model.compile("adam", loss=head.loss)
        >>> model.fit(features, targets, epochs=20)
        >>> head.distribution(model(features[:3])).sample(100)
    """

    def __init__(
        self,
        target_size: int = 1,
        flow: str | RowArchitecture = "spline",
        *,
        width: int = 64,
        dtype: str = "float32",
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype=float_dtype(dtype), **kwargs)
        self.target_size = whole_number(target_size, "target_size", 1, MAX_TARGETS)
        self.width = whole_number(width, "width", 1, MAX_WIDTH)
        self.supports_masking = True
        if not isinstance(flow, RowArchitecture):
            flow = RowArchitecture({}, family(flow, self.width, self.target_size, self.width).layers)
        self._architecture = flow

        self.projection = keras.layers.Dense(self.width, dtype=self.dtype, name="projection")
        members = [layer.bijector_in(self.dtype) for layer in flow.layers]
        self._flow = TargetMap(_NoEncoder(self.width, self.dtype), members, self.target_size, self.dtype)
        self.flow_layers = list(self._flow.layers)  # A file stores the weights under this name.
        self.target_moments = _RunningMoments(self.target_size)

    @property
    def loss(self) -> keras.losses.Loss:
        """For `compile`: minus the log-likelihood in nats a row, in the targets' units.

        A continuous family reports its own objective for training, and nats for validation.
        """
        return FlowLoss(lambda outputs: Origin(self, self._read(outputs, self.dtype)))

    def distribution(self, outputs: Values) -> Predictive:
        """The float64 `tfd.Distribution` of the targets, from what the model returns or predicts.

        Its batch shape is that of the rows, and its event is a scalar for one target.
        """
        conditions = self._read(outputs, tf.float64)[..., None, :]
        unbounded = Support([Column("")] * self.target_size)
        return Predictive([self._flow], conditions, unbounded, is_scalar=self.target_size == 1)

    def build(self, input_shape: Sequence[int | None]) -> None:
        is_one_tensor = all(size is None or isinstance(size, int) for size in input_shape)
        if not is_one_tensor or len(input_shape) < 2 or input_shape[-1] is None:
            raise ValueError(
                f"a FlowHead takes one tensor of features [rows, ..., F], but got shape {input_shape}: "
                "put a Flatten, a pooling or a Concatenate layer before it"
            )
        self.projection.build(input_shape)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.width)

    def call(self, features: tf.Tensor, mask: tf.Tensor | None = None, training: bool | None = None) -> tf.Tensor:
        condition = silu(self.projection(features))
        return marked(condition, Origin(self, condition, mask, training))

    def get_config(self) -> dict[str, Any]:
        """It holds the flow's layers and not its family, so that a file means the same after a family changes."""
        return {
            "format_version": FORMAT_VERSION,
            "target_size": self.target_size,
            "architecture": json.loads(json.dumps(dataclasses.asdict(self._architecture))),  # without tuples
            "width": self.width,
            "dtype": self.dtype,
            "name": self.name,
            "trainable": self.trainable,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        settings = upgraded(config)
        return cls(flow=RowArchitecture.from_dict(settings.pop("architecture")), **settings)

    def _read(self, outputs: Values, dtype: tf.DType | str) -> tf.Tensor:
        condition = tf.cast(outputs if tf.is_tensor(outputs) else as_float64(outputs, "outputs"), dtype)
        if condition.shape[-1:] != [self.width]:
            raise ValueError(
                f"outputs have shape {condition.shape}, but this head returns {self.width} numbers a row: "
                "pass what the model returns, as in head.distribution(model(inputs))"
            )
        return condition

    def _row_losses(self, condition: tf.Tensor, targets: tf.Tensor, counts: tf.Tensor, training: bool) -> tf.Tensor:
        if training and self.trainable:
            self._take_scale(tf.stop_gradient(targets), counts)
        center, _ = self._flow._scaling.layers
        standard, log_det = self._flow.standardize(tf.where(counts[..., None], targets, center(tf.float64)))
        seed = training_seed(training)
        return -(self._flow.standard_log_prob(condition, standard, seed) + log_det)

    def _take_scale(self, targets: tf.Tensor, counts: tf.Tensor) -> None:
        """Before a batch is scored, so that no standardised target is huge, whatever the order of the rows."""
        mean, variance = self.target_moments(targets, counts)
        center, log_scale = self._flow._scaling.layers
        center.assign(mean)
        # A constant target keeps its unit. Rounding may leave it a variance of a few of its last digits.
        varies = variance > tf.square(1e-14 * mean)
        log_scale.assign(0.5 * tf.math.log(tf.where(varies, variance, 1)))


class _NoEncoder(Network):
    """For a `TargetMap` whose condition the user's own network has encoded."""

    def __init__(self, size: int, dtype: str) -> None:
        super().__init__(dtype)
        self.size = size

    def call(self, condition: tf.Tensor) -> tf.Tensor:
        return condition


class _RunningMoments(Network):
    """The mean and variance of all the rows that it has been called with, on all replicas."""

    def __init__(self, size: int) -> None:
        super().__init__("float64")
        self.count = Parameter(0, "float64", trainable=False)
        self.mean = Parameter(np.zeros(size), "float64", trainable=False)
        self.variance = Parameter(np.zeros(size), "float64", trainable=False)

    def call(self, rows: tf.Tensor, counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Adds those of the rows [..., D] that the boolean `counts` [...] picks."""

        def total(terms: tf.Tensor) -> tf.Tensor:
            local = tf.reduce_sum(tf.where(counts[..., None], terms, 0), list(range(counts.shape.rank)))
            replicas = tf.distribute.get_replica_context()
            return replicas.all_reduce("sum", local) if replicas else local

        old_count = self.count(tf.float64)
        old_mean = self.mean(tf.float64)
        count = old_count + total(tf.ones_like(rows))[0]
        mean = old_mean + tf.math.divide_no_nan(total(rows - old_mean), count)
        old_squares = old_count * (self.variance(tf.float64) + tf.square(old_mean - mean))
        variance = tf.math.divide_no_nan(old_squares + total(tf.square(rows - mean)), count)
        self.count.assign(count)
        self.mean.assign(mean)
        self.variance.assign(variance)
        return mean, variance
