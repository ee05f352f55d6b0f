"""Fits a regressor's `Classical` part: the table's structure, the target's scale, and then the starts."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_setflow.columns.privacy import inner_range
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.distributions.column_laws import IMPOSSIBLE
from tfp_setflow.regression.classical import Anchoring, Classical
from tfp_setflow.regression.derived_features import FittedFeatures
from tfp_setflow.regression.gaps import fit_gaps
from tfp_setflow.regression.start_design import Logarithm, choose_design
from tfp_setflow.regression.start_fitting import Fit, FittedStart, finish_start
from tfp_setflow.regression.structure import Structure, features_of, find_structure
from tfp_setflow.regression.support import Support
from tfp_setflow.regression.target_cells import LOG_FACTOR, TargetCells
from tfp_setflow.regression.target_scale import log_slopes, other_scales
from tfp_setflow.regression.training_rows import Rows

_LEAST_ROWS = 15
_MOST_TARGETS = 16
_FARTHEST_VALUE = 6.0  # deviations: an outlier counts as no farther
_LEAST_TIME_SHARE = 0.1  # of the noise's variance, that time must explain for the flows to be anchored


class FittedClassical(NamedTuple):
    layer: Classical | None
    schema: Schema  # with the scale that was chosen
    features: np.ndarray  # of the training rows: those that the start adds before the derived ones
    origins: np.ndarray  # [rows, D], each without the help of the row's own target
    scales: np.ndarray
    silenced: list[int]  # the derived features that tell of the entity, which the start has taken over
    errors: np.ndarray | None = None  # the start's, in its deviations, if the flows are anchored and all rows have one

    @classmethod
    def none(cls, schema: Schema, rows: Rows) -> "FittedClassical":
        zeros = np.zeros(rows.targets.shape[:2])
        return cls(None, schema, zeros[:, :0], zeros, zeros + 1, [])


def structure_of(schema: Schema, rows: Rows, outputs: np.ndarray, entity_name: str | None) -> Structure:
    """`outputs` [rows, D] stand for the targets, and are about standard normal."""
    has_groups = len(pd.unique(rows.groups)) < len(rows)
    return find_structure(schema, rows.features, outputs[:, 0], rows.groups if has_groups else None, entity_name)


def fit_classical(
    schema: Schema, rows: Rows, structure: Structure, derived: FittedFeatures, conceals: bool
) -> FittedClassical:
    """If it `conceals`, it keeps only an outline of each entity's rows."""
    targets = len(schema.columns)
    if schema.columns[0].is_censored:  # The rows that were observed would give an entity a wrong level.
        structure = Structure(time=structure.time)
    ranks = {place: rank for rank, place in enumerate(derived.useful)}
    features = [feature for feature in features_of(schema) if feature != structure.entity]
    features.sort(key=lambda feature: min(ranks.get(place, len(ranks)) for place in feature.places))
    gaps = fit_gaps(features, rows.features, targets)

    unanchored = FittedClassical.none(schema, rows)
    values, is_usable = _values(schema, rows)
    if is_usable.sum() < _LEAST_ROWS or targets > _MOST_TARGETS:
        return unanchored._replace(layer=Classical(gaps, [], [], None))

    plain = derived.layer.sizes.plain
    inputs = np.hstack([rows.features, derived.features[:, plain:]])
    of_entity = _entity_features(structure, derived)
    of_other_codes = [index for index in range(plain, derived.features.shape[1]) if index not in of_entity]
    # Where the rows are many, a feature may have a slope however little the screening made of it.
    weak = [place for place in range(plain) if place not in ranks] if len(rows) > 10 * plain else []
    places = [index - plain + rows.features.shape[1] for index in of_other_codes] + derived.useful + weak
    usable = _Usable(inputs[is_usable], rows.weights[is_usable], places, plain, structure)

    fits = [usable.fit(column) for column in values[is_usable].T]
    if schema.columns[0].is_censored or not any(map(_has_structure, fits)):
        layers = [finish_start(fit, conceals).layer for fit in fits]
        return unanchored._replace(layer=Classical(gaps, layers, [], None))
    if targets == 1 and is_usable.all():
        column, fits[0] = _on_likeliest_scale(schema.columns[0], rows.targets[:, 0, 0], fits[0], usable)
        schema = dataclasses.replace(schema, columns=(column,))
        values, _ = _values(schema, rows)

    starts = [finish_start(fit, conceals) for fit in fits]
    histories = []
    if structure.entity and (gaps.record.axes or fits[0].design.axes):
        histories = [finish_start(usable.fit_history(column), conceals) for column in values[is_usable].T]
    origins, scales = np.stack([_of_all_rows(start, inputs, is_usable) for start in starts], -1)
    anchoring = _anchoring(starts, histories)
    layer = Classical(gaps, [start.layer for start in starts], [history.layer for history in histories], anchoring)
    features = anchoring.features(_blurred(origins, starts, is_usable), scales).numpy()
    fitted = FittedClassical(layer, schema, features, origins, scales, [])
    if not is_usable.all():  # The start knows only the body, so an entity's effect must still tell of the atoms.
        return fitted
    errors = ((values - origins) / scales).clip(-_FARTHEST_VALUE, _FARTHEST_VALUE)
    return fitted._replace(silenced=of_entity, errors=errors)


