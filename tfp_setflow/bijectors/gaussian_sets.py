"""Gaussian models of sets, in closed form: what a flow starts from, and must beat.

    y_i = effect + noise_i        effect ~ N(center, between)        noise_i ~ N(0, within)

A set has one effect, and each of its entities has noise of its own. With `between` at zero, entities are independent.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.linalg

_EM_ITERATIONS = 30
_RIDGE = 1e-6  # relative to a column's variance
_LEAST_WIDE_COLUMNS = 10
_SETS_PER_COLUMN = 10  # With fewer, the covariances of wide sets are shrunk.
_FOLDS = 4  # of the cross-validation that chooses the shrinkage
_SHRINKAGES = np.array([1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0])


@dataclasses.dataclass(frozen=True)
class GaussianSets:
    """An entity is its set's effect, from N(center, between), plus noise of its own, from N(0, within)."""

    center: np.ndarray
    within: np.ndarray
    between: np.ndarray

    @classmethod
    def independent(cls, sets: Sequence[np.ndarray]) -> "GaussianSets":
        rows = np.concatenate(sets)
        center = rows.mean(0)
        covariance = _with_ridge(_covariance(rows))
        if are_wide(sets):
            covariance = _shrunk([each - center for each in sets], _diagonal_of(covariance))
        return cls(center, covariance, np.zeros_like(covariance))

    @classmethod
    def random_effects(cls, sets: Sequence[np.ndarray]) -> "GaussianSets":
        """By maximum likelihood, with EM. Few and wide sets get shrunken moments instead."""
        sizes = np.array([[len(rows)] for rows in sets])  # [sets, 1]
        means = np.array([rows.mean(0) for rows in sets])
        deviations = np.concatenate([rows - mean for rows, mean in zip(sets, means, strict=True)])
        scatter = deviations.T @ deviations
        total = cls.independent(sets).within
        within = scatter / (sizes.sum() - len(sets)) if sizes.max() > 1 else total / 2
        fit = cls(means.mean(0), _with_ridge(within, total), _covariance(means))
        if are_wide(sets) and (sizes > 1).sum() >= _FOLDS:
            return fit._with_shrunken_moments(sets, sizes, means, total)
        for _ in range(_EM_ITERATIONS):
            fit = fit._after_em_step(sizes, means, scatter, total)
        return fit

    def _with_shrunken_moments(
        self, sets: Sequence[np.ndarray], sizes: np.ndarray, means: np.ndarray, total: np.ndarray
    ) -> "GaussianSets":
        deviations = [(rows - rows.mean(0)) * np.sqrt(len(rows) / (len(rows) - 1)) for rows in sets if len(rows) > 1]
        within = _shrunk(deviations, _diagonal_of(self.within))
        of_means = _shrunk(list((means - self.center)[:, None]), total)
        between = of_means - within * np.mean(1 / sizes)
        # That difference may have negative variances, which its axes cut off.
        variances, axes = GaussianSets(self.center, within, between).axes()
        return GaussianSets(self.center, within, within @ (axes * variances) @ axes.T @ within)

    def _after_em_step(
        self, sizes: np.ndarray, means: np.ndarray, scatter: np.ndarray, total: np.ndarray
    ) -> "GaussianSets":
        variances, axes = self.axes()
        from_axes = np.linalg.inv(axes)
        posterior_variances = variances / (1 + sizes * variances)  # of each effect along the axes, [sets, D]
        effects = (sizes * posterior_variances * ((means - self.center) @ axes)) @ from_axes

        def summed_covariance(along_axes: np.ndarray) -> np.ndarray:
            return from_axes.T * along_axes.sum(0) @ from_axes

        residuals = means - self.center - effects
        shift = effects.mean(0)
        within = scatter + (sizes * residuals).T @ residuals + summed_covariance(sizes * posterior_variances)
        between = (effects - shift).T @ (effects - shift) + summed_covariance(posterior_variances)
        return GaussianSets(self.center + shift, _with_ridge(within / sizes.sum(), total), between / len(means))

    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The effects' variances, and the axes (as columns) along which they have those and the noise is standard."""
        variances, axes = scipy.linalg.eigh(self.between, self.within)
        return np.maximum(variances, 0), axes

    def log_prob(self, sets: Sequence[np.ndarray]) -> np.ndarray:
        variances, axes = self.axes()
        _, log_normalizer = np.linalg.slogdet(2 * np.pi * self.within)
        scores = []
        for rows in sets:
            size = len(rows)
            white = (rows - self.center) @ axes
            mean = white.mean(0)
            inflation = 1 + size * variances  # of the mean's variance, by the effect
            distance = np.square(white - mean).sum() + (size * mean**2 / inflation).sum()
            scores.append(-0.5 * (distance + np.log(inflation).sum() + size * log_normalizer))
        return np.array(scores)


def are_wide(sets: Sequence[np.ndarray]) -> bool:
    """Whether the sets are few for their number of columns."""
    columns = sets[0].shape[1]
    return columns >= _LEAST_WIDE_COLUMNS and _FOLDS <= len(sets) < _SETS_PER_COLUMN * columns


def _shrunk(groups: Sequence[np.ndarray], target: np.ndarray) -> np.ndarray:
    """The covariance of centred rows, drawn toward a multiple of `target` as far as best predicts unseen groups."""
    root = np.linalg.cholesky(target)
    scatters = []  # of each fold, in units in which the target is the identity
    counts = []
    for fold in range(_FOLDS):
        rows = np.concatenate(groups[fold::_FOLDS])
        white = scipy.linalg.solve_triangular(root, rows.T, lower=True)
        scatters.append(white @ white.T)
        counts.append(len(rows))
    total = sum(scatters)
    mean_variance = np.trace(total) / sum(counts) / len(target) + _RIDGE

    losses = np.zeros(len(_SHRINKAGES))
    for scatter, count in zip(scatters, counts, strict=True):
        variances, axes = np.linalg.eigh((total - scatter) / (sum(counts) - count))
        candidates = np.outer(variances, 1 - _SHRINKAGES) + mean_variance * _SHRINKAGES  # [D, shrinkages]
        held_out_squares = (scatter @ axes * axes).sum(0)
        losses += count * np.log(candidates).sum(0) + held_out_squares @ (1 / candidates)
    shrinkage = _SHRINKAGES[np.argmin(losses)]
    return (1 - shrinkage) * root @ total @ root.T / sum(counts) + shrinkage * mean_variance * target


def _covariance(rows: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(rows.T, bias=True))


def _diagonal_of(matrix: np.ndarray) -> np.ndarray:
    return np.diag(np.diag(matrix))


def _with_ridge(covariance: np.ndarray, total: np.ndarray | None = None) -> np.ndarray:
    """Invertible even where a column is constant, or a sum of others."""
    variances = np.diag(covariance)
    of_constant_columns = 1 if total is None else np.diag(total)
    return covariance + np.diag(_RIDGE * np.where(variances > 0, variances, of_constant_columns))
