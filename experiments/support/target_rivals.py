"""What analysts use on a table with one target: two ensembles of trees, and two classical models of durations."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.stats
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

LEVELS = np.arange(1, 100) / 100


def catboost(X: pd.DataFrame, y: pd.Series, new: pd.DataFrame, seed: int, steps: int | None) -> np.ndarray:
    """Quantiles [rows, levels], sorted so that they do not cross."""
    from catboost import CatBoostRegressor

    loss = f"MultiQuantile:alpha={','.join(map(str, LEVELS))}"
    model = CatBoostRegressor(steps, loss_function=loss, random_seed=seed, verbose=False, allow_writing_files=False)
    X, new = (_with_date_parts(each).pipe(_without_gaps_in_categories) for each in (X, new))
    return np.sort(model.fit(X, y, cat_features=_categories(X)).predict(new), 1)


def forest(X: pd.DataFrame, y: pd.Series, new: pd.DataFrame, seed: int, steps: int | None) -> np.ndarray:
    """With leaves of at least five rows, all of which count: single rows would give quantiles that are too narrow."""
    from quantile_forest import RandomForestQuantileRegressor

    X = _with_date_parts(X)
    new = _with_date_parts(new)
    encoder = make_column_transformer(
        (TargetEncoder(target_type="continuous"), _categories(X)), remainder="passthrough"
    )
    trees = RandomForestQuantileRegressor(steps or 300, min_samples_leaf=5, max_samples_leaf=None, random_state=seed)
    np.random.seed(seed)  # for the encoder's folds
    return make_pipeline(encoder, trees).fit(X, y).predict(new, quantiles=list(LEVELS))


def failure_times(errors: scipy.stats.rv_continuous) -> Callable[..., np.ndarray]:
    """An accelerated failure time model: log(time) is linear in the features, plus scaled `errors`.

    It gives the log-likelihoods of new rows. Skewed counts are read as logarithms, as an analyst would have them.
    """

    def scores(X: pd.DataFrame, ends: np.ndarray, new: pd.DataFrame, new_ends: np.ndarray) -> np.ndarray:
        skewed = X.columns[(X.skew() > 1.5) & (X.min() >= 0)]
        X, new = (each.assign(**np.log1p(each[skewed])) for each in (X, new))
        scaler = StandardScaler().fit(X)

        def log_likelihoods(settings: np.ndarray, x: np.ndarray, ends: np.ndarray) -> np.ndarray:
            intercept, log_scale = settings[:2]
            law = errors(intercept + x @ settings[2:], np.exp(log_scale))
            logs = np.log(ends[:, 0])
            return np.where(np.isinf(ends[:, 1]), law.logsf(logs), law.logpdf(logs) - logs)

        start = np.append(np.log(ends[:, 0]).mean(), np.zeros(X.shape[1] + 1))
        x = scaler.transform(X)
        best = scipy.optimize.minimize(lambda settings: -log_likelihoods(settings, x, ends).mean(), start).x
        return log_likelihoods(best, scaler.transform(new), new_ends)

    return scores


OF_QUANTILES = {"catboost": catboost, "forest": forest}
OF_DURATIONS = {"weibull": failure_times(scipy.stats.gumbel_l), "log-normal": failure_times(scipy.stats.norm)}


def _with_date_parts(table: pd.DataFrame) -> pd.DataFrame:
    if "date" not in table:
        return table
    days = pd.to_datetime(table["date"]).dt
    parts = {name: getattr(days, name) for name in ("year", "month", "day", "day_of_week", "day_of_year")}
    return table.drop(columns="date").assign(**parts)


def _without_gaps_in_categories(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**table[_categories(table)].astype(object).fillna(""))


def _categories(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes(exclude="number"))
