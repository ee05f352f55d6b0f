"""Turns what a user gave into sources, and reads them one by one.

A source is one file, one DataFrame or one array, and holds one set or several. A folder stands for the files in it.
Both `sets.read_sets` and `grouped_reading.read_grouped` go through their data with `list_sources` and `read_each`.
"""

import collections
import dataclasses
import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import pandas as pd

from tfp_setflow.io import arrays, geometry
from tfp_setflow.io.options import SET_COLUMN, ReadOptions
from tfp_setflow.io.table_formats import JSON_LINES, WORKBOOKS, is_compressed, suffix_of
from tfp_setflow.io.tables import TABLE_SUFFIXES, Table, naming

SUFFIXES = (*geometry.GEOMETRY_SUFFIXES, *arrays.ARRAY_SUFFIXES, *TABLE_SUFFIXES)
Result = TypeVar("Result")


class Source(NamedTuple):
    """One file, DataFrame or array."""

    content: object  # a Path, a DataFrame, or what should be an array [n, D]
    title: str  # for messages
    name: Hashable  # of its set, if it is one set
    is_alone: bool = True  # Otherwise its `name` also stands before the names of its sets.
    is_one_set: bool = False  # as a DataFrame in a list is, whatever the set column says

    @property
    def path(self) -> Path | None:
        return self.content if isinstance(self.content, Path) else None

    @property
    def folder(self) -> str:
        """The name of a file's folder, which may serve as the label of its sets."""
        return self.path.resolve().parent.name if self.path else ""

    def name_of(self, own_name: Hashable) -> Hashable:
        """What results call the set that has this name in the source, or "" for none."""
        if isinstance(own_name, str) and not own_name:
            return self.name
        return own_name if self.is_alone else f"{self.name}:{own_name}"

    def open_table(self, options: ReadOptions) -> tuple[Table, str | None]:
        """Its table, and the column that names the sets in it, if one does."""
        set_column = None if self.is_one_set else options.set_column
        if self.path:
            wanted = [set_column] if set_column else options.columns[:1]
            return Table.read(self.path, options, wanted), set_column
        table = Table.of(self.content, dataclasses.replace(options, set_column=set_column))
        # A DataFrame that a model is asked about may be its own sample, which names its sets in `SET_COLUMN`.
        is_question = bool(options.columns) and not options.is_for_fit and not self.is_one_set
        if is_question and SET_COLUMN in set(table.names) - set(options.columns):
            set_column = set_column or SET_COLUMN
        return table, set_column


def list_sources(data: object, without: Path | None = None) -> list[Source]:
    """`data` is a path or a DataFrame; or a list or dict of paths, of DataFrames or of arrays [n, D].

    The file `without` is passed over.
    """
    if isinstance(data, pd.DataFrame):
        return [Source(data, "the table", 0)]
    items = _items(data)
    paths = _paths(items)
    if not paths:
        if any(isinstance(item, str | os.PathLike) for item in items.values()):
            raise ValueError("sets must be all paths, or all DataFrames and arrays, but these are some of each")
        return [Source(item, f"set {name!r}", name, is_one_set=True) for name, item in items.items()]
    files = list_files(paths)
    if without:
        files = {path: name for path, name in files.items() if path.resolve() != without.resolve()}
    return [
        Source(path, str(path), name, is_alone=len(files) == 1, is_one_set=suffix_of(path) == ".xyz")
        for path, name in files.items()
    ]


def _items(data: object) -> dict[Hashable, object]:
    if isinstance(data, str | os.PathLike):
        return {0: data}
    if isinstance(data, Mapping):
        return dict(data)
    try:
        return dict(enumerate(data))  # type: ignore[arg-type]
    except TypeError:
        raise ValueError(f"sets must be a DataFrame, a list of arrays or paths, not {type(data).__name__}") from None


def _paths(items: dict[Hashable, object]) -> list[Path]:
    """None at all, unless every item is a path."""
    paths = [Path(item).expanduser() for item in items.values() if isinstance(item, str | os.PathLike)]
    return paths if len(paths) == len(items) else []


def read_each(
    sources: Sequence[Source], read: Callable[[Source], Result], options: ReadOptions, notes: list[str]
) -> Iterator[Result]:
    """Yields what `read` makes of each source that the `options` want, with its title before any error.

    Bad files are listed together at the end: in an error or, with `skip_bad_files`, in the `notes`.
    """
    if options.portion:
        sources = [source for source in sources if not source.path or options.portion.wants(source.path)]
    faults = []
    for source in sources:
        try:
            with naming(source.title):
                result = read(source)
        except ValueError as error:
            if not source.path or len(sources) == 1:
                raise
            faults.append(str(error))
        else:
            yield result
    has_good_files = len(faults) < len(sources)
    if faults and not (options.skip_bad_files and has_good_files):
        advice = "; `skip_bad_files` goes on without them" if has_good_files else ""
        raise ValueError("\n  ".join([f"{len(faults)} of {len(sources)} files cannot be read{advice}:", *faults]))
    notes += [f"Skipped {fault}" for fault in faults]


def list_files(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file, and each of a known format in a folder or below it, with the name that results give it."""
    files = {}
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        if not path.is_dir():
            files[path] = str(path) if len(paths) > 1 else path.name
            continue
        known = _data_files(path, _visible_files(path))
        if not known:
            raise ValueError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}")
        files |= {path / file: (path / file if len(paths) > 1 else file).as_posix() for file in known}
    return files


def warn_of_skipped(data: object) -> None:
    """Counts the files that `list_sources` passes over in the folders among the `data`."""
    paths = [] if isinstance(data, pd.DataFrame) else _paths(_items(data))
    for folder in filter(Path.is_dir, paths):
        files = _visible_files(folder)
        skipped = set(files) - set(_data_files(folder, files))
        known = {file for file in skipped if suffix_of(folder / file) in SUFFIXES}
        _warn_of(skipped - known, folder, "whose format is unknown")
        _warn_of(known, folder, "that are read only if they are named, or are alone there")


def _warn_of(files: Iterable[Path], folder: Path, reason: str) -> None:
    endings = collections.Counter(file.suffix.lower() or "without an ending" for file in files)
    if endings:
        counts = ", ".join(f"{count:,} {ending}" for ending, count in sorted(endings.items()))
        warnings.warn(f"skipped the files in {folder} {reason}: {counts}", stacklevel=3)


def _data_files(folder: Path, files: list[Path]) -> list[Path]:
    """Beside other data, a workbook, a log or a compressed file is more likely a note on it or a copy of it."""
    unlocked = [file for file in files if not file.name.startswith("~$")]  # Excel's lock
    known = [file for file in unlocked if suffix_of(folder / file) in SUFFIXES]
    plain = [file for file in known if not is_compressed(file) and suffix_of(file) not in WORKBOOKS + JSON_LINES]
    return plain or known


def _visible_files(folder: Path) -> list[Path]:
    """Relative to the folder, and without hidden files and those in hidden folders."""
    files = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if not file.is_dir())
    return [file for file in files if not any(part.startswith(".") for part in file.parts)]
