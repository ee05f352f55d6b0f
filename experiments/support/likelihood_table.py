"""Our likelihoods of ModelNet40 beside the published ones, as tables and as a plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from experiments.support.margins import with_margin
from experiments.support.published import FLOWSCAN, TABLE_1, TASKS, Published

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Cell(NamedTuple):
    """A finished run. Its scores are the nats a point of each test shape."""

    preset: str
    task: str
    minutes: float
    likelihood: str
    scores: np.ndarray
    validation_curve: list[list[float]]  # the minutes and the score of each validation
    flowscan_scores: np.ndarray | None


def as_markdown(cells: Sequence[Cell], is_real: bool) -> str:
    """A table for each protocol. Only real shapes stand beside published figures."""
    shapes = "ModelNet40" if is_real else "procedural shapes, which say nothing about ModelNet40"
    lines = [f"Test nats a point of {shapes}, with two standard errors.", "", *_header(list(TASKS))]
    for preset in dict.fromkeys(cell.preset for cell in cells):
        own = [cell for cell in cells if cell.preset == preset]
        lines.append(_measured_row(own, list(TASKS)))
        if is_real and preset in TABLE_1:
            lines.append(_published_row(TABLE_1[preset], list(TASKS)))

    retested = [cell._replace(scores=cell.flowscan_scores) for cell in cells if cell.flowscan_scores is not None]
    if retested:
        tasks = list(FLOWSCAN.figures)
        lines += ["", "Under FlowScan's protocol:", "", *_header(tasks), _measured_row(retested, tasks)]
        if is_real:
            lines.append(_published_row(FLOWSCAN, tasks))
    return "\n".join(lines) + "\n"


def plot_minutes(cells: Sequence[Cell], is_real: bool) -> "Figure":
    """Runs of one task. A preset has one colour, which its published figure shares."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    figure = Figure(figsize=(8.5, 4.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    keys = []
    for index, preset in enumerate(dict.fromkeys(cell.preset for cell in cells)):
        color = f"C{index}"
        keys.append(Line2D([], [], color=color, linewidth=6, label=preset))
        for cell in (cell for cell in cells if cell.preset == preset):
            axes.plot(*np.transpose(cell.validation_curve), ".-", color=color, linewidth=1, alpha=0.6)
            axes.plot(cell.minutes, cell.scores.mean(), "o", color=color, markersize=8, markeredgecolor="black")
        if is_real and preset in TABLE_1:
            axes.axhline(TABLE_1[preset].figures[cells[0].task], color=color, linestyle="--", linewidth=1)

    keys.append(Line2D([], [], color="grey", marker=".", linewidth=1, label="validation, during a run"))
    keys.append(Line2D([], [], color="grey", marker="o", markeredgecolor="black", linestyle="", label="test, after it"))
    if is_real:
        keys.append(Line2D([], [], color="grey", linestyle="--", linewidth=1, label="published test figure"))
    figure.legend(handles=keys, loc="outside right upper", frameon=False)
    title = f"{'ModelNet40' if is_real else 'Procedural shapes'}: {TASKS[cells[0].task].title}"
    axes.set(title=title, xlabel="minutes of training", ylabel="nats a point")
    axes.set_xlim(left=0)
    return figure


def _header(tasks: Sequence[str]) -> list[str]:
    return [_row(["", *(TASKS[task].title for task in tasks)]), "|---" * (1 + len(tasks)) + "|"]


def _measured_row(cells: Sequence[Cell], tasks: Sequence[str]) -> str:
    """Of one preset. A task that was trained for several lengths of time has them all."""
    figures = [
        "; ".join(f"{with_margin(cell.scores)} in {cell.minutes:g} min" for cell in cells if cell.task == task)
        for task in tasks
    ]
    return _row([f"`{cells[0].preset}` ({cells[0].likelihood.replace('_', ' ')})", *figures])


def _published_row(published: Published, tasks: Sequence[str]) -> str:
    return _row([f"{published.model}, published", *(f"{published.figures[task]:g}" for task in tasks)])


def _row(texts: Sequence[str]) -> str:
    return "| " + " | ".join(texts) + " |"
