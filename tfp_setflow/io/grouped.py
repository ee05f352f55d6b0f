"""A user's tables as sets of rows, whatever their columns hold."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.columns.spelling import folded
from tfp_setflow.io.folders import each_read, list_files, warn_of_skipped
from tfp_setflow.io.options import FOLDER, ReadOptions
from tfp_setflow.io.sets import SET_COLUMN, SetCollection
from tfp_setflow.io.tables import TABLE_SUFFIXES, Table, naming, require_few_columns, require_few_values


class Part(NamedTuple):
    """One file or DataFrame."""

    title: str
    table: Table
    rows: np.ndarray  # those that are kept, set by set
    sizes: np.ndarray
    names: list[Any]
    places: np.ndarray  # of those rows in what the user gave


@dataclasses.dataclass
class GroupedTable:
    """Every array that it gives has one entry for each row, with each set's rows together.

    `joined` has columns with one row for each set, as a table and each set's row there, or -1.
    """

    parts: list[Part]
    set_column: str | None
    notes: list[str] = dataclasses.field(default_factory=list)
    joined: list[tuple[str, Table, np.ndarray]] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def names(self) -> list[Any]:
        return [name for part in self.parts for name in part.names]

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.concatenate([part.sizes for part in self.parts])

    @functools.cached_property
    def owner(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def places(self) -> dict[str, Any]:
        """The set and the place of every row."""
        places = np.concatenate([part.places for part in self.parts])
        return {"set": pd.Series(self.names).repeat(self.sizes).array, "row": places}

    @property
    def columns(self) -> list[str]:
        """The first table's, and then the joined ones."""
        own = [name for name in self.parts[0].table.names if name]
        return own + [
            name for _, table, _ in self.joined for name in table.names if name and not self._is_in_rows(name)
        ]

    def table_of(self, name: str) -> Table:
        """The first that has the column."""
        tables = [*(part.table for part in self.parts), *(table for _, table, _ in self.joined)]
        with naming(self.parts[0].title):
            table = next((table for table in tables if table.matches(name)), tables[0])
            table.find(name)
        return table

    def is_joined(self, name: str) -> bool:
        return not self._is_in_rows(name) and any(table.matches(name) for _, table, _ in self.joined)

    def is_numeric(self, name: str) -> bool:
        return self.table_of(name).is_numeric(name) or any(
            part.table.is_numeric(name) for part in self.parts if part.table.matches(name)
        )

    def has(self, name: str) -> np.ndarray:
        return self._gathered(name, lambda table, _: np.ones(len(table), bool), False)

    def numbers(self, name: str) -> np.ndarray:
        return self._gathered(name, Table.numbers, np.nan)

    def text(self, name: str) -> np.ndarray:
        return self._gathered(name, Table.text, "")

    def objects(self, name: str) -> np.ndarray:
        """As the user's table had them, with None where it lacks the column."""
        return self._gathered(name, lambda table, _: table.typed(name).to_numpy(object), None)

    def place(self, name: str, row: int) -> str:
        """Where a cell is, for a message."""
        for title, table, at in self.joined if self.is_joined(name) else ():
            if table.matches(name):
                return f"{table.place(at[self.owner[row]])} of {title}"
        ends = np.cumsum([len(part.rows) for part in self.parts])
        part = self.parts[index := int(np.searchsorted(ends, row, "right"))]
        return f"{part.table.place(part.rows[row - ends[index]])} of {part.title}"

    def with_own(self, name: str, values: Any) -> "GroupedTable":
        """With a column that has one value for each set. It hides any of that name."""
        table = Table.of(pd.DataFrame({name: values}), ReadOptions())
        return dataclasses.replace(self, joined=[("`y`", table, np.arange(len(table))), *self.joined])

    def as_given(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The kept rows as the user had them, and the place of each here. Several files get a column of their sets."""
        frames, orders, start = [], [], 0
        for part in self.parts:
            table, order = part.table, np.argsort(part.rows)
            names = [self.table_of(name).find(name) if name else name for name in table.names]
            frames.append(table.as_given().set_axis(names, axis=1).iloc[part.rows[order]])
            orders.append(start + order)
            start += len(order)
        frame, order = pd.concat(frames, ignore_index=self.parts[0].table.is_file), np.concatenate(orders)
        if len(self.parts) > 1 or (not self.set_column and len(self.names) > 1):
            frame.insert(0, SET_COLUMN + "_name" * (SET_COLUMN in frame), self.places["set"][order])
        return frame, order

    def as_one_set(self) -> "GroupedTable":
        whole = dataclasses.replace(self, joined=[])
        whole.sizes, whole.names = self.sizes.sum(keepdims=True), ["query"]
        return whole

    def _is_in_rows(self, name: str) -> bool:
        is_hidden = any(title == "`y`" and table.matches(name) for title, table, _ in self.joined)
        return not is_hidden and any(part.table.matches(name) for part in self.parts)

    def _gathered(self, name: str, read: Callable[[Table, str], np.ndarray], blank: Any) -> np.ndarray:
        for title, table, at in self.joined if self.is_joined(name) else ():
            if table.matches(name):
                with naming(title):
                    return np.append(read(table, name), [blank])[at][self.owner]
        pieces = []
        for title, table, rows, *_ in self.parts:
            with naming(title):
                lacking = np.full(len(rows), blank, object if blank in ("", None) else None)
                pieces.append(read(table, name)[rows] if table.matches(name) else lacking)
        return np.concatenate(pieces)


def read_grouped(
    source: Any, options: ReadOptions, set_table: Any = None, is_wanted: Callable[[Table], bool] = bool
) -> GroupedTable | None:
    """None unless the `source` is tables with headers, the first of which `is_wanted`.

    `options.columns` are a model's, of which a table needs one; without them, the first table's numbers are needed.
    """
    named = _listed(source)
    if named and all(isinstance(each, str | os.PathLike) for each in named.values()):
        found, set_table = _from_files(
            [Path(each).expanduser() for each in named.values()], options, set_table, is_wanted
        )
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
        keys = pd.Index(table.filled(key := table.find(found.set_column or table.names[0])))
        for row in np.flatnonzero(keys.duplicated())[:1]:
            raise ValueError(f"it must have one row for each set, but {keys[row]!r} comes again in {table.place(row)}")
        names = [_set_text(part, found.set_column) for part in found.parts]
        names = np.concatenate(names)
        at = keys.get_indexer(names)
        for short in () if found.set_column else (lambda name: Path(name).name, lambda name: Path(name).stem):
            at = np.where(at < 0, keys.get_indexer(list(map(short, names))), at)
        if (at < 0).all():
            raise ValueError(
                f"its column {key!r} names none of the sets: it has {keys[0]!r}, and they are such as {names[0]!r}"
            )
    if (at < 0).any():
        found.notes.append(f"{title} has no row for {(at < 0).sum():,} of the sets, such as {names[at < 0][0]!r}.")
    table.names[table.names.index(key)] = ""
    found.joined.append((title, table, at))
    return found


def _set_text(part: Part, set_column: str | None) -> np.ndarray:
    firsts = part.rows[np.cumsum(part.sizes) - part.sizes]
    return part.table.text(set_column)[firsts] if set_column else np.array(list(map(str, part.names)), object)


def _listed(source: Any) -> dict[Any, Any]:
    if isinstance(source, pd.DataFrame | str | os.PathLike):
        return {0: source}
    return dict(source if isinstance(source, Mapping) else enumerate(source) if isinstance(source, Sequence) else ())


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
            if (
                is_alone
                and not options.set_column
                and options.columns
                and SET_COLUMN in set(table.names) - set(options.columns)
            ):
                found.set_column = SET_COLUMN  # It is a model's own sample.
            found.parts.append(_part(found, title, table, name, options, True))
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
    if not files or any(path.suffix.lower() not in TABLE_SUFFIXES or path.suffix.lower() == ".xyz" for path in files):
        return None, None
    folders, values = [], 0

    def read(path: Path) -> Part | None:
        table = Table.read(path, options, [*filter(None, [options.set_column])] or options.columns[:1])
        if not found.parts and not (table.has_header and is_wanted(table)):
            return None
        folders.extend(
            [path.resolve().parent.name]
            * len((part := _part(found, str(path), table, files[path], options, len(files) == 1)).names)
        )
        return part

    for part in each_read(files, read, options.skip_bad_files, found.notes):
        if part is None:
            return None, None
        found.parts.append(part)
        require_few_values(values := values + len(part.table) * len(part.table.names))
    warn_of_skipped(paths)
    return found.with_own(FOLDER, folders) if options.label == FOLDER else found, set_table


def _part(found: GroupedTable, title: str, table: Table, source: Any, options: ReadOptions, is_alone: bool) -> Part:
    """A set without a name takes that of its `source`, which also prefixes the others unless it `is_alone`."""
    keys = {folded(name) for name in (found.set_column, options.label) if name}
    if options.columns and not any(map(table.matches, options.columns)):
        table.find(options.columns[0])
    first = found.parts[0].table if found.parts else table
    used = [name for name in options.columns or first.names if name and folded(name) not in keys]
    require_few_columns(len(used), options.most_columns)
    source_of_kinds = table if options.columns else first
    numeric = [name for name in used if source_of_kinds.matches(name) and source_of_kinds.is_numeric(name)]
    is_kept = np.ones(len(table), bool)
    for name in numeric if options.drop_gaps or options.skip_bad_files or table is not first else ():
        is_kept &= ~(np.isnan(table.numbers(name)) & options.drop_gaps)
    if not is_kept.any():
        raise ValueError("it has no row without a gap")
    codes = pd.factorize(table.filled(found.set_column))[0] if found.set_column else np.zeros(len(table), int)
    rows = np.flatnonzero(is_kept)[np.argsort(codes[is_kept], kind="stable")]
    sizes = np.bincount(codes[is_kept], minlength=codes.max() + 1)
    if not is_kept.all():
        lost = f", and with them {(sizes == 0).sum():,} whole sets" * bool((sizes == 0).any())
        found.notes.append(f"Left out {(~is_kept).sum():,} rows of {title} that have gaps{lost}.")
    sizes = sizes[sizes > 0]
    names = table.values(found.set_column)[rows[np.cumsum(sizes) - sizes]].tolist() if found.set_column else [source]
    names = names if is_alone or not found.set_column else [f"{source}:{name}" for name in names]
    return Part(title, table, rows, sizes, names, rows)
