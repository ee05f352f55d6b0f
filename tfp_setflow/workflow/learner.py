"""Trains one model again and again, on different sets, through one traced step."""

import time

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfp_setflow.estimators.sets.corpus import Corpus
from tfp_setflow.estimators.sets.flow_plan import Recipe
from tfp_setflow.models.sets.batches import Batch
from tfp_setflow.models.sets.fitted_flow import assign_flat_weights, flat_weights
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.models.workers import from_chief
from tfp_setflow.training import cluster
from tfp_setflow.training.schedule import Budget, Pace
from tfp_setflow.workflow.progress import Progress

# The most rows of a set at each step. Small subsets teach the encoder to answer queries that give it little.
_SUBSET_CYCLE = (128, 128, 128, 1024, 128, 0)
_SMALL_SUBSETS = (1, 2, 4, 8, 16, 32, 64)
_ADAPTATION_SETS, _ADAPTATION_ROWS = 512, 64
_VALIDATIONS, _VALIDATION_SETS, _VALIDATION_ROWS = 16, 128, 512
_SCORED_ROWS, _MOST_DRAWS = 32_768, 32  # rows times draws, in a validation
_STEPS_BETWEEN_SAVES = 50  # at least


class Learner:
    """Call `fit`, and then `replay` for each fold. After an interruption, the same calls skip what is done."""

    def __init__(self, model: SetFlow, corpus: Corpus, recipe: Recipe, seed: int, progress: Progress) -> None:
        self._model, self._corpus, self._recipe, self._seed, self._progress = model, corpus, recipe, seed, progress
        self._strategy, self._state, self._fits = model.distribute_strategy, progress.state, 0
        with self._strategy.scope():
            model.compile(keras.optimizers.AdamW(weight_decay=recipe.weight_decay, beta_2=0.99, global_clipnorm=1.0))
        self._fresh = [each.numpy() for each in model._training_state()]
        shapes = [None, None, model.entity_size], [None], [None, *corpus.conditions.shape[1:]]
        batch = Batch(*map(tf.TensorSpec, shapes, (tf.float64, tf.int32, tf.float64)))
        self._train_step = tf.function(self._step_on_replicas, input_signature=[batch], autograph=False)

    @property
    def steps(self) -> tuple[int, int]:
        """To the best weights of `fit`, and in all."""
        return self._state.best_step, len(self._state.rates)

    def fit(self, training: np.ndarray, validation: np.ndarray, steps: int, seconds: float) -> None:
        """Leaves the weights that are best on `validation`."""
        if (first := self._begin(training)) is None:
            return
        state, validation = self._state, validation[:_VALIDATION_SETS]
        held = self._corpus.held_out(validation, _VALIDATION_ROWS)
        pace, start = Pace(steps, seconds - state.seconds, first), time.monotonic() - state.seconds

        def validate() -> None:
            score = float(from_chief(self._strategy, self.log_prob(held, validation).sum()))
            if score > state.best_score or not state.rates:
                state.best_score, state.best_step = max(state.best_score, score), len(state.rates)  # NaN never wins
                state.best_weights[-1] = flat_weights(self._model)

        if not first:
            validate()
        last = steps
        with self._bar("Training", first, steps) as bar:
            while (step := len(state.rates)) < last:
                state.rates.append(self._recipe.learning_rate * Budget(np.inf, last).rate_factor(step, 0))
                self._step(training, step)
                last = bar.total = int(from_chief(self._strategy, pace.last_step(step + 1)))
                if step + 1 >= last or (step + 1) * _VALIDATIONS // last > step * _VALIDATIONS // last:
                    validate()
                state.seconds = time.monotonic() - start
                self._advance(bar, step)
        assign_flat_weights(self._model, state.best_weights[-1])
        self._end()

    def replay(self, training: np.ndarray, title: str) -> None:
        """Trains afresh as `fit` did, up to where that was best."""
        if (first := self._begin(training)) is None:
            return
        with self._bar(title, first, self._state.best_step) as bar:
            for step in range(first, self._state.best_step):
                self._step(training, step)
                self._advance(bar, step)
        if not np.isfinite(flat_weights(self._model)).all():
            raise FloatingPointError(f"training diverged ({title}): look for wild values, or try another --seed")
        self._end()

    def log_prob(self, sets: list[np.ndarray], chosen: np.ndarray, effort: int = 1) -> np.ndarray:
        draws = int(np.clip(effort * _SCORED_ROWS // sum(map(len, sets)), 1, effort * _MOST_DRAWS))
        condition = self._corpus.conditions[chosen] if self._model.num_classes else None
        return np.asarray(self._model.log_prob(sets, condition, importance_samples=draws), float)

    def _begin(self, training: np.ndarray) -> int | None:
        """Sets the model up for the next fit and returns its first step, or None if the model now has its result."""
        self._fits += 1
        if self._fits < len(self._state.best_weights):
            assign_flat_weights(self._model, self._state.best_weights[self._fits - 1])
            return None
        resumed, self._progress.model = self._progress.model, None
        for variable, value in zip(
            self._model._training_state(), resumed._training_state() if resumed else self._fresh, strict=True
        ):
            variable.assign(np.asarray(value))
        if not resumed:
            rng = np.random.default_rng(self._seed)
            batch = self._corpus.batch(rng.permutation(training)[:_ADAPTATION_SETS], _ADAPTATION_ROWS, rng)
            batch = Batch(*map(tf.constant, batch))
            with self._strategy.scope():
                self._model.bijector.adapt(batch.values[batch.mask()].numpy(), batch.condition.numpy(), batch)
                self._model._finish_adapting()
        return int(self._model.optimizer.iterations.numpy())

    def _end(self) -> None:
        self._state.best_weights[-1:] = flat_weights(self._model), np.zeros(0)

    def _step(self, training: np.ndarray, step: int) -> None:
        rng = np.random.default_rng([self._seed, step])
        most = _SUBSET_CYCLE[step % len(_SUBSET_CYCLE)] or rng.choice(_SMALL_SUBSETS)
        chosen = self._corpus.choose(training, most, self._recipe.batch_rows, rng)
        self._model.optimizer.learning_rate = self._state.rates[step]
        self._train_step(self._corpus.batch(chosen, most, rng))

    def _step_on_replicas(self, batch: Batch) -> None:
        def step(batch: Batch) -> None:
            replica, count = tf.distribute.get_replica_context().replica_id_in_sync_group, tf.size(batch.sizes)
            start, stop = (count * at // self._strategy.num_replicas_in_sync for at in (replica, replica + 1))
            self._model.train_step(Batch(*(part[start:stop] for part in batch)))

        self._strategy.run(tf.autograph.experimental.do_not_convert(step), [batch])

    def _bar(self, title: str, first: int, last: int) -> tqdm:
        return tqdm(
            desc=title, initial=first, total=last, unit="step", leave=False, disable=not cluster.is_chief() or None
        )

    def _advance(self, bar: tqdm, step: int) -> None:
        bar.update()
        if (step + 1) % _STEPS_BETWEEN_SAVES == 0:
            self._progress.save_if_due(self._model)
