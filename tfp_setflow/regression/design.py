"""The columns of the start's mixed model, as plain data that a model file stores, and as TensorFlow operations.

Fixed columns are an intercept, a broken line in each feature, and a course over time with its seasons. Random columns
are an entity's level, its slopes and its own course. A course is a line and a random walk; the common one also bends.
All of them stop at the ends of the training rows. `start.py` goes on from there.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.regression.mixed_model import VAGUE, Sharing

_HINGES = (0.15, 0.3, 0.5, 0.7, 0.85)  # where a broken line may bend, as shares of its feature's range
_MOST_BENDS = 24
_MOST_TILTS = 8
_LINES, _CURVES, _WALK, _BENDS, _SEASONS, _SEASON_CHANGES = range(VAGUE + 1, VAGUE + 7)  # families of coefficients


@dataclasses.dataclass(frozen=True)
class Axis:
    """One of the start's inputs. Its share runs from 0 at `low` to 1 at `high`, along an arcsinh of that `width`."""

    place: int
    low: float
    high: float
    width: float  # A small one gives a logarithm, and a large one a line.
    center: float = 0.5  # the mean share, which a gap counts as
    deviation: float = 1.0  # of the shares
    is_curved: bool = False
    goes_on: bool = True  # whether a value past its range is farther out. That of an id or of a code's effect is not.


def field_of(axes: list[Axis], name: str) -> np.ndarray:
    return np.array([getattr(axis, name) for axis in axes], float)


def shares_of(axes: list[Axis], inputs: tf.Tensor | np.ndarray) -> tf.Tensor:
    """[rows, axes], with NaN in gaps."""
    width = field_of(axes, "width")
    low = np.arcsinh(field_of(axes, "low") / width)
    high = np.arcsinh(field_of(axes, "high") / width)
    values = tf.gather(inputs, field_of(axes, "place").astype(np.int32), axis=1)
    return (tf.asinh(values / width) - low) / (high - low)


def values_at(axes: list[Axis], shares: tf.Tensor) -> tf.Tensor:
    """The inverse of `shares_of`."""
    width = field_of(axes, "width")
    low = np.arcsinh(field_of(axes, "low") / width)
    high = np.arcsinh(field_of(axes, "high") / width)
    return width * tf.sinh(low + shares * (high - low))


def filled_shares(axes: list[Axis], inputs: tf.Tensor | np.ndarray) -> tf.Tensor:
    shares = shares_of(axes, inputs)
    return tf.where(tf.math.is_nan(shares), field_of(axes, "center"), shares)


def _lines(axes: list[Axis], inputs: tf.Tensor | np.ndarray) -> tf.Tensor:
    """The standardised shares, which stop at the ends."""
    shares = tf.clip_by_value(filled_shares(axes, inputs), 0, 1)
    return (shares - field_of(axes, "center")) / field_of(axes, "deviation")


@dataclasses.dataclass(frozen=True)
class Clock:
    axis: Axis
    steps: int  # of the common random walk
    own_steps: int  # of each entity's
    frequencies: list[float]  # of the seasons' harmonics, in turns for each unit of the time column

    def course(self, times: tf.Tensor | np.ndarray) -> tf.Tensor:
        """The common course's columns at shares [rows, 1]: the line, the walk and the bends."""
        bends = tf.nn.relu(times - np.arange(1, self.bends + 1) / (self.bends + 1))
        return tf.concat([times - self.axis.center, _walk(times, self.steps), bends], 1)

    @property
    def bends(self) -> int:
        return min(self.steps - 1, _MOST_BENDS)

    def seasons(self, inputs: tf.Tensor | np.ndarray) -> tf.Tensor:
        angles = inputs[:, self.axis.place, None] * (2 * np.pi * np.array(self.frequencies))
        waves = tf.concat([tf.sin(angles), tf.cos(angles)], 1)
        return tf.where(tf.math.is_nan(waves), np.float64(0), waves)


def _walk(times: tf.Tensor | np.ndarray, steps: int) -> tf.Tensor:
    """With standard normal coefficients, these ramps add up to a Brownian motion."""
    return tf.clip_by_value(times * steps - np.arange(steps, dtype=float), 0, 1) / math.sqrt(max(steps, 1))


