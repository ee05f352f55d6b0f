"""Answers about the cells of a table that are not known, given all that are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.io.table_formats import require_few_values
from tfp_setflow.tables.arrangement import MOST_SEEN
from tfp_setflow.tables.row_sampling import DrawOptions
from tfp_setflow.tables.table_model import ModelPart, TableModel, draw_cells, laws_of_cells, score_cells


class Summaries(NamedTuple):
    """What to tell of the law of each cell that is not known."""

    statistic: str = "mean"  # or "likeliest": a number's typical value
    levels: Sequence[float] = ()  # of a number's quantiles
    probabilities: bool = False  # whether a category's are wanted


def summarized(model: TableModel, sets: TableSets, asked: Summaries) -> tuple[TableSets, dict[str, np.ndarray]]:
    """With each unknown cell's typical value; and by their names, the details of the columns that have such cells.

    A number's details are its quantiles [rows, levels], and a category's its probabilities [rows, categories].
    """
    rows, details = _summarized_part(model.part(sets, is_own=False), asked)
    own, own_details = _summarized_part(model.part(sets, is_own=True), asked)
    details |= {name: of_sets[sets.rows.owner] for name, of_sets in own_details.items()}
    return TableSets(rows, own), details


def forecast(
    model: TableModel, sets: TableSets, time_column: int, times: np.ndarray, asked: Summaries
) -> tuple[TableSets, dict[str, np.ndarray]]:
    """As `summarized`, of a new row of each set at each of its `times` [sets, count]."""
    count = times.shape[1]
    values = np.full((times.size, sets.rows.values.shape[1]), np.nan)
    values[:, time_column] = times.ravel()
    new = Records.of(values, np.full(len(times), count)).without_gaps()
    rows, is_new = _latest(sets.rows, time_column).followed_by(new)
    filled, details = _summarized_part(model.part(TableSets(rows, sets.own), is_own=False), asked)
    details.pop(model.schema.names[time_column], None)  # Earlier rows may lack their time.
    of_new_rows = {name: of_rows[is_new] for name, of_rows in details.items()}
    return TableSets(Records.of(filled.values[is_new], new.sizes), sets.own), of_new_rows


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


def _latest(rows: Records, time_column: int) -> Records:
    """Of each set, as many of its last rows as a model sees."""
    newest_first = np.lexsort([-rows.values[:, time_column], rows.owner])
    in_order = Records(rows.values[newest_first], rows.is_known[newest_first], rows.sizes)
    return in_order.take(slice(None), np.minimum(rows.sizes, MOST_SEEN))


def _summarized_part(part: ModelPart, asked: Summaries) -> tuple[Records, dict[str, np.ndarray]]:
    is_known = part.cells.is_known
    values = part.cells.values.copy()
    details: dict[str, np.ndarray] = {}
    for at in np.flatnonzero(~is_known.all(0)).tolist():
        column = part.model.columns[at]
        # A category whose text the model hides can be filled in only if the data says what it is called.
        is_named = np.isin(np.arange(len(column.categories)), values[is_known[:, at], at])
        if len(asked.levels) and not column.is_listed:
            details[column.name] = np.repeat(values[:, [at]], len(asked.levels), 1)
        if asked.probabilities and column.is_listed:
            require_few_values(len(values) * len(column.categories))
            details[column.name] = (values[:, [at]] == np.arange(len(column.categories))).astype(float)
        for rows, laws in laws_of_cells(*part, at):
            values[rows, at] = laws.typical(asked.statistic, is_named)
            if column.name in details:
                details[column.name][rows] = laws.probabilities() if column.is_listed else laws.quantiles(asked.levels)
    return Records.of(values, part.cells.sizes), details


def _drawn_part(part: ModelPart, seed: int, with_gaps: bool) -> Records:
    """A column at a time, each given all that is known by then."""
    model, cells, conditions = part
    for at in np.flatnonzero(~cells.is_known.all(0)):
        is_wanted = ~cells.is_known & (np.arange(len(model.columns)) == at)
        values = draw_cells(model, cells, conditions, is_wanted, seed, DrawOptions(with_gaps=with_gaps))
        cells = Records(values, cells.is_known | is_wanted, cells.sizes)
    return cells
