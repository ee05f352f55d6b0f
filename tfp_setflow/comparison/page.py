"""Writes a comparison as one HTML page, which loads nothing and runs no script. Every user's text is escaped."""

import base64
import html
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from tfp_setflow.comparison.pictures import plot_binned_pairs, plot_columns
from tfp_setflow.comparison.reading import Sides
from tfp_setflow.comparison.result import Comparison, percent

_MOST_PAIRS = 15
_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Synthetic data beside real data</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 72rem; margin: 2rem auto;
       padding: 0 1rem; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc; }
p { max-width: 52rem; }
dl { display: grid; grid-template-columns: max-content auto; gap: .3rem 1.2rem; }
dt { font-weight: 600; }
dd { margin: 0; overflow-wrap: anywhere; }
a { color: #1f5f94; }
img { max-width: 100%; }
.table { overflow: auto; width: fit-content; max-width: 100%; max-height: 34rem; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #e4e4e4; }
th { position: sticky; top: 0; background: #f2f2f2; }
.number { text-align: right; white-space: nowrap; }
.flagged { background: #fdeceb; }
@media print { .table { max-height: none; } }
</style>
<h1>Synthetic data beside real data</h1>"""
_EXPLANATIONS = {
    "Rules": "Every real row keeps these rules. They were declared, or found in the real table, or say that a column "
    "has one value for a whole set. Broken ones are shaded.",
    "Columns": "A distance of 0 is ideal, and 1 means no overlap. It is the largest gap between the two distribution "
    "functions, or for categories the share of values that would have to change. Values are outside if they are beyond "
    "the real range, or are new categories. The picture has the columns that differ most.",
    "Pairs": "These pairs differ most in their association. Darker cells hold more rows. Numbers are cut at the real "
    "table's quantiles, and a cell that fewer than three sets have is left empty.",
    "Slopes": "These are the strongest slopes of one number on another, with their standard errors. Within sets, each "
    "set has its own intercept. Between sets, the slope is that of their means. A slope is shaded if it is off by more "
    "than a tenth, and by more than two standard errors of the difference. Chance alone shades about one in twenty.",
    "Detection": "Gradient boosting learns to tell synthetic data from real data, and is tested on other sets. At 0.5 "
    "it cannot, and at 1 it always can. Well below 0.5, the synthetic data repeats the real data.",
    "Copies": "A copy equals a real row, or a whole real set, in every compared column. Where columns have few values, "
    "rows are equal by chance. The real table's own share, between different sets, shows how often.",
    "Nearness": "Each synthetic set is matched to its nearest among the real sets and the held-out ones, which its "
    "maker did not see. A maker that copies comes near 100%. This checks for copies, and proves no privacy.",
}


def page_of(comparison: Comparison, sides: Sides) -> str:
    real = sides.real.values
    synthetic = sides.synthetic.values
    bodies = {
        "Rules": [_rules(comparison.rules, sides.has_sets)],
        "Columns": [
            _image(plot_columns(real, synthetic, comparison.columns, sides.has_sets), "Each column's distributions"),
            _columns(comparison.columns),
        ],
        "Pairs": [
            _image(plot_binned_pairs(real, synthetic, comparison.pairs), "The pairs that differ most"),
            _table(comparison.pairs.head(_MOST_PAIRS), dict.fromkeys(["real", "synthetic", "difference"], _decimal)),
        ],
        "Slopes": [_slopes(slopes) for _, slopes in comparison.slopes.groupby("level", sort=False)],
        "Copies": [_by_table(comparison.copies, percent)],
    }
    findings = comparison.findings()
    parts = [_HEAD, "<dl>"]
    parts += [
        f'<dt><a href="#{topic}">{topic}</a></dt><dd>{html.escape(text)}</dd>' for topic, text in findings.items()
    ]
    parts += ["</dl>", _by_table(comparison.counts, "{:,}".format)]
    if sides.left_out:  # The notes say why, but they may quote real cells.
        parts.append(f"<p>These columns were not compared: {html.escape(', '.join(sides.left_out))}.</p>")
    for topic, finding in findings.items():
        parts.append(f'<h2 id="{topic}">{topic}</h2>')
        parts.append(f"<p><b>{html.escape(finding)}</b> {html.escape(_EXPLANATIONS[topic])}</p>")
        parts += bodies.get(topic, [])
    return "\n".join([*parts, "</html>\n"])


def _rules(rules: pd.DataFrame, has_sets: bool) -> str:
    shown = rules if has_sets else rules.drop(columns="broken_sets")
    return _table(shown, dict.fromkeys(["broken_rows", "broken_sets"], percent), (rules.broken_rows > 0).tolist())


def _columns(columns: pd.DataFrame) -> str:
    shares = dict.fromkeys(["outside", "real_gaps", "synthetic_gaps"], percent)
    return _table(columns.sort_values("distance", ascending=False, kind="stable"), {"distance": _decimal, **shares})


def _slopes(slopes: pd.DataFrame) -> str:
    shown = slopes[["level", "y", "x"]].assign(
        real=list(map(_with_error, slopes.real, slopes.real_error)),
        synthetic=list(map(_with_error, slopes.synthetic, slopes.synthetic_error)),
        agrees=slopes.agrees.map({True: "yes", False: "no"}),
    )
    return _table(shown, dict.fromkeys(["real", "synthetic"], str), (~slopes.agrees).tolist())


def _by_table(figures: pd.DataFrame, write: Callable[[Any], str]) -> str:
    return _table(figures.reset_index(names=""), dict.fromkeys(figures.columns, write))


def _decimal(number: float) -> str:
    return f"{number:.3f}"


def _with_error(value: float, error: float) -> str:
    return "" if math.isnan(value) else f"{value:.3g} ± {error:.2g}"


def _table(frame: pd.DataFrame, numbers: Mapping[str, Callable[[Any], str]], flagged: Sequence[bool] = ()) -> str:
    """`numbers` has the writer of each column of numbers. The `flagged` rows are shaded."""
    if frame.empty:
        return ""

    def cell(tag: str, name: str, text: str) -> str:
        start = f'<{tag} class="number">' if name in numbers else f"<{tag}>"
        return f"{start}{html.escape(text)}</{tag}>"

    lines = ["<tr>" + "".join(cell("th", name, name.replace("_", " ")) for name in frame.columns) + "</tr>"]
    for row, is_flagged in zip(frame.to_dict("records"), flagged or [False] * len(frame), strict=True):
        cells = [
            cell("td", name, "" if pd.isna(value) else numbers.get(name, str)(value)) for name, value in row.items()
        ]
        lines.append(('<tr class="flagged">' if is_flagged else "<tr>") + "".join(cells) + "</tr>")
    return "\n".join(['<div class="table"><table>', *lines, "</table></div>"])


def _image(figure: Figure | None, description: str) -> str:
    """As SVG, whose text the browser draws in any script. It runs nothing inside an `img`."""
    if figure is None:
        return ""
    drawing = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    encoded = base64.b64encode(drawing.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{encoded}">'
