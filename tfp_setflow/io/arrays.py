"""Reads sets from NPY, NPZ and HDF5 files. Nothing is unpickled."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfp_setflow.io.tables import require_few_values

ARRAY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5")
_USUAL_KEYS = ("points", "data", "xyz", "vertices")


def read_arrays(path: Path, key: str | None) -> dict[str, np.ndarray]:
    """Float64 sets [n, D], by their place in the file: "" for its only one."""
    try:
        if path.suffix.lower() == ".npy":
            return _sets({"": np.lib.format.open_memmap(path, "r")}, None)
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return _sets({name.removesuffix(".npy"): _Member(archive, name) for name in archive.namelist()}, key)
        with h5py.File(path) as file:
            found: dict[str, Any] = {}
            file.visititems(lambda name, item: found.update({name: item}) if isinstance(item, h5py.Dataset) else None)
            if any(dataset.external or dataset.is_virtual for dataset in found.values()):
                raise ValueError("it keeps its data in other files: copy the data into it")
            return _sets(found, key)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError) as error:
        raise ValueError(f"it is damaged: {error}") from error


class _Member:
    """An array in an NPZ file, whose shape is known before it is read."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        with archive.open(name) as file:
            is_first = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
            self.shape, _, self.dtype = read(file)

    def __getitem__(self, everything: Any) -> np.ndarray:
        with self._archive.open(self._name) as file:
            return np.lib.format.read_array(file)


def _sets(arrays: dict[str, Any], key: str | None) -> dict[str, np.ndarray]:
    usable = {
        name: each for name, each in arrays.items() if each.dtype.kind in "iuf" and len(each.shape or ()) in (2, 3)
    }
    chosen = [key] if key else [name for name in _USUAL_KEYS if name in usable][:1] or list(usable)
    is_mixed = len(chosen) > 1 and any(len(usable[name].shape) == 3 for name in chosen)
    if not chosen or not set(chosen) <= set(usable) or is_mixed:
        listed = ", ".join(f"{name} {each.dtype} {each.shape}".strip() for name, each in list(arrays.items())[:10])
        advice = "; choose one with --key" * (len(arrays) > 1 or bool(key))
        raise ValueError(f"sets are real numbers [n, D] or [sets, n, D], but it holds {listed or 'nothing'}{advice}")
    require_few_values(sum(math.prod(usable[name].shape) for name in chosen))
    values = {name: np.array(usable[name][...], np.float64) for name in chosen}
    if len(chosen) > 1:
        return values
    (only,) = values.values()
    return {"": only} if only.ndim == 2 else {str(index): each for index, each in enumerate(only)}
