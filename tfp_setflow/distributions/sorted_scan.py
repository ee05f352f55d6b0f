"""A law of sets that sorts them and predicts each entity from those before it, after FlowScan (Bender et al., 2020)."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context
from tfp_setflow.bijectors.normal_mixture import logsumexp
from tfp_setflow.distributions.entity_law import DependentLaw
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.networks.pooling import set_size
from tfp_setflow.networks.scan import Logistics, Past, ScanNetwork


class SortedScan(DependentLaw):
    """p(X) = p(X sorted by its first coordinate) / n!, with an autoregressive mixture for the sequence.

    The first coordinate's components are cut off below the previous entity's. So no mass falls on unsorted
    sequences and the density is exact. Scoring is parallel over entities; sampling takes one step for each.
    """

    def __init__(
        self, entity_size: int, window: int = 16, width: int = 128, summary: int = 32, dtype: str = "float32"
    ) -> None:
        super().__init__(entity_size, dtype)
        self._network = ScanNetwork(entity_size, window, width, summary, dtype)
        self._window = window
        self._summary = summary
        self.layers = (self._network,)

    def log_prob(self, entities: tf.Tensor, context: Context) -> tf.Tensor:
        if context.adapting:
            self._network.sizes.adapt(context.mask)
        order = _sorting(entities, context.mask)
        rows = tf.gather(entities, order, batch_dims=1)
        mask = tf.gather(context.mask, order, batch_dims=1)
        size = set_size(mask)
        padded = tf.pad(rows, [[0, 0], [self._window, 0], [0, 0]])
        latest_first = np.arange(self._window, dtype=np.int32)[::-1]

        def score(rows: tf.Tensor, total: tf.Tensor, ranks: tf.Tensor) -> list[tf.Tensor]:
            recent = tf.gather(padded, ranks[0, :, None] + latest_first, axis=1)
            rank = tf.cast(ranks, rows.dtype)[..., None] + tf.zeros_like(rows[..., :1])
            return [self._log_prob_given(Past(recent, total, rank, size[:, None, None]), rows)]

        totals = tf.cumsum(self._network.embed(rows), 1, exclusive=True)
        ranks = tf.range(tf.shape(rows)[1])[None]
        (scores,) = in_blocks(score, [rows, totals, ranks], 1, context.block)
        return tf.reduce_sum(tf.where(mask > 0, scores, 0), -1) - tf.math.lgamma(size + 1)

    def _log_prob_given(self, past: Past, rows: tf.Tensor) -> tf.Tensor:
        hidden = self._network(past)
        total = 0
        for axis in range(self.entity_size):
            mixture = self._network.mixture(past, hidden, rows[..., :axis])
            residual = (rows[..., axis, None] - mixture.location) * tf.exp(-mixture.log_scale)
            terms = mixture.log_weight - mixture.log_scale - tf.nn.softplus(residual) - tf.nn.softplus(-residual)
            if axis == 0:
                terms -= _log_mass_left(mixture, past)
            total += logsumexp(terms)
        return total

    def sample(self, sizes: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        count = tf.size(sizes)
        length = tf.reduce_max(sizes)
        epsilon = np.finfo(self.dtype.as_numpy_dtype).eps
        shape = [length, count, 2 * self.entity_size + 1]  # two numbers a coordinate, and one that shuffles the set
        draws = tf.random.stateless_uniform(shape, seed, epsilon, 1 - epsilon, self.dtype, alg="philox")

        size = tf.cast(sizes, self.dtype)[:, None]
        start = Past(
            recent=tf.zeros([count, self._window, self.entity_size], self.dtype),
            total=tf.zeros([count, self._summary], self.dtype),
            rank=tf.zeros_like(size),
            size=size,
        )

        # Only the rows are kept from each step, which tf.scan cannot do.
        def add_row(index: tf.Tensor, past: Past, rows: tf.TensorArray) -> tuple[tf.Tensor, Past, tf.TensorArray]:
            row = self._sample_given(past, draws[index])
            recent = tf.concat([row[:, None], past.recent[:, :-1]], 1)
            past = Past(recent, past.total + self._network.embed(row), past.rank + 1, past.size)
            past = tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), past, start)
            return index + 1, past, rows.write(index, row)

        no_rows = tf.TensorArray(self.dtype, length)
        _, _, rows = tf.while_loop(lambda index, *_: index < length, add_row, (0, start, no_rows))
        sorted_sets = tf.transpose(rows.stack(), [1, 0, 2])
        keys = tf.where(tf.sequence_mask(sizes, length), tf.transpose(draws[..., -1]), 2)  # Padding stays last.
        sets = tf.gather(sorted_sets, tf.argsort(keys), batch_dims=1)
        return tf.ensure_shape(sets, [None, None, self.entity_size])

    def _sample_given(self, past: Past, draws: tf.Tensor) -> tf.Tensor:
        """The next entity of each set. Of a coordinate's two uniform draws, one places it and one picks a component."""
        hidden = self._network(past)
        row = draws[:, :0]
        for axis in range(self.entity_size):
            mixture = self._network.mixture(past, hidden, row)
            log_survival = tf.math.log(draws[:, 2 * axis, None])
            if axis == 0:
                log_survival += _log_mass_left(mixture, past)
            values = mixture.location + tf.exp(mixture.log_scale) * tfp.math.softplus_inverse(-log_survival)
            is_passed = tf.cumsum(tf.exp(mixture.log_weight[:, :-1]), -1) < draws[:, 2 * axis + 1, None]
            component = tf.reduce_sum(tf.cast(is_passed, tf.int32), -1, keepdims=True)
            row = tf.concat([row, tf.gather(values, component, batch_dims=1)], -1)
        return row


def _log_mass_left(mixture: Logistics, past: Past) -> tf.Tensor:
    """The log of each component's mass above the latest entity's first coordinate."""
    residual = (past.recent[..., 0, :1] - mixture.location) * tf.exp(-mixture.log_scale)
    return tf.where(past.rank > 0, -tf.nn.softplus(residual), 0)


def _sorting(entities: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Row indices by first coordinate, padding last. Later coordinates break ties, so the rows' order never does."""
    order = tf.broadcast_to(tf.range(tf.shape(mask)[1]), tf.shape(mask))
    for column in reversed(tf.unstack(entities, axis=-1)):
        keys = tf.gather(tf.where(mask > 0, column, np.inf), order, batch_dims=1)
        order = tf.gather(order, tf.argsort(keys, stable=True), batch_dims=1)
    return order
