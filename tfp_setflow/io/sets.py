"""Reads a user's sets: from files and folders in any format that holds them, from DataFrames, or from arrays."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.columns import kinds
from tfp_setflow.columns.cells import Cells
from tfp_setflow.columns.positions import default_names
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io import arrays, geometry
from tfp_setflow.io import grouped as grouping
from tfp_setflow.io.folders import SUFFIXES, each_read, list_files, warn_of_skipped
from tfp_setflow.io.grouped import GroupedTable, Part, Source
from tfp_setflow.io.grouped_cells import each_sets_text
from tfp_setflow.io.options import FOLDER, ReadOptions
from tfp_setflow.io.options import SET_COLUMN as SET_COLUMN
from tfp_setflow.io.table_formats import require_few_values, suffix_of
from tfp_setflow.io.tables import (
    TABLE_SUFFIXES,
    Table,
    naming,
    require_few_columns,
    require_readable_size,
)


@dataclasses.dataclass(frozen=True)
class NamedSet:
    name: Any  # text from a file; a DataFrame's own value; an array's position
    rows: np.ndarray  # float64 [n, D], finite
    places: np.ndarray  # of each row among its table's rows or its array's, from 0
    label: Any = None


@dataclasses.dataclass
class SetCollection:
    columns: tuple[str, ...]
    sets: list[NamedSet] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)  # of what was left out
    array_width: int | None = None  # of a caller's arrays, before any columns were chosen
    is_geometry: bool = False  # whether the files' format is one of clouds or meshes
    rest: Callable[[], Iterator["SetCollection"]] | None = None  # if these sets are a sample of their files'

    @property
    def arrays(self) -> list[np.ndarray]:
        return [each.rows for each in self.sets]

    @property
    def names(self) -> list[Any]:
        return [each.name for each in self.sets]

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(each.rows) for each in self.sets])

    @property
    def places(self) -> dict[str, Any]:
        """The set and the place of every row."""
        names = pd.Series(self.names).repeat(self.sizes)
        return {"set": names.array, "row": np.concatenate([each.places for each in self.sets])}

    def only(self, columns: Sequence[str]) -> "SetCollection":
        """With the named columns, if there are others."""
        if not columns or tuple(columns) == self.columns:
            return self
        if missing := [name for name in columns if name not in self.columns]:
            raise ValueError(f"these sets have no column {missing[0]!r}; they have {', '.join(self.columns)}")
        at = list(map(self.columns.index, columns))
        sets = [dataclasses.replace(each, rows=each.rows[:, at]) for each in self.sets]
        return dataclasses.replace(self, columns=tuple(columns), sets=sets)


def read_sets(source: Any, options: ReadOptions) -> SetCollection:
    """`source` is a path or a DataFrame; or a list or dict of paths, of DataFrames or of arrays [n, D]."""
    if isinstance(source, pd.DataFrame):
        with naming("the table"):
            table = Table.of(source, options)
            options = dataclasses.replace(options, set_column=grouping.set_column_of(table, options))
            return _table_sets(table, Source("the table", 0), options)
    try:
        named = grouping.listed(source)
    except TypeError:
        raise ValueError(f"sets must be a DataFrame, a list of arrays or paths, not {type(source).__name__}") from None
    if not named:
        raise ValueError("there are no sets; give at least one")
    paths = grouping.as_paths(named)
    return _read_files(paths, options) if paths else _read_listed(named, options)


def _read_listed(named: dict[Any, Any], options: ReadOptions) -> SetCollection:
    found = SetCollection(options.columns)
    for name, item in named.items():
        options = dataclasses.replace(options, columns=found.columns, set_column=None)
        source = Source(f"set {name!r}", name)
        with naming(source.title):
            if isinstance(item, pd.DataFrame):
                own = _table_sets(Table.of(item, options), source, options)
            else:
                width = (rows := arrays.one_set(item)).shape[1]
                found.array_width = found.array_width or width
                if width != found.array_width:
                    raise ValueError(f"it has {width} columns, but an earlier set has {found.array_width}")
                own = _array_sets({"": rows}, source, options, in_order=width == len(options.columns))
            _add(found, own)
    require_few_values(sum(rows.size for rows in found.arrays))
    return found


def _read_files(paths: Sequence[Path], options: ReadOptions) -> SetCollection:
    files, found, values = list_files(paths), SetCollection(options.columns), 0
    warn_of_skipped(paths)

    def read(path: Path) -> SetCollection:
        source = Source(files[path], files[path], is_alone=len(files) == 1)
        own = _read_file(path, source, dataclasses.replace(options, columns=found.columns))
        if options.portion:
            own.sets = list(
                itertools.compress(own.sets, options.portion.keeps(path, [each.label for each in own.sets]))
            )
        return own

    for own in each_read(options.wanted(files), read, options.skip_bad_files, found.notes):
        _add(found, own)
        require_few_values(values := values + sum(rows.size for rows in own.arrays))
    return found


def _add(found: SetCollection, more: SetCollection) -> None:
    found.columns, found.is_geometry = more.columns, more.is_geometry
    found.sets += more.sets
    found.notes += more.notes


def _read_file(path: Path, source: Source, options: ReadOptions) -> SetCollection:
    if (suffix := suffix_of(path)) not in SUFFIXES:
        raise ValueError(f"its format is unknown: the name must end in one of {', '.join(SUFFIXES)}")
    require_readable_size(path)
    is_by_folder = options.label == FOLDER
    options = dataclasses.replace(options, label=None) if is_by_folder else options
    if suffix in TABLE_SUFFIXES:
        options = dataclasses.replace(options, set_column=None) if suffix == ".xyz" else options
        table = grouping.read_table(path, options)
        columns = options.columns or tuple("xyz" * (suffix == ".xyz"))
        found = _table_sets(table, source, dataclasses.replace(options, columns=columns))
        found.is_geometry = suffix == ".xyz"
    elif options.label:
        raise ValueError(f"only a table has a column {options.label!r}; `label={FOLDER}` uses folders' names")
    elif suffix in arrays.ARRAY_SUFFIXES:
        found = _array_sets(arrays.read_arrays(path, options.key), source, options)
    else:
        notes: list[str] | None = [] if options.is_for_fit and not options.columns else None
        options = dataclasses.replace(options, columns=options.columns or tuple("xyz"))
        points = geometry.read_points(path, options.points_per_mesh, options.columns, notes)
        found = _array_sets({"": points}, source, options, in_order=True)
        found.notes[:0] = notes or []
        found.is_geometry = True
    if is_by_folder:
        found.sets = [dataclasses.replace(each, label=path.resolve().parent.name) for each in found.sets]
    return found


def _array_sets(
    named: dict[str, np.ndarray], source: Source, options: ReadOptions, in_order: bool = False
) -> SetCollection:
    """Their columns have no names, so unless they are taken `in_order`, x, y and z choose among them."""
    found = SetCollection(options.columns)
    dropped = 0
    for name, rows in named.items():
        where = f"its set {name}" if name else "it"
        if not rows.size:
            raise ValueError(f"{where} has no points")
        found.columns = found.columns or tuple(default_names(rows.shape[1]))
        require_few_columns(len(found.columns), options.most_columns)
        rows = rows if in_order else rows[:, _positions(found.columns, rows.shape[1], where)]
        is_wrong = (np.isinf(rows) if options.drop_gaps else ~np.isfinite(rows)).any(1)
        if is_wrong.any():
            raise ValueError(
                f"{where} has NaN or infinity in point {is_wrong.argmax() + 1}; `drop_gaps` leaves out points with NaN"
            )
        places = np.flatnonzero(~np.isnan(rows).any(1))
        grouping.require_small_set(name or None, len(places))
        dropped += len(rows) - len(places)
        if len(places):
            found.sets.append(NamedSet(source.name_of(name), rows[places], places))
        elif name:
            found.notes.append(f"Left out the set {source.name_of(name)!r}: each of its rows has a gap.")
    if not found.sets:
        raise ValueError("it has no row without a gap" if dropped else "it holds no set")
    if dropped:
        found.notes.append(f"Left out {dropped:,} rows of {source.title} that have gaps.")
    return found


def _positions(columns: Sequence[str], count: int, where: str) -> list[int]:
    own = list(map(folded, default_names(count)))
    if set(map(folded, columns)) <= set(own):
        return [own.index(folded(name)) for name in columns]
    if len(columns) != count:
        raise ValueError(
            f"{where} has {count} columns without names, but {len(columns)} are needed: {', '.join(columns)}"
        )
    return list(range(count))


def _table_sets(table: Table, source: Source, options: ReadOptions) -> SetCollection:
    """The numbers of a table's sets."""
    found = SetCollection(options.columns)
    if not found.columns:
        found.columns, found.notes = _measurements(table, options)
    names = list(found.columns)
    require_few_columns(len(names), options.most_columns)
    if not table.has_header:
        names = [table.names[index] for index in _positions(names, len(table.names), "it")]
    values = np.column_stack([table.numbers(name) for name in names])
    if not options.drop_gaps:
        table.refuse_gaps(names, np.isnan(values) & ~table.are_rules(bool(options.set_column))[:, None])
    part = grouping.grouped(table, source, options.set_column, names, found.notes)
    each = zip(part.names, np.split(part.rows, np.cumsum(part.sizes)[:-1]), _labels(part, options), strict=True)
    found.sets = [NamedSet(name, values[rows], rows, label) for name, rows, label in each]
    return found


