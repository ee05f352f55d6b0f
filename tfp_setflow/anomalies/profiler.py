"""Summarises each set by its columns' means, spreads, shapes, correlations, shares and gaps."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies import summaries as kinds
from tfp_setflow.anomalies.summaries import Summaries
from tfp_setflow.columns.encoding import without_codes
from tfp_setflow.columns.grids import LEAST_OWNERS, grid_step
from tfp_setflow.columns.numbers import likeliest_scale
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Scale
from tfp_setflow.columns.segments import NAN, floats

_FEW_SETS, _FEW_ROWS = 0.1, 0.02
_LEVELS, _LEAST_TAIL_ROWS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98), 4
_MOST_SHAPED, _MOST_PAIRS, _MOST_SHARES = 40, 66, 200
_BLOCK_TRAITS, _BLOCK_CELLS = 70, 7_000_000  # the most traits at once, and the most rows times traits
_FARTHEST, _LEAST_SPREAD, _LEAST_PART = 8.0, 0.02, 0.2


class Trait(NamedTuple):
    """One entry of a profile."""

    kind: str
    column: int
    detail: float = 0  # a quantile's level, a category's place or a second column

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column, int(self.detail)) if self.kind == kinds.CORRELATION else (self.column,)


class Profiles(NamedTuple):
    values: Any  # [sets, traits], NaN where a set has too few rows to show a trait
    counts: Any  # of the rows that each value rests on

    def take(self, sets: Any) -> "Profiles":
        return Profiles(*(tf.gather(each, sets) for each in self))


@dataclasses.dataclass(frozen=True)
class Profiler:
    """Numbers are summarised on a scale that makes them about normal. Of dates only the gaps count: time moves on."""

    columns: tuple[Column, ...]  # A number's `scale` is of its values, not of the steps on its grid.
    traits: tuple[Trait, ...]

    @classmethod
    def of(
        cls, columns: Sequence[Column], rows: Records, has_misfits: bool = False, dated: Container[int] = ()
    ) -> "Profiler":
        """The `dated` columns, such as a year, are treated as dates are."""
        measured = np.where([at in dated for at in range(len(columns))], np.nan, rows.values)
        described = tuple(map(functools.partial(_described, rows.owner), columns, measured.T))
        numeric, size = (
            [at for at, column in enumerate(described) if column.scale],
            np.quantile(rows.sizes, 1 - _LEAST_PART),
        )
        levels = [
            each for each in _LEVELS if size * min(each, 1 - each) >= _LEAST_TAIL_ROWS and len(numeric) <= _MOST_SHAPED
        ]
        most = max(_MOST_SHARES // max(sum(column.is_listed for column in described), 1), 4)
        traits = [
            Trait(kind, at) for at in numeric for kind in (kinds.MEAN, kinds.SPREAD, kinds.AVERAGE, kinds.DEVIATION)
        ]
        traits += [Trait(kinds.SHAPE, at, level) for at in numeric for level in levels]
        if size >= kinds.LEAST_PAIR_ROWS:
            traits += [
                Trait(kinds.CORRELATION, *pair)
                for pair in _closest_pairs(cls(described, ()).places(rows), rows, numeric)
            ]
        for at, column in enumerate(described):
            shown = range(column.kind == "boolean", min(len(column.categories), most))
            traits += _shares(rows, at, shown)
            traits += [Trait(kinds.MISFIT, at)] * (has_misfits and at not in dated)
        return cls(described, tuple(traits))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Profiler":
        return cls(tuple(map(Column.from_dict, fields["columns"])), tuple(Trait(*each) for each in fields["traits"]))

    def are(self, *wanted: str) -> np.ndarray:
        return np.array([trait.kind in wanted for trait in self.traits])

    def places(self, rows: Any) -> tf.Tensor:
        """[rows, columns]: each number on its scale, and NaN for any other cell. `rows` are `Rows` or `Records`."""
        center, width, mean, deviation = self._scales
        places = (tf.asinh((without_codes(self.columns, floats(rows.values)) - center) / width) - mean) / deviation
        is_number = rows.is_known & ~tf.math.is_nan(places) & [column.scale is not None for column in self.columns]
        return tf.where(is_number, tf.clip_by_value(places, -_FARTHEST, _FARTHEST), NAN)

    def profiles(self, rows: Any, surprises: Any = None) -> Profiles:
        """On scales where sampling noise has a variance of about one over the count."""
        placed, (mean, deviation) = Summaries(rows, places := self.places(rows), surprises), self._scales[2:]
        middle, unit = np.sinh(mean), (np.sinh(mean + deviation) - np.sinh(mean - deviation)) / 2
        plain = Summaries(rows, (tf.sinh(places * deviation + mean) - middle) / unit)
        values, counts = self._by_kind(
            lambda kind, *own: _evened(plain if kind in (kinds.AVERAGE, kinds.DEVIATION) else placed, kind, *own), rows
        )
        return Profiles(values, tf.maximum(counts, 1))

    def plain(self, rows: Records) -> np.ndarray:
        """[sets, traits] as a user would work them out, in the columns' own units but for correlations."""
        given = Summaries(rows, np.where(rows.is_known, without_codes(self.columns, rows.values), np.nan))
        placed = Summaries(rows, self.places(rows))
        values, _ = self._by_kind(
            lambda kind, *own: (placed if kind == kinds.CORRELATION else given).of(kind, *own), rows
        )
        return values.numpy()

    @property
    def _scales(self) -> np.ndarray:
        return np.array([dataclasses.astuple(column.scale or Scale()) for column in self.columns], float).T

    def _by_kind(
        self, describe: Callable[[str, np.ndarray, np.ndarray], Sequence[tf.Tensor]], rows: Any
    ) -> list[tf.Tensor]:
        """What `describe(kind, columns, details)` gives for blocks of traits, in the order of the traits."""
        order, parts = sorted(range(len(self.traits)), key=self.traits.__getitem__), []
        size = int(np.clip(_BLOCK_CELLS // (rows.values.shape[0] or 1), 1, _BLOCK_TRAITS))
        for kind, alike in itertools.groupby((self.traits[at] for at in order), lambda trait: trait.kind):
            table = np.array([trait[1:] for trait in alike], float)
            blocks = np.split(table, range(size, len(table), size))
            parts += [describe(kind, block[:, 0].astype(int), block[:, 1]) for block in blocks]
        return [tf.gather(tf.concat(each, 1), np.argsort(order), axis=1) for each in zip(*parts, strict=True)]


def _shares(rows: Records, at: int, places: range) -> list[Trait]:
    """What seldom occurs is taken as a plain rate. As an evened share, one row more or less would make its set odd."""
    own = Records(rows.values[:, [at]], rows.is_known[:, [at]], rows.sizes)
    summaries = Summaries(own, own.values)

    def shares(kind: str, place: int = 0) -> np.ndarray:
        found = summaries.of(kind, np.zeros(1, int), np.array([place], float))[0].numpy()
        return found[~np.isnan(found)]

    def is_seldom(shares: np.ndarray) -> bool:
        return not len(shares) or any(
            np.mean(each > 0) < _FEW_SETS or each.mean() < _FEW_ROWS for each in (shares, 1 - shares)
        )

    traits = [Trait(kinds.RATE if is_seldom(shares(kinds.SHARE, each)) else kinds.SHARE, at, each) for each in places]
    if not np.any((gaps := shares(kinds.GAPS)) > 0):
        return [*traits, Trait(kinds.GAPS, at)]  # Any gap is news.
    return [*traits, Trait(kinds.GAP_RATE, at)] + [Trait(kinds.GAPS, at)] * (not is_seldom(gaps))


def _evened(summaries: Summaries, kind: str, at: np.ndarray, detail: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    if kind == kinds.SHAPE:
        count, mean, spread = summaries.moments(at)
        standard = (summaries.around(at, detail) - mean) / (spread + _LEAST_SPREAD)
        return tf.where(count * np.minimum(detail, 1 - detail) >= _LEAST_TAIL_ROWS / 4, standard, NAN), count
    value, count = summaries.of(kind, at, detail)
    if kind == kinds.DEVIATION:
        return value, count - 1
    if kind == kinds.SPREAD:
        return tf.math.log(value + _LEAST_SPREAD), count - 1
    if kind == kinds.CORRELATION:
        return tf.atanh(0.999 * value), count - 3
    if kind in (kinds.SHARE, kinds.GAPS):
        return 2 * tf.asin(tf.sqrt(value)), count
    return value, count


def _described(owners: np.ndarray, column: Column, values: np.ndarray) -> Column:
    """A number that only one or two sets have gets no scale, which would tell their values."""
    is_there, scale = ~np.isnan(values) & ~np.isin(values, column.codes), None
    if column.kind in ("number", "time") and len(np.unique(owners[is_there])) >= LEAST_OWNERS:
        cell = column.grid.step if column.grid else grid_step(values[is_there])
        scale = (
            likeliest_scale(values[is_there], owners[is_there], cell, False)
            if np.ptp(values[is_there])
            else Scale(values[is_there][0])
        )
    return Column(
        column.name, column.kind, codes=column.codes, categories=column.categories, hidden=column.hidden, scale=scale
    )


def _closest_pairs(places: tf.Tensor, rows: Records, numeric: list[int]) -> list[tuple[int, int]]:
    """The columns that are most correlated within the sets."""
    if len(numeric) < 2:
        return []
    deviations = Summaries(rows, places).centered(places)[2].numpy()[:, numeric]
    deviations /= np.linalg.norm(deviations, axis=0) + 1e-12
    first, second = np.triu_indices(len(numeric), 1)
    closest = np.sort(np.argsort(-np.abs(deviations.T @ deviations)[first, second], kind="stable")[:_MOST_PAIRS])
    return [(numeric[first[at]], numeric[second[at]]) for at in closest]
