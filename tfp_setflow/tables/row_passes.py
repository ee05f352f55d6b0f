"""Scores and draws the cells of rows. Each graph is traced once, and Python and a served model share it.

Rows come and go with their columns in the table's order. No result depends on the other sets of a batch.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import Cells
from tfp_setflow.columns.segments import Rows
from tfp_setflow.networks.blocks import in_blocks
from tfp_setflow.tables import arrangement
from tfp_setflow.tables.arrangement import View
from tfp_setflow.tables.conditionals import Chain
from tfp_setflow.tables.context import Outlook, outlook_of, remember

if TYPE_CHECKING:
    from tfp_setflow.tables.row_model import RowModel

_BLOCK_VALUES, _NEVER = 2_000_000, 2**30


class Drawing(NamedTuple):
    in_sequence: Any = False
    with_gaps: Any = True
    in_range: Any = False  # whether numbers stay within the range of the fitted ones


class RowPasses:
    def __init__(self, model: "RowModel") -> None:
        self._model, self._outward, count = model, np.argsort(model.inward), len(model.columns)
        self.values_a_row = (count + 4) * model.sizes.width + count * int(model.scales.levels.mean()) * 2
        self._block = max(_BLOCK_VALUES // self.values_a_row, 16)
        flags, whole, flag = (
            tf.TensorSpec([None, count], tf.bool),
            tf.TensorSpec([], tf.int32),
            tf.TensorSpec([], tf.bool),
        )
        rows = Rows(tf.TensorSpec([None, count], tf.float64), flags, tf.TensorSpec([None], tf.int32))
        condition, seed = tf.TensorSpec([None, model.condition_size]), tf.TensorSpec([], tf.int64)

        def graph(function: Any, *signature: Any) -> Any:
            # As a partial, so that TensorFlow does not take the traces of several models for one's retracing.
            return tf.function(
                functools.partial(function), input_signature=[rows, condition, *signature], autograph=False
            )

        self.log_prob = graph(self._log_prob, tf.TensorSpec([None], tf.bool), flag, seed)
        self.law = graph(self._law, whole)
        self.draw = graph(self._draw, flags, Drawing(flag, flag, flag), tf.TensorSpec([None], tf.int64), seed)

    def training_log_prob(
        self, rows: Rows, condition: tf.Tensor, sizes: tf.Tensor, order: tf.Tensor, in_sequence: tf.Tensor
    ) -> tf.Tensor:
        """Of every cell, also of those that are hidden from the rest. The rows may be part of their sets."""
        model, rows = self._model, self._inward(rows)
        rows = rows.at(arrangement.arranged(rows, model.key, 0))
        view, _ = arrangement.view_of(rows, rows.owner >= 0, model.key, in_sequence)
        cells = self._cells(rows._replace(is_known=tf.ones_like(rows.is_known)))
        shown = cells.showing(tf.transpose(rows.is_known))
        left = _left(view, tf.gather(sizes, rows.owner), in_sequence)
        outlook = outlook_of(model, remember(model, shown), view, tf.gather(condition, rows.owner), left)
        laws = Chain(model, order, in_sequence).laws(outlook, shown)
        return laws.log_prob(cells.level, model.scales.interval(cells))

    def _log_prob(
        self, rows: Rows, condition: tf.Tensor, is_seen: tf.Tensor, in_sequence: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        """[rows, columns], each cell given those before it; 0 where it is not known. Rows see those that `is_seen`.

        In sequence a set's terms add up to a draw, by the seed, of a lower bound on its log-likelihood.
        """
        model, rows = self._model, self._inward(rows)
        order, chain = arrangement.arranged(rows, model.key, seed), Chain(model, model.own_order(), in_sequence)
        rows = rows.at(order)

        def score(outlook: Outlook, own: Rows, _: tf.Tensor) -> list[tf.Tensor]:
            cells = self._cells(own)
            terms = chain.laws(outlook, cells).log_prob(cells.level, model.scales.interval(cells))
            return [tf.where(own.is_known, tf.transpose(terms), 0)]

        (terms,) = self._for_rows(score, rows, condition, tf.gather(is_seen, order), in_sequence, _sizes(rows))
        sorting = arrangement.log_share_of_orders(arrangement.keys_of(rows, model.key), rows.owner)
        terms += tf.where(in_sequence, sorting, 0)[:, None] * tf.one_hot(model.key, len(model.columns))
        return tf.gather(tf.gather(terms, tf.math.invert_permutation(order)), self._outward, axis=1)

    def _law(self, rows: Rows, condition: tf.Tensor, column: tf.Tensor) -> list[tf.Tensor]:
        """Of the cells of one column that are not known, given all that are.

        The rows that they are in; log-probabilities of the levels; and on the column's scale, the body's log-weights,
        means and deviations.
        """
        model, rows, at = self._model, self._inward(rows), tf.gather(self._outward.astype(np.int32), column)
        order, span = arrangement.arranged(rows, model.key, 0), slice(at, at + 1)
        rows, chain = rows.at(order), self._chain_for(tf.range(len(model.columns)) == at, tf.constant(False))
        levels = model.scales.levels[:, 0]

        def describe(outlook: Outlook, own: Rows, asked: tf.Tensor) -> list[tf.Tensor]:
            laws = chain.laws(outlook, self._cells(own), span)
            padded = [tf.pad(run, [[0, 0], [0, 0], [0, levels.max() - run.shape[2]]]) for run in laws.log_levels]
            means, deviations = tf.cast(laws.means[0], tf.float64), tf.cast(tf.exp(laws.log_deviations[0]), tf.float64)
            origin, unit = laws.origin[0, :, None], laws.unit[0, :, None]
            log_levels = tf.concat(padded, 0)[0, :, : tf.gather(levels, at)]
            return [tf.gather(order, asked), log_levels, laws.log_weights[0], origin + unit * means, unit * deviations]

        is_seen, is_asked = tf.reduce_any(rows.is_known, 1), ~rows.is_known[:, at]
        return self._for_rows(describe, rows, condition, is_seen, tf.constant(False), _sizes(rows), is_asked)

    def _draw(
        self,
        rows: Rows,
        condition: tf.Tensor,
        is_wanted: tf.Tensor,
        how: Drawing,
        names: tf.Tensor,
        seed: tf.Tensor,
    ) -> tf.Tensor:
        """The values, with the wanted cells drawn jointly. The seed and a set's number in `names` decide its draws."""
        model, rows, is_wanted = self._model, self._inward(rows), tf.gather(is_wanted, self._model.inward, axis=1)
        in_sequence = how.in_sequence
        rows, sizes = rows._replace(is_known=rows.is_known & ~is_wanted), _sizes(rows)
        chain = self._chain_for(tf.reduce_any(is_wanted, 0), in_sequence)
        turn = arrangement.seen_before(arrangement.positions(rows.owner, tf.reduce_any(is_wanted, 1)), model.key >= 0)
        # A row's key takes a turn of its own, since it decides who the row's neighbours are.
        is_early = (tf.range(len(model.columns)) == model.key) & ~in_sequence
        turns = tf.where(is_wanted, 2 * turn[:, None] + tf.cast(~is_early, tf.int32), _NEVER)
        identities = tf.stack([tf.gather(names, rows.owner), tf.cast(arrangement.positions(rows.owner), tf.int64)], 1)

        def take_turn(values: tf.Tensor, is_known: tf.Tensor, turns: tf.Tensor) -> tuple[tf.Tensor, ...]:
            is_due = turns == tf.reduce_min(turns)
            is_active, is_seen = tf.reduce_any(is_due, 1), tf.reduce_any(is_known, 1)
            in_active_set = tf.gather(tf.math.segment_max(tf.cast(is_active, tf.int32), rows.owner), rows.owner) > 0
            chosen, now = tf.where(in_active_set & (is_active | is_seen))[:, 0], Rows(values, is_known, rows.owner)
            chosen = tf.cond(
                in_sequence,
                lambda: chosen,
                lambda: tf.gather(chosen, arrangement.arranged(now.at(chosen), model.key, 0)),
            )

            def draw(outlook: Outlook, own: Rows, asked: tf.Tensor) -> list[tf.Tensor]:
                at = tf.gather(chosen, asked)
                noise = functools.partial(arrangement.uniform, seed, *tf.unstack(tf.gather(identities, at), axis=1))
                return [at, self._draw_cells(outlook, own, tf.gather(is_due, at), chain, how, noise)]

            is_seen, own_sizes, is_active = (tf.gather(each, chosen) for each in (is_seen, sizes, is_active))
            at, drawn = self._for_rows(draw, now.at(chosen), condition, is_seen, in_sequence, own_sizes, is_active)
            values = tf.tensor_scatter_nd_update(values, at[:, None], drawn)
            return _shaped((values, is_known | is_due, tf.where(is_due, _NEVER, turns)), len(model.columns))

        start = _shaped((rows.values, rows.is_known, turns), len(model.columns))
        values = tf.while_loop(
            lambda *state: tf.reduce_min(state[2]) < _NEVER, take_turn, start, parallel_iterations=1
        )[0]
        return tf.gather(values, self._outward, axis=1)

    def _draw_cells(
        self, outlook: Outlook, rows: Rows, is_due: tf.Tensor, chain: Chain, how: Drawing, noise: Any
    ) -> tf.Tensor:
        model, order = self._model, tf.boolean_mask(chain.order, tf.gather(tf.reduce_any(is_due, 0), chain.order))
        allowed, ends = model.scales.drawable(how.with_gaps), model.scales.seen_ends(how.in_range)

        def allowed_in(span: slice) -> list[tf.Tensor]:
            """A category whose text is hidden comes only in a set that has it, which can say what it is called."""
            runs = model.runs.cut(allowed, span)
            if not model.scales.is_hidden.any():
                return runs
            hidden = model.runs.cut(tf.constant(model.scales.is_hidden), span)
            counts = model.runs.within(outlook.counts, span)
            return [may & (~hides | (count > 0)) for may, hides, count in zip(runs, hidden, counts, strict=True)]

        def draw(index: tf.Tensor, values: tf.Tensor, is_known: tf.Tensor) -> tuple[tf.Tensor, ...]:
            span = slice(at := order[index], at + 1)
            laws = chain.laws(outlook, self._cells(Rows(values, is_known, rows.owner)), span)
            uniform = tf.stack([noise(at, stream) for stream in range(3)], -1)[None]
            drawn = model.scales.values(*laws.sample(uniform, allowed_in(span), ends[:, span]), span)
            is_new = is_due & (tf.range(len(model.columns)) == at)
            return index + 1, *_shaped(
                (tf.where(is_new, drawn[0, :, None], values), is_known | is_new), len(model.columns)
            )

        start = 0, *_shaped(rows[:2], len(model.columns))
        return tf.while_loop(lambda index, *_: index < tf.size(order), draw, start, parallel_iterations=1)[1]

    def _for_rows(
        self,
        answer: Callable[[Outlook, Rows, tf.Tensor], list[tf.Tensor]],
        rows: Rows,
        condition: tf.Tensor,
        is_seen: tf.Tensor,
        in_sequence: tf.Tensor,
        sizes: tf.Tensor,
        is_asked: tf.Tensor | None = None,
    ) -> list[tf.Tensor]:
        """`answer(outlook, rows, places)` for the asked ones of arranged rows, a block at a time."""
        view, seen = arrangement.view_of(rows, is_seen, self._model.key, in_sequence)
        memory, left = remember(self._model, self._cells(rows.at(seen))), _left(view, sizes, in_sequence)

        def answer_block(asked: tf.Tensor) -> list[tf.Tensor]:
            own, own_view = rows.at(asked), View(*(tf.gather(part, asked) for part in view))
            outlook = outlook_of(self._model, memory, own_view, tf.gather(condition, own.owner), tf.gather(left, asked))
            return answer(outlook, own, asked)

        asked = tf.where(tf.ones_like(is_seen) if is_asked is None else is_asked)[:, 0]
        return in_blocks(answer_block, [asked], 0, self._block)

    def _chain_for(self, is_late: tf.Tensor, in_sequence: tf.Tensor) -> Chain:
        """The model's own order, with some columns moved to its end."""
        order = self._model.own_order()
        late = tf.argsort(tf.cast(tf.gather(is_late, order), tf.int32), stable=True)
        return Chain(self._model, tf.gather(order, late), in_sequence)

    def _inward(self, rows: Rows) -> Rows:
        values, is_known = (tf.gather(part, self._model.inward, axis=1) for part in rows[:2])
        return Rows(values, is_known, rows.owner)

    def _cells(self, rows: Rows) -> Cells:
        return self._model.scales.cells(tf.transpose(rows.values), tf.transpose(rows.is_known))


def _sizes(rows: Rows) -> tf.Tensor:
    """Of each row's set."""
    return tf.gather(tf.math.segment_sum(tf.ones_like(rows.owner), rows.owner), rows.owner)


def _left(view: View, sizes: tf.Tensor, in_sequence: tf.Tensor) -> tf.Tensor:
    return tf.where(in_sequence, sizes - (view.stop - view.start), 0)


def _shaped(tensors: Any, columns: int) -> tuple[tf.Tensor, ...]:
    return tuple(tf.reshape(each, [-1, columns]) for each in tensors)
