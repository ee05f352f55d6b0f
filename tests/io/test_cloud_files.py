"""Clouds and meshes, with the files that trimesh alone would misread."""

import h5py
import numpy as np
import pytest
import trimesh

from tfp_setflow.io import writing
from tfp_setflow.io.options import Layout
from tfp_setflow.io.sets import Reading, gather

MAP_POINTS = 5e6 + np.random.default_rng(0).integers(1000, size=(20, 3)) / 100
XYZ = "".join(f"property float {axis}\n" for axis in "xyz")
FACES = "element face 1\nproperty list uchar int vertex_indices\n"


def ply(count, body, faces=""):
    return f"ply\nformat ascii 1.0\nelement vertex {count}\n{XYZ}{faces}end_header\n{body}"


def read(*paths, layout=None, **reading):
    return gather(paths, layout or Layout(), Reading(**reading))


@pytest.mark.parametrize("suffix", ["ply", "obj", "xyz", "npy", "npz", "h5", "csv", "tsv", "parquet"])
def test_map_coordinates_keep_every_digit(tmp_path, suffix):
    writing.write_sets(tmp_path / f"scan.{suffix}", {"a": MAP_POINTS, "b": MAP_POINTS[:7]}, list("xyz"), "scan")
    found = read(tmp_path, layout=Layout(set_column="scan"))
    assert [each.rows.tolist() for each in found.sets] == [MAP_POINTS.tolist(), MAP_POINTS[:7].tolist()]


@pytest.mark.parametrize("suffix", ["ply", "obj", "xyz"])
def test_another_reader_opens_what_we_write(tmp_path, suffix):
    writing.write_sets(tmp_path / f"scan.{suffix}", {"a": MAP_POINTS}, list("xyz"), "scan")
    np.testing.assert_array_equal(trimesh.load(tmp_path / f"scan.{suffix}").vertices, MAP_POINTS)


@pytest.mark.parametrize("kind", ["ply", "obj", "off", "stl", "stl_ascii"])
def test_a_mesh_is_sampled_by_area(tmp_path, kind):
    path = tmp_path / f"box.{kind[:3].upper()}"
    trimesh.creation.box([1, 2, 4]).export(path, kind)
    (found,) = read(path, layout=Layout(points_per_mesh=7000)).sets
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
    with pytest.raises(ValueError, match="choose one with --key"):
        read(tmp_path)
    assert [each.name for each in read(tmp_path, layout=Layout(key="scans/second")).sets] == ["0", "1"]


def test_a_folder_lists_every_bad_file_or_skips_them(tmp_path):
    (tmp_path / "gears").mkdir()
    for name, text in {"a.ply": "", "gears/b.xyz": "1 2 3", "c.off": "OFF", "._d.ply": "", "e.jpg": ""}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=r"2 of 3 files .*--skip_bad_files.*\n.*a\.ply.*\n.*c\.off"):
        read(tmp_path)
    found = read(tmp_path, layout=Layout(label="folder"), skip_bad_files=True)
    assert ([(each.name, each.label) for each in found.sets], len(found.notes)) == ([("gears/b.xyz", "gears")], 2)
