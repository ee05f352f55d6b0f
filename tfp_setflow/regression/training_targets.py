"""The targets as the members' training steps take them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.stats
import tensorflow as tf

from tfp_setflow.columns.schema import Column
from tfp_setflow.distributions.column_laws import IMPOSSIBLE
from tfp_setflow.regression.folds import Rows
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.target_cells import TargetCells, anchored

_NARROW, _FARTHEST = 0.05, 6.0  # in deviations. The ends of a narrow cell would cancel in float32.


class Lessons(NamedTuple):
    read: Callable[[np.ndarray, np.random.Generator], np.ndarray]  # of the rows with these indices
    usual: Callable[[np.ndarray], np.ndarray]  # of those rows: values whose mean and deviation a member takes away
    level_shares: np.ndarray  # of the body and each atom, if `read` gives observations and not plain values
    has_intervals: bool = False


def spread_lessons(rows: Rows, support: Support) -> Lessons:
    """Each value is drawn within its cell, and moved to the whole line."""
    spread, signature = support.spread(), [tf.TensorSpec([None, None, rows.targets.shape[1]], tf.float64)]
    free = tf.function(lambda values: spread.free(values)[0], autograph=False).get_concrete_function(*signature)

    def read(index: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = rng.uniform(*np.moveaxis(rows.targets[np.atleast_2d(index)], -1, 0))
        return free(tf.constant(values)).numpy().reshape(*index.shape, -1)

    return Lessons(read, lambda index: free(tf.constant(rows.targets[index].mean(-1)[None])).numpy()[0], np.zeros(0))


def cell_lessons(rows: Rows, column: Column, origin: np.ndarray | float, is_matched: bool) -> Lessons:
    """A wide cell teaches by its mass, and a narrow one by a draw within it. Places count from `origin`.

    A family that `is_matched` learns from draws alone, so every cell is closed and drawn from.
    """
    observed = anchored(TargetCells(column).observe(*tf.unstack(rows.targets[:, 0], 2, 1)), origin).numpy()
    is_atom = observed[:, 3:] == 0
    if is_matched:
        observed[is_atom.any(1), 2], (lower, upper) = IMPOSSIBLE, observed[:, :2].T.copy()
        observed[:, 0], observed[:, 1] = (
            np.where(lower > -np.inf, lower, upper - 1),
            np.where(upper < np.inf, upper, lower + 1),
        )
    observed[observed[:, 2] < IMPOSSIBLE / 2, :2] = 0
    widths = observed[:, 1] - observed[:, 0]
    is_drawn = (widths > 0) & (widths < (np.inf if is_matched else _NARROW))
    observed[is_drawn, 1] = observed[is_drawn, 0]
    observed[is_drawn, 2] += np.log(widths[is_drawn])
    has_intervals, widths = bool((widths[~is_drawn] > 0).any()), np.where(is_drawn, widths, 0)
    is_plain = not (has_intervals or column.atoms)

    def read(index: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = observed[index]
        drawn[..., :2] += (widths[index] * rng.random(index.shape))[..., None]
        return drawn[..., :1] if is_plain else drawn

    # On a grid the body can give an atom too, and it needs fewer rows to learn how the features move that.
    shares = np.average(is_atom / np.maximum(is_atom.sum(1, keepdims=True), 1), 0, rows.weights) * (
        0.5 if column.grid else 0.99
    )
    shares = np.zeros(0) if is_plain else np.append(1 - shares.sum(), shares + 1e-4)
    return Lessons(read, lambda _: np.array([[-1.0], [1]]), shares, has_intervals)


def stand_ins(rows: Rows, column: Column | None) -> tuple[np.ndarray, bool]:
    """About standard normal numbers [rows, D] for the targets, and whether they are a lone `column`'s places."""
    lower, upper = np.moveaxis(rows.targets, -1, 0)
    if column and not column.atoms and (lower == upper).all():
        return np.clip(TargetCells(column).place(tf.constant(lower)), -_FARTHEST, _FARTHEST), True
    ranks = (scipy.stats.rankdata(lower, axis=0) + scipy.stats.rankdata(upper, axis=0)) / 2
    return scipy.stats.norm.ppf(ranks / (len(rows) + 1)), False
