"""Built-in random shapes, for trying the package without a download. Z is up.

A shape is assembled from simple surfaces (`lathe`, `post` and `wing`), each an array [triangles, 3, 3]. Points are then
drawn on it by area, as on a mesh.
"""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from tfp_setflow.data import protocol
from tfp_setflow.data.shapes import Splits, join_classes

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros_like(_ANGLES)], axis=-1)
_SQUARE = np.array([[1, 1, 0], [-1, 1, 0], [-1, -1, 0], [1, -1, 0]]) / 2

Point = Sequence[float]

_SPLIT_SIZES = (256, 32, 64)  # training, validation and test shapes of a class
_POINTS = 1024


def generate(classes: Sequence[str], seed: int = 0) -> Splits:
    """Makes 256 training, 32 validation and 64 test shapes of each class, with 1024 points a shape."""
    if isinstance(classes, str) or not classes or len(set(classes)) != len(classes):
        raise ValueError(f"classes is {classes!r}, but must list distinct names, such as ('airplane', 'chair')")
    for name in classes:
        if name not in CLASSES:
            raise ValueError(
                f"there are built-in shapes for {', '.join(CLASSES)}, but not for {name!r}: "
                "other classes need the real ModelNet40 data"
            )
    if seed < 0:
        raise ValueError(f"seed is {seed}, but must be 0 or more")
    return join_classes([_generate_class(name, seed) for name in classes], "procedural")


def dense_shape(name: str, points: int, rng: np.random.Generator) -> np.ndarray:
    """One random shape of a class, with any number of points."""
    from tfp_setflow.io import meshes  # trimesh is slow to import, and checking a flag should not wait for it.

    triangles = np.concatenate(_BUILDERS[name](rng))
    cloud = meshes.sample_surface(triangles, points, rng)
    return protocol.normalize(cloud[None])[0]


def _generate_class(name: str, seed: int) -> list[np.ndarray]:
    # Seeding by name keeps a class's shapes the same whatever else is generated.
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    clouds = np.stack([dense_shape(name, _POINTS, rng) for _ in range(sum(_SPLIT_SIZES))])
    return np.split(clouds, np.cumsum(_SPLIT_SIZES)[:-1])


def _airplane(rng: np.random.Generator) -> list[np.ndarray]:
    """A fuselage along x with its nose at +0.5, swept wings, a tail, and up to four engines."""
    radius = rng.uniform(0.035, 0.06)
    span = rng.uniform(0.36, 0.56)
    sweep = rng.uniform(0.05, 0.7)
    chord = rng.uniform(0.15, 0.26)
    taper = rng.uniform(0.25, 0.55)
    dihedral = rng.uniform(0, 0.12)
    root = np.array([rng.uniform(0.1, 0.22), 0, radius * rng.uniform(-0.6, 0.6)])
    edge = span * np.array([-sweep, 1, dihedral])
    half = [wing(root.tolist(), (root + edge).tolist(), chord, taper * chord)]

    fin_height = rng.uniform(0.13, 0.21)
    tail_span = span * rng.uniform(0.3, 0.42)
    fin = wing((-0.33, 0, 0), (-0.45, 0, fin_height), 0.16, 0.07)
    tail_x, tail_z = (-0.43, fin_height) if rng.random() < 0.25 else (-0.38, 0)
    half.append(wing((tail_x, 0, tail_z), (tail_x - sweep * tail_span, tail_span, tail_z), 0.1, 0.05))

    size = rng.uniform(0.018, 0.028)
    engine = lathe([(0, 0.04), (size, 0.04), (size, -0.03), (0, -0.08)])[..., ::-1]  # lying along x
    half += [engine + root + place * edge - [0, 0, size] for place in (0.33, 0.6)[: rng.integers(3)]]

    outline = [(0, 0.5), (0.6, 0.46), (1, 0.36), (1, -0.2), (0.3, -0.48), (0, -0.5)]
    fuselage = lathe([(radius * width, x) for width, x in outline])[..., ::-1]
    return [fuselage, fin, *half, *(part * [1, -1, 1] for part in half)]


def _chair(rng: np.random.Generator) -> list[np.ndarray]:
    """A seat on four legs or a pedestal, with a solid or slatted back at +y and sometimes arms."""
    width = rng.uniform(0.42, 0.6)
    depth = rng.uniform(0.42, 0.55)
    height = rng.uniform(0.36, 0.5)
    bar = rng.uniform(0.03, 0.055)
    lean = rng.uniform(0, 0.25)
    back = rng.uniform(0.38, 0.62)
    x = (width - bar) / 2
    y = (depth - bar) / 2
    parts = [post((0, 0, height - rng.uniform(0.03, 0.09)), (0, 0, height), width, depth)]
    parts += _legs(x, y, height, bar, rng) if rng.random() < 0.8 else [_pedestal(0.5 * width, bar, height)]

    def back_panel(centre: float, start: float, stop: float, panel_width: float) -> np.ndarray:
        bottom, top = ((centre, y + lean * back * share, height + back * share) for share in (start, stop))
        return post(bottom, top, panel_width, bar)

    solid_from = rng.choice([0, rng.uniform(0.3, 0.5), 0.8], p=[0.45, 0.25, 0.3])
    parts.append(back_panel(0, solid_from, 1, width))
    if solid_from > 0:
        parts += [back_panel(centre, 0, solid_from, bar) for centre in np.linspace(-x, x, rng.integers(2, 6))]
    if rng.random() < 0.35:
        arm = height + rng.uniform(0.16, 0.24)
        for side in (-x, x):
            parts.append(post((side, -y, height), (side, -y, arm), bar, bar))
            parts.append(post((side, 0, arm), (side, 0, arm + bar), 1.4 * bar, depth))
    return parts


