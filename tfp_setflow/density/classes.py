"""Fits and asks the classifier of a model that has a `label`. Every way of asking for a set's class ends here."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf
from sklearn.metrics import confusion_matrix

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import AnyRows
from tfp_setflow.density import rivals
from tfp_setflow.density.classifier import SetClassifier
from tfp_setflow.density.encoder import MOST_SETS
from tfp_setflow.density.predictors import TableRows, fitted_predictors, predictors
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.models.packing import packed, unpacked
from tfp_setflow.training.cross_fitting import NETWORK
from tfp_setflow.training.splits import Splits

_REPORTED_SETS = 2000


def with_classifier(
    record: DensityRecord,
    schema: Schema,
    sets: Records | TableSets,
    labels: np.ndarray,
    splits: Splits,
    likelihoods: dict[int, np.ndarray],
) -> DensityRecord:
    """`likelihoods` has some sets' log-likelihoods under each class, by fits that did not train on them."""
    chosen = splits.distinct[:MOST_SETS]
    rows, own = fitted_predictors(schema, record, sets, chosen)
    labels = labels[chosen]
    class_count = len(schema.classes)
    with_likelihoods = np.flatnonzero(np.isin(chosen, list(likelihoods)))
    table = np.reshape([likelihoods[at] for at in chosen[with_likelihoods]], (-1, class_count))
    classifier, (held_out, log_shares) = SetClassifier.fit(schema.columns, rows, labels, with_likelihoods, table, own)

    reported = held_out[:_REPORTED_SETS]
    for_rival = np.union1d(reported, np.arange(min(len(chosen), _REPORTED_SETS)))
    summaries = rivals.plain_summaries(schema.columns, rows.take(for_rival), None if own is None else own[for_rival])
    rival = rivals.logistic_log_shares(summaries, labels[for_rival], class_count)
    both = {NETWORK: log_shares[: len(reported)], "logistic regression": rival[for_rival.searchsorted(reported)]}
    report = _report(both, labels[reported], schema.classes, classifier.with_bayes is not None)
    return dataclasses.replace(record, head=packed(classifier), report=record.report | {"predictions": report})


def shares_by_label(
    record: DensityRecord,
    rows: Callable[[], AnyRows],
    likelihoods: Callable[[], npt.ArrayLike],
    own: tf.Tensor | None = None,
) -> tf.Tensor:
    """[sets, classes]. The two functions are called only if needed, since each is much work.

    A model of format 1, or one that was trained by hand, has only Bayes' rule.
    """
    if record.head:
        return SetClassifier.from_dict(unpacked(record.head)).shares(rows(), likelihoods, own)
    return tf.nn.softmax(tf.cast(likelihoods(), tf.float64) + np.log(record.class_sizes))


def class_shares(
    schema: Schema,
    record: DensityRecord,
    sets: AnyRows | TableSets | TableRows,
    likelihoods: Callable[[], npt.ArrayLike],
) -> tf.Tensor:
    """The same, in the order of the sorted classes."""
    rows, own = predictors(schema, record, sets)
    return tf.gather(shares_by_label(record, lambda: rows, likelihoods, own), np.argsort(record.classes), axis=1)


def _report(
    log_shares: dict[str, np.ndarray], truth: np.ndarray, classes: tuple[str, ...], uses_bayes: bool
) -> dict[str, Any]:
    method = "and Bayes' rule" if uses_bayes else "alone, which Bayes' rule did not improve"
    scores = {}
    confusion = []
    for model, logs in log_shares.items():
        predicted = logs.argmax(1)
        scores[model] = [np.mean(predicted == truth), -logs[np.arange(len(truth)), truth].mean()]
        confusion.append(confusion_matrix(truth, predicted, labels=np.arange(len(classes))).tolist())
    return {
        "about": f"The classes of {len(truth):,} sets, each out of fold, by an encoder of the rows {method}",
        "columns": ["accuracy", "log_loss"],
        "scores": scores,
        "classes": list(classes),
        "confusion": confusion,
    }
