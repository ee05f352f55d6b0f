"""Says for which architectures, and from what length of training, XLA repays the time that it takes to compile."""

import math

import tensorflow as tf

from tfp_setflow.models.architecture import Architecture

# These are steps for each shape of batch. The first is measured, and the second allows for the largest preset.
_LEAST_XLA_STEPS_ON_CPU = 300
_LEAST_XLA_STEPS_ON_GPU = 5000
_FASTER_UNDER_XLA_ON_CPU = {"ConditionalAffine", "Coupling", "BatchNorm", "GlobalUpdate"}
_KNOWN_TO_COMPILE = _FASTER_UNDER_XLA_ON_CPU | {"ActNorm", "LinearMixing", "RandomEffects", "NeighborMixture"}


def least_xla_steps(architecture: Architecture) -> float:
    """The number of training steps for each shape of batch from which XLA pays, or infinity if it never does."""
    if not tf.config.get_visible_devices("GPU"):
        return _LEAST_XLA_STEPS_ON_CPU if is_faster_under_xla(architecture) else math.inf
    bijectors = {layer.bijector for layer in architecture.layers}
    compiles = bijectors <= _KNOWN_TO_COMPILE and architecture.base.law == "EntityLaw"
    return _LEAST_XLA_STEPS_ON_GPU if compiles else math.inf


def is_faster_under_xla(architecture: Architecture) -> bool:
    """Whether XLA speeds up every layer on a CPU, where that was measured. It slows splines down."""
    has_splines = any(layer.settings.get("bins") for layer in architecture.layers)
    return not has_splines and all(layer.bijector in _FASTER_UNDER_XLA_ON_CPU for layer in architecture.layers)
