"""Turns a set into a few numbers that predict its class or its own number, whatever the order of its rows.

The encoder has four views of a set, and a ridge regression reads each of them out:

1. the set's profile, which holds its columns' means, spreads, correlations and shares;
2. that profile's nearness to typical profiles, which approximates a Gaussian kernel;
3. the mean over its rows of their nearness to typical rows, which tells any two distributions apart;
4. the maximum of that nearness, which finds a single telling row.

In a table, features of the set's other own columns join its profile, and are a fifth view by themselves.

The typical rows and profiles are called landmarks. Each is a mean of several sets, so a model holds no single one.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import euclidean_distances

from tfp_setflow.anomalies.aggregates import LEAST_SETS, group_centers
from tfp_setflow.anomalies.format_6 import ReleasedProfiler
from tfp_setflow.anomalies.profiler import SHARE, Profiler
from tfp_setflow.anomalies.statistics import Array
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import Rows, Segments, fill_nan, to_float64
from tfp_setflow.networks.dense import exact_matmul

MOST_SETS = 10_000
_MOST_LANDMARKS = 256
_MOST_CLUSTERED = 4000  # rows or sets
_BLOCK_SETS = 4096
_LEAST_ROWS = 10  # of a landmark
# The kernels' rates of decay, times the median squared distance between their landmarks.
_ROW_SHARPNESS = 3.0
_PROFILE_SHARPNESS = 0.6
_PENALTIES = np.logspace(-3, 2.5, 12)


@dataclasses.dataclass(frozen=True, eq=False)
class Landmarks:
    """Describes a vector by how near it is to each of some centres of clusters."""

    points: np.ndarray
    sharpness: float

    @classmethod
    def of(cls, vectors: tf.Tensor, sharpness: float, least: int, owners: np.ndarray | None = None) -> "Landmarks":
        """Each is the mean of `least` or more vectors, of several `owners`. Too few vectors leave only the origin."""
        group_size = max(least, math.ceil(len(vectors) / _MOST_LANDMARKS))
        points = group_centers(vectors.numpy(), group_size, owners)
        if not len(points):
            points = np.zeros((1, vectors.shape[1]))
        points = np.unique(points.astype(np.float32), axis=0).astype(float)  # as a file holds them
        squares = euclidean_distances(points, squared=True)
        if not squares.any():
            return cls(points, 1.0)
        return cls(points, sharpness / float(np.median(squares[squares > 0])))

    def nearness(self, vectors: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_sum(tf.square(vectors), 1, keepdims=True) + np.square(self.points).sum(1)
        return tf.exp(-self.sharpness * tf.maximum(squares - 2 * vectors @ self.points.T, 0))

    @functools.cached_property
    def whitening(self) -> np.ndarray:
        """After it, the products of two vectors' nearnesses approximate their Gaussian kernel (Nyström's method)."""
        kernel = np.exp(-self.sharpness * euclidean_distances(self.points, squared=True))
        variances, axes = np.linalg.eigh(kernel)
        return axes / np.sqrt(variances + 1e-4 * variances[-1]) @ axes.T


@dataclasses.dataclass(frozen=True, eq=False)
class SetEncoder:
    profiler: Profiler
    moments: np.ndarray  # [2, traits + 1]: the mean and deviation of each trait, and of the logarithm of the size
    rows: Landmarks
    sets: Landmarks
    readouts: list[np.ndarray]  # for each view, [1 + features, outputs], with the intercepts first
    own_features: int = 0  # the last of the traits

    @classmethod
    def fit(
        cls, columns: tuple[Column, ...], rows: Records, targets: np.ndarray, own: np.ndarray | None = None
    ) -> tuple["SetEncoder", np.ndarray]:
        """The encoder, and what it would give each set if that set's `targets` [sets, outputs] had been left out.

        The sets come in a random order.
        """
        profiler = Profiler.of(columns, rows)
        traits = _traits(profiler, rows, own).numpy()
        moments = _moments(traits)
        in_order = np.lexsort([*rows.values.T, rows.owner])  # whatever order the rows came in
        chosen = in_order[np.random.default_rng(0).permutation(len(in_order))[:_MOST_CLUSTERED]]
        row_vectors = _vectors(profiler, rows.values[chosen])
        typical_rows = Landmarks.of(row_vectors, _ROW_SHARPNESS, _LEAST_ROWS, rows.owner[chosen])
        typical_sets = Landmarks.of(_standard(traits[:_MOST_CLUSTERED], moments), _PROFILE_SHARPNESS, LEAST_SETS)
        encoder = cls(
            profiler, moments, typical_rows, typical_sets, readouts=[], own_features=0 if own is None else own.shape[1]
        )
        fits = [_ridge(view.numpy(), targets) for view in encoder._views(rows, own)]
        readouts, left_out = zip(*fits, strict=True)
        return dataclasses.replace(encoder, readouts=list(readouts)), np.stack(left_out, -1)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "SetEncoder":
        reader = Profiler if "least_spreads" in fields["profiler"] else ReleasedProfiler
        return cls(
            reader.from_dict(fields["profiler"]),
            fields["moments"],
            Landmarks(**fields["rows"]),
            Landmarks(**fields["sets"]),
            fields["readouts"],
            fields.get("own_features", 0),
        )

    def encode(self, rows: Rows | Records, own: Array | None = None) -> tf.Tensor:
        """[sets, outputs, views]: each view's estimate of each target, less that target's mean."""
        if isinstance(rows, Records) and len(rows.sizes) > _BLOCK_SETS:
            blocks = np.array_split(np.arange(len(rows.sizes)), math.ceil(len(rows.sizes) / _BLOCK_SETS))
            return tf.concat(
                [self.encode(rows.take(sets), None if own is None else tf.gather(own, sets)) for sets in blocks], 0
            )
        estimates = [
            exact_matmul(view, readout[1:]) + readout[0]
            for view, readout in zip(self._views(rows, own), self.readouts, strict=True)
        ]
        return tf.stack(estimates, -1)

    def _views(self, rows: Rows | Records, own: Array | None) -> list[tf.Tensor]:
        values = to_float64(rows.values)

        def nearness_of(block: slice) -> tf.Tensor:
            return self.rows.nearness(_vectors(self.profiler, values[block]))

        total_nearness, greatest_nearness = Segments(rows.owner).pooled(nearness_of, len(self.rows.points))
        mean_nearness = total_nearness @ self.rows.whitening
        mean_nearness /= tf.norm(mean_nearness, axis=1, keepdims=True) + 1e-12
        profile = _standard(_traits(self.profiler, rows, own if self.own_features else None), self.moments)
        views = [profile, self.sets.nearness(profile) @ self.sets.whitening, mean_nearness, greatest_nearness]
        return [*views, profile[:, -self.own_features :]] if self.own_features else views


def _traits(profiler: Profiler, rows: Rows | Records, own: Array | None = None) -> tf.Tensor:
    """Each set's profile, the logarithm of its size, and the features of its own columns."""
    log_sizes = tf.math.log(to_float64(Segments(rows.owner).sizes))
    traits = [profiler.profiles(rows).values, log_sizes[:, None]]
    return tf.concat(traits if own is None else [*traits, own], 1)


