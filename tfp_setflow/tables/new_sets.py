"""Draws new sets from the model of a table: first their own columns and sizes, and then their rows.

A set's noise depends only on the seed and on its entry in `numbers`. `draw_own_columns` and `draw_rows` are TensorFlow
operations on one batch, which Python and a served graph both run. The other two cut any number of sets into batches.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.segments import INF, NAN, Rows
from tfp_setflow.tables.arrangement import positions
from tfp_setflow.tables.context import MOST_COUNTED
from tfp_setflow.tables.layout import NO_ORDER_COLUMN
from tfp_setflow.tables.resampling import draw_given
from tfp_setflow.tables.row_sampling import DrawOptions
from tfp_setflow.tables.table_model import TableModel, batches, batches_of_sets

NO_ROOM = "the table's rules leave no room for a set of that size and with those own columns"
_MOST_ATTEMPTS = 8  # at one set
_NUMBERS_AN_ATTEMPT = 2**40


class NewSets(NamedTuple):
    own: tf.Tensor  # [sets, own columns]
    rows: tf.Tensor  # [rows, columns], one set after another
    is_stuck: tf.Tensor  # [sets]: whether no attempt at a set kept the rules

    def checked_rows(self) -> tf.Tensor:
        return checked(self.rows, ~tf.reduce_any(self.is_stuck), NO_ROOM)


def draw_own_columns(model: TableModel, given: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor | int) -> tf.Tensor:
    """The own columns and sizes [sets, columns] of new sets, with a draw in the place of each NaN that is `given`.

    A size outside the fitted ones tells as much as the nearest of those.
    """
    own = _as_rows(given, ~tf.math.is_nan(given))
    if _is_released(model):
        has_given = tf.reduce_any(own.is_known[:, len(model.schema.features) :])
        how = DrawOptions(in_sequence=~has_given, with_gaps=True, in_range=True)
        condition = model.own_model.no_condition(own)
        drawn = model.own_model.graphs.draw(own, condition, ~own.is_known, how, numbers, 2 * seed + 1).values
        return tf.ensure_shape(drawn, given.shape)
    # If all fitted sets had one size, it tells nothing, and resampling for it would be wasted.
    is_telling = np.append(np.ones(len(model.schema.set_columns), bool), np.ptp(model.size.fitted_range) > 0)
    told = tf.where(own.is_known & is_telling, _with_fitted_sizes(model, given), NAN)
    return tf.where(own.is_known, given, draw_given(model.own_model, told, numbers, 2 * seed + 1))


def draw_rows(
    model: TableModel, given: tf.Tensor, own: tf.Tensor, sizes: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor | int
) -> NewSets:
    """As many rows of each set as `sizes` says, given its `own` columns.

    A set in which the rules leave no room for some cell is drawn again, but for its size and for what was `given`.
    """
    if not model.rulebook.texts:
        return _attempt(model, own, sizes, numbers, seed)
    owner = tf.repeat(tf.range(tf.size(sizes)), sizes)
    given = tf.concat([given[:, :-1], own[:, -1:]], 1)

    def try_stuck(attempt: tf.Tensor, sets: NewSets) -> tuple[tf.Tensor, NewSets]:
        stuck = tf.where(sets.is_stuck)
        fresh = tf.gather_nd(numbers, stuck) + attempt * _NUMBERS_AN_ATTEMPT
        fixed = tf.gather_nd(given, stuck)
        tried = tf.cond(attempt == 0, lambda: own, lambda: draw_own_columns(model, fixed, fresh, seed))
        again = _attempt(model, tried, tf.gather_nd(sizes, stuck), fresh, seed)
        places = (stuck, tf.where(tf.gather(sets.is_stuck, owner)), stuck)
        updated = map(tf.tensor_scatter_nd_update, sets, places, again)
        return attempt + 1, NewSets(*(tf.ensure_shape(new, old.shape) for new, old in zip(updated, sets, strict=True)))

    def is_unfinished(attempt: tf.Tensor, sets: NewSets) -> tf.Tensor:
        return (attempt < _MOST_ATTEMPTS) & tf.reduce_any(sets.is_stuck)

    # The first attempt is in the loop too, so that an export holds the network once.
    undrawn = NewSets(own, tf.zeros([tf.size(owner), len(model.schema.columns)], tf.float64), tf.ones_like(sizes, bool))
    return tf.while_loop(is_unfinished, try_stuck, (tf.constant(0, tf.int64), undrawn), parallel_iterations=1)[1]


def planned_sizes(model: TableModel, sizes: tf.Tensor) -> tf.Tensor:
    """A set that is smaller than any fitted one is drawn as the first rows of one of the least fitted size."""
    if _is_released(model):
        return tf.convert_to_tensor(sizes)
    least, _ = model.size.fitted_range
    return tf.maximum(sizes, int(min(least, MOST_COUNTED)))


def sample_own(model: TableModel, given: Records, seed: int) -> Records:
    values = np.where(given.is_known, given.values, np.nan)
    for chosen, _, _ in batches(model.own_model, given, np.any(~given.is_known, axis=1)):
        values[chosen] = draw_own_columns(model, tf.constant(values[chosen]), chosen, seed)
    return Records.of(values)


def sample_rows(
    model: TableModel, given: Records, own: Records, seed: int, most: float = np.inf
) -> tuple[TableSets, np.ndarray]:
    """Of each set as many rows as its size, or the `most`; and which sets are stuck."""
    sizes = np.minimum(own.values[:, -1], most).astype(int)
    fixed = np.where(given.is_known, given.values, np.nan)
    own = Records.of(own.values.copy())
    rows = Records.of(np.zeros((sizes.sum(), len(model.schema.columns))), sizes)
    is_stuck = np.zeros(len(sizes), bool)
    for sets in batches_of_sets(model.row_model, planned_sizes(model, sizes).numpy(), np.arange(len(sizes))):
        drawn = draw_rows(model, fixed[sets], tf.constant(own.values[sets]), sizes[sets], sets, seed)
        own.values[sets] = drawn.own
        rows.values[rows.rows_of(sets)] = drawn.rows
        is_stuck[sets] = drawn.is_stuck
    return TableSets(rows, own), is_stuck


def _attempt(model: TableModel, own: tf.Tensor, sizes: tf.Tensor, numbers: tf.Tensor, seed: tf.Tensor | int) -> NewSets:
    owner = tf.repeat(tf.range(tf.size(sizes)), planned_sizes(model, sizes))
    is_drawn = positions(owner) < tf.cast(tf.gather(sizes, owner), tf.int32)
    is_wanted = is_drawn[:, None] & np.ones(len(model.schema.columns), bool)
    blank = Rows(tf.fill(tf.shape(is_wanted), NAN), tf.zeros_like(is_wanted), owner)
    is_known = tf.ones_like(own, tf.bool)
    condition = model.row_condition(_as_rows(_with_fitted_sizes(model, own), is_known), with_size=True)
    how = DrawOptions(in_sequence=True, with_gaps=True, in_range=True)
    drawn = model.row_model.graphs.draw(blank, condition, is_wanted, how, numbers, 2 * seed)
    rows = _in_time_order(model, tf.boolean_mask(drawn.values, is_drawn), tf.boolean_mask(owner, is_drawn))

    is_stuck = tf.math.segment_max(tf.cast(drawn.is_stuck, tf.int32), owner) > 0
    settler = model.own_model.graphs.settler
    if settler:
        own_rows = _as_rows(own, is_known)
        is_stuck |= ~settler.are_kept(own_rows, model.own_model.no_condition(own_rows).outer)
    return NewSets(own, tf.reshape(rows, [-1, len(model.schema.columns)]), tf.reshape(is_stuck, [-1]))


def _as_rows(own: tf.Tensor, is_known: tf.Tensor) -> Rows:
    return Rows(own, is_known, tf.range(tf.shape(own)[0]))


def _is_released(model: TableModel) -> bool:
    """Whether it is of model format 6, which must give the samples that it gave then."""
    return not model.row_model.sizes.keeps_to_range


def _with_fitted_sizes(model: TableModel, own: tf.Tensor) -> tf.Tensor:
    """The own columns, with each size moved into the fitted range."""
    if _is_released(model):
        return own
    is_size = np.arange(own.shape[1]) == len(model.schema.set_columns)
    return tf.where(is_size, tf.clip_by_value(own, *model.size.fitted_range), own)


def _in_time_order(model: TableModel, values: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """Each set's rows, sorted by the order column or else by the first column of dates. Gaps come last."""
    if _is_released(model):
        return values
    dates = [index for index, column in enumerate(model.schema.columns) if column.kind == "date"]
    sorted_index = tf.cast(model.row_model.key_column(tf.float32), tf.int32)
    of_order = tf.gather(model.row_model.table_indices, tf.maximum(sorted_index, 0))
    is_time = (sorted_index >= 0) & (not (dates and model.rulebook.is_mere_order))
    time_column = tf.where(is_time, of_order, dates[0] if dates else NO_ORDER_COLUMN)
    times = tf.gather(values, tf.maximum(time_column, 0), axis=1)
    times = tf.where(tf.math.is_nan(times) | (time_column < 0), INF, times)
    by_time = tf.argsort(times, stable=True)
    return tf.gather(values, tf.gather(by_time, tf.argsort(tf.gather(owner, by_time), stable=True)))
