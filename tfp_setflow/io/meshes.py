"""Turns triangle meshes into point clouds."""

import re
from pathlib import Path

import numpy as np
import trimesh

from tfp_setflow.io.polygons import with_concave_faces_cut

# Some ModelNet files have no line break after the keyword: `OFF490 518 0`. Its prefixes announce further
# numbers after each vertex's position.
_HEADER = re.compile(r"\s*(?:ST)?C?N?OFF\s*(\d+)[ \t]+(\d+).*\n?")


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
    # The protocol's range spans all axes at once, so it would depend on where the mesh stands.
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
    header = _HEADER.match(text)
    if header is None:
        raise ValueError(f"it starts with {text[:20]!r}, not with OFF and the numbers of vertices and faces")
    vertices, faces = int(header[1]), int(header[2])
    if vertices == 0:
        raise ValueError(f"it has {vertices} vertices and {faces} faces, so no surface")
    lines = [line for line in text[header.end() :].splitlines() if line.strip()]
    if len(lines) != vertices + faces:
        raise ValueError(f"its header promises {vertices} vertices and {faces} faces, but {len(lines)} lines follow")
    positions = np.loadtxt(lines[:vertices], usecols=range(3), ndmin=2)
    if faces == 0:
        return positions, np.empty((0, 3), int)
    polygons = [corners for corners in map(_corners, lines[vertices:]) if len(corners) >= 3]
    if not polygons:
        raise ValueError("none of its faces has three corners, so it has no surface")
    return positions, trimesh.geometry.triangulate_quads(with_concave_faces_cut(positions, polygons))


def _corners(line: str) -> list[int]:
    """A face's line has their number first, and may end in a colour."""
    count, *cells = line.split()
    if len(cells) < int(count):
        raise ValueError("a face is cut short, with fewer corners than it declares")
    return list(map(int, cells[: int(count)]))
