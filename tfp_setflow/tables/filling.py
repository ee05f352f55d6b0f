"""Answers about the cells of a table that are not known, given all that are."""

from collections.abc import Sequence

import numpy as np

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.tables.row_sampling import DrawOptions
from tfp_setflow.tables.table_model import ModelPart, TableModel, draw_cells, laws_of_cells, score_cells


def summarized(
    model: TableModel, sets: TableSets, statistic: str, levels: Sequence[float]
) -> tuple[TableSets, dict[str, np.ndarray]]:
    """With each unknown cell's "mean" or "likeliest" value; and by name, such numbers' quantiles [rows, levels]."""
    rows, quantiles = _summarized_part(model.part(sets, is_own=False), statistic, levels)
    own, own_quantiles = _summarized_part(model.part(sets, is_own=True), statistic, levels)
    quantiles |= {name: of_sets[sets.rows.owner] for name, of_sets in own_quantiles.items()}
    return TableSets(rows, own), quantiles


def drawn(model: TableModel, sets: TableSets, seed: int, with_gaps: bool) -> TableSets:
    """With one joint draw of the unknown cells: the own columns first, and then the rows."""
    if not sets.own.is_known.all():
        sets = sets._replace(own=_drawn_part(model.part(sets, is_own=True), 2 * seed + 1, with_gaps))
    if not sets.rows.is_known.all():
        sets = sets._replace(rows=_drawn_part(model.part(sets, is_own=False), 2 * seed, with_gaps))
    return sets


def completed(model: TableModel, sets: TableSets, count: int, seed: int) -> TableSets:
    """`count` new rows of each set, drawn jointly, with any of its own columns that were not known."""
    own = Records.of(draw_cells(*model.part(sets, is_own=True), ~sets.own.is_known, 2 * seed + 1, DrawOptions()))
    blank = Records.unknown(np.full(len(own.sizes), count), sets.rows.values.shape[1])
    rows, is_new = sets.rows.followed_by(blank)
    is_wanted = ~rows.is_known & is_new[:, None]
    values = draw_cells(*model.part(TableSets(rows, own), is_own=False), is_wanted, 2 * seed, DrawOptions())
    return TableSets(Records.of(values[is_new], blank.sizes), own)


def next_log_prob(model: TableModel, sets: TableSets, candidates: Records) -> np.ndarray:
    """Of each of the candidates [rows], which are grouped as the sets are, as the next row of its set."""
    rows, is_new = sets.rows.followed_by(candidates)
    is_seen = ~is_new & rows.is_known.any(1)
    terms = score_cells(*model.part(TableSets(rows, sets.own), is_own=False), in_sequence=False, is_seen=is_seen)
    return terms[is_new].sum(1, dtype=float)


def _summarized_part(part: ModelPart, statistic: str, levels: Sequence[float]) -> tuple[Records, dict[str, np.ndarray]]:
    is_known = part.cells.is_known
    values = part.cells.values.copy()
    quantiles = {}
    for at in np.flatnonzero(~is_known.all(0)).tolist():
        column = part.model.columns[at]
        # A category whose text the model hides can be filled in only if the data says what it is called.
        is_named = np.isin(np.arange(len(column.categories)), values[is_known[:, at], at])
        if len(levels) and not column.is_listed:
            quantiles[column.name] = np.repeat(values[:, [at]], len(levels), 1)
        for rows, laws in laws_of_cells(*part, at):
            values[rows, at] = laws.typical(statistic, is_named)
            if column.name in quantiles:
                quantiles[column.name][rows] = laws.quantiles(levels)
    return Records.of(values, part.cells.sizes), quantiles


def _drawn_part(part: ModelPart, seed: int, with_gaps: bool) -> Records:
    """A column at a time, each given all that is known by then."""
    model, cells, conditions = part
    for at in np.flatnonzero(~cells.is_known.all(0)):
        is_wanted = ~cells.is_known & (np.arange(len(model.columns)) == at)
        values = draw_cells(model, cells, conditions, is_wanted, seed, DrawOptions(with_gaps=with_gaps))
        cells = Records(values, cells.is_known | is_wanted, cells.sizes)
    return cells
