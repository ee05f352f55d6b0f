"""How a fitted model compares with baselines on held-out data."""

from typing import Any

import numpy as np
import pandas as pd


def compared(scores: pd.DataFrame, sizes: np.ndarray) -> dict[str, Any]:
    """From log-likelihoods of groups of `sizes` rows: the model's first, and then each baseline's.

    For each, its nats a row, the model's lead over it and two standard errors of that lead.
    """
    results, count = {}, len(sizes)
    for name, own in scores.items():
        differences = scores.iloc[:, 0].to_numpy() - own.to_numpy()
        lead = differences.sum() / sizes.sum()
        scatter = np.square(differences - lead * sizes).sum() * count / (count - 1) if count > 1 else np.inf
        results[name] = [float(own.sum() / sizes.sum()), float(lead), float(2 * np.sqrt(scatter) / sizes.sum())]
    return {"scores": results}


def describe(report: dict[str, Any], likelihood: str) -> list[str]:
    (model, (score, *_)), *baselines = report["scores"].items()
    lines = [f"Held-out log-likelihood, in nats a row, of {report['held_out']}:"]
    lines.append(f"  {model:26} {score:9.3f}  {likelihood.replace('_', ' ')}")
    for name, (own, lead, margin) in baselines:
        lines.append(f"  {name:26} {own:9.3f}  exact; the model leads by {lead:.3f} +- {margin:.3f} (2 s.e.)")
    name, (_, lead, margin) = max(baselines, key=lambda baseline: baseline[1][0])
    verdict = "better than" if lead > margin else "not clearly different from" if lead >= -margin else "worse than"
    lines.append(f"The model is {verdict} the best baseline, {name}.")
    if wild := report.get("wild_rows"):
        lines.append(f"Wild rows, left out of the fit and of these figures: {wild:,}. 'setflow score' finds them.")
    if "coverage" in report:
        lines.append(f"Its 90% intervals cover {report['coverage']:.1%} of those rows.")
    if "steps" in report:
        kept, taken, planned = report["steps"]
        is_cut_short = taken < planned and kept > 0.8 * taken
        advice = " It was still improving: more --max_minutes would help." * is_cut_short
        lines.append(f"It keeps the weights of step {kept:,} of {taken:,}, which were best in validation.{advice}")
    return lines
