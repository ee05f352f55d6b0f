"""TFP bijectors of sets, and the bijectors of rows from which most of them are built.

In every formula here, x is noise and y is data. As in TFP, `forward` maps x to y and `inverse` maps y to x.
A bijector of rows maps vectors [..., D]. A bijector of sets maps a set's entities [..., n, D] together with its
global noise z [..., G]. `base.py` has what they all share.
"""

from tfp_setflow.bijectors.affine import ConditionalAffine
from tfp_setflow.bijectors.autoregressive import Autoregressive, Monotone
from tfp_setflow.bijectors.continuous import NeuralODE
from tfp_setflow.bijectors.coupling import Coupling
from tfp_setflow.bijectors.global_update import GlobalUpdate
from tfp_setflow.bijectors.matching import Diffusion, FlowMatching
from tfp_setflow.bijectors.mean_deviation import MeanDeviation
from tfp_setflow.bijectors.mixing import LinearMixing
from tfp_setflow.bijectors.neighbor_mixture import NeighborMixture
from tfp_setflow.bijectors.normalization import ActNorm, BatchNorm
from tfp_setflow.bijectors.parts import OnEntities, OnGlobalNoise
from tfp_setflow.bijectors.planar import Planar
from tfp_setflow.bijectors.random_effects import RandomEffects
from tfp_setflow.bijectors.set_coupling import SetCoupling
from tfp_setflow.bijectors.set_matching import SetFlowMatching
from tfp_setflow.bijectors.stack import Stack
from tfp_setflow.bijectors.transport import OptimalTransport
from tfp_setflow.bijectors.triangular import TriangularAffine

__all__ = [
    "ActNorm",
    "Autoregressive",
    "BatchNorm",
    "ConditionalAffine",
    "Coupling",
    "Diffusion",
    "FlowMatching",
    "GlobalUpdate",
    "LinearMixing",
    "MeanDeviation",
    "Monotone",
    "NeighborMixture",
    "NeuralODE",
    "OnEntities",
    "OnGlobalNoise",
    "OptimalTransport",
    "Planar",
    "RandomEffects",
    "SetCoupling",
    "SetFlowMatching",
    "Stack",
    "TriangularAffine",
]
