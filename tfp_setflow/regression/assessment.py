"""Fits a regressor on most of a table, to report on the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
from sklearn.model_selection import GroupShuffleSplit

from tfp_setflow.columns.encoding import code_levels, encode_features
from tfp_setflow.metrics.forecasts import interval_coverage, pit
from tfp_setflow.regression import target_quantiles
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.features import read_features
from tfp_setflow.regression.linear import linear_log_prob
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.training_rows import Examples
from tfp_setflow.training.report import compared

_LEAST_ROWS, _HELD_SHARE, _MOST_HELD_ROWS = 10, 0.2, 5000
_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS, _MOST_SHUFFLED_FEATURES, _BLOCK_ROWS = 1000, 40_000, 500, 4096


def assess(
    fit: Callable[[Examples, np.ndarray], Ensemble], examples: Examples, seed: int
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The report; and the held-out targets' ends [rows, D, 2], with the 5%, 50% and 95% quantiles [rows, 3, D]."""
    ends, groups = examples.targets.ends, examples.groups
    owners = np.arange(len(ends)) if groups is None else pd.factorize(groups)[0]
    if (count := owners.max() + 1) < _LEAST_ROWS:
        unit = "rows" if groups is None else "groups"
        raise ValueError(f"there are {count} {unit} with a target, but a report needs {_LEAST_ROWS}")
    splitter = GroupShuffleSplit(1, test_size=min(_HELD_SHARE, _MOST_HELD_ROWS / len(owners)), random_state=seed)
    seen, unseen = next(splitter.split(ends, ends, owners))
    trial = fit(examples.take(seen), held := ends[unseen])

    numbers, texts = read_features(trial.schema, examples.table)
    distribution = trial.distribution(numbers[unseen], texts[unseen])
    own, encoded = log_likelihoods(distribution, held), encode_features(trial.schema, numbers, texts).numpy()
    linear = linear_log_prob(trial.schema, encoded, code_levels(trial.schema), ends, seen, unseen)
    grouped = pd.DataFrame({"this model": own, "linear Gaussian": linear}).groupby(owners[unseen])
    quantiles = target_quantiles.quantiles(distribution, scipy.special.ndtri([[0.05], [0.5], [0.95]]))
    quantiles = distribution.support.snap(quantiles).numpy().swapaxes(0, 1)
    if examples.targets.is_censored.any():  # A censored row counts by the chance that it is covered.
        lower, upper = (each.reshape(-1, *distribution.event_shape) for each in held.T)
        coverage = float(np.mean(np.abs(pit(distribution, lower, y_upper=upper) - 0.5) <= 0.45))
    else:
        coverage = interval_coverage(quantiles[:, ::2], held[..., 0])
    report = {
        "rows": len(ends),
        "held_out": f"{len(unseen):,} rows{' in whole groups' * (groups is not None)}, by a fit on the others",
        "coverage": coverage,
        **compared(grouped.sum(), grouped.size().to_numpy()),
    }
    if len(trial.schema.features) <= _MOST_SHUFFLED_FEATURES:
        report["importances"] = _importances(trial, numbers[unseen], texts[unseen], held, own, seed)
    return report, held, quantiles


def log_likelihoods(distribution: Predictive, ends: np.ndarray) -> np.ndarray:
    """Of targets' ends [rows, D, 2]."""
    lower, upper = (each.reshape(-1, *distribution.event_shape) for each in np.moveaxis(ends, -1, 0))
    found = distribution.log_prob_between(lower, upper) if (lower < upper).any() else distribution.log_prob(lower)
    return found.numpy()


def _importances(
    ensemble: Ensemble, numbers: np.ndarray, texts: np.ndarray, ends: np.ndarray, scores: np.ndarray, seed: int
) -> dict[str, Any]:
    """What each feature's value from another row costs, with two standard errors. Features may stand in for others."""
    schema, rng = ensemble.schema, np.random.default_rng(seed)
    used = schema.numeric_features + schema.text_features
    chosen = rng.permutation(len(ends))[: min(_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS // len(used))]
    table, others, losses = np.hstack([numbers, texts]), np.roll(chosen, 1), []
    for block in np.array_split(np.arange(len(used)), len(used) * len(chosen) // _BLOCK_ROWS + 1):
        is_shuffled = np.arange(len(used)) == block[:, None, None]
        mixed = np.split(
            np.where(is_shuffled, table[others], table[chosen]).reshape(-1, len(used)), numbers.shape[1:], 1
        )
        distribution = ensemble.distribution(mixed[0].astype(float), mixed[1])
        shuffled = log_likelihoods(distribution, np.tile(ends[chosen], (len(block), 1, 1)))
        losses += list(scores[chosen] - shuffled.reshape(len(block), -1))
    found = {
        id(column): [own.mean(), 2 * own.std() / np.sqrt(len(own))] for column, own in zip(used, losses, strict=True)
    }
    data = [list(map(float, found.get(id(column), (0, 0)))) for column in schema.features]
    return {"data": data, "index": [column.name for column in schema.features], "columns": ["nats", "margin"]}
