"""Sums each set up in a vector, its profile, which anomaly scores and the set encoder both read.

An entry of a profile is a trait, such as one column's mean. Numbers are first put on their column's scale, on which
they are about normal, so that a set of large values is not also a set of large spreads. Each trait is then transformed
so that its sampling noise has a variance of about one over the number of rows. All of this also runs in a served graph.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.aggregates import central_mean
from tfp_setflow.anomalies.statistics import Array
from tfp_setflow.columns.encoding import without_codes
from tfp_setflow.columns.grids import LEAST_OWNERS, grid_step
from tfp_setflow.columns.numbers import likeliest_scale
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Scale
from tfp_setflow.columns.segments import NAN, Rows, Segments, fill_nan, to_float64

MEAN = "mean"
SPREAD = "spread"  # the logarithm of the deviation on the column's scale
VARIATION = "variation"  # the plain deviation over the scale's unit at the set's median. Far rows weigh more in it.
CORRELATION = "correlation"
SHARE = "share"  # of one category
GAPS = "gaps"  # their share
MISFIT = "misfit"  # a model's mean surprise at a column

_FARTHEST = 8.0  # deviations on a column's scale, at which a number is clipped
_LEAST_SPREAD = 0.03  # of a column's usual one. It is added, so that a constant column has a finite logarithm.
_FEW_SETS = 0.1  # What occurs in a smaller share of the sets is seldom.
_FEW_ROWS = 3  # So many rows of what is seldom count as none, if they are also
_SMALL_SHARE = 0.02  # under this share of their set. A rare row or two is not to make a large set odd.
_LEAST_PAIR_ROWS = 6  # that show a correlation
_MOST_PAIRS = 66  # all those of twelve columns
_MOST_SHARES = 200
_BLOCK_TRAITS = 70  # the most that are worked out at once
_BLOCK_CELLS = 7_000_000  # and the most rows times traits


class Trait(NamedTuple):
    kind: str
    column: int
    detail: float = 0  # the index of a category, or of a second column

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column, int(self.detail)) if self.kind == CORRELATION else (self.column,)


class Profiles(NamedTuple):
    values: Array  # [sets, traits], NaN where a set has too few rows to show a trait
    counts: Array  # of the rows that each value rests on

    def take(self, sets: Array) -> "Profiles":
        return Profiles(tf.gather(self.values, sets), tf.gather(self.counts, sets))


class Moments(NamedTuple):
    """Each is [sets, columns]."""

    count: tf.Tensor
    mean: tf.Tensor
    deviation: tf.Tensor


class Summaries:
    """Plain statistics of each set. `numbers` [rows, columns] are its rows' numbers, and NaN where there is none."""

    def __init__(self, rows: Rows | Records, numbers: Array, surprises: Array | None = None) -> None:
        self.sets = Segments(rows.owner)
        self.numbers = to_float64(numbers)
        self._values = to_float64(rows.values)
        self._is_known = tf.convert_to_tensor(rows.is_known)
        self._surprises = surprises

    def of(self, kind: str, columns: np.ndarray, details: np.ndarray) -> Profiles:
        """Several traits of one kind, as a user would work them out. Both kinds of spread give the deviation."""
        if kind == CORRELATION:
            return self._correlations(columns, details.astype(int))
        if kind in (MEAN, SPREAD, VARIATION):
            moments = self.moments(columns)
            return Profiles(moments.mean if kind == MEAN else moments.deviation, moments.count)
        values = _gather(self._values, columns)
        is_counted = _gather(self._is_known, columns)
        if kind == SHARE:
            terms = values == details
            is_counted &= ~tf.math.is_nan(values)
        elif kind == GAPS:
            terms = tf.math.is_nan(values)
        else:
            terms = tf.zeros_like(values) if self._surprises is None else _gather(self._surprises, columns)
        count = self.sets.sum(is_counted)
        total = self.sets.sum(tf.where(is_counted, to_float64(terms), 0))
        return Profiles(_ratio(total, count), count)

    def moments(self, columns: np.ndarray) -> Moments:
        return Moments(*(_gather(each, columns) for each in self._all_moments))

    def medians(self, columns: np.ndarray) -> tf.Tensor:
        ordered = self.sets.sorted(tf.transpose(_gather(self.numbers, columns)))
        return tf.transpose(self.sets.quantile(ordered, 0.5, tf.transpose(self.moments(columns).count)))

    def centered(self, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each set's count and mean, and each number's residual from that mean, which is 0 in a gap."""
        count = self.sets.sum(~tf.math.is_nan(numbers))
        mean = _ratio(self.sets.sum(fill_nan(numbers)), count)
        return count, mean, fill_nan(numbers - self.sets.each(mean))

    @functools.cached_property
    def _all_moments(self) -> Moments:
        count, mean, residuals = self.centered(self.numbers)
        variance = _ratio(self.sets.sum(tf.square(residuals)), count - 1)
        return Moments(count, mean, tf.sqrt(variance))

    def _correlations(self, first_columns: np.ndarray, second_columns: np.ndarray) -> Profiles:
        first = _gather(self.numbers, first_columns)
        second = _gather(self.numbers, second_columns)
        is_incomplete = tf.math.is_nan(first + second)
        count, _, first = self.centered(tf.where(is_incomplete, NAN, first))
        _, _, second = self.centered(tf.where(is_incomplete, NAN, second))
        lengths = tf.sqrt(self.sets.sum(tf.square(first)) * self.sets.sum(tf.square(second)))
        is_shown = (lengths > 1e-9) & (count >= _LEAST_PAIR_ROWS)
        return Profiles(_ratio(self.sets.sum(first * second), tf.where(is_shown, lengths, 0)), count)


@dataclasses.dataclass(frozen=True)
class Profiler:
    """Knows which traits the sets of one table have. Of dates only the gaps count, since time moves on."""

    columns: tuple[Column, ...]  # A number's `scale` is of its values, not of the steps on its grid.
    traits: tuple[Trait, ...]
    least_spreads: tuple[float, ...]  # of each column
    seldom: tuple[Trait, ...]  # the shares that are 0 or 1 in nearly all sets

    @classmethod
    def of(
        cls, columns: Sequence[Column], rows: Records, has_misfits: bool = False, dated: Container[int] = ()
    ) -> "Profiler":
        """The `dated` columns, such as a year, are treated as dates are."""
        every_column = np.arange(len(columns))
        values = np.where([at in dated for at in every_column], np.nan, rows.values)
        scaled_columns = tuple(_with_scale(column, values[:, at], rows.owner) for at, column in enumerate(columns))
        numeric = [at for at, column in enumerate(scaled_columns) if column.scale]
        summaries = Summaries(rows, cls(scaled_columns, (), (), ()).scaled(rows))

        traits = [Trait(kind, at) for at in numeric for kind in (MEAN, SPREAD, VARIATION)]
        if np.quantile(rows.sizes, 0.8) >= _LEAST_PAIR_ROWS:
            traits += [Trait(CORRELATION, *pair) for pair in _most_correlated_pairs(summaries, numeric)]
        listed_count = sum(column.is_listed for column in columns)
        most_categories = max(_MOST_SHARES // max(listed_count, 1), 4)
        for at, column in enumerate(columns):
            first = 1 if column.kind == "boolean" else 0  # One share tells the other.
            traits += [Trait(SHARE, at, each) for each in range(first, min(len(column.categories), most_categories))]
            traits.append(Trait(GAPS, at))
            if has_misfits and at not in dated:
                traits.append(Trait(MISFIT, at))

        deviations = summaries.moments(every_column).deviation.numpy()
        usual_spreads = central_mean(np.where(deviations > 1e-9, deviations, np.nan))
        least_spreads = _LEAST_SPREAD * np.where(usual_spreads > 0, usual_spreads, 1)
        return cls(scaled_columns, tuple(traits), tuple(least_spreads.tolist()), _seldom(traits, rows))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Profiler":
        columns = tuple(map(Column.from_dict, fields["columns"]))
        traits = tuple(Trait(*each) for each in fields["traits"])
        return cls(columns, traits, tuple(fields["least_spreads"]), tuple(Trait(*each) for each in fields["seldom"]))

    def are(self, *kinds: str) -> np.ndarray:
        """Which traits are of one of those kinds."""
        return np.array([trait.kind in kinds for trait in self.traits])

    @property
    def scales(self) -> np.ndarray:
        """[4, columns]: the fields of each column's `Scale`."""
        return np.array([dataclasses.astuple(column.scale or Scale()) for column in self.columns], float).T

    def scaled(self, rows: Rows | Records) -> tf.Tensor:
        """[rows, columns]: each number on its column's scale, and NaN for any other cell."""
        center, width, mean, deviation = self.scales
        values = without_codes(self.columns, to_float64(rows.values))
        scaled = (tf.asinh((values - center) / width) - mean) / deviation
        has_scale = [column.scale is not None for column in self.columns]
        is_number = rows.is_known & ~tf.math.is_nan(scaled) & has_scale
        return tf.where(is_number, tf.clip_by_value(scaled, -_FARTHEST, _FARTHEST), NAN)

    def profiles(self, rows: Rows | Records, surprises: Array | None = None) -> Profiles:
        """`surprises` [rows, columns] are needed for the misfits."""
        _, _, scale_mean, scale_deviation = self.scales
        scaled = Summaries(rows, self.scaled(rows), surprises)
        linear = Summaries(rows, tf.sinh(scaled.numbers * scale_deviation + scale_mean) / scale_deviation)

        def transformed(kind: str, columns: np.ndarray, details: np.ndarray) -> Profiles:
            values, counts = (linear if kind == VARIATION else scaled).of(kind, columns, details)
            if kind == VARIATION:
                level = scaled.medians(columns) * scale_deviation[columns] + scale_mean[columns]
                return Profiles(values / tf.cosh(level), counts - 1)
            if kind == SPREAD:
                return Profiles(tf.math.log(values + np.take(self.least_spreads, columns)), counts - 1)
            if kind == CORRELATION:
                return Profiles(tf.atanh(0.999 * values), counts - 3)  # Fisher's transformation
            if kind in (SHARE, GAPS):
                is_seldom = [(kind, *each) in self.seldom for each in zip(columns, details, strict=True)]
                return Profiles(_transformed_shares(values, counts, is_seldom), counts)
            return Profiles(values, counts)

        return by_kind(self.traits, transformed, rows)

    def plain(self, rows: Records) -> np.ndarray:
        """[sets, traits] as a verdict quotes them: in the columns' own units, but for correlations."""
        given = Summaries(rows, np.where(rows.is_known, without_codes(self.columns, rows.values), np.nan))
        scaled = Summaries(rows, self.scaled(rows))

        def untransformed(kind: str, columns: np.ndarray, details: np.ndarray) -> Profiles:
            return (scaled if kind == CORRELATION else given).of(kind, columns, details)

        return np.asarray(by_kind(self.traits, untransformed, rows).values)


def by_kind(
    traits: Sequence[Trait], describe: Callable[[str, np.ndarray, np.ndarray], Profiles], rows: Rows | Records
) -> Profiles:
    """Calls `describe(kind, columns, details)` for blocks of traits of one kind, and joins what it gives."""
    order = sorted(range(len(traits)), key=traits.__getitem__)
    block_size = int(np.clip(_BLOCK_CELLS // (rows.values.shape[0] or 1), 1, _BLOCK_TRAITS))
    parts = []
    for kind, alike in itertools.groupby(sorted(traits), lambda trait: trait.kind):
        table = np.array([(trait.column, trait.detail) for trait in alike], float)
        for block in np.split(table, range(block_size, len(table), block_size)):
            parts.append(describe(kind, block[:, 0].astype(int), block[:, 1]))
    values = tf.concat([part.values for part in parts], 1)
    counts = tf.concat([part.counts for part in parts], 1)
    back = np.argsort(order)
    return Profiles(_gather(values, back), tf.maximum(_gather(counts, back), 1))


def _seldom(traits: list[Trait], rows: Records) -> tuple[Trait, ...]:
    shares = [trait for trait in traits if trait.kind in (SHARE, GAPS)]
    values = np.asarray(by_kind(shares, Summaries(rows, rows.values).of, rows).values)
    is_seldom = np.minimum(np.mean(values > 0, 0), np.mean(values < 1, 0)) < _FEW_SETS
    return tuple(itertools.compress(shares, is_seldom))


def _transformed_shares(shares: tf.Tensor, counts: tf.Tensor, is_seldom: list[bool]) -> tf.Tensor:
    """By the arcsine of the root, after seldom shares that are all but 0 or 1 are rounded to that."""
    nearer_end = tf.round(shares)
    distance = tf.abs(shares - nearer_end)
    is_negligible = (distance < _SMALL_SHARE) & (tf.round(distance * counts) <= _FEW_ROWS) & is_seldom
    return 2 * tf.asin(tf.sqrt(tf.where(is_negligible, nearer_end, shares)))


def _with_scale(column: Column, values: np.ndarray, owners: np.ndarray) -> Column:
    """What a profile needs of a column. A number that only one or two sets have gets no scale, which would tell it."""
    is_measured = ~np.isnan(values) & ~np.isin(values, column.codes)
    values = values[is_measured]
    owners = owners[is_measured]
    scale = None
    if column.kind in ("number", "time") and len(np.unique(owners)) >= LEAST_OWNERS:
        step = column.grid.step if column.grid else grid_step(values)
        scale = likeliest_scale(values, owners, step, False) if np.ptp(values) else Scale(values[0])
    return Column(
        column.name, column.kind, codes=column.codes, categories=column.categories, hidden=column.hidden, scale=scale
    )


def _most_correlated_pairs(summaries: Summaries, numeric: list[int]) -> list[tuple[int, int]]:
    """By their correlation within the sets."""
    _, _, residuals = summaries.centered(summaries.numbers)
    residuals = residuals.numpy()[:, numeric]
    residuals /= np.linalg.norm(residuals, axis=0) + 1e-12
    first, second = np.triu_indices(len(numeric), 1)
    strengths = np.abs(residuals.T @ residuals)[first, second]
    strongest = np.sort(np.argsort(-strengths, kind="stable")[:_MOST_PAIRS])
    return [(numeric[first[at]], numeric[second[at]]) for at in strongest]


def _gather(table: Array, columns: np.ndarray) -> tf.Tensor:
    return tf.gather(table, columns, axis=1)


def _ratio(numerator: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    return numerator / tf.where(denominator > 0, denominator, NAN)
