"""Reads files and DataFrames as a `GroupedTable`, for the model of a table, and joins a table of sets to it.

A table of sets has one row for each set, such as a patient's age beside the rows of their visits.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from tfp_setflow.columns.spelling import folded, tidied
from tfp_setflow.io.grouped import GroupedTable, Part, SetTable, group_rows
from tfp_setflow.io.options import FOLDER, ReadOptions
from tfp_setflow.io.sets import SetCollection
from tfp_setflow.io.sources import Source, list_sources, read_each, warn_of_skipped
from tfp_setflow.io.table_formats import require_few_values, suffix_of
from tfp_setflow.io.tables import TABLE_SUFFIXES, Table, naming, require_few_columns

FrameOrPath: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def read_grouped(
    data: object, options: ReadOptions, set_table: FrameOrPath | None = None, is_wanted: Callable[[Table], bool] = bool
) -> GroupedTable | None:
    """None unless the `data` is tables with headers, the first of which `is_wanted`.

    For a fit, each table needs the first one's numbers. Later, it needs any one of the `options.columns`.
    """
    if not isinstance(data, pd.DataFrame | os.PathLike | Mapping | Sequence):
        return None
    found = GroupedTable([], options.set_column)
    sources = list_sources(data)
    if set_table is None:
        set_table = _table_among_fcs_files(sources)
        if set_table:
            found.notes.append(f"Took {set_table} as the table of sets.")
    if isinstance(set_table, str | os.PathLike):
        sources = list_sources(data, without=Path(set_table).expanduser())
    if not sources or not all(map(_is_table, sources)):
        return None

    def read(source: Source) -> tuple[Source, Part | None]:
        table, found.set_column = source.open_table(options)
        if not found.parts and not (table.has_header and is_wanted(table)):
            return source, None
        first = found.parts[0].table if found.parts else table
        numeric = _check_numbers(table, first, found.set_column, options)
        part = group_rows(table, source, found.set_column, numeric if options.drop_gaps else [], found.notes)
        if options.portion and source.path:
            part = part.take(options.portion.keeps(source.path, _labels(part, source, options.label)))
        return source, part

    folders: list[str] = []
    value_count = 0
    for source, part in read_each(sources, read, options, found.notes):
        if part is None:
            return None
        if part.names:
            found.parts.append(part)
        folders += [source.folder] * len(part.names)
        value_count += len(part.table) * len(part.table.names)
        require_few_values(value_count)
    warn_of_skipped(data)
    if options.label == FOLDER and sources[0].path:
        found = found.with_own(FOLDER, folders)
    return joined_with(found, set_table, options)


def _is_table(source: Source) -> bool:
    if source.path:
        return suffix_of(source.path) in set(TABLE_SUFFIXES) - {".xyz"}
    return isinstance(source.content, pd.DataFrame)


def _table_among_fcs_files(sources: list[Source]) -> Path | None:
    """Cytometers' files come with one table that describes them."""
    others = [source.path for source in sources if source.path and source.path.suffix.lower() != ".fcs"]
    return others[0] if len(others) == 1 < len(sources) else None


def _check_numbers(table: Table, first: Table, set_column: str | None, options: ReadOptions) -> list[str]:
    """Reads a table's numbers now, if that tells a bad file from the others. Returns the names of those columns."""
    if options.columns and not any(map(table.matches, options.columns)):
        table.find(options.columns[0])  # It raises, and lists the columns that there are.
    keys = {folded(name) for name in (set_column, options.label) if name}
    used = [name for name in options.columns or first.names if name and folded(name) not in keys]
    require_few_columns(len(used), options.most_columns)
    if table is first and not (options.drop_gaps or options.skip_bad_files):
        return []

    model = first if options.is_for_fit else table
    columns = [model.cells(name).written for name in used if model.matches(name)]
    numeric = [column for column in columns if column.holds_numbers and not column.is_padded]
    for column in numeric:
        cells = table.cells(column.name)
        may_be_codes = column.is_whole or len(column.units) > 1  # Only all files together tell.
        if options.skip_bad_files or not may_be_codes:
            cells.numbers()
    return [column.name for column in numeric]


def _labels(part: Part, source: Source, label: str | None) -> list[str]:
    """Each set's, by which a sample takes some of every class."""
    if label == FOLDER:
        return [source.folder] * len(part.names)
    if label and part.table.matches(label):
        return part.table.text(label)[part.first_rows].tolist()
    return [""] * len(part.names)


def as_grouped(sets: SetCollection, names: Sequence[str]) -> GroupedTable:
    """Arrays, whose columns get the `names`."""
    table = Table.of(pd.DataFrame(np.concatenate(sets.arrays), columns=names), ReadOptions())
    part = Part("the arrays", table, np.arange(len(table)), sets.sizes, sets.names, np.asarray(sets.places["row"]))
    return GroupedTable([part], None, sets.notes)


def joined_with(found: GroupedTable, set_table: FrameOrPath | None, options: ReadOptions) -> GroupedTable:
    """The set column joins them, or else the `set_table`'s first column, which may name files without their folders."""
    if set_table is None:
        return found
    if not isinstance(set_table, pd.DataFrame | str | os.PathLike):
        raise ValueError(f"`set_table` must be a DataFrame or a path, not {type(set_table).__name__}")
    title = "`set_table`" if isinstance(set_table, pd.DataFrame) else str(set_table)
    with naming(title):
        if isinstance(set_table, pd.DataFrame):
            table = Table.of(set_table, options)
        else:
            table = Table.read(Path(set_table).expanduser(), options, [found.set_column] if found.set_column else [])
        key_column = table.find(found.set_column or table.names[0])
        keys = _unique_keys(table, key_column)
        names = np.concatenate([_set_keys(part, found.set_column) for part in found.parts])
        rows = keys.get_indexer(names)
        if not found.set_column:
            rows = np.where(rows < 0, keys.get_indexer([Path(name).name for name in names]), rows)
            rows = np.where(rows < 0, keys.get_indexer([Path(name).stem for name in names]), rows)
        unmatched = names[rows < 0]
        if len(unmatched) == len(names) and options.is_for_fit:
            raise ValueError(
                f"its column {key_column!r} names none of the sets: it has {keys[0]!r}, "
                f"and they are such as {names[0]!r}"
            )
    if len(unmatched):
        found.notes.append(f"{title} has no row for {len(unmatched):,} of the sets, such as {unmatched[0]!r}.")
    table.names[table.names.index(key_column)] = ""  # A column without a name is not modelled.
    found.joined.append(SetTable(title, table, rows))
    return found


def _unique_keys(table: Table, name: str) -> pd.Index:
    keys = pd.Index(table.keys(name))
    if keys.has_duplicates:
        row = keys.duplicated().argmax()
        raise ValueError(f"it must have one row for each set, but {keys[row]!r} comes again in {table.place(row)}")
    return keys


def _set_keys(part: Part, set_column: str | None) -> np.ndarray:
    if set_column:
        return part.table.keys(set_column, part.first_rows)
    return np.array([tidied(str(name)) for name in part.names], object)
