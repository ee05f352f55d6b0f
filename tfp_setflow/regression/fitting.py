"""From a regressor's rows to its trained ensemble: the derived features, the classical part, and then the members.

A fit with a checkpoint goes on from there if that was of the same rows and parameters. Only the members' training is
stored. All that comes before it follows from the rows and the seed, and is computed again.
"""

import dataclasses
import math
import os
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
import tensorflow as tf

from tfp_setflow.columns.encoding import code_levels
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.networks.standardizing import stand_alone
from tfp_setflow.regression.classical_fitting import FittedClassical, fit_classical, structure_of
from tfp_setflow.regression.derived_features import fit_derived_features, with_local_estimate
from tfp_setflow.regression.ensemble import Ensemble, RegressorRecord, read_rows
from tfp_setflow.regression.families import LEARN_FROM_DRAWS
from tfp_setflow.regression.gaps import measure_costs
from tfp_setflow.regression.members import TrainingTargets, Variant, cell_targets, fit_members, spread_targets
from tfp_setflow.regression.neighbors import LOCAL_FEATURES
from tfp_setflow.regression.plan import EnsemblePlan, settings_for, settings_of_format_4
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.target_cells import TargetCells
from tfp_setflow.regression.training_rows import Rows, fingerprint_of, split
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.loop import Job

_FARTHEST_POSITION = 6.0  # deviations: an outlier counts as no farther in the derived features
_OTHER_WORK = 10  # seconds of compiling and scoring, which a deadline must leave time for


class TrainingData(NamedTuple):
    rows: Rows
    validation: Rows | None  # the user's own, if any
    schema: Schema
    is_scalar: bool  # whether the targets came as a vector
    entity_name: str | None = None  # the entities' column, if these rows are part of a table that has shown it


def open_checkpoint(
    path: str | os.PathLike[str] | None, parameters: dict[str, Any], data: TrainingData, chosen: dict[str, Any]
) -> tuple[Checkpoint, EnsemblePlan]:
    """The run at `path`, or else a new one, and the plan to follow. `chosen` has the fields that the user set."""
    # The rows tell the bounds, and `_can_go_on` judges `neighbors`.
    settings = {name: value for name, value in parameters.items() if name not in ("bounds", "neighbors")}
    if path is not None:
        limits = [column.limits for column in data.schema.columns]
        settings["rows"] = fingerprint_of(data.rows, data.validation) + str(limits)
    checkpoint = Checkpoint(path, settings)

    neighbors = chosen["neighbors"]
    if checkpoint.plan and not _can_go_on(checkpoint, data.rows, _plan_of(checkpoint, data.rows, chosen)):
        warnings.warn(
            f"{checkpoint.path} holds a run that cannot go on with `neighbors` {neighbors}, since it keeps "
            f"{'less' if neighbors else 'more'} of its training rows, so that run is given up",
            stacklevel=2,
        )
        checkpoint.plan = {}
        checkpoint.runs = {}
    if not checkpoint.plan:
        checkpoint.plan["defaults"] = settings_for(len(data.rows))._asdict()
    checkpoint.settings["neighbors"] = neighbors
    return checkpoint, _plan_of(checkpoint, data.rows, chosen)


def _plan_of(checkpoint: Checkpoint, rows: Rows, chosen: dict[str, Any]) -> EnsemblePlan:
    """A run keeps the defaults with which it began. One of format 4 does not store them, and had fewer parts."""
    of_format_4 = settings_of_format_4(len(rows))._asdict() | {"trees": False, "classical": False}
    return EnsemblePlan(**(checkpoint.plan.get("defaults", of_format_4) | chosen))


def _can_go_on(checkpoint: Checkpoint, rows: Rows, plan: EnsemblePlan) -> bool:
    """Whether the stored members read their features as this plan's would."""
    is_of_format_4 = "defaults" not in checkpoint.plan
    if plan.neighbors or not is_of_format_4:
        return bool(checkpoint.settings.get("neighbors", True) == plan.neighbors)
    # Neighbours were then allowed by default. A run that found some tried one more member than it keeps.
    found_neighbors = any(name.endswith(f" of {plan.n_members + 1}") for name in checkpoint.runs)
    return not found_neighbors and not stand_alone(rows.features).any()


