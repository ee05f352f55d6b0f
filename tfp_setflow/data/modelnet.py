"""Reads ModelNet40 from any of three layouts: prepared clouds, the official meshes, or the HDF5 release.

Each gives normalised clouds with z up. The official layouts have no validation shapes, so a tenth of each class's
training shapes is held out, the same ones in every run.
"""

import difflib
import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
import tqdm

from tfp_setflow.data import protocol
from tfp_setflow.data.shapes import Shapes, Source, Splits, join_classes

__all__ = ["CLASSES", "Shapes", "Splits", "parse_classes", "read"]

CLASSES = (
    "airplane", "bathtub", "bed", "bench", "bookshelf", "bottle", "bowl", "car", "chair", "cone",
    "cup", "curtain", "desk", "door", "dresser", "flower_pot", "glass_box", "guitar", "keyboard", "lamp",
    "laptop", "mantel", "monitor", "night_stand", "person", "piano", "plant", "radio", "range_hood", "sink",
    "sofa", "stairs", "stool", "table", "tent", "toilet", "tv_stand", "vase", "wardrobe", "xbox",
)  # fmt: skip

_SPLITS = ("train", "validation", "test")
_POINTS_PER_MESH = 4096  # All 40 classes then take 0.6 GB.
_VALIDATION_SHARE = 0.1

_ClassClouds = Sequence[np.ndarray]  # one class's train, validation and test clouds


def parse_classes(text: str) -> tuple[str, ...]:
    """Turns a class, a comma-separated list of classes or "all" into class names."""
    names = ["_".join(part.lower().split()) for part in text.split(",") if part.strip()]
    expanded: list[str] = []
    for name in names:
        expanded += CLASSES if name == "all" else [name]
    classes = tuple(dict.fromkeys(expanded))
    _check_classes(classes)
    return classes


def read(data_dir: str | os.PathLike[str], classes: Sequence[str]) -> Splits:
    """Reads and normalises the shapes of `classes`, from whichever layout `data_dir` holds."""
    _check_classes(classes)
    folder, source = _find_layout(Path(data_dir).expanduser())
    reader = {"prepared": _read_prepared, "off": _read_off, "hdf5": _read_hdf5}[source]
    return join_classes(reader(folder, classes), source)


def _check_classes(classes: Sequence[str]) -> None:
    if isinstance(classes, str) or len(set(classes)) != len(classes):
        raise ValueError(f"classes is {classes!r}, but must list distinct names, such as ('airplane', 'chair')")
    if not classes:
        raise ValueError("no class was given: name one, such as 'airplane', a comma-separated list, or 'all'")
    for name in classes:
        if name not in CLASSES:
            close = " or ".join(map(repr, difflib.get_close_matches(name, CLASSES)))
            hint = f"did you mean {close}?" if close else f"the classes are {', '.join(CLASSES)}"
            raise ValueError(f"{name!r} is not a ModelNet40 class: {hint}")


def _find_layout(data_dir: Path) -> tuple[Path, Source]:
    layouts = "<class>.npz files, the ModelNet40/<class>/{train,test}/*.off tree, or ply_data_{train,test}*.h5 files"
    if not data_dir.exists():
        raise FileNotFoundError(f"the data folder {data_dir} does not exist: give a folder that holds {layouts}")
    if not data_dir.is_dir():
        raise NotADirectoryError(f"{data_dir} is a file: give a folder that holds {layouts}, unpacking any archive")
    for folder in (data_dir, data_dir / "ModelNet40", data_dir / "modelnet40_ply_hdf5_2048"):
        if any((folder / f"{name}.npz").exists() for name in CLASSES):
            return folder, "prepared"
        if any(_list(folder / name, "*/*.off") for name in CLASSES):
            return folder, "off"
        if _list(folder, "ply_data_*.h5"):
            return folder, "hdf5"
    raise FileNotFoundError(f"{data_dir} holds no ModelNet40 data: give a folder that holds {layouts}")


def _read_prepared(folder: Path, classes: Sequence[str]) -> list[_ClassClouds]:
    _require_classes(folder, classes, [name for name in CLASSES if (folder / f"{name}.npz").exists()])
    paths = [folder / f"{name}.npz" for name in classes]
    clouds = [_read_npz(path) for path in paths]
    _require_one_size(paths, [train for train, _, _ in clouds])
    return clouds


def _read_npz(path: Path) -> _ClassClouds:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                points = archive["points"]
                split = archive["split"].astype(str)
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a readable .npz with `points` and `split`: {error}") from error
    points = _normalize_stored(points, path)
    if split.shape != (len(points),):
        raise ValueError(f"{path}: `split` has shape {list(split.shape)}, but there are {len(points)} shapes")
    unknown = sorted(set(split.tolist()) - set(_SPLITS))
    if unknown:
        raise ValueError(f"{path}: `split` holds {unknown[0]!r}, but may only hold {', '.join(_SPLITS)}")
    for name in _SPLITS:
        if name not in split:
            raise ValueError(f"{path} has no {name} shapes; each of {', '.join(_SPLITS)} needs at least one")
    return [points[split == name] for name in _SPLITS]


