"""The scikit-learn estimator of sets.

It checks a caller's arguments, reads the data, and gives results pandas' index. `fitting.py` fits its model, and
`protocols.Answers` answers for it. It imports TensorFlow only once it has read its data and found it sound.
"""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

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
from tfp_setflow.density.reading import FitReader, targets_of
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import SetCollection
from tfp_setflow.io.table_formats import require_few_values
from tfp_setflow.rules.checking import as_texts
from tfp_setflow.sets import screening as flow_screening
from tfp_setflow.tables import screening as table_screening
from tfp_setflow.training import deadline

if TYPE_CHECKING:
    import tensorflow_probability as tfp
    from matplotlib.figure import Figure

    from tfp_setflow.anomalies.results import Anomalies
    from tfp_setflow.comparison.comparing import Tables
    from tfp_setflow.comparison.result import Comparison
    from tfp_setflow.density.fitted import FittedDensity
    from tfp_setflow.density.protocols import Answers
    from tfp_setflow.models.base import FlowModel
    from tfp_setflow.regression.predictive import Predictive
    from tfp_setflow.sets.set_flow import SetFlow
    from tfp_setflow.tables.answers import TableAnswers

FilePath: TypeAlias = str | os.PathLike[str]
ReadSets: TypeAlias = SetCollection | GroupedTable
Sets: TypeAlias = pd.DataFrame | np.ndarray | FilePath | Sequence[Any] | Mapping[Any, Any] | ReadSets
OfSets: TypeAlias = npt.ArrayLike | pd.Series | None  # a class or a number for each set, or one class for all
Result: TypeAlias = np.ndarray | pd.Series | pd.DataFrame
RandomState: TypeAlias = int | np.random.RandomState | None

_TABLE_SETTINGS = ("set_table", "categorical", "bounds", "schema", "time_column", "rules")
_MOST_DRAWS = 1000
_MOST_NEXT_ROWS = 1000


