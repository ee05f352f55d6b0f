from pathlib import Path

import h5py
import numpy as np
import pytest

from tfp_setflow.data import modelnet

REAL = Path(__file__).resolve().parents[3] / "shared" / "data" / "modelnet40"
SPLIT = np.array(["test", "train", "validation", "train"])
POINTS = np.random.default_rng(0).normal(size=(4, 1000, 3)).astype(np.float16)


def normalized(clouds):
    clouds = np.asarray(clouds, dtype=np.float64)
    return np.array([(cloud - cloud.mean(axis=0)) / (cloud.max() - cloud.min()) for cloud in clouds])


def parts(splits):
    return splits.train, splits.validation, splits.test


def with_shape_2(value):
    points = POINTS.copy()
    points[2] = value
    return points


def write_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.fixture
def prepared(tmp_path):
    np.savez(tmp_path / "airplane.npz", points=POINTS, split=SPLIT)
    np.savez_compressed(tmp_path / "chair.npz", points=-POINTS[:3], split=SPLIT[:3].astype("S"))
    return tmp_path


@pytest.fixture
def off_tree(tmp_path):
    """Rectangles far from the origin, 1 wide and as tall as their file's number."""
    for name, train in (("airplane", 20), ("chair", 3)):
        for number in range(1, train + 3):
            folder = tmp_path / "ModelNet40" / name / ("train" if number <= train else "test")
            folder.mkdir(parents=True, exist_ok=True)
            text = f"OFF4 1 0\n900 0 0\n901 0 0\n901 0 {number}\n900 0 {number}\n4 0 1 2 3\n"
            (folder / f"{name}_{number:04}.off").write_text(text)
            (folder / f"._{name}_{number:04}.off").write_bytes(b"\0\5")
    return tmp_path / "ModelNet40"


@pytest.fixture
def hdf5(tmp_path):
    folder = tmp_path / "modelnet40_ply_hdf5_2048"
    folder.mkdir()
    (folder / "shape_names.txt").write_text("chair\nairplane\n")
    for shard in ("train0", "train1", "test0"):
        write_h5(folder / f"ply_data_{shard}.h5", data=POINTS, label=np.uint8([[1], [0], [1], [1]]))
    return folder


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("airplane", ("airplane",)),
        (" Chair, night stand ,chair,", ("chair", "night_stand")),
        ("ALL", modelnet.CLASSES),
    ],
)
def test_parse_classes(text, classes):
    assert modelnet.parse_classes(text) == classes


@pytest.mark.parametrize(
    ("text", "message"), [("chair,airplan", "did you mean 'airplane'"), ("zzz", "bathtub, bed"), (" ,", "no class")]
)
def test_parse_classes_helps_with_mistakes(text, message):
    with pytest.raises(ValueError, match=message):
        modelnet.parse_classes(text)


@pytest.mark.parametrize("classes", ["chair", ["chair", "chair"], [], ["chiar"]])
def test_read_checks_its_classes(prepared, classes):
    with pytest.raises(ValueError, match="class"):
        modelnet.read(prepared, classes)


def test_a_wrong_folder_is_explained(tmp_path):
    (tmp_path / "ModelNet40.zip").touch()
    for name, message in (("absent", "does not exist"), (".", "holds no ModelNet40"), ("ModelNet40.zip", "is a file")):
        with pytest.raises(OSError, match=message):
            modelnet.read(tmp_path / name, ["chair"])


@pytest.mark.parametrize("layout", ["prepared", "off_tree", "hdf5"])
def test_layouts_agree_on_types_and_on_a_missing_class(request, layout):
    folder = request.getfixturevalue(layout)
    for shapes in parts(modelnet.read(str(folder), ["chair", "airplane"])):
        assert (shapes.points.dtype, shapes.labels.dtype) == (np.float32, np.int32)
        assert shapes.labels.shape == (len(shapes.points),)
        assert set(shapes.labels) == {0, 1}
        np.testing.assert_allclose(shapes.points.mean(axis=1), 0, atol=1e-5)
    with pytest.raises(FileNotFoundError, match=r"lacks lamp; it has .*chair"):
        modelnet.read(folder, ["chair", "lamp"])


def test_prepared_clouds_keep_their_split_and_follow_the_requested_order(prepared):
    splits = modelnet.read(prepared, ["chair", "airplane"])
    assert splits.source == "prepared"
    assert splits.train.labels.tolist() == [0, 1, 1]
    np.testing.assert_allclose(splits.train.points, normalized([-POINTS[1], POINTS[1], POINTS[3]]), atol=1e-6)
    np.testing.assert_allclose(splits.validation.points, normalized([-POINTS[2], POINTS[2]]), atol=1e-6)
    np.testing.assert_allclose(splits.test.points, normalized([-POINTS[0], POINTS[0]]), atol=1e-6)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"points": POINTS[..., :2]}, r"\[4, 1000, 2\]"),
        ({"points": POINTS[:, :999]}, "999 points"),
        ({"points": np.tile(POINTS, (1, 2, 1))}, "2000 points .* must agree"),
        ({"points": with_shape_2(np.nan)}, "cloud 2 holds NaN"),
        ({"points": with_shape_2([1, 2, 3])}, "cloud 2 is one repeated point"),
        ({"points": POINTS.astype(object)}, "not a readable"),
        ({"points": POINTS[:0], "split": SPLIT[:0]}, "no train shapes"),
        ({"split": SPLIT[:3]}, "4 shapes"),
        ({"split": ["train", "val", "test", "test"]}, "'val'"),
        ({"split": ["train", "train", "test", "test"]}, "no validation shapes"),
    ],
)
def test_bad_prepared_arrays_are_named(prepared, arrays, message):
    np.savez(prepared / "chair.npz", **{"points": POINTS, "split": SPLIT, **arrays})
    with pytest.raises(ValueError, match=f"chair.npz.*{message}"):
        modelnet.read(prepared, ["airplane", "chair"])


