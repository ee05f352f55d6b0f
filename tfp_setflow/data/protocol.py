"""How stored clouds, [shapes, points, 3], become the sets that a model trains on and is scored on."""

import numpy as np

from tfp_setflow.arguments import one_of
from tfp_setflow.data.shapes import Shapes

TEST_SET_SIZE = 1000
TEST_SET_SIZES = {"default": TEST_SET_SIZE, "flowscan": 512}  # by protocol
NOISE = 0.001  # its standard deviation
_LOG_SCALE_DEVIATION = 0.07
_TURNED_SHARE = 0.15  # Most shapes of a class face one way. Turning them all blurs samples between headings.


def normalize(clouds: np.ndarray) -> np.ndarray:
    """Divides each cloud by its range over all axes together, then subtracts its mean."""
    clouds = _as_clouds(clouds)
    finite = np.isfinite(clouds).all(axis=(1, 2))
    if not finite.all():
        raise ValueError(f"cloud {np.argmin(finite)} holds NaN or infinity; coordinates must be finite")
    collapsed = (clouds == clouds[:, :1]).all(axis=(1, 2))
    if collapsed.any():
        raise ValueError(f"cloud {np.argmax(collapsed)} is one repeated point; a shape needs points that differ")
    scaled = clouds / np.ptp(clouds, axis=(1, 2), keepdims=True)
    scaled -= scaled.mean(axis=1, keepdims=True)
    return scaled


def draw(clouds: np.ndarray, set_size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws `set_size` points of each cloud without replacement, in random order, and adds noise."""
    points = _subsets(clouds, set_size, rng)
    # Flat faces would otherwise have an unbounded density.
    return points + np.float32(NOISE) * rng.standard_normal(points.shape, dtype=np.float32)


def fixed_sets(shapes: Shapes, most: int | None = None, protocol: str = "default") -> tuple[np.ndarray, np.ndarray]:
    """The points and labels of every shape, or of `most` evenly spaced ones. Every call draws the same points.

    FlowScan's protocol adds no noise, and takes the range and the mean from the drawn points.
    """
    set_size = TEST_SET_SIZES[one_of(protocol, "protocol", TEST_SET_SIZES)]
    total = len(shapes.points)
    chosen = np.linspace(0, total - 1, min(most or total, total)).astype(int)
    clouds = shapes.points[chosen]
    rng = np.random.default_rng(0)
    points = normalize(_subsets(clouds, set_size, rng)) if protocol == "flowscan" else draw(clouds, set_size, rng)
    return points, shapes.labels[chosen]


def augment(clouds: np.ndarray, rng: np.random.Generator, turns: bool = True) -> np.ndarray:
    """Mildly rescales each cloud's axes and normalises again. With `turns`, it flips and swaps the x and y of some."""
    clouds = _as_clouds(clouds)
    shapes = len(clouds)
    scales = np.exp(rng.normal(0.0, _LOG_SCALE_DEVIATION, (shapes, 1, 3)))
    turned = rng.random((shapes, 1, 1)) < (_TURNED_SHARE if turns else 0)
    scales[..., :2] *= np.where(turned, rng.choice([-1.0, 1.0], (shapes, 1, 2)), 1)
    swap = turned & (rng.random((shapes, 1, 1)) < 0.5)
    matrices = np.where(swap, np.eye(3)[[1, 0, 2]], np.eye(3)) * scales  # [shapes, 3, 3]
    return normalize(clouds @ matrices.astype(np.float32))


def _subsets(clouds: np.ndarray, set_size: int, rng: np.random.Generator) -> np.ndarray:
    clouds = _as_clouds(clouds)
    shapes, stored, _ = clouds.shape
    if not 1 <= set_size <= stored:
        raise ValueError(f"set_size is {set_size}, but must be from 1 to the {stored} points stored for a shape")
    order = rng.permuted(np.tile(np.arange(stored), (shapes, 1)), axis=1)
    return clouds[np.arange(shapes)[:, None], order[:, :set_size]]


def _as_clouds(clouds: np.ndarray) -> np.ndarray:
    clouds = np.asarray(clouds, dtype=np.float32)
    if clouds.ndim != 3 or clouds.shape[1] == 0 or clouds.shape[2] != 3:
        raise ValueError(f"clouds have shape {list(clouds.shape)}, but must be [shapes, points, 3] with some points")
    return clouds
