"""Scores quantiles at the sweep's `LEVELS`, and sums up the scores of all its parts in tables and a plot."""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.support.sweep_cases import HELD_OUT_TITLES, LEVELS, SERIES, SOURCES, SPLITS

RIVALS = ("mixed_model", "boosting")
_LOW_COVERAGE = 0.7
_CLEAR_LOSS = 1.25  # times the better rival's CRPS
_REPORT_TOLERANCE = 0.1


def crps(quantiles: np.ndarray, targets: np.ndarray) -> float:
    errors = targets[:, None] - quantiles
    return float(2 * np.mean(errors * (LEVELS - (errors < 0))))


def scores(quantiles: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """`inside` is the share of rows in their 90% interval, ends included.

    Of counts that is rightly above 90%. So in `coverage`, a value on an end counts by the share of its probability that
    lies inside.
    """
    slack = 1e-9 * np.abs(targets[:, None])
    lowest_level = (quantiles < targets[:, None] - slack).sum(1) / 100
    highest_level = ((quantiles <= targets[:, None] + slack).sum(1) + 1) / 100
    shares = (highest_level.clip(0.05, 0.95) - lowest_level.clip(0.05, 0.95)) / (highest_level - lowest_level)
    is_inside = (highest_level > 0.05) & (lowest_level < 0.95)
    return {"crps": crps(quantiles, targets), "coverage": float(shares.mean()), "inside": float(is_inside.mean())}


def beside_rivals(results: pd.DataFrame) -> pd.DataFrame:
    """Our models' results, each with its `ratio` to the better rival's CRPS, and that rival's coverage."""
    is_rival = results["model"].isin(RIVALS)
    better = results[is_rival].sort_values("crps").drop_duplicates(["table", "split"])
    ours = results[~is_rival].merge(better, on=["table", "split"], suffixes=("", "_rival"))
    is_series = ours["table"].isin([series.title for series in SERIES])
    return ours.assign(ratio=ours["crps"] / ours["crps_rival"], data=np.where(is_series, "series", "tables"))


def summary(compared: pd.DataFrame) -> pd.DataFrame:
    """A row for each model, kind of data and split."""

    def summed_up(part: pd.DataFrame) -> pd.Series:
        worst = part.loc[part["ratio"].idxmax()]
        is_held_out = part["table"].isin(HELD_OUT_TITLES)
        report_errors = (part["reported"] - part["inside"]).abs().dropna()
        is_report_near = report_errors <= _REPORT_TOLERANCE
        return pd.Series(
            {
                "90% intervals cover": f"{part['coverage'].mean():.0%}",
                "the rival's": f"{part['coverage_rival'].mean():.0%}",
                f"cover {_LOW_COVERAGE:.0%} or more": f"{(part['coverage'] >= _LOW_COVERAGE).sum()} of {len(part)}",
                "CRPS over the rival's": _geometric_mean(part["ratio"]),
                "in the held-out third": _geometric_mean(part["ratio"][is_held_out]),
                f"over {_CLEAR_LOSS}": (part["ratio"] > _CLEAR_LOSS).sum(),
                "worst": f"{worst['ratio']:.2f} ({worst['table']})",
                "report within 10 points": f"{is_report_near.sum()} of {len(is_report_near)}"
                if len(report_errors)
                else "",
            }
        )

    ordered = compared.assign(split=pd.Categorical(compared["split"], SPLITS))
    return ordered.groupby(["model", "data", "split"], observed=True).apply(summed_up, include_groups=False)


def _geometric_mean(ratios: pd.Series) -> str:
    return f"{np.exp(np.log(ratios).mean()):.2f}" if len(ratios) else ""


def as_markdown(table: pd.DataFrame) -> str:
    flat = table.reset_index().astype(str)
    flat["split"] = flat["split"].str.replace("_", " ")
    lines = [list(flat.columns), ["---"] * flat.shape[1], *flat.to_numpy().tolist()]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def plot(compared: pd.DataFrame, path: Path) -> None:
    """For each split, every table's CRPS over the better rival's, and its coverage."""
    from matplotlib.figure import Figure

    titles = [title for title in SOURCES if title in set(compared["table"])]
    figure = Figure(figsize=(13, 1.8 + 0.22 * len(titles)), layout="constrained")
    axes = figure.subplots(1, 2 * len(SPLITS), sharey=True)
    for split, of_ratios, of_coverage in zip(SPLITS, axes[::2], axes[1::2], strict=True):
        for (model, results), marker in zip(compared.groupby("model"), "xo", strict=False):
            part = results[results["split"] == split]
            heights = [titles.index(title) for title in part["table"]]
            of_ratios.plot(part["ratio"].clip(0.25, 4), heights, marker, markersize=4, label=model)
            of_coverage.plot(100 * part["coverage"], heights, marker, markersize=4)
        of_ratios.axvline(1, color="black", linewidth=0.8)
        of_ratios.axvspan(_CLEAR_LOSS, 4.5, color="tab:red", alpha=0.08)
        of_ratios.set(xscale="log", xlim=(0.22, 4.5), xlabel="CRPS / rival's")
        of_ratios.set_xticks([0.25, 0.5, 1, 2, 4], ["≤¼", "½", "1", "2", "≥4"])
        of_ratios.set_title(split.replace("_", " "), loc="left")
        of_ratios.minorticks_off()
        of_coverage.axvline(90, color="black", linewidth=0.8)
        of_coverage.axvspan(-5, 100 * _LOW_COVERAGE, color="tab:red", alpha=0.08)
        of_coverage.set(xlim=(-5, 105), xticks=[0, 50, 90], xlabel="% covered")
    for each in axes:
        each.grid(axis="y", alpha=0.3)
    axes[0].set_yticks(range(len(titles)), [title + "*" * (title in HELD_OUT_TITLES) for title in titles])
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.suptitle("Beside the better rival. Settings were chosen on the tables without a star.", x=0.3)
    figure.savefig(path, dpi=100)
