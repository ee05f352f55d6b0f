"""The scikit-learn estimator of sets. It imports TensorFlow only once it has read its data and found it sound."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

import tfp_setflow as sf
from tfp_setflow.arguments import (
    AUTO,
    NORMALIZATIONS,
    PRESET_NAMES,
    as_stored,
    one_of,
    positive_number,
    seed_of,
    whole_number,
)
from tfp_setflow.columns.declarations import read_declarations
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.spelling import folded
from tfp_setflow.density import indexing
from tfp_setflow.io.folders import list_files
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_reading import read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.portions import Rest, Sample, in_portions
from tfp_setflow.io.sets import SetCollection, read_sets
from tfp_setflow.io.table_formats import require_few_values
from tfp_setflow.sets import screening
from tfp_setflow.sets.answers import FlowAnswers
from tfp_setflow.tables import screening as table_screening
from tfp_setflow.training.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tfp_setflow.anomalies.results import Anomalies
    from tfp_setflow.regression.predictive import Predictive

_FOR_TABLES = ("set_table", "categorical", "bounds", "schema")
_MOST_DRAWS = 1000


class SetDensity(DensityMixin, TransformerMixin, BaseEstimator):
    """A density of unordered sets, such as groups of table rows or point clouds, fitted as `setflow fit` fits it.

    Wherever a method takes `X`, that is a DataFrame, a list of arrays [n, D] or of DataFrames, an array [sets, n, D],
    or one or several paths of files and folders. Results have one row for each set, in the order of first appearance.
    For a DataFrame they are a Series or a DataFrame, whose index has the sets' names; otherwise they are arrays. A
    Series as `y` goes by its index.

    A table is modelled whole: its numbers, counts, categories, dates and gaps, each set's own columns and its size.
    Arrays, point clouds and fits with another `preset` or with `normalize` get a flow of their numbers alone.

    Args:
        set_column: The column that names each row's set. Without it, a table is one set.
        columns: The columns to model. By default all but ids and free text; for a flow, the numbers that vary.
        set_table: A DataFrame or file with one row for each set, joined by `set_column` or by the files' names.
        categorical: Columns whose numbers are codes.
        bounds: By a column's name, "positive" or (low, high), either of which may be None.
        schema: By a column's name, its kind: "number", "real", "count", "category", "boolean", "date", "time" or
            "ignore"; or a dict of its "kind", its "bounds" and whether it is a set's "own". It may also be the path of
            a JSON file that holds this, or another model's `schema_`.
        label: The column of each set's class, or "folder" for the name of each file's folder. With arrays it only
            names the classes that `y` gives.
        set_target: The column of a number that each set has once, to be predicted from the set's rows. With arrays it
            only names the numbers that `y` gives.
        normalize: "center" takes each set's position out of it, "scale" its size too, and "pose" also its rotation.
        preset: The architecture. "auto" is "default" for surfaces in space, and "latent" for other sets. Anomalies,
            completion, ranking and embeddings need one of those, or "bruno".
        folds: The number of further fits, which score the data out of fold. By default 5, or fewer for large data.
        max_minutes: The most time for training, of all fits together. Tracing and scoring come on top of that.
        max_megabytes: Files that together are larger are streamed from the disk, unless `y` or `folds` is given.
        max_steps: The most steps of each fit. By default it follows the size of the data.
        random_state: On a CPU one seed gives one result, unless `max_minutes` cuts a fit short.
        verbose: Whether to print notes and progress to the standard error.
        key: The array to read from NPZ and HDF5 files, or the sheet of a workbook.
        points_per_mesh: How many points to draw from a mesh, by area.
        encoding: The encoding of text tables.
        decimal: "point" or "comma", for a table whose numbers do not tell.
        drop_gaps: Whether to leave out rows that lack a number. A flow cannot take them otherwise.
        skip_bad_files: Whether to go on without the files that cannot be read.

    Attributes:
        schema_: The columns that the model reads, with their kinds.
        preset_: The preset that was fitted.
        report_: The held-out likelihood beside two classical models. Print it.
        notes_: What the fit left out, and why.
        classes_: The sorted classes, if there is a `label`.
        least_p_value_: The least p-value that the stored reference can give; None if there is none.
        flow_: The `SetFlow` of the numbers, which composes with TensorFlow Probability. It is None for a table whose
            numbers have gaps, or that has none.

    Example:
        >>> model = SetDensity(set_column="batch").fit(readings)
        >>> model.anomalies(new_readings).sets.nsmallest(3, "p_value")
    """

    set_target, max_megabytes = None, 1000.0  # for a pickle from before there were such settings

    def __init__(
        self,
        *,
        set_column: str | None = None,
        columns: Sequence[str] | None = None,
        set_table: pd.DataFrame | str | os.PathLike[str] | None = None,
        categorical: Sequence[str] | None = None,
        bounds: Mapping[str, Any] | None = None,
        schema: Mapping[str, Any] | Schema | str | os.PathLike[str] | None = None,
        label: str | None = None,
        set_target: str | None = None,
        normalize: str | None = None,
        preset: str = AUTO,
        folds: int | None = None,
        max_minutes: float = 10,
        max_megabytes: float = 1000,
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
        self.set_target, self.max_megabytes = set_target, max_megabytes
        self.set_table, self.categorical, self.bounds, self.schema = set_table, categorical, bounds, schema
        self.preset, self.folds, self.max_minutes, self.max_steps = preset, folds, max_minutes, max_steps
        self.random_state, self.verbose, self.key, self.points_per_mesh = random_state, verbose, key, points_per_mesh
        self.encoding, self.decimal, self.drop_gaps, self.skip_bad_files = encoding, decimal, drop_gaps, skip_bad_files

    def fit(self, X: Any, y: Any = None, *, checkpoint: str | os.PathLike[str] | None = None) -> Self:
        """Fits the model and its folds. `y` is each set's `label` or `set_target`, unless a column has that.

        With a `checkpoint` file, the same call goes on from where an interrupted one was. Delete it after `save`.
        """
        parameters, seed, y = (
            self._parameters(),
            seed_of(self.random_state),
            y if self.label or self.set_target else None,
        )
        declared, data = (
            read_declarations(self.schema, self.categorical, self.bounds),
            self._read_to_fit(X, y is None, y is None),
        )
        y = indexing.in_order_of_sets(y, X, data, self.set_column)
        targets = screening.targets_of(data, y, self.set_target) if self.set_target else None
        examples = (
            table_screening.examples_of(data, y, parameters, declared)
            if isinstance(data, GroupedTable)
            else screening.examples_of(data, y, parameters)
        )
        if self.set_target and folded(self.set_target) in map(folded, examples.schema.names):
            raise ValueError(
                f"the `set_target` {self.set_target!r} is also a column of the rows that are to predict it"
            )
        self._say(*examples.notes, f"Fitting {len(data.sizes):,} sets of these columns:", examples.schema.listed())

        from tfp_setflow.density.fitting import fit_density

        self._adopt(fit_density(examples, targets, parameters, seed, checkpoint, self.verbose))
        self.notes_, self._record.array_width = [*data.notes, *examples.notes], getattr(data, "array_width", None)
        return self

    def read(self, X: Any, *, labels: bool = True, stream: bool = False) -> SetCollection | GroupedTable:
        """The sets in `X`, with their `names` and `sizes`. Every method takes the result, so files are read once.

        With `stream`, a model that is not fitted reads only a sample of large files, and `fit` streams the rest.
        """
        return self._answers().read(X, labels) if hasattr(self, "flow_") else self._read_to_fit(X, labels, stream)

    def score_samples(self, X: Any, y: Any = None) -> Any:
        """Each set's log-likelihood in nats, or a lower bound on it: see `report_.likelihood`.

        A set that was fitted is scored by the fold that left it out. Here and below, a model with a `label` takes each
        set's class from that column or from `y`, which may also be one class for all. A table may lack columns.
        """
        data, y = self._read_with(X, y)
        return indexing.by_set(self._answers().score_samples(data, y), X, data, self.set_column)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`, which scikit-learn's searches maximise."""
        return float(self.score_samples(X, y).mean())

    def anomalies(self, X: Any, y: Any = None, *, reference: Any = None) -> "Anomalies":
        """Two DataFrames: `.sets` has each set's score, p-values and verdict, and `.entities` each row's.

        A `row` is a position in the table or array, from 0. For a DataFrame, `.entities` has its order and its index.
        `reference` is ordinary sets that the model did not train on, to score against instead of its own; a model with
        a `label` needs their class too.
        """
        data, y = self._read_with(X, y)
        found = self._answers().anomalies(data, y, reference)
        found.sets.insert(0, "set", data.names)
        return found._replace(entities=indexing.by_row(found.entities.assign(**data.places), X, data))

    def sample(
        self, n_sets: int = 10, size: int | None = None, y: Any = None, random_state: Any = None, *, given: Any = None
    ) -> pd.DataFrame:
        """A table of new sets. Classes take turns, unless they are given.

        The model of a table draws each set's size, unless there is a `size`, and its own columns, unless they are
        `given` as a dict or DataFrame with one value for all sets or one for each. A flow takes a usual set's size.
        """
        answers, size = self._answers(), size if size is None else whole_number(size, "size", 1)
        require_few_values(
            whole_number(n_sets, "n_sets", 1) * (size or self._record.set_size) * len(self.schema_.names)
        )
        return answers.sample(n_sets, size, y, given, self._seed(random_state))

    def complete(
        self,
        X: Any,
        count: int | None = None,
        y: Any = None,
        random_state: Any = None,
        *,
        partial: bool = False,
        draws: int | None = None,
    ) -> pd.DataFrame:
        """A table of `count` new rows for each set, or as many as a usual set has, given a random sample of it.

        With `partial`, each set is one side of a surface. The result has its own points and then `count` new ones on
        the rest, or as many as match its density. `draws` asks for several answers, each a set of its own.
        """
        data, y = self._read_with(X, y)
        copies = 1 if draws is None else whole_number(draws, "`draws`", 1, _MOST_DRAWS)
        if partial:
            if self._table or not self._model.is_surface:
                raise ValueError("`partial` needs a model of surfaces in space, with the preset default")
            added = 3 * data.sizes if count is None else whole_number(count, "count", 1)
            require_few_values(copies * int((data.sizes + added).sum()) * len(self.schema_.names))
            return self._answers().complete_partial(data, count, y, copies, self._seed(random_state))
        if draws is not None:
            raise ValueError("`draws` needs `partial`; to densify a set further, raise `count`")
        count = self._record.set_size if count is None else whole_number(count, "count", 1)
        require_few_values(len(data.sizes) * count * len(self.schema_.names))
        return self._answers().complete(data, count, y, self._seed(random_state))

    def fill(
        self,
        X: Any,
        y: Any = None,
        *,
        statistic: str = "mean",
        quantiles: Sequence[float] = (),
        draws: int | None = None,
        random_state: Any = None,
    ) -> pd.DataFrame:
        """The table with its gaps filled from the rest of each row and of its set, and with any column that it lacks.

        A category gets its likeliest value, and a number its "mean" or its "likeliest" value, by the `statistic`.
        `quantiles` add columns such as `wage_q0.05`. With `draws`, the result is that many copies, numbered in the
        column `draw`, each with its gaps drawn jointly.
        """
        one_of(statistic, "`statistic`", ("mean", "likeliest"))
        levels = np.atleast_1d(np.asarray(quantiles, float))
        if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"`quantiles` are {quantiles!r}, but must lie between 0 and 1")
        if (
            draws is not None
            and whole_number(draws, "`draws`", 1, _MOST_DRAWS)
            and (len(levels) or statistic != "mean")
        ):
            raise ValueError("`draws` does not go with `quantiles` or `statistic`")
        return self._answers().fill(X, y, statistic, levels.tolist(), draws, self._seed(random_state))

    def rank(self, query: Any, candidates: Any, y: Any = None) -> pd.DataFrame:
        """The rows of `candidates`, each with a `score` that is above 0 if it fits the set `query` better than most.

        A DataFrame of candidates keeps its index.
        """
        query, candidates = ([each] if isinstance(each, np.ndarray) else each for each in (query, candidates))
        return self._answers().rank(query, candidates, y)

    def transform(self, X: Any, y: Any = None) -> Any:
        """A vector for each set. Over sets, each entry has a mean of about 0 and a deviation of about 1."""
        data, y = self._read_with(X, y)
        return indexing.by_set(self._answers().transform(data, y), X, data, self.set_column)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """`fit` and `transform`. The vectors come in the order of `y`, as the next step of a pipeline expects."""
        self.fit(X, y, **options)
        data = self._answers().read(X, not (self.label and y is not None))
        vectors = self.transform(data, indexing.in_order_of_sets(y, X, data, self.set_column) if self.label else None)
        vectors = indexing.by_set(vectors, X, data, self.set_column)
        if not isinstance(y, pd.Series) or len(y) != len(vectors):
            return vectors
        places = indexing.in_order_of_sets(pd.Series(np.arange(len(y)), y.index), X, data, self.set_column)
        return vectors.take(np.argsort(np.asarray(places)), axis=0)

    def predict_proba(self, X: Any) -> Any:
        """[sets, classes], in the order of `classes_`. They are calibrated out of fold, at the fit's mix."""
        from tfp_setflow.density.classes import class_shares

        answers = self._answers()
        if not self.schema_.classes:
            raise ValueError("this model has nothing to predict: fit it with `label`, or a regressor with `target`")
        data = answers.read(X, False)
        shares = class_shares(self._record, lambda: answers.rows(data), lambda: answers.class_log_likelihoods(data))
        return indexing.by_set(shares.numpy(), X, data, self.set_column, self.classes_)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Each set's likeliest class; or the mean of its `set_target`, and with `return_std` its deviation too."""
        data = self._answers().read(X, False)
        if not (return_std or self._record.parameters.get("set_target")):
            likeliest = self.predict_proba(data).argmax(1)
            return indexing.by_set(self.classes_[likeliest], X, data, self.set_column)
        regressor, features = self._regression(data)
        mean, std = (indexing.by_set(each, X, data, self.set_column) for each in regressor.predict(features, True))
        return (mean, std) if return_std else mean

    def predict_distribution(self, X: Any) -> "Predictive":
        """The `set_target` of each set given its rows, as a `tfd.Distribution` with one batch member a set."""
        regressor, features = self._regression(X)
        return regressor.predict_distribution(features)

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Any:
        """[sets, quantiles] of the `set_target`."""
        data = self._answers().read(X, False)
        regressor, features = self._regression(data)
        found = regressor.predict_quantiles(features, quantiles)
        return indexing.by_set(found, X, data, self.set_column, np.atleast_1d(quantiles))

    def plot_report(self, X: Any, y: Any = None) -> dict[str, "Figure"]:
        """Figures of samples beside the sets in `X`: "report", and a table's "pairs" or clouds' "samples"."""
        return self._answers().plot_report(*self._read_with(X, y))

    def plot_anomalies(self, X: Any, anomalies: "Anomalies | None" = None) -> "Figure":
        """The oddest sets of `X` beside usual ones. Pass their `anomalies` if you have them already."""
        data = self._answers().read(X, anomalies is None)
        if len(found := (anomalies or self.anomalies(data)).sets) != len(data.sizes):
            raise ValueError(f"`anomalies` are of {len(found):,} sets, but there are {len(data.sizes):,}")
        return self._answers().plot_anomalies(data, found)

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Writes the .keras file that `setflow fit` writes, atomically."""
        self._fitted().save(filepath, overwrite)

    @classmethod
    def load(cls, source: "str | os.PathLike[str] | sf.SetFlow") -> "SetDensity":
        """The estimator of a saved model of sets, or of a `SetFlow`."""
        model = sf.load(source) if isinstance(source, str | os.PathLike) else source
        if not isinstance(model, sf.SetFlow | SetDensity):
            raise ValueError(f"{source} is a {type(model).__name__}, not a model of sets")
        return cls._restore(model if isinstance(model, sf.SetFlow) else model._fitted())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    @property
    def _table(self) -> Any:
        """The model of a whole table, if there is one. A flow of its numbers carries it."""
        return getattr(self.flow_, "table", None) if self.flow_ else self._model

    @classmethod
    def _restore(cls, model: Any) -> "SetDensity":
        estimator = cls(normalize=getattr(model, "normalize", None))._adopt(model)
        return estimator.set_params(**estimator._record.parameters)

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self._model

    def _answers(self) -> Any:
        check_is_fitted(self)
        if not self._table:
            return FlowAnswers(self)

        from tfp_setflow.tables.answers import TableAnswers

        return TableAnswers(self)

    def _read_with(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The sets in `X`, and `y` in their order."""
        data = self._answers().read(X, y is None)
        return data, indexing.in_order_of_sets(y, X, data, self.set_column) if self.schema_.classes else y

    def _parameters(self) -> dict[str, Any]:
        """Checked, and as a file holds them. That has what a schema says, but no path and no table."""
        one_of(self.preset, "`preset`", (AUTO, *PRESET_NAMES))
        if self.label and self.set_target:
            raise ValueError("a model predicts a `label` or a `set_target`, not both")
        one_of(self.normalize, "`normalize`", NORMALIZATIONS)
        positive_number(self.max_minutes, "`max_minutes`")
        if self.max_steps is not None:
            whole_number(self.max_steps, "`max_steps`", 1, 10_000_000)
        if self.folds is not None and whole_number(self.folds, "`folds`", 0, 20) == 1:
            raise ValueError("`folds` is 1, but must be 0, or 2 or more")
        schema = self.schema and {name: vars(own) for name, own in read_declarations(self.schema, None, None).items()}
        return as_stored(self.get_params() | {"set_table": None, "schema": schema})

    def _adopt(self, model: Any) -> Self:
        from tfp_setflow.density.anomalies import schema_of
        from tfp_setflow.models.folds import DensityRecord

        self.flow_, self.notes_ = model if isinstance(model, sf.SetFlow) else None, []
        self._model = model
        self._target: Any = None
        if hasattr(model := self._table or model, "record"):
            self.schema_, self._record = model.schema, model.record
        else:
            self.schema_, self._record = schema_of(model), DensityRecord.of_classes(model.num_classes)
        self.report_ = Report.from_dict(self._record.report, model.likelihood)
        self.preset_ = self._record.report.get("preset", self._record.parameters.get("preset", "latent")).replace(
            AUTO, "latent"
        )
        self.classes_ = np.sort(self._record.classes)
        self.least_p_value_ = self._record.reference and 1 / (len(self._record.reference["scores"]) + 1)
        return self

    def _regression(self, X: Any) -> tuple[Any, np.ndarray]:
        """The regressor of the `set_target`, and its features."""
        from tfp_setflow.density.set_target import SetTarget

        answers = self._answers()
        if not self._record.parameters.get("set_target"):
            raise ValueError("this model predicts no number: fit it with `set_target`")
        self._target = self._target or SetTarget.from_dict(self._record.head)
        return self._target.regressor, self._target.features(answers.rows(answers.read(X, False))).numpy()

    def _options(self, columns: Sequence[str] | None, labels: bool) -> ReadOptions:
        if isinstance(columns, str):
            raise ValueError(f"`columns` is {columns!r}, but must be a list of names")
        shared = ("set_column", "key", "points_per_mesh", "encoding", "decimal", "drop_gaps", "skip_bad_files")
        names, label = tuple(map(str, () if columns is None else columns)), self.label if labels else None
        return ReadOptions(names, label=label, **{name: getattr(self, name) for name in shared})

    def _read_to_fit(self, X: Any, labels: bool, streams: bool) -> SetCollection | GroupedTable:
        if isinstance(X, SetCollection | GroupedTable):
            return X
        options = dataclasses.replace(
            self._options(self.columns, labels), most_columns=screening.MOST_COLUMNS, is_for_fit=True
        )
        asked = [name for name in _FOR_TABLES if getattr(self, name) is not None]

        def read(portion: Sample | Rest | None) -> SetCollection | GroupedTable:
            own, table = dataclasses.replace(options, portion=portion), None
            if self.preset in (AUTO, "latent") and not self.normalize:
                table = read_grouped(
                    X, own, self.set_table, lambda first: bool(asked) or table_screening.is_no_cloud(first, own)
                )
            if asked and not table:
                raise ValueError(f"`{asked[0]}` needs tables with a header, the preset latent and no `normalize`")
            return table or read_sets(X, own)

        paths = [X] if isinstance(X, str | os.PathLike) else X if isinstance(X, list | tuple) else []
        if not (streams and paths and not self.folds and all(isinstance(each, str | os.PathLike) for each in paths)):
            return self._noted(read(None))
        files = list_files([Path(each).expanduser() for each in paths])
        return self._noted(in_portions(files, positive_number(self.max_megabytes, "`max_megabytes`"), read))

    def _seed(self, random_state: Any) -> int:
        return seed_of(self.random_state if random_state is None else random_state)

    def _noted(self, data: Any) -> Any:
        self._say(*data.notes)
        return data

    def _say(self, *lines: str) -> None:
        for line in lines if self.verbose else ():
            print(line, file=sys.stderr, flush=True)
