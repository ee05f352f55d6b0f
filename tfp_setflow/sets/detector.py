"""Anomaly scores of sets and of their entities by a flow, which scores the sets that it trained on out of fold."""

from collections.abc import Callable

import numpy as np

from tfp_setflow.anomalies.reference import Reference, chosen_for_reference
from tfp_setflow.anomalies.results import NO_REFERENCE, Anomalies, tabulated
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.models.folds import Answer, OutOfFold, in_order, out_of_fold
from tfp_setflow.sets.anomalies import measure
from tfp_setflow.sets.batch_queries import SetQuery, posterior_attribute, require_posterior
from tfp_setflow.sets.batches import Conditions, Sets
from tfp_setflow.sets.fitted_flow import record_of, schema_of
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.training.splits import fingerprint


class AnomalyDetector:
    """Gives sets and their entities anomaly scores and p-values. Several threads may share one detector.

    Args:
        model: A `SetFlow` of the preset "latent" or "bruno", or one of surfaces.
        reference: At least 5 ordinary sets that the model did not train on. A model from `SetDensity` or `setflow fit`
            brings a reference of its own, and scores the sets that it trained on out of fold.
        condition: The label or features of each set of the reference.

    Example:
        >>> found = AnomalyDetector(model, ordinary_sets).score(new_sets)
        >>> found.sets.nsmallest(3, "p_value")
    """

    def __init__(self, model: SetFlow, reference: Sets | None = None, condition: Conditions = None) -> None:
        self._model = require_posterior(model)
        self._is_own = reference is None
        if reference is None:
            stored = record_of(model).reference
            if stored is None:
                raise ValueError(NO_REFERENCE)
            self._reference = Reference.from_dict(stored)
            return
        ordinary = SetQuery.of(model, reference, condition)
        ordinary = ordinary.take(chosen_for_reference(ordinary.sets.shape[0]))
        spacing = SpacingScale.of(ordinary.arrays(), model.normalization)
        statistics, _ = self._measure(spacing, ordinary)
        self._reference = Reference.of(spacing, statistics, schema_of(model))

    def score(self, sets: Sets, condition: Conditions = None) -> Anomalies:
        """Gives two DataFrames in the input's order, `.sets` and `.entities`. Sets and rows are counted from 0."""
        statistics, folds = self._measure(self._reference.spacing, SetQuery.of(self._model, sets, condition))
        return tabulated(self._reference, statistics, folds, self._is_own)

    def _measure(self, spacing: SpacingScale, query: SetQuery) -> tuple[AnomalyStatistics, list[int | None]]:
        found = _out_of_fold(self._model, query, lambda fit, sets: measure(fit, spacing, sets))
        return AnomalyStatistics.joined(found.parts, found.order), found.folds


def log_evidence(model: SetFlow, sets: Sets, condition: Conditions) -> np.ndarray:
    """The `log_prob` of a detector's sets, without the rest."""
    query = SetQuery.of(model, sets, condition)
    return in_order(_out_of_fold(model, query, lambda fit, own: posterior_attribute(fit, own, "log_evidence")))


def _out_of_fold(model: SetFlow, query: SetQuery, ask: Callable[[SetFlow, SetQuery], Answer]) -> OutOfFold[Answer]:
    record = record_of(model)
    fingerprints = [fingerprint(rows, record.ignored_bits) for rows in query.arrays()]
    return out_of_fold(model, record, fingerprints, lambda sets, fit: ask(fit, query.take(sets)))
