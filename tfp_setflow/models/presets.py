"""The named architectures, each a function of the entity's size D and the encoded condition's size H."""

from collections.abc import Callable

from tfp_setflow.bijectors import (
    ActNorm,
    BatchNorm,
    ConditionalAffine,
    Coupling,
    GlobalUpdate,
    LinearMixing,
    MeanDeviation,
    NeighborMixture,
)
from tfp_setflow.models.architecture import Architecture, Layer

_GLOBAL_SIZE = 32


def paper(size: int, condition_size: int) -> Architecture:
    """Six stacks of the paper's three steps. The paper gives no widths or depths; these are ours."""
    global_size, hidden = 90, (128, 128)
    stack = [Layer.of(ConditionalAffine, "entities", size=size, condition_size=global_size + condition_size)]
    for index in range(3 if size > 1 else 0):
        stack.append(Layer.of(Coupling, "entities", size=size, hidden=hidden, offset=index * (size // 2)))
        stack.append(Layer.of(BatchNorm, "entities", size=size))
    # After the pooling come rho, its 100 outputs, and the network that turns those into a scale and a shift.
    widths = {"entity_hidden": hidden, "set_hidden": (*hidden, 100, *hidden), "pooling": "mean"}
    stack.append(Layer.of(GlobalUpdate, "set", entity_size=size, global_size=global_size, **widths))
    return Architecture(global_size, tuple(6 * stack))


def latent(size: int, condition_size: int) -> Architecture:
    """A variational autoencoder whose prior and decoder are flows: entities are independent given z."""
    return _autoencoder(size, condition_size, _splines(size, condition_size, 9))


def default(size: int, condition_size: int) -> Architecture:
    """The latent model with a decoder in which entities interact; for points in space, one made for surfaces."""
    interaction = Layer.of(MeanDeviation, "set", entity_size=size)
    if size == 3:
        sizes = {"entity_size": size, "global_size": _GLOBAL_SIZE, "condition_size": condition_size}
        return _autoencoder(size, condition_size, [interaction, Layer.of(NeighborMixture, "set", **sizes)])
    decoder = [interaction, *_splines(size, condition_size, 6), interaction, *_splines(size, condition_size, 3)]
    return _autoencoder(size, condition_size, [*decoder, interaction])


PRESETS: dict[str, Callable[[int, int], Architecture]] = {"default": default, "latent": latent, "paper": paper}


def _autoencoder(size: int, condition_size: int, decoder: list[Layer]) -> Architecture:
    """z reads the entities first, they are mapped given it, and couplings within z come last."""
    sizes = {"entity_size": size, "global_size": _GLOBAL_SIZE, "condition_size": condition_size}
    coupling = {"size": _GLOBAL_SIZE, "condition_size": condition_size, "hidden": (128, 128)}
    prior = [Layer.of(Coupling, "global_noise", **coupling, offset=offset) for offset in (0, 16, 8, 24)]
    return Architecture(_GLOBAL_SIZE, (Layer.of(GlobalUpdate, "set", **sizes, encoder=True), *decoder, *prior))


def _splines(size: int, condition_size: int, count: int) -> list[Layer]:
    given = {"size": size, "condition_size": _GLOBAL_SIZE + condition_size}
    layers = [Layer.of(ConditionalAffine, "entities", **given), Layer.of(ActNorm, "entities", size=size)]
    for index in range(count):
        layers.append(Layer.of(Coupling, "entities", **given, bins=8, offset=index * max(size // 2, 1)))
        layers.append(Layer.of(LinearMixing, "entities", size=size))
    return layers
