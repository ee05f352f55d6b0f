"""What a model believes about a set once it has seen some of its entities."""

import abc
from typing import Any, cast

import numpy as np
import scipy.optimize
import scipy.special
import tensorflow as tf

from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.metrics.distances import as_clouds
from tfp_setflow.models.sets.batches import Batch
from tfp_setflow.models.sets.framing import Frame

NO_POSTERIOR = (
    "this query needs a law of a set's next entity: fit the preset 'latent' or 'bruno', or on surfaces 'default'"
)
IMPOSSIBLE = -1e30  # stands for a log-density that overflowed
_ENCODED_ROWS, _BLOCK_ROWS = 2048, 16_384
_MOST_DRAWS, _LEAST_DRAWS = 256, 8
_LEAST_EFFECTIVE = 0.25  # share of the draws


def as_entities(size: int, **named: Any) -> np.ndarray:
    """One checked array [n, size]. An error names the keyword."""
    (rows,) = as_clouds(**named)
    if rows.shape[1] != size:
        raise ValueError(f"{next(iter(named))} has {rows.shape[1]} columns, but this model takes {size}")
    return rows


def shuffled(rows: np.ndarray) -> np.ndarray:
    """A random order that does not depend on the one that the rows came in."""
    return np.lexsort(rows.T)[np.random.default_rng(0).permutation(len(rows))]


