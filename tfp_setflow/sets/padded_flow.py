"""The layers of a set flow, run on padded batches in the user's units.

`SetFlow` checks what a caller passes and pads it to a `Batch`. This file does the arithmetic: it standardises the
columns, runs the bijectors and adds up the log-determinants. The flow maps a set X together with its global noise z,
so it gives log p(z, X). The density of X alone comes from importance sampling, with the log-weight

    log w = log p(z, X) - log N(z),    z standard normal,

whose mean is a lower bound on log p(X).

`joint_base` is the distribution of the noise, for use with TensorFlow Probability.
"""

import dataclasses

import numpy as np
import numpy.typing as npt
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State, normal_log_prob
from tfp_setflow.bijectors.conditions import Condition
from tfp_setflow.bijectors.scaling import Scaling
from tfp_setflow.bijectors.set_map import SetMap
from tfp_setflow.bijectors.stack import Stack
from tfp_setflow.bijectors.turned import Turned
from tfp_setflow.distributions.entity_law import EntityLaw
from tfp_setflow.keras_hooks import all_layers
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.networks.pooling import SizeRange
from tfp_setflow.networks.turns import vector_columns
from tfp_setflow.sets.batches import Sets, as_ragged
from tfp_setflow.sets.normalization import Normalization
from tfp_setflow.training.batches import Batch

BLOCK_ENTITIES = 8192  # Outside training, this many entities run through a network at once, which bounds the memory.
_REMOTE_DEVIATIONS = 1e3  # This far from the training data's mean, a density may overflow.


