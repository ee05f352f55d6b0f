"""Gives each set's class probabilities, from an encoder and from Bayes' rule, each as far as it earns out of fold."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import tensorflow as tf
from scipy.special import log_softmax

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import floats, known_or
from tfp_setflow.density.encoder import SetEncoder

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
            logs = log_softmax(scores @ flat[:count] + flat[count:], 1)
            excess, away = np.exp(logs) - targets, flat - first
            gradient = np.concatenate([np.tensordot(excess, scores), excess.sum(0)]) + 2 * penalties * away
            return penalties @ away**2 - (targets * logs).sum(), gradient

        bounds = [(0, None)] * count + [(None, None)] * classes
        return cls(*np.split(scipy.optimize.minimize(loss, first, jac=True, bounds=bounds).x, [count]))

    def log_shares(self, scores: Any) -> tf.Tensor:
        return tf.nn.log_softmax(tf.reduce_sum(floats(scores) * self.weights, -1) + self.offsets)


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
        encoder, scores = SetEncoder.fit(columns, rows, _targets(labels, classes))
        start = Pool(np.full(scores.shape[2], _VIEW_START), np.log(np.bincount(labels, minlength=classes) + 0.5))
        views, logs = _cross_fitted(scores, labels, start, _VIEW_PENALTY)
        if len(held) >= _LEAST_BAYES_SETS:
            both, start = _beside(logs[held], likelihoods).numpy(), Pool(np.eye(3)[0], np.zeros(classes))
            pool, pooled = _cross_fitted(both, labels[held], start, _BAYES_PENALTY)
            gains = (pooled - logs[held])[np.arange(len(held)), labels[held]]
            if gains.mean() > gains.std() / np.sqrt(len(held)):
                return cls(encoder, views, pool), HeldOut(held, pooled)
        return cls(encoder, views, None), HeldOut(np.arange(len(labels)), logs)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "SetClassifier":
        with_bayes = Pool(*fields["with_bayes"]) if fields["with_bayes"] else None
        return cls(SetEncoder.from_dict(fields["encoder"]), Pool(*fields["views"]), with_bayes)

    def shares(self, rows: Any, likelihoods: Callable[[], Any]) -> tf.Tensor:
        logs = self.views.log_shares(self.encoder.encode(rows))
        return tf.exp(self.with_bayes.log_shares(_beside(logs, likelihoods())) if self.with_bayes else logs)


def _targets(labels: np.ndarray, classes: int) -> np.ndarray:
    """One-hot. A set of a class of one or two gets the others' mean, or the class's readout would be its profile."""
    targets = np.eye(classes)[labels]
    is_rare = np.bincount(labels)[labels] < LEAST_OWNERS
    targets[is_rare] = targets[~is_rare].sum(0) / max(np.count_nonzero(~is_rare), 1)
    return targets


def _beside(log_shares: Any, likelihoods: Any) -> tf.Tensor:
    """Bayes' rule comes twice: as it is, for a model that is right, and drawn in, for one that is too sure."""
    logs = tf.maximum(tf.nn.log_softmax(tf.maximum(known_or(likelihoods, -1e30), -1e30)), -1e6)
    return tf.stack([log_shares, tf.maximum(logs, -10), tf.asinh(logs)], -1)


def _cross_fitted(scores: np.ndarray, labels: np.ndarray, start: Pool, penalty: float) -> tuple[Pool, np.ndarray]:
    """The pool of all sets, and each set's log-probabilities by a pool of others."""
    folds, logs = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS, np.zeros(scores.shape[:2])
    for is_out in (folds == fold for fold in range(_FOLDS)):
        logs[is_out] = Pool.fit(scores[~is_out], labels[~is_out], start, penalty).log_shares(scores[is_out])
    return Pool.fit(scores, labels, start, penalty), logs
