"""The Keras loss of a model that ends in a flow, and the mark by which it finds that flow.

Keras hands a loss only tensors, and restores it from a file apart from the model's layers. So a flow marks the tensor
that it returns, as Keras's own layers do with their masks. The loss then needs no state, and is right in a model that
was loaded or cloned, and in one with several flows.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager.record import should_record_backprop

from tfp_setflow.checks import as_float64, checked
from tfp_setflow.regression.predictive import Predictive, Values


class FlowLayer(Protocol):
    """A `FlowHead` or a `RegressionFlow`."""

    target_size: int

    def distribution(self, condition: Values, /) -> Predictive: ...

    def _row_losses(self, condition: tf.Tensor, targets: tf.Tensor, counts: tf.Tensor, training: bool) -> tf.Tensor:
        """Of float64 targets [..., D]. Those whose row is not among the boolean `counts` are 0, and are ignored."""


class Origin(NamedTuple):
    """The call of a flow that returned a tensor."""

    layer: FlowLayer
    condition: tf.Tensor  # what the layer's `distribution` takes
    mask: tf.Tensor | None = None
    training: bool | None = None


def marked(outputs: tf.Tensor, origin: Origin) -> tf.Tensor:
    outputs = tf.identity(outputs)  # A tensor that held itself would wait for the garbage collector.
    outputs.flow_origin = origin
    return outputs


def origin_of(outputs: object) -> Origin | None:
    return getattr(outputs, "flow_origin", None)


def training_seed(training: bool) -> tf.Tensor | None:
    """A new one for each step, for the families that draw. TFP's own way to make one warns under a strategy."""
    return tf.random.uniform([2], 0, tf.int32.max, tf.int32) if training else None


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FlowLoss(keras.losses.Loss):
    """Minus the log-likelihood of the targets, in nats a row.

    `assumed_origin` stands in for the mark of outputs that have lost it, as those of `predict` have. It is not saved.
    """

    def __init__(
        self,
        assumed_origin: Callable[[Values], Origin] | None = None,
        name: str = "negative_log_likelihood",
        reduction: str | None = "sum_over_batch_size",
    ) -> None:
        super().__init__(name, reduction)
        # Not the layer itself, whose weights Keras would then store as a part of the loss.
        self._assumed_origin = assumed_origin

    def __call__(self, y_true: Values, y_pred: Values, sample_weight: Values | None = None) -> tf.Tensor:
        origin = origin_of(y_pred)
        if origin is None and self._assumed_origin is not None:
            origin = self._assumed_origin(y_pred)
        if origin is None:
            # Under a strategy, Keras first traces a loss on placeholders. So a graph fails only once it is run.
            message = "this loss needs the very tensor that its flow returned: make that flow the model's last layer"
            return checked(tf.constant(np.nan, self.dtype), tf.constant(False), message)
        return super().__call__(_checked_losses(origin, y_true, sample_weight), y_pred, sample_weight)

    def call(self, row_losses: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        """Keras only masks, weighs and averages, since it would round the targets and drop the mark."""
        return row_losses


def _checked_losses(origin: Origin, y_true: Values, sample_weight: Values | None) -> tf.Tensor:
    """A row that is masked or has no weight may hold any targets."""
    targets = _read_targets(y_true, origin.condition.shape[:-1], origin.layer.target_size)
    counts = tf.ones_like(targets[..., 0], tf.bool)
    if origin.mask is not None:
        counts &= tf.cast(origin.mask, tf.bool)
    if sample_weight is not None:
        counts &= _by_row(as_float64(sample_weight, "sample_weight"), counts.shape.rank) != 0
    targets = tf.where(counts[..., None], targets, 0)
    message = "targets hold NaN or infinity: drop those rows, or give them a sample_weight of 0"
    targets = checked(targets, tf.reduce_all(tf.math.is_finite(targets)), message)

    training = origin.training
    if training is None:  # Keras does not tell a model whose `call` lacks that argument.
        training = should_record_backprop([origin.condition])
    return tf.where(counts, origin.layer._row_losses(origin.condition, targets, counts, bool(training)), 0)


def _read_targets(y_true: Values, rows: tf.TensorShape, size: int) -> tf.Tensor:
    """As float64 [*rows, size]. A lone target may come without its axis."""
    given = as_float64(y_true, "targets")
    targets = given[..., None] if size == 1 and given.shape.rank == rows.rank else given
    expected = rows.concatenate([size])
    if not targets.shape.is_compatible_with(expected):
        raise ValueError(f"targets have shape {given.shape}, but with target_size={size} must have shape {expected}")
    return tf.ensure_shape(targets, expected)


def _by_row(weights: tf.Tensor, rank: int) -> tf.Tensor:
    """Keras takes weights with one trailing axis of size 1 more, or less, than the rows have."""
    if weights.shape.rank == rank + 1:
        return tf.squeeze(weights, -1)
    if weights.shape.rank == rank - 1:
        return weights[..., None]
    return weights
