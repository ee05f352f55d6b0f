"""Reads sets from NPY, NPZ and HDF5 files. Nothing is unpickled, and sizes are checked before anything is read."""

import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from types import EllipsisType

import h5py
import numpy as np

from tfp_setflow.io.table_formats import require_few_values

ARRAY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5")
_USUAL_KEYS = ("points", "data", "xyz", "vertices", "pos", "positions", "coords", "verts")
# The names of arrays that accompany a cloud's points, and so are no sets.
_COMPANIONS = re.compile(r"normals?|colou?rs?|rgba?|faces|triangles|edges|labels?|features|indices|uvs?", re.IGNORECASE)


class _NpzMember:
    """An array in an NPZ file, whose shape is known before it is read."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive = archive
        self._name = name
        with archive.open(name) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(file)
            else:
                self.shape, _, self.dtype = np.lib.format.read_array_header_2_0(file)

    def __getitem__(self, everything: EllipsisType) -> np.ndarray:
        with self._archive.open(self._name) as file:
            return np.lib.format.read_array(file)


_StoredArrays = Mapping[str, np.memmap | _NpzMember | h5py.Dataset]  # Each is read by `array[...]`.


def read_arrays(path: Path, key: str | None) -> dict[str, np.ndarray]:
    """Float64 sets [n, D], by their name or their number in the file: "" for its only one."""
    try:
        if path.suffix.lower() == ".npy":
            return _sets({"": np.lib.format.open_memmap(path, "r")}, None)
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return _sets({name.removesuffix(".npy"): _NpzMember(archive, name) for name in archive.namelist()}, key)
        with h5py.File(path) as file:
            return _sets(_datasets(file), key)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError) as error:
        raise ValueError(f"it is damaged: {error}") from error


def one_set(rows: object) -> np.ndarray:
    """A caller's array as float64 [n, D]."""
    array = np.asarray(rows)
    if array.ndim != 2 or array.dtype.kind not in "iufbO":
        raise ValueError(f"it is {array.dtype} {list(array.shape)}, but a set is real numbers [n, D]; put it in a list")
    return array.astype(np.float64)


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    items: dict[str, h5py.HLObject] = {}
    file.visititems(items.__setitem__)
    datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
    if any(dataset.external or dataset.is_virtual for dataset in datasets.values()):
        raise ValueError("it keeps its data in other files: copy the data into it")
    return datasets


def _sets(arrays: _StoredArrays, key: str | None) -> dict[str, np.ndarray]:
    names = _chosen(arrays, key)
    require_few_values(sum(math.prod(arrays[name].shape) for name in names))
    sets = {name: np.array(arrays[name][...], np.float64) for name in names}
    if len(names) > 1:
        are_numbered = len({re.sub(r"\d", "", _leaf(name)) for name in names}) == 1
        if not are_numbered:
            warnings.warn(f"each of the arrays {', '.join(names[:4])} is read as a set; `key` picks one", stacklevel=1)
        return sets
    only = sets[names[0]]
    return {"": only} if only.ndim == 2 else {str(index): rows for index, rows in enumerate(only)}


def _chosen(arrays: _StoredArrays, key: str | None) -> list[str]:
    """The array `key`, or else those with a usual name, or else all that could be sets."""
    usable = [name for name, array in arrays.items() if array.dtype.kind in "iuf" and len(array.shape or ()) in (2, 3)]
    if key:
        names = [key] if key in usable else []
    else:
        by_usual_key = ([name for name in usable if _leaf(name).lower() == usual] for usual in _USUAL_KEYS)
        names = next(filter(None, by_usual_key), usable)
    is_mixed = len(names) > 1 and any(len(arrays[name].shape) == 3 or _is_companion(name) for name in names)
    if not names or is_mixed:
        contents = [f"{name} {array.dtype} {array.shape}".strip() for name, array in arrays.items()]
        listed = ", ".join(contents[:10]) or "nothing"
        advice = "; choose one with `key`" if len(arrays) > 1 or key else ""
        raise ValueError(f"sets are real numbers [n, D] or [sets, n, D], but it holds {listed}{advice}")
    return names


def _leaf(name: str) -> str:
    """An array's name without its groups. An HDF5 file may have a group for each set."""
    return name.rpartition("/")[2]


def _is_companion(name: str) -> bool:
    last_word = re.split(r"[_. -]", _leaf(name))[-1]
    return _COMPANIONS.fullmatch(last_word) is not None
