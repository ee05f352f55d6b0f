"""A regressor's report: one more fit on most of the rows, scored on the rest.

The report sets the held-out likelihood beside that of a ridge regression with normal errors, which is scored in the
same way. It also has the coverage of the 90% intervals, and each feature's permutation importance. Where the table
has a time or entities, further fits leave out its last fifth, or a fifth of the entities, and are scored on those.
Of few entities, one fifth after another is left out.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.special
import scipy.stats
import tensorflow as tf
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupShuffleSplit, KFold
from sklearn.preprocessing import TargetEncoder

from tfp_setflow.columns.encoding import code_levels, encode_features
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.distributions.column_laws import IMPOSSIBLE
from tfp_setflow.metrics.forecasts import interval_coverage, pit
from tfp_setflow.regression import summaries
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.feature_statistics import standardized
from tfp_setflow.regression.features import read_features
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.structure import find_structure
from tfp_setflow.regression.target_cells import (
    FIRST_ATOM,
    LOG_FACTOR,
    LOWER,
    UPPER,
    TargetCells,
    log_likelihood,
    relative_to,
)
from tfp_setflow.regression.training_rows import Examples
from tfp_setflow.training.report import LATER_ROWS, NEW_GROUPS, RANDOM_ROWS, compared

_LEAST_ROWS = 10
_HELD_SHARE = 0.2
_MOST_HELD_ROWS = 5000
_ENOUGH_HELD_ENTITIES = 15

_SHUFFLED_ROWS = 1000  # for each feature
_MOST_SHUFFLED_ROWS = 40_000  # for all features together
_MOST_SHUFFLED_FEATURES = 500
_BLOCK_ROWS = 4096

_RIDGE_PENALTIES = np.geomspace(0.01, 1e4, 7)
_EM_ROUNDS = 20
_NARROW_CELL = 1e-3  # in deviations: the linear model takes a narrower one for a point


# From examples, the ends of later targets that its bounds must hold, and the title of a further fit, to a model.
FitTrial: TypeAlias = Callable[[Examples, np.ndarray, str | None], Ensemble]


class Split(NamedTuple):
    """Rows that are unlike the others in one way."""

    name: str
    column: str  # that tells them
    rounds: list[np.ndarray]  # for each fit, which rows it leaves out


class Figures(NamedTuple):
    """A row of a report's `splits`."""

    column: str
    rows: int
    coverage: float
    log_prob: float


class HeldOut(NamedTuple):
    """What a report's figure shows. No file or pickle keeps it."""

    ends: np.ndarray  # of the targets, [rows, D, 2]
    quantiles: np.ndarray  # at 5%, 50% and 95%, [rows, 3, D]


def further_splits(schema: Schema, examples: Examples, seed: int) -> list[Split]:
    """The later rows and the new groups, where the table has them and enough rows lie on either side."""
    encoded = examples.encoded(schema)
    entity, time, _ = find_structure(schema, encoded, examples.scores(), examples.groups)
    splits = []
    if time:
        times = encoded[:, time.places[0]]
        last_seen = np.nanquantile(times, 1 - _HELD_SHARE, method="lower")
        splits.append(Split(LATER_ROWS, time.column.name, [(times > last_seen) | (times == np.nanmax(times))]))
    if entity and examples.groups is None:
        splits.append(Split(NEW_GROUPS, entity.column.name, _rounds_of_entities(entity.levels(encoded), seed)))

    def leaves_enough(is_held: np.ndarray) -> bool:
        seen = examples.targets.ends[~is_held]
        if len(seen) < 2 * _LEAST_ROWS:
            return False
        is_exact = (seen[..., 0] == seen[..., 1]).all(1)
        has_groups = examples.groups is None or np.ptp(examples.groups[~is_held]) > 0
        return bool(has_groups and is_exact.any() and np.ptp(seen[is_exact, :, 0], 0).all())

    splits = [split._replace(rounds=list(filter(leaves_enough, split.rounds))) for split in splits]
    return [split for split in splits if np.sum(split.rounds) >= _LEAST_ROWS]


def _rounds_of_entities(levels: np.ndarray, seed: int) -> list[np.ndarray]:
    """An entity's rows are mostly covered together or missed together, so a figure needs enough entities."""
    entities = np.random.default_rng(seed).permutation(levels.max() + 1)
    fifths = np.array_split(entities, min(round(1 / _HELD_SHARE), len(entities)))
    needed = math.ceil(_ENOUGH_HELD_ENTITIES / len(fifths[0]))
    return [np.isin(levels, fifth) for fifth in fifths[:needed]]


