"""Questions to the posteriors of many sets at once: their evidence, their embeddings and their next rows.

`SetFlow.posterior` answers for one set. Here sets of equal size go through `LatentModel.infer` together, which is far
faster on many small sets. `summarize_posteriors` also runs in a graph, so an exported model gives the same anomaly
scores as Python. Surfaces are large, and are answered one at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfp_setflow.columns.segments import Segments, take
from tfp_setflow.columns.shuffling import shuffled_sets
from tfp_setflow.sets.batches import Conditions, Sets, as_ragged
from tfp_setflow.sets.latent_model import ENCODED_ROWS, BatchPosterior, LatentModel
from tfp_setflow.sets.posterior import NO_POSTERIOR, Posterior, PosteriorSummary
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.sets.surfaces.summaries import summarize_scans
from tfp_setflow.sets.surfaces.surface_model import SurfaceModel
from tfp_setflow.training.batches import Batch

_EFFORT_A_SET = 4096  # rows times draws of z
# These two bound the memory of one call of a graph.
_MOST_EFFORT_A_CALL = 2**19
_MOST_ROWS_A_CALL = 2**15


def require_posterior(model: SetFlow) -> SetFlow:
    if not isinstance(model, SetFlow) or not model.has_posterior:
        raise ValueError(NO_POSTERIOR)
    return model


class SetQuery(NamedTuple):
    """Checked sets that are not yet normalised, and each one's condition."""

    sets: tf.RaggedTensor
    condition: tf.Tensor

    @classmethod
    def of(cls, model: SetFlow, sets: Sets, condition: Conditions) -> "SetQuery":
        ragged = as_ragged(sets, require_posterior(model).entity_size)
        return cls(ragged, model._padded_flow.condition.for_sets(condition, ragged.nrows(tf.int32)))

    def take(self, indices: npt.ArrayLike | tf.Tensor) -> "SetQuery":
        return SetQuery(tf.gather(self.sets, indices), tf.gather(self.condition, indices))

    def arrays(self) -> list[np.ndarray]:
        return np.split(self.sets.values.numpy(), self.sets.row_splits[1:-1].numpy())


def summarize_posteriors(model: SetFlow, query: SetQuery, is_excluded: tf.Tensor | None = None) -> PosteriorSummary:
    """Summarises each set's posterior. Rows that are excluded are scored, but the posterior does not observe them.

    A surface observes all its rows, and in a graph its `log_evidence` is NaN.
    """
    if isinstance(model._latent_model, SurfaceModel):
        return summarize_scans(model._latent_model, query.sets, query.condition)

    def evidence_and_embedding(posterior: BatchPosterior, _: tf.Tensor) -> tf.Tensor:
        return tf.concat([posterior.log_evidence[:, None], posterior.embedding], 1)

    embedding_size = model.global_size or model.entity_size
    of_sets, held_out = _infer_in_batches(model, query, is_excluded, evidence_and_embedding, 1 + embedding_size)
    return PosteriorSummary(log_evidence=of_sets[:, 0], embedding=of_sets[:, 1:], held_out=held_out)


def posterior_attribute(model: SetFlow, query: SetQuery, name: str) -> np.ndarray:
    """Each set's "log_evidence" or "embedding", which for a surface is far less work than a whole summary."""
    if model.is_surface:
        return np.array([getattr(posterior, name) for posterior in _posteriors(model, query)])
    return getattr(summarize_posteriors(model, query), name).numpy()


def complete_sets(model: SetFlow, query: SetQuery, count: int, seeds: Sequence[int]) -> list[np.ndarray]:
    """Draws `count` new rows of each set, with a seed of its own."""
    rngs = [np.random.default_rng(seed) for seed in seeds]
    if model.is_surface or not model.global_size:
        return [posterior.sample(count, rng) for posterior, rng in zip(_posteriors(model, query), rngs, strict=True)]
    uniforms = np.array([[rng.random()] for rng in rngs])

    def choose_draw(posterior: BatchPosterior, sets: tf.Tensor) -> tf.Tensor:
        cumulative = tf.cumsum(tf.exp(posterior.log_weights), 1)[:, :-1]
        chosen = tf.reduce_sum(tf.cast(cumulative <= tf.gather(uniforms, sets), tf.int32), 1)
        return tf.gather(posterior.noise, chosen, batch_dims=1)

    global_noise, _ = _infer_in_batches(model, query, None, choose_draw, model.global_size)
    noise = np.array([rng.normal(size=(count, model.entity_size)) for rng in rngs])
    drawn = model._graphs.decode(Batch(noise, np.full(len(rngs), count, np.int32), query.condition), global_noise)
    if model.normalize:
        drawn = [
            model.normalization.of(rows).inverse_transform(new)
            for rows, new in zip(query.arrays(), drawn.numpy(), strict=True)
        ]
    return list(model._graphs.as_values(np.asarray(drawn)).numpy())


def _infer_in_batches(
    model: SetFlow,
    query: SetQuery,
    is_excluded: tf.Tensor | None,
    summarize: Callable[[BatchPosterior, tf.Tensor], tf.Tensor],
    width: int,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives `summarize(posterior, indices of its sets)` [sets, width], and each row's held-out log-density."""
    latent_model = cast(LatentModel, model._latent_model)
    values = model.normalization.apply(query.sets).values
    excluded = tf.zeros_like(values[:, 0], tf.int32) if is_excluded is None else tf.cast(is_excluded, tf.int32)

    def infer(sets: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size = tf.shape(rows)[1]
        set_values = tf.gather(values, rows)
        # The encoder reads only the leading rows of a large set, so those must be a random sample.
        order = tf.cond(size > ENCODED_ROWS, lambda: shuffled_sets(set_values), lambda: rows - rows[:, :1])
        # Excluded rows go last, past the set's size.
        set_excluded = take(tf.gather(excluded, rows), order)
        order = take(order, tf.argsort(set_excluded, stable=True))
        batch = Batch(
            values=tf.gather(set_values, order, batch_dims=1),
            sizes=size - tf.reduce_sum(set_excluded, 1),
            condition=tf.gather(query.condition, sets),
        )
        posterior = latent_model.infer(batch, latent_model.count_draws(size, _EFFORT_A_SET))
        return summarize(posterior, sets), take(posterior.held_out, tf.argsort(order))

    def most_sets(size: tf.Tensor) -> tf.Tensor:
        draws = latent_model.count_draws(size, _EFFORT_A_SET)
        return tf.minimum(_MOST_EFFORT_A_CALL // draws, _MOST_ROWS_A_CALL) // size

    of_sets, of_rows = Segments(query.sets.value_rowids()).by_size(infer, most_sets, (width, 1))
    return of_sets, of_rows[:, 0]


def _posteriors(model: SetFlow, query: SetQuery) -> Iterator[Posterior]:
    for index, rows in enumerate(query.arrays()):
        yield model._posterior(rows, query.condition[index : index + 1], _EFFORT_A_SET)
