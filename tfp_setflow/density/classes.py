"""Fits and asks the classifier of a model that has a `label`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.metrics import confusion_matrix

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Schema
from tfp_setflow.density import rivals
from tfp_setflow.density.class_shares import shares_by_label
from tfp_setflow.density.classifier import SetClassifier
from tfp_setflow.density.encoder import MOST_SETS
from tfp_setflow.models.packing import packed
from tfp_setflow.training.splits import Splits

_REPORTED_SETS = 2000


def with_classifier(
    record: Any, schema: Schema, rows: Records, labels: np.ndarray, splits: Splits, bayes: dict[int, np.ndarray]
) -> Any:
    """`bayes` has some sets' log-likelihoods under each class, by fits that did not train on them."""
    order, classes = splits.distinct[:MOST_SETS], len(schema.classes)
    rows, labels, held = rows.take(order), labels[order], np.flatnonzero(np.isin(order, list(bayes)))
    likelihoods = np.reshape([bayes[at] for at in order[held]], (-1, classes))
    classifier, (sets, ours) = SetClassifier.fit(schema.columns, rows, labels, held, likelihoods)
    compared = np.union1d(sets := sets[:_REPORTED_SETS], np.arange(min(len(order), _REPORTED_SETS)))
    theirs = rivals.logistic_log_shares(
        rivals.plain_summaries(schema.columns, rows.take(compared)), labels[compared], classes
    )
    truth, both = (
        labels[sets],
        {"this model": ours[: len(sets)], "logistic regression": theirs[compared.searchsorted(sets)]},
    )
    method = "an encoder of the rows" + (
        " and Bayes' rule" if classifier.with_bayes else " alone, which Bayes' rule did not improve"
    )
    report = {
        "about": f"The classes of {len(sets):,} sets, each out of fold, by {method}",
        "columns": ["accuracy", "log_loss"],
        "scores": {
            name: [np.mean(logs.argmax(1) == truth), -logs[np.arange(len(sets)), truth].mean()]
            for name, logs in both.items()
        },
        "classes": list(schema.classes),
        "confusion": [
            confusion_matrix(truth, logs.argmax(1), labels=np.arange(classes)).tolist() for logs in both.values()
        ],
    }
    return dataclasses.replace(record, head=packed(classifier), report=record.report | {"predictions": report})


def with_plain_classifier(record: Any, schema: Schema, rows: Records, labels: np.ndarray, splits: Splits) -> Any:
    """Without Bayes' rule and without a report, for the flow of a table's numbers."""
    order = splits.distinct[:MOST_SETS]
    no_likelihoods = np.zeros(0, int), np.zeros((0, len(schema.classes)))
    classifier, _ = SetClassifier.fit(schema.columns, rows.take(order), labels[order], *no_likelihoods)
    return dataclasses.replace(record, head=packed(classifier))


def class_shares(record: Any, rows: Callable[[], Any], likelihoods: Callable[[], Any]) -> tf.Tensor:
    """In the order of the sorted classes."""
    return tf.gather(shares_by_label(record, rows, likelihoods), np.argsort(record.classes), axis=1)