def fit_ensemble(data: TrainingData, plan: EnsemblePlan, seed: int, job: Job, title: str) -> tuple[Ensemble, list[int]]:
    """The ensemble, and the step whose weights each member keeps. `title` names the members' runs."""
    began = time.monotonic()
    rows, validation, schema, is_scalar, entity_name = data
    lone = schema.columns[0] if schema.columns[0].scale else None
    needs_draws = plan.flow in LEARN_FROM_DRAWS
    if lone and lone.is_censored and needs_draws:
        raise ValueError(f"the family {plan.flow!r} cannot learn from censored targets: choose another, such as 'ode'")

    rng = np.random.default_rng(seed)
    outputs, are_positions = _normalized_targets(rows, lone)
    derived = fit_derived_features(rows, outputs, code_levels(schema), plan, rng)
    classical = FittedClassical.none(schema, rows)
    if plan.classical:
        structure = structure_of(schema, rows, outputs, entity_name)
        classical = fit_classical(schema, rows, structure, derived, plan.conceals)
    schema = classical.schema
    derived.gates[classical.silenced] = 0
    if classical.errors is not None:  # A local estimate is then of what the start leaves, which the forest did not see.
        outputs = classical.errors
        derived = derived._replace(forest_error=derived.forest_error and math.inf)
    if len(schema.columns) == 1:
        derived = with_local_estimate(derived, outputs[:, 0], plan, rng)

    encoded = rows.features
    rows = dataclasses.replace(rows, features=np.hstack([classical.features, derived.features]))
    gates = np.append(np.ones(classical.features.shape[1]), derived.gates)
    origins = classical.origins
    scales = classical.scales
    if validation:
        reading = read_rows(tf.constant(validation.features), derived.layer, classical.layer, len(schema.columns))
        validation = dataclasses.replace(validation, features=reading.features.numpy())
        origins = np.concatenate([origins, reading.origin])
        widening = reading.added_variance if classical.features.size else 0.0  # Only an anchored scale is a deviation.
        scales = np.concatenate([scales, np.sqrt(reading.scale**2 + widening)])
    rows, folds = split(rows, validation, plan.n_members, np.random.RandomState(seed))

    def training_targets(origins: np.ndarray) -> TrainingTargets:
        if lone is None:
            return spread_targets(rows, Support(schema.columns), origins, scales)
        return cell_targets(rows, schema.columns[0], origins[:, 0], scales[:, 0], needs_draws)

    targets = training_targets(origins)
    variants = [Variant(gates, targets)]
    if derived.layer.estimator is not None:  # Where a network does better alone, a local estimate only misleads it.
        without_estimate = Variant(np.append(gates[:-LOCAL_FEATURES], np.zeros(LOCAL_FEATURES)), targets)
        from_estimate = training_targets(origins + scales * rows.features[:, -1:]) if are_positions else targets
        variants = [without_estimate, Variant(gates, from_estimate)]
    job.fits_left -= 1  # Each of the others will take about as long to get this far.
    minutes = job.allot(title, plan.max_minutes, _OTHER_WORK + job.fits_left * (time.monotonic() - began))
    members = fit_members(rows, folds, variants, dataclasses.replace(plan, max_minutes=minutes), seed, job, title)

    reads_estimate = [member.variant == 1 for member in members]
    layer = derived.layer
    if layer.estimator is not None and not any(reads_estimate):
        layer = layer.without_estimator()
    anchored = [reads and are_positions for reads in reads_estimate]
    flows = [member.flow for member in members]
    ensemble = Ensemble(flows, schema, is_scalar, RegressorRecord(), layer, anchored, classical.layer)
    if classical.layer is not None:
        measure_costs(classical.layer.gaps, encoded, ensemble.centers)
    return ensemble, [member.step for member in members]


def _normalized_targets(rows: Rows, lone: Column | None) -> tuple[np.ndarray, bool]:
    """About standard normal numbers [rows, D] for the targets, and whether they are a lone target's positions.

    Otherwise they are the normal scores of the targets' ranks, which atoms and censored values have too.
    """
    lower, upper = np.moveaxis(rows.targets, -1, 0)
    if lone and not lone.atoms and (lower == upper).all():
        positions = TargetCells(lone).position(tf.constant(lower))
        return np.clip(positions, -_FARTHEST_POSITION, _FARTHEST_POSITION), True
    ranks = (scipy.stats.rankdata(lower, axis=0) + scipy.stats.rankdata(upper, axis=0)) / 2
    return scipy.stats.norm.ppf(ranks / (len(rows) + 1)), False