def _table(rng: np.random.Generator) -> list[np.ndarray]:
    """A round top on a pedestal, or a rectangular one on legs or side panels, sometimes with a shelf."""
    height = rng.uniform(0.35, 0.75)
    thickness = rng.uniform(0.02, 0.06)
    bar = rng.uniform(0.04, 0.08)
    if rng.random() < 0.25:
        radius = rng.uniform(0.35, 0.55)
        top = lathe([(0, height), (radius, height), (radius, height + thickness), (0, height + thickness)])
        return [top, _pedestal(radius * rng.uniform(0.4, 0.6), bar, height)]
    width = rng.uniform(0.8, 1.4)
    depth = rng.uniform(0.5, 0.8)
    inset = rng.uniform(0.04, 0.12)
    x = width / 2 - inset
    y = depth / 2 - inset
    parts = [post((0, 0, height), (0, 0, height + thickness), width, depth)]
    if rng.random() < 0.8:
        parts += _legs(x, y, height, bar, rng)
    else:
        parts += [post((side, 0, 0), (side, 0, height), bar / 2, 2 * y) for side in (-x, x)]
    if rng.random() < 0.2:
        parts.append(post((0, 0, 0.3 * height), (0, 0, 0.3 * height + 0.02), 2 * x, 2 * y))
    return parts


def _lamp(rng: np.random.Generator) -> list[np.ndarray]:
    """An open shade above a thin stem or a vase."""
    stem = rng.uniform(0.4, 1.0)
    shade = rng.uniform(0.18, 0.34)
    radius = rng.uniform(0.16, 0.3)
    parts = [
        lathe([(radius, stem), (radius * rng.uniform(0.3, 1.0), stem + shade)]),
        _pedestal(radius * rng.uniform(0.5, 0.8), rng.uniform(0.012, 0.025), stem + shade / 2),
    ]
    if rng.random() < 0.4:
        belly = radius * rng.uniform(0.3, 0.55)
        outline = [(0.5, 0.05), (0.9, 0.2), (1, 0.35), (0.7, 0.55), (0.15, 0.8)]
        parts.append(lathe([(belly * width, stem * share) for width, share in outline]))
    return parts


def _legs(x: float, y: float, height: float, bar: float, rng: np.random.Generator) -> list[np.ndarray]:
    splay = rng.uniform(1, 1.2)
    corners = itertools.product((-x, x), (-y, y))
    return [post((splay * a, splay * b, 0), (a, b, height), bar, bar) for a, b in corners]


def _pedestal(foot_radius: float, radius: float, height: float) -> np.ndarray:
    return lathe([(0, 0), (foot_radius, 0), (foot_radius, 0.015), (radius, 0.05), (radius, height)])


def lathe(profile: Sequence[tuple[float, float]]) -> np.ndarray:
    """Turns a profile of (radius, height) pairs about the z axis; a radius of zero closes an end."""
    return _loft(np.array([radius * _CIRCLE + [0, 0, height] for radius, height in profile]))


def post(bottom: Point, top: Point, width: float, depth: float) -> np.ndarray:
    """A closed bar between two points, whose horizontal section is `width` (x) by `depth` (y)."""
    section = _SQUARE * [width, depth, 0]
    return _loft(np.array([0 * section + bottom, section + bottom, section + top, 0 * section + top]))


def wing(root: Point, tip: Point, root_chord: float, tip_chord: float) -> np.ndarray:
    """A thin tapered wing whose leading edge runs from `root` to `tip` and whose chord trails along -x."""
    normal = np.cross([1, 0, 0], np.subtract(tip, root))
    thickness = 0.04 * normal / np.linalg.norm(normal)
    section = np.array([[0, 0, 0], thickness - [0.3, 0, 0], [-1, 0, 0], -thickness - [0.3, 0, 0]])
    return _loft(np.array([root_chord * section + root, tip_chord * section + tip]))


def _loft(rings: np.ndarray) -> np.ndarray:
    """Joins successive closed rings, [rings, corners, 3], with triangles."""
    turned = np.roll(rings, 1, axis=1)
    lower = np.stack([rings[:-1], turned[:-1], turned[1:]], axis=2)
    upper = np.stack([rings[:-1], turned[1:], rings[1:]], axis=2)
    return np.concatenate([lower, upper]).reshape(-1, 3, 3)


_BUILDERS = {"airplane": _airplane, "chair": _chair, "lamp": _lamp, "table": _table}
CLASSES = tuple(_BUILDERS)
