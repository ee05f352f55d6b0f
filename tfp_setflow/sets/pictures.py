"""Sets a model's samples beside the data that it was fitted on."""

import numpy as np
from matplotlib.figure import Figure

from tfp_setflow.columns.schema import Schema
from tfp_setflow.columns.spelling import folded
from tfp_setflow.plots.clouds import plot_cloud_rows
from tfp_setflow.plots.fits import plot_set_fit
from tfp_setflow.sets.screening import without_wild_rows
from tfp_setflow.sets.set_flow import SetFlow

_SETS, _ROWS, _CLOUDS = 200, 1000, 6


def draw_report(model: SetFlow, schema: Schema, sets: list[np.ndarray], labels: np.ndarray | None) -> dict[str, Figure]:
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(sets))[:_SETS]
    kept = without_wild_rows([sets[at] for at in shown])
    real = [model.framing.of(rows).inward(rng.permutation(rows)[:_ROWS]) for rows in kept]
    drawn = model.sample(len(real), list(map(len, real)), None if labels is None else labels[shown], seed=0)
    samples, names = [rows.numpy() for rows in drawn], list(map(folded, schema.names))
    figures = {"report": plot_set_fit(real, samples, schema.names)}
    if set("xyz") <= set(names) and (len(names) == 3 or model.position_columns):
        xyz, rows = list(map(names.index, "xyz")), {"data": real[:_CLOUDS], "samples": samples[:_CLOUDS]}
        centered = {title: [(each - each.mean(0))[:, xyz] for each in row] for title, row in rows.items()}
        figures["samples"] = plot_cloud_rows(centered)
    return figures
