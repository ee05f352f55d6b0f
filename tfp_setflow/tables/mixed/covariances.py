"""Fits the covariances of a mixed model to what its shared effects leave, by penalised maximum likelihood.

A Kalman filter and its backward pass give, for each covariance, the scatter R of its scores and their information N.
The likelihood's gradient is (R - N) / 2, and each round solves R = N as if N stayed as it is. The numbers are first
fitted apart, and then jointly.

So that few sets cannot make a covariance singular, imagined draws join the table's, and more of them for more numbers.
In these the numbers are independent, and each varies just by what the others leave unexplained of it. That shrinks the
weak relations, which chance may have made, and spares the tight ones.
"""

from typing import NamedTuple

import numpy as np

from tfp_setflow.tables.mixed.parameters import Covariances, bend_weights

LEAST_VARIANCE = 1e-6  # of the noise, on a scale whose whole variance is about 1
_DRAWS_A_NUMBER = 0.25  # imagined for each entry of a covariance's diagonal, but for those of one number
_DRAWS_APART = 0.01  # imagined from the fit apart, which keep an exact relation from being certain
_FIRST_SLOPE_SHARE = 0.03  # of the variance within sets. Short sets hardly move it, and then their slopes are chance.


class Panel(NamedTuple):
    """Sets from the largest down, padded to one size, with their rows in the order of time."""

    residuals: np.ndarray  # [sets, n, numbers], with NaN where there is no number
    times: np.ndarray  # [sets, n]
    sizes: np.ndarray  # [sets]


class Filtered(NamedTuple):
    """The rows at one position of their sets, each given those before it."""

    elapsed: np.ndarray  # [rows, 1, 1], since the row before
    errors: np.ndarray  # [rows, numbers, 1], and 0 where there is no number
    precision: np.ndarray  # [rows, numbers, numbers], of those
    gain: np.ndarray  # [rows, state, numbers]


def first_guess(panel: Panel, is_timed: bool) -> Covariances:
    """Without time, the state has no slopes."""
    residuals = np.ma.masked_invalid(panel.residuals)
    total = residuals.var((0, 1)).filled(1) + LEAST_VARIANCE
    changes = np.ma.diff(residuals, axis=1)
    noise = np.diag((changes**2).mean((0, 1)).filled(1) / 2 + LEAST_VARIANCE)
    if not is_timed:
        return Covariances(np.diag(total), noise, 0 * noise, 0 * noise)
    within = (residuals - residuals.mean(1, keepdims=True)).var((0, 1)).filled(1) + LEAST_VARIANCE
    of_slopes = _FIRST_SLOPE_SHARE * within
    return Covariances(np.diag(np.append(total, of_slopes)), noise / 2, np.diag(within), np.diag(of_slopes))


def filtered(panel: Panel, covariances: Covariances) -> list[Filtered]:
    numbers = len(covariances.noise)
    is_timed = len(covariances.start) > numbers
    level = slice(numbers)
    slope = slice(numbers, None)
    mean = np.zeros((len(panel.sizes), len(covariances.start), 1))
    covariance = np.tile(covariances.start, (len(panel.sizes), 1, 1))
    positions = []
    for position, elapsed in enumerate(np.diff(panel.times, prepend=0).T):
        count = np.count_nonzero(panel.sizes > position)
        elapsed = elapsed[:count, None, None]
        mean = mean[:count]
        covariance = covariance[:count]
        if is_timed:
            mean[:, level] += elapsed * mean[:, slope]
            covariance[:, level] += elapsed * covariance[:, slope]
            covariance[:, :, level] += elapsed * covariance[:, :, slope]
            covariance[:, level, level] += abs(elapsed) * covariances.walk
            covariance += np.block([[weight * covariances.bend for weight in row] for row in bend_weights(elapsed)])

        errors = panel.residuals[:count, position, :, None] - mean[:, level]
        is_there = ~np.isnan(errors)
        are_both = is_there & is_there.swapaxes(1, 2)
        of_row = np.where(are_both, covariance[:, level, level] + covariances.noise, np.eye(numbers))
        precision = are_both * np.linalg.inv(of_row)
        gain = covariance[:, :, level] @ precision
        errors = np.nan_to_num(errors)
        mean += gain @ errors
        covariance -= gain @ covariance[:, level]
        covariance = (covariance + covariance.swapaxes(1, 2)) / 2
        positions.append(Filtered(elapsed, errors, precision, gain))
    return positions


def improved_apart(panel: Panel, covariances: Covariances) -> Covariances:
    """One round of a fit in which the numbers are independent."""
    numbers = len(covariances.noise)

    def within_numbers(matrix: np.ndarray) -> np.ndarray:
        number = np.arange(len(matrix)) % numbers
        return matrix * (number[:, None] == number)

    scatters, informations = _scatters_and_informations(panel, covariances)
    found = Covariances(*map(_solved, covariances, map(within_numbers, scatters), informations, covariances))
    return found._replace(noise=_with_floor(found.noise))


