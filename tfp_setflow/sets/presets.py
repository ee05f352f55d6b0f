"""The named architectures of `SetFlow`, which docs/models.md describes.

A preset is a function of `size`, the number of columns, and of `condition_size`, the size of the encoded condition.
It lists the layers from the data toward the noise. Most are autoencoders: an encoder that lets the global noise z read
the set, a decoder that maps the entities given z, and a prior, which is a flow within z.
"""

import dataclasses
from collections.abc import Callable

from tfp_setflow.bijectors import (
    ActNorm,
    ConditionalAffine,
    Coupling,
    FlowMatching,
    GlobalUpdate,
    LinearMixing,
    MeanDeviation,
    NeighborMixture,
    RandomEffects,
    SetCoupling,
    SetFlowMatching,
)
from tfp_setflow.distributions.sorted_scan import SortedScan
from tfp_setflow.distributions.student_t_process import StudentTProcess
from tfp_setflow.models.architecture import Architecture, Base, Layer, Surface

_GLOBAL_SIZE = 32
_LARGEST_CONTINUOUS = 64  # columns; the exact divergence takes one more pass for each


def default(size: int, condition_size: int) -> Architecture:
    """The latent model with a decoder in which entities interact. Three columns are taken for points in space."""
    if size == 3:
        return surface(size, condition_size)
    return _autoencoder(size, condition_size, _interacting(size, _GLOBAL_SIZE, condition_size))


def surface(size: int, condition_size: int, normals: int | None = None) -> Architecture:
    """The default for points in space. Columns after the third are attributes; a normal's begin at `normals`."""
    code_size = _GLOBAL_SIZE - 1  # The heading takes the last coordinate.
    sizes = {"entity_size": size, "global_size": code_size, "condition_size": condition_size}
    encoder = Layer.of(GlobalUpdate, "set", **sizes, entity_hidden=(64, 128), set_hidden=(256,), encoder=True)
    decoder = Layer.of(
        NeighborMixture,
        "set",
        **sizes,
        neighbors=16,
        widths=(256, 64, 32),
        stages=(48, 76, 120, 184, 280, 400, 620, 1000),  # Time is nearly proportional to their sum, less the last.
        training_stages=(128, 300, 700),
        paired=True,
        attributes=size - 3,
        normals=normals,
    )
    return Architecture(code_size, (encoder, decoder, *_prior(code_size, condition_size)), surface=Surface(normals))


def latent(size: int, condition_size: int) -> Architecture:
    """A variational autoencoder whose prior and decoder are flows: entities are independent given z."""
    return _autoencoder(size, condition_size, _splines(size, _GLOBAL_SIZE + condition_size, 9))


def exact(size: int, condition_size: int) -> Architecture:
    """The default's decoder alone."""
    return Architecture(0, tuple(_interacting(size, 0, condition_size)))


def sorted_scan(size: int, condition_size: int) -> Architecture:
    """After FlowScan: a short equivariant flow, then an autoregressive mixture along the first coordinate."""
    layers = (Layer.of(MeanDeviation, "set", entity_size=size), *_splines(size, condition_size, 2))
    return Architecture(0, layers, Base.of(SortedScan))


def continuous(size: int, condition_size: int) -> Architecture:
    """An autoencoder whose decoder and prior are continuous flows, trained by flow matching."""
    if size > _LARGEST_CONTINUOUS:
        raise ValueError(f"entity_size is {size}, but the preset continuous takes at most {_LARGEST_CONTINUOUS}")
    sizes = {"entity_size": size, "global_size": _GLOBAL_SIZE, "condition_size": condition_size}
    prior = {"size": _GLOBAL_SIZE, "condition_size": condition_size, "hidden": (256, 256, 256), "tolerance": 1e-3}
    layers = (
        Layer.of(GlobalUpdate, "set", **sizes, encoder=True),
        Layer.of(SetFlowMatching, "set", **sizes),
        Layer.of(LinearMixing, "global_noise", size=_GLOBAL_SIZE),
        Layer.of(FlowMatching, "global_noise", **prior),
    )
    return Architecture(_GLOBAL_SIZE, layers)


