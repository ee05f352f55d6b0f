"""Makes all values that fill a table's gaps keep its rules together. Python and a served graph both run this."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import Rows
from tfp_setflow.rules.lookups import Lookup
from tfp_setflow.tables.row_model import RowModel
from tfp_setflow.tables.table_model import TableModel


class Proposal(NamedTuple):
    """For the gaps of one of a table's two models."""

    cells: Rows  # Those that are not known hold the proposed values.
    rankings: Mapping[int, tf.Tensor | np.ndarray]  # by column: how well each category would do, [rows, categories]


def agreed_values(model: TableModel, rows: Proposal, own: Proposal) -> tuple[tf.Tensor, tf.Tensor]:
    """The values of the rows and of the own columns, each as near to its proposal as the rules allow.

    An own column that fixes cells of the rows comes before those. One that only bounds them comes after them, since
    it can always make room.
    """
    rulebook = model.rulebook
    if not rulebook.texts:
        return rows.cells.values, own.cells.values
    fixing = {name for rule in (*rulebook.formulas, *rulebook.of_kind(Lookup)) for name in rulebook.names(rule)}
    comes_first = np.array([column.name in fixing for column in model.own_model.columns])

    own_values = settled_values(model.own_model, own, model.own_condition(rows.cells).outer)
    first = Rows(own_values, own.cells.is_known | comes_first, own.cells.owner)
    row_values = settled_values(model.row_model, rows, model.row_condition(first, with_size=False).outer)
    filled = Rows(row_values, tf.ones_like(rows.cells.is_known), rows.cells.owner)
    return row_values, settled_values(model.own_model, own._replace(cells=first), model.own_condition(filled).outer)


def settled_values(model: RowModel, proposal: Proposal, outer: tf.Tensor) -> tf.Tensor:
    """Of one of the two models."""
    settler = model.graphs.settler
    if settler is None:
        return proposal.cells.values
    return settler.settled_table(proposal.cells, outer, model.filling_order, proposal.rankings)
