"""Reads sets of numbers, for a flow: from files and folders in any format, from DataFrames, or from arrays.

A table is opened and grouped just as for the model of a table. Then only its numbers are kept, and they must have no
gaps. The first source settles the columns that all others need.
"""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pandas as pd

from tfp_setflow.columns import kinds
from tfp_setflow.columns.cells import Cells
from tfp_setflow.columns.positions import default_names
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io import arrays, geometry
from tfp_setflow.io.grouped import GroupedTable, Part, group_rows, require_small_set
from tfp_setflow.io.grouped_cells import each_sets_text
from tfp_setflow.io.options import FOLDER, ReadOptions
from tfp_setflow.io.sources import SUFFIXES, Source, list_sources, read_each, warn_of_skipped
from tfp_setflow.io.table_formats import require_few_values, suffix_of
from tfp_setflow.io.tables import TABLE_SUFFIXES, Table, require_few_columns, require_readable_size

_POSITION = ("x", "y", "z")


@dataclasses.dataclass(frozen=True)
class NamedSet:
    name: Hashable  # text from a file; a DataFrame's own value; an array's position
    rows: np.ndarray  # float64 [n, D], finite
    places: np.ndarray  # the number of each row in its table or its array, from 0
    label: Hashable = None


@dataclasses.dataclass
class SetCollection:
    """Sets of numbers that all have the same columns."""

    columns: tuple[str, ...]
    sets: list[NamedSet] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)  # of what was left out
    array_width: int | None = None  # of a caller's arrays, before any columns were chosen
    is_geometry: bool = False  # whether the files' format is one of clouds or meshes
    rest: Callable[[], Iterator["SetCollection"]] | None = None  # if these sets are a sample of their files'

    @property
    def arrays(self) -> list[np.ndarray]:
        return [member.rows for member in self.sets]

    @property
    def names(self) -> list[Hashable]:
        return [member.name for member in self.sets]

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(member.rows) for member in self.sets])

    @property
    def places(self) -> dict[str, npt.ArrayLike]:
        """The columns that say which row a result is about: its set's name, and its number in what the user gave."""
        names = pd.Series(self.names).repeat(self.sizes)
        return {"set": names.array, "row": np.concatenate([member.places for member in self.sets])}

    def only(self, columns: Sequence[str]) -> "SetCollection":
        """With the named columns, if there are others."""
        if not columns or tuple(columns) == self.columns:
            return self
        missing = [name for name in columns if name not in self.columns]
        if missing:
            raise ValueError(f"these sets have no column {missing[0]!r}; they have {', '.join(self.columns)}")
        indices = [self.columns.index(name) for name in columns]
        sets = [dataclasses.replace(member, rows=member.rows[:, indices]) for member in self.sets]
        return dataclasses.replace(self, columns=tuple(columns), sets=sets)


def read_sets(data: object, options: ReadOptions) -> SetCollection:
    """`data` is a path or a DataFrame; or a list or dict of paths, of DataFrames or of arrays [n, D]."""
    if isinstance(data, Iterator):  # It is gone through twice.
        data = list(data)
    sources = list_sources(data)
    if not sources:
        raise ValueError("there are no sets; give at least one")
    if sources[0].path:
        warn_of_skipped(data)
    found = SetCollection(options.columns)

    def read(source: Source) -> SetCollection:
        settled = dataclasses.replace(options, columns=found.columns)
        if source.path:
            return _file_sets(source.path, source._replace(title=str(source.name)), settled)
        if isinstance(source.content, pd.DataFrame):
            return _table_sets(source, settled)
        rows = arrays.one_set(source.content)
        width = rows.shape[1]
        found.array_width = found.array_width or width
        if width != found.array_width:
            raise ValueError(f"it has {width} columns, but an earlier set has {found.array_width}")
        return _array_sets({"": rows}, source, settled, in_order=width == len(settled.columns))

    value_count = 0
    for more in read_each(sources, read, options, found.notes):
        found.columns = more.columns
        found.is_geometry = more.is_geometry
        found.sets += more.sets
        found.notes += more.notes
        value_count += sum(rows.size for rows in more.arrays)
        require_few_values(value_count)
    return found


def _file_sets(path: Path, source: Source, options: ReadOptions) -> SetCollection:
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise ValueError(f"its format is unknown: the name must end in one of {', '.join(SUFFIXES)}")
    require_readable_size(path)
    is_labelled_by_folder = options.label == FOLDER
    if is_labelled_by_folder:
        options = dataclasses.replace(options, label=None)

    if suffix in TABLE_SUFFIXES:
        found = _table_sets(source, options, is_cloud=suffix == ".xyz")
    elif options.label:
        raise ValueError(f"only a table has a column {options.label!r}; `label={FOLDER}` uses folders' names")
    elif suffix in arrays.ARRAY_SUFFIXES:
        found = _array_sets(arrays.read_arrays(path, options.key), source, options)
    else:
        found = _cloud(path, source, options)

    if is_labelled_by_folder:
        folder = source.folder
        found.sets = [dataclasses.replace(member, label=folder) for member in found.sets]
    if options.portion:
        is_kept = options.portion.keeps(path, [member.label for member in found.sets])
        found.sets = list(itertools.compress(found.sets, is_kept))
    return found


