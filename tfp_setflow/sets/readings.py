"""What a flow believes about each of many sets, asked in batches."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import Segments, floats, take
from tfp_setflow.columns.shuffling import shuffled_sets
from tfp_setflow.sets.batches import as_ragged
from tfp_setflow.sets.latent_model import ENCODED_ROWS, BatchPosterior
from tfp_setflow.sets.posterior import NO_POSTERIOR
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.sets.surfaces.summaries import read_scan
from tfp_setflow.training.batches import Batch

EFFORT_A_SET = 4096  # rows times draws of z, where many sets are asked about
_CALL_EFFORT, _CALL_ROWS = 2**19, 2**15


def require_posterior(model: SetFlow) -> SetFlow:
    if not isinstance(model, SetFlow) or not model.has_posterior:
        raise ValueError(NO_POSTERIOR)
    return model


class SetQuery(NamedTuple):
    """Checked sets, as they were given, and each one's condition."""

    sets: tf.RaggedTensor
    condition: tf.Tensor

    @classmethod
    def of(cls, model: SetFlow, sets: Any, condition: Any) -> "SetQuery":
        sets = as_ragged(sets, require_posterior(model).entity_size)
        return cls(sets, model._passes.condition.for_sets(condition, sets.nrows(tf.int32)))

    def take(self, at: Any) -> "SetQuery":
        return SetQuery(tf.gather(self.sets, at), tf.gather(self.condition, at))

    def arrays(self) -> list[np.ndarray]:
        return np.split(self.sets.values.numpy(), self.sets.row_splits[1:-1].numpy())


class PosteriorSummary(NamedTuple):
    log_evidence: tf.Tensor  # [sets]
    embedding: tf.Tensor
    held_out: tf.Tensor  # [rows]: log p(each row | the others of its set)
    lopsidedness: Any = None  # These two are of surfaces.
    regional_surprise: Any = None


def read(model: SetFlow, asked: SetQuery, is_aside: Any = None) -> PosteriorSummary:
    """The rows that are set aside are scored from outside their sets. A served surface has no `log_evidence`."""
    if model.is_surface:
        return _read_surfaces(model, asked)
    width = model.global_size or model.entity_size

    def answer(belief: BatchPosterior, _: tf.Tensor) -> tf.Tensor:
        return tf.concat([belief.log_evidence[:, None], belief.embedding], 1)

    of_sets, held_out = _in_batches(model, asked, is_aside, answer, 1 + width)
    return PosteriorSummary(of_sets[:, 0], of_sets[:, 1:], held_out)


def read_one(model: SetFlow, asked: SetQuery, name: str) -> np.ndarray:
    """Each set's "log_evidence" or "embedding", which for a surface is far less work than a whole summary."""
    if model.is_surface:
        return np.array([getattr(each, name) for each in _posteriors(model, asked)])
    return getattr(read(model, asked), name).numpy()


def completed(model: SetFlow, asked: SetQuery, count: int, seeds: Sequence[int]) -> list[np.ndarray]:
    """`count` new rows of each set, by a seed of its own."""
    rngs = list(map(np.random.default_rng, seeds))
    if model.is_surface or not model.global_size:
        return [each.sample(count, rng) for each, rng in zip(_posteriors(model, asked), rngs, strict=True)]
    shares = np.array([[rng.random()] for rng in rngs])

    def choose(belief: BatchPosterior, sets: tf.Tensor) -> tf.Tensor:
        passed = tf.cumsum(tf.exp(belief.log_weights), 1)[:, :-1] <= tf.gather(shares, sets)
        return tf.gather(belief.noise, tf.reduce_sum(tf.cast(passed, tf.int32), 1), batch_dims=1)

    global_noise = _in_batches(model, asked, None, choose, model.global_size)[0]
    noise = np.array([rng.normal(size=(count, model.entity_size)) for rng in rngs])
    drawn = model._inference.decode(Batch(noise, np.full(len(rngs), count, np.int32), asked.condition), global_noise)
    if model.normalize:
        drawn = [model.framing.of(rows).outward(own) for rows, own in zip(asked.arrays(), drawn.numpy(), strict=True)]
    return list(model._inference.as_values(np.asarray(drawn)).numpy())


def _in_batches(model: SetFlow, asked: SetQuery, is_aside: Any, answer: Any, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    """`answer(belief, sets)` [sets, width], and each row's held-out score."""
    factors, values = _factors(model), model.framing.apply(asked.sets).values
    is_aside = tf.zeros_like(values[:, 0], tf.int32) if is_aside is None else tf.cast(is_aside, tf.int32)

    def infer(sets: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size, own = tf.shape(rows)[1], tf.gather(values, rows)
        order = tf.cond(size > ENCODED_ROWS, lambda: shuffled_sets(own), lambda: rows - rows[:, :1])
        order = take(order, tf.argsort(aside := take(tf.gather(is_aside, rows), order), stable=True))
        batch = Batch(
            tf.gather(own, order, batch_dims=1), size - tf.reduce_sum(aside, 1), tf.gather(asked.condition, sets)
        )
        belief = factors.infer(batch, factors.draws(size, EFFORT_A_SET))
        return answer(belief, sets), take(belief.held_out, tf.argsort(order))

    def most_sets(size: tf.Tensor) -> tf.Tensor:
        return tf.minimum(_CALL_EFFORT // factors.draws(size, EFFORT_A_SET), _CALL_ROWS) // size

    of_sets, of_rows = Segments(asked.sets.value_rowids()).by_size(infer, most_sets, (width, 1))
    return of_sets, of_rows[:, 0]


def _read_surfaces(model: SetFlow, asked: SetQuery) -> PosteriorSummary:
    if tf.executing_eagerly():
        found = ([getattr(each, name) for name in PosteriorSummary._fields] for each in _posteriors(model, asked))
        totals, embeddings, held_out, lopsidedness, regional = zip(*found, strict=True)
        parts = np.array(totals), np.array(embeddings), np.hstack(held_out), np.array(lopsidedness), np.hstack(regional)
        return PosteriorSummary(*map(floats, parts))
    values = model.framing.apply(asked.sets).values

    def answer(sets: tf.Tensor, rows: tf.Tensor) -> Any:
        found = read_scan(_factors(model), tf.gather(values, rows[0]), tf.gather(asked.condition, sets[0])[None])
        return [each[None] for each in found]

    of_sets, of_rows = Segments(asked.sets.value_rowids()).by_size(answer, lambda _: 1, (model.global_size, 2))
    return PosteriorSummary(of_sets[:, 0] * np.nan, of_sets[:, :-1], of_rows[:, 0], of_sets[:, -1], of_rows[:, 1])


def _posteriors(model: SetFlow, asked: SetQuery) -> Iterator[Any]:
    conditioning: Any = model._conditioning
    for at, rows in enumerate(asked.arrays()):
        yield conditioning.posterior(rows, asked.condition[at : at + 1], EFFORT_A_SET)


def _factors(model: Any) -> Any:
    return model._conditioning.factors
