"""Fits what all sets share in a mixed model, by generalised least squares with a ridge for each block of features.

The blocks are each column's levels, the set's own columns, and the parts of the curve in time. Each block's prior
variance maximises the marginal likelihood, so a block that explains nothing vanishes. The curve is a line, plus a
random walk, a slope that wanders and a shock at each knot. `trends.py` continues it beyond its knots.
"""

from typing import NamedTuple

import numpy as np

from tfp_setflow.columns.grids import LEAST_OWNERS, count_owners
from tfp_setflow.tables.mixed.parameters import FLAT, HARMONICS, MOST_STEPS, Clock, SharedEffects
from tfp_setflow.tables.mixed.trends import Trend, trend_of

_MOST_LEVEL_FEATURES = 128
_ROUNDS = 30
_IMAGINED_FEATURES = 0.3  # of a block, that keep its variance from falling to 0 at once
_CURVE_BLOCKS = ("line", "walk", "bend", "shocks")


class Fit(NamedTuple):
    """Of one number."""

    coefficients: np.ndarray  # [features]
    information: np.ndarray  # [features, features]: the precision of their likelihood
    evidence: np.ndarray  # [features]: that times its mean
    prior_variances: np.ndarray  # [features]
    used: dict[str, float]  # each block's degrees of freedom


