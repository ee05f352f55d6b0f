"""The distribution of a set's own number given its rows: a regression flow over the readouts of a set encoder."""

import dataclasses
from typing import Any

import numpy as np
import scipy.optimize
import scipy.stats
import tensorflow as tf
from sklearn.base import clone

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.segments import Segments, floats
from tfp_setflow.density import rivals
from tfp_setflow.density.encoder import MOST_SETS, SetEncoder
from tfp_setflow.models.packing import packed, unpacked
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.estimator import FlowRegressor
from tfp_setflow.training.splits import Splits

_SHRINKAGE, _WIDTH, _STEPS = 1.0, 16, 1000


@dataclasses.dataclass(frozen=True, eq=False)
class SetTarget:
    """The encoder estimates the target and how far out its rank lies. Those and the set's size condition the flow.

    The flow is trained on estimates that left each set out, so it learns how far they can be trusted.
    """

    encoder: SetEncoder
    weights: np.ndarray  # [outputs, views]
    regressor: FlowRegressor

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "SetTarget":
        ensemble, fields = Ensemble.from_config(fields["flow"]), unpacked(fields)
        ensemble.set_weights(
            [np.asarray(each, like.dtype) for each, like in zip(fields["flow_weights"], ensemble.weights, strict=True)]
        )
        return cls(SetEncoder.from_dict(fields["encoder"]), fields["weights"], FlowRegressor._restore(ensemble))

    def features(self, rows: Any) -> tf.Tensor:
        return _features(self.encoder.encode(rows), self.weights, rows)


def with_target(
    record: Any, schema: Schema, rows: Records, targets: np.ndarray, splits: Splits, minutes: float, seed: int
) -> Any:
    """Sets whose target is NaN are left out. A further flow, which does not see a fifth of the sets, is reported."""
    order = splits.distinct[~np.isnan(targets[splits.distinct])][:MOST_SETS]
    rows, targets, name = rows.take(order), targets[order], record.parameters["set_target"]
    ranks = scipy.stats.norm.ppf(scipy.stats.rankdata(targets) / (len(targets) + 1))
    outputs = np.column_stack([np.clip(targets, *np.quantile(targets, [0.01, 0.99])), np.abs(ranks)])
    outputs = (outputs - outputs.mean(0)) / (outputs.std(0) + 1e-300)
    encoder, scores = SetEncoder.fit(schema.columns, rows, outputs)
    weights = np.array([_blend(scores[:, at], own) for at, own in enumerate(outputs.T)])
    features, is_out = _features(scores, weights, rows).numpy(), np.arange(len(order)) % 5 == 0

    limits = next((column.limits for column in schema.own_columns if column.name == name and column.is_declared), None)
    steps = min(record.parameters["max_steps"] or _STEPS, _STEPS)
    settings: dict[str, Any] = {"n_members": 5, "width": _WIDTH, "max_steps": steps, "max_minutes": minutes / 2}
    regressor = FlowRegressor(bounds=limits, neighbors=False, random_state=seed, **settings)
    trial = clone(regressor).fit(features[~is_out], targets[~is_out])
    guesses = {
        "this model": trial.predict(features[is_out]),
        "ridge regression": rivals.ridge_guesses(rivals.plain_summaries(schema.columns, rows), targets, is_out),
    }
    squares = {model: np.square(own - targets[is_out]).mean() for model, own in guesses.items()}
    low, high = trial.predict_interval(features[is_out]).T
    covered = np.mean((low <= targets[is_out]) & (targets[is_out] <= high))
    report = {
        "about": f"The {name} of {is_out.sum():,} held-out sets, {covered:.0%} of which lie in their 90% interval",
        "columns": ["RMSE", "R2"],
        "scores": {model: [np.sqrt(own), 1 - own / targets.var()] for model, own in squares.items()},
    }
    ensemble = regressor.fit(features, targets)._fitted()
    head = {"encoder": packed(encoder), "weights": packed(weights), "flow": ensemble.get_config()}
    head["flow_weights"] = [
        each.tolist() if each.dtype == float else packed(each) for each in map(np.asarray, ensemble.get_weights())
    ]
    return dataclasses.replace(record, head=head, report=record.report | {"predictions": report})


def _blend(scores: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Least squares without negative weights, drawn a little toward equal ones."""
    prior = _SHRINKAGE * np.eye(count := scores.shape[1])
    return scipy.optimize.nnls(np.vstack([scores, prior]), np.append(target, prior.sum(1) / count))[0]


def _features(scores: Any, weights: np.ndarray, rows: Any) -> tf.Tensor:
    sizes = floats(Segments(rows.owner).sizes)
    return tf.concat([tf.reduce_sum(scores * weights, 2), tf.math.log(sizes)[:, None]], 1)
