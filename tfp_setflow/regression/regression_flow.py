"""`RegressionFlow`, the Keras model of targets given features.

It serves two callers. A user trains it with Keras's `fit`, on plain targets. A `FlowRegressor` trains several as its
members by `xla_steps.py`, and then it may also have levels: the probabilities of a lone target's body and atoms.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.arguments import MAX_FEATURES, MAX_TARGETS, MAX_WIDTH, whole_number
from tfp_setflow.bijectors.target_map import TargetMap
from tfp_setflow.checks import as_float64, float_dtype, require
from tfp_setflow.columns.schema import Column
from tfp_setflow.keras_hooks import require_compiled
from tfp_setflow.models.base import FlowModel, training_count
from tfp_setflow.networks.dense import Linear, Parameter
from tfp_setflow.regression.families import RowArchitecture, family
from tfp_setflow.regression.flow_loss import FlowLoss, Origin, marked, training_seed
from tfp_setflow.regression.predictive import Predictive, Values
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.target_cells import log_likelihood
from tfp_setflow.training.pipelines import untuned

_ADAPTATION_BATCHES = 32  # of a dataset, from which the first fit takes the scales
_PREDICTION_ROWS = 4096


class _Batch(NamedTuple):
    """Checked rows, in float64."""

    features: tf.Tensor
    targets: tf.Tensor
    weights: tf.Tensor


@keras.saving.register_keras_serializable(package="tfp_setflow")
class RegressionFlow(FlowModel):
    """A Keras model of targets given numeric features: one member of a `FlowRegressor`, to train yourself.

    Both are in their own units, and a feature that is NaN counts as its mean. The loss is in nats a row. A continuous
    family reports its own objective for training, and nats for validation.

    As the last layer of a larger Keras model it returns each row's mean, and `loss` trains that model by the flow's
    likelihood, once the flow has been fitted or `adapt` has been called. A `FlowHead` needs neither.

    Args:
        feature_size: The number of features. With 0 it is a density of the targets alone, whose features are `None`.
        target_size: The number of targets.
        flow: One of the families of `FlowRegressor`.
        width: The width of the hidden layers.
        dtype: "float32" or "float64", for the weights.
        name: The name of the Keras model.

    Example:
        >>> flow = RegressionFlow(feature_size=4, target_size=2)
        >>> flow.compile("adam")
        >>> flow.fit(features, targets, epochs=20)
        >>> flow.distribution(features[:3]).sample(100)
    """

    likelihood = "exact"

    def __init__(
        self,
        feature_size: int,
        target_size: int = 1,
        flow: str | RowArchitecture = "spline",
        *,
        width: int = 64,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        super().__init__(float_dtype(dtype), name)
        self.feature_size = whole_number(feature_size, "feature_size", 0, MAX_FEATURES)
        self.target_size = whole_number(target_size, "target_size", 1, MAX_TARGETS)
        if not isinstance(flow, RowArchitecture):
            flow = family(flow, self.feature_size, self.target_size, whole_number(width, "width", 1, MAX_WIDTH))
        self._architecture = flow
        self._flow = flow.build(self.feature_size, self.target_size, self.dtype)
        self.flow_layers = list(self._flow.layers)  # A file stores the weights under this name.
        self.adapted = Parameter(0, "float32", trainable=False)
        self.level_logits = Linear([flow.encoder["width"]], flow.levels, self.dtype, 0.01) if flow.levels > 1 else None

    @property
    def bijector(self) -> TargetMap:
        """The map from standard normal noise [..., D] to targets. Bind the features with `.given(features)`."""
        return self._flow

    @property
    def loss(self) -> keras.losses.Loss:
        """For the `compile` of a larger model that ends in this flow: minus the log-likelihood, in nats a row."""
        return FlowLoss()

    @loss.setter
    def loss(self, _: None) -> None:
        """Keras sets this to the loss that a model is compiled with, and this one takes none."""

    def distribution(self, features: Values | None) -> Predictive:
        """The float64 distribution of each row's targets. Its event is a scalar for one target."""
        rows = self._flow.read_features([] if features is None and not self.feature_size else features)
        conditions = self._flow._condition_tensor(rows, tf.float64)[..., None, :]
        if not self.feature_size:  # The encoder then returns one vector for all rows.
            conditions += tf.reduce_sum(rows, -1)[..., None, None]
        unbounded = Support([Column("")] * self.target_size)
        return Predictive([self._flow], conditions, unbounded, is_scalar=self.target_size == 1)

    def log_prob(self, features: Values, targets: Values) -> tf.Tensor:
        """Each row's log-density in nats. It has gradients, so it serves in a training loop of your own."""
        rows = self._read(features, targets)
        return self._log_prob(rows.features, rows.targets)

    def call(self, features: Values, training: bool | None = None) -> tf.Tensor:
        features = self._flow.read_features(features)
        return marked(self.distribution(features).mean(), Origin(self, features, training=training))

    def predict(self, x: Values, **_: Any) -> np.ndarray:
        """Each row's mean."""
        batches = tf.data.Dataset.from_tensor_slices(self._flow.read_features(x)).batch(_PREDICTION_ROWS)
        return np.concatenate([self.call(batch) for batch in batches])

    def adapt(self, features: Values, targets: Values) -> None:
        """Takes the scale of the features and targets. The first `fit` does, unless this was called before."""
        rows = self._read(features, targets)
        with self.distribute_strategy.scope():
            self._flow.adapt(rows.features.numpy(), rows.targets.numpy())
            self._finish_adapting()

    def fit(
        self,
        x: Values | tf.data.Dataset,
        y: Values | None = None,
        batch_size: int = 64,
        epochs: int = 1,
        *,
        sample_weight: Values | None = None,
        validation_data: Sequence[Values] | tf.data.Dataset | None = None,
        validation_split: float = 0.0,
        shuffle: bool = True,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """As in Keras, on arrays or on a batched dataset of (features, targets) or (features, targets, weights)."""
        require_compiled(self)
        if validation_split and validation_data is None:
            if isinstance(x, tf.data.Dataset):
                raise ValueError("validation_split cannot split a dataset: pass validation_data")
            rows = self._read(x, y, sample_weight)
            kept = training_count(len(rows.features), validation_split, "rows")
            x, y, sample_weight = (part[:kept] for part in rows)
            validation_data = [part[kept:] for part in rows]
        if validation_data is not None:
            validation_data = self._batches(batch_size, False, *keras.utils.unpack_x_y_sample_weight(validation_data))
        batches = self._batches(batch_size, shuffle, x, y, sample_weight)
        if not self.adapted.weight.numpy():
            if isinstance(x, tf.data.Dataset):
                x, y, _ = (tf.concat(part, 0) for part in zip(*batches.take(_ADAPTATION_BATCHES), strict=True))
            self.adapt(x, y)
        return self._fit_guarded(batches, callbacks, epochs=epochs, validation_data=validation_data, **kwargs)

    def evaluate(
        self,
        x: Values | tf.data.Dataset | None = None,
        y: Values | None = None,
        batch_size: int | None = None,
        sample_weight: Values | None = None,
        **kwargs: Any,
    ) -> float | dict[str, float]:
        """The loss: the weighted mean of minus the log-likelihood, in nats a row."""
        return super().evaluate(self._batches(batch_size or 64, False, x, y, sample_weight), **kwargs)

    def train_step(self, data: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        features, targets, weights, total = self._weigh(data)

        def loss(seed: tf.Tensor, features: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
            return -tf.reduce_sum(weights * self._log_prob(features, targets, seed))

        return self._track(self._descend(loss, features, targets, weights), total)

    def test_step(self, data: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        features, targets, weights, total = self._weigh(data)
        loss = -tf.reduce_sum(weights * self._log_prob(features, targets))
        return self._track(tf.distribute.get_replica_context().all_reduce("sum", loss), total)

    def _weigh(self, data: Sequence[tf.Tensor]) -> tuple[tf.Tensor, ...]:
        """A batch whose weights add up to 1 over all replicas, and what they added up to before."""
        features, targets, weights = self._read(*data)
        total = tf.distribute.get_replica_context().all_reduce("sum", tf.reduce_sum(weights))
        return features, targets, tf.cast(tf.math.divide_no_nan(weights, total), self.dtype), total

    def _log_levels(self, condition: tf.Tensor) -> tf.Tensor:
        """Of the body and each atom, given the encoder's output."""
        if self.level_logits is None:
            return tf.zeros_like(condition[..., :1])
        return tf.nn.log_softmax(self.level_logits(condition))

    def _member_log_prob(
        self, prepared: tf.Tensor, targets: tf.Tensor, has_intervals: bool, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """What an estimator trains, of standardised targets or, with levels, of a lone target's observations."""
        if not self._architecture.levels:
            return self._flow.standard_log_prob(prepared, targets, seed)
        condition = self._flow.encoder(prepared)
        to_noise = functools.partial(self._flow.standard_to_noise, condition, seed=seed)
        return log_likelihood(to_noise, self._log_levels(condition), targets, has_intervals)

    def _log_prob(self, features: tf.Tensor, targets: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        standard, log_det = self._flow.standardize(targets)
        prepared = tf.cast(self._flow.encoder.prepare(features), self.dtype)
        return self._flow.standard_log_prob(prepared, standard, seed) + log_det

    def _row_losses(self, features: tf.Tensor, targets: tf.Tensor, counts: tf.Tensor, training: bool) -> tf.Tensor:
        """For `loss`, in a larger model."""
        is_adapted = self.adapted(tf.float32) > 0
        message = "this RegressionFlow does not know its scales: call its adapt(features, targets), or use a FlowHead"
        require(is_adapted, message)
        center, _ = self._flow._scaling.layers
        targets = tf.where(counts[..., None], targets, center(tf.float64))
        log_prob = self._log_prob(features, targets, training_seed(training))
        return tf.where(is_adapted, -log_prob, np.nan)  # XLA drops the check.

    def _read(self, features: Values | None, targets: Values, weights: Values | None = None) -> _Batch:
        y = as_float64(targets, "targets")
        if y.shape.rank == 1:
            y = y[:, None]
        if features is None and not self.feature_size:
            features = y[..., :0]
        x = self._flow.read_features(features)
        if x.shape.rank != 2 or not y.shape.is_compatible_with([x.shape[0], self.target_size]):
            raise ValueError(
                f"features have shape {x.shape} and targets {y.shape}, but this model takes "
                f"[rows, {self.feature_size}] and [rows, {self.target_size}]"
            )
        row_weights = tf.ones_like(y[:, 0]) if weights is None else as_float64(weights, "sample_weight")
        if not row_weights.shape.is_compatible_with(x.shape[:1]):
            raise ValueError(f"sample_weight has shape {row_weights.shape}, but needs one number for each row")
        wrong = tf.where(~tf.math.is_finite(y))
        require(tf.size(wrong) == 0, "targets hold NaN or infinity, first at {}", wrong[:1])
        are_valid = (row_weights >= 0) & (row_weights < np.inf)
        require(tf.reduce_all(are_valid), "sample_weight must be finite and not negative")
        return _Batch(x, y, row_weights)

    def _batches(
        self, batch_size: int, shuffle: bool, x: Values | tf.data.Dataset, y: Values | None, weights: Values | None
    ) -> tf.data.Dataset:
        if isinstance(x, tf.data.Dataset):
            if y is not None or weights is not None or not isinstance(x.element_spec, tuple):
                raise ValueError("a dataset brings its own targets: make its elements (features, targets[, weights])")
            return x.map(tf.autograph.experimental.do_not_convert(lambda *batch: tuple(self._read(*batch))))
        # Keras would cast arrays to float32 before they are centred.
        rows = self._read(x, y, weights)
        require(len(rows.features) > 0, "features have no rows")
        dataset = untuned(tf.data.Dataset.from_tensor_slices(tuple(rows)))
        if shuffle:
            dataset = dataset.shuffle(len(dataset), self._shared_seed())
        return dataset.batch(whole_number(batch_size, "batch_size", 1))

    def _settings(self) -> dict[str, Any]:
        return {
            "feature_size": self.feature_size,
            "target_size": self.target_size,
            "dtype": self.dtype,
            "name": self.name,
            "architecture": dataclasses.asdict(self._architecture),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "RegressionFlow":
        return cls(flow=RowArchitecture.from_dict(settings.pop("architecture")), **settings)
