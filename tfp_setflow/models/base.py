"""What every Keras model of this package shares: its file, and training on its own likelihood."""

import functools
import json
import math
import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.models.adam import fuse
from tfp_setflow.models.divergence import DivergenceGuard
from tfp_setflow.models.workers import are_several, from_chief

FORMAT_VERSION = 1


class StoredModel(keras.Model):
    """A model that is whole once constructed, and whose file says which format it has."""

    def __init__(self, dtype: str, name: str | None) -> None:
        super().__init__(name=name, dtype=dtype, autocast=False)
        self.built = True

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Writes a .keras file, atomically, that `tfp_setflow.load` reads."""
        if Path(filepath).suffix != ".keras":
            raise ValueError(f"cannot save to {filepath}: a model's file name must end in .keras")
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False")
        with atomic_write(filepath) as temporary:
            super().save(temporary)

    def get_config(self) -> dict[str, Any]:
        # Through JSON, since Keras would store each tuple as an object of its own.
        return json.loads(json.dumps({"format_version": FORMAT_VERSION, **self._settings()}))

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        settings = dict(config)
        if (version := settings.pop("format_version")) != FORMAT_VERSION:
            raise ValueError(f"its format version is {version}, and this release reads {FORMAT_VERSION}; upgrade")
        return cls._from_settings(settings)

    def _settings(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Any:
        raise NotImplementedError


class LikelihoodModel(StoredModel):
    """A model whose loss is its own, and whose step on several replicas equals its step on one."""

    _xla, _noise_seed = False, 0

    def compile(self, optimizer: Any = "adam", *, jit_compile: bool | str = "auto", **kwargs: Any) -> None:
        """As in Keras, without a loss or metrics. `jit_compile=True` uses XLA on one device; "auto" does not."""
        if kwargs.get("loss") or kwargs.get("metrics") or kwargs.get("weighted_metrics"):
            kind = type(self).__name__
            raise ValueError(f"a {kind} is trained on its own likelihood: compile it without loss or metrics")
        with self.distribute_strategy.scope():
            super().compile(optimizer=optimizer, jit_compile=False, **kwargs)
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
        fuse(self.optimizer)
        self._xla = jit_compile is True and self.distribute_strategy.num_replicas_in_sync == 1

    def get_compile_config(self) -> dict[str, Any]:
        return {"optimizer": keras.optimizers.serialize(self.optimizer)} if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(keras.optimizers.deserialize(config["optimizer"]))

    def _training_state(self) -> list[keras.Variable]:
        """Everything that training changes."""
        return [*self.weights, *self.optimizer.variables]

    def _fit_guarded(self, batches: tf.data.Dataset, columns: int, callbacks: Any, **options: Any) -> Any:
        callbacks = [DivergenceGuard(columns), *tf.nest.flatten(callbacks or [])]
        return super().fit(batches, shuffle=False, callbacks=callbacks, **options)

    def _shared_seed(self) -> int:
        """A new one, after Keras's seed. Workers share it: each takes its own part of the same batches and noise."""
        return int(from_chief(self.distribute_strategy, random.getrandbits(31)))

    def _finish_adapting(self) -> None:
        """Gives every worker the chief's statistics, since they may have seen different data."""
        for weight in self.weights if are_several(self.distribute_strategy) else ():
            weight.assign(from_chief(self.distribute_strategy, weight.numpy()).astype(weight.dtype))
        self.adapted.assign(1)

    def _step_seed(self) -> tf.Tensor:
        """A stateless seed of this step and replica."""
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return tf.stack(
            [self._noise_seed ^ tf.cast(replica + 1, tf.int32), tf.cast(self.optimizer.iterations.value, tf.int32)]
        )

    def _descend(self, loss_of: Callable[..., tf.Tensor], *arguments: Any) -> tf.Tensor:
        """Takes a step down the sum of the replicas' `loss_of(seed, *arguments)`, and returns that sum."""

        def differentiate(*arguments: Any) -> tuple[tf.Tensor, list[tf.Tensor]]:
            with tf.GradientTape() as tape:
                loss = loss_of(*arguments)
            # Small sets leave the networks of later stages out.
            return loss, tape.gradient(
                loss, [each.value for each in self.trainable_variables], unconnected_gradients="zero"
            )

        step = tf.function(differentiate, jit_compile=True, autograph=False) if self._xla else differentiate
        loss, gradients = step(self._step_seed(), *arguments)
        replicas = tf.distribute.get_replica_context()
        if replicas.num_replicas_in_sync > 1:
            loss, *gradients = replicas.all_reduce("sum", [loss, *gradients])
            # Keras clips on each replica and then adds up. So one replica brings the whole gradient, the rest zeros.
            is_first = replicas.replica_id_in_sync_group == 0
            gradients = [gradient * tf.cast(is_first, gradient.dtype) for gradient in gradients]
        self.optimizer.apply(gradients, self.trainable_variables)
        return loss

    def _track(self, loss: tf.Tensor, count: tf.Tensor) -> dict[str, tf.Tensor]:
        self._loss_tracker.update_state(loss, sample_weight=tf.reduce_sum(count))
        logs = self.get_metrics_result()
        # Across machines Keras averages each log over its first axis, and fails on a scalar.
        return {name: log[None] for name, log in logs.items()} if are_several(self.distribute_strategy) else logs

    def _make_function(self, step_function: Any) -> Any:
        """Traces a step once, for the dataset's own spec. Keras would trace it for the first shapes that it sees."""
        usual, strategy = super()._make_function(step_function), self.distribute_strategy
        if self.run_eagerly or self.steps_per_execution > 1:
            return usual

        @tf.function(autograph=False)
        def step(batch: Any) -> dict[str, tf.Tensor]:
            logs = strategy.run(tf.autograph.experimental.do_not_convert(step_function), [batch])
            return {name: tf.squeeze(strategy.experimental_local_results(log)[0]) for name, log in logs.items()}

        graph_for = functools.cache(step.get_concrete_function)

        def next_step(batches: Any) -> dict[str, tf.Tensor]:
            if not isinstance(batches, tf.data.Iterator | tf.distribute.DistributedIterator):
                return usual(batches)
            batch = next(batches)  # Not in the graph, where the end of the data would not stop the optimizer's count.
            return graph_for(batches.element_spec)(batch)

        return next_step

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Everything is built already, and Keras's own attempt fails on shards of unequal size."""


def training_count(count: int, validation_split: float, unit: str) -> int:
    kept = math.floor(count * (1 - validation_split))
    if not 0 < kept < count:
        raise ValueError(
            f"validation_split={validation_split} of {count} {unit} leaves none to train or to validate on"
        )
    return kept