def _read_off(folder: Path, classes: Sequence[str]) -> list[_ClassClouds]:
    from tfp_setflow.io import meshes  # trimesh is slow to import, and checking a flag should not wait for it.

    _require_classes(folder, classes, [name for name in CLASSES if (folder / name).is_dir()])
    files = {name: [_list(folder / name / split, "*.off") for split in ("train", "test")] for name in classes}
    for name, (train, test) in files.items():
        _require_shapes(folder, name, len(train), len(test))

    def sample(paths: list[Path]) -> np.ndarray:
        clouds = []
        for path in paths:
            clouds.append(meshes.sample_off(path, _POINTS_PER_MESH, _rng_for(path.name)))
            progress.update()
        return protocol.normalize(np.stack(clouds))

    total = sum(len(train) + len(test) for train, test in files.values())
    with tqdm.tqdm(total=total, desc="Sampling meshes", unit="mesh") as progress:
        return [(*_hold_out(name, sample(train)), sample(test)) for name, (train, test) in files.items()]


def _read_hdf5(folder: Path, classes: Sequence[str]) -> list[_ClassClouds]:
    names_path = folder / "shape_names.txt"
    if not names_path.exists():
        raise FileNotFoundError(f"{names_path} is missing: it must list the class of each label, one a line")
    names = names_path.read_text(encoding="utf-8-sig", errors="replace").split()
    _require_classes(names_path, classes, names)

    def collect(split: str) -> tuple[list[Path], list[np.ndarray], np.ndarray]:
        paths = _list(folder, f"ply_data_{split}*.h5")
        if not paths:
            raise FileNotFoundError(f"{folder} has no ply_data_{split}*.h5: both train and test files are needed")
        shards = [_read_h5(path, len(names)) for path in paths]
        return paths, [points for points, _ in shards], np.concatenate([labels for _, labels in shards])

    train_paths, train_shards, train_labels = collect("train")
    test_paths, test_shards, test_labels = collect("test")
    _require_one_size(train_paths + test_paths, train_shards + test_shards)
    all_train = np.concatenate(train_shards)
    all_test = np.concatenate(test_shards)
    clouds: list[_ClassClouds] = []
    for name in classes:
        train = all_train[train_labels == names.index(name)]
        test = all_test[test_labels == names.index(name)]
        _require_shapes(folder, name, len(train), len(test))
        clouds.append((*_hold_out(name, train), test))
    return clouds


def _read_h5(path: Path, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        with h5py.File(path, "r") as file:
            points = np.asarray(file["data"])
            labels = np.asarray(file["label"]).ravel()
    except (OSError, KeyError) as error:
        raise ValueError(f"{path} is not a readable HDF5 file with `data` and `label`: {error}") from error
    points = _normalize_stored(points, path, y_up=True)
    if len(labels) != len(points) or not np.isin(labels, np.arange(class_count)).all():
        raise ValueError(
            f"{path}: `label` must give each of {len(points)} shapes a line of shape_names.txt, from 0 to "
            f"{class_count - 1}, but holds {len(labels)} values among {np.unique(labels).tolist()}"
        )
    return points, labels


def _normalize_stored(points: np.ndarray, path: Path, y_up: bool = False) -> np.ndarray:
    if points.ndim != 3 or points.shape[2] != 3 or points.dtype.kind not in "fiu":
        raise ValueError(f"{path} holds {points.dtype} {list(points.shape)}, but must hold numbers [shapes, points, 3]")
    if points.shape[1] < protocol.TEST_SET_SIZE:
        raise ValueError(f"{path} has {points.shape[1]} points a shape, but a test draws {protocol.TEST_SET_SIZE}")
    if y_up:
        # A quarter turn about x; swapping y and z would mirror the shape.
        points = np.stack([points[..., 0], -points[..., 2].astype(np.float32), points[..., 1]], axis=-1)
    try:
        return protocol.normalize(points)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _hold_out(name: str, clouds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits a class's official training shapes into train and validation, the same way in every run."""
    held_out = _rng_for(name).permutation(len(clouds)) < max(1, round(_VALIDATION_SHARE * len(clouds)))
    return clouds[~held_out], clouds[held_out]


def _require_classes(where: Path, classes: Sequence[str], present: Sequence[str]) -> None:
    missing = [name for name in classes if name not in present]
    if missing:
        raise FileNotFoundError(f"{where} lacks {', '.join(missing)}; it has {', '.join(present) or 'no classes'}")


def _require_shapes(folder: Path, name: str, train: int, test: int) -> None:
    if train < 2 or test < 1:
        raise ValueError(f"{folder} has {train} train and {test} test shapes of {name}, but needs at least 2 and 1")


def _require_one_size(paths: Sequence[Path], clouds: Sequence[np.ndarray]) -> None:
    for path, points in zip(paths, clouds, strict=True):
        if points.shape[1] != clouds[0].shape[1]:
            raise ValueError(
                f"{path} has {points.shape[1]} points a shape and {paths[0]} has {clouds[0].shape[1]}; they must agree"
            )


def _list(folder: Path, pattern: str) -> list[Path]:
    # Archives made on macOS carry a hidden `._` twin of each file.
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _rng_for(name: str) -> np.random.Generator:
    # Seeding by name keeps a class's shapes the same whatever else is read.
    return np.random.default_rng(zlib.crc32(os.fsencode(name)))
