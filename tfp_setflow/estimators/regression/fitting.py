"""From a regressor's rows to its trained ensemble."""

import dataclasses
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.encoding import code_levels
from tfp_setflow.columns.schema import Schema
from tfp_setflow.distributions.support import Support
from tfp_setflow.estimators.regression.ensemble_plan import EnsemblePlan
from tfp_setflow.estimators.regression.folds import Rows, fingerprint_of, split
from tfp_setflow.estimators.regression.hinting import fit_hints
from tfp_setflow.estimators.regression.members import Recipe, fit_members
from tfp_setflow.estimators.regression.target_lessons import Lessons, cell_lessons, spread_lessons, stand_ins
from tfp_setflow.models.regression.ensemble import Ensemble, RegressorRecord
from tfp_setflow.models.regression.families import MATCHED
from tfp_setflow.networks.kriging import OUTPUTS
from tfp_setflow.training.checkpoint import Checkpoint
from tfp_setflow.training.loop import Job

Data: TypeAlias = tuple[Rows, Rows | None, Schema]  # The second rows are only validated on.


def checkpoint_of(path: Any, parameters: dict[str, Any], data: Data) -> Checkpoint:
    """The run at `path`, if it was of the same rows and parameters."""
    rows, given, schema = data
    settings = {name: value for name, value in parameters.items() if name != "bounds"}  # The rows tell those.
    settings["rows"] = path and fingerprint_of(rows, given) + str([column.limits for column in schema.columns])
    return Checkpoint(path, settings)


def fit_ensemble(
    rows: Rows, given: Rows | None, schema: Schema, is_scalar: bool, plan: EnsemblePlan, seed: int, job: Job, title: str
) -> tuple[Ensemble, list[int]]:
    """The ensemble, and the step whose weights each member keeps. `given` rows are only validated on."""
    lone = schema.columns[0] if schema.columns[0].scale else None
    if lone and lone.is_censored and plan.flow in MATCHED:
        raise ValueError(f"the family {plan.flow!r} cannot learn from censored targets: choose another, such as 'ode'")
    outputs, are_places = stand_ins(rows, lone)
    hints, features, gates = fit_hints(rows, outputs, code_levels(schema), plan.neighbors, seed)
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
    if hints.sizes.near_rows:  # Where a network does better alone, neighbours only mislead it.
        deaf = Recipe(np.append(gates[:-OUTPUTS], np.zeros(OUTPUTS)), recipes[0].lessons)
        recipes = [deaf, Recipe(gates, lessons(rows.features[:, -1] * are_places))]
    members = fit_members(rows, folds, recipes, plan, seed, job, title)
    if len(recipes) > 1 and not any(member.recipe for member in members):
        hints = hints.without_neighbors()
    anchored = [bool(member.recipe and are_places) for member in members]
    ensemble = Ensemble([member.flow for member in members], schema, is_scalar, RegressorRecord(), hints, anchored)
    return ensemble, [member.step for member in members]
