"""Scores of a predictive distribution, ours or any of TFP's with one batch member a row, against what was observed.

A Series goes by its index where it has the labels of the predicted rows in another order.
"""

from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from tfp_setflow.arguments import whole_number
from tfp_setflow.columns.row_labels import in_order_of, index_of, paired

if TYPE_CHECKING:
    from tensorflow_probability.python.distributions import Distribution

_CRPS_LEVELS = 64
_MOST_SAMPLES = 1_000_000
_BLOCK_VALUES = 2**18


def nll(distribution: "Distribution", y: npt.ArrayLike, *, y_upper: npt.ArrayLike | None = None) -> float:
    """The mean negative log-likelihood, in nats a row and the targets' own units. Lower is better.

    A row whose `y_upper` is greater than its `y` is censored, and counts by the probability between the two.
    """
    lower, upper = _ends(distribution, y, y_upper)
    if y_upper is None:
        return -float(np.mean(distribution.log_prob(lower)))
    if hasattr(distribution, "log_prob_between"):
        return -float(np.mean(distribution.log_prob_between(lower, upper)))
    is_censored = lower < upper
    mass = np.subtract(distribution.survival_function(lower), distribution.survival_function(upper))
    log_mass = np.log(np.where(is_censored, mass, 1))
    return -float(np.mean(np.where(is_censored, log_mass, distribution.log_prob(lower))))


def crps(distribution: "Distribution", y: npt.ArrayLike) -> float:
    """The mean continuous ranked probability score of one target, in its units. Lower is better.

    It is twice the pinball loss integrated over all levels, here by Gauss-Legendre quadrature.
    """
    observed, _ = _ends(distribution, y, None)
    nodes, weights = np.polynomial.legendre.leggauss(_CRPS_LEVELS)
    levels = (nodes[:, None] + 1) / 2
    quantiles = np.reshape(distribution.quantile(levels.astype(observed.dtype)), (_CRPS_LEVELS, -1))
    errors = observed.ravel() - quantiles
    pinball_losses = errors * (levels - (errors < 0))
    return float(np.mean(weights @ pinball_losses))


def energy_score(
    distribution: "Distribution",
    y: npt.ArrayLike,
    n_samples: int = 256,
    random_state: int | np.random.RandomState | None = 0,
) -> float:
    """The mean energy score, E|X - y| - E|X - X'| / 2 for independent draws X and X'. Lower is better.

    It carries the CRPS over to several targets, by their Euclidean distance, so they should be in like units. It is
    estimated without bias from `n_samples` draws for each row.
    """
    observed, _ = _ends(distribution, y, None)
    count = whole_number(n_samples, "n_samples", 2, _MOST_SAMPLES)
    rng = check_random_state(random_state)
    own_axes = [] if distribution.batch_shape.rank else [len(observed)]  # One distribution may stand for all rows.
    blocks = np.clip(count * observed.size // _BLOCK_VALUES, 1, count // 2)
    total = 0.0
    for block in np.array_split(range(count), blocks):
        draws = distribution.sample([len(block), *own_axes], seed=rng.randint(2**31, size=2, dtype=np.int32))
        errors = np.reshape(np.asarray(draws, np.float64) - observed, (len(block), len(observed), -1))
        to_observed = np.linalg.norm(errors, axis=-1)
        to_next_draw = np.linalg.norm(errors - np.roll(errors, 1, 0), axis=-1)
        total += (to_observed - to_next_draw / 2).sum()
    return float(total / (count * len(observed)))


def pit(
    distribution: "Distribution",
    y: npt.ArrayLike,
    *,
    y_upper: npt.ArrayLike | None = None,
    random_state: int | np.random.RandomState | None = 0,
) -> np.ndarray:
    """The probability integral transform of one target: each row's cdf at its value. Uniform, if calibrated.

    Over a count, an atom or a censored row's interval the cdf jumps, and a point of that jump is drawn at random.
    """
    lower, upper = _ends(distribution, y, y_upper)
    is_ours = hasattr(distribution, "spread")  # Ours know how far rounding may have moved a value of their grid.
    before = distribution.support.before(lower) if is_ours else np.nextafter(lower, -np.inf)
    start = np.asarray(distribution.cdf(np.where(lower < upper, lower, before)))
    stop = np.asarray(distribution.cdf(upper))
    shares = check_random_state(random_state).random(stop.shape).astype(stop.dtype)
    return stop - shares * (stop - start)


def interval_coverage(intervals: npt.ArrayLike, y: npt.ArrayLike) -> float:
    """The share of values inside their interval, ends included. `intervals` is [rows, 2] or [rows, 2, targets]."""
    y = in_order_of(index_of(intervals), y, "y")
    y = np.asarray(y, np.float64)
    intervals = np.asarray(intervals, np.float64)
    if y.ndim == 0 or intervals.shape != (len(y), 2, *y.shape[1:]):
        raise ValueError(f"intervals have shape {intervals.shape} and y {y.shape}, but each value needs two ends")
    _require_observed(y)
    return float(np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1])))


def likelihood_scorer(estimator: BaseEstimator, X: pd.DataFrame | npt.ArrayLike, y: npt.ArrayLike) -> float:
    """scikit-learn's `scoring=` for the mean log-likelihood of a `FlowRegressor`, or of a Pipeline that ends in one."""
    y = in_order_of(index_of(X), y, "y")  # before a transformer drops the index
    while hasattr(estimator, "steps"):
        if len(estimator) > 1:
            X = estimator[:-1].transform(X)
        estimator = estimator[-1]
    if estimator.schema_.columns[0].is_censored and not isinstance(getattr(y, "dtype", None), pd.IntervalDtype):
        raise ValueError(
            "this target is censored, and a scorer gets no y_upper: give y as a column of pandas intervals"
        )
    return float(np.mean(estimator.log_prob(X, y)))


def _ends(
    distribution: "Distribution", y: npt.ArrayLike, y_upper: npt.ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """The checked lower and upper ends of the targets, in the order of the distribution's rows."""
    y, y_upper = paired(getattr(distribution, "row_index", None), "y", y, y_upper=y_upper)
    lower = _observed(distribution, y)
    upper = lower if y_upper is None else np.asarray(y_upper, lower.dtype)
    if upper.shape != lower.shape or (upper < lower).any():
        raise ValueError(f"y_upper must have the shape of y, {list(lower.shape)}, and no value below y's")
    return lower, np.fmax(lower, upper)


def _observed(distribution: "Distribution", y: npt.ArrayLike) -> np.ndarray:
    observed = np.asarray(y, distribution.dtype.as_numpy_dtype)
    rows = list(distribution.batch_shape) or observed.shape[:1]  # One distribution may stand for all rows.
    expected = [*rows, *distribution.event_shape]
    if list(observed.shape) != expected:
        raise ValueError(f"y has shape {list(observed.shape)}, but this distribution predicts {expected}")
    _require_observed(observed)
    return observed


def _require_observed(y: np.ndarray) -> None:
    gaps = np.argwhere(np.isnan(y))
    if gaps.size:
        raise ValueError(f"y has no value in row {gaps[0, 0]}: leave such rows out of a score")
