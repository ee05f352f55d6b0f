"""Every bijector, tiny and with random weights, and inputs for it. Adding a bijector is one line of `CASES`."""

import dataclasses
import functools
from collections.abc import Callable

import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from tfp_setflow import bijectors as sfb
from tfp_setflow.bijectors.base import FusedBijector, SetBijector, normal_log_prob
from tfp_setflow.bijectors.scaling import Scaling
from tfp_setflow.bijectors.smooth_autoregressive import SmoothAutoregressive

GLOBAL_SIZE = 2
SET_SIZE = 9  # reaches the last of `neighbor_mixture`'s stages
DTYPES = ("float32", "float64")


def neighbor_mixture(size, condition_size=0, **options):
    tiny = {"stages": (4, 7), "training_stages": (5,), "components": 3, "neighbors": 2, "widths": (6, 4, 4)}
    return sfb.NeighborMixture(size, GLOBAL_SIZE, condition_size, **(tiny | options))


def global_update(size, condition_size=0, **options):
    return sfb.GlobalUpdate(size, GLOBAL_SIZE, condition_size, (6, 6), (6,), **options)


def coupling(size, condition_size=0, **options):
    return sfb.Coupling(size, condition_size, (6,), **options)


def stack(size, condition_size=0, **options):
    return sfb.Stack(
        [
            global_update(size, condition_size, **options),
            sfb.MeanDeviation(size, **options),
            sfb.OnEntities(coupling(size, GLOBAL_SIZE + condition_size, bins=3, **options), GLOBAL_SIZE),
            sfb.OnGlobalNoise(coupling(GLOBAL_SIZE, **options)),
        ]
    )


def row_stack(size, condition_size=0, **options):
    members = [coupling(size, condition_size, bins=3, **options), sfb.LinearMixing(size, **options)]
    return sfb.Stack([*members, coupling(size, offset=1, **options)])


# name: (columns, a builder that takes the columns and `dtype=`)
CASES: dict[str, tuple[int, Callable[..., FusedBijector]]] = {
    "act_norm": (3, sfb.ActNorm),
    "batch_norm": (2, sfb.BatchNorm),
    "scaling": (2, Scaling),
    "mixing": (3, sfb.LinearMixing),
    "mixing_1d": (1, sfb.LinearMixing),
    "affine": (1, lambda d, **o: sfb.ConditionalAffine(d, 0, **o)),
    "affine_given": (3, lambda d, **o: sfb.ConditionalAffine(d, 2, (6,), **o)),
    "coupling": (2, coupling),
    "coupling_given": (5, lambda d, **o: coupling(d, 2, offset=4, **o)),
    "coupling_1d_given": (1, lambda d, **o: coupling(d, 2, **o)),
    "spline": (4, lambda d, **o: coupling(d, bins=4, offset=1, **o)),
    "spline_given": (2, lambda d, **o: coupling(d, 2, bins=4, **o)),
    "spline_1d": (1, lambda d, **o: coupling(d, bins=4, **o)),
    "triangular_given": (3, lambda d, **o: sfb.TriangularAffine(d, 2, (6,), **o)),
    "planar_given": (2, lambda d, **o: sfb.Planar(d, 2, (6,), **o)),
    "autoregressive": (3, lambda d, **o: sfb.Autoregressive(d, 0, (12, 12), **o)),
    "autoregressive_spline_given": (2, lambda d, **o: sfb.Autoregressive(d, 2, (), bins=4, **o)),
    "smooth_spline_given": (2, lambda d, **o: SmoothAutoregressive(d, 2, (6,), bins=4, reverse=True, **o)),
    "monotone_given": (2, lambda d, **o: sfb.Monotone(d, 2, (6,), units=2, steps=8, **o)),
    "ode_given": (2, lambda d, **o: sfb.NeuralODE(d, 2, (6, 6), **o)),
    "flow_matching": (1, lambda d, **o: sfb.FlowMatching(d, 0, (6,), **o)),
    "diffusion_given": (1, lambda d, **o: sfb.Diffusion(d, 2, (6,), **o)),
    "transport_given": (2, lambda d, **o: sfb.OptimalTransport(d, 2, (), units=2, planes=3, **o)),
    "row_stack_given": (2, lambda d, **o: row_stack(d, 2, **o)),
    "on_entities": (2, lambda d, **o: sfb.OnEntities(sfb.BatchNorm(d, **o), GLOBAL_SIZE)),
    "on_entities_given": (1, lambda d, **o: sfb.OnEntities(coupling(d, GLOBAL_SIZE + 1, **o), GLOBAL_SIZE)),
    "on_global_noise_given": (1, lambda d, **o: sfb.OnGlobalNoise(coupling(GLOBAL_SIZE, 2, **o))),
    "mean_deviation": (2, sfb.MeanDeviation),
    "global_update": (1, lambda d, **o: global_update(d, pooling="mean", **o)),
    "encoder_given": (3, lambda d, **o: global_update(d, 2, encoder=True, **o)),
    "random_effects_given": (2, lambda d, **o: sfb.RandomEffects(d, GLOBAL_SIZE, 2, (6, 6), (6,), **o)),
    "set_coupling_given": (3, lambda d, **o: sfb.SetCoupling(d, GLOBAL_SIZE, 2, (6,), 4, bins=3, offset=1, **o)),
    "set_flow_matching_given": (2, lambda d, **o: sfb.SetFlowMatching(d, GLOBAL_SIZE, 2, (6, 6), 3e-4, **o)),
    "stack_given": (2, lambda d, **o: stack(d, 2, **o)),
    "neighbor_mixture_given": (2, lambda d, **o: neighbor_mixture(d, 2, **o)),
}


