"""LAS, LAZ, PCD and PTS files as other programs write them, and PLY files with attributes."""

import struct
import sys

import laspy
import numpy as np
import pandas as pd
import pypcd4
import pytest
import trimesh
from benches import COLUMNS, bench

from tfp_setflow.io import writing
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sets import read_sets

POINTS = bench(0, 50)
POINTS[:, :3] = np.round(POINTS[:, :3], 3) + np.array([500_000, 5_000_000, 100])
COLOURED = ("x", "y", "z", "red", "green", "blue")
PACKED = POINTS[:, 6:].astype(np.uint32) @ np.array([2**16, 2**8, 1], np.uint32)


def read(path, columns=(), **options):
    return read_sets(path, ReadOptions(tuple(columns), **options)).arrays[0]


def write_las(path, depth=257):
    header = laspy.LasHeader(point_format=2)
    header.scales, header.offsets = [0.001] * 3, [500_000, 5_000_000, 0]
    data = laspy.LasData(header)
    data.x, data.y, data.z = POINTS[:, :3].T
    data.red, data.green, data.blue = depth * POINTS[:, 6:].T.astype(np.uint16)
    data.write(path)


def write_pcd(path, encoding="binary"):
    fields, types = ["x", "y", "z", "normal_x", "normal_y", "normal_z", "rgb"], [np.float64] * 6 + [np.float32]
    cloud = pypcd4.PointCloud.from_points([*POINTS[:, :6].T, PACKED.view(np.float32)], fields, types)
    cloud.save(path, pypcd4.Encoding(encoding))


def write_pts(path, blocks=2):
    rows = np.column_stack([POINTS[:, :3], np.full(50, -700), POINTS[:, 6:]])
    text = ([str(len(own)), *(" ".join(map(str, row)) for row in own), ""] for own in np.split(rows, blocks))
    path.write_text("\r\n".join(line for lines in text for line in lines))


WRITERS = {"a.las": write_las, "a.LAZ": write_las, "a.pcd": write_pcd, "a.pts": write_pts}


@pytest.mark.parametrize("name", WRITERS)
def test_positions_keep_their_millimetres_and_colours_are_read_by_name(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    np.testing.assert_allclose(read(path), POINTS[:, :3], rtol=0, atol=1e-8)
    np.testing.assert_array_equal(read(path, ["B", "Green", "red"]), POINTS[:, :5:-1])
    (note,) = read_sets(tmp_path, ReadOptions(is_for_fit=True)).notes
    assert note.endswith("red,green,blue.")


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 0.05, 0.6, 0.9])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, kept):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=name):
        read(path)


def test_las_colours_of_eight_bits_stay_and_a_huge_count_is_refused(tmp_path):
    write_las(path := tmp_path / "a.las", depth=1)
    np.testing.assert_array_equal(read(path, COLOURED)[:, 3:], POINTS[:, 6:])
    path.write_bytes((content := path.read_bytes())[:107] + struct.pack("<I", 2**31) + content[111:])
    with pytest.raises(ValueError, match="past the limit"):
        read(path)


def test_a_compressed_pcd_gives_its_normals(tmp_path):
    write_pcd(tmp_path / "a.pcd", "binary_compressed")
    np.testing.assert_array_equal(read(tmp_path / "a.pcd", COLUMNS), POINTS)


@pytest.mark.parametrize(
    ("kind", "colour"), [("F", "2.3418052e-38"), ("F", "8.355840e+06"), ("F", "16711680"), ("U", "16711680")]
)
def test_a_text_pcd_in_each_spelling_of_red_and_with_an_empty_pixel(tmp_path, kind, colour):
    header = (
        f"# .PCD\nVERSION .7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F {kind}\nCOUNT 1 1 1 1\nWIDTH 1\nHEIGHT 2\n"
    )
    (path := tmp_path / "a.pcd").write_text(f"{header}POINTS 2\nDATA ascii\n1 2 3 {colour}\nnan nan nan 0\n")
    assert read(path, COLOURED, drop_gaps=True).tolist() == [[1, 2, 3, 255, 0, 0]]
    with pytest.raises(ValueError, match="point 2; `drop_gaps`"):
        read(path)


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [("1 2 3\n\n4\t5  6\n", "xyz", [[1, 2, 3], [4, 5, 6]]), ("\ufeff1\n1 2 3 0 0.6 0.8\n", ["nz"], [[0.8]])],
)
def test_other_layouts_of_pts(tmp_path, text, columns, expected):
    (tmp_path / "a.pts").write_text(text, "utf-8")
    assert read(tmp_path / "a.pts", columns).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3\n1 2 3\n4 5 6\n", "promises 3 points, but holds 2"),
        ("2\n1 2 3 4\n4 5 6\n", "line 3 has 3 numbers, but line 2 has 4"),
        ("1 2 3 4 5\n", "its lines have 5 numbers"),
        ("1,5 2,5 3,5\n", "1,5"),
        ("1 " * 14, "its lines have"),
    ],
)
def test_a_wrong_pts_file_is_named(tmp_path, text, message):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(ValueError, match=f"a.pts.*{message}"):
        read(tmp_path / "a.pts")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    write_las(tmp_path / "a.las")
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(ValueError, match=r"pip install 'tfp_setflow\[scans\]'"):
        read(tmp_path / "a.las")


def test_a_viewer_reads_the_normals_and_colours_that_we_write(tmp_path):
    table = pd.DataFrame(POINTS, columns=["X", "Y", "Z", "normal_x", "normal_y", "normal_z", "r", "g", "b"])
    table.insert(0, "set", 1)
    (path,) = writing.write_sets(tmp_path / "a.ply", table)
    np.testing.assert_array_equal(read(path, COLUMNS), POINTS)
    np.testing.assert_array_equal(trimesh.load(path).colors[:, :3], POINTS[:, 6:])
    with pytest.raises(ValueError, match=r"holds 3 columns, not 9; write a \.ply"):
        writing.write_sets(tmp_path / "a.obj", table)


PCD_HEADERS = {
    ".7": "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\n",
    "small letters": "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE f f f\nCOUNT 1 1 1\nWIDTH 1\nHEIGHT 2\n",
    ".6": "# .PCD v.6\nVERSION .6\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 2\nHEIGHT 1\nPOINTS 2\n",
    "oldest": "COLUMNS x y z\nPOINTS 2\n",
}


@pytest.mark.parametrize("line_end", ["\n", " \r\n"])
@pytest.mark.parametrize("version", PCD_HEADERS)
def test_a_text_pcd_of_any_version_keeps_its_digits(tmp_path, version, line_end):
    text = f"{PCD_HEADERS[version]}DATA ascii\n500000.13 5000000.27 1.1\n500001.01\t5000000.74  -2\n"
    (tmp_path / "a.pcd").write_bytes(text.replace("\n", line_end).encode())
    assert read(tmp_path / "a.pcd").tolist() == [[500000.13, 5000000.27, 1.1], [500001.01, 5000000.74, -2]]


@pytest.mark.parametrize("version", PCD_HEADERS)
def test_a_binary_pcd_of_any_version(tmp_path, version):
    points = np.arange(6, dtype="<f4").reshape(2, 3)
    (tmp_path / "a.pcd").write_bytes(f"{PCD_HEADERS[version]}DATA binary\n".encode() + points.tobytes())
    assert read(tmp_path / "a.pcd").tolist() == points.tolist()
