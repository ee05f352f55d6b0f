"""Summarises each set by its columns' means, spreads, shapes, correlations, shares and gaps."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfp_setflow.columns.grids import grid_step
from tfp_setflow.columns.numbers import likeliest_scale
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Scale

MEAN, SPREAD, SHAPE, CORRELATION, SHARE, GAPS = "mean", "spread", "shape", "correlation", "share", "gaps"
MISFIT = "misfit"  # a model's mean surprise at a column
AVERAGE, DEVIATION = "average", "deviation"  # in a column's own units, where a long tail weighs more
RATE, GAP_RATE = "rate", "gap rate"  # shares as they are, in which a few rows weigh little and many weigh more
PLAIN = (AVERAGE, DEVIATION, RATE, GAP_RATE)
_FEW_SETS, _FEW_ROWS = 0.1, 0.02
_LEVELS, _LEAST_TAIL_ROWS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98), 4
_MOST_SHAPED, _MOST_PAIRS, _MOST_SHARES, _LEAST_PAIR_ROWS = 40, 66, 200, 6
_FARTHEST, _LEAST_SPREAD, _LEAST_PART = 8.0, 0.02, 0.2


class Trait(NamedTuple):
    """One entry of a profile."""

    kind: str
    column: int
    detail: float = 0  # a quantile's level, a category's place or a second column

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column, int(self.detail)) if self.kind == CORRELATION else (self.column,)


class Profiles(NamedTuple):
    values: np.ndarray  # [sets, traits], NaN where a set has too few rows to show a trait
    counts: np.ndarray  # of the rows that each value rests on

    def take(self, sets: Any) -> "Profiles":
        return Profiles(self.values[sets], self.counts[sets])


@dataclasses.dataclass(frozen=True)
class Profiler:
    """Numbers are summarised on a scale that makes them about normal. Of dates only the gaps count: time moves on."""

    columns: tuple[Column, ...]  # A number's `scale` is of its values, not of the steps on its grid.
    traits: tuple[Trait, ...]

    @classmethod
    def of(cls, columns: Sequence[Column], rows: Records, has_misfits: bool = False) -> "Profiler":
        described = tuple(map(functools.partial(_described, rows.owner), columns, rows.values.T))
        numeric, size = (
            [at for at, column in enumerate(described) if column.scale],
            np.quantile(rows.sizes, 1 - _LEAST_PART),
        )
        levels = [
            each for each in _LEVELS if size * min(each, 1 - each) >= _LEAST_TAIL_ROWS and len(numeric) <= _MOST_SHAPED
        ]
        most = max(_MOST_SHARES // max(sum(column.is_listed for column in described), 1), 4)
        traits = [Trait(kind, at) for at in numeric for kind in (MEAN, SPREAD, AVERAGE, DEVIATION)]
        traits += [Trait(SHAPE, at, level) for at in numeric for level in levels]
        if size >= _LEAST_PAIR_ROWS:
            traits += [
                Trait(CORRELATION, *pair) for pair in _closest_pairs(cls(described, ()).places(rows), rows, numeric)
            ]
        for at, column in enumerate(described):
            shown = range(column.kind == "boolean", min(len(column.categories), most))
            traits += _shares(rows, at, shown)
            traits += [Trait(MISFIT, at)] * (has_misfits and column.kind != "date")
        return cls(described, tuple(traits))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Profiler":
        return cls(tuple(map(Column.from_dict, fields["columns"])), tuple(Trait(*each) for each in fields["traits"]))

    def are(self, *kinds: str) -> np.ndarray:
        return np.array([trait.kind in kinds for trait in self.traits])

    def places(self, rows: Records) -> np.ndarray:
        """[rows, columns]: each number on its scale, and NaN for any other cell."""
        places = np.full(rows.values.shape, np.nan, order="F")
        for at, column in enumerate(self.columns):
            if scale := column.scale:
                moved = np.arcsinh((rows.values[:, at] - scale.center) / scale.width)
                places[:, at] = np.clip((moved - scale.mean) / scale.deviation, -_FARTHEST, _FARTHEST)
        return np.where(rows.is_known, places, np.nan)

    def profiles(self, rows: Records, surprises: np.ndarray | None = None) -> Profiles:
        """On scales where sampling noise has a variance of about one over the count."""
        placed = Summaries(rows, places := self.places(rows), surprises)
        mean, deviation = np.transpose(
            [(scale.mean, scale.deviation) for scale in (column.scale or Scale() for column in self.columns)]
        )
        middle, unit = np.sinh(mean), (np.sinh(mean + deviation) - np.sinh(mean - deviation)) / 2
        plain = Summaries(rows, (np.sinh(mean + deviation * places) - middle) / unit)
        evened = [_evened(trait, plain if trait.kind in (AVERAGE, DEVIATION) else placed) for trait in self.traits]
        values, counts = np.transpose(evened, (1, 2, 0))
        return Profiles(values, np.maximum(counts, 1))

    def plain(self, rows: Records) -> np.ndarray:
        """[sets, traits] as a user would work them out, in the columns' own units but for correlations."""
        given = Summaries(rows, np.where(rows.is_known, rows.values, np.nan))
        placed = Summaries(rows, self.places(rows))
        with np.errstate(over="ignore"):
            return np.transpose([(placed if each.kind == CORRELATION else given).of(each)[0] for each in self.traits])


