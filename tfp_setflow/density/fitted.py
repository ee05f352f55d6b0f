"""A fitted density of either kind, as the estimator and an export both see it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.anomalies.reference import KINDS, Reference
from tfp_setflow.arguments import AUTO
from tfp_setflow.checks import checked, float_dtype
from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.segments import AnyRows, Rows
from tfp_setflow.density.classes import class_shares
from tfp_setflow.density.predictors import TableRows, predictors
from tfp_setflow.density.protocols import Answers, Request, Signatures
from tfp_setflow.density.released import FlowWithTable
from tfp_setflow.density.set_target import SetTarget
from tfp_setflow.distributions.of_sets import ModelReference
from tfp_setflow.io.classes import Classes, labels_of
from tfp_setflow.io.grouped_reading import FrameOrPath
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.serving.padding import padded
from tfp_setflow.serving.requests import Signature
from tfp_setflow.sets.answers import BOUND_SAMPLES, NEEDS_TABLE, FlowAnswers
from tfp_setflow.sets.fitted_flow import record_of, schema_of
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.sets.signatures import FlowSignatures
from tfp_setflow.tables.answers import TableAnswers
from tfp_setflow.tables.distribution import TableDistribution
from tfp_setflow.tables.fitted_table import FittedTable
from tfp_setflow.tables.signatures import TableRequest, TableSignatures
from tfp_setflow.training.report import Report

STORED_DENSITY = (SetFlow, FittedTable)  # the classes of Keras model that are densities of sets


class FittedDensity:
    """This is the one place that tells a fitted flow from the model of a table.

    Attributes:
        stored: The Keras model that a file holds.
        model: The one that answers. Only a released file with two models has another.
        flow: The `SetFlow`, if there is one.
    """

    def __init__(self, stored: SetFlow | FittedTable) -> None:
        self.stored = stored
        self.model = stored.table if isinstance(stored, FlowWithTable) else stored
        self.flow = stored if isinstance(stored, SetFlow) else None
        self.record: DensityRecord
        if isinstance(self.model, FittedTable):
            self.schema = self.model.schema
            self.record = self.model.record
            self.array_columns = tuple(self.model.record.numbers)
            self.rules = list(self.model.rulebook.texts)
            self.preset = AUTO
            self.parameters = self.record.parameters | {"preset": AUTO}  # Releases took "latent" for a table too.
        else:
            self.schema = schema_of(self.model)
            self.record = record_of(self.model)
            self.array_columns = self.schema.names
            self.rules = []
            self.preset = self.record.report.get("preset", "latent")
            self.parameters = {"normalize": self.model.normalize} | self.record.parameters
        self.report = Report.from_dict(self.record.report, self.model.likelihood)

    @property
    def has_target(self) -> bool:
        return bool(self.record.parameters.get("set_target"))

    @functools.cached_property
    def target(self) -> SetTarget:
        if not (self.has_target and self.record.head):
            raise ValueError("this model predicts no number: fit it with `set_target`")
        return SetTarget.from_dict(self.record.head)

    def answers(self, options: ReadOptions, set_table: FrameOrPath | None, say: Callable[..., None]) -> Answers[Any]:
        if isinstance(self.model, FittedTable):
            return TableAnswers(self.model, options, set_table, say)
        return FlowAnswers(self.model, options, set_table is not None, say)

    def table_answers(
        self, options: ReadOptions, set_table: FrameOrPath | None, say: Callable[..., None]
    ) -> TableAnswers:
        if not isinstance(self.model, FittedTable):
            raise ValueError(f"filling gaps {NEEDS_TABLE}")
        return TableAnswers(self.model, options, set_table, say)

    def surface_answers(
        self, options: ReadOptions, set_table: FrameOrPath | None, say: Callable[..., None]
    ) -> FlowAnswers:
        if not (isinstance(self.model, SetFlow) and self.model.is_surface):
            raise ValueError("`partial` needs a model of surfaces in space, with the preset default")
        return FlowAnswers(self.model, options, set_table is not None, say)

    def distribution(self, size: int, y: Classes | tf.Tensor, dtype: str) -> tfp.distributions.Distribution:
        labels = self._labels(y)
        if isinstance(self.model, FittedTable):
            label = tf.constant(0) if labels is None else labels
            return TableDistribution(ModelReference(self.model), size, label, float_dtype(dtype))
        return self.model.distribution(size, labels, importance_samples=BOUND_SAMPLES, dtype=dtype)

    def class_shares(self, answers: Answers[Any], data: Any) -> np.ndarray:
        """[sets, sorted classes]"""
        sets = answers.rows(data)
        return class_shares(self.schema, self.record, sets, lambda: answers.class_log_likelihoods(data)).numpy()

    def predictors(self, sets: AnyRows | TableSets | TableRows) -> tuple[AnyRows, tf.Tensor | None]:
        return predictors(self.schema, self.record, sets)

    def signatures(self) -> tuple[dict[str, Signature], list[tf.Variable]]:
        """All that it can answer, with the default first; and the variables that they read."""
        served: Signatures
        served = TableSignatures(self.model) if isinstance(self.model, FittedTable) else FlowSignatures(self.model)
        signatures = served.own()
        variables = list(served.variables)
        if self.record.reference:
            reference = Reference.from_dict(self.record.reference)
            signatures["anomalies"] = served.question(functools.partial(_anomalies, reference), needs_class=True)
        if self.schema.classes:
            signatures["classes"] = served.question(self._classes, needs_class=False)
        if self.has_target:
            signatures["predict"] = served.question(self._predict, needs_class=False)
            variables += [weight.value for weight in self.target.regressor._fitted().weights]
        if isinstance(self.stored, FlowWithTable):
            of_flow = FlowSignatures(self.stored)
            signatures |= of_flow.own()
            variables += of_flow.variables
        return signatures, variables

    def _labels(self, y: Classes | tf.Tensor) -> tf.Tensor | None:
        """The model's index of each class in `y`, which may have any shape."""
        classes = self.schema.classes
        if not classes:
            if y is not None:
                raise ValueError("`y` is given, but this model has no classes: fit it with `label`")
            return None
        listed = ", ".join(classes)
        if y is None:
            raise ValueError(f"a distribution of this model is given a class: pass `y`, with one or more of {listed}")
        if not tf.is_tensor(y):
            given = np.asarray(y, object)
            labels = labels_of(classes, [None] * given.size, given.ravel(), is_given=True)
            return tf.constant(labels.reshape(given.shape), tf.int32)
        return _labels_in_graph(tf.convert_to_tensor(y), classes, self.record.classes)

    def _classes(self, request: Request) -> dict[str, tf.Tensor]:
        @tf.autograph.experimental.do_not_convert
        def under_class(label: tf.Tensor) -> tf.Tensor:
            return tf.cast(request.log_likelihood(label), tf.float64)

        def likelihoods() -> tf.Tensor:
            labels = tf.range(len(self.schema.classes), dtype=tf.float64)
            return tf.transpose(tf.map_fn(under_class, labels, parallel_iterations=1))

        shares = class_shares(self.schema, self.record, _sets_of(request), likelihoods)
        sorted_classes = np.array(self.schema.classes)[np.argsort(self.record.classes)]
        return {"probabilities": shares, "class": tf.gather(sorted_classes, tf.argmax(shares, 1))}

    def _predict(self, request: Request) -> dict[str, tf.Tensor]:
        features = self.target.features(*self.predictors(_sets_of(request)))
        no_texts = tf.fill([tf.shape(features)[0], 0], "")
        mean, variance = self.target.regressor._fitted().distribution(features, no_texts).mean_and_variance()
        return {"mean": mean, "std": tf.sqrt(variance)}


