"""The few lines of scikit-learn that users would write instead of fitting a model of sets."""

from collections.abc import Iterable, Mapping

import numpy as np
import numpy.typing as npt
import pandas as pd
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import HistGradientBoostingRegressor, IsolationForest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

_QUANTILES = [0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98]


def summaries(table: pd.DataFrame, key: str, numbers: list[str]) -> pd.DataFrame:
    """Each set's seven quantiles and deviation of each column, and their correlations."""
    groups = table.groupby(key)[numbers]
    first, second = np.triu_indices(len(numbers), 1)
    correlations = groups.corr().to_numpy().reshape(-1, len(numbers), len(numbers))[:, first, second]
    return pd.DataFrame(np.hstack([*map(groups.quantile, _QUANTILES), groups.std(), correlations]), groups.size().index)


def with_counts(
    table: pd.DataFrame, key: str, numbers: list[str], levels: Mapping[str, Iterable[object]], own_numbers: list[str]
) -> pd.DataFrame:
    """The `summaries`, and each set's shares of gaps and of categories, its own numbers and its size."""
    is_level = [table[name] == level for name, own in levels.items() for level in own]
    means = pd.concat([table[numbers].isna(), *is_level, table[own_numbers]], axis=1).groupby(table[key]).mean()
    parts = [summaries(table, key, numbers)] if numbers else []
    return pd.DataFrame(np.column_stack([*parts, means, np.log(table.groupby(key).size())]))


class OddSetRivals:
    """Two anomaly scores of sets' summaries, fitted to those of `usual` sets."""

    def __init__(self, usual: pd.DataFrame) -> None:
        self._scaling = make_pipeline(SimpleImputer(), StandardScaler()).fit(usual)
        self._usual = self._scaling.transform(usual)

    def mahalanobis(self, *cases: pd.DataFrame) -> list[np.ndarray]:
        covariance = LedoitWolf().fit(self._usual)
        return [covariance.mahalanobis(self._scaling.transform(case)) for case in cases]

    def isolation_forest(self, *cases: pd.DataFrame) -> list[np.ndarray]:
        forest = IsolationForest(n_estimators=200, random_state=0).fit(self._usual)
        return [-forest.score_samples(self._scaling.transform(case)) for case in cases]


def logistic(seen: npt.ArrayLike, labels: npt.ArrayLike, new: npt.ArrayLike) -> np.ndarray:
    """The probability of the second class, at the penalty that cross-validates best."""
    model = GridSearchCV(LogisticRegression(max_iter=1000), {"C": np.logspace(-4, 4, 10)}, scoring="neg_log_loss")
    return make_pipeline(SimpleImputer(), StandardScaler(), model).fit(seen, labels).predict_proba(new)[:, 1]


def ridge(seen: npt.ArrayLike, targets: npt.ArrayLike, new: npt.ArrayLike) -> np.ndarray:
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 17))).fit(seen, targets).predict(new)


def boosted_wages(table: pd.DataFrame) -> np.ndarray:
    """For the gaps in `ln_wage`, from the row and the mean of the woman's other wages."""
    is_gap = table.ln_wage.isna()
    wages = table.ln_wage.groupby(table.idcode)
    other_count = wages.transform("count") - (~is_gap).astype(int)
    other_mean = (wages.transform("sum") - table.ln_wage.fillna(0)) / other_count.where(other_count > 0)
    features = table.drop(columns=["idcode", "ln_wage"]).assign(others=other_mean)
    rival = HistGradientBoostingRegressor(max_iter=1000, learning_rate=0.03, early_stopping=True, random_state=0)
    return rival.fit(features[~is_gap], table.ln_wage[~is_gap]).predict(features[is_gap])
