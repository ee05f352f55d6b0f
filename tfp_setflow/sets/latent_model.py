"""The parts of a flow whose entities are independent given z, or given the state of a Student-t process."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.bijectors.base import normal_log_prob
from tfp_setflow.bijectors.stack import compose
from tfp_setflow.columns.segments import floats
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.sets.inference import FlowGraphs
from tfp_setflow.sets.passes import BLOCK_ENTITIES, Passes
from tfp_setflow.training.batches import Batch

IMPOSSIBLE = -1e30  # stands for a log-density that overflowed
ENCODED_ROWS = 2048
_FARTHEST = 30.0  # deviations, for what an encoder reads
_MOST_DRAWS, _MOST_STRATIFIED, _LEAST_DRAWS, _HALVINGS = 256, 64, 8, 36
_LEAST_EFFECTIVE = 0.25  # share of the draws


class BatchPosterior(NamedTuple):
    """About each of some sets. All but z is float64."""

    log_evidence: tf.Tensor  # log p(the rows that are seen), or a lower bound
    held_out: tf.Tensor  # [sets, n]: log p(each row | the others that are seen)
    embedding: tf.Tensor
    z: tf.Tensor  # [sets, draws, global size], from the encoder
    noise: tf.Tensor  # theirs under the prior
    log_weights: tf.Tensor  # [sets, draws], normalised


class LatentModel:
    """The encoder, the map of single entities and the prior, each traced once."""

    def __init__(self, roles: list[set[str]], passes: Passes, inference: FlowGraphs, is_stratified: bool) -> None:
        self.passes, self.inference, self._is_stratified = passes, inference, is_stratified
        self._encoder, self._decoder, self._prior = (
            [member for member, own in zip(passes.members, roles, strict=True) if role in own]
            for role in ("encoder", "decoder", "prior")
        )
        values, whole = tf.TensorSpec([None, None, passes.entity_size], tf.float64), tf.TensorSpec([], tf.int32)
        condition = tf.TensorSpec([None, *passes.condition.event_shape], tf.float64)
        batch = Batch(values, tf.TensorSpec([None], tf.int32), condition)
        z = tf.TensorSpec([None, passes.global_size], passes.dtype)
        self.is_student = isinstance(passes.law, StudentTProcess)
        infer = self._believe_exactly if self.is_student else self._believe
        self.infer = tf.function(infer, input_signature=[batch, whole], autograph=False)
        self.to_noise = tf.function(self._to_noise, input_signature=[z, values, condition], autograph=False)

    def draws(self, size: Any, effort: int) -> tf.Tensor:
        """Of z, for a set of this size. `effort` is rows times draws."""
        most = _MOST_STRATIFIED if self._is_stratified else _MOST_DRAWS
        return tf.clip_by_value(effort // size, *((_LEAST_DRAWS, most) if self.passes.global_size else (1, 1)))

    def normal(self, draws: Any) -> tf.Tensor:
        """The same for every set. Stratified, each coordinate falls once in each of `draws` equally likely slices."""
        shape, seed = [draws, self.passes.global_size], tf.constant(0, tf.int64)
        normal = self.inference.normal(shape, seed, 0)
        if not self._is_stratified:
            return normal
        slices = floats(tf.argsort(self.inference.normal(shape, seed, 1), 0))
        within = 0.5 * tf.math.erfc(-np.sqrt(0.5) * floats(normal))
        return tf.cast(tf.math.ndtri((slices + within) / floats(draws)), normal.dtype)

    def from_prior(self, noise: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        start = self._without_rows(noise, tf.repeat(condition, tf.shape(noise)[0], 0))
        return compose(self._prior[::-1], True, *start)[0]["global_noise"]

    def _believe(self, batch: Batch, draws: tf.Tensor) -> BatchPosterior:
        """By importance sampling. Rows past a set's size are not padding: they are scored, but not seen."""
        count, normal = tf.size(batch.sizes), self.normal(draws)
        shift, scale = self._encode(batch)
        z, owners = shift[:, None] + scale[:, None] * normal, tf.repeat(tf.range(count), draws)
        flat = tf.reshape(z, [count * draws, self.passes.global_size])

        def given(z: tf.Tensor, owners: tf.Tensor) -> list[tf.Tensor]:
            condition = tf.gather(batch.condition, owners)
            state, log_det = compose(self._prior, False, *self._without_rows(z, condition))
            each = self.to_noise(z, tf.gather(batch.values, owners), condition)[2]
            return [state["global_noise"], normal_log_prob(state["global_noise"]) + log_det, each]

        size = tf.shape(batch.values)[1]
        noise, log_prior, each = in_blocks(given, [flat, owners], 0, tf.maximum(BLOCK_ENTITIES // size, 1))
        noise, each = floats(tf.reshape(noise, tf.shape(z))), finite(tf.reshape(each, [count, draws, size]))
        log_proposal = normal_log_prob(normal) - tf.reduce_sum(tf.math.log(scale), -1, keepdims=True)
        is_seen = batch.mask()[:, None]
        log_weights = finite(tf.reshape(log_prior, [count, draws]) - log_proposal)
        log_weights += tf.reduce_sum(tf.where(is_seen, each, 0), -1)
        noise, tempered = tf.where(tf.math.is_finite(noise), noise, 0), _tempered(log_weights)
        sign = 1 - 2 * floats(is_seen)  # A row that was seen is divided out of the weights again.
        return BatchPosterior(
            tf.reduce_logsumexp(log_weights, 1) - tf.math.log(floats(draws)),
            sign[:, 0] * tf.reduce_logsumexp(tempered[..., None] + sign * each, 1),
            tf.reduce_sum(tf.exp(tempered)[..., None] * noise, 1),
            z,
            noise,
            tempered,
        )

    def _believe_exactly(self, batch: Batch, _: tf.Tensor) -> BatchPosterior:
        """BRUNO's closed forms."""
        process: Any = self.passes.law
        z, is_seen = tf.zeros([tf.size(batch.sizes), 0], self.passes.dtype), floats(batch.mask())[..., None]
        noise, log_det, _ = map(floats, self.to_noise(z, batch.values, batch.condition))
        seen, size = tf.where(is_seen > 0, noise, 0), floats(batch.sizes)[:, None, None]
        mean = tf.reduce_sum(seen, 1, keepdims=True) / size
        scatter = tf.reduce_sum(tf.square(away := is_seen * (seen - mean)), 1, keepdims=True)
        step = away / tf.maximum(size - 1, 1)
        rest = process.predictive(size - is_seen, mean - step, tf.maximum(scatter - size * step * away, 0))
        total = process.log_prob_of(size, mean, scatter)[:, 0] + tf.reduce_sum(tf.where(batch.mask(), log_det, 0), 1)
        embedding, held_out = process.shared_noise(size, mean)[:, 0], finite(rest.log_prob(noise) + log_det)
        return BatchPosterior(total, held_out, embedding, z[:, None], floats(z[:, None]), tf.zeros_like(size[:, 0]))

    def _encode(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and the deviation of z. An encoder is affine in z, so where it takes 0 and 1 tells both."""
        leading = Batch(batch.values[:, :ENCODED_ROWS], tf.minimum(batch.sizes, ENCODED_ROWS), batch.condition)
        zeros = tf.zeros([tf.size(batch.sizes), self.passes.global_size], self.passes.dtype)
        twice = Batch(*(tf.concat([part, part], 0) for part in leading))
        state, context, _ = self.passes.standardize(twice, tf.concat([zeros, zeros + 1], 0))
        state["entities"] = tf.clip_by_value(state["entities"], -_FARTHEST, _FARTHEST)
        shift, moved = tf.split(compose(self._encoder, False, state, context)[0]["global_noise"], 2)
        return shift, moved - shift

    def _to_noise(self, z: tf.Tensor, values: tf.Tensor, condition: tf.Tensor) -> list[tf.Tensor]:
        """Given its set's z, each row's noise, log-determinant and log-density under a normal base."""

        def move(values: tf.Tensor) -> list[tf.Tensor]:
            size = tf.shape(values)[1]
            whole = Batch(values, tf.fill(tf.shape(z)[:1], size), condition)
            state, context, scaling = self.passes.standardize(whole, z)
            total = scaling[:, None] / tf.cast(size, z.dtype) * context.mask
            for member in self._decoder:
                state["entities"], log_det = member._entities_to_noise(state, context)
                total += log_det
            return [state["entities"], total, total + normal_log_prob(state["entities"])]

        return in_blocks(move, [values], 1, tf.maximum(2 * BLOCK_ENTITIES // tf.shape(z)[0], 1))

    def _without_rows(self, z: tf.Tensor, condition: tf.Tensor) -> Any:
        values = tf.zeros([tf.shape(z)[0], 1, self.passes.entity_size], tf.float64)
        return self.passes.standardize(Batch(values, tf.ones(tf.shape(z)[:1], tf.int32), condition), z)[:2]


def finite(log_densities: Any) -> tf.Tensor:
    return tf.where(tf.math.is_finite(log_densities := floats(log_densities)), log_densities, np.float64(IMPOSSIBLE))


def _tempered(log_weights: tf.Tensor) -> tf.Tensor:
    """Normalised, and flattened as far as it takes for several draws to count. On large sets one would have it all."""
    below = tf.maximum(log_weights - tf.reduce_max(log_weights, 1, keepdims=True), -1e6)
    least = _LEAST_EFFECTIVE * floats(tf.shape(below)[1])

    def suffices(power: tf.Tensor) -> tf.Tensor:
        weights = tf.exp(power * below)
        return (tf.square(tf.reduce_sum(weights, 1)) >= least * tf.reduce_sum(tf.square(weights), 1))[:, None]

    def halve(power: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.where(suffices(power + step), power + step, power), step / 2

    one = tf.ones_like(below[:, :1])
    power = tf.while_loop(lambda _, step: step > 0.5**_HALVINGS, halve, (0 * one, tf.constant(0.5, tf.float64)))[0]
    return tf.nn.log_softmax(tf.where(suffices(one), one, power) * below)
