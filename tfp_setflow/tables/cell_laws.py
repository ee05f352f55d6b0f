"""The mean, the quantiles and the likeliest value of cells of one column, by which gaps are filled.

A cell's law has a mass on each *listed* value, which is a category or an atom (a number that is much tied). The rest
is its *body*, a mixture of normals on the column's scale. Gaps and codes such as -999 are no answers, so the laws here
are given that a cell is neither. Python and a served graph both run this code.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.special
import tensorflow as tf

from tfp_setflow.columns.scales import BODY, FIRST_LISTED, Scales, count_levels
from tfp_setflow.columns.segments import INF, NAN, take, to_float64
from tfp_setflow.tables.classical import Array

_PART_ROWS = 4096  # bounds the memory of one part's quadrature
_BISECTIONS = 44
_SEARCHED_DEVIATIONS = 10
_FARTHEST_OUTSIDE = 5  # deviations. A component that lies farther beyond an end would have no mass left.
_MODE_OFFSETS = [0, -1, -0.5, 0.5, 1]  # The likeliest value is sought that many deviations from each component's mean.


def _normal_nodes(count: int) -> np.ndarray:
    """Evenly likely points of the standard normal, stretched to have its variance."""
    nodes = scipy.special.ndtri((np.arange(count) + 0.5) / count)
    return nodes / nodes.std()


_NODES = _normal_nodes(48)


def _normal_cdf(standard: tf.Tensor) -> tf.Tensor:
    return tf.math.erfc(standard * -(0.5**0.5)) / 2


class CellLaws:
    """`scales` has the one column. `log_levels` is [rows, levels], and the body's parameters [rows, components].

    The body is cut to the `ends` [rows, 2], and keeps its mass. Where the table's rules fix a number, or that a cell is
    a gap, `fixed` [rows] has that, and elsewhere infinity.
    """

    def __init__(
        self,
        scales: Scales,
        log_levels: Array,
        log_weights: Array,
        means: Array,
        deviations: Array,
        ends: Array,
        fixed: Array | float = INF,
    ) -> None:
        self._scales = scales
        self._fixed = to_float64(fixed) + tf.zeros_like(to_float64(means)[:, 0])
        self._column = scales.columns[0]
        atoms = np.array(self._column.atoms, float)
        code_count = int(np.isin(atoms, self._column.codes).sum())  # Codes come after the other atoms.
        self._atoms = atoms[: len(atoms) - code_count]
        levels = [BODY, *range(FIRST_LISTED, count_levels(self._column) - code_count)]
        masses = tf.nn.softmax(to_float64(tf.gather(log_levels, levels, axis=1)))
        self._listed_masses = masses[:, 1:]
        self._deviations = to_float64(deviations)
        self._lower, self._upper = tf.split(to_float64(ends), 2, 1)
        margins = _FARTHEST_OUTSIDE * self._deviations
        self._means = tf.minimum(tf.maximum(to_float64(means), self._lower - margins), self._upper + margins)
        self._below = _normal_cdf((self._lower - self._means) / self._deviations)  # of each component
        self._within = _normal_cdf((self._upper - self._means) / self._deviations) - self._below
        self._weights = masses[:, :1] * tf.nn.softmax(to_float64(log_weights) + tf.math.log(self._within))

    @classmethod
    def in_parts(cls, scales: Scales, *parameters: np.ndarray) -> Iterator[tuple[slice, "CellLaws"]]:
        """The laws of some thousand rows at a time, each with the slice of those rows."""
        for start in range(0, len(parameters[0]), _PART_ROWS):
            part = slice(start, start + _PART_ROWS)
            yield part, cls(scales, *(parameter[part] for parameter in parameters))

    def typical(self, statistic: str, is_named: Array | bool = False) -> tf.Tensor:
        """What fills a gap: a category's likeliest value, or a number's "mean" or "likeliest" one.

        A hidden category is chosen only where it `is_named`, which broadcasts to [rows, categories].
        """
        if self._column.hidden:
            typical = to_float64(tf.argmax(self.ranking(is_named), 1))
        elif self._column.is_listed or statistic == "likeliest":
            typical = self.likeliest()
        elif self._column.kind == "number":
            typical = self.mean()
        else:
            typical = self.quantiles([0.5])[:, 0]  # Unlike the mean, the median of a date or a time stays on its grid.
        return tf.where(self._fixed == INF, typical, self._fixed)

    def ranking(self, is_named: Array | bool = False) -> tf.Tensor:
        """[rows, categories]: their probabilities, but -1 for a hidden one that is not named."""
        is_nameless = self._scales.is_hidden[0, FIRST_LISTED:] & ~tf.convert_to_tensor(is_named)
        return tf.where(is_nameless, np.float64(-1), self._listed_masses)

    def probabilities(self) -> tf.Tensor:
        """[rows, categories], of a column of categories."""
        return tf.where(self._fixed[:, None] == INF, self._listed_masses, 0)

    def mean(self) -> tf.Tensor:
        component_means = tf.reduce_mean(self._unscaled(self._component_points(_NODES)), 2)
        of_body = tf.reduce_sum(self._weights * component_means, 1)
        return of_body + tf.reduce_sum(self._listed_masses * self._atoms, 1)

    def likeliest(self) -> tf.Tensor:
        """The category of the highest mass, or that number among the atoms and some points of each component."""
        if self._column.is_listed and not self._column.categories:
            return self._means[:, 0] * NAN
        if self._column.is_listed:
            return to_float64(tf.argmax(self._listed_masses, 1))
        points = self._component_points(_MODE_OFFSETS)
        in_body = self._unscaled(tf.reshape(points, [len(points), -1]))
        candidates = tf.concat([self._for_each_row(self._atoms), in_body], 1)
        return tf.gather(candidates, tf.argmax(self._masses(candidates), 1), batch_dims=1)

    def quantiles(self, levels: Sequence[float] | tf.Tensor) -> tf.Tensor:
        """[rows, levels]: the least value that has that much of the law at or below it.

        The `levels` may also be a tensor with some for each row.
        """
        quantiles = self._quantiles(tf.convert_to_tensor(levels, tf.float64))
        return tf.where(self._fixed[:, None] == INF, quantiles, self._fixed[:, None])

    def _quantiles(self, wanted: tf.Tensor) -> tf.Tensor:
        scaled = self._bisect(wanted)
        found = self._unscaled(scaled)
        if len(self._atoms) == 0:
            return found
        # An atom may lie beyond the body, and the search only comes near one that lies within it.
        first_atom = self._first_atom_reaching(wanted)
        is_reached = self._body_cdf(scaled) + self._atoms_cdf(found) >= wanted
        return tf.where(is_reached | tf.math.is_inf(first_atom), tf.minimum(found, first_atom), first_atom)

    def _masses(self, candidates: tf.Tensor) -> tf.Tensor:
        """Of values [rows, count], of which the atoms come first."""
        flat = tf.reshape(candidates, [1, -1])
        cells = self._scales.cells(flat, tf.ones_like(flat, tf.bool))
        interval = tf.nest.map_structure(lambda part: tf.reshape(part, candidates.shape), self._scales.interval(cells))
        lower = interval.lower
        upper = interval.upper
        if not self._scales.has_cells.all():  # Without a grid, a value stands for about a fiftieth of a deviation.
            typical_log_width = np.median(interval.log_width[:, len(self._atoms) :], 1, keepdims=True)
            half_width = tf.exp(interval.log_width - typical_log_width) / 100
            lower -= half_width
            upper += half_width
        masses_by_level = tf.pad(self._listed_masses, [(0, 0), (FIRST_LISTED, 0)])
        as_atom = take(masses_by_level, tf.reshape(cells.level, candidates.shape))
        return as_atom + to_float64(interval.in_body) * (self._body_cdf(upper) - self._body_cdf(lower))

    def _bisect(self, wanted: tf.Tensor) -> tf.Tensor:
        """[rows, levels]: where on the column's scale the law first has each wanted mass."""
        atoms = to_float64(self._atoms[None])
        atom_places = self._scales.places_between(atoms, INF + atoms)[0][0] if len(self._atoms) else atoms[0]

        def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            middle = (low + high) / 2
            of_atoms = tf.reduce_sum(self._listed_masses[:, None] * to_float64(middle[..., None] >= atom_places), 2)
            is_enough = self._body_cdf(middle) + of_atoms >= wanted
            return tf.where(is_enough, low, middle), tf.where(is_enough, middle, high)

        margins = _SEARCHED_DEVIATIONS * self._deviations
        low = tf.maximum(tf.reduce_min(self._means - margins, 1, keepdims=True), self._lower) + 0 * wanted
        high = tf.minimum(tf.reduce_max(self._means + margins, 1, keepdims=True), self._upper) + 0 * wanted
        _, high = tf.while_loop(lambda low, high: True, halve, (low, high), maximum_iterations=_BISECTIONS)
        return high

    def _first_atom_reaching(self, wanted: tf.Tensor) -> tf.Tensor:
        """[rows, levels]: the least atom that has each wanted mass at or below it, or infinity."""
        cells = self._scales.cells(to_float64(self._atoms[None]), tf.ones([1, len(self._atoms)], tf.bool))
        lowest, _ = self._column.limits
        off_the_scale = np.where(self._atoms <= lowest, -INF, INF)
        upper_ends = tf.where(cells.is_number, self._scales.interval(cells).upper, off_the_scale)
        atoms = self._for_each_row(self._atoms)
        reached = self._body_cdf(self._for_each_row(upper_ends)) + self._atoms_cdf(atoms)
        return tf.reduce_min(tf.where(reached[..., None] >= wanted[..., None, :], atoms[..., None], INF), 1)

    def _component_points(self, offsets: np.ndarray | list[float]) -> tf.Tensor:
        """[rows, components, offsets]: each component's quantiles, at the levels of those normal scores."""
        standard = tf.math.ndtri(self._below[..., None] + self._within[..., None] * scipy.special.ndtr(offsets))
        return self._means[..., None] + self._deviations[..., None] * standard

    def _for_each_row(self, of_atoms: Array) -> tf.Tensor:
        return tf.zeros_like(self._listed_masses) + of_atoms

    def _body_cdf(self, scaled: tf.Tensor) -> tf.Tensor:
        """The body's mass below scaled values [rows, count]."""
        standard = (scaled[..., None] - self._means[:, None]) / self._deviations[:, None]
        shares = (_normal_cdf(standard) - self._below[:, None]) / self._within[:, None]
        return tf.reduce_sum(self._weights[:, None] * tf.clip_by_value(shares, 0, 1), 2)

    def _atoms_cdf(self, values: tf.Tensor) -> tf.Tensor:
        """The atoms' mass at or below values [rows, count]."""
        return tf.reduce_sum(self._listed_masses[:, None] * to_float64(values[..., None] >= self._atoms), 2)

    def _unscaled(self, scaled: tf.Tensor) -> tf.Tensor:
        """The body's values at points of its scale, in any shape."""
        flat = tf.reshape(scaled, [1, -1])
        values = self._scales.values(tf.fill(tf.shape(flat), BODY), flat)
        return tf.ensure_shape(tf.reshape(values, tf.shape(scaled)), scaled.shape)
