"""What a `SetDensity` answers when its model is one of a table."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tfp_setflow.anomalies.dated import moves_on
from tfp_setflow.anomalies.reference import Reference, chosen_for_reference
from tfp_setflow.anomalies.results import NO_REFERENCE, Anomalies, tabulated
from tfp_setflow.anomalies.spacing import SpacingScale
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.columns.cells import as_text
from tfp_setflow.columns.privacy import revealed
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.spelling import folded
from tfp_setflow.density import indexing
from tfp_setflow.io import grouped_cells
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_reading import as_grouped, joined_with, read_grouped
from tfp_setflow.io.options import FOLDER
from tfp_setflow.io.sets import SET_COLUMN, SetCollection, read_sets
from tfp_setflow.io.table_formats import require_few_values
from tfp_setflow.models.folds import Answer, by_fold
from tfp_setflow.plots.oddities import plot_odd_sets
from tfp_setflow.sets.answers import class_places, sample_names
from tfp_setflow.tables import filling, given_columns
from tfp_setflow.tables.anomalies import Lacking, measure, spacing_of, with_drawn_cells
from tfp_setflow.tables.fitted_table import FittedTable, fingerprints
from tfp_setflow.tables.frames import completed_frame, echoed, filled_frame
from tfp_setflow.tables.likelihood import class_log_likelihoods, log_likelihood
from tfp_setflow.tables.pictures import draw_report
from tfp_setflow.tables.table_model import TableModel

if TYPE_CHECKING:
    from tfp_setflow.density.estimator import SetDensity


class TableAnswers:
    """`FlowAnswers` has the same methods."""

    def __init__(self, estimator: "SetDensity") -> None:
        self._estimator, self._model = estimator, estimator._table
        self._schema, self._record = self._model.schema, self._model.record

    def read(self, X: Any, labels: bool, **changes: Any) -> GroupedTable:
        """What has no header, as an array or a cloud, holds the table's numbers in their order."""
        if isinstance(X, GroupedTable):
            return X
        estimator, names, numbers = self._estimator, self._names(), self._record.numbers
        wanted = [names[name] for name in self._schema.names if name in names]
        options = dataclasses.replace(estimator._options(wanted, labels), **changes)
        if isinstance(X, SetCollection) or not (found := read_grouped(X, options, estimator.set_table)):
            if not numbers:
                raise ValueError(
                    f"this model reads tables with a header, which has names such as {self._schema.names[0]}"
                )
            label = options.label if options.label == FOLDER else None
            options = dataclasses.replace(
                options, columns=tuple(names.get(name, name) for name in numbers), label=label
            )
            sets = X if isinstance(X, SetCollection) else read_sets(X, options)
            if sets.array_width not in (None, len(numbers)):
                raise ValueError(f"the arrays have {sets.array_width} columns, but the model takes {len(numbers)}")
            found = joined_with(as_grouped(sets, options.columns), estimator.set_table, options)
            found = found.with_own(label, [each.label for each in sets.sets]) if label else found
        return estimator._noted(found)

    def score_samples(self, X: Any, y: Any) -> np.ndarray:
        return log_evidence(self._model, self._sets(X, y))

    def anomalies(self, data: GroupedTable, y: Any, reference: Any) -> Anomalies:
        ordinary = None if reference is None else self._sets(reference, y if np.ndim(y) == 0 else None)
        return find_anomalies(self._model, self._sets(data, y), ordinary)

    def sample(self, count: int, size: int | None, y: Any, given: Any, seed: int) -> pd.DataFrame:
        own = given_columns.read_given(self._model, given, count)
        if size:
            own.values[:, -1], own.is_known[:, -1] = size, True
        if (classes := self._schema.classes) and (y is not None or not own.is_known[:, 0].any()):
            own.values[:, 0] = class_places(
                classes, [None] * count, np.resize(classes, count) if y is None else y, True
            )
            own.is_known[:, 0] = True
        own = self._model.sample_own(own, seed)
        require_few_values(int(own.values[:, -1].sum()) * len(self._schema.order))
        labels = own.values[:, 0].astype(int) if classes else None
        names = pd.Series(sample_names(count, classes, labels))
        if not classes and self._record.set_dtype in ("str", "object", "category"):
            names = names.astype(str).astype(self._record.set_dtype)
        sets = self._model.sample_rows(own, seed)
        return grouped_cells.as_frame(_with_given_names(self._schema, given), sets, self._set_column(), names)

    def complete(self, data: GroupedTable, count: int, y: Any, seed: int) -> pd.DataFrame:
        sets = self._sets(data, y)
        new = filling.completed(self._model, sets, count, seed)
        return completed_frame(data, self._schema, self._names(), new, self._set_column())

    def fill(
        self, X: Any, y: Any, statistic: str, levels: Sequence[float], draws: int | None, seed: int
    ) -> pd.DataFrame:
        data = self.read(X, y is None, drop_gaps=False)
        y = indexing.in_order_of_sets(y, X, data, self._estimator.set_column) if self._schema.classes else y
        require_few_values((draws or 1) * len(data.owner) * len(self._schema.order))
        sets, names = self._sets(data, y).without_gaps(), self._names()
        frame_of = functools.partial(filled_frame, data, self._schema, names)
        if not draws:
            return frame_of(*filling.summarized(self._model, sets, statistic, levels), levels)
        seeds = np.random.default_rng(seed).integers(2**31, size=draws).tolist()
        tables = [frame_of(filling.drawn(self._model, sets, each, with_gaps=False), {}, ()) for each in seeds]
        table = pd.concat(tables)
        table.insert(0, "draw", np.repeat(np.arange(1, draws + 1), len(tables[0])), allow_duplicates=True)
        return table

    def rank(self, query: Any, candidates: Any, y: Any) -> pd.DataFrame:
        given, offered = (self.read(each, False, set_column=None) for each in (query, candidates))
        sets = self._sets(given.as_one_set(), y, is_loose=True)
        rows = self._sets(offered.as_one_set(), None, is_loose=True).rows
        is_label = np.arange(sets.own.values.shape[1]) < len(self._schema.features)
        anyone = TableSets(Records.unknown(np.ones(1, int), rows.values.shape[1]), sets.own.showing(is_label))
        scores = filling.next_log_prob(self._model, sets, rows) - filling.next_log_prob(self._model, anyone, rows)
        shown = [name for own, name in self._names().items() if own in self._schema.names and offered.has(name).any()]
        cells = {name: echoed(offered, name) for name in shown}
        table = pd.concat([pd.DataFrame({"score": scores, **offered.places}), pd.DataFrame(cells)], axis=1)
        return indexing.by_row(table, candidates, offered)

    def transform(self, X: Any, y: Any) -> np.ndarray:
        """What a file lacks is filled in first."""
        sets = self._sets(X, y)
        is_whole = sets.rows.is_known.all() and sets.own.is_known[:, len(self._schema.features) :].all()
        return self._model.embed(*(sets if is_whole else filling.summarized(self._model, sets, "mean", ())[0])).numpy()

    def class_log_likelihoods(self, data: GroupedTable) -> np.ndarray:
        return class_log_likelihoods(self._model, self._sets(data, self._schema.classes[0]))

    def rows(self, data: GroupedTable) -> Records:
        names = {own: name for own, name in self._names().items() if own in self._schema.names}
        lacking = [own for own in self._schema.names if own not in names or not data.has(names[own]).all()]
        if lacking:
            raise ValueError(
                f"the data lacks {', '.join(lacking)}, which the predictions need: add that, or fit a model of the "
                "`columns` that it has"
            )
        return grouped_cells.read_table_sets(data, self._schema, names).rows

    def plot_anomalies(self, data: GroupedTable, found: pd.DataFrame) -> Figure:
        return plot_odd_sets(self._schema.columns, self._sets(data, None, is_loose=True).rows, found)

    def plot_report(self, X: Any, y: Any) -> dict[str, Figure]:
        return draw_report(self._model, self._sets(X, y))

    def _names(self) -> dict[str, str]:
        """A table's name for each column that is to be read. `columns` may name some of them, or rename the numbers."""
        schema, chosen = self._schema, self._estimator.columns
        names = {column.name: column.name for column in (*schema.columns, *schema.own_columns)}
        label = {schema.features[0].name: self._estimator.label} if schema.features and self._estimator.label else {}
        if chosen is None or list(chosen) == self._record.parameters["columns"]:
            return names | label
        asked, known = set(map(folded, chosen)), set(map(folded, names))
        for renamed in (self._record.numbers, schema.names):
            if len(renamed) == len(chosen) and not asked & (known - set(map(folded, renamed))):
                return names | dict(zip(renamed, chosen, strict=True)) | label
        if not asked <= known:
            raise ValueError(
                f"`columns` must name some of {', '.join(names)}, or rename {', '.join(self._record.numbers)}"
            )
        return {name: name for name in names if folded(name) in asked} | label

    def _sets(self, X: Any, y: Any, is_loose: bool = False) -> TableSets:
        """`is_loose`: the rows need not be of one set, so nothing is said of own columns."""
        data, names, schema = self.read(X, y is None), self._names(), self._schema
        label = names.pop(schema.features[0].name, None) if schema.features else None
        sets = grouped_cells.read_table_sets(data, schema, names, warns=not is_loose)
        if schema.features and y is not None:
            sets.own.values[:, 0], sets.own.is_known[:, 0] = class_places(schema.classes, data.names, y, True), True
        elif label and not is_loose:
            told = np.flatnonzero((texts := grouped_cells.each_sets_text(data, label)) != "")
            sets.own.values[told, 0] = class_places(schema.classes, [data.names[at] for at in told], texts[told], False)
            sets.own.is_known[told, 0] = True
        lacking = [
            own
            for own, name in names.items()
            if not data.has(name).all() and not (is_loose and own not in schema.names)
        ]
        if lacking:
            self._estimator._say(f"The data lacks {', '.join(lacking)}, so the model goes by its other columns.")
        return sets

    def _set_column(self) -> str:
        return self._estimator.set_column or SET_COLUMN + "_name" * (SET_COLUMN in self._schema.order)


