"""A report's baseline: ridge regression with normal errors, scored in the same way as the regressor."""

import numpy as np
import scipy.stats
import tensorflow as tf
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import TargetEncoder

from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.distributions.column_laws import IMPOSSIBLE
from tfp_setflow.regression.screening import standardized
from tfp_setflow.regression.target_cells import TargetCells, anchored, log_likelihood

_PENALTIES, _ROUNDS = np.geomspace(0.01, 1e4, 7), 20


def linear_log_prob(
    schema: Schema, encoded: np.ndarray, levels: list[int], ends: np.ndarray, seen: np.ndarray, unseen: np.ndarray
) -> np.ndarray:
    """Of the `unseen` rows. Codes are replaced by their targets' means."""
    plain, codes = np.split(encoded, [encoded.shape[1] - len(levels)], 1)
    if levels:
        encoder, ranks = TargetEncoder(target_type="continuous"), scipy.stats.rankdata(ends[:, 0, 0])
        codes = codes.copy()
        codes[seen], codes[unseen] = encoder.fit_transform(codes[seen], ranks[seen]), encoder.transform(codes[unseen])
    x = standardized(np.hstack([plain, codes]))
    if schema.columns[0].scale:
        return _of_cells(schema.columns[0], x, ends[:, 0], seen, unseen)
    scale = ends[seen, :, 0].std(0)
    y = (ends[..., 0] - ends[seen, :, 0].mean(0)) / scale
    errors = y - RidgeCV(_PENALTIES).fit(x[seen], y[seen]).predict(x).reshape(y.shape)
    covariance = errors[seen].T @ errors[seen] / len(seen) + 1e-8 * np.eye(y.shape[1])
    return scipy.stats.multivariate_normal(cov=covariance).logpdf(errors[unseen]) - np.log(scale).sum()


def _of_cells(column: Column, x: np.ndarray, ends: np.ndarray, seen: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """The line is on the target's scale, and fitted to cells by expectation and maximisation.

    An atom that the grid does not account for has its share of the rows, whatever their features.
    """
    observed = TargetCells(column).observe(*tf.unstack(ends, 2, 1)).numpy()
    is_rating = column.grid and column.grid.greatest - column.grid.least < 2 * len(column.atoms) * column.grid.step
    is_atom = (observed[seen, 3:] == 0) & (ends[seen, :1] == ends[seen, 1:]) & (not is_rating)
    body = seen[~is_atom.any(1) & (observed[seen, 2] > IMPOSSIBLE / 2)]
    shares, (lower, upper) = np.append(len(body), is_atom.sum(0)) + 0.5, observed[body, :2].T
    means, deviation, is_wide = np.zeros(len(x)), 1.0, upper - lower > 1e-3
    for _ in range((_ROUNDS if is_wide.any() else 1) if len(body) > 1 else 0):
        places, variances, center = lower.copy(), np.zeros(len(body)), means[body[is_wide]]
        start, stop = (np.clip((end[is_wide] - center) / deviation, -30, 30) for end in (lower, upper))
        places[is_wide], variances[is_wide] = _within(start, np.maximum(stop, start + 1e-3))
        places[is_wide], variances = center + deviation * places[is_wide], deviation**2 * variances
        means = RidgeCV(_PENALTIES).fit(x[body], places).predict(x)
        deviation = np.sqrt(np.mean(np.square(places - means[body]) + variances) + 1e-8)
    moved, log_levels = (
        anchored(tf.constant(observed[unseen]), means[unseen]),
        tf.constant(np.log(shares / shares.sum())),
    )

    def to_noise(ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return ends / deviation, tf.zeros_like(ends[..., 0]) - np.log(deviation)

    return log_likelihood(to_noise, log_levels, moved, True).numpy()


def _within(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of a standard normal between two ends. SciPy's own take a Python call for each row."""
    first, last = (scipy.stats.truncnorm.pdf(end, start, stop) for end in (start, stop))
    return first - last, np.maximum(1 + start * first - stop * last - (first - last) ** 2, 0)
