"""A flow that builds a set from coarse to fine, placing each entity beside those already placed."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import scipy.linalg
import tensorflow as tf

from tfp_setflow.bijectors.base import Context, Result, SetBijector, State
from tfp_setflow.bijectors.gaussian_mixture import draw_rest, log_densities, move_first, move_rest
from tfp_setflow.bijectors.normal_mixture import logsumexp
from tfp_setflow.checks import checked
from tfp_setflow.networks.blocks import Rank, in_blocks, over_stages
from tfp_setflow.networks.components import CoarseComponents, Columns, LocalComponents, Neighborhoods
from tfp_setflow.networks.gaussians import Gaussians
from tfp_setflow.networks.mirror import find_mirror, nearest
from tfp_setflow.networks.pooling import SizeRange

_STRIPES = 32  # to a unit of the first coordinate; a power of two, so that the product is exact
_BLOCK_ROWS = 256
_MOST_KNOWN = 16_384  # The search for their neighbours then takes 2 GB.
_FARTHEST_KNOWN = 1e4  # an outlier is seen no farther out, so that its covariance cannot overflow


class NeighborMixture(SetBijector):
    """Maps entities by the distribution functions of a Gaussian mixture that grows with the set.

    1. The axes are turned, so that the first coordinate s is oblique to flat faces and has a smooth marginal.
    2. s is mapped by its marginal under a coarse mixture, computed from the global noise and the condition.
    3. Entities are ranked by the fractional part of 32 s, which is known on both sides of the map, ignores the
       order of the rows and is nearly independent of position. `stages` cuts that ranking.
    4. The other coordinates of each stage are mapped, given s, by the coarse mixture joined with one Gaussian
       for each entity of the earlier stages and one for its mirror image.

    The Jacobian is triangular. Cost is quadratic up to the last cut, of at most 16,384, and linear beyond it.
    Where two entities trade ranks across a cut the map jumps: it is a bijection, smooth almost everywhere.
    With `training=True` the same networks run on the fewer, cheaper `training_stages`.

    With `paired`, each coarse component has a mirror image across the first axis. The last `attributes` columns, such
    as a colour, are not part of the position, and are mapped given it. `normals` is the first of three among them
    that a mirror flips.

    Args:
        entity_size: The number of an entity's coordinates.
        global_size: The number of coordinates of the global noise, z.
        condition_size: The number of features in the condition.
        stages: The ranks at which stages begin.
        training_stages: The same in training.
        components: The number of coarse Gaussians.
        neighbors: How many neighbours shape each local Gaussian.
        widths: The widths of the coarse network, of an entity's and of a neighbour's.
        dtype: "float32" or "float64", for the weights.
        name: The bijector's name.
        paired: Whether coarse Gaussians come in mirror pairs.
        attributes: The number of last columns that are no position.
        normals: The first of the three columns of a normal.
    """

    def __init__(
        self,
        entity_size: int,
        global_size: int,
        condition_size: int = 0,
        stages: Sequence[int] = (128, 152, 180, 214, 254, 302, 358, 424, 502, 596, 706, 836, 1000),
        training_stages: Sequence[int] = (128, 300, 640),
        components: int = 64,
        neighbors: int = 10,
        widths: Sequence[int] = (256, 64, 24),  # of the coarse network, of an entity and of a neighbour
        dtype: str = "float32",
        name: str | None = None,
        *,
        paired: bool = False,
        attributes: int = 0,
        normals: int | None = None,
    ) -> None:
        if (size := entity_size - attributes) < 2:
            raise ValueError(f"entity_size is {entity_size}, but a NeighborMixture needs {2 + attributes} or more")
        if normals is not None and not size == 3 <= normals <= entity_size - 3:
            raise ValueError(f"normals is {normals}, but must be the first of three attributes of a point in space")
        for cuts in (stages, training_stages):
            if not cuts or any(a >= b for a, b in itertools.pairwise([neighbors, *cuts])):
                raise ValueError(f"stages must increase and start above neighbors ({neighbors}), but got {cuts}")
        coarse_width, width, edge_width = widths
        code_size = max(global_size + condition_size, 1)
        columns = Columns(size, attributes, normals)
        coarse = CoarseComponents(columns, code_size, components, coarse_width, width, paired, dtype)
        local = LocalComponents(columns, edge_width, width, dtype)
        sizes = SizeRange(dtype)
        super().__init__(
            [coarse, local, sizes], condition_size, dtype, name, entities=entity_size, global_noise=global_size
        )
        self._coarse, self._local, self._sizes, self.columns = coarse, local, sizes, columns
        self._stages, self._training_stages, self.neighbors = tuple(stages), tuple(training_stages), neighbors
        # A reflection of the first axis onto a direction with irrational slopes, on which grids have no ties.
        direction = np.arange(2, size + 2) ** 0.25
        mirror = direction / np.linalg.norm(direction) - np.eye(size)[0]
        self._rotation = np.eye(size) - 2 * np.outer(mirror, mirror) / (mirror @ mirror)

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        if context.adapting:
            self._sizes.adapt(context.mask)
        coarse, description = self._describe(value, context, self._rotation)
        rows = value["entities"] if forward else self._turn(value["entities"])
        moved_first, first_log_det = in_blocks(
            functools.partial(move_first, forward, coarse), [rows[..., 0]], 1, context.block
        )
        first = moved_first if forward else rows[..., 0]
        order = _ranking(first, context.mask)
        rows = tf.gather(tf.concat([first[..., None], rows[..., 1:]], -1), order, batch_dims=1)

        move_given = draw_rest if context.drawing else functools.partial(move_rest, forward)

        def move_stage(start: Rank, stop: Rank, moved: tf.Tensor, log_det: tf.Tensor) -> list[tf.Tensor]:
            local = self._refine(moved if forward else rows, start, coarse, description)
            move = functools.partial(move_given, coarse.join(local))
            result, stage_log_det = in_blocks(move, [rows[:, start:stop]], 1, _BLOCK_ROWS)
            return [_splice(moved, result, start, stop), _splice(log_det, stage_log_det, start, stop)]

        cuts = (0, *(self._training_stages if context.training else self._stages))
        moved, rest_log_det = over_stages(move_stage, cuts, [rows, tf.zeros_like(rows[..., 0])])

        back = tf.argsort(order)
        rest = tf.gather(moved, back, batch_dims=1)[..., 1:]
        entities = tf.ensure_shape(tf.concat([moved_first[..., None], rest], -1), value["entities"].shape)
        log_det = first_log_det + tf.gather(rest_log_det, back, batch_dims=1)
        entities = (self._turn(entities) if forward else entities) * context.mask[..., None]
        return {**value, "entities": entities}, tf.reduce_sum(context.mask * log_det, -1)

    def _score_entities(self, state: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The noise's density and the log-determinant add up to the mixture's: no distribution function runs."""
        if context.adapting:
            self._sizes.adapt(context.mask)
            return state["global_noise"], tf.zeros_like(context.mask[:, 0])
        coarse, description = self._describe(state, context, self._rotation)
        rows = self._turn(state["entities"])
        order = _ranking(rows[..., 0], context.mask)
        rows = tf.gather(rows, order, batch_dims=1)

        def densities(gaussians: Gaussians, rows: tf.Tensor, block: int) -> Sequence[tf.Tensor]:
            return in_blocks(functools.partial(log_densities, gaussians), [rows], 1, 0 if context.training else block)

        whole, first = densities(coarse, rows, context.block)

        def score_stage(start: Rank, stop: Rank, scores: tf.Tensor) -> list[tf.Tensor]:
            local = densities(self._refine(rows, start, coarse, description, whole), rows[:, start:stop], _BLOCK_ROWS)
            joined = logsumexp(tf.stack([[whole[:, start:stop], first[:, start:stop]], local], -1))
            return [_splice(scores, first[:, start:stop] + joined[0] - joined[1], start, stop)]

        (scores,) = over_stages(score_stage, self._training_stages if context.training else self._stages, [whole])
        return state["global_noise"], tf.reduce_sum(tf.gather(context.mask, order, batch_dims=1) * scores, -1)

    def describe(self, state: State, context: Context) -> tuple[Gaussians, tf.Tensor]:
        """The coarse mixture in the data's own axes, and the vector that the local network is given."""
        return self._describe(state, context, np.eye(self.columns.positions))

    def surround(self, seen: Neighborhoods, description: tf.Tensor) -> Gaussians:
        """The local Gaussians, in the data's own axes."""
        return self._local(
            seen, tf.ones_like(seen.entities[0, :, 0], tf.bool), description, np.eye(self.columns.positions)
        )

    def most_known(self) -> int:
        """The most entities that the local network is trusted with; 0 if it never ran."""
        largest = int(self._sizes(tf.int32)[1])
        return min(largest, self._stages[-1]) * (largest > self._training_stages[0])

    def _turn(self, entities: tf.Tensor) -> tf.Tensor:
        """Its own inverse. Elementwise, since a matrix product may round a row differently in another position."""
        matrix = scipy.linalg.block_diag(self._rotation, np.eye(self.columns.attributes))
        return sum(entities[..., axis, None] * row for axis, row in enumerate(matrix))

    def _describe(self, state: State, context: Context, rotation: np.ndarray) -> tuple[Gaussians, tf.Tensor]:
        code = tf.concat([state["global_noise"], context.condition], -1)
        if code.shape[-1] == 0:  # Every set then has the same coarse mixture.
            code = tf.ones_like(context.mask[:, :1])
        return self._coarse(code, rotation)

    def _refine(
        self,
        rows: tf.Tensor,
        start: Rank,
        coarse: Gaussians,
        description: tf.Tensor,
        coarse_log_prob: tf.Tensor | None = None,
    ) -> Gaussians:
        """The local Gaussians around the first `start` of the ranked rows."""
        # The first stage, and one that turns out empty, get the least input that the network accepts.
        length = tf.shape(rows)[1]
        count = tf.where((start > 0) & (length > start), start, self.neighbors + 1)
        if max(*self._stages, *self._training_stages) > _MOST_KNOWN:
            message = f"a NeighborMixture is quadratic in the {{}} entities before a stage, and holds {_MOST_KNOWN:,}"
            count = checked(count, count <= _MOST_KNOWN, message + ": end its stages sooner", count)
        ranks = tf.range(count)

        def leading(tensor: tf.Tensor) -> tf.Tensor:
            return tf.gather(tensor, tf.minimum(ranks, length - 1), axis=1)

        known = tf.clip_by_value(leading(rows), -_FARTHEST_KNOWN, _FARTHEST_KNOWN)
        log_prob = log_densities(coarse, known)[0] if coarse_log_prob is None else leading(coarse_log_prob)
        # The network is trusted with no more entities than a training set had, and with none if it never ran.
        largest = self._sizes(tf.int32)[1]
        usable = (ranks < tf.minimum(start, largest)) & (largest > self._training_stages[0])
        entities = self._turn(known)
        positions = self.columns.split(entities)[0]
        mirror = find_mirror(positions, usable)
        both = tf.concat([entities, self.columns.reflect(mirror, entities)], 1)
        # The nearest is the entity itself.
        places = nearest(positions, self.columns.split(both)[0], tf.tile(usable, [2]), self.neighbors + 1)[..., 1:]
        neighbors, total = tf.gather(both, places, batch_dims=1), tf.reduce_sum(tf.cast(usable, rows.dtype))
        seen = Neighborhoods(entities, neighbors, places >= count, log_prob, mirror, total, tf.ones_like(total))
        return self._local(seen, usable, description, self._rotation)


def _splice(whole: tf.Tensor, part: tf.Tensor, start: Rank, stop: Rank) -> tf.Tensor:
    return tf.ensure_shape(tf.concat([whole[:, :start], part, whole[:, stop:]], 1), whole.shape)


def _ranking(first: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Row indices by rank, padding last. Equal fractional parts, which float32 makes common, rank by s."""
    by_value = tf.argsort(first)
    key = tf.where(mask > 0, _STRIPES * first - tf.floor(_STRIPES * first), 2)
    return tf.gather(by_value, tf.argsort(tf.gather(key, by_value, batch_dims=1), stable=True), batch_dims=1)
