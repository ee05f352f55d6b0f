"""What an ensemble's members read: the features within their range, and what the training targets say of a row."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import require
from tfp_setflow.networks.dense import Network, Parameter
from tfp_setflow.regression.kriging import OUTPUTS, Neighbors
from tfp_setflow.regression.trees import Trees, TreeSizes

_MARGIN = 0.1  # of a feature's range: how far past the training rows a model follows it


@dataclasses.dataclass(frozen=True)
class HintSizes:
    plain: int  # the encoded features that are numbers; the codes follow them
    levels: list[int]  # of each code
    outputs: int  # the targets on which codes have effects
    near_columns: list[int] = dataclasses.field(default_factory=list)  # by which rows are near each other, if any
    near_rows: int = 0  # that are kept as neighbours
    trees: TreeSizes | None = None  # Without these or neighbours, the hints of `near_columns` are zeros.

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "HintSizes":
        trees = fields.get("trees")
        return cls(**{**fields, "trees": TreeSizes(**trees) if trees else None})


class Hints(Network):
    """Maps encoded features to the plain ones, each code's effects and their certainty, and a local estimate.

    That estimate comes from neighbours or from trees, with three hints at its error.
    """

    def __init__(self, sizes: HintSizes) -> None:
        super().__init__("float64")
        self.sizes = sizes
        self.ranges = Parameter(np.ones((4, sizes.plain)), "float64", False)  # centre, width, low and high
        self.effects = [Parameter(np.zeros((count + 1, sizes.outputs + 1)), "float64", False) for count in sizes.levels]
        self.neighbors = Neighbors(sizes.near_rows, len(sizes.near_columns)) if sizes.near_rows else None
        self.trees = Trees(sizes.trees, len(sizes.near_columns)) if sizes.trees else None

    @property
    def estimator(self) -> Neighbors | Trees | None:
        """What makes the local estimate."""
        return self.trees if self.neighbors is None else self.neighbors

    def call(self, encoded: tf.Tensor) -> tf.Tensor:
        wrong = tf.where(tf.math.is_inf(encoded))
        require(tf.size(wrong) == 0, "features hold infinity, first at {}", wrong[:1])
        parts = [plain := within_range(encoded[:, : self.sizes.plain], self.ranges(tf.float64))]
        for at, effects in enumerate(self.effects, self.sizes.plain):  # An unknown code is the last, without effects.
            parts.append(tf.gather(effects(tf.float64), tf.cast(encoded[:, at], tf.int32)))
        if self.estimator is not None:
            parts.append(self.estimator(tf.gather(plain, list(self.sizes.near_columns), axis=1)))
        elif self.sizes.near_columns:
            parts.append(tf.zeros([tf.shape(plain)[0], OUTPUTS], tf.float64))
        return tf.concat(parts, 1)

    def without_estimator(self) -> "Hints":
        hints = Hints(dataclasses.replace(self.sizes, near_rows=0, trees=None))
        hints.set_weights(self.get_weights()[: len(hints.weights)])
        return hints


def within_range(features: tf.Tensor, ranges: tf.Tensor) -> tf.Tensor:
    """A long tail is drawn in by an arcsinh, and a value past the training rows' range soon stops counting."""
    center, width, low, high = tf.unstack(ranges, 4)
    moved = tf.asinh((features - center) / width)
    inside, margin = tf.clip_by_value(moved, low, high), _MARGIN * (high - low) + 1e-300
    return tf.where(tf.math.is_nan(moved), moved, inside + margin * tf.tanh((moved - inside) / margin))
