"""The scikit-learn estimator of predictive distributions."""

import dataclasses
import numbers
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.special
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from tfp_setflow.arguments import as_stored, seed_of, whole_number
from tfp_setflow.columns.declarations import Declaration, as_dict, regressor_declarations
from tfp_setflow.columns.row_labels import in_order_of, index_of, paired
from tfp_setflow.columns.schema import Schema
from tfp_setflow.io.summary_rows import refuse_summary_rows
from tfp_setflow.regression import intervals, summaries, target_quantiles
from tfp_setflow.regression.assessment import assess, log_likelihoods
from tfp_setflow.regression.ensemble import Ensemble, RegressorRecord
from tfp_setflow.regression.features import as_table, read_features, warn_of_unseen
from tfp_setflow.regression.fitting import Data, checkpoint_of, fit_ensemble
from tfp_setflow.regression.plan import chosen_settings
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.targets import read_bounds, read_targets, require_within
from tfp_setflow.regression.training_rows import (
    Examples,
    concealed_schema,
    encoded_rows,
    read_examples,
    read_observed,
    training_rows,
    without_codes,
)
from tfp_setflow.training.loop import Job
from tfp_setflow.training.progress import Progress
from tfp_setflow.training.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLOCK_ROWS, _BLOCK_VALUES, _MAX_SAMPLED_NUMBERS = 4096, 2**18, 300_000_000


class FlowRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A scikit-learn regressor that predicts the whole distribution of one or several targets.

    It mixes several normalizing flows, which are called members. `X` is an array, a sparse matrix or a DataFrame that
    may hold categories, dates and gaps. Results have an axis for the rows first and, unless `y` was a vector, one for
    the targets last. The settings that are None follow the number of rows.

    A Series that has the labels of `X` in another order goes by its index, and anything else by position.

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
        max_minutes: The most time for training, of all members together.
        random_state: On a CPU one seed gives one result, unless `max_minutes` cuts a fit short.
        verbose: Whether to print the columns and the progress to the standard error.
        schema: By a column's name, its kind, such as "count", "real", "category", "date" or "ignore".
        categorical: Columns whose numbers are codes.
        neighbors: Whether the model may keep its training rows, to predict from the nearest ones. Anyone who has the
            model can then read those rows. Otherwise it tries boosted trees, which keep none.

    Attributes:
        likelihood: Always "exact"; for the continuous families, up to their solver's tolerance.
        n_dropped_rows_: The number of rows that had no target.
        n_steps_: For each member, the step whose weights it kept.

    Example:
        >>> model = FlowRegressor(bounds="positive").fit(houses, prices)
        >>> low, high = model.predict_interval(new_houses, 0.9).T
    """

    likelihood: ClassVar[str] = "exact"
    verbose, schema, categorical, neighbors = False, None, None, False  # for a pickle from before these settings

    def __init__(
        self,
        flow: str = "spline",
        *,
        bounds: Any = None,
        missing_targets: str = "error",
        n_members: int | None = None,
        width: int | None = None,
        max_steps: int | None = None,
        learning_rate: float | None = None,
        max_minutes: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
        schema: Any = None,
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
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        y_upper: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        report: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Trains the members. Each stops early on rows that it holds out.

        Args:
            X: The features.
            y: The targets, as a vector or with a column for each. It may also be a column of pandas intervals.
            sample_weight: A weight for each row. A weight of 2 means the same as a repeated row.
            y_upper: For a censored target, the most that it can be. Such a target is greater than `y`.
            groups: A group for each row. Whole groups are then held out.
            X_val: Features to validate on, in place of held-out rows.
            y_val: The targets of those.
            report: Whether to fit once more on 80% of the rows or groups and score the rest, which gives `report_`.
            checkpoint: A file from which the same call goes on after an interruption. Delete it after `save`.
        """
        if self.missing_targets not in ("error", "drop"):
            raise ValueError(f"missing_targets is {self.missing_targets!r}, but must be 'error' or 'drop'")
        if (X_val is None) != (y_val is None) or (X_val is not None and groups is not None):
            raise ValueError("give both X_val and y_val, or groups, or none of them")
        if report and (X_val is not None or sample_weight is not None):
            raise ValueError("a report holds out unweighted rows of its own: leave out X_val and sample_weight")
        # Another instance learns the columns, so that a fit that fails leaves this one as it was.
        fresh, table, drop = FlowRegressor(), as_table(X), self.missing_targets == "drop"
        validate_data(fresh, table, skip_check_array=True)
        y, y_upper, sample_weight, groups = paired(
            index_of(X), "y", y, y_upper=y_upper, sample_weight=sample_weight, groups=groups
        )
        y_val = in_order_of(index_of(X_val), y_val, "y_val")
        given = read_targets(y, len(table), "y", y_upper)
        said = regressor_declarations(self.schema, self.categorical, [*map(str, table.columns), *given.names])
        given = without_codes(given, self.bounds, said, drop)
        examples = read_examples(table, given, sample_weight, groups, self.bounds, drop)
        if isinstance(X, pd.DataFrame):
            refuse_summary_rows(table.assign(**{f"target {at}": own for at, own in enumerate(given.ends[..., 0].T)}))
        later = None if X_val is None else read_observed(y_val, None, len(as_table(X_val)), given.names, "y_val", drop)
        if later:
            require_within(later, read_bounds(self.bounds, len(given.names)))

        def read(examples: Examples, unseen: np.ndarray, said: dict[str, Declaration]) -> Data:
            rows, schema = training_rows(examples, said, self.bounds, unseen)
            return rows, later and encoded_rows(schema, fresh._table(X_val), later), schema

        unseen = later.ends[later.is_present] if later else given.ends[:0]
        data = read(examples, unseen, said)
        parameters = as_stored({**self.get_params(), "schema": as_dict(said)})
        stored, plan = checkpoint_of(checkpoint, parameters, data, chosen_settings(self.get_params()))
        plan = dataclasses.replace(plan, max_minutes=plan.max_minutes / (1 + report))
        job = Job(stored, Progress.if_asked(self.verbose))
        seed = stored.plan.setdefault("seed", seed_of(self.random_state))
        job.progress.say(f"Columns:\n{data[2].listed()}")
        attributes = {name: value for name, value in vars(fresh).items() if name.endswith("_")}

        def fitted(data: Data, title: str) -> Ensemble:
            ensemble, steps = fit_ensemble(*data, given.is_scalar, plan, seed, job, title)
            found = {**attributes, "n_dropped_rows_": int((~given.is_present).sum()), "n_steps_": steps}
            ensemble.record = RegressorRecord(parameters, as_stored(found))
            return ensemble

        def trial(seen: Examples, unseen: np.ndarray) -> Ensemble:
            kinds = {column.name: Declaration(column.kind) for column in data[2].features}  # Fewer rows may mislead.
            return fitted(read(seen, unseen, said | kinds), "report's member")

        found, *held_out = assess(trial, examples, seed) if report else ({},)
        ensemble = fitted(data, "member")
        ensemble.schema = concealed_schema(ensemble.schema, examples, unseen)
        self._adopt(ensemble)
        self._ensemble.record.report, self._held_out = found, held_out
        return self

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
        return 0 if (hints := self._fitted().hints) is None else hints.sizes.near_rows

    @property
    def feature_importances_(self) -> np.ndarray:
        """The nats a held-out row that shuffling each feature costs, after `fit(report=True)`."""
        if not (report := self.report_) or report.importances is None:
            raise AttributeError("feature_importances_ are measured on held-out rows: call fit with report=True")
        return report.importances["nats"].to_numpy()

    def plot_report(self) -> dict[str, "Figure"]:
        """The figure "report", of the held-out rows and their intervals. No file or pickle keeps those rows."""
        from tfp_setflow.plots.fits import plot_regression_fit

        if not getattr(self, "_held_out", None):
            raise ValueError("there are no held-out rows to plot: call fit with report=True")
        return {"report": plot_regression_fit(self._held_out[0], self._held_out[1], self.schema_.names)}

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Gives each row's mean, or with `return_std` the mean and the standard deviation."""
        mean, variance = np.concatenate([block.mean_and_variance() for block, _ in self._blocks(X)], 1)
        return (mean, np.sqrt(variance)) if return_std else mean

    def predict_distribution(self, X: Any) -> Predictive:
        """Gives a float64 `tfd.Distribution` with one batch member for each row.

        For one target it also has `cdf`, `quantile` and `log_prob_between(low, high)`.
        """
        distribution = self._fitted().distribution(*self._read(X))
        distribution.row_index = index_of(X)
        return distribution

    def predict_quantiles(self, X: Any, quantiles: npt.ArrayLike = (0.05, 0.5, 0.95)) -> np.ndarray:
        """Gives an array [rows, quantiles]. They never cross. Of several targets, they are each one's own."""
        scores = scipy.special.ndtri(_probabilities(quantiles, "quantiles"))[:, None]
        blocks = self._blocks(X, values=len(scores))
        return self._join([block.support.snap(target_quantiles.quantiles(block, scores)) for block, _ in blocks])

    def predict_interval(self, X: Any, level: float = 0.9, *, conformal: bool = False) -> np.ndarray:
        """Gives the ends [rows, 2] of the central intervals that hold the share `level` of each distribution.

        With `conformal`, which needs `calibrate`, the ends are moved so that the coverage is guaranteed.
        """
        level = _level(level)
        if conformal:
            reach = intervals.conformal_reach(self._fitted().record.calibration, level, len(self.schema_.columns))
            return self._join([intervals.conformal(block, reach) for block, _ in self._blocks(X)])
        reach = scipy.special.ndtri([(1 + level) / 2])
        return self._join([intervals.central(block, reach) for block, _ in self._blocks(X)])

    def predict_survival(self, X: Any, times: npt.ArrayLike) -> np.ndarray:
        """Gives an array [rows, times] of the probability that one target is greater than each of the `times`."""
        if (
            (values := np.atleast_1d(np.asarray(times, np.float64))).ndim != 1
            or np.isnan(values).any()
            or not len(values)
        ):
            raise ValueError(f"times is {times!r}, but must be a list of numbers")
        if len(self.schema_.columns) > 1:
            raise ValueError(f"survival curves need one target, but there are {len(self.schema_.columns)}")
        values, blocks = values[:, None, *[None] * (not self._ensemble.is_scalar)], self._blocks(X, values=len(values))
        return np.concatenate([block.survival_function(values) for block, _ in blocks], 1).T

    def calibrate(self, X: Any, y: Any, *, y_upper: Any = None) -> Self:
        """Prepares conformal intervals at any level, from rows that `fit` did not see."""
        blocks = list(self._blocks(X, y, y_upper, with_targets=True))
        is_censored = any((ends[..., 0] < ends[..., 1]).any() for _, ends in blocks)
        reaches = np.concatenate([intervals.least_reaches(*block) for block in blocks])
        self._ensemble.record.calibration = intervals.calibration(reaches, is_censored)
        return self

    def predict_mode(self, X: Any) -> np.ndarray:
        """Gives each row's most likely value. For several targets, that is their most likely combination."""
        modes = [block.support.snap(summaries.mode(block)[None]) for block, _ in self._blocks(X, values=256)]
        return self._join(modes)[:, 0]

    def predict_regions(self, X: Any, level: float = 0.9) -> list[np.ndarray]:
        """Gives for each row the ends [pieces, 2] of the smallest region that holds the share `level` of one target."""
        blocks, level = self._blocks(X, values=1024), _level(level)
        return [region for block, _ in blocks for region in summaries.highest_density_regions(block, level)]

    def log_prob(self, X: Any, y: Any, *, y_upper: Any = None) -> np.ndarray:
        """Each row's exact log-likelihood in nats, and -inf outside bounds that were declared.

        It is that of a mass for a count, an atom or a censored value, and else of a density in the targets' units.
        """
        return np.concatenate([log_likelihoods(*block) for block in self._blocks(X, y, y_upper, with_targets=True)])

    def anomalies(self, X: Any, y: Any, *, y_upper: Any = None) -> pd.DataFrame:
        """Each row's `log_prob` and, for one target, its `cdf` and a two-sided `p_value`, under the index of `X`."""
        parts = []
        for block, ends in self._blocks(X, y, y_upper, with_targets=True):
            scores = {"log_prob": log_likelihoods(block, ends)}
            if block.size == 1:  # A value with a mass of its own, or an interval, counts toward both tails.
                lower, upper = (each.reshape(-1, *block.event_shape) for each in ends.T)
                start = np.where((lower < upper).ravel(), block.normal_score(lower), block.normal_score_below(lower))
                scores["cdf"] = block.cdf(upper).numpy()
                scores["p_value"] = np.minimum(2 * np.minimum(scores["cdf"], scipy.special.ndtr(-start)), 1)
            parts.append(pd.DataFrame(scores))
        table, index = pd.concat(parts, ignore_index=True), index_of(X, y)
        return table if index is None else table.set_axis(index)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict`. `metrics.likelihood_scorer` scores the whole distribution."""
        return super().score(X, *paired(index_of(X), "y", y, sample_weight=sample_weight))

    def sample(self, X: Any, n_samples: int = 1, random_state: Any = None, *, reverse_sde: bool = False) -> np.ndarray:
        """Draws an array [rows, n_samples]. With `reverse_sde`, the family "sde" draws along random paths."""
        most = _MAX_SAMPLED_NUMBERS // (len(as_table(X)) * len(self.schema_.columns))
        count, rng = whole_number(n_samples, "n_samples", 1, most), check_random_state(random_state)
        blocks = self._blocks(X, values=count)
        samples = [
            block.sample(count, seed=rng.randint(2**31, size=2, dtype=np.int32), reverse_sde=reverse_sde)
            for block, _ in blocks
        ]
        return np.concatenate(samples, 1).swapaxes(0, 1)

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Writes a .keras file, atomically, that `tfp_setflow.load` reads: preprocessing and calibration too."""
        self._fitted().save(filepath, overwrite)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle does not hold the targets of a report's held-out rows."""
        return {name: value for name, value in super().__getstate__().items() if name != "_held_out"}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @classmethod
    def _restore(cls, ensemble: Ensemble) -> "FlowRegressor":
        return cls(**ensemble.record.parameters)._adopt(ensemble)

    def _adopt(self, ensemble: Ensemble) -> Self:
        self._ensemble, attributes = ensemble, ensemble.record.attributes
        self.n_features_in_, self.n_dropped_rows_ = attributes["n_features_in_"], attributes["n_dropped_rows_"]
        self.n_steps_ = np.array(attributes["n_steps_"])
        if "feature_names_in_" in attributes:
            self.feature_names_in_ = np.array(attributes["feature_names_in_"], object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _fitted(self) -> Ensemble:
        check_is_fitted(self)
        return self._ensemble

    def _table(self, X: Any) -> pd.DataFrame:
        return validate_data(self, as_table(X), reset=False, skip_check_array=True)

    def _read(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        numbers, texts = read_features(self.schema_, self._table(X))
        warn_of_unseen(self.schema_, texts)
        return numbers, texts

    def _blocks(
        self, X: Any, y: Any = None, y_upper: Any = None, *, with_targets: bool = False, values: int = 1
    ) -> Iterator[tuple[Predictive, np.ndarray]]:
        """The distributions of a few rows at a time, which bounds the memory, with their targets' ends [rows, D, 2].

        `values` is how many values of a row's targets are to be mapped at once.
        """
        numbers, texts = self._read(X)
        y, y_upper = paired(index_of(X), "y", y, y_upper=y_upper)
        observed = read_observed(y, y_upper, len(texts), self.schema_.names).ends if with_targets else numbers[:, :0]
        rows = max(min(_BLOCK_ROWS, _BLOCK_VALUES // values) // len(self.schema_.columns), 1)
        for block in (slice(start, start + rows) for start in range(0, len(texts), rows)):
            yield self._ensemble.distribution(numbers[block], texts[block]), observed[block]

    def _join(self, blocks: list[Any]) -> np.ndarray:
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
