"""Fits an ensemble's `Hints`, and gives each training row those that it would get as a new row."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.linear_model import Ridge

from tfp_setflow.regression.boosting import fit_trees
from tfp_setflow.regression.effects import effects_of, residuals_of
from tfp_setflow.regression.folds import Rows
from tfp_setflow.regression.hints import Hints, HintSizes, within_range
from tfp_setflow.regression.kriging import NEIGHBORS
from tfp_setflow.regression.neighbors import fit_neighbors
from tfp_setflow.regression.plan import EnsemblePlan
from tfp_setflow.regression.ranges import ranges_of, with_inner_ends
from tfp_setflow.regression.screening import Screening, screen, standardized
from tfp_setflow.regression.trees import Trees

_MOST_LOCAL_ROWS = 60_000  # The search for neighbours compares every two rows, and trees grow with the rows.
_HIDDEN = 0.03  # the share of codes that are shown as unknown ones, so that members learn how little those say
_PARTS, _MOST_OUTPUTS, _MOST_NEAR_COLUMNS, _MOST_BASE_COLUMNS, _LEAST_ROWS, _BLOCK_VALUES = 20, 8, 16, 50, 100, 2**22


class Hinted(NamedTuple):
    hints: Hints
    features: np.ndarray  # of the training rows, each without the help of its own target
    gates: np.ndarray


def fit_hints(rows: Rows, outputs: np.ndarray, levels: list[int], plan: EnsemblePlan, seed: int) -> Hinted:
    """`outputs` [rows, D] stand for the targets, and are about standard normal. `levels` are those of the codes."""
    rng, size, outputs = np.random.default_rng(seed), rows.features.shape[1] - len(levels), outputs[:, :_MOST_OUTPUTS]
    ranges, codes = ranges_of(rows.features[:, :size], plan.conceals), rows.features[:, size:].astype(int)
    blocks = np.array_split(rows.features[:, :size], rows.features.size // _BLOCK_VALUES + 1)
    plain = np.concatenate([within_range(tf.constant(block), tf.constant(ranges)) for block in blocks])
    parts = rng.permutation(rows.groups.max() + 1)[rows.groups] % _PARTS  # A group's rows do not hint at each other.
    is_screened = size and len(rows) >= _LEAST_ROWS
    screening = screen(plain, outputs, rng) if is_screened else Screening(np.ones(size), np.ones(size), 0.0)
    useful = [
        at for at in np.argsort(-screening.importances) if screening.gates[at] > 0.5 and ranges[2, at] < ranges[3, at]
    ]

    tables, effects = [], np.zeros((len(rows), len(levels) * (outputs.shape[1] + 1)))
    if levels:
        residuals = residuals_of(standardized(plain[:, useful[:_MOST_BASE_COLUMNS]]), outputs, rng)
        tables, shown = effects_of(codes, levels, residuals), np.where(rng.random(codes.shape) < _HIDDEN, levels, codes)
        for is_own in (parts == part for part in np.unique(parts)):
            others = effects_of(codes[~is_own], levels, residuals[~is_own])
            effects[is_own] = np.hstack([table[own] for table, own in zip(others, shown[is_own].T, strict=True)])

    sizes, columns, found = HintSizes(size, levels, outputs.shape[1]), list(map(int, useful[:_MOST_NEAR_COLUMNS])), None
    has_room = len(rows) <= _MOST_LOCAL_ROWS and len(rows) - np.bincount(parts).max() >= NEIGHBORS
    if (plan.neighbors or plan.trees) and is_screened and columns and has_room and outputs.shape[1] == 1:
        line, values = standardized(np.hstack([plain[:, columns], effects])), outputs[:, 0]
        error = np.abs(Ridge().fit(line, values).predict(line) - values).mean()
        fit = fit_neighbors if plan.neighbors else fit_trees
        found = fit(plain[:, columns], values, parts, min(error, screening.error), rng)
    features, weights = [plain, effects], [ranges, *tables]
    if plan.conceals:
        weights[0] = with_inner_ends(ranges, rows.features[:, :size])
    if found:
        estimator, own_hints = found
        if isinstance(estimator, Trees):
            sizes = dataclasses.replace(sizes, near_columns=columns, trees=estimator.sizes)
        else:
            sizes = dataclasses.replace(sizes, near_columns=columns, near_rows=len(rows))
        features.append(own_hints)
        weights += estimator.get_weights()
    hints = Hints(sizes)
    hints.set_weights(weights)
    hinted = np.hstack(features)
    return Hinted(hints, hinted, np.append(screening.gates, np.ones(hinted.shape[1] - size)))
