"""Each number's law under a mixed model, given its set's state and the earlier numbers of its row.

A row's numbers are jointly normal. In the order of its cells, one Cholesky factor gives the law of each given those
before it. A number that is absent gets so much noise that it tells the later ones nothing.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import FIRST_LISTED, Cells
from tfp_setflow.columns.segments import to_float64
from tfp_setflow.tables.classical import NoiseMixture
from tfp_setflow.tables.layout import in_span
from tfp_setflow.tables.mixed.layer import MixedLayer, Readings, State
from tfp_setflow.tables.mixed.parameters import FARTHEST
from tfp_setflow.tables.mixed.states import advanced

_ABSENT_VARIANCE = 1e14
_ATOM_FREEDOM = 10  # of the Student's t by which atoms are weighed, so that none becomes impossible


class MixedContext(NamedTuple):
    """What the rest of its set tells a row. The last two are [columns, rows, numbers], of a category's effect."""

    state: State
    level_means: tf.Tensor
    level_variances: tf.Tensor


class MixedLaws(NamedTuple):
    """All are [columns, rows], and mean nothing where the model does not apply."""

    applies: tf.Tensor
    mean: tf.Tensor  # float64, on the column's scale
    deviation: tf.Tensor
    usual_share: tf.Tensor  # of the variance, that a cell has even when its set is well known
    is_later: tf.Tensor  # [rows]: whether its time is past the fitted ones
    noise: NoiseMixture  # [columns, rows, components]


