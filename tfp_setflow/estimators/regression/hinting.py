"""Fits an ensemble's `Hints`, and gives each training row those that it would get as a new row."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.linear_model import Ridge

from tfp_setflow.estimators.regression.effects import effects_of, residuals_of
from tfp_setflow.estimators.regression.folds import Rows
from tfp_setflow.estimators.regression.neighbors import fit_neighbors
from tfp_setflow.estimators.regression.screening import Screening, ranges_of, screen, standardized
from tfp_setflow.models.regression.hints import Hints, HintSizes, within_range
from tfp_setflow.networks.kriging import NEIGHBORS

MOST_NEIGHBOR_ROWS = 60_000  # The search compares every two rows.
_HIDDEN = 0.03  # the share of codes that are shown as unknown ones, so that members learn how little those say
_PARTS, _MOST_OUTPUTS, _MOST_NEAR_COLUMNS, _MOST_BASE_COLUMNS, _LEAST_ROWS, _BLOCK_VALUES = 20, 8, 16, 50, 100, 2**22


class Hinted(NamedTuple):
    hints: Hints
    features: np.ndarray  # of the training rows, each without the help of its own target
    gates: np.ndarray


def fit_hints(rows: Rows, outputs: np.ndarray, levels: list[int], near: bool, seed: int) -> Hinted:
    """`outputs` [rows, D] stand for the targets, and are about standard normal. `levels` are those of the codes."""
    rng, size, outputs = np.random.default_rng(seed), rows.features.shape[1] - len(levels), outputs[:, :_MOST_OUTPUTS]
    ranges, codes = ranges_of(rows.features[:, :size]), rows.features[:, size:].astype(int)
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
    has_room = len(rows) <= MOST_NEIGHBOR_ROWS and len(rows) - np.bincount(parts).max() >= NEIGHBORS
    if near and is_screened and columns and has_room and outputs.shape[1] == 1:
        line, values = standardized(np.hstack([plain[:, columns], effects])), outputs[:, 0]
        error = np.abs(Ridge().fit(line, values).predict(line) - values).mean()
        found = fit_neighbors(plain[:, columns], values, parts, min(error, screening.error), rng)
    if found:
        sizes = dataclasses.replace(sizes, near_columns=columns, near_rows=len(rows))
    hints, features = Hints(sizes), np.hstack([plain, effects, *(found[1:] if found else ())])
    hints.set_weights([ranges, *tables, *(found[0].get_weights() if found else ())])
    return Hinted(hints, features, np.append(screening.gates, np.ones(features.shape[1] - size)))
