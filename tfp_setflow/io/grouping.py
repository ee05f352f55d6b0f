"""Groups one table's rows into sets. Tables are read this way whether a flow or a model of tables takes them."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.io.options import MOST_SET_ROWS, SET_COLUMN, ReadOptions
from tfp_setflow.io.tables import Table


class Part(NamedTuple):
    """One file or DataFrame."""

    title: str
    table: Table
    rows: np.ndarray  # those that are kept, set by set
    sizes: np.ndarray
    names: list[Any]
    places: np.ndarray  # of those rows in what the user gave

    @property
    def firsts(self) -> np.ndarray:
        """Each set's first row in the table."""
        return self.rows[np.cumsum(self.sizes) - self.sizes]

    def take(self, is_kept: np.ndarray) -> "Part":
        """Some of its sets, without the cells of the others."""
        rows = np.repeat(is_kept, self.sizes)
        names = list(itertools.compress(self.names, is_kept))
        table = self.table.take(self.rows[rows])
        return Part(self.title, table, np.arange(rows.sum()), self.sizes[is_kept], names, self.places[rows])


class Source(NamedTuple):
    """Where sets come from."""

    title: str  # for messages
    name: Any  # of a set that has none of its own
    is_alone: bool = True  # Otherwise that name also stands before the sets' own.

    def name_of(self, own: Any) -> Any:
        if isinstance(own, str) and not own:
            return self.name
        return own if self.is_alone else f"{self.name}:{own}"


def listed(source: Any) -> dict[Any, Any]:
    """A path, a DataFrame, or a list or dict of things, as a dict."""
    if isinstance(source, pd.DataFrame | str | os.PathLike):
        return {0: source}
    return dict(source if isinstance(source, Mapping) else enumerate(source))


def as_paths(named: dict[Any, Any]) -> list[Path] | None:
    """None unless they all are."""
    if all(isinstance(each, str | os.PathLike) for each in named.values()):
        return [Path(each).expanduser() for each in named.values()]
    return None


def read_table(path: Path, options: ReadOptions) -> Table:
    """Its header is the line that names the set column, or else the first of the columns."""
    return Table.read(path, options, [options.set_column] if options.set_column else options.columns[:1])


def set_column_of(table: Table, options: ReadOptions) -> str | None:
    """A DataFrame that a model is asked about may be its own sample, which names its sets in `SET_COLUMN`."""
    is_sample = options.columns and not options.is_for_fit and SET_COLUMN in set(table.names) - set(options.columns)
    return options.set_column or (SET_COLUMN if is_sample else None)


def grouped(table: Table, source: Source, set_column: str | None, needed: Sequence[str], notes: list[str]) -> Part:
    """Without the rows that have a gap in a `needed` column, of which it adds a note."""
    rows = np.flatnonzero(~table.are_rules(has_sets=bool(set_column)))
    keys = table.keys(set_column, rows) if set_column else np.full(len(rows), "", object)
    owners = pd.factorize(keys)[0]
    is_whole = np.ones(len(rows), bool)
    for name in needed:
        is_whole &= ~table.cells(name).written.is_mark[rows]
    if not is_whole.any():
        raise ValueError("it has no row without a gap")

    sizes = np.bincount(owners[is_whole], minlength=owners.max() + 1)
    if not is_whole.all():
        lost = f", and with them {(sizes == 0).sum():,} whole sets" if (sizes == 0).any() else ""
        notes.append(f"Left out {(~is_whole).sum():,} rows of {source.title} that have gaps{lost}.")
    sizes = sizes[sizes > 0]
    order = np.flatnonzero(is_whole)[np.argsort(owners[is_whole], kind="stable")]
    part = Part(source.title, table, rows[order], sizes, [], rows[order])
    names = [source.name_of(name) for name in _own_names(table, set_column, part.firsts)]
    require_small_set(names[sizes.argmax()] if set_column else None, sizes.max())
    return part._replace(names=names)


def _own_names(table: Table, set_column: str | None, rows: np.ndarray) -> list[Any]:
    """A file's text, or a DataFrame's own values."""
    if not set_column:
        return [""]
    column = table.cells(set_column).written
    return (column.text if table.is_file else column.given).iloc[rows].tolist()


def require_small_set(name: Any, size: int) -> None:
    """A set without a `name` is all that its source holds."""
    if size > MOST_SET_ROWS:
        which = "it" if name is None else f"the set {name!r}"
        raise ValueError(f"{which} has {size:,} rows, past the limit of {MOST_SET_ROWS:,} a set: take a sample")
