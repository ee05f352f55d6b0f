"""Finds which feature is time, and which repeats an entity, such as a firm or a patient. Nobody has to announce them.

An entity's rows share what the other features leave unexplained. A column of whole numbers may name entities too, if
neighbouring numbers are no guide to each other. A few entities need another sign, since any category's rows share
something: each has at most one row at each time, or their column's name is a word for one. Where no column names them,
entities can still show in the order of the rows: time rises along each, and starts again with the next.
"""

import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.linear_model import Ridge

from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.regression.feature_statistics import standardized

# The earlier a word stands, the likelier it is to be the time that goes on, and not one that comes round again.
_TIME_WORDS = ("date", "timestamp", "time", "t", "year", "period", "wave", "visit", "quarter", "month", "week", "day")
_ENTITY_NAME = re.compile(
    r"(subject|patient|participant|person|individual|animal|firm|school|site|store|shop|batch|machine|cluster|group)"
    r"[ _.-]?(no|number)?",
    re.IGNORECASE,
)
_LEAST_ENTITIES = 3
_MANY_ENTITIES = 8  # So many need no other sign than their rows' levels.
_MANY_NUMBERED_ENTITIES = 12
_LEAST_AVOIDED_PAIRS = 5.0  # of rows of one entity at one time, that chance would have made
_MOST_PAIRED_ROWS = 2000
_ORDERED = 0.9  # the correlation of a few numbers' ranks with their levels, past which they measure something
_LEAST_GAIN = 5.0  # nats that the entities' levels must gain, over all rows
_LEAST_SHARE = 0.04  # of the unexplained variance, that must lie between entities
_LEAST_SHARE_OF_RUNS = 0.3
_MOST_VALUES = 4_000_000  # that the additive model is fitted to
_MOST_COLUMNS = 100
_HINGES = (-1.0, -0.3, 0.3, 1.0)  # in deviations


class Feature(NamedTuple):
    """Where `encode_features` puts a column."""

    column: Column
    places: list[int]  # of its number, its code or its one-hot categories; of a date, its days and their phases

    @property
    def is_one_hot(self) -> bool:
        return self.column.is_listed and not self.column.is_coded

    @property
    def is_code(self) -> bool:
        return self.column.is_listed and self.column.is_coded

    def levels(self, encoded: np.ndarray) -> np.ndarray:
        """A number for each different value, in ascending order. Gaps share the last."""
        values = encoded[:, self.places].argmax(1) if self.is_one_hot else encoded[:, self.places[0]]
        return np.unique(values, return_inverse=True)[1]


class Structure(NamedTuple):
    entity: Feature | None = None
    time: Feature | None = None
    is_entity_measured: bool = False  # whether its number also says how large the target is, as a distance may


def features_of(schema: Schema) -> list[Feature]:
    """Those that are not ignored."""
    features = [Feature(column, [place]) for place, column in enumerate(schema.numeric_features)]
    place = len(features) + sum(column.has_gaps for column in schema.numeric_features)
    for column in schema.text_features:
        if not column.is_listed:
            features.append(Feature(column, list(range(place, place + 1 + 2 * len(column.periods)))))
            place += len(features[-1].places) + column.has_gaps
        elif not column.is_coded:
            features.append(Feature(column, list(range(place, place + len(column.categories) + column.has_gaps))))
            place += len(features[-1].places)
    for column in schema.text_features:
        if column.is_coded and column.is_listed:
            features.append(Feature(column, [place]))
        if column.is_coded:
            place += 1 if column.is_listed else 2
    return features


def find_structure(
    schema: Schema, encoded: np.ndarray, values: np.ndarray, groups: np.ndarray | None, entity_name: str | None = None
) -> Structure:
    """`values` stand for the target, and are about standard normal. Given `groups`, no entity may lie in two.

    `entity_name` is the entities' column, if a table that holds these rows has already shown it.
    """
    features = features_of(schema)
    entity = next((feature for feature in features if feature.column.name == entity_name), None)
    if entity is None:
        candidates = [feature for feature in features if _may_be_entity(feature, encoded, groups)]
        entity = _entity_by_levels(candidates, features, encoded, values)
        entity = entity or _entity_by_signs(candidates, features, encoded, values)
    if entity is None:
        return Structure(time=_time_among(features, encoded, None))
    levels = entity.levels(encoded)
    time = _time_among([feature for feature in features if feature is not entity], encoded, levels)
    is_measured = entity.column.is_numeric and _order_correlation(levels, values) * np.sqrt(levels.max() + 1) > 5
    return Structure(entity, time, bool(is_measured))