def _with_given_names(schema: Schema, given: Any) -> Schema:
    """A model does not hold a rare category's text, so it is written as it was `given`."""
    if given is None:
        return schema
    texts = {folded(str(name)): as_text(pd.Series(np.ravel(values))) for name, values in given.items()}
    own_columns = tuple(
        revealed(column, texts[folded(column.name)]) if column.hidden and folded(column.name) in texts else column
        for column in schema.own_columns
    )
    return dataclasses.replace(schema, own_columns=own_columns)


def find_anomalies(model: FittedTable, sets: TableSets, ordinary: TableSets | None) -> Anomalies:
    """Against the model's own reference, unless there are `ordinary` sets.

    A column that either of those two lacks is taken from both, so that they are measured alike.
    """
    lacking = Lacking.of(sets) if ordinary is None else Lacking.of(sets, ordinary)

    def measured(spacing: SpacingScale, sets: TableSets) -> tuple[AnomalyStatistics, list[int | None]]:
        parts, places, folds = _out_of_fold(model, sets, lambda fit, own: measure(fit, spacing, own, lacking))
        return AnomalyStatistics.joined(parts, places), folds

    if ordinary is not None:
        ordinary = ordinary.take(chosen_for_reference(len(ordinary.rows.sizes)))
        spacing = spacing_of(model.schema, with_drawn_cells(model, ordinary, lacking).rows)
        reference = Reference.of(spacing, measured(spacing, ordinary)[0], model.schema)
    elif model.record.reference:
        reference = Reference.from_dict(model.record.reference)
        _require_judged_columns(model.schema, lacking, reference.spacing.hides_dates)
    else:
        raise ValueError(NO_REFERENCE)
    return tabulated(reference, *measured(reference.spacing, sets), ordinary is None)