def level_effects(
    layer: MixedLayer, pseudo_counts: tf.Tensor, level_counts: list[tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and the variance of each category's effect, by how often the row's set has shown each level."""
    groups = layer.layout.groups
    effects = layer.model.shared.of_levels
    powers = groups.split(tf.concat([effects, tf.square(effects)], 2), None)
    moments = []
    for prior, counts, of_group in zip(groups.split_levels(pseudo_counts, None), level_counts, powers, strict=True):
        weights = prior + to_float64(counts)
        shares = weights / tf.reduce_sum(weights, 2, keepdims=True)
        levels = min(shares.shape[2], layer.most_levels)
        moments.append(shares[..., :levels] @ of_group[:, :levels])
    means, squares = tf.split(tf.concat(moments, 0), 2, 2)
    return means, tf.maximum(squares - tf.square(means), 0)


def mixed_laws(
    layer: MixedLayer, context: MixedContext, cells: Cells, order_column: tf.Tensor, ranks: tf.Tensor
) -> MixedLaws:
    """`ranks` are the columns' places in the order. The numbers are told the categories that precede them all."""
    model = layer.model
    numbers = layer.numbers
    number_ranks = tf.gather(ranks, numbers)
    first_rank = tf.reduce_min(tf.where(numbers == order_column, layer.layout.count, number_ranks))
    levels = tf.where((ranks < first_rank)[:, None], layer.levels(cells), -1)
    is_untold = to_float64(levels < 0)[..., None]
    effects = tf.reduce_sum(layer.effects_of(levels) + is_untold * context.level_means, 0)
    readings = layer.read(cells, order_column, levels, effects)

    state = advanced(model, context.state, readings.time) if layer.may_have_time else context.state
    covariance = state.covariance[:, : len(numbers), : len(numbers)] + model.covariances.noise
    covariance += tf.linalg.diag(tf.reduce_sum(is_untold * context.level_variances, 0))
    level, variance = _given_earlier(state.mean[:, : len(numbers), 0], covariance, readings, number_ranks)

    def by_column(of_numbers: tf.Tensor) -> tf.Tensor:
        """A column of categories repeats some number's."""
        return tf.gather(of_numbers, np.maximum(np.cumsum(~layer.is_listed) - 1, 0))

    time_rank = tf.where(order_column >= 0, tf.gather(ranks, tf.maximum(order_column, 0)), -1)
    applies = by_column(tf.transpose(readings.applies)) & (~layer.is_listed & (ranks > time_rank))[:, None]
    usual_share = tf.cast(by_column(tf.transpose(tf.minimum(model.usual_variances / variance, 1))), tf.float32)
    usual_share *= tf.cast(applies, tf.float32)
    noise = NoiseMixture(*map(by_column, tf.unstack(tf.cast(model.noise, tf.float32))))
    return MixedLaws(
        applies,
        by_column(tf.transpose(readings.origin + readings.unit * level)),
        by_column(tf.transpose(readings.unit * tf.sqrt(variance))),
        usual_share,
        readings.time > 1,
        _with_normal_rest(noise, usual_share[..., None]),
    )


def with_atoms_weighed(
    layer: MixedLayer, laws: MixedLaws, priors: list[tf.Tensor], weights: list[tf.Tensor], span: slice | None
) -> list[tf.Tensor]:
    """Shares out anew the `weights` [columns, rows, levels] of the levels that the model reads, in each group.

    By Bayes' rule, an atom's share is its prior's times how much likelier the cell's law makes its place than the
    column's own, which is about standard normal. So a round number is likely just where the law is.
    """
    is_read, places, variances = layer.levels_read
    if not is_read[:, FIRST_LISTED:].any():
        return weights
    groups = layer.layout.groups
    is_atom = is_read & (np.arange(is_read.shape[1]) >= FIRST_LISTED)
    of_levels = [
        groups.split_levels(tf.constant(part, tf.float32), span)
        for part in (1.0 * is_read, 1.0 * is_atom, places, variances)
    ]
    of_cells = [
        groups.split(tf.cast(in_span(part, span), tf.float32)[..., None], span)
        for part in (laws.applies, laws.mean, laws.deviation)
    ]

    def log_density(errors: tf.Tensor, variance: tf.Tensor | float) -> tf.Tensor:
        log_kernel = (_ATOM_FREEDOM + 1) * tf.math.log1p(tf.square(errors) / variance / _ATOM_FREEDOM)
        return -(log_kernel + tf.math.log(variance)) / 2

    weighed = []
    for prior, weight, *parts in zip(priors, weights, *of_levels, *of_cells, strict=True):
        reads, atoms, place, of_rounding, applies, mean, deviation = parts
        log_ratios = log_density(place - mean, tf.square(deviation) + of_rounding) - log_density(place, 1.0)
        shares = reads * prior * tf.exp(tf.clip_by_value(atoms * log_ratios, -30, 30))
        shares = tf.math.divide_no_nan(shares, tf.reduce_sum(shares, 2, keepdims=True))
        weighed.append(tf.where(applies * reads > 0, shares * tf.reduce_sum(reads * weight, 2, keepdims=True), weight))
    return weighed


def _given_earlier(
    mean: tf.Tensor, covariance: tf.Tensor, readings: Readings, ranks: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each number's mean and variance [rows, numbers], given those of lower ranks that are there."""
    order = tf.argsort(ranks)
    variance = tf.linalg.diag_part(covariance)
    farthest = FARTHEST * tf.sqrt(variance)
    errors = readings.is_there * tf.clip_by_value(readings.residuals - mean, -farthest, farthest)
    covariance += tf.linalg.diag(_ABSENT_VARIANCE * (1 - readings.is_there))
    root = tf.linalg.cholesky(tf.gather(tf.gather(covariance, order, axis=1), order, axis=2))
    standard = tf.linalg.triangular_solve(root, tf.gather(errors, order, axis=1)[..., None])
    of_earlier = root * np.tri(root.shape[-1], k=-1)
    shift = (of_earlier @ tf.clip_by_value(standard, -FARTHEST, FARTHEST))[..., 0]
    explained = tf.reduce_sum(tf.square(of_earlier), 2)
    unsorted = tf.math.invert_permutation(order)
    return mean + tf.gather(shift, unsorted, axis=1), variance - tf.gather(explained, unsorted, axis=1)


def _with_normal_rest(noise: NoiseMixture, share: tf.Tensor) -> NoiseMixture:
    """The usual errors have the fitted shape. What a new set or a later time adds to them is normal."""
    variances = 1 - share + share * tf.exp(2 * noise.log_deviations)
    return NoiseMixture(noise.log_weights + 0 * share, tf.sqrt(share) * noise.means, tf.math.log(variances) / 2)