def _may_be_entity(feature: Feature, encoded: np.ndarray, groups: np.ndarray | None) -> bool:
    column = feature.column
    if column.kind not in ("category", "number") or _time_rank(column) is not None:
        return False
    if column.is_numeric and not (encoded[:, feature.places[0]] % 1 == 0).all():
        return False
    levels = feature.levels(encoded)
    if not _LEAST_ENTITIES <= levels.max() + 1 <= 0.6 * len(levels):
        return False
    return groups is None or bool(pd.Series(groups).groupby(levels).nunique().max() == 1)


def _entity_by_levels(
    candidates: list[Feature], features: list[Feature], encoded: np.ndarray, values: np.ndarray
) -> Feature | None:
    """Among the candidates of many levels, by what all the other features leave unexplained."""

    def has_many_levels(feature: Feature) -> bool:
        many = _MANY_NUMBERED_ENTITIES if feature.column.is_numeric else _MANY_ENTITIES
        return bool(feature.levels(encoded).max() + 1 >= many)

    candidates = list(filter(has_many_levels, candidates))
    if not candidates:
        return None
    others = [feature for feature in features if not (feature.column.is_listed and feature in candidates)]
    return _finest_entity(candidates, encoded, _residuals(others, encoded, values))


def _entity_by_signs(
    candidates: list[Feature], features: list[Feature], encoded: np.ndarray, values: np.ndarray
) -> Feature | None:
    """A candidate with an entity's name, or else one with at most one row at each value of some number or date.

    No feature but that time counts as an explanation, since others can fit any levels of a few entities.
    """
    named = [candidate for candidate in candidates if _ENTITY_NAME.fullmatch(candidate.column.name)]
    if named:
        return max(named, key=lambda candidate: candidate.levels(encoded).max())
    sample = encoded[np.random.default_rng(0).permutation(len(encoded))[:_MOST_PAIRED_ROWS]]
    ordered = [feature for feature in features if feature.column.kind in ("number", "date")]
    sampled_times = [(feature, feature.levels(sample)) for feature in ordered[:_MOST_COLUMNS]]
    found = None
    best_gain = _LEAST_GAIN
    for candidate in candidates[:_MOST_COLUMNS]:
        sampled = candidate.levels(sample)
        time = next((time for time, levels in sampled_times if _avoid_each_other(sampled, levels)), None)
        gain = _gain_along(time, candidate, encoded, values) if time else 0.0
        if gain > best_gain:
            found = candidate
            best_gain = gain
    return found


def _gain_along(time: Feature, candidate: Feature, encoded: np.ndarray, values: np.ndarray) -> float:
    """That of the entities' levels, or of their slopes along time if they differ more in those."""
    levels = candidate.levels(encoded)
    residuals = _residuals([time], encoded, values)
    products = residuals * scipy.stats.zscore(time.levels(encoded))
    trait = max(residuals, products - products.mean(), key=lambda trait: _means(levels, trait).var())
    if candidate.column.is_numeric and _order_correlation(levels, trait) > _ORDERED:
        return 0.0
    return _gain(levels, trait, candidate.column.is_numeric, _LEAST_SHARE)


def _pairs(levels: np.ndarray, other_levels: np.ndarray | int = 0) -> float:
    """The number of pairs of rows that agree in both."""
    _, counts = np.unique(levels * len(levels) + other_levels, return_counts=True)
    return float(counts @ (counts - 1) / 2)


def _avoid_each_other(entity: np.ndarray, time: np.ndarray) -> bool:
    """Whether hardly any two rows agree in both, though several would by chance."""
    by_chance = _pairs(entity) * _pairs(time) / math.comb(len(entity), 2)
    return by_chance >= _LEAST_AVOIDED_PAIRS and _pairs(entity, time) <= 0.1 * by_chance