def _moments(traits: np.ndarray) -> np.ndarray:
    """[2, traits]. A trait that only a few sets show has none, so it counts as unknown in every set."""
    known = np.ma.masked_invalid(traits)
    moments = np.array([known.mean(0).filled(0), np.maximum(known.std(0).filled(1), 0.01)], np.float32)
    return np.where(known.count(0) >= LEAST_SETS, moments, np.nan).astype(float)


def _standard(traits: Array, moments: np.ndarray) -> tf.Tensor:
    """In deviations, which are compressed beyond about three. An unknown trait is 0."""
    mean, deviation = moments
    return 3 * tf.asinh(fill_nan((traits - mean) / deviation) / 3)


def _vectors(profiler: Profiler, values: Array) -> tf.Tensor:
    """Each row's numbers on their scales, its gaps and its commoner categories."""
    shares = [trait for trait in profiler.traits if trait.kind == SHARE]
    columns = np.array([trait.column for trait in shares], int)
    categories = np.array([trait.detail for trait in shares], float)
    numbers = fill_nan(profiler.scaled(Rows(values, True, None)))
    is_category = tf.gather(values, columns, axis=1) == categories
    return tf.concat([numbers, to_float64(tf.math.is_nan(values)), to_float64(is_category)], 1)


def _ridge(view: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A view's readout, and its estimates that leave each set out.

    Both are less the mean of the targets that they were fitted to, which would give a left-out target away.
    """
    unit = np.sqrt(view.var(0).sum()) + 1e-3
    ridge = RidgeCV(_PENALTIES, scoring="neg_mean_squared_error", store_cv_results=True).fit(view / unit, targets)
    left_out = ridge.cv_results_[..., _PENALTIES.searchsorted(ridge.alpha_)].reshape(targets.shape)
    means_of_others = (targets.sum(0) - targets) / (len(view) - 1)
    slopes = np.reshape(ridge.coef_, (targets.shape[1], -1)).T / unit
    return np.vstack([ridge.intercept_ - targets.mean(0), slopes]), left_out - means_of_others
