"""Reads more files than memory holds: a sample of their sets first, and then the rest a few files at a time.

A portion tells a reader which files to open (`wants`) and which of a file's sets to keep (`keeps`). A fit describes
its columns from the `Sample`, and writes the `Rest` to temporary files with `spilled`.
"""

import collections
import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar

import numpy as np

_SAMPLE_SHARE = 0.25  # of the megabytes that may be in memory; each part of the rest is as large
_LEAST_OF_A_CLASS = 5  # sets that the sample keeps


class Sample:
    """Keeps a random `share` of each file's sets, and the first few of every class."""

    def __init__(self, share: float) -> None:
        self.kept: dict[Path, np.ndarray] = {}
        self._share = share
        self._rng = np.random.default_rng(0)
        self._class_sizes = collections.Counter[Hashable]()

    def wants(self, path: Path) -> bool:
        return True

    def keeps(self, path: Path, labels: Sequence[Hashable]) -> np.ndarray:
        """Of a file's sets, which have these labels."""
        is_kept = self._rng.random(len(labels)) < self._share
        for index, label in enumerate(labels):
            is_kept[index] |= self._class_sizes[label] < _LEAST_OF_A_CLASS
            self._class_sizes[label] += 1
        self.kept[path] = is_kept
        return is_kept


@dataclasses.dataclass
class Rest:
    """Keeps the sets of some files that a `Sample` did not."""

    kept: dict[Path, np.ndarray]  # by the sample

    def wants(self, path: Path) -> bool:
        return path in self.kept

    def keeps(self, path: Path, labels: Sequence[Hashable]) -> np.ndarray:
        if len(labels) != len(self.kept[path]):
            raise ValueError("it changed while it was being read")
        return ~self.kept[path]


class _Sets(Protocol):
    """A `SetCollection` or a `GroupedTable`."""

    notes: list[str]
    rest: Any  # None, or a function that yields more of the same type

    @property
    def sizes(self) -> np.ndarray: ...


Sets = TypeVar("Sets", bound=_Sets)


def in_portions(files: Iterable[Path], megabytes: float, read: Callable[[Sample | Rest | None], Sets]) -> Sets:
    """All the sets, if the files are small enough. Otherwise a sample, whose `rest()` gives the others in parts."""
    file_bytes = {path: os.path.getsize(path) for path in files}
    total_bytes = sum(file_bytes.values())
    if len(file_bytes) == 1 or total_bytes <= megabytes * 1e6:
        return read(None)
    part_bytes = _SAMPLE_SHARE * megabytes * 1e6
    sample = Sample(part_bytes / total_bytes)
    found = read(sample)

    def rest() -> Iterator[Sets]:
        paths = [path for path, is_kept in sample.kept.items() if not is_kept.all()]
        part_of_file = np.cumsum([file_bytes[path] for path in paths]) // part_bytes
        for part in np.unique(part_of_file):
            members = [paths[index] for index in np.flatnonzero(part_of_file == part)]
            yield read(Rest({path: sample.kept[path] for path in members}))

    found.rest = rest
    set_count = sum(map(len, sample.kept.values()))
    found.notes.append(
        f"The files have {total_bytes / 1e6:,.0f} MB, so their {set_count:,} sets are streamed. "
        f"A sample of {len(found.sizes):,} gives the columns, the report and the reference."
    )
    return found


def spilled(parts: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Concatenates the parts' first arrays, their second arrays and so on, each in a temporary file.

    The results are mapped into memory, and their files go when they do.
    """
    with contextlib.ExitStack() as stack:
        files: list[IO[bytes]] = []
        lengths = collections.Counter[int]()
        for part in parts:
            files = files or [stack.enter_context(tempfile.TemporaryFile()) for _ in part]
            for index, array in enumerate(part):
                lengths[index] += len(array)
                if array.size:
                    files[index].write(np.ascontiguousarray(array).data)
        return [_mapped(file, part[index], lengths[index]) for index, file in enumerate(files)]


def _mapped(file: IO[bytes], like: np.ndarray, length: int) -> np.ndarray:
    shape = (length, *like.shape[1:])
    file.flush()
    if not file.tell():  # An empty file cannot be mapped.
        return np.zeros(shape, like.dtype)
    return np.asarray(np.memmap(file, like.dtype, "r", shape=shape))