def paper(size: int, condition_size: int) -> Architecture:
    """Six stacks of the paper's three steps. It gives no widths or depths; ours were chosen on validation airplanes."""
    global_size = 90
    given = {"size": size, "condition_size": global_size + condition_size}
    shared_map = Layer.of(ConditionalAffine, "entities", **given, hidden=(128,))

    couplings = 6 if size > 1 else 0  # An affine coupling of a lone column would have nothing to read.
    real_nvp = [
        Layer.of(Coupling, "entities", size=size, hidden=(48, 48, 48), offset=index * (size // 2))
        for index in range(couplings)
    ]
    real_nvp.append(Layer.of(ActNorm, "entities", size=size))

    # After the pooling come the Deep Set's 100 outputs, and the network that turns those into a scale and a shift.
    deep_set = {"entity_hidden": (32, 64), "set_hidden": (100, 128), "pooling": "mean"}
    layers = []
    for stack in range(6):
        update = Layer.of(GlobalUpdate, "set", entity_size=size, global_size=global_size, **deep_set, encoder=not stack)
        layers += [shared_map, *real_nvp, update]
    return Architecture(global_size, tuple(layers))


def independent(size: int, condition_size: int) -> Architecture:
    """One flow for every entity."""
    return Architecture(0, tuple(_splines(size, condition_size, 9)))


def bruno(size: int, condition_size: int) -> Architecture:
    """One flow for every entity, onto an exchangeable Student-t process."""
    return Architecture(0, independent(size, condition_size).layers, Base.of(StudentTProcess))


def pilet(size: int, condition_size: int) -> Architecture:
    """Flows of single entities between linear maps of the whole set."""
    linear = Layer.of(MeanDeviation, "set", entity_size=size)
    given = {"size": size, "condition_size": condition_size}
    layers = [Layer.of(ConditionalAffine, "entities", **given), Layer.of(ActNorm, "entities", size=size), linear]
    for index in range(18):
        coupling = Layer.of(Coupling, "entities", **given, hidden=(48, 48), bins=8, offset=index * max(size // 2, 1))
        layers += [coupling, linear]
    return Architecture(0, tuple(layers))


def pilet_vae(size: int, condition_size: int) -> Architecture:
    """A shorter PILET, given a latent code."""
    return _autoencoder(size, condition_size, _linearly_interacting(size, _GLOBAL_SIZE + condition_size))


PRESETS: dict[str, Callable[[int, int], Architecture]] = {
    "default": default,
    "latent": latent,
    "exact": exact,
    "sorted": sorted_scan,
    "continuous": continuous,
    "paper": paper,
    "independent": independent,
    "bruno": bruno,
    "pilet": pilet,
    "pilet_vae": pilet_vae,
}


def sized_latent(size: int, condition_size: int, extra_global_size: int, couplings: int, width: int) -> Architecture:
    """`latent` at a chosen size, starting as Gaussian random effects.

    z holds the set's effect on each column, and `extra_global_size` further numbers.
    """
    global_size = size + extra_global_size
    depth = 2 if width > 32 else 1  # of the networks that run once for a set
    encoder = Layer.of(
        RandomEffects,
        "set",
        entity_size=size,
        global_size=global_size,
        condition_size=condition_size,
        entity_hidden=(32, width),
        set_hidden=(4 * width,) * depth,
    )
    decoder = []
    for layer in _splines(size, global_size + condition_size, couplings):
        if "hidden" in layer.settings:
            layer = dataclasses.replace(layer, settings={**layer.settings, "hidden": (width, width)})
        decoder.append(layer)

    sizes = {"size": global_size, "condition_size": condition_size}
    prior = [Layer.of(LinearMixing, "global_noise", size=global_size)]
    if condition_size:
        prior.append(Layer.of(ConditionalAffine, "global_noise", **sizes, hidden=()))
    for index in range(2 * couplings // 3):
        # The couplings come in pairs that swap the halves of z, and each pair splits z at another place.
        pair, half = divmod(index, 2)
        offset = half * (global_size // 2) + pair * (global_size // 5)
        prior.append(Layer.of(Coupling, "global_noise", **sizes, hidden=(2 * width,) * depth, offset=offset))
    return Architecture(global_size, (encoder, *decoder, *prior), stratified_draws=True)


def _autoencoder(size: int, condition_size: int, decoder: list[Layer]) -> Architecture:
    """z reads the entities first, they are mapped given it, and couplings within z come last."""
    sizes = {"entity_size": size, "global_size": _GLOBAL_SIZE, "condition_size": condition_size}
    encoder = Layer.of(GlobalUpdate, "set", **sizes, encoder=True)
    return Architecture(_GLOBAL_SIZE, (encoder, *decoder, *_prior(_GLOBAL_SIZE, condition_size)))


def _prior(size: int, condition_size: int) -> list[Layer]:
    coupling = {"size": size, "condition_size": condition_size, "hidden": (128, 128)}
    couplings = [Layer.of(Coupling, "global_noise", **coupling, offset=offset) for offset in (0, 16, 8, 24, 4, 20)]
    return [Layer.of(LinearMixing, "global_noise", size=size), *couplings]


def _interacting(size: int, global_size: int, condition_size: int) -> list[Layer]:
    """Layers in which entities see each other; for points in space, one that is made for surfaces."""
    sizes = {"entity_size": size, "global_size": global_size, "condition_size": condition_size}
    if size == 3:
        return [Layer.of(MeanDeviation, "set", entity_size=size), Layer.of(NeighborMixture, "set", **sizes)]
    layers = []
    for layer in _linearly_interacting(size, global_size + condition_size):
        if layer.bijector == Coupling.__name__ and size > 1:  # A lone coordinate keeps nothing for others to see.
            layer = Layer.of(SetCoupling, "set", **sizes, offset=layer.settings["offset"])
        layers.append(layer)
    return layers


def _linearly_interacting(size: int, given_size: int) -> list[Layer]:
    linear = Layer.of(MeanDeviation, "set", entity_size=size)
    return [linear, *_splines(size, given_size, 6), linear, *_splines(size, given_size, 3), linear]


def _splines(size: int, given_size: int, count: int) -> list[Layer]:
    """A flow of single entities, given `given_size` numbers: z and then the condition."""
    given = {"size": size, "condition_size": given_size}
    layers = [Layer.of(ConditionalAffine, "entities", **given), Layer.of(ActNorm, "entities", size=size)]
    for index in range(count):
        layers.append(Layer.of(Coupling, "entities", **given, bins=8, offset=index * max(size // 2, 1)))
        layers.append(Layer.of(LinearMixing, "entities", size=size))
    return layers
