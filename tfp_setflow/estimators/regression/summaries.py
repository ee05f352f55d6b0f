"""Modes and highest-density regions of a predictive distribution."""

import numpy as np
import scipy.stats

from tfp_setflow.distributions.predictive import Predictive

_MODE_CANDIDATES, _ZOOM_ROUNDS, _ZOOM_POINTS, _ZOOM = 256, 10, 16, 0.5
_REGION_CELLS = 1024


def mode(distribution: Predictive) -> np.ndarray:
    """The densest of evenly spread draws, refined by searching ever smaller boxes around it: [rows, D]."""
    draws = distribution.draws().numpy()
    rows, size = draws.shape[1:]

    def densest(candidates: np.ndarray) -> np.ndarray:
        scores = distribution.log_prob(candidates.reshape(-1, rows, *distribution.event_shape))
        return candidates[np.argmax(scores, 0), np.arange(rows)]

    if size == 1:
        draws.sort(0)
    best, reach = densest(draws[:: max(len(draws) // _MODE_CANDIDATES, 1)]), 0.5 * draws.std(0)
    sampler = scipy.stats.qmc.Sobol(size, rng=0)
    for _ in range(_ZOOM_ROUNDS):
        offsets = np.concatenate([np.zeros((1, size)), 2 * sampler.random(_ZOOM_POINTS) - 1])
        best, reach = densest(best + offsets[:, None] * reach), _ZOOM * reach
    return best


def highest_density_regions(distribution: Predictive, level: float) -> list[np.ndarray]:
    """For each row of one target, the ends [intervals, 2] of the shortest region with at least that mass."""
    if distribution.size > 1:
        raise ValueError(f"highest-density regions need one target, but there are {distribution.size}")
    support, distribution = distribution.support, distribution.spread()
    draws, event = np.sort(distribution.draws().numpy()[..., 0], 0), (..., *[None] * distribution.event_shape.rank)
    reach = max(5.0, scipy.stats.norm.isf((1 - level) / 4))
    low, high = distribution.at_normal_score([[-reach], [reach]]).numpy().reshape(2, -1)
    # Draws are close together in narrow modes, and an even grid covers the tails and the gaps between modes.
    half = _REGION_CELLS // 2
    edges = np.sort(np.concatenate([draws[:: max(len(draws) // half, 1)], np.linspace(low, high, half)]), 0)
    masses = np.diff(distribution.cdf(edges[event]), axis=0).T
    densities = distribution.log_prob((edges[1:] + edges[:-1])[event] / 2).numpy().T

    regions, edges = [], support.snap(edges[..., None]).numpy()[..., 0]
    for ends, mass, density in zip(edges.T, masses, densities, strict=True):
        order = np.argsort(-density)
        threshold = density[order[np.searchsorted(np.cumsum(mass[order])[:-1], level)]]
        regions.append(ends[np.flatnonzero(np.diff(density >= threshold, prepend=False, append=False))].reshape(-1, 2))
    return regions
