"""Finds how much each feature matters, before any flow is trained."""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

_MOST_ROWS, _MOST_VALUES, _TREES, _MOST_TRIED = 4000, 20_000_000, 40, 64
_USELESS, _USEFUL, _LEAST_GATE, _MANY_USELESS = 1.2, 2.0, 0.05, 6


class Screening(NamedTuple):
    gates: np.ndarray  # from 0 to 1: how loudly the networks hear each feature at first
    importances: np.ndarray
    error: float  # the forest's mean absolute error in the first output, on rows that its trees did not see


def standardized(features: np.ndarray) -> np.ndarray:
    """With zeros in the gaps."""
    known = np.ma.masked_invalid(features)
    return ((known - known.mean(0)) / known.std(0)).filled(0)


def screen(features: np.ndarray, outputs: np.ndarray, rng: np.random.Generator) -> Screening:
    """Sets each feature against a shuffled copy of itself, in a forest that predicts the outputs and their size.

    Networks cope with a few useless features, and a forest overlooks a weak one. So only many are turned down.
    """
    size = features.shape[1]
    chosen = rng.permutation(len(outputs))[: min(_MOST_ROWS, _MOST_VALUES // size)]
    features, outputs = standardized(features[chosen]).astype(np.float32), outputs[chosen]
    forest = ExtraTreesRegressor(
        _TREES,
        min_samples_leaf=5,
        max_features=min(size + 1, _MOST_TRIED),
        bootstrap=True,
        oob_score=True,
        random_state=rng.integers(2**31),
    )
    sizes = np.abs(outputs - np.median(outputs, 0))
    forest.fit(np.hstack([features, rng.permutation(features)]), np.hstack([outputs, sizes]))
    own, shuffled = np.split(forest.feature_importances_, 2)
    ratios = own / np.maximum((shuffled + np.median(shuffled)) / 2, 1e-12)
    gates = np.clip((ratios - _USELESS) / (_USEFUL - _USELESS), _LEAST_GATE, 1)
    error = float(np.abs(forest.oob_prediction_[:, 0] - outputs[:, 0]).mean())
    return Screening(gates / gates.max() if (ratios < _USELESS).sum() >= _MANY_USELESS else np.ones(size), own, error)
