"""Trains one model again and again, on different sets, through one traced step."""

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfp_setflow.models.fitted import assign_flat_weights, flat_weights
from tfp_setflow.models.set_flow import SetFlow
from tfp_setflow.models.sets import Batch
from tfp_setflow.training.budget import Budget, Pace
from tfp_setflow.workflow.corpus import Corpus
from tfp_setflow.workflow.recipe import Recipe

# The most rows of a set at each step. Small subsets teach the encoder to answer queries that give it little.
_SUBSET_CYCLE = (128, 128, 128, 1024, 128, 0)
_SMALL_SUBSETS, _MOST_BATCH_SETS = (1, 2, 4, 8, 16, 32, 64), 128
_ADAPTATION_SETS, _ADAPTATION_ROWS = 512, 64
_VALIDATIONS, _VALIDATION_SETS, _VALIDATION_ROWS = 16, 128, 512
_SCORED_ROWS, _MOST_DRAWS = 32_768, 32  # rows times draws, in a validation


class Learner:
    def __init__(self, model: SetFlow, corpus: Corpus, recipe: Recipe, seed: int) -> None:
        self._model, self._corpus, self._recipe, self._seed = model, corpus, recipe, seed
        model.compile(keras.optimizers.AdamW(weight_decay=recipe.weight_decay, beta_2=0.99, global_clipnorm=1.0))
        self.steps_taken = 0  # by `fit`
        self._fresh = [(each, each.numpy()) for each in (*model.variables, *model.optimizer.variables)]
        shapes = [None, None, model.entity_size], [None], [None, *corpus.conditions.shape[1:]]
        batch = Batch(*map(tf.TensorSpec, shapes, (tf.float64, tf.int32, tf.float64)))
        self._train_step = tf.function(model.train_step, input_signature=[batch], autograph=False)

    def fit(self, training: np.ndarray, validation: np.ndarray, steps: int, seconds: float) -> list[float]:
        """Leaves the weights that are best on `validation`, and returns the learning rate of each step to them."""
        rng, pace, validation = self._restart(training), Pace(steps, seconds), validation[:_VALIDATION_SETS]
        held = self._corpus.held_out(validation, _VALIDATION_ROWS)
        rates: list[float] = []
        best = self.log_prob(held, validation).sum(), 0, flat_weights(self._model)
        last, validated = steps, 0
        with tqdm(total=steps, desc="Training", unit="step", leave=False, disable=None) as bar:
            while (step := len(rates)) < last:
                rates.append(self._recipe.learning_rate * Budget(np.inf, last).rate_factor(step, 0))
                self._step(training, step, rates[-1], rng)
                last = bar.total = pace.last_step(len(rates))
                bar.update()
                if len(rates) >= min(validated + last / _VALIDATIONS, last):
                    score, validated = self.log_prob(held, validation).sum(), len(rates)
                    if score > best[0]:
                        best = score, validated, flat_weights(self._model)
        assign_flat_weights(self._model, best[2])
        self.steps_taken = len(rates)
        return rates[: best[1]]

    def replay(self, training: np.ndarray, rates: list[float], title: str) -> None:
        """Trains afresh as `fit` did, up to where that was best."""
        rng = self._restart(training)
        for step, rate in enumerate(tqdm(rates, title, unit="step", leave=False, disable=None)):
            self._step(training, step, rate, rng)
        if not np.isfinite(flat_weights(self._model)).all():
            raise FloatingPointError(f"training diverged ({title}): look for wild values, or try another --seed")

    def log_prob(self, sets: list[np.ndarray], chosen: np.ndarray, effort: int = 1) -> np.ndarray:
        draws = int(np.clip(effort * _SCORED_ROWS // sum(map(len, sets)), 1, effort * _MOST_DRAWS))
        condition = self._corpus.conditions[chosen] if self._model.num_classes else None
        return np.asarray(self._model.log_prob(sets, condition, importance_samples=draws), float)

    def _restart(self, training: np.ndarray) -> np.random.Generator:
        for variable, value in self._fresh:
            variable.assign(value)
        rng = np.random.default_rng(self._seed)
        batch = self._corpus.batch(rng.permutation(training)[:_ADAPTATION_SETS], _ADAPTATION_ROWS, rng)
        batch = Batch(*map(tf.constant, batch))
        self._model.bijector.adapt(batch.values[batch.mask()].numpy(), batch.condition.numpy(), batch)
        return rng

    def _step(self, training: np.ndarray, step: int, rate: float, rng: np.random.Generator) -> None:
        most = _SUBSET_CYCLE[step % len(_SUBSET_CYCLE)] or rng.choice(_SMALL_SUBSETS)
        chosen = rng.choice(training, min(len(training), _MOST_BATCH_SETS), replace=False)
        count = max(int(self._recipe.batch_rows / np.minimum(self._corpus.sizes[chosen], most).mean()), 2)
        self._model.optimizer.learning_rate = rate
        self._train_step(self._corpus.batch(chosen[:count], most, rng))
