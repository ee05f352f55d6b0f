"""Holds a mixed model as weights, and reads a table's cells for it: their times, and what the shared effects leave."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.scales import BODY, FIRST_LISTED, GAP, OPEN, OTHER, Cells, Scales
from tfp_setflow.columns.segments import to_float64
from tfp_setflow.networks.dense import Parameter
from tfp_setflow.tables.classical import noise_mixture
from tfp_setflow.tables.layout import NO_ORDER_COLUMN, ColumnLayout
from tfp_setflow.tables.mixed.fitting import Observations, fit_mixed
from tfp_setflow.tables.mixed.parameters import FARTHEST, HARMONICS, NO_STRATA, MixedModel

_FARTHEST_TIME = 30.0  # in spans of the fitted times. Any farther, covariances would lose their digits.
_WIDEST_HALF_CELL = 2.0  # A column's only value has an open end on both sides.
_STATES_A_ROW = 8  # whose covariances a pass holds at once


class State(NamedTuple):
    """The normal law of a set's levels and slopes at some time."""

    mean: tf.Tensor  # [rows, state, 1]
    covariance: tf.Tensor  # [rows, state, state]
    time: tf.Tensor  # [rows]

    def at(self, rows: tf.Tensor) -> "State":
        return State(*(tf.gather(part, rows) for part in self))


class Readings(NamedTuple):
    """Some rows' numbers. Each is `origin + unit * (its set's level + noise)`. All but `time` are [rows, numbers]."""

    time: tf.Tensor  # [rows]
    origin: tf.Tensor
    unit: tf.Tensor
    applies: tf.Tensor  # whether the row has a time, and the stratum that the number needs
    is_there: tf.Tensor  # 1 where it applies and the number is known, and otherwise 0
    residuals: tf.Tensor  # the level and the noise, or 0


class LevelsRead(NamedTuple):
    """Which levels of its columns a model reads as numbers, and where its atoms lie. All are [columns, levels]."""

    is_read: np.ndarray
    places: np.ndarray
    variances: np.ndarray  # of the places that round to an atom

    @classmethod
    def of(cls, scales: Scales) -> "LevelsRead":
        """An atom on a bound, such as no spending, is of another kind than the rest, unless most values are atoms.

        A number past a bound has a place, but one that a column's list lacks has none.
        """
        with tf.init_scope():
            atoms = scales.atoms()
            lower, upper, *_ = map(np.asarray, scales.interval(atoms))
            places = atoms.place.numpy()
            is_read = atoms.is_number.numpy()
        is_on_bound = (lower <= -OPEN) | (upper >= OPEN)
        is_read &= ~is_on_bound | np.array([[column.is_mostly_atoms] for column in scales.columns])
        is_read[:, BODY] = ~scales.is_listed[:, 0]
        is_read[:, OTHER] = [not (column.is_listed or column.values) for column in scales.columns]
        half_widths = np.minimum(places - lower, upper - places).clip(max=_WIDEST_HALF_CELL)
        return cls(is_read, places, half_widths**2 / 3)


