"""Answers about the cells of a table that are not known, given all that are."""

from collections.abc import Sequence

import numpy as np

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.tables.row_passes import Drawing
from tfp_setflow.tables.table_model import TableModel, draw_cells, laws_of_cells


def summarized(
    model: TableModel, sets: TableSets, statistic: str, levels: Sequence[float]
) -> tuple[TableSets, dict[str, np.ndarray]]:
    """With each unknown cell's "mean" or "likeliest" value; and the quantiles of the numbers that had such cells."""
    filled, quantiles = [], {}
    for is_own in (False, True):
        part, records, conditions = model.part(sets, is_own)
        values = records.values.copy()
        for at in np.flatnonzero(~records.is_known.all(0)).tolist():
            column, spread = part.columns[at], np.repeat(values[:, [at]], len(levels), 1)
            is_named = np.isin(np.arange(len(column.categories)), values[records.is_known[:, at], at])
            for rows, laws in laws_of_cells(part, records, conditions, at):
                values[rows, at] = laws.typical(statistic, is_named)
                if len(levels) and not column.is_listed:
                    spread[rows] = laws.quantiles(levels)
                    quantiles[column.name] = spread
            if is_own and column.name in quantiles:
                quantiles[column.name] = spread[sets.rows.owner]
        filled.append(Records.of(values, records.sizes))
    return TableSets(*filled), quantiles


def drawn(model: TableModel, sets: TableSets, seed: int, with_gaps: bool) -> TableSets:
    """With one joint draw of the unknown cells: a column at a time, each given all that is known by then."""
    for is_own in (True, False):
        if (sets.own if is_own else sets.rows).is_known.all():
            continue
        part, records, conditions = model.part(sets, is_own)
        for at in np.flatnonzero(~records.is_known.all(0)):
            is_wanted = ~records.is_known & (np.arange(len(part.columns)) == at)
            values = draw_cells(part, records, conditions, is_wanted, 2 * seed + is_own, Drawing(with_gaps=with_gaps))
            records = Records(values, records.is_known | is_wanted, records.sizes)
        sets = TableSets(sets.rows, records) if is_own else TableSets(records, sets.own)
    return sets


def completed(model: TableModel, sets: TableSets, count: int, seed: int) -> TableSets:
    """`count` new rows of each set, drawn jointly, with any of its own columns that were not known."""
    part, own, summaries = model.part(sets, is_own=True)
    own = Records.of(draw_cells(part, own, summaries, ~own.is_known, 2 * seed + 1, Drawing()))
    new = Records.unknown(np.full(len(own.sizes), count), sets.rows.values.shape[1])
    rows, is_new = sets.rows.followed_by(new)
    values = draw_cells(
        *model.part(TableSets(rows, own), is_own=False), ~rows.is_known & is_new[:, None], 2 * seed, Drawing()
    )
    return TableSets(Records.of(values[is_new], new.sizes), own)


def next_log_prob(model: TableModel, sets: TableSets, candidates: Records) -> np.ndarray:
    """Of each of the candidates [rows], which are grouped as the sets are, as the next row of its set."""
    rows, is_new = sets.rows.followed_by(candidates)
    is_seen = ~is_new & rows.is_known.any(1)
    return model.row_log_prob(TableSets(rows, sets.own), False, is_seen)[is_new].sum(1, dtype=float)
