"""The job behind `SetDensity.fit`: a flow of numbers, the model of a table, or both, with one checkpoint."""

import hashlib
import os
from typing import Any

import numpy as np

from tfp_setflow.arguments import AUTO
from tfp_setflow.density.set_target import with_target
from tfp_setflow.models.folds import fingerprint
from tfp_setflow.sets.answers import framed
from tfp_setflow.sets.fitted_flow import FittedFlow
from tfp_setflow.sets.fitting import digest_of, fit_sets
from tfp_setflow.sets.screening import Examples
from tfp_setflow.tables.fitted_table import FittedTable, TableRecord, fingerprints
from tfp_setflow.tables.fitting import fit_table, folds_for
from tfp_setflow.tables.screening import TableExamples
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.loop import Job
from tfp_setflow.training.progress import Progress
from tfp_setflow.training.splits import LEAST_FITTED_SETS, Splits

_FLOW_SHARE = 0.2  # of the minutes, where a table's numbers get a flow too
_TARGET_SHARE = 0.2  # of the minutes, for a `set_target`


def fit_density(
    examples: Examples | TableExamples,
    targets: np.ndarray | None,
    parameters: dict[str, Any],
    seed: int,
    path: str | os.PathLike[str] | None,
    verbose: bool,
) -> FittedFlow | FittedTable:
    minutes = parameters["max_minutes"]
    settings = {name: parameters[name] for name in ("normalize", "max_minutes", "max_steps", "folds")}
    if parameters["preset"] != AUTO:  # Otherwise a resumed job keeps the one that it began with.
        settings["preset"] = parameters["preset"]
    numbers = examples.numbers if isinstance(examples, TableExamples) else examples
    settings |= {"seed": parameters["random_state"], "data": numbers and digest_of(numbers)}
    if isinstance(examples, TableExamples):
        described = repr((fingerprints(examples.sets), _kinds(examples)))
        settings["table"] = hashlib.sha256(described.encode()).hexdigest()
    job = Job(Checkpoint(path, settings), Progress.if_asked(verbose))
    job.checkpoint.plan.setdefault("seed", seed)
    job.checkpoint.settings.setdefault("preset", numbers.preset if numbers else "latent")
    spent = _TARGET_SHARE * minutes * (targets is not None)
    model = _fit_models(examples, parameters, minutes - spent, job)
    if targets is not None:
        job.progress.say(f"Fitting the distribution of {parameters['set_target']}.")
        answering, seed = getattr(model, "table", None) or model, job.checkpoint.plan["seed"]
        rows = examples.sets.rows if isinstance(examples, TableExamples) else framed(model, examples.sets)
        marks = (
            fingerprints(examples.sets)
            if isinstance(examples, TableExamples)
            else list(map(fingerprint, examples.sets))
        )
        answering.record = with_target(
            answering.record, answering.schema, rows, targets, Splits(marks, seed), spent, seed
        )
    return model


def _fit_models(
    examples: Examples | TableExamples, parameters: dict[str, Any], minutes: float, job: Job
) -> FittedFlow | FittedTable:
    folds = parameters["folds"]
    if not isinstance(examples, TableExamples):
        return fit_sets(examples, parameters, minutes, folds, job)

    folds, flow = folds_for(examples.sets.rows.sizes) * (not examples.rest) if folds is None else folds, None
    if (numbers := examples.numbers) and len(set(map(fingerprint, numbers.sets))) >= LEAST_FITTED_SETS:
        job.progress.say("First a flow of the numbers alone, for arrays and TensorFlow Probability.")
        flow, minutes = (
            fit_sets(numbers, parameters, _FLOW_SHARE * minutes, folds, job, False),
            (1 - _FLOW_SHARE) * minutes,
        )
    table = fit_table(examples, TableRecord(parameters, **examples.facts), minutes, folds, job)
    if flow is None:
        return table
    flow.table = table
    return flow


def _kinds(examples: TableExamples) -> list[Any]:
    """What decides the shapes of the weights, without the floats that machines may round differently."""
    columns = (*examples.schema.columns, *examples.schema.set_columns)
    return [(each.name, each.kind, each.limits, bool(each.grid), each.categories, each.atoms) for each in columns]
