"""The few lines of scikit-learn that users would write instead of fitting a model of sets."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

_LEVELS = [0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98]


def summaries(table: pd.DataFrame, key: str, numbers: list[str]) -> pd.DataFrame:
    """Each set's seven quantiles and deviation of each column, and their correlations."""
    groups, (first, second) = table.groupby(key)[numbers], np.triu_indices(len(numbers), 1)
    correlations = groups.corr().to_numpy().reshape(-1, len(numbers), len(numbers))[:, first, second]
    return pd.DataFrame(np.hstack([*map(groups.quantile, _LEVELS), groups.std(), correlations]), groups.size().index)


def with_counts(table: pd.DataFrame, key: str, numbers: list[str], levels: dict[str, Any]) -> pd.DataFrame:
    """The `summaries`, and each set's shares of gaps and of categories, and its size."""
    shares = [table[numbers].isna(), *(table[name] == level for name, own in levels.items() for level in own)]
    means = pd.concat(shares, axis=1).groupby(table[key]).mean()
    return pd.DataFrame(np.column_stack([summaries(table, key, numbers), means, np.log(table.groupby(key).size())]))


def mahalanobis(usual: pd.DataFrame, new: pd.DataFrame) -> np.ndarray:
    scaling = make_pipeline(SimpleImputer(), StandardScaler()).fit(usual)
    return LedoitWolf().fit(scaling.transform(usual)).mahalanobis(scaling.transform(new))


def logistic(seen: Any, labels: Any, new: Any) -> np.ndarray:
    """The probability of the second class, at the penalty that cross-validates best."""
    model = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-4, 4, 10)}, scoring="neg_log_loss")
    return make_pipeline(SimpleImputer(), StandardScaler(), model).fit(seen, labels).predict_proba(new)[:, 1]


def ridge(seen: Any, targets: Any, new: Any) -> np.ndarray:
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 17))).fit(seen, targets).predict(new)


def boosted_wages(table: pd.DataFrame) -> np.ndarray:
    """For the gaps in `ln_wage`, from the row and the mean of the woman's other wages."""
    is_gap, known = table.ln_wage.isna(), table.ln_wage.groupby(table.idcode)
    others = (known.transform("sum") - table.ln_wage.fillna(0)) / (known.transform("count") - ~is_gap * 1)
    features = table.drop(columns=["idcode", "ln_wage"]).assign(others=others.mask(np.isinf(others)))
    rival = HistGradientBoostingRegressor(max_iter=1000, learning_rate=0.03, early_stopping=True, random_state=0)
    return rival.fit(features[~is_gap], table.ln_wage[~is_gap]).predict(features[is_gap])
