"""The Set Flow paper's circles: a few points, evenly spaced but for noise, on a random circle."""

import itertools

import numpy as np
from scipy import special, stats

SET_SIZES = (3, 4, 5, 6)
_HALF_WIDTH, _RADII = 10.0, (0.5, 3.0)
_ANGLE_NOISE, _RADIUS_NOISE = 0.3, 0.1
# Candidate centres, around a set's mean. The step is below the narrowest posterior's deviation, 0.1 sqrt(2 / 6).
_STEP = 0.05
_OFFSETS = np.stack(np.meshgrid(*2 * [np.arange(-2.5, 2.5, _STEP)]), -1).reshape(-1, 2)


def generate(count: int, set_size: int, rng: np.random.Generator) -> np.ndarray:
    """[count, set_size, 2], with rows in random order."""
    shape = (count, set_size)
    angles = rng.uniform(0, 2 * np.pi, (count, 1)) + _even_angles(set_size) + rng.normal(0, _ANGLE_NOISE, shape)
    radii = rng.uniform(*_RADII, (count, 1)) + rng.normal(0, _RADIUS_NOISE, shape)
    angles = rng.permuted(angles, axis=1)
    centers = rng.uniform(-_HALF_WIDTH, _HALF_WIDTH, (count, 1, 2))
    return centers + radii[..., None] * np.stack([np.cos(angles), np.sin(angles)], -1)


def log_prob(sets: np.ndarray) -> np.ndarray:
    """The true log-density of each set. The radius and the offset integrate in closed form, the centre on a grid."""
    return np.array([_log_prob(points) for points in sets])


def fit(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each set's least-squares circle: its radius [sets], and the points' phases on it [sets, n].

    Phases are in increasing order and turned so that their mean offset from 2 pi i / n is zero.
    """
    points = sets - sets.mean(1, keepdims=True)
    centers = 0.5 * np.linalg.pinv(points) @ np.sum(points**2, -1, keepdims=True)
    steps = points - centers.swapaxes(1, 2)
    phases = np.sort(np.arctan2(steps[..., 1], steps[..., 0]), 1)
    return np.linalg.norm(steps, axis=-1).mean(1), phases - (phases - _even_angles(sets.shape[1])).mean(1)[:, None]


def statistics(sets: np.ndarray) -> dict[str, float]:
    """What the paper's model got wrong: the size of the circles, and how evenly points are spaced on them."""
    radii, phases = fit(sets)
    return {
        "median radius": float(np.median(radii)),
        "interquartile range of radii": float(stats.iqr(radii)),
        "spread of phases": float(np.std(phases - _even_angles(sets.shape[1]))),
    }


def _even_angles(count: int) -> np.ndarray:
    return 2 * np.pi * np.arange(count) / count


def _log_prob(points: np.ndarray) -> float:
    size, centers = len(points), points.mean(0) + _OFFSETS
    # The share of each cell that lies inside the square.
    inside = np.clip((_HALF_WIDTH - np.abs(centers)) / _STEP + 0.5, 0, 1).prod(-1)
    steps, inside = points - centers[inside > 0, None], inside[inside > 0]
    radii = np.linalg.norm(steps, axis=-1)
    low, high = ((limit - radii.mean(-1)) * np.sqrt(size) / _RADIUS_NOISE for limit in _RADII)
    in_range = np.maximum(special.ndtr(high) - special.ndtr(low), 1e-300) / (_RADII[1] - _RADII[0])
    radial = _log_without_location(radii, _RADIUS_NOISE) + np.log(inside * in_range) - np.log(radii).sum(-1)

    likely = radial > radial.max() - 25
    angles = np.arctan2(steps[likely, :, 1], steps[likely, :, 0])
    # Turning the circle by one place changes nothing, so the first point keeps the first place.
    places = _even_angles(size)[[(0, *rest) for rest in itertools.permutations(range(1, size))]]
    errors = (angles[:, None] - angles[:, None, :1] - places + np.pi) % (2 * np.pi) - np.pi
    angular = special.logsumexp(_log_without_location(errors, _ANGLE_NOISE), -1) - np.log(2 * np.pi * len(places))
    return special.logsumexp(radial[likely] + angular) + 2 * np.log(_STEP / (2 * _HALF_WIDTH))


def _log_without_location(values: np.ndarray, deviation: float) -> np.ndarray:
    """The log of the integral, over a location m, of the product of N(value; m, deviation) along the last axis."""
    size = values.shape[-1]
    return -0.5 * (size * values.var(-1) / deviation**2 + (size - 1) * np.log(2 * np.pi * deviation**2) + np.log(size))
