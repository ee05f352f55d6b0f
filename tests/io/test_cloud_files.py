"""Clouds and meshes, with the files that trimesh alone would misread."""

import struct

import h5py
import numpy as np
import pytest
import trimesh

from tfp_setflow.io import writing
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import read_sets

MAP_POINTS = 5e6 + np.random.default_rng(0).integers(1000, size=(20, 3)) / 100
XYZ = "".join(f"property float {axis}\n" for axis in "xyz")
FACES = "element face 1\nproperty list uchar int vertex_indices\n"


def ply(count, body, faces=""):
    return f"ply\nformat ascii 1.0\nelement vertex {count}\n{XYZ}{faces}end_header\n{body}"


def read(*paths, **options):
    return read_sets(paths, ReadOptions(**options))


def write(path, *sets):
    writing.write_sets(path, writing.sets_as_table(list("ab")[: len(sets)], sets, list("xyz"), "scan"))


@pytest.mark.parametrize("suffix", ["ply", "obj", "xyz", "npy", "npz", "h5", "csv", "tsv", "parquet"])
def test_map_coordinates_keep_every_digit(tmp_path, suffix):
    write(tmp_path / f"scan.{suffix}", MAP_POINTS, MAP_POINTS[:7])
    found = read(tmp_path, set_column="scan")
    assert [each.rows.tolist() for each in found.sets] == [MAP_POINTS.tolist(), MAP_POINTS[:7].tolist()]


@pytest.mark.parametrize("suffix", ["ply", "obj", "xyz"])
def test_another_reader_opens_what_we_write(tmp_path, suffix):
    write(tmp_path / f"scan.{suffix}", MAP_POINTS)
    np.testing.assert_array_equal(trimesh.load(tmp_path / f"scan.{suffix}").vertices, MAP_POINTS)


@pytest.mark.parametrize("kind", ["ply", "obj", "off", "stl", "stl_ascii"])
def test_a_mesh_is_sampled_by_area(tmp_path, kind):
    path = tmp_path / f"box.{kind[:3].upper()}"
    trimesh.creation.box([1, 2, 4]).export(path, kind)
    (found,) = read(path, points_per_mesh=7000).sets
    shares = np.isclose(np.abs(found.rows), [0.5, 1, 2]).mean(0)
    np.testing.assert_allclose(shares, np.array([8, 4, 2]) / 14, atol=0.02)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ply", ply(2, "5000000.01 2 3\n4 5.5 6\n")),
        ("a.ply", ply(2, "5000000.01 2 3\n4 5.5 6\n").replace("\n", "\r\n")),
        ("a.off", "OFF\n2 0 0\n5000000.01 2 3\n4 5.5 6\n"),
        ("a.xyz", "5000000,01 2 3\n4 5,5 6\n"),
        ("a.xyz", "//X Y Z R\n5000000.01 2 3 255\n\n4\t5.5  6 0\n"),
        ("a.xyz", "2\n5000000.01,2,3\n4,5.5,6\n"),
        ("a.csv", "5000000.01,2,3\n4,5.5,6\n"),
    ],
)
def test_text_clouds(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read(tmp_path).sets[0].rows.tolist() == [[5000000.01, 2, 3], [4, 5.5, 6]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.ply", ply(3, "1 2 3\n4 5 6\n"), "promises 3 lines, but 2 follow"),
        ("a.ply", ply(2, "1 2 3\n4 5"), "vertex 1 has 2 numbers"),
        ("a.ply", ply(2, "1 2 3\n4 nan 6\n"), "NaN or infinity in point 2"),
        ("a.ply", ply(3, "0 0 0\n1 1 1\n2 2 2\n3 0 1 2\n", FACES), "surface area is 0"),
        ("a.ply", ply(3, "0 0 0\n1 0 0\n0 1 0\n3 0 1 3\n", FACES), "not among its 3"),
        ("a.ply", ply(2, "x" * 20).replace("ascii", "binary_little_endian"), "length"),
        ("a.off", "OFF\n3 2 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n", "promises 3 vertices and 2 faces"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv nan 1 0\nf 1 2 3\n", "NaN"),
        ("a.obj", "v 0 0 0\nv 1 0", "line 2 is cut short"),
        ("a.stl", "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\n", "cut short"),
        ("a.xyz", "1 2 3\n4 5\n6 7 8 9\n1 2 3\n", "line 2 has 2 cells"),
        ("a.npy", "not an array", ""),
        ("a.npz", "not an archive", "damaged"),
        ("a.h5", "not a store", "signature"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(tmp_path)


def test_pickled_arrays_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, None]]), allow_pickle=True)
    with pytest.raises(ValueError, match=r"a\.npy: .*objects"):
        read(tmp_path)


def test_an_array_is_chosen_by_key(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"scans/first": np.ones((4, 5, 3)), "scans/second": np.zeros((2, 5, 3))})
    with pytest.raises(ValueError, match="choose one with `key`"):
        read(tmp_path)
    assert [each.name for each in read(tmp_path, key="scans/second").sets] == ["0", "1"]


