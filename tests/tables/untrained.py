"""Models of tables that keep rules, with random weights in the place of training."""

import numpy as np

from tfp_setflow.columns.records import Records
from tfp_setflow.io import grouped_cells
from tfp_setflow.io.grouped_reading import read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.rules.parsing import parse_rule
from tfp_setflow.rules.table import TableValues
from tfp_setflow.tables.classical import fit_classical
from tfp_setflow.tables.network import RowSizes
from tfp_setflow.tables.schema import describe_sizes
from tfp_setflow.tables.screening import examples_of
from tfp_setflow.tables.table_model import TableModel


class Untrained:
    """Of a DataFrame whose sets are by `id`. It keeps the rules that are given, and no others."""

    def __init__(self, frame, rules, time_column=None):
        parameters = {"label": None, "columns": None, "time_column": time_column, "rules": rules, "drop_rules": "all"}
        examples = examples_of(self._grouped(frame), None, parameters, {})
        self.rules = rules
        self.schema = examples.schema
        self.sets = examples.sets
        row_sizes = RowSizes(8, 1, 2, 1, has_neighbors=True, keeps_to_range=True)
        own_sizes = RowSizes(8, 1, 2, keeps_to_range=True)
        size = describe_sizes(self.sets.rows.sizes)
        self.model = TableModel(self.schema, size, row_sizes, own_sizes, examples.rulebook)
        clock = examples.rulebook.clock
        _shake(self.model.row_model, self.sets.rows, self.schema.names.index(clock) if clock else -1)
        _shake(self.model.own_model, self.sets.own, -1)

    def read(self, frame):
        return grouped_cells.read_table_sets(self._grouped(frame), self.schema)

    def frame(self, sets):
        return grouped_cells.as_frame(self.schema, sets, "id", list(range(len(sets.rows.sizes))))

    def broken(self, sets):
        """How many rows break each rule that any does, by the checker of `compare`."""
        real = TableValues.read(self._grouped(self.frame(self.sets)), self.schema)
        values = real.read_alike(self._grouped(self.frame(sets)))
        counts = {rule: int(parse_rule(rule).broken(values).sum()) for rule in self.rules}
        return {rule: count for rule, count in counts.items() if count}

    @staticmethod
    def _grouped(frame):
        return read_grouped(frame, ReadOptions(set_column="id", is_for_fit=True))


def _shake(model, records, order_column):
    rng = np.random.default_rng(0)
    as_in_model = Records.of(records.values[:, model.table_indices], records.sizes)
    conditions = np.zeros((len(records.sizes), model.condition_size), np.float32)
    model.start_from(
        fit_classical(model.scales, as_in_model, conditions, model.order_with(order_column), 2, True), order_column
    )
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.1, weight.shape))
