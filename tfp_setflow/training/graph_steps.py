"""Many training steps of a model of sets in one graph, on every replica of its strategy.

A call from Python costs about as much as a small model's step. `GraphSteps` therefore draws the batches of several
steps, packs them into a few flat arrays, and runs the steps in one `tf.while_loop`.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.training.batches import Batch, bucket_of
from tfp_setflow.training.weights import assign_flat_weights, flat_weights, restore_variables, training_variables

Drawn: TypeAlias = tuple[Sequence[np.ndarray] | np.ndarray, np.ndarray | None]  # sets, and their conditions if any
Draw: TypeAlias = Callable[[int, np.random.Generator], Drawn]  # from a step's number and generator to its batch

_CALLS_TO_COUNT_SHAPES = 20
UNOPTIMIZED_STEPS = 400  # that run before TensorFlow's graph optimiser is worth its seconds


class TrainableModel(Protocol):
    """What `GraphSteps` needs of a Keras model."""

    entity_size: int
    optimizer: keras.optimizers.Optimizer

    @property
    def condition_shape(self) -> tuple[int, ...]: ...

    @property
    def distribute_strategy(self) -> tf.distribute.Strategy: ...

    @property
    def trainable_weights(self) -> list[keras.Variable]: ...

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


class GraphSteps:
    """The loop's `Steps` for a model of sets. It is traced once, for any shapes, and can `start` again on new data."""

    per_call = 10

    def __init__(
        self, model: TrainableModel, optimizer: Callable[[], keras.optimizers.Optimizer], steps: float = 0
    ) -> None:
        """`steps` are about how many it will take in all, which decides whether XLA is worth its compiling."""
        self.columns = model.entity_size
        self.strategy = model.distribute_strategy
        self._model = model
        self._planned_steps = steps
        self._taken_steps = 0
        with self.strategy.scope():
            model.compile(optimizer())
        self._untrained = self.variables()

        signature = [
            tf.TensorSpec([None], tf.float64),
            tf.TensorSpec([None], tf.int32),
            tf.TensorSpec([None, *model.condition_shape], tf.float64),
            tf.TensorSpec([None, 4], tf.int64),
            tf.TensorSpec([None], tf.float32),
        ]
        self._run = tf.function(self._steps, input_signature=signature, autograph=False)
        self._drawing_thread = ThreadPoolExecutor(1)
        self._prefetched: dict[int, Future[_PackedBatches]] = {}  # by their first step

    def start(self, draw: Draw, seed: int, sample: Drawn | None = None) -> None:
        """Starts untrained, with the scale of a `sample`. The seed and its number alone decide each step's batch."""
        self._draw = draw
        self._seed = seed
        self._prefetched = {}
        self.restore(self._untrained)
        if sample:
            sets, _ = sample
            rows = np.concatenate(sets, dtype=np.float64)
            ragged = tf.RaggedTensor.from_row_lengths(rows, list(map(len, sets)))
            self._model._adapt(ragged, tf.constant(_conditions(sample)))

    def run(self, first: int, rates: np.ndarray) -> np.ndarray:
        batches = self._prefetched[first].result() if first in self._prefetched else self._batches(first)
        following = first + len(rates)  # Those batches are drawn while the device works.
        self._prefetched = {following: self._drawing_thread.submit(self._batches, following)}
        if not self._taken_steps:
            self._model._plan_for(self._planned_steps, self._count_shapes)
        self._taken_steps += len(rates)
        with grappler(self._taken_steps > UNOPTIMIZED_STEPS):
            return self._run(*batches, rates.astype(np.float32)).numpy()

    def trained(self) -> list[keras.Variable]:
        return self._model.trainable_weights

    def weights(self) -> np.ndarray:
        return flat_weights(self._model)

    def keep(self, weights: np.ndarray) -> None:
        assign_flat_weights(self._model, weights)

    def variables(self) -> list[np.ndarray]:
        return training_variables(self._model)

    def restore(self, variables: list[np.ndarray]) -> None:
        restore_variables(self._model, variables)

    def _count_shapes(self) -> int:
        """How many shapes XLA would have to compile for the first batches."""
        layouts = [self._batches(call * self.per_call).layouts for call in range(_CALLS_TO_COUNT_SHAPES)]
        _, _, counts, lengths = np.concatenate(layouts).T
        return len(set(zip(counts, bucket_of(lengths).numpy(), strict=True)))

    def _batches(self, first: int) -> _PackedBatches:
        steps = range(first, first + self.per_call)
        return _packed([self._draw(step, np.random.default_rng([self._seed, step])) for step in steps])

    def _steps(
        self, values: tf.Tensor, sizes: tf.Tensor, conditions: tf.Tensor, layouts: tf.Tensor, rates: tf.Tensor
    ) -> tf.Tensor:
        @tf.autograph.experimental.do_not_convert
        def on_replica(layout: tf.Tensor) -> tf.Tensor:
            first_value, first_set, count, length = tf.unstack(layout)
            flat = values[first_value : first_value + count * length * self.columns]
            padded = tf.reshape(flat, [count, length, self.columns])

            replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
            start = count * replica // self.strategy.num_replicas_in_sync
            stop = count * (replica + 1) // self.strategy.num_replicas_in_sync
            own_sets = slice(first_set + start, first_set + stop)
            batch = Batch(padded[start:stop], sizes[own_sets], conditions[own_sets])

            # Each replica has all sizes. Gathering them would fail, since in a loop a collective keeps its first shape.
            all_sizes = sizes[first_set:][:count]
            return tf.cast(self._model._learn(batch, all_sizes, tf.cast(start, tf.int32)), tf.float32)

        def step(index: tf.Tensor, losses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            self._model.optimizer.learning_rate.assign(rates[index])
            of_replicas = self.strategy.run(on_replica, [layouts[index]])
            loss = self.strategy.experimental_local_results(of_replicas)[0]
            return index + 1, tf.where(tf.range(tf.size(rates)) == index, loss, losses)

        start = (0, tf.zeros_like(rates))
        _, losses = tf.while_loop(lambda index, _: index < tf.size(rates), step, start, parallel_iterations=1)
        return losses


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


@contextlib.contextmanager
def grappler(is_used: bool) -> Iterator[None]:
    """TensorFlow's graph optimiser takes seconds, which a short run and the first step of a long one can do without."""
    was_disabled = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_disabled or not is_used})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_disabled})