def assess(fit: FitTrial, examples: Examples, splits: list[Split], seed: int) -> tuple[dict[str, Any], HeldOut]:
    """The report as plain data."""
    ends = examples.targets.ends
    units = np.arange(len(ends)) if examples.groups is None else pd.factorize(examples.groups)[0]
    if units.max() + 1 < _LEAST_ROWS:
        unit = "rows" if examples.groups is None else "groups"
        raise ValueError(f"there are {units.max() + 1} {unit} with a target, but a report needs {_LEAST_ROWS}")
    splitter = GroupShuffleSplit(1, test_size=min(_HELD_SHARE, _MOST_HELD_ROWS / len(units)), random_state=seed)
    seen, held = next(splitter.split(ends, ends, units))
    trial = fit(examples.take(seen), ends[held], None)

    numbers, texts = read_features(trial.schema, examples.table)
    distribution = trial.distribution(numbers[held], texts[held])
    scores = summaries.log_likelihoods(distribution, ends[held])
    encoded = encode_features(trial.schema, numbers, texts).numpy()
    linear_scores = _linear_log_prob(trial.schema, encoded, ends, seen, held, seed)
    by_unit = pd.DataFrame({"this model": scores, "linear Gaussian": linear_scores}).groupby(units[held])

    quantiles, coverage = _quantiles_and_coverage(distribution, ends[held])
    manner = "" if examples.groups is None else " in whole groups"
    report = {
        "rows": len(ends),
        "held_out": f"{len(held):,} rows{manner}, by a fit on the others",
        "coverage": coverage,
        **compared(by_unit.sum(), by_unit.size().to_numpy()),
    }
    kind = RANDOM_ROWS if examples.groups is None else NEW_GROUPS
    by_split = {kind: Figures("", len(held), coverage, float(scores.mean()))}
    by_split |= {split.name: figures_of(split, fit, examples, seed) for split in splits}
    data = list(map(list, by_split.values()))
    report["splits"] = {"data": data, "index": list(by_split), "columns": list(Figures._fields)}
    if len(trial.schema.features) <= _MOST_SHUFFLED_FEATURES:
        report["importances"] = _importances(trial, numbers[held], texts[held], ends[held], scores, seed)
    return report, HeldOut(ends[held], quantiles)


def _quantiles_and_coverage(distribution: Predictive, ends: np.ndarray) -> tuple[np.ndarray, float]:
    """As `HeldOut` has the quantiles. A censored row counts by the chance that it is covered."""
    quantiles = summaries.quantiles(distribution, scipy.special.ndtri([[0.05], [0.5], [0.95]])).numpy().swapaxes(0, 1)
    if (ends[..., 0] == ends[..., 1]).all():
        return quantiles, interval_coverage(quantiles[:, ::2], ends[..., 0])
    lower, upper = summaries.as_events(distribution, ends)
    return quantiles, float(np.mean(np.abs(pit(distribution, lower, y_upper=upper) - 0.5) <= 0.45))


def figures_of(split: Split, fit: FitTrial, examples: Examples, seed: int) -> Figures:
    """Of the rows of all its rounds together."""
    covered_rows = 0.0
    scores: list[float] = []
    for number, is_held in enumerate(split.rounds, 1):
        held = examples.take(np.random.default_rng(seed).permutation(np.flatnonzero(is_held))[:_MOST_HELD_ROWS])
        ends = held.targets.ends
        title = split.name if len(split.rounds) == 1 else f"round {number}, {split.name}"
        trial = fit(examples.take(np.flatnonzero(~is_held)), ends, title)
        distribution = trial.distribution(*read_features(trial.schema, held.table))
        covered_rows += len(ends) * _quantiles_and_coverage(distribution, ends)[1]
        scores.extend(summaries.log_likelihoods(distribution, ends))
    return Figures(split.column, len(scores), covered_rows / len(scores), float(np.mean(scores)))


