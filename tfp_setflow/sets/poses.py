"""The rotation that brings a shape to its standard pose. It depends on the shape alone, and on no training.

The first axis is across the shape's mirror plane, or along its thinnest direction if it has none. The other two are
turned until the points' coordinates have the least entropy, which lays flat faces and straight legs along them.
"""

import numpy as np
import tensorflow as tf

from tfp_setflow.networks.mirror import nearest

_POINTS, _FIRST_PROBES, _PROBES = 1024, 48, 256
_DIRECTIONS, _CANDIDATES, _ROUNDS = 120, 3, 16
_MOST_MISFIT = 0.8  # by which images may lie farther from the points than the points' own neighbours, in log squares
_ANGLES = [np.radians(each) for each in (np.arange(0, 90, 3.0), np.arange(-2.5, 3, 0.5), np.arange(-0.4, 0.5, 0.1))]


@tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float64)], autograph=False)
def standard_rotation(points: tf.Tensor) -> tf.Tensor:
    """`points @ rotation` is the same for every pose of the centred `points` [n, 3], in any order."""
    squares = tf.reduce_sum(tf.square(points), -1)
    points = tf.math.divide_no_nan(points, tf.sqrt(tf.reduce_mean(squares)))
    principal = _with_signs(points, tf.linalg.eigh(tf.matmul(points, points, transpose_a=True))[1][:, 1:])
    points = _spread(tf.gather(points, tf.argsort(squares)), _POINTS) @ principal
    normal = _mirror_normal(points)
    plane = tf.linalg.eigh(-normal[:, None] * normal)[1][:, 1:]
    plane @= tf.linalg.eigh(tf.matmul(points @ plane, points @ plane, transpose_a=True))[1]
    for angles in _ANGLES:
        turns = tf.constant(np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).T)
        plane @= turns[tf.argmin(_entropy(tf.einsum("nd,ade->aen", points @ plane, turns)))]
    plane = tf.gather(plane, tf.argsort(tf.reduce_sum(tf.square(points @ plane), 0)), axis=1)
    return principal @ _with_signs(points, plane)


def _with_signs(points: tf.Tensor, plane: tf.Tensor) -> tf.Tensor:
    """A rotation whose last two axes are those of the `plane`, each pointing toward the points' longer tail."""
    plane = tf.where(tf.reduce_sum((points @ plane) ** 3, 0) < 0, -plane, plane)
    return tf.concat([tf.linalg.cross(plane[:, 0], plane[:, 1])[:, None], plane], 1)


def _spread(points: tf.Tensor, most: int) -> tf.Tensor:
    length = tf.shape(points, tf.int64)[0]
    count = tf.minimum(length, most)
    return tf.gather(points, (2 * tf.range(count) + 1) * length // (2 * count))


def _entropy(coordinates: tf.Tensor) -> tf.Tensor:
    """Of [angles, 2, n], from the gaps between sorted values, up to a constant."""
    ordered, apart = tf.sort(coordinates), tf.shape(coordinates)[-1] // 50 + 1
    return tf.reduce_sum(tf.math.log(ordered[..., apart:] - ordered[..., :-apart] + 1e-3), [1, 2])


def _mirror_normal(points: tf.Tensor) -> tf.Tensor:
    everywhere, rounded = tf.ones_like(points[:, 0], tf.bool), tf.cast(points[None], tf.float32)

    def match(queries: tf.Tensor, rank: tf.Tensor | int = 1) -> tuple[tf.Tensor, tf.Tensor]:
        """The nearest points to [candidates, probes, 3], and the squared distances."""
        places = nearest(tf.cast(tf.reshape(queries, [1, -1, 3]), tf.float32), rounded, everywhere, rank)[0, :, -1]
        partners = tf.reshape(tf.gather(points, places), tf.shape(queries))
        return partners, tf.reduce_sum(tf.square(partners - queries), -1) + 1e-4

    def images(probes: tf.Tensor, normals: tf.Tensor, middles: tf.Tensor | float) -> tf.Tensor:
        return probes - 2 * tf.reduce_sum((probes - middles) * normals[:, None], -1, keepdims=True) * normals[:, None]

    def improve(normals: tf.Tensor, middles: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The planes that best reflect the probes onto their present partners, of which far ones count less."""
        partners, squares = match(images(probes, normals, middles))
        weights = tf.nn.softmax(-tf.math.log(squares + 0.01))[..., None]
        middles = tf.reduce_sum(weights * (probes + partners) / 2, 1, keepdims=True)
        products = tf.matmul(weights * (probes - middles), partners - middles, transpose_a=True)
        normals = tf.linalg.eigh(products + tf.linalg.matrix_transpose(products))[1][..., 0]
        return normals, middles, tf.reduce_mean(tf.math.log(squares), -1)

    height, around = (np.arange(_DIRECTIONS) + 0.5) / _DIRECTIONS, np.arange(_DIRECTIONS) * np.pi * (3 - 5**0.5)
    ring = np.sqrt(1 - height**2)
    tried = tf.constant(np.vstack([np.eye(3), np.column_stack([ring * np.cos(around), ring * np.sin(around), height])]))
    misfits = tf.reduce_mean(tf.math.log(match(images(_spread(points, _FIRST_PROBES), tried, 0.0))[1]), -1)
    best, probes = tf.math.top_k(-misfits, _CANDIDATES), _spread(points, _PROBES)
    start = tf.gather(tried, best.indices), tf.zeros([_CANDIDATES, 1, 3], tf.float64), best.values
    normals, _, misfits = tf.while_loop(
        lambda *_: True,
        lambda *state: tuple(map(tf.ensure_shape, improve(*state), (each.shape for each in start))),
        start,
        maximum_iterations=_ROUNDS,
    )
    usual = tf.reduce_mean(tf.math.log(match(probes[None], tf.minimum(2, tf.shape(points)[0]))[1]))
    return tf.where(tf.reduce_min(misfits) < usual + _MOST_MISFIT, normals[tf.argmin(misfits)], tried[0])
