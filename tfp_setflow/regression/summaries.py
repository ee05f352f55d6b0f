"""Modes and highest-density regions of a predictive distribution."""

import numpy as np
import scipy.stats

from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.target_cells import TargetCells

_MODE_CANDIDATES, _ZOOM_ROUNDS, _ZOOM_POINTS, _ZOOM = 256, 10, 16, 0.5
_REGION_CELLS, _ATOM_WIDTH = 1024, 0.02  # of a row's deviation


def mode(distribution: Predictive) -> np.ndarray:
    """The densest of evenly spread draws, refined by searching ever smaller boxes around it: [rows, D]."""
    draws = distribution.draws().numpy()
    (rows, size), spread = draws.shape[1:], draws.std(0)

    def densest(candidates: np.ndarray) -> np.ndarray:
        return candidates[np.argmax(_heights(distribution, candidates, spread), 0), np.arange(rows)]

    if size == 1:
        draws.sort(0)
    best, reach = densest(draws[:: max(len(draws) // _MODE_CANDIDATES, 1)]), 0.5 * spread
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
    if isinstance(support, TargetCells):
        low, high = np.clip([low, high], *support.limits[0])
    # Draws are close together in narrow modes, and an even grid covers the tails and the gaps between modes.
    half = _REGION_CELLS // 2
    edges = np.concatenate([draws[:: max(len(draws) // half, 1)], np.linspace(low, high, half)])
    step, atoms = support.steps[0], support.atoms[:, None] + 0 * low
    if isinstance(support, TargetCells):  # Each value with a mass ends a piece, which for an atom holds nothing else.
        edges = np.concatenate([support.snap(edges), atoms])
        edges = np.concatenate(
            [edges, atoms - step if step else support.before(atoms), edges.min(0, keepdims=True) - step]
        )
    edges.sort(0)
    probes = edges[1:] if step or len(atoms) else (edges[1:] + edges[:-1]) / 2
    masses = np.diff(distribution.cdf(edges[event]), axis=0).T
    heights = _heights(distribution, probes[..., None], draws.std(0)[:, None]).T

    regions, sides = [], (support.snap(each[..., None]).numpy()[..., 0].T for each in (edges[:-1] + step, edges[1:]))
    for starts, stops, mass, height in zip(*sides, masses, heights, strict=True):
        starts, stops, mass, height = (each[mass > 0] for each in (starts, stops, mass, height))
        order = np.argsort(-height)
        is_inside = height >= height[order[np.searchsorted(np.cumsum(mass[order])[:-1], level)]]
        first, after = np.flatnonzero(np.diff(is_inside, prepend=False, append=False)).reshape(-1, 2).T
        regions.append(np.column_stack([starts[first], stops[after - 1]]))
    return regions


def _heights(distribution: Predictive, values: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Log-densities of values [count, rows, D]. An atom's mass counts as if it were spread over a short interval."""
    support, (count, rows, _) = distribution.support, values.shape
    heights = distribution.log_prob(values.reshape(count, rows, *distribution.event_shape)).numpy()
    is_atom = (np.abs(values[..., :1] - support.atoms) <= support.steps[0] / 2).any(-1)
    return heights - is_atom * np.log(np.maximum(support.steps[0], _ATOM_WIDTH * spread[:, 0] + 1e-300))
