"""The features that an ensemble's members read, which are derived from the encoded ones and the training targets.

A row's encoded features are plain numbers, followed by codes, which are the levels of columns with many categories.
Its derived features are, in this order:

1. the plain numbers, held to about their training range;
2. for each code, its level's effect on each target, and how certain those are;
3. if it helps, a local estimate of the target by `trees.py` or `neighbors.py`, after three signs of its error.

The last two are learned from the targets. A member would trust them too much if a training row's own target were in
them, so fitting deals the rows into parts, and derives each row's features from the other parts.

Model files call the derived features "hints".
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.linear_model import Ridge

from tfp_setflow.checks import require
from tfp_setflow.networks.dense import Network, Parameter
from tfp_setflow.regression.feature_statistics import (
    Screening,
    effects_of,
    ranges_of,
    residuals_of,
    screen,
    standardized,
    with_inner_ends,
)
from tfp_setflow.regression.neighbors import LOCAL_FEATURES, NEIGHBORS, Neighbors, fit_neighbors
from tfp_setflow.regression.plan import EnsemblePlan
from tfp_setflow.regression.training_rows import Rows
from tfp_setflow.regression.trees import Trees, TreeSizes, fit_trees

_RANGE_MARGIN = 0.1  # of a feature's range: how far past the training rows a model follows it
_PARTS = 20
_MOST_OUTPUTS = 8  # the targets on which codes have effects
_LEAST_SCREENED_ROWS = 100
_MOST_EXPLAINING_COLUMNS = 50  # whose residuals the codes' effects are fitted to
_HIDDEN_CODE_SHARE = 0.03  # They are shown as unknown ones, so that members learn how little those say.
_MOST_LOCAL_COLUMNS = 16
_MOST_LOCAL_ROWS = 60_000  # The search for neighbours compares every two rows, and trees grow with the rows.
_BLOCK_VALUES = 2**22


@dataclasses.dataclass(frozen=True)
class DerivedSizes:
    """The shapes of the weights of `DerivedFeatures`, as a model file stores them."""

    plain: int  # the number of plain features
    levels: list[int]  # of each code
    outputs: int  # the number of targets on which codes have effects
    near_columns: list[int] = dataclasses.field(default_factory=list)  # the plain features of the local estimate
    near_rows: int = 0  # the number of rows that are kept as neighbours
    trees: TreeSizes | None = None  # With `near_columns` but neither trees nor neighbours, local features are zeros.

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "DerivedSizes":
        trees = TreeSizes(**fields["trees"]) if fields.get("trees") else None
        return dataclasses.replace(cls(**fields), trees=trees)


class DerivedFeatures(Network):
    """Maps encoded features to derived ones, in float64. None of it is trained by gradients."""

    def __init__(self, sizes: DerivedSizes) -> None:
        super().__init__("float64")
        self.sizes = sizes
        self.ranges = Parameter(np.ones((4, sizes.plain)), "float64", trainable=False)  # centre, width, low and high
        self.effects = [
            Parameter(np.zeros((count + 1, sizes.outputs + 1)), "float64", trainable=False) for count in sizes.levels
        ]
        self.neighbors = Neighbors(sizes.near_rows, len(sizes.near_columns)) if sizes.near_rows else None
        self.trees = Trees(sizes.trees, len(sizes.near_columns)) if sizes.trees else None

    @property
    def estimator(self) -> Neighbors | Trees | None:
        """What makes the local estimate. A model file stores its weights under this name."""
        return self.trees if self.neighbors is None else self.neighbors

    def call(self, encoded: tf.Tensor) -> tf.Tensor:
        infinite = tf.where(tf.math.is_inf(encoded))
        require(tf.size(infinite) == 0, "features hold infinity, first at {}", infinite[:1])
        plain = _within_range(encoded[:, : self.sizes.plain], self.ranges(tf.float64))
        derived = [plain]
        for column, effects in enumerate(self.effects, self.sizes.plain):
            derived.append(tf.gather(effects(tf.float64), tf.cast(encoded[:, column], tf.int32)))
        if self.estimator is not None:
            derived.append(self.estimator(tf.gather(plain, list(self.sizes.near_columns), axis=1)))
        elif self.sizes.near_columns:
            derived.append(tf.zeros([tf.shape(plain)[0], LOCAL_FEATURES], tf.float64))
        return tf.concat(derived, 1)

    def without_estimator(self) -> "DerivedFeatures":
        """For members that all ignore the local estimate."""
        layer = DerivedFeatures(dataclasses.replace(self.sizes, near_rows=0, trees=None))
        layer.set_weights(self.get_weights()[: len(layer.weights)])
        return layer


def _within_range(features: tf.Tensor, ranges: tf.Tensor) -> tf.Tensor:
    """A long tail is drawn in by an arcsinh, and a value past the training rows' range soon stops counting."""
    center, width, low, high = tf.unstack(ranges, 4)
    moved = tf.asinh((features - center) / width)
    inside = tf.clip_by_value(moved, low, high)
    margin = _RANGE_MARGIN * (high - low) + 1e-300
    return tf.where(tf.math.is_nan(moved), moved, inside + margin * tf.tanh((moved - inside) / margin))