class Posterior(abc.ABC):
    """Its methods take and give rows [count, D] in the set's own units. Its attributes are of the normalised set."""

    log_evidence: float  # log p(the observed rows), or a lower bound
    held_out: np.ndarray  # log p(each observed row | the others)
    embedding: np.ndarray  # the posterior mean of the set's own noise, whose prior is standard normal

    def __init__(self, factors: Any, rows: np.ndarray, frame: Frame, condition: tf.Tensor, draws: int) -> None:
        """`rows` are in the `frame` already, as they are for each private method."""
        self._factors, self._rows, self.frame, self._condition, self._draws = factors, rows, frame, condition, draws
        self._observe(rows)

    @classmethod
    def of(cls, factors: Any, observed: Any, condition: tf.Tensor, effort: int) -> "Posterior":
        """`condition` is checked, and for one set: [1, ...]."""
        passes = factors.passes
        frame = passes.framing.of(rows := as_entities(passes.entity_size, observed=observed))
        draws = int(np.clip(effort // len(rows), _LEAST_DRAWS, _MOST_DRAWS)) if passes.global_size else 1
        return cls(factors, frame.inward(rows), frame, condition, draws)

    def log_prob(self, candidates: Any) -> np.ndarray:
        """Of each candidate as the set's next entity."""
        return self._log_prob(self._inward(candidates)) - np.log(self.frame.scale).sum()

    def log_ratio(self, candidates: Any) -> np.ndarray:
        """That, less its log-density as the first entity of any set."""
        return self._log_prob(rows := self._inward(candidates)) - self._prior_log_prob(rows)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The set's next `count` entities, jointly."""
        return np.asarray(self._factors.inference.as_values(self.frame.outward(self._sample(count, rng))))

    def setting_aside(self, aside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`held_out` and `embedding`, with the rows at those indices scored from outside the set."""
        rest, held_out = np.setdiff1d(np.arange(len(self._rows)), aside), np.empty(len(self._rows))
        other = type(self)(self._factors, self._rows[rest], self.frame, self._condition, self._draws)
        held_out[rest], held_out[aside] = other.held_out, other._log_prob(self._rows[aside])
        return held_out, other.embedding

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

    def _decode(self, global_noise: np.ndarray, noise: np.ndarray) -> np.ndarray:
        batches = (Batch(block[None], np.full(1, len(block), np.int32), self._condition) for block in _blocks(noise, 1))
        return np.concatenate([self._factors.inference.decode(batch, global_noise[None])[0] for batch in batches])


class LatentPosterior(Posterior):
    """Draws of z from the encoder, with importance weights."""

    def _observe(self, rows: np.ndarray) -> None:
        shape = [self._draws, self._factors.passes.global_size]
        self._normal = self._factors.inference.normal(shape, tf.constant(0, tf.int64), 0)
        seen = rows if len(rows) <= _ENCODED_ROWS else rows[shuffled(rows)[:_ENCODED_ROWS]]
        self._z, noise, log_ratio = self._factors.propose(seen, self._condition, self._normal)
        each = self._each(self._z, rows)  # [draws, n]
        log_weights = finite(log_ratio) + each.sum(1)
        self._noise, self._log_weights = np.nan_to_num(np.asarray(noise, float)), _tempered(log_weights)
        self.log_evidence = float(scipy.special.logsumexp(log_weights) - np.log(self._draws))
        self.held_out = -scipy.special.logsumexp(self._log_weights[:, None] - each, 0)
        self.embedding = np.exp(self._log_weights) @ self._noise

    def _log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._mixture(self._z, self._log_weights, candidates)

    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray:
        # Two lower bounds. The prior's draws miss narrow sets; an encoder is poor on one entity unless it saw such.
        count, z = len(self._normal), self._factors.from_prior(self._normal, self._condition)
        alone = Batch(
            candidates[:, None], np.ones(len(candidates), np.int32), tf.repeat(self._condition, len(candidates), 0)
        )
        encoded = self._factors.inference.log_prob(alone, count, 0)
        return np.maximum(self._mixture(z, np.full(count, -np.log(count)), candidates), finite(encoded))

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self._noise), p=np.exp(self._log_weights))
        return self._decode(self._noise[chosen], rng.normal(size=(count, self._rows.shape[1])))

    def _mixture(self, z: tf.Tensor, log_weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        parts = (log_weights[:, None] + self._each(z, block) for block in _blocks(rows, len(z)))
        return np.concatenate([scipy.special.logsumexp(part, 0) for part in parts])

    def _each(self, z: tf.Tensor, rows: np.ndarray) -> np.ndarray:
        parts = (self._factors.to_noise(z, block, self._condition) for block in _blocks(rows, len(z)))
        return np.concatenate([finite(log_density) for _, _, log_density in parts], 1)


class StudentPosterior(Posterior):
    """BRUNO's closed forms."""

    def _observe(self, rows: np.ndarray) -> None:
        self._process = cast(StudentTProcess, self._factors.passes.law)
        noise, log_det = self._to_noise(rows)
        size, mean = len(rows), noise.mean(0)
        self._summary = size, mean, np.square(noise - mean).sum(0)
        self.embedding = self._process.shared_noise(size, mean).numpy()
        self.log_evidence = float(self._process.log_prob_of(*self._summary) + log_det.sum())
        step = (noise - mean) / max(size - 1, 1)
        without = size - 1, mean - step, np.maximum(self._summary[2] - size * step * (noise - mean), 0)
        self.held_out = finite(self._process.predictive(*without).log_prob(noise) + log_det)

    def _log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._next(self._summary, candidates)

    def _prior_log_prob(self, candidates: np.ndarray) -> np.ndarray:
        return self._next((0, *np.zeros((2, self._rows.shape[1]))), candidates)

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._decode(np.zeros(0), self._process.sample_next(count, *self._summary, rng))

    def _next(self, summary: tuple[Any, ...], candidates: np.ndarray) -> np.ndarray:
        noise, log_det = self._to_noise(candidates)
        return finite(self._process.predictive(*summary).log_prob(noise) + log_det)

    def _to_noise(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = tf.zeros([1, 0], self._factors.passes.dtype)
        noise, log_det, _ = zip(
            *(self._factors.to_noise(z, block, self._condition) for block in _blocks(rows, 1)), strict=True
        )
        return np.concatenate(noise, 1, dtype=float)[0], np.concatenate(log_det, 1, dtype=float)[0]


def _blocks(rows: np.ndarray, copies: int) -> list[np.ndarray]:
    size = max(_BLOCK_ROWS // copies, 1)
    return np.split(rows, range(size, len(rows), size))


def finite(log_densities: Any) -> np.ndarray:
    return np.nan_to_num(np.asarray(log_densities, float), nan=IMPOSSIBLE, neginf=IMPOSSIBLE, posinf=IMPOSSIBLE)


def _tempered(log_weights: np.ndarray) -> np.ndarray:
    """Normalised, and flattened as far as it takes for several draws to count. On large sets one would have it all."""

    def at(power: float) -> np.ndarray:
        return scipy.special.log_softmax(power * np.maximum(log_weights - log_weights.max(), -1e6))

    def surplus(power: float) -> float:
        return 1 / np.exp(2 * at(power)).sum() - _LEAST_EFFECTIVE * len(log_weights)

    return at(1 if surplus(1) >= 0 else scipy.optimize.brentq(surplus, 0, 1))
