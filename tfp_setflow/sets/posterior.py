"""The posterior of one set, given a random sample of its rows, and the predictive distribution of its next rows.

`SetFlow.posterior` returns one of these classes, or a `SurfacePosterior`. Completion, ranking and embedding are all
questions to it. The graphs that do the work are in `latent_model.py`.
"""

import abc
from typing import NamedTuple, cast

import numpy as np
import numpy.typing as npt
import scipy.special
import tensorflow as tf

from tfp_setflow.columns.shuffling import shuffled
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.metrics.distances import as_clouds
from tfp_setflow.sets.graphs import FlowGraphs
from tfp_setflow.sets.latent_model import ENCODED_ROWS, BatchPosterior, LatentModel, RowNoise, finite
from tfp_setflow.sets.padded_flow import PaddedFlow
from tfp_setflow.training.batches import Batch

NO_POSTERIOR = (
    "this query needs a law of a set's next entity: fit the preset 'latent' or 'bruno', or on surfaces 'default'"
)
_BLOCK_ROWS = 16_384  # rows times draws, in one call of a graph


class PosteriorSummary(NamedTuple):
    """What anomaly scores need of the posteriors of many sets. Only surfaces have the last two."""

    log_evidence: tf.Tensor  # [sets]
    embedding: tf.Tensor  # [sets, G]
    held_out: tf.Tensor  # [rows]: log p(each row | the others of its set)
    lopsidedness: tf.Tensor | None = None  # [sets]
    regional_surprise: tf.Tensor | None = None  # [rows]


def as_entities(rows: npt.ArrayLike, entity_size: int, name: str) -> np.ndarray:
    """One checked array [n, entity_size]. An error calls it `name`."""
    (entities,) = as_clouds(**{name: rows})
    if entities.shape[1] != entity_size:
        raise ValueError(f"{name} has {entities.shape[1]} columns, but this model takes {entity_size}")
    return entities


