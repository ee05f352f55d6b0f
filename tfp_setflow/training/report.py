"""How a fitted model compares with baselines on held-out data.

A fit stores its findings as a dict of plain data. `Report` gives users those as DataFrames, and prints them.
"""

import dataclasses
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

RANDOM_ROWS = "random rows"
LATER_ROWS = "later rows"
NEW_GROUPS = "new groups"

_SHOWN_COLUMNS = 40
_SHOWN_CLASSES = 20
_SHOWN_FEATURES = 15
_STILL_IMPROVING = 0.8  # of the steps taken, after which the best ones say that a run was cut short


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
        splits: For a regressor, the `coverage` and `log_prob` of so many held-out `rows` of each kind: "random rows",
            and where the table has a time or entities, "later rows" and "new groups", which that `column` tells.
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
    splits: pd.DataFrame | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any], likelihood: str) -> "Report | None":
        if not stored:
            return None
        fields = {name: value for name, value in stored.items() if name != "preset"}
        fields["scores"] = pd.DataFrame.from_dict(stored["scores"], "index", columns=["log_prob", "lead", "margin"])
        for name in ("columns", "importances", "splits"):
            if name in stored:
                fields[name] = pd.DataFrame(**stored[name])
        if stored.get("predictions"):
            fields |= _prediction_fields(stored["predictions"])
        return cls(likelihood=likelihood, **fields)

    def __str__(self) -> str:
        return "\n".join([*self._likelihood_lines(), *self._remarks(), *self._tables()])

    def _likelihood_lines(self) -> Iterator[str]:
        model, *baselines = self.scores.itertuples()
        yield f"Held-out log-likelihood, in nats a row, of {self.held_out}:"
        yield f"  {model.Index:26} {model.log_prob:9.3f}  {self.likelihood.replace('_', ' ')}"
        for name, log_prob, lead, margin in baselines:
            kind = "lower bound" if name in self.bounds else "exact"
            yield f"  {name:26} {log_prob:9.3f}  {kind}; the model leads by {lead:.3f} +- {margin:.3f} (2 s.e.)"

        best = max(baselines, key=lambda baseline: baseline.log_prob)
        if best.lead > best.margin:
            verdict = "better than"
        elif best.lead >= -best.margin:
            verdict = "not clearly different from"
        else:
            verdict = "worse than"
        yield f"The model is {verdict} the best baseline, {best.Index}."

    def _remarks(self) -> Iterator[str]:
        for part, baseline in self.fallbacks.items():
            yield f"For the {part} it falls back to {baseline}, which beat its network."
        if self.key:
            yield f"It reads each set's rows in the order of {self.key}, which was best in validation."
        if self.wild_rows:
            yield f"Wild rows, left out of the fit and of these figures: {self.wild_rows:,}. Anomaly scores find them."
        if self.coverage is not None:
            yield f"Its 90% intervals cover {self.coverage:.1%} of those rows."
        if self.splits is not None:
            for name, column, rows, coverage, log_prob in self.splits[1:].itertuples():
                yield f"Of {name}, by {column}, they cover {coverage:.1%} ({rows:,} rows, {log_prob:.3f} nats a row)."
        if self.steps:
            kept, taken, planned = self.steps
            line = f"It keeps the weights of step {kept:,} of {taken:,}, which were best in validation."
            if taken < planned and kept > _STILL_IMPROVING * taken:
                line += " It was still improving: more minutes would help."
            yield line

    def _tables(self) -> Iterator[str]:
        if self.importances is not None:
            yield "The features that matter most, by the nats a row that shuffling costs:"
            yield _indented(self.importances.nlargest(_SHOWN_FEATURES, "nats"))
        if self.columns is not None:
            yield "Each column's part, given those before it:"
            yield _indented(self.columns, max_rows=_SHOWN_COLUMNS)
        if self.predictions is not None:
            yield f"{self.predicted}:"
            yield _indented(self.predictions)
        if self.confusion is not None:
            yield "Each true class, by the class that was predicted:"
            yield _indented(self.confusion, max_rows=_SHOWN_COLUMNS, max_cols=_SHOWN_CLASSES)


def compared(scores: Mapping[str, npt.ArrayLike] | pd.DataFrame, sizes: np.ndarray) -> dict[str, Any]:
    """From log-likelihoods of groups of `sizes` rows: the model's first, and then each baseline's.

    For each, its nats a row, the model's lead over it and two standard errors of that lead.
    """
    of_groups = {name: np.asarray(values) for name, values in scores.items()}
    of_model = next(iter(of_groups.values()))
    count = len(sizes)
    rows = sizes.sum()
    results = {}
    for name, values in of_groups.items():
        differences = of_model - values
        lead = differences.sum() / rows
        scatter = np.square(differences - lead * sizes).sum() * count / (count - 1) if count > 1 else np.inf
        results[name] = [float(values.sum() / rows), float(lead), float(2 * np.sqrt(scatter) / rows)]
    return {"scores": results}


def _prediction_fields(stored: dict[str, Any]) -> dict[str, Any]:
    fields = {
        "predicted": stored["about"],
        "predictions": pd.DataFrame.from_dict(stored["scores"], "index", columns=stored["columns"]),
    }
    if stored.get("classes"):
        tables = [pd.DataFrame(counts, stored["classes"], stored["classes"]) for counts in stored["confusion"]]
        fields["confusion"] = pd.concat(tables, axis=1, keys=list(stored["scores"]))
    return fields


def _indented(table: pd.DataFrame, **limits: int) -> str:
    return textwrap.indent(table.to_string(float_format="{:.3f}".format, **limits), "  ")