class SetDensity(DensityMixin, TransformerMixin, BaseEstimator):
    """A density of unordered sets, such as groups of table rows or point clouds, fitted as `setflow fit` fits it.

    Wherever a method takes `X`, that is a DataFrame, a list of arrays [n, D] or of DataFrames, an array [sets, n, D],
    or one or several paths of files and folders. Results have one row for each set, in the order of first appearance.
    For a DataFrame they are a Series or a DataFrame, whose index has the sets' names; otherwise they are arrays. A
    Series as `y` goes by its index.

    A table is modelled whole: its numbers, counts, categories, dates and gaps, each set's own columns and its size.
    Arrays, point clouds and fits with a `preset` or with `normalize` get a flow of their numbers alone.

    Args:
        set_column: The column that names each row's set. Without it, a table is one set.
        time_column: The column of numbers or dates along which a set's rows follow each other. `forecast` needs it.
            Without it, the fit looks for such a column itself.
        columns: The columns to model. By default all but ids and free text; for a flow, the numbers that vary.
        set_table: A DataFrame or file with one row for each set, joined by `set_column` or by the files' names.
        categorical: Columns whose numbers are codes.
        bounds: By a column's name, "positive" or (low, high), either of which may be None.
        schema: By a column's name, its kind: "number", "real", "count", "category", "boolean", "date", "time" or
            "ignore"; or a dict of its "kind", its "bounds", whether it is a set's "own", and "hide_rare". It may also
            be the path of a JSON file that holds this, or another model's `schema_`. A declared category keeps the
            names of its rare values in the model, unless it has "hide_rare" or another model only inferred it.
        rules: Rules that every row keeps, such as "day <= futime" or "total = a + b", beside those that the fit finds.
            They are parsed and never executed. If the data breaks one, the error names the row.
        drop_rules: Found rules to leave out, or "all".
        label: The column of each set's class, or "folder" for the name of each file's folder. With arrays it only
            names the classes that `y` gives.
        set_target: The column of a number that each set has once, to be predicted from the set's rows. With arrays it
            only names the numbers that `y` gives. At least 15 sets need one, and `bounds` may limit it.
        normalize: "center" takes each set's position out of it, "scale" its size too, and "pose" also its rotation.
        preset: The architecture of a flow. "auto" gives a table the model of a table, surfaces in space "default", and
            other sets "latent". Anomalies, completion, ranking and embeddings need one of those, or "bruno".
        folds: The number of further fits, which score the data out of fold. By default 5, or fewer for large data.
        max_minutes: The most time for all of `fit`. Training is cut short to keep it, but to no less than a tenth.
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
        rules_: The rules that were declared and those that were found. Every row that the model writes keeps them.
        array_columns_: The columns that an array must have, in their order. For a table, those are its rows' numbers.
        preset_: The preset that was fitted, or "auto" for the model of a table.
        report_: The held-out likelihood beside two classical models. Print it.
        notes_: What the fit left out, and why.
        classes_: The sorted classes, if there is a `label`.
        least_p_value_: The least p-value that the stored reference can give; None if there is none.
        flow_: The `SetFlow`, which composes with TensorFlow Probability. It is None for the model of a table.

    Example:
        >>> model = SetDensity(set_column="batch").fit(readings)
        >>> model.anomalies(new_readings).sets.nsmallest(3, "p_value")
    """

    __module__ = "tfp_setflow"  # A pickle then names its public path, which never moves.

    def __init__(
        self,
        *,
        set_column: str | None = None,
        time_column: str | None = None,
        columns: Sequence[str] | None = None,
        set_table: pd.DataFrame | str | os.PathLike[str] | None = None,
        categorical: Sequence[str] | None = None,
        bounds: Mapping[str, Any] | None = None,
        schema: Mapping[str, Any] | Schema | str | os.PathLike[str] | None = None,
        rules: str | Sequence[str] | None = None,
        drop_rules: str | Sequence[str] | None = None,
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
        self.set_column = set_column
        self.time_column = time_column
        self.columns = columns
        self.set_table = set_table
        self.categorical = categorical
        self.bounds = bounds
        self.schema = schema
        self.rules = rules
        self.drop_rules = drop_rules
        self.label = label
        self.set_target = set_target
        self.normalize = normalize
        self.preset = preset
        self.folds = folds
        self.max_minutes = max_minutes
        self.max_megabytes = max_megabytes
        self.max_steps = max_steps
        self.random_state = random_state
        self.verbose = verbose
        self.key = key
        self.points_per_mesh = points_per_mesh
        self.encoding = encoding
        self.decimal = decimal
        self.drop_gaps = drop_gaps
        self.skip_bad_files = skip_bad_files

    def fit(self, X: Sets, y: OfSets = None, *, checkpoint: FilePath | None = None) -> Self:
        """Fits the model and its folds. `y` is each set's `label` or `set_target`, unless a column has that.

        With a `checkpoint` file, the same call goes on from where an interrupted one was. Delete it after `save`.

        A Series as `y` may be indexed by the sets' names, or by labels of the table's rows. A list or an array goes by
        the order in which the sets first appear. So does a Series if the sets have no names, or if its index is just 0,
        1, 2 and so on and those are not the sets' names. Any other index is an error.
        """
        began = time.monotonic()
        parameters = self._parameters()
        seed = seed_of(self.random_state)
        declared = read_declarations(self.schema, self.categorical, self.bounds)
        if not (self.label or self.set_target):
            y = None  # A pipeline passes the `y` of its last step.

        data = self._read_to_fit(X, labels=y is None, stream=y is None)
        y = indexing.in_order_of_sets(y, X, data, self.set_column)
        targets = targets_of(data, y, self.set_target) if self.set_target else None
        examples: flow_screening.FlowExamples | table_screening.TableExamples
        if isinstance(data, GroupedTable):
            given = y if y is None or targets is None else targets
            examples = table_screening.examples_of(data, given, parameters, declared)
        else:
            examples = flow_screening.examples_of(data, y, parameters)
        if self.set_target and folded(self.set_target) in map(folded, examples.schema.names):
            raise ValueError(
                f"the `set_target` {self.set_target!r} is also a column of the rows that are to predict it"
            )
        self._say(*examples.notes, f"Fitting {len(data.sizes):,} sets of these columns:", examples.schema.listed())
        if isinstance(examples, table_screening.TableExamples) and examples.rulebook.texts:
            self._say("Every row keeps these rules:", *(f"  {rule}" for rule in examples.rulebook.texts))

        from tfp_setflow.density.fitting import fit_density

        with deadline.ending_within(parameters["max_minutes"], began):
            self._adopt(fit_density(examples, targets, parameters, seed, checkpoint, self.verbose))
        self.notes_ = [*data.notes, *examples.notes]
        if isinstance(data, SetCollection):
            self._density.record.array_width = data.array_width
        return self

    def read(self, X: Sets, *, labels: bool = True, stream: bool = False) -> ReadSets:
        """The sets in `X`, with their `names` and `sizes`. Every method takes the result, so files are read once.

        With `stream`, a model that is not fitted reads only a sample of large files, and `fit` streams the rest.
        """
        if self.__sklearn_is_fitted__():
            return self._answers().read(X, labels)
        return self._read_to_fit(X, labels, stream)

    def score_samples(self, X: Sets, y: OfSets = None) -> Result:
        """Each set's log-likelihood in nats, or a lower bound on it: see `report_.likelihood`.

        A set that was fitted is scored by the fold that left it out. Here and below, a model with a `label` takes each
        set's class from that column or from `y`, which may also be one class for all. A table may lack columns.
        """
        data, y = self._read_with(X, y)
        return indexing.by_set(self._answers().score_samples(data, y), X, data, self.set_column)

    def score(self, X: Sets, y: OfSets = None) -> float:
        """The mean of `score_samples`, which scikit-learn's searches maximise."""
        return float(self.score_samples(X, y).mean())

    def anomalies(self, X: Sets, y: OfSets = None, *, reference: Sets | None = None) -> "Anomalies":
        """Two DataFrames: `.sets` has each set's score, p-values and verdict, and `.entities` each row's.

        If the model has `rules_`, the column `broken_rules` names those that a set or a row breaks.
        A `row` is a position in the table or array, from 0. For a DataFrame, `.entities` has its order and its index.
        `reference` is ordinary sets that the model did not train on, to score against instead of its own; a model with
        a `label` needs their class too.

        The scores hide dates and years from the model, so a later set is not odd. A gap in such a column still counts,
        and so does a date that lies far from the rest of its set. A table may lack those columns, and the `label`, in
        which case each set is judged as one of its most probable class. If it lacks any other column, it needs a
        `reference`, and the column is then taken from both sides alike.
        """
        answers = self._answers()
        data, y = self._read_with(X, y)
        class_of_all = y if np.isscalar(y) else None
        ordinary = None if reference is None else answers.read(reference, class_of_all is None)
        found = answers.anomalies(data, y, ordinary, class_of_all)
        found.sets.insert(0, "set", data.names)
        return found._replace(entities=indexing.by_row(found.entities.assign(**data.places), X, data))

    def sample(
        self,
        n_sets: int = 10,
        size: int | None = None,
        y: OfSets = None,
        random_state: RandomState = None,
        *,
        given: Mapping[str, Any] | pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """A table of new sets. Classes take turns, unless they are given.

        The model of a table draws each set's size, unless there is a `size`, and its own columns, unless they are
        `given` as a dict or DataFrame with one value for all sets or one for each. A flow takes a usual set's size.

        A gap in `given` is drawn. The other own columns follow the model's law given those and the size. That law is
        approximated from 128 candidates for each set, and is poorest for a condition that hardly one of them suits. An
        unseen category, a number past its bounds and values for which the rules leave no room are errors. A number
        outside the fitted range, a rare combination and a size outside the fitted ones get a warning. A size below
        those gives the first rows of a set of the least fitted size.

        A table's sample has gaps only in columns that had them. Dates are written as 2023-10-20, and amounts without
        their unit. A set's rows come sorted by its time, if it has one. Samples of a model with `normalize` are in the
        normalised frame.
        """
        answers = self._answers()
        if size is not None:
            size = whole_number(size, "size", 1)
        n_sets = whole_number(n_sets, "n_sets", 1)
        require_few_values(n_sets * (size or self._density.record.set_size) * len(self.schema_.names))
        return answers.sample(n_sets, size, y, given, self._seed(random_state))

    def distribution(
        self, size: int | None = None, y: OfSets = None, *, dtype: str = "float64"
    ) -> "tfp.distributions.Distribution":
        """The fitted model as a `tfd.Distribution` of one set of `size` rows, or of as many as a usual set has.

        For a flow an event is an array [size, D]. For a table it is a dict of the cells: [size] for each column of the
        rows, and a scalar for each of the set's own. Numbers are float64 with NaN in gaps, and all other cells are
        strings with "" in gaps. Many values of its noise give one table, so that model is a distribution and no
        bijector. It has no gradients, and XLA cannot compile it.

        Its `likelihood` says whether `log_prob` is "exact" or a "lower_bound". Unlike `score_samples`, it uses no
        folds. A table's `log_prob` includes the probability of the set's size, as `score_samples` does.

        Args:
            size: The number of rows.
            y: The class, for a model with a `label`. The shape of an array or a tensor of classes is the batch shape.
            dtype: That of `log_prob`, and of a flow's samples. The parts of a joint distribution must agree in it.
        """
        density = self._fitted()
        size = density.record.set_size if size is None else whole_number(size, "size", 1)
        return density.distribution(size, y, dtype)

    def complete(
        self,
        X: Sets,
        count: int | None = None,
        y: OfSets = None,
        random_state: RandomState = None,
        *,
        partial: bool = False,
        draws: int | None = None,
    ) -> pd.DataFrame:
        """A table of `count` new rows for each set, or as many as a usual set has, given a random sample of it.

        With `partial`, each set is one side of a surface. The result has its own points and then `count` new ones on
        the rest, or as many as match its density. `draws` asks for several answers, each a set of its own.

        In a table with a rule such as "year steps by 1", new rows take the steps that a set lacks, and then those after
        its last.
        """
        density = self._fitted()
        seed = self._seed(random_state)
        width = len(self.schema_.names)
        copies = 1 if draws is None else whole_number(draws, "`draws`", 1, _MOST_DRAWS)
        if count is not None:
            count = whole_number(count, "count", 1)
        if draws is not None and not partial:
            raise ValueError("`draws` needs `partial`; to densify a set further, raise `count`")

        data, y = self._read_with(X, y)
        if partial:
            answers = density.surface_answers(self._options(), self.set_table, self._say)
            added = 3 * data.sizes if count is None else count
            require_few_values(copies * int((data.sizes + added).sum()) * width)
            return answers.complete_partial(data, count, y, copies, seed)
        count = count or density.record.set_size
        require_few_values(len(data.sizes) * count * width)
        return self._answers().complete(data, count, y, seed)

    def fill(
        self,
        X: Sets,
        y: OfSets = None,
        *,
        statistic: str = "mean",
        quantiles: Sequence[float] = (),
        probabilities: bool = False,
        draws: int | None = None,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """The table with its gaps filled from the rest of each row and of its set, and with any column that it lacks.

        A category gets its likeliest value, and a number its "mean" or its "likeliest" value, by the `statistic`.
        `quantiles` add columns such as `wage_q0.05`, and `probabilities` columns such as `p(shop=kiosk)`. With `draws`,
        the result is that many copies, numbered in the column `draw`, each with its gaps drawn jointly.

        Filled numbers stay near the fitted range, unless the rest of the row or a trend leads farther. They never lie
        on a bound that the fitted numbers did not reach, unless you declared it.

        Only gaps change. In a column of text, a filled cell is spelled like the others. A DataFrame keeps its index,
        its order and its types. A type is widened only for a value that it cannot hold, as `Int64` is for a mean of
        2.4. The columns of a text file become numbers where that loses nothing, so amounts with a unit, codes such as
        00501 and dates stay text.
        """
        one_of(statistic, "`statistic`", ("mean", "likeliest"))
        levels = _quantile_levels(quantiles)
        if draws is not None:
            draws = whole_number(draws, "`draws`", 1, _MOST_DRAWS)
            if levels or probabilities or statistic != "mean":
                raise ValueError("`draws` does not go with `quantiles`, `probabilities` or `statistic`")

        answers = self._fitted().table_answers(self._options(), self.set_table, self._say)
        data, y = self._read_with(X, y, drop_gaps=False)
        if draws is None:
            return answers.fill(data, y, statistic, levels, probabilities)
        return answers.fill_by_draws(data, y, draws, self._seed(random_state))

    def forecast(
        self,
        X: Sets,
        count: int = 1,
        y: OfSets = None,
        *,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        probabilities: bool = False,
    ) -> pd.DataFrame:
        """Each set's next `count` rows, which follow its last one at the usual step of the `time_column`.

        A number gets its mean and its `quantiles`, and a category its likeliest value, as in `fill`. To forecast at
        other times, or with some cells known, add such rows to the table and `fill` it.

        Dates keep to months, ends of months, weekdays or hours of the week if the fitted ones did. The sets need not be
        the fitted ones. Each is forecast from its own last 1024 rows, and not from the other sets of `X`.
        """
        count = whole_number(count, "`count`", 1, _MOST_NEXT_ROWS)
        levels = _quantile_levels(quantiles)
        answers = self._forecast_answers()
        return answers.forecast(*self._read_with(X, y, drop_gaps=False), count, levels, probabilities)

    def rank(self, query: Sets, candidates: Sets, y: OfSets = None) -> pd.DataFrame:
        """The rows of `candidates`, each with a `score` that is above 0 if it fits the set `query` better than most.

        A DataFrame of candidates keeps its index.
        """
        answers = self._answers()

        def read_rows(rows: Sets) -> ReadSets:
            return answers.read([rows] if isinstance(rows, np.ndarray) else rows, False, set_column=None)

        asked = read_rows(query)
        offered = read_rows(candidates)
        return indexing.by_row(answers.rank(asked, offered, y), candidates, offered)

    def transform(self, X: Sets, y: OfSets = None) -> Result:
        """A vector for each set. Over sets, each entry has a mean of about 0 and a deviation of about 1."""
        data, y = self._read_with(X, y)
        return indexing.by_set(self._answers().transform(data, y), X, data, self.set_column)

    def fit_transform(self, X: Sets, y: OfSets = None, **options: Any) -> Result:
        """`fit` and `transform`. The vectors come in the order of `y`, as the next step of a pipeline expects."""
        self.fit(X, y, **options)
        data, classes = self._read_with(X, y if self.label else None)
        vectors = indexing.by_set(self._answers().transform(data, classes), X, data, self.set_column)
        if not isinstance(y, pd.Series) or len(y) != len(vectors):
            return vectors
        places_in_y = indexing.in_order_of_sets(pd.Series(np.arange(len(y)), y.index), X, data, self.set_column)
        return vectors.take(np.argsort(np.asarray(places_in_y)), axis=0)

    def predict_proba(self, X: Sets) -> Result:
        """[sets, classes], in the order of `classes_`. They are calibrated out of fold, at the fit's mix.

        They come from plain views of each set and its other own columns, and from the model's likelihoods only where
        those help. The views learn a class only from three sets or more. An own column that `X` lacks counts as
        average. A model of format 1 has only Bayes' rule.
        """
        data, shares = self._class_shares(X)
        return indexing.by_set(shares, X, data, self.set_column, self.classes_)

    def predict(self, X: Sets, return_std: bool = False) -> Result | tuple[Result, Result]:
        """Each set's likeliest class; or the mean of its `set_target`, and with `return_std` its deviation too."""
        if not (return_std or self._fitted().has_target):
            data, shares = self._class_shares(X)
            return indexing.by_set(self.classes_[shares.argmax(1)], X, data, self.set_column)
        data, features = self._target_features(X)
        mean, std = self._density.target.regressor.predict(features, return_std=True)
        mean = indexing.by_set(mean, X, data, self.set_column)
        return (mean, indexing.by_set(std, X, data, self.set_column)) if return_std else mean

    def predict_distribution(self, X: Sets) -> "Predictive":
        """The `set_target` of each set given its rows, as a `tfd.Distribution` with one batch member a set."""
        _, features = self._target_features(X)
        return self._density.target.regressor.predict_distribution(features)

    def predict_quantiles(self, X: Sets, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Result:
        """[sets, quantiles] of the `set_target`."""
        data, features = self._target_features(X)
        found = self._density.target.regressor.predict_quantiles(features, quantiles)
        return indexing.by_set(found, X, data, self.set_column, np.atleast_1d(quantiles))

    def compare(self, real: "Tables", synthetic: "Tables", **options: Any) -> "Comparison":
        """`tfp_setflow.compare`, which reads the tables with this estimator's arguments unless `options` differ."""
        from tfp_setflow.comparison.comparing import READING, compare

        arguments = {name: getattr(self, name) for name in (*READING, "rules", "drop_rules")}
        return compare(real, synthetic, **arguments | options)

    def plot_report(self, X: Sets, y: OfSets = None) -> dict[str, "Figure"]:
        """Figures of samples beside the sets in `X`: "report", and a table's "pairs" or clouds' "samples"."""
        return self._answers().plot_report(*self._read_with(X, y))

    def plot_anomalies(self, X: Sets, anomalies: "Anomalies | None" = None) -> "Figure":
        """The oddest sets of `X` beside usual ones. Pass their `anomalies` if you have them already."""
        data = self._answers().read(X, anomalies is None)
        found = (anomalies or self.anomalies(data)).sets
        if len(found) != len(data.sizes):
            raise ValueError(f"`anomalies` are of {len(found):,} sets, but there are {len(data.sizes):,}")
        return self._answers().plot_anomalies(data, found)

    def plot_forecast(
        self, X: Sets, count: int = 1, y: OfSets = None, *, quantiles: Sequence[float] = (0.05, 0.95)
    ) -> "Figure":
        """The first four sets of `X` with their `forecast`: its median, and a band between the outer `quantiles`."""
        count = whole_number(count, "`count`", 1, _MOST_NEXT_ROWS)
        levels = _quantile_levels(quantiles) or [0.5]
        answers = self._forecast_answers()
        return answers.plot_forecast(*self._read_with(X, y, drop_gaps=False), count, levels)

    def save(self, filepath: FilePath, overwrite: bool = True) -> None:
        """Writes the .keras file that `setflow fit` writes, atomically."""
        self._fitted().stored.save(filepath, overwrite)

    @classmethod
    def load(cls, source: "FilePath | SetFlow | SetDensity") -> "SetDensity":
        """The estimator of a saved model of sets, or of a `SetFlow`."""
        from tfp_setflow.density.files import MODEL_CLASSES
        from tfp_setflow.density.fitted import STORED_DENSITY
        from tfp_setflow.models.files import read_model

        if isinstance(source, SetDensity):
            return cls._restore(source._fitted().stored)
        model = read_model(source, MODEL_CLASSES) if isinstance(source, str | os.PathLike) else source
        if not isinstance(model, STORED_DENSITY):
            raise ValueError(f"{source} is not a model of sets; tfp_setflow.load opens any model")
        return cls._restore(model)

    def __getstate__(self) -> dict[str, Any]:
        """A fitted estimator is pickled as its parameters, its notes and the bytes of its model's file."""
        state = dict(super().__getstate__())
        if not self.__sklearn_is_fitted__():
            return state

        from tfp_setflow.models.files import model_bytes

        kept = {name: value for name, value in state.items() if name == "notes_" or not name.endswith("_")}
        kept["_model_file"] = model_bytes(kept.pop("_density").stored)
        return kept

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A released pickle has the Keras model itself as `_model`, beside attributes that all follow from it."""
        state = {"time_column": None, "rules": None, "drop_rules": None, **state}
        model = state.pop("_model", None)
        if "_model_file" in state:
            from tfp_setflow.density.files import MODEL_CLASSES
            from tfp_setflow.models.files import model_from_bytes

            model = model_from_bytes(state.pop("_model_file"), MODEL_CLASSES)
        if model is not None:
            self._adopt(model)
            if self.preset_ == AUTO and state["preset"] == "latent":  # A release took that for a table's model.
                state["preset"] = AUTO
        derived = {*vars(self), "_record", "_target"} - {"notes_"}
        super().__setstate__({name: value for name, value in state.items() if name not in derived})

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_density")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        tags.input_tags.allow_nan = True
        return tags

    @classmethod
    def _restore(cls, model: "FlowModel") -> "SetDensity":
        estimator = cls()._adopt(model)
        return estimator.set_params(**estimator._density.parameters)

    def _adopt(self, model: "FlowModel") -> Self:
        from tfp_setflow.density.fitted import FittedDensity

        density = self._density = FittedDensity(model)
        self.schema_ = density.schema
        self.rules_ = density.rules
        self.array_columns_ = density.array_columns
        self.preset_ = density.preset
        self.report_ = density.report
        self.notes_ = []
        self.classes_ = np.sort(density.record.classes)
        reference = density.record.reference
        self.least_p_value_ = 1 / (len(reference["scores"]) + 1) if reference else None
        self.flow_ = density.flow
        return self

    def _fitted(self) -> "FittedDensity":
        check_is_fitted(self)
        return self._density

    def _answers(self) -> "Answers[Any]":
        return self._fitted().answers(self._options(), self.set_table, self._say)

    def _forecast_answers(self) -> "TableAnswers":
        density = self._fitted()
        if not density.record.parameters.get("time_column"):
            raise ValueError("a forecast needs a model that was fitted with a `time_column`")
        return density.table_answers(self._options(), self.set_table, self._say)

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
        schema = self.schema
        if schema:
            schema = {name: vars(declared) for name, declared in read_declarations(schema, None, None).items()}
        rules = {name: as_texts(getattr(self, name)) or None for name in ("rules", "drop_rules")}
        return as_stored(self.get_params() | {"set_table": None, "schema": schema} | rules)

    def _options(self, labels: bool = True) -> ReadOptions:
        if isinstance(self.columns, str):
            raise ValueError(f"`columns` is {self.columns!r}, but must be a list of names")
        return ReadOptions(
            columns=() if self.columns is None else tuple(map(str, self.columns)),
            set_column=self.set_column,
            label=self.label if labels else None,
            key=self.key,
            points_per_mesh=self.points_per_mesh,
            encoding=self.encoding,
            decimal=self.decimal,
            drop_gaps=self.drop_gaps,
            skip_bad_files=self.skip_bad_files,
        )

    def _read_to_fit(self, X: Sets, labels: bool, stream: bool) -> ReadSets:
        if isinstance(X, ReadSets):
            return X
        wants_flow = self.preset != AUTO or bool(self.normalize)
        table_settings = [name for name in _TABLE_SETTINGS if getattr(self, name) is not None]
        reader = FitReader(self._options(labels), self.set_table, wants_flow, table_settings)
        may_stream = stream and not self.folds
        data = reader.read(X, positive_number(self.max_megabytes, "`max_megabytes`") if may_stream else None)
        self._say(*data.notes)
        return data

    def _read_with(self, X: Sets, y: OfSets, **changes: Any) -> tuple[Any, OfSets]:
        """The sets in `X`, as the model's `Answers` read them, and `y` in their order."""
        data = self._answers().read(X, y is None, **changes)
        if self.schema_.classes:
            y = indexing.in_order_of_sets(y, X, data, self.set_column)
        return data, y

    def _class_shares(self, X: Sets) -> tuple[ReadSets, np.ndarray]:
        answers = self._answers()
        if not self.schema_.classes:
            raise ValueError("this model has nothing to predict: fit it with `label`, or a regressor with `target`")
        data = answers.read(X, False)
        return data, self._density.class_shares(answers, data)

    def _target_features(self, X: Sets) -> tuple[ReadSets, np.ndarray]:
        target = self._fitted().target
        answers = self._answers()
        data = answers.read(X, False)
        return data, target.features(*self._density.predictors(answers.rows(data))).numpy()

    def _seed(self, random_state: RandomState) -> int:
        return seed_of(self.random_state if random_state is None else random_state)

    def _say(self, *lines: str) -> None:
        if self.verbose:
            for line in lines:
                print(line, file=sys.stderr, flush=True)


def _quantile_levels(quantiles: Sequence[float]) -> list[float]:
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"`quantiles` are {quantiles!r}, but must lie between 0 and 1")
    return levels.tolist()