class Posterior(abc.ABC):
    """The posterior of one set. Its methods take and give rows [count, D] in the set's own units.

    Its attributes, and the rows of its private methods, are those of the normalised set.
    """

    log_evidence: float  # log p(the observed rows), or a lower bound
    held_out: np.ndarray  # log p(each observed row | the others)
    embedding: np.ndarray  # the posterior mean of the set's own noise, whose prior is standard normal

    def __init__(self, flow: PaddedFlow, graphs: FlowGraphs, observed: npt.ArrayLike, condition: tf.Tensor) -> None:
        """`condition` is checked already, and is that of one set: [1, ...]."""
        rows = as_entities(observed, flow.entity_size, "observed")
        self.frame = flow.normalization.of(rows)
        self._rows = self.frame.transform(rows)
        self._graphs = graphs
        self._condition = condition

    def log_prob(self, candidates: npt.ArrayLike) -> np.ndarray:
        """The log-density of each candidate as the set's next entity."""
        return self._log_prob(self._normalized(candidates)) - np.log(self.frame.scale).sum()

    def log_ratio(self, candidates: npt.ArrayLike) -> np.ndarray:
        """Each candidate's `log_prob`, less its log-density as the first entity of any set."""
        rows = self._normalized(candidates)
        return self._log_prob(rows) - self._prior_log_prob(rows)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The set's next `count` entities, drawn jointly."""
        drawn = self.frame.inverse_transform(self._sample(count, rng))
        return np.asarray(self._graphs.as_values(drawn))

    @abc.abstractmethod
    def _log_prob(self, candidates: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def _normalized(self, candidates: npt.ArrayLike) -> np.ndarray:
        return self.frame.transform(as_entities(candidates, self._rows.shape[1], "candidates"))


class _InferredPosterior(Posterior):
    """A posterior that `LatentModel.infer` finds. `effort` is the number of rows times the number of draws of z."""

    def __init__(self, model: LatentModel, observed: npt.ArrayLike, condition: tf.Tensor, effort: int) -> None:
        super().__init__(model.flow, model.graphs, observed, condition)
        self._model = model
        size = len(self._rows)
        # The encoder reads only the leading rows of a large set, so those must be a random sample.
        order = np.arange(size) if size <= ENCODED_ROWS else shuffled(self._rows)
        batch = Batch(self._rows[order][None], [size], condition)
        inferred = model.infer(batch, model.count_draws(size, effort))
        self._inferred = BatchPosterior(*(part[0].numpy() for part in inferred))
        self.log_evidence = float(self._inferred.log_evidence)
        self.embedding = self._inferred.embedding
        self.held_out = self._inferred.held_out[np.argsort(order)]

    def _to_noise(self, z: np.ndarray | tf.Tensor, rows: np.ndarray) -> RowNoise:
        """Maps the same rows under each draw of z."""
        return self._model.to_noise(z, tf.repeat(rows[None], len(z), 0), tf.repeat(self._condition, len(z), 0))

    def _decode(self, global_noise: np.ndarray, noise: np.ndarray) -> np.ndarray:
        decoded = []
        for block in _blocks(noise, copies=1):
            batch = Batch(block[None], np.full(1, len(block), np.int32), self._condition)
            decoded.append(self._graphs.decode(batch, global_noise[None])[0])
        return np.concatenate(decoded)


class LatentPosterior(_InferredPosterior):
    """Draws of z from the encoder, with importance weights. The next entity's law is a mixture over the draws."""

    def _log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._mixture_log_prob(self._inferred.z, self._inferred.log_weights, candidates)

    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray:
        # This takes the better of two lower bounds. The prior's draws miss narrow sets, and an encoder is poor on a
        # single entity unless it was trained on such sets.
        draws = len(self._inferred.z)
        z = self._model.from_prior(self._model.normal_draws(draws), self._condition)
        from_prior = self._mixture_log_prob(z, np.full(draws, -np.log(draws)), candidates)
        count = len(candidates)
        singletons = Batch(candidates[:, None], np.ones(count, np.int32), tf.repeat(self._condition, count, 0))
        from_encoder = finite(self._graphs.log_prob(singletons, draws, 0))
        return np.maximum(from_prior, from_encoder)

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        global_noise = rng.choice(self._inferred.noise, p=np.exp(self._inferred.log_weights))
        return self._decode(global_noise, rng.normal(size=(count, self._rows.shape[1])))

    def _mixture_log_prob(self, z: np.ndarray | tf.Tensor, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        log_probs = []
        for block in _blocks(rows, copies=len(z)):
            terms = log_weights[:, None] + finite(self._to_noise(z, block).log_prob)  # [draws, rows]
            log_probs.append(scipy.special.logsumexp(terms.numpy(), 0))
        return np.concatenate(log_probs)


class StudentPosterior(_InferredPosterior):
    """BRUNO's closed forms. They need only the count, the mean and the sum of squared deviations of the rows' noise."""

    def __init__(self, model: LatentModel, observed: npt.ArrayLike, condition: tf.Tensor, effort: int) -> None:
        super().__init__(model, observed, condition, effort)
        self._process = cast(StudentTProcess, model.flow.law)
        noise, _ = self._noise_and_log_det(self._rows)
        self._mean = noise.mean(0)
        self._scatter = len(noise) * noise.var(0)

    def _log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._log_prob_given(len(self._rows), self._mean, self._scatter, candidates)

    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray:
        zeros = np.zeros_like(self._mean)
        return self._log_prob_given(0, zeros, zeros, candidates)

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        noise = self._process.sample_next(count, len(self._rows), self._mean, self._scatter, rng)
        return self._decode(np.zeros(0), noise)

    def _log_prob_given(self, size: int, mean: np.ndarray, scatter: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        noise, log_det = self._noise_and_log_det(candidates)
        return finite(self._process.predictive(size, mean, scatter).log_prob(noise) + log_det).numpy()

    def _noise_and_log_det(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mapped = self._to_noise(self._inferred.z, rows)
        return np.asarray(mapped.noise[0], float), np.asarray(mapped.log_det[0], float)


def _blocks(rows: np.ndarray, copies: int) -> list[np.ndarray]:
    """The rows in blocks, of which that many `copies` fit in one call."""
    size = max(_BLOCK_ROWS // copies, 1)
    return np.split(rows, range(size, len(rows), size))
