"""What the other rows of a set tell of its state, which is its level and its slope in each number.

Without time that is a closed form in sums over those rows. With time, a Kalman filter runs along each set's rows. A row
that sees all the rest joins the filter's state before it with that of a second filter, which runs backward. Either way
the cost is linear in the rows, and a row's own cells have no say in its state.
"""

from typing import NamedTuple

import tensorflow as tf

from tfp_setflow.columns.scales import Cells
from tfp_setflow.columns.segments import Rows, put_back, to_float64
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.arrangement import VisibleRows
from tfp_setflow.tables.mixed.layer import MixedLayer, State
from tfp_setflow.tables.mixed.parameters import MixedModel, bend_weights

_VAGUE = 1e3  # the variance with which the backward filter starts


class _Seen(NamedTuple):
    """What some rows show of their sets' levels."""

    time: tf.Tensor  # [rows]
    residuals: tf.Tensor  # [rows, numbers, 1]
    is_there: tf.Tensor
    noise: tf.Tensor  # [rows, numbers, numbers]

    def at(self, rows: tf.Tensor) -> "_Seen":
        return _Seen(*(tf.gather(part, rows) for part in self))


class SeenStates:
    """Of the rows that others may see, which are in `arrangement.row_order`. `start` has an entry for each set."""

    def __init__(
        self,
        layer: MixedLayer,
        order_column: tf.Tensor,
        cells: Cells,
        owner: tf.Tensor,
        start: State,
        in_sequence: tf.Tensor,
    ) -> None:
        self.layer = layer
        self._model = layer.model
        self._order_column = order_column
        self._start = start
        self._in_sequence = in_sequence
        self._count = tf.size(owner)

        levels = layer.levels(cells)
        readings = layer.read(cells, order_column, levels, tf.reduce_sum(layer.effects_of(levels), 0))
        of_untold_levels = tf.transpose(to_float64(levels < 0)) @ self._model.shared.level_variances
        noise = self._model.covariances.noise + tf.linalg.diag(of_untold_levels)
        seen = _Seen(readings.time, readings.residuals[..., None], readings.is_there[..., None], noise)

        # Each of the two methods gets no rows if the other is in use.
        is_timed = tf.cast(order_column >= 0, tf.int32)
        _, residuals, is_there, noise = seen.at(tf.range(self._count * (1 - is_timed)))
        precision = _both(is_there) * tf.linalg.inv(_of_present(noise, is_there))
        evidence = tf.concat([precision, precision @ residuals], 2)
        self._evidence = tf.pad(evidence, [[1, 0], [0, 0], [0, 0]])  # Index 0 is no row.
        self._evidence_sums = tf.cumsum(self._evidence)
        if layer.may_have_time:
            self._filtered = self._filtered_both_ways(seen, owner, self._count * is_timed)

    def of_rows(self, visible: VisibleRows, rows: Rows) -> State:
        """Each row's state, given the rows that it sees. In sequence, that is the state at the row before it."""
        if not self.layer.may_have_time:
            return self._by_sums(visible, rows.owner)
        is_timed = self._order_column >= 0
        return tf.cond(is_timed, lambda: self._by_filters(visible, rows), lambda: self._by_sums(visible, rows.owner))

    def _by_sums(self, visible: VisibleRows, owner: tf.Tensor) -> State:
        """With the prior N(m, B) and the evidence (J, h), the level is N(A (m + B h), A B) for A = (I + B J)^-1."""
        numbers = len(self.layer.numbers)
        evidence = tf.gather(self._evidence_sums, visible.stop) - tf.gather(self._evidence_sums, visible.start)
        evidence -= tf.gather(self._evidence, visible.itself)
        prior_mean = tf.gather(self._start.mean[:, :numbers], owner)
        prior_covariance = tf.gather(self._start.covariance[:, :numbers, :numbers], owner)
        of_precision, of_values = tf.split(prior_covariance @ evidence, [numbers, 1], 2)
        both = tf.concat([prior_mean + of_values, prior_covariance], 2)
        solved = tf.linalg.solve(tf.eye(numbers, dtype=tf.float64) + of_precision, both)
        mean = tf.pad(solved[..., :1], [[0, 0], [0, numbers], [0, 0]])
        covariance = tf.pad(solved[..., 1:], [[0, 0], [0, numbers], [0, numbers]])
        return State(mean, covariance, tf.zeros_like(owner, tf.float64))

    def _by_filters(self, visible: VisibleRows, rows: Rows) -> State:
        sets = tf.size(self._start.time)
        earlier = self._filtered.at(tf.where(visible.before > 0, sets + visible.before, rows.owner))

        def with_later_rows() -> State:
            values = tf.gather(rows.values, self._order_column, axis=1)
            is_known = tf.gather(rows.is_known, self._order_column, axis=1)
            time = self.layer.time(values, is_known & ~tf.math.is_nan(values))
            from_end = 2 * self._count + 1 - visible.after
            later = advanced(self._model, self._filtered.at(sets + tf.where(visible.after > 0, from_end, 0)), time)
            prior = advanced(self._model, earlier, time)
            return _conditioned(prior, prior.covariance, prior.covariance + later.covariance, later.mean - prior.mean)

        return tf.cond(self._in_sequence, lambda: earlier, with_later_rows)

    def _filtered_both_ways(self, seen: _Seen, owner: tf.Tensor, count: tf.Tensor) -> State:
        """The start of each set; the vague start; the state after each row; and the same backward, from the end."""
        size = 2 * len(self.layer.numbers)
        vague_covariance = _VAGUE * tf.eye(size, batch_shape=[1], dtype=tf.float64)
        vague = State(tf.zeros([1, size, 1], tf.float64), vague_covariance, tf.zeros([1], tf.float64))
        starts = _joined(self._start, vague)
        sets = tf.size(self._start.time)

        forward = tf.range(count)
        backward = count - 1 - tf.range(tf.where(self._in_sequence, 0, count))
        sequence = tf.concat([tf.gather(owner, forward), 2 * sets - tf.gather(owner, backward)], 0)
        both_ways = seen.at(tf.concat([forward, backward], 0))
        return _joined(starts, _filtered(self._model, starts, tf.minimum(sequence, sets), sequence, both_ways))


