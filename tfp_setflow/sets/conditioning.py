"""Chooses how a flow is conditioned on some of a set's entities."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.models.architecture import Architecture
from tfp_setflow.sets.inference import FlowGraphs
from tfp_setflow.sets.latent_model import LatentModel
from tfp_setflow.sets.passes import Passes
from tfp_setflow.sets.posterior import LatentPosterior, Posterior, StudentPosterior
from tfp_setflow.sets.surfaces.posterior import SurfacePosterior
from tfp_setflow.sets.surfaces.shape_search import ShapeSearch
from tfp_setflow.sets.surfaces.surface_model import SurfaceModel


@dataclasses.dataclass(frozen=True)
class Conditioning:
    kind: type[Posterior]
    factors: LatentModel | SurfaceModel
    search: ShapeSearch | None = None  # for one-sided scans

    @classmethod
    def of(cls, architecture: Architecture, passes: Passes, inference: FlowGraphs) -> "Conditioning | None":
        if architecture.surface:
            return cls(SurfacePosterior, factors := SurfaceModel(passes, inference), ShapeSearch(factors))
        if (roles := architecture.factor_roles()) is None:
            return None
        if passes.shifts_by_class:  # The encoder and the decoder both read the shifted entities.
            roles = [{"encoder", "decoder"}, *roles]
        kind = StudentPosterior if isinstance(passes.law, StudentTProcess) else LatentPosterior
        return cls(kind, LatentModel(roles, passes, inference, architecture.stratified_draws))

    def posterior(self, observed: Any, condition: tf.Tensor, effort: int) -> Posterior:
        return self.kind.of(self.factors, observed, condition, effort)
