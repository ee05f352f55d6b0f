"""What a row knows of the rest of its set. It is all sums over rows, so the cost is linear in their number."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.scales import BODY, Cells
from tfp_setflow.tables.arrangement import View
from tfp_setflow.tables.classical import FARTHEST, effects_given, predicted

if TYPE_CHECKING:
    from tfp_setflow.tables.row_model import RowModel

MOST_COUNTED = 256  # Training shows no more rows of a set, so the network is told no higher count.
SET_FEATURES, COLUMN_FEATURES = 7, 3


class Memory(NamedTuple):
    """Of the rows that are seen, after one row of nothing; sums run from the first."""

    level: tf.Tensor  # [columns, 1 + rows], -1 where it is not known
    place: tf.Tensor  # NaN without a number
    embedding: tf.Tensor  # [1 + rows, width]
    level_sums: list[tf.Tensor]  # [columns, 1 + rows, levels], for each run of columns
    moment_sums: tf.Tensor  # [columns, 1 + rows, 4]: known cells; and 1, x and x² over the body
    embedding_sums: tf.Tensor


class Neighbors(NamedTuple):
    """The rows before and after one in the order of the key, and those that are tied with it."""

    vector: tf.Tensor  # [rows, width]
    levels: tf.Tensor  # [columns, rows, 2]
    residuals: tf.Tensor  # NaN without a number
    tied_counts: list[tf.Tensor]


class Outlook(NamedTuple):
    """What each row knows before it looks at its own cells."""

    counts: list[tf.Tensor]  # of the levels
    mean: tf.Tensor  # float64 [columns, rows], by the random effects
    deviation: tf.Tensor
    statistics: tf.Tensor  # [columns, rows, COLUMN_FEATURES]
    vector: tf.Tensor  # [rows, width]
    neighbors: Neighbors | None


def remember(model: "RowModel", cells: Cells) -> Memory:
    embedding = model.network.embed_rows(cells.level, cells.is_known, model.scales.features(cells, model.sizes.waves))
    level = tf.pad(tf.where(cells.is_known, cells.level, -1), [[0, 0], [1, 0]], constant_values=-1)
    place = tf.where(cells.is_number, cells.place, np.float64(np.nan))
    place, embedding = tf.pad(place, [[0, 0], [1, 0]], constant_values=np.nan), tf.pad(embedding, [[1, 0], [0, 0]])
    level_sums = [tf.cumsum(each, 1) for each in model.runs.one_hot(level)]
    embedding_sums = tf.cumsum(tf.cast(embedding, tf.float64))
    return Memory(level, place, embedding, level_sums, tf.cumsum(_moments(level, place), 1), embedding_sums)


def outlook_of(model: "RowModel", memory: Memory, view: View, condition: tf.Tensor, left: tf.Tensor) -> Outlook:
    """`left` is how many rows of its set a row in sequence does not see, and otherwise 0."""
    level, place = (tf.gather(each, view.itself, axis=1) for each in (memory.level, memory.place))
    own_levels, own_embedding = model.runs.one_hot(level), tf.gather(memory.embedding, view.itself)

    def over(start: tf.Tensor, stop: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """The other rows' counts of levels, their mean embedding and their number."""
        counts = [_between(sums, start, stop, 1) - own for sums, own in zip(memory.level_sums, own_levels, strict=True)]
        others = tf.cast(stop - start - tf.sign(view.itself), tf.float32)[:, None]
        total = tf.cast(_between(memory.embedding_sums, start, stop, 0), tf.float32) - own_embedding
        return counts, total / tf.maximum(others, 1), tf.minimum(others, MOST_COUNTED)

    moments = _between(memory.moment_sums, view.start, view.stop, 1) - _moments(level, place)
    (known, count, first, second), entries = tf.unstack(moments, axis=-1), tf.cast(tf.transpose(condition), tf.float64)
    is_told = tf.sign(
        tf.gather(
            tf.math.unsorted_segment_sum(tf.abs(entries), model.sources, model.sources.max(initial=0) + 1),
            model.sources,
        )
    )
    effects = effects_given(model.classical.effects, model.classical.fixed, entries, is_told)
    mean, deviation = predicted(effects, count, first)
    scatter = tf.maximum(second - tf.square(first) / tf.maximum(count, 1), 0) / effects[1]
    log_spread = tf.math.log((scatter + 1) / tf.maximum(count, 1)) / 2
    own = [tf.cast(each, tf.float32) for each in (mean, log_spread, tf.math.rsqrt(1 + tf.minimum(known, MOST_COUNTED)))]

    counts, embedding, seen = over(view.start, view.stop)
    left = tf.cast(tf.minimum(left, MOST_COUNTED), tf.float32)[:, None]
    of_set = [condition, *_counted(seen), *_counted(left), left / (1 + left + seen), tf.transpose(tf.concat(own, 0))]
    vector, neighbors = model.network.company(embedding, tf.concat(of_set, 1)), None
    if model.sizes.has_neighbors:
        beside, (tied_counts, tied, ties) = tf.stack([view.before, view.after], 1), over(view.first_tie, view.last_tie)
        around = tf.concat([*tf.unstack(tf.gather(memory.embedding, beside), axis=1), tied, vector, *_counted(ties)], 1)
        residuals = (tf.gather(memory.place, beside, axis=1) - mean[..., None]) / deviation[..., None]
        levels, residuals = tf.gather(memory.level, beside, axis=1), tf.cast(residuals, tf.float32)
        neighbors = Neighbors(model.network.neighbors(around), levels, residuals, tied_counts)
    return Outlook(counts, mean, deviation, tf.stack(own, -1), vector, neighbors)


def _between(sums: tf.Tensor, start: tf.Tensor, stop: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.gather(sums, stop, axis=axis) - tf.gather(sums, start, axis=axis)


def _counted(count: tf.Tensor) -> list[Any]:
    return [tf.math.log1p(count) / 2, 1 / (1 + count), tf.sign(count)]


def _moments(level: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
    place = tf.clip_by_value(tf.where(level == BODY, place, 0), -FARTHEST, FARTHEST)
    return tf.stack([tf.cast(level >= 0, tf.float64), tf.cast(level == BODY, tf.float64), place, tf.square(place)], -1)
