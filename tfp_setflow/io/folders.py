"""Finds the files that hold sets."""

import collections
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from tfp_setflow.io import arrays, geometry
from tfp_setflow.io.table_formats import JSON_LINES, WORKBOOKS, is_compressed, suffix_of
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
        known = _data_files(path, _visible(path))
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
        others = set(files := _visible(folder)) - set(_data_files(folder, files))
        for is_known in (False, True):
            endings = (
                file.suffix.lower() or "without an ending"
                for file in others
                if (suffix_of(folder / file) in SUFFIXES) == is_known
            )
            if skipped := ", ".join(
                f"{count:,} {ending}" for ending, count in sorted(collections.Counter(endings).items())
            ):
                reason = (
                    "that are read only if they are named, or are alone there"
                    if is_known
                    else "whose format is unknown"
                )
                warnings.warn(f"skipped the files in {folder} {reason}: {skipped}", stacklevel=2)


def _data_files(folder: Path, files: list[Path]) -> list[Path]:
    """Beside other data, a workbook, a log or a compressed file is more likely a note on it or a copy of it."""
    unlocked = [file for file in files if not file.name.startswith("~$")]  # Excel's lock
    known = [file for file in unlocked if suffix_of(folder / file) in SUFFIXES]
    return [
        file for file in known if not is_compressed(file) and suffix_of(file) not in WORKBOOKS + JSON_LINES
    ] or known


def _visible(folder: Path) -> list[Path]:
    inside = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if not file.is_dir())
    return [file for file in inside if "/." not in f"/{file.as_posix()}"]
