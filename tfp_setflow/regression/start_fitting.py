"""Fits a `Start`, and validates it as it will be used.

- A training row's own estimate leaves that row out, so the flows see errors as large as those of later rows.
- The slope that goes on past the last time, and the variance that it adds, come from forecasts made at earlier times.
- A new entity's coefficients and variance come from fits that left whole entities out.
"""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.stats

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.regression.design import Clock, Design
from tfp_setflow.regression.mixed_model import Data, Posterior, Sums, bilinear_forms, effects_given, fit_variances
from tfp_setflow.regression.outlines import outlined
from tfp_setflow.regression.start import Onward, Start, StartRecord, slowed

_MOST_ROWS = 10_000  # that the variances and the coefficients are fitted to
_MOST_ENTITIES = 1000
_MOST_LEVERAGE = 0.98

_END_SHARE = 0.1  # of a feature's range, over which its slope at an end is taken
_SLOPE_DOUBT = 0.15  # of a slope that goes on: its deviation where all that training showed was a straight line

_FORECAST_TIMES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # as shares of the training rows' time
_HORIZON = 0.3
_WINDOWS = (0.1, 0.3, 1.0)  # as shares of the time so far, over which a slope that goes on may be taken
_LEAST_OWN_SHARE = 0.5
_SHARPNESS = 4.0  # the power of its forecasts' error by which a window's weight falls
_TIME_DOUBT = 0.05  # of the slope that goes on: its least deviation
_SLOWING_WINDOW = 0.2  # of the time so far
_MOST_SLOWING = 10.0

_FOLDS = 5
_MATCHED_LEVEL = 0.95  # at which a normal distribution's quantile is made that of a t distribution
_PENALTIES = np.geomspace(0.3, 3000, 9)  # in entities


