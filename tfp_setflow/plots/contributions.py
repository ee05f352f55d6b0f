"""The picture of what moved one row's prediction."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_LONGEST_LABEL = 40


def contribution_plot(contributions: pd.DataFrame, most: int = 10, axes: Axes | None = None) -> Axes:
    """A waterfall from the reference rows' mean prediction to this row's, from what `FlowRegressor.explain` returns.

    The `most` features that moved it farthest get a bar each, and the others share one.
    """
    if not {"value", "mean"} <= set(contributions) or len(contributions) < 2:
        raise ValueError(
            "contributions must be a table with the columns value and mean, as FlowRegressor.explain gives"
        )
    start = contributions["mean"].iloc[0]
    features = contributions.iloc[1:].sort_values("mean", key=np.abs, ascending=False)
    labels = [f"{name} = {_shown(value)}"[:_LONGEST_LABEL] for name, value in features["value"][:most].items()]
    moves = features["mean"].to_numpy(float)
    if len(moves) > most:
        labels.append(f"{len(moves) - most} more")
        moves = np.append(moves[:most], moves[most:].sum())
    ends = start + np.cumsum(moves)

    axes = axes or Figure(figsize=(7, 1.4 + 0.32 * len(moves)), dpi=110, layout="constrained").subplots()
    heights = np.arange(len(moves))
    bars = axes.barh(heights, moves, 0.6, ends - moves, color=np.where(moves > 0, "tab:red", "tab:blue"))
    axes.bar_label(bars, [f"{move:+.3g}" for move in moves], padding=3, bbox={"color": "white", "pad": 0})
    axes.axvline(start, color="0.5", linestyle=":", label=f"reference rows: {start:.4g}", zorder=0)
    axes.axvline(ends[-1], color="black", linewidth=0.8, label=f"this row: {ends[-1]:.4g}", zorder=0)
    axes.set_yticks(heights, labels, parse_math=False)  # A label may hold dollar signs.
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
    axes.invert_yaxis()
    axes.set_xlabel("predicted mean")
    axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes


def _shown(value: object) -> str:
    if pd.isna(value):
        return "a gap"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
