import numpy as np
import pytest
from scipy import stats

from tfp_setflow.io.meshes import sample_off

# A 1 x 1 square at z = 0, and a 3 x 1 rectangle at z = 1 made of two triangles.
VERTICES = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n0 0 1\n3 0 1\n3 1 1\n0 1 1\n"
FACES = "4 0 1 2 3\n3 4 5 6\n3 4 6 7\n"
MESH = f"OFF\n8 3 0\n{VERTICES}{FACES}"


def sample(tmp_path, text):
    path = tmp_path / "mesh.off"
    path.write_bytes(text.encode())
    return sample_off(path, 8000, np.random.default_rng(0))


def test_points_are_uniform_by_area_and_centred(tmp_path):
    points = sample(tmp_path, MESH)
    assert (points.shape, points.dtype) == ((8000, 3), np.float32)
    np.testing.assert_allclose(points.mean(axis=0), 0, atol=1e-4)
    points -= points.min(axis=0)
    upper = points[:, 2] > 0.5
    assert upper.mean() == pytest.approx(0.75, abs=0.02)
    for share in (points[upper, 0] / 3, points[~upper, 0], points[:, 1]):
        assert stats.kstest(share, "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    "text",
    [
        MESH.replace("OFF\n", "OFF"),
        MESH.replace("\n", "\r\n"),
        MESH.replace("OFF\n", "# made for a test\nOFF\n\n# counts\n"),
        "\ufeff" + MESH.rstrip(),
    ],
    ids=["fused header", "CRLF", "comments", "byte order mark"],
)
def test_spellings_of_one_mesh_agree(tmp_path, text):
    np.testing.assert_array_equal(sample(tmp_path, text), sample(tmp_path, MESH))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<html>", "starts with '<html>'"),
        (MESH.removesuffix("3 4 6 7\n"), "8 vertices and 3 faces, but 10 lines"),
        (MESH.replace("3 4 5 6", "3 4 5"), "cut short"),
        (MESH.replace("3 0 1\n", "3 nan 1\n"), "NaN"),
        (MESH.replace("3 4 6 7", "3 4 6 8"), "index"),
        (MESH.replace("3 0 1\n", "3 x 1\n"), "'x'"),
        (f"OFF\n8 0 0\n{VERTICES}", "no surface"),
        (f"OFF\n8 1 0\n{VERTICES}2 0 1\n", "no surface"),
        ("OFF\n3 1 0\n0 0 0\n.1 .2 .7\n.3 .6 2.1\n3 0 1 2\n", "surface area"),
    ],
)
def test_damaged_meshes_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"mesh.off .*{message}"):
        sample(tmp_path, text)


def test_every_truncation_is_an_error(tmp_path):
    for length in range(len(MESH.rstrip())):
        with pytest.raises(ValueError, match=r"mesh\.off"):
            sample(tmp_path, MESH[:length])