def _labels_in_graph(y: tf.Tensor, texts: Sequence[str], values: Sequence[Any]) -> tf.Tensor:
    """A class is given by its text or by its value. Under XLA, which cannot refuse any other, that gets -1."""
    message = f"`y` must hold the model's classes, which are {', '.join(texts)}"
    if y.dtype == tf.string:
        matches = y[..., None] == tf.constant(texts)
    elif np.asarray(values).dtype.kind in "biuf":
        matches = tf.cast(y, tf.float64)[..., None] == np.asarray(values, float)
    else:
        raise ValueError(f"{message}, but is a tensor of {y.dtype.name}; tf.gather turns indices into classes")
    is_known = tf.reduce_any(matches, -1)
    return checked(tf.where(is_known, tf.argmax(matches, -1, tf.int32), -1), tf.reduce_all(is_known), message)


def _sets_of(request: Request) -> Rows | TableRows:
    return TableRows(request.rows, request.own) if isinstance(request, TableRequest) else request.rows


def _anomalies(reference: Reference, request: Request) -> dict[str, tf.Tensor]:
    statistics = request.anomaly_statistics(reference.spacing)
    scores = reference.measure(statistics)
    row_scores = statistics.rows.score
    return {
        "score": scores.overall,
        "p_value": reference.p_values(scores.overall),
        "reason": tf.gather(KINDS, scores.reasons),
        "row_score": padded(row_scores, statistics.sets.size, request.length, 0),
        "row_p_value": padded(reference.row_p_values(row_scores), statistics.sets.size, request.length, 1),
    }