def _residuals(features: list[Feature], encoded: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What a sum of a broken line in each feature leaves unexplained."""
    places = [place for feature in features if not feature.is_code for place in feature.places][:_MOST_COLUMNS]
    if not places:
        return values - values.mean()
    ranks = standardized(pd.DataFrame(encoded[:, places]).rank().to_numpy())
    lines = standardized(encoded[:, places]).clip(-6, 6)

    def basis(rows: np.ndarray | slice) -> np.ndarray:
        return np.hstack([lines[rows], ranks[rows], *(np.maximum(ranks[rows] - hinge, 0) for hinge in _HINGES)])

    stride = len(values) * len(places) * len(_HINGES) // _MOST_VALUES + 1
    ridge = Ridge(10.0).fit(basis(np.s_[::stride]), values[::stride])
    return values - np.concatenate([ridge.predict(basis(rows)) for rows in np.array_split(range(len(values)), stride)])


def _finest_entity(candidates: list[Feature], encoded: np.ndarray, residuals: np.ndarray) -> Feature | None:
    """The one that explains most, unless one with more levels still explains some of the rest."""
    found = None
    while candidates:
        levels = [feature.levels(encoded) for feature in candidates]
        gains = [
            _gain(own, residuals, feature.column.is_numeric, _LEAST_SHARE)
            for feature, own in zip(candidates, levels, strict=True)
        ]
        best = int(np.argmax(gains))
        if gains[best] < _LEAST_GAIN:
            break
        found = candidates[best]
        residuals = residuals - _means(levels[best], residuals)[levels[best]]
        candidates = [each for each, own in zip(candidates, levels, strict=True) if own.max() > levels[best].max()]
    return found


def _means(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(levels, values) / np.bincount(levels)


def _gain(levels: np.ndarray, residuals: np.ndarray, are_numbers: bool, least_share: float) -> float:
    """The nats that a random level for each entity gains. Of numbers, only what differs between neighbours counts."""
    counts = np.bincount(levels)
    means = _means(levels, residuals)
    within = np.square(residuals - means[levels]).sum() / max(len(levels) - len(counts), 1) + 1e-12
    between = np.average(means**2 - within / counts, weights=counts)
    if are_numbers:
        errors = within / counts[1:] + within / counts[:-1]
        rough = np.average(np.diff(means) ** 2 - errors, weights=1 / errors) / 2
        if rough < 0.25 * between:
            return 0.0
        between = min(between, rough)
    if between < least_share * (between + within):
        return 0.0
    of_means = between + within / counts
    with_levels = (len(levels) - len(counts)) * (np.log(within) + 1)
    with_levels += (np.log(counts * of_means) + means**2 / of_means).sum()
    return float(len(levels) * (np.log(np.mean(residuals**2)) + 1) - with_levels) / 2


def _order_correlation(levels: np.ndarray, values: np.ndarray) -> float:
    """How closely the levels' means rise or fall along the levels, from 0 to 1."""
    means = _means(levels, values)
    return abs(np.corrcoef(np.arange(len(means)), means)[0, 1]) if np.ptp(means) else 0.0


def _time_rank(column: Column) -> int | None:
    """0 for a date, more for a number whose name is a word for time, and None for any other column."""
    if column.kind == "date":
        return 0
    name = re.sub(r"[ _.-]?(id|no|number|index)$", "", column.name.lower()).removesuffix("s")
    return 1 + _TIME_WORDS.index(name) if column.kind == "number" and name in _TIME_WORDS else None


def _time_among(features: list[Feature], encoded: np.ndarray, entity: np.ndarray | None) -> Feature | None:
    """Best is one that tells an entity's rows apart. Without a name for time, entities must share its values."""
    ranked = []
    for index, feature in enumerate(features):
        if feature.column.kind not in ("number", "date"):
            continue
        levels = feature.levels(encoded)
        count = levels.max() + 1
        rank = _time_rank(feature.column)
        tells_apart = entity is not None and len(pd.unique(entity * count + levels)) > 0.95 * len(levels)
        is_shared = tells_apart and 4 * count <= len(levels)
        if count > 1 and (rank is not None or is_shared):
            ranked.append((not tells_apart, rank is None, rank or 0, count, index))
    return features[min(ranked)[-1]] if ranked else None


def runs_of_entities(schema: Schema, encoded: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """The entity of each row, if the rows' order shows entities and no column names them."""
    features = features_of(schema)
    time = _time_among(features, encoded, None)
    if time is None:
        return None
    runs = np.append(0, np.cumsum(~(np.diff(encoded[:, time.places[0]]) > 0)))
    # In a random order, time would rise for two rows at a stretch.
    if not _MANY_NUMBERED_ENTITIES <= runs[-1] + 1 <= 0.4 * len(runs):
        return None
    entity = find_structure(schema, encoded, values, None).entity
    if entity is not None and entity.levels(encoded).max() >= runs[-1] / 2:
        return None
    residuals = _residuals(features, encoded, values)
    return runs if _gain(runs, residuals, False, _LEAST_SHARE_OF_RUNS) >= _LEAST_GAIN else None
