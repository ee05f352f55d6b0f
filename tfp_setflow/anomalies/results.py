"""The two tables that say how odd each set and each row is. docs/queries.md lists their columns."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

from tfp_setflow.anomalies import verdicts
from tfp_setflow.anomalies.reference import Reference
from tfp_setflow.anomalies.scorer import KINDS
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.columns.segments import as_arrays
from tfp_setflow.training.splits import IN_SAMPLE

NO_REFERENCE = "this model needs a `reference`: ordinary sets that it did not train on"


class Anomalies(NamedTuple):
    """Two tables, in the order of the input."""

    sets: pd.DataFrame
    entities: pd.DataFrame


def tabulated(reference: Reference, measured: AnomalyStatistics, folds: list[int | None], is_own: bool) -> Anomalies:
    """`folds` has the fold that left out each set that was fitted. `is_own` is whether the reference is the fit's."""
    return Anomalies(_of_sets(reference, measured, folds, is_own), _of_rows(reference, measured))


def _of_sets(reference: Reference, measured: AnomalyStatistics, folds: list[int | None], is_own: bool) -> pd.DataFrame:
    scores = as_arrays(reference.measure(measured))
    overall = scores.overall.numpy()
    is_new = [not is_own or fold in (None, IN_SAMPLE) for fold in folds]
    p_values = reference.p_values(overall, is_new).numpy()
    sizes = measured.sets.size.astype(int)
    least_size, greatest_size = reference.sizes
    table = {
        "score": overall,
        "p_value": p_values,
        "reason": np.array(KINDS)[scores.reasons],
        **{reason.replace(" ", "_"): scores.by_reason[:, KINDS.index(reason)] for reason in sorted(KINDS)},
        "size": sizes,
        "log_prob": measured.sets.log_prob,
        "in_sample": [fold == IN_SAMPLE for fold in folds],
        "outside_sizes": (sizes < least_size) | (sizes > greatest_size),
        "p_adjusted": reference.adjusted_p_values(overall, p_values),
        **verdicts.for_sets(reference.scorer.comparison, measured, scores),
    }
    return pd.DataFrame(table)


def _of_rows(reference: Reference, measured: AnomalyStatistics) -> pd.DataFrame:
    p_values = reference.row_p_values(measured.rows.score).numpy()
    rows = measured.records
    table = {
        "set": rows.owner.astype(int),
        "row": np.arange(len(rows.owner)) - rows.starts[rows.owner],
        "log_prob": -measured.rows.surprise,
        "p_value": p_values,
        "score": measured.rows.score,
        "p_adjusted": scipy.stats.false_discovery_control(p_values),
        **verdicts.for_rows(reference.scorer.comparison, measured, p_values),
    }
    return pd.DataFrame(table)
