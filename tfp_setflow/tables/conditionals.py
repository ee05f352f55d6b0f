"""The columns' conditionals: each cell's law, given its row's context and the cells that come before it in its row.

    p(row | context) = product over the columns c, in some order, of p(cell c | earlier cells, context)

A cell's *residual* is its scaled value in deviations from the mean that its context predicts. The classical model
regresses it on the earlier residuals, and leaves a mixture of normals. The network gives departures from that law, so
that an untrained model is the classical one. One network serves every order of the columns.

Where a mixed model applies, its mean and deviation take the place of the context's and of that regression. It does not
apply to the order column, or to a cell that is not told its row's time or stratum.
"""

import functools

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import BODY, OPEN, Cells
from tfp_setflow.distributions.column_laws import IMPOSSIBLE, ColumnLaws
from tfp_setflow.networks.dense import exact_matmul, soft_bound
from tfp_setflow.tables.classical import NoiseMixture, residual_regression
from tfp_setflow.tables.context import MOST_COUNTED, Neighbors, RowContext
from tfp_setflow.tables.layout import in_span
from tfp_setflow.tables.mixed.parameters import FARTHEST
from tfp_setflow.tables.mixed.prediction import MixedLaws, mixed_laws, with_atoms_weighed
from tfp_setflow.tables.network import NEIGHBOR_OF_COMPONENT, Departures, RowLayers, by_column

# Floors of a component's log-deviation. Without a grid, a density could otherwise spike on tied values.
_LEAST_LOG_DEVIATION = -4.6
_LEAST_LOG_DEVIATION_ON_GRID = -9.0
_MOST_LOG_STRETCH = 10
_FARTHEST_NEIGHBOR = 1e3  # in deviations
_SAFETY_WEIGHT = 1e-5
# An answer may lie this far past the fitted values, in their deviations, or past so many of its own from its mean.
_MARGIN = 0.25
_PLAUSIBLE_DEVIATIONS = 2.5


