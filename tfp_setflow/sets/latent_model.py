"""A flow seen as a latent variable model: an encoder of z, a decoder of single entities, and a prior of z.

Such a flow's entities are independent given z, so some rows of a set say what to expect of the rest. This file finds
the posterior of z for a batch of sets by importance sampling, with the encoder q as the proposal:

    w_j = p(z_j) prod_i p(x_i | z_j) / q(z_j | X),    z_j drawn from q

The mean weight estimates the evidence p(X). Dividing a row's term out of the weights again gives its density given
the other rows. BRUNO has no z: its entities share the state of a Student-t process, and it has closed forms instead.
`posterior.py` asks this file about one set, and `batch_queries.py` about many.
"""

from typing import NamedTuple, cast

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, SetBijector, State, normal_log_prob
from tfp_setflow.bijectors.stack import compose
from tfp_setflow.columns.segments import to_float64
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.sets.graphs import FlowGraphs, batch_spec
from tfp_setflow.sets.padded_flow import BLOCK_ENTITIES, PaddedFlow
from tfp_setflow.tracing import traced
from tfp_setflow.training.batches import Batch

IMPOSSIBLE = -1e30  # This stands for a log-density that overflowed.
ENCODED_ROWS = 2048  # The encoder reads no more of a set than these.
NETWORK_INPUT_LIMIT = 30.0  # in deviations. What a network reads is clipped, so that a wild row cannot overflow it.

_LEAST_DRAWS = 8
_MOST_DRAWS = 256
_MOST_STRATIFIED_DRAWS = 64
_LEAST_EFFECTIVE_SHARE = 0.25  # of the draws, as the effective sample size after tempering
_TEMPERING_BISECTIONS = 36


class BatchPosterior(NamedTuple):
    """The posterior of each set of a batch. All but z is float64."""

    log_evidence: tf.Tensor  # [sets]: log p(the observed rows), or a lower bound
    held_out: tf.Tensor  # [sets, n]: log p(each row | the other observed rows)
    embedding: tf.Tensor  # [sets, G]: the posterior mean of the noise
    z: tf.Tensor  # [sets, draws, G], from the encoder
    noise: tf.Tensor  # [sets, draws, G]: the standard normal noise that the prior maps to those draws
    log_weights: tf.Tensor  # [sets, draws], normalised


class RowNoise(NamedTuple):
    """What the decoder makes of each row, given its set's z."""

    noise: tf.Tensor  # [sets, n, D]
    log_det: tf.Tensor  # [sets, n]
    log_prob: tf.Tensor  # [sets, n], under a standard normal base


