"""The signatures of a flow of sets. A request has padded `values` and the `sizes` of its sets."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.columns.segments import Rows
from tfp_setflow.serving.requests import WARM_UP_ROWS, Input, Signature, setting, under_settings, widened
from tfp_setflow.sets.anomalies import measure
from tfp_setflow.sets.batch_queries import SetQuery
from tfp_setflow.sets.batches import as_ragged, as_sizes, pad
from tfp_setflow.sets.fitted_flow import class_samples
from tfp_setflow.sets.graphs import sample_sizes
from tfp_setflow.sets.set_flow import SetFlow

Tensors = dict[str, tf.Tensor]


class FlowRequest(NamedTuple):
    """It meets `density.protocols.Request`."""

    flow: SetFlow
    sets: tf.RaggedTensor
    length: tf.Tensor
    condition: tf.Tensor | None

    @property
    def rows(self) -> Rows:
        values = self.flow.normalization.apply(self.sets).values
        return Rows(values, tf.ones_like(values, tf.bool), self.sets.value_rowids())

    def anomaly_statistics(self, spacing: SpacingScale) -> AnomalyStatistics:
        return measure(self.flow, spacing, SetQuery.of(self.flow, self.sets, self.condition))

    def log_likelihood(self, label: tf.Tensor) -> tf.Tensor:
        return self.flow.log_prob(self.sets, label, importance_samples=class_samples(self.flow))


class FlowSignatures:
    """It meets `density.protocols.Signatures`."""

    def __init__(self, flow: SetFlow) -> None:
        self._flow = flow
        self.variables = list(flow.bijector.variables)
        self._sizes = {"sizes": Input(tf.int32, ("sets",), WARM_UP_ROWS)}
        self._sets = {"values": Input(tf.float64, ("sets", "n", flow.entity_size))} | self._sizes
        self._condition = {}
        if flow.num_classes:
            self._condition["condition"] = Input(tf.int32, ("sets",))
        elif flow.condition_size:
            self._condition["condition"] = Input(tf.float64, ("sets", flow.condition_size))

    def own(self) -> dict[str, Signature]:
        seed = {"seed": setting(tf.int64, "sets")}
        return {
            "log_prob": Signature(self._seeded_log_prob, self._sets | seed | self._condition),
            "sample": Signature(self._sample, self._sizes | seed | self._condition),
            "score": Signature(self._log_prob, self._sets | self._condition),
        }

    def question(self, answer: Callable[[FlowRequest], Tensors], needs_class: bool) -> Signature:
        def serve(values: tf.Tensor, sizes: tf.Tensor, condition: tf.Tensor | None = None) -> Tensors:
            sets = as_ragged({"values": values, "sizes": sizes}, self._flow.entity_size)
            return answer(FlowRequest(self._flow, sets, tf.shape(values)[1], condition))

        return Signature(serve, self._sets | self._condition if needs_class else self._sets)

    def _log_prob(
        self, values: tf.Tensor, sizes: tf.Tensor, seed: tf.Tensor | int = 0, condition: tf.Tensor | None = None
    ) -> Tensors:
        padded_flow = self._flow._padded_flow
        sets = padded_flow.read({"values": values, "sizes": sizes})
        batch = pad(sets, padded_flow.condition.for_sets(condition, tf.size(sizes)))
        return {"log_prob": tf.cast(self._flow._graphs.log_prob(batch, 1, seed), tf.float64)}

    def _seeded_log_prob(self, seed: tf.Tensor, **given: tf.Tensor) -> Tensors:
        return under_settings(self._log_prob, given, seed=seed)

    def _sample(self, sizes: tf.Tensor, seed: tf.Tensor, **given: tf.Tensor) -> Tensors:
        flow = self._flow
        sizes = sample_sizes(tf.size(sizes), as_sizes(sizes, "sizes"), flow.entity_size)
        longest = tf.reduce_max(sizes)

        def draw(sizes: tf.Tensor, seed: tf.Tensor, condition: tf.Tensor | None = None) -> Tensors:
            values = flow._graphs.sample(sizes, flow._padded_flow.condition.for_sets(condition, tf.size(sizes)), seed)
            return {"values": widened(values, longest, 0)}

        return under_settings(draw, given | {"sizes": sizes}, seed=seed)
