"""Writes tables and sets, atomically and at full precision."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow

from tfp_setflow.columns.numerals import TEXT, is_numeral
from tfp_setflow.columns.positions import COLOURS, standard_name
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.io.delimited import guarded
from tfp_setflow.io.headers import COMMENT
from tfp_setflow.io.ply import ply_content
from tfp_setflow.io.sets import SetCollection

RESULT_SUFFIXES = (".csv", ".tsv", ".parquet")
_MANY_SETS, _ONE_SET = (*RESULT_SUFFIXES, ".npz", ".h5", ".hdf5"), (".ply", ".obj", ".xyz", ".npy")
_GREY, _RED, _FIRST_AND_LAST_TINT = np.array([170, 170, 170]), np.array([230, 0, 0]), (0.05, 0.002)  # p-values


def require_suffix(path: Path, known: Sequence[str]) -> None:
    if path.suffix.lower() not in known:
        raise ValueError(f"cannot write {path}: the name must end in one of {', '.join(known)}")


def write_table(path: Path, table: pd.DataFrame) -> None:
    require_suffix(path, RESULT_SUFFIXES)
    with atomic_write(path) as temporary:
        if path.suffix.lower() == ".parquet":
            table.apply(_of_one_type).to_parquet(temporary, index=False)
        else:
            temporary.write_text(as_text(table, "\t" if path.suffix.lower() == ".tsv" else ","), "utf-8", newline="")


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
    marks = "\t;|, " if table.shape[1] == 1 else "\t" if separator == "\t" else "\t;|,"
    needs_quotes = re.compile(rf'["\r\n{marks}]|^\s|\s$')

    def written(text: str) -> str:
        safe = guarded(text)
        return _quoted(safe) if needs_quotes.search(safe) else safe

    names = [str(name) for name in table.columns]
    if any(is_numeral(name) or COMMENT.match(name) for name in names):  # They would pass for a row or a comment.
        header = [_quoted(guarded(name)) for name in names]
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
    suffix, has_position = path.suffix.lower(), set("xyz") <= set(map(standard_name, columns))
    if suffix in (".ply", ".obj", ".xyz") and len(columns) != 3 and not (has_position and suffix == ".ply"):
        other = ".ply" if has_position else ".csv"
        raise ValueError(f"cannot write {path}: that format holds 3 columns, not {len(columns)}; write a {other}")
    if count == 1 or suffix in _MANY_SETS:
        return [path]
    return [path.with_stem(f"{path.stem}_{index + 1:0{len(str(count))}}") for index in range(count)]


def sets_as_table(
    names: Sequence[Any], sets: Sequence[np.ndarray], columns: Sequence[str], set_column: str
) -> pd.DataFrame:
    table = pd.DataFrame(np.concatenate(sets), columns=columns)
    table.insert(0, set_column, pd.Series(names).repeat(list(map(len, sets))).array)
    return table


def write_sets(path: Path, table: pd.DataFrame) -> list[Path]:
    """The table's first column names each row's set. Returns the files."""
    suffix, values = path.suffix.lower(), table.iloc[:, 1:].to_numpy()
    sets = [values[rows] for rows in table.groupby(table.iloc[:, 0].to_numpy(), sort=False).indices.values()]
    paths = set_paths(path, len(sets), columns := list(table.columns[1:]))
    if suffix in RESULT_SUFFIXES:
        write_table(path, table)
    elif suffix in _MANY_SETS:
        # Numbered, since a user's name may hold a slash.
        arrays = {f"set_{index + 1:0{len(str(len(sets)))}}": rows for index, rows in enumerate(sets)}
        with atomic_write(path) as temporary, temporary.open("w+b") as file:
            if suffix == ".npz":
                np.savez(file, allow_pickle=False, **arrays)
            else:
                with h5py.File(file, "w") as store:
                    store.update(arrays)
    else:
        for own, rows in zip(paths, sets, strict=True):
            _write_cloud(own, rows, columns)
    return paths


def write_scored_clouds(path: Path, sets: SetCollection, scores: pd.DataFrame) -> list[Path]:
    """A PLY file for each set, in their order. Points are grey, and turn red as their `p_value` falls."""
    names = list(map(standard_name, sets.columns))
    positions = np.concatenate(sets.arrays)[:, [0, 1, 2] if len(names) == 3 else list(map(names.index, "xyz"))]
    oddness = np.interp(-np.log(scores["p_value"]), -np.log(_FIRST_AND_LAST_TINT), [0, 1])[:, None]
    colours, kept = np.round((1 - oddness) * _GREY + oddness * _RED), scores[["p_value", "score", "log_prob"]]
    parts = np.split(np.hstack([positions, colours, kept]), np.cumsum(sets.sizes)[:-1])
    for own, rows in zip(paths := set_paths(path, len(parts), "xyz"), parts, strict=True):
        _write_cloud(own, rows, [*"xyz", *COLOURS, *kept.columns])
    return paths


def _write_cloud(path: Path, points: np.ndarray, columns: Sequence[str]) -> None:
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, points)
        elif path.suffix.lower() == ".ply":
            file.write(ply_content(points, "xyz" if len(columns) == 3 else columns))
        else:
            np.savetxt(file, points, "v " * (path.suffix.lower() == ".obj") + "%.17g %.17g %.17g")
