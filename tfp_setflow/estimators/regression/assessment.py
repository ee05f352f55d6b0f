"""Fits a regressor on most of a table, to report on the rest."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tfp_setflow.columns.encoding import encode_features
from tfp_setflow.columns.features import read_features
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.targets import read_targets
from tfp_setflow.estimators.report import compared
from tfp_setflow.metrics.forecasts import interval_coverage

_LEAST_ROWS, _HELD_SHARE, _MOST_HELD_ROWS = 10, 0.2, 5000


def assess(
    fit: Callable[[pd.DataFrame, np.ndarray, Any], Any], table: pd.DataFrame, y: Any, groups: Any, seed: int
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The report; and the held-out targets [rows, D], with the 5%, 50% and 95% quantiles [rows, 3, D] given them."""
    targets = read_targets(y, len(table))[0]
    kept = ~np.isnan(targets).any(1)
    table, targets = table[kept], targets[kept]
    owners = np.arange(len(table)) if groups is None else pd.factorize(np.asarray(groups, object)[kept])[0]
    if (count := owners.max() + 1) < _LEAST_ROWS:
        unit = "rows" if groups is None else "groups"
        raise ValueError(f"there are {count} {unit} with a target, but a report needs {_LEAST_ROWS}")
    splitter = GroupShuffleSplit(1, test_size=min(_HELD_SHARE, _MOST_HELD_ROWS / len(owners)), random_state=seed)
    seen, unseen = next(splitter.split(targets, targets, owners))
    trial = fit(table.iloc[seen], targets[seen], None if groups is None else owners[seen])

    with warnings.catch_warnings():  # A category that only the held-out rows have is nothing for a user to mend.
        warnings.filterwarnings("ignore", "feature column")
        own = trial.log_prob(table.iloc[unseen], targets[unseen])
        quantiles = trial.predict_quantiles(table.iloc[unseen])
    scores = {"this model": own, "linear Gaussian": _linear_log_prob(trial.schema_, table, targets, seen, unseen)}
    grouped = pd.DataFrame(scores).groupby(owners[unseen])
    report = {
        "rows": len(table),
        "held_out": f"{len(unseen):,} rows{' in whole groups' * (groups is not None)}, by a fit on the others",
        "coverage": interval_coverage(quantiles[:, ::2], targets[unseen]),
        **compared(grouped.sum(), grouped.size().to_numpy()),
    }
    return report, targets[unseen], quantiles


def _linear_log_prob(
    schema: Schema, table: pd.DataFrame, targets: np.ndarray, seen: np.ndarray, unseen: np.ndarray
) -> Any:
    x, scaler = encode_features(schema, *read_features(schema, table)).numpy(), StandardScaler().fit(targets[seen])
    y, ridge = scaler.transform(targets), RidgeCV(np.geomspace(0.01, 1e4, 7))
    linear = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), ridge).fit(x[seen], y[seen])
    errors = y - linear.predict(x).reshape(y.shape)
    covariance = errors[seen].T @ errors[seen] / len(seen) + 1e-8 * np.eye(y.shape[1])
    return scipy.stats.multivariate_normal(cov=covariance).logpdf(errors[unseen]) - np.log(scaler.scale_).sum()