def _cloud(path: Path, source: Source, options: ReadOptions) -> SetCollection:
    """The one set in a file of a cloud or a mesh."""
    notes: list[str] = []
    wants_notes = options.is_for_fit and not options.columns
    options = dataclasses.replace(options, columns=options.columns or _POSITION)
    points = geometry.read_points(path, options.points_per_mesh, options.columns, notes if wants_notes else None)
    found = _array_sets({"": points}, source, options, in_order=True)
    return dataclasses.replace(found, notes=notes + found.notes, is_geometry=True)


def _array_sets(
    named: dict[str, np.ndarray], source: Source, options: ReadOptions, in_order: bool = False
) -> SetCollection:
    """Their columns have no names, so unless they are taken `in_order`, x, y and z choose among them."""
    found = SetCollection(options.columns)
    dropped = 0
    for name, rows in named.items():
        subject = f"its set {name}" if name else "it"
        if not rows.size:
            raise ValueError(f"{subject} has no points")
        found.columns = found.columns or tuple(default_names(rows.shape[1]))
        require_few_columns(len(found.columns), options.most_columns)
        if not in_order:
            rows = rows[:, _unnamed_indices(found.columns, rows.shape[1], subject)]
        is_wrong = np.isinf(rows) if options.drop_gaps else ~np.isfinite(rows)
        if is_wrong.any():
            raise ValueError(
                f"{subject} has NaN or infinity in point {is_wrong.any(1).argmax() + 1}; "
                "`drop_gaps` leaves out points with NaN"
            )
        kept = np.flatnonzero(~np.isnan(rows).any(1))
        require_small_set(name or None, len(kept))
        dropped += len(rows) - len(kept)
        if len(kept):
            found.sets.append(NamedSet(source.name_of(name), rows[kept], kept))
        elif name:
            found.notes.append(f"Left out the set {source.name_of(name)!r}: each of its rows has a gap.")
    if not found.sets:
        raise ValueError("it has no row without a gap" if dropped else "it holds no set")
    if dropped:
        found.notes.append(f"Left out {dropped:,} rows of {source.title} that have gaps.")
    return found


def _unnamed_indices(wanted: Sequence[str], count: int, subject: str) -> list[int]:
    """Which of `count` columns without names are the `wanted` ones: those with these default names, or else all."""
    defaults = [folded(name) for name in default_names(count)]
    if set(map(folded, wanted)) <= set(defaults):
        return [defaults.index(folded(name)) for name in wanted]
    if len(wanted) != count:
        raise ValueError(
            f"{subject} has {count} columns without names, but {len(wanted)} are needed: {', '.join(wanted)}"
        )
    return list(range(count))


def _table_sets(source: Source, options: ReadOptions, is_cloud: bool = False) -> SetCollection:
    """The numbers of a table's sets."""
    table, set_column = source.open_table(options)
    found = SetCollection(options.columns or (_POSITION if is_cloud else ()), is_geometry=is_cloud)
    if not found.columns:
        found.columns, found.notes = _measurements(table, set_column, options)
    names = list(found.columns)
    require_few_columns(len(names), options.most_columns)
    if not table.has_header:
        names = [table.names[index] for index in _unnamed_indices(names, len(table.names), "it")]
    values = np.column_stack([table.numbers(name) for name in names])
    if not options.drop_gaps:
        is_row = ~table.are_dividers(has_sets=bool(set_column))
        table.refuse_gaps(names, np.isnan(values) & is_row[:, None])

    part = group_rows(table, source, set_column, names, found.notes)
    rows_of_sets = np.split(part.rows, np.cumsum(part.sizes)[:-1])
    labels = _labels(part, options.label)
    for name, rows, label in zip(part.names, rows_of_sets, labels, strict=True):
        found.sets.append(NamedSet(name, values[rows], rows, label))
    return found


def _measurements(table: Table, set_column: str | None, options: ReadOptions) -> tuple[tuple[str, ...], list[str]]:
    """The columns that a flow can take, and a note on each of the others."""
    columns = [table.cells(name) for name in table.others([set_column, options.label])]
    require_few_columns(sum(cells.written.holds_numbers for cells in columns), options.most_columns)
    names = []
    notes = []
    for cells in columns:
        reason = _why_no_measurement(cells) if table.has_header else None
        if reason:
            notes.append(f"Left out the column {cells.name!r}: {reason}.")
        elif cells.written.holds_numbers:
            names.append(cells.name)
    if not names:
        raise ValueError("\n".join(["it has no column of numbers", *notes]))
    return tuple(names), notes


def _why_no_measurement(cells: Cells) -> str | None:
    if not cells.written.holds_numbers:
        return "not numbers"
    return kinds.why_no_numbers(cells) or ("codes, not numbers" if kinds.kind_of(cells) == "category" else None)


def _labels(part: Part, label: str | None) -> list[Hashable]:
    """Each set's class: a file's text, or a DataFrame's own value."""
    if not label:
        return [None] * len(part.names)
    part.table.keys(label, part.rows)  # It raises if a row has none.
    texts = each_sets_text(GroupedTable([part], None), label)
    return (texts if part.table.is_file else part.table.typed(label).iloc[part.first_rows]).tolist()
