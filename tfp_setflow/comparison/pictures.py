"""The pictures of a comparison's page. They show no single row, no rare category's text and no set's extremes."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_setflow.columns.grids import LEAST_OWNERS, count_owners, round_step
from tfp_setflow.columns.records import Records, TableSets
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.comparison.distributions import bin_starts, binned, cells_of, pair_counts
from tfp_setflow.plots.tables import plot_table_fit
from tfp_setflow.rules.base import ORDERED_KINDS
from tfp_setflow.rules.table import TableValues

_MOST_ROW_COLUMNS = 17
_MOST_OWN_COLUMNS = 6
_MOST_PAIRS = 6
_LONGEST_LABEL = 24
_NEW = "(new)"  # stands for the categories that only the synthetic table has


def plot_columns(real: TableValues, synthetic: TableValues, figures: pd.DataFrame, has_sets: bool) -> Figure:
    """The columns whose `figures` differ most, and the sets' sizes."""
    names = figures.sort_values("distance", ascending=False, kind="stable").column
    in_rows = [name for name in names if not real.field(name).is_own][:_MOST_ROW_COLUMNS]
    own = [name for name in names if real.field(name).is_own][:_MOST_OWN_COLUMNS]

    def described(name: str) -> Column:
        column = _shown_column(real, name)
        if column.is_listed and (synthetic[name] == len(column.categories)).any():
            column = dataclasses.replace(column, categories=(*column.categories, _NEW))
        return dataclasses.replace(column, has_gaps=column.has_gaps or bool(np.isnan(synthetic[name]).any()))

    def as_sets(table: TableValues) -> TableSets:
        sets = np.arange(len(table.sizes))
        cells = {name: cells_of(table, name) for name in (*in_rows, *own)}
        for name in cells.keys() & table.names(*ORDERED_KINDS):
            cells[name] = _without_extremes(cells[name], sets if name in own else table.owner)
        rows = np.column_stack([cells[name] for name in in_rows]) if in_rows else np.zeros((len(table), 0))
        of_sets = np.column_stack([*(cells[name] for name in own), _without_extremes(table.sizes.astype(float), sets)])
        return TableSets(Records.of(rows, table.sizes), Records.of(of_sets))

    schema = Schema(tuple(map(described, in_rows)), own_columns=tuple(map(described, own)))
    figure = plot_table_fit(schema, Column("size"), as_sets(real), as_sets(synthetic))
    for text, label in zip(figure.legends[0].get_texts(), ("real", "synthetic"), strict=True):
        text.set_text(label)
    if not has_sets:
        figure.axes[-1].remove()
    return figure


def _without_extremes(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Clipped at the third most extreme set. Both tables are treated so, or equal ones would look different."""
    by_owner = pd.Series(values).groupby(owners)
    lows = np.sort(by_owner.min().dropna())
    highs = np.sort(by_owner.max().dropna())
    if not len(lows):
        return values
    rank = min(LEAST_OWNERS - 1, (len(lows) - 1) // 2)
    return values.clip(lows[rank], highs[-1 - rank])


def plot_binned_pairs(real: TableValues, synthetic: TableValues, figures: pd.DataFrame) -> Figure | None:
    """The shares of rows in pairs of bins, for the pairs that differ most. The synthetic ones are on the right."""
    pairs = figures.dropna(subset="difference").head(_MOST_PAIRS)
    if pairs.empty:
        return None
    across = min(len(pairs), 2)
    down = -(-len(pairs) // across)
    figure = Figure(figsize=(6.4 * across, 3.1 * down), layout="constrained")
    places = figure.subfigures(down, across, squeeze=False, wspace=0.05).flat
    for pair, place in zip(pairs.itertuples(), places, strict=False):
        names = pair.first, pair.second
        starts = [bin_starts(real, name) for name in names]
        shares = [_shares(table, names, starts) for table in (real, synthetic)]
        titles = f"real: {pair.real:.2f}", f"synthetic: {pair.synthetic:.2f}"
        for axes, cells, title in zip(place.subplots(1, 2, sharey=True), shares, titles, strict=True):
            axes.pcolormesh(cells, cmap="Blues", vmin=0, vmax=np.max(shares) or 1)
            axes.set_title(title, fontsize=10)
            _label_bins(axes, real, names, starts)
    return figure


def _shares(table: TableValues, names: Sequence[str], starts: Sequence[np.ndarray]) -> np.ndarray:
    """[first's bins, second's bins]. A cell that fewer than three sets have is left empty."""
    first, second = (binned(table[name], edges) for name, edges in zip(names, starts, strict=True))
    counts = pair_counts(first, second)
    is_there = (first >= 0) & (second >= 0)
    cells, owner_counts = count_owners((first * len(counts) + second)[is_there], table.owner[is_there])
    shares = counts / max(counts.sum(), 1)
    shares.flat[cells[owner_counts < LEAST_OWNERS]] = 0
    return shares[: len(starts[0]) + 1, : len(starts[1]) + 1]


def _label_bins(axes: Axes, real: TableValues, names: Sequence[str], starts: Sequence[np.ndarray]) -> None:
    """A bin of one value has that at its middle. Otherwise the labels stand where bins meet."""
    for axis, name, edges in zip((axes.yaxis, axes.xaxis), names, starts, strict=True):
        column = _shown_column(real, name)
        distinct = np.unique(real[name][real.has_values(name)])
        if column.is_listed:
            labels = list(column.names[: len(edges) + 1])
            if len(column.categories) > len(labels):
                labels[-1] = "(others)"
            axis.set_ticks(np.arange(len(labels)) + 0.5, labels, parse_math=False)
        elif len(distinct) == len(edges) + 1:
            axis.set_ticks(np.arange(len(distinct)) + 0.5, _shown_values(real, name, distinct))
        else:
            axis.set_ticks(np.arange(len(edges)) + 1, _shown_values(real, name, edges))
        axis.set_label_text(column.name, fontsize=9, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.tick_params("x", labelrotation=45, labelrotation_mode="xtick")
    axes.label_outer()


def _shown_values(real: TableValues, name: str, values: np.ndarray) -> list[str]:
    """A value that few sets have is rounded about as far as still tells it from the others."""
    column = real.field(name).column
    labels = []
    for value in values:
        if len(np.unique(real.owner[real[name] == value])) < LEAST_OWNERS:
            distances = np.abs(values[values != value] - value)
            step = round_step(distances.min() if len(distances) else abs(value) / 10 or 1)
            value = round(value / step) * step
        label = column.shown(value)
        labels.append(label.partition("T")[0] if column.kind == "date" and column.is_daily else label)
    return labels


def _shown_column(real: TableValues, name: str) -> Column:
    """Without rare categories' texts, and with names that fit a label."""
    column = real.field(name).column
    if column.kind == "category" and not column.is_declared:
        is_there = real.has_values(name)
        levels, owner_counts = count_owners(real[name][is_there], real.owner[is_there])
        column = dataclasses.replace(column, hidden=tuple(levels[owner_counts < LEAST_OWNERS].astype(int).tolist()))
    return dataclasses.replace(column, name=_label(name), categories=tuple(map(_label, column.categories)))


def _label(text: str) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return printable if len(printable) <= _LONGEST_LABEL else printable[: _LONGEST_LABEL - 1] + "…"
