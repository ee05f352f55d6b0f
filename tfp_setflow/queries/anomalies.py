"""Anomaly scores of sets and of their entities."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.models.sets.factors import require_consistent
from tfp_setflow.models.sets.fitted_flow import IN_SAMPLE, FittedFlow, assign_flat_weights, fingerprint
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.queries.calibration import LEAST_SETS, MOST_SETS, Reference
from tfp_setflow.queries.oddity import REASONS, Oddity, Ruler, measure
from tfp_setflow.queries.questions import each_set

_CLEAR = 4.0  # deviations


class Anomalies(NamedTuple):
    """Two tables, in the order of the input."""

    sets: pd.DataFrame
    entities: pd.DataFrame


class AnomalyDetector:
    """Scores sets against `reference`: ordinary ones that the model did not train on, each with its `condition`.

    A model from `setflow fit` brings a reference of its own, and scores the sets that it trained on out of fold.
    """

    def __init__(self, model: SetFlow, reference: Any = None, condition: Any = None) -> None:
        require_consistent(model)
        self._model, self._folds = model, model.origin.folds if isinstance(model, FittedFlow) else {}
        self._fold_model: SetFlow | None = None
        self._is_own = reference is None
        if reference is None:
            if not isinstance(model, FittedFlow) or model.origin.reference is None:
                raise ValueError("this model needs a reference: ordinary sets that it did not train on")
            self._reference = Reference.from_dict(model.origin.reference)
            return
        sets = list(each_set(model, reference, condition))
        if len(sets) < LEAST_SETS:
            raise ValueError(
                f"the reference has {len(sets)} sets, but needs {LEAST_SETS}, and 99 for a p-value of 0.01"
            )
        sets = [sets[index] for index in np.random.default_rng(0).permutation(len(sets))[:MOST_SETS]]
        ruler = Ruler.of([rows for rows, _ in sets], model.normalize)
        self._reference = Reference.of(ruler, self._measure(sets, ruler)[0])

    def score(self, sets: Any, condition: Any = None) -> Anomalies:
        oddities, folds = self._measure(list(each_set(self._model, sets, condition)), self._reference.ruler)
        standard, sizes = self._reference.standardize(oddities), np.array([len(each.surprises) for each in oddities])
        scores, reasons = standard.max(1), np.array(REASONS)
        is_member = np.array([self._is_own and fold not in (None, IN_SAMPLE) for fold in folds])
        table = {
            "score": scores,
            "p_value": self._reference.p_values(scores, is_member),
            "reason": reasons[np.minimum(standard, _CLEAR).argmax(1)],
            **{reason.replace(" ", "_"): standard[:, reasons == reason].max(1) for reason in sorted(set(REASONS))},
            "size": sizes,
            "log_prob": [each.log_prob for each in oddities],
            "in_sample": [fold == IN_SAMPLE for fold in folds],
        }
        surprises = np.concatenate([each.surprises for each in oddities])
        entities = {
            "set": np.repeat(np.arange(len(sizes)), sizes),
            "row": np.concatenate([np.arange(size) for size in sizes]),
            "log_prob": -surprises,
            "p_value": self._reference.row_p_values(surprises),
        }
        return Anomalies(pd.DataFrame(table), pd.DataFrame(entities))

    def _measure(self, sets: list[tuple[np.ndarray, Any]], ruler: Ruler) -> tuple[list[Oddity], list[int | None]]:
        """Each set by a model that did not train on it, if there is one; and that model's fold."""
        folds = [self._folds.get(fingerprint(rows)) for rows, _ in sets]
        oddities: dict[int, Oddity] = {}
        for fold in dict.fromkeys(folds):
            model = self._model if fold is None or fold == IN_SAMPLE else self._without(fold)
            oddities |= {at: measure(model, ruler, *sets[at]) for at, own in enumerate(folds) if own == fold}
        return [oddities[at] for at in range(len(sets))], folds

    def _without(self, fold: int) -> SetFlow:
        self._fold_model = self._fold_model or self._model.blank()
        assign_flat_weights(self._fold_model, self._model.fold_weights.weight[fold].numpy())
        return self._fold_model
