"""Turns meshes into point clouds: it cuts faces into triangles, and draws points on those by area.

A convex face is cut as a fan from its first corner. A concave one, such as an L, is cut by ear clipping, so that its
triangles lie inside it. The parser of OFF, which is ModelNet's format, is here too.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trimesh

Faces = np.ndarray | Sequence[Sequence[int]]  # each face's corners, as indices of vertices

# Some ModelNet files have no line break after the keyword: `OFF490 518 0`. Its prefixes announce further
# numbers after each vertex's position.
_OFF_HEADER = re.compile(r"\s*(?:ST)?C?N?OFF\s*(\d+)[ \t]+(\d+).*\n?")


def surface_points(triangles: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draws `count` points uniformly by area from [triangles, 3, 3], and says which triangle each is on."""
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), process=False)
    # Relative to the mesh's size, since rounding gives collinear corners a trace of area.
    if not 1e-12 * np.ptp(mesh.vertices, axis=0).max() ** 2 < mesh.area < np.inf:
        raise ValueError(f"its surface area is {mesh.area:g}, but must be finite and clearly above zero")
    return trimesh.sample.sample_surface(mesh, count, seed=rng)[:2]


def sample_surface(triangles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`surface_points`, centred on their mean."""
    points, _ = surface_points(triangles, count, rng)
    # The protocol's range spans all axes index once, so it would depend on where the mesh stands.
    return (points - points.mean(axis=0)).astype(np.float32)


def sample_off(path: Path, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws a centred cloud of `count` points from the surface of the mesh in an OFF file."""
    try:
        vertices, faces = parse_off(path.read_text(encoding="utf-8-sig", errors="replace"))
        if not len(faces):
            raise ValueError(f"it has {len(vertices)} vertices and 0 faces, so no surface")
        return sample_surface(vertices[faces], count, rng)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} is not a usable OFF mesh: {error}. Replace or remove the file") from error


def parse_off(text: str) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and the triangles' indices. trimesh checks too little, and cuts every face as a fan."""
    text = re.sub(r"#.*", "", text)
    header = _OFF_HEADER.match(text)
    if header is None:
        raise ValueError(f"it starts with {text[:20]!r}, not with OFF and the numbers of vertices and faces")
    vertices = int(header[1])
    faces = int(header[2])
    if vertices == 0:
        raise ValueError(f"it has {vertices} vertices and {faces} faces, so no surface")
    lines = [line for line in text[header.end() :].splitlines() if line.strip()]
    if len(lines) != vertices + faces:
        raise ValueError(f"its header promises {vertices} vertices and {faces} faces, but {len(lines)} lines follow")
    positions = np.loadtxt(lines[:vertices], usecols=range(3), ndmin=2)
    if faces == 0:
        return positions, np.empty((0, 3), int)
    polygons = [corners for corners in map(_off_corners, lines[vertices:]) if len(corners) >= 3]
    if not polygons:
        raise ValueError("none of its faces has three corners, so it has no surface")
    return positions, trimesh.geometry.triangulate_quads(with_concave_faces_cut(positions, polygons))


def _off_corners(line: str) -> list[int]:
    """A face's line has their number first, and may end in a colour."""
    count, *cells = line.split()
    if len(cells) < int(count):
        raise ValueError("a face is cut short, with fewer corners than it declares")
    return list(map(int, cells[: int(count)]))


def with_concave_faces_cut(vertices: np.ndarray, faces: Faces) -> Faces:
    """A face that a fan from its first corner would overshoot, such as an L, is replaced by its triangles."""
    if isinstance(faces, np.ndarray) and faces.shape[1:] == (3,):
        _require_vertices(faces, vertices)
        return faces
    sizes = np.array([len(face) for face in faces], int)
    cut: dict[int, list[list[int]]] = {}
    for size in np.unique(sizes[sizes >= 3]):
        members = np.flatnonzero(sizes == size).tolist()
        corners = np.array([faces[member] for member in members], np.int64)
        _require_vertices(corners, vertices)
        spokes = vertices[corners[:, 1:]] - vertices[corners[:, :1]]  # [faces, size - 1, 3]
        fan_normals = np.cross(spokes[:, :-1], spokes[:, 1:])
        normals = fan_normals.sum(axis=1)
        shares = np.einsum("ftd,fd->ft", fan_normals, normals)
        for index in np.flatnonzero(shares.min(axis=1) < -1e-9 * shares.sum(axis=1)):
            outline = _flattened(vertices[corners[index]], normals[index])
            cut[members[index]] = corners[index][_ears(outline)].tolist()
    if not cut:
        return faces
    return [part for index, face in enumerate(faces) for part in cut.get(index, [face])]


def fans(faces: Faces) -> np.ndarray:
    """[triangles, 3], each with the first corner of its face."""
    if isinstance(faces, np.ndarray) and faces.shape[1:] == (3,):
        return faces.astype(int)
    return np.array([(face[0], *face[index : index + 2]) for face in faces for index in range(1, len(face) - 1)], int)


def strip_triangles(strips: Faces) -> np.ndarray:
    """[triangles, 3]: every three corners in a row. A corner of -1 starts a new strip."""
    corners = np.concatenate([np.append(strip, -1) for strip in strips]).astype(int)
    triangles = np.column_stack([corners[:-2], corners[1:-1], corners[2:]])
    return triangles[(triangles != -1).all(axis=1)]


def _require_vertices(corners: np.ndarray, vertices: np.ndarray) -> None:
    if corners.size and (corners.min() < 0 or corners.max() >= len(vertices)):
        raise ValueError(f"a face has an index that is not among its {len(vertices)} vertices")
    if corners.size and not np.isfinite(vertices).all():
        raise ValueError("a vertex holds NaN or infinity")


def _flattened(points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """[corners, 2], running anticlockwise."""
    axis = int(np.abs(normal).argmax())
    kept = [(axis + 1) % 3, (axis + 2) % 3]
    return (points - points[0])[:, kept if normal[axis] > 0 else kept[::-1]]


def _ears(outline: np.ndarray) -> np.ndarray:
    """Cuts off one corner after another whose triangle holds no other corner. Returns [corners - 2, 3]."""
    tolerance = 1e-12 * np.ptp(outline, axis=0).max() ** 2
    remaining = list(range(len(outline)))
    triangles = []
    index = 0
    failures = 0
    while len(remaining) > 3:
        index %= len(remaining)
        ear = [remaining[index - 1], remaining[index], remaining[(index + 1) % len(remaining)]]
        # Only an outline that crosses itself has no ear, and it has no inside to keep to.
        if failures > len(remaining) or _is_ear(outline[ear], outline[remaining], tolerance):
            triangles.append(ear)
            del remaining[index]
            failures = 0
        else:
            index += 1
            failures += 1
    return np.array([*triangles, remaining])


def _is_ear(triangle: np.ndarray, corners: np.ndarray, tolerance: float) -> bool:
    turn = _leftness(triangle[0], triangle[1], triangle[2])
    if turn <= tolerance:
        return bool(turn >= -tolerance)  # A corner on a straight line takes no area with it.
    # An outline that is led around a hole meets some corners twice.
    others = corners[~(corners[:, None] == triangle).all(axis=2).any(axis=1)]
    sides = [_leftness(triangle[index - 1], triangle[index], others) for index in range(3)]
    return not (np.min(sides, axis=0) >= -tolerance).any()


def _leftness(start: np.ndarray, end: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Twice the area between a line and each point, which is positive on the line's left."""
    along = end - start
    offsets = points - start
    return along[0] * offsets[..., 1] - along[1] * offsets[..., 0]