class Fit:
    """The mixed model of a `design`, fitted to a sample of the rows if they are many.

    Attributes:
        log_evidence: The marginal log-likelihood of the `sample`'s values, in their own units.
    """

    def __init__(self, design: Design, inputs: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        self.design = design
        self.inputs = inputs
        self.center = float(values.mean())
        self.deviation = float(values.std()) or 1.0
        self.keys = np.zeros(0)
        self._entity = np.zeros(len(values), int)
        if design.entity_places:
            self.keys, self._entity = np.unique(design.keys(inputs), return_inverse=True)
        self._weights = weights / weights.mean()
        self._standard = (values - self.center) / self.deviation

        self.sample = _sample(self._entity)
        entities, renumbered = np.unique(self._entity[self.sample], return_inverse=True)
        self.entities = len(entities)
        self.sampled = self.data(self.sample)._replace(entity=renumbered)
        self.variances, self.posterior = fit_variances(Sums(self.sampled, self.entities), design.sharing())
        self.log_evidence = self.posterior.log_evidence - len(self.sample) * np.log(self.deviation)

    def data(self, rows: np.ndarray) -> Data:
        """Of the rows with these indices."""
        blocks = np.array_split(self.inputs[rows], len(rows) // _MOST_ROWS + 1)
        fixed = np.concatenate([self.design.fixed(block) for block in blocks])
        random = np.concatenate([self.design.random(block) for block in blocks])
        entity = self._entity[rows]
        has_few_rows = np.bincount(self._entity) < LEAST_OWNERS
        random[has_few_rows[entity], 1:] = 0  # Their slopes would tell their rows' features.
        return Data(fixed, random, entity, self._weights[rows], self._standard[rows])

    def on(self, rows: np.ndarray) -> Posterior:
        """Given only these of the sampled rows."""
        return Posterior(Sums(self.sampled.take(rows), self.entities), self.variances)


def _sample(entity: np.ndarray) -> np.ndarray:
    """Whole entities, or as many rows of each."""
    rng = np.random.default_rng(0)
    counts = np.bincount(entity)
    rows_each = max(_MOST_ROWS // len(counts), 50)
    shares = np.minimum(rows_each / counts, 1) if len(entity) > _MOST_ROWS else np.ones(len(counts))
    order = rng.permutation(len(counts))[:_MOST_ENTITIES]
    chosen = order[np.cumsum((shares * counts)[order]) <= _MOST_ROWS + 1]
    return np.flatnonzero(np.isin(entity, chosen) & (rng.random(len(entity)) < shares[entity]))


class FittedStart(NamedTuple):
    layer: Start
    means: np.ndarray  # of each training row, without the help of its own target
    deviations: np.ndarray
    coefficient_deviations: np.ndarray  # of those means, from the doubt about the coefficients


def finish_start(fit: Fit, conceals: bool) -> FittedStart:
    """If it `conceals`, the entities' effects are estimated from their outlines."""
    data = fit.data(np.arange(len(fit.inputs)))
    noise = fit.variances.noise
    of_rows = _Effects.of(fit, data, data.random)
    kept = of_rows
    if conceals and fit.design.random_size > 1:
        along = data.random[:, fit.design.time_slope if fit.design.clock else 1]
        kept = _Effects.of(fit, data, outlined(data.random, data.entity, along, data.weights))

    # Leaving a row out of a linear model divides its residual by one minus its leverage.
    free_shares = 1 - of_rows.leverages
    leverages = np.zeros(len(data.values))  # by way of the coefficients
    leverages[fit.sample] = fit.sampled.weights * fit.posterior.coefficient_variances(fit.sampled) / noise
    leverages = np.minimum(leverages, _MOST_LEVERAGE * free_shares)
    means = kept.row_means - (data.values - of_rows.row_means) * leverages / (free_shares - leverages)
    # An outline spreads a row over its neighbours, so it understates what leaving that row out costs.
    variances = noise + kept.row_variances + np.maximum(kept.left_out_variances, of_rows.left_out_variances)

    coefficients = _without_tilts(fit.design, fit.posterior)
    of_strangers, stranger_factor = _for_strangers(fit) if len(fit.keys) else (coefficients, 0.0)
    onward = _onward(fit, fit.design.clock) if fit.design.clock else Onward()
    usual_variance = float(np.median(variances))
    record = StartRecord(
        fit.design, len(fit.keys), fit.center, fit.deviation, float(noise), usual_variance, stranger_factor, onward
    )
    layer = Start(record)
    layer.coefficients.assign(np.column_stack([coefficients, of_strangers]))
    end_slopes, end_variances = _at_ends(fit, usual_variance)
    layer.end_slopes.assign(end_slopes)
    layer.end_variances.assign(end_variances)
    if len(fit.keys):
        layer.entity_keys.assign(np.append(fit.keys, -1.0))
        layer.effects.assign(np.pad(kept.means, [(0, 1), (0, 0)]))
        layer.covariances.assign(np.concatenate([kept.covariances, fit.variances.effects[None]]))
    coefficient_deviations = fit.deviation * np.sqrt(noise * leverages)
    deviations = fit.deviation * np.sqrt(variances)
    return FittedStart(layer, fit.center + fit.deviation * means, deviations, coefficient_deviations)


class _Effects(NamedTuple):
    """Of all entities, given the coefficients."""

    means: np.ndarray
    covariances: np.ndarray
    row_means: np.ndarray  # of each training row, by effects that leave it out
    row_variances: np.ndarray  # from the doubt about the effects
    left_out_variances: np.ndarray  # what leaving the row out adds to that
    leverages: np.ndarray

    @classmethod
    def of(cls, fit: Fit, data: Data, shown: np.ndarray) -> "_Effects":
        """They are estimated as if the data's random columns were the `shown` ones."""
        coefficients = fit.posterior.coefficients
        means, covariances = effects_given(coefficients, data._replace(random=shown), fit.variances)
        of_fixed = data.fixed @ coefficients
        residuals = data.values - of_fixed - (shown * means[data.entity]).sum(1)

        precisions = data.weights / fit.variances.noise
        leverages = np.minimum(precisions * bilinear_forms(shown, covariances, shown, data.entity), 1 - 1e-9)
        shared = bilinear_forms(data.random, covariances, shown, data.entity)
        gains = precisions * shared / (1 - leverages)
        row_means = of_fixed + (data.random * means[data.entity]).sum(1) - gains * residuals
        row_variances = bilinear_forms(data.random, covariances, data.random, data.entity)
        return cls(means, covariances, row_means, row_variances, gains * shared, leverages)


def _at_ends(fit: Fit, usual_variance: float) -> tuple[np.ndarray, np.ndarray]:
    """The slopes [2, axes] that go on past the ends, and their variances, which grow with how much each line bent."""
    design = fit.design
    size = len(design.axes)
    shares = np.tile([[0.0], [_END_SHARE], [1 - _END_SHARE], [1.0]], size)
    terms = design.of_axes(shares).numpy() * fit.posterior.coefficients[: design.first_of_course]
    at_low, near_low, near_high, at_high = (np.bincount(design.axis_of_columns(), row[1:], size) for row in terms)
    slopes = np.array([near_low - at_low, at_high - near_high]) / _END_SHARE
    variances = np.square(slopes - (at_high - at_low)) + np.square(_SLOPE_DOUBT * slopes) + usual_variance
    return slopes, variances


def _without_tilts(design: Design, posterior: Posterior) -> np.ndarray:
    """The coefficients of the fixed columns, and zeros for the tilts."""
    return np.pad(posterior.coefficients, (0, len(design.tilting)))


def _for_strangers(fit: Fit) -> tuple[np.ndarray, float]:
    """The coefficients for a new entity, and the factor on the entities' covariance that fits its errors.

    A mixed model's coefficients mostly tell how an entity's target moves with its own features. A ridge regression adds
    what the features tell of the differences between entities, in their levels and in their slopes along time.
    """
    data = fit.sampled
    counts = np.bincount(data.entity, data.weights)
    weights = data.weights / np.sqrt(counts * counts.mean())[data.entity]
    fixed = np.hstack([data.fixed, fit.design.tilts(fit.inputs[fit.sample])])
    scales = np.ones(fixed.shape[1])
    scales[0] = 100.0  # The intercept is hardly shrunk.

    def corrected(rows: np.ndarray, posterior: Posterior) -> np.ndarray:
        """[P, penalties]"""
        coefficients = _without_tilts(fit.design, posterior)
        columns = fixed[rows] * scales
        left = data.values[rows] - fixed[rows] @ coefficients
        sizes, axes = np.linalg.eigh(columns.T * weights[rows] @ columns)
        along_axes = (weights[rows] * left) @ columns @ axes
        return coefficients[:, None] + scales[:, None] * axes @ (along_axes[:, None] / (sizes[:, None] + _PENALTIES))

    folds = data.entity % _FOLDS
    errors = np.zeros((len(weights), len(_PENALTIES)))
    for fold in range(_FOLDS):
        is_held = folds == fold
        candidates = corrected(~is_held, fit.on(~is_held))
        errors[is_held] = data.values[is_held, None] - fixed[is_held] @ candidates
    losses = np.array([(weights * (folds == fold)) @ errors**2 for fold in range(_FOLDS)])
    best = np.argmin(losses.sum(0))
    # The best penalty's own errors flatter it, so each fold is judged by the penalty that the others choose.
    best_of_others = np.argmin(losses.sum(0) - losses, 1)
    fair_errors = errors[np.arange(len(folds)), best_of_others[folds]]

    between = (data.random @ fit.variances.effects * data.random).sum(1)
    (factor,) = _likeliest_factors(fair_errors, fit.variances.noise, between[:, None], weights)
    # Few entities leave their spread in doubt.
    factor *= (scipy.stats.t.ppf(_MATCHED_LEVEL, max(fit.entities - 1, 1)) / scipy.stats.norm.ppf(_MATCHED_LEVEL)) ** 2
    return corrected(np.ones(len(weights), bool), fit.posterior)[:, best], float(factor)


def _likeliest_factors(
    errors: np.ndarray, variances: np.ndarray | float, terms: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The factors on `terms` [rows, count] that, added to the `variances`, make normal errors likeliest."""
    units = np.average(errors**2, weights=weights) / np.average(terms, 0, weights) + 1e-300

    def loss(log_factors: np.ndarray) -> float:
        total = variances + terms @ (units * np.exp(log_factors))
        return np.average(np.log(total) + errors**2 / total, weights=weights)

    count = terms.shape[1]
    return units * np.exp(scipy.optimize.minimize(loss, np.full(count, -1.0), bounds=[(-12, 4)] * count).x)


class _Forecasts(NamedTuple):
    """Of the rows that follow an earlier time, from the rows up to it."""

    errors: np.ndarray  # if nothing went on
    variances: np.ndarray  # that the start gives without its `Onward`
    distances: np.ndarray
    moves: np.ndarray  # how far a slope of 1 leads
    slopes: np.ndarray  # [rows, windows]: the common course's
    own_slopes: np.ndarray
    weights: np.ndarray


def _onward(fit: Fit, clock: Clock) -> Onward:
    """The slope is a mean of those over several windows, weighted by how well each has forecast.

    The variance is that of those forecasts, or the random walks' own if that is greater.
    """
    design = fit.design
    times = design.times(fit.inputs[fit.sample]).numpy()[:, 0].clip(0, 1)
    distinct = np.unique(times)
    cuts = np.unique(np.searchsorted(distinct, np.add(_FORECAST_TIMES, 1e-9)) - 1)
    forecasts = [_forecast(fit, clock, times, distinct[cut]) for cut in cuts if 0 < cut < len(distinct) - 1]

    slopes = _slopes(design, clock, fit.posterior, 1.0)
    overall_slope = float(slopes[_WINDOWS.index(1.0)])
    common_walk = float(fit.variances.coefficients[design.first_of_course + 1])
    walk = common_walk + (float(fit.variances.effects[-1, -1]) if clock.own_steps else 0.0)
    if not forecasts:
        return Onward(overall_slope, overall_slope, _LEAST_OWN_SHARE, walk, common_walk + overall_slope**2 / 4)

    past = _Forecasts(*map(np.concatenate, zip(*forecasts, strict=True)))
    own_moves = past.moves * past.own_slopes
    own_share = _own_share(past.errors, own_moves, past.moves, past.weights)
    by_window = (past.errors - own_share * own_moves)[:, None] - past.moves[:, None] * past.slopes
    losses = past.weights @ np.abs(by_window) + 1e-300
    shares = (losses.min() / losses) ** _SHARPNESS
    shares /= shares.sum()

    terms = np.column_stack([past.distances, past.distances**2])
    found_walk, found_drift = _likeliest_factors(by_window @ shares, past.variances, terms, past.weights)
    slope = float(slopes @ shares)
    slope_variance = shares @ (slopes - slope) ** 2 + (_TIME_DOUBT * slope) ** 2
    drift = max(found_drift, common_walk) + slope_variance
    slowing = _slowing(fit, clock, fit.posterior, 1.0)
    return Onward(overall_slope, slope, own_share, float(max(found_walk, walk)), float(drift), slowing)


def _own_share(errors: np.ndarray, own_moves: np.ndarray, moves: np.ndarray, weights: np.ndarray) -> float:
    """How much of their own slopes the entities kept, by least squares. The model itself expects all."""
    if not own_moves.any():
        return 0.0
    columns = np.column_stack([own_moves, moves, np.ones(len(errors))])
    found = np.linalg.lstsq(columns * np.sqrt(weights)[:, None], errors * np.sqrt(weights))[0][0]
    return float(_LEAST_OWN_SHARE + (1 - _LEAST_OWN_SHARE) * np.clip(found, 0, 1))


def _slopes(design: Design, clock: Clock, posterior: Posterior, until: float) -> np.ndarray:
    """Of the common course up to a time, over each of the windows; and last, no slope."""
    lengths = until * np.array([0.0, *_WINDOWS])
    course = _course(design, clock, posterior, until - lengths)
    return np.append((course[0] - course[1:]) / lengths[1:], 0.0)


def _course(design: Design, clock: Clock, posterior: Posterior, times: np.ndarray) -> np.ndarray:
    columns = clock.course(times[:, None]).numpy()
    return columns @ posterior.coefficients[design.first_of_course :][: columns.shape[1]]


def _slowing(fit: Fit, clock: Clock, posterior: Posterior, until: float) -> float:
    """The rate at which a usual entity's speed fell from one window to the last. A trend that sped up has none.

    The speed counts the entities' own slopes, so a common course that hardly matters beside those does not stop them.
    """
    design = fit.design
    length = _SLOWING_WINDOW * until
    slopes = np.diff(_course(design, clock, posterior, until - length * np.array([2, 1, 0]))) / length
    if slopes.prod() <= 0:
        return 0.0
    own_variance = fit.variances.effects[design.time_slope, design.time_slope] if design.entity_places else 0.0
    earlier_speed, last_speed = np.sqrt(slopes**2 + own_variance)
    return float(np.clip(np.log(earlier_speed / last_speed) / length, 0, _MOST_SLOWING))


def _forecast(fit: Fit, clock: Clock, times: np.ndarray, until: float) -> _Forecasts:
    design = fit.design
    posterior = fit.on(times <= until)
    is_asked = (times > until) & (times <= max(until + _HORIZON, times[times > until].min()))
    inputs = fit.inputs[fit.sample[is_asked]]
    asked = fit.sampled.take(is_asked)
    asked = asked._replace(fixed=design.fixed(inputs, until).numpy(), random=np.array(design.random(inputs, until)))

    distances = times[is_asked] - until
    of_effects = bilinear_forms(asked.random, posterior.effect_covariances, asked.random, asked.entity)
    variances = fit.variances.noise + of_effects
    own_slopes = np.zeros(len(distances))
    if design.entity_places:
        own_slopes = posterior.effects[asked.entity, design.time_slope]
        variances += distances**2 * posterior.effect_covariances[asked.entity, design.time_slope, design.time_slope]
    slopes = np.tile(_slopes(design, clock, posterior, until), (len(distances), 1))
    weights = asked.weights * until**2  # A forecast from few rows says less of the one that matters.
    moves = slowed(distances, _slowing(fit, clock, posterior, until)).numpy()
    return _Forecasts(asked.values - posterior.predict(asked), variances, distances, moves, slopes, own_slopes, weights)