def _measurements(table: Table, options: ReadOptions) -> tuple[tuple[str, ...], list[str]]:
    """The columns that a flow can take, and a note on each of the others."""
    columns = [table.cells(name) for name in table.others([options.set_column, options.label])]
    require_few_columns(sum(cells.written.holds_numbers for cells in columns), options.most_columns)
    reasons = {cells.name: _why_no_measurement(cells) if table.has_header else None for cells in columns}
    names = tuple(cells.name for cells in columns if cells.written.holds_numbers and not reasons[cells.name])
    notes = [f"Left out the column {name!r}: {reason}." for name, reason in reasons.items() if reason]
    if not names:
        raise ValueError("\n".join(["it has no column of numbers", *notes]))
    return names, notes


def _why_no_measurement(cells: Cells) -> str | None:
    if not cells.written.holds_numbers:
        return "not numbers"
    return kinds.why_no_numbers(cells) or ("codes, not numbers" if kinds.kind_of(cells) == "category" else None)


def _labels(part: Part, options: ReadOptions) -> list[Any]:
    """Each set's class: a file's text, or a DataFrame's own value."""
    if not options.label:
        return [None] * len(part.names)
    part.table.keys(options.label, part.rows)  # Every row needs one.
    texts = each_sets_text(GroupedTable([part], options.set_column), options.label)
    return (texts if part.table.is_file else part.table.typed(options.label).iloc[part.firsts]).tolist()
