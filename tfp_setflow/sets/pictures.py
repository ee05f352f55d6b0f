"""The figures of a flow's report, which show its samples beside the data that it was fitted on."""

import numpy as np
from matplotlib.figure import Figure

from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.spelling import folded
from tfp_setflow.plots.clouds import plot_cloud_rows
from tfp_setflow.plots.fits import plot_set_fit
from tfp_setflow.sets.screening import without_wild_rows
from tfp_setflow.sets.set_flow import SetFlow

_SHOWN_SETS = 200
_SHOWN_ROWS = 1000  # of each set
_SHOWN_CLOUDS = 6


def draw_report(model: SetFlow, schema: Schema, sets: list[np.ndarray], labels: np.ndarray | None) -> dict[str, Figure]:
    """The figure "report" compares the columns' distributions. Points in space also get "samples", of whole clouds."""
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(sets))[:_SHOWN_SETS]
    real = []
    for rows in without_wild_rows([sets[index] for index in shown]):
        subset = rng.permutation(rows)[:_SHOWN_ROWS]
        real.append(model.normalization.of(rows).transform(subset))
    sizes = [len(rows) for rows in real]
    drawn = model.sample(len(sizes), sizes, None if labels is None else labels[shown], seed=0)
    samples = [rows.numpy() for rows in drawn]
    figures = {"report": plot_set_fit(real, samples, schema.names)}

    names = [folded(name) for name in schema.names]
    if set("xyz") <= set(names) and (len(names) == 3 or model.position_columns):
        positions = [names.index(axis) for axis in "xyz"]
        clouds = {"data": _centered_clouds(real, positions), "samples": _centered_clouds(samples, positions)}
        figures["samples"] = plot_cloud_rows(clouds)
    return figures


def _centered_clouds(sets: list[np.ndarray], positions: list[int]) -> list[np.ndarray]:
    return [(rows - rows.mean(0))[:, positions] for rows in sets[:_SHOWN_CLOUDS]]
