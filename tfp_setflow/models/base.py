"""What every Keras model of this package shares: its file, and training on its own likelihood.

A subclass gives its settings as JSON (`_settings` and `_from_settings`), and its loss to `_descend`, which takes one
step on any number of replicas.
"""

import json
import math
import os
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import tensorflow as tf

from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.keras_hooks import fuse, record_loss, supports_xla, with_own_steps
from tfp_setflow.models.migration import FORMAT_VERSION, upgraded
from tfp_setflow.tracing import traced
from tfp_setflow.training.cluster import from_chief, has_several_workers
from tfp_setflow.training.divergence import StopOnDivergence
from tfp_setflow.training.pipelines import unbuffered
from tfp_setflow.training.soap import Soap
from tfp_setflow.training.trainee import LARGEST_STANDARDIZED_WEIGHT


@with_own_steps
class FlowModel(keras.Model):
    """It is whole once constructed, its file says which format it has, and its loss is its own.

    A step on several replicas gives the same update as a step on one.
    """

    largest_weight = LARGEST_STANDARDIZED_WEIGHT  # `StopOnDivergence` reads this.
    _xla = False  # whether a step runs under XLA
    _chooses_xla = False  # whether `_plan_for` may turn that on
    _noise_seed = 0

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
    def from_config(cls, config: dict[str, Any], custom_objects: dict[str, object] | None = None) -> Self:
        return cls._from_settings(upgraded(config))

    def _settings(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        raise NotImplementedError

    def compile(
        self, optimizer: str | keras.optimizers.Optimizer = "adam", *, jit_compile: bool | str = "auto", **kwargs: Any
    ) -> None:
        """As in Keras, without a loss or metrics. `jit_compile=True` uses XLA, and "auto" does where it pays.

        The optimizer may also be "soap", which trains a model of surfaces faster than Adam does.
        """
        if kwargs.get("loss") or kwargs.get("metrics") or kwargs.get("weighted_metrics"):
            kind = type(self).__name__
            raise ValueError(f"a {kind} is trained on its own likelihood: compile it without loss or metrics")
        with self.distribute_strategy.scope():
            if optimizer == "soap":
                optimizer = Soap(3e-3, global_clipnorm=1.0)
            super().compile(optimizer=optimizer, jit_compile=False, **kwargs)
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
        fuse(self.optimizer)
        # XLA cannot hold the exchange of a batch's statistics between replicas.
        exchanges_statistics = self.distribute_strategy.num_replicas_in_sync > 1 and self._shares_statistics()
        may_compile = not exchanges_statistics and supports_xla(self)
        self._xla = may_compile and jit_compile is True
        self._chooses_xla = may_compile and jit_compile == "auto"

    def _shares_statistics(self) -> bool:
        """Whether a step takes statistics over the batches of all replicas."""
        return False

    def _plan_for(self, steps: float, count_shapes: Callable[[], int]) -> None:
        """Is told how long a run is before its step is traced."""

    def get_compile_config(self) -> dict[str, Any]:
        return {"optimizer": keras.optimizers.serialize(self.optimizer)} if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(keras.optimizers.deserialize(config["optimizer"]))

    def _fit_guarded(
        self, batches: tf.data.Dataset, callbacks: Sequence[keras.callbacks.Callback] | None, **options: Any
    ) -> keras.callbacks.History:
        """Keras's own `fit`, which ends with the last good weights if training diverges."""
        callbacks = [StopOnDivergence(), *tf.nest.flatten(callbacks or [])]
        return super().fit(unbuffered(batches), shuffle=False, callbacks=callbacks, **options)

    def _shared_seed(self) -> int:
        """A new one, after Keras's seed. Workers share it: each takes its own part of the same batches and noise."""
        return int(from_chief(self.distribute_strategy, random.getrandbits(31)))

    def _finish_adapting(self) -> None:
        """Gives every worker the chief's statistics, since they may have seen different data."""
        if has_several_workers(self.distribute_strategy):
            for weight in self.weights:
                weight.assign(from_chief(self.distribute_strategy, weight.numpy()).astype(weight.dtype))
        self.adapted.assign(1)

    def _step_seed(self) -> tf.Tensor:
        """A stateless seed of this step and replica."""
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        of_replica = self._noise_seed ^ tf.cast(replica + 1, tf.int32)
        return tf.stack([of_replica, tf.cast(self.optimizer.iterations.value, tf.int32)])

    def _descend(self, loss_of: Callable[..., tf.Tensor], *arguments: object) -> tf.Tensor:
        """Takes a step down the sum of the replicas' `loss_of(seed, *arguments)`, and returns that sum."""

        def differentiate(*arguments: object) -> tuple[tf.Tensor, list[tf.Tensor]]:
            with tf.GradientTape() as tape:
                loss = loss_of(*arguments)
            weights = [each.value for each in self.trainable_variables]
            # Small sets leave the networks of later stages out.
            gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
            return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]

        step = traced(differentiate, xla=True) if self._xla else differentiate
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
        record_loss(self, loss, tf.reduce_sum(count))
        logs = self.get_metrics_result()
        if not has_several_workers(self.distribute_strategy):
            return logs
        # Across machines Keras averages each log over its first axis, and fails on a scalar.
        return {name: log[None] for name, log in logs.items()}


def training_count(count: int, validation_split: float, unit: str) -> int:
    """How many of `count` sets or rows are left to train on."""
    kept = math.floor(count * (1 - validation_split))
    if not 0 < kept < count:
        raise ValueError(
            f"validation_split={validation_split} of {count} {unit} leaves none to train or to validate on"
        )
    return kept
