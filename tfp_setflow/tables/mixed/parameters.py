"""What a mixed model stores, and the formulas that its fit and its graphs share.

Its *numbers* are the columns that hold no categories, in the model's sorted order. A *state* is a set's level in each
of them, followed by its slopes. Time counts from 0 at the start of the fitted times to 1 at their end.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[np.float64]  # In a graph, these are tensors.

MOST_LEVELS = 256  # of a column, the commonest, that may have effects
MOST_STEPS = 64  # between the knots of the curve
PERIODS = 6
HARMONICS = np.arange(1.0, 4.0)
NO_STRATA = -1
FLAT = 100.0  # the prior variance of an intercept and of a trend
ENDLESS = 1e6  # the life of a slope that does not fade
FARTHEST = 8.0  # deviations. A wild value counts as no farther out.


class Clock(NamedTuple):
    origin: Array  # [], in the order column's units
    span: Array
    steps: Array  # between evenly spaced knots
    frequencies: Array  # [PERIODS], in radians over the span; 0 where unused


class Strata(NamedTuple):
    """A number may have a centre and a scale for each level of another column, as the values of a long table do."""

    column: Array  # [numbers], or `NO_STRATA`
    centers: Array  # [numbers, levels]
    scales: Array  # 0 for a level that has too few rows


class SharedEffects(NamedTuple):
    curve: Array  # [knots, numbers]
    end_slopes: Array  # [2, numbers], with which the curve goes on before and after its knots
    slope_lives: Array  # [numbers]: the time in which the later of those falls to 1/e of itself
    seasons: Array  # [waves, numbers]
    of_levels: Array  # [columns, levels, numbers]. Over the fitted rows, a column's average 0.
    level_variances: Array  # [columns, numbers], of those, which a row has as noise if its level is not told
    of_condition: Array  # [condition, state]
    condition_means: Array  # [condition]
    condition_deviations: Array


class Covariances(NamedTuple):
    """All but the first are [numbers, numbers]."""

    start: Array  # [state, state], at time 0
    noise: Array
    walk: Array  # of the level's random change in a unit of time
    bend: Array  # of the slope's


class Extrapolation(NamedTuple):
    """The covariances [numbers, numbers] of the curve's error beyond its knots."""

    walk: Array  # which grows with the distance
    turn: Array  # of its slope, so that this part grows with the distance's square


class MixedModel(NamedTuple):
    is_fitted: Array  # []: 0 for a blank model, which applies to no cell
    clock: Clock
    strata: Strata
    shared: SharedEffects
    covariances: Covariances
    extrapolation: Extrapolation
    usual_variances: Array  # [numbers], of a cell's law once its set has shown some rows
    noise: Array  # [3, numbers, 1, components]: the `NoiseMixture` of such a cell

    @classmethod
    def blank(cls, columns: int, numbers: int, levels: int, condition_size: int, components: int) -> "MixedModel":
        """It has the shapes of a fitted one."""
        levels = min(levels, MOST_LEVELS)
        state = 2 * numbers
        shared = SharedEffects(
            curve=np.zeros((MOST_STEPS + 1, numbers)),
            end_slopes=np.zeros((2, numbers)),
            slope_lives=np.full(numbers, ENDLESS),
            seasons=np.zeros((2 * PERIODS * len(HARMONICS), numbers)),
            of_levels=np.zeros((columns, levels, numbers)),
            level_variances=np.zeros((columns, numbers)),
            of_condition=np.zeros((condition_size, state)),
            condition_means=np.zeros(condition_size),
            condition_deviations=np.zeros(condition_size),
        )
        none = np.zeros((numbers, numbers))
        return cls(
            is_fitted=np.zeros(()),
            clock=Clock(np.zeros(()), np.ones(()), np.ones(()), np.zeros(PERIODS)),
            strata=Strata(np.full(numbers, float(NO_STRATA)), np.zeros((numbers, levels)), np.ones((numbers, levels))),
            shared=shared,
            covariances=Covariances(np.eye(state), np.eye(numbers), none, none),
            extrapolation=Extrapolation(none, none),
            usual_variances=np.ones(numbers),
            noise=np.zeros((3, numbers, 1, components)),
        )


def bend_weights(elapsed: Array) -> list[list[Array]]:
    """How a slope that wanders for some time, forward or backward, spreads the level and the slope."""
    duration = abs(elapsed)
    both = elapsed * duration / 2
    return [[duration**3 / 3, both], [both, duration]]
