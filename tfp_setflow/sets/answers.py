"""What a `SetDensity` answers when its model is a flow of numbers. `density.protocols.Answers` describes each."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tfp_setflow.anomalies.results import Anomalies
from tfp_setflow.columns.records import Records
from tfp_setflow.io.classes import Classes, default_set_column, labels_of, sample_names
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import SetCollection, read_sets
from tfp_setflow.io.tables import naming
from tfp_setflow.io.writing import sets_as_table
from tfp_setflow.plots.anomalies import plot_odd_clouds, plot_odd_sets
from tfp_setflow.sets.batch_queries import SetQuery, complete_sets, posterior_attribute, require_posterior
from tfp_setflow.sets.detector import AnomalyDetector, log_evidence
from tfp_setflow.sets.fitted_flow import FittedFlow, class_log_likelihoods, class_samples, framed, record_of, schema_of
from tfp_setflow.sets.pictures import draw_report
from tfp_setflow.sets.set_flow import SetFlow

NEEDS_TABLE = "needs a model that was fitted on a table, without a `preset` and without `normalize`"
BOUND_SAMPLES = 8  # of z, for a flow that has no reference to agree with


class FlowAnswers:
    """`options` say how the estimator reads now, and `say` tells its user what was left out."""

    def __init__(self, flow: SetFlow, options: ReadOptions, has_set_table: bool, say: Callable[..., None]) -> None:
        self._flow = flow
        self._schema = schema_of(flow)
        self._record = record_of(flow)
        self._options = options
        self._has_set_table = has_set_table
        self._say = say

    def read(self, X: object, labels: bool, **changes: Any) -> SetCollection:
        if self._has_set_table:
            raise ValueError(f"`set_table` {NEEDS_TABLE}")
        fitted_columns = self._flow.columns if isinstance(self._flow, FittedFlow) else ()
        columns = self._options.columns or fitted_columns
        if isinstance(X, SetCollection):
            data = X.only(columns)
        else:
            label = self._options.label if labels and self._flow.num_classes else None
            data = read_sets(X, dataclasses.replace(self._options, columns=columns, label=label, **changes))
            self._say(*data.notes)

        size = self._flow.entity_size
        if len(data.columns) != size:
            raise ValueError(f"the model takes {size} columns, not {', '.join(data.columns)}: pass `columns`")
        if data.array_width not in (None, size, self._record.array_width):
            raise ValueError(f"the arrays have {data.array_width} columns, but the model takes {size}")
        return data

    def score_samples(self, data: SetCollection, y: Classes) -> np.ndarray:
        labels = self._labels_of_sets(data, y)
        if not self._record.reference and not self._flow.is_surface:
            return np.asarray(self._flow.log_prob(data.arrays, labels, importance_samples=BOUND_SAMPLES), float)
        return log_evidence(self._flow, data.arrays, labels)

    def anomalies(
        self,
        data: SetCollection,
        y: Classes,
        ordinary: SetCollection | None,
        their_y: Classes,
    ) -> Anomalies:
        if ordinary is None:
            detector = AnomalyDetector(self._flow)
        else:
            detector = AnomalyDetector(self._flow, ordinary.arrays, self._labels_of_sets(ordinary, their_y))
        return detector.score(data.arrays, self._labels_of_sets(data, y))

    def sample(
        self, count: int, size: int | None, y: Classes, given: Mapping[str, Any] | None, seed: int
    ) -> pd.DataFrame:
        if given is not None:
            raise ValueError(f"`given` {NEEDS_TABLE}")
        in_turn = np.resize(np.array(self._schema.classes or [""], object), count)
        labels = self._labels(range(1, count + 1), in_turn if y is None else y, is_given=y is not None)
        drawn = self._flow.sample(count, size or self._record.set_size, labels, seed=seed).numpy()
        return self._table(sample_names(count, self._schema.classes, labels), list(drawn), labels)

    def complete(self, data: SetCollection, count: int, y: Classes, seed: int) -> pd.DataFrame:
        labels = self._labels_of_sets(data, y)
        query = SetQuery.of(self._flow, data.arrays, labels)
        return self._table(data.names, complete_sets(self._flow, query, count, _seeds_of_sets(data, seed)), labels)

    def complete_partial(
        self, data: SetCollection, count: int | None, y: Classes, draws: int, seed: int
    ) -> pd.DataFrame:
        labels = self._labels_of_sets(data, y)
        seeds = _seeds_of_sets(data, seed)
        wholes = []
        for at, (name, rows) in enumerate(zip(data.names, data.arrays, strict=True)):
            with naming(f"set {name!r}"):
                scan = self._flow.partial_scan(rows, None if labels is None else labels[at], seed=seeds[at])
            wholes += [np.concatenate([rows, scan.draw(count)]) for _ in range(draws)]
        names = data.names if draws == 1 else [f"{name} draw {at + 1}" for name in data.names for at in range(draws)]
        return self._table(names, wholes, None if labels is None else np.repeat(labels, draws))

    def rank(self, query: SetCollection, candidates: SetCollection, y: Classes) -> pd.DataFrame:
        labels = self._labels(["query"], y, is_given=y is not None)
        rows = np.concatenate(candidates.arrays)
        posterior = require_posterior(self._flow).posterior(np.concatenate(query.arrays), labels)
        scores = pd.DataFrame({"score": posterior.log_ratio(rows), **candidates.places})
        return pd.concat([scores, pd.DataFrame(rows, columns=candidates.columns)], axis=1)

    def transform(self, data: SetCollection, y: Classes) -> np.ndarray:
        return posterior_attribute(
            self._flow, SetQuery.of(self._flow, data.arrays, self._labels_of_sets(data, y)), "embedding"
        )

    def class_log_likelihoods(self, data: SetCollection) -> np.ndarray:
        return class_log_likelihoods(self._flow, data.arrays, class_samples(self._flow))

    def rows(self, data: SetCollection) -> Records:
        return framed(self._flow, data.arrays)

    def plot_anomalies(self, data: SetCollection, found: pd.DataFrame) -> Figure:
        if self._flow.is_surface:
            return plot_odd_clouds([(rows - rows.mean(0))[:, :3] for rows in data.arrays], found)
        return plot_odd_sets(self._schema.columns, self.rows(data), found)

    def plot_report(self, data: SetCollection, y: Classes) -> dict[str, Figure]:
        return draw_report(self._flow, self._schema, data.arrays, self._labels_of_sets(data, y))

    def _labels_of_sets(self, data: SetCollection, y: Classes) -> np.ndarray | None:
        classes = [each.label for each in data.sets] if y is None else y
        return self._labels(data.names, classes, is_given=y is not None)

    def _labels(self, names: Sequence[Hashable], classes: Classes, is_given: bool) -> np.ndarray | None:
        if self._flow.condition_size:
            raise ValueError("this flow is conditioned on features of each set: ask the SetFlow itself, from Python")
        return labels_of(self._schema.classes, names, classes, is_given) if self._schema.classes else None

    def _table(self, names: Sequence[Hashable], sets: list[np.ndarray], labels: np.ndarray | None) -> pd.DataFrame:
        columns = list(self._options.columns or self._schema.names)
        table = sets_as_table(list(names), sets, columns, self._options.set_column or default_set_column(columns))
        if labels is not None and self._options.label:
            classes = np.repeat(np.array(self._record.classes)[labels], [len(rows) for rows in sets])
            table.insert(1, self._options.label, classes, allow_duplicates=True)
        return table


def _seeds_of_sets(data: SetCollection, seed: int) -> list[int]:
    return np.random.default_rng(seed).integers(2**31, size=len(data.sets)).tolist()
