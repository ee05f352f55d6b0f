"""Reads PLY, OBJ, OFF and STL files, with the checks that trimesh leaves out."""

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import trimesh

from tfp_setflow.io import meshes

Geometry = tuple[np.ndarray, np.ndarray]  # vertices [count, 3], and triangles of their indices; none in a cloud


def read_points(path: Path, points_per_mesh: int) -> np.ndarray:
    """A cloud's float64 points as they are, NaN included, or points drawn by area from a mesh: always the same ones."""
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
    vertices = np.asarray(vertices, np.float64)
    if not len(faces):
        return vertices
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError(f"a face has an index that is not among its {len(vertices)} vertices")
    if not np.isfinite(vertices).all():
        raise ValueError("a vertex holds NaN or infinity")
    return meshes.surface_points(vertices[faces], points_per_mesh, np.random.default_rng(0))


def _ply(content: bytes) -> Geometry:
    header, end, body = content.partition(b"end_header")
    if not end:
        raise ValueError("it has no PLY header")
    if b"format ascii" in header:
        # trimesh would round the text of a float to 7 digits, and take fewer lines or numbers than are declared.
        header = re.sub(rb"property\s+float(32)?\s", b"property double ", header)
        lines = [line for line in body.splitlines() if line.strip()]
        _require_whole_ply(header, lines)
        body = b"\n".join([b"", *lines])
    header = re.sub(rb"(?m)^(comment|obj_info).*\n", b"", header)
    loaded = trimesh.exchange.ply.load_ply(io.BytesIO(header + end + body), fix_texture=False, skip_materials=True)
    if "vertices" not in loaded:
        raise ValueError("it has no vertices")
    return loaded["vertices"], _triangles(loaded.get("faces", []))


def _require_whole_ply(header: bytes, lines: list[bytes]) -> None:
    elements = re.findall(rb"(?m)^element\s+(\S+)\s+(\d+)\s+((?:(?:property|comment).*\n)*)", header)
    if (promised := sum(int(count) for _, count, _ in elements)) != len(lines):
        raise ValueError(f"its header promises {promised} lines, but {len(lines)} follow")
    remaining = iter(lines)
    for name, count, properties in elements:
        are_lists = [kind == b"list" for kind in re.findall(rb"(?m)^property\s+(\w+)", properties)]
        for index in range(int(count)):
            cells, needed = next(remaining).split(), 0
            for is_list in are_lists:
                needed += 1 + (int(cells[needed]) if is_list else 0)
            if len(cells) != needed:
                raise ValueError(f"{name.decode()} {index} has {len(cells)} numbers, but needs {needed}")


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
    return np.reshape(vertices, (-1, 3)), _triangles(faces)


def _stl(content: bytes) -> Geometry:
    if len(content) != 84 + 50 * int.from_bytes(content[80:84], "little"):
        text = _text(content).lower()
        if not re.search(r"endsolid[^\n]*\s*$", text):
            raise ValueError("it is cut short, or is not STL")
        # As one solid without a name: trimesh would look for keywords in names too.
        content = ("solid\n" + re.sub(r"(?m)^\s*(end)?solid.*", "", text) + "endsolid\n").encode()
    loaded = trimesh.exchange.stl.load_stl(io.BytesIO(content))
    if "vertices" not in loaded:
        raise ValueError("it has no triangles")
    return loaded["vertices"], loaded["faces"]


def _triangles(polygons: np.ndarray | Sequence[Sequence[int]]) -> np.ndarray:
    """Each polygon as a fan."""
    if isinstance(polygons, np.ndarray) and polygons.shape[1:] == (3,):
        return polygons
    return np.array([(each[0], *each[at : at + 2]) for each in polygons for at in range(1, len(each) - 1)], int)


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")  # Only comments and names can be other than ASCII.


_READERS: dict[str, Callable[[bytes], Geometry]] = {
    ".ply": _ply,
    ".obj": _obj,
    ".off": lambda content: meshes.parse_off(_text(content)),
    ".stl": _stl,
}
GEOMETRY_SUFFIXES = tuple(_READERS)
