import numpy as np
import pytest

from tfp_setflow.data import modelnet, procedural


@pytest.fixture(scope="module")
def splits():
    return procedural.generate(procedural.CLASSES)


def clouds_of(shapes, name):
    return shapes.points[shapes.labels == procedural.CLASSES.index(name)]


def test_splits_are_sized_typed_and_normalised(splits):
    assert splits.source == "procedural"
    assert set(procedural.CLASSES) == {"airplane", "chair", "lamp", "table"} < set(modelnet.CLASSES)
    for shapes, count in ((splits.train, 256), (splits.validation, 32), (splits.test, 64)):
        assert shapes.points.shape == (4 * count, 1024, 3)
        assert (shapes.points.dtype, shapes.labels.dtype) == (np.float32, np.int32)
        assert np.bincount(shapes.labels).tolist() == [count] * 4
        np.testing.assert_allclose(shapes.points.mean(axis=1), 0, atol=1e-5)
        np.testing.assert_allclose(np.ptp(shapes.points, axis=(1, 2)), 1, atol=1e-5)


def test_no_shape_repeats(splits):
    points = np.concatenate([splits.train.points, splits.validation.points, splits.test.points])
    assert len(np.unique(points[:, 0], axis=0)) == len(points)


def test_shapes_stand_upright(splits):
    assert (clouds_of(splits.test, "airplane").std(axis=1).argmin(axis=1) == 2).all()
    assert np.mean(clouds_of(splits.test, "lamp").std(axis=1).argmax(axis=1) == 2) > 0.95
    assert np.mean(np.median(clouds_of(splits.test, "table")[..., 2], axis=1) > 0) > 0.9  # Most area is in the top.
    for chair in clouds_of(splits.test, "chair"):
        assert chair[chair[:, 2].argmax(), 1] > 0  # The highest point is on the back.


@pytest.mark.parametrize("name", procedural.CLASSES)
def test_proportions_vary(splits, name):
    extents = np.ptp(clouds_of(splits.test, name), axis=1)
    assert np.log(extents[:, 0] / extents[:, 2]).std() > 0.08


def test_a_class_depends_only_on_the_seed(splits):
    np.testing.assert_array_equal(procedural.generate(["lamp"]).test.points, clouds_of(splits.test, "lamp"))
    assert not np.allclose(procedural.generate(["lamp"], seed=1).test.points, clouds_of(splits.test, "lamp"))


@pytest.mark.parametrize(
    ("classes", "seed", "message"),
    [
        (["chair", "sofa"], 0, "airplane, chair, lamp, table, but not for 'sofa'.*real"),
        ("chair", 0, "distinct names"),
        ([], 0, "distinct names"),
        (["chair"], -1, "seed is -1"),
    ],
)
def test_bad_arguments_are_explained(classes, seed, message):
    with pytest.raises(ValueError, match=message):
        procedural.generate(classes, seed)