def _importances(
    ensemble: Ensemble, numbers: np.ndarray, texts: np.ndarray, ends: np.ndarray, scores: np.ndarray, seed: int
) -> dict[str, Any]:
    """The nats that a row loses when one feature comes from another row, with two standard errors."""
    schema = ensemble.schema
    used = schema.numeric_features + schema.text_features
    count = min(_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS // len(used))
    chosen = np.random.default_rng(seed).permutation(len(ends))[:count]
    table = np.hstack([numbers, texts])

    losses: list[np.ndarray] = []  # for each used feature, of each chosen row
    columns = np.arange(len(used))
    for block in np.array_split(columns, len(used) * len(chosen) // _BLOCK_ROWS + 1):
        is_shuffled = columns == block[:, None, None]
        mixed = np.where(is_shuffled, table[np.roll(chosen, 1)], table[chosen]).reshape(-1, len(used))
        mixed_numbers, mixed_texts = np.split(mixed, [numbers.shape[1]], 1)
        distribution = ensemble.distribution(mixed_numbers.astype(float), mixed_texts)
        shuffled_scores = summaries.log_likelihoods(distribution, np.tile(ends[chosen], (len(block), 1, 1)))
        losses.extend(scores[chosen] - shuffled_scores.reshape(len(block), -1))

    by_column = {
        id(column): [float(loss.mean()), float(2 * loss.std() / np.sqrt(len(loss)))]
        for column, loss in zip(used, losses, strict=True)
    }
    return {
        "data": [by_column.get(id(column), [0.0, 0.0]) for column in schema.features],
        "index": [column.name for column in schema.features],
        "columns": ["nats", "margin"],
    }


def _linear_log_prob(
    schema: Schema, encoded: np.ndarray, ends: np.ndarray, seen: np.ndarray, held: np.ndarray, seed: int
) -> np.ndarray:
    """Of the `held` rows, under a line that is fitted to the `seen` ones. Codes are replaced by their mean ranks."""
    plain, codes = np.split(encoded, [encoded.shape[1] - len(code_levels(schema))], 1)
    if codes.size:
        codes = _target_encoded(codes, scipy.stats.rankdata(ends[:, 0, 0]), seen, held, seed)
    features = standardized(np.hstack([plain, codes]))
    if schema.columns[0].scale:
        return _linear_log_prob_of_cells(schema.columns[0], features, ends[:, 0], seen, held)

    values = ends[..., 0]
    deviation = values[seen].std(0)
    standard = (values - values[seen].mean(0)) / deviation
    predicted = RidgeCV(_RIDGE_PENALTIES).fit(features[seen], standard[seen]).predict(features)
    errors = standard - predicted.reshape(standard.shape)
    covariance = errors[seen].T @ errors[seen] / len(seen) + 1e-8 * np.eye(errors.shape[1])
    return scipy.stats.multivariate_normal(cov=covariance).logpdf(errors[held]) - np.log(deviation).sum()


def _target_encoded(codes: np.ndarray, ranks: np.ndarray, seen: np.ndarray, held: np.ndarray, seed: int) -> np.ndarray:
    """Each code's mean rank among the `seen` rows, and for one of those, among the rows of the other folds.

    `TargetEncoder.fit_transform` does the same, but no one way to seed it works in all the supported scikit-learns.
    """
    folds = KFold(shuffle=True, random_state=seed).split(seen)
    pairs = [(seen, held), *((seen[others], seen[own]) for others, own in folds)]
    mean_ranks = np.zeros_like(codes)
    for fitted, encoded in pairs:
        encoder = TargetEncoder(target_type="continuous").fit(codes[fitted], ranks[fitted])
        mean_ranks[encoded] = encoder.transform(codes[encoded])
    return mean_ranks


def _linear_log_prob_of_cells(
    column: Column, features: np.ndarray, ends: np.ndarray, seen: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """The line predicts the target's position.

    An atom that the grid does not account for has its share of the rows, whatever their features.
    """
    observed = TargetCells(column).observe(*tf.unstack(ends, 2, 1)).numpy()
    grid = column.grid
    is_rating = grid is not None and grid.greatest - grid.least < 2 * len(column.atoms) * grid.step
    is_exact = ends[seen, :1] == ends[seen, 1:]
    is_atom = (observed[seen, FIRST_ATOM:] == 0) & is_exact & (not is_rating)
    body = seen[~is_atom.any(1) & (observed[seen, LOG_FACTOR] > IMPOSSIBLE / 2)]
    counts = np.append(len(body), is_atom.sum(0)) + 0.5
    means, deviation = _line_through_cells(features, body, observed[body, LOWER], observed[body, UPPER])

    def to_noise(errors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return errors / deviation, tf.zeros_like(errors[..., 0]) - np.log(deviation)

    log_levels = tf.constant(np.log(counts / counts.sum()))
    errors = relative_to(tf.constant(observed[held]), means[held])
    return log_likelihood(to_noise, log_levels, errors, has_intervals=True).numpy()


def _line_through_cells(
    features: np.ndarray, fitted: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each row's mean and the errors' deviation, by expectation and maximisation over the `fitted` rows' cells."""
    means = np.zeros(len(features))
    deviation = 1.0
    if len(fitted) < 2:
        return means, deviation
    is_wide = upper - lower > _NARROW_CELL
    for _ in range(_EM_ROUNDS if is_wide.any() else 1):
        center = means[fitted[is_wide]]
        start = np.clip((lower[is_wide] - center) / deviation, -30, 30)
        stop = np.clip((upper[is_wide] - center) / deviation, -30, 30)
        mean_within, variance_within = _truncated_moments(start, np.maximum(stop, start + _NARROW_CELL))
        positions = lower.copy()
        positions[is_wide] = center + deviation * mean_within
        variances = np.zeros(len(fitted))
        variances[is_wide] = deviation**2 * variance_within

        means = RidgeCV(_RIDGE_PENALTIES).fit(features[fitted], positions).predict(features)
        deviation = np.sqrt(np.mean(np.square(positions - means[fitted]) + variances) + 1e-8)
    return means, deviation


def _truncated_moments(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of a standard normal between two ends. SciPy's own take a Python call for each row."""
    at_start = scipy.stats.truncnorm.pdf(start, start, stop)
    at_stop = scipy.stats.truncnorm.pdf(stop, start, stop)
    mean = at_start - at_stop
    return mean, np.maximum(1 + start * at_start - stop * at_stop - mean**2, 0)