@pytest.mark.parametrize("name", ["airplane", "chair"])
def test_damaged_prepared_files_are_named(prepared, name):
    path = prepared / f"{name}.npz"
    whole = path.read_bytes()
    for damaged in (
        b"",
        b"text",
        whole[:5000],
        whole[:300] + bytes(100) + whole[400:],
        whole.replace(b"split", b"other"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{name}.npz is not a readable"):
            modelnet.read(prepared, [name])


def test_meshes_keep_the_official_test_split_and_hold_out_a_tenth(off_tree):
    splits = modelnet.read(off_tree.parent, ["airplane"])
    assert splits.source == "off"
    extents = [np.ptp(shapes.points, axis=1) for shapes in parts(splits)]
    train, validation, test = (np.round(extent[:, 2] / extent[:, 0]).tolist() for extent in extents)
    assert (sorted(train + validation), len(validation), test) == (list(range(1, 21)), 2, [21, 22])
    np.testing.assert_allclose(extents[2][:, 2], 1, atol=1e-5)


def test_meshes_do_not_depend_on_the_other_classes(off_tree):
    alone, together = modelnet.read(off_tree, ["chair"]), modelnet.read(off_tree, ["airplane", "chair"])
    for one, both in zip(parts(alone), parts(together), strict=True):
        np.testing.assert_array_equal(one.points, both.points[both.labels == 1])


def test_a_damaged_mesh_and_an_empty_split_are_named(off_tree):
    (off_tree / "chair/train/chair_0002.off").write_text("OFF\n4 1 0\n0 0 0\n")
    with pytest.raises(ValueError, match=r"chair_0002\.off"):
        modelnet.read(off_tree, ["chair"])
    (off_tree / "chair/test").rename(off_tree / "chair/other")
    with pytest.raises(ValueError, match="3 train and 0 test shapes of chair"):
        modelnet.read(off_tree, ["chair"])


def test_hdf5_is_labelled_by_its_own_names_and_rotated_upright(hdf5):
    splits = modelnet.read(hdf5.parent, ["airplane", "chair"])
    assert splits.source == "hdf5"
    assert [np.bincount(shapes.labels).tolist() for shapes in parts(splits)] == [[5, 1], [1, 1], [3, 1]]
    rotation = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
    assert np.linalg.det(rotation) == 1
    assert (rotation @ [0, 1, 0]).tolist() == [0, 0, 1]
    np.testing.assert_allclose(splits.test.points, normalized(POINTS[[0, 2, 3, 1]] @ rotation.T), atol=1e-6)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": POINTS}, "not a readable"),
        ({"data": POINTS[..., :2], "label": [0, 0, 1, 1]}, r"\[4, 1000, 2\]"),
        ({"data": with_shape_2(np.nan), "label": [0, 0, 1, 1]}, "NaN"),
        ({"data": POINTS, "label": [0, 0, 1]}, "3 values"),
        ({"data": POINTS, "label": [0, 0, 1, 2]}, "from 0 to 1"),
    ],
)
def test_bad_hdf5_arrays_are_named(hdf5, arrays, message):
    write_h5(hdf5 / "ply_data_train1.h5", **arrays)
    with pytest.raises(ValueError, match=f"ply_data_train1.h5.*{message}"):
        modelnet.read(hdf5, ["chair"])


def test_damaged_and_missing_hdf5_files_are_named(hdf5):
    path = hdf5 / "ply_data_test0.h5"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"ply_data_test0\.h5 is not a readable"):
        modelnet.read(hdf5, ["chair"])
    for name, message in (("ply_data_test0.h5", "no ply_data_test"), ("shape_names.txt", "shape_names.txt is missing")):
        (hdf5 / name).unlink()
        with pytest.raises(FileNotFoundError, match=message):
            modelnet.read(hdf5, ["chair"])


@pytest.mark.skipif(not REAL.is_dir(), reason="needs the prepared ModelNet40 clouds")
def test_real_airplanes():
    assert tuple(sorted(path.stem for path in REAL.glob("*.npz"))) == modelnet.CLASSES
    splits = modelnet.read(REAL, ["airplane"])
    assert [shapes.points.shape for shapes in parts(splits)] == [(504, 1024, 3), (56, 1024, 3), (140, 1024, 3)]
    with np.load(REAL / "airplane.npz") as stored:
        expected = normalized(stored["points"][stored["split"] == "test"])
    np.testing.assert_allclose(splits.test.points, expected, atol=1e-6)
