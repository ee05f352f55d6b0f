"""What a regressor reads from a predictive distribution: likelihoods, quantiles, intervals, modes and regions.

Probabilities are given as normal scores. A central interval runs between the quantiles at the scores -z and +z, where
z is called its critical value. Split-conformal calibration chooses only that value, so each row keeps its own width
and skew (Chernozhukov et al., Distributional Conformal Prediction).

Observed targets come as ends [rows, D, 2], which are equal unless a target is censored.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.special
import scipy.stats
import tensorflow as tf

from tfp_setflow.regression.predictive import Predictive, Values
from tfp_setflow.regression.support import Tails
from tfp_setflow.regression.target_cells import TargetCells

# The scores at which the quantiles of several targets are read from draws. Few draws lie further out.
_KNOTS = np.array([-2.5, *np.linspace(-2, 2, 17), 2.5])
_JUST_PAST = 1e-9  # in normal scores

MODE_CANDIDATES = 256
_ZOOM_ROUNDS = 10
_ZOOM_POINTS = 16
REGION_PIECES = 1024
_ATOM_WIDTH = 0.02  # of a row's deviation: the interval over which an atom's mass counts as a density


def as_events(distribution: Predictive, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper ends, in the shape that the distribution takes."""
    shape = (-1, *distribution.event_shape)
    return ends[..., 0].reshape(shape), ends[..., 1].reshape(shape)


def log_likelihoods(distribution: Predictive, ends: np.ndarray) -> np.ndarray:
    return likelihood_for(ends)(distribution, ends).numpy()


def likelihood_for(ends: np.ndarray) -> Callable[[Predictive, Values], tf.Tensor]:
    """The cheapest function that gives the log-likelihoods of these `ends`."""
    return _log_prob_between if (ends[..., 0] < ends[..., 1]).any() else _log_prob


def _log_prob(distribution: Predictive, ends: Values) -> tf.Tensor:
    return distribution.log_prob(_ends_as_events(distribution, ends)[0])


def _log_prob_between(distribution: Predictive, ends: Values) -> tf.Tensor:
    return distribution.log_prob_between(*_ends_as_events(distribution, ends))


def _ends_as_events(distribution: Predictive, ends: Values) -> list[tf.Tensor]:
    return tf.unstack(tf.reshape(ends, [-1, *distribution.event_shape, 2]), axis=-1)


def moments(distribution: Predictive) -> tf.Tensor:
    """The means and the variances, stacked."""
    return tf.stack(distribution.mean_and_variance())


def survival(distribution: Predictive, times: Values) -> tf.Tensor:
    return distribution.survival_function(times)