def improved_jointly(panel: Panel, covariances: Covariances, apart: Covariances) -> Covariances:
    """One round of the full fit."""
    numbers = len(covariances.noise)

    def improved(covariance: np.ndarray, scatter: np.ndarray, information: np.ndarray, alone: np.ndarray) -> np.ndarray:
        if not covariance.any():
            return covariance
        draws = _DRAWS_A_NUMBER * len(covariance) * (1 - 1 / numbers)
        imagined = draws * unexplained(covariance) + _DRAWS_APART * alone
        return _solved(covariance, scatter, information, imagined, draws + _DRAWS_APART)

    found = Covariances(*map(improved, covariances, *_scatters_and_informations(panel, covariances), apart))
    return found._replace(noise=_with_floor(found.noise))


def unexplained(covariance: np.ndarray) -> np.ndarray:
    """A diagonal matrix: each entry's variance, given all the others."""
    return np.diag(1 / np.diag(np.linalg.inv(covariance)))


def of_one_number(covariances: Covariances, number: int, times: np.ndarray) -> np.ndarray:
    """[sets, n, n]: that number's covariance between the rows of a set, whose `times` are [sets, n]."""
    numbers = len(covariances.noise)
    start = covariances.start[number::numbers, number::numbers]
    lines = np.stack([np.ones_like(times), times], -1)[..., : len(start)]
    since_start = times.clip(0)
    earlier = np.minimum(since_start[:, None], since_start[..., None])
    later = np.maximum(since_start[:, None], since_start[..., None])
    walked = covariances.walk[number, number] * earlier
    bent = covariances.bend[number, number] * earlier**2 * (3 * later - earlier) / 6
    noise = covariances.noise[number, number] * np.eye(times.shape[1])
    return lines @ start @ lines.swapaxes(1, 2) + walked + bent + noise


def _scatters_and_informations(panel: Panel, covariances: Covariances) -> tuple[Covariances, Covariances]:
    """The backward pass of the disturbance smoother (Durbin and Koopman)."""
    numbers = len(covariances.noise)
    state = len(covariances.start)
    level = slice(numbers)
    slope = slice(numbers, None)
    all_scores = np.zeros((len(panel.sizes), state, 1))
    all_informations = np.zeros((len(panel.sizes), state, state))
    of_noise, of_walk, of_bend = np.zeros((3, 2, numbers, numbers))
    for elapsed, errors, precision, gain in reversed(filtered(panel, covariances)):
        score = all_scores[: len(errors)]  # These two are views, so the changes below are kept.
        information = all_informations[: len(errors)]
        passed_on = information @ gain
        noise_score = precision @ errors - gain.swapaxes(1, 2) @ score
        noise_information = precision + gain.swapaxes(1, 2) @ passed_on
        of_noise += [noise_score[..., 0].T @ noise_score[..., 0], noise_information.sum(0)]

        score[:, level] += noise_score
        information[:, :, level] -= passed_on
        information[:, level] -= passed_on.swapaxes(1, 2)
        information[:, level, level] += noise_information
        information[:] = (information + information.swapaxes(1, 2)) / 2  # Each row would multiply a rounding error.
        if state > numbers:
            both = np.stack([score * score.swapaxes(1, 2), information]).reshape(2, -1, 2, numbers, 2, numbers)
            of_walk += np.tensordot(abs(elapsed[:, 0, 0]), both[:, :, 0, :, 0], (0, 1))
            of_bend += np.einsum("abr,kraibj->kij", np.array(bend_weights(elapsed[:, 0, 0])), both)
            score[:, slope] += elapsed * score[:, level]
            information[:, slope] += elapsed * information[:, level]
            information[:, :, slope] += elapsed * information[:, :, level]
    of_start = [all_scores[..., 0].T @ all_scores[..., 0], all_informations.sum(0)]
    scatters, informations = zip(of_start, of_noise, of_walk, of_bend, strict=True)
    return Covariances(*scatters), Covariances(*informations)


def _solved(
    covariance: np.ndarray, scatter: np.ndarray, information: np.ndarray, imagined: np.ndarray, draws: float = 1
) -> np.ndarray:
    """In coordinates in which the covariance is the identity, the next is N^-1/2 R N^-1/2.

    `imagined` is the scatter of that many further `draws`.
    """
    if not covariance.any():
        return covariance
    root = np.linalg.cholesky(covariance)
    inverse = np.linalg.inv(root)
    scatter = root.T @ scatter @ root + inverse @ imagined @ inverse.T
    information = root.T @ information @ root + draws * np.eye(len(root))
    stretch = root @ _power(information, -0.5) @ _power(scatter, 0.5)
    solved = stretch @ stretch.T
    return solved + np.diag(1e-9 * np.diag(solved) + 1e-3 * LEAST_VARIANCE)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return axes * values.clip(1e-12) ** exponent @ axes.T


def _with_floor(noise: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(noise)
    return axes * variances.clip(LEAST_VARIANCE) @ axes.T
