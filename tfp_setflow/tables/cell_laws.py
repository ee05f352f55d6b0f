"""Means, quantiles and likeliest values of one column's cells, given that they are neither gaps nor codes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.columns.scales import BODY, FIRST_LISTED, Scales, count_levels
from tfp_setflow.columns.segments import INF, NAN, floats, take

PART_ROWS = 4096
_NODES, _HALVINGS = 48, 44
_STRATA = scipy.special.ndtri((np.arange(_NODES) + 0.5) / _NODES)
_STRATA /= _STRATA.std()


class CellLaws:
    """`scales` has that one column. The rest is [rows, levels] and, for the body on its scale, [rows, components]."""

    def __init__(self, scales: Scales, log_levels: Any, log_weights: Any, means: Any, deviations: Any) -> None:
        self._scales, self._column = scales, scales.columns[0]
        atoms = np.array(self._column.atoms, float)
        codes = FIRST_LISTED + np.flatnonzero(np.isin(atoms, self._column.codes))  # They come after the other atoms.
        possible = [BODY, *range(FIRST_LISTED, min([count_levels(self._column), *codes.tolist()]))]
        shares = tf.nn.softmax(floats(tf.gather(log_levels, possible, axis=1)))
        self._listed, self._weights = shares[:, 1:], shares[:, :1] * tf.exp(floats(log_weights))
        self._means, self._deviations = floats(means), floats(deviations)
        self._atoms = atoms[: len(atoms) - len(codes)]

    @classmethod
    def in_parts(cls, scales: Scales, *parameters: np.ndarray) -> Iterator[tuple[slice, "CellLaws"]]:
        for part in (slice(at, at + PART_ROWS) for at in range(0, len(parameters[0]), PART_ROWS)):
            yield part, cls(scales, *(each[part] for each in parameters))

    def typical(self, statistic: str, is_named: Any = False) -> tf.Tensor:
        """What fills a gap: a category's likeliest value, or a number's "mean" or "likeliest" one.

        A hidden category is chosen only where it `is_named`, which broadcasts to [rows, categories].
        """
        if self._column.hidden:
            is_hidden = self._scales.is_hidden[0, FIRST_LISTED:]
            return floats(tf.argmax(tf.where(is_hidden & ~tf.convert_to_tensor(is_named), -INF, self._listed), 1))
        if self._column.is_listed or statistic == "likeliest":
            return self.likeliest()
        return (
            self.mean() if self._column.kind == "number" else self.quantiles([0.5])[:, 0]
        )  # A date stays on its grid.

    def mean(self) -> tf.Tensor:
        """By evenly likely points of each component."""
        nodes = tf.reduce_mean(self._values(self._means[..., None] + self._deviations[..., None] * _STRATA), 2)
        return tf.reduce_sum(self._weights * nodes, 1) + tf.reduce_sum(self._listed * self._atoms, 1)

    def likeliest(self) -> tf.Tensor:
        """Of the atoms and the components' middles. Without a grid, a value stands for a fiftieth of the spread."""
        if self._column.is_listed:
            return floats(tf.argmax(self._listed, 1)) if self._column.categories else self._means[:, 0] * NAN
        middles = self._means[..., None] + self._deviations[..., None] * [0, -1, -0.5, 0.5, 1]
        values = tf.concat([self._for_rows(self._atoms), self._values(tf.reshape(middles, [len(middles), -1]))], 1)
        cells = self._scales.cells(flat := tf.reshape(values, [1, -1]), tf.ones_like(flat, tf.bool))
        lower, upper, log_width, in_body, level = (
            tf.reshape(each, values.shape) for each in (*self._scales.interval(cells)[:4], cells.level)
        )
        if not self._scales.has_cells.all():
            half = tf.exp(log_width - np.median(log_width[:, len(self._atoms) :], 1, keepdims=True)) / 100
            lower, upper = lower - half, upper + half
        own = take(tf.pad(self._listed, [(0, 0), (FIRST_LISTED, 0)]), level)
        best = tf.argmax(own + floats(in_body) * (self._below(upper) - self._below(lower)), 1)
        return tf.gather(values, best, batch_dims=1)

    def quantiles(self, wanted: Sequence[float]) -> tf.Tensor:
        """[rows, levels]: the least value that has that much of the law at or below it."""
        levels, reach = np.array(wanted, float), 10 * self._deviations
        ends = tf.reduce_min(self._means - reach, 1), tf.reduce_max(self._means + reach, 1)

        def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            is_enough = self._below(middle := (low + high) / 2) + self._atoms_to(self._values(middle)) >= levels
            return tf.where(is_enough, low, middle), tf.where(is_enough, middle, high)

        start = tuple(tf.tile(each[:, None], [1, len(levels)]) for each in ends)
        found = self._values(high := tf.while_loop(lambda *_: True, halve, start, maximum_iterations=_HALVINGS)[1])
        if not len(self._atoms):
            return found
        # An atom may lie beyond the body, and the search only comes near one that lies within it.
        cells = self._scales.cells(floats(self._atoms[None]), tf.ones([1, len(self._atoms)], tf.bool))
        beyond = np.where(self._atoms <= self._column.limits[0], -INF, INF)
        places, atoms = (
            tf.where(cells.is_number, self._scales.interval(cells).upper, beyond),
            self._for_rows(self._atoms),
        )
        reached = self._below(self._for_rows(places)) + self._atoms_to(atoms)
        first_atom = tf.reduce_min(tf.where(reached[..., None] >= levels, atoms[..., None], INF), 1)
        is_found = self._below(high) + self._atoms_to(found) >= levels
        return tf.where(is_found | tf.math.is_inf(first_atom), tf.minimum(found, first_atom), first_atom)

    def _for_rows(self, of_atoms: Any) -> tf.Tensor:
        return tf.zeros_like(self._listed) + of_atoms

    def _below(self, places: tf.Tensor) -> tf.Tensor:
        """The body's mass below places [rows, count]."""
        standard = (places[..., None] - self._means[:, None]) / self._deviations[:, None]
        return tf.reduce_sum(self._weights[:, None] * tf.math.erfc(standard * -(0.5**0.5)), 2) / 2

    def _atoms_to(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._listed[:, None] * floats(values[..., None] >= self._atoms), 2)

    def _values(self, places: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(places, [1, -1])
        values = tf.reshape(self._scales.values(tf.fill(tf.shape(flat), BODY), flat), tf.shape(places))
        return tf.ensure_shape(values, places.shape)
