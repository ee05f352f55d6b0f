"""`flow`, a ready flow of vectors: a density, a variational surrogate, or the preconditioner of a sampler."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_setflow.arguments import MAX_WIDTH, one_of, whole_number
from tfp_setflow.bijectors.base import FusedBijector, RowBijector, TensorLike
from tfp_setflow.bijectors.coupling import Coupling
from tfp_setflow.bijectors.normalization import ActNorm
from tfp_setflow.bijectors.scaling import Scaling
from tfp_setflow.bijectors.smooth_autoregressive import SmoothAutoregressive
from tfp_setflow.bijectors.stack import RowStack
from tfp_setflow.bijectors.triangular import TriangularAffine
from tfp_setflow.checks import as_float64, float_dtype

tfd = tfp.distributions

FAMILIES = ("spline", "autoregressive", "coupling", "affine")

_SPLINE_BINS = 8
_MAX_SIZE = 4096  # Each layer has a matrix of that many rows and columns.
_MAX_LAYERS = 64


class Noise(tfp.distributions.Sample):
    """A subclass can be pickled and copied deeply, but TFP's own class cannot, since its `__new__` needs arguments."""


class VectorFlow(tfp.distributions.TransformedDistribution):
    """It draws samples with their log-densities in one pass, where TFP would make one for each."""

    def _sample_and_log_prob(self, sample_shape: TensorLike, seed: Any, **kwargs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        if kwargs or not isinstance(self.bijector, FusedBijector):
            return super()._sample_and_log_prob(sample_shape, seed, **kwargs)
        base = self._maybe_broadcast_distribution_batch_shape()
        noise, log_prob = base.experimental_sample_and_log_prob(sample_shape, seed)
        values, log_det = self.bijector.forward_and_log_det(noise)
        return values, log_prob - log_det


def flow(
    size: int,
    family: str = "spline",
    *,
    fast: str = "sample",
    layers: int = 2,
    width: int | None = None,
    data: TensorLike | None = None,
    dtype: str = "float32",
) -> tfp.distributions.TransformedDistribution:
    """A trainable distribution of vectors [..., size], which starts near the standard normal.

    Train its `trainable_variables` with a tape or with `tfp.vi`. A Keras layer or model that holds it trains and saves
    them as its own. Its `bijector` maps standard normal noise to the vectors.

    Args:
        size: The number of coordinates.
        family: "spline" bends, scales and shifts each coordinate given the earlier ones, and can fit several modes.
            "autoregressive" only scales and shifts. "coupling" bends half of the coordinates at a time, and takes one
            pass in both directions. "affine" is a Gaussian with a full covariance.
        fast: Which of "sample" and "log_prob" takes one pass of the networks; the other takes `size` passes. Keep
            "sample" for variational inference and MCMC, and choose "log_prob" to fit a density to data.
        layers: The number of layers, each of which moves every coordinate. "affine" has one.
        width: The number of hidden units in each network. The default is 32, or twice the size if that is more.
        data: Rows [n, size], whose means and deviations it starts from. Give them if those are far from 0 and 1.
        dtype: "float32" or "float64".

    Example:
        >>> surrogate = flow(5)
        >>> optimizer = keras.optimizers.Adam(0.01, global_clipnorm=10.0)
        >>> tfp.vi.fit_surrogate_posterior(log_prob, surrogate, optimizer, num_steps=1000, sample_size=64)
        >>> surrogate.sample(100)
    """
    size = whole_number(size, "size", 1, _MAX_SIZE)
    one_of(family, "family", FAMILIES)
    reads_noise = one_of(fast, "fast", ("sample", "log_prob")) == "sample"
    layers = whole_number(layers, "layers", 1, _MAX_LAYERS)
    hidden = (max(32, 2 * size) if width is None else whole_number(width, "width", 1, MAX_WIDTH),)
    dtype = float_dtype(dtype)

    members: list[RowBijector] = [_scaling_of(data, size, dtype), ActNorm(size, dtype)]
    if family == "affine":
        members.append(TriangularAffine(size, dtype=dtype))
    elif family == "coupling":
        members += [Coupling(size, 0, hidden, _SPLINE_BINS, offset, dtype) for offset in _offsets(size, layers)]
    else:
        bins = _SPLINE_BINS if family == "spline" else 0
        for index in range(layers):
            members.append(SmoothAutoregressive(size, 0, hidden, bins, reads_noise, index % 2 == 1, dtype))
    noise = Noise(tfd.Normal(tf.zeros([], dtype), 1), size)
    return VectorFlow(noise, RowStack(members), name="flow")


def _offsets(size: int, layers: int) -> list[int]:
    """Of couplings that move every coordinate in each layer. Each layer cuts the coordinates at another place."""
    half = max(size // 2, 1)
    return [layer * max(half // layers, 1) + start for layer in range(layers) for start in range(0, size, half)]


def _scaling_of(data: TensorLike | None, size: int, dtype: str) -> Scaling:
    scaling = Scaling(size, dtype)
    if data is not None:
        rows = as_float64(data, "data").numpy()
        if rows.ndim != 2 or rows.shape[1] != size or not len(rows):
            raise ValueError(f"data has shape {rows.shape}, but must have shape [n, {size}] with at least one row")
        wrong = np.argwhere(~np.isfinite(rows))
        if len(wrong):
            raise ValueError(f"data holds NaN or infinity, first at {wrong[0].tolist()}: drop or fill those rows")
        scaling.adapt(rows)
    return scaling
