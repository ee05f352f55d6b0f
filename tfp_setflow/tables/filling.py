"""Answers about the cells of a table that are not known, given all that are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.segments import Rows
from tfp_setflow.io.table_formats import require_few_values
from tfp_setflow.tables.agreement import Proposal, agreed_values, settled_values
from tfp_setflow.tables.arrangement import MOST_SEEN
from tfp_setflow.tables.keeping.whole_tables import broken_rules, with_new_keys_agreeing
from tfp_setflow.tables.row_sampling import DrawOptions
from tfp_setflow.tables.table_model import ModelPart, TableModel, draw_cells, laws_of_cells, score_cells


class Summaries(NamedTuple):
    """What to tell of the law of each cell that is not known."""

    statistic: str = "mean"  # or "likeliest": a number's typical value
    levels: Sequence[float] = ()  # of a number's quantiles
    probabilities: bool = False  # whether a category's are wanted


class NewRows(NamedTuple):
    sets: TableSets
    details: dict[str, np.ndarray]  # as `summarized` gives them
    broken: np.ndarray  # [rows]: the rules that leave no room for a row, or an empty text


def summarized(model: TableModel, sets: TableSets, asked: Summaries) -> tuple[TableSets, dict[str, np.ndarray]]:
    """With each unknown cell's typical value; and by their names, the details of the columns that have such cells.

    A number's details are its quantiles [rows, levels], and a category's its probabilities [rows, categories].
    """
    own, own_details = _summarized_part(model.part(sets, is_own=True), asked)
    rows, details = _summarized_part(model.part(sets, is_own=False), asked)
    details |= {name: of_sets[sets.rows.owner] for name, of_sets in own_details.items()}
    return _agreed(model, sets, rows, own), details


def forecast(model: TableModel, sets: TableSets, time_column: int, times: np.ndarray, asked: Summaries) -> NewRows:
    """As `summarized`, of a new row of each set at each of its `times` [sets, count]."""
    count = times.shape[1]
    values = np.full((times.size, sets.rows.values.shape[1]), np.nan)
    values[:, time_column] = times.ravel()
    new = Records.of(values, np.full(len(times), count)).without_gaps()
    rows, is_new = _latest(sets.rows, time_column).followed_by(new)
    part = model.part(TableSets(rows, sets.own), is_own=False)
    proposal, details = _summarized_part(part, asked)
    values = settled_values(part.model, proposal, part.condition.outer).numpy()
    details.pop(model.schema.names[time_column], None)  # Earlier rows may lack their time.
    return _new_rows(model, TableSets(rows, sets.own), values, is_new, details)


def drawn(model: TableModel, sets: TableSets, seed: int, with_gaps: bool) -> TableSets:
    """With one joint draw of the unknown cells: the own columns first, and then the rows."""
    given = sets
    if not sets.own.is_known.all():
        sets = sets._replace(own=_drawn_part(model.part(sets, is_own=True), 2 * seed + 1, with_gaps))
    if not sets.rows.is_known.all():
        sets = sets._replace(rows=_drawn_part(model.part(sets, is_own=False), 2 * seed, with_gaps))
    rows, own = (Proposal(_as_tensors(before, after.values), {}) for before, after in zip(given, sets, strict=True))
    return _agreed(model, given, rows, own)


def completed(model: TableModel, sets: TableSets, count: int, seed: int) -> NewRows:
    """`count` new rows of each set, drawn jointly, with any of its own columns that were not known."""
    own = Records.of(draw_cells(*model.part(sets, is_own=True), ~sets.own.is_known, 2 * seed + 1, DrawOptions()))
    blank = Records.unknown(np.full(len(own.sizes), count), sets.rows.values.shape[1])
    rows, is_new = sets.rows.followed_by(blank)
    part = _with_next_times(model.part(TableSets(rows, own), is_own=False), is_new)
    values = draw_cells(*part, ~part.cells.is_known & is_new[:, None], 2 * seed, DrawOptions())
    return _new_rows(model, TableSets(rows, own), values, is_new, {})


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


def _new_rows(
    model: TableModel, given: TableSets, values: np.ndarray, is_new: np.ndarray, details: dict[str, np.ndarray]
) -> NewRows:
    """Of rows that follow the `given` ones. The `values` and the `details` are of both."""
    rows = given.rows
    whole = TableSets(Records(values, rows.is_known | is_new[:, None], rows.sizes), given.own)
    whole = with_new_keys_agreeing(model.rulebook, model.schema, whole, given)
    new = Records.of(whole.rows.values[is_new], np.bincount(rows.owner[is_new]))
    of_new_rows = {name: of_rows[is_new] for name, of_rows in details.items()}
    return NewRows(TableSets(new, given.own), of_new_rows, broken_rules(model.rulebook, model.schema, whole)[is_new])


def _with_next_times(part: ModelPart, is_new: np.ndarray) -> ModelPart:
    """If a set's clock goes by exact steps, its new rows get those that it lacks, and then those that follow."""
    settler = part.model.graphs.settler
    if settler is None or settler.exact_clock is None:
        return part
    values = part.cells.values.copy()
    is_known = part.cells.is_known.copy()
    asked = np.flatnonzero(is_new).astype(np.int32)
    rows = _as_tensors(part.cells, values)
    next_ones = tf.constant(np.full(len(asked), np.inf))
    times = settler.settled_numbers(rows, part.condition.outer, settler.exact_clock, asked, next_ones).numpy()
    is_known[asked, settler.exact_clock] = np.isfinite(times)  # A set that has no time at all has no next one.
    values[asked, settler.exact_clock] = np.where(np.isfinite(times), times, np.nan)
    return part._replace(cells=Records(values, is_known, part.cells.sizes))


def _summarized_part(part: ModelPart, asked: Summaries) -> tuple[Proposal, dict[str, np.ndarray]]:
    is_known = part.cells.is_known
    values = part.cells.values.copy()
    rankings: dict[int, np.ndarray] = {}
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
        if part.model.is_ranked(at):
            rankings[at] = np.zeros((len(values), len(column.categories)))
        for rows, laws in laws_of_cells(*part, at):
            values[rows, at] = laws.typical(asked.statistic, is_named)
            if at in rankings:
                rankings[at][rows] = laws.ranking(is_named)
            if column.name in details:
                details[column.name][rows] = laws.probabilities() if column.is_listed else laws.quantiles(asked.levels)
    return Proposal(_as_tensors(part.cells, values), rankings), details


def _drawn_part(part: ModelPart, seed: int, with_gaps: bool) -> Records:
    """A column at a time, each given all that is known by then."""
    model, cells, condition = part
    for at in model.filling_order:
        is_wanted = ~cells.is_known & (np.arange(len(model.columns)) == at)
        if is_wanted.any():
            values = draw_cells(model, cells, condition, is_wanted, seed, DrawOptions(with_gaps=with_gaps))
            cells = Records(values, cells.is_known | is_wanted, cells.sizes)
    return cells


def _agreed(model: TableModel, given: TableSets, rows: Proposal, own: Proposal) -> TableSets:
    row_values, own_values = agreed_values(model, rows, own)
    filled = TableSets(Records.of(np.array(row_values), given.rows.sizes), Records.of(np.array(own_values)))
    return with_new_keys_agreeing(model.rulebook, model.schema, filled, given)


def _as_tensors(cells: Records, values: np.ndarray) -> Rows:
    return Rows(tf.constant(values), tf.constant(cells.is_known), tf.constant(cells.owner))
