"""The probabilities of a set's classes. Every way of asking for them ends here."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.density.classifier import SetClassifier
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.models.packing import unpacked
from tfp_setflow.sets.batches import as_ragged
from tfp_setflow.sets.fitted_flow import FittedFlow
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.tables import likelihood
from tfp_setflow.tables.fitted_table import FittedTable


def shares_by_label(record: DensityRecord, rows: Callable[[], Any], likelihoods: Callable[[], Any]) -> tf.Tensor:
    """[sets, classes]. A model of format 1, or one that was trained by hand, has only Bayes' rule."""
    if record.head:
        return SetClassifier.from_dict(unpacked(record.head)).shares(rows(), likelihoods)
    return tf.nn.softmax(tf.cast(likelihoods(), tf.float64) + np.log(record.class_sizes))


def calibrated_shares(model: SetFlow, sets: Any) -> np.ndarray | None:
    """What `SetDensity.predict_proba` gives for the sets, in the order of the labels; None without a classifier.

    The flow of a table's numbers asks the model of that table, unless the rows have other columns too.
    """
    if not isinstance(model, FittedFlow):
        return None
    ragged = as_ragged(sets, model.entity_size)
    rows = Records.of(ragged.values.numpy(), ragged.row_lengths().numpy())
    if model.table and model.table.record.head and sorted(model.table.schema.names) == sorted(model.columns):
        return _shares_of_table(model, model.table, rows)
    if not model.record.head:
        return None
    framed = Records.of(model.framing.apply(ragged).values.numpy(), rows.sizes)
    shares = shares_by_label(
        model.record, lambda: framed, lambda: class_log_likelihoods(model, ragged, bayes_samples(model))
    )
    return shares.numpy()


def bayes_samples(flow: SetFlow) -> int:
    """Of z, in the bounds that a classifier is calibrated on."""
    return 1 if flow.is_surface else 4


def class_log_likelihoods(model: SetFlow, sets: Any, importance_samples: int) -> np.ndarray:
    """Each set's log-likelihood under each class, [sets, classes]."""
    sets = as_ragged(sets, model.entity_size)
    scores = [model.log_prob(sets, label, importance_samples=importance_samples) for label in range(model.num_classes)]
    remote = np.flatnonzero(np.isinf(scores).all(0))
    if len(remote):
        raise ValueError(f"set {remote[0]} is too far from every class to be classified")
    return np.transpose(scores)


def _shares_of_table(flow: FittedFlow, table: FittedTable, rows: Records) -> np.ndarray:
    rows = Records.of(rows.values[:, [flow.columns.index(name) for name in table.schema.names]], rows.sizes)
    own = Records.unknown(np.ones(len(rows.sizes), int), len(table.schema.set_columns) + 1)
    own.values[:, -1] = rows.sizes
    own.is_known[:, -1] = True
    shares = shares_by_label(
        table.record, lambda: rows, lambda: likelihood.class_log_likelihoods(table, TableSets(rows, own))
    ).numpy()
    return shares[:, [table.record.classes.index(each) for each in flow.record.classes]]
