"""A user's table again, with values in its gaps."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.records import TableSets
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.grouped_cells import as_series, read_column


def filled_frame(
    table: GroupedTable,
    schema: Schema,
    names: Mapping[str, str],
    sets: TableSets,
    quantiles: Mapping[str, np.ndarray],
    levels: Sequence[float],
) -> pd.DataFrame:
    """In its own order, with the values of the `sets` in its gaps and its missing columns, and their `quantiles`."""
    frame, order = table.as_given()
    own = zip(schema.set_columns, sets.own.values[sets.rows.owner].T, strict=False)
    for column, values in (*own, *zip(schema.columns, sets.rows.values.T, strict=True)):
        name = names.get(column.name, column.name)
        name = table.table_of(name).find(name) if table.has(name).any() else name
        frame[name] = _filled(table, column, name, values, frame.get(name), order).set_axis(frame.index)
        for at, level in enumerate(levels if column.name in quantiles else ()):
            frame[f"{name}_q{level:g}"] = as_series(column, quantiles[column.name][order, at]).set_axis(frame.index)
    return frame


def _filled(
    table: GroupedTable, column: Column, name: str, values: np.ndarray, given: pd.Series | None, order: np.ndarray
) -> pd.Series:
    """What the user wrote stays, but that a text file's numbers, and its dates if any are new, get one spelling."""
    read = read_column(table, column, name)[order]
    values = np.where(is_gap := np.isnan(read), values[order], read)
    is_text = given is not None and table.table_of(name).original is None
    if is_text and (column.kind == "number" or (is_gap.any() and not column.is_listed)):
        return as_series(dataclasses.replace(column, dtype="float64") if column.dtype == "float32" else column, values)
    cells = as_series(column, np.where(column.is_listed & (values >= len(column.categories)), np.nan, values))
    if given is not None:
        return _merged(given.reset_index(drop=True), cells, is_gap)
    return (
        _merged(pd.Series(table.objects(name)[order]), cells, is_gap)
        if column.is_listed and not is_gap.all()
        else cells
    )


def _merged(given: pd.Series, filled: pd.Series, is_gap: np.ndarray) -> pd.Series:
    """With the type of the `given` cells, where that can hold the others."""
    if not is_gap.any():
        return given
    merged = given.astype(object).mask(is_gap, filled.astype(object))
    with contextlib.suppress(TypeError, ValueError):
        typed = merged.astype(given.dtype)
        if typed.notna().all() and (given.dtype.kind not in "iu" or (typed == merged).all()):
            return typed
    return merged.infer_objects()
