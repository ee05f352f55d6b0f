"""Many training steps of a model of sets in one graph, on every replica of its strategy."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.training.batches import Batch, bucket_of
from tfp_setflow.training.weights import assign_flat_weights, flat_weights, restore_variables, training_variables

Drawn: TypeAlias = tuple[Sequence[np.ndarray] | np.ndarray, np.ndarray | None]  # sets, and their labels if any
Draw: TypeAlias = Callable[[int, np.random.Generator], Drawn]  # a step's batch

_COUNTED_CALLS = 20
UNOPTIMIZED_STEPS = 400


class GraphSteps:
    """It is traced once, for batches of any shape, and can `start` again on other data."""

    per_call = 10

    def __init__(
        self, model: SetFlow | RowModel, optimizer: Callable[[], keras.optimizers.Optimizer], steps: float = 0
    ) -> None:
        """`steps` are about how many it will take in all, which decides whether XLA is worth its compiling."""
        self._planned, self._taken = steps, 0
        self._model, self.columns, self.strategy = model, model.entity_size, model.distribute_strategy
        with self.strategy.scope():
            model.compile(optimizer())
        self._fresh = self.variables()
        shapes = [None], [None], [None, *model.condition_shape], [None, 4], [None]
        signature = list(map(tf.TensorSpec, shapes, (tf.float64, tf.int32, tf.float64, tf.int64, tf.float32)))
        self._run = tf.function(self._steps, input_signature=signature, autograph=False)
        self._drawing = ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[list[np.ndarray]]] = {}

    def start(self, draw: Draw, seed: int, sample: Drawn | None = None) -> None:
        """Untrained, with the scale of a `sample`. The seed and its number alone decide each step's batch."""
        self._draw, self._seed, self._ahead = draw, seed, {}
        self.restore(self._fresh)
        if sample:
            rows, sizes = np.concatenate(sample[0], dtype=np.float64), list(map(len, sample[0]))
            self._model._adapt(tf.RaggedTensor.from_row_lengths(rows, sizes), tf.constant(_conditions(sample)))

    def run(self, first: int, rates: np.ndarray) -> np.ndarray:
        batches = self._ahead[first].result() if first in self._ahead else self._batches(first)
        following = first + len(rates)  # They are drawn while the device works.
        self._ahead = {following: self._drawing.submit(self._batches, following)}
        if not self._taken:
            self._model._plan_for(self._planned, self._count_shapes)
        self._taken += len(rates)
        with grappler(self._taken > UNOPTIMIZED_STEPS):
            return self._run(*batches, rates.astype(np.float32)).numpy()

    def trained(self) -> list[Any]:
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
        """Of the first batches, as XLA would get them."""
        places = np.concatenate([self._batches(call * self.per_call)[-1] for call in range(_COUNTED_CALLS)])
        return len(set(zip(places[:, 2], bucket_of(places[:, 3]).numpy(), strict=True)))

    def _batches(self, first: int) -> list[np.ndarray]:
        steps = range(first, first + self.per_call)
        return _packed([self._draw(step, np.random.default_rng([self._seed, step])) for step in steps])

    def _steps(
        self, values: tf.Tensor, sizes: tf.Tensor, conditions: tf.Tensor, places: tf.Tensor, rates: tf.Tensor
    ) -> tf.Tensor:
        @tf.autograph.experimental.do_not_convert
        def on_replica(place: tf.Tensor) -> tf.Tensor:
            first_value, first_set, count, length = tf.unstack(place)
            padded = tf.reshape(
                values[first_value : first_value + count * length * self.columns], [count, length, self.columns]
            )
            replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
            start, stop = (count * at // self.strategy.num_replicas_in_sync for at in (replica, replica + 1))
            own = slice(first_set + start, first_set + stop)
            # Each replica has all sizes. Gathering them would fail, since in a loop a collective keeps its first shape.
            batch, every_size = Batch(padded[start:stop], sizes[own], conditions[own]), sizes[first_set:][:count]
            return tf.cast(self._model._learn(batch, every_size, tf.cast(start, tf.int32)), tf.float32)

        def step(index: tf.Tensor, losses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            self._model.optimizer.learning_rate.assign(rates[index])
            loss = self.strategy.experimental_local_results(self.strategy.run(on_replica, [places[index]]))[0]
            return index + 1, tf.where(tf.range(tf.size(rates)) == index, loss, losses)

        return tf.while_loop(lambda index, _: index < tf.size(rates), step, (0, rates), parallel_iterations=1)[1]


def _packed(batches: list[Drawn]) -> list[np.ndarray]:
    """The padded batches end to end, each set's size and condition, and each batch's place and shape among those."""
    values, sizes, places, start = [], [], [], np.zeros(2, np.int64)
    for sets, _ in batches:
        sizes.append(lengths := np.array(list(map(len, sets)), np.int32))
        padded = np.zeros((len(sets), lengths.max(), sets[0].shape[1]))
        padded[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(sets)
        values.append(padded.ravel())
        places.append([*start, *padded.shape[:2]])
        start = start + np.array([padded.size, len(sets)])
    return [*map(np.concatenate, (values, sizes, list(map(_conditions, batches)))), np.array(places, np.int64)]


def _conditions(batch: Drawn) -> np.ndarray:
    return np.zeros((len(batch[0]), 0)) if batch[1] is None else np.asarray(batch[1], np.float64)


@contextlib.contextmanager
def grappler(is_used: bool) -> Iterator[None]:
    """TensorFlow's graph optimiser takes seconds, which a short run and the first step of a long one can do without."""
    before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before or not is_used})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})
