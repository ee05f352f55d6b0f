"""What a few lines of scikit-learn make of a set's class or number. A fit's report sets the model beside them."""

import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column

_FOLDS, _STRENGTHS, _LEVELS = 5, (0.01, 0.1, 1, 10), 20


def plain_summaries(columns: tuple[Column, ...], rows: Records) -> np.ndarray:
    """Standardised: each number's mean, deviation, least, greatest and median, and the commoner categories' shares."""
    numbers = pd.DataFrame(rows.values[:, [not column.is_listed for column in columns]].clip(-1e30, 1e30)).groupby(
        rows.owner
    )
    parts = [getattr(numbers, name)().to_numpy() for name in ("mean", "std", "min", "max", "median")]
    for column, values in zip(columns, rows.values.T, strict=True):
        parts += [rows.totals(values == at) / rows.sizes for at in range(min(len(column.categories), _LEVELS))]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a summary that no set has
        return np.nan_to_num(StandardScaler().fit_transform(np.column_stack(parts)))


def logistic_log_shares(summaries: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Out of fold, at the penalty that is best there."""
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    shares = np.full((len(_STRENGTHS), len(labels), classes), 1e-6)
    for is_out in (folds == fold for fold in np.unique(folds)):
        seen = np.unique(labels[~is_out])
        for own, strength in zip(shares, _STRENGTHS, strict=True):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = len(seen) > 1 and LogisticRegression(C=strength).fit(summaries[~is_out], labels[~is_out])
            own[np.ix_(is_out, seen)] += model.predict_proba(summaries[is_out]) if model else 1
    logs = np.log(shares / shares.sum(2, keepdims=True))
    return logs[logs[:, np.arange(len(labels)), labels].sum(1).argmax()]


def ridge_guesses(summaries: np.ndarray, targets: np.ndarray, is_out: np.ndarray) -> np.ndarray:
    return RidgeCV(np.logspace(-3, 4, 15)).fit(summaries[~is_out], targets[~is_out]).predict(summaries[is_out])
