"""Reads the peers in a model of format 6, which lists each one's profile, into the norms that it scored by."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.anomalies.margins import Margins, known_quantile, robust_lines
from tfp_setflow.anomalies.norms import LEAST_LOCAL_SPREAD, Norms, Precision, are_joint, are_ordinary
from tfp_setflow.anomalies.peers import FOLDS, Peers, marks_of
from tfp_setflow.anomalies.profiler import Profiler, Profiles
from tfp_setflow.columns.segments import as_arrays, nearest_rows

_NEIGHBORS, _LEAST_SHOWING, _SAME = 5, 5, 1e-4
_PLAIN_SHARE = 0.05  # of the peers, to which a set's plain traits are compared


@dataclasses.dataclass(frozen=True, eq=False)
class ListedPeers(Peers):
    """Each peer is a centre of its own, and is recognised by its marks."""

    marks: np.ndarray

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Peers:
        profiler = Profiler.from_dict(fields["profiler"])
        profiles = Profiles(*fields["profiles"])
        labels = fields["labels"].astype(int)
        norms = []
        with tf.init_scope():  # They are worked out at once, also while a graph is traced.
            for fold in range(FOLDS + 1):
                kept = np.flatnonzero(np.arange(len(labels)) % FOLDS != fold)
                norms.append(_norms(profiler, as_arrays(profiles.take(kept)), labels[kept], len(fields["usual"])))
            marks = marks_of(profiler, profiles).numpy()
            peers = cls(profiler, norms, np.zeros(0), 0, np.zeros(0), fields["usual"], marks)
            return peers.with_reaches(profiles, labels)

    def _folds(self, marks: tf.Tensor) -> tf.Tensor:
        nearest = nearest_rows(marks, self.marks, 1)[1][:, 0]
        is_peer = tf.reduce_all(tf.abs(marks - tf.gather(self.marks, nearest)) < _SAME, 1)
        return tf.where(is_peer, nearest % FOLDS, FOLDS)


def _norms(profiler: Profiler, profiles: Profiles, labels: np.ndarray, classes: int) -> Norms:
    margins = _margins(profiles, labels, classes)
    is_joint = are_joint(profiler)
    standard = np.nan_to_num(margins.standardize(profiles, labels))
    centers = standard[are_ordinary(standard[:, is_joint])]
    joint = centers[:, is_joint]
    neighbors = min(_NEIGHBORS, max(len(centers) - 1, 1))
    others = nearest_rows(joint, joint, min(neighbors + 1, len(centers)))[1].numpy()
    residuals = joint - joint[others[:, -neighbors:]].mean(1)
    spreads = np.maximum(residuals.std(0), LEAST_LOCAL_SPREAD)
    plain_neighbors = min(max(_NEIGHBORS, round(_PLAIN_SHARE * len(centers))), len(centers))
    return Norms(margins, centers, neighbors, plain_neighbors, Precision.of(residuals / spreads, spreads)[0])


def _margins(profiles: Profiles, labels: np.ndarray, classes: int) -> Margins:
    middle = known_quantile(profiles.values, 0.5)
    shifts = np.zeros((classes, len(middle)))
    for label in np.unique(labels) if classes > 1 else ():
        count = np.count_nonzero(labels == label)
        shifts[label] = known_quantile(profiles.values[labels == label] - middle, 0.5) * count / (count + 2)
    lines = robust_lines(profiles.values - shifts[labels], 1 / profiles.counts, middle)
    lines["counts"] *= lines["counts"] >= min(_LEAST_SHOWING, len(labels))
    return Margins(**lines, shifts=shifts, leverages=np.zeros_like(shifts))