class ClassShift(SetBijector):
    """The first layer of a flow in which each class has a mean of its own.

        y_i = x_i + c

    Here c is the embedding of the set's label, which has as many numbers as an entity.
    """

    def __init__(self, size: int, dtype: str = "float32", name: str | None = None) -> None:
        super().__init__([], size, dtype, name, entities=size)

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        shift = context.condition[:, None] * context.mask[..., None]
        entities = value["entities"] + shift if forward else value["entities"] - shift
        return {**value, "entities": entities}, tf.zeros_like(context.mask[:, 0])

    def _entities_to_noise(self, value: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The entities, and the log-determinant of each."""
        state, _ = self._pass(False, value, context)
        return state["entities"], tf.zeros_like(context.mask)


class PaddedFlow:
    """Builds an architecture's layers, and runs them on padded batches.

    Attributes:
        members: The architecture's bijectors, from the data toward the noise.
        law: The distribution of the entities' noise.
        turned: For surfaces, the bijector that turns a shape to its standard heading and then applies the members.
        bijector: The whole map, for use with TensorFlow Probability.
    """

    def __init__(
        self,
        entity_size: int,
        architecture: Architecture,
        condition: Condition,
        dtype: str,
        normalization: Normalization,
        shifts_by_class: bool = False,
    ) -> None:
        surface = architecture.surface
        self.entity_size = entity_size
        self.global_size = architecture.global_size
        if surface:
            self.global_size += 1  # The last coordinate of z says which way the shape faces.
        self.dtype = tf.as_dtype(dtype)
        self.condition = condition
        self.normalization = normalization
        self.shifts_by_class = shifts_by_class

        self.scaling = Scaling(entity_size, dtype)
        self.members = architecture.build(dtype)
        if shifts_by_class:
            self.members.insert(0, ClassShift(entity_size, dtype))
        stack = Stack(self.members)
        self.law = architecture.base.build(entity_size, dtype)
        self.turned = Turned(stack, entity_size, self.global_size, surface.normals) if surface else None
        self._stack = stack if self.turned is None else self.turned
        self._vector_columns = vector_columns(surface.normals) if surface else []
        self.bijector = SetMap(self.scaling, self._stack, self.global_size, condition, self.law.layers)

    def read(self, sets: Sets) -> tf.RaggedTensor:
        """A caller's sets, checked and, if the model asks for it, normalised."""
        return self.normalization.apply(as_ragged(sets, self.entity_size))

    def log_weight(
        self,
        batch: Batch,
        global_noise: tf.Tensor,
        seed: tf.Tensor | tuple[int, int] | None = None,
        block: int = BLOCK_ENTITIES,
    ) -> tf.Tensor:
        """log p(z, X) - log N(z) of each set, in the dtype of z. With a seed, it is the objective of training."""
        state, context, scaling_log_det = self.standardize(batch, global_noise)
        is_training = seed is not None
        context = dataclasses.replace(context, training=is_training, block=0 if is_training else block, seed=seed)
        prior_noise, score = self.law.score(self._stack, state, context)
        return scaling_log_det + (score + normal_log_prob(prior_noise) - normal_log_prob(state["global_noise"]))

    def to_noise(self, batch: Batch, global_noise: tf.Tensor) -> Result:
        """The noise of the sets beside their z, and the log-determinant of each set."""
        state, context, scaling_log_det = self.standardize(batch, global_noise)
        noise, log_det = self._stack._pass(False, state, dataclasses.replace(context, block=BLOCK_ENTITIES))
        return noise, scaling_log_det + log_det

    def to_data(self, noise: Batch, global_noise: tf.Tensor, drawing: bool, block: int = BLOCK_ENTITIES) -> tf.Tensor:
        """Float64 entities with zeros as padding. All but the last scaling runs in the dtype of the global noise.

        When `drawing`, a layer may take any faster map that gives the same distribution.
        """
        dtype = global_noise.dtype
        context = dataclasses.replace(self._context(noise, dtype), drawing=drawing, block=block)
        is_real = noise.mask()[..., None]
        entities = tf.cast(tf.where(is_real, noise.values, 0), dtype)
        state, _ = self._stack._pass(True, {"global_noise": global_noise, "entities": entities}, context)
        values, _ = self.scaling.forward_and_log_det(tf.cast(state["entities"], tf.float64))
        return tf.where(is_real, values, 0)

    def standardize(self, batch: Batch, global_noise: tf.Tensor) -> tuple[State, Context, tf.Tensor]:
        """The state and the context that the first layer reads, and each set's log-determinant of the scaling."""
        dtype = global_noise.dtype
        mask = batch.mask()
        values, log_det = self.scaling.inverse_and_log_det(batch.values, mask=mask)
        entities = tf.cast(tf.where(mask[..., None], values, 0), dtype)
        state = {"global_noise": global_noise, "entities": entities}
        return state, self._context(batch, dtype), tf.cast(tf.reduce_sum(log_det, -1), dtype)

    def is_remote(self, batch: Batch) -> tf.Tensor:
        """Whether each set has an entity absurdly far from the training data."""
        values, _ = self.scaling.inverse_and_log_det(batch.values)
        return tf.reduce_any(batch.mask()[..., None] & (tf.abs(values) > _REMOTE_DEVIATIONS), [1, 2])

    def adapt(self, sets: tf.RaggedTensor, conditions: np.ndarray, batch: Batch) -> None:
        """Sets the scaling and the headings from all `sets`, and the layers' statistics from one batch."""
        self.scaling.adapt(sets.values.numpy(), self._vector_columns)
        if self.turned is not None:
            standardized, _ = self.scaling.inverse_and_log_det(sets.values)
            self.turned.headings.adapt(standardized.numpy(), sets.row_lengths().numpy())
        self.condition.adapt(conditions)
        global_noise = tf.random.stateless_normal([len(batch.sizes), self.global_size], [0, 0], dtype=self.dtype)
        state, context, _ = self.standardize(batch, global_noise)
        self.law.score(self._stack, state, dataclasses.replace(context, adapting=True))

    def admit_sizes(self, sizes: tf.Tensor) -> None:
        """Widens the range of set sizes that the networks are trusted with."""
        for size_range in self.size_ranges:
            size_range.widen(sizes)

    @property
    def size_ranges(self) -> list[SizeRange]:
        layers = [inner for layer in self.bijector.layers for inner in all_layers(layer)]
        return [layer for layer in layers if isinstance(layer, SizeRange)]

    def _context(self, batch: Batch, dtype: tf.DType) -> Context:
        return Context(self.condition.encode(batch.condition, dtype), tf.cast(batch.mask(), dtype))


class _JointBase(tfp.distributions.JointDistributionNamedAutoBatched):
    """Lets a `TransformedDistribution` be sliced, which one of TFP's own joint distributions does not.

    The plain `JointDistributionNamed` has one batch shape for each part, which would hide a bijector's batch shape.
    """

    def _broadcast_parameters_with_batch_shape(self, batch_shape: tf.Tensor) -> "_JointBase":
        if self.batch_shape.rank == 0:  # One size serves every member of a batch.
            return self
        return self.of(
            {name: part._broadcast_parameters_with_batch_shape(batch_shape) for name, part in self.model.items()}
        )

    def __getitem__(self, slices: object) -> "_JointBase":
        return self.of({name: part[slices] for name, part in self.model.items()})

    @classmethod
    def of(cls, parts: dict[str, tfp.distributions.Distribution]) -> "_JointBase":
        return cls(parts, batch_ndims=parts["global_noise"].batch_shape.rank, use_vectorized_map=False)


def joint_base(global_size: int, law: EntityLaw, set_size: npt.ArrayLike) -> tfp.distributions.JointDistribution:
    """A distribution of {"global_noise": [G], "entities": [n, D]}, the first standard normal.

    Several sizes give a batch of sets padded to the largest, whose padded rows have no density. To sample
    with a batch of conditions, give one size for each: TFP does not broadcast a joint base, so with a single
    size all the conditions share one draw of the noise.
    """
    sizes = tf.convert_to_tensor(set_size)
    global_noise = tfp.distributions.Sample(tfp.distributions.Normal(tf.zeros_like(sizes, law.dtype), 1), global_size)
    return _JointBase.of({"global_noise": global_noise, "entities": law.distribution(set_size)})
