"""Gives each set's class probabilities.

Each view of the set encoder scores every class, and a `Pool` turns those scores into probabilities. Bayes' rule over
the model's likelihoods is far too sure by itself, so it joins in through a second pool, and only if that does clearly
better out of fold.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import tensorflow as tf
from scipy.special import log_softmax

from tfp_setflow.anomalies.statistics import Array
from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.segments import Rows, fill_nan, to_float64
from tfp_setflow.density.encoder import SetEncoder
from tfp_setflow.density.rivals import stratified_folds

_LEAST_BAYES_SETS = 15  # held out, on which Bayes' rule can prove itself
# Of the squared distance of a pool's parameters from where they start.
_VIEW_PENALTY = 0.05
_BAYES_PENALTY = 0.5
_OFFSET_PENALTY = 0.5


class Pool(NamedTuple):
    """Log-probabilities as a sum of several scores [sets, classes, scores], none with a negative weight."""

    weights: np.ndarray  # [scores]
    offsets: np.ndarray  # [classes]

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray, start: "Pool", penalty: float) -> "Pool":
        """The targets are softened as in Platt's scaling, so that a few sets never make it certain."""
        _, classes, score_count = scores.shape
        doubt = 1 / (np.bincount(labels)[labels, None] + 2)
        targets = np.where(np.arange(classes) == labels[:, None], 1 - doubt, doubt / max(classes - 1, 1))
        initial = np.concatenate(start)
        penalties = np.repeat([penalty, _OFFSET_PENALTY], [score_count, classes])

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            weights, offsets = np.split(parameters, [score_count])
            log_shares = log_softmax(scores @ weights + offsets, 1)
            errors = np.exp(log_shares) - targets
            moved = parameters - initial
            loss = penalties @ moved**2 - (targets * log_shares).sum()
            return loss, np.concatenate([np.tensordot(errors, scores), errors.sum(0)]) + 2 * penalties * moved

        bounds = [(0, None)] * score_count + [(None, None)] * classes
        best = scipy.optimize.minimize(loss_and_gradient, initial, jac=True, bounds=bounds).x
        return cls(*np.split(best, [score_count]))

    def log_shares(self, scores: Array) -> tf.Tensor:
        return tf.nn.log_softmax(tf.reduce_sum(to_float64(scores) * self.weights, -1) + self.offsets)


class HeldOut(NamedTuple):
    """Some of the fitted sets, and their log-probabilities out of fold."""

    sets: np.ndarray
    log_shares: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class SetClassifier:
    encoder: SetEncoder
    views: Pool
    with_bayes: Pool | None  # if that validates better

    @classmethod
    def fit(
        cls,
        columns: tuple[Column, ...],
        rows: Records,
        labels: np.ndarray,
        held: np.ndarray,
        likelihoods: np.ndarray,
        own: np.ndarray | None = None,
    ) -> tuple["SetClassifier", HeldOut]:
        """`likelihoods` [held, classes] are logarithms, by fits that did not train on the `held` sets."""
        classes = likelihoods.shape[1]
        encoder, scores = SetEncoder.fit(columns, rows, _targets(labels, classes), own)
        by_prior = Pool(np.ones(scores.shape[2]), np.log(np.bincount(labels, minlength=classes) + 0.5))
        views, log_shares = _cross_fitted(scores, labels, by_prior, _VIEW_PENALTY)
        if len(held) >= _LEAST_BAYES_SETS:
            by_views_alone = Pool(np.array([1.0, 0.0, 0.0]), np.zeros(classes))
            both = _beside_bayes(log_shares[held], likelihoods).numpy()
            with_bayes, pooled = _cross_fitted(both, labels[held], by_views_alone, _BAYES_PENALTY)
            gains = (pooled - log_shares[held])[np.arange(len(held)), labels[held]]
            if gains.mean() > gains.std() / np.sqrt(len(held)):
                return cls(encoder, views, with_bayes), HeldOut(held, pooled)
        return cls(encoder, views, None), HeldOut(np.arange(len(labels)), log_shares)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "SetClassifier":
        with_bayes = Pool(*fields["with_bayes"]) if fields["with_bayes"] else None
        return cls(SetEncoder.from_dict(fields["encoder"]), Pool(*fields["views"]), with_bayes)

    def shares(self, rows: Rows | Records, likelihoods: Callable[[], Array], own: Array | None = None) -> tf.Tensor:
        """[sets, classes]. The costly `likelihoods` are asked for only if Bayes' rule is used."""
        log_shares = self.views.log_shares(self.encoder.encode(rows, own))
        if self.with_bayes:
            log_shares = self.with_bayes.log_shares(_beside_bayes(log_shares, likelihoods()))
        return tf.exp(log_shares)


def _targets(labels: np.ndarray, classes: int) -> np.ndarray:
    """One-hot. A set of a class of one or two gets the others' mean, or the class's readout would be its profile."""
    targets = np.eye(classes)[labels]
    is_rare = np.bincount(labels)[labels] < LEAST_OWNERS
    targets[is_rare] = targets[~is_rare].sum(0) / max(np.count_nonzero(~is_rare), 1)
    return targets


def _beside_bayes(log_shares: Array, likelihoods: Array) -> tf.Tensor:
    """Bayes' rule comes twice: as it is, for a model that is right, and compressed, for one that is too sure."""
    finite = tf.maximum(fill_nan(likelihoods, -1e30), -1e30)
    log_posterior = tf.maximum(tf.nn.log_softmax(finite), -1e6)
    return tf.stack([log_shares, tf.maximum(log_posterior, -10), tf.asinh(log_posterior)], -1)


def _cross_fitted(scores: np.ndarray, labels: np.ndarray, start: Pool, penalty: float) -> tuple[Pool, np.ndarray]:
    """The pool of all sets, and each set's log-probabilities by a pool of others."""
    log_shares = np.zeros(scores.shape[:2])
    for seen, unseen in stratified_folds(labels).split():
        log_shares[unseen] = Pool.fit(scores[seen], labels[seen], start, penalty).log_shares(scores[unseen])
    return Pool.fit(scores, labels, start, penalty), log_shares