class FittedFeatures(NamedTuple):
    layer: DerivedFeatures
    features: np.ndarray  # of the training rows, each without the help of its own part
    gates: np.ndarray  # the factor with which each of those enters the networks at first
    useful: list[int]  # the plain features that vary and were not turned down, the most important first
    parts: np.ndarray  # of the rows
    forest_error: float | None  # of the screening, if the rows were enough for one


def fit_derived_features(
    rows: Rows, outputs: np.ndarray, levels: list[int], plan: EnsemblePlan, rng: np.random.Generator
) -> FittedFeatures:
    """All but the local estimate. `outputs` [rows, D] stand for the targets, and `levels` are those of the codes."""
    outputs = outputs[:, :_MOST_OUTPUTS]
    size = rows.features.shape[1] - len(levels)
    numbers, codes = np.split(rows.features, [size], 1)
    parts = rng.permutation(rows.groups.max() + 1)[rows.groups] % _PARTS  # A group's rows share a part.

    ranges = ranges_of(numbers, plan.conceals)
    blocks = np.array_split(numbers, rows.features.size // _BLOCK_VALUES + 1)
    plain = np.concatenate([_within_range(tf.constant(block), tf.constant(ranges)) for block in blocks])
    is_screened = size > 0 and len(rows) >= _LEAST_SCREENED_ROWS
    screening = screen(plain, outputs, rng) if is_screened else Screening(np.ones(size), np.ones(size), 0.0)
    useful = _useful_columns(screening, ranges)

    tables: list[np.ndarray] = []
    effects = np.zeros((len(rows), 0))
    if levels:
        residuals = residuals_of(standardized(plain[:, useful[:_MOST_EXPLAINING_COLUMNS]]), outputs, rng)
        tables = effects_of(codes.astype(int), levels, residuals)
        effects = _out_of_part_effects(codes.astype(int), levels, residuals, parts, rng)

    layer = DerivedFeatures(DerivedSizes(size, levels, outputs.shape[1]))
    layer.set_weights([with_inner_ends(ranges, numbers) if plan.conceals else ranges, *tables])
    gates = np.append(screening.gates, np.ones(effects.shape[1]))
    forest_error = screening.error if is_screened else None
    return FittedFeatures(layer, np.hstack([plain, effects]), gates, useful, parts, forest_error)


def with_local_estimate(
    fitted: FittedFeatures, values: np.ndarray, plan: EnsemblePlan, rng: np.random.Generator
) -> FittedFeatures:
    """With an estimate of a lone target's `values`, if one beats both a line and the forest."""
    sizes = fitted.layer.sizes
    near_columns = [column for column in fitted.useful if fitted.gates[column] > 0][:_MOST_LOCAL_COLUMNS]
    if fitted.forest_error is None or not near_columns or not _may_estimate_locally(fitted.parts, plan):
        return fitted
    near = fitted.features[:, near_columns]
    linear_error = _linear_error(np.hstack([near, fitted.features[:, sizes.plain :]]), values)
    fit = fit_neighbors if plan.neighbors else fit_trees
    local = fit(near, values, fitted.parts, min(linear_error, fitted.forest_error), rng)
    if local is None:
        return fitted

    estimator, local_features = local
    if isinstance(estimator, Trees):
        sizes = dataclasses.replace(sizes, near_columns=near_columns, trees=estimator.sizes)
    else:
        sizes = dataclasses.replace(sizes, near_columns=near_columns, near_rows=len(values))
    layer = DerivedFeatures(sizes)
    layer.set_weights(fitted.layer.get_weights() + estimator.get_weights())
    features = np.hstack([fitted.features, local_features])
    return fitted._replace(layer=layer, features=features, gates=np.append(fitted.gates, np.ones(LOCAL_FEATURES)))


def _useful_columns(screening: Screening, ranges: np.ndarray) -> list[int]:
    """Those that vary and were not turned down, the most important first."""
    _, _, low, high = ranges
    is_useful = (screening.gates > 0.5) & (low < high)
    return [int(column) for column in np.argsort(-screening.importances) if is_useful[column]]


def _out_of_part_effects(
    codes: np.ndarray, levels: list[int], residuals: np.ndarray, parts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    shown = np.where(rng.random(codes.shape) < _HIDDEN_CODE_SHARE, levels, codes)
    effects = np.zeros((len(codes), len(levels) * (residuals.shape[1] + 1)))
    for part in np.unique(parts):
        is_held = parts == part
        tables = effects_of(codes[~is_held], levels, residuals[~is_held])
        effects[is_held] = np.hstack([table[code] for table, code in zip(tables, shown[is_held].T, strict=True)])
    return effects


def _may_estimate_locally(parts: np.ndarray, plan: EnsemblePlan) -> bool:
    fewest_other_rows = len(parts) - np.bincount(parts).max()
    return (plan.neighbors or plan.trees) and len(parts) <= _MOST_LOCAL_ROWS and fewest_other_rows >= NEIGHBORS


def _linear_error(features: np.ndarray, values: np.ndarray) -> float:
    """The mean absolute error of a ridge regression."""
    features = standardized(features)
    return np.abs(Ridge().fit(features, values).predict(features) - values).mean()
