"""Gathers sets from a user's files and folders, in any format that holds them."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_setflow.io import arrays, geometry
from tfp_setflow.io.delimited import folded, unified
from tfp_setflow.io.options import FOLDER, Layout
from tfp_setflow.io.tables import (
    TABLE_SUFFIXES,
    Table,
    TextFormat,
    default_names,
    naming,
    require_few_values,
    require_readable_size,
)

SUFFIXES = (*geometry.GEOMETRY_SUFFIXES, *arrays.ARRAY_SUFFIXES, *TABLE_SUFFIXES)


@dataclasses.dataclass(frozen=True)
class Reading:
    """What to do about imperfect files."""

    text_format: TextFormat = dataclasses.field(default_factory=TextFormat)
    drop_gaps: bool = False
    skip_bad_files: bool = False


@dataclasses.dataclass(frozen=True)
class NamedSet:
    name: str
    rows: np.ndarray  # float64 [n, D], finite
    places: np.ndarray  # of each row among its file's rows or its array's, from 1
    label: str | None = None


@dataclasses.dataclass
class Gathered:
    layout: Layout  # with the columns that were found, if none were asked for
    sets: list[NamedSet] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)  # of what was left out


def list_files(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file, and each of a known format in a folder or below it, with the name that results give it."""
    files = {}
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        if not path.is_dir():
            files[path] = str(path) if len(paths) > 1 else path.name
            continue
        inside = (file.relative_to(path) for file in sorted(path.rglob("*")) if not file.is_dir())
        known = [file for file in inside if file.suffix.lower() in SUFFIXES and "/." not in f"/{file.as_posix()}"]
        if not known:
            raise ValueError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}")
        files |= {path / file: (path / file if len(paths) > 1 else file).as_posix() for file in known}
    return files


def only_table(paths: Sequence[Path]) -> Path:
    if len(paths) != 1 or paths[0].is_dir():
        raise ValueError(f"a regressor reads one table, but got {' '.join(map(str, paths)) or 'none'}")
    return paths[0]


def gather(paths: Sequence[Path], layout: Layout, reading: Reading) -> Gathered:
    files, gathered, faults, values = list_files(paths), Gathered(layout), [], 0
    for path, name in files.items():
        try:
            with naming(path):
                own = _read_file(path, name, gathered.layout, reading, is_alone=len(files) == 1)
        except ValueError as error:
            faults.append(str(error))
            continue
        gathered.layout = own.layout
        gathered.sets += own.sets
        gathered.notes += own.notes
        require_few_values(values := values + sum(each.rows.size for each in own.sets))
    if len(files) == len(faults) == 1:
        raise ValueError(faults[0])
    if faults and not (reading.skip_bad_files and gathered.sets):
        advice = "; --skip_bad_files goes on without them" * bool(gathered.sets)
        raise ValueError("\n  ".join([f"{len(faults)} of {len(files)} files cannot be read{advice}:", *faults]))
    gathered.notes += [f"Skipped {fault}" for fault in faults]
    return gathered


def _read_file(path: Path, name: str, layout: Layout, reading: Reading, is_alone: bool) -> Gathered:
    result, suffix = Gathered(layout), path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"its format is unknown: the name must end in one of {', '.join(SUFFIXES)}")
    parts = _table_sets(path, result, reading) if suffix in TABLE_SUFFIXES else _plain_sets(path, result, reading)
    dropped = 0
    for each in parts:
        whole = ~np.isnan(each.rows).any(1)
        dropped += int((~whole).sum())
        label = path.resolve().parent.name if layout.label == FOLDER else each.label
        full_name = name if not each.name else each.name if is_alone else f"{name}:{each.name}"
        if whole.any():
            result.sets.append(NamedSet(full_name, each.rows[whole], each.places[whole], label))
        elif each.name:
            result.notes.append(f"Left out the set {full_name!r}: each of its rows has a gap.")
    if not result.sets:
        raise ValueError("it has no row without a gap" if dropped else "it holds no set")
    if dropped:
        result.notes.append(f"Left out {dropped:,} rows of {name} that have gaps.")
    return result


def _plain_sets(path: Path, result: Gathered, reading: Reading) -> Iterator[NamedSet]:
    """From a file whose columns have no names, so that they are taken in order."""
    require_readable_size(path)
    if result.layout.label not in (None, FOLDER):
        raise ValueError(f"only a table has a column {result.layout.label!r}; --label={FOLDER} uses folders' names")
    if path.suffix.lower() in arrays.ARRAY_SUFFIXES:
        found = arrays.read_arrays(path, result.layout.key)
    else:
        found = {"": geometry.read_points(path, result.layout.points_per_mesh)}
    for name, rows in found.items():
        where = f"its set {name}" if name else "it"
        if not rows.size:
            raise ValueError(f"{where} has no points")
        columns = result.layout.columns or default_names(rows.shape[1])
        rows = rows[:, _positions(columns, rows.shape[1], where)]
        for row, _ in np.argwhere(np.isinf(rows) if reading.drop_gaps else ~np.isfinite(rows))[:1]:
            raise ValueError(f"{where} has NaN or infinity in point {row + 1}; --drop_gaps leaves out points with NaN")
        result.layout = dataclasses.replace(result.layout, columns=tuple(columns))
        yield NamedSet(name, rows, np.arange(len(rows)) + 1)


def _positions(columns: Sequence[str], count: int, where: str) -> list[int]:
    own = list(map(folded, default_names(count)))
    if set(map(folded, columns)) <= set(own):
        return [own.index(folded(name)) for name in columns]
    if len(columns) != count:
        raise ValueError(
            f"{where} has {count} columns without names, but {len(columns)} are needed: {', '.join(columns)}"
        )
    return list(range(count))


def _table_sets(path: Path, result: Gathered, reading: Reading) -> Iterator[NamedSet]:
    layout, is_xyz = result.layout, path.suffix.lower() == ".xyz"
    set_column = None if is_xyz else layout.set_column
    label = None if layout.label == FOLDER else layout.label
    keys = [name for name in (set_column, label) if name]
    table = Table(path, reading.text_format, [*keys, *layout.columns])
    columns = list(layout.columns or "xyz" * is_xyz)
    if not columns:
        columns, reasons = table.measurements(keys)
        result.notes += [f"Left out the column {name!r}: {reason}." for name, reason in reasons.items()]
        if not columns:
            raise ValueError("it has no column of numbers")
    result.layout = dataclasses.replace(layout, columns=tuple(columns))
    if not table.has_header:
        columns = [table.names[index] for index in _positions(columns, len(table.names), "it")]
    rows = np.column_stack([table.numbers(name) for name in columns])
    if not reading.drop_gaps:
        table.refuse_gaps(columns, rows)

    names = table.filled(set_column) if set_column else np.full(len(table), "")
    labels = unified(table.filled(label)) if label else None
    for name, members in pd.Series(names).groupby(names, sort=False).indices.items():
        own = [None] if labels is None else list(dict.fromkeys(labels[members]))
        if len(own) > 1:
            raise ValueError(f"a set has one label, but {name or 'it'!r} has {label} {own[0]!r} and {own[1]!r}")
        yield NamedSet(str(name), rows[members], members + 1, own[0])
