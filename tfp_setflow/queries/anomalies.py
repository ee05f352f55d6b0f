"""Anomaly scores of sets and of their entities."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

from tfp_setflow.columns.positions import default_names
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.models.folds import IN_SAMPLE, Answer, fingerprint
from tfp_setflow.models.sets.fitted_flow import FittedFlow
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.queries import verdicts
from tfp_setflow.queries.calibration import CLEAR, Reference, chosen_for_reference
from tfp_setflow.queries.oddity import Oddity, measure
from tfp_setflow.queries.questions import EFFORT_A_SET, each_set, require_posterior
from tfp_setflow.queries.spacing import SpacingScale

NO_REFERENCE = "this model needs a `reference`: ordinary sets that it did not train on"


class Anomalies(NamedTuple):
    """Two tables, in the order of the input."""

    sets: pd.DataFrame
    entities: pd.DataFrame


class AnomalyDetector:
    """Scores sets against `reference`: ordinary ones that the model did not train on, each with its `condition`.

    A model from `SetDensity` or `setflow fit` brings a reference of its own, and scores the sets that it trained on
    out of fold. Several threads may share one detector.
    """

    def __init__(self, model: SetFlow, reference: Any = None, condition: Any = None) -> None:
        require_posterior(model)
        self._model, self._is_own = model, reference is None
        if reference is None:
            if not isinstance(model, FittedFlow) or model.record.reference is None:
                raise ValueError(NO_REFERENCE)
            self._reference = Reference.from_dict(model.record.reference)
            return
        sets = each_set(model, reference, condition)
        sets = [sets[index] for index in chosen_for_reference(len(sets))]
        spacing = SpacingScale.of([rows for rows, _ in sets], model.framing)
        oddities, _ = _out_of_fold(model, sets, lambda fit, rows, own: measure(fit, spacing, rows, own))
        self._reference = Reference.of(spacing, oddities, schema_of(model))

    def score(self, sets: Any, condition: Any = None) -> Anomalies:
        reference, sets = self._reference, each_set(self._model, sets, condition)
        oddities, folds = _out_of_fold(self._model, sets, lambda fit, *own: measure(fit, reference.spacing, *own))
        return tabulated(reference, oddities, folds, self._is_own)


def tabulated(reference: Reference, oddities: list[Oddity], folds: list[int | None], is_own: bool) -> Anomalies:
    """`folds` has the fold that left out each set that was fitted. `is_own` is whether the reference is the fit's."""
    scores, sizes = reference.measure(oddities), np.array([len(each.surprises) for each in oddities])
    reasons = np.array(list(scores.by_reason))[np.minimum(list(scores.by_reason.values()), CLEAR).argmax(0)]
    is_member = np.array([is_own and fold not in (None, IN_SAMPLE) for fold in folds])
    p_values = reference.p_values(scores.overall, is_member)
    table = {
        "score": scores.overall,
        "p_value": p_values,
        "reason": reasons,
        **{reason.replace(" ", "_"): own for reason, own in sorted(scores.by_reason.items())},
        "size": sizes,
        "log_prob": [each.log_prob for each in oddities],
        "in_sample": [fold == IN_SAMPLE for fold in folds],
        "outside_sizes": (sizes < reference.sizes[0]) | (sizes > reference.sizes[1]),
        "p_adjusted": reference.adjusted_p_values(scores.overall, p_values),
        **verdicts.for_sets(reference.comparison, oddities, scores, reasons),
    }
    row_scores = np.concatenate([each.row_scores for each in oddities])
    p_values = reference.row_p_values(row_scores)
    entities = {
        "set": np.repeat(np.arange(len(sizes)), sizes),
        "row": np.concatenate([np.arange(size) for size in sizes]),
        "log_prob": -np.concatenate([each.surprises for each in oddities]),
        "p_value": p_values,
        "score": row_scores,
        "p_adjusted": scipy.stats.false_discovery_control(p_values),
        **verdicts.for_rows(reference.comparison, scores.seen, p_values),
    }
    return Anomalies(pd.DataFrame(table), pd.DataFrame(entities))


def schema_of(model: SetFlow) -> Schema:
    """A flow that was trained by hand knows no names, and calls its classes 0, 1 and so on."""
    if isinstance(model, FittedFlow):
        return model.schema
    label = Column("class", "category", categories=tuple(map(str, range(model.num_classes))))
    return Schema(tuple(map(Column, default_names(model.entity_size))), (label,) * bool(model.num_classes))


def log_evidence(model: SetFlow, sets: Any, condition: Any) -> np.ndarray:
    """The `log_prob` of a detector's sets, without the rest."""

    def ask(fit: SetFlow, rows: np.ndarray, own: Any) -> float:
        return fit.posterior(rows, own, effort=EFFORT_A_SET).log_evidence

    return np.array(_out_of_fold(model, each_set(model, sets, condition), ask)[0])


def _out_of_fold(
    model: SetFlow, sets: Sequence[tuple[np.ndarray, Any]], ask: Callable[[SetFlow, np.ndarray, Any], Answer]
) -> tuple[list[Answer], list[int | None]]:
    """`ask(model, rows, condition)` for each set, of a fit that did not train on it if there is one; and its fold."""
    known = model.record.folds if isinstance(model, FittedFlow) else {}
    folds = [known.get(fingerprint(rows)) for rows, _ in sets]
    answers: dict[int, Answer] = {}
    for fold in dict.fromkeys(folds):

        def ask_all(fit: SetFlow, fold: int | None = fold) -> dict[int, Answer]:
            return {at: ask(fit, *sets[at]) for at, own in enumerate(folds) if own == fold}

        answers |= ask_all(model) if fold in (None, IN_SAMPLE) else model.without_fold(fold, ask_all)
    return [answers[at] for at in range(len(sets))], folds
