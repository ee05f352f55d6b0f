"""Refuses sets that no density can be fitted to, and leaves out the columns and rows that would spoil one."""

import dataclasses

import numpy as np

from tfp_setflow.io.sets import Gathered

LEAST_FITTED_SETS = 5
_MOST_COLUMNS = 1000
_FAR_RANGES, _DOMINANCE, _MOST_WILD_SHARE = 30, 3, 0.02


def screened(gathered: Gathered, is_chosen: bool) -> Gathered:
    """`is_chosen`: the user named the columns, so none may be left out."""
    sets, names = gathered.sets, gathered.layout.columns
    if len(sets) < LEAST_FITTED_SETS:
        advice = "; --set_column names the column that groups a table's rows, and --target one to predict"
        raise ValueError(
            f"the data holds {len(sets)} set(s), but fitting needs {LEAST_FITTED_SETS}{advice * (len(sets) == 1)}"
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


def tamed(sets: list[np.ndarray]) -> list[np.ndarray]:
    """Without the few rows, such as a code 99999, that are so far from their sets that they would set the scale."""
    sizes = [len(rows) for rows in sets]
    low, middle, high = np.transpose([np.quantile(rows, [0.25, 0.5, 0.75], 0) for rows in sets], (1, 0, 2))
    ranges = np.repeat(high - low, sizes, 0)
    usual, distances = np.median(ranges, 0), np.abs(np.concatenate(sets) - np.repeat(middle, sizes, 0))
    is_far = (distances > _FAR_RANGES * np.maximum(ranges, usual)) & (usual > 0)
    dominates = np.square(distances * is_far).sum(0) > _DOMINANCE * np.square(distances * ~is_far).sum(0)
    is_wild = (is_far & dominates & (is_far.mean(0) < _MOST_WILD_SHARE)).any(1)
    masks = np.split(is_wild, np.cumsum(sizes)[:-1])
    return [rows if mask.all() or not mask.any() else rows[~mask] for rows, mask in zip(sets, masks, strict=True)]
