"""Anomaly scores of a table's sets and of their rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.models.folds import IN_SAMPLE
from tfp_setflow.models.sets.framing import Framing
from tfp_setflow.models.tables.fitted_table import FittedTable, fingerprints
from tfp_setflow.models.tables.table_model import TableModel, score_cells
from tfp_setflow.queries import filling
from tfp_setflow.queries.anomalies import NO_REFERENCE, Anomalies, tabulated
from tfp_setflow.queries.calibration import Reference, chosen_for_reference
from tfp_setflow.queries.oddity import Cells, Oddity, statistics_of, usual_rows, wild_rows
from tfp_setflow.queries.spacing import SpacingScale, repetition


def find_anomalies(model: FittedTable, sets: TableSets, ordinary: TableSets | None) -> Anomalies:
    """Against the model's own reference, unless there are `ordinary` sets."""
    if ordinary is not None:
        ordinary = ordinary.take(chosen_for_reference(len(ordinary.rows.sizes)))
        spacing = spacing_of(model.schema, ordinary.rows)
        oddities, _ = out_of_fold(model, ordinary, lambda fit, own: measure(fit, spacing, own))
        reference = Reference.of(spacing, oddities, model.schema)
    elif model.record.reference:
        reference = Reference.from_dict(model.record.reference)
    else:
        raise ValueError(NO_REFERENCE)
    oddities, folds = out_of_fold(model, sets, lambda fit, own: measure(fit, reference.spacing, own))
    return tabulated(reference, oddities, folds, ordinary is None)


def out_of_fold(
    model: FittedTable, sets: TableSets, ask: Callable[[TableModel, TableSets], Any]
) -> tuple[list[Any], list[int | None]]:
    """The answer for each set, of a fit that did not train on it if there is one; and its fold."""
    answers: dict[int, Any] = {}
    folds = list(map(model.record.folds.get, fingerprints(sets)))
    places = np.array([IN_SAMPLE if fold is None else fold for fold in folds])
    for fold in np.unique(places).tolist():
        at = np.flatnonzero(places == fold)

        def ask_these(fit: TableModel, at: np.ndarray = at) -> Any:
            return ask(fit, sets.take(at))

        found = ask_these(model) if fold == IN_SAMPLE else model.without_fold(fold, ask_these)
        answers.update(zip(at.tolist(), found, strict=True))
    return [answers[at] for at in range(len(folds))], folds


def log_likelihood(model: TableModel, sets: TableSets) -> np.ndarray:
    """Of each set, given its label."""
    rows, own = model.log_prob(sets)
    return rows.sum(1) + own[:, len(model.schema.features) :].sum(1, dtype=float)


def class_log_likelihoods(model: TableModel, sets: TableSets) -> np.ndarray:
    """[sets, classes]"""
    own, scores = Records(sets.own.values.copy(), sets.own.is_known.copy(), sets.own.sizes), []
    for label in range(len(model.schema.classes)):
        own.values[:, 0], own.is_known[:, 0] = label, True
        scores.append(log_likelihood(model, TableSets(sets.rows, own)))
    return np.transpose(scores)


def measure(model: TableModel, spacing: SpacingScale, sets: TableSets) -> list[Oddity]:
    """What a file lacks is drawn from the model first, so that its sets compare with a reference that had it all."""
    given, scores, sets = sets, log_likelihood(model, sets), filling.drawn(model, sets, 0, with_gaps=True)
    rows, cuts, width, labelled = sets.rows, sets.rows.starts[1:], sets.rows.values.shape[1], len(model.schema.features)
    cells, is_seen = -model.row_log_prob(sets, False), np.ones(len(rows.values), bool)
    asides = [wild_rows(own, width) for own in np.split(cells.sum(1, dtype=float), cuts)]
    is_seen[np.concatenate(list(map(np.add, rows.starts, asides)))] = False
    if len(again := np.unique(rows.owner[~is_seen])):
        theirs = rows.rows_of(again)
        cells[theirs] = -model.row_log_prob(sets.take(again), False, is_seen[theirs])
    surprises = np.split(cells.sum(1, dtype=float), cuts)
    are_usual = list(map(usual_rows, surprises, asides))
    usual = rows.showing(np.concatenate(are_usual)[:, None])
    embeddings, shifts = model.embed(TableSets(usual, sets.own)), np.abs(model.shifts(usual)).max(1)
    own_cells, own_surprises = np.zeros((len(scores), 0)), scores * np.nan
    if model.schema.set_columns:
        own_surprises = (own_cells := -score_cells(*model.part(sets, is_own=True), False)[:, :-1]).sum(1)
    owns = np.stack([sets.own.values[:, :-1], np.where(given.own.is_known[:, :-1], own_cells, np.nan)], 1)
    measured, whole = (
        np.split(each, cuts) for each in (_measured(model.schema, rows), np.nan_to_num(rows.values, nan=np.inf))
    )
    oddities = []
    for at, own in enumerate(surprises):
        spaced = spacing.measure(measured[at]) if spacing.units else (np.nan, np.nan)
        statistics = [*statistics_of(own, embeddings[at], width, *spaced), own_surprises[at], shifts[at]]
        part, label = slice(rows.starts[at], rows.starts[at] + len(own)), labelled and int(sets.own.values[at, 0])
        shown = Cells(rows.values[part], given.rows.is_known[part], are_usual[at], label, cells[part], owns[at])
        oddities.append(Oddity(np.array(statistics), repetition(whole[at]), own, float(scores[at]), cells=shown))
    return oddities


def spacing_of(schema: Schema, rows: Records) -> SpacingScale:
    measured = _measured(schema, rows)
    return (
        SpacingScale.of(np.split(measured, rows.starts[1:]), Framing(None, None))
        if measured.size
        else SpacingScale([], [], 0)
    )


def _measured(schema: Schema, rows: Records) -> np.ndarray:
    """The numbers that had no gaps in the fit. A later gap stands at its set's mean."""
    values = rows.values[:, [not (column.is_listed or column.has_gaps) for column in schema.columns]]
    means = rows.totals(np.nan_to_num(values)) / np.maximum(rows.totals(~np.isnan(values)), 1)
    return np.where(np.isnan(values), means[rows.owner], values)