class _Usable(NamedTuple):
    """The rows that a start can learn from."""

    inputs: np.ndarray
    weights: np.ndarray
    places: list[int]
    plain: int  # the number of plain features
    structure: Structure

    def fit(self, values: np.ndarray, logarithm: Logarithm = "if skewed") -> Fit:
        design = choose_design(self.inputs, self.places, self.structure, logarithm, self.plain)
        return Fit(design, self.inputs, values, self.weights)

    def fit_history(self, values: np.ndarray) -> Fit:
        return self._replace(places=[]).fit(values)


def _values(schema: Schema, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The targets [rows, D] as the flows model them, and which rows have such a value."""
    column = schema.columns[0]
    if not column.scale:
        values = Support(schema.columns).spread().to_real_line(tf.constant(rows.targets.mean(-1)))[0].numpy()
        reach = _FARTHEST_VALUE * values.std(0)
        return values.clip(values.mean(0) - reach, values.mean(0) + reach), np.ones(len(rows), bool)
    lower, upper = rows.targets[:, 0].T
    cells = TargetCells(column)
    is_usable = lower == upper
    exact = tf.constant(np.where(is_usable, lower, np.nan))
    if column.atoms and not column.grid:
        is_usable &= cells.observe(exact).numpy()[:, LOG_FACTOR] > IMPOSSIBLE / 2
    return cells.position(exact).numpy().clip(-_FARTHEST_VALUE, _FARTHEST_VALUE)[:, None], is_usable


def _entity_features(structure: Structure, derived: FittedFeatures) -> list[int]:
    """Among the derived features: its effects if it is a code, and its number if that is only a name."""
    entity = structure.entity
    if entity is None or entity.is_one_hot or structure.is_entity_measured:
        return []
    if not entity.is_code:
        return entity.places
    sizes = derived.layer.sizes
    first = sizes.plain + (entity.places[0] - sizes.plain) * (sizes.outputs + 1)
    return list(range(first, first + sizes.outputs + 1))


def _has_structure(fit: Fit) -> bool:
    of_time = np.s_[fit.design.first_of_course :]
    course = fit.sampled.fixed[:, of_time] @ fit.posterior.coefficients[of_time]
    return bool(fit.design.entity_places) or course.var() > _LEAST_TIME_SHARE * fit.variances.noise


def _on_likeliest_scale(column: Column, targets: np.ndarray, fit: Fit, usable: _Usable) -> tuple[Column, Fit]:
    """`fit` is on the column's own scale."""
    candidates = []
    for name, other in other_scales(column, targets).items():
        positions = TargetCells(other).position(tf.constant(targets)).numpy()
        if np.abs(positions).max() < 2 * _FARTHEST_VALUE:
            candidates.append((other, usable.fit(positions, "if positive" if name == "logarithmic" else "if skewed")))

    def log_evidence(candidate: tuple[Column, Fit]) -> float:
        scaled, fitted = candidate
        return fitted.log_evidence + log_slopes(scaled, targets[fitted.sample]).sum()

    return max(candidates, key=log_evidence) if candidates else (column, fit)


def _of_all_rows(start: FittedStart, inputs: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
    """[2, rows]: the means and the deviations."""
    found = np.zeros((2, len(inputs)))
    found[:, is_usable] = start.means, start.deviations
    if not is_usable.all():
        estimate = start.layer(tf.constant(inputs[~is_usable]))
        found[:, ~is_usable] = estimate.mean, np.sqrt(estimate.deviation**2 + estimate.added_variance)
    return found


def _blurred(origins: np.ndarray, starts: list[FittedStart], is_usable: np.ndarray) -> np.ndarray:
    """The training rows' means as the flows read them, each moved by a draw of the doubt about the coefficients.

    A mean that leaves its row out is lower the higher that row's target is. A network that also reads the features
    could tell the target from it, in validation too, and would then be confidently wrong on new rows.
    """
    deviations = np.zeros_like(origins)
    deviations[is_usable] = np.column_stack([start.coefficient_deviations for start in starts])
    return origins + np.random.default_rng(0).normal(0, deviations)


def _anchoring(starts: list[FittedStart], histories: list[FittedStart]) -> Anchoring:
    ends = [inner_range(start.means, np.arange(len(start.means))) for start in starts]
    differences = [start.means - history.means for start, history in zip(starts, histories, strict=False)]
    return Anchoring(
        lowest=[low for low, _ in ends],
        highest=[high for _, high in ends],
        history_variances=[float(np.mean(difference**2)) + 1e-300 for difference in differences],
    )
