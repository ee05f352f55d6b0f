"""Prepares sets of numbers for the fit of a flow. It needs no TensorFlow, so a mistake in the data is told at once.

It refuses sets that no density can be fitted to, leaves out the columns and rows that would spoil one, and chooses the
preset.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd

from tfp_setflow.arguments import AUTO
from tfp_setflow.columns.cells import as_text
from tfp_setflow.columns.positions import position_columns
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.columns.spelling import respelled, unified
from tfp_setflow.io.classes import one_a_set
from tfp_setflow.io.sets import SetCollection
from tfp_setflow.sets.surfaces.detection import Points, are_surfaces
from tfp_setflow.training.splits import fingerprint, require_enough

_FAR_RANGES = 30  # interquartile ranges from its set's median, beyond which a value is far
_DOMINANCE = 3  # times the squared deviations of all other values, which far values must exceed to be wild
_MOST_WILD_SHARE = 0.02  # of a column's values

StreamedSets = Callable[[], Iterator[tuple[list[np.ndarray], np.ndarray | None]]]  # each part's sets and labels


class FlowExamples(NamedTuple):
    """Sets that a flow can be fitted to."""

    sets: list[np.ndarray]
    labels: np.ndarray | None  # places among the schema's classes
    classes: list[Any]  # those, as the user gave them
    schema: Schema
    positions: tuple[int, ...] | None  # the columns to normalise, if not all
    notes: list[str]
    preset: str
    points: Points | None  # if they are to get a flow of surfaces
    rest: StreamedSets | None  # if the `sets` are only a sample

    def fingerprints(self, ignored_bits: int = 0) -> list[str]:
        return [fingerprint(rows, ignored_bits) for rows in self.sets]

    def checkpoint_settings(self) -> dict[str, str]:
        """Stored checkpoints depend on the form of this digest."""
        classes = [None] * len(self.sets) if self.labels is None else [self.schema.classes[at] for at in self.labels]
        return {"data": hashlib.sha256(repr((self.fingerprints(), classes)).encode()).hexdigest()}


def examples_of(data: SetCollection, y: npt.ArrayLike | None, parameters: dict[str, Any]) -> FlowExamples:
    """`parameters` are a `SetDensity`'s."""
    require_enough(data.sizes)
    reasons = _constant_columns(data, is_chosen=bool(parameters["columns"]))
    notes = [f"Left out the column {name!r}: {reason}." for name, reason in reasons.items()]
    data = data.only([name for name in data.columns if name not in reasons])

    preset, points = _model_for(data, parameters["preset"], parameters["normalize"])
    if parameters["preset"] == AUTO and points:
        notes.append("These sets are surfaces in space, so they get the preset default.")

    positions = None
    if parameters["normalize"]:
        found = position_columns(data.columns, np.concatenate([rows[:100] for rows in data.arrays]))
        if len(data.columns) > 3:
            notes.append(f"Each set is normalised in {', '.join(data.columns[at] for at in found)}.")
        if len(found) < len(data.columns):
            positions = found

    labels = None
    classes: list[Any] = []
    features: tuple[Column, ...] = ()
    if parameters["label"]:
        texts, labels, classes = _classes_of(data, y)
        features = (Column(parameters["label"], "category", categories=texts),)
    schema = Schema(tuple(map(Column, data.columns)), features, parameters["set_column"])
    return FlowExamples(data.arrays, labels, classes, schema, positions, notes, preset, points, _rest_of(data, schema))


def without_wild_rows(sets: list[np.ndarray]) -> list[np.ndarray]:
    """Without the few rows, such as a code 99999, that are so far from their sets that they would set the scale."""
    sizes = [len(rows) for rows in sets]
    quartiles = np.array([np.quantile(rows, [0.25, 0.5, 0.75], 0) for rows in sets])  # [sets, 3, columns]
    ranges = np.repeat(quartiles[:, 2] - quartiles[:, 0], sizes, 0)
    usual_range = np.median(ranges, 0)
    distances = np.abs(np.concatenate(sets) - np.repeat(quartiles[:, 1], sizes, 0))

    is_far = (distances > _FAR_RANGES * np.maximum(ranges, usual_range)) & (usual_range > 0)
    dominates = np.square(distances * is_far).sum(0) > _DOMINANCE * np.square(distances * ~is_far).sum(0)
    is_wild = (is_far & dominates & (is_far.mean(0) < _MOST_WILD_SHARE)).any(1)
    masks = np.split(is_wild, np.cumsum(sizes)[:-1])
    return [rows if mask.all() or not mask.any() else rows[~mask] for rows, mask in zip(sets, masks, strict=True)]


def _constant_columns(data: SetCollection, is_chosen: bool) -> dict[str, str]:
    """Why each of them has no density. `is_chosen`: the user named the columns, so none may be left out."""
    varies_within = np.any([np.ptp(rows, axis=0) > 0 for rows in data.arrays], 0)
    varies_between = np.ptp([rows[0] for rows in data.arrays], axis=0) > 0
    reasons = {
        data.columns[at]: "constant within each set" if varies_between[at] else "constant"
        for at in np.flatnonzero(~varies_within)
    }
    if reasons and (is_chosen or not varies_within.any()):
        name, reason = next(iter(reasons.items()))
        raise ValueError(f"column {name!r} is {reason}, so it has no density: choose others with `columns`")
    return reasons


def _model_for(data: SetCollection, preset: str, normalize: str | None) -> tuple[str, Points | None]:
    points = Points.of(data)
    if preset == AUTO:
        preset = "default" if points and are_surfaces(data) else "latent"
    can_be_turned = points is not None and (preset == "default" or len(data.columns) == 3)
    if normalize == "pose" and not can_be_turned:
        need = "x, y and z first, and after them only normals or colours"
        if points:
            need = "`preset=default` to turn their normals too"
        raise ValueError(f"`normalize=pose` is for points in space. The columns {', '.join(data.columns)} need {need}")
    return preset, points if preset == "default" else None


def _classes_of(data: SetCollection, y: npt.ArrayLike | None) -> tuple[tuple[str, ...], np.ndarray, list[Any]]:
    """The classes as sorted texts, each set's place among them, and the classes as the user gave them."""
    given = one_a_set([each.label for each in data.sets] if y is None else y, len(data.sets))
    texts = unified(_stripped(given)) if y is None else as_text(given)
    unlabelled = np.flatnonzero(texts == "")
    if len(unlabelled):
        name = data.names[unlabelled[0]]
        raise ValueError(f"there is a `label`, but the set {name!r} has no class: pass one for each set as `y`")
    known, first_sets, labels = np.unique(texts, return_index=True, return_inverse=True)
    classes = given.iloc[first_sets].tolist() if pd.api.types.is_numeric_dtype(given) else known.tolist()
    return tuple(known), labels, classes


def _stripped(classes: pd.Series) -> list[str]:
    return np.char.strip(as_text(classes).astype(str)).tolist()


def _rest_of(data: SetCollection, schema: Schema) -> StreamedSets | None:
    read_rest = data.rest
    if read_rest is None:
        return None

    def rest() -> Iterator[tuple[list[np.ndarray], np.ndarray | None]]:
        for part in read_rest():
            labels = None
            if schema.classes:
                texts = _stripped(pd.Series([each.label for each in part.sets]))
                labels = pd.Index(schema.classes).get_indexer(respelled(texts, schema.classes))
            yield part.only(schema.names).arrays, labels

    return rest
