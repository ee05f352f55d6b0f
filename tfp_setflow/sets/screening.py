"""Refuses sets that no density can be fitted to, and leaves out the columns and rows that would spoil one."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow.arguments import AUTO
from tfp_setflow.columns.positions import position_columns
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.spelling import respelled, unified
from tfp_setflow.io.grouped_cells import each_sets_value
from tfp_setflow.io.sets import SetCollection
from tfp_setflow.regression.features import as_text
from tfp_setflow.sets.surfaces.detection import Points, are_surfaces
from tfp_setflow.training.splits import require_enough

MOST_COLUMNS, _LEAST_TARGETS = 1000, 15
_FAR_RANGES, _DOMINANCE, _MOST_WILD_SHARE = 30, 3, 0.02


class Examples(NamedTuple):
    """Sets that can be fitted."""

    sets: list[np.ndarray]
    labels: np.ndarray | None  # places among the schema's classes
    classes: list[Any]  # those, as the user gave them
    schema: Schema
    positions: tuple[int, ...] | None  # the columns to normalise, if not all
    notes: list[str]
    preset: str
    points: Points | None  # if they are to get a flow of surfaces
    rest: Callable[[], Iterator[tuple[list[np.ndarray], Any]]] | None = (
        None  # further sets to stream, with their labels
    )


def examples_of(data: SetCollection, y: Any, parameters: dict[str, Any]) -> Examples:
    """`parameters` are a `SetDensity`'s."""
    reasons = _constant_columns(data, is_chosen=bool(parameters["columns"]))
    notes = [f"Left out the column {name!r}: {reason}." for name, reason in reasons.items()]
    data, positions = data.only([name for name in data.columns if name not in reasons]), None
    preset, points = _model_for(data, parameters["preset"], parameters["normalize"])
    if parameters["preset"] == AUTO and points:
        notes.append("These sets are surfaces in space, so they get the preset default.")
    if parameters["normalize"]:
        positions = position_columns(data.columns, np.concatenate([rows[:100] for rows in data.arrays]))
        notes += [f"Each set is normalised in {', '.join(data.columns[at] for at in positions)}."] * (
            len(data.columns) > 3
        )
        positions = positions if len(positions) < len(data.columns) else None
    columns, set_column = tuple(map(Column, data.columns)), parameters["set_column"]
    if not (name := parameters["label"]):
        schema = Schema(columns, (), set_column)
        return Examples(data.arrays, None, [], schema, positions, notes, preset, points, _rest_of(data, schema))
    given = one_a_set([each.label for each in data.sets] if y is None else y, len(data.sets))
    texts = unified(np.char.strip(as_text(given).astype(str)).tolist()) if y is None else as_text(given)
    for at in np.flatnonzero(texts == "")[:1]:
        raise ValueError(
            f"there is a `label`, but the set {data.names[at]!r} has no class: pass one for each set as `y`"
        )
    known, firsts, labels = np.unique(texts, return_index=True, return_inverse=True)
    classes = given.iloc[firsts].tolist() if pd.api.types.is_numeric_dtype(given) else known.tolist()
    schema = Schema(columns, (Column(name, "category", categories=tuple(known)),), set_column)
    return Examples(data.arrays, labels, classes, schema, positions, notes, preset, points, _rest_of(data, schema))


def _rest_of(data: SetCollection, schema: Schema) -> Callable[[], Iterator[tuple[list[np.ndarray], Any]]] | None:
    def rest() -> Iterator[tuple[list[np.ndarray], Any]]:
        for part in data.rest() if data.rest else ():
            texts = np.char.strip(as_text(pd.Series([each.label for each in part.sets])).astype(str)).tolist()
            labels = pd.Index(schema.classes).get_indexer(respelled(texts, schema.classes)) if schema.classes else None
            yield part.only(schema.names).arrays, labels

    return rest if data.rest else None


def _model_for(data: SetCollection, preset: str, normalize: str | None) -> tuple[str, Points | None]:
    points = Points.of(data)
    if preset == AUTO:
        preset = "default" if points and are_surfaces(data) else "latent"
    if normalize == "pose" and not (points and (preset == "default" or len(data.columns) == 3)):
        need = (
            "`preset=default` to turn their normals too"
            if points
            else "x, y and z first, and after them only normals or colours"
        )
        raise ValueError(f"`normalize=pose` is for points in space. The columns {', '.join(data.columns)} need {need}")
    return preset, points if preset == "default" else None


def one_a_set(classes: Any, count: int) -> pd.Series:
    """From one class for each set, or one for all."""
    given = pd.Series([classes] * count if np.ndim(classes) == 0 else np.ravel(np.asarray(classes, object)))
    if len(given) != count:
        raise ValueError(f"`y` has {len(given):,} classes, but there are {count:,} sets")
    return given.infer_objects()


def targets_of(data: Any, y: Any, name: str) -> np.ndarray:
    """Each set's `set_target`, from `y` or from that column of a table. It is NaN where a set has none."""
    if y is not None:
        if np.ndim(y) != 1 or len(y) != len(data.sizes):
            raise ValueError(f"`y` must have one number for each of the {len(data.sizes):,} sets")
        targets = np.array(pd.to_numeric(pd.Series(np.asarray(y))), float)
    elif isinstance(data, SetCollection):
        raise ValueError("`set_target` names a column of a table. For arrays and clouds, pass the numbers in Python")
    else:
        data.table_of(name)
        targets, differs = each_sets_value(data.numbers(name), data.sizes)
        for at in np.flatnonzero(differs)[:1]:
            raise ValueError(f"a set has one `set_target`, but {data.names[at]!r} has several values of {name!r}")
    count = np.isfinite(targets).sum()
    if np.isinf(targets).any() or count < _LEAST_TARGETS or not np.nanstd(targets):
        raise ValueError(f"`set_target` needs {_LEAST_TARGETS} finite numbers that vary, but {name!r} has {count:,}")
    return targets


def _constant_columns(data: SetCollection, is_chosen: bool) -> dict[str, str]:
    """`is_chosen`: the user named the columns, so none may be left out."""
    sets, names = data.sets, data.columns
    require_enough(data.sizes)
    varies = np.any([np.ptp(each.rows, axis=0) > 0 for each in sets], 0)
    differs = np.ptp([each.rows[0] for each in sets], axis=0) > 0
    reasons = {names[at]: "constant" + " within each set" * bool(differs[at]) for at in np.flatnonzero(~varies)}
    if reasons and (is_chosen or not varies.any()):
        name, reason = next(iter(reasons.items()))
        raise ValueError(f"column {name!r} is {reason}, so it has no density: choose others with `columns`")
    return reasons


def without_wild_rows(sets: list[np.ndarray]) -> list[np.ndarray]:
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