def advanced(model: MixedModel, state: State, time: tf.Tensor) -> State:
    """The state at another time, which may be an earlier one."""
    transition, spread = _dynamics(model, state.time, time)
    return _moved(state, transition, spread)._replace(time=time)


def _filtered(model: MixedModel, starts: State, start_of_row: tf.Tensor, sequence: tf.Tensor, seen: _Seen) -> State:
    """The state after each row that is `seen`. One step takes the next row of every `sequence`."""
    position = arrangement.positions(sequence)
    longest_first = tf.argsort(-arrangement.set_sizes(sequence), stable=True)
    order = tf.gather(longest_first, tf.argsort(tf.gather(position, longest_first), stable=True))
    counts = tf.math.unsorted_segment_sum(
        tf.ones_like(position), position, tf.reduce_max(tf.pad(position + 1, [[0, 1]]))
    )

    time = seen.time
    previous_time = tf.where(position > 0, tf.pad(time, [[1, 0]])[:-1], 0)
    dynamics = _dynamics(model, tf.gather(previous_time, order), tf.gather(time, order))
    of_steps = (*dynamics, *seen.at(order)[1:])
    size = starts.mean.shape[1]
    numbers = size // 2

    def step(
        index: tf.Tensor, done: tf.Tensor, mean: tf.Tensor, covariance: tf.Tensor, found: tf.TensorArray
    ) -> tuple[tf.Tensor | tf.TensorArray, ...]:
        count = counts[index]
        transition, spread, residuals, is_there, noise = (part[done : done + count] for part in of_steps)
        state = _moved(State(mean[:count], covariance[:count], time), transition, spread)
        with_level = is_there * state.covariance[:, :numbers]
        of_errors = _of_present(with_level[..., :numbers] + noise, is_there)
        state = _conditioned(state, with_level, of_errors, is_there * (residuals - state.mean[:, :numbers]))
        found = found.write(index + 1, tf.concat([state.mean, state.covariance], 2))
        return index + 1, done + count, state.mean, state.covariance, found

    first = starts.at(tf.gather(start_of_row, order[: tf.reduce_sum(counts[:1])]))
    found = tf.TensorArray(tf.float64, 1, dynamic_size=True, infer_shape=False, element_shape=[None, size, 1 + size])
    found = found.write(0, tf.zeros([0, size, 1 + size], tf.float64))
    *_, found = tf.while_loop(
        lambda index, *_: index < tf.size(counts),
        step,
        (0, 0, first.mean, first.covariance, found),
        parallel_iterations=1,
    )
    mean, covariance = tf.split(put_back(found.concat(), order), [1, size], 2)
    return State(mean, covariance, time)


