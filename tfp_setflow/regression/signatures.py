"""The signatures of a regression model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked, require
from tfp_setflow.columns.encoding import listed_spelling
from tfp_setflow.regression import target_quantiles
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.serving.requests import Input, Signature
from tfp_setflow.serving.settings import setting, under_settings, widened

_MAX_SAMPLED_NUMBERS = 10_000_000


def regression_signatures(model: Ensemble | RegressionFlow) -> dict[str, Signature]:
    """They are shaped as the estimator's results. Those named `row_` take each row's own levels or times."""
    inputs, distribution_of = _ensemble_inputs(model) if isinstance(model, Ensemble) else _flow_inputs(model)
    one_row = {name: tf.zeros([1, each.shape[1]], each.dtype) for name, each in inputs.items()}
    event = distribution_of(**one_row).event_shape

    def rows_first(values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(values, [1, 0, 2][: 2 + event.rank])

    def predict(distribution: Predictive) -> dict[str, tf.Tensor]:
        mean, variance = distribution.mean_and_variance()
        return {"mean": mean, "std": tf.sqrt(variance)}

    def quantiles(distribution: Predictive, levels: tf.Tensor) -> dict[str, tf.Tensor]:
        require(tf.reduce_all((levels > 0) & (levels < 1)), "levels must lie strictly between 0 and 1")
        scores = tf.math.ndtri(tf.transpose(levels))[..., None]
        values = distribution.support.snap(target_quantiles.quantiles(distribution, scores))
        return {"quantiles": rows_first(values if event.rank else values[..., 0])}

    def survival(distribution: Predictive, times: tf.Tensor) -> dict[str, tf.Tensor]:
        require(~tf.reduce_any(tf.math.is_nan(times)), "times hold NaN")
        times = tf.transpose(times) if times.shape.rank == 2 else times[:, None]
        return {"survival": tf.transpose(distribution.survival_function(times[..., *[None] * event.rank]))}

    def log_prob(distribution: Predictive, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        require(tf.reduce_all(tf.math.is_finite(targets)), "targets hold NaN or infinity")
        return {"log_prob": distribution.log_prob(targets)}

    def sample(count: tf.Tensor, seed: tf.Tensor, **features: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = tf.shape(next(iter(features.values())))[0]
        most = _MAX_SAMPLED_NUMBERS // tf.maximum(rows * event.num_elements(), 1)
        smallest = tf.reduce_min(count)
        largest = tf.reduce_max(count)
        worst = tf.where(smallest > 0, largest, smallest)
        message = "count is {}, but must be from 1 to {} for these rows"
        count = checked(count, (smallest > 0) & (largest <= most), message, worst, most)

        def draw(count: tf.Tensor, seed: tf.Tensor, **features: tf.Tensor) -> dict[str, tf.Tensor]:
            values = distribution_of(**features).sample(count, seed=tf.bitcast(seed, tf.int32))
            return {"values": widened(rows_first(values), largest, np.nan)}

        return under_settings(draw, features, count=count, seed=seed)

    def signature(answer: Callable[..., dict[str, tf.Tensor]], **own: Input) -> Signature:
        def serve(**given: tf.Tensor) -> dict[str, tf.Tensor]:
            return answer(distribution_of(**{name: given.pop(name) for name in inputs}), **given)

        return Signature(serve, inputs | own)

    signatures = {
        "predict": signature(predict),
        "quantiles": signature(quantiles, levels=Input(tf.float64, ("levels",), 0.5)),
        "row_quantiles": signature(quantiles, levels=Input(tf.float64, ("rows", "levels"), 0.5)),
        "log_prob": signature(log_prob, targets=Input(tf.float64, ("rows", *event))),
        "sample": Signature(
            sample, inputs | {"count": setting(tf.int32, "rows", 1), "seed": setting(tf.int64, "rows")}
        ),
    }
    if event.num_elements() == 1:
        signatures["survival"] = signature(survival, times=Input(tf.float64, ("times",)))
        signatures["row_survival"] = signature(survival, times=Input(tf.float64, ("rows", "times")))
    return signatures


def _flow_inputs(model: RegressionFlow) -> tuple[dict[str, Input], Callable[..., Predictive]]:
    return {"numbers": Input(tf.float64, ("rows", model.feature_size))}, lambda numbers: model.distribution(numbers)


def _ensemble_inputs(model: Ensemble) -> tuple[dict[str, Input], Callable[..., Predictive]]:
    numeric, texts = model.schema.numeric_features, model.schema.text_features

    def distribution(numbers: Any = None, categories: Any = None) -> Predictive:
        rows = tf.shape(categories if numbers is None else numbers)[0]
        spelled = [
            listed_spelling(column, categories[:, at]) if column.is_listed else tf.strings.strip(categories[:, at])
            for at, column in enumerate(texts)
        ]
        numbers = tf.fill([rows, 0], np.float64(0)) if numbers is None else numbers
        return model.distribution(numbers, tf.stack(spelled, 1) if spelled else tf.fill([rows, 0], ""))

    inputs = {
        "numbers": Input(tf.float64, ("rows", len(numeric))),
        "categories": Input(tf.string, ("rows", len(texts)), ""),
    }
    return {name: each for name, each in inputs.items() if each.shape[1]}, distribution
