"""How much work a training graph is worth before its first step."""

import tensorflow as tf

from tfp_setflow.models.architecture import Architecture

# Steps for each shape of batch. The first is measured, and the second allows for compiling the largest preset.
_XLA_STEPS = {"CPU": 300, "GPU": 5000}
_FASTER_ON_A_CPU = {"ConditionalAffine", "Coupling", "BatchNorm", "GlobalUpdate"}
_KNOWN_TO_COMPILE = _FASTER_ON_A_CPU | {"ActNorm", "LinearMixing", "RandomEffects", "NeighborMixture"}


def least_xla_steps(architecture: Architecture) -> float:
    """From how many steps for each shape of batch on XLA repays its compiling. On a CPU it slows splines down."""
    kinds = {layer.bijector for layer in architecture.layers}
    if tf.config.get_visible_devices("GPU"):
        return (
            _XLA_STEPS["GPU"] if kinds <= _KNOWN_TO_COMPILE and architecture.base.law == "EntityLaw" else float("inf")
        )
    return _XLA_STEPS["CPU"] if is_faster_under_xla(architecture) else float("inf")


def is_faster_under_xla(architecture: Architecture) -> bool:
    """On a CPU, where that was measured."""
    return all(layer.bijector in _FASTER_ON_A_CPU and not layer.settings.get("bins") for layer in architecture.layers)
