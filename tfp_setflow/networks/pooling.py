"""Permutation-invariant summaries of padded sets. A mask is [..., n], 1 for an entity and 0 for padding."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfp_setflow.networks.dense import MLP, Network, Parameter


def set_size(mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(mask, -1)


def masked_mean(entities: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """[..., n, D] to [..., 1, D]."""
    shares = mask / tf.maximum(set_size(mask), 1)[..., None]
    return tf.reduce_sum(shares[..., None] * entities, -2, keepdims=True)


def pool(
    embed: Callable[[tf.Tensor], tf.Tensor], entities: tf.Tensor, mask: tf.Tensor, block: int, with_max: bool = False
) -> list[tf.Tensor]:
    """The mean [sets, 1, width] of the entities' features and, of features that are not negative, their maximum.

    With a `block`, that many entities have their features at a time.
    """
    size = tf.maximum(set_size(mask), 1)[..., None, None]

    def reduce(entities: tf.Tensor, mask: tf.Tensor) -> list[tf.Tensor]:
        features = embed(entities)
        mean = tf.matmul(mask[..., None, :], features) / size  # A GPU would round a share, but not a 1.
        if not with_max:
            return [mean]
        return [mean, tf.reduce_max(features * mask[..., None], -2, keepdims=True)]

    def add_block(start: tf.Tensor, pooled: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        more = reduce(entities[:, start : start + block], mask[:, start : start + block])
        joined = [pooled[0] + more[0]]
        if with_max:
            joined.append(tf.maximum(pooled[1], more[1]))
        return start + block, [tf.ensure_shape(new, old.shape) for new, old in zip(joined, pooled, strict=True)]

    if not block:
        return reduce(entities, mask)
    length = tf.shape(mask)[1]
    first = reduce(entities[:, :block], mask[:, :block])
    _, pooled = tf.while_loop(lambda start, _: start < length, add_block, (block, first), parallel_iterations=1)
    return pooled


class SizeRange(Network):
    """The smallest and largest set size in the training data; networks are not trusted beyond them."""

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype)
        self.limits = Parameter([1, 2**20], dtype, trainable=False)

    def adapt(self, mask: tf.Tensor) -> None:
        self.limits.assign([tf.reduce_min(set_size(mask)), tf.reduce_max(set_size(mask))])

    def widen(self, sizes: tf.Tensor) -> None:
        seen = tf.concat([self.limits(sizes.dtype), sizes], 0)
        self.limits.assign([tf.reduce_min(seen), tf.reduce_max(seen)])

    def clamp(self, sizes: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(sizes, *tf.unstack(self.limits(sizes.dtype)))

    def call(self, dtype: tf.DType) -> tf.Tensor:
        return self.limits(dtype)


class DeepSet(Network):
    """rho(pool(phi(entity)), condition, log n).

    `pooling` is "mean" or "mean_max". The mean and log n together hold what a sum would, at any scale of n.
    """

    def __init__(
        self,
        entity_size: int,
        condition_size: int,
        entity_hidden: Sequence[int],
        set_hidden: Sequence[int],
        units: int,
        pooling: str,
        dtype: str,
        gain: float,
    ) -> None:
        super().__init__(dtype)
        self._with_max = {"mean": False, "mean_max": True}[pooling]
        width = entity_hidden[-1]
        self.phi = MLP([entity_size], entity_hidden[:-1], width, dtype, gain=1.0)
        pooled_sizes = [width, width if self._with_max else 0, condition_size, 1]
        self.rho = MLP(pooled_sizes, set_hidden, units, dtype, gain, activation="silu")
        self.sizes = SizeRange(dtype)

    def log_size(self, mask: tf.Tensor) -> tf.Tensor:
        """log n, clamped to the training range: [..., 1]."""
        return tf.math.log(self.sizes.clamp(set_size(mask)))[..., None]

    def call(self, entities: tf.Tensor, mask: tf.Tensor, condition: tf.Tensor, block: int) -> tf.Tensor:
        pooled = pool(lambda rows: tf.nn.relu(self.phi(rows)), entities, mask, block, self._with_max)
        mean = pooled[0][:, 0]
        peak = pooled[-1][:, 0]  # Without a maximum, `rho` ignores this input.
        # The factors bring a sparse mean and a maximum to about unit scale.
        return self.rho(3 * mean, 0.3 * peak, condition, 0.25 * self.log_size(mask) - 1)
