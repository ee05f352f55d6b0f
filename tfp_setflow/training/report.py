"""How a fitted model compares with baselines on held-out data."""

import dataclasses
import textwrap
from typing import Any

import numpy as np
import pandas as pd

_SHOWN_COLUMNS, _SHOWN_CLASSES, _SHOWN_FEATURES = 40, 20, 15


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """How a fit went. Printing it gives the lines that `setflow fit` ends with.

    Attributes:
        scores: A row for the model and for each baseline. `log_prob` is its held-out log-likelihood in nats a row,
            `lead` the model's lead over it, and `margin` two standard errors of that lead.
        likelihood: Whether the model's figure is "exact" or a "lower_bound".
        held_out: What the scores were measured on.
        rows: The number of rows that were fitted.
        sets: The number of sets, for a model of sets.
        wild_rows: The rows that were so far from their sets that they were left out.
        steps: The step whose weights were kept, the steps taken and the steps planned, for a model of sets.
        coverage: The share of held-out rows inside their 90% interval, for a regressor.
        importances: For a regressor, the `nats` a held-out row that shuffling each feature costs, and their `margin`.
        columns: For a table of sets, each column's part of `log_prob`, under the model and under each baseline.
        bounds: The baselines whose figures are lower bounds.
        fallbacks: For the "rows", or a table's "own columns", the baseline that was better and is used instead.
        key: The column along which the model of a table reads each set's rows, if it has one.
        predictions: With a `label`, the held-out `accuracy` and `log_loss` of the model and of logistic regression on
            plain summaries of each set. With a `set_target`, the `RMSE` and `R2` of it and of ridge regression.
        confusion: With a `label`, the number of sets of each class (a row) that each model gives each class.
        predicted: What those two were measured on.
    """

    scores: pd.DataFrame
    likelihood: str
    held_out: str
    rows: int
    sets: int | None = None
    wild_rows: int = 0
    steps: list[int] | None = None
    coverage: float | None = None
    columns: pd.DataFrame | None = None
    bounds: list[str] = dataclasses.field(default_factory=list)
    fallbacks: dict[str, str] = dataclasses.field(default_factory=dict)
    key: str | None = None
    predictions: pd.DataFrame | None = None
    confusion: pd.DataFrame | None = None
    predicted: str | None = None
    importances: pd.DataFrame | None = None

    @classmethod
    def from_dict(cls, fields: dict[str, Any], likelihood: str) -> "Report | None":
        if not fields:
            return None
        scores = pd.DataFrame.from_dict(fields["scores"], "index", columns=["log_prob", "lead", "margin"])
        fields = fields | {name: pd.DataFrame(**fields[name]) for name in ("columns", "importances") if name in fields}
        if found := fields.get("predictions"):
            fields["predicted"] = found["about"]
            fields["predictions"] = pd.DataFrame.from_dict(found["scores"], "index", columns=found["columns"])
            if classes := found.get("classes"):
                both = [pd.DataFrame(counts, classes, classes) for counts in found["confusion"]]
                fields["confusion"] = pd.concat(both, axis=1, keys=list(found["scores"]))
        return cls(scores, likelihood, **{name: fields[name] for name in fields.keys() - {"scores", "preset"}})

    def __str__(self) -> str:
        (model, score, *_), *baselines = self.scores.itertuples()
        lines = [f"Held-out log-likelihood, in nats a row, of {self.held_out}:"]
        lines.append(f"  {model:26} {score:9.3f}  {self.likelihood.replace('_', ' ')}")
        for name, own, lead, margin in baselines:
            kind = "lower bound" if name in self.bounds else "exact"
            lines.append(f"  {name:26} {own:9.3f}  {kind}; the model leads by {lead:.3f} +- {margin:.3f} (2 s.e.)")
        name, _, lead, margin = max(baselines, key=lambda baseline: baseline[1])
        verdict = "better than" if lead > margin else "not clearly different from" if lead >= -margin else "worse than"
        lines.append(f"The model is {verdict} the best baseline, {name}.")
        lines += [
            f"For the {part} it falls back to {name}, which beat its network." for part, name in self.fallbacks.items()
        ]
        if self.key:
            lines.append(f"It reads each set's rows in the order of {self.key}, which was best in validation.")
        if wild := self.wild_rows:
            lines.append(f"Wild rows, left out of the fit and of these figures: {wild:,}. Anomaly scores find them.")
        if self.coverage is not None:
            lines.append(f"Its 90% intervals cover {self.coverage:.1%} of those rows.")
        if self.importances is not None:
            table = self.importances.nlargest(_SHOWN_FEATURES, "nats").to_string(float_format="{:.3f}".format)
            lines += [
                "The features that matter most, by the nats a row that shuffling costs:",
                textwrap.indent(table, "  "),
            ]
        if self.steps:
            kept, taken, planned = self.steps
            advice = " It was still improving: more minutes would help." * (taken < planned and kept > 0.8 * taken)
            lines.append(f"It keeps the weights of step {kept:,} of {taken:,}, which were best in validation.{advice}")
        if self.columns is not None:
            table = self.columns.to_string(float_format="{:.3f}".format, max_rows=_SHOWN_COLUMNS)
            lines += ["Each column's part, given those before it:", textwrap.indent(table, "  ")]
        if self.predictions is not None:
            lines += [
                f"{self.predicted}:",
                textwrap.indent(self.predictions.to_string(float_format="{:.3f}".format), "  "),
            ]
        if self.confusion is not None:
            table = self.confusion.to_string(max_rows=_SHOWN_COLUMNS, max_cols=_SHOWN_CLASSES)
            lines += ["Each true class, by the class that was predicted:", textwrap.indent(table, "  ")]
        return "\n".join(lines)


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
