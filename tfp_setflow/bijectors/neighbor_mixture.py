"""A flow that builds a set from coarse to fine, placing each entity beside those already placed.

This file ranks the entities and takes them through the stages. `networks/components.py` places the Gaussians, and
`gaussian_mixture.py` turns a mixture of them into a map. The entities of earlier stages are called the known ones.
"""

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
_BLOCK_ROWS = 256  # that meet all local Gaussians at a time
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
        positions = entity_size - attributes
        if positions < 2:
            raise ValueError(f"entity_size is {entity_size}, but a NeighborMixture needs {2 + attributes} or more")
        if normals is not None and not (positions == 3 and 3 <= normals <= entity_size - 3):
            raise ValueError(f"normals is {normals}, but must be the first of three attributes of a point in space")
        for cuts in (stages, training_stages):
            if not cuts or any(a >= b for a, b in itertools.pairwise([neighbors, *cuts])):
                raise ValueError(f"stages must increase and start above neighbors ({neighbors}), but got {cuts}")
        coarse_width, width, edge_width = widths
        code_size = max(global_size + condition_size, 1)
        columns = Columns(positions, attributes, normals)
        coarse = CoarseComponents(columns, code_size, components, coarse_width, width, paired, dtype)
        local = LocalComponents(columns, edge_width, width, dtype)
        sizes = SizeRange(dtype)
        super().__init__(
            [coarse, local, sizes], condition_size, dtype, name, entities=entity_size, global_noise=global_size
        )
        self._coarse = coarse
        self._local = local
        self._sizes = sizes
        self.columns = columns
        self._stages = tuple(stages)
        self._training_stages = tuple(training_stages)
        self.neighbors = neighbors
        self._rotation = _oblique_reflection(positions)

    def _pass(self, forward: bool, value: State, context: Context) -> Result:
        if context.adapting:
            self._sizes.adapt(context.mask)
        coarse, description = self._coarse_mixture(value, context, self._rotation)
        rows = value["entities"] if forward else self._turn(value["entities"])

        move_marginal = functools.partial(move_first, forward, coarse)
        moved_first, first_log_det = in_blocks(move_marginal, [rows[..., 0]], 1, context.block)
        first_as_data = moved_first if forward else rows[..., 0]
        order = _ranking(first_as_data, context.mask)
        ranked = tf.gather(tf.concat([first_as_data[..., None], rows[..., 1:]], -1), order, batch_dims=1)

        move_given = draw_rest if context.drawing else functools.partial(move_rest, forward)

        def move_stage(start: Rank, stop: Rank, moved: tf.Tensor, log_det: tf.Tensor) -> list[tf.Tensor]:
            ranked_data = moved if forward else ranked
            local = self._local_mixture(ranked_data, start, coarse, description)
            move = functools.partial(move_given, coarse.join(local))
            result, stage_log_det = in_blocks(move, [ranked[:, start:stop]], 1, _BLOCK_ROWS)
            return [_splice(moved, result, start, stop), _splice(log_det, stage_log_det, start, stop)]

        cuts = (0, *self._cuts(context))
        moved, rest_log_det = over_stages(move_stage, cuts, [ranked, tf.zeros_like(ranked[..., 0])])

        ranks = tf.argsort(order)
        rest = tf.gather(moved, ranks, batch_dims=1)[..., 1:]
        entities = tf.ensure_shape(tf.concat([moved_first[..., None], rest], -1), value["entities"].shape)
        if forward:
            entities = self._turn(entities)
        log_det = first_log_det + tf.gather(rest_log_det, ranks, batch_dims=1)
        return {**value, "entities": entities * context.mask[..., None]}, tf.reduce_sum(context.mask * log_det, -1)

    def _score_entities(self, state: State, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The noise's density and the log-determinant add up to the mixture's, so no distribution function runs.

        An entity y with the first coordinate s has the density coarse(s) * joined(y) / joined(s).
        """
        if context.adapting:
            self._sizes.adapt(context.mask)
            return state["global_noise"], tf.zeros_like(context.mask[:, 0])
        coarse, description = self._coarse_mixture(state, context, self._rotation)
        rows = self._turn(state["entities"])
        order = _ranking(rows[..., 0], context.mask)
        ranked = tf.gather(rows, order, batch_dims=1)

        def densities(gaussians: Gaussians, rows: tf.Tensor, block: int) -> Sequence[tf.Tensor]:
            return in_blocks(functools.partial(log_densities, gaussians), [rows], 1, 0 if context.training else block)

        coarse_whole, coarse_first = densities(coarse, ranked, context.block)

        def score_stage(start: Rank, stop: Rank, scores: tf.Tensor) -> list[tf.Tensor]:
            local = self._local_mixture(ranked, start, coarse, description, coarse_whole)
            of_local = densities(local, ranked[:, start:stop], _BLOCK_ROWS)
            of_coarse = [coarse_whole[:, start:stop], coarse_first[:, start:stop]]
            joined = logsumexp(tf.stack([of_coarse, of_local], -1))  # of whole rows, and of their first coordinate
            stage_scores = coarse_first[:, start:stop] + joined[0] - joined[1]
            return [_splice(scores, stage_scores, start, stop)]

        (scores,) = over_stages(score_stage, self._cuts(context), [coarse_whole])
        ranked_mask = tf.gather(context.mask, order, batch_dims=1)
        return state["global_noise"], tf.reduce_sum(ranked_mask * scores, -1)

    def describe(self, state: State, context: Context) -> tuple[Gaussians, tf.Tensor]:
        """The coarse mixture in the data's own axes, and the vector that the local network is given."""
        return self._coarse_mixture(state, context, np.eye(self.columns.positions))

    def surround(self, seen: Neighborhoods, description: tf.Tensor) -> Gaussians:
        """The local Gaussians, in the data's own axes."""
        all_usable = tf.ones_like(seen.entities[0, :, 0], tf.bool)
        return self._local(seen, all_usable, description, np.eye(self.columns.positions))

    def most_known(self) -> int:
        """The most entities that the local network is trusted with; 0 if it never ran."""
        largest_trained = int(self._sizes(tf.int32)[1])
        if largest_trained <= self._training_stages[0]:
            return 0
        return min(largest_trained, self._stages[-1])

    def _cuts(self, context: Context) -> tuple[int, ...]:
        return self._training_stages if context.training else self._stages

    def _turn(self, entities: tf.Tensor) -> tf.Tensor:
        """Its own inverse. Elementwise, since a matrix product may round a row differently in another position."""
        matrix = scipy.linalg.block_diag(self._rotation, np.eye(self.columns.attributes))
        return sum(entities[..., axis, None] * row for axis, row in enumerate(matrix))

    def _coarse_mixture(self, state: State, context: Context, rotation: np.ndarray) -> tuple[Gaussians, tf.Tensor]:
        code = tf.concat([state["global_noise"], context.condition], -1)
        if code.shape[-1] == 0:  # Every set then has the same coarse mixture.
            code = tf.ones_like(context.mask[:, :1])
        return self._coarse(code, rotation)

    def _local_mixture(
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
        largest_trained = self._sizes(tf.int32)[1]
        usable = (ranks < tf.minimum(start, largest_trained)) & (largest_trained > self._training_stages[0])
        seen = self._neighborhoods(self._turn(known), usable, log_prob, count)
        return self._local(seen, usable, description, self._rotation)

    def _neighborhoods(
        self, entities: tf.Tensor, usable: tf.Tensor, coarse_log_prob: tf.Tensor, count: tf.Tensor
    ) -> Neighborhoods:
        """The nearest neighbours of `count` known entities, among themselves and their mirror images."""
        positions, _ = self.columns.split(entities)
        mirror = find_mirror(positions, usable)
        candidates = tf.concat([entities, self.columns.reflect(mirror, entities)], 1)
        candidate_positions, _ = self.columns.split(candidates)
        indices = nearest(positions, candidate_positions, tf.tile(usable, [2]), self.neighbors + 1)
        indices = indices[..., 1:]  # The nearest is the entity itself.
        known = tf.reduce_sum(tf.cast(usable, entities.dtype))
        return Neighborhoods(
            entities=entities,
            neighbors=tf.gather(candidates, indices, batch_dims=1),
            is_image=indices >= count,
            coarse_log_prob=coarse_log_prob,
            mirror=mirror,
            known=known,
            zoom=tf.ones_like(known),
        )


def _oblique_reflection(size: int) -> np.ndarray:
    """A reflection of the first axis onto a direction with irrational slopes, along which grids have no ties."""
    direction = np.arange(2, size + 2) ** 0.25
    normal = direction / np.linalg.norm(direction) - np.eye(size)[0]
    return np.eye(size) - 2 * np.outer(normal, normal) / (normal @ normal)


def _splice(whole: tf.Tensor, part: tf.Tensor, start: Rank, stop: Rank) -> tf.Tensor:
    return tf.ensure_shape(tf.concat([whole[:, :start], part, whole[:, stop:]], 1), whole.shape)


def _ranking(first: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Row indices by rank, padding last. Equal fractional parts, which float32 makes common, rank by s."""
    by_value = tf.argsort(first)
    fraction = _STRIPES * first - tf.floor(_STRIPES * first)
    keys = tf.gather(tf.where(mask > 0, fraction, 2), by_value, batch_dims=1)
    return tf.gather(by_value, tf.argsort(keys, stable=True), batch_dims=1)
