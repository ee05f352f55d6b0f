"""Turns a set into a few numbers that predict its class or its own number, whatever the order of its rows."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import euclidean_distances

from tfp_setflow.anomalies.aggregates import LEAST_SETS, group_centers
from tfp_setflow.anomalies.profiler import Profiler
from tfp_setflow.anomalies.summaries import RATE, SHARE
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import Rows, Segments, floats, known_or
from tfp_setflow.networks.dense import exact_matmul

MOST_SETS = 10_000
_LANDMARKS, _CLUSTERED, _BLOCK_SETS = 256, 4000, 4096
_LEAST_ROWS = 10  # of a landmark
_ROW_SHARPNESS, _PROFILE_SHARPNESS = 3.0, 0.6  # over the median squared distance between landmarks
_PENALTIES = np.logspace(-3, 2.5, 12)


@dataclasses.dataclass(frozen=True, eq=False)
class Landmarks:
    """Describes a vector by how near it is to each of some centres of clusters."""

    points: np.ndarray
    sharpness: float

    @classmethod
    def of(cls, vectors: tf.Tensor, sharpness: float, least: int, owners: np.ndarray | None = None) -> "Landmarks":
        """Each is the mean of `least` or more vectors, of several `owners`. Too few vectors leave only the origin."""
        points = group_centers(vectors.numpy(), max(least, -(-len(vectors) // _LANDMARKS)), owners)
        if not len(points):
            points = np.zeros((1, vectors.shape[1]))
        points = np.unique(points.astype(np.float32), axis=0).astype(float)
        squares = euclidean_distances(points, squared=True)
        return cls(points, sharpness / float(np.median(squares[squares > 0])) if squares.any() else 1.0)

    def nearness(self, vectors: tf.Tensor) -> tf.Tensor:
        squares = tf.reduce_sum(tf.square(vectors), 1, keepdims=True) + np.square(self.points).sum(1)
        return tf.exp(-self.sharpness * tf.maximum(squares - 2 * vectors @ self.points.T, 0))

    @functools.cached_property
    def whitening(self) -> np.ndarray:
        """After it, the products of two vectors' nearnesses approximate their Gaussian kernel (Nyström's method)."""
        variances, axes = np.linalg.eigh(np.exp(-self.sharpness * euclidean_distances(self.points, squared=True)))
        return axes / np.sqrt(variances + 1e-4 * variances[-1]) @ axes.T


@dataclasses.dataclass(frozen=True, eq=False)
class SetEncoder:
    """It has four views of a set, and a ridge regression reads each out.

    They are its profile, that profile's nearness to others, and the mean and the maximum over its rows of their
    nearness to typical rows. The mean tells any two laws apart, and the maximum finds a single telling row.
    """

    profiler: Profiler
    moments: np.ndarray  # [2, traits + 1]: the mean and deviation of each trait, and of the logarithm of the size
    rows: Landmarks
    sets: Landmarks
    readouts: list[np.ndarray]  # for each view, [1 + features, outputs], with the intercepts first

    @classmethod
    def fit(cls, columns: tuple[Column, ...], rows: Records, targets: np.ndarray) -> tuple["SetEncoder", np.ndarray]:
        """And what `encode` would give each set if its `targets` [sets, outputs] had been left out.

        The sets come in a random order.
        """
        profiler = Profiler.of(columns, rows)
        traits = _traits(profiler, rows).numpy()
        moments = _moments(traits)
        order = np.lexsort([*rows.values.T, rows.owner])[np.random.default_rng(0).permutation(len(rows.values))]
        chosen = order[:_CLUSTERED]
        typical_rows = Landmarks.of(
            _vectors(profiler, rows.values[chosen]), _ROW_SHARPNESS, _LEAST_ROWS, rows.owner[chosen]
        )
        typical_sets = Landmarks.of(_standard(traits[:_CLUSTERED], moments), _PROFILE_SHARPNESS, LEAST_SETS)
        blank = cls(profiler, moments, typical_rows, typical_sets, [])
        readouts, left_out = zip(*(_ridge(view.numpy(), targets) for view in blank._views(rows)), strict=True)
        return dataclasses.replace(blank, readouts=list(readouts)), np.stack(left_out, -1)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "SetEncoder":
        rows, sets = Landmarks(**fields["rows"]), Landmarks(**fields["sets"])
        return cls(Profiler.from_dict(fields["profiler"]), fields["moments"], rows, sets, fields["readouts"])

    def encode(self, rows: Any) -> tf.Tensor:
        """[sets, outputs, views]: each view's estimate of each target, less that target's mean."""
        if isinstance(rows, Records) and (count := len(rows.sizes)) > _BLOCK_SETS:
            blocks = np.array_split(np.arange(count), -(-count // _BLOCK_SETS))
            return tf.concat([self.encode(rows.take(sets)) for sets in blocks], 0)
        return tf.stack(
            [exact_matmul(view, own[1:]) + own[0] for view, own in zip(self._views(rows), self.readouts, strict=True)],
            -1,
        )

    def _views(self, rows: Any) -> list[tf.Tensor]:
        values, width = floats(rows.values), len(self.rows.points)
        total, most = Segments(rows.owner).pooled(
            lambda own: self.rows.nearness(_vectors(self.profiler, values[own])), width
        )
        mean, profile = total @ self.rows.whitening, _standard(_traits(self.profiler, rows), self.moments)
        mean /= tf.norm(mean, axis=1, keepdims=True) + 1e-12
        return [profile, self.sets.nearness(profile) @ self.sets.whitening, mean, most]


def _traits(profiler: Profiler, rows: Any) -> tf.Tensor:
    return tf.concat([profiler.profiles(rows).values, tf.math.log(floats(Segments(rows.owner).sizes))[:, None]], 1)


def _moments(traits: np.ndarray) -> np.ndarray:
    """[2, traits]. A trait that only a few sets show has none, so it counts as unknown in every set."""
    known = np.ma.masked_invalid(traits)
    moments = np.array([known.mean(0).filled(0), np.maximum(known.std(0).filled(1), 0.01)], np.float32)
    return np.where(known.count(0) >= LEAST_SETS, moments, np.nan).astype(float)


def _standard(traits: Any, moments: np.ndarray) -> tf.Tensor:
    return 3 * tf.asinh(known_or((traits - moments[0]) / moments[1]) / 3)


def _vectors(profiler: Profiler, values: Any) -> tf.Tensor:
    """Each row's numbers on their scales, its gaps and its commoner categories."""
    at, level = np.reshape([each[1:] for each in profiler.traits if each.kind in (SHARE, RATE)], (-1, 2)).T
    places = known_or(profiler.places(Rows(values, True, None)))
    marks = tf.math.is_nan(values), tf.gather(values, at.astype(int), axis=1) == level.astype(float)
    return tf.concat([places, *map(floats, marks)], 1)


def _ridge(view: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both results are less the targets' mean. That of the other sets would give a left-out target away."""
    unit, count = np.sqrt(view.var(0).sum()) + 1e-3, len(view)
    ridge = RidgeCV(_PENALTIES, scoring="neg_mean_squared_error", store_cv_results=True).fit(view / unit, targets)
    left_out = ridge.cv_results_[..., _PENALTIES.searchsorted(ridge.alpha_)].reshape(targets.shape)
    slopes = np.reshape(ridge.coef_, (targets.shape[1], -1)).T / unit
    return np.vstack([ridge.intercept_ - targets.mean(0), slopes]), left_out - (targets.sum(0) - targets) / (count - 1)
