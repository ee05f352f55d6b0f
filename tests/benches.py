"""Scans of benches, whose true surface is known: a seat, a back and two sides, each a rectangle."""

import numpy as np
from scipy.spatial.transform import Rotation

COLUMNS = ["x", "y", "z", "nx", "ny", "nz", "red", "green", "blue"]


def bench(seed, size=600, points_seed=0, noise=0.004):
    """[size, 9]. The back is red and the rest blue."""
    width, depth, height, back = np.random.default_rng(seed).uniform([1.2, 0.6, 0.5, 0.6], [1.8, 0.9, 0.8, 1])
    corners = np.array([[-width, -depth, 0], [-width, depth, 0], [-width, -depth, 0], [width, -depth, 0]]) / 2
    x, y, z = np.eye(3)
    edges = np.array(
        [[width * x, depth * y], [back * z, width * x], [depth * y, -height * z], [-height * z, depth * y]]
    )
    areas = np.linalg.norm(normals := np.cross(edges[:, 0], edges[:, 1]), axis=1)
    rng = np.random.default_rng([seed, points_seed])
    faces = rng.choice(4, size, p=areas / areas.sum())
    points = corners[faces] + np.einsum("pe,ped->pd", rng.random((size, 2)), edges[faces])
    colours = np.where(faces[:, None] == 1, [240, 10, 10], [10, 10, 240]) + rng.integers(-10, 11, (size, 3))
    return np.hstack([points + rng.normal(0, noise, (size, 3)), (normals / areas[:, None])[faces], colours])


def facing(seed, size=600, points_seed=0):
    """Positions only. Every third bench has had a quarter turn."""
    points = bench(seed, size, points_seed)[:, :3]
    return points if seed % 3 else points @ [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]


def moved(points, seed):
    """In another pose, place and size."""
    rng, points = np.random.default_rng(seed), points.copy()
    rotation = Rotation.random(rng=rng).as_matrix()
    points[:, :3] = points[:, :3] @ rotation * rng.uniform(1, 30) + rng.normal(0, 100, 3)
    if points.shape[1] > 3:
        points[:, 3:6] = points[:, 3:6] @ rotation
    return points
