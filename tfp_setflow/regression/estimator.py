"""`FlowRegressor`, the scikit-learn estimator of predictive distributions.

It checks the user's arguments, has `fitting.py` train an `Ensemble`, and answers every question from that ensemble's
predictive distributions, a block of rows at a time. The ensemble holds all that was fitted, so a saved file and a
pickle both store only that.
"""

import dataclasses
import functools
import math
import numbers
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.special
import tensorflow as tf
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from tfp_setflow.arguments import as_stored, seed_of, whole_number
from tfp_setflow.columns.declarations import Declaration, as_dict, regressor_declarations
from tfp_setflow.columns.row_labels import in_order_of, index_of, paired
from tfp_setflow.columns.schema import Schema
from tfp_setflow.io.summary_rows import refuse_summary_rows
from tfp_setflow.models.files import model_bytes, model_from_bytes
from tfp_setflow.regression import summaries
from tfp_setflow.regression.assessment import FitTrial, HeldOut, Split, assess, further_splits
from tfp_setflow.regression.contributions import contribution_table, shapley_values
from tfp_setflow.regression.ensemble import Ensemble, RegressorRecord
from tfp_setflow.regression.features import Features, as_table, read_features, warn_of_unseen
from tfp_setflow.regression.fitting import TrainingData, fit_ensemble, open_checkpoint
from tfp_setflow.regression.plan import chosen_settings
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.questions import Question
from tfp_setflow.regression.structure import runs_of_entities
from tfp_setflow.regression.targets import Targets, read_later_targets, read_targets, require_within, with_codes_as_gaps
from tfp_setflow.regression.training_rows import (
    Examples,
    read_examples,
    training_rows,
    validation_rows,
    without_rare_values,
)
from tfp_setflow.training import deadline
from tfp_setflow.training.loop import Job, Progress
from tfp_setflow.training.report import NEW_GROUPS, Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLOCK_ROWS = 4096
_BLOCK_VALUES = 2**18
_MAX_SAMPLED_NUMBERS = 300_000_000
_FITTED_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "n_dropped_rows_", "n_steps_")
_LACKING_IN_FIRST_RELEASE = {"verbose": False, "schema": None, "categorical": None, "neighbors": False}


class FlowRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A scikit-learn regressor that predicts the whole distribution of one or several targets.

    It mixes several normalizing flows, which are called members. `X` is an array, a sparse matrix or a DataFrame that
    may hold categories, dates and gaps. Results have an axis for the rows first and, unless `y` was a vector, one for
    the targets last. The settings that are None follow the number of rows.

    A Series that has the labels of `X` in another order goes by its index, and anything else by position. Another
    order is an error if labels repeat, or if the Series has the plain index 0, 1, 2 and so on, which may be new. Then
    pass `y.loc[X.index]` or `y.to_numpy()`. scikit-learn's splitters cut by position, so give them both in one order.

    Past the training rows, a feature is followed for twice its range and time for ten times its span, and the
    prediction then stays level. The probabilities of atoms are not widened there. A censored target has no entities,
    and more than 16 targets have no such extrapolation. Where training had gaps in a feature, the model learns what a
    gap tells.

    Several targets get bounds, but no atoms inside their range. Their quantiles and moments are estimated from fixed
    draws, whereas one target's quantiles are exact.

    Args:
        flow: The family of the flows: "affine", "planar", "coupling", "autoregressive", "spline", "monotone", "ode",
            "sde", "flow_matching" or "ot".
        bounds: The range of the targets: "positive", or (low, high) with None for an open side, or a list of one such
            for each target. By default it is inferred.
        missing_targets: "error" refuses a row without a target, and "drop" leaves it out.
        n_members: The number of flows that are mixed.
        width: The width of their hidden layers.
        max_steps: The most training steps of each member.
        learning_rate: The peak learning rate.
        max_minutes: The most time for all of `fit`. Training is cut short to keep it, but to no less than a tenth.
        random_state: On a CPU one seed gives one result, unless `max_minutes` cuts a fit short.
        verbose: Whether to print the columns and the progress to the standard error.
        schema: By a column's name, its kind, such as "count", "real", "category", "date" or "ignore". A target without
            a name is called "y".
        categorical: Columns whose numbers are codes.
        neighbors: Whether the model may keep its training rows, to predict from the nearest ones. Anyone who has the
            model can then read those rows. Otherwise it tries boosted trees, which keep none, and of each entity it
            keeps only an outline of the rows.

    Attributes:
        likelihood: Always "exact"; for the continuous families, up to their solver's tolerance.
        n_dropped_rows_: The number of rows that had no target.
        n_steps_: For each member, the step whose weights it kept.

    Example:
        >>> model = FlowRegressor(bounds="positive").fit(houses, prices)
        >>> low, high = model.predict_interval(new_houses, 0.9).T
    """

    __module__ = "tfp_setflow"  # A pickle names the class by this public path, which outlasts any move of this file.

    likelihood: ClassVar[str] = "exact"

    def __init__(
        self,
        flow: str = "spline",
        *,
        bounds: str | Sequence[object] | None = None,
        missing_targets: str = "error",
        n_members: int | None = None,
        width: int | None = None,
        max_steps: int | None = None,
        learning_rate: float | None = None,
        max_minutes: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
        schema: Mapping[str, object] | Schema | str | os.PathLike[str] | None = None,
        categorical: Sequence[str] | None = None,
        neighbors: bool = False,
    ) -> None:
        self.flow = flow
        self.bounds = bounds
        self.missing_targets = missing_targets
        self.n_members = n_members
        self.width = width
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.max_minutes = max_minutes
        self.random_state = random_state
        self.verbose = verbose
        self.schema = schema
        self.categorical = categorical
        self.neighbors = neighbors

    def fit(
        self,
        X: Features,
        y: npt.ArrayLike,
        sample_weight: npt.ArrayLike | None = None,
        *,
        y_upper: npt.ArrayLike | None = None,
        groups: npt.ArrayLike | None = None,
        X_val: Features | None = None,
        y_val: npt.ArrayLike | None = None,
        report: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Trains the members. Each stops early on rows that it holds out.

        Args:
            X: The features.
            y: The targets, as a vector or with a column for each. It may also be a column of pandas intervals.
            sample_weight: A weight for each row. A weight of 2 means the same as a repeated row.
            y_upper: For a censored target, the most that it can be. Such a target is greater than `y`. Either end
                may be infinite, and where this one equals `y` or is NaN, the target was observed. A cross-validation
                passes only `y`, so there give that as `pd.Series(pd.arrays.IntervalArray.from_arrays(y, y_upper))`.
            groups: A group for each row. Whole groups are then held out.
            X_val: Features to validate on, in place of held-out rows.
            y_val: The targets of those.
            report: Whether to fit once more on 80% of the rows or groups and score the rest, which gives `report_`.
                Where the table has a time or entities, smaller fits also score later rows and new groups.
            checkpoint: A file from which the same call goes on after an interruption. Delete it after `save`.
        """
        began = time.monotonic()
        if self.missing_targets not in ("error", "drop"):
            raise ValueError(f"missing_targets is {self.missing_targets!r}, but must be 'error' or 'drop'")
        if (X_val is None) != (y_val is None) or (X_val is not None and groups is not None):
            raise ValueError("give both X_val and y_val, or groups, or none of them")
        if report and (X_val is not None or sample_weight is not None):
            raise ValueError("a report holds out unweighted rows of its own: leave out X_val and sample_weight")

        # Another instance learns the columns' names, so that a fit that fails leaves this one as it was.
        fresh = FlowRegressor()
        table = validate_data(fresh, as_table(X), skip_check_array=True)
        y, y_upper, sample_weight, groups = paired(
            index_of(X), "y", y, y_upper=y_upper, sample_weight=sample_weight, groups=groups
        )
        targets = read_targets(y, len(table), "y", y_upper)
        names = [*map(str, table.columns), *targets.names]
        declarations = regressor_declarations(self.schema, self.categorical, names)
        drop_missing = self.missing_targets == "drop"
        targets = with_codes_as_gaps(targets, self.bounds, declarations, drop_missing)
        examples = read_examples(table, targets, sample_weight, groups, self.bounds, drop_missing)
        if isinstance(X, pd.DataFrame):
            target_columns = {f"target {index}": values for index, values in enumerate(targets.ends[..., 0].T)}
            refuse_summary_rows(table.assign(**target_columns))

        later = None if X_val is None else self._validation_targets(X_val, y_val, targets.names)
        later_ends = targets.ends[:0] if later is None else later.ends[later.is_present]
        rows, schema = training_rows(examples, declarations, self.bounds, later_ends)
        validation = None if later is None else validation_rows(schema, fresh._table(X_val), later)
        data = TrainingData(rows, validation, schema, targets.is_scalar)

        parameters = as_stored({**self.get_params(), "schema": as_dict(declarations)})
        stored, plan = open_checkpoint(checkpoint, parameters, data, chosen_settings(self.get_params()))
        if plan.classical and groups is None and X_val is None:
            runs = runs_of_entities(schema, examples.encoded(schema), examples.scores())
            if runs is not None:
                examples = examples._replace(groups=runs)
                data = data._replace(rows=training_rows(examples, declarations, self.bounds, later_ends)[0])
        seed = stored.plan.setdefault("seed", seed_of(self.random_state))
        job = Job(stored, Progress.if_asked(self.verbose))
        job.progress.say(f"Columns:\n{schema.listed()}")

        splits = further_splits(schema, examples, seed) if report and plan.classical else []
        if report:
            further_trials = sum(len(split.rounds) for split in splits)
            plan = plan.beside_report(further_trials)
            job.fits_left = 2 + further_trials
        entity_name = next((split.column for split in splits if split.name == NEW_GROUPS), None)

        def fit_trial(seen: Examples, held_ends: np.ndarray, split: str | None) -> Ensemble:
            kinds = {column.name: Declaration(column.kind) for column in schema.features}  # Fewer rows may mislead.
            seen_rows, seen_schema = training_rows(seen, declarations | kinds, self.bounds, held_ends)
            seen_data = TrainingData(seen_rows, None, seen_schema, targets.is_scalar, entity_name)
            if split:
                return fit_ensemble(seen_data, plan.for_further_trial(), seed, job, f"{split}' member")[0]
            return fit_ensemble(seen_data, plan, seed, job, "report's member")[0]

        with deadline.ending_within(self.max_minutes or math.inf, began):
            findings, held_out = self._assess(fit_trial, examples, splits, seed) if report else ({}, None)
            ensemble, steps = fit_ensemble(data, plan, seed, job, "member")
        attributes = {name: value for name, value in vars(fresh).items() if name in _FITTED_ATTRIBUTES}
        attributes |= {"n_dropped_rows_": int((~targets.is_present).sum()), "n_steps_": steps}
        ensemble.record = RegressorRecord(parameters, as_stored(attributes), report=findings)
        ensemble.schema = without_rare_values(ensemble.schema, examples, later_ends)
        return self._adopt(ensemble, held_out)

    def _assess(
        self, fit: FitTrial, examples: Examples, splits: list[Split], seed: int
    ) -> tuple[dict[str, Any], HeldOut | None]:
        """A subclass that reads only a part of the report can leave out the other fits."""
        return assess(fit, examples, splits, seed)

    @property
    def schema_(self) -> Schema:
        """The features and targets, with their kinds."""
        return self._fitted().schema

    @property
    def report_(self) -> Report | None:
        """The held-out likelihood beside a linear model's, after `fit(report=True)`. Print it."""
        return Report.from_dict(self._fitted().record.report, self.likelihood)

    @property
    def n_neighbor_rows_(self) -> int:
        """The training rows that the model keeps, and predicts from. It is 0 unless `neighbors=True` helped."""
        return self._fitted().neighbor_rows

    @property
    def feature_importances_(self) -> np.ndarray:
        """The nats a held-out row that shuffling each feature costs, after `fit(report=True)`.

        A feature that only changes the spread counts too. Two features that repeat each other may both look
        unimportant. There are no importances for more than 500 features.
        """
        report = self.report_
        if report is None or report.importances is None:
            raise AttributeError("feature_importances_ are measured on held-out rows: call fit with report=True")
        return report.importances["nats"].to_numpy()

    def plot_report(self) -> dict[str, "Figure"]:
        """The figure "report", of the held-out rows and their intervals. No file or pickle keeps those rows."""
        from tfp_setflow.plots.fits import plot_regression_fit

        held_out = getattr(self, "_held_out", None)
        if not held_out:
            raise ValueError("there are no held-out rows to plot: call fit with report=True")
        ends, quantiles = held_out
        return {"report": plot_regression_fit(ends, quantiles, self.schema_.names)}

    def predict(self, X: Features, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Gives each row's mean, or with `return_std` the mean and the standard deviation."""
        mean, variance = np.concatenate(self._ask(summaries.moments, X), 1)
        return (mean, np.sqrt(variance)) if return_std else mean

    def predict_distribution(self, X: Features) -> Predictive:
        """Gives a float64 `tfd.Distribution` with one batch member for each row.

        For one target it also has `cdf`, `quantile` and `log_prob_between(low, high)`.
        """
        distribution = self._fitted().distribution(*self._read(X))
        distribution.row_index = index_of(X)
        return distribution

    def predict_quantiles(self, X: Features, quantiles: npt.ArrayLike = (0.05, 0.5, 0.95)) -> np.ndarray:
        """Gives an array [rows, quantiles]. They never cross. Of several targets, they are each one's own."""
        scores = scipy.special.ndtri(_probabilities(quantiles, "quantiles"))[:, None]
        return self._join(self._ask(summaries.quantiles, X, scores, values_per_row=len(scores)))

    def predict_interval(self, X: Features, level: float = 0.9, *, conformal: bool = False) -> np.ndarray:
        """Gives the ends [rows, 2] of the central intervals that hold the share `level` of each distribution.

        With `conformal`, which needs `calibrate`, the ends are moved so that the coverage is guaranteed.

        An interval includes its ends, so for counts it covers more than its level.
        """
        level = _level(level)
        if conformal:
            calibration = self._fitted().record.calibration
            critical = summaries.conformal_critical_values(calibration, level, len(self.schema_.columns))
            return self._join([summaries.conformal_intervals(block, critical) for block in self._blocks(X)])
        critical = scipy.special.ndtri([(1 + level) / 2])
        return self._join(self._ask(summaries.central_intervals, X, critical))

    def predict_survival(self, X: Features, times: npt.ArrayLike) -> np.ndarray:
        """Gives an array [rows, times] of the probability that one target is greater than each of the `times`."""
        values = np.atleast_1d(np.asarray(times, np.float64))
        if values.ndim != 1 or not len(values) or np.isnan(values).any():
            raise ValueError(f"times is {times!r}, but must be a list of numbers")
        if len(self.schema_.columns) > 1:
            raise ValueError(f"survival curves need one target, but there are {len(self.schema_.columns)}")
        events = values[:, None] if self._ensemble.is_scalar else values[:, None, None]
        return np.concatenate(self._ask(summaries.survival, X, events, values_per_row=len(values)), 1).T

    def calibrate(self, X: Features, y: npt.ArrayLike, *, y_upper: npt.ArrayLike | None = None) -> Self:
        """Prepares conformal intervals at any level, from rows that `fit` did not see.

        Each end then moves along its row's own quantiles, so widths stay adaptive. A level needs enough rows: 9 for
        90%, and 99 for 99%. A censored row counts as covered only if its whole interval is, so if more than a few are
        censored from above, the upper end is infinite.
        """
        scores = []
        is_censored = False
        for block, ends in self._blocks_with_targets(X, y, y_upper):
            scores.append(summaries.conformity_scores(block, ends))
            is_censored |= bool((ends[..., 0] < ends[..., 1]).any())
        self._ensemble.record.calibration = summaries.calibration(np.concatenate(scores), is_censored)
        return self

    def predict_mode(self, X: Features) -> np.ndarray:
        """Gives each row's most likely value. For several targets, that is their most likely combination."""
        blocks = self._blocks(X, summaries.MODE_CANDIDATES)
        return self._join([block.support.snap(summaries.mode(block)[None]) for block in blocks])[:, 0]

    def predict_regions(self, X: Features, level: float = 0.9) -> list[np.ndarray]:
        """Gives for each row the ends [pieces, 2] of the smallest region that holds the share `level` of one target."""
        level = _level(level)
        blocks = self._blocks(X, summaries.REGION_PIECES)
        return [region for block in blocks for region in summaries.highest_density_regions(block, level)]

    def log_prob(self, X: Features, y: npt.ArrayLike, *, y_upper: npt.ArrayLike | None = None) -> np.ndarray:
        """Each row's exact log-likelihood in nats, and -inf outside bounds that were declared.

        It is that of a mass for a count, an atom or a censored value, and else of a density in the targets' units.

        A value on a grid has its step's mass over the step, and one between two steps is scored as the nearer. Values
        past an inferred bound share a probability of at most 1 in 10,000. Samples and means stay within such a bound,
        but a conformal interval may pass it.
        """
        numbers, texts, ends = self._read_with_targets(X, y, y_upper)
        ask = functools.partial(self._ensemble.questions.ask, summaries.likelihood_for(ends))
        return np.concatenate([ask(numbers[rows], texts[rows], ends[rows]) for rows in self._slices(len(texts), 1)])

    def anomalies(self, X: Features, y: npt.ArrayLike, *, y_upper: npt.ArrayLike | None = None) -> pd.DataFrame:
        """Each row's `log_prob` and, for one target, its `cdf` and a two-sided `p_value`, under the index of `X`."""
        parts = []
        for block, ends in self._blocks_with_targets(X, y, y_upper):
            scores = {"log_prob": summaries.log_likelihoods(block, ends)}
            if block.size == 1:
                at_most, at_least = summaries.tail_probabilities(block, ends)
                scores |= {"cdf": at_most, "p_value": np.minimum(2 * np.minimum(at_most, at_least), 1)}
            parts.append(pd.DataFrame(scores))
        table = pd.concat(parts, ignore_index=True)
        index = index_of(X, y)
        return table if index is None else table.set_axis(index)

    def explain(self, row: Features, reference: Features, target: str | None = None) -> pd.DataFrame:
        """Says how far each feature moved one row's prediction from that of `reference` rows, such as training's.

        The first line, "(reference)", has the `mean` and the `std` that those are predicted to have on average. Each
        further line has a feature's `value`, and its Shapley values for the two. So each of those columns adds up to
        the row's prediction. `sf.plots.contribution_plot` draws the table.

        Args:
            row: A table of one row, such as `X.iloc[[7]]`.
            reference: Rows to compare it with. Up to 64 of them are drawn.
            target: The name of the target, if there are several.
        """
        names = self.schema_.names
        if target not in names and (target is not None or len(names) > 1):
            raise ValueError(f"target is {target!r}, but must be one of {list(names)}")
        if np.ndim(row) != 2 or np.shape(row)[0] != 1:
            raise ValueError(f"row has shape {np.shape(row)}, but must be a table of one row, such as X.iloc[[7]]")
        index = 0 if target is None else names.index(target)
        numbers, texts = self._read(row)

        def predict(cells: np.ndarray) -> np.ndarray:
            own_numbers, own_texts = np.split(cells, [numbers.shape[1]], 1)
            blocks = self._blocks_of(own_numbers.astype(float), own_texts)
            mean, variance = np.concatenate([block.mean_and_variance() for block in blocks], 1)
            return np.stack([mean, np.sqrt(variance)], 1).reshape(len(cells), 2, -1)[..., index]

        start, moves = shapley_values(predict, np.hstack([numbers, texts])[0], np.hstack(self._read(reference)))
        return contribution_table(self.schema_, as_table(row), start, moves)

    def score(self, X: Features, y: npt.ArrayLike, sample_weight: npt.ArrayLike | None = None) -> float:
        """The R² of `predict`. `metrics.likelihood_scorer` scores the whole distribution."""
        return super().score(X, *paired(index_of(X), "y", y, sample_weight=sample_weight))

    def sample(
        self,
        X: Features,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = None,
        *,
        reverse_sde: bool = False,
    ) -> np.ndarray:
        """Draws an array [rows, n_samples]. With `reverse_sde`, the family "sde" draws along random paths."""
        most = _MAX_SAMPLED_NUMBERS // (len(as_table(X)) * len(self.schema_.columns))
        count = whole_number(n_samples, "n_samples", 1, most)
        rng = check_random_state(random_state)
        samples = []
        for block in self._blocks(X, count):
            seed = rng.randint(2**31, size=2, dtype=np.int32)
            samples.append(block.sample(count, seed=seed, reverse_sde=reverse_sde))
        return np.concatenate(samples, 1).swapaxes(0, 1)

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Writes a .keras file, atomically, that `tfp_setflow.load` reads: preprocessing and calibration too."""
        self._fitted().save(filepath, overwrite)

    def __getstate__(self) -> dict[str, Any]:
        """The parameters and the bytes of the model file, which has none of a report's held-out rows."""
        left_out = ("_ensemble", "_held_out", *_FITTED_ATTRIBUTES)
        state = {name: value for name, value in super().__getstate__().items() if name not in left_out}
        if isinstance(self.schema, Schema):  # As plain data, it names no class that might move.
            state["_schema_fields"] = dataclasses.asdict(state.pop("schema"))
        if hasattr(self, "_ensemble"):
            state["_model_file"] = model_bytes(self._ensemble)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also takes the state of a released pickle, which holds the ensemble and the fitted attributes themselves."""
        state = _LACKING_IN_FIRST_RELEASE | state
        if "_schema_fields" in state:
            state["schema"] = Schema.from_dict(state.pop("_schema_fields"))
        model_file = state.pop("_model_file", None)
        super().__setstate__(state)
        if model_file is not None:
            self._adopt(model_from_bytes(model_file, {"Ensemble": Ensemble}))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    @classmethod
    def _restore(cls, ensemble: Ensemble) -> "FlowRegressor":
        """The estimator whose file held this ensemble."""
        return cls(**ensemble.record.parameters)._adopt(ensemble)

    def _adopt(self, ensemble: Ensemble, held_out: HeldOut | None = None) -> Self:
        """Takes on a fitted ensemble, with the attributes in its record."""
        attributes = ensemble.record.attributes
        self._ensemble = ensemble
        self._held_out = held_out
        self.n_features_in_ = attributes["n_features_in_"]
        self.n_dropped_rows_ = attributes["n_dropped_rows_"]
        self.n_steps_ = np.array(attributes["n_steps_"])
        if "feature_names_in_" in attributes:
            self.feature_names_in_ = np.array(attributes["feature_names_in_"], object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _fitted(self) -> Ensemble:
        check_is_fitted(self)
        return self._ensemble

    def _validation_targets(self, X_val: Features, y_val: npt.ArrayLike | None, names: Sequence[str]) -> Targets:
        y_val = in_order_of(index_of(X_val), y_val, "y_val")
        allow_missing = self.missing_targets == "drop"
        targets = read_later_targets(y_val, None, len(as_table(X_val)), names, "y_val", allow_missing)
        require_within(targets, self.bounds)
        return targets

    def _table(self, X: Features) -> pd.DataFrame:
        return validate_data(self, as_table(X), reset=False, skip_check_array=True)

    def _read(self, X: Features) -> tuple[np.ndarray, np.ndarray]:
        numbers, texts = read_features(self.schema_, self._table(X))
        warn_of_unseen(self.schema_, texts)
        return numbers, texts

    def _read_with_targets(
        self, X: Features, y: npt.ArrayLike, y_upper: npt.ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `_read`, with the targets' ends [rows, D, 2]."""
        numbers, texts = self._read(X)
        y, y_upper = paired(index_of(X), "y", y, y_upper=y_upper)
        return numbers, texts, read_later_targets(y, y_upper, len(texts), self.schema_.names).ends

    def _ask(
        self, question: Question, X: Features, *arguments: np.ndarray, values_per_row: int = 1
    ) -> list[np.ndarray]:
        """The answers of the `_blocks`."""
        numbers, texts = self._read(X)
        ask = functools.partial(self._ensemble.questions.ask, question)
        return [ask(numbers[rows], texts[rows], *arguments) for rows in self._slices(len(texts), values_per_row)]

    def _blocks(self, X: Features, values_per_row: int = 1) -> Iterator[Predictive]:
        """The distributions of a few rows at a time, which bounds the memory of mapping that many values for each."""
        return self._blocks_of(*self._read(X), values_per_row)

    def _blocks_of(self, numbers: np.ndarray, texts: np.ndarray, values_per_row: int = 1) -> Iterator[Predictive]:
        for rows in self._slices(len(texts), values_per_row):
            yield self._ensemble.distribution(numbers[rows], texts[rows])

    def _blocks_with_targets(
        self, X: Features, y: npt.ArrayLike, y_upper: npt.ArrayLike | None
    ) -> Iterator[tuple[Predictive, np.ndarray]]:
        """As `_blocks`, each with its targets' ends [rows, D, 2]."""
        numbers, texts, ends = self._read_with_targets(X, y, y_upper)
        for rows in self._slices(len(texts), 1):
            yield self._ensemble.distribution(numbers[rows], texts[rows]), ends[rows]

    def _slices(self, rows: int, values_per_row: int) -> list[slice]:
        size = max(min(_BLOCK_ROWS, _BLOCK_VALUES // values_per_row) // len(self.schema_.columns), 1)
        return [slice(start, start + size) for start in range(0, rows, size)]

    def _join(self, blocks: Sequence[tf.Tensor | np.ndarray]) -> np.ndarray:
        """Blocks of [count, rows, D], as [rows, count] or [rows, count, D]."""
        values = np.concatenate(blocks, 1).swapaxes(0, 1)
        return values[..., 0] if self._ensemble.is_scalar else values


def _probabilities(values: npt.ArrayLike, name: str) -> np.ndarray:
    levels = np.atleast_1d(np.asarray(values, np.float64))
    if levels.ndim != 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(f"{name} is {values!r}, but a probability must lie strictly between 0 and 1")
    return levels


def _level(level: float) -> float:
    if not isinstance(level, numbers.Real):
        raise ValueError(f"level is {level!r}, but must be one number")
    return _probabilities(level, "level").item()
