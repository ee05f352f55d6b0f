"""Reads a file of a cloud or a mesh as points, with the checks that trimesh leaves out.

Each format's parser gives vertices, with their properties by name, and faces. A cloud has no faces, and its vertices
are the points. A mesh gets points drawn on its surface.
"""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import trimesh

from tfp_setflow.columns.positions import COLOURS, NORMALS, is_attribute, standard_name
from tfp_setflow.io import meshes, scanner_files
from tfp_setflow.io.ply import parse_ply

Properties = dict[str, np.ndarray]  # of the vertices, such as x and red
Geometry = tuple[np.ndarray | Properties, meshes.Faces]  # An array has the vertices' positions, [count, 3].

# What the parsers raise for a file that is damaged.
_PARSE_ERRORS = (LookupError, TypeError, AttributeError, OverflowError, ImportError, trimesh.exchange.stl.HeaderError)


def read_points(path: Path, points_per_mesh: int, columns: Sequence[str], notes: list[str] | None = None) -> np.ndarray:
    """A cloud's float64 points as they are, NaN included, or points drawn by area from a mesh: always the same ones.

    The `notes` are told of normals and colours.
    """
    properties, faces = _parse(path)
    names = set(map(standard_name, properties))
    if not set("xyz") <= names:
        raise ValueError(f"its points have no x, y and z; they have {', '.join(properties)}")
    attributes = [name for group in (NORMALS, COLOURS) if names >= set(group) for name in group]
    if notes is not None and attributes:
        notes.append(
            f"Only positions are read. To model the rest too, choose the columns x,y,z,{','.join(attributes)}."
        )
    values = _chosen(properties, columns)
    positions = _chosen(properties, "xyz")
    triangles = meshes.fans(meshes.with_concave_faces_cut(positions, faces))
    if not len(triangles):
        return values

    points, triangle_of_point = meshes.surface_points(positions[triangles], points_per_mesh, np.random.default_rng(0))
    if np.array_equal(values, positions):
        return points
    corners = triangles[triangle_of_point]
    weights = trimesh.triangles.points_to_barycentric(positions[corners], points)
    return _with_unit_normals(np.einsum("pc,pcd->pd", weights, values[corners]), columns)


def _parse(path: Path) -> tuple[Properties, meshes.Faces]:
    try:
        vertices, faces = _READERS[path.suffix.lower()](path.read_bytes())
    except _PARSE_ERRORS as error:
        raise ValueError(f"it is damaged, or is not {path.suffix[1:].upper()} ({error})") from error
    if not isinstance(vertices, dict):
        vertices = dict(zip("xyz", np.asarray(vertices, np.float64).T, strict=True))
    return vertices, faces


def _with_unit_normals(values: np.ndarray, columns: Sequence[str]) -> np.ndarray:
    """A blend of directions is shorter than they are."""
    names = [standard_name(name) for name in columns]
    if set(NORMALS) <= set(names):
        normal = [names.index(name) for name in NORMALS]
        lengths = np.linalg.norm(values[:, normal], axis=1, keepdims=True)
        values[:, normal] /= np.where(lengths > 0, lengths, 1)
    return values


def _chosen(properties: Properties, columns: Sequence[str]) -> np.ndarray:
    """By name. Three names that say nothing of a point, such as east, north and height, stand for its position."""
    named = {standard_name(name): values for name, values in properties.items()}
    missing = [name for name in columns if standard_name(name) not in named]
    if missing:
        if not len(missing) == len(columns) == 3 or any(map(is_attribute, columns)):
            raise ValueError(f"its points have no {missing[0]!r}; they have {', '.join(properties)}")
        warnings.warn(f"a point's x, y and z are read as {', '.join(columns)}", stacklevel=1)
        columns = "xyz"
    return np.column_stack([named[standard_name(name)] for name in columns])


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
    # A binary file has a header of 80 bytes, the number of triangles, and 50 bytes for each.
    is_binary = len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")
    if not is_binary:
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
