"""Applies a model's rules to all sets of a table at once, in NumPy. A served model sees each set alone, and cannot.

A model stores the name of each code that three sets have, and new sets get only those codes. With any other code, all
rows of one answer get the same name, which is the one that the user's table has with it, if any.
"""

import numpy as np
import pandas as pd

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.rules.lookups import Lookup
from tfp_setflow.rules.table import TableValues
from tfp_setflow.tables.keeping.rulebook import Rulebook


def broken_rules(rulebook: Rulebook, schema: Schema, sets: TableSets) -> np.ndarray:
    """[rows]: the rules that each row breaks, as one text, which is empty if it keeps them all."""
    if not rulebook.texts:
        return np.full(len(sets.rows.owner), "", object)
    return rulebook.broken_texts(TableValues.of_sets(sets, schema, rulebook.precisions))


def with_new_keys_agreeing(rulebook: Rulebook, schema: Schema, filled: TableSets, given: TableSets) -> TableSets:
    """A key that the model does not store fixes the value that a `given` row has with it, or else the median one."""
    lookups = [lookup for lookup in rulebook.of_kind(Lookup) if not lookup.is_of_gaps]
    if not lookups:
        return filled
    table = TableValues.of_sets(filled, schema, rulebook.precisions)
    known = TableValues.of_sets(given, schema, rulebook.precisions)
    for lookup in lookups:
        keys, values = lookup.cells(table)
        stored, entries = rulebook.table_of(lookup)
        is_new = np.isnan(known[lookup.fixed]) & ~np.isnan(keys + values) & ~np.isin(keys, stored[~np.isnan(entries)])
        of_given = pd.Series(known[lookup.fixed]).groupby(keys).first()
        of_filled = pd.Series(values).groupby(keys).quantile(0.5, "lower")
        values[is_new] = of_given.fillna(of_filled).reindex(keys[is_new])

    rows = filled.rows.values.copy()
    own = filled.own.values.copy()
    own_names = [column.name for column in schema.set_columns]
    for name in {rulebook.spelled(lookup.fixed) for lookup in lookups}:
        if name in own_names:
            cells, values = own[:, own_names.index(name)], table[name][table.starts]
        else:
            cells, values = rows[:, schema.names.index(name)], table[name]
        np.copyto(cells, values, where=~np.isnan(values))
    return TableSets(
        Records(rows, filled.rows.is_known, filled.rows.sizes), Records(own, filled.own.is_known, filled.own.sizes)
    )
