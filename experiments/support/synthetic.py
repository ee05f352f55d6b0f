"""Regression problems whose conditional density is known. Each has one feature, uniform on [-2, 2]."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import stats


@dataclasses.dataclass(frozen=True)
class Problem:
    draw: Callable[[np.ndarray, np.random.Generator], np.ndarray]  # targets, given x [rows]
    log_prob: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def generate(self, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Features [rows, 1], and targets [rows] or [rows, 2]."""
        x = rng.uniform(-2, 2, rows)
        return x[:, None], self.draw(x, rng)


def _of_law(law: Callable[[np.ndarray], stats.rv_continuous]) -> Problem:
    return Problem(lambda x, rng: law(x).rvs(len(x), random_state=rng), lambda x, y: law(x).logpdf(y))


def _modes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two means [2, rows], which part as x grows, and their weights."""
    upper = 0.5 + 0.15 * x
    return np.stack([1 + 0.6 * x, np.sin(2 * x) / 2 - 1]), np.stack([upper, 1 - upper])


def _draw_bimodal(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    means, weights = _modes(x)
    return rng.normal(np.where(rng.random(len(x)) < weights[0], *means), 0.2)


def _bimodal_log_prob(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    means, weights = _modes(x)
    return np.logaddexp(*(np.log(weights) + stats.norm.logpdf(y, means, 0.2)))


def _second_given_first(x: np.ndarray, first: np.ndarray) -> stats.rv_continuous:
    """A parabola, whose tilt follows x from negative to positive."""
    tilt = 0.45 * x
    residual = first - x / 2
    return stats.norm(np.cos(x) + tilt * residual + 0.25 * residual**2, np.sqrt(1 - tilt**2) / 2)


def _draw_pair(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    first = rng.normal(x / 2)
    return np.column_stack([first, _second_given_first(x, first).rvs(len(x), random_state=rng)])


def _pair_log_prob(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return stats.norm.logpdf(y[:, 0], x / 2) + _second_given_first(x, y[:, 0]).logpdf(y[:, 1])


PROBLEMS = {
    "heteroscedastic": _of_law(lambda x: stats.norm(np.sin(2 * x), 0.05 + 0.15 * (x + 2) ** 2 / 4)),
    "bimodal": Problem(_draw_bimodal, _bimodal_log_prob),
    "skewed": _of_law(lambda x: stats.lognorm(0.6 + 0.15 * x, loc=-(x**2) / 2)),
    "two_targets": Problem(_draw_pair, _pair_log_prob),
}