def tail_probabilities(distribution: Predictive, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of one target being at most, and at least, what was observed. A mass or an interval counts toward both."""
    lower, upper = as_events(distribution, ends)
    is_censored = (lower < upper).ravel()
    start = np.where(is_censored, distribution.normal_score(lower), distribution.normal_score_below(lower))
    return distribution.cdf(upper).numpy(), scipy.special.ndtr(-start)


def quantiles(distribution: Predictive, scores: Values) -> tf.Tensor:
    """Each target's own quantiles [count, rows, D]: exact for one target, and read from draws for several.

    `scores` are [count, 1] or [count, D], or each row's own, [count, rows, 1].
    """
    return distribution.support.snap(_spread_quantiles(distribution, scores))


def _spread_quantiles(distribution: Predictive, scores: Values) -> tf.Tensor:
    """Of the values as the flow spreads them, so that one may lie past a bound."""
    spread = distribution.spread()
    by_row = tf.convert_to_tensor(scores, tf.float64)
    if by_row.shape.rank != 3:
        by_row = by_row[:, None]
    if spread.size == 1:
        values = spread.at_normal_score(by_row[..., 0])
        return values if spread.event_shape.rank else values[..., None]
    return spread.support.from_real_line(_interpolate(by_row, tf.constant(_KNOTS), _quantiles_at_knots(spread)))


def _spread_scores(distribution: Predictive, targets: np.ndarray) -> np.ndarray:
    """The inverse of `_spread_quantiles`, for targets [rows, D]."""
    spread = distribution.spread()
    if spread.size == 1:
        return spread.normal_score(targets.reshape(-1, *spread.event_shape)).numpy()[:, None]
    unbounded, _ = spread.support.to_real_line(tf.constant(targets))
    return _interpolate(unbounded, _quantiles_at_knots(spread), tf.constant(_KNOTS)).numpy()


def _quantiles_at_knots(distribution: Predictive) -> tf.Tensor:
    """[rows, D, knots] on the real line, where extrapolation cannot cross a bound."""
    draws = tf.transpose(distribution.unbounded_draws(), [1, 2, 0])
    falling = tf.math.top_k(draws, draws.shape[-1]).values
    ranks = (1 - scipy.special.ndtr(_KNOTS)) * (draws.shape[-1] - 1)
    upper = tf.gather(falling, ranks.astype(np.int32), axis=-1)
    lower = tf.gather(falling, ranks.astype(np.int32) + 1, axis=-1)
    return upper + ranks % 1 * (lower - upper)


def _interpolate(x: tf.Tensor, xs: tf.Tensor, ys: tf.Tensor) -> tf.Tensor:
    """Piecewise linear through the knots on the last axis, and straight on beyond them."""
    piece = tf.reduce_sum(tf.cast(x[..., None] >= xs[..., 1:-1], tf.int32), -1)
    is_chosen = tf.one_hot(piece, len(_KNOTS) - 1, dtype=tf.float64)
    left = tf.reduce_sum(is_chosen * xs[..., :-1], -1)
    right = tf.reduce_sum(is_chosen * xs[..., 1:], -1)
    bottom = tf.reduce_sum(is_chosen * ys[..., :-1], -1)
    top = tf.reduce_sum(is_chosen * ys[..., 1:], -1)
    return bottom + (x - left) * (top - bottom) / (right - left)


def central_intervals(distribution: Predictive, critical: Values) -> tf.Tensor:
    """The ends [2, rows, D], for critical values that broadcast to [2, D]. An end beside a bound moves out to it."""
    support = distribution.support
    ends = _spread_quantiles(distribution, tf.constant([[-1], [1]], tf.float64) * critical)
    snapped = support.snap(ends)
    is_rounded = tf.abs(snapped - ends) <= support.steps / 2
    widest = tf.stack([tf.minimum(ends[0], snapped[0]), tf.maximum(ends[1], snapped[1])])
    low, high = support.limits.T
    return tf.minimum(tf.maximum(tf.where(is_rounded, snapped, widest), low), high)


def conformal_intervals(distribution: Predictive, critical: np.ndarray) -> np.ndarray:
    """As `central_intervals`, but an end goes past an inferred bound if the calibration rows call for that."""
    ends = central_intervals(distribution, critical).numpy()
    under_lower_end, over_upper_end = scipy.special.ndtr(-np.broadcast_to(critical, (2, distribution.size)))
    for index, column in enumerate(distribution.support.columns):
        below = tf.constant([[under_lower_end[index]], [1.0]], tf.float64)
        above = tf.constant([[1.0], [over_upper_end[index]]], tf.float64)
        ends[..., index] = Tails(column).quantile(below, above, ends[..., index])
    return ends


def conformity_scores(distribution: Predictive, ends: np.ndarray) -> np.ndarray:
    """The least critical values [rows, 2, D], down and up, whose conformal interval covers each target's `ends`."""
    support = distribution.support
    if isinstance(support, TargetCells):  # A quantile must be past the start of a value's mass to be that value.
        lower, upper = as_events(distribution, ends)
        scores = np.stack([-distribution.normal_score(lower), distribution.normal_score_below(upper)], 1)
        return np.maximum(scores[..., None] + _JUST_PAST, 0)

    lower, upper = np.moveaxis(ends, -1, 0)
    low_edge, high_edge = support.edges.T
    low, high = support.limits.T
    down = -_spread_scores(distribution, np.clip(lower, low_edge, high))
    up = _spread_scores(distribution, np.clip(upper, low, high_edge))
    for index, column in enumerate(support.columns):
        tails = Tails(column)
        values = lower[:, index]  # Several targets are never censored.
        is_under = values < low[index]
        is_over = values > high[index]
        down[is_under, index] = _JUST_PAST - scipy.special.ndtri(tails.below(tf.constant(values[is_under])))
        up[is_over, index] = _JUST_PAST - scipy.special.ndtri(tails.above(tf.constant(values[is_over])))
    down = np.where(lower >= high, 0, down)
    up = np.where(upper <= low, 0, up)
    return np.maximum(np.stack([down, up], 1), 0)


def calibration(scores: np.ndarray, is_censored: bool) -> list[list[float]]:
    """The conformity scores, sorted: [rows][D]. Censoring hides one side, so then they are [rows][2], by side."""
    return np.sort(scores[..., 0] if is_censored else scores.max(1), 0).tolist()


def conformal_critical_values(sorted_scores: Sequence[Sequence[float]], level: float, size: int) -> np.ndarray:
    """Those with which a row that is exchangeable with the calibration rows is covered at least at `level`."""
    rows = len(sorted_scores)
    if not rows:
        raise ValueError("a conformal interval needs calibration: call calibrate(X, y) with rows that fit did not see")
    is_by_side = len(sorted_scores[0]) > size
    share = (1 + level) / 2 if is_by_side else level
    rank = math.ceil(round((rows + 1) * share, 9))
    if rank > rows:
        needed = math.ceil(round(share / (1 - share), 6))
        raise ValueError(f"a conformal interval at level {level:g} needs {needed} calibration rows, but has {rows}")
    return np.reshape(sorted_scores[max(rank, 1) - 1], (2 if is_by_side else 1, size))


def mode(distribution: Predictive) -> np.ndarray:
    """The densest of evenly spread draws, refined by searching ever smaller boxes around it: [rows, D]."""
    draws = distribution.draws().numpy()
    _, rows, size = draws.shape
    deviation = draws.std(0)

    def densest(candidates: np.ndarray) -> np.ndarray:
        return candidates[np.argmax(_log_densities(distribution, candidates, deviation), 0), np.arange(rows)]

    if size == 1:
        draws.sort(0)
    best = densest(_thinned(draws, MODE_CANDIDATES))
    radius = deviation / 2
    sampler = scipy.stats.qmc.Sobol(size, rng=0)
    for _ in range(_ZOOM_ROUNDS):
        offsets = np.concatenate([np.zeros((1, size)), 2 * sampler.random(_ZOOM_POINTS) - 1])
        best = densest(best + offsets[:, None] * radius)
        radius = radius / 2
    return best


def highest_density_regions(distribution: Predictive, level: float) -> list[np.ndarray]:
    """For each row of one target, the ends [intervals, 2] of the shortest region with at least that mass.

    The line is cut into small pieces, of which the densest are taken until they hold enough.
    """
    if distribution.size > 1:
        raise ValueError(f"highest-density regions need one target, but there are {distribution.size}")
    support = distribution.support
    step = support.steps[0]
    spread = distribution.spread()
    draws = np.sort(spread.draws().numpy()[..., 0], 0)
    edges = _edges_of_pieces(spread, draws, level)  # [pieces + 1, rows]

    probes = edges[1:] if step or len(support.atoms) else (edges[1:] + edges[:-1]) / 2
    log_densities = _log_densities(spread, probes[..., None], draws.std(0)[:, None])
    masses = np.diff(spread.cdf(edges.reshape(*edges.shape, *spread.event_shape)), axis=0)
    starts = support.snap((edges[:-1] + step)[..., None]).numpy()[..., 0]
    stops = support.snap(edges[1:, :, None]).numpy()[..., 0]
    by_row = zip(starts.T, stops.T, masses.T, log_densities.T, strict=True)
    return [_densest_pieces(*pieces, level=level) for pieces in by_row]


def _edges_of_pieces(distribution: Predictive, sorted_draws: np.ndarray, level: float) -> np.ndarray:
    """Draws are close together in narrow modes, and an even grid covers the tails and the gaps between modes."""
    support = distribution.support
    farthest = max(5.0, scipy.stats.norm.isf((1 - level) / 4))
    low, high = distribution.at_normal_score([[-farthest], [farthest]]).numpy().reshape(2, -1)
    if isinstance(support, TargetCells):
        low, high = np.clip([low, high], *support.limits[0])
    half = REGION_PIECES // 2
    edges = np.concatenate([_thinned(sorted_draws, half), np.linspace(low, high, half)])
    if isinstance(support, TargetCells):  # Each value with a mass ends a piece, which for an atom holds nothing else.
        atoms = support.atoms[:, None] + np.zeros_like(low)
        before_atoms = atoms - support.step if support.step else support.before(atoms)
        edges = np.concatenate([support.snap(edges), atoms])
        edges = np.concatenate([edges, before_atoms, edges.min(0, keepdims=True) - support.step])
    return np.sort(edges, 0)


def _densest_pieces(
    starts: np.ndarray, stops: np.ndarray, masses: np.ndarray, log_densities: np.ndarray, level: float
) -> np.ndarray:
    """One row's region [intervals, 2], in which neighbouring pieces are joined."""
    has_mass = masses > 0
    log_densities = log_densities[has_mass]
    order = np.argsort(-log_densities)
    last_needed = order[np.searchsorted(np.cumsum(masses[has_mass][order])[:-1], level)]
    is_inside = log_densities >= log_densities[last_needed]
    changes = np.flatnonzero(np.diff(is_inside, prepend=False, append=False))
    first, after_last = changes.reshape(-1, 2).T
    return np.column_stack([starts[has_mass][first], stops[has_mass][after_last - 1]])


def _thinned(draws: np.ndarray, count: int) -> np.ndarray:
    return draws[:: max(len(draws) // count, 1)]


def _log_densities(distribution: Predictive, values: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Of values [count, rows, D]. An atom's mass counts as if it were spread over a short interval."""
    support = distribution.support
    step = support.steps[0]
    log_probs = distribution.log_prob(values.reshape(*values.shape[:2], *distribution.event_shape)).numpy()
    is_atom = (np.abs(values[..., :1] - support.atoms) <= step / 2).any(-1)
    atom_width = np.maximum(step, _ATOM_WIDTH * deviation[:, 0] + 1e-300)
    return log_probs - np.where(is_atom, np.log(atom_width), 0)
