"""Pictures of three-dimensional point clouds."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_AZIMUTH = np.radians(35)
_ELEVATION = np.radians(28)
_PANEL_INCHES = 2.2
_LABEL_INCHES = 0.4


def plot_cloud_rows(rows: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """Draws one labelled row of [points, 3] clouds for each key, with Z up and one scale throughout.

    Colour shows height. A few stray points, far from every shape, fall outside the frame.
    """
    clouds = {label: _check_row(label, row) for label, row in rows.items()}
    if not clouds:
        raise ValueError("rows is empty, but must map at least one label to its clouds")
    low, high = _frame([_project(cloud)[:, :2] for row in clouds.values() for cloud in row])
    columns = max(len(row) for row in clouds.values())
    panel_width, panel_height = _PANEL_INCHES * (high - low) / (high - low).max()
    width = _LABEL_INCHES + columns * panel_width
    row_height = max(panel_height, 0.1 * max(len(label) for label in clouds))  # Room for the upright labels.

    figure = Figure(figsize=(width, len(clouds) * row_height), dpi=130)
    grid = figure.add_gridspec(
        len(clouds), columns, left=_LABEL_INCHES / width, right=1, bottom=0, top=1, wspace=0, hspace=0
    )
    for index, (label, row) in enumerate(clouds.items()):
        middle = 1 - (index + 0.5) / len(clouds)
        figure.text(_LABEL_INCHES / 2 / width, middle, label, rotation=90, ha="center", va="center", fontsize=11)
        for column, cloud in enumerate(row):
            axes = figure.add_subplot(grid[index, column], aspect="equal")
            _draw_cloud(axes, cloud)
            axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
            axes.set_axis_off()
    return figure


def _draw_cloud(axes: Axes, cloud: np.ndarray) -> None:
    view = _project(cloud)
    order = np.argsort(view[:, 2])  # Near points cover far ones.
    bottom, top = np.quantile(cloud[:, 2], [0.01, 0.99])
    axes.scatter(
        view[order, 0],
        view[order, 1],
        c=cloud[order, 2],
        s=np.clip(5 * (1000 / len(cloud)) ** 0.65, 0.3, 14),
        cmap="viridis",
        vmin=bottom,
        vmax=top + 0.12 * (top - bottom),  # The palest yellow is hard to see on white.
        linewidths=0,
    )


def _check_row(label: str, row: Sequence[np.ndarray]) -> list[np.ndarray]:
    clouds = [np.asarray(cloud, dtype=np.float64) for cloud in row]
    if not clouds:
        raise ValueError(f"row {label!r} is empty, but needs at least one cloud")
    for index, cloud in enumerate(clouds):
        if cloud.ndim != 2 or cloud.shape[1] != 3 or len(cloud) == 0:
            raise ValueError(f"cloud {index} of row {label!r} has shape {list(cloud.shape)}, but must be [points, 3]")
        if not np.isfinite(cloud).all():
            raise ValueError(f"cloud {index} of row {label!r} holds NaN or infinity; coordinates must be finite")
    return clouds


def _project(cloud: np.ndarray) -> np.ndarray:
    """Returns columns right, up and towards the viewer. Unlike 3-D axes, this can be framed tightly."""
    right = np.array([np.cos(_AZIMUTH), np.sin(_AZIMUTH), 0])
    towards = np.array([right[1] * np.cos(_ELEVATION), -right[0] * np.cos(_ELEVATION), np.sin(_ELEVATION)])
    return cloud @ np.stack([right, np.cross(towards, right), towards], axis=1)


def _frame(views: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a box around all [points, 2] views, leaving out strays that would shrink every shape."""
    bulk = np.concatenate([np.quantile(view, [0.01, 0.99], axis=0, method="nearest") for view in views])
    allowance = 0.12 * np.ptp(bulk, axis=0).max()
    points = np.concatenate(views)
    low = np.maximum(points.min(axis=0), bulk.min(axis=0) - allowance)
    high = np.minimum(points.max(axis=0), bulk.max(axis=0) + allowance)
    margin = 0.025 * (high - low).max() or 1.0
    return low - margin, high + margin
