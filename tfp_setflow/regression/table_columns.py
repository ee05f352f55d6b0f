"""Turns a table that the command has read into a regressor's `X`, `y` and `y_upper`.

The cells are checked here, where an error can still name a row's line in the file. It does not import TensorFlow, so
that such a mistake is told at once.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.columns import kinds
from tfp_setflow.columns.cells import Cells
from tfp_setflow.columns.schema import Column
from tfp_setflow.columns.spelling import TRUTHS, folded
from tfp_setflow.columns.values import read_values
from tfp_setflow.io.tables import Table
from tfp_setflow.regression.features import feature_kind, is_one_or_zero


class Censoring(NamedTuple):
    """The columns that say which targets were not observed. At most one is given."""

    event: str | None = None  # true where the target was observed, and false where it is greater
    upper: str | None = None  # the most that it can be


def choose_features(table: Table, besides: Sequence[str], declared: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Numbers, dates, categories and columns of `declared` kinds; and a note on each other, such as a row's name."""
    names = table.others(besides)
    reasons = {name: _why_no_feature(table.cells(name), declared.get(name)) for name in names}
    notes = [f"Left out the column {name!r}: {reason}." for name, reason in reasons.items() if reason]
    return [name for name in names if not reasons[name]], notes


def _why_no_feature(cells: Cells, declared: str | None) -> str | None:
    if declared:
        return "the schema says to ignore it" if declared == "ignore" else None
    if cells.written.is_mark.all():
        return "empty"
    if kinds.kind_of(cells) != "category":
        return kinds.why_no_numbers(cells)
    column = kinds.describe(cells, "category")
    return kinds.why_no_categories(column, read_values(cells, column), is_drawn=False)


def training_features(table: Table, names: Sequence[str], declared: Mapping[str, str]) -> pd.DataFrame:
    """A DataFrame that a regressor reads as it would the whole table, whichever of its rows it is given."""
    columns = {name: table.cells(name) for name in names}
    features = pd.DataFrame({name: _typed(cells, declared.get(cells.name)) for name, cells in columns.items()})
    # A column that stays text is read again by the regressor, with the decimal mark that the whole table showed.
    as_texts = [cells for name, cells in columns.items() if cells.written.holds_numbers and _is_text(features[name])]
    marks = [cells.decimal() for cells in as_texts]
    features.attrs["decimal_mark"] = next(filter(None, marks), None)
    return features


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)


def _typed(cells: Cells, declared: str | None) -> np.ndarray | pd.Series:
    """A column in a type that fixes its kind. Amounts and dates stay text, from which their spelling is learned."""
    kind = feature_kind(cells, declared)
    if declared == "ignore":
        return cells.texts()
    if kind == "boolean" and is_one_or_zero(cells):
        return read_values(cells, Column(cells.name, "boolean"))
    column = kinds.describe(cells, kind)
    values = read_values(cells, column)
    if kind == "boolean":
        return np.where(np.isnan(values), "", cells.texts())
    if column.is_listed:
        levels = np.where(np.isnan(values), -1, values).astype(int)
        return pd.Series(pd.Categorical.from_codes(levels, pd.Index(column.categories, object)))
    is_plain_number = column.kind == "number" and not (column.unit or column.decimal)
    return values if is_plain_number else cells.texts()


def later_features(table: Table, columns: Mapping[str, Column]) -> pd.DataFrame:
    """The `X` for a fitted model. `columns` has the model's own description for each of the table's names."""

    def read(cells: Cells, column: Column) -> np.ndarray:
        if column.is_numeric:
            return read_values(cells, column)
        if column.kind in ("date", "time"):
            read_values(cells, column)  # only to check them
        return cells.texts()

    return pd.DataFrame({name: read(table.cells(name), column) for name, column in columns.items()})


def table_targets(
    table: Table,
    names: Sequence[str],
    drop_gaps: bool,
    censoring: Censoring,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> tuple[pd.DataFrame, np.ndarray | None, np.ndarray]:
    """The targets, the most that a censored one can be, and which rows have them all."""
    targets = pd.DataFrame({name: table.numbers(name) for name in names}, range(len(table)))
    outside = np.argwhere((targets < bounds[0]) | (targets > bounds[1]))
    if len(outside):
        row, column = outside[0]
        raise ValueError(
            f"column {names[column]!r} is {targets.iat[row, column]:g} in {table.place(row)}, outside `bounds`"
        )
    if all(censoring) or (any(censoring) and len(names) > 1):
        raise ValueError("censoring takes one `target`, and either `event_column` or `upper_column`")

    uppers = None
    if censoring.upper:
        lowers, uppers = _intervals(table, names[0], censoring.upper)
        targets[names[0]] = lowers
    if not drop_gaps:
        table.refuse_gaps(names, targets.isna().to_numpy())
    is_whole = targets.notna().all(axis=1).to_numpy()
    if not is_whole.any():
        raise ValueError(f"no row has a value for {' and '.join(names)}")
    if censoring.event:
        uppers = np.where(_events(table, censoring.event, is_whole), targets[names[0]], np.inf)
    return targets, uppers, is_whole


def _intervals(table: Table, lower_name: str, upper_name: str) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper ends. A gap at one end leaves that end open."""
    lowers = table.numbers(lower_name)
    uppers = table.numbers(upper_name)
    reversed_rows = np.flatnonzero(uppers < lowers)
    if len(reversed_rows):
        raise ValueError(f"column {upper_name!r} is less than column {lower_name!r} in {table.place(reversed_rows[0])}")
    is_open_below = np.isnan(lowers) & ~np.isnan(uppers)
    return np.where(is_open_below, -np.inf, lowers), np.where(np.isnan(uppers), np.inf, uppers)


def _events(table: Table, name: str, is_needed: np.ndarray) -> np.ndarray:
    """Which targets were observed. Codes such as 1 and 2 are refused, since programs differ in what they mean."""
    words = pd.Series(table.text(name)).map(folded)
    wrong_rows = np.flatnonzero(~words.isin(TRUTHS) & is_needed)
    if len(wrong_rows):
        row = wrong_rows[0]
        raise ValueError(
            f"column {name!r} must be 1, yes or true where the target was observed, and 0, no or false where it is "
            f"censored, but {table.place(row)} has {table.text(name)[row]!r}"
        )
    words_for_true = TRUTHS[1::2]
    return words.isin(words_for_true).to_numpy()
