"""What a `SetDensity` answers when its model is a flow of numbers."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import tfp_setflow as sf
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.spelling import respelled
from tfp_setflow.density import indexing
from tfp_setflow.io.sets import SET_COLUMN, SetCollection, read_sets
from tfp_setflow.io.tables import naming
from tfp_setflow.io.writing import sets_as_table
from tfp_setflow.regression.features import as_text
from tfp_setflow.sets import screening

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tfp_setflow.anomalies.results import Anomalies
    from tfp_setflow.density.estimator import SetDensity
    from tfp_setflow.io.options import ReadOptions

_BOUND_SAMPLES = 8
NEEDS_TABLE = "needs a model that was fitted on a table, with the preset latent and without `normalize`"


def class_places(known: Sequence[str], names: list[Any], classes: Any, is_given: bool) -> np.ndarray:
    texts = as_text(screening.one_a_set(classes, len(names)))
    labels = pd.Index(known).get_indexer(respelled(texts, known))
    for at in np.flatnonzero(labels < 0)[:1]:
        given = "`y` is" if is_given else f"the set {names[at]!r} has the class"
        raise ValueError(f"{given} {texts[at]!r}, but the model knows {', '.join(known)}: pass one as `y`")
    return labels


def sample_names(count: int, classes: Sequence[str], labels: Any) -> list[Any]:
    names = range(1, count + 1)
    return list(names) if labels is None else [f"{classes[at]} {name}" for at, name in zip(labels, names, strict=True)]


def framed(flow: Any, sets: list[np.ndarray]) -> Records:
    """As the flow sees them."""
    return Records.of_sets([flow.framing.of(rows).inward(rows) for rows in sets])


def bayes_samples(flow: Any) -> int:
    """Of z, in the bounds that a classifier is calibrated on."""
    return 1 if flow.is_surface else 4


class FlowAnswers:
    """`TableAnswers` has the same methods, but for partial scans."""

    def __init__(self, estimator: "SetDensity") -> None:
        self._estimator, self._schema, self._record = estimator, estimator.schema_, estimator._record
        self._flow: Any = estimator.flow_

    def read(self, X: Any, labels: bool) -> SetCollection:
        return self._read(X, self._options(labels and bool(self._flow.num_classes)))

    def score_samples(self, X: Any, y: Any) -> np.ndarray:
        from tfp_setflow.density.anomalies import log_evidence

        data, labels = self._labelled(X, y)
        if not self._record.reference and not self._flow.is_surface:
            return np.asarray(self._flow.log_prob(data.arrays, labels, importance_samples=_BOUND_SAMPLES), float)
        return log_evidence(self._flow, data.arrays, labels)

    def anomalies(self, data: SetCollection, y: Any, reference: Any) -> "Anomalies":
        usual: tuple[Any, ...] = ()
        if reference is not None:
            ordinary, their_labels = self._labelled(reference, y if np.ndim(y) == 0 else None)
            usual = ordinary.arrays, their_labels
        return sf.queries.AnomalyDetector(self._flow, *usual).score(data.arrays, self._labelled(data, y)[1])

    def sample(self, count: int, size: int | None, y: Any, given: Any, seed: int) -> pd.DataFrame:
        if given is not None:
            raise ValueError(f"`given` {NEEDS_TABLE}")
        turns = np.resize(np.array(self._schema.classes or [""], object), count)
        labels = self._labels(list(range(1, count + 1)), turns if y is None else y, is_given=y is not None)
        drawn = self._flow.sample(count, size or self._record.set_size, labels, seed=seed).numpy()
        return self._table(sample_names(count, self._schema.classes, labels), list(drawn), labels)

    def complete(self, data: SetCollection, count: int, y: Any, seed: int) -> pd.DataFrame:
        from tfp_setflow.sets.readings import SetQuery, completed

        labels, given = self._each(data, y, seed)
        drawn = completed(self._flow, SetQuery.of(self._flow, data.arrays, labels), count, [own[2] for own in given])
        return self._table(data.names, drawn, labels)

    def complete_partial(self, data: SetCollection, count: int | None, y: Any, draws: int, seed: int) -> pd.DataFrame:
        (labels, given), wholes = self._each(data, y, seed), []
        for name, (rows, label, own_seed) in zip(data.names, given, strict=True):
            with naming(f"set {name!r}"):
                scan = self._flow.partial_scan(rows, label, seed=own_seed)
            wholes += [np.concatenate([rows, scan.draw(count)]) for _ in range(draws)]
        names = data.names if draws == 1 else [f"{name} draw {at + 1}" for name in data.names for at in range(draws)]
        return self._table(names, wholes, None if labels is None else np.repeat(labels, draws))

    def fill(self, *_: Any) -> pd.DataFrame:
        raise ValueError(f"filling gaps {NEEDS_TABLE}")

    def rank(self, query: Any, candidates: Any, y: Any) -> pd.DataFrame:
        options = dataclasses.replace(self._options(labels=False), set_column=None)
        given, offered = self._read(query, options), self._read(candidates, options)
        labels, rows = self._labels(["query"], y, is_given=y is not None), np.concatenate(offered.arrays)
        table = pd.DataFrame({"score": sf.queries.rank(self._flow, np.concatenate(given.arrays), rows, labels)})
        table = pd.concat([table.assign(**offered.places), pd.DataFrame(rows, columns=offered.columns)], axis=1)
        return indexing.by_row(table, candidates, offered)

    def transform(self, X: Any, y: Any) -> np.ndarray:
        data, labels = self._labelled(X, y)
        return sf.queries.embed(self._flow, data.arrays, labels)

    def class_log_likelihoods(self, data: SetCollection) -> np.ndarray:
        from tfp_setflow.queries import class_log_likelihoods

        return class_log_likelihoods(self._flow, data.arrays, bayes_samples(self._flow) if self._record.head else 16)

    def rows(self, data: SetCollection) -> Records:
        return framed(self._flow, data.arrays)

    def plot_anomalies(self, data: SetCollection, found: pd.DataFrame) -> "Figure":
        from tfp_setflow.plots.oddities import plot_odd_clouds, plot_odd_sets

        if self._flow.is_surface:
            return plot_odd_clouds([(rows - rows.mean(0))[:, :3] for rows in data.arrays], found)
        return plot_odd_sets(self._schema.columns, self.rows(data), found)

    def plot_report(self, X: Any, y: Any) -> dict[str, "Figure"]:
        from tfp_setflow.sets.pictures import draw_report

        data, labels = self._labelled(X, y)
        return draw_report(self._flow, self._schema, data.arrays, labels)

    def _options(self, labels: bool) -> "ReadOptions":
        chosen = self._estimator.columns
        return self._estimator._options(getattr(self._flow, "columns", None) if chosen is None else chosen, labels)

    def _read(self, X: Any, options: "ReadOptions") -> SetCollection:
        if self._estimator.set_table is not None:
            raise ValueError(f"`set_table` {NEEDS_TABLE}")
        data = (
            X.only(options.columns) if isinstance(X, SetCollection) else self._estimator._noted(read_sets(X, options))
        )
        if len(data.columns) != (size := self._flow.entity_size):
            raise ValueError(f"the model takes {size} columns, not {', '.join(data.columns)}: pass `columns`")
        if data.array_width not in (None, size, self._record.array_width):
            raise ValueError(f"the arrays have {data.array_width} columns, but the model takes {size}")
        return data

    def _labelled(self, X: Any, y: Any) -> tuple[SetCollection, np.ndarray | None]:
        data = self.read(X, labels=y is None)
        return data, self._labels(data.names, [each.label for each in data.sets] if y is None else y, y is not None)

    def _each(self, data: SetCollection, y: Any, seed: int) -> tuple[np.ndarray | None, Iterator[tuple[Any, ...]]]:
        """The labels; and each set's rows, its label and a seed of its own."""
        _, labels = self._labelled(data, y)
        seeds = np.random.default_rng(seed).integers(2**31, size=len(data.sets)).tolist()
        return labels, zip(data.arrays, [None] * len(seeds) if labels is None else labels, seeds, strict=True)

    def _labels(self, names: list[Any], classes: Any, is_given: bool) -> np.ndarray | None:
        if self._flow.condition_size:
            raise ValueError("this flow is conditioned on features of each set: ask the SetFlow itself, from Python")
        return class_places(self._schema.classes, names, classes, is_given) if self._schema.classes else None

    def _table(self, names: list[Any], sets: list[np.ndarray], labels: np.ndarray | None) -> pd.DataFrame:
        model = self._estimator
        columns = list(self._schema.names if model.columns is None else model.columns)
        table = sets_as_table(names, sets, columns, model.set_column or SET_COLUMN + "_name" * (SET_COLUMN in columns))
        if labels is not None and model.label:
            table.insert(1, model.label, np.repeat(np.array(self._record.classes)[labels], list(map(len, sets))), True)
        return table