def _require_judged_columns(schema: Schema, lacking: Lacking, hides_dates: bool) -> None:
    """A set with drawn cells is not like a whole one, and a stored reference cannot be measured again without them."""
    is_lacking = [*lacking.of_rows, *lacking.own[len(schema.features) : -1]]
    absent = itertools.compress((*schema.columns, *schema.own_columns), is_lacking)
    names = [repr(column.name) for column in absent if not (hides_dates and moves_on(column))]
    if names:
        raise ValueError(
            f"the data lacks {', '.join(names)}, which the model's reference had, so its p-values would be wrong: "
            "add what it lacks, or pass ordinary sets as `reference`, or fit a model of the `columns` that it has"
        )


def log_evidence(model: FittedTable, sets: TableSets) -> np.ndarray:
    """The `log_prob` of `find_anomalies`, without the rest."""
    parts, places, _ = _out_of_fold(model, sets, log_likelihood)
    return np.concatenate(parts)[np.argsort(places)]


def _out_of_fold(
    model: FittedTable, sets: TableSets, ask: Callable[[TableModel, TableSets], Answer]
) -> tuple[list[Answer], np.ndarray, list[int | None]]:
    """What `by_fold` gives, and each set's fold."""
    folds = list(map(model.record.folds.get, fingerprints(sets, model.record.ignored_bits)))
    return *by_fold(model, folds, lambda fit, at: ask(fit, sets.take(at))), folds
