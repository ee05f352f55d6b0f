"""Gaussian sets whose entities are negatively correlated, which no shared latent variable can explain."""

import numpy as np
from scipy import stats

ENTITY_SIZE = 2


def generate(count: int, set_size: int, rng: np.random.Generator) -> np.ndarray:
    """[count, set_size, 2]. In each coordinate, entities have variance 1 and correlation -0.9 / (set_size - 1)."""
    return rng.multivariate_normal(np.zeros(set_size), _covariance(set_size), (count, ENTITY_SIZE)).swapaxes(1, 2)


def log_prob(sets: np.ndarray) -> np.ndarray:
    law = stats.multivariate_normal(cov=_covariance(sets.shape[1]))
    return law.logpdf(sets.swapaxes(1, 2)).reshape(len(sets), -1).sum(-1)


def _covariance(set_size: int) -> np.ndarray:
    return np.where(np.eye(set_size), 1, -0.9 / (set_size - 1))
