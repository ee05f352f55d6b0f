"""Finds the files that hold sets."""

import collections
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from tfp_setflow.io import arrays, geometry
from tfp_setflow.io.tables import TABLE_SUFFIXES, naming

SUFFIXES = (*geometry.GEOMETRY_SUFFIXES, *arrays.ARRAY_SUFFIXES, *TABLE_SUFFIXES)
Read = TypeVar("Read")


def list_files(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file, and each of a known format in a folder or below it, with the name that results give it."""
    files = {}
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        if not path.is_dir():
            files[path] = str(path) if len(paths) > 1 else path.name
            continue
        known = [file for file in _visible(path) if file.suffix.lower() in SUFFIXES]
        if not known:
            raise ValueError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}")
        files |= {path / file: (path / file if len(paths) > 1 else file).as_posix() for file in known}
    return files


def each_read(files: Collection[Path], read: Callable[[Path], Read], skips: bool, notes: list[str]) -> Iterator[Read]:
    """What each file holds. At the end it lists every bad one: in an error or, if it `skips` them, in the notes."""
    faults = []
    for path in files:
        try:
            with naming(path):
                own = read(path)
        except ValueError as error:
            faults.append(str(error))
        else:
            yield own
    if len(files) == len(faults) == 1:
        raise ValueError(faults[0])
    if faults and not (skips and len(faults) < len(files)):
        advice = "; `skip_bad_files` goes on without them" * (len(faults) < len(files))
        raise ValueError("\n  ".join([f"{len(faults)} of {len(files)} files cannot be read{advice}:", *faults]))
    notes += [f"Skipped {fault}" for fault in faults]


def warn_of_skipped(paths: Sequence[Path]) -> None:
    for folder in filter(Path.is_dir, paths):
        endings = collections.Counter(file.suffix.lower() or "without an ending" for file in _visible(folder))
        if skipped := [f"{count:,} {ending}" for ending, count in sorted(endings.items()) if ending not in SUFFIXES]:
            warnings.warn(f"skipped the files in {folder} whose format is unknown: {', '.join(skipped)}", stacklevel=2)


def _visible(folder: Path) -> list[Path]:
    inside = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if not file.is_dir())
    return [file for file in inside if "/." not in f"/{file.as_posix()}"]
