"""The serving signatures of a regression model.

Each takes the rows' features, builds the same predictive distribution as Python does, and asks it one question. The
results are shaped as the estimator's are. A signature whose name starts with `row_` takes each row's own levels or
times, so that a server can batch requests that differ in those.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.checks import checked, require
from tfp_setflow.columns.encoding import known_spelling, listed_spelling
from tfp_setflow.columns.schema import Column
from tfp_setflow.regression import summaries
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.predictive import Predictive
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.serving.requests import Input, Signature, example_request, setting, under_settings, widened

Tensors: TypeAlias = dict[str, tf.Tensor]

QUESTION_INPUTS = ("count", "levels", "seed", "targets", "times")  # Features cannot have these names.

_MAX_SAMPLED_NUMBERS = 10_000_000


def regression_signatures(model: Ensemble | RegressionFlow) -> dict[str, Signature]:
    inputs, distribution_of = _ensemble_inputs(model) if isinstance(model, Ensemble) else _flow_inputs(model)
    return predictive_signatures(inputs, distribution_of)


def predictive_signatures(inputs: dict[str, Input], distribution_of: Callable[..., Predictive]) -> dict[str, Signature]:
    """`inputs` hold the rows' features, which `distribution_of` takes by name."""
    event = distribution_of(**example_request(inputs)).event_shape

    def signature(answer: Callable[..., Tensors], **question: Input) -> Signature:
        def serve(**given: tf.Tensor) -> Tensors:
            features = {name: given.pop(name) for name in inputs}
            return answer(distribution_of(**features), **given)

        return Signature(serve, inputs | question)

    def sample(count: tf.Tensor, seed: tf.Tensor, **features: tf.Tensor) -> Tensors:
        rows = tf.shape(next(iter(features.values())))[0]
        largest = tf.reduce_max(count)

        def draw(count: tf.Tensor, seed: tf.Tensor, **features: tf.Tensor) -> Tensors:
            values = distribution_of(**features).sample(count, seed=tf.bitcast(seed, tf.int32))
            return {"values": widened(_rows_first(values, event), largest, np.nan)}

        return under_settings(draw, features, count=_checked_count(count, rows * event.num_elements()), seed=seed)

    sampling = {"count": setting(tf.int32, "rows", 1), "seed": setting(tf.int64, "rows")}
    signatures = {
        "predict": signature(_predict),
        "quantiles": signature(_quantiles, levels=Input(tf.float64, ("levels",), 0.5)),
        "row_quantiles": signature(_quantiles, levels=Input(tf.float64, ("rows", "levels"), 0.5)),
        "log_prob": signature(_log_prob, targets=Input(tf.float64, ("rows", *event))),
        "sample": Signature(sample, inputs | sampling),
    }
    if event.num_elements() == 1:
        signatures["survival"] = signature(_survival, times=Input(tf.float64, ("times",)))
        signatures["row_survival"] = signature(_survival, times=Input(tf.float64, ("rows", "times")))
    return signatures


def _predict(distribution: Predictive) -> Tensors:
    mean, variance = distribution.mean_and_variance()
    return {"mean": mean, "std": tf.sqrt(variance)}


def _quantiles(distribution: Predictive, levels: tf.Tensor) -> Tensors:
    require(tf.reduce_all((levels > 0) & (levels < 1)), "levels must lie strictly between 0 and 1")
    event = distribution.event_shape
    values = summaries.quantiles(distribution, tf.math.ndtri(tf.transpose(levels))[..., None])
    return {"quantiles": _rows_first(values if event.rank else values[..., 0], event)}


def _survival(distribution: Predictive, times: tf.Tensor) -> Tensors:
    require(~tf.reduce_any(tf.math.is_nan(times)), "times hold NaN")
    times = tf.transpose(times) if times.shape.rank == 2 else times[:, None]  # [times, rows or 1]
    if distribution.event_shape.rank:
        times = times[..., None]
    return {"survival": tf.transpose(distribution.survival_function(times))}


def _log_prob(distribution: Predictive, targets: tf.Tensor) -> Tensors:
    require(tf.reduce_all(tf.math.is_finite(targets)), "targets hold NaN or infinity")
    return {"log_prob": distribution.log_prob(targets)}


def _checked_count(count: tf.Tensor, numbers_per_draw: tf.Tensor) -> tf.Tensor:
    most = _MAX_SAMPLED_NUMBERS // tf.maximum(numbers_per_draw, 1)
    smallest = tf.reduce_min(count)
    largest = tf.reduce_max(count)
    worst = tf.where(smallest > 0, largest, smallest)
    message = "count is {}, but must be from 1 to {} for these rows"
    return checked(count, (smallest > 0) & (largest <= most), message, worst, most)


def _rows_first(values: tf.Tensor, event: tf.TensorShape) -> tf.Tensor:
    """From [count, rows, *event]."""
    return tf.transpose(values, [1, 0, 2] if event.rank else [1, 0])


def _flow_inputs(model: RegressionFlow) -> tuple[dict[str, Input], Callable[..., Predictive]]:
    """The inputs that hold the features, and the function from those to the distribution."""
    return {"numbers": Input(tf.float64, ("rows", model.feature_size))}, lambda numbers: model.distribution(numbers)


def _ensemble_inputs(model: Ensemble) -> tuple[dict[str, Input], Callable[..., Predictive]]:
    """As `_flow_inputs`. An input that would have no columns is left out."""
    numeric_columns = model.schema.numeric_features
    text_columns = model.schema.text_features

    def distribution(numbers: tf.Tensor = None, categories: tf.Tensor = None) -> Predictive:
        if numbers is None:
            numbers = tf.fill([tf.shape(categories)[0], 0], np.float64(0))
        if categories is None:
            return model.distribution_in_graphs(numbers, tf.fill([tf.shape(numbers)[0], 0], ""))
        texts = [_as_in_training(column, categories[:, index]) for index, column in enumerate(text_columns)]
        return model.distribution_in_graphs(numbers, tf.stack(texts, 1))

    inputs = {}
    if numeric_columns:
        inputs["numbers"] = Input(tf.float64, ("rows", len(numeric_columns)))
    if text_columns:
        inputs["categories"] = Input(tf.string, ("rows", len(text_columns)), "")
    return inputs, distribution


def _as_in_training(column: Column, texts: tf.Tensor) -> tf.Tensor:
    """A request's texts as `read_features` would give them."""
    if column.kind == "category":
        return known_spelling(column, texts)
    if column.kind == "boolean":  # Other words for true and false take one more look-up.
        return listed_spelling(column, texts)
    return tf.strings.strip(texts)
