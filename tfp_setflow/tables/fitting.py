"""Fits the model of a table, with its folds, its report and the reference of its anomaly scores."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.anomalies.reference import LEAST_SETS, MOST_SETS, stored_reference
from tfp_setflow.columns.privacy import concealed_schema, concealed_sizes
from tfp_setflow.columns.records import Records
from tfp_setflow.density.classes import with_classifier
from tfp_setflow.models.folds import IGNORED_BITS
from tfp_setflow.tables import anomalies, likelihood
from tfp_setflow.tables.batches import BatchSampler
from tfp_setflow.tables.fitted_table import FittedTable, TableRecord, fingerprints
from tfp_setflow.tables.order_columns import likely_order_columns
from tfp_setflow.tables.part_fitting import EFFECTS, NETWORK, FittedPart, PartFitter
from tfp_setflow.tables.plan import PartPlan
from tfp_setflow.tables.schema import describe_sizes
from tfp_setflow.tables.screening import TableExamples
from tfp_setflow.tables.table_model import MOST_EMBEDDED, TableModel
from tfp_setflow.training import cluster
from tfp_setflow.training.loop import Job
from tfp_setflow.training.report import compared
from tfp_setflow.training.splits import Splits
from tfp_setflow.training.weights import assign_flat_weights, seeded

_OWN_SHARE, _REPORTED_CELLS = 0.1, 1_500_000
_MANY_SETS, _MANY_ROWS = 1500, 50_000
ROWS, OWN = "rows", "own columns"


def folds_for(sizes: np.ndarray) -> int:
    """Among many sets, those for validation are enough for a report and a reference."""
    return 0 if len(sizes) >= _MANY_SETS else 3 if sizes.sum() >= _MANY_ROWS else 5


@cluster.noticing_losses()
def fit_table(examples: TableExamples, record: TableRecord, minutes: float, folds: int, job: Job) -> FittedTable:
    """The `record` has the estimator's parameters. It trains under `cluster.strategy`, and resumes the `job`."""
    (sets, schema, *_), plans, seed = examples, job.checkpoint.plan, job.checkpoint.plan["seed"]
    splits, sets = Splits(fingerprints(sets), seed, folds), sets._replace(rows=_shuffled(sets.rows, seed))
    rows, own = sets
    schema = concealed_schema(schema, sets)
    keys = plans.setdefault("keys", likely_order_columns(schema.columns, rows.take(splits.training)))
    planned = PartPlan.of(rows, bool(keys)), PartPlan.of(own)
    row_plan, own_plan = map(PartPlan.from_dict, plans.setdefault("parts", list(map(dataclasses.asdict, planned))))
    with cluster.strategy().scope(), seeded(seed):
        model = TableModel(
            schema, concealed_sizes(describe_sizes(rows.sizes), rows.sizes), row_plan.sizes, own_plan.sizes
        )
    most_rows = _REPORTED_CELLS // rows.values.shape[1] // max(splits.folds, 1)
    reported = [
        _leading(unseen, rows.sizes, MOST_SETS // max(splits.folds, 1), most_rows) for _, unseen in splits.rounds()
    ]
    summaries, conditions = model.summaries(rows).numpy(), model.conditions(own, True).numpy()
    lessons = BatchSampler(own, summaries, model.summarized, True, own_plan.batch_rows)
    fitter, steps = (
        PartFitter(OWN, model.own_model, own_plan, lessons, splits, job, seed),
        record.parameters["max_steps"],
    )
    own_part = fitter.fit([], steps and min(steps, own_plan.steps), _OWN_SHARE * minutes, reported)
    lessons = BatchSampler(rows, conditions, model.conditioning, False, row_plan.batch_rows)
    if examples.rest:
        lessons = lessons.followed_by((each.rows, model.conditions(each.own, True).numpy()) for each in examples.rest())
    fitter = PartFitter(ROWS, model.row_model, row_plan, lessons, splits, job, seed)
    row_part = fitter.fit(keys, steps, (1 - _OWN_SHARE) * minutes, reported)

    job.progress.say(f"Scoring {sum(map(len, reported)):,} held-out sets.")
    model.embedding.assign(_whitening(model.traits(*sets.take(splits.order[:10_000])).numpy()))
    spacing, oddities = anomalies.spacing_of(schema, rows.take(splits.order[:MOST_SETS])), []
    bayes: dict[int, np.ndarray] = {}
    weights = [np.concatenate(pair) for pair in zip(row_part.weights, own_part.weights, strict=True)]
    for unseen, flat in zip(reported, weights[bool(splits.folds) :], strict=True):
        assign_flat_weights(model, flat)
        oddities.append(anomalies.measure(model, spacing, sets.take(unseen)))
        cost = np.cumsum(rows.sizes[unseen]) * len(schema.classes)
        if schema.classes and len(asked := unseen[cost <= 2 * most_rows]):
            bayes.update(zip(asked.tolist(), likelihood.class_log_likelihoods(model, sets.take(asked)), strict=True))
    record = dataclasses.replace(
        record,
        set_size=int(np.median(rows.sizes)),
        folds=splits.by_fingerprint(fingerprints(sets, IGNORED_BITS)),
        ignored_bits=IGNORED_BITS,
        reference=stored_reference(spacing, oddities, schema),
        report=_report(model, row_part, own_part, lessons.records.sizes, np.concatenate(reported), splits),
    )
    if schema.classes:
        record = with_classifier(record, schema, rows, own.values[:, 0].astype(int), splits, bayes)
    with seeded(seed):
        return FittedTable.of(model, record, weights)


def _shuffled(rows: Records, seed: int) -> Records:
    """Within each set, in a way that does not depend on the order that they came in."""
    order = np.lexsort([*rows.values.T, rows.owner])
    order = order[np.lexsort([np.random.default_rng(seed).random(len(order)), rows.owner])]
    return Records.of(rows.values[order], rows.sizes)


def _leading(sets: np.ndarray, sizes: np.ndarray, most_sets: int, most_rows: int) -> np.ndarray:
    return sets[: np.clip(np.searchsorted(np.cumsum(sizes[sets]), most_rows), LEAST_SETS, most_sets)]


def _whitening(traits: np.ndarray) -> np.ndarray:
    """[1 + traits, most]: their mean's image, and their leading principal axes in units of their deviations."""
    center = traits.mean(0)
    _, lengths, axes = np.linalg.svd(traits - center, full_matrices=False)
    count = int(np.clip((lengths > 1e-3 * lengths[0]).sum(), 1, min(MOST_EMBEDDED, max(len(traits) // 4, 1))))
    axes = axes[:count] * np.sign(axes[:count].sum(1, keepdims=True)) / np.maximum(lengths[:count, None], 1e-9)
    matrix = np.pad(axes.T * np.sqrt(len(traits)), [(0, 0), (0, MOST_EMBEDDED - count)])
    return np.vstack([-center @ matrix, matrix])


def _report(
    model: TableModel, rows: FittedPart, own: FittedPart, sizes: np.ndarray, held: np.ndarray, splits: Splits
) -> dict[str, Any]:
    """The likelihood is given the label, if there is one."""
    schema, given = model.schema, len(model.schema.features)
    terms = {name: np.hstack([rows.scores[name], own.scores[name][:, given:]]) for name in rows.scores}
    names = [*schema.names, *(column.name for column in schema.own_columns), "(size)"]
    by_column = pd.DataFrame({name: each.sum(0) / sizes[held].sum() for name, each in terms.items()}, names)
    return {
        "sets": len(sizes),
        "rows": int(sizes.sum()),
        "steps": rows.steps if rows.kept == NETWORK else None,
        "held_out": splits.held_out(len(held)),
        "columns": by_column.to_dict("split"),
        "bounds": [EFFECTS],
        "fallbacks": {name: part.kept for name, part in ((ROWS, rows), (OWN, own)) if part.kept != NETWORK},
        "key": schema.names[rows.key] if rows.key >= 0 else None,
        **compared(pd.DataFrame({name: each.sum(1) for name, each in terms.items()}), sizes[held]),
    }
