"""`SetFlow`, the Keras model of sets that users fit, score and sample.

This class checks a caller's arguments. Its training is in `trainable.py`, the arithmetic on padded batches is in
`padded_flow.py`, the graphs that score and sample are in `graphs.py`, and the named architectures are in `presets.py`.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.arguments import NORMALIZATIONS, one_of, whole_number
from tfp_setflow.bijectors.base import State
from tfp_setflow.bijectors.conditions import Condition, FeatureVector, Label
from tfp_setflow.bijectors.set_map import SetMap
from tfp_setflow.bijectors.tfp_hooks import is_differentiated
from tfp_setflow.checks import as_float64, as_seed, checked, float_dtype, is_compiling, require
from tfp_setflow.distributions.entity_law import DependentLaw
from tfp_setflow.distributions.of_sets import ModelReference
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.networks.dense import Parameter
from tfp_setflow.networks.turns import with_unit_normals
from tfp_setflow.sets.batches import (
    Conditions,
    Sets,
    as_padded,
    as_ragged,
    as_sizes,
    in_size_groups,
    is_padded,
    largest_size,
    trim,
)
from tfp_setflow.sets.distribution import SetDistribution
from tfp_setflow.sets.graphs import FlowGraphs, is_faster_under_xla, sample_sizes
from tfp_setflow.sets.latent_model import LatentModel
from tfp_setflow.sets.normalization import Normalization
from tfp_setflow.sets.padded_flow import PaddedFlow, joint_base
from tfp_setflow.sets.posterior import NO_POSTERIOR, LatentPosterior, Posterior, StudentPosterior
from tfp_setflow.sets.presets import PRESETS
from tfp_setflow.sets.surfaces.partial_scan import NO_SURFACE, PartialScan
from tfp_setflow.sets.surfaces.posterior import SurfacePosterior
from tfp_setflow.sets.surfaces.shape_search import ShapeSearch
from tfp_setflow.sets.surfaces.surface_model import SurfaceModel
from tfp_setflow.sets.trainable import TrainableFlow
from tfp_setflow.training.batches import Batch

EMBEDDING_SIZE = 10  # of a class label
_MAX_ENTITY_SIZE = 4096
_MAX_CONDITION_SIZE = 100_000  # classes or features
_MAX_IMPORTANCE_SAMPLES = 1_000_000


@keras.saving.register_keras_serializable(package="tfp_setflow")
class SetFlow(TrainableFlow):
    """A Keras model of unordered sets of any size, whose entities (rows or points) are vectors of numbers.

    Sets are an array [sets, n, D], a list of arrays [n, D], a ragged tensor, or a dict of the padded "values" and the
    "sizes". Everything is in the data's own units. `keras.utils.set_random_seed` seeds the weights and the training.

    Args:
        entity_size: The number of columns, D.
        preset: The architecture: "default", "latent", "exact", "sorted", "continuous" or "paper", or one of the
            baselines "independent", "bruno", "pilet" and "pilet_vae".
        num_classes: If it is not 0, each set has a label from 0 up as its `condition`. One may stand for all sets.
        condition_size: If it is not 0, each set has a vector of that many features as its `condition`.
        normalize: "center" subtracts each set's mean, "scale" also divides by its root mean squared radius, and "pose"
            also turns it to a standard pose. Densities and samples are then those of normalised sets.
        position_columns: The columns to normalise, such as (0, 1, 2) for points that have normals. By default all are.
        shifts_by_class: Whether a label's embedding is the mean of its class, which the flow subtracts first.
        dtype: "float32" or "float64", for the weights.
        name: The name of the Keras model.

    Attributes:
        global_size: The number of coordinates of the set's own noise, z.
        columns: The names of the columns. Only a model from `SetDensity` or `setflow fit` has them.

    Example:
        >>> model = SetFlow(3)
        >>> model.compile("soap")
        >>> model.fit(clouds, epochs=100)
        >>> new_clouds = model.sample(4, 2048)
    """

    def __init__(
        self,
        entity_size: int,
        preset: str | Architecture = "default",
        *,
        num_classes: int = 0,
        condition_size: int = 0,
        normalize: str | None = None,
        position_columns: Sequence[int] | None = None,
        shifts_by_class: bool = False,
        dtype: str = "float32",
        name: str | None = None,
    ) -> None:
        entity_size = whole_number(entity_size, "entity_size", 1, _MAX_ENTITY_SIZE)
        num_classes = whole_number(num_classes, "num_classes", 0, _MAX_CONDITION_SIZE)
        condition_size = whole_number(condition_size, "condition_size", 0, _MAX_CONDITION_SIZE)
        if num_classes and condition_size:
            raise ValueError("give num_classes or condition_size, not both; a label can be one-hot among the features")
        if position_columns is not None:
            position_columns = tuple(
                whole_number(column, "a position column", 0, entity_size - 1) for column in position_columns
            )
        one_of(normalize, "normalize", NORMALIZATIONS)
        dtype = float_dtype(dtype)
        if num_classes:
            condition: Condition = Label(num_classes, entity_size if shifts_by_class else EMBEDDING_SIZE, dtype)
        elif condition_size:
            condition = FeatureVector(condition_size)
        else:
            condition = Condition()
        if isinstance(preset, Architecture):
            architecture = preset
        else:
            architecture = PRESETS[one_of(preset, "preset", PRESETS)](entity_size, condition.size)
        surface = architecture.surface
        if normalize == "pose":
            has_three_positions = sorted(position_columns or range(entity_size)) == [0, 1, 2]
            if not has_three_positions or (entity_size != 3 and not surface):
                raise ValueError(
                    "normalize is 'pose', which needs points in space: x, y and z, and no other position columns"
                )
        if shifts_by_class and (surface or not num_classes):
            raise ValueError("shifts_by_class needs num_classes, and a preset that is not for surfaces")

        normalization = Normalization(normalize, position_columns, surface.normals if surface else None)
        flow = PaddedFlow(entity_size, architecture, condition, dtype, normalization, shifts_by_class)
        super().__init__(dtype, name)
        self.entity_size = entity_size
        self.global_size = flow.global_size
        self.num_classes = num_classes
        self.condition_size = condition_size
        self.condition_shape = tuple(condition.event_shape)
        self.normalize = normalize
        self.position_columns = position_columns
        self.normalization = normalization
        self.flow_layers = list(flow.bijector.layers)  # A file stores the weights under this name.
        self.adapted = Parameter(0, "float32", trainable=False)
        self._noise_seed = self._shared_seed()
        self._architecture = architecture
        self._padded_flow = flow
        self._graphs = FlowGraphs(flow, self._as_values)
        self._xla_graphs = FlowGraphs(flow, self._as_values, xla=True) if is_faster_under_xla(architecture) else None
        self._latent_model = _latent_model_of(architecture, flow, self._graphs)
        self._shape_search = ShapeSearch(self._latent_model) if isinstance(self._latent_model, SurfaceModel) else None

    @property
    def likelihood(self) -> str:
        """What `log_prob` returns: "exact", or "lower_bound" in expectation over its seed."""
        return "lower_bound" if self.global_size else "exact"

    @property
    def bijector(self) -> SetMap:
        """The map from noise to {"global_noise", "entities"}. Bind a condition or mask with `.given(...)`."""
        return self._padded_flow.bijector

    @property
    def has_posterior(self) -> bool:
        """Whether it has a law of a set's next entity, given some of the set."""
        return self._latent_model is not None

    @property
    def is_surface(self) -> bool:
        """Whether it takes its sets for surfaces in space."""
        return self._architecture.surface is not None

    def posterior(self, observed: npt.ArrayLike, condition: Conditions = None, *, effort: int = 65_536) -> Posterior:
        """Gives the posterior of a set, given a random sample [n, D] of it.

        The result has `log_prob(candidates)`, `sample(count, rng)` and an `embedding`. `effort` is the number of rows
        times the number of draws of z.
        """
        if not self.has_posterior:
            raise ValueError(NO_POSTERIOR)
        return self._posterior(observed, self._padded_flow.condition.for_sets(condition, 1), effort)

    def partial_scan(
        self, observed: npt.ArrayLike, condition: Conditions = None, *, seed: int | None = None
    ) -> PartialScan:
        """The whole shapes that the points [n, D] may be one side of. Its `draw(count)` gives points of the rest."""
        if self._shape_search is None:
            raise ValueError(NO_SURFACE)
        rng = np.random.default_rng(int(as_seed(seed)))
        return PartialScan(self._shape_search, observed, self._padded_flow.condition.for_sets(condition, 1), rng)

    def base(self, set_size: npt.ArrayLike) -> tfp.distributions.JointDistribution:
        """The noise's distribution. A list of sizes gives a padded batch whose padded rows are ignored."""
        as_sizes(set_size, "set_size")
        return joint_base(self.global_size, self._padded_flow.law, set_size)

    def distribution(
        self,
        set_size: npt.ArrayLike,
        condition: Conditions = None,
        *,
        importance_samples: int = 1,
        seed: int | tf.Tensor | None = 0,
        dtype: str | None = None,
    ) -> SetDistribution:
        """A `tfd.Distribution` of sets [set_size, D], which scores as `log_prob` and draws as `sample` does.

        It shares the model's weights. Its `likelihood` says whether its `log_prob` is "exact" or a "lower_bound".

        Args:
            set_size: The number of entities. An array of sizes is a batch of sets that are padded to the largest.
            condition: Labels [...] or features [..., C], whose leading axes are the batch shape.
            importance_samples: The number of draws of z in a bound.
            seed: The seed of those draws. A fixed one makes `log_prob` repeatable, as MCMC needs. To train weights by
                a bound, pass None, which draws anew in each call; otherwise they would adapt to that one draw.
            dtype: That of the samples and of `log_prob`; by default the model's. Values are always read in float64.
        """
        sizes = as_sizes(set_size, "set_size")
        self._padded_flow.condition.check(condition)
        return SetDistribution(
            ModelReference(self),
            length=largest_size(set_size),
            sizes=tf.reshape(sizes, tf.shape(set_size)),
            condition=condition,
            importance_samples=whole_number(importance_samples, "importance_samples", 1, _MAX_IMPORTANCE_SAMPLES),
            seed=seed,
            dtype=float_dtype(dtype or self.dtype),
        )

    def log_prob(
        self, sets: Sets, condition: Conditions = None, *, importance_samples: int = 1, seed: int | None = 0
    ) -> tf.Tensor:
        """Each set's log-density in nats. Where `likelihood` is a bound, more `importance_samples` tighten it."""
        draws = whole_number(importance_samples, "importance_samples", 1, _MAX_IMPORTANCE_SAMPLES)
        if not self.global_size:
            draws = 1
        checked_seed = as_seed(seed)
        graphs = self._fastest_graphs()
        if is_padded(sets) and not tf.executing_eagerly():
            return graphs.score(self._read_padded(sets, condition), draws, checked_seed)
        if is_compiling():
            raise ValueError("XLA needs sets as one array [sets, n, D], or as a dict of padded 'values' and 'sizes'")
        return in_size_groups(lambda batch, _: graphs.score(batch, draws, checked_seed), *self._read(sets, condition))

    def sample(
        self, num_sets: int, set_size: npt.ArrayLike, condition: Conditions = None, *, seed: int | None = None
    ) -> tf.Tensor | tf.RaggedTensor:
        """Float64 sets [num_sets, set_size, D]; a ragged tensor if `set_size` lists unequal sizes."""
        count = _number_of_sets(num_sets)
        sizes = as_sizes(set_size, "set_size")
        listed = tf.size(sizes)
        fits = tf.equal(listed, 1) | tf.equal(listed, count)
        sizes = checked(sizes, fits, "set_size lists {} sizes, but num_sets is {}", listed, count)
        values = self._draw(sizes, count, largest_size(set_size), condition, as_seed(seed))
        return values if sizes.shape == [1] else trim(values, sizes)

    def encode(self, sets: Sets, condition: Conditions = None, *, seed: int = 0) -> State:
        """The float64 noise {"global_noise", "entities"} of the sets, beside one draw of z."""
        checked_seed = as_seed(seed)
        return in_size_groups(lambda batch, _: self._graphs.encode(batch, checked_seed), *self._read(sets, condition))

    def decode(self, noise: State, condition: Conditions = None) -> tf.Tensor | tf.RaggedTensor:
        """The sets that noise stands for: the inverse of `encode`."""
        if not isinstance(noise, dict) or set(noise) != {"global_noise", "entities"}:
            raise ValueError("noise must be a dict of 'global_noise' and 'entities', as encode returns")
        entities = as_ragged(noise["entities"], self.entity_size)
        conditions = self._padded_flow.condition.for_sets(condition, entities.nrows(tf.int32))
        global_noise = as_float64(noise["global_noise"], "global_noise")
        expected_shape = [entities.shape[0], self.global_size]
        if not global_noise.shape.is_compatible_with(expected_shape):
            raise ValueError(f"global_noise has shape {global_noise.shape}, but must be {expected_shape}")
        require(tf.reduce_all(tf.math.is_finite(global_noise)), "global_noise holds NaN or infinity")

        def decode(batch: Batch, indices: tf.Tensor) -> tf.Tensor:
            return self._graphs.decode(batch, tf.gather(global_noise, indices))

        return in_size_groups(decode, entities, conditions)

    def call(self, sets: Sets, condition: Conditions = None) -> tf.Tensor:
        return self.log_prob(sets, condition)

    def predict(self, x: Sets, condition: Conditions = None, **_: Any) -> np.ndarray:
        """`log_prob`, as an array."""
        return self.log_prob(x, condition).numpy()

    def _posterior(self, observed: npt.ArrayLike, condition: tf.Tensor, effort: int) -> Posterior:
        """`posterior`, for a model that has one and a condition that is checked."""
        model = self._latent_model
        assert model is not None
        if isinstance(model, SurfaceModel):
            return SurfacePosterior(model, observed, condition)
        if model.is_bruno:
            return StudentPosterior(model, observed, condition, effort)
        return LatentPosterior(model, observed, condition, effort)

    def _read_padded(self, sets: Sets, condition: Conditions) -> Batch:
        values, sizes = as_padded(sets, self.entity_size)
        conditions = self._padded_flow.condition.for_sets(condition, tf.shape(values)[0])
        return Batch(self.normalization.apply_to_padded(values, sizes), sizes, conditions)

    def _draw(
        self, sizes: tf.Tensor, count: int | tf.Tensor, length: int | tf.Tensor, condition: Conditions, seed: tf.Tensor
    ) -> tf.Tensor:
        """Sets [count, length, D]. There is one checked size for all, or one for each."""
        each_size = sample_sizes(count, sizes, self.entity_size)
        conditions = self._padded_flow.condition.for_sets(condition, count)
        return self._fastest_graphs().draw(each_size, length, conditions, seed)

    @property
    def _is_reparameterized(self) -> bool:
        """Whether a sample is a smooth function of the weights and the condition, given noise that is not."""
        return not (self.is_surface or isinstance(self._padded_flow.law, DependentLaw))

    def _fastest_graphs(self) -> FlowGraphs:
        """XLA rounds differently, so it scores and samples only if `compile` was told to use it."""
        is_xla_requested = self.compiled and self._xla and not self._chooses_xla
        if is_xla_requested and self._xla_graphs is not None and tf.executing_eagerly() and not is_differentiated():
            return self._xla_graphs
        return self._graphs

    def _as_values(self, drawn: tf.Tensor) -> tf.Tensor:
        """Turns draws into values that the data could hold."""
        return with_unit_normals(drawn, self.normalization.normals)

    def _settings(self) -> dict[str, Any]:
        return {
            "entity_size": self.entity_size,
            "num_classes": self.num_classes,
            "condition_size": self.condition_size,
            "normalize": self.normalize,
            "position_columns": self.position_columns,
            "shifts_by_class": self._padded_flow.shifts_by_class,
            "dtype": self.dtype,
            "name": self.name,
            "architecture": dataclasses.asdict(self._architecture),
        }

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "SetFlow":
        return cls(preset=Architecture.from_dict(settings.pop("architecture")), **settings)


def _number_of_sets(num_sets: int | tf.Tensor) -> int | tf.Tensor:
    if not tf.is_tensor(num_sets):
        return whole_number(num_sets, "num_sets", 1)
    count = tf.cast(num_sets, tf.int32)
    return checked(count, count > 0, "num_sets is {}, but must be at least 1", count)


def _latent_model_of(
    architecture: Architecture, flow: PaddedFlow, graphs: FlowGraphs
) -> LatentModel | SurfaceModel | None:
    """The flow split into an encoder, a decoder and a prior, if it can be conditioned on some of a set's entities."""
    if architecture.surface:
        return SurfaceModel(flow, graphs)
    roles = architecture.factor_roles()
    return None if roles is None else LatentModel(flow, graphs, roles, architecture.stratified_draws)
