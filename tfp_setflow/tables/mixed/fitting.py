"""Fits a mixed model, in NumPy. It alternates between the effects that all sets share and the covariances."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.privacy import inner_range
from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import DAY_SECONDS, Column
from tfp_setflow.tables.mixed import covariances as within_sets
from tfp_setflow.tables.mixed.covariances import Panel
from tfp_setflow.tables.mixed.parameters import (
    FARTHEST,
    MOST_STEPS,
    PERIODS,
    Clock,
    Covariances,
    Extrapolation,
    MixedModel,
    Strata,
)
from tfp_setflow.tables.mixed.shared_effects import Design, Fit
from tfp_setflow.tables.mixed.trends import Trend

_ROUNDS_APART = 6
_JOINT_ROUNDS = 10
_MOST_SET_ROWS = 200
_MOST_ROWS = 6000
_USUAL_PERIODS = (1, 4, 7, 12, 24, 52)  # of a time that is a number: of years, quarters, days, months, hours and weeks
_LEAST_STRATUM_ROWS = 8
_LEAST_STRATUM_VARIANCE = 1e-14  # One test's values may span a millionth of another's.
_LEAST_STRATA_GAIN = 0.3  # nats a cell, over knowing its set
_BORROWED_CORRELATION = 0.9


class Observations(NamedTuple):
    """The rows of some sets, each set's together and in a random order."""

    places: np.ndarray  # [rows, numbers], with NaN where there is no number
    levels: np.ndarray  # [rows, columns], with a negative number where a level is to have no effect
    times: np.ndarray  # [rows], in the order column's units; or 0 without one
    sizes: np.ndarray  # [sets]
    conditions: np.ndarray  # [sets, condition]


def fit_mixed(blank: MixedModel, seen: Observations, time_column: Column | None) -> tuple[MixedModel, np.ndarray]:
    """The model without its `noise`, and the errors [numbers, rows] in deviations to which that is to be fitted."""
    sets = Records.of(seen.places, seen.sizes)
    clock = _clock(time_column, seen.times, sets.owner) if time_column else None
    times = (seen.times - clock.origin) / clock.span if clock else seen.times
    strata, standard = _stratified(seen.places, seen.levels, sets.owner, blank.strata)

    rows, sizes = _in_panel_order(sets, times)
    design = Design(seen.levels[rows], sets.owner[rows], seen.conditions, times[rows], clock)
    is_row = np.arange(sizes[0]) < sizes[:, None]
    values = _padded(standard[rows], is_row, np.nan)
    features = _padded(design.features, is_row, 0)
    panel = Panel(values, _padded(times[rows], is_row, 0), sizes)

    apart = within_sets.first_guess(panel, bool(clock))
    fits, residuals = _without_shared_effects(design, features, panel, apart)
    for _ in range(_ROUNDS_APART):
        apart = within_sets.improved_apart(residuals, apart)
    fits, residuals = _without_shared_effects(design, features, panel, apart)
    covariances = apart
    for _ in range(_JOINT_ROUNDS):
        covariances = within_sets.improved_jointly(residuals, covariances, apart)
    covariances = _for_new_rows(covariances, fits, sizes)
    errors, variances = _errors(residuals, covariances)

    lacking_slopes = len(blank.covariances.start) - len(covariances.start)
    model = blank._replace(
        strata=strata,
        shared=design.effects(fits, blank.shared),
        covariances=covariances._replace(start=np.pad(covariances.start, (0, lacking_slopes))),
        usual_variances=variances,
    )
    if clock:
        model = _with_trends(model._replace(clock=clock), [design.trend(fit) for fit in fits])
    return model, errors


def _with_trends(model: MixedModel, trends: Sequence[Trend]) -> MixedModel:
    """A few knots cannot show how the curves' errors correlate, so that is taken from the steps of single sets."""
    first_slopes, last_slopes, slope_lives, *variances = np.transpose(trends)
    of_step = model.covariances.walk / model.clock.steps + 2 * model.covariances.noise
    correlation = of_step / np.sqrt(np.outer(np.diag(of_step), np.diag(of_step)))
    correlation = _BORROWED_CORRELATION * correlation + (1 - _BORROWED_CORRELATION) * np.eye(len(trends))
    return model._replace(
        shared=model.shared._replace(end_slopes=np.stack([first_slopes, last_slopes]), slope_lives=slope_lives),
        extrapolation=Extrapolation(*(correlation * np.outer(each, each) for each in np.sqrt(variances))),
    )


def _clock(column: Column, times: np.ndarray, owner: np.ndarray) -> Clock:
    """Its ends are round, or are times that several sets have. Where times are evenly spaced, so are its knots."""
    first, last = inner_range(times, owner)
    span = last - first or 1.0
    distinct = np.unique(times[~np.isnan(times)])
    step = np.median(np.diff(distinct)) if len(distinct) > 1 else span
    periods = DAY_SECONDS * np.array(column.periods) if column.kind == "date" else np.array(_USUAL_PERIODS)
    periods = periods[(periods >= 3 * step) & (periods <= span / 2)][:PERIODS]
    frequencies = np.pad(2 * np.pi * span / periods, (0, PERIODS - len(periods)))
    steps = np.clip(np.round(span / step), 1, MOST_STEPS)
    return Clock(np.array(first), np.array(span), np.array(steps), frequencies)


