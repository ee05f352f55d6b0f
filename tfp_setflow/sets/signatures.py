"""The signatures of a set flow."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_setflow.anomalies.reference import Reference
from tfp_setflow.columns.segments import Rows
from tfp_setflow.density import signatures as questions
from tfp_setflow.density.anomalies import schema_of
from tfp_setflow.density.set_target import SetTarget
from tfp_setflow.models.folds import DensityRecord
from tfp_setflow.serving.requests import WARM_UP_ROWS, Input, Signature
from tfp_setflow.serving.settings import setting, under_settings, widened
from tfp_setflow.sets.anomalies import measure
from tfp_setflow.sets.answers import bayes_samples
from tfp_setflow.sets.batches import as_ragged, as_sizes, pad
from tfp_setflow.sets.inference import sample_sizes
from tfp_setflow.sets.readings import SetQuery
from tfp_setflow.sets.set_flow import SetFlow


def set_signatures(model: SetFlow) -> dict[str, Signature]:
    passes, inference = model._passes, model._inference

    def log_prob(values: tf.Tensor, sizes: tf.Tensor, seed: Any = 0, condition: Any = None) -> dict[str, tf.Tensor]:
        sets = passes.read({"values": values, "sizes": sizes})
        batch = pad(sets, passes.condition.for_sets(condition, tf.size(sizes)))
        return {"log_prob": tf.cast(inference.log_prob(batch, 1, seed), tf.float64)}

    def seeded_log_prob(seed: tf.Tensor, **given: tf.Tensor) -> dict[str, tf.Tensor]:
        return under_settings(log_prob, given, seed=seed)

    def sample(sizes: tf.Tensor, seed: tf.Tensor, **given: tf.Tensor) -> dict[str, tf.Tensor]:
        sizes = sample_sizes(tf.size(sizes), as_sizes(sizes, "sizes"), model.entity_size)
        longest = tf.reduce_max(sizes)

        def draw(sizes: tf.Tensor, seed: tf.Tensor, condition: Any = None) -> dict[str, tf.Tensor]:
            values = inference.sample(sizes, passes.condition.for_sets(condition, tf.size(sizes)), seed)
            return {"values": widened(values, longest, 0)}

        return under_settings(draw, given | {"sizes": sizes}, seed=seed)

    sets, condition, seed = _set_inputs(model), _condition_input(model), {"seed": setting(tf.int64, "sets")}
    return {
        "log_prob": Signature(seeded_log_prob, sets | seed | condition),
        "sample": Signature(sample, {"sizes": sets["sizes"]} | seed | condition),
        "score": Signature(log_prob, sets | condition),
    }


def set_questions(model: SetFlow, target: SetTarget | None) -> dict[str, Signature]:
    """Those of `anomalies`, `classes` and `predict` that it can answer."""
    record = getattr(model, "record", None) or DensityRecord.of_classes(model.num_classes)
    reference: Any = record.reference and Reference.from_dict(record.reference)
    names = schema_of(model).classes

    def anomalies(sets: tf.RaggedTensor, length: tf.Tensor, condition: Any = None) -> dict[str, tf.Tensor]:
        oddities = measure(model, reference.spacing, SetQuery.of(model, sets, condition))
        return questions.anomaly_outputs(reference, oddities, length)

    def classes(sets: tf.RaggedTensor, _: tf.Tensor) -> dict[str, tf.Tensor]:
        def under(place: tf.Tensor) -> tf.Tensor:
            return model.log_prob(sets, place, importance_samples=bayes_samples(model) if record.head else 16)

        return questions.class_outputs(record, names, framed(sets), under)

    def framed(sets: tf.RaggedTensor) -> Rows:
        values = model.framing.apply(sets).values
        return Rows(values, tf.ones_like(values, tf.bool), sets.value_rowids())

    def signature(answer: Callable[..., dict[str, tf.Tensor]], **own: Input) -> Signature:
        def serve(values: tf.Tensor, sizes: tf.Tensor, **given: tf.Tensor) -> dict[str, tf.Tensor]:
            return answer(
                as_ragged({"values": values, "sizes": sizes}, model.entity_size), tf.shape(values)[1], **given
            )

        return Signature(serve, _set_inputs(model) | own)

    signatures = {"anomalies": signature(anomalies, **_condition_input(model))} if reference else {}
    if names:
        signatures["classes"] = signature(classes)
    if target:
        signatures["predict"] = signature(lambda sets, _: questions.target_outputs(target, framed(sets)))
    return signatures


def _set_inputs(model: SetFlow) -> dict[str, Input]:
    return {
        "values": Input(tf.float64, ("sets", "n", model.entity_size)),
        "sizes": Input(tf.int32, ("sets",), WARM_UP_ROWS),
    }


def _condition_input(model: SetFlow) -> dict[str, Input]:
    if model.num_classes:
        return {"condition": Input(tf.int32, ("sets",))}
    return {"condition": Input(tf.float64, ("sets", model.condition_size))} if model.condition_size else {}
