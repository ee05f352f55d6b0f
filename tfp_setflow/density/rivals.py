"""What a few lines of scikit-learn make of a set's class or number. A fit's report sets the model beside them."""

import warnings

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import StandardScaler

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column

_FOLDS = 5
_INVERSE_PENALTIES = (0.01, 0.1, 1, 10)
_MOST_CATEGORIES = 20  # of each column
_LEAST_SHARE = 1e-6  # of a class that a fold did not see, which keeps the log-loss finite


def plain_summaries(columns: tuple[Column, ...], rows: Records, own: np.ndarray | None = None) -> np.ndarray:
    """Standardised: each number's mean, deviation, least, greatest and median, and the commoner categories' shares.

    The features of the sets' `own` columns come last.
    """
    numbers = rows.values[:, [not column.is_listed for column in columns]].clip(-1e30, 1e30)
    by_set = pd.DataFrame(numbers).groupby(rows.owner)
    parts = [by_set.mean(), by_set.std(), by_set.min(), by_set.max(), by_set.median()]
    for column, values in zip(columns, rows.values.T, strict=True):
        for category in range(min(len(column.categories), _MOST_CATEGORIES)):
            parts.append(rows.totals(values == category) / rows.sizes)
    if own is not None:
        parts.append(own)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a summary that no set has
        return np.nan_to_num(StandardScaler().fit_transform(np.column_stack(parts)))


def stratified_folds(labels: np.ndarray) -> PredefinedSplit:
    """Each class's sets go to the folds in turn. `StratifiedKFold` would refuse classes that are all tiny."""
    ranks = np.argsort(np.argsort(labels, kind="stable"))
    return PredefinedSplit(ranks % _FOLDS)


def logistic_log_shares(summaries: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """[sets, classes], out of fold, at the penalty that is best there."""
    models = [LogisticRegression(C=each) for each in _INVERSE_PENALTIES]
    if np.count_nonzero(np.bincount(labels) > 1) < 2:  # A fold might see only one class.
        models = [DummyClassifier()]
    candidates = []
    for model in models:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "Number of classes in training fold|The number of unique classes")
            found = cross_val_predict(model, summaries, labels, cv=stratified_folds(labels), method="predict_proba")
        shares = np.full((len(labels), classes), _LEAST_SHARE)
        shares[:, np.unique(labels)] += found
        candidates.append(np.log(shares / shares.sum(1, keepdims=True)))
    return max(candidates, key=lambda log_shares: log_shares[np.arange(len(labels)), labels].sum())


def ridge_guesses(summaries: np.ndarray, targets: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
    ridge = RidgeCV(np.logspace(-3, 4, 15)).fit(summaries[~is_held_out], targets[~is_held_out])
    return ridge.predict(summaries[is_held_out])
