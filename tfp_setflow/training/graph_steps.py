"""Keras's `fit` for a model of sets, with many steps in each call of its train function.

A call from Python costs about as much as a small model's step. `GraphSteps` therefore draws the batches of several
steps, packs them into one element of its dataset, and runs the steps in one `tf.while_loop`, on every replica of the
model's strategy. Keras's own `steps_per_execution` would give those steps one learning rate.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.keras_hooks import start_at_epoch
from tfp_setflow.tracing import traced
from tfp_setflow.training.batches import Batch, bucket_of
from tfp_setflow.training.cluster import local_replicas
from tfp_setflow.training.graph_options import may_stay_unlowered, unoptimized
from tfp_setflow.training.pipelines import unbuffered, untuned
from tfp_setflow.training.trainee import KerasTrainee
from tfp_setflow.training.weights import assign_flat_weights, flat_weights

Drawn: TypeAlias = tuple[Sequence[np.ndarray] | np.ndarray, np.ndarray | None]  # sets, and their conditions if any
Draw: TypeAlias = Callable[[int, np.random.Generator], Drawn]  # from a step's number and generator to its batch

_STEPS_PER_CALL = 10
_CALLS_TO_COUNT_SHAPES = 20
# TensorFlow's graph optimiser is worth its seconds after this many steps, and on one CPU after this many values too.
_UNOPTIMIZED_STEPS = 400
_UNOPTIMIZED_VALUES = 5_000_000


class TrainableModel(Protocol):
    """What `GraphSteps` needs of a Keras model."""

    entity_size: int

    @property
    def condition_shape(self) -> tuple[int, ...]: ...

    @property
    def distribute_strategy(self) -> tf.distribute.Strategy: ...

    def compile(self, optimizer: keras.optimizers.Optimizer) -> None: ...

    def _adapt(self, sets: tf.RaggedTensor, condition: tf.Tensor, /) -> None:
        """Takes the scale of the data from a sample, before the first step."""

    def _plan_for(self, steps: float, count_shapes: Callable[[], int], /) -> None:
        """Is told how long a run is, before its step is traced."""

    def _learn(self, batch: Batch, sizes: tf.Tensor, start: tf.Tensor, /) -> tf.Tensor:
        """Takes a step and returns its loss. This replica's `batch` begins at set `start` of all the `sizes`."""


class _PackedBatches(NamedTuple):
    """The batches of several steps, end to end."""

    values: np.ndarray  # padded, and flat
    sizes: np.ndarray  # [sets]
    conditions: np.ndarray  # [sets, ...]
    layouts: np.ndarray  # [steps, 4]: a batch's first value, its first set, its number of sets and their padded size


