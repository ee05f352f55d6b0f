"""The scikit-learn estimator of sets. It imports TensorFlow only once it has read its data and found it sound."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

import tfp_setflow as sf
from tfp_setflow.arguments import (
    NORMALIZATIONS,
    PRESET_NAMES,
    as_stored,
    one_of,
    positive_number,
    seed_of,
    whole_number,
)
from tfp_setflow.columns.features import as_text
from tfp_setflow.columns.positions import default_names
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.spelling import respelled
from tfp_setflow.estimators.report import Report
from tfp_setflow.estimators.sets import screening
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import SET_COLUMN, SetCollection, read_sets
from tfp_setflow.io.tables import require_few_values
from tfp_setflow.io.writing import sets_as_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tfp_setflow.queries.anomalies import Anomalies

_BOUND_SAMPLES = 8


class SetDensity(DensityMixin, TransformerMixin, BaseEstimator):
    """A density of unordered sets, such as groups of table rows or point clouds, fitted as `setflow fit` fits it.

    Wherever a method takes `X`, that is a DataFrame, a list of arrays [n, D] or of DataFrames, an array [sets, n, D],
    or one or several paths of files and folders. Results have one row for each set, in the order of first appearance.

    Args:
        set_column: The column that names each row's set. Without it, a table is one set.
        columns: The columns to model. By default, all that hold numbers which vary within sets.
        label: The column of each set's class, or "folder" for the name of each file's folder. With arrays it only
            names the classes that `y` gives.
        normalize: "center" takes each set's position out of it, and "scale" its size too.
        preset: The architecture. Anomalies, completion, ranking and embeddings need "latent" or "bruno".
        folds: The number of further fits, which score the data out of fold. By default 5, or 3 for large data.
        max_minutes: The most time for training, of all fits together.
        max_steps: The most steps of each fit. By default it follows the size of the data.
        random_state: One seed gives one result, unless `max_minutes` cuts a fit short.
        verbose: Whether to print notes and progress to the standard error.
        key: The array to read from NPZ and HDF5 files.
        points_per_mesh: How many points to draw from a mesh, by area.
        encoding: The encoding of text tables.
        decimal: "point" or "comma", for a table whose numbers do not tell.
        drop_gaps: Whether to leave out rows that lack a value. Otherwise they are an error.
        skip_bad_files: Whether to go on without the files that cannot be read.

    Attributes:
        schema_: The columns that the model reads, with their kinds.
        report_: The held-out likelihood beside two Gaussian baselines. Print it.
        notes_: What the fit left out, and why.
        classes_: The sorted classes, if there is a `label`.
        least_p_value_: The least p-value that the stored reference can give; None if there is none.
        flow_: The `SetFlow` underneath, which composes with TensorFlow Probability.

    Example:
        >>> model = SetDensity(set_column="batch").fit(readings)
        >>> model.anomalies(new_readings).sets.nsmallest(3, "p_value")
    """

    def __init__(
        self,
        *,
        set_column: str | None = None,
        columns: Sequence[str] | None = None,
        label: str | None = None,
        normalize: str | None = None,
        preset: str = "latent",
        folds: int | None = None,
        max_minutes: float = 10,
        max_steps: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
        key: str | None = None,
        points_per_mesh: int = 2048,
        encoding: str = "utf-8",
        decimal: str | None = None,
        drop_gaps: bool = False,
        skip_bad_files: bool = False,
    ) -> None:
        self.set_column, self.columns, self.label, self.normalize = set_column, columns, label, normalize
        self.preset, self.folds, self.max_minutes, self.max_steps = preset, folds, max_minutes, max_steps
        self.random_state, self.verbose, self.key, self.points_per_mesh = random_state, verbose, key, points_per_mesh
        self.encoding, self.decimal, self.drop_gaps, self.skip_bad_files = encoding, decimal, drop_gaps, skip_bad_files

    def fit(self, X: Any, y: Any = None, *, checkpoint: str | os.PathLike[str] | None = None) -> Self:
        """Fits the model and its folds. `y` is each set's class, and is used only if there is a `label`.

        With a `checkpoint` file, the same call goes on from where an interrupted one was. Delete it after `save`.
        """
        parameters, seed, y = self._parameters(), seed_of(self.random_state), y if self.label else None
        data = self._read_to_fit(X, labels=y is None)
        examples = screening.examples_of(data, y, parameters)
        self._say(*examples.notes, f"Fitting {len(examples.sets):,} sets of {', '.join(examples.schema.names)}.")

        from tfp_setflow.estimators.sets.fitting import fit_sets

        self._adopt(fit_sets(examples, parameters, seed, checkpoint, self.verbose))
        self.notes_, self._record.array_width = [*data.notes, *examples.notes], data.array_width
        return self

    def read(self, X: Any, *, labels: bool = True) -> SetCollection:
        """The sets in `X`, with their `names` and `arrays`. Every method takes the result, so files are read once."""
        if not hasattr(self, "flow_"):
            return self._read_to_fit(X, labels)
        return self._read(X, self._options(self._names(), labels and bool(self.flow_.num_classes)))

    def score_samples(self, X: Any, y: Any = None) -> np.ndarray:
        """Each set's log-density in nats, or a lower bound on it: see `flow_.likelihood`.

        A set that was fitted is scored by the fold that left it out. Here and below, a model with a `label` takes each
        set's class from that column or from `y`, which may also be one class for all.
        """
        data, labels = self._labelled(X, y)
        if not self.least_p_value_:
            return np.asarray(self.flow_.log_prob(data.arrays, labels, importance_samples=_BOUND_SAMPLES), float)

        from tfp_setflow.queries.anomalies import log_evidence

        return log_evidence(self.flow_, data.arrays, labels)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`, which scikit-learn's searches maximise."""
        return float(self.score_samples(X, y).mean())

    def anomalies(self, X: Any, y: Any = None, *, reference: Any = None) -> "Anomalies":
        """Two DataFrames: `.sets` has each set's score, p-value and reason, and `.entities` each row's p-value.

        A `row` is a position in the table or array, from 0. `reference` is ordinary sets that the model did not train
        on, to score against instead of its own; a model with a `label` needs their class too.
        """
        data, labels = self._labelled(X, y)
        usual: tuple[Any, ...] = ()
        if reference is not None:
            ordinary, their_labels = self._labelled(reference, y if np.ndim(y) == 0 else None)
            usual = ordinary.arrays, their_labels
        found = sf.queries.AnomalyDetector(self.flow_, *usual).score(data.arrays, labels)
        if count := found.sets["in_sample"].sum():
            self._say(f"{count:,} of these sets were fitted without folds, so their p-values may be too high.")
        if count := found.sets["outside_sizes"].sum():
            self._say(f"{count:,} of these sets are of sizes that the reference lacks, so their p-values are rough.")
        found.sets.insert(0, "set", data.names)
        return found._replace(entities=found.entities.assign(**data.places))

    def sample(
        self, n_sets: int = 10, size: int | None = None, y: Any = None, random_state: Any = None
    ) -> pd.DataFrame:
        """A table of new sets, each of `size` rows or as many as a usual set has. Classes take turns, unless given."""
        check_is_fitted(self)
        size = self._record.set_size if size is None else whole_number(size, "size", 1)
        require_few_values(whole_number(n_sets, "n_sets", 1) * size * self.flow_.entity_size)
        names: list[Any] = list(range(1, n_sets + 1))
        turns = np.resize(np.array(self.schema_.classes or [""], object), n_sets)
        labels = self._labels(names, turns if y is None else y, is_given=y is not None)
        drawn = self.flow_.sample(n_sets, size, labels, seed=self._seed(random_state)).numpy()
        if labels is not None:
            names = [f"{self.schema_.classes[label]} {name}" for label, name in zip(labels, names, strict=True)]
        return self._table(names, list(drawn), labels)

    def complete(self, X: Any, count: int | None = None, y: Any = None, random_state: Any = None) -> pd.DataFrame:
        """A table of `count` new rows for each set, or as many as a usual set has, given a random sample of it."""
        data, labels = self._labelled(X, y)
        count = self._record.set_size if count is None else whole_number(count, "count", 1)
        require_few_values(len(data.sets) * count * self.flow_.entity_size)
        seeds = np.random.default_rng(self._seed(random_state)).integers(2**31, size=len(data.sets)).tolist()
        given = zip(data.arrays, [None] * len(seeds) if labels is None else labels, seeds, strict=True)
        drawn = [sf.queries.complete(self.flow_, rows, count, label, seed=seed) for rows, label, seed in given]
        return self._table(data.names, drawn, labels)

    def rank(self, query: Any, candidates: Any, y: Any = None) -> pd.DataFrame:
        """The rows of `candidates`, each with a `score` that is above 0 if it fits the set `query` better than most."""
        check_is_fitted(self)
        options = dataclasses.replace(self._options(self._names(), labels=False), set_column=None)
        given, offered = (
            self._read([each] if isinstance(each, np.ndarray) else each, options) for each in (query, candidates)
        )
        labels, rows = self._labels(["query"], y, is_given=y is not None), np.concatenate(offered.arrays)
        table = pd.DataFrame({"score": sf.queries.rank(self.flow_, np.concatenate(given.arrays), rows, labels)})
        return pd.concat([table.assign(**offered.places), pd.DataFrame(rows, columns=offered.columns)], axis=1)

    def transform(self, X: Any, y: Any = None) -> np.ndarray:
        """A vector for each set, which is standard normal over sets."""
        data, labels = self._labelled(X, y)
        return sf.queries.embed(self.flow_, data.arrays, labels)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        return self.fit(X, y, **options).transform(X, y if self.label else None)

    def predict_proba(self, X: Any) -> np.ndarray:
        """[sets, classes] by Bayes' rule, in the order of `classes_`, each class weighted by its share of the fit."""
        check_is_fitted(self)
        if not self.flow_.num_classes:
            raise ValueError("this model has nothing to predict: fit it with `label`, or a regressor with `target`")
        shares = sf.queries.classify(self.flow_, self.read(X, labels=False).arrays, self._record.class_sizes)
        return shares[:, np.argsort(self._record.classes)]

    def predict(self, X: Any) -> np.ndarray:
        """Each set's likeliest class."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def plot_report(self, X: Any, y: Any = None) -> dict[str, "Figure"]:
        """Figures of samples beside the sets in `X`: "report", and for point clouds "samples" too."""
        from tfp_setflow.estimators.sets.pictures import draw_report

        data, labels = self._labelled(X, y)
        return draw_report(self.flow_, self.schema_, data.arrays, labels)

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Writes the .keras file that `setflow fit` writes, atomically."""
        self._fitted().save(filepath, overwrite)

    @classmethod
    def load(cls, source: "str | os.PathLike[str] | sf.SetFlow") -> "SetDensity":
        """The estimator of a saved model of sets, or of a `SetFlow`. `tfp_setflow.load` gives that flow alone."""
        flow = sf.load(source) if isinstance(source, str | os.PathLike) else source
        if not isinstance(flow, sf.SetFlow):
            raise ValueError(f"{source} is a {type(flow).__name__}, not a model of sets")
        model = cls(normalize=flow.normalize)._adopt(flow)
        return model.set_params(**model._record.parameters)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    def _fitted(self) -> "sf.SetFlow":
        check_is_fitted(self)
        return self.flow_

    def _parameters(self) -> dict[str, Any]:
        """Checked, and as a file holds them."""
        one_of(self.preset, "`preset`", PRESET_NAMES)
        one_of(self.normalize, "`normalize`", NORMALIZATIONS)
        positive_number(self.max_minutes, "`max_minutes`")
        if self.max_steps is not None:
            whole_number(self.max_steps, "`max_steps`", 1, 10_000_000)
        if self.folds is not None and whole_number(self.folds, "`folds`", 0, 20) == 1:
            raise ValueError("`folds` is 1, but must be 0, or 2 or more")
        return as_stored(self.get_params())

    def _adopt(self, flow: "sf.SetFlow") -> Self:
        """A flow that was trained by hand knows no names, and calls its classes 0, 1 and so on."""
        from tfp_setflow.models.sets.fitted_flow import DensityRecord

        classes = list(range(flow.num_classes))
        label = (Column("class", "category", categories=tuple(map(str, classes))),) * bool(classes)
        self.flow_, self.notes_ = flow, []
        self.schema_ = getattr(flow, "schema", Schema(tuple(map(Column, default_names(flow.entity_size))), label))
        self._record = getattr(flow, "record", DensityRecord(classes=classes, class_sizes=[1] * len(classes)))
        self.report_ = Report.from_dict(self._record.report, flow.likelihood)
        self.classes_ = np.sort(self._record.classes)
        self.least_p_value_ = self._record.reference and 1 / (len(self._record.reference["scores"]) + 1)
        return self

    def _names(self) -> Sequence[str] | None:
        return self.columns if self.columns is not None else getattr(self.flow_, "columns", None)

    def _options(self, columns: Sequence[str] | None, labels: bool) -> ReadOptions:
        if isinstance(columns, str):
            raise ValueError(f"`columns` is {columns!r}, but must be a list of names")
        shared = ("set_column", "key", "points_per_mesh", "encoding", "decimal", "drop_gaps", "skip_bad_files")
        names, label = tuple(map(str, () if columns is None else columns)), self.label if labels else None
        return ReadOptions(names, label=label, **{name: getattr(self, name) for name in shared})

    def _read_to_fit(self, X: Any, labels: bool) -> SetCollection:
        options = dataclasses.replace(self._options(self.columns, labels), most_columns=screening.MOST_COLUMNS)
        return X if isinstance(X, SetCollection) else self._noted(read_sets(X, options))

    def _read(self, X: Any, options: ReadOptions) -> SetCollection:
        data = X.only(options.columns) if isinstance(X, SetCollection) else self._noted(read_sets(X, options))
        if len(data.columns) != (size := self.flow_.entity_size):
            raise ValueError(f"the model takes {size} columns, not {', '.join(data.columns)}: pass `columns`")
        if data.array_width not in (None, size, self._record.array_width):
            raise ValueError(f"the arrays have {data.array_width} columns, but the model takes {size}")
        return data

    def _labelled(self, X: Any, y: Any) -> tuple[SetCollection, np.ndarray | None]:
        check_is_fitted(self)
        data = self.read(X, labels=y is None)
        return data, self._labels(data.names, [each.label for each in data.sets] if y is None else y, y is not None)

    def _labels(self, names: list[Any], classes: Any, is_given: bool) -> np.ndarray | None:
        if self.flow_.condition_size:
            raise ValueError("this flow is conditioned on features of each set: ask the SetFlow itself, from Python")
        if not (known := self.schema_.classes):
            return None
        texts = as_text(screening.one_a_set(classes, len(names)))
        labels = pd.Index(known).get_indexer(respelled(texts, known))
        for at in np.flatnonzero(labels < 0)[:1]:
            given = "`y` is" if is_given else f"the set {names[at]!r} has the class"
            raise ValueError(f"{given} {texts[at]!r}, but the model knows {', '.join(known)}: pass one as `y`")
        return labels

    def _table(self, names: list[Any], sets: list[np.ndarray], labels: np.ndarray | None) -> pd.DataFrame:
        columns = list(self.schema_.names if self.columns is None else self.columns)
        table = sets_as_table(names, sets, columns, self.set_column or SET_COLUMN + "_name" * (SET_COLUMN in columns))
        if labels is not None and self.label:
            table.insert(1, self.label, np.repeat(np.array(self._record.classes)[labels], list(map(len, sets))), True)
        return table

    def _seed(self, random_state: Any) -> int:
        return seed_of(self.random_state if random_state is None else random_state)

    def _noted(self, data: SetCollection) -> SetCollection:
        self._say(*data.notes)
        return data

    def _say(self, *lines: str) -> None:
        for line in lines if self.verbose else ():
            print(line, file=sys.stderr, flush=True)
