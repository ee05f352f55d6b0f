"""Fits a regressor on most of a table to report on the rest, and then on all of it."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tfp_setflow.estimators.flow_regressor import FlowRegressor
from tfp_setflow.estimators.report import compared
from tfp_setflow.metrics.forecasts import interval_coverage

_LEAST_ROWS, _HELD_SHARE, _MOST_HELD_ROWS = 10, 0.2, 5000


def fit_table(
    regressor: FlowRegressor, features: pd.DataFrame, targets: pd.DataFrame, groups: np.ndarray | None
) -> tuple[FlowRegressor, np.ndarray, np.ndarray]:
    """The model; and the held-out targets [rows, D], with the 5%, 50% and 95% quantiles [rows, 3, D] given them."""
    owners = np.arange(len(features)) if groups is None else pd.factorize(groups)[0]
    if (count := owners.max() + 1) < _LEAST_ROWS:
        unit = "rows" if groups is None else "groups"
        raise ValueError(f"there are {count} {unit} with a target, but fitting needs {_LEAST_ROWS}")
    share, y = min(_HELD_SHARE, _MOST_HELD_ROWS / len(owners)), targets.squeeze(axis=1)
    model = clone(regressor).fit(features, y, groups=groups)
    seen, unseen = next(GroupShuffleSplit(1, test_size=share, random_state=regressor.random_state).split(y, y, owners))
    trial = clone(regressor).fit(features.iloc[seen], y.iloc[seen], groups=None if groups is None else groups[seen])

    new, observed = features.iloc[unseen], targets.to_numpy()[unseen]
    scores = {
        "this model": trial.log_prob(new, y.iloc[unseen]),
        "linear Gaussian": _linear_log_prob(trial, features, targets.to_numpy(), seen, unseen),
    }
    quantiles = trial.predict_quantiles(new).reshape(len(unseen), 3, -1)
    grouped = pd.DataFrame(scores).groupby(owners[unseen])
    report = {
        "rows": len(features),
        "held_out": f"{len(unseen):,} rows{' in whole groups' * (groups is not None)}, by a fit on the others",
        "coverage": interval_coverage(quantiles[:, ::2], observed),
        **compared(grouped.sum(), grouped.size().to_numpy()),
    }
    model._ensemble.record.attributes |= {"targets": list(targets), "report": report}
    return model, observed, quantiles


def _linear_log_prob(
    model: FlowRegressor, features: pd.DataFrame, targets: np.ndarray, seen: np.ndarray, unseen: np.ndarray
) -> Any:
    encoding = model._ensemble.schema.features
    x, scaler = encoding.encode(*encoding.read(features)).numpy(), StandardScaler().fit(targets[seen])
    y, ridge = scaler.transform(targets), RidgeCV(np.geomspace(0.01, 1e4, 7))
    linear = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), ridge).fit(x[seen], y[seen])
    errors = y - linear.predict(x).reshape(y.shape)
    covariance = errors[seen].T @ errors[seen] / len(seen) + 1e-8 * np.eye(y.shape[1])
    return scipy.stats.multivariate_normal(cov=covariance).logpdf(errors[unseen]) - np.log(scaler.scale_).sum()
