"""Scores of a predictive distribution, ours or any of TFP's with one batch member a row, against what was observed.

A Series goes by its index where it has the labels of the predicted rows in another order.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from sklearn.utils import check_random_state

from tfp_setflow.columns.row_labels import in_order_of, index_of, paired

_CRPS_LEVELS = 64


def nll(distribution: Any, y: npt.ArrayLike, *, y_upper: npt.ArrayLike | None = None) -> float:
    """The mean negative log-likelihood, in nats a row and the targets' own units. Lower is better.

    A row whose `y_upper` is greater than its `y` is censored, and counts by the probability between the two.
    """
    lower, upper = _ends(distribution, y, y_upper)
    if y_upper is None:
        return -float(np.mean(distribution.log_prob(lower)))
    if hasattr(distribution, "log_prob_between"):
        return -float(np.mean(distribution.log_prob_between(lower, upper)))
    mass = np.subtract(*map(distribution.survival_function, (lower, upper)))
    return -float(
        np.mean(np.where(lower < upper, np.log(np.where(lower < upper, mass, 1)), distribution.log_prob(lower)))
    )


def crps(distribution: Any, y: npt.ArrayLike) -> float:
    """The mean continuous ranked probability score of one target, in its units. Lower is better.

    It is twice the pinball loss integrated over all levels, here by Gauss-Legendre quadrature.
    """
    observed, _ = _ends(distribution, y, None)
    nodes, weights = np.polynomial.legendre.leggauss(_CRPS_LEVELS)
    levels = (nodes[:, None] + 1) / 2
    quantiles = np.reshape(distribution.quantile(levels.astype(observed.dtype)), (_CRPS_LEVELS, -1))
    errors = observed.ravel() - quantiles
    return float(np.mean(weights @ (errors * (levels - (errors < 0)))))


def pit(
    distribution: Any, y: npt.ArrayLike, *, y_upper: npt.ArrayLike | None = None, random_state: Any = 0
) -> np.ndarray:
    """The probability integral transform of one target: each row's cdf at its value. Uniform, if calibrated.

    Over a count, an atom or a censored row's interval the cdf jumps, and a point of that jump is drawn at random.
    """
    lower, upper = _ends(distribution, y, y_upper)
    before = distribution.support.before(lower) if hasattr(distribution, "spread") else np.nextafter(lower, -np.inf)
    start, stop = (np.asarray(distribution.cdf(end)) for end in (np.where(lower < upper, lower, before), upper))
    return stop - check_random_state(random_state).random(stop.shape).astype(stop.dtype) * (stop - start)


def interval_coverage(intervals: npt.ArrayLike, y: npt.ArrayLike) -> float:
    """The share of values inside their interval, ends included. `intervals` is [rows, 2] or [rows, 2, targets]."""
    y = in_order_of(index_of(intervals), y, "y")
    intervals, y = np.asarray(intervals, np.float64), np.asarray(y, np.float64)
    if y.ndim == 0 or intervals.shape != (len(y), 2, *y.shape[1:]):
        raise ValueError(f"intervals have shape {intervals.shape} and y {y.shape}, but each value needs two ends")
    _require_observed(y)
    return float(np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1])))


def likelihood_scorer(estimator: Any, X: Any, y: npt.ArrayLike) -> float:
    """scikit-learn's `scoring=` for the mean log-likelihood of a `FlowRegressor`, or of a Pipeline that ends in one."""
    y = in_order_of(index_of(X), y, "y")  # before a transformer drops the index
    while hasattr(estimator, "steps"):
        X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
    if estimator.schema_.columns[0].is_censored and not isinstance(getattr(y, "dtype", None), pd.IntervalDtype):
        raise ValueError(
            "this target is censored, and a scorer gets no y_upper: give y as a column of pandas intervals"
        )
    return float(np.mean(estimator.log_prob(X, y)))


def _ends(distribution: Any, y: npt.ArrayLike, y_upper: npt.ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    y, y_upper = paired(getattr(distribution, "row_index", None), "y", y, y_upper=y_upper)
    lower = _observed(distribution, y)
    upper = lower if y_upper is None else np.asarray(y_upper, lower.dtype)
    if upper.shape != lower.shape or (upper < lower).any():
        raise ValueError(f"y_upper must have the shape of y, {list(lower.shape)}, and no value below y's")
    return lower, np.fmax(lower, upper)


def _observed(distribution: Any, y: npt.ArrayLike) -> np.ndarray:
    observed = np.asarray(y, distribution.dtype.as_numpy_dtype)
    rows = list(distribution.batch_shape) or observed.shape[:1]  # One distribution may stand for all rows.
    if list(observed.shape) != (expected := [*rows, *distribution.event_shape]):
        raise ValueError(f"y has shape {list(observed.shape)}, but this distribution predicts {expected}")
    _require_observed(observed)
    return observed


def _require_observed(y: np.ndarray) -> None:
    if (gaps := np.argwhere(np.isnan(y))).size:
        raise ValueError(f"y has no value in row {gaps[0, 0]}: leave such rows out of a score")
