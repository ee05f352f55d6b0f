"""What a `SetDensity` answers when its model is one of a table. `density.protocols.Answers` describes each."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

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
from tfp_setflow.io import grouped_cells
from tfp_setflow.io.classes import Classes, default_set_column, labels_of, sample_names
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_reading import FrameOrPath, as_grouped, joined_with, read_grouped
from tfp_setflow.io.options import FOLDER, ReadOptions
from tfp_setflow.io.sets import SetCollection, read_sets
from tfp_setflow.io.table_formats import require_few_values
from tfp_setflow.models.folds import Answer, OutOfFold, in_order, out_of_fold
from tfp_setflow.plots.anomalies import plot_odd_sets
from tfp_setflow.plots.next_rows import MOST_PLOTTED_SETS, plot_forecast
from tfp_setflow.tables import filling, given_columns, new_sets
from tfp_setflow.tables.anomalies import Lacking, measure, spacing_of, with_drawn_cells
from tfp_setflow.tables.fitted_table import FittedTable
from tfp_setflow.tables.frames import completed_frame, echoed, filled_frame, forecast_frame
from tfp_setflow.tables.keeping.rulebook import joined
from tfp_setflow.tables.keeping.whole_tables import broken_rules
from tfp_setflow.tables.pictures import draw_report
from tfp_setflow.tables.screening import fingerprints
from tfp_setflow.tables.table_model import TableModel
from tfp_setflow.tables.time_steps import TimeStep


class TableAnswers:
    """`options` and `set_table` say how the estimator reads now, and `say` tells its user what was left out."""

    def __init__(
        self, model: FittedTable, options: ReadOptions, set_table: FrameOrPath | None, say: Callable[..., None]
    ) -> None:
        self._model = model
        self._schema = model.schema
        self._record = model.record
        self._options = options
        self._set_table = set_table
        self._say = say

    def read(self, X: object, labels: bool, **changes: Any) -> GroupedTable:
        if isinstance(X, GroupedTable):
            return X
        label = self._options.label if labels else None
        options = dataclasses.replace(self._options, columns=tuple(self._row_names().values()), label=label, **changes)
        data = None if isinstance(X, SetCollection) else read_grouped(X, options, self._set_table)
        data = data or self._read_numbers(X, options)
        self._say(*data.notes)
        return data

    def score_samples(self, data: GroupedTable, y: Classes) -> np.ndarray:
        return in_order(self._out_of_fold(self._sets(data, y), TableModel.score_sets))

    def anomalies(self, data: GroupedTable, y: Classes, ordinary: GroupedTable | None, their_y: Classes) -> Anomalies:
        """A column that the data or the ordinary sets lack is taken from both, so that they are measured alike."""
        sets = self._sets(data, y)
        if ordinary is None:
            lacking = Lacking.of(sets)
            reference = self._own_reference(lacking)
        else:
            usual = self._sets(ordinary, their_y)
            lacking = Lacking.of(sets, usual)
            reference = self._new_reference(usual, lacking)
        statistics, folds = self._measure(sets, reference.spacing, lacking)
        found = tabulated(reference, statistics, folds, ordinary is None)
        if self._model.rulebook.texts:
            broken = self._broken_rules(sets)
            found.entities["broken_rules"] = broken
            found.sets["broken_rules"] = list(map(joined, np.split(broken, sets.rows.starts[1:])))
        return found

    def sample(
        self, count: int, size: int | None, y: Classes, given: Mapping[str, Any] | None, seed: int
    ) -> pd.DataFrame:
        classes = self._schema.classes
        own = given_columns.read_given(self._model, given, count, size)
        if classes and (y is not None or not own.is_known[:, 0].any()):
            own.values[:, 0] = labels_of(classes, [None] * count, np.resize(classes, count) if y is None else y, True)
            own.is_known[:, 0] = True
        given_columns.warn_if_outside(self._model, own)
        drawn = new_sets.sample_own(self._model, own, seed)
        require_few_values(int(drawn.values[:, -1].sum()) * len(self._schema.order))
        sets, is_stuck = new_sets.sample_rows(self._model, own, drawn, seed)
        if is_stuck.any():
            broken = joined(self._broken_rules(sets.take(np.flatnonzero(is_stuck)[:1])))
            raise ValueError(f"{new_sets.NO_ROOM}: {broken}. Give others, or fit a model with `drop_rules`")

        names = pd.Series(sample_names(count, classes, sets.own.values[:, 0].astype(int) if classes else None))
        if not classes and self._record.set_dtype in ("str", "object", "category"):
            names = names.astype(str).astype(self._record.set_dtype)
        return grouped_cells.as_frame(_with_given_names(self._schema, given), sets, self._set_column(), names)

    def complete(self, data: GroupedTable, count: int, y: Classes, seed: int) -> pd.DataFrame:
        new = filling.completed(self._model, self._sets(data, y), count, seed)
        frame = completed_frame(data, self._schema, self._names(), new.sets, self._set_column())
        return _without_broken(frame, new.broken)

    def fill(
        self, data: GroupedTable, y: Classes, statistic: str, levels: Sequence[float], probabilities: bool
    ) -> pd.DataFrame:
        require_few_values(len(data.owner) * len(self._schema.order))
        asked = filling.Summaries(statistic, levels, probabilities)
        sets = self._sets(data, y).without_gaps()
        filled, details = filling.summarized(self._model, sets, asked)
        self._warn_of_new_breaks(sets, filled)
        return filled_frame(data, self._schema, self._names(), filled, details, levels)

    def forecast(
        self, data: GroupedTable, y: Classes, count: int, levels: Sequence[float], probabilities: bool
    ) -> pd.DataFrame:
        require_few_values(len(data.sizes) * count * len(self._schema.order) * (1 + len(levels)))
        _, new = self._forecast(data, y, count, filling.Summaries("mean", levels, probabilities))
        frame = forecast_frame(data, self._schema, self._names(), new.sets, self._set_column(), new.details, levels)
        return _without_broken(frame, new.broken)

    def plot_forecast(self, data: GroupedTable, y: Classes, count: int, levels: Sequence[float]) -> Figure:
        """It forecasts just the sets that it shows."""
        asked = filling.Summaries("mean", (min(levels), 0.5, max(levels)))
        earlier, new = self._forecast(data, y, count, asked, most_sets=MOST_PLOTTED_SETS)
        time_column = self._time_column()
        return plot_forecast(
            self._schema.columns, time_column, data.names, earlier.rows, new.sets.rows, new.details, asked.levels
        )

    def fill_by_draws(self, data: GroupedTable, y: Classes, draws: int, seed: int) -> pd.DataFrame:
        require_few_values(draws * len(data.owner) * len(self._schema.order))
        sets = self._sets(data, y).without_gaps()
        tables = []
        for own_seed in np.random.default_rng(seed).integers(2**31, size=draws).tolist():
            filled = filling.drawn(self._model, sets, own_seed, with_gaps=False)
            self._warn_of_new_breaks(sets, filled)
            tables.append(filled_frame(data, self._schema, self._names(), filled, {}, ()))
        table = pd.concat(tables)
        table.insert(0, "draw", np.repeat(np.arange(1, draws + 1), len(tables[0])), allow_duplicates=True)
        return table

    def rank(self, query: GroupedTable, candidates: GroupedTable, y: Classes) -> pd.DataFrame:
        asked = self._sets(query.as_one_set(), y, reads_own=False)
        rows = self._sets(candidates.as_one_set(), None, reads_own=False).rows
        is_label = np.arange(asked.own.values.shape[1]) < len(self._schema.features)
        any_set = TableSets(Records.unknown(np.ones(1, int), rows.values.shape[1]), asked.own.showing(is_label))
        scores = filling.next_log_prob(self._model, asked, rows) - filling.next_log_prob(self._model, any_set, rows)
        cells = {name: echoed(candidates, name) for name in self._row_names().values() if candidates.has(name).any()}
        return pd.concat([pd.DataFrame({"score": scores, **candidates.places}), pd.DataFrame(cells)], axis=1)

    def transform(self, data: GroupedTable, y: Classes) -> np.ndarray:
        """What the data lacks is filled in first."""
        sets = self._sets(data, y)
        if not (sets.rows.is_known.all() and sets.own.is_known[:, len(self._schema.features) :].all()):
            sets, _ = filling.summarized(self._model, sets, filling.Summaries())
        return self._model.embed(sets.rows, sets.own).numpy()

    def class_log_likelihoods(self, data: GroupedTable) -> np.ndarray:
        return self._model.score_classes(self._sets(data, self._schema.classes[0]))

    def rows(self, data: GroupedTable) -> TableSets:
        names = self._row_names()
        lacking = [column for column in self._schema.names if column not in names or not data.has(names[column]).all()]
        if lacking:
            raise ValueError(
                f"the data lacks {', '.join(lacking)}, which the predictions need: add that, or fit a model of the "
                "`columns` that it has"
            )
        predicted = {folded(column.name) for column in self._schema.features}
        predicted.add(folded(self._record.parameters.get("set_target") or ""))
        others = {column: name for column, name in self._names().items() if folded(column) not in predicted}
        lacking = [column for column, name in others.items() if not data.has(name).all()]
        if lacking:
            self._say(f"The data lacks {', '.join(lacking)}, so the model goes by its other columns.")
        return grouped_cells.read_table_sets(data, self._schema, others)

    def plot_anomalies(self, data: GroupedTable, found: pd.DataFrame) -> Figure:
        return plot_odd_sets(self._schema.columns, self._sets(data, None, reads_own=False).rows, found)

    def plot_report(self, data: GroupedTable, y: Classes) -> dict[str, Figure]:
        return draw_report(self._model, self._sets(data, y))

    def _forecast(
        self, data: GroupedTable, y: Classes, count: int, asked: filling.Summaries, most_sets: int | None = None
    ) -> tuple[TableSets, filling.NewRows]:
        """The first sets of the data, and their next rows."""
        time_column = self._time_column()
        sets = self._sets(data, y).without_gaps().take(slice(most_sets))
        last = np.fmax.reduceat(sets.rows.values[:, time_column], sets.rows.starts)
        if np.isnan(last).any():
            raise ValueError(
                f"the set {data.names[np.isnan(last).argmax()]!r} has no {self._schema.names[time_column]!r}, "
                "so nothing says when its next rows are"
            )
        times = TimeStep(**self._record.time_step or {}).following(last, count)
        return sets, filling.forecast(self._model, sets, time_column, times, asked)

    def _broken_rules(self, sets: TableSets) -> np.ndarray:
        return broken_rules(self._model.rulebook, self._schema, sets)

    def _warn_of_new_breaks(self, given: TableSets, filled: TableSets) -> None:
        broken = self._broken_rules(filled)
        is_new = (broken != "") & (self._broken_rules(given) == "") & ~given.rows.is_known.all(1)
        if is_new.any():
            message = f"no values were found that keep the rules in {is_new.sum():,} of the filled rows"
            warnings.warn(f"{message}: {joined(broken[is_new])}", stacklevel=4)

    def _time_column(self) -> int:
        assert self._record.time_column is not None  # The estimator asks no other model for a forecast.
        return self._record.time_column

    def _read_numbers(self, X: object, options: ReadOptions) -> GroupedTable:
        """What has no header, as an array or a cloud, holds the table's numbers in their order."""
        numbers = self._record.numbers
        if not numbers:
            raise ValueError(f"this model reads tables with a header, which has names such as {self._schema.names[0]}")
        names = self._names()
        label = FOLDER if options.label == FOLDER else None
        options = dataclasses.replace(options, columns=tuple(names.get(name, name) for name in numbers), label=label)
        sets = X if isinstance(X, SetCollection) else read_sets(X, options)
        if sets.array_width not in (None, len(numbers)):
            raise ValueError(
                f"the arrays have {sets.array_width} columns, but the model takes {len(numbers)}: {', '.join(numbers)}"
            )
        data = joined_with(as_grouped(sets, options.columns), self._set_table, options)
        return data.with_own(label, [each.label for each in sets.sets]) if label else data

    def _names(self) -> dict[str, str]:
        """The data's name for each column to read. `columns` may name some of them, or rename the numbers."""
        schema = self._schema
        names = {column.name: column.name for column in (*schema.columns, *schema.own_columns)}
        label = {schema.features[0].name: self._options.label} if schema.features and self._options.label else {}
        chosen = list(self._options.columns)
        if not chosen or chosen == list(map(str, self._record.parameters["columns"] or ())):
            return names | label

        asked = set(map(folded, chosen))
        known = set(map(folded, names))
        for renamed in (self._record.numbers, schema.names):
            others = known - set(map(folded, renamed))
            if len(renamed) == len(chosen) and not asked & others:
                return names | dict(zip(renamed, chosen, strict=True)) | label
        if not asked <= known:
            raise ValueError(
                f"`columns` must name some of {', '.join(names)}, or rename {', '.join(self._record.numbers)}"
            )
        return {name: name for name in names if folded(name) in asked} | label

    def _row_names(self) -> dict[str, str]:
        names = self._names()
        return {column: names[column] for column in self._schema.names if column in names}

    def _sets(self, data: GroupedTable, y: Classes, reads_own: bool = True) -> TableSets:
        """Unless it `reads_own`, the rows need not be of one set, so nothing is said of own columns."""
        schema = self._schema
        names = self._names()
        label = names.pop(schema.features[0].name, None) if schema.features else None
        sets = grouped_cells.read_table_sets(data, schema, names, warns=reads_own)
        if schema.features and y is not None:
            sets.own.values[:, 0] = labels_of(schema.classes, data.names, y, is_given=True)
            sets.own.is_known[:, 0] = True
        elif label and reads_own:
            texts = grouped_cells.each_sets_text(data, label)
            labelled = np.flatnonzero(texts != "")
            their_names = [data.names[at] for at in labelled]
            sets.own.values[labelled, 0] = labels_of(schema.classes, their_names, texts[labelled], is_given=False)
            sets.own.is_known[labelled, 0] = True

        expected = names if reads_own else self._row_names()
        lacking = [column for column, name in expected.items() if not data.has(name).all()]
        if lacking:
            self._say(f"The data lacks {', '.join(lacking)}, so the model goes by its other columns.")
        return sets

    def _set_column(self) -> str:
        return self._options.set_column or default_set_column(self._schema.order)

    def _own_reference(self, lacking: Lacking) -> Reference:
        """A set with drawn cells is not like a whole one, and a stored reference cannot be measured without them."""
        if not self._record.reference:
            raise ValueError(NO_REFERENCE)
        reference = Reference.from_dict(self._record.reference)
        schema = self._schema
        is_lacking = [*lacking.of_rows, *lacking.own[len(schema.features) : -1]]
        absent = itertools.compress((*schema.columns, *schema.own_columns), is_lacking)
        names = [repr(column.name) for column in absent if not (reference.spacing.hides_dates and moves_on(column))]
        if names:
            raise ValueError(
                f"the data lacks {', '.join(names)}, which the model's reference had, so its p-values would be wrong: "
                "add what it lacks, or pass ordinary sets as `reference`, or fit a model of the `columns` that it has"
            )
        return reference

    def _new_reference(self, ordinary: TableSets, lacking: Lacking) -> Reference:
        ordinary = ordinary.take(chosen_for_reference(len(ordinary.rows.sizes)))
        spacing = spacing_of(self._schema, with_drawn_cells(self._model, ordinary, lacking).rows)
        statistics, _ = self._measure(ordinary, spacing, lacking)
        return Reference.of(spacing, statistics, self._schema)

    def _measure(
        self, sets: TableSets, spacing: SpacingScale, lacking: Lacking
    ) -> tuple[AnomalyStatistics, list[int | None]]:
        found = self._out_of_fold(sets, lambda fit, some: measure(fit, spacing, some, lacking))
        return AnomalyStatistics.joined(found.parts, found.order), found.folds

    def _out_of_fold(self, sets: TableSets, ask: Callable[[TableModel, TableSets], Answer]) -> OutOfFold[Answer]:
        marks = fingerprints(sets, self._record.ignored_bits)
        return out_of_fold(self._model, self._record, marks, lambda chosen, fit: ask(fit, sets.take(chosen)))


def _without_broken(frame: pd.DataFrame, broken: np.ndarray) -> pd.DataFrame:
    """New rows, but for those that the rules leave no room for, such as a visit after a patient's last day."""
    is_kept = broken == ""
    if not is_kept.all():
        message = f"{(~is_kept).sum():,} of {len(frame):,} new rows are left out, since they would break a rule"
        warnings.warn(f"{message}: {joined(broken)}", stacklevel=4)
    return frame[is_kept].reset_index(drop=True)


def _with_given_names(schema: Schema, given: Mapping[str, Any] | None) -> Schema:
    """A model does not hold a rare category's text, so it is written as it was `given`."""
    if given is None:
        return schema
    texts = {folded(str(name)): as_text(pd.Series(np.ravel(values))) for name, values in given.items()}
    own_columns = tuple(
        revealed(column, texts[folded(column.name)]) if column.hidden and folded(column.name) in texts else column
        for column in schema.own_columns
    )
    return dataclasses.replace(schema, own_columns=own_columns)
