"""Reads files and DataFrames as a `GroupedTable`, and joins a table of sets to it."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow.columns.spelling import folded, tidied
from tfp_setflow.io import grouped as grouping
from tfp_setflow.io.folders import each_read, list_files, warn_of_skipped
from tfp_setflow.io.grouped import GroupedTable, Part, Source
from tfp_setflow.io.options import FOLDER, ReadOptions
from tfp_setflow.io.sets import SetCollection
from tfp_setflow.io.table_formats import require_few_values, suffix_of
from tfp_setflow.io.tables import TABLE_SUFFIXES, Table, naming, require_few_columns


def read_grouped(
    source: Any, options: ReadOptions, set_table: Any = None, is_wanted: Callable[[Table], bool] = bool
) -> GroupedTable | None:
    """None unless the `source` is tables with headers, the first of which `is_wanted`.

    For a fit, each table needs the first one's numbers. Later, it needs any one of the `options.columns`.
    """
    is_listable = isinstance(source, pd.DataFrame | os.PathLike | Mapping | Sequence)
    named = grouping.listed(source) if is_listable else {}
    paths = grouping.as_paths(named)
    if paths:
        found, set_table = _from_files(paths, options, set_table, is_wanted)
    elif named and all(isinstance(each, pd.DataFrame) for each in named.values()):
        found = _from_frames(named, options, isinstance(source, pd.DataFrame), is_wanted)
    else:
        return None
    return found and joined_with(found, set_table, options)


def as_grouped(sets: SetCollection, names: Sequence[str]) -> GroupedTable:
    """Arrays, whose columns get the `names`."""
    table = Table.of(pd.DataFrame(np.concatenate(sets.arrays), columns=names), ReadOptions())
    part = Part("the arrays", table, np.arange(len(table)), sets.sizes, sets.names, sets.places["row"])
    return GroupedTable([part], None, sets.notes)


def joined_with(found: GroupedTable, set_table: Any, options: ReadOptions) -> GroupedTable:
    """The set column joins them, or else the `set_table`'s first column, which may name files without their folders."""
    if set_table is None:
        return found
    is_frame, wanted = isinstance(set_table, pd.DataFrame), [*filter(None, [found.set_column])]
    if not (is_frame or isinstance(set_table, str | os.PathLike)):
        raise ValueError(f"`set_table` must be a DataFrame or a path, not {type(set_table).__name__}")
    with naming(title := "`set_table`" if is_frame else str(set_table)):
        table = Table.of(set_table, options) if is_frame else Table.read(Path(set_table).expanduser(), options, wanted)
        keys = pd.Index(table.keys(key := table.find(found.set_column or table.names[0])))
        for row in np.flatnonzero(keys.duplicated())[:1]:
            raise ValueError(f"it must have one row for each set, but {keys[row]!r} comes again in {table.place(row)}")
        names = np.concatenate([_set_keys(part, found.set_column) for part in found.parts])
        at = keys.get_indexer(names)
        for short in () if found.set_column else (lambda name: Path(name).name, lambda name: Path(name).stem):
            at = np.where(at < 0, keys.get_indexer(list(map(short, names))), at)
        if (at < 0).all() and options.is_for_fit:
            raise ValueError(
                f"its column {key!r} names none of the sets: it has {keys[0]!r}, and they are such as {names[0]!r}"
            )
    if (at < 0).any():
        found.notes.append(f"{title} has no row for {(at < 0).sum():,} of the sets, such as {names[at < 0][0]!r}.")
    table.names[table.names.index(key)] = ""
    found.joined.append((title, table, at))
    return found


def _set_keys(part: Part, set_column: str | None) -> np.ndarray:
    if set_column:
        return part.table.keys(set_column, part.firsts)
    return np.array([tidied(str(name)) for name in part.names], object)


def _from_frames(
    named: dict[Any, pd.DataFrame], options: ReadOptions, is_alone: bool, is_wanted: Callable[[Table], bool]
) -> GroupedTable | None:
    options = options if is_alone else dataclasses.replace(options, set_column=None)
    found = GroupedTable([], options.set_column)
    for name, frame in named.items():
        with naming(title := "the table" if is_alone else f"set {name!r}"):
            table = Table.of(frame, options)
            if not found.parts and not (table.has_header and is_wanted(table)):
                return None
            found.set_column = grouping.set_column_of(table, options) if is_alone else None
            found.parts.append(_part(found, table, Source(title, name), options))
    return found


def _from_files(
    paths: list[Path], options: ReadOptions, set_table: Any, is_wanted: Callable[[Table], bool]
) -> tuple[GroupedTable | None, Any]:
    files, found = list_files(paths), GroupedTable([], options.set_column)
    others = [path for path in files if path.suffix.lower() != ".fcs"]
    if set_table is None and len(others) == 1 < len(files):  # Cytometers' files come with a table that describes them.
        found.notes.append(f"Took {(set_table := others[0])} as the table of sets.")
    if isinstance(set_table, str | os.PathLike):
        files = {path: name for path, name in files.items() if path.resolve() != Path(set_table).expanduser().resolve()}
    if not files or any(suffix_of(path) not in TABLE_SUFFIXES or suffix_of(path) == ".xyz" for path in files):
        return None, None
    folders, values = [], 0

    def read(path: Path) -> Part | None:
        table = grouping.read_table(path, options)
        if not found.parts and not (table.has_header and is_wanted(table)):
            return None
        part = _part(found, table, Source(str(path), files[path], is_alone=len(files) == 1), options)
        if options.portion:
            labels = np.full(len(part.names), path.resolve().parent.name if options.label == FOLDER else "", object)
            if options.label not in (None, FOLDER) and table.matches(options.label or ""):
                labels = table.text(options.label or "")[part.firsts]
            part = part.take(options.portion.keeps(path, labels.tolist()))
        folders.extend([path.resolve().parent.name] * len(part.names))
        return part

    for part in each_read(options.wanted(files), read, options.skip_bad_files, found.notes):
        if part is None:
            return None, None
        found.parts += [part] * bool(part.names)
        require_few_values(values := values + len(part.table) * len(part.table.names))
    warn_of_skipped(paths)
    return found.with_own(FOLDER, folders) if options.label == FOLDER else found, set_table


def _part(found: GroupedTable, table: Table, source: Source, options: ReadOptions) -> Part:
    """Its numbers are checked here if that tells a bad file from the others."""
    if options.columns and not any(map(table.matches, options.columns)):
        table.find(options.columns[0])
    first = found.parts[0].table if found.parts else table
    keys = {folded(name) for name in (found.set_column, options.label) if name}
    used = [name for name in options.columns or first.names if name and folded(name) not in keys]
    require_few_columns(len(used), options.most_columns)

    model = first if options.is_for_fit else table
    is_checked = options.drop_gaps or options.skip_bad_files or table is not first
    columns = [model.cells(name).written for name in used if is_checked and model.matches(name)]
    numeric = [column for column in columns if column.holds_numbers and not column.is_padded]
    for column in numeric:
        cells = table.cells(column.name)
        may_be_codes = column.is_whole or len(column.units) > 1  # Only all files together tell.
        if options.skip_bad_files or not may_be_codes:
            cells.numbers()
    needed = [column.name for column in numeric] if options.drop_gaps else []
    return grouping.grouped(table, source, found.set_column, needed, found.notes)
