"""From a regressor's rows to its trained ensemble."""

import dataclasses
import warnings
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.encoding import code_levels
from tfp_setflow.columns.schema import Schema
from tfp_setflow.networks.standardizing import stand_alone
from tfp_setflow.regression.ensemble import Ensemble, RegressorRecord
from tfp_setflow.regression.families import MATCHED
from tfp_setflow.regression.folds import Rows, fingerprint_of, split
from tfp_setflow.regression.hinting import fit_hints
from tfp_setflow.regression.kriging import OUTPUTS
from tfp_setflow.regression.members import Recipe, fit_members
from tfp_setflow.regression.plan import EnsemblePlan, settings_for, settings_of_format_4
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.training_targets import Lessons, cell_lessons, spread_lessons, stand_ins
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.loop import Job

Data: TypeAlias = tuple[Rows, Rows | None, Schema]  # The second rows are only validated on.


def checkpoint_of(
    path: Any, parameters: dict[str, Any], data: Data, chosen: dict[str, Any]
) -> tuple[Checkpoint, EnsemblePlan]:
    """The run at `path`, if it was of the same rows and parameters, and the plan by which to go on with it."""
    rows, given, schema = data
    settings = {name: value for name, value in parameters.items() if name != "bounds"}  # The rows tell those.
    settings["rows"] = path and fingerprint_of(rows, given) + str([column.limits for column in schema.columns])
    del settings["neighbors"]
    checkpoint = Checkpoint(path, settings)
    if checkpoint.plan:
        plan = _stored_plan(checkpoint, len(rows), chosen)
        if not _can_go_on(checkpoint, rows, plan):
            warnings.warn(
                f"{checkpoint.path} holds a run that cannot go on with `neighbors` {plan.neighbors}, since it keeps "
                f"{'less' if plan.neighbors else 'more'} of its training rows, so that run is given up",
                stacklevel=2,
            )
            checkpoint.plan = {}
            checkpoint.runs = {}
    if not checkpoint.plan:
        checkpoint.plan["defaults"] = settings_for(len(rows))._asdict()
    checkpoint.settings["neighbors"] = chosen["neighbors"]
    return checkpoint, _stored_plan(checkpoint, len(rows), chosen)


def _stored_plan(checkpoint: Checkpoint, rows: int, chosen: dict[str, Any]) -> EnsemblePlan:
    """A run keeps the defaults with which it began. One of format 4 does not store them, and began without trees."""
    format_4 = settings_of_format_4(rows)._asdict() | {"trees": False}
    return EnsemblePlan(**(checkpoint.plan.get("defaults", format_4) | chosen))


def _can_go_on(checkpoint: Checkpoint, rows: Rows, plan: EnsemblePlan) -> bool:
    """Whether the stored members read their features as this plan's would."""
    had_neighbors = checkpoint.settings.get("neighbors", True)
    is_of_format_4 = "defaults" not in checkpoint.plan
    if plan.neighbors or not is_of_format_4:
        return bool(had_neighbors == plan.neighbors)
    # Neighbours were then allowed by default. A run that found some tried one more member than it keeps.
    found_some = any(name.endswith(f" of {plan.n_members + 1}") for name in checkpoint.runs)
    return not found_some and not stand_alone(rows.features).any()


def fit_ensemble(
    rows: Rows, given: Rows | None, schema: Schema, is_scalar: bool, plan: EnsemblePlan, seed: int, job: Job, title: str
) -> tuple[Ensemble, list[int]]:
    """The ensemble, and the step whose weights each member keeps. `given` rows are only validated on."""
    lone = schema.columns[0] if schema.columns[0].scale else None
    if lone and lone.is_censored and plan.flow in MATCHED:
        raise ValueError(f"the family {plan.flow!r} cannot learn from censored targets: choose another, such as 'ode'")
    outputs, are_places = stand_ins(rows, lone)
    hints, features, gates = fit_hints(rows, outputs, code_levels(schema), plan, seed)
    if given:
        given = dataclasses.replace(given, features=hints(tf.constant(given.features)).numpy())
    rows, folds = split(
        dataclasses.replace(rows, features=features), given, plan.n_members, np.random.RandomState(seed)
    )

    def lessons(origin: np.ndarray | float) -> Lessons:
        if lone is None:
            return spread_lessons(rows, Support(schema.columns))
        return cell_lessons(rows, lone, origin, plan.flow in MATCHED)

    recipes = [Recipe(gates, lessons(0.0))]
    if hints.estimator is not None:  # Where a network does better alone, a local estimate only misleads it.
        deaf = Recipe(np.append(gates[:-OUTPUTS], np.zeros(OUTPUTS)), recipes[0].lessons)
        recipes = [deaf, Recipe(gates, lessons(rows.features[:, -1] * are_places))]
    members = fit_members(rows, folds, recipes, plan, seed, job, title)
    if len(recipes) > 1 and not any(member.recipe for member in members):
        hints = hints.without_estimator()
    anchored = [bool(member.recipe and are_places) for member in members]
    ensemble = Ensemble([member.flow for member in members], schema, is_scalar, RegressorRecord(), hints, anchored)
    return ensemble, [member.step for member in members]
