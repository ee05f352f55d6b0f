"""Reads what a user passes to `SetDensity.fit`, and decides whether it gets the model of a table or a flow.

It needs no TensorFlow, so a mistake in the data is told at once.
"""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from tfp_setflow.columns.positions import is_attribute
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_cells import each_sets_value
from tfp_setflow.io.grouped_reading import FrameOrPath, read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.portions import Rest, Sample, in_portions
from tfp_setflow.io.sets import SetCollection, read_sets
from tfp_setflow.io.sources import list_files
from tfp_setflow.io.tables import Table

_MOST_COLUMNS = 1000
_LEAST_TARGETS = 15


@dataclasses.dataclass(frozen=True)
class FitReader:
    options: ReadOptions
    set_table: FrameOrPath | None
    wants_flow: bool  # whether the user asked for a preset, or to normalise
    table_settings: Sequence[str]  # the names of the user's settings that only the model of a table has

    def read(self, X: object, max_megabytes: float | None) -> SetCollection | GroupedTable:
        """Of files that are larger than `max_megabytes` together, it reads a sample, and leaves the rest to stream."""
        paths: Sequence[Any] = X if isinstance(X, list | tuple) else [X]
        are_paths = len(paths) > 0 and all(isinstance(path, str | os.PathLike) for path in paths)
        if max_megabytes is None or not are_paths:
            return self._read_portion(X, None)
        files = list_files([Path(path).expanduser() for path in paths])
        return in_portions(files, max_megabytes, lambda portion: self._read_portion(X, portion))

    def _read_portion(self, X: object, portion: Sample | Rest | None) -> SetCollection | GroupedTable:
        options = dataclasses.replace(self.options, most_columns=_MOST_COLUMNS, is_for_fit=True, portion=portion)
        table = None if self.wants_flow else read_grouped(X, options, self.set_table, self._is_table)
        if self.table_settings and not table:
            raise ValueError(f"`{self.table_settings[0]}` needs tables with a header, no `preset` and no `normalize`")
        return table or read_sets(X, options)

    def _is_table(self, first: Table) -> bool:
        return bool(self.table_settings) or not _is_cloud(first, self.options)


def targets_of(data: SetCollection | GroupedTable, y: npt.ArrayLike | None, name: str) -> np.ndarray:
    """Each set's `set_target`, from `y` or from that column of a table. It is NaN where a set has none."""
    if y is not None:
        if np.shape(y) != data.sizes.shape:
            raise ValueError(f"`y` must have one number for each of the {len(data.sizes):,} sets")
        targets = np.array(pd.to_numeric(pd.Series(np.asarray(y))), float)
    elif isinstance(data, SetCollection):
        raise ValueError(
            "`set_target` names a column for the model of a table. For arrays, clouds and any `preset`, pass the "
            "numbers in Python"
        )
    else:
        data.table_of(name)  # It says so if there is no such column.
        targets, varies = each_sets_value(data.numbers(name), data.sizes)
        if varies.any():
            first = data.names[varies.argmax()]
            raise ValueError(f"a set has one `set_target`, but {first!r} has several values of {name!r}")
    count = np.isfinite(targets).sum()
    if np.isinf(targets).any() or count < _LEAST_TARGETS or not np.nanstd(targets):
        raise ValueError(f"`set_target` needs {_LEAST_TARGETS} finite numbers that vary, but {name!r} has {count:,}")
    return targets


def _is_cloud(table: Table, options: ReadOptions) -> bool:
    """Points with x, y and z are for a flow: in a file of their own, or with nothing but such attributes as normals."""
    others = {folded(name) for name in (options.set_column, options.label, "") if name is not None}
    names = {folded(name) for name in options.columns or table.names} - others
    has_only_attributes = all(name in ("x", "y", "z") or is_attribute(name) for name in names)
    return names >= set("xyz") and (has_only_attributes or not options.set_column)
