"""Writes tables and sets, atomically and at full precision. The ending of a path gives the format.

Tables go to CSV, TSV or Parquet. Sets may also go to NPZ or HDF5, or one to a file in a format of clouds.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow

from tfp_setflow.columns.numerals import TEXT, is_numeral
from tfp_setflow.columns.positions import COLOURS, standard_name
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.io.delimited import guarded
from tfp_setflow.io.headers import COMMENT, is_comma_numeral
from tfp_setflow.io.ply import ply_content
from tfp_setflow.io.sets import SetCollection

RESULT_SUFFIXES = (".csv", ".tsv", ".parquet")
_MANY_SETS = (*RESULT_SUFFIXES, ".npz", ".h5", ".hdf5")
_ONE_SET = (".ply", ".obj", ".xyz", ".npy")
_GREY = np.array([170, 170, 170])
_RED = np.array([230, 0, 0])
_TINTED_P_VALUES = (0.05, 0.002)  # at which a point starts to turn red, and is fully red


def require_suffix(path: Path, known: Sequence[str]) -> None:
    if path.suffix.lower() not in known:
        raise ValueError(f"cannot write {path}: the name must end in one of {', '.join(known)}")


def write_table(path: Path, table: pd.DataFrame) -> None:
    require_suffix(path, RESULT_SUFFIXES)
    with atomic_write(path) as temporary:
        if path.suffix.lower() == ".parquet":
            table.apply(_of_one_type).to_parquet(temporary, index=False)
        else:
            separator = "\t" if path.suffix.lower() == ".tsv" else ","
            temporary.write_text(as_text(table, separator), "utf-8", newline="")


def _of_one_type(cells: pd.Series) -> pd.Series:
    """As text if Parquet has no type for all the cells, as for whole numbers past 64 bits."""
    if cells.dtype != object:
        return cells
    try:
        pyarrow.array(cells, from_pandas=True)
    except (pyarrow.ArrowException, OverflowError):
        return cells.astype(TEXT)
    return cells


def as_text(table: pd.DataFrame, separator: str = ",") -> str:
    """CSV or TSV that `delimited.read_cells` reads back cell for cell, and in which no text runs as a formula."""
    # The reader finds the separator by itself, so whatever it would try sooner stands in quotes.
    marks = "\t" if separator == "\t" else "\t;|,"
    if table.shape[1] == 1:
        marks = "\t;|, "
    needs_quotes = re.compile(rf'["\r\n{marks}]|^\s|\s$')

    def written(text: str) -> str:
        safe = guarded(text)
        return _quoted(safe) if needs_quotes.search(safe) else safe

    names = [str(name) for name in table.columns]
    if any(is_numeral(name) or COMMENT.match(name) for name in names):  # They would pass for a row or a comment.
        header = [_quoted(guarded(name) + (" " if is_comma_numeral(name) else "")) for name in names]
    else:
        header = list(map(written, names))
    columns = [_texts(cells, written) for _, cells in table.items()]
    lines = map(separator.join, itertools.chain([header], zip(*columns, strict=True)))
    # An empty line would be passed over.
    return "".join(f"{line}\r\n" if line.strip(separator) else f'""{line}\r\n' for line in lines)


def _texts(cells: pd.Series, written: Callable[[str], str]) -> list[str]:
    """With "" in gaps."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return np.where(cells.isna(), "", cells.to_numpy().astype(str)).tolist()
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)  # Whole numbers beside a gap would become floats.
    codes, distinct = pd.factorize(cells.astype(TEXT).mask(cells.isna()))
    return np.array([*map(written, distinct), ""], object)[codes].tolist()


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def set_paths(path: Path, count: int, columns: Sequence[str]) -> list[Path]:
    """The files that `write_sets` will write: numbered ones, if the format holds only one set."""
    require_suffix(path, (*_ONE_SET, *_MANY_SETS))
    suffix = path.suffix.lower()
    has_position = set("xyz") <= set(map(standard_name, columns))
    if suffix in (".ply", ".obj", ".xyz") and len(columns) != 3 and not (has_position and suffix == ".ply"):
        other = ".ply" if has_position else ".csv"
        raise ValueError(f"cannot write {path}: that format holds 3 columns, not {len(columns)}; write a {other}")
    if count == 1 or suffix in _MANY_SETS:
        return [path]
    return [path.with_stem(name) for name in _numbered(path.stem, count)]


def _numbered(stem: str, count: int) -> list[str]:
    """Names that sort in their order, such as set_01 to set_12."""
    width = len(str(count))
    return [f"{stem}_{number:0{width}}" for number in range(1, count + 1)]


def sets_as_table(
    names: Sequence[object], sets: Sequence[np.ndarray], columns: Sequence[str], set_column: str
) -> pd.DataFrame:
    table = pd.DataFrame(np.concatenate(sets), columns=columns)
    table.insert(0, set_column, pd.Series(names).repeat(list(map(len, sets))).array)
    return table


def write_sets(path: Path, table: pd.DataFrame) -> list[Path]:
    """The table's first column names each row's set. Returns the files."""
    columns = list(table.columns[1:])
    values = table.iloc[:, 1:].to_numpy()
    rows_by_set = table.groupby(table.iloc[:, 0].to_numpy(), sort=False).indices
    sets = [values[rows] for rows in rows_by_set.values()]
    paths = set_paths(path, len(sets), columns)
    if path.suffix.lower() in RESULT_SUFFIXES:
        write_table(path, table)
    elif path.suffix.lower() in _MANY_SETS:
        _write_arrays(path, sets)
    else:
        for set_path, rows in zip(paths, sets, strict=True):
            _write_cloud(set_path, rows, columns)
    return paths


def _write_arrays(path: Path, sets: list[np.ndarray]) -> None:
    arrays = dict(zip(_numbered("set", len(sets)), sets, strict=True))  # A user's own name may hold a slash.
    with atomic_write(path) as temporary, temporary.open("w+b") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, allow_pickle=False, **arrays)
        else:
            with h5py.File(file, "w") as store:
                store.update(arrays)


def write_scored_clouds(path: Path, sets: SetCollection, scores: pd.DataFrame) -> list[Path]:
    """A PLY file for each set, in their order. Points are grey, and turn red as their `p_value` falls."""
    names = list(map(standard_name, sets.columns))
    position_columns = [0, 1, 2] if len(names) == 3 else [names.index(axis) for axis in "xyz"]
    positions = np.concatenate(sets.arrays)[:, position_columns]
    redness = np.interp(-np.log(scores["p_value"]), -np.log(_TINTED_P_VALUES), [0, 1])[:, None]
    colours = np.round((1 - redness) * _GREY + redness * _RED)
    properties = scores[["p_value", "score", "log_prob"]]
    clouds = np.split(np.hstack([positions, colours, properties]), np.cumsum(sets.sizes)[:-1])
    paths = set_paths(path, len(clouds), "xyz")
    for set_path, points in zip(paths, clouds, strict=True):
        _write_cloud(set_path, points, [*"xyz", *COLOURS, *properties.columns])
    return paths


def _write_cloud(path: Path, points: np.ndarray, columns: Sequence[str]) -> None:
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, points)
        elif path.suffix.lower() == ".ply":
            file.write(ply_content(points, "xyz" if len(columns) == 3 else columns))
        else:
            keyword = "v " if path.suffix.lower() == ".obj" else ""
            np.savetxt(file, points, keyword + "%.17g %.17g %.17g")