def _stratified(places: np.ndarray, levels: np.ndarray, owner: np.ndarray, blank: Strata) -> tuple[Strata, np.ndarray]:
    """The strata, and the places in their units. A number gets them from a column that tells more than its set does."""
    strata = Strata(*(part.copy() for part in blank))
    standard = places.copy()
    candidates = np.flatnonzero((levels >= 0).any(0))
    for number, values in enumerate(places.T):
        cells = pd.DataFrame({"value": values, "owner": owner}).dropna()
        of_sets = cells.groupby("owner")["value"]
        within = ((cells["value"] - of_sets.transform("mean")) ** 2).sum() / max(len(cells) - of_sets.ngroups, 1)
        least_log_scale = np.log(within + 1e-300) / 2 - _LEAST_STRATA_GAIN
        for column in candidates:
            centers, scales = _level_moments(cells, levels[cells.index, column], blank.centers.shape[1])
            of_rows = np.where(levels[:, column] >= 0, scales[levels[:, column]], 0)
            log_scale = np.log(np.where(of_rows > 0, of_rows, 1))[cells.index].sum() / max(len(cells), 1)
            if log_scale < least_log_scale:
                least_log_scale = log_scale
                strata.column[number] = column
                strata.centers[number] = centers
                strata.scales[number] = scales
                standard[:, number] = (values - centers[levels[:, column]]) / np.where(of_rows > 0, of_rows, np.nan)
    return strata, standard


def _level_moments(cells: pd.DataFrame, levels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each level's mean and deviation, or 0 for both if too few rows or sets have it."""
    groups = cells[levels >= 0].groupby(levels[levels >= 0])
    is_common = (groups.size() >= _LEAST_STRATUM_ROWS) & (groups["owner"].nunique() >= LEAST_OWNERS)
    centers = groups["value"].mean()[is_common]
    scales = np.sqrt(groups["value"].var() * (1 + 3 / groups.size()) + _LEAST_STRATUM_VARIANCE)[is_common]
    return centers.reindex(range(count), fill_value=0).to_numpy(), scales.reindex(range(count), fill_value=0).to_numpy()


def _in_panel_order(sets: Records, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many rows that have a time as are worth fitting, in the order of a `Panel`; and the sizes of their sets."""
    rows = np.flatnonzero(~np.isnan(times))
    owner = sets.owner[rows]
    position = np.arange(len(rows)) - np.searchsorted(owner, owner)
    rows = rows[position < _MOST_SET_ROWS][:_MOST_ROWS]
    owner = sets.owner[rows]
    sizes = np.bincount(owner)
    return rows[np.lexsort([times[rows], owner, -sizes[owner]])], -np.sort(-sizes[sizes > 0])


def _padded(of_rows: np.ndarray, is_row: np.ndarray, padding: float) -> np.ndarray:
    padded = np.full((*is_row.shape, *of_rows.shape[1:]), padding, float)
    padded[is_row] = of_rows
    return padded


def _without_shared_effects(
    design: Design, features: np.ndarray, panel: Panel, covariances: Covariances
) -> tuple[list[Fit], Panel]:
    """Each number's fit to the `features` [sets, n, features], and what those fits leave of the panel."""
    fits = []
    for number in range(len(covariances.noise)):
        whitened = []
        for size in np.unique(panel.sizes):
            is_of_size = panel.sizes == size
            values = panel.residuals[is_of_size, :size, number, None]
            is_there = ~np.isnan(values)
            covariance = within_sets.of_one_number(covariances, number, panel.times[is_of_size, :size])
            root = np.linalg.cholesky(np.where(is_there & is_there.swapaxes(1, 2), covariance, np.eye(size)))
            both = np.where(is_there, np.concatenate([values, features[is_of_size, :size]], 2), 0)
            whitened.append((np.linalg.inv(root) @ both).reshape(-1, both.shape[2]))
        rows = np.concatenate(whitened)
        fits.append(design.fit(rows[:, 1:], rows[:, 0]))
    residuals = panel.residuals - features @ np.stack([fit.coefficients for fit in fits], 1)
    return fits, panel._replace(residuals=residuals.clip(-FARTHEST, FARTHEST))


def _for_new_rows(covariances: Covariances, fits: Sequence[Fit], sizes: np.ndarray) -> Covariances:
    """Fitted coefficients explain more of their own rows than of new ones, so each variance grows by their share.

    So does what the other numbers leave unexplained of each: their share is missing from it, and new rows add as much.
    """
    sets = len(sizes)
    shares = np.array([(1 + fit.used.get("own", 0)) / sets for fit in fits]).clip(max=0.5)
    stretches = np.resize(np.sqrt((1 + shares) / (1 - shares)), len(covariances.start))
    start = covariances.start * np.outer(stretches, stretches)

    def widened(covariance: np.ndarray, draws: int) -> np.ndarray:
        if not covariance.any():
            return covariance
        return covariance + within_sets.unexplained(covariance) * 2 * len(fits) / max(draws, 1)

    later_rows = sizes.sum() - sets
    return Covariances(widened(start, sets), *(widened(each, later_rows) for each in covariances[1:]))


def _errors(panel: Panel, covariances: Covariances) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's error in deviations, given the rest of its row and the rows before it; and their usual variances.

    A set's first row counts only if there are no others, since its error is of another kind.
    """
    positions = within_sets.filtered(panel, covariances)
    later = positions[1:] or positions
    precisions = np.concatenate([np.diagonal(each.precision, axis1=1, axis2=2) for each in later])
    scores = np.concatenate([(each.precision @ each.errors)[..., 0] for each in later])
    variances = np.ma.masked_invalid(1 / np.where(precisions > 0, precisions, np.nan))
    return (scores * np.sqrt(variances.filled(np.nan))).T, np.ma.median(variances, 0).filled(1)
