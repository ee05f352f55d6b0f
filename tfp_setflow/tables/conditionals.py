"""Each cell's law, given its row's outlook and the cells that come before it in an order of the columns."""

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import BODY, Cells
from tfp_setflow.distributions.column_laws import IMPOSSIBLE, ColumnLaws
from tfp_setflow.networks.dense import exact_matmul, soft_bound
from tfp_setflow.tables.classical import FARTHEST, regression
from tfp_setflow.tables.context import COLUMN_FEATURES, MOST_COUNTED, Outlook
from tfp_setflow.tables.network import by_column

if TYPE_CHECKING:
    from tfp_setflow.tables.row_model import RowModel

ANCHORS = (0, 0, 1)  # further components, which start at the neighbour before (0) or after (1) a row
_NARROWEST = (-4.6, -9.0)  # log-deviations. Without a grid, a density could otherwise spike on tied values.


def count_inputs(has_neighbors: bool) -> dict[str, int]:
    """What the network reads of a cell besides its value, what it is told of a column, and its gains."""
    return {
        "residuals": 1 + 4 * has_neighbors,
        "statistics": 1 + COLUMN_FEATURES + 6 * has_neighbors,
        "gains": 3 + 3 * has_neighbors,
    }


class Chain:
    def __init__(self, model: "RowModel", order: tf.Tensor, in_sequence: tf.Tensor) -> None:
        self._model, self.order, ranks = model, order, tf.math.invert_permutation(order)
        coefficients, remaining = regression(model.classical.correlation, order)
        self._coefficients, self._remaining = tf.cast(coefficients, tf.float32), tf.cast(remaining, tf.float32)[:, None]
        self._sees = tf.cast(ranks[:, None] > ranks, tf.float32)
        # A row's neighbours give its key away, unless it is the next in a sequence.
        after_key = (ranks - tf.gather(ranks, tf.maximum(model.key, 0)))[:, None, None]
        self._knows_neighbors, self._shows_neighbors = (after_key > 0) | in_sequence, (after_key >= 0) | in_sequence

    def laws(self, outlook: Outlook, cells: Cells, span: slice | None = None) -> ColumnLaws:
        """Of all columns, or of those in a `span`. The network's outputs are departures from the classical model."""
        model, neighbors, free = self._model, outlook.neighbors, self._model.sizes.components
        residual = tf.cast((cells.place - outlook.mean) / outlook.deviation, tf.float32)
        hidden = model.network.hidden(self._inputs(outlook, cells, residual, span))
        outputs = by_column(hidden, _own(model.network.head(tf.float32), span))
        logits, shifts, stretches, gains = tf.split(outputs, [model.components] * 3 + [-1], -1)

        is_body, coefficients = (
            tf.cast(cells.is_known & (cells.level == BODY), tf.float32),
            _own(self._coefficients, span),
        )
        linear = exact_matmul(coefficients, is_body * tf.clip_by_value(residual, -FARTHEST, FARTHEST))[..., None]
        spread = tf.sqrt(tf.square(_own(self._remaining, span)) + tf.square(coefficients) @ (1 - is_body))[..., None]
        anchors = tf.tile(linear * (1 + gains[..., :1]), [1, 1, free])
        if neighbors:
            beside, _ = _filled(_own(neighbors.residuals, span), _own(self._knows_neighbors, span))
            anchors = tf.concat([anchors, tf.gather(beside, ANCHORS, axis=-1)], -1)
        log_weights, means, log_deviations = (
            _own(each, span) for each in tf.unstack(tf.cast(model.classical.noise, tf.float32))
        )
        narrowest = _own(np.array(_NARROWEST, np.float32)[model.scales.has_cells * 1][..., None], span)
        return ColumnLaws(
            self._log_levels(outlook, hidden, gains[..., 1:], span),
            _own(outlook.mean, span),
            _own(outlook.deviation, span),
            tf.nn.log_softmax(log_weights + logits),
            anchors + spread * (means + shifts),
            tf.maximum(tf.math.log(spread) + log_deviations + soft_bound(stretches, 10), narrowest),
        )

    def _inputs(self, outlook: Outlook, cells: Cells, residual: tf.Tensor, span: slice | None) -> tf.Tensor:
        model, own, vector = self._model, _own(outlook.statistics, span), outlook.vector
        changes, statistics = [tf.asinh(residual)[..., None]], [tf.ones_like(own[..., :1]), own]
        if neighbors := outlook.neighbors:
            beside, is_there = _filled(neighbors.residuals, self._shows_neighbors)
            steps = residual[..., None] - beside
            changes += [is_there * tf.asinh(3 * steps), is_there * tf.cast(steps == 0, tf.float32)]
            beside, is_there = _filled(_own(neighbors.residuals, span), knows := _own(self._knows_neighbors, span))
            places = own[..., :1] + beside * tf.cast(_own(outlook.deviation, span), tf.float32)[..., None]
            statistics += [is_there, tf.asinh(beside), is_there * tf.asinh(places)]
            vector += tf.cast(knows, tf.float32) * neighbors.vector
        changes = tf.concat(changes, -1) * tf.cast(cells.is_number, tf.float32)[..., None]
        features = tf.concat([model.scales.features(cells, model.sizes.waves), changes], -1)
        shown = model.network.shown(cells.level, cells.is_known, features)
        earlier = _own(self._sees, span) @ tf.reshape(shown, [len(model.columns), -1])
        inputs = tf.concat(statistics, -1) @ _own(model.network.statistics(tf.float32), span) + vector
        return inputs + tf.reshape(earlier, tf.shape(inputs))

    def _log_levels(self, outlook: Outlook, hidden: tf.Tensor, gains: tf.Tensor, span: slice | None) -> list[tf.Tensor]:
        """A level that the set, a neighbour or a tied row has shown gains or loses by as much as the network says."""
        model, runs, results = self._model, self._model.runs, []
        counts, priors = (
            runs.within(outlook.counts, span),
            runs.cut(tf.cast(model.classical.pseudo_counts, tf.float32), span),
        )
        marks = [[tf.sign(count), tf.math.log1p(tf.minimum(count, MOST_COUNTED))] for count in counts]
        if neighbors := outlook.neighbors:
            knows = tf.cast(_own(self._knows_neighbors, span), tf.float32)
            gains = tf.concat([gains[..., :2], knows * gains[..., 2:]], -1)
            beside, tied = runs.split(_own(neighbors.levels, span), span), runs.within(neighbors.tied_counts, span)
            for own, levels, ties, size in zip(marks, beside, tied, runs.levels, strict=True):
                own += [*(tf.one_hot(each, size) for each in tf.unstack(levels, 2, -1)), tf.sign(ties)]
        heads = runs.within([head(tf.float32) for head in model.network.level_heads], span)
        parts = counts, priors, marks, heads, runs.split(hidden, span), runs.split(gains, span)
        for count, prior, own, head, inputs, gain in zip(*parts, strict=True):
            terms = [tf.where(prior > 0, tf.math.log(prior + count), IMPOSSIBLE), by_column(inputs, head)]
            terms += [mark * each for mark, each in zip(own, tf.split(gain, len(own), -1), strict=True)]
            results.append(tf.nn.log_softmax(tf.add_n(terms)))
        return results


def _own(tensor: Any, span: slice | None) -> tf.Tensor:
    return tensor if span is None else tf.convert_to_tensor(tensor)[span]


def _filled(residuals: tf.Tensor, is_allowed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """With 0 for those that are absent or not allowed, and 1 for the others."""
    is_there = ~tf.math.is_nan(residuals) & is_allowed
    return tf.where(is_there, tf.clip_by_value(residuals, -1e3, 1e3), 0), tf.cast(is_there, tf.float32)
