"""Gives each set's class probabilities, from an encoder and from Bayes' rule, each as far as it earns out of fold."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.profiles.encoder import SetEncoder

_FOLDS, _LEAST_BAYES_SETS = 5, 15
_VIEW_START, _VIEW_PENALTY, _BAYES_PENALTY, _OFFSET_PENALTY = 1.0, 0.05, 0.5, 0.5


class Pool(NamedTuple):
    """Log-probabilities as a sum of several scores [sets, classes, scores], none with a negative weight."""

    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray, start: "Pool", penalty: float) -> "Pool":
        """The targets are softened as in Platt's scaling, so that a few sets never make it certain."""
        (_, classes, count), first = scores.shape, np.concatenate(start)
        doubt = 1 / (np.bincount(labels)[labels, None] + 2)
        targets = np.where(np.arange(classes) == labels[:, None], 1 - doubt, doubt / max(classes - 1, 1))
        penalties = np.repeat([penalty, _OFFSET_PENALTY], [count, classes])

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            logs = cls(flat[:count], flat[count:]).log_shares(scores)
            excess, away = np.exp(logs) - targets, flat - first
            gradient = np.concatenate([np.tensordot(excess, scores), excess.sum(0)]) + 2 * penalties * away
            return penalties @ away**2 - (targets * logs).sum(), gradient

        bounds = [(0, None)] * count + [(None, None)] * classes
        return cls(*np.split(scipy.optimize.minimize(loss, first, jac=True, bounds=bounds).x, [count]))

    def log_shares(self, scores: np.ndarray) -> np.ndarray:
        return log_softmax(scores @ self.weights + self.offsets, 1)


class HeldOut(NamedTuple):
    sets: np.ndarray
    log_shares: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class SetClassifier:
    encoder: SetEncoder
    views: Pool
    with_bayes: Pool | None  # if that validates better

    @classmethod
    def fit(
        cls, columns: tuple[Column, ...], rows: Records, labels: np.ndarray, held: np.ndarray, likelihoods: np.ndarray
    ) -> tuple["SetClassifier", HeldOut]:
        """`likelihoods` [held, classes] are logarithms, by fits that did not train on the sets at those places."""
        classes = likelihoods.shape[1]
        encoder, scores = SetEncoder.fit(columns, rows, np.eye(classes)[labels])
        start = Pool(np.full(scores.shape[2], _VIEW_START), np.log(np.bincount(labels, minlength=classes) + 0.5))
        views, logs = _cross_fitted(scores, labels, start, _VIEW_PENALTY)
        if len(held) >= _LEAST_BAYES_SETS:
            both, start = _beside(logs[held], likelihoods), Pool(np.eye(3)[0], np.zeros(classes))
            pool, pooled = _cross_fitted(both, labels[held], start, _BAYES_PENALTY)
            gains = (pooled - logs[held])[np.arange(len(held)), labels[held]]
            if gains.mean() > gains.std() / np.sqrt(len(held)):
                return cls(encoder, views, pool), HeldOut(held, pooled)
        return cls(encoder, views, None), HeldOut(np.arange(len(labels)), logs)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "SetClassifier":
        with_bayes = Pool(*fields["with_bayes"]) if fields["with_bayes"] else None
        return cls(SetEncoder.from_dict(fields["encoder"]), Pool(*fields["views"]), with_bayes)

    def shares(self, rows: Records, likelihoods: Callable[[], np.ndarray]) -> np.ndarray:
        logs = self.views.log_shares(self.encoder.encode(rows))
        return np.exp(self.with_bayes.log_shares(_beside(logs, likelihoods())) if self.with_bayes else logs)


def _beside(log_shares: np.ndarray, likelihoods: np.ndarray) -> np.ndarray:
    """Bayes' rule comes twice: as it is, for a model that is right, and drawn in, for one that is too sure."""
    logs = np.clip(log_softmax(np.nan_to_num(likelihoods, nan=-1e30, neginf=-1e30), 1), -1e6, 0)
    return np.stack([log_shares, np.maximum(logs, -10), np.arcsinh(logs)], -1)


def _cross_fitted(scores: np.ndarray, labels: np.ndarray, start: Pool, penalty: float) -> tuple[Pool, np.ndarray]:
    """The pool of all sets, and each set's log-probabilities by a pool of others."""
    folds, logs = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS, np.zeros(scores.shape[:2])
    for is_out in (folds == fold for fold in range(_FOLDS)):
        logs[is_out] = Pool.fit(scores[~is_out], labels[~is_out], start, penalty).log_shares(scores[is_out])
    return Pool.fit(scores, labels, start, penalty), logs