@pytest.mark.filterwarnings("ignore:skipped the files")
def test_a_folder_lists_every_bad_file_or_skips_them(tmp_path):
    (tmp_path / "gears").mkdir()
    for name, text in {"a.ply": "", "gears/b.xyz": "1 2 3", "c.off": "OFF", "._d.ply": "", "e.jpg": ""}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=r"2 of 3 files .*`skip_bad_files`.*\n.*a\.ply.*\n.*c\.off"):
        read(tmp_path)
    found = read(tmp_path, label="folder", skip_bad_files=True)
    assert ([(each.name, each.label) for each in found.sets], len(found.notes)) == ([("gears/b.xyz", "gears")], 2)


def test_files_of_other_formats_are_counted_by_ending(tmp_path):
    for name in ("a.xyz", "b.e57", "c.E57", "d.ptx", "notes", ".hidden.e57"):
        (tmp_path / name).write_text("1 2 3")
    with pytest.warns(UserWarning, match=r"unknown: 2 \.e57, 1 \.ptx, 1 without an ending"):
        assert read(tmp_path).names == ["a.xyz"]


def ply_file(path, elements, form):
    """Each element is its name, its properties and its records. A record is (struct's codes, values)."""
    header, body = f"ply\nformat {form} 1.0\ncomment made for a test\n", b""
    for name, properties, records in elements:
        header += f"element {name} {len(records)}\n" + "".join(f"property {each}\n" for each in properties)
        for codes, values in records:
            order = "<" if "little" in form else ">"
            body += (
                f"{' '.join(map(str, values))}\n".encode() if form == "ascii" else struct.pack(order + codes, *values)
            )
    path.write_bytes(f"{header}end_header\n".encode() + body)
    return path


FORMS = ["ascii", "binary_little_endian", "binary_big_endian"]
PROPERTIES = ["float nx", "double x", "double y", "double z", "uchar red"]


@pytest.mark.parametrize("form", FORMS)
def test_ply_properties_are_read_by_name_past_odd_elements(tmp_path, form):
    vertices = [("fdddB", (0.5 * at, *point, 200 + at)) for at, point in enumerate(MAP_POINTS[:3].tolist())]
    elements = [("camera", ["float view"], [("f", [7])]), ("vertex", PROPERTIES, vertices), ("face", [], [])]
    path = ply_file(tmp_path / "a.ply", [*elements, ("marker", [], [("", [])] * 2)], form)
    np.testing.assert_array_equal(read(path).arrays[0], MAP_POINTS[:3])
    assert read(path, columns=("Red", "nx")).arrays[0].tolist() == [[200, 0], [201, 0.5], [202, 1]]
    for columns in (("nx", "ny", "nz"), ("normal_x", "normal_y", "normal_z")):
        with pytest.raises(ValueError, match=r"a\.ply: its points have no 'n.*they have nx, x, y, z, red"):
            read(path, columns=columns)
    with pytest.warns(UserWarning, match="x, y and z are read as east, north, up"):
        np.testing.assert_array_equal(read(path, columns=("east", "north", "up")).arrays[0], MAP_POINTS[:3])
    whole = path.read_bytes()
    for length in range(len(whole) - 12, len(whole) - 6):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"a\.ply"):
            read(path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("way", [1, -1])
def test_a_mesh_of_triangles_and_quads_is_sampled_by_area_with_its_properties(tmp_path, form, way):
    corners = [(0, 0), (1, 0), (1, 1), (0, 1), (2, 0)]  # a unit square, and half of one beside it
    vertices = [("fdddB", (3 * x + y, x, y, 0, 9)) for x, y in corners]
    faces = [("B4i", (4, 0, 1, 2, 3)), ("B3i", (3, 1, 4, 2))][::way]
    elements = [("vertex", PROPERTIES, vertices), ("face", ["list uchar int vertex_indices"], faces)]
    (rows,) = read(ply_file(tmp_path / "a.ply", elements, form), columns=("x", "y", "nx")).arrays
    assert np.mean(rows[:, 0] > 1) == pytest.approx(1 / 3, abs=0.03)
    np.testing.assert_allclose(rows[:, 2], 3 * rows[:, 0] + rows[:, 1], atol=1e-9)


@pytest.mark.parametrize(("keyword", "extra"), [("COFF", " 9 9 9 255"), ("NOFF", " 0 0 1"), ("STCNOFF", " 0" * 9)])
def test_an_off_mesh_may_have_colours_and_normals(tmp_path, keyword, extra):
    for name, own in {"OFF": "", keyword: extra}.items():
        (tmp_path / f"{name}.off").write_text(f"{name}\n3 1 0\n0 0 0{own}\n1 0 0{own}\n0 1 0{own}\n3 0 1 2{own}\n")
    np.testing.assert_array_equal(*read(tmp_path).arrays)


def test_the_parts_of_one_cloud_are_not_sets(tmp_path):
    path, parts = tmp_path / "a.npz", {"normals": np.ones((20, 3)), "faces": np.ones((5, 3), int)}
    np.savez(path, pos=MAP_POINTS, **parts)
    assert [rows.tolist() for rows in read(path).arrays] == [MAP_POINTS.tolist()]
    np.savez(path, scan=MAP_POINTS, **parts)
    with pytest.raises(ValueError, match="choose one with `key`"):
        read(path)
    np.savez(path, scan=MAP_POINTS, nrm=parts["normals"])
    with pytest.warns(UserWarning, match="each of the arrays scan, nrm is read as a set"):
        read(path)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.update({f"{scan}/{name}": MAP_POINTS for scan in "ab" for name in ("points", "normals")})
    assert read(tmp_path / "b.h5").names == ["a/points", "b/points"]
