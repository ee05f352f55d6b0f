"""Sets beside a reference's ordinary sets, by their profiles and by the model's surprise at each column."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.aggregates import central_mean
from tfp_setflow.anomalies.cells import CellNorms
from tfp_setflow.anomalies.dated import moves_on
from tfp_setflow.anomalies.format_6 import ListedPeers
from tfp_setflow.anomalies.peers import Findings, Peers
from tfp_setflow.anomalies.profiler import Profiler, Profiles
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.anomalies.summaries import MISFIT
from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.segments import INF, Rows, Segments, floats

_MOST_EXCESS, _LEAST_SIZE_TAIL = 6.0, 0.1  # nats of a cell, and the logarithm of a ratio
_FEW_SETS = 15
_SIZE_STEPS = 4  # in each doubling, to which a stored size is rounded


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    peers: Peers
    cells: CellNorms
    sizes: list[float]  # the 1%, 10%, 50%, 90% and 99% quantiles; none if the size is not to be judged
    own_columns: tuple[Column, ...]
    own_usual: np.ndarray  # [2, own columns]: the usual value and the usual surprise

    @classmethod
    def of(cls, schema: Schema, seen: AnomalyStatistics) -> "Comparison":
        """Arrays that all have one size were resampled to it, so another size is not odd there."""
        own_columns, surprises = schema.set_columns if schema.order else (), seen.cell_surprises
        rows, is_table = Records.of(seen.rows.values, seen.sets.size), surprises is not None
        dated = [at for at, column in enumerate(schema.columns) if is_table and moves_on(column)]
        profiler = Profiler.of(schema.columns, rows, has_misfits=is_table, dated=dated)
        cells, classes = CellNorms.of(profiler, rows, surprises), max(len(schema.classes), 1)
        peers = Peers.of(profiler, _profiles(seen, profiler, cells), profiler.plain(rows), seen.sets.label, classes)
        sizes = _usual_sizes(rows.sizes) if is_table or np.ptp(rows.sizes) else []
        own = np.array([central_mean(seen.sets.own[:, part, : len(own_columns)]) for part in range(2)])
        named = tuple(
            Column(each.name, each.kind, categories=each.categories, hidden=each.hidden) for each in own_columns
        )
        return cls(peers, cells, sizes, named, own)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Comparison":
        own = tuple(map(Column.from_dict, fields["own_columns"]))
        kind = ListedPeers if "profiles" in fields["peers"] else Peers
        peers = kind.from_dict(fields["peers"])
        return cls(peers, CellNorms(**fields["cells"]), fields["sizes"], own, fields["own_usual"])

    def findings(self, seen: AnomalyStatistics) -> Findings:
        profiler, has_column = self.peers.profiler, Segments.of_sizes(seen.sets.size).max(seen.rows.is_known) > 0
        pairs = [[trait.columns[0], trait.columns[-1]] for trait in profiler.traits]
        is_shown = tf.reduce_all(tf.gather(has_column, pairs, axis=1), 2)
        is_shown &= tf.reduce_all(has_column, 1, keepdims=True) | ~profiler.are(MISFIT)
        return self.peers.findings(_profiles(seen, profiler, self.cells), seen.sets.label, is_shown)

    def size_oddity(self, sizes: Any) -> tf.Tensor:
        """In deviations: -inf among the usual sizes, and 3 as far beyond them as their last tenth is wide."""
        if not self.sizes:
            return tf.fill(tf.shape(sizes), -INF)
        (least, low, _, high, most), logs = np.log(self.sizes), tf.math.log(floats(sizes))
        below, above = (
            (-logs + least) / max(low - least, _LEAST_SIZE_TAIL),
            (logs - most) / max(most - high, _LEAST_SIZE_TAIL),
        )
        beyond = tf.maximum(below, above)
        return tf.where(beyond > 1e-12, 3 * tf.sqrt(beyond), -INF)


def _usual_sizes(sizes: np.ndarray) -> list[float]:
    """Rounded outward, since the outer quantiles would give the smallest and the largest set away."""
    quantiles = np.quantile(sizes, [0.01, 0.1, 0.5, 0.9, 0.99])
    # The fewer the sets, the farther an ordinary new one may lie beyond them all.
    quantiles[[0, -1]] *= (quantiles[[0, -1]] / quantiles[[1, -2]]) ** (_FEW_SETS / len(sizes))
    steps = np.log2(quantiles) * _SIZE_STEPS
    coarse = 2 ** (np.concatenate([np.floor(steps[:2]), steps[2:3], np.ceil(steps[3:])]) / _SIZE_STEPS)
    is_shared = np.count_nonzero(sizes[:, None] == quantiles, axis=0) >= LEAST_OWNERS
    return np.sort(np.where(is_shared, quantiles, coarse)).tolist()


def _profiles(seen: AnomalyStatistics, profiler: Profiler, norms: CellNorms) -> Profiles:
    """Of the usual rows, so that one wild row makes no odd group. Cells that were not known have been drawn."""
    is_usual = tf.broadcast_to(seen.rows.is_usual[:, None], tf.shape(seen.rows.values))
    usual, surprises = Rows(seen.rows.values, is_usual, Segments.of_sizes(seen.sets.size).owner), seen.cell_surprises
    return profiler.profiles(
        usual, None if surprises is None else tf.minimum(floats(surprises) - norms.surprises, _MOST_EXCESS)
    )
