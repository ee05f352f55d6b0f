"""Points that are drawn from a mesh lie on its faces, whatever their shape."""

import struct

import numpy as np
import pytest
from matplotlib.path import Path as Outline
from scipy.spatial.transform import Rotation

from tfp_setflow.io import meshes
from tfp_setflow.io.geometry import read_points

SHAPES = {  # with their areas
    "L": ([(2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 1), (0, 0)], 3),
    "dart": ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
    "frame": ([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)], 8),
}
TURN, SHIFT = Rotation.from_euler("xyz", [2, 1, 0.5]), np.array([5e5, 5e6, 100])


def placed(outline):
    return TURN.apply(np.pad(np.array(outline, float), [(0, 0), (0, 1)])) + SHIFT


def lines(vertices, prefix=""):
    return "".join(prefix + " ".join(map(repr, vertex)) + "\n" for vertex in vertices.tolist())


def ply(vertices, corners, element="face", is_binary=False):
    header = f"ply\nformat {'binary_little_endian' if is_binary else 'ascii'} 1.0\nelement vertex {len(vertices)}\n"
    header += "".join(f"property double {axis}\n" for axis in "xyz")
    header += f"element {element} 1\nproperty list int int vertex_indices\nend_header\n"
    if is_binary:
        return header.encode() + vertices.tobytes() + struct.pack(f"<{len(corners) + 1}i", len(corners), *corners)
    return f"{header}{lines(vertices)}{len(corners)} {' '.join(map(str, corners))}\n".encode()


FORMATS = {
    "a.obj": lambda v: f"{lines(v, 'v ')}f {' '.join(str(at + 1) for at in range(len(v)))}\n".encode(),
    "a.off": lambda v: f"OFF\n{len(v)} 1 0\n{lines(v)}{len(v)} {' '.join(map(str, range(len(v))))}\n".encode(),
    "a.ply": lambda v: ply(v, range(len(v))),
    "binary.ply": lambda v: ply(v, range(len(v)), is_binary=True),
}


def flat_points(path):
    return TURN.inv().apply(read_points(path, 2000, "xyz") - SHIFT)[:, :2]


def area(vertices, triangles):
    spokes = vertices[triangles[:, 1:]] - vertices[triangles[:, :1]]
    return np.linalg.norm(np.cross(spokes[:, 0], spokes[:, 1]), axis=1).sum() / 2


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("shape", SHAPES)
def test_no_point_lies_off_a_concave_face(tmp_path, shape, name):
    outline, _ = SHAPES[shape]
    (tmp_path / name).write_bytes(FORMATS[name](placed(outline)))
    assert Outline(outline).contains_points(flat_points(tmp_path / name)).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_triangles_have_the_area_of_the_face_from_any_corner_and_either_way_round(shape):
    outline, expected = SHAPES[shape]
    vertices = placed(outline)
    for start in range(len(outline)):
        for direction in (1, -1):
            face = np.roll(np.arange(len(outline)), start)[::direction].tolist()
            triangles = meshes.fans(meshes.with_concave_faces_cut(vertices, [face]))
            assert area(vertices, triangles) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("is_binary", [False, True])
def test_strips_are_a_surface(tmp_path, is_binary):
    squares = placed([(x + start, y) for start in (0, 2) for x in (0, 1) for y in (0, 1)])
    (tmp_path / "a.ply").write_bytes(ply(squares, [0, 1, 2, 3, -1, 4, 5, 6, 7], "tristrips", is_binary))
    x = flat_points(tmp_path / "a.ply")[:, 0]
    np.testing.assert_allclose(np.histogram(x, 6, (0, 3))[0] / 2000, [0.25, 0.25, 0, 0, 0.25, 0.25], atol=0.03)
    assert not ((x > 1.001) & (x < 1.999)).any()


def test_a_facet_of_stl_has_three_corners(tmp_path):
    facet = f"facet normal 0 0 1\nouter loop\n{lines(placed(SHAPES['L'][0][:6]), 'vertex ')}endloop\nendfacet\n"
    (tmp_path / "a.stl").write_text(f"solid\n{facet}endsolid\n")
    with pytest.raises(ValueError, match="a facet does not have three corners"):
        read_points(tmp_path / "a.stl", 10, "xyz")
