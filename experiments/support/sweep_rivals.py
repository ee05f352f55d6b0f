"""The sweep's rivals: a mixed model, boosted trees that see a set's earlier rows, and a line with seasons.

Each is fitted in logarithms if that is better on validation rows, which are split off as the test rows were. A feature
that the asked rows lack is left out of the fit. Quantiles of whole numbers are rounded, and are never impossible.
"""

import functools
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from experiments.support.sweep_cases import LATER_ROWS, LEVELS, NEW_SETS, RANDOM_ROWS, Case
from experiments.support.sweep_scores import crps

_VALIDATION_SEED = 100
_RESIDUAL_ROWS = 200  # Boosting takes its spread from about this many held-out rows, from up to four splits.
_FEW_VALUES = 3  # A target with no more is an answer on a scale, which has two ends.

# From the fitted rows and the asked ones to quantiles [asked, LEVELS]. The rows may be in logarithms.
Method = Callable[[Case, str, pd.DataFrame, pd.DataFrame], np.ndarray]


def mixed_model(case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
    return _best_of([_mixed_model if case.set_column else _line_with_seasons], case, split, fitted, asked)


def boosting(case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
    methods: list[Method] = [functools.partial(_boosting, of_change=False)]
    if case.time_column and split != NEW_SETS:
        methods.append(functools.partial(_boosting, of_change=True))
    return _best_of(methods, case, split, fitted, asked)


def _best_of(methods: list[Method], case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
    lacking = [name for name in asked if asked[name].isna().all()]
    fitted = fitted.drop(columns=lacking)
    asked = asked.drop(columns=lacking)
    if fitted[case.target].min() >= 0 and fitted[case.target].nunique() > _FEW_VALUES:
        methods = [*methods, *(functools.partial(_in_logarithms, method) for method in methods)]
    seen, held = case.divide(fitted, split, _VALIDATION_SEED)

    def error(method: Method) -> float:
        quantiles = _possible(method(case, split, seen, held), seen[case.target])
        return crps(quantiles, held[case.target].to_numpy())

    best = min(methods, key=error) if len(methods) > 1 else methods[0]
    return _possible(best(case, split, fitted, asked), fitted[case.target])


def _possible(quantiles: np.ndarray, targets: pd.Series) -> np.ndarray:
    if (targets % 1 == 0).all():
        quantiles = quantiles.round()
    low = 0 if targets.min() >= 0 else -np.inf
    high = targets.max() if targets.nunique() <= _FEW_VALUES else np.inf
    return quantiles.clip(low, high)


def _in_logarithms(method: Method, case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
    """Of the target, and of each feature that is positive."""
    shift = 0.0 if fitted[case.target].min() > 0 else 1.0
    numbers = pd.concat([fitted, asked]).select_dtypes("number")
    numbers = numbers.drop(columns=[case.target, case.set_column, case.time_column], errors="ignore")
    positive = numbers.columns[numbers.min() > 0]

    def moved(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{name: np.log(rows[name]) for name in positive})

    logarithms = moved(fitted).assign(**{case.target: np.log(fitted[case.target] + shift)})
    return np.exp(method(case, split, logarithms, moved(asked))) - shift


def _features(case: Case, fitted: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    """Of both, as standardised numbers with NaN in gaps. A date is a time and a month."""
    both = pd.concat([fitted, asked], ignore_index=True).drop(columns=[case.target, case.set_column], errors="ignore")
    if case.set_column is None:
        both = pd.DataFrame({"time": case.times(both), "month": both[case.time_column].dt.month.astype(str)})
    if not len(both.columns):
        return both.assign(constant=0.0)
    numbers = pd.get_dummies(both, drop_first=True).astype(float)
    seen = numbers[: len(fitted)]
    return ((numbers - seen.mean()) / seen.std()).loc[:, seen.std() > 0]


def _design(features: pd.DataFrame, fitted_rows: int) -> np.ndarray:
    """An intercept and the features, as columns that are orthogonal in the fitted rows."""
    gaps = features.loc[:, features[:fitted_rows].isna().any()].isna()
    columns = np.column_stack([np.ones(len(features)), features.fillna(0), gaps]).astype(float)
    _, sizes, axes = np.linalg.svd(columns[:fitted_rows] / np.sqrt(fitted_rows), full_matrices=False)
    is_told = sizes > 1e-2
    return columns @ axes[is_told].T / sizes[is_told]


def _line_with_seasons(case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
    import statsmodels.api as sm

    design, later = np.split(_design(_features(case, fitted, asked), len(fitted)), [len(fitted)])
    line = sm.OLS(fitted[case.target].to_numpy(float), design).fit()
    prediction = line.get_prediction(later)
    return prediction.predicted_mean[:, None] + prediction.se_obs[:, None] * scipy.stats.t.ppf(LEVELS, line.df_resid)


def _mixed_model(case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
    """The variance counts the noise, and the errors of the set's effects and of the coefficients."""
    import statsmodels.api as sm

    features = _features(case, fitted, asked)
    fixed, asked_fixed = np.split(_design(features, len(fitted)), [len(fitted)])
    slopes = features[[case.time_column]] if case.time_column in features else features[[]]
    random, asked_random = np.split(np.column_stack([np.ones(len(features)), slopes]), [len(fitted)])
    deviation = fitted[case.target].std()
    targets = fitted[case.target].to_numpy() / deviation
    sets = fitted[case.set_column].to_numpy()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of variances on the edge of their range
        fit = sm.MixedLM(targets, fixed, sets, random).fit(method=["bfgs", "nm"], maxiter=200)

    between = np.asarray(fit.cov_re)
    residuals = targets - fixed @ fit.fe_params
    information = np.zeros((fixed.shape[1], fixed.shape[1]))
    means = asked_fixed @ fit.fe_params
    variances = fit.scale + np.einsum("ri,ij,rj->r", asked_random, between, asked_random)
    left_to_coefficients = asked_fixed.copy()
    for name in np.unique(sets):
        is_own = sets == name
        is_asked = asked[case.set_column].to_numpy() == name
        precision = np.linalg.inv(random[is_own] @ between @ random[is_own].T + fit.scale * np.eye(is_own.sum()))
        information += fixed[is_own].T @ precision @ fixed[is_own]
        shared = asked_random[is_asked] @ between @ random[is_own].T  # [asked, own]
        gains = shared @ precision
        means[is_asked] += gains @ residuals[is_own]
        variances[is_asked] -= (gains * shared).sum(1)
        left_to_coefficients[is_asked] -= gains @ fixed[is_own]
    variances += (left_to_coefficients @ np.linalg.pinv(information) * left_to_coefficients).sum(1)
    return deviation * (means[:, None] + np.sqrt(variances)[:, None] * scipy.stats.norm.ppf(LEVELS))


def _boosting(case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame, of_change: bool) -> np.ndarray:
    """Its spread is that of its errors on held-out rows."""
    errors: list[float] = []
    for seed in range(1 if split == LATER_ROWS else 4):
        seen, held = case.divide(fitted, split, seed)
        if seen.empty:  # The fitted rows are all of one time.
            seen, held = case.divide(fitted, RANDOM_ROWS, seed)
        errors.extend(held[case.target] - _boosted_means(case, split, seen, held, of_change))
        if len(errors) >= _RESIDUAL_ROWS:
            break
    quantiles = np.quantile(errors, LEVELS, method="weibull")
    return _boosted_means(case, split, fitted, asked, of_change)[:, None] + quantiles - np.median(errors)


def _boosted_means(case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame, of_change: bool) -> np.ndarray:
    """With `of_change`, the trees predict the change from the set's last value, and so can leave the fitted range."""
    targets = fitted[case.target].to_numpy(float)
    features = _features(case, fitted, asked)
    if split != NEW_SETS:
        features = features.join(_earlier_rows(case, split, fitted, asked))
    start = np.zeros(len(features))
    if of_change:
        filled = features.fillna(features.mean()).fillna(0)
        line = RidgeCV().fit(filled[: len(fitted)], targets).predict(filled)
        start = np.where(features["last target"].isna(), line, features["last target"])
    leaf_rows = int(np.clip(len(fitted) // 50, 5, 20))
    trees = HistGradientBoostingRegressor(
        max_iter=80, max_depth=4, max_bins=63, min_samples_leaf=leaf_rows, early_stopping=False
    )
    features = features.loc[:, features[: len(fitted)].notna().any()]
    trees.fit(features[: len(fitted)].to_numpy(), targets - start[: len(fitted)])
    return start[len(fitted) :] + trees.predict(features[len(fitted) :].to_numpy())


def _earlier_rows(case: Case, split: str, fitted: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    """What the fitted rows of its set tell of each row of both. Without times, the rows get a random order.

    For later rows, a fitted row sees only rows that are as much earlier as they may be for an asked one.
    """
    rng = np.random.default_rng(0)
    both = pd.concat([fitted, asked], ignore_index=True)
    times = np.append(rng.random(len(fitted)), np.ones(len(asked)))
    if case.time_column in both:
        times = case.times(both)
    known_until = times.copy()
    if split == LATER_ROWS:
        known_until[: len(fitted)] -= rng.random(len(fitted)) * (times.max() - times[: len(fitted)].max())
    sets = both[case.set_column] if case.set_column else np.zeros(len(both))
    rows = pd.DataFrame({"set": sets, "time": times, "until": known_until})

    history = rows[: len(fitted)].assign(target=fitted[case.target].to_numpy(float)).sort_values("time")
    by_set = history.groupby("set")["target"]
    count = by_set.cumcount() + 1
    summaries = {
        "last target": history["target"],
        "last change": by_set.diff(),
        "mean target": by_set.cumsum() / count,
        "earlier rows": count,
    }
    history = history[["set"]].assign(then=history["time"], **summaries)
    ordered = rows.sort_values("until")
    found = pd.merge_asof(ordered, history, left_on="until", right_on="then", by="set", allow_exact_matches=False)
    found = found.set_axis(ordered.index).sort_index()
    return found[list(summaries)].assign(**{"time since": found["time"] - found["then"]})
