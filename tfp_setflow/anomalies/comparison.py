"""What is usual among a reference's sets, column by column: their sizes, their traits and their single cells.

A score uses this to make a set's profile and to judge its size. A verdict uses it to quote the usual figure, and to
find the cell that makes a row odd. Surfaces have no columns to speak of, and so no `Comparison`.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from sklearn.covariance import ledoit_wolf

from tfp_setflow.anomalies.aggregates import LEAST_SETS, central_mean, known_quantile
from tfp_setflow.anomalies.dated import moves_on
from tfp_setflow.anomalies.profiler import Profiler, Profiles
from tfp_setflow.anomalies.statistics import AnomalyStatistics, Array
from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.segments import INF, Rows, Segments, to_float64

NOTABLE = 2.0  # deviations
_MOST_EXCESS_NATS = 6.0  # that one cell adds to its column's misfit
_MOST_JOINT_COLUMNS = 200
_LEAST_SIZE_TAIL = 0.1  # the logarithm of a ratio of sizes
_FEW_SETS = 15  # With so many, the usual sizes extend twice as far beyond their outer tenths.
_SIZE_STEPS = 4  # in each doubling, to which a stored size is rounded


class Blame(NamedTuple):
    """For each row."""

    column: np.ndarray
    is_high: np.ndarray
    is_odd_alone: np.ndarray  # whether the cell is odd for its set, whatever the rest of its row is


@dataclasses.dataclass(frozen=True, eq=False)
class CellNorms:
    spreads: np.ndarray  # of the scaled numbers about their sets' medians
    precision: np.ndarray  # of those residuals, in such units; empty for very wide rows
    surprises: np.ndarray  # each column's usual one, if the model gives them

    @classmethod
    def of(cls, profiler: Profiler, rows: Records, surprises: np.ndarray | None) -> "CellNorms":
        residuals = _residuals(profiler, rows)
        spreads = np.maximum(known_quantile(np.abs(residuals), 0.95) / 1.96, 0.05)
        precision = np.zeros((0, 0))
        if 1 < len(spreads) <= _MOST_JOINT_COLUMNS:
            standard = np.nan_to_num(residuals / spreads).clip(-2 * NOTABLE, 2 * NOTABLE)
            covariance, _ = ledoit_wolf(standard, assume_centered=True)
            precision = np.linalg.inv(covariance + 0.01 * np.eye(len(spreads)))
        return cls(spreads, precision, np.zeros(0) if surprises is None else np.median(surprises, 0))

    def blame(self, profiler: Profiler, rows: Records, surprises: np.ndarray | None) -> Blame:
        """The number that the rest of its row explains least, unless the model is more surprised by something else.

        The model alone would not do, since it blames whichever of two linked columns it reads last.
        """
        alone = _residuals(profiler, rows) / self.spreads
        given_rest = np.nan_to_num(alone)
        if self.precision.size:
            given_rest = given_rest @ self.precision / np.sqrt(np.diag(self.precision)) * ~np.isnan(alone)
        row = np.arange(len(alone))
        column = np.abs(given_rest).argmax(1)
        if surprises is not None:
            is_judged = rows.is_known & (surprises != 0)  # A hidden date has no surprise.
            most_surprising = np.where(is_judged, surprises - self.surprises, -np.inf).argmax(1)
            is_no_number = np.isnan(alone[row, most_surprising])
            is_unclear = np.abs(given_rest[row, column]) < NOTABLE
            column = np.where(is_no_number | is_unclear, most_surprising, column)
        is_odd_alone = np.abs(alone[row, column]) >= NOTABLE
        is_high = np.where(is_odd_alone, alone[row, column], given_rest[row, column]) > 0
        return Blame(column, is_high, is_odd_alone)


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    profiler: Profiler
    usual: np.ndarray  # [classes, traits], of the plain values
    cells: CellNorms
    sizes: list[float]  # the 1%, 10%, 50%, 90% and 99% quantiles; none if the size is not to be judged
    own_columns: tuple[Column, ...]
    own_usual: np.ndarray  # [2, own columns]: the usual value and the usual surprise

    @classmethod
    def of(cls, schema: Schema, ordinary: AnomalyStatistics) -> "Comparison":
        rows = Records.of(ordinary.rows.values, ordinary.sets.size)
        is_table = ordinary.cell_surprises is not None
        dated = [at for at, column in enumerate(schema.columns) if is_table and moves_on(column)]
        profiler = Profiler.of(schema.columns, rows, has_misfits=is_table, dated=dated)
        plain = profiler.plain(rows)
        usual = [_usual_in_class(plain, ordinary.sets.label == label) for label in range(len(schema.classes) or 1)]
        cells = CellNorms.of(profiler, rows, ordinary.cell_surprises)
        # Arrays that all have one size were resampled to it, so another size is not odd there.
        sizes = _usual_sizes(rows.sizes) if is_table or np.ptp(rows.sizes) else []
        own_columns = tuple(
            Column(column.name, column.kind, categories=column.categories, hidden=column.hidden)
            for column in (schema.set_columns if schema.order else ())
        )
        own_usual = [central_mean(ordinary.sets.own[:, part, : len(own_columns)]) for part in range(2)]
        return cls(profiler, np.array(usual), cells, sizes, own_columns, np.array(own_usual))

    @classmethod
    def from_dict(cls, fields: dict[str, Any], profiler: Profiler) -> "Comparison":
        own_columns = tuple(map(Column.from_dict, fields["own_columns"]))
        cells = CellNorms(**fields["cells"])
        return cls(profiler, fields["usual"], cells, fields["sizes"], own_columns, fields["own_usual"])

    def profiles(self, measured: AnomalyStatistics, is_counted: Array) -> Profiles:
        """Of the known cells in the rows that are counted."""
        is_known = tf.logical_and(measured.rows.is_known, is_counted[:, None])
        rows = Rows(measured.rows.values, is_known, Segments.of_sizes(measured.sets.size).owner)
        if measured.cell_surprises is None:
            return self.profiler.profiles(rows)
        excess = to_float64(measured.cell_surprises) - self.cells.surprises
        return self.profiler.profiles(rows, tf.minimum(excess, _MOST_EXCESS_NATS))

    def size_scores(self, sizes: Array) -> tf.Tensor:
        """In deviations: -inf among the usual sizes, and 3 as far beyond them as their last tenth is wide."""
        if not self.sizes:
            return tf.fill(tf.shape(sizes), -INF)
        least, low, _, high, greatest = np.log(self.sizes)
        log_sizes = tf.math.log(to_float64(sizes))
        below = -(log_sizes - least) / max(low - least, _LEAST_SIZE_TAIL)
        above = (log_sizes - greatest) / max(greatest - high, _LEAST_SIZE_TAIL)
        beyond = tf.maximum(below, above)
        return tf.where(beyond > 1e-12, 3 * tf.sqrt(beyond), -INF)


def _usual_in_class(plain: np.ndarray, is_of_class: np.ndarray) -> np.ndarray:
    """Among the sets of a class, or among all where those are few."""
    is_enough = np.count_nonzero(~np.isnan(plain[is_of_class]), axis=0) >= LEAST_SETS
    return np.where(is_enough, central_mean(plain[is_of_class]), central_mean(plain))


def _usual_sizes(sizes: np.ndarray) -> list[float]:
    """Rounded outward, since the outer quantiles would give the smallest and the largest set away."""
    quantiles = np.quantile(sizes, [0.01, 0.1, 0.5, 0.9, 0.99])
    # The fewer the sets, the farther an ordinary new one may lie beyond them all.
    quantiles[[0, -1]] *= (quantiles[[0, -1]] / quantiles[[1, -2]]) ** (_FEW_SETS / len(sizes))
    steps = np.log2(quantiles) * _SIZE_STEPS
    rounded_steps = np.concatenate([np.floor(steps[:2]), steps[2:3], np.ceil(steps[3:])])
    is_shared = np.count_nonzero(sizes[:, None] == quantiles, axis=0) >= LEAST_OWNERS
    return np.sort(np.where(is_shared, quantiles, 2 ** (rounded_steps / _SIZE_STEPS))).tolist()


def _residuals(profiler: Profiler, rows: Records) -> np.ndarray:
    """Each scaled number less its set's median. A set with fewer than three numbers has no median to go by."""
    scaled = profiler.scaled(rows).numpy()
    by_set = pd.DataFrame(scaled).groupby(rows.owner)
    medians = np.where(by_set.count() > 2, by_set.median(), 0)
    return scaled - medians[rows.owner]
