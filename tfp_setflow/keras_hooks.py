"""Every private name of Keras that this package calls or replaces. Check these when the cap on Keras is raised."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import keras
import tensorflow as tf
from keras.src.saving import saving_lib
from keras.src.trainers.trainer import model_supports_jit
from keras.src.utils import tracking

from tfp_setflow.tracing import traced

_BACKEND = keras.backend.backend()
if _BACKEND != "tensorflow":
    raise ImportError(f"tfp_setflow needs Keras's TensorFlow backend, not {_BACKEND}: set KERAS_BACKEND=tensorflow")

_Model = TypeVar("_Model", bound=keras.Model)
_Step: TypeAlias = Callable[..., dict[str, tf.Tensor]]  # returns the logs


def track_modules(layers_of: Callable[[tf.Module], Sequence[keras.layers.Layer]], kind: type) -> None:
    """Has Keras train and save the layers, all of one `kind`, inside any tf.Module that a model or layer holds.

    Keras 3 ignores such a module, and offers no hook by which it could speak up. Other modules stay ignored.
    """
    track = tracking.Tracker.track
    walk = saving_lib._walk_saveable

    def track_inside(tracker: tracking.Tracker, value: object) -> object:
        if isinstance(value, tf.Module) and "layers" in tracker.config:
            modules = [value]
            if not layers_of(value):
                with contextlib.suppress(ValueError):  # TensorFlow cannot list what some modules hold.
                    modules += value.submodules
            for module in modules:
                for layer in layers_of(module):
                    track(tracker, layer)
        return track(tracker, value)

    def walk_inside(saveable: object) -> Iterator[tuple[str, object]]:
        yield from walk(saveable)  # First, so that a layer that an attribute also holds keeps its place in a file.
        layers = [layer for layer in getattr(saveable, "_layers", ()) if isinstance(layer, kind)]
        if layers:
            yield "bijector_layers", layers

    tracking.Tracker.track = track_inside
    saving_lib._walk_saveable = walk_inside


def with_own_steps(model_class: type[_Model]) -> type[_Model]:
    """For a model that is whole once it is constructed."""
    model_class._make_function = _make_function
    model_class._maybe_symbolic_build = lambda *_, **__: None  # Keras's attempt fails on shards of unequal size.
    return model_class


def _make_function(model: keras.Model, step_function: _Step) -> _Step:
    """Traces a step once, for the dataset's own spec. Keras would trace it for the first shapes that it sees."""
    usual = keras.Model._make_function(model, step_function)
    strategy = model.distribute_strategy
    if model.run_eagerly or model.steps_per_execution > 1:
        return usual

    @traced
    def step(batch: object) -> dict[str, tf.Tensor]:
        logs = strategy.run(tf.autograph.experimental.do_not_convert(step_function), [batch])
        return {name: tf.squeeze(strategy.experimental_local_results(log)[0]) for name, log in logs.items()}

    graph_for = functools.cache(step.get_concrete_function)

    def next_step(batches: Iterator[object]) -> dict[str, tf.Tensor]:
        if not isinstance(batches, tf.data.Iterator | tf.distribute.DistributedIterator):
            return usual(batches)
        batch = next(batches)  # Not in the graph, where the end of the data would not stop the optimizer's count.
        return graph_for(batches.element_spec)(batch)

    return next_step


def supports_xla(model: keras.Model) -> bool:
    """By Keras's own rule: not on Apple's GPUs, and not under operation determinism."""
    return model_supports_jit(model)


def require_compiled(model: keras.Model) -> None:
    model._assert_compile_called("fit")


def start_at_epoch(model: keras.Model, epoch: int | None) -> None:
    """Overrides `initial_epoch` from within a callback, as Keras's own `BackupAndRestore` does, until it is None."""
    model._initial_epoch = epoch


def record_loss(model: keras.Model, loss: tf.Tensor, weight: tf.Tensor) -> None:
    model._loss_tracker.update_state(loss, sample_weight=weight)


def all_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    return layer._flatten_layers()


def index_of(optimizer: keras.optimizers.Optimizer, variable: keras.Variable | tf.Variable) -> int:
    return optimizer._get_variable_index(variable)


class UpdatesAtOnce(keras.optimizers.Optimizer):
    """An optimizer that is given all weights in one call, where Keras would call `update_step` for each."""

    def update_all(self, gradients: list[tf.Tensor], variables: list[tf.Variable], learning_rate: tf.Tensor) -> None:
        """Runs on each replica, with that replica's copies of the variables."""
        raise NotImplementedError

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        self.update_all([gradient], [variable], learning_rate)

    def _distributed_tf_update_step(
        self,
        distribution: tf.distribute.Strategy,
        grads_and_vars: Sequence[tuple[tf.Tensor, tf.Variable]],
        learning_rate: tf.Tensor,
    ) -> None:
        @tf.autograph.experimental.do_not_convert
        def on_replica(
            _: tf.Variable, gradients: list[tf.Tensor], variables: list[tf.Variable], rate: tf.Tensor
        ) -> None:
            self.update_all(gradients, variables, rate)

        gradients = [gradient for gradient, _ in grads_and_vars]
        variables = [variable for _, variable in grads_and_vars]
        distribution.extended.update(variables[0], on_replica, args=(gradients, variables, learning_rate), group=False)


def fuse(optimizer: keras.optimizers.Optimizer) -> None:
    """Gives a plain Adam or AdamW TensorFlow's one fused update. Its variables, settings and saved form stay Keras's.

    Keras spells the update out in some 25 operations a variable, which take longer to trace than a flow does.
    """
    if type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not optimizer.amsgrad:
        optimizer.update_step = functools.partial(_update_step, optimizer)


def _update_step(
    adam: keras.optimizers.Adam, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
) -> None:
    index = index_of(adam, variable)
    dtype = variable.dtype
    betas = tf.constant([adam.beta_1, adam.beta_2], dtype)
    first_power, second_power = tf.unstack(betas ** tf.cast(adam.iterations + 1, dtype))
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=adam._momentums[index].handle,
        v=adam._velocities[index].handle,
        beta1_power=first_power,
        beta2_power=second_power,
        lr=tf.cast(learning_rate, dtype),
        beta1=adam.beta_1,
        beta2=adam.beta_2,
        epsilon=adam.epsilon,
        grad=tf.convert_to_tensor(gradient),
    )
