"""What a model believes about a set once it has seen some of its entities."""

import abc
from typing import Any, cast

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.columns.shuffling import shuffled
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.metrics.distances import as_clouds
from tfp_setflow.sets.framing import Frame
from tfp_setflow.sets.latent_model import ENCODED_ROWS, BatchPosterior, finite
from tfp_setflow.training.batches import Batch

NO_POSTERIOR = (
    "this query needs a law of a set's next entity: fit the preset 'latent' or 'bruno', or on surfaces 'default'"
)
_BLOCK_ROWS = 16_384


def as_entities(size: int, **named: Any) -> np.ndarray:
    """One checked array [n, size]. An error names the keyword."""
    (rows,) = as_clouds(**named)
    if rows.shape[1] != size:
        raise ValueError(f"{next(iter(named))} has {rows.shape[1]} columns, but this model takes {size}")
    return rows


class Posterior(abc.ABC):
    """Its methods take and give rows [count, D] in the set's own units. Its attributes are of the normalised set."""

    log_evidence: float  # log p(the observed rows), or a lower bound
    held_out: np.ndarray  # log p(each observed row | the others)
    embedding: np.ndarray  # the posterior mean of the set's own noise, whose prior is standard normal

    def __init__(self, factors: Any, rows: np.ndarray, frame: Frame, condition: tf.Tensor, effort: int) -> None:
        """`rows` are in the `frame` already, as they are for each private method."""
        self._factors, self._rows, self.frame, self._condition, self._effort = factors, rows, frame, condition, effort
        self._observe(rows)

    @classmethod
    def of(cls, factors: Any, observed: Any, condition: tf.Tensor, effort: int) -> "Posterior":
        """`condition` is checked, and for one set: [1, ...]."""
        passes = factors.passes
        frame = passes.framing.of(rows := as_entities(passes.entity_size, observed=observed))
        return cls(factors, frame.inward(rows), frame, condition, effort)

    def log_prob(self, candidates: Any) -> np.ndarray:
        """Of each candidate as the set's next entity."""
        return self._log_prob(self._inward(candidates)) - np.log(self.frame.scale).sum()

    def log_ratio(self, candidates: Any) -> np.ndarray:
        """That, less its log-density as the first entity of any set."""
        return self._log_prob(rows := self._inward(candidates)) - self._prior_log_prob(rows)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The set's next `count` entities, jointly."""
        return np.asarray(self._factors.inference.as_values(self.frame.outward(self._sample(count, rng))))

    @abc.abstractmethod
    def _observe(self, rows: np.ndarray) -> None: ...

    @abc.abstractmethod
    def _log_prob(self, candidates: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def _inward(self, candidates: Any) -> np.ndarray:
        return self.frame.inward(as_entities(self._rows.shape[1], candidates=candidates))


class _FactoredPosterior(Posterior):
    def _observe(self, rows: np.ndarray) -> None:
        order = np.arange(len(rows)) if len(rows) <= ENCODED_ROWS else shuffled(rows)
        batch, draws = (
            Batch(rows[order][None], [len(rows)], self._condition),
            self._factors.draws(len(rows), self._effort),
        )
        self._belief = belief = BatchPosterior(*(each[0].numpy() for each in self._factors.infer(batch, draws)))
        self.log_evidence, self.embedding = float(belief.log_evidence), belief.embedding
        self.held_out = belief.held_out[np.argsort(order)]

    def _to_noise(self, z: Any, rows: np.ndarray) -> list[tf.Tensor]:
        return self._factors.to_noise(z, *(tf.repeat(each, len(z), 0) for each in (rows[None], self._condition)))

    def _decode(self, global_noise: np.ndarray, noise: np.ndarray) -> np.ndarray:
        batches = (Batch(block[None], np.full(1, len(block), np.int32), self._condition) for block in _blocks(noise, 1))
        return np.concatenate([self._factors.inference.decode(batch, global_noise[None])[0] for batch in batches])


class LatentPosterior(_FactoredPosterior):
    """Draws of z from the encoder, with importance weights."""

    def _log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._mixture(self._belief.z, self._belief.log_weights, candidates)

    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray:
        # Two lower bounds. The prior's draws miss narrow sets; an encoder is poor on one entity unless it saw such.
        z = self._factors.from_prior(self._factors.normal(count := len(self._belief.z)), self._condition)
        alone = Batch(
            candidates[:, None], np.ones(len(candidates), np.int32), tf.repeat(self._condition, len(candidates), 0)
        )
        encoded = self._factors.inference.log_prob(alone, count, 0)
        return np.maximum(self._mixture(z, np.full(count, -np.log(count)), candidates), finite(encoded))

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(self._belief.noise, p=np.exp(self._belief.log_weights))
        return self._decode(chosen, rng.normal(size=(count, self._rows.shape[1])))

    def _mixture(self, z: Any, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        parts = (log_weights[:, None] + finite(self._to_noise(z, block)[2]) for block in _blocks(rows, len(z)))
        return np.concatenate([scipy.special.logsumexp(part.numpy(), 0) for part in parts])


class StudentPosterior(_FactoredPosterior):
    """BRUNO's closed forms."""

    def _observe(self, rows: np.ndarray) -> None:
        super()._observe(rows)
        self._process, noise = cast(StudentTProcess, self._factors.passes.law), self._moved(rows)[0]
        self._summary = len(rows), noise.mean(0), len(rows) * noise.var(0)

    def _log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._next(self._summary, candidates)

    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._next((0, *np.zeros((2, self._rows.shape[1]))), candidates)

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._decode(np.zeros(0), self._process.sample_next(count, *self._summary, rng))

    def _next(self, summary: tuple[Any, ...], candidates: np.ndarray) -> np.ndarray:
        noise, log_det, _ = self._moved(candidates)
        return finite(self._process.predictive(*summary).log_prob(noise) + log_det).numpy()

    def _moved(self, rows: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(each[0], float) for each in self._to_noise(self._belief.z, rows)]


def _blocks(rows: np.ndarray, copies: int) -> list[np.ndarray]:
    size = max(_BLOCK_ROWS // copies, 1)
    return np.split(rows, range(size, len(rows), size))