class LatentModel:
    """Splits a flow's layers by their `roles`, and holds the graphs `infer` and `to_noise`."""

    def __init__(self, flow: PaddedFlow, graphs: FlowGraphs, roles: list[set[str]], is_stratified: bool) -> None:
        if flow.shifts_by_class:  # The encoder and the decoder both read the shifted entities.
            roles = [{"encoder", "decoder"}, *roles]

        def members_of(role: str) -> list[SetBijector]:
            return [member for member, own in zip(flow.members, roles, strict=True) if role in own]

        self.flow = flow
        self.graphs = graphs
        self.is_bruno = isinstance(flow.law, StudentTProcess)
        self._is_stratified = is_stratified
        self._encoder = members_of("encoder")
        self._decoder = members_of("decoder")
        self._prior = members_of("prior")

        batch = batch_spec(flow)
        z = tf.TensorSpec([None, flow.global_size], flow.dtype)
        infer = self._infer_exactly if self.is_bruno else self._infer_by_sampling
        self.infer = traced(infer, batch, tf.TensorSpec([], tf.int32))
        self.to_noise = traced(self._to_noise, z, batch.values, batch.condition)

    def count_draws(self, set_size: int | tf.Tensor, effort: int) -> tf.Tensor:
        """How many draws of z a set of this size gets. `effort` is rows times draws."""
        if not self.flow.global_size:
            return tf.constant(1)
        most = _MOST_STRATIFIED_DRAWS if self._is_stratified else _MOST_DRAWS
        return tf.clip_by_value(effort // set_size, _LEAST_DRAWS, most)

    def normal_draws(self, count: int | tf.Tensor) -> tf.Tensor:
        """[count, G], the same for every set. Stratified ones are a Latin hypercube sample."""
        shape = [count, self.flow.global_size]
        seed = tf.constant(0, tf.int64)
        normal = self.graphs.normal(shape, seed, 0)
        if not self._is_stratified:
            return normal
        strata = to_float64(tf.argsort(self.graphs.normal(shape, seed, 1), 0))
        uniform = 0.5 * tf.math.erfc(-np.sqrt(0.5) * to_float64(normal))
        return tf.cast(tf.math.ndtri((strata + uniform) / to_float64(count)), normal.dtype)

    def from_prior(self, noise: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        """The z that the prior makes of each row of standard normal `noise`, under one set's condition."""
        state, context = self._state_without_rows(noise, tf.repeat(condition, tf.shape(noise)[0], 0))
        state, _ = compose(self._prior[::-1], True, state, context)
        return state["global_noise"]

    def _infer_by_sampling(self, batch: Batch, draws: tf.Tensor) -> BatchPosterior:
        """Rows past a set's size are not padding here: they are scored, but not observed."""
        normal = self.normal_draws(draws)
        shift, scale = self._encode(batch)
        z = shift[:, None] + scale[:, None] * normal
        log_proposal = normal_log_prob(normal) - tf.reduce_sum(tf.math.log(scale), -1, keepdims=True)
        noise, log_prior, row_log_probs = self._score_draws(batch, z)

        is_observed = batch.mask()[:, None]
        log_weights = finite(log_prior - log_proposal) + tf.reduce_sum(tf.where(is_observed, row_log_probs, 0), -1)
        tempered = _tempered(log_weights)
        # A new row's density is the weighted mean of p(x | z). An observed row's is the harmonic mean, which divides
        # its term out of the weights.
        sign = 1 - 2 * to_float64(is_observed)
        return BatchPosterior(
            log_evidence=tf.reduce_logsumexp(log_weights, 1) - tf.math.log(to_float64(draws)),
            held_out=sign[:, 0] * tf.reduce_logsumexp(tempered[..., None] + sign * row_log_probs, 1),
            embedding=tf.reduce_sum(tf.exp(tempered)[..., None] * noise, 1),
            z=z,
            noise=noise,
            log_weights=tempered,
        )

    def _score_draws(self, batch: Batch, z: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Of the draws [sets, draws, G]: their noise under the prior, log p(z), and log p(row | z) [sets, draws, n]."""
        count = tf.size(batch.sizes)
        draws = tf.shape(z)[1]
        size = tf.shape(batch.values)[1]

        def score(z: tf.Tensor, owners: tf.Tensor) -> list[tf.Tensor]:
            condition = tf.gather(batch.condition, owners)
            state, log_det = compose(self._prior, False, *self._state_without_rows(z, condition))
            rows = self.to_noise(z, tf.gather(batch.values, owners), condition)
            return [state["global_noise"], normal_log_prob(state["global_noise"]) + log_det, rows.log_prob]

        flat_z = tf.reshape(z, [count * draws, self.flow.global_size])
        owners = tf.repeat(tf.range(count), draws)
        noise, log_prior, row_log_probs = in_blocks(score, [flat_z, owners], 0, tf.maximum(BLOCK_ENTITIES // size, 1))
        noise = to_float64(tf.reshape(noise, tf.shape(z)))
        return (
            tf.where(tf.math.is_finite(noise), noise, 0),
            tf.reshape(log_prior, [count, draws]),
            finite(tf.reshape(row_log_probs, [count, draws, size])),
        )

    def _infer_exactly(self, batch: Batch, _: tf.Tensor) -> BatchPosterior:
        """BRUNO's closed forms, from the count, the mean and the sum of squared deviations of the rows' noise."""
        process = cast(StudentTProcess, self.flow.law)
        z = tf.zeros([tf.size(batch.sizes), 0], self.flow.dtype)
        noise, log_det, _ = map(to_float64, self.to_noise(z, batch.values, batch.condition))

        is_observed = to_float64(batch.mask())[..., None]
        observed = tf.where(is_observed > 0, noise, 0)
        size = to_float64(batch.sizes)[:, None, None]
        mean = tf.reduce_sum(observed, 1, keepdims=True) / size
        deviations = is_observed * (observed - mean)
        scatter = tf.reduce_sum(tf.square(deviations), 1, keepdims=True)

        # Welford's update, run backward, takes each observed row out of those sums.
        step = deviations / tf.maximum(size - 1, 1)
        others_scatter = tf.maximum(scatter - size * step * deviations, 0)
        given_others = process.predictive(size - is_observed, mean - step, others_scatter)
        total_log_det = tf.reduce_sum(tf.where(batch.mask(), log_det, 0), 1)
        return BatchPosterior(
            log_evidence=process.log_prob_of(size, mean, scatter)[:, 0] + total_log_det,
            held_out=finite(given_others.log_prob(noise) + log_det),
            embedding=process.shared_noise(size, mean)[:, 0],
            z=z[:, None],
            noise=to_float64(z[:, None]),
            log_weights=tf.zeros_like(size[:, 0]),
        )

    def _encode(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and the deviation of z. An encoder is affine in z, so where it takes 0 and 1 tells both."""
        leading = Batch(batch.values[:, :ENCODED_ROWS], tf.minimum(batch.sizes, ENCODED_ROWS), batch.condition)
        zeros = tf.zeros([tf.size(batch.sizes), self.flow.global_size], self.flow.dtype)
        twice = Batch(*(tf.concat([part, part], 0) for part in leading))
        state, context, _ = self.flow.standardize(twice, tf.concat([zeros, zeros + 1], 0))
        state["entities"] = tf.clip_by_value(state["entities"], -NETWORK_INPUT_LIMIT, NETWORK_INPUT_LIMIT)
        state, _ = compose(self._encoder, False, state, context)
        at_zero, at_one = tf.split(state["global_noise"], 2)
        return at_zero, at_one - at_zero

    def _to_noise(self, z: tf.Tensor, values: tf.Tensor, condition: tf.Tensor) -> RowNoise:
        def map_block(values: tf.Tensor) -> list[tf.Tensor]:
            size = tf.shape(values)[1]
            unpadded = Batch(values, tf.fill(tf.shape(z)[:1], size), condition)
            state, context, scaling_log_det = self.flow.standardize(unpadded, z)
            total = scaling_log_det[:, None] / tf.cast(size, z.dtype) * context.mask
            for member in self._decoder:
                state["entities"], log_det = member._entities_to_noise(state, context)
                total += log_det
            return [state["entities"], total, total + normal_log_prob(state["entities"])]

        return RowNoise(*in_blocks(map_block, [values], 1, tf.maximum(2 * BLOCK_ENTITIES // tf.shape(z)[0], 1)))

    def _state_without_rows(self, z: tf.Tensor, condition: tf.Tensor) -> tuple[State, Context]:
        """What the prior's layers read. They ignore the entities, so each set gets one row of zeros."""
        values = tf.zeros([tf.shape(z)[0], 1, self.flow.entity_size], tf.float64)
        state, context, _ = self.flow.standardize(Batch(values, tf.ones(tf.shape(z)[:1], tf.int32), condition), z)
        return state, context


def finite(log_densities: npt.ArrayLike | tf.Tensor) -> tf.Tensor:
    """The log-densities in float64, with `IMPOSSIBLE` for those that are NaN or infinite."""
    log_densities = to_float64(log_densities)
    return tf.where(tf.math.is_finite(log_densities), log_densities, np.float64(IMPOSSIBLE))


def _tempered(log_weights: tf.Tensor) -> tf.Tensor:
    """Normalises the weights [sets, draws], after raising them to the largest power up to 1 at which several count.

    On a large set, one draw would otherwise have all the weight.
    """
    relative = tf.maximum(log_weights - tf.reduce_max(log_weights, 1, keepdims=True), -1e6)
    least_effective = _LEAST_EFFECTIVE_SHARE * to_float64(tf.shape(relative)[1])

    def keeps_enough(power: tf.Tensor) -> tf.Tensor:
        weights = tf.exp(power * relative)
        is_enough = tf.square(tf.reduce_sum(weights, 1)) >= least_effective * tf.reduce_sum(tf.square(weights), 1)
        return is_enough[:, None]

    def bisect(power: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.where(keeps_enough(power + step), power + step, power), step / 2

    one = tf.ones_like(relative[:, :1])
    start = (0 * one, tf.constant(0.5, tf.float64))
    power, _ = tf.while_loop(lambda _, step: step > 0.5**_TEMPERING_BISECTIONS, bisect, start)
    return tf.nn.log_softmax(tf.where(keeps_enough(one), one, power) * relative)
