"""Gaussian models of sets, in closed form: what a flow starts from, and must beat."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.linalg

_ITERATIONS, _RIDGE = 30, 1e-6
_FEW, _FOLDS = 10, 4  # rows or sets for each column, below which a covariance is shrunk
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
        covariance = _regular(np.atleast_2d(np.cov(rows.T, bias=True)))
        if are_wide(sets):
            covariance = _shrunk([each - rows.mean(0) for each in sets], np.diag(np.diag(covariance)))
        return cls(rows.mean(0), covariance, np.zeros_like(covariance))

    @classmethod
    def random_effects(cls, sets: Sequence[np.ndarray]) -> "GaussianSets":
        """By maximum likelihood, with EM. Few and wide sets get shrunken moments instead."""
        sizes, means = np.array([[len(rows)] for rows in sets]), np.array([rows.mean(0) for rows in sets])
        deviations = np.concatenate([rows - mean for rows, mean in zip(sets, means, strict=True)])
        scatter, total = deviations.T @ deviations, cls.independent(sets).within
        within = scatter / (sizes.sum() - len(sets)) if sizes.max() > 1 else total / 2
        fit = cls(means.mean(0), _regular(within, total), np.atleast_2d(np.cov(means.T, bias=True)))
        if are_wide(sets) and (sizes > 1).sum() >= _FOLDS:
            spread = [(rows - rows.mean(0)) * np.sqrt(len(rows) / (len(rows) - 1)) for rows in sets if len(rows) > 1]
            within = _shrunk(spread, np.diag(np.diag(fit.within)))
            of_means = _shrunk(list((means - fit.center)[:, None]), total)
            variances, axes = cls(fit.center, within, of_means - within * np.mean(1 / sizes)).axes()
            return cls(fit.center, within, within @ (axes * variances) @ axes.T @ within)
        for _ in range(_ITERATIONS):
            variances, axes = fit.axes()
            back, uncertain = np.linalg.inv(axes), variances / (1 + sizes * variances)  # of each effect, [sets, D]
            effects = (sizes * uncertain * ((means - fit.center) @ axes)) @ back
            missed, shift = means - fit.center - effects, effects.mean(0)
            within = scatter + (sizes * missed).T @ missed + back.T * (sizes * uncertain).sum(0) @ back
            between = (effects - shift).T @ (effects - shift) + back.T * uncertain.sum(0) @ back
            fit = cls(fit.center + shift, _regular(within / sizes.sum(), total), between / len(sets))
        return fit

    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Along the columns of the second, the noise is standard and the effects have the first's variances."""
        variances, axes = scipy.linalg.eigh(self.between, self.within)
        return np.maximum(variances, 0), axes

    def log_prob(self, sets: Sequence[np.ndarray]) -> np.ndarray:
        (variances, axes), scores = self.axes(), []
        constant = np.linalg.slogdet(2 * np.pi * self.within)[1]
        for rows in sets:
            size, white = len(rows), (rows - self.center) @ axes
            mean, stretch = white.mean(0), 1 + size * variances
            distance = np.square(white - mean).sum() + (size * mean**2 / stretch).sum()
            scores.append(-0.5 * (distance + np.log(stretch).sum() + size * constant))
        return np.array(scores)


def are_wide(sets: Sequence[np.ndarray]) -> bool:
    """Whether they are few for their number of columns."""
    width = sets[0].shape[1]
    return width >= _FEW and _FOLDS <= len(sets) < _FEW * width


def _shrunk(groups: Sequence[np.ndarray], target: np.ndarray) -> np.ndarray:
    """The covariance of centred rows, drawn toward a multiple of `target` as far as best predicts unseen groups."""
    root, scores = np.linalg.cholesky(target), 0.0
    folds = [
        scipy.linalg.solve_triangular(root, np.concatenate(groups[at::_FOLDS]).T, lower=True) for at in range(_FOLDS)
    ]
    scatters, counts = [fold @ fold.T for fold in folds], [fold.shape[1] for fold in folds]
    level = np.trace(total := sum(scatters)) / sum(counts) / len(target) + _RIDGE
    for scatter, count in zip(scatters, counts, strict=True):
        variances, axes = np.linalg.eigh((total - scatter) / (sum(counts) - count))
        variances = np.outer(variances, 1 - _SHRINKAGES) + level * _SHRINKAGES
        scores += count * np.log(variances).sum(0) + (scatter @ axes * axes).sum(0) @ (1 / variances)
    share = _SHRINKAGES[np.argmin(scores)]
    return (1 - share) * root @ total @ root.T / sum(counts) + share * level * target


def _regular(covariance: np.ndarray, total: np.ndarray | None = None) -> np.ndarray:
    """Invertible even where a column is constant, or a sum of others."""
    own = np.diag(covariance)
    return covariance + np.diag(_RIDGE * np.where(own > 0, own, 1 if total is None else np.diag(total)))