class ColumnConditionals:
    """The conditionals for one `order` of the sorted columns."""

    def __init__(self, layers: RowLayers, order: tf.Tensor, in_sequence: tf.Tensor) -> None:
        self._row_layers = layers
        self.order = order
        coefficients, deviations = residual_regression(layers.classical.correlation, order)
        self._coefficients = tf.cast(coefficients, tf.float32)  # [columns, columns]
        self._unexplained = tf.cast(deviations, tf.float32)[:, None]
        ranks = tf.math.invert_permutation(order)
        self._ranks = ranks
        self._in_sequence = in_sequence
        self._is_earlier = tf.cast(ranks[:, None] > ranks, tf.float32)  # [columns, columns]

        # A row's neighbours give its value in the order column away, unless the row is the next in a sequence. So only
        # the later columns may know them. The order column's own cell, which just those see, may be compared with them.
        order_column_rank = tf.gather(ranks, tf.maximum(layers.order_column, 0))
        self._knows_neighbors = (ranks > order_column_rank)[:, None, None] | in_sequence
        self._is_compared_with_neighbors = (ranks >= order_column_rank)[:, None, None] | in_sequence

    @classmethod
    def with_last(cls, layers: RowLayers, is_last: tf.Tensor, in_sequence: tf.Tensor) -> "ColumnConditionals":
        """For the model's default order, with some columns moved to its end.

        Of the others, a mixed model gets the categories first, since it reads just those that precede all numbers.
        """
        order = layers.default_order()
        groups = tf.cast(is_last, tf.int32)
        if layers.mixed:
            is_first = layers.is_order_column() | layers.layout.scales.is_listed[:, 0]
            groups = tf.where(is_first & ~is_last, -1, groups)
        moved = tf.argsort(tf.gather(groups, order), stable=True)
        return cls(layers, tf.gather(order, moved), in_sequence)

    def laws(self, context: RowContext, cells: Cells, span: slice | None = None) -> ColumnLaws:
        """The laws of the cells of all columns, or of those in a span."""
        network = self._row_layers.network
        predicted, spread = self._regression(cells, context.residuals(cells.place[..., None])[..., 0], span)
        noise = NoiseMixture(*(in_span(tf.cast(part, tf.float32), span) for part in self._row_layers.classical.noise))
        mixed = None
        if self._row_layers.mixed and context.mixed:
            order_column = self._row_layers.order_column
            mixed = mixed_laws(self._row_layers.mixed, context.mixed, cells, order_column, self._ranks)
            context = _with_mixed_laws(context, mixed)
            applies = in_span(mixed.applies, span)[..., None]
            predicted = tf.where(applies, 0.0, predicted)
            spread = tf.where(applies, 1.0, spread)
            noise = NoiseMixture(*map(functools.partial(tf.where, applies), self._mixed_noise(mixed, span), noise))
            cells = self._row_layers.mixed.as_fitted(cells, order_column)

        hidden = network.hidden(self._network_inputs(context, cells, span))
        departures = network.departures(hidden, span)
        if mixed:
            departures = self._trusted(departures, mixed, span)
        centers = tf.tile(predicted * (1 + departures.regression_gain), [1, 1, self._row_layers.sizes.components])
        if context.neighbors is not None:
            neighbor_residuals, _ = self._known_neighbors(context, context.neighbors, span)
            centers = tf.concat([centers, tf.gather(neighbor_residuals, NEIGHBOR_OF_COMPONENT, axis=-1)], -1)

        log_stretches = soft_bound(departures.log_stretches, _MOST_LOG_STRETCH)
        log_deviations = tf.math.log(spread) + noise.log_deviations + log_stretches
        floors = np.where(self._row_layers.layout.scales.has_cells, _LEAST_LOG_DEVIATION_ON_GRID, _LEAST_LOG_DEVIATION)
        return ColumnLaws(
            self._log_levels(context, mixed, hidden, departures.level_gains, span),
            in_span(context.mean, span),
            in_span(context.deviation, span),
            tf.nn.log_softmax(noise.log_weights + departures.logits),
            centers + spread * (noise.means + departures.shifts),
            tf.maximum(log_deviations, in_span(floors.astype(np.float32)[..., None], span)),
        )

    def scored_laws(self, context: RowContext, cells: Cells) -> ColumnLaws:
        """The `laws` of all columns, as they score cells. No draw and no filled value comes from their safety."""
        laws = self.laws(context, cells)
        return _with_safety(laws, context.mean, context.deviation) if context.mixed else laws

    def plausible_ends(self, laws: ColumnLaws, span: slice) -> tf.Tensor:
        """[2, columns, rows]: the places between which a gap's value is sought.

        They lie a little beyond the fitted values, or beyond the law's bulk if that is farther out, as with a trend.
        """
        if not self._row_layers.sizes.keeps_to_range:
            return tf.zeros_like(laws.origin) + np.array([-OPEN, OPEN])[:, None, None]
        scales = self._row_layers.layout.scales
        least, greatest = tf.unstack(scales.seen_ends()[:, span], 2)
        lowest, highest = tf.unstack(scales.possible_ends()[:, span], 2)
        lower = tf.minimum(least, laws.origin - _PLAUSIBLE_DEVIATIONS * laws.unit) - _MARGIN
        upper = tf.maximum(greatest, laws.origin + _PLAUSIBLE_DEVIATIONS * laws.unit) + _MARGIN
        return tf.stack([tf.maximum(lower, lowest), tf.minimum(upper, highest)])

    def _trusted(self, departures: Departures, mixed: MixedLaws, span: slice | None) -> Departures:
        """The departures, with less say in the part of a cell's spread that is unusual.

        The network has seen no later times. Of sets that lack a column it has seen so few that it learns them by heart,
        so there it may move a law, but hardly narrow it.
        """
        trust = in_span(tf.where(mixed.applies, tf.sqrt(mixed.usual_share), 1), span)[..., None]
        of_places = tf.where(mixed.is_later[:, None], trust, 1)
        of_shape = tf.where(self._in_sequence, of_places, trust)
        return departures._replace(
            logits=of_shape * departures.logits,
            shifts=of_places * departures.shifts,
            log_stretches=of_shape * departures.log_stretches,
        )

    def _mixed_noise(self, mixed: MixedLaws, span: slice | None) -> NoiseMixture:
        """The components at a row's neighbours start with little weight, since the mixed model has read those rows."""
        count = self._row_layers.sizes.neighbor_components
        log_weight = tf.where(self._row_layers.order_column >= 0, -4.0, -50.0)
        parts = zip(mixed.noise, (log_weight, 0.0, -1.0), strict=True)
        padding = [[0, 0], [0, 0], [0, count]]
        return NoiseMixture(*(tf.pad(in_span(part, span), padding, constant_values=value) for part, value in parts))

    def _regression(self, cells: Cells, residuals: tf.Tensor, span: slice | None) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and the deviation [columns, rows, 1] of each residual, given the earlier ones."""
        is_body = tf.cast(cells.is_known & (cells.level == BODY), tf.float32)
        coefficients = in_span(self._coefficients, span)
        predicted = exact_matmul(coefficients, is_body * tf.clip_by_value(residuals, -FARTHEST, FARTHEST))
        # What an earlier cell without a number would have explained stays uncertain.
        variance = tf.square(in_span(self._unexplained, span)) + tf.square(coefficients) @ (1 - is_body)
        return predicted[..., None], tf.sqrt(variance)[..., None]

    def _network_inputs(self, context: RowContext, cells: Cells, span: slice | None) -> tf.Tensor:
        """[columns, rows, width]: the sum of what a cell is told of its column, its set and the earlier cells."""
        kernel = in_span(self._row_layers.network.statistics(tf.float32), span)
        of_set = context.embedding
        if context.neighbors is not None:
            of_set += tf.cast(in_span(self._knows_neighbors, span), tf.float32) * context.neighbors.embedding
        inputs = self._column_features(context, span) @ kernel + of_set

        embedded = self._embed_cells(context, cells)
        earlier = in_span(self._is_earlier, span) @ tf.reshape(embedded, [self._row_layers.layout.count, -1])
        return inputs + tf.reshape(earlier, tf.shape(inputs))

    def _column_features(self, context: RowContext, span: slice | None) -> tf.Tensor:
        """What the other rows show in each cell's column."""
        statistics = in_span(context.statistics, span)
        features = [tf.ones_like(statistics[..., :1]), statistics]
        if context.neighbors is not None:
            residuals, is_there = self._known_neighbors(context, context.neighbors, span)
            mean = tf.cast(in_span(context.mean, span), tf.float32)[..., None]
            deviation = tf.cast(in_span(context.deviation, span), tf.float32)[..., None]
            features += [is_there, tf.asinh(residuals), is_there * tf.asinh(mean + residuals * deviation)]
        return tf.concat(features, -1)

    def _embed_cells(self, context: RowContext, cells: Cells) -> tf.Tensor:
        """[columns, rows, width]: what each cell tells the later cells of its row."""
        residuals = context.residuals(cells.place[..., None])
        comparisons = [tf.asinh(residuals)]
        if context.neighbors is not None:
            of_neighbors, is_there = _masked(
                context.residuals(context.neighbors.scaled), self._is_compared_with_neighbors
            )
            steps = residuals - of_neighbors
            comparisons += [is_there * tf.asinh(3 * steps), is_there * tf.cast(steps == 0, tf.float32)]
        residual_features = tf.concat(comparisons, -1) * tf.cast(cells.is_number, tf.float32)[..., None]
        value_features = self._row_layers.layout.scales.features(cells, self._row_layers.sizes.waves)
        return self._row_layers.network.shown(cells, tf.concat([value_features, residual_features], -1))

    def _known_neighbors(
        self, context: RowContext, neighbors: Neighbors, span: slice | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return _masked(in_span(context.residuals(neighbors.scaled), span), in_span(self._knows_neighbors, span))

    def _log_levels(
        self, context: RowContext, mixed: MixedLaws | None, hidden: tf.Tensor, gains: tf.Tensor, span: slice | None
    ) -> list[tf.Tensor]:
        """The log-probabilities [columns, rows, levels] of each group of columns.

        They start as the Dirichlet-multinomial's. The network adds a logit, and weighs each sign of a level by a gain.
        """
        groups = self._row_layers.layout.groups
        counts = groups.within(context.level_counts, span)
        signs = [[tf.sign(count), tf.math.log1p(tf.minimum(count, MOST_COUNTED))] for count in counts]
        if context.neighbors is not None:
            set_gains, neighbor_gains = tf.split(gains, [len(signs[0]), -1], -1)
            knows_neighbors = tf.cast(in_span(self._knows_neighbors, span), tf.float32)
            gains = tf.concat([set_gains, knows_neighbors * neighbor_gains], -1)
            pairs = zip(signs, self._neighbor_signs(context.neighbors, span), strict=True)
            signs = [of_set + of_neighbors for of_set, of_neighbors in pairs]

        priors = groups.split_levels(tf.cast(self._row_layers.classical.pseudo_counts, tf.float32), span)
        weights = [prior + count for prior, count in zip(priors, counts, strict=True)]
        if self._row_layers.mixed and mixed:
            weights = with_atoms_weighed(self._row_layers.mixed, mixed, priors, weights, span)
        heads = groups.within([head(tf.float32) for head in self._row_layers.network.level_heads], span)
        hidden_by_group = groups.split(hidden, span)
        gains_by_group = groups.split(gains, span)
        log_levels = []
        for group, prior in enumerate(priors):
            classical = tf.where(prior > 0, tf.math.log(weights[group]), IMPOSSIBLE)
            logits = by_column(hidden_by_group[group], heads[group])
            own_gains = tf.split(gains_by_group[group], len(signs[group]), -1)
            weighed = [sign * gain for sign, gain in zip(signs[group], own_gains, strict=True)]
            log_levels.append(tf.nn.log_softmax(tf.add_n([classical, logits, *weighed])))
        return log_levels

    def _neighbor_signs(self, neighbors: Neighbors, span: slice | None) -> list[list[tf.Tensor]]:
        """For each group, whether the row before, the row after and any tied row have each level."""
        groups = self._row_layers.layout.groups
        levels = groups.split(in_span(neighbors.levels, span), span)
        tied_counts = groups.within(neighbors.tied_level_counts, span)
        signs = []
        for pair, tied, level_count in zip(levels, tied_counts, groups.level_counts, strict=True):
            before, after = tf.unstack(pair, 2, -1)
            signs.append([tf.one_hot(before, level_count), tf.one_hot(after, level_count), tf.sign(tied)])
        return signs


def _with_mixed_laws(context: RowContext, mixed: MixedLaws) -> RowContext:
    """With their means and deviations where they apply, and with statistics that tell the network of those."""
    mean = tf.where(mixed.applies, mixed.mean, context.mean)
    deviation = tf.where(mixed.applies, mixed.deviation, context.deviation)
    told = [tf.cast(mixed.applies, tf.float32), tf.cast(tf.asinh(mean), tf.float32), 1 - mixed.usual_share]
    statistics = tf.concat([context.statistics, tf.stack(told, -1)], -1)
    return context._replace(mean=mean, deviation=deviation, statistics=statistics)


def _with_safety(laws: ColumnLaws, mean: tf.Tensor, deviation: tf.Tensor) -> ColumnLaws:
    """With a faint further component of that mean and deviation, which know nothing of time or of other columns.

    A mixed model can be all but certain, as of a product of two columns. One mistyped cell would then outweigh a table.
    """

    def appended(of_components: tf.Tensor, further: tf.Tensor) -> tf.Tensor:
        return tf.concat([of_components, tf.cast(further, tf.float32)[..., None]], -1)

    return laws._replace(
        log_weights=appended(laws.log_weights + np.log1p(-_SAFETY_WEIGHT), 0 * mean + np.log(_SAFETY_WEIGHT)),
        means=appended(laws.means, (mean - laws.origin) / laws.unit),
        log_deviations=appended(laws.log_deviations, tf.math.log(deviation / laws.unit)),
    )


def _masked(residuals: tf.Tensor, is_allowed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The neighbours' residuals with 0 for those that are absent or not allowed, and a mask that is 1 for the rest."""
    is_there = ~tf.math.is_nan(residuals) & is_allowed
    clipped = tf.clip_by_value(residuals, -_FARTHEST_NEIGHBOR, _FARTHEST_NEIGHBOR)
    return tf.where(is_there, clipped, 0), tf.cast(is_there, tf.float32)