@dataclasses.dataclass(frozen=True)
class Design:
    """The `inputs` of its methods are float64 [rows, size], and `until` is the share of the time at which it stops."""

    axes: list[Axis]
    clock: Clock | None = None
    entity_places: list[int] = dataclasses.field(default_factory=list)  # one for a number or a code, or else one-hot
    own_slopes: list[int] = dataclasses.field(default_factory=list)  # indices of the axes

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Design":
        clock = fields["clock"] and Clock(**{**fields["clock"], "axis": Axis(**fields["clock"]["axis"])})
        return cls(**{**fields, "axes": [Axis(**axis) for axis in fields["axes"]], "clock": clock})

    @property
    def curved(self) -> np.ndarray:
        return np.flatnonzero(field_of(self.axes, "is_curved"))

    @property
    def first_of_course(self) -> int:
        """The index of the first fixed column that follows those of the axes."""
        return 1 + len(self.axes) + len(self.curved) * len(_HINGES)

    @property
    def random_size(self) -> int:
        of_time = 1 + self.clock.own_steps if self.clock else 0
        return 1 + len(self.own_slopes) + of_time if self.entity_places else 0

    @property
    def time_slope(self) -> int:
        """The index of the random column that is an entity's slope along time."""
        return 1 + len(self.own_slopes)

    @property
    def tilting(self) -> list[Axis]:
        """The axes that may tell a new entity's slope along time."""
        return self.axes[:_MOST_TILTS] if self.clock and self.entity_places else []

    def times(self, inputs: tf.Tensor | np.ndarray) -> tf.Tensor:
        """[rows, 1]: shares of the training rows' time. They are 0 without a clock."""
        return filled_shares([self.clock.axis], inputs) if self.clock else tf.zeros_like(inputs[:, :1])

    def of_axes(self, shares: tf.Tensor | np.ndarray) -> tf.Tensor:
        """The intercept, and the fixed columns of the axes at these shares."""
        lines = (shares - field_of(self.axes, "center")) / field_of(self.axes, "deviation")
        bent = tf.abs(tf.gather(shares, self.curved, axis=1)[..., None] - np.array(_HINGES))
        bent = tf.reshape(bent, [tf.shape(lines)[0], len(self.curved) * len(_HINGES)])
        return tf.concat([tf.ones([tf.shape(lines)[0], 1], tf.float64), lines, bent], 1)

    def fixed(self, inputs: tf.Tensor | np.ndarray, until: float = 1.0) -> tf.Tensor:
        columns = [self.of_axes(tf.clip_by_value(filled_shares(self.axes, inputs), 0, 1))]
        if self.clock:
            times = tf.clip_by_value(self.times(inputs), 0, until)
            seasons = self.clock.seasons(inputs)
            columns += [self.clock.course(times), seasons, seasons * (times - self.clock.axis.center)]
        return tf.concat(columns, 1)

    def random(self, inputs: tf.Tensor | np.ndarray, until: float = 1.0) -> tf.Tensor:
        if not self.entity_places:
            return inputs[:, :0]
        sloped = [self.axes[index] for index in self.own_slopes]
        columns = [tf.ones_like(inputs[:, :1]), _lines(sloped, inputs)]
        if self.clock:
            times = tf.clip_by_value(self.times(inputs), 0, until)
            columns += [times - self.clock.axis.center, _walk(times, self.clock.own_steps)]
        return tf.concat(columns, 1)

    def tilts(self, inputs: tf.Tensor | np.ndarray) -> tf.Tensor:
        """Further fixed columns for a new entity, whose own slope is unknown: features times the time."""
        center = self.clock.axis.center if self.clock else 0.0
        return _lines(self.tilting, inputs) * (tf.clip_by_value(self.times(inputs), 0, 1) - center)

    def axis_of_columns(self) -> np.ndarray:
        """For each fixed column between the intercept and the course, the index of its axis."""
        return np.append(np.arange(len(self.axes)), np.repeat(self.curved, len(_HINGES)))

    def sharing(self) -> Sharing:
        blocks = [(VAGUE, 1), *[(_LINES, 1)] * len(self.axes), *[(_CURVES, len(_HINGES))] * len(self.curved)]
        if self.clock:
            waves = 2 * len(self.clock.frequencies)
            blocks += [(VAGUE, 1), (_WALK, self.clock.steps), (_BENDS, self.clock.bends)]
            blocks += [(_SEASONS, waves), (_SEASON_CHANGES, waves)]
        families, sizes = np.transpose(blocks)
        correlated = min(self.time_slope + bool(self.clock), self.random_size)
        return Sharing(np.repeat(np.arange(len(blocks)), sizes), np.repeat(families, sizes), correlated)

    def keys(self, inputs: tf.Tensor | np.ndarray) -> tf.Tensor:
        """A digest of each row's entity, as a whole float64. Storing these stores no value of a row."""
        values = tf.gather(inputs, self.entity_places, axis=1)
        names = values[:, 0]
        if len(self.entity_places) > 1:
            names = tf.reduce_sum(values * np.arange(len(self.entity_places), dtype=float), 1)
        texts = tf.strings.as_string(names, precision=3)
        return tf.cast(tf.strings.to_hash_bucket_fast(texts, 2**52), tf.float64)