class GraphSteps(KerasTrainee):
    """The `Steps` of a model of sets. It is traced once, for any shapes, and can `start` again on new data."""

    def __init__(
        self, model: TrainableModel, optimizer: Callable[[], keras.optimizers.Optimizer], steps: float = 0
    ) -> None:
        """`steps` are about how many it will take in all, which decides whether XLA is worth its compiling."""
        with model.distribute_strategy.scope():
            model.compile(optimizer())
        super().__init__(model)
        self.per_call = _STEPS_PER_CALL
        self._planned_steps = steps
        self._taken_steps = 0
        self._taken_values = 0
        self._untrained = self.variables()

        self._specs = _PackedBatches(
            tf.TensorSpec([None], tf.float64),
            tf.TensorSpec([None], tf.int32),
            tf.TensorSpec([None, *model.condition_shape], tf.float64),
            tf.TensorSpec([None, 4], tf.int64),
        )
        rates = tf.TensorSpec([None], tf.float32)
        self._run = traced(self._steps, *self._specs, rates)
        self._drawing_thread = ThreadPoolExecutor(1)

    def start(self, draw: Draw, seed: int, sample: Drawn | None = None) -> None:
        """Starts untrained, with the scale of a `sample`. The seed and its number alone decide each step's batch."""
        self._batches_from = functools.partial(_batches_of_call, draw, seed)
        self.restore(self._untrained)
        if sample:
            sets, _ = sample
            rows = np.concatenate(sets, dtype=np.float64)
            ragged = tf.RaggedTensor.from_row_lengths(rows, list(map(len, sets)))
            self.model._adapt(ragged, tf.constant(_conditions(sample)))

    def fit(self, callbacks: Sequence[keras.callbacks.Callback], **params: object) -> None:
        model = self.model
        listeners = keras.callbacks.CallbackList(list(callbacks), add_history=True, model=model, **params)
        on_host = tf.distribute.InputOptions(experimental_fetch_to_device=False)
        batches = self.strategy.distribute_datasets_from_function(self._dataset, on_host)
        model.train_function = self._train_function
        try:
            keras.Model.fit(model, batches, callbacks=listeners, shuffle=False, verbose=0)
        finally:
            model.train_function = None
            start_at_epoch(model, None)

    def use_rates(self, first: int, rates: np.ndarray) -> None:
        self._rates = rates.astype(np.float32)

    def stop(self) -> None:
        super().stop()
        start_at_epoch(self.model, 1)  # Keras takes a step in any epoch that it begins.

    def weights(self) -> np.ndarray:
        return flat_weights(self.model)

    def keep(self, weights: np.ndarray) -> None:
        assign_flat_weights(self.model, weights)

    def _dataset(self, _: tf.distribute.InputContext) -> tf.data.Dataset:
        """An endless one, for one `fit`. Each replica is given a call's whole batches, and takes its own part."""
        elements = self._elements(self._batches_from)

        def fetch(_: tf.Tensor) -> list[tf.Tensor]:
            arrays = tf.numpy_function(lambda: next(elements), [], [spec.dtype for spec in self._specs])
            return [tf.ensure_shape(array, spec.shape) for array, spec in zip(arrays, self._specs, strict=True)]

        calls = tf.data.Dataset.counter()
        return unbuffered(untuned(calls.map(tf.autograph.experimental.do_not_convert(fetch))))

    def _elements(self, batches_from: Callable[[int], _PackedBatches]) -> Iterator[_PackedBatches]:
        first = int(self.model.optimizer.iterations.numpy())  # This is read only after a checkpoint was restored.
        drawing = self._drawing_thread.submit(batches_from, first)
        for following in itertools.count(first + self.per_call, self.per_call):
            batches = drawing.result()
            drawing = self._drawing_thread.submit(batches_from, following)  # while the device works
            yield from itertools.repeat(batches, local_replicas(self.strategy))

    def _train_function(self, batches: Iterator[object]) -> dict[str, float]:
        packed = self.strategy.experimental_local_results(next(batches))[0]
        if not self._taken_steps:
            self.model._plan_for(self._planned_steps, self._count_shapes)
        self._taken_steps += len(self._rates)
        self._taken_values += packed[0].shape[0]
        with self._graph_options():
            losses = self._run(*packed, self._rates)
        return {"loss": float(np.median(np.where(np.isnan(losses), np.inf, losses)))}  # One overflow may pass.

    def _graph_options(self) -> contextlib.AbstractContextManager[None]:
        """Counts decide this, and not the clock, since the options change the rounding."""
        is_early = self._taken_steps <= _UNOPTIMIZED_STEPS
        if may_stay_unlowered(self.strategy) and (is_early or self._taken_values <= _UNOPTIMIZED_VALUES):
            return unoptimized(is_lowered=False)
        return unoptimized() if is_early else contextlib.nullcontext()

    def _count_shapes(self) -> int:
        """How many shapes XLA would have to compile for the first batches."""
        layouts = [self._batches_from(call * self.per_call).layouts for call in range(_CALLS_TO_COUNT_SHAPES)]
        _, _, counts, lengths = np.concatenate(layouts).T
        return len(set(zip(counts, bucket_of(lengths).numpy(), strict=True)))

    def _steps(
        self, values: tf.Tensor, sizes: tf.Tensor, conditions: tf.Tensor, layouts: tf.Tensor, rates: tf.Tensor
    ) -> tf.Tensor:
        @tf.autograph.experimental.do_not_convert
        def on_replica(layout: tf.Tensor) -> tf.Tensor:
            first_value, first_set, count, length = tf.unstack(layout)
            flat = values[first_value : first_value + count * length * self.model.entity_size]
            padded = tf.reshape(flat, [count, length, self.model.entity_size])

            replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
            start = count * replica // self.strategy.num_replicas_in_sync
            stop = count * (replica + 1) // self.strategy.num_replicas_in_sync
            own_sets = slice(first_set + start, first_set + stop)
            batch = Batch(padded[start:stop], sizes[own_sets], conditions[own_sets])

            # Each replica has all sizes. Gathering them would fail, since in a loop a collective keeps its first shape.
            all_sizes = sizes[first_set:][:count]
            return tf.cast(self.model._learn(batch, all_sizes, tf.cast(start, tf.int32)), tf.float32)

        def step(index: tf.Tensor, losses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            self.model.optimizer.learning_rate.assign(rates[index])
            of_replicas = self.strategy.run(on_replica, [layouts[index]])
            loss = self.strategy.experimental_local_results(of_replicas)[0]
            return index + 1, tf.where(tf.range(tf.size(rates)) == index, loss, losses)

        start = (0, tf.zeros_like(rates))
        _, losses = tf.while_loop(lambda index, _: index < tf.size(rates), step, start, parallel_iterations=1)
        return losses


def _batches_of_call(draw: Draw, seed: int, first: int) -> _PackedBatches:
    steps = range(first, first + _STEPS_PER_CALL)
    return _packed([draw(step, np.random.default_rng([seed, step])) for step in steps])


def _packed(batches: list[Drawn]) -> _PackedBatches:
    values = []
    sizes = []
    layouts = []
    first_value = 0
    first_set = 0
    for sets, _ in batches:
        set_sizes = np.array(list(map(len, sets)), np.int32)
        length = set_sizes.max()
        padded = np.zeros((len(sets), length, sets[0].shape[1]))
        padded[np.arange(length) < set_sizes[:, None]] = np.concatenate(sets)
        values.append(padded.ravel())
        sizes.append(set_sizes)
        layouts.append([first_value, first_set, len(sets), length])
        first_value += padded.size
        first_set += len(sets)
    conditions = np.concatenate([_conditions(batch) for batch in batches])
    return _PackedBatches(np.concatenate(values), np.concatenate(sizes), conditions, np.array(layouts, np.int64))


def _conditions(batch: Drawn) -> np.ndarray:
    sets, conditions = batch
    return np.zeros((len(sets), 0)) if conditions is None else np.asarray(conditions, np.float64)