class MixedLayer:
    """Its columns are the sorted ones of the layout, and `numbers` has the indices of those that hold numbers."""

    def __init__(self, layout: ColumnLayout, condition_size: int, components: int, may_have_time: bool) -> None:
        self.layout = layout
        self.may_have_time = may_have_time
        self.is_listed = layout.scales.is_listed[:, 0]
        self.numbers = np.flatnonzero(~self.is_listed).astype(np.int32)
        self.levels_read = LevelsRead.of(layout.scales)
        self.values_a_row = _STATES_A_ROW * (2 * len(self.numbers)) ** 2
        self._blank = MixedModel.blank(
            layout.count, len(self.numbers), layout.level_counts.max(), condition_size, components
        )
        self.most_levels = self._blank.shared.of_levels.shape[1]
        self.parameters = [Parameter(part, "float64", trainable=False) for part in tf.nest.flatten(self._blank)]

    @property
    def model(self) -> MixedModel:
        return tf.nest.pack_sequence_as(
            self._blank, [tf.convert_to_tensor(parameter.weight.value) for parameter in self.parameters]
        )

    def fit(self, records: Records, conditions: np.ndarray, order_column: int) -> MixedModel:
        """To sets whose columns are sorted, and whose rows are in a random order."""
        values = records.values.T
        cells = self.layout.scales.cells(tf.constant(values), tf.ones(values.shape, tf.bool))
        is_there = self._has_number(cells, order_column)
        is_timed = order_column != NO_ORDER_COLUMN
        seen = Observations(
            places=np.where(is_there, cells.place.numpy()[self.numbers].T, np.nan),
            levels=self.levels(cells).numpy().T,
            times=values[order_column] if is_timed else np.zeros(len(records.values)),
            sizes=records.sizes,
            conditions=conditions.astype(float),
        )
        model, errors = fit_mixed(self._blank, seen, self.layout.scales.columns[order_column] if is_timed else None)
        components = self._blank.noise.shape[-1]
        noise = noise_mixture(np.nan_to_num(errors).clip(-FARTHEST, FARTHEST), ~np.isnan(errors), components)
        return model._replace(is_fitted=np.ones(()), noise=np.array(noise))

    def assign(self, model: MixedModel | None) -> None:
        """Without a model, it applies to no cell."""
        for parameter, value in zip(self.parameters, tf.nest.flatten(model or self._blank), strict=True):
            parameter.assign(value)

    def gives_strata(self) -> tf.Tensor:
        """Bool [columns]."""
        return tf.reduce_any(tf.cast(self.model.strata.column, tf.int32)[:, None] == tf.range(self.layout.count), 0)

    def levels(self, cells: Cells) -> tf.Tensor:
        """[columns, rows]: each category's level, or -1 where it has none that could have effects."""
        is_category = cells.is_known & self.is_listed[:, None] & (cells.level >= FIRST_LISTED)
        return tf.where(is_category & (cells.level < self.most_levels), cells.level, -1)

    def start(self, condition: tf.Tensor, is_told: tf.Tensor) -> State:
        """Each set's state before any row, from [condition, sets]. What an entry would explain stays uncertain."""
        model = self.model
        shared = model.shared
        size = 2 * len(self.numbers)
        centered = tf.transpose(is_told) * (tf.transpose(condition) - shared.condition_means)
        spreads = shared.condition_deviations[:, None] * shared.of_condition
        explained = tf.reshape(spreads[:, :, None] * spreads[:, None], [-1, size * size])
        untold = tf.reshape(tf.transpose(1 - is_told) @ explained, [-1, size, size])
        mean = (centered @ shared.of_condition)[..., None]
        return State(mean, model.covariances.start + untold, tf.zeros_like(mean[:, 0, 0]))

    def time(self, values: tf.Tensor, has_time: tf.Tensor) -> tf.Tensor:
        """The order column's values on the model's clock, and 0 for a row that has none."""
        clock = self.model.clock
        time = tf.where(has_time, (values - clock.origin) / clock.span, 0)
        return tf.clip_by_value(time, -_FARTHEST_TIME, _FARTHEST_TIME)

    def effects_of(self, levels: tf.Tensor) -> tf.Tensor:
        """[columns, rows, numbers], and 0 where a level is -1."""
        effects = tf.gather(self.model.shared.of_levels, tf.maximum(levels, 0), batch_dims=1)
        return effects * to_float64(levels >= 0)[..., None]

    def read(self, cells: Cells, order_column: tf.Tensor, levels: tf.Tensor, effects: tf.Tensor) -> Readings:
        """`levels` are those that the numbers are told, and `effects` [rows, numbers] the sum of all categories'."""
        model = self.model
        index = tf.maximum(order_column, 0)
        has_time = tf.gather(cells.is_known & (cells.level != GAP), index) & (order_column >= 0)
        time = self.time(tf.gather(cells.values, index), has_time)
        if self.may_have_time:
            effects += _along_time(model, time)
        else:
            effects += model.shared.curve[0]

        strata_column = tf.cast(model.strata.column, tf.int32)
        has_strata = (strata_column != NO_STRATA)[:, None]
        stratum = tf.gather(levels, tf.maximum(strata_column, 0))  # [numbers, rows]
        center = tf.transpose(tf.gather(model.strata.centers, tf.maximum(stratum, 0), batch_dims=1))
        scale = tf.gather(model.strata.scales, tf.maximum(stratum, 0), batch_dims=1)
        has_stratum = tf.transpose(~has_strata | ((stratum >= 0) & (scale > 0)))
        applies = has_stratum & (has_time | (order_column < 0))[:, None] & (self.numbers != order_column)
        applies &= model.is_fitted > 0
        unit = tf.where(has_stratum, tf.transpose(scale), 1)
        origin = center + unit * effects

        is_there = to_float64(applies & self._has_number(cells, order_column))
        residuals = (tf.transpose(tf.gather(cells.place, self.numbers)) - origin) / unit
        return Readings(
            time, origin, unit, applies, is_there, is_there * tf.clip_by_value(residuals, -FARTHEST, FARTHEST)
        )

    def as_fitted(self, cells: Cells, order_column: tf.Tensor) -> Cells:
        """What the network is shown. It cannot continue a trend, so to it a later time is the last that was fitted."""
        least, greatest = tf.unstack(self.layout.scales.seen_ends(), 2)
        is_time = cells.is_number & (tf.range(self.layout.count) == order_column)[:, None]
        place = tf.where(is_time, tf.minimum(tf.maximum(cells.place, least), greatest), cells.place)
        return cells._replace(place=place, level=tf.where(is_time & (cells.level == OTHER), BODY, cells.level))

    def _has_number(self, cells: Cells, order_column: tf.Tensor | int) -> tf.Tensor:
        """[rows, numbers]: the cells that the model reads."""
        is_read = cells.is_number & tf.gather(self.levels_read.is_read, cells.level, batch_dims=1)
        return tf.transpose(tf.gather(is_read, self.numbers)) & (self.numbers != order_column)


def _along_time(model: MixedModel, time: tf.Tensor) -> tf.Tensor:
    """[rows, numbers]: the curve, which goes on past its knots, and the seasons."""
    shared = model.shared
    positions = tf.clip_by_value(time, 0, 1) * model.clock.steps
    below = tf.floor(positions)
    knots = tf.gather(shared.curve, tf.cast(tf.stack([below, tf.math.ceil(positions)]), tf.int32))
    curve = knots[0] + (knots[1] - knots[0]) * (positions - below)[:, None]
    before = tf.minimum(time, 0)[:, None]
    after = -shared.slope_lives * tf.math.expm1(-tf.maximum(time - 1, 0)[:, None] / shared.slope_lives)
    angles = time[:, None, None] * (model.clock.frequencies[:, None] * HARMONICS)
    waves = tf.reshape(tf.concat([tf.sin(angles), tf.cos(angles)], 2), [-1, shared.seasons.shape[0]])
    return curve + before * shared.end_slopes[0] + after * shared.end_slopes[1] + waves @ shared.seasons
