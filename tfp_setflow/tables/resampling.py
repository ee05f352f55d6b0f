"""Draws a set's own columns from the model's joint law, given any of them.

The model draws the columns in one order. Where the given ones lead that order, it simply goes on from them. Otherwise
the earlier columns must answer to later ones, and importance resampling sees to that. Each *candidate* is drawn in
order, with the given cells held fixed. Its weight is the probability of those cells after the ones before them, and one
candidate is chosen by the weights.

One candidate instead comes from the conditionals that fill gaps, which take the given cells first. It may find a rare
match that all the others miss. Choosing among it and fresh candidates is a Markov step that keeps the true conditional
law (Andrieu, Doucet and Holenstein, 2010), so the result is at least as near to that law as this candidate is.

Here each set is one row, and the model is told nothing of its other rows.
"""

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import NAN, Rows, to_float64
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.tables.arrangement import hashed_uniform
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.row_sampling import DrawOptions

_CANDIDATES = 127  # besides the one from the conditionals that fill gaps
_BLOCK_VALUES = 24_000_000  # that the network holds for the candidates of one block of sets


def draw_given(model: RowModel, given: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor | int) -> tf.Tensor:
    """`given` [sets, columns], with a draw in the place of each NaN. `numbers` and the seed decide the noise."""
    numbers = tf.cast(numbers, tf.int64)
    drawn = _draw_in_order(model, given, numbers, seed)
    is_given = tf.gather(~tf.math.is_nan(given), model.default_order(), axis=1)
    follows_drawn = tf.cumsum(tf.cast(~is_given, tf.int32), axis=1) > 0
    sets = tf.where(tf.reduce_any(is_given & follows_drawn, 1))[:, 0]

    def resample(given: tf.Tensor, numbers: tf.Tensor) -> list[tf.Tensor]:
        filled = _draw(model, given, numbers, seed, in_sequence=False)
        candidates = tf.concat([filled[:, None], _candidates(model, given, numbers, seed)], 1)
        uniform = hashed_uniform(seed, tf.reshape(_candidate_numbers(numbers, 1 + _CANDIDATES), [-1]))
        gumbel = tf.reshape(-tf.math.log(-tf.math.log(uniform)), [-1, 1 + _CANDIDATES])
        chosen = tf.argmax(_log_weights(model, given, candidates) + gumbel, 1)
        return [tf.gather(candidates, chosen, batch_dims=1)]

    def with_resampled() -> tf.Tensor:
        (resampled,) = in_blocks(resample, [tf.gather(given, sets), tf.gather(numbers, sets)], 0, _block_sets(model))
        return tf.tensor_scatter_nd_update(drawn, sets[:, None], resampled)

    return tf.cond(tf.size(sets) > 0, with_resampled, lambda: drawn)


def log_marginal(model: RowModel, given: np.ndarray) -> np.ndarray:
    """[sets]: an estimate of the log-probability of the cells that are not NaN, whatever the others are."""

    def mean_weight(given: tf.Tensor) -> list[tf.Tensor]:
        candidates = _candidates(model, given, tf.zeros(len(given), tf.int64), 0)
        return [tf.reduce_logsumexp(_log_weights(model, given, candidates), 1) - np.log(_CANDIDATES)]

    return in_blocks(mean_weight, [tf.constant(given)], 0, _block_sets(model))[0].numpy()


def _block_sets(model: RowModel) -> int:
    return max(_BLOCK_VALUES // (_CANDIDATES * model.graphs.values_a_row), 1)


def _candidate_numbers(numbers: tf.Tensor, count: int) -> tf.Tensor:
    """[sets, count]. They are negative, so that no candidate has the noise of a set."""
    return -1 - count * numbers[:, None] - tf.range(count, dtype=tf.int64)


def _candidates(model: RowModel, given: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor | int) -> tf.Tensor:
    """[sets, candidates, columns]."""
    their_numbers = tf.reshape(_candidate_numbers(numbers, _CANDIDATES), [-1])
    drawn = _draw_in_order(model, tf.repeat(given, _CANDIDATES, 0), their_numbers, seed)
    return tf.reshape(drawn, [-1, _CANDIDATES, len(model.columns)])


def _log_weights(model: RowModel, given: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
    """[sets, candidates]."""
    values = tf.reshape(candidates, [-1, len(model.columns)])
    rows = Rows(values, tf.ones_like(values, tf.bool), tf.range(tf.shape(values)[0]))
    terms = model.graphs.log_prob(rows, model.no_condition(rows), rows.owner >= 0, True, 0)
    terms = tf.reshape(to_float64(terms), tf.shape(candidates))
    return tf.reduce_sum(tf.where(tf.math.is_nan(given)[:, None], np.float64(0), terms), 2)


def _draw_in_order(model: RowModel, given: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor | int) -> tf.Tensor:
    """A model moves to the front the columns that no row wants. One more row, which wants all, keeps its order."""
    with_blank = tf.pad(given, [[0, 1], [0, 0]], constant_values=NAN)
    return _draw(model, with_blank, tf.pad(numbers, [[0, 1]]), seed, in_sequence=True)[:-1]


def _draw(model: RowModel, given: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor | int, in_sequence: bool) -> tf.Tensor:
    rows = Rows(given, ~tf.math.is_nan(given), tf.range(tf.shape(given)[0]))
    how = DrawOptions(in_sequence=in_sequence, with_gaps=True, in_range=True)
    drawn = model.graphs.draw(rows, model.no_condition(rows), ~rows.is_known, how, numbers, seed)
    return tf.ensure_shape(drawn.values, [None, len(model.columns)])
