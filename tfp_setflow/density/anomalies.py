"""Anomaly scores of sets and of their entities."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfp_setflow.anomalies.reference import Reference, chosen_for_reference
from tfp_setflow.anomalies.results import NO_REFERENCE, Anomalies, tabulated
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.columns.positions import default_names
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.models.folds import Answer, DensityRecord, by_fold, fingerprint
from tfp_setflow.sets.anomalies import measure
from tfp_setflow.sets.fitted_flow import FittedFlow
from tfp_setflow.sets.readings import SetQuery, read_one, require_posterior
from tfp_setflow.sets.set_flow import SetFlow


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

    def __init__(self, model: SetFlow, reference: Any = None, condition: Any = None) -> None:
        require_posterior(model)
        self._model, self._is_own = model, reference is None
        if reference is None:
            if not isinstance(model, FittedFlow) or model.record.reference is None:
                raise ValueError(NO_REFERENCE)
            self._reference = Reference.from_dict(model.record.reference)
            return
        asked = SetQuery.of(model, reference, condition)
        asked = asked.take(chosen_for_reference(asked.sets.shape[0]))
        spacing = SpacingScale.of(asked.arrays(), model.framing)
        self._reference = Reference.of(spacing, self._measure(spacing, asked)[0], schema_of(model))

    def score(self, sets: Any, condition: Any = None) -> Anomalies:
        """Gives two DataFrames in the input's order, `.sets` and `.entities`. Sets and rows are counted from 0."""
        measured = self._measure(self._reference.spacing, SetQuery.of(self._model, sets, condition))
        return tabulated(self._reference, *measured, self._is_own)

    def _measure(self, spacing: SpacingScale, asked: SetQuery) -> tuple[AnomalyStatistics, list[int | None]]:
        parts, places, folds = _out_of_fold(self._model, asked, lambda fit, own: measure(fit, spacing, own))
        return AnomalyStatistics.joined(parts, places), folds


def schema_of(model: SetFlow) -> Schema:
    """A flow that was trained by hand knows no names, and calls its classes 0, 1 and so on."""
    if isinstance(model, FittedFlow):
        return model.schema
    label = Column("class", "category", categories=tuple(map(str, range(model.num_classes))))
    return Schema(tuple(map(Column, default_names(model.entity_size))), (label,) * bool(model.num_classes))


def log_evidence(model: SetFlow, sets: Any, condition: Any) -> np.ndarray:
    """The `log_prob` of a detector's sets, without the rest."""
    asked = SetQuery.of(model, sets, condition)
    parts, places, _ = _out_of_fold(model, asked, lambda fit, own: read_one(fit, own, "log_evidence"))
    return np.concatenate(parts)[np.argsort(places)]


def _out_of_fold(
    model: SetFlow, asked: SetQuery, ask: Callable[[SetFlow, SetQuery], Answer]
) -> tuple[list[Answer], np.ndarray, list[int | None]]:
    """What `by_fold` gives, and each set's fold."""
    record = model.record if isinstance(model, FittedFlow) else DensityRecord()
    folds = [record.folds.get(fingerprint(rows, record.ignored_bits)) for rows in asked.arrays()]
    return *by_fold(model, folds, lambda fit, at: ask(fit, asked.take(at))), folds