def _dynamics(model: MixedModel, start: tf.Tensor, stop: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Between two times: the matrix [rows, 2, 2] that moves a level and a slope, and the covariance that they gain."""
    elapsed = stop - start
    one = tf.ones_like(elapsed)
    zero = tf.zeros_like(elapsed)
    past_knots = tf.abs(elapsed - tf.clip_by_value(stop, 0, 1) + tf.clip_by_value(start, 0, 1))
    turns = to_float64((start > 1) != (stop > 1))
    turned = turns * (stop - 1)
    weights = [
        [[tf.abs(elapsed), zero], [zero, zero]],
        bend_weights(elapsed),
        [[past_knots, zero], [zero, zero]],
        [[tf.square(turned), turned], [turned, turns]],
    ]
    covariances = tf.stack([model.covariances.walk, model.covariances.bend, *model.extrapolation])
    size = 2 * covariances.shape[1]
    spread = tf.einsum("kabr,kij->raibj", tf.convert_to_tensor(weights), covariances)
    return tf.reshape(tf.stack([one, elapsed, zero, one], 1), [-1, 2, 2]), tf.reshape(spread, [-1, size, size])


def _moved(state: State, transition: tf.Tensor, spread: tf.Tensor) -> State:
    def times_transition(matrix: tf.Tensor) -> tf.Tensor:
        _, size, width = matrix.shape
        return tf.reshape(transition @ tf.reshape(matrix, [-1, 2, size // 2 * width]), [-1, size, width])

    covariance = times_transition(tf.transpose(times_transition(state.covariance), [0, 2, 1]))
    return State(times_transition(state.mean), covariance + spread, state.time)


def _conditioned(state: State, with_state: tf.Tensor, of_errors: tf.Tensor, errors: tf.Tensor) -> State:
    """Given `errors` [rows, count, 1], which have those covariances with the state and with each other."""
    whitened = tf.linalg.triangular_solve(tf.linalg.cholesky(of_errors), tf.concat([errors, with_state], 2))
    learned = tf.matmul(whitened[..., 1:], whitened, transpose_a=True)
    return State(state.mean + learned[..., :1], state.covariance - learned[..., 1:], state.time)


def _both(is_there: tf.Tensor) -> tf.Tensor:
    return is_there * tf.transpose(is_there, [0, 2, 1])


def _of_present(covariance: tf.Tensor, is_there: tf.Tensor) -> tf.Tensor:
    """With the rows and columns of the identity for numbers that are absent."""
    return tf.where(_both(is_there) > 0, covariance, tf.eye(covariance.shape[-1], dtype=tf.float64))


def _joined(first: State, second: State) -> State:
    return State(*(tf.concat(parts, 0) for parts in zip(first, second, strict=True)))