class Summaries:
    """Of each set's `numbers` [rows, columns], which are NaN where there is none."""

    def __init__(self, rows: Records, numbers: np.ndarray, surprises: np.ndarray | None = None) -> None:
        self._rows, self._numbers, self._surprises = rows, numbers, surprises
        self.moments, self._sorted = functools.cache(self._moments), functools.lru_cache(1)(self._sort)

    def of(self, trait: Trait) -> tuple[np.ndarray, np.ndarray]:
        """Its value in each set, and the number of rows that show it."""
        rows, (kind, at, detail) = self._rows, trait
        if kind == MISFIT:
            terms = rows.is_known[:, at] * (0 if self._surprises is None else self._surprises[:, at])
            return _ratio(rows.totals(terms), count := rows.totals(rows.is_known[:, at])), count
        if kind == CORRELATION:
            return self._correlation(at, int(detail))
        if (of_gaps := kind in (GAPS, GAP_RATE)) or kind in (SHARE, RATE):
            is_gap, is_known = np.isnan(rows.values[:, at]), rows.is_known[:, at]
            is_hit, among = (is_gap, is_known) if of_gaps else (rows.values[:, at] == detail, is_known & ~is_gap)
            return _ratio(rows.totals(is_hit & among), count := rows.totals(among)), count
        count, mean, spread = self.moments(at)
        return self.quantile(at, detail) if kind == SHAPE else mean if kind in (MEAN, AVERAGE) else spread, count

    def quantile(self, at: int, level: float) -> np.ndarray:
        place = self._rows.starts + level * np.maximum(self.moments(at)[0] - 1, 0)
        low, high = (self._sorted(at)[end(place).astype(int)] for end in (np.floor, np.ceil))
        return low + (high - low) * (place % 1)

    def around(self, at: int, level: float) -> np.ndarray:
        """The mean of the values near a quantile. Unlike the quantile, it does not jump where values tie."""
        sums, count = np.append(0, np.nancumsum(self._sorted(at))), self.moments(at)[0]
        width = min(level, 1 - level, 0.25)
        ends = self._rows.starts + np.outer([level - width / 2, level + width / 2], count)
        return _ratio(np.diff(np.interp(ends, np.arange(len(sums)), sums), axis=0)[0], width * count)

    def _sort(self, at: int) -> np.ndarray:
        return self._numbers[np.lexsort([self._numbers[:, at], self._rows.owner]), at]

    def _moments(self, at: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count, mean, deviations = _centered(self._rows, self._numbers[:, at])
        return count, mean, np.sqrt(_ratio(self._rows.totals(deviations**2), count - 1))

    def _correlation(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        rows, lacking = self._rows, 0 * (self._numbers[:, first] + self._numbers[:, second])
        (count, _, one), (_, _, other) = (_centered(rows, self._numbers[:, at] + lacking) for at in (first, second))
        lengths = np.sqrt(rows.totals(one**2) * rows.totals(other**2))
        return _ratio(rows.totals(one * other), lengths * (lengths > 1e-9) * (count >= _LEAST_PAIR_ROWS)), count


def _shares(rows: Records, at: int, places: range) -> list[Trait]:
    """What seldom occurs is taken as a plain rate. As an evened share, one row more or less would make its set odd."""
    summaries = Summaries(rows, rows.values)

    def is_seldom(shares: np.ndarray) -> bool:
        shares = shares[~np.isnan(shares)]
        return not len(shares) or any(
            np.mean(each > 0) < _FEW_SETS or each.mean() < _FEW_ROWS for each in (shares, 1 - shares)
        )

    traits = [Trait(RATE if is_seldom(summaries.of(Trait(SHARE, at, each))[0]) else SHARE, at, each) for each in places]
    if not np.any((gaps := summaries.of(Trait(GAPS, at))[0]) > 0):
        return [*traits, Trait(GAPS, at)]  # Any gap is news.
    return [*traits, Trait(GAP_RATE, at)] + [Trait(GAPS, at)] * (not is_seldom(gaps))


def _evened(trait: Trait, summaries: Summaries) -> tuple[np.ndarray, np.ndarray]:
    value, count = summaries.of(trait)
    if trait.kind == SHAPE:
        _, mean, spread = summaries.moments(trait.column)
        is_shown = count * min(trait.detail, 1 - trait.detail) >= _LEAST_TAIL_ROWS / 4
        standard = (summaries.around(trait.column, trait.detail) - mean) / (spread + _LEAST_SPREAD)
        return np.where(is_shown, standard, np.nan), count
    if trait.kind == DEVIATION:
        return value, count - 1
    if trait.kind == SPREAD:
        return np.log(value + _LEAST_SPREAD), count - 1
    if trait.kind == CORRELATION:
        return np.arctanh(0.999 * value), count - 3
    if trait.kind in (SHARE, GAPS):
        return 2 * np.arcsin(np.sqrt(value)), count
    return value, count


def _described(owners: np.ndarray, column: Column, values: np.ndarray) -> Column:
    is_there, scale = ~np.isnan(values), None
    if column.kind in ("number", "time") and is_there.any():
        cell = column.grid.step if column.grid else grid_step(values[is_there])
        scale = (
            likeliest_scale(values[is_there], owners[is_there], cell, False)
            if np.ptp(values[is_there])
            else Scale(values[is_there][0])
        )
    return Column(column.name, column.kind, categories=column.categories, scale=scale)


def _closest_pairs(places: np.ndarray, rows: Records, numeric: list[int]) -> list[tuple[int, int]]:
    """The columns that are most correlated within the sets."""
    if len(numeric) < 2:
        return []
    deviations = np.transpose([_centered(rows, places[:, at])[2] for at in numeric])
    deviations /= np.linalg.norm(deviations, axis=0) + 1e-12
    first, second = np.triu_indices(len(numeric), 1)
    closest = np.sort(np.argsort(-np.abs(deviations.T @ deviations)[first, second], kind="stable")[:_MOST_PAIRS])
    return [(numeric[first[at]], numeric[second[at]]) for at in closest]


def _centered(rows: Records, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each set's count and mean, and each number's deviation from that mean, which is 0 in a gap."""
    count = rows.totals(~np.isnan(numbers))
    mean = _ratio(rows.totals(np.nan_to_num(numbers)), count)
    return count, mean, np.nan_to_num(numbers - mean[rows.owner])


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)
