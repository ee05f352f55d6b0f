"""The distribution of a set's own number given its rows: a regression flow over the readouts of a set encoder.

The encoder estimates the target and how far out its rank lies. Those two and the set's size condition the flow. The
flow is trained on estimates that left each set out, so it learns how far they can be trusted.
"""

import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt
import scipy.optimize
import scipy.stats
import tensorflow as tf
from sklearn.base import clone

from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import AnyRows, Segments, to_float64
from tfp_setflow.density import rivals
from tfp_setflow.density.encoder import MOST_SETS, SetEncoder
from tfp_setflow.density.predictors import fitted_predictors
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.models.packing import packed, unpacked
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.estimator import FlowRegressor
from tfp_setflow.training.cross_fitting import NETWORK
from tfp_setflow.training.splits import Splits

_SHRINKAGE = 1.0  # of the weights of the encoder's views, toward equal ones
_MEMBERS = 5
_WIDTH = 16
_STEPS = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class SetTarget:
    encoder: SetEncoder
    weights: np.ndarray  # [outputs, views]
    regressor: FlowRegressor

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "SetTarget":
        ensemble = Ensemble.from_config(fields["flow"])
        stored = zip(fields["flow_weights"], ensemble.weights, strict=True)
        ensemble.set_weights([np.asarray(values, weight.dtype) for values, weight in stored])
        encoder = SetEncoder.from_dict(unpacked(fields["encoder"]))
        return cls(encoder, unpacked(fields["weights"]), FlowRegressor._restore(ensemble))

    def as_dict(self) -> dict[str, Any]:
        ensemble = self.regressor._fitted()
        return {
            "encoder": packed(self.encoder),
            "weights": packed(self.weights),
            "flow": ensemble.get_config(),
            "flow_weights": [np.asarray(weight) for weight in ensemble.get_weights()],
        }

    def features(self, rows: AnyRows, own: tf.Tensor | None) -> tf.Tensor:
        """What the regressor reads, [sets, 3]."""
        return _features(self.encoder.encode(rows, own), self.weights, rows)


def with_target(
    record: DensityRecord,
    schema: Schema,
    sets: Records | TableSets,
    targets: np.ndarray,
    splits: Splits,
    minutes: float,
    seed: int,
) -> DensityRecord:
    """Sets whose target is NaN are left out."""
    name = record.parameters["set_target"]
    chosen = splits.distinct[~np.isnan(targets[splits.distinct])][:MOST_SETS]
    rows, own = fitted_predictors(schema, record, sets, chosen)
    targets = targets[chosen]

    outputs = _encoder_outputs(targets)
    encoder, views = SetEncoder.fit(schema.columns, rows, outputs, own)
    weights = np.array([_blend(views[:, at], output) for at, output in enumerate(outputs.T)])
    features = _features(views, weights, rows).numpy()

    declared = [column.limits for column in schema.own_columns if column.name == name and column.is_declared]
    regressor = FlowRegressor(
        bounds=declared[0] if declared else None,
        n_members=_MEMBERS,
        width=_WIDTH,
        max_steps=min(record.parameters["max_steps"] or _STEPS, _STEPS),
        max_minutes=minutes / 2,  # The report fits another.
        random_state=seed,
    )
    report = _report(name, clone(regressor), features, rivals.plain_summaries(schema.columns, rows, own), targets)
    target = SetTarget(encoder, weights, regressor.fit(features, targets))
    return dataclasses.replace(record, head=target.as_dict(), report=record.report | {"predictions": report})


def _encoder_outputs(targets: np.ndarray) -> np.ndarray:
    """[sets, 2], standardised: the target without its extremes, and the size of its rank's normal score."""
    normal_scores = scipy.stats.norm.ppf(scipy.stats.rankdata(targets) / (len(targets) + 1))
    outputs = np.column_stack([np.clip(targets, *np.quantile(targets, [0.01, 0.99])), np.abs(normal_scores)])
    return (outputs - outputs.mean(0)) / (outputs.std(0) + 1e-300)


def _blend(views: np.ndarray, output: np.ndarray) -> np.ndarray:
    """Least squares without negative weights, drawn a little toward equal ones."""
    count = views.shape[1]
    prior = _SHRINKAGE * np.eye(count)
    return scipy.optimize.nnls(np.vstack([views, prior]), np.append(output, prior.sum(1) / count))[0]


def _features(views: npt.ArrayLike, weights: np.ndarray, rows: AnyRows) -> tf.Tensor:
    estimates = tf.reduce_sum(to_float64(views) * weights, 2)
    log_sizes = tf.math.log(to_float64(Segments(rows.owner).sizes))
    return tf.concat([estimates, log_sizes[:, None]], 1)


def _report(
    name: str, regressor: FlowRegressor, features: np.ndarray, summaries: np.ndarray, targets: np.ndarray
) -> dict[str, Any]:
    """Of a fifth of the sets, by a fit to the others, beside ridge regression on plain `summaries`."""
    is_held_out = np.arange(len(targets)) % 5 == 0
    truth = targets[is_held_out]
    regressor.fit(features[~is_held_out], targets[~is_held_out])
    guesses = {
        NETWORK: regressor.predict(features[is_held_out]),
        "ridge regression": rivals.ridge_guesses(summaries, targets, is_held_out),
    }
    squared_errors = {model: np.square(guess - truth).mean() for model, guess in guesses.items()}
    low, high = regressor.predict_interval(features[is_held_out]).T
    covered = np.mean((low <= truth) & (truth <= high))
    return {
        "about": f"The {name} of {len(truth):,} held-out sets, {covered:.0%} of which lie in their 90% interval",
        "columns": ["RMSE", "R2"],
        "scores": {model: [np.sqrt(error), 1 - error / targets.var()] for model, error in squared_errors.items()},
    }