class Design:
    """The features of some rows.

    Args:
        levels: [rows, columns], with a negative number where a level is to have no effect.
        owner: Each row's set.
        conditions: [sets, condition].
        times: Of each row, on the `clock`.
        clock: None for a model without time.
    """

    def __init__(
        self, levels: np.ndarray, owner: np.ndarray, conditions: np.ndarray, times: np.ndarray, clock: Clock | None
    ) -> None:
        self._clock = clock
        self._levels = _common_levels(levels, owner)
        self._level_features = (levels[:, self._levels[:, 0]] == self._levels[:, 1]).astype(float)
        self._level_shares = self._level_features.mean(0)
        self._condition_means = conditions.mean(0)
        self._condition_deviations = conditions.std(0)
        self._entries = np.flatnonzero((conditions != np.median(conditions, 0)).sum(0) >= LEAST_OWNERS)
        own = (conditions - self._condition_means)[:, self._entries][owner]

        centered_levels = self._level_features - self._level_shares
        self._blocks = self._of_time(times)
        self._blocks["own"] = own
        if clock:
            self._blocks["own slopes"] = own * (times[:, None] - 0.5)
        for column in np.unique(self._levels[:, 0]):
            self._blocks[f"levels {column}"] = centered_levels[:, self._levels[:, 0] == column]
        self._names = np.repeat(list(self._blocks), [block.shape[1] for block in self._blocks.values()])
        self.features = np.hstack(list(self._blocks.values()))

    def fit(self, features: np.ndarray, values: np.ndarray) -> Fit:
        """Of one number's values, which like the features are whitened by the covariance between a set's rows."""
        information = features.T @ features
        evidence = features.T @ values
        names, block_of = np.unique(self._names, return_inverse=True)
        sizes = np.bincount(block_of)
        variances = sizes / (np.bincount(block_of, np.diag(information)) + 1e-9) * 10
        for _ in range(_ROUNDS):
            variances = np.where(names == "line", FLAT, variances.clip(1e-12, FLAT))
            deviations = np.sqrt(variances[block_of])
            relative = np.linalg.inv(np.outer(deviations, deviations) * information + np.eye(len(deviations)))
            coefficients = deviations * (relative @ (deviations * evidence))
            used = np.bincount(block_of, 1 - np.diag(relative))
            imagined = _IMAGINED_FEATURES * used / (used + 1) * variances
            variances = (np.bincount(block_of, coefficients**2) + imagined) / (used + 1e-12 + imagined / variances)
        return Fit(coefficients, information, evidence, deviations**2, dict(zip(names, used, strict=True)))

    def effects(self, fits: list[Fit], blank: SharedEffects) -> SharedEffects:
        """The fits of all numbers, in the shapes of the `blank` effects. The curve stays level past its knots."""
        coefficients = np.stack([fit.coefficients for fit in fits], 1)

        def of(prefix: str) -> np.ndarray:
            return coefficients[np.char.startswith(self._names, prefix)]

        steps = self._clock.steps if self._clock else 1
        knots = np.minimum(np.arange(MOST_STEPS + 1) / steps, 1)
        seasons = blank.seasons.copy()
        seasons[: len(of("season"))] = of("season")

        of_levels = blank.of_levels.copy()
        level_variances = blank.level_variances.copy()
        for column in np.unique(self._levels[:, 0]):
            is_own = self._levels[:, 0] == column
            effects = coefficients[self._names == f"levels {column}"]
            of_levels[column, self._levels[is_own, 1]] = effects
            of_levels[column] -= self._level_shares[is_own] @ effects
            level_variances[column] = (self._level_features[:, is_own] @ effects).var(0)

        at_middle = coefficients[self._names == "own"]
        own_slopes = of("own slopes") if self._clock else np.zeros_like(at_middle)
        of_condition = blank.of_condition.copy()
        of_condition[self._entries] = np.hstack([at_middle - own_slopes / 2, own_slopes])
        return blank._replace(
            curve=self._curve_features(knots) @ coefficients,
            seasons=seasons,
            of_levels=of_levels,
            level_variances=level_variances,
            of_condition=of_condition,
            condition_means=self._condition_means,
            condition_deviations=self._condition_deviations,
        )

    def trend(self, fit: Fit) -> Trend:
        """Of a model with time. The shocks' features pick out the knots, and all other effects are integrated out."""
        knots = self._names == "shocks"
        others = ~np.isin(self._names, _CURVE_BLOCKS)
        between = fit.information[others][:, knots]
        precision = fit.information[others][:, others] + np.diag(1 / fit.prior_variances[others])
        gains = np.linalg.solve(precision, between).T
        information = fit.information[knots][:, knots] - gains @ between
        return trend_of(information, fit.evidence[knots] - gains @ fit.evidence[others])

    def _of_time(self, times: np.ndarray) -> dict[str, np.ndarray]:
        if not self._clock:
            return {"line": np.ones((len(times), 1))}
        steps = int(self._clock.steps)
        past_knots = steps * times[:, None] - np.arange(steps + 1)  # in steps
        blocks = {"line": np.column_stack([np.ones_like(times), times - 0.5])}
        if steps > 1:
            blocks["walk"] = past_knots[:, :-1].clip(0, 1) / steps**0.5
            blocks["bend"] = past_knots[:, 1:-1].clip(0) / steps**1.5
        blocks["shocks"] = (1 - abs(steps * times.clip(0, 1)[:, None] - np.arange(steps + 1))).clip(0)
        for index, frequency in enumerate(self._clock.frequencies[self._clock.frequencies > 0]):
            angles = frequency * times[:, None] * HARMONICS
            blocks[f"season {index}"] = np.hstack([np.sin(angles), np.cos(angles)])
        return blocks

    def _curve_features(self, times: np.ndarray) -> np.ndarray:
        """With 0 for the features of all other blocks."""
        features = np.zeros((len(times), len(self._names)))
        for name, block in self._of_time(times).items():
            if name in _CURVE_BLOCKS:
                features[:, self._names == name] = block
        return features


def _common_levels(levels: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """[features, 2]: a column, and one of its levels that several sets have. The commonest come first."""
    found = []
    for column, cells in enumerate(levels.T):
        distinct, owner_counts = count_owners(cells[cells >= 0], owner[cells >= 0])
        shared = distinct[owner_counts >= LEAST_OWNERS]
        found += [(np.count_nonzero(cells == level), column, level) for level in shared if len(distinct) > 1]
    return np.array(sorted(found, reverse=True)[:_MOST_LEVEL_FEATURES], int).reshape(-1, 3)[:, 1:]
