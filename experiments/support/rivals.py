"""Scores the default regressor and NGBoost on one split of a table."""

import time
from collections.abc import Callable

import numpy as np
import tensorflow_probability as tfp
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

from experiments.support.uci import Benchmark
from tfp_setflow import metrics
from tfp_setflow.regression.estimator import FlowRegressor

_MOST_TREES = 2000
_TREE_PATIENCE = 100
_FASTER_FROM_ROWS = 20_000  # Past these, NGBoost gets ten times the learning rate.

Predictor = Callable[[np.ndarray], tfp.distributions.Distribution]  # of features


def fit_flow(X: np.ndarray, y: np.ndarray, seed: int, max_steps: int | None) -> Predictor:
    return FlowRegressor(max_steps=max_steps, random_state=seed).fit(X, y).predict_distribution


def fit_ngboost(X: np.ndarray, y: np.ndarray, seed: int, max_steps: int | None) -> Predictor:
    """Its paper's protocol: a fifth of the rows choose the number of trees, and then all are fitted."""
    from ngboost import NGBRegressor

    def booster(trees: int) -> NGBRegressor:
        rate = 0.1 if len(y) > _FASTER_FROM_ROWS else 0.01
        tree = DecisionTreeRegressor(max_depth=3, random_state=seed)
        return NGBRegressor(Base=tree, n_estimators=trees, learning_rate=rate, verbose=False, random_state=seed)

    X_fit, X_val, y_fit, y_val = train_test_split(X, y, test_size=0.2, random_state=seed)
    trial = booster(max_steps or _MOST_TREES).fit(X_fit, y_fit, X_val, y_val, early_stopping_rounds=_TREE_PATIENCE)
    model = booster(trial.best_val_loss_itr + 1).fit(X, y)
    return lambda rows: tfp.distributions.Normal(**model.pred_dist(rows).params)


MODELS = {"flow": fit_flow, "ngboost": fit_ngboost}


def score_split(model: str, table: Benchmark, split: int, seed: int, max_steps: int | None) -> dict[str, float]:
    is_test = table.is_test[split]
    start = time.perf_counter()
    predictor = MODELS[model](table.features[~is_test], table.target[~is_test], seed, max_steps)
    seconds = time.perf_counter() - start
    distribution = predictor(table.features[is_test])
    y = table.target[is_test]
    return {
        "nll": metrics.nll(distribution, y),
        "crps": metrics.crps(distribution, y),
        "coverage": float(np.mean(np.abs(metrics.pit(distribution, y) - 0.5) <= 0.45)),
        "seconds": seconds,
    }
