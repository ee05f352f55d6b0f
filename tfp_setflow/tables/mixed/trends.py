"""How the curve that all sets share goes on beyond its knots, and how wrong it will be there.

The curve is a line plus four kinds of random change: a shock at each knot, and steps in its level, in its slope and in
its curvature. A few knots cannot tell which kinds are at work, yet each implies another future. So the answer is an
average over many sizes of the four, each weighed by its marginal likelihood.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from tfp_setflow.tables.mixed.parameters import ENDLESS, FLAT

# [guesses, kinds]: the share of the curve's scatter about a line that each kind of change would give alone
_SHARES = 10 ** (3 * qmc.Sobol(4, scramble=False).random(128) - 2.5)
_TURN_SHARE = 0.5  # A set's own slope makes up for some of the error of the curve's.


class Trend(NamedTuple):
    """Of one number."""

    first_slope: float
    last_slope: float
    slope_life: float  # the time in which the last slope falls to 1/e of itself
    walk: float  # the two variances of an `Extrapolation`
    turn: float


def trend_of(information: np.ndarray, evidence: np.ndarray) -> Trend:
    """From a normal likelihood of the curve at its knots: its precision, and that times its mean.

    A curve that was flattening levels off, at the height at which its parabola would turn. Any other goes straight on.
    """
    knots = len(evidence)
    times = np.linspace(0, 1, knots)
    line = np.vstack([np.column_stack([np.ones(knots), times - 0.5]), [[0, 1], [0, 1], [0, 0]]])
    changes = [np.eye(len(line), knots), *(_steps_in_derivative(times, order) for order in range(3))]
    kernels = np.stack([basis @ basis.T for basis in changes])
    variances = _SHARES * _variances_that_explain(kernels[:, :knots, :knots], line[:knots], information, evidence)
    priors = FLAT * line @ line.T + np.tensordot(variances, kernels, 1)

    means, covariances, log_likelihoods = _posteriors(priors, information, evidence)
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    weights /= weights.sum()
    first_slope, last_slope, curvature = weights @ means
    slope_variance = weights @ (covariances[:, 1, 1].clip(0) + (means[:, 1] - last_slope) ** 2)
    of_shocks, of_level, of_slope, _ = weights @ variances
    is_flattening = last_slope * curvature < 0
    return Trend(
        first_slope,
        last_slope,
        slope_life=min(-last_slope / curvature / 2, ENDLESS) if is_flattening else ENDLESS,
        walk=of_level + 2 * of_shocks * (knots - 1) ** 0.5,
        turn=_TURN_SHARE * (slope_variance + of_slope / 6),
    )


def _steps_in_derivative(times: np.ndarray, order: int) -> np.ndarray:
    """[knots + 3, steps]: what a step in that derivative does, if it comes halfway between two knots.

    The rows are the curve at each knot, its first and its last slope, and its last curvature.
    """
    elapsed = times[:, None] - (times[1:] + times[:-1]) / 2

    def derivative(count: int) -> np.ndarray:
        power = order - count
        return (elapsed > 0) * elapsed**power / math.factorial(power) if power >= 0 else 0 * elapsed

    return np.vstack([derivative(0), derivative(1)[[0, -1]], derivative(2)[-1]]) / (len(times) - 1) ** 0.5


def _variances_that_explain(
    kernels: np.ndarray, line: np.ndarray, information: np.ndarray, evidence: np.ndarray
) -> np.ndarray:
    """For each kind of change, the variance at which it would scatter the curve about a line as much as was seen."""
    of_shocks, of_level, *_ = kernels
    loose = FLAT * line @ line.T + of_level + of_shocks / 10
    covariance = np.linalg.solve(np.eye(len(line)) + loose @ information, loose)
    curve = covariance @ evidence
    off_line = np.eye(len(line)) - line @ np.linalg.pinv(line)

    def scatter(moments: np.ndarray) -> float:
        return abs(np.trace(off_line @ moments @ off_line))

    return scatter(np.outer(curve, curve) + covariance) / (np.array([scatter(each) for each in kernels]) + 1e-12)


def _posteriors(
    priors: np.ndarray, information: np.ndarray, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Under each prior covariance: the normal law of the entries that follow the knots, and the log-likelihood."""
    knots = len(evidence)
    at_knots = priors[:, :knots, :knots]
    with_knots = priors[:, knots:, :knots]
    system = np.eye(knots) + information @ at_knots
    scores = np.linalg.solve(system, np.broadcast_to(evidence[:, None], (len(priors), knots, 1)))
    explained = with_knots @ np.linalg.solve(system, information @ with_knots.swapaxes(1, 2))
    log_likelihoods = ((evidence @ at_knots * scores[..., 0]).sum(1) - np.linalg.slogdet(system)[1]) / 2
    return (with_knots @ scores)[..., 0], priors[:, knots:, knots:] - explained, log_likelihoods
