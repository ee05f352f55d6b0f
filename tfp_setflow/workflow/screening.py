"""Refuses sets that no density can be fitted to, and leaves out the columns that have none."""

import dataclasses

import numpy as np

from tfp_setflow.data.set_files import Gathered

LEAST_SETS = 5
_MOST_COLUMNS = 1000


def screened(gathered: Gathered, is_chosen: bool) -> Gathered:
    """`is_chosen`: the user named the columns, so none may be left out."""
    sets, names = gathered.sets, gathered.layout.columns
    if len(sets) < LEAST_SETS:
        advice = "; --set_column names the column that groups a table's rows, and --target one to predict"
        raise ValueError(
            f"the data holds {len(sets)} set(s), but fitting needs {LEAST_SETS}{advice * (len(sets) == 1)}"
        )
    if max(len(each.rows) for each in sets) == 1:
        raise ValueError("every set has a single row, so nothing shows how the rows of a set belong together")
    if len(names) > _MOST_COLUMNS:
        raise ValueError(f"the data has {len(names):,} columns, past the limit of {_MOST_COLUMNS:,}: pass --columns")

    varies = np.any([np.ptp(each.rows, axis=0) > 0 for each in sets], 0)
    differs = np.ptp([each.rows[0] for each in sets], axis=0) > 0
    reasons = {names[at]: "constant" + " within each set" * bool(differs[at]) for at in np.flatnonzero(~varies)}
    if reasons and (is_chosen or not varies.any()):
        name, reason = next(iter(reasons.items()))
        raise ValueError(f"column {name!r} is {reason}, so it has no density: choose others with --columns")
    if not reasons:
        return gathered
    return Gathered(
        dataclasses.replace(gathered.layout, columns=tuple(name for name in names if name not in reasons)),
        [dataclasses.replace(each, rows=each.rows[:, varies]) for each in sets],
        [*gathered.notes, *(f"Left out the column {name!r}: {reason}." for name, reason in reasons.items())],
    )
