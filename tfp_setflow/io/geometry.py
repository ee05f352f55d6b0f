"""Reads files of clouds and meshes, with the checks that trimesh leaves out."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from tfp_setflow.columns.positions import COLOURS, NORMALS, is_attribute, standard_name
from tfp_setflow.io import meshes, scanner_files
from tfp_setflow.io.ply import parse_ply

Geometry = tuple[Any, Any]  # vertices [count, 3] or their properties by name, and faces; a cloud has none


def read_points(path: Path, points_per_mesh: int, columns: Sequence[str], notes: list[str] | None = None) -> np.ndarray:
    """A cloud's float64 points as they are, NaN included, or points drawn by area from a mesh: always the same ones.

    The `notes` are told of normals and colours.
    """
    try:
        vertices, faces = _READERS[path.suffix.lower()](path.read_bytes())
    except (
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        ImportError,
        trimesh.exchange.stl.HeaderError,
    ) as error:
        raise ValueError(f"it is damaged, or is not {path.suffix[1:].upper()} ({error})") from error
    if not isinstance(vertices, dict):
        vertices = dict(zip("xyz", np.asarray(vertices, np.float64).T, strict=True))
    if not set("xyz") <= (has := set(map(standard_name, vertices))):
        raise ValueError(f"its points have no x, y and z; they have {', '.join(vertices)}")
    if notes is not None and (more := [name for own in (NORMALS, COLOURS) if has >= set(own) for name in own]):
        notes.append(f"Only positions are read. To model the rest too, choose the columns x,y,z,{','.join(more)}.")
    values, positions = _chosen(vertices, columns), _chosen(vertices, "xyz")
    faces = meshes.fans(meshes.with_concave_faces_cut(positions, faces))
    if not len(faces):
        return values
    points, sources = meshes.surface_points(positions[faces], points_per_mesh, np.random.default_rng(0))
    if np.array_equal(values, positions):
        return points
    shares = trimesh.triangles.points_to_barycentric(positions[faces[sources]], points)
    blended, names = np.einsum("pc,pcd->pd", shares, values[faces[sources]]), list(map(standard_name, columns))
    if set(NORMALS) <= set(names):  # A blend of directions is shorter than they are.
        lengths = np.linalg.norm(blended[:, at := list(map(names.index, NORMALS))], axis=1, keepdims=True)
        blended[:, at] /= np.where(lengths > 0, lengths, 1)
    return blended


def _chosen(properties: dict[str, np.ndarray], columns: Sequence[str]) -> np.ndarray:
    """By name. Three names that say nothing of a point, such as east, north and height, stand for its position."""
    named = {standard_name(name): values for name, values in properties.items()}
    if missing := [name for name in columns if standard_name(name) not in named]:
        if not len(missing) == len(columns) == 3 or any(map(is_attribute, columns)):
            raise ValueError(f"its points have no {missing[0]!r}; they have {', '.join(properties)}")
        warnings.warn(f"a point's x, y and z are read as {', '.join(columns)}", stacklevel=1)
    return np.column_stack([named[standard_name(name)] for name in ("xyz" if missing else columns)])


def _obj(content: bytes) -> Geometry:
    # trimesh counts a negative index from the end of the file, where the format counts from its line.
    vertices: list[list[float]] = []
    faces = []
    for number, line in enumerate(_text(content).replace("\\\n", " ").splitlines(), 1):
        keyword, *cells = line.partition("#")[0].split() or [""]
        if keyword in ("v", "f") and len(cells) < 3:
            raise ValueError(f"line {number} is cut short")
        if keyword == "v":
            vertices.append([float(cell) for cell in cells[:3]])
        elif keyword == "f":
            corners = (int(cell.partition("/")[0]) for cell in cells)
            faces.append([corner + len(vertices) if corner < 0 else corner - 1 for corner in corners])
    return np.reshape(vertices, (-1, 3)), faces


def _stl(content: bytes) -> Geometry:
    if len(content) != 84 + 50 * int.from_bytes(content[80:84], "little"):
        text = _text(content).lower()
        if not re.search(r"endsolid[^\n]*\s*$", text):
            raise ValueError("it is cut short, or is not STL")
        if any(loop.count("vertex") != 3 for loop in re.findall(r"(?s)outer\s+loop(.*?)endloop", text)):
            raise ValueError("a facet does not have three corners, as each must in STL")
        # As one solid without a name: trimesh would look for keywords in names too.
        content = ("solid\n" + re.sub(r"(?m)^\s*(end)?solid.*", "", text) + "endsolid\n").encode()
    loaded = trimesh.exchange.stl.load_stl(io.BytesIO(content))
    if "vertices" not in loaded:
        raise ValueError("it has no triangles")
    return loaded["vertices"], loaded["faces"]


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")  # Only comments and names can be other than ASCII.


_READERS: dict[str, Callable[[bytes], Geometry]] = {
    ".ply": parse_ply,
    ".obj": _obj,
    ".off": lambda content: meshes.parse_off(_text(content)),
    ".stl": _stl,
    ".las": lambda content: (scanner_files.parse_las(content), []),
    ".laz": lambda content: (scanner_files.parse_las(content), []),
    ".pcd": lambda content: (scanner_files.parse_pcd(content), []),
    ".pts": lambda content: (scanner_files.parse_pts(content), []),
}
GEOMETRY_SUFFIXES = tuple(_READERS)
