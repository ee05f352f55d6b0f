"""The two tables that say how odd each set and each row is."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

from tfp_setflow.anomalies import verdicts
from tfp_setflow.anomalies.reference import KINDS, Reference
from tfp_setflow.anomalies.statistics import AnomalyStatistics
from tfp_setflow.columns.segments import as_arrays
from tfp_setflow.training.splits import IN_SAMPLE

NO_REFERENCE = "this model needs a `reference`: ordinary sets that it did not train on"


class Anomalies(NamedTuple):
    """Two tables, in the order of the input."""

    sets: pd.DataFrame
    entities: pd.DataFrame


def tabulated(reference: Reference, oddities: AnomalyStatistics, folds: list[int | None], is_own: bool) -> Anomalies:
    """`folds` has the fold that left out each set that was fitted. `is_own` is whether the reference is the fit's."""
    scores, sizes = as_arrays(reference.measure(oddities)), oddities.sets.size.astype(int)
    overall, reasons = scores.overall.numpy(), np.array(KINDS)[scores.reasons]
    p_values = reference.p_values(overall, [not is_own or fold in (None, IN_SAMPLE) for fold in folds]).numpy()
    table = {
        "score": overall,
        "p_value": p_values,
        "reason": reasons,
        **{reason.replace(" ", "_"): own for reason, own in sorted(zip(KINDS, scores.by_reason.T, strict=True))},
        "size": sizes,
        "log_prob": oddities.sets.log_prob,
        "in_sample": [fold == IN_SAMPLE for fold in folds],
        "outside_sizes": (sizes < reference.sizes[0]) | (sizes > reference.sizes[1]),
        "p_adjusted": reference.adjusted_p_values(overall, p_values),
        **verdicts.for_sets(reference.comparison, oddities, scores, reasons),
    }
    p_values, owner = reference.row_p_values(oddities.rows.score).numpy(), np.repeat(np.arange(len(sizes)), sizes)
    entities = {
        "set": owner,
        "row": np.arange(len(owner)) - oddities.records.starts[owner],
        "log_prob": -oddities.rows.surprise,
        "p_value": p_values,
        "score": oddities.rows.score,
        "p_adjusted": scipy.stats.false_discovery_control(p_values),
        **verdicts.for_rows(reference.comparison, oddities, p_values),
    }
    return Anomalies(pd.DataFrame(table), pd.DataFrame(entities))