def randomize(bijector, seed=0, scale=0.3):
    """Moves every weight well away from the identity, and the statistics too."""
    rng = np.random.default_rng(seed)
    for variable in bijector.variables:
        if variable.trainable:
            variable.assign(scale * rng.normal(size=variable.shape))
        else:
            variable.assign(variable + rng.uniform(0, scale, variable.shape))
    return bijector


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    dtype: str
    size: int
    bijector: FusedBijector

    @property
    def is_set(self):
        return isinstance(self.bijector, SetBijector)

    @property
    def tolerance(self):
        """Of rounding, or of a solver, whose errors add up over its steps."""
        return max({"float32": 2e-4, "float64": 1e-9}[self.dtype], 40 * self.bijector.tolerance)

    def value(self, batch=(2,), set_size=SET_SIZE, seed=0):
        rng = np.random.default_rng(seed)

        def draw(*event):
            return tf.constant(rng.normal(size=(*batch, *event)), self.dtype)

        if self.is_set:
            return {"entities": draw(set_size, self.size), "global_noise": draw(GLOBAL_SIZE)}
        return draw(self.size)

    def condition(self, batch=(2,), seed=1):
        return tf.constant(np.random.default_rng(seed).normal(size=(*batch, self.bijector.condition_size)), self.dtype)

    def run(self, forward, value, condition, mask=None):
        method = self.bijector.forward_and_log_det if forward else self.bijector.inverse_and_log_det
        return method(value, condition, mask)


def build(name, dtype="float64", seed=0):
    size, builder = CASES[name]
    keras.utils.set_random_seed(seed)
    return Case(name, dtype, size, randomize(builder(size, dtype=dtype), seed))


shared = functools.cache(build)  # for tests that change no weight

both_directions = pytest.mark.parametrize("forward", [True, False], ids=["forward", "inverse"])


def assert_close(actual, expected, tolerance):
    """For tensors or nests of them, in equal shapes; NaN equals nothing."""
    tf.nest.assert_same_structure(actual, expected, check_types=False)
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)


def pack(value):
    """A batch of events as vectors [batch, N]."""
    return tf.concat([tf.reshape(part, [len(part), -1]) for part in tf.nest.flatten(value)], -1)


def unpack(vectors, like):
    parts = tf.nest.flatten(like)
    pieces = tf.split(vectors, [part.shape[1:].num_elements() for part in parts], -1)
    return tf.nest.pack_sequence_as(
        like, [tf.reshape(a, [-1, *b.shape[1:]]) for a, b in zip(pieces, parts, strict=True)]
    )


def jacobian_log_det(function, value):
    """log|det| of `function`'s Jacobian at a batch of one event. Copy i of the event gives row i."""
    vector = pack(value)
    copies = tf.repeat(vector, vector.shape[1], 0)
    with tf.GradientTape() as tape:
        tape.watch(copies)
        diagonal = tf.linalg.diag_part(pack(function(unpack(copies, value))))
    return np.linalg.slogdet(np.asarray(tape.gradient(diagonal, copies), np.float64))[1]


def log_prob(noise, log_det):
    """The density, under a standard normal base, that an inverse pass over a batch implies."""
    return normal_log_prob(pack(noise)) + log_det


def assert_reached(gradients):
    """Every gradient exists, is finite and is more than rounding."""
    assert all(gradient is not None for gradient in gradients)
    peaks = np.array([np.abs(gradient).max() for gradient in gradients])
    assert np.isfinite(peaks).all()
    assert (peaks > 1e-12).all(), peaks


def sampled_mass(log_density, draws, power):
    """Integrates a density of vectors by quasi-random importance sampling. `draws` only place the proposal."""
    mean = draws.mean(0)
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)))
    proposal = scipy.stats.t(4)
    units = proposal.ppf(scipy.stats.qmc.Sobol(len(mean), seed=0).random_base2(power))
    log_proposal = proposal.logpdf(units).sum(-1) - np.linalg.slogdet(factor)[1]
    return np.exp(np.asarray(log_density(mean + units @ factor.T)) - log_proposal).mean()
