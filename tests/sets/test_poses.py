import numpy as np
import pytest
import tensorflow as tf
from benches import bench, moved
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import tfp_setflow as sf
from tfp_setflow.sets.normalization import Normalization

POSE = Normalization("pose", (0, 1, 2), normals=3)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([40, 600, 3000]))
def test_the_standard_pose_ignores_the_pose_and_the_order(seed, size):
    points = bench(seed, size)
    frame = POSE.of(other := moved(points, seed)[::-1])
    np.testing.assert_allclose(frame.transform(other)[::-1], POSE.of(points).transform(points), atol=1e-6)
    np.testing.assert_allclose(frame.inverse_transform(frame.transform(other)), other, atol=1e-9)
    assert np.linalg.det(frame.turn) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_the_mirror_and_the_flat_faces_lie_across_the_axes(seed):
    points = moved(bench(seed, 1000), seed)
    normals = POSE.of(points).transform(points)[:, 3:6]
    assert np.degrees(np.arccos(np.abs(normals).max(1))).max() < 2
    assert np.abs(normals[np.abs(bench(seed, 1000)[:, 3]) == 1, 0]).min() > 0.99


def test_a_graph_gives_the_same_pose():
    sets = [moved(bench(seed, size), seed) for seed, size in enumerate([300, 50])]
    ragged = tf.RaggedTensor.from_row_lengths(np.concatenate(sets), [300, 50])
    expected = np.concatenate([POSE.of(rows).transform(rows) for rows in sets])
    np.testing.assert_allclose(tf.function(POSE.apply, autograph=False)(ragged).values, expected, atol=1e-6)


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((5, 3)), np.eye(3)[:2], np.outer(range(9), [1.0, 2, 3])])
def test_a_point_or_a_line_keeps_its_shape(points):
    frame = Normalization("pose").of(points)
    np.testing.assert_allclose(pdist(frame.transform(points)) * frame.scale[0], pdist(points), atol=1e-9)


@pytest.mark.parametrize(("size", "columns"), [(2, None), (6, (0, 1, 2)), (3, (0, 1))])
def test_a_pose_needs_points_in_space(size, columns):
    with pytest.raises(ValueError, match="needs points in space"):
        sf.SetFlow(size, "independent", normalize="pose", position_columns=columns)
