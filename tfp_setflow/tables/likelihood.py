"""The log-likelihood of whole sets under the model of a table."""

import numpy as np

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.tables.table_model import TableModel


def class_log_likelihoods(model: TableModel, sets: TableSets) -> np.ndarray:
    """Each set's log-likelihood under each class, [sets, classes]."""
    own = Records(sets.own.values.copy(), sets.own.is_known.copy(), sets.own.sizes)
    own.is_known[:, 0] = True
    scores = []
    for label in range(len(model.schema.classes)):
        own.values[:, 0] = label
        scores.append(log_likelihood(model, TableSets(sets.rows, own)))
    return np.transpose(scores)


def log_likelihood(model: TableModel, sets: TableSets) -> np.ndarray:
    """Of each set, given its label."""
    rows, own = model.log_prob(sets)
    return rows.sum(1) + own[:, len(model.schema.features) :].sum(1, dtype=float)
