import numpy as np
import pytest
from matplotlib.image import imread

from tfp_setflow.plots.clouds import plot_cloud_rows


def sphere(count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def pixels(axes):
    axes.figure.draw_without_rendering()
    return axes.transData.transform(axes.collections[0].get_offsets())


def test_rows_are_labelled_and_may_differ_in_length(tmp_path):
    figure = plot_cloud_rows({"real": np.stack([sphere(256)] * 2), "10,000 points": [sphere(10_000)]})
    assert [text.get_text() for text in figure.texts] == ["real", "10,000 points"]
    assert [len(pixels(axes)) for axes in figure.axes] == [256, 256, 10_000]
    assert figure.axes[0].collections[0].get_sizes() > figure.axes[2].collections[0].get_sizes()
    assert not any(axes.axison for axes in figure.axes)
    assert figure.canvas.manager is None  # pyplot does not hold it
    figure.savefig(tmp_path / "clouds.png")
    assert (imread(tmp_path / "clouds.png")[..., :3].min(axis=-1) < 0.9).mean() > 0.1


def test_spheres_are_round_share_a_scale_and_fill_the_panel():
    large, small = plot_cloud_rows({"large": [sphere(2000)], "small": [sphere(2000) / 2]}).axes
    width, height = np.ptp(pixels(large), axis=0)
    assert width == pytest.approx(height, rel=0.01)
    np.testing.assert_allclose(np.ptp(pixels(small), axis=0), [width / 2, height / 2])
    assert 0.9 < width / large.bbox.width < 1


def test_z_points_up():
    (axes,) = plot_cloud_rows({"pole": [np.outer(np.linspace(0, 1, 20), [0, 0, 1])]}).axes
    by_height = pixels(axes)[np.argsort(axes.collections[0].get_array().data)]
    assert np.ptp(by_height[:, 0]) < 1e-6
    assert (np.diff(by_height[:, 1]) > 0).all()


def test_a_stray_point_does_not_shrink_the_shapes():
    clean, _ = plot_cloud_rows({"samples": [sphere(256), np.vstack([sphere(256), [500, 0, 0]])]}).axes
    assert np.ptp(pixels(clean)[:, 0]) > 0.75 * clean.bbox.width


def test_a_single_point_is_drawn():
    (axes,) = plot_cloud_rows({"one": [np.zeros((1, 3))]}).axes
    assert axes.bbox.contains(*pixels(axes)[0])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({}, "rows is empty"),
        ({"real": []}, "row 'real' is empty"),
        ({"real": [np.ones((5, 2))]}, r"row 'real' has shape \[5, 2\]"),
        ({"real": [np.ones((0, 3))]}, r"shape \[0, 3\]"),
        ({"real": [np.eye(3), np.eye(3) * np.nan]}, "cloud 1 of row 'real' holds NaN"),
    ],
)
def test_bad_rows_are_explained(rows, message):
    with pytest.raises(ValueError, match=message):
        plot_cloud_rows(rows)
